"""What the bytes of a large document show, without parsing it. It blocks: use a thread.

Each answer may say yes wrongly, which only costs time. It never says no wrongly.
"""

import contextlib
import functools
import json
import re
import string
from collections.abc import Iterator

from ...blobs.codec import encode
from ...blobs.unparsed import WINDOW_BYTES, Unparsed, is_same_json, members_of, pieces_of_string
from ...protocol.messages import Json
from ...tools.rules import ANY

_BASE64 = string.ascii_letters + string.digits + "+/_-"
# The source of a string that may be all base64, wrapped or escaped.
_BASE64_STRING = rb'"(?=[^"]{%d})[\w+/=-]*+(?:\\(?:[nr/]|u00[0-7])[\w+/=-]*+)*+"'
# Read backwards, a key starts with a colon. That is three times as quick as trying every quote.
_KEY_BACKWARDS = re.compile(rb':\s*+"(?=([^"]*+"\\?))')
# No string ends just before a letter, so this comma is outside all strings.
_BETWEEN_VALUES = re.compile(rb',(?=\s*+"\w)')
# No encoder has a reason to escape a letter, a digit or one of ",:;".
_NEEDLESS_ESCAPE = rb"\\u00(?:3[0-9abAB]|[46][1-9a-fA-F]|[57][0-9aA]|2[cC])"
_ALL_BASE64 = re.compile(rb"[\w+/=\r\n-]*+")
_STRING_START = re.compile(b'"')
_OBJECT_START = re.compile(rb"\s*\{")
_LIST_START = re.compile(rb"\s*\[")
# Each costs a pass over it, and a table that is keyed by its ids has thousands.
_MOST_OBJECTS_OPENED = 16
# "x" for what base64 is made of, and a space for what may come just before it in prose.
_PROSE_MASK = bytes(
    ord("x") if chr(byte) in _BASE64 else ord(" ") if byte <= ord(" ") or byte > 127 or chr(byte) in ":`" else ord(".")
    for byte in range(256)
)


class Survey:
    """Of one document. A text may be JSON or prose, and is taken for both."""

    def __init__(self, source: bytes | bytearray | memoryview, is_text: bool) -> None:
        self.source = source
        self.is_text = is_text

    @functools.cached_property
    def keys(self) -> set[str]:
        """Of every object, at any depth."""
        return set(self._spellings)

    @property
    def is_obscure(self) -> bool:
        """Whether something may hide a word or a key from us, so that no other answer holds."""
        has_quote_in_key = any(found.startswith(b'\\"') and not _is_nested(found) for found in self._found_keys)
        # In a field's path this key looks like a list's item.
        return has_quote_in_key or ANY in self.keys or self._has(_NEEDLESS_ESCAPE)

    @property
    def is_list(self) -> bool:
        return bool(_LIST_START.match(self.source))

    @property
    def is_all_base64(self) -> bool:
        return bool(_ALL_BASE64.fullmatch(self.source))

    def mentions(self, text: str) -> bool:
        """For a `text` of letters, digits and ":;", which may end in a comma."""
        return self._has(re.escape(text.encode()))

    def has_base64_under(self, key: str, shortest: int) -> bool:
        return self._has_value_under(key, _BASE64_STRING % shortest)

    def has_list_under(self, key: str) -> bool:
        return self._has_value_under(key, rb"\[")

    def has_base64_in_a_list(self, shortest: int) -> bool:
        item = rb"\s*+%s\s*+[,\]]" % (_BASE64_STRING % shortest)
        return self._has(b"," + item) or self._has(rb"\[" + item)

    def has_base64_after_a_space(self, shortest: int) -> bool:
        run = b" " + b"x" * shortest
        starts = range(0, len(self.source), WINDOW_BYTES)
        windows = (bytes(self.source[start : start + WINDOW_BYTES + len(run)]) for start in starts)
        return any(run in window.translate(_PROSE_MASK) for window in windows)

    def keys_outside_lists(self) -> set[str]:
        keys: set[str] = set()
        values = [self.source]
        for _ in range(_MOST_OBJECTS_OPENED):
            values = [value for value in values if _OBJECT_START.match(value)]
            if not values:
                return keys
            members = members_of(values.pop())
            if members is None:
                break
            keys.update(members)
            values += members.values()
        return self.keys

    def _has_value_under(self, key: str, value: bytes) -> bool:
        spellings = b"|".join(map(re.escape, self._spellings[key]))
        return self._has(rb"(?:%s)\s*+:\s*+%s" % (spellings, value))

    def _has(self, pattern: bytes) -> bool:
        search = re.compile(pattern).search
        return any(search(self.source, start, end) for start, end in self._windows)

    @functools.cached_property
    def _windows(self) -> list[tuple[int, int]]:
        """A search holds up the event loop, so each is short. Two neighbours share the comma between them."""
        windows = []
        start = 0
        while cut := _BETWEEN_VALUES.search(self.source, start + WINDOW_BYTES):
            windows.append((start, cut.end()))
            start = cut.start()
        return [*windows, (start, len(self.source))]

    @functools.cached_property
    def _spellings(self) -> dict[str, list[bytes]]:
        spellings: dict[str, list[bytes]] = {}
        for spelling in self._found_keys:
            with contextlib.suppress(ValueError):  # A string that holds a colon can look like a key.
                spellings.setdefault(json.loads(spelling), []).append(spelling)
        return spellings

    @functools.cached_property
    def _found_keys(self) -> set[bytes]:
        """Each with its quotes, and with a backslash in front if there is one."""
        backwards: set[bytes] = set()
        for start, end in self._windows:
            backwards.update(_KEY_BACKWARDS.findall(bytes(self.source[start:end])[::-1]))
        return {key[::-1] + b'"' for key in backwards}


def _is_nested(found_key: bytes) -> bool:
    """Whether its closing quote is escaped too, as in JSON inside a string. No rule looks into that."""
    inside = found_key[:-1]
    return (len(inside) - len(inside.rstrip(b"\\"))) % 2 == 1


def surveys_of(texts: list[Json], structured: Json) -> Iterator[Survey]:
    """Of a result's documents. One at a time, as each may hold a copy."""
    # The specification asks for a copy as text, which could only give the same answers. Among many
    # texts none is sought, since each comparison costs a pass over the structured content.
    may_be_copy = len(texts) == 1 and isinstance(structured, Unparsed)
    for text in texts:
        for survey in _surveys_of(text):
            if not (may_be_copy and is_same_json(survey.source, structured.source)):
                yield survey
    yield from _surveys_of(structured)


def _surveys_of(document: Json) -> Iterator[Survey]:
    if isinstance(document, str):
        yield Survey(document.encode(errors="backslashreplace"), is_text=True)
        return
    source = document.source if isinstance(document, Unparsed) else encode(document).whole()
    if _STRING_START.match(source):
        yield _survey_of_string(source)
        return
    survey = Survey(source, is_text=False)
    yield survey
    # SDKs wrap a string so, and it is then a text.
    wrapped = (members_of(source) or {}).get("result") if "result" in survey.keys else None
    if wrapped is not None and _STRING_START.match(wrapped):
        yield _survey_of_string(wrapped)


def _survey_of_string(source: bytes | memoryview) -> Survey:
    text = bytearray()
    for piece in pieces_of_string(source):
        text += piece.encode()
    return Survey(text, is_text=True)
