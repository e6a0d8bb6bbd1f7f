"""The download pipeline, below the process."""

import threading

import trio
import trio.testing

from mcp_remote_trio.errors import FileError
from mcp_remote_trio.files.downloads.folder import DownloadFolder
from mcp_remote_trio.files.downloads.names import FileInfo
from mcp_remote_trio.files.downloads.pipeline import Arrival, Piece, receive_file
from mcp_remote_trio.files.progress import Progress
from mcp_remote_trio.files.saved_files import SavedFiles


async def test_a_failure_while_the_writer_is_busy_and_then_a_cancellation_end_only_the_download(tmp_path):
    writing, release = threading.Event(), threading.Event()

    def slow_blocks():
        writing.set()
        release.wait()
        yield b"x"

    async def fetch(sink):
        await sink.put(Piece(0, 1, slow_blocks()))
        await trio.to_thread.run_sync(writing.wait)
        raise FileError("The chunk failed.")

    folder = DownloadFolder(tmp_path / "out", SavedFiles(tmp_path))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(receive_file, folder, 100, fetch, "a", Progress(None, None), Arrival(FileInfo()))
        await trio.to_thread.run_sync(writing.wait)
        await trio.testing.wait_all_tasks_blocked(0.05)
        nursery.cancel_scope.cancel()
        release.set()
    assert list((tmp_path / "out").iterdir()) == []
