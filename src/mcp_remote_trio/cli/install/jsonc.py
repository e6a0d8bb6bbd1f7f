"""Sets or removes one value in JSON with comments, and leaves every other character as it was. No I/O.

Comments and trailing commas are overwritten with spaces, which gives plain JSON of the same length.
So a position that is found in the plain copy is also the place to edit the original.
"""

import json
import re

import attrs

from ...common.text import regex
from ...protocol.messages import Json

# Each pattern also matches the long runs of text to keep, so that a "//" or a comma inside a string is passed over.
# The repeats are possessive, since a repeat that can backtrack takes over 100 bytes for each character.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_STRING_OR_COMMENT = regex(rf'(?P<kept>(?:[^"/]++|{_STRING})++)|//[^\r\n]*|/\*.*?\*/', re.S)
_STRING_OR_TRAILING_COMMA = regex(rf'(?P<kept>(?:[^",]++|{_STRING}|,(?!\s*+[}}\]]))++)|,', re.S)
_SEPARATORS = regex(r"[\s,:]*")
_INDENTED_KEY = regex(r'^([ \t]+)"', re.M)
_STARTS_A_LINE = regex(r"\n[ \t]*\Z")
_ENDS_A_LINE = regex(r"[ \t]*\r?\n")
_DECODER = json.JSONDecoder()


@attrs.frozen
class _Layout:
    """The file's own newline and indentation, which added text must match."""

    newline: str
    indent: str

    def line_break(self, depth: int) -> str:
        return self.newline + self.indent * depth

    def render(self, value: Json, depth: int) -> str:
        text = json.dumps(value, indent=self.indent, ensure_ascii=False)
        return text.replace("\n", self.line_break(depth))


@attrs.frozen
class _ObjectPositions:
    """The offsets in the text of one JSON object's keys, values and closing brace."""

    values: dict[str, slice]
    key_starts: dict[str, int]
    # None in an empty object.
    last_value_end: int | None
    closing_brace: int


def parse(text: str) -> Json:
    """Parse JSON that may have comments and trailing commas. A text with no value gives an empty object.

    Raise ValueError, with the line and column, if the text is not valid.
    """
    plain = _as_plain_json(text)
    return json.loads(plain) if plain.strip() else {}


def set_value(text: str, path: list[str], value: Json) -> str:
    """Return the text with `value` set at `path`, creating any missing objects on the way.

    The text must parse, and whatever exists along `path` must be an object or null.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    has_no_value = not _as_plain_json(text).strip()
    if has_no_value:
        comments = text.rstrip()
        text = (comments + newline + "{}" + newline).lstrip()
    plain = _as_plain_json(text)
    layout = _Layout(newline, _indent_of(plain))

    # Go down through the objects that exist. What is left of the path is written in one piece.
    opening_brace = plain.index("{")
    for depth, key in enumerate(path, 1):
        parent = _scan_object(plain, opening_brace)
        keys_below = path[depth:]
        if key not in parent.values:
            return _append_member(text, parent, key, _nested(keys_below, value), layout, depth)
        old_value = parent.values[key]
        is_object = plain[old_value.start] == "{"
        if not keys_below or not is_object:
            new_value = layout.render(_nested(keys_below, value), depth)
            return text[: old_value.start] + new_value + text[old_value.stop :]
        opening_brace = old_value.start
    raise AssertionError("The path is empty.")


def remove_value(text: str, path: list[str]) -> str:
    """Return the text without the member at `path`, which must exist. The comments around the member stay."""
    plain = _as_plain_json(text)
    parent = _scan_object(plain, plain.index("{"))
    for key in path[:-1]:
        parent = _scan_object(plain, parent.values[key].start)
    start, end = parent.key_starts[path[-1]], parent.values[path[-1]].stop

    # Remove one comma too: the one after the member, or else the one before it.
    with_commas = _blank_out(_STRING_OR_COMMENT, text)
    next_mark = len(text) - len(with_commas[end:].lstrip())
    previous_mark = len(with_commas[:start].rstrip()) - 1
    before, after = text[:start], text[end:]
    if with_commas[next_mark] == ",":
        after = text[end:next_mark] + text[next_mark + 1 :]
    elif with_commas[previous_mark] == ",":
        before = text[:previous_mark] + text[previous_mark + 1 : start]
    has_own_lines = _STARTS_A_LINE.search(before) and _ENDS_A_LINE.match(after)
    if has_own_lines:
        return before.rstrip(" \t") + _ENDS_A_LINE.sub("", after, count=1)
    return before + after


def _as_plain_json(text: str) -> str:
    without_comments = _blank_out(_STRING_OR_COMMENT, text)
    return _blank_out(_STRING_OR_TRAILING_COMMA, without_comments)


def _blank_out(pattern: re.Pattern[str], text: str) -> str:
    """Overwrite each match of the pattern with spaces, except a match of its group `kept`.

    Line breaks stay, so that an error's line and column are those of the original.
    """

    def blank(found: re.Match[str]) -> str:
        if found["kept"]:
            return found[0]
        return re.sub(r"[^\r\n]", " ", found[0])

    return pattern.sub(blank, text)


def _indent_of(plain: str) -> str:
    found = _INDENTED_KEY.search(plain)
    return found[1] if found else "  "


def _nested(keys: list[str], value: Json) -> Json:
    """Wrap the value in one object for each key: `["a", "b"]` gives `{"a": {"b": value}}`."""
    for key in reversed(keys):
        value = {key: value}
    return value


def _scan_object(plain: str, opening_brace: int) -> _ObjectPositions:
    """Locate the members of the object that opens at that offset. `plain` must be valid JSON."""
    values = {}
    key_starts = {}
    value_end = None
    position = _skip_separators(plain, opening_brace + 1)
    while plain[position] != "}":
        key, key_end = _DECODER.raw_decode(plain, position)
        key_starts[key] = position
        value_start = _skip_separators(plain, key_end)
        _, value_end = _DECODER.raw_decode(plain, value_start)
        values[key] = slice(value_start, value_end)
        position = _skip_separators(plain, value_end)
    return _ObjectPositions(values, key_starts, last_value_end=value_end, closing_brace=position)


def _skip_separators(plain: str, position: int) -> int:
    found = _SEPARATORS.match(plain, position)
    return found.end() if found else position


def _append_member(text: str, parent: _ObjectPositions, key: str, value: Json, layout: _Layout, depth: int) -> str:
    """Return the text with a new last member in `parent`.

    The new member goes after any comment that follows the previous member, so that the comment is not displaced.
    """
    before = text[: parent.closing_brace].rstrip()
    after = text[parent.closing_brace :]
    last_end = parent.last_value_end
    if last_end is not None:
        gap = text[last_end : parent.closing_brace]
        has_trailing_comma = "," in _blank_out(_STRING_OR_COMMENT, gap)
        if not has_trailing_comma:
            before = f"{before[:last_end]},{before[last_end:]}"
    member = f"{json.dumps(key)}: {layout.render(value, depth)}"
    return before + layout.line_break(depth) + member + layout.line_break(depth - 1) + after
