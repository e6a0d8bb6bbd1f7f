"""Reduces the properties of a tool's input schema to the facts that file detection uses. No I/O.

`InputField` is one property, with its `$ref`s and unions flattened. `ToolProse` finds what the tool's own description
says about a property. The server controls both texts and schemas, so the work on each is capped.
"""

import functools
import re
from collections.abc import Set

import attrs

from ...common.text import regex, words
from ...protocol.messages import Json, JsonObject, as_list, as_text
from ...protocol.schemas import description_of, item_variants, types_of, variants

# A parameter's name as it heads its line in a docstring: "image (str): ...", "`image` - ...".
_LABEL = regex(r"(?<![\w./])[`'\"*]{0,2}([A-Za-z_]\w{0,60})[`'\"*]{0,2}(?: ?\([^()\n]{0,40}\))?(?::| -)\s")
_HEADINGS = {"Args", "Returns", "Raises", "Yields", "Example", "Examples", "Note", "Notes"}
_SENTENCE_END = regex(r"(?<=[a-z0-9)])[.;]\s|\n\s*\n")
_WORD = regex(r"\w+")
_LONGEST_ENTRY = 400
_LONGEST_READ = 8000

# Clauses that do not describe the expected input: negations, and remarks on the result or on what the server does.
_ASIDES = regex(
    r"(\b(without|no|not|never)|n't|\b(instead|in place) of|\brather than)\b[^.,;)]{0,50}"
    r"|\b(omit|strip|remov|exclud)\w* [^.,;)]{0,20}\b(data\W|prefix)[^.;)]{0,50}"
    r"|\b(return|respon[ds]|output|yield)\w*\b[^.;]{0,100}"
    r"|\b(will|would|automatically|server) (be |will )?(base[ -]?64|encode)[^.;]{0,50}"
    r"|base[ -]?64[^.;]{0,30}\b(automatically|for you|by the server|is returned)",
    re.I,
)

# The most schema variants to follow for one property. A larger union is not a string, and following it for each
# property would take quadratic time.
MAX_VARIANTS = 32
_COMPANION_NAME = regex(r"name|type|mime|encod|format|mode|kind|size|length|bytec|md5|sha|hash|digest|checksum", re.I)
_SAYS_BINARY = regex(r"64|binary", re.I)


def without_negations(text: str) -> str:
    """Return a description without its negated clauses and its remarks about the tool's result.

    Otherwise "Plain text, not base64" and "Returns base64" would both count as asking for base64.
    """
    return _ASIDES.sub("", text[:_LONGEST_READ])


class ToolProse:
    """A tool's description, indexed by parameter. Python servers often describe their parameters only there."""

    def __init__(self, description: str, names: Set[str]) -> None:
        """`names` are those of the tool's parameters."""
        self._labels = names | _HEADINGS
        self.text = description[:_LONGEST_READ]

    def entry_for(self, name: str) -> str:
        """Return the text after a parameter's label, as in "image (str): text", or "" if it has no label."""
        return self._entries.get(name, "")

    def sentences_with(self, name: str) -> str:
        """Return the sentences that mention a parameter's name, joined into one string."""
        return ". ".join(self._sentences.get(name.lower(), ()))

    @functools.cached_property
    def _entries(self) -> dict[str, str]:
        # Drop the colon of a URI scheme in a list, as in "file: or data: URI", so that it is not taken for a label.
        text = re.sub(r":(?=,? (or|and|UR[IL])\b)", "", self.text)
        labels = [label for label in _LABEL.finditer(text) if label[1] in self._labels]
        ends = [label.start() for label in labels[1:]] + [len(text)]
        return {label[1]: text[label.end() : end][:_LONGEST_ENTRY] for label, end in zip(labels, ends, strict=False)}

    @functools.cached_property
    def _sentences(self) -> dict[str, list[str]]:
        by_word: dict[str, list[str]] = {}
        for sentence in _SENTENCE_END.split(self.text):
            for word in set(_WORD.findall(sentence.lower())):
                by_word.setdefault(word, []).append(sentence)
        return by_word


@attrs.frozen(kw_only=True)
class InputField:
    """One property of an object schema, merged over its `$ref`s and union branches."""

    name: str
    # If this is True, `types`, `choices`, `formats` and `is_encoded` describe the list's items.
    is_list: bool
    types: set[str]
    choices: tuple[Json, ...] | None
    formats: list[str]
    # Whether the schema has `contentEncoding: base64`.
    is_encoded: bool
    description: str
    # What the tool's own description says about this property.
    prose: str = ""

    @classmethod
    def of(cls, name: str, schema: Json, root: JsonObject) -> "InputField":
        forms = variants(schema, root, MAX_VARIANTS)
        description = description_of(forms)
        is_list = types_of(forms) == {"array"}
        if is_list:
            forms = item_variants(forms, root, MAX_VARIANTS)
            description = f"{description} {description_of(forms)}".strip()
        choices = [choice for form in forms for choice in as_list(form.get("enum"))]
        choices += [form["const"] for form in forms if "const" in form]
        return cls(
            name=name,
            is_list=is_list,
            types=types_of(forms),
            choices=tuple(choices) or None,
            formats=[as_text(form["format"]) for form in forms if "format" in form],
            is_encoded=any(form.get("contentEncoding") == "base64" for form in forms),
            description=description,
        )

    @classmethod
    def undeclared(cls, name: str) -> "InputField":
        """Return a plain string field, for a property that the schema does not declare."""
        return cls.of(name, {"type": "string"}, {})

    @property
    def words(self) -> tuple[str, ...]:
        return words(self.name)

    @property
    def text(self) -> str:
        return f"{self.description} {self.prose}".strip()

    @property
    def may_accompany_a_file(self) -> bool:
        """Whether the field may be a file's name, type, size or digest, or a switch for its encoding."""
        if self.types == {"boolean"} or self.is_list:
            return bool(_SAYS_BINARY.search(f"{self.name} {self.text}")) or self.name in ("args", "flags", "options")
        return bool(_COMPANION_NAME.search(self.name))

    @property
    def is_one_string(self) -> bool:
        return self.types == {"string"} and not self.is_list

    @property
    def takes_any_string(self) -> bool:
        return self.types == {"string"} and self.choices is None
