"""A property of an object in a tool's input schema, reduced to what detection asks of it. No I/O."""

import re

import attrs

from ...protocol.messages import Json, JsonObject, as_list, as_text
from ...protocol.schemas import description_of, item_variants, types_of, variants
from ...text import regex, words

# A union of more is not a string, and following it for each property would take quadratic time.
MAX_VARIANTS = 32
_COMPANION_NAME = regex(r"name|type|mime|encod|format|mode|kind|size|length|bytec|md5|sha|hash|digest|checksum", re.I)
_SAYS_BINARY = regex(r"64|binary", re.I)


@attrs.frozen(kw_only=True)
class InputField:
    name: str
    # For a list, the next four are about its items.
    is_list: bool
    types: set[str]
    choices: tuple[Json, ...] | None
    formats: list[str]
    is_encoded: bool
    description: str
    # What the tool's description says of it.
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
        return cls.of(name, {"type": "string"}, {})

    @property
    def words(self) -> tuple[str, ...]:
        return words(self.name)

    @property
    def text(self) -> str:
        return f"{self.description} {self.prose}".strip()

    @property
    def may_accompany_a_file(self) -> bool:
        """Whether it may be a file's name, type, size or digest, or a switch for its encoding."""
        if self.types == {"boolean"} or self.is_list:
            return bool(_SAYS_BINARY.search(f"{self.name} {self.text}")) or self.name in ("args", "flags", "options")
        return bool(_COMPANION_NAME.search(self.name))

    @property
    def is_one_string(self) -> bool:
        return self.types == {"string"} and not self.is_list

    @property
    def takes_any_string(self) -> bool:
        return self.types == {"string"} and self.choices is None
