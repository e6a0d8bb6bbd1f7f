"""Spans: byte ranges of open files that stand for part of a JSON string. Reading blocks: use a thread.

A span can be read only while some `OpenFiles` holds its file.
"""

import os
import threading
from collections.abc import Iterator
from typing import IO, NamedTuple

import attrs
import pybase64
import trio

from ..common.open_files import OpenFiles, SharedFile
from ..common.system import explain
from ..errors import FileError

# A multiple of three, so that blocks encode to base64 with no padding between them.
BLOCK_BYTES = 3 * 128 * 1024


class DiskFile(SharedFile):
    """An open file that several threads may read."""

    def __init__(self, file: IO[bytes], owner: OpenFiles) -> None:
        self._file = file
        self._lock = threading.Lock()
        owner.hold(self)

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def fileno(self) -> int:
        return self._file.fileno()

    def append(self, data: bytes) -> None:
        with self._lock:
            self._file.seek(0, os.SEEK_END)
            write_all(self._file, data)

    def close(self) -> None:
        # Closing a spool frees all its pages, which would hold up the event loop.
        trio.lowlevel.start_thread_soon(self._file.close, lambda outcome: None)


class FileVersion(NamedTuple):
    """A file's size and modification time, which are compared to detect a change.

    The inode is left out, since FUSE drives change inodes at will.
    """

    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileVersion":
        return cls(status.st_size, status.st_mtime_ns)


class UserFile(DiskFile):
    """A file to upload, which another program may write to meanwhile.

    `read` raises `FileError` once the file has changed, so we send the version that we opened, or nothing.
    """

    def __init__(self, file: IO[bytes], owner: OpenFiles, name: str) -> None:
        super().__init__(file, owner)
        self._name = name
        self.version = FileVersion.of(os.fstat(file.fileno()))

    def has_changed(self) -> bool:
        return FileVersion.of(os.fstat(self._file.fileno())) != self.version

    def read(self, offset: int, size: int) -> bytes:
        try:
            data = super().read(offset, size)
        except OSError as error:
            raise FileError(f"Could not read {self._name}: {explain(error)}") from error
        if len(data) < size or self.has_changed():
            raise FileError(f"{self._name} changed while it was being sent. Try again once it is complete.")
        return data


@attrs.frozen
class Span:
    """A byte range of an open file, which stands for part of a JSON string."""

    file: DiskFile
    offset: int
    size: int
    # True if the file holds raw bytes, of which the string is the base64. False if it holds the string's JSON source.
    is_decoded: bool

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def source_size(self) -> int:
        """The number of bytes that the span takes up in a message."""
        return base64_size(self.size) if self.is_decoded else self.size

    def blocks(self) -> Iterator[bytes]:
        """Yield the bytes as they are stored in the file."""
        for start in range(self.offset, self.end, BLOCK_BYTES):
            yield self.file.read(start, min(BLOCK_BYTES, self.end - start))

    def source_blocks(self) -> Iterator[bytes]:
        """Yield the bytes as they appear in a message, which means encoding a decoded span as base64."""
        if self.is_decoded:
            return map(pybase64.b64encode, self.blocks())
        return self.blocks()


def base64_size(size: int) -> int:
    """Return the length of the padded base64 for `size` bytes."""
    return (size + 2) // 3 * 4


def write_all(file: IO[bytes], data: bytes) -> None:
    """Write all of `data`, continuing after a short write.

    An unbuffered write may be short, as when the disk fills. The next write then raises the error.
    """
    rest = memoryview(data)
    while rest:
        written = file.write(rest)
        rest = rest[written:]
