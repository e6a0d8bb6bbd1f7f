"""Downloads a file that a tool hands out in chunks, by calling the gateway again for each chunk.

Two protocols are known. Google Drive answers `requires_chunked_download`, and has a second tool for byte ranges.
OneDrive gives a first page with `next_offset` and `is_final`, and is called again with an `offset`. These calls only
read, so a failed one is retried.

A "payload" is the JSON object that the tool itself returned, inside any dispatcher's envelope.
"""

import abc
import functools
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import attrs
import trio

from ...blobs.decoding import Decoded, decode_base64
from ...blobs.places import Place
from ...blobs.text import Text
from ...common.open_files import OpenFiles
from ...common.retries import Backoff
from ...common.tasks import open_nursery
from ...common.text import excerpt
from ...errors import INTERNAL_ERROR, BridgeError, FileError, RpcError, SessionLost, Throttled
from ...protocol.messages import CALL_TOOL, Json, JsonObject, as_list, as_object, object_at, without
from ...protocol.versions import is_complete
from ...tools.dispatchers import ToolCall
from .download import Download
from .fields import NearbyKeys, Output, outputs_of, whole_number
from .folder import Saved
from .names import FileInfo
from .pipeline import DownloadSink, Piece
from .words import words_of_tool

# The most that either Drive or OneDrive returns in one call.
CHUNK_BYTES = 5 * 2**20
IN_FLIGHT = 6
MAX_TRIES = 4
MAX_THROTTLED_SECONDS = 120
CALL_SECONDS = 180

_NEEDS_CHUNKS = "requires_chunked_download"
# OneDrive's own default for `max_bytes`, which a model may copy from the schema without meaning it.
_DEFAULT_PAGE_BYTES = 16384

T = TypeVar("T")
# Makes a request of the bridge's own. It takes the method, the params, and the owner of the result's spool files.
FollowUp = Callable[[str, JsonObject, OpenFiles], Awaitable[Json]]


def find_chunked(outputs: list[Output]) -> list["Chunked"]:
    """Return a download for each call whose output is the start of a file. It may read the spool."""
    found: dict[ToolCall, Chunked] = {}
    # The structured copy comes last and is the one to trust, so it is read first.
    for output in reversed(outputs):
        # The bridge calls a tool again only if its name says "download", since only a read is safe to repeat.
        if "download" not in words_of_tool(output.call.name):
            continue
        for place, payload in output.objects():
            download = (
                found.get(output.call)
                or _DriveChunks.of(output.call, payload)
                or _OneDrivePages.of(output.call, payload)
            )
            if download is not None and download.mark in payload:
                found.setdefault(output.call, download).places.append(place)
                break
    return list(reversed(found.values()))


