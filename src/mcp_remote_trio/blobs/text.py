"""Strings that are partly on disk. `Text` is either such a `LongText` or an ordinary `str`."""

import json
import os

import attrs

from ..protocol.messages import Json
from .disk import Span

_INDEX_DIGITS = 8


@attrs.frozen
class LongText:
    """A JSON string that is partly on disk: its in-memory pieces and its spans, in order.

    A span may hold JSON source, escapes included, and is written back unchanged. So a `LongText` must go out at the
    same depth of JSON inside a string as it came in at (see `places.depth_of`).
    """

    parts: tuple[str | Span, ...]


Text = str | LongText


def length_of(text: Text) -> int:
    """Return the length of `text` without reading from disk. A span counts as its size in JSON source."""
    if isinstance(text, str):
        return len(text)
    length = 0
    for part in text.parts:
        length += len(part) if isinstance(part, str) else part.source_size
    return length


def start_of(text: Text) -> str:
    """Return the text before the first span, which is all of an ordinary `str`."""
    if isinstance(text, str):
        return text
    first = text.parts[0]
    return first if isinstance(first, str) else ""


class SpanPlaceholders:
    """Swaps spans for short placeholders and back, so that ordinary string code can work around them.

    A placeholder is letters and digits, like the base64 it stands for. It is random and never leaves
    the process, so no peer can forge one. Its first letter is not valid after a backslash.
    """

    def __init__(self) -> None:
        # A placeholder is this tag, then the span's index. Most messages have no span, so the tag is made lazily.
        self._tag = ""
        self._spans: list[Span] = []

    def placeholder_for(self, span: Span) -> str:
        if not self._tag:
            self._tag = "Z" + os.urandom(16).hex()
        index = len(self._spans)
        self._spans.append(span)
        return f"{self._tag}{index:0{_INDEX_DIGITS}}"

    def mask(self, text: Text) -> str:
        """Return `text` as a `str`, with a placeholder for each span."""
        if isinstance(text, str):
            return text
        return "".join(part if isinstance(part, str) else self.placeholder_for(part) for part in text.parts)

    def unmask(self, masked: str) -> Text:
        """Turn the placeholders in `masked` back into spans. A string that has none stays a `str`."""
        if not self._spans or self._tag not in masked:
            return masked
        before_first, *after_each_tag = masked.split(self._tag)
        parts: list[str | Span] = []
        if before_first:
            parts.append(before_first)
        for piece in after_each_tag:
            index = int(piece[:_INDEX_DIGITS])
            parts.append(self._spans[index])
            following_text = piece[_INDEX_DIGITS:]
            if following_text:
                parts.append(following_text)
        return LongText(tuple(parts))

    def unmask_json(self, value: Json) -> Json:
        """Return `value` with every string in it unmasked, at any depth."""
        if not self._spans:
            return value
        if isinstance(value, str):
            return self.unmask(value)
        if isinstance(value, list):
            return [self.unmask_json(item) for item in value]
        if isinstance(value, dict):
            return {self._unmask_key(key): self.unmask_json(item) for key, item in value.items()}
        return value

    def _unmask_key(self, masked: str) -> str:
        """Unmask an object's key. A key has to be a `str`, so its spans are read back into memory."""
        key = self.unmask(masked)
        if isinstance(key, str):
            return key
        return "".join(part if isinstance(part, str) else _read_back(part) for part in key.parts)


def _read_back(span: Span) -> str:
    source = b"".join(span.source_blocks())
    text: str = json.loads(b'"' + source + b'"')
    return text
