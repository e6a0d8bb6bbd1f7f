"""Our own stdin and stdout as asynchronous byte streams.

A pipe or socket on Unix is polled by the event loop. Anything else gets a thread: Windows cannot
poll inherited pipes, and making a terminal non-blocking would do the same to stderr and the shell.
"""

import contextlib
import os
import select
import stat
import sys
from typing import Self

import trio

if sys.platform == "linux":
    import fcntl

_READ_BYTES = 64 * 1024
# The pipe buffer that we ask Linux for. With the usual 64 KiB, a 5 MB message wakes each side eighty times.
_PIPE_BYTES = 2**20


class Descriptor:
    """An inherited file descriptor. A `with` block makes a polled one non-blocking, and restores it afterwards."""

    def __init__(self, number: int) -> None:
        self._number = number
        status = os.fstat(number)
        self._file_id = (status.st_dev, status.st_ino)
        is_pipe_or_socket = stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
        self._is_polled = sys.platform != "win32" and is_pipe_or_socket

    def __enter__(self) -> Self:
        if sys.platform != "win32" and self._is_polled:
            self._was_blocking = os.get_blocking(self._number)
            os.set_blocking(self._number, False)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # The descriptor is not a pipe, or the system's limit is lower.
                fcntl.fcntl(self._number, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return self

    def __exit__(self, *_: object) -> None:
        if sys.platform != "win32" and self._is_polled and self._was_blocking:
            os.set_blocking(self._number, True)
        # A task that is ending may still call `write_now`, which must not write to a blocking descriptor.
        self._is_polled = False

    async def read(self) -> bytes:
        """Return the next bytes, or b"" at the end of input. A read error counts as the end."""
        try:
            if not self._is_polled:
                # Not `sys.stdin`: a thread abandoned in its buffer aborts the interpreter at exit.
                return await trio.to_thread.run_sync(os.read, self._number, _READ_BYTES, abandon_on_cancel=True)
            while True:
                await trio.lowlevel.wait_readable(self._number)
                with contextlib.suppress(BlockingIOError):
                    return os.read(self._number, _READ_BYTES)
        except OSError:
            return b""

    def write_now(self, data: bytes) -> int:
        """Write as much as fits without waiting, and return the number of bytes written.

        Return 0 if the descriptor is not polled, or on an error, which the next `write` will raise.
        """
        if not self._is_polled:
            return 0
        try:
            return os.write(self._number, data)
        except OSError:
            return 0

    async def write(self, data: bytes) -> None:
        """Write all of the data. Raise `OSError` if the reader has gone."""
        rest = memoryview(data)
        while rest:
            if self._is_polled:
                try:
                    written = os.write(self._number, rest)
                except BlockingIOError:
                    written = 0
                if written < len(rest):
                    await trio.lowlevel.wait_writable(self._number)
            else:
                written = await trio.to_thread.run_sync(os.write, self._number, rest, abandon_on_cancel=True)
            rest = rest[written:]

    async def wait_until_abandoned(self, stdin: "Descriptor") -> None:
        """Return when the reader of this output has gone. Where only a write would reveal that, wait forever."""
        # A socket that is both stdin and stdout becomes readable with every request, so it cannot be watched.
        is_also_stdin = self._file_id == stdin._file_id
        if sys.platform != "win32" and self._is_polled and not is_also_stdin:
            with contextlib.suppress(OSError):
                # An error or a hang-up wakes a reader too, even on a pipe's writing end.
                await trio.lowlevel.wait_readable(self._number)
                poller = select.poll()
                poller.register(self._number, 0)  # Errors and hang-ups only.
                if poller.poll(0):
                    return
        await trio.sleep_forever()