@attrs.define(kw_only=True, eq=False)
class Chunked(Download, abc.ABC):
    """A file that takes more tool calls to fetch. Each subclass speaks one provider's protocol."""

    # The key that identifies the first payload, and the place of each copy of that payload in the result.
    mark: str
    places: list[Place] = attrs.field(factory=list)
    # The tool that returns the chunks, and the key that identifies a chunk's payload.
    tool: str
    chunk_mark: str
    # The file's size if it is known, and the bytes to ask for in each call.
    total: int | None
    step: int = CHUNK_BYTES
    # The start of the file, if the result holds it, and its key in the payload.
    first: Decoded | None = None
    content_key: str = "content"

    async def fetch(self, follow_up: FollowUp, sink: DownloadSink) -> FileInfo:
        """Fetch the whole file into `sink`, with up to `IN_FLIGHT` calls at once, and return its name and type."""
        await sink.expect(self.total)
        start = 0
        if self.first is not None:
            start = self.first.size
            await sink.put(Piece(0, start, self.first.blocks()))
        elif self.total is None:
            raise FileError("The tool asked for a chunked download but gave no size.")
        # The fetchers share the iterator, so each range is taken once. With no size, one range holds all the rest.
        ranges = iter([range(start, sys.maxsize)])
        if (total := self.total) is not None:
            ranges = (range(offset, min(offset + self.step, total)) for offset in range(start, total, self.step))
        reader = _ChunkReader(follow_up, self)
        async with open_nursery() as nursery:
            for _ in range(IN_FLIGHT):
                nursery.start_soon(self._fetch_ranges, reader, ranges, sink)
        return self.info

    async def _fetch_ranges(self, reader: "_ChunkReader", ranges: Iterator[range], sink: DownloadSink) -> None:
        """Take ranges from the shared iterator until none is left, and fetch each in as many calls as it needs."""
        for wanted in ranges:
            offset, is_last = wanted.start, False
            while offset < wanted.stop and not is_last:
                size = min(self.step, wanted.stop - offset)
                with OpenFiles() as files:
                    check = functools.partial(self.checked_chunk, offset, size)
                    decoded, is_last = await reader.read(self.arguments_for(offset, size), check, files)
                    await sink.put(Piece(offset, decoded.size, decoded.blocks()), files)
                offset += decoded.size
                if is_last or offset > (self.total or offset):
                    _check_size(offset, self.total)

    @abc.abstractmethod
    def arguments_for(self, offset: int, size: int) -> JsonObject:
        """Return the arguments of the call that fetches `size` bytes from `offset`."""

    @abc.abstractmethod
    async def checked_chunk(self, offset: int, size: int, payload: JsonObject) -> tuple[Decoded, bool]:
        """Validate the answer to a call for this range. Return its bytes, and whether they end the file."""

    @abc.abstractmethod
    def finished(self, saved: Saved, payload: JsonObject) -> JsonObject:
        """Return a copy of the first payload, rewritten as a small file's would be, with the path as its content."""


class _DriveChunks(Chunked):
    """Google Drive's protocol: the result holds no bytes, and a second tool returns byte ranges."""

    file_id: Json

    @classmethod
    def of(cls, call: ToolCall, payload: JsonObject) -> Chunked | None:
        """Return a download if the payload asks for a chunked one, and otherwise None."""
        if payload.get(_NEEDS_CHUNKS) is not True:
            return None
        beside, (name, at, version) = NearbyKeys(payload), call.name.partition("@")
        download = cls(
            call=call,
            info=beside.info(),
            reason="the tool asks for a download in chunks",
            mark=_NEEDS_CHUNKS,
            tool=f"{name}{'_chunk' if name == name.lower() else 'Chunk'}{at}{version}",
            chunk_mark="chunk_start_byte",
            total=beside.total_size,
            step=min(whole_number(payload.get("recommended_chunk_size")) or CHUNK_BYTES, CHUNK_BYTES),
        )
        download.file_id = payload.get("id")
        return download

    def arguments_for(self, offset: int, size: int) -> JsonObject:
        given = self.call.arguments
        which_file = {key: given[key] for key in ("file_path_or_id", "shared_drive_id") if key in given}
        if self.file_id:  # Prefer the id, since a path would be resolved again for each chunk.
            which_file["file_path_or_id"] = self.file_id
        return which_file | {"start_byte": offset, "chunk_size": size}

    async def checked_chunk(self, offset: int, size: int, payload: JsonObject) -> tuple[Decoded, bool]:
        _check_size(whole_number(payload.get("total_size_bytes")), self.total)
        if whole_number(payload.get("chunk_start_byte")) != offset:
            sent = payload.get("chunk_start_byte", payload.get("error"))
            raise WorthRetrying(f"Asked for byte {offset}, it sent {excerpt(sent)}.")
        # Drive computes the length that it states, and does not measure it, so only the decoded length counts.
        decoded = await _decoded(payload.get("content"))
        if decoded.size != size:
            raise WorthRetrying(f"The chunk at byte {offset} held {decoded.size} bytes, not {size}.")
        return decoded, False

    def finished(self, saved: Saved, payload: JsonObject) -> JsonObject:
        notice_keys = (_NEEDS_CHUNKS, "total_size_bytes", "recommended_chunk_size", "message")
        return without(payload, *notice_keys) | {"content": str(saved.path)}


