"""Converts JSON text to values and back, without rounding a number or reading a long string into memory.

Besides the usual Python types, a value may hold an `ExactNumber`, a `LongText` (a string that is partly on disk) or
a `Verbatim` (an unparsed part). The `json` module cannot write these, so each is swapped for a random tag while the
rest is encoded. Unless an indent is asked for, the output is one line, as stdio requires.

`decode` and `encode` are for whole messages. `loads` and `dumps` are for JSON that travels inside a string.
"""

import json
import os
import re
from collections.abc import Awaitable, Callable, Iterator

import attrs
import trio

from ..errors import MessageError
from ..protocol.messages import Json
from .disk import DiskFile, Span
from .text import LongText, SpanPlaceholders, Text
from .unparsed import Verbatim, slices_of

MAX_DEPTH = 200

_BLOCK_BYTES = 2**20
# A float keeps any decimal of this many digits.
_EXACT_DIGITS = 15
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ALL_SQUARE = bytes.maketrans(b"{}", b"[]")
# Marks a string that stands for a number while the rest is encoded. It is random, so no peer can forge one.
_NUMBER_TAG = os.urandom(16).hex()
# Marks the position of an unparsed value in the same way.
_UNPARSED_TAG = os.urandom(16).hex()
# Legal in a JSON string, but Python's `splitlines`, and so httpx, take them for the end of a line.
LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}


@attrs.frozen
class ExactNumber:
    """A number that Python might round or would refuse, kept as its source text: `0.10000000000000000001`."""

    source: str


def _parse_float(source: str) -> float | ExactNumber:
    value = float(source)
    is_short_decimal = len(source) <= _EXACT_DIGITS and "e" not in source and "E" not in source
    if is_short_decimal or repr(value) == source:
        return value
    return ExactNumber(source)


def _parse_int(source: str) -> int | ExactNumber:
    try:
        return int(source)
    except ValueError:  # Python refuses more than 4,300 digits.
        return ExactNumber(source)


def _refuse_constant(name: str) -> None:
    raise MessageError(f"is not valid JSON ({name} is not a number)")


_PLAIN_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))
_MESSAGE_DECODER = json.JSONDecoder(parse_float=_parse_float, parse_constant=_refuse_constant)
# This decoder accepts NaN: Python tools write it into their text blocks, where it harms nobody.
_TEXT_DECODER = json.JSONDecoder(parse_float=_parse_float, parse_constant=ExactNumber)


def _utf8(source: str) -> bytes:
    r"""Encode JSON source as UTF-8. A lone surrogate has no UTF-8 form, so it becomes a JSON escape: `\ud800`."""
    return source.encode(errors="backslashreplace")


def decode(source: bytes | bytearray) -> Json:
    """Parse a whole message. Raise `MessageError` if it is not valid JSON, or is nested too deeply."""
    return _parse(source, _MESSAGE_DECODER)


def loads(text: Text) -> Json:
    """Parse JSON that was itself sent as a string. Spans stay on disk, and NaN and Infinity are accepted."""
    placeholders = SpanPlaceholders()
    source = _utf8(placeholders.mask(text))
    return placeholders.unmask_json(_parse(source, _TEXT_DECODER))


def _parse(source: bytes | bytearray, decoder: json.JSONDecoder) -> Json:
    if _is_too_deep(source):
        raise MessageError(f"is nested more than {MAX_DEPTH} levels deep")
    try:
        return _decode_with_long_integers(source.decode().removeprefix("\ufeff"), decoder)
    except UnicodeError:
        raise MessageError("is not valid JSON (not UTF-8)") from None
    except json.JSONDecodeError as error:
        raise MessageError(f"is not valid JSON ({error.msg})") from None
    except RecursionError:
        raise MessageError("is not valid JSON (unclosed brackets)") from None


