"""OneDrive's way with a large file: a page with `next_offset` and `is_final`, and the same tool again.

Each page says where the next begins, so they are fetched one after another.
"""

import functools
from collections.abc import Set

import attrs

from ....blobs.decoding import decode_base64
from ....blobs.text import Text
from ....errors import FileError
from ....open_files import OpenFiles
from ....protocol.messages import JsonObject, object_at, without
from ....text import excerpt
from ....tools.rules import ToolRules
from ..candidates import Base64Hint, FileInfo
from ..fetch_chunks import CHUNK_BYTES, CallTool, ChunkReader, WorthRetrying, check_size, decoded_chunk
from ..folder import Saved
from ..keys import SiblingFields, base64_hint, whole_number
from ..pipeline import DownloadSink, Piece
from ..survey import Survey
from ..tool_result import ToolCall
from .rule import NO_LOOSENING, Loosening

_PLAIN_KEYS = ("content", "data", "bytes", "body")
# The tool's own default for `max_bytes`, which a model may copy from the schema without meaning it.
_DEFAULT_PAGE_BYTES = 16384


@attrs.frozen
class _Page:
    payload: JsonObject
    content_key: str
    is_final: bool
    next_offset: int | None


def assembly_for(call: ToolCall, payload: JsonObject) -> "_Pages | None":
    page = _page_in(payload)
    if page is None or page.is_final or _asks_for_a_part(call.arguments):
        return None
    # Tools also page text, and page by cursor. Those results are left as they are.
    decoded = decode_base64(payload[page.content_key])
    if decoded is None or not decoded.size or decoded.size != page.next_offset:
        return None
    return _Pages(call, page)


def may_find(survey: Survey, call: ToolCall) -> bool:
    return call.purpose.downloads and "is_final" in survey.keys


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    if "is_final" not in property_names:
        return NO_LOOSENING
    return Loosening(adds_keys=True, drops_keys_beside=frozenset({"is_final"}))


def _asks_for_a_part(arguments: JsonObject) -> bool:
    most = whole_number(arguments.get("max_bytes"))
    is_peek = most is not None and most < CHUNK_BYTES and most != _DEFAULT_PAGE_BYTES
    return is_peek or bool(arguments.get("offset"))


def _page_in(payload: JsonObject) -> _Page | None:
    """The names of OneDrive's fields are not documented, so the likeliest key is taken."""
    is_final = payload.get("is_final")
    texts = [key for key, value in payload.items() if isinstance(value, Text)]
    content_keys = [key for key in texts if key in _PLAIN_KEYS or base64_hint(key) > Base64Hint.VAGUE]
    if not isinstance(is_final, bool) or not content_keys:
        return None
    return _Page(payload, max(content_keys, key=base64_hint), is_final, whole_number(payload.get("next_offset")))


@attrs.frozen
class _Pages:
    _call: ToolCall
    _first: _Page
    has_first_part = True

    def suits(self, tool: JsonObject) -> bool:
        """A tool that calls it something else would ignore `offset`, and send the start again."""
        parameters = object_at(tool, "inputSchema", "properties")
        return not parameters or "offset" in parameters

    async def fetch(self, call_tool: CallTool, sink: DownloadSink) -> FileInfo:
        beside = SiblingFields(self._first.payload)
        total = beside.total_size
        if total is not None and total <= (self._first.next_offset or 0):  # That is the page's own size.
            total = None
        await sink.expect(total)

        reader = ChunkReader(call_tool, self._call.name)
        piece, is_final = await self._checked_piece(0, total, self._first.payload)
        await sink.put(piece)
        while not is_final:
            wanted = self._call.arguments | {"offset": piece.end, "max_bytes": CHUNK_BYTES}
            with OpenFiles() as files:
                check = functools.partial(self._checked_piece, piece.end, total)
                piece, is_final = await reader.read(wanted, check, files)
                await sink.put(piece, files)
        check_size(piece.end, total)
        return beside.info(self._first.content_key)

    def finished(self, payload: JsonObject, saved: Saved) -> JsonObject | None:
        if "is_final" not in payload:
            return None
        whole = without(payload, "next_offset")
        for key, value in whole.items():
            # A field that counted the first page's bytes now counts the file's.
            if type(value) is int and value == self._first.next_offset:
                whole[key] = saved.size
        return whole | {self._first.content_key: str(saved.path), "is_final": True}

    async def _checked_piece(self, offset: int, total: int | None, payload: JsonObject) -> tuple[Piece, bool]:
        """Also says whether it is the last."""
        page = _page_in(payload)
        if page is None:
            reason = excerpt(payload.get("message") or "it sent no page")
            raise FileError(f"{self._call.name} stopped at byte {offset}: {reason}")
        beside = SiblingFields(payload)
        check_size(beside.total_size, total)
        decoded = await decoded_chunk(payload[page.content_key])
        starts_right = beside.offset in (None, offset)
        if page.is_final:
            ends_right = page.next_offset in (None, 0, offset + decoded.size)
        else:
            ends_right = decoded.size > 0 and page.next_offset == offset + decoded.size
        if not (starts_right and ends_right):
            raise WorthRetrying(f"The page at byte {offset} does not match its stated offsets.")
        return Piece(offset, decoded.size, decoded.blocks()), page.is_final