class _OneDrivePages(Chunked):
    """OneDrive's protocol: the result is the first page, and the same tool returns the others by `offset`."""

    @classmethod
    def of(cls, call: ToolCall, payload: JsonObject) -> Chunked | None:
        """Return a download if the payload is the first page of a file, and otherwise None.

        A call that gives an `offset` or a small `max_bytes` asks for only a part, so it is not continued.
        """
        most = whole_number(call.arguments.get("max_bytes"))
        wants_only_a_part = most is not None and most < CHUNK_BYTES and most != _DEFAULT_PAGE_BYTES
        if payload.get("is_final") is not False or wants_only_a_part or call.arguments.get("offset"):
            return None
        # A tool whose parameter has another name would ignore `offset`, and send the first page again.
        if "offset" not in (object_at(call.tool, "inputSchema", "properties") or ["offset"]):
            return None
        # The names of OneDrive's fields are not documented, so the likeliest key is taken.
        beside = NearbyKeys(payload)
        key = beside.content_key
        first = None if key is None else decode_base64(payload[key])
        # Tools also page text, and page by cursor. Those results are left as they are.
        if key is None or first is None or not first.size or first.size != whole_number(payload.get("next_offset")):
            return None
        total = beside.total_size
        return cls(
            call=call,
            info=beside.info(key),
            reason="the result is the first page of a file",
            mark="is_final",
            tool=call.name,
            chunk_mark="is_final",
            total=total if (total or 0) > first.size else None,  # A size that is no larger is the page's own.
            first=first,
            content_key=key,
        )

    def arguments_for(self, offset: int, size: int) -> JsonObject:
        return self.call.arguments | {"offset": offset, "max_bytes": size}

    async def checked_chunk(self, offset: int, size: int, payload: JsonObject) -> tuple[Decoded, bool]:
        is_last, beside = payload.get("is_final"), NearbyKeys(payload)
        if not isinstance(is_last, bool) or self.content_key not in payload:
            reason = excerpt(payload.get("message") or payload.get("error") or "it sent no page")
            raise FileError(f"{self.tool} stopped at byte {offset}: {reason}")
        _check_size(beside.total_size, self.total)
        decoded = await _decoded(payload[self.content_key])
        end, next_offset = offset + decoded.size, whole_number(payload.get("next_offset"))
        ends_right = next_offset in (None, 0, end) if is_last else decoded.size > 0 and next_offset == end
        if beside.offset not in (None, offset) or not ends_right:
            raise WorthRetrying(f"The page at byte {offset} does not match its stated offsets.")
        return decoded, is_last

    def finished(self, saved: Saved, payload: JsonObject) -> JsonObject:
        whole = without(payload, "next_offset")
        for key, value in whole.items():
            # A field that counted the first page's bytes has to count the whole file's.
            if type(value) is int and value == payload.get("next_offset"):
                whole[key] = saved.size
        return whole | {self.content_key: str(saved.path), "is_final": True}


async def _decoded(text: Json) -> Decoded:
    decoded = await trio.to_thread.run_sync(decode_base64, text) if isinstance(text, Text) else None
    if decoded is None:
        raise WorthRetrying("Its content was not base64.")
    return decoded


def _check_size(stated: int | None, expected: int | None) -> None:
    """Raise `FileError` if both sizes are known and differ, since the file has then changed during the download."""
    if stated is not None and expected is not None and stated != expected:
        raise FileError(f"The file changed size during the download, from {expected} to {stated} bytes. Try again.")


class WorthRetrying(FileError):
    """A chunk failed in a way that a retry may fix."""

    is_transient = True