def _decode_with_long_integers(text: str, decoder: json.JSONDecoder) -> Json:
    """Decode `text`, and retry with `_parse_int` if an integer has too many digits for Python.

    A `parse_int` hook slows every message down, so only a message that needs the hook gets it.
    """
    try:
        return decoder.decode(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        return json.loads(text, parse_float=_parse_float, parse_int=_parse_int, parse_constant=decoder.parse_constant)


def _is_too_deep(source: bytes | bytearray) -> bool:
    """Return True if the JSON is nested more than `MAX_DEPTH` levels deep, without parsing it.

    The source is reduced to the brackets outside strings, so that `{"a":["]"]}` becomes `[[]]`. Each pass then
    removes the innermost pairs.
    """
    if len(source) <= MAX_DEPTH:
        return False
    if b'\\"' in source:
        source = source.replace(b"\\\\", b"").replace(b'\\"', b"")
    quotes_and_brackets = source.translate(_ALL_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = quotes_and_brackets.split(b'"')[::2]
    brackets = b"".join(outside_strings)
    if b"[" * (MAX_DEPTH + 1) in brackets:
        return True
    for _ in range(MAX_DEPTH):
        if b"[]" not in brackets:
            return False
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets


def dumps(value: Json, indent: int | None = None) -> Text:
    """Serialize `value` as JSON to put inside a string. The value must have no unparsed part."""
    return _dumps(value, indent, [])


def _dumps(value: Json, indent: int | None, unparsed: list[Verbatim]) -> Text:
    """Serialize `value`. Each unparsed part is appended to `unparsed`, and `_UNPARSED_TAG` is written instead."""
    if indent is None:
        try:
            return _with_line_breaks_escaped(_PLAIN_ENCODER.encode(value))
        except TypeError:  # The value holds an `ExactNumber`, a `LongText` or a `Verbatim`.
            pass
    placeholders = SpanPlaceholders()
    has_exact_numbers = False

    def stand_in(item: LongText | Verbatim | ExactNumber) -> str:
        nonlocal has_exact_numbers
        if isinstance(item, LongText):
            return placeholders.mask(item)
        if isinstance(item, Verbatim):
            unparsed.append(item)
            return _UNPARSED_TAG
        has_exact_numbers = True
        return _NUMBER_TAG + item.source

    separators = (",", ": ") if indent else (",", ":")
    text = json.dumps(
        value, ensure_ascii=False, check_circular=False, indent=indent, separators=separators, default=stand_in
    )
    if has_exact_numbers:
        text = re.sub(f'"{_NUMBER_TAG}([^"]*)"', r"\1", text)
    return placeholders.unmask(_with_line_breaks_escaped(text))


def _with_line_breaks_escaped(text: str) -> str:
    if not text.isascii():
        for character, escape in LINE_BREAKS.items():
            text = text.replace(character, escape)
    return text


@attrs.define
class EncodedMessage:
    """A serialized message, in parts that may be on disk. It can be sent more than once, as for a retry."""

    parts: tuple[bytes | memoryview | Span, ...]
    size: int
    has_unparsed: bool = False

    @property
    def inline(self) -> bytes | None:
        """The whole message if it is one `bytes` in memory, and otherwise None."""
        first = self.parts[0]
        if len(self.parts) == 1 and isinstance(first, bytes):
            return first
        return None

    @property
    def files(self) -> set[DiskFile]:
        """The files that must stay open until the message has been sent."""
        return {part.file for part in self.parts if isinstance(part, Span)}

    def blocks(self) -> Iterator[bytes]:
        for part in self.parts:
            if isinstance(part, Span):
                yield from part.source_blocks()
            else:
                yield from slices_of(part, _BLOCK_BYTES)

    def whole(self) -> bytes:
        """Return the whole message in memory. This blocks if a part is on disk."""
        return b"".join(self.blocks())

    async def write_to(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Pass the message to `write` block by block, reading from disk in a worker thread."""
        if self.inline is not None:
            await write(self.inline)
            return
        blocks = self.blocks()
        is_on_disk = bool(self.files)
        while block := await trio.to_thread.run_sync(next, blocks, b"") if is_on_disk else next(blocks, b""):
            await write(block)


def encode(value: Json, indent: int | None = None) -> EncodedMessage:
    """Serialize a message for sending. No span is read until the message is written."""
    unparsed: list[Verbatim] = []
    text = _dumps(value, indent, unparsed)
    if isinstance(text, str) and not unparsed:
        source = _utf8(text)
        return EncodedMessage((source,), len(source))
    parts = tuple(_parts_of(text, iter(unparsed)))
    size = sum(part.source_size if isinstance(part, Span) else len(part) for part in parts)
    return EncodedMessage(parts, size, bool(unparsed))


def _parts_of(text: Text, unparsed: Iterator[Verbatim]) -> Iterator[bytes | memoryview | Span]:
    """Yield the parts of an `EncodedMessage`, replacing each `_UNPARSED_TAG` with the next unparsed value."""
    for part in (text,) if isinstance(text, str) else text.parts:
        if isinstance(part, Span):
            yield part
            continue
        before_first, *after_each_tag = part.split(f'"{_UNPARSED_TAG}"')
        yield _utf8(before_first)
        for following in after_each_tag:
            yield from next(unparsed).pieces()
            yield _utf8(following)


def parse_whole(value: Json) -> Json:
    """Return a copy of `value` with no part on disk and no part unparsed. This blocks: use a thread."""
    return decode(encode(value).whole())


async def read_into_memory(value: Json) -> Json:
    """Run `parse_whole` in a thread, for a value that must be kept after its message's files have closed."""
    return await trio.to_thread.run_sync(parse_whole, value)
