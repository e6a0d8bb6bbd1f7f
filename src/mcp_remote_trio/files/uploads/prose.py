"""What descriptions say about parameters. No I/O."""

import functools
import re
from collections.abc import Set

from ...text import regex

# A parameter's name as it heads its line in a docstring: "image (str): ...", "`image` - ...".
_LABEL = regex(r"(?<![\w./])[`'\"*]{0,2}([A-Za-z_]\w{0,60})[`'\"*]{0,2}(?: ?\([^()\n]{0,40}\))?(?::| -)\s")
_HEADINGS = {"Args", "Returns", "Raises", "Yields", "Example", "Examples", "Note", "Notes"}
_SENTENCE_END = regex(r"(?<=[a-z0-9)])[.;]\s|\n\s*\n")
_WORD = regex(r"\w+")
_LONGEST_ENTRY = 400
_LONGEST_READ = 8000

# Clauses whose words do not describe what is to be given.
_ASIDES = regex(
    r"(\b(without|no|not|never)|n't|\b(instead|in place) of|\brather than)\b[^.,;)]{0,50}"
    r"|\b(omit|strip|remov|exclud)\w* [^.,;)]{0,20}\b(data\W|prefix)[^.;)]{0,50}"
    r"|\b(return|respon[ds]|output|yield)\w*\b[^.;]{0,100}"
    r"|\b(will|would|automatically|server) (be |will )?(base[ -]?64|encode)[^.;]{0,50}"
    r"|base[ -]?64[^.;]{0,30}\b(automatically|for you|by the server|is returned)",
    re.I,
)


def affirmed(text: str) -> str:
    """Without what it denies, and what it says of the result."""
    return _ASIDES.sub("", text[:_LONGEST_READ])


class ToolProse:
    """A tool's description. Python servers often describe their parameters only there."""

    def __init__(self, description: str, names: Set[str]) -> None:
        """`names` are those of the tool's parameters."""
        self._labels = names | _HEADINGS
        self.text = description[:_LONGEST_READ]

    def entry_for(self, name: str) -> str:
        return self._entries.get(name, "")

    def sentences_with(self, name: str) -> str:
        return ". ".join(self._sentences.get(name.lower(), ()))

    @functools.cached_property
    def _entries(self) -> dict[str, str]:
        # A URI scheme in a list, as in "file: or data: URI", is no label.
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
