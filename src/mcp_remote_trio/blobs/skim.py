"""Validates a large reply, and parses all but its bulk. This blocks: use a thread.

The bulk is a long `text`, `structuredContent` or tool list, which mostly goes on to the client unchanged.

msgspec walks JSON at over 1 GB/s when it builds no values. Skimming is only a shortcut: whatever msgspec refuses is
left for `codec`, which accepts more (a lone surrogate, a byte order mark) and writes the error messages.
"""

import codecs

import msgspec
from msgspec import Raw

from ..errors import MessageError
from ..protocol.messages import LIST_TOOLS, Json, JsonObject
from .codec import LINE_BREAKS, decode
from .tool_list import UnparsedTools
from .unparsed import WINDOW_BYTES, Unparsed, slices_of

# A value smaller than this is parsed, since leaving it unparsed would save no time.
MIN_UNPARSED_BYTES = 16 * 1024

_REPLY = msgspec.json.Decoder(dict[str, dict[str, Raw] | str | int])
_OBJECTS = msgspec.json.Decoder(list[dict[str, Raw]])
# Tool results have blocks under the first key, and resources under the second.
_BLOCK_LISTS = ("content", "contents")


def skim_reply(method: str, sent_as: int, source: bytes | bytearray) -> JsonObject | None:
    """Return the reply with its bulk unparsed, or None if the caller must parse it in the ordinary way.

    Only a plain, successful response to the request with the id `sent_as` is skimmed.
    """
    try:
        reply = _REPLY.decode(_on_one_line(source))
        result = reply.get("result")
        if reply.keys() != {"jsonrpc", "id", "result"} or reply["id"] != sent_as or not isinstance(result, dict):
            return None
        return reply | {"result": {key: _skim_member(method, key, value) for key, value in result.items()}}
    except (msgspec.DecodeError, UnicodeError, RecursionError, MessageError):
        return None


def _on_one_line(source: bytes | bytearray) -> bytes | bytearray:
    """Return the same JSON with no line break inside it, so that its parts can be written to stdio as they are.

    This also validates all of it as UTF-8, which msgspec does only for the strings that it builds.
    """
    if not source.isascii():
        found: set[str] = set()
        for text in codecs.iterdecode(slices_of(memoryview(source), WINDOW_BYTES), "utf-8"):
            found.update(character for character in LINE_BREAKS if character in text)
        for character in found:
            if b"\\" + character.encode() in source:  # An escape put here could make invalid JSON valid.
                raise MessageError("has a backslash before a line break")
            source = source.replace(character.encode(), LINE_BREAKS[character].encode())
    # A line ending after the last brace is outside every value.
    end = len(source) - len(b"\r\n")
    is_indented = source.find(b"\n", 0, end) >= 0 or source.find(b"\r", 0, end) >= 0
    return msgspec.json.format(source, indent=-1) if is_indented else source


def _skim_member(method: str, key: str, value: Raw) -> Json:
    """Parse one member of a result, leaving unparsed whatever is bulk."""
    if len(value) < MIN_UNPARSED_BYTES:
        return decode(bytes(value))
    if method == LIST_TOOLS:
        return UnparsedTools.of(value) if key == "tools" else decode(bytes(value))
    if key in _BLOCK_LISTS:
        return [_skim_block(block) for block in _OBJECTS.decode(value)]
    if key == "structuredContent":
        return _unparsed_if_starts_with(b"{", value)
    return decode(bytes(value))


def _skim_block(block: dict[str, Raw]) -> JsonObject:
    """Parse a content block or a resource, leaving a long `text` unparsed."""
    return {
        key: _unparsed_if_starts_with(b'"', value) if key == "text" else decode(bytes(value))
        for key, value in block.items()
    }


def _unparsed_if_starts_with(opening: bytes, value: Raw) -> Json:
    """Return `value` as `Unparsed` if it is large and its first byte is `opening`. Otherwise parse it."""
    source = memoryview(value)
    if len(source) >= MIN_UNPARSED_BYTES and source[:1] == opening:
        return Unparsed(source)
    return decode(bytes(source))
