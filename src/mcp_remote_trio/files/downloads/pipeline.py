"""Streams a download to disk: fetchers put pieces into a bounded channel, and one writer empties it.

The bounded channel keeps memory flat when the disk is slower than the network. Pieces may come in any order. A cancel
scope around both ends enforces the size cap, and a download that fails leaves nothing on disk.
"""

import functools
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import attrs
import trio

from ...common.open_files import NO_OWNER, OpenFiles
from ...common.tasks import open_nursery
from ...common.text import human_size, over_limit
from ...errors import FileError, TooLarge
from ..progress import Progress
from .folder import DownloadFolder, Saved
from .names import FileInfo
from .partial import PartialFile

_QUEUED_PIECES = 4


@attrs.frozen
class Piece:
    """Some of a file's bytes, and the offset at which they belong."""

    offset: int
    size: int
    blocks: Iterable[bytes]  # Iterating may block.

    @property
    def end(self) -> int:
        return self.offset + self.size


@attrs.frozen
class _Queued:
    """One item in the channel: a piece to write, or another step to run on the partial file."""

    # What the writer's thread is to do.
    step: Callable[[PartialFile], None]
    piece: Piece = Piece(0, 0, ())
    # The spool files that the piece's blocks are read from. They are held open until the piece is written.
    files: OpenFiles = attrs.field(factory=OpenFiles)


@attrs.define
class Arrival:
    """The state of a file that is still downloading. It lets a path be promised before the file is complete."""

    info: FileInfo
    head: bytes = b""
    size: int = 0
    is_complete: bool = False
    # Set once the model has been told the path that the file will have.
    promised: Path | None = None
    # Held while the file gets its name, or the promise of one.
    naming: trio.Lock = attrs.field(factory=trio.Lock)


@attrs.define
class DownloadSink:
    """The fetchers' end of the pipeline."""

    _queue: trio.MemorySendChannel[_Queued]
    _unwritten: set[OpenFiles]
    _cap: int
    _progress: Progress
    arrival: Arrival
    _has_started_over: bool = False
    # The size that the gateway stated, if any. A piece that reaches beyond it fails the download.
    stated_size: int | None = None

    async def expect(self, size: int | None) -> None:
        """Declare the size, so that a file over the cap is refused before any of it is fetched."""
        if size is not None and size > self._cap:
            raise _too_large(f"is {over_limit(size, self._cap)}")
        if not self._has_started_over:
            await self._progress.expect(size)

    def check_stated_size(self, size: int) -> None:
        if self.stated_size is not None and size > self.stated_size:
            raise FileError(f"It is larger than the {self.stated_size:,} bytes that the gateway said.")

    async def put(self, piece: Piece, files: OpenFiles = NO_OWNER) -> None:
        """Queue a piece, waiting if the channel is full. `files` are held open until the piece is written."""
        self.check_stated_size(piece.end)
        held = OpenFiles().share(files)
        self._unwritten.add(held)
        await self._queue.send(_Queued(lambda partial: partial.write(piece.offset, piece.blocks), piece, held))

    async def then(self, step: Callable[[PartialFile], None]) -> None:
        """Queue a step that may block, to run once the pieces so far are written. If it raises, the download fails."""
        await self._queue.send(_Queued(step))

    async def start_over(self) -> None:
        """Discard all that has been put, so that the download can restart from the beginning."""
        await self.then(PartialFile.empty)
        await self.expect(None)  # Progress may only rise, so the total that was reported becomes wrong.
        self._has_started_over = True


# Puts all of a file's pieces into the sink, and returns the file's name and media type.
Fetch = Callable[[DownloadSink], Awaitable[FileInfo]]


def _too_large(how: str) -> TooLarge:
    return TooLarge(f"The file {how}. The bridge's setting ARCADE_MAX_DOWNLOAD_BYTES raises the limit.")


async def receive_file(
    folder: DownloadFolder, cap: int, fetch: Fetch, fallback_name: str, progress: Progress, arrival: Arrival
) -> Saved:
    """Run `fetch`, write its pieces to a hidden file, and publish that file in `folder`.

    Raise `TooLarge` if the file is over `cap` bytes. Any failure leaves nothing behind.
    """
    queue, queued = trio.open_memory_channel[_Queued](_QUEUED_PIECES)
    unwritten: set[OpenFiles] = set()
    within_cap = trio.CancelScope()
    partial = await trio.to_thread.run_sync(PartialFile, folder.path)

    def write(batch: list[_Queued]) -> None:
        for item in batch:
            item.step(partial)

    async def write_all_pieces() -> None:
        while batch := await _next_batch(queued):
            size = sum(item.piece.size for item in batch)
            if any(item.piece.end > cap for item in batch):
                within_cap.cancel()
            await trio.to_thread.run_sync(write, batch)
            while batch:
                files = batch.pop().files
                files.close()
                unwritten.discard(files)
            arrival.size += size
            await progress.advance(size)

    try:
        with within_cap:
            async with open_nursery() as nursery, queue:
                nursery.start_soon(write_all_pieces)
                info = await fetch(DownloadSink(queue, unwritten, cap, progress, arrival))
            async with arrival.naming:
                arrival.is_complete = True
                publish = functools.partial(folder.publish, promised=arrival.promised)
                return await trio.to_thread.run_sync(publish, partial, info, fallback_name)
        raise _too_large(f"grew over the limit of {human_size(cap)}")
    finally:
        for files in unwritten:
            files.close()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(partial.discard)


async def _next_batch(queued: trio.MemoryReceiveChannel[_Queued]) -> list[_Queued]:
    """Wait for an item, and return all that are queued, so that one trip to a thread writes them.

    Return an empty list once the channel is closed.
    """
    try:
        batch = [await queued.receive()]
    except trio.EndOfChannel:
        return []
    waiting = queued.statistics().current_buffer_used
    return batch + [queued.receive_nowait() for _ in range(waiting)]