class _ChunkReader:
    """Calls the tool that returns one file's chunks, with retries, through any dispatcher that the first call used."""

    def __init__(self, follow_up: FollowUp, download: Chunked) -> None:
        self._follow_up = follow_up
        self._download = download
        self._tool = download.tool
        # Limits the calls in flight. The limit is halved after each 429.
        self._slots = trio.CapacityLimiter(IN_FLIGHT)

    async def read(self, arguments: JsonObject, check: Callable[[JsonObject], Awaitable[T]], files: OpenFiles) -> T:
        """Call the tool for one chunk, and return `check(payload)`.

        A transient failure, including one that `check` raises, is retried with backoff, for `MAX_TRIES` tries in all.
        A 429 does not count as a try, but the waits for 429s may total only `MAX_THROTTLED_SECONDS`.
        """
        backoff = Backoff(first=0.25)
        failures = 0
        throttled_seconds = 0.0
        while True:
            try:
                async with self._slots:
                    return await check(await self._call(arguments, files))
            except Throttled as error:
                self._slots.total_tokens = max(1, self._slots.total_tokens // 2)
                delay = max(error.retry_after, backoff.next())
                throttled_seconds += delay
                if throttled_seconds > MAX_THROTTLED_SECONDS:
                    raise FileError(str(error)) from None
            except BridgeError as error:
                if not error.is_transient and not isinstance(error, SessionLost):
                    raise
                failures += 1
                if failures == MAX_TRIES:
                    raise FileError(f"{self._tool} failed {failures} times. {error} Try again later.") from None
                delay = backoff.next()
            await trio.sleep(delay)

    async def _call(self, arguments: JsonObject, files: OpenFiles) -> JsonObject:
        """Call the tool once, with a timeout, and return its payload."""
        try:
            with trio.fail_after(CALL_SECONDS):
                params = self._download.call.params_for(self._tool, arguments)
                result = as_object(await self._follow_up(CALL_TOOL, params, files))
        except trio.TooSlowError:
            raise WorthRetrying(f"It did not answer in {CALL_SECONDS} s.") from None
        except RpcError as error:
            raise self._from_rpc_error(error) from None
        if not is_complete(result):
            raise FileError(f"{self._tool} gave no final result. Call it once yourself, then try again.")
        if result.get("isError"):
            raise self._from_tool_error(result)
        return self._payload_of(result)

    def _payload_of(self, result: JsonObject) -> JsonObject:
        """Return the object that holds the chunk, or else the outermost object, which may say what went wrong."""
        outermost: JsonObject = {}
        for output in outputs_of([self._download.call], result, structured_first=True):
            for _, payload in output.objects():
                if self._download.chunk_mark in payload:
                    return payload
                outermost = outermost or payload
        return outermost

    def _from_rpc_error(self, error: RpcError) -> BridgeError:
        """Convert a JSON-RPC error to one whose class tells `read` whether to wait, retry or give up."""
        said = f"The gateway said: {excerpt(error).rstrip('.')}."
        if error.status == 429:
            return Throttled(said, retry_after=0)
        message = f"{said} A file this large needs {self._tool}; check that the gateway offers it."
        if error.code == INTERNAL_ERROR or error.is_transient:
            return WorthRetrying(message)
        return FileError(message)

    def _from_tool_error(self, result: JsonObject) -> BridgeError:
        """Convert an `isError` result to an error whose class tells `read` whether to wait, retry or give up."""
        texts = (str(as_object(block).get("text")) for block in as_list(result.get("content")))
        said = f"{self._tool} said: {excerpt(' '.join(texts), 600).rstrip('.')}."
        # Arcade passes on how the service behind the tool answered.
        upstream = object_at(result, "_meta", "arcade")
        status = whole_number(upstream.get("statusCode")) or 0
        if status == 429:
            return Throttled(said, (whole_number(upstream.get("retryAfterMs")) or 0) / 1000)
        if upstream.get("canRetry") is False and status < 500:
            return FileError(said)
        return WorthRetrying(said)
