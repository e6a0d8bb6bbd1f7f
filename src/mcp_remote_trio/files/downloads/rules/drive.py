"""Google Drive's way with a large file: `requires_chunked_download`, and a second tool for byte ranges.

Each call is an independent range, so several run at once.
"""

import functools
from collections.abc import Iterator, Set

import attrs

from ....errors import FileError
from ....open_files import OpenFiles
from ....protocol.messages import JsonObject, without
from ....tasks import open_nursery
from ....text import excerpt
from ....tools.rules import ToolRules
from ..candidates import FileInfo
from ..fetch_chunks import CHUNK_BYTES, IN_FLIGHT, CallTool, ChunkReader, WorthRetrying, check_size, decoded_chunk
from ..folder import Saved
from ..keys import SiblingFields, whole_number
from ..pipeline import DownloadSink, Piece
from ..survey import Survey
from ..tool_result import ToolCall
from .rule import NO_LOOSENING, Loosening

_NEEDS_CHUNKS = "requires_chunked_download"
_NOTICE_KEYS = (_NEEDS_CHUNKS, "total_size_bytes", "recommended_chunk_size", "message")


def assembly_for(call: ToolCall, payload: JsonObject) -> "_Chunks | None":
    return _Chunks(call, payload) if payload.get(_NEEDS_CHUNKS) is True else None


def may_find(survey: Survey, call: ToolCall) -> bool:
    return call.purpose.downloads and _NEEDS_CHUNKS in survey.keys


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    if _NEEDS_CHUNKS not in property_names:
        return NO_LOOSENING
    return Loosening(adds_keys=True, drops_keys_beside=frozenset({_NEEDS_CHUNKS}))


@attrs.frozen
class _Chunks:
    _call: ToolCall
    _notice: JsonObject
    has_first_part = False

    def suits(self, tool: JsonObject) -> bool:
        return True

    async def fetch(self, call_tool: CallTool, sink: DownloadSink) -> FileInfo:
        beside = SiblingFields(self._notice)
        total = beside.total_size
        if total is None:
            raise FileError("The tool asked for a chunked download but gave no size.")
        await sink.expect(total)
        step = min(whole_number(self._notice.get("recommended_chunk_size")) or CHUNK_BYTES, CHUNK_BYTES)
        # The fetchers share it, so each range is taken once.
        ranges = ((start, min(step, total - start)) for start in range(0, total, step))
        reader = ChunkReader(call_tool, self._chunk_tool)
        async with open_nursery() as nursery:
            for _ in range(IN_FLIGHT):
                nursery.start_soon(self._fetch_ranges, reader, ranges, total, sink)
        return beside.info()

    def finished(self, payload: JsonObject, saved: Saved) -> JsonObject | None:
        if _NEEDS_CHUNKS not in payload:
            return None
        return without(payload, *_NOTICE_KEYS) | {"content": str(saved.path)}

    @property
    def _chunk_tool(self) -> str:
        tool = self._call.name
        return f"{tool}_chunk" if tool == tool.lower() else f"{tool}Chunk"

    async def _fetch_ranges(
        self, reader: ChunkReader, ranges: Iterator[tuple[int, int]], total: int, sink: DownloadSink
    ) -> None:
        arguments = self._call.arguments
        which_file = {key: arguments[key] for key in ("file_path_or_id", "shared_drive_id") if key in arguments}
        if self._notice.get("id"):  # A path would be resolved anew for each chunk.
            which_file["file_path_or_id"] = self._notice["id"]
        for start, size in ranges:
            wanted = which_file | {"start_byte": start, "chunk_size": size}
            with OpenFiles() as files:
                piece = await reader.read(wanted, functools.partial(_checked_piece, start, size, total), files)
                await sink.put(piece, files)


async def _checked_piece(start: int, size: int, total: int, chunk: JsonObject) -> Piece:
    check_size(whole_number(chunk.get("total_size_bytes")), total)
    if whole_number(chunk.get("chunk_start_byte")) != start:
        raise WorthRetrying(f"Asked for byte {start}, it sent {excerpt(chunk.get('chunk_start_byte'), 30)}.")
    # The stated length is computed, not measured, so only the decoded one counts.
    decoded = await decoded_chunk(chunk.get("content"))
    if decoded.size != size:
        raise WorthRetrying(f"The chunk at byte {start} held {decoded.size} bytes, not {size}.")
    return Piece(start, size, decoded.blocks())
