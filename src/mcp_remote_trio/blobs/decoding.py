"""Validates and decodes base64 in a string that may be partly on disk. Reading blocks: use a thread.

The standard and URL-safe alphabets are accepted, with or without padding or line wrapping. Anything else is
rejected, so that prose is not mistaken for a file. Spans are read block by block, never whole.
"""

import binascii
import functools
import hashlib
from collections.abc import Iterator

import attrs
import pybase64

from ..common.text import regex
from .disk import Span
from .text import Text

HEAD_BYTES = 8192
_TAIL_BYTES = 1024
_WIDEST_WRAP = 1024
# Base64 is written in groups of four characters, each for three bytes.
_GROUP = 4
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_LONGEST_ESCAPE = len(r"\u002b")
_UNICODE_ESCAPE = regex(rb"\\u00([0-7][0-9A-Fa-f])")
_SHORT_ESCAPES = ((b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\/", b"/"))


@attrs.frozen
class Spelling:
    """The formatting of some base64: all that is needed to write the same bytes in the same way again."""

    # All of a `data:` URI that came before the base64.
    prefix: str = ""
    is_url_safe: bool = False
    lacks_padding: bool = False
    # Zero if the base64 is all on one line.
    line_width: int = 0
    line_break: str = "\n"
    final_line_breaks: int = 0

    @property
    def is_standard(self) -> bool:
        """Whether what follows the prefix is standard base64, on one line."""
        return self == Spelling(self.prefix)

    def spell(self, data: bytes) -> str:
        """Encode `data` as base64 with this formatting."""
        text = pybase64.b64encode(data, altchars=b"-_" if self.is_url_safe else None).decode()
        text = text.rstrip("=") if self.lacks_padding else text
        if width := self.line_width:
            text = self.line_break.join(text[start : start + width] for start in range(0, len(text), width))
        return self.prefix + text + self.line_break * self.final_line_breaks


@attrs.frozen
class Decoded:
    """A string that has been validated as base64, with the size and the first and last bytes of its content.

    The rest of the content is not kept: `blocks` decodes the string again each time.
    """

    text: Text
    size: int
    head: bytes
    tail: bytes
    spelling: Spelling

    def blocks(self) -> Iterator[bytes]:
        for piece in _decode(self.text, _Decoder()):
            if isinstance(piece, bytes):
                yield piece
            else:
                yield from piece.blocks()

    @functools.cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()


def decode_base64(text: Text) -> Decoded | None:
    """Validate all of `text`, and return a summary of its content. Return None if it is not base64."""
    size = 0
    head = b""
    tail = b""
    decoder = _Decoder()
    try:
        for piece in _decode(text, decoder):
            wanted = HEAD_BYTES - len(head)
            if isinstance(piece, bytes):
                size += len(piece)
                head += piece[:wanted]
                tail += piece[-_TAIL_BYTES:]
            else:
                size += piece.size
                head += piece.file.read(piece.offset, min(wanted, piece.size))
                last = min(_TAIL_BYTES, piece.size)
                tail += piece.file.read(piece.end - last, last)
            tail = tail[-_TAIL_BYTES:]
    except binascii.Error:
        return None
    return Decoded(text, size, head, tail, decoder.spelling)


def _decode(text: Text, decoder: "_Decoder") -> Iterator[bytes | Span]:
    """Yield the decoded content in pieces. Raise `binascii.Error` if `text` is not base64.

    A span whose file already holds decoded bytes is yielded unread, provided that it starts on a group boundary.
    """
    parts = (text,) if isinstance(text, str) else text.parts
    for part in parts:
        if isinstance(part, str):
            yield decoder.feed(part.encode(errors="replace"))
        elif part.is_decoded and decoder.is_between_groups:
            decoder.skip(part.source_size)
            yield part
        else:
            yield from map(decoder.feed, _unescaped_blocks(part))
    yield decoder.finish()


def _unescaped_blocks(span: Span) -> Iterator[bytes]:
    """Yield a span's text with its JSON escapes undone, even an escape that is split between two blocks."""
    held = b""
    for block in span.source_blocks():
        source = held + block
        cut = _end_of_whole_escapes(source)
        held = source[cut:]
        yield _unescape(source[:cut])
    yield _unescape(held)


def _end_of_whole_escapes(source: bytes) -> int:
    """Return the offset up to which `source` can be unescaped without splitting an escape.

    An escape near the end may continue in the next block. It starts at the first of its consecutive backslashes.
    """
    last_backslash = source.rfind(b"\\", -_LONGEST_ESCAPE)
    if last_backslash < 0:
        return len(source)
    return len(source[:last_backslash].rstrip(b"\\"))


def _unescape(source: bytes) -> bytes:
    """Undo the escapes of JSON, and of JSON inside a JSON string."""
    if b"\\" not in source:
        return source
    # Each level of nesting doubles the backslashes. Halving them twice leaves one of up to four.
    source = source.replace(b"\\\\", b"\\")
    source = source.replace(b"\\\\", b"\\")
    for escape, meaning in _SHORT_ESCAPES:
        source = source.replace(escape, meaning)
    return _UNICODE_ESCAPE.sub(lambda found: binascii.unhexlify(found[1]), source)


class _Decoder:
    """An incremental base64 decoder, whose input may be split anywhere. Invalid input raises `binascii.Error`."""

    def __init__(self) -> None:
        # The last group, while it is unfinished or padded.
        self._held = b""
        # Characters so far, not counting line breaks.
        self._length = 0
        self._first_line_width: int | None = None
        self._line_breaks = 0
        # The line breaks that no other character has followed yet.
        self._trailing_line_breaks = 0
        self._is_url_safe = False
        self._has_carriage_returns = False

    @property
    def spelling(self) -> Spelling:
        """How the text was written. Ask only once all of it has been fed."""
        is_wrapped = self._line_breaks > self._trailing_line_breaks
        return Spelling(
            is_url_safe=self._is_url_safe,
            lacks_padding=bool(self._held) and b"=" not in self._held,
            line_width=(self._first_line_width or 0) if is_wrapped else 0,
            line_break="\r\n" if self._has_carriage_returns else "\n",
            final_line_breaks=self._trailing_line_breaks,
        )

    @property
    def is_between_groups(self) -> bool:
        return not self._held

    def skip(self, length: int) -> None:
        """Count `length` characters that need no decoding. Call this only while `is_between_groups`."""
        self._length += length
        self._trailing_line_breaks = 0

    def feed(self, text: bytes) -> bytes:
        """Decode the complete groups, and hold back a last group that is unfinished or padded."""
        self._is_url_safe |= b"-" in text or b"_" in text
        self._has_carriage_returns |= b"\r" in text
        text = text.translate(_TO_STANDARD, delete=b"\r")
        text = self._held + self._unwrap(text)
        # Only `finish` may see padding, since it is valid only at the very end.
        unpadded_length = len(text.rstrip(b"="))
        cut = unpadded_length - unpadded_length % _GROUP
        self._held = text[cut:]
        has_too_much_padding = len(self._held) > _GROUP
        has_inner_padding = text.find(b"=", 0, cut) >= 0
        if has_too_much_padding or has_inner_padding:
            raise binascii.Error("misplaced padding")
        return pybase64.b64decode(text[:cut], validate=True)

    def finish(self) -> bytes:
        """Validate the end of the text, and return the bytes of the group that was held back."""
        self._check_wrapping()
        group = self._held
        if group and b"=" not in group:
            group = group.ljust(_GROUP, b"=")
        last_bytes = pybase64.b64decode(group, validate=True)
        # An encoder sets the last character's spare bits to zero (RFC 4648, section 3.5).
        if pybase64.b64encode(last_bytes) != group:
            raise binascii.Error("no encoder writes this ending")
        return last_bytes

    def _unwrap(self, text: bytes) -> bytes:
        """Remove the line breaks, and note what `_check_wrapping` needs."""
        if self._length == 0:
            text = text.lstrip(b"\n")
        if self._first_line_width is None and b"\n" in text:
            self._first_line_width = self._length + text.index(b"\n")
        trailing = len(text) - len(text.rstrip(b"\n"))
        is_only_line_breaks = trailing == len(text)
        if is_only_line_breaks:
            self._trailing_line_breaks += trailing
        else:
            self._trailing_line_breaks = trailing
        self._line_breaks += text.count(b"\n")
        text = text.replace(b"\n", b"")
        self._length += len(text)
        return text

    def _check_wrapping(self) -> None:
        """Raise unless the number of line breaks fits lines that are all as wide as the first.

        An encoder wraps at one width. If the count does not fit, a later line is prose and not part of the file.
        """
        width = self._first_line_width
        inner_breaks = self._line_breaks - self._trailing_line_breaks
        if not width or not inner_breaks:
            return
        expected_breaks = (self._length - 1) // width
        if width > _WIDEST_WRAP or inner_breaks != expected_breaks:
            raise binascii.Error("text follows the base64")
