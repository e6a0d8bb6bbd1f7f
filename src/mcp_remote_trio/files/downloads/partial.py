"""A download that is not complete yet: a hidden file, which is given its name only at the end.

Its writer holds a lock on it. So a partial file that can be locked was left by a bridge that was
killed, and the next bridge removes it. Everything here blocks: use a thread.
"""

import contextlib
import errno
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...blobs.disk import write_all
from ...errors import FileError
from ...system import despite_other_readers, explain
from ...text import regex
from .quarantine import mark_as_downloaded

if sys.platform != "win32":
    import fcntl

_PARTIAL_NAME = regex(r"\.[0-9a-f]{16}\.part")


class PartialFile:
    def __init__(self, folder: Path, reserved_name: str | None = None) -> None:
        """With a `reserved_name` it only holds that name. Raises FileExistsError if another does."""
        remove_abandoned(folder)
        self.folder = folder
        with self.explained():
            try:
                if not folder.parent.exists():  # It is the download folder, if this one holds the copies.
                    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
            except FileExistsError:  # A file is in the way, which "File exists" would not make clear.
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None
        while not self._create(reservation_of(folder / (reserved_name or os.urandom(8).hex()))):
            self._file.close()

    def _create(self, path: Path) -> bool:
        """False if another bridge removed it between its creation and its lock."""
        self._path = path
        with self.explained():
            self._file = self._path.open("x+b", buffering=0)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # Where there are no locks, nobody takes it for abandoned.
                fcntl.flock(self._file, fcntl.LOCK_EX)
        return self._path.exists()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def write(self, offset: int, blocks: Iterable[bytes]) -> None:
        with self.explained():
            self._file.seek(offset)
            for block in blocks:
                write_all(self._file, block)

    def empty(self) -> None:
        with self.explained():
            self._file.truncate(0)

    def sha256(self) -> bytes:
        with self.explained():
            self._file.seek(0)
            return hashlib.file_digest(self._file, "sha256").digest()

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def quarantine(self) -> None:
        mark_as_downloaded(self._path)

    def claim(self, path: Path) -> bool:
        """Give it that name, unless the name is taken. A link, unlike a rename, replaces nothing."""
        try:
            is_linked = self._link_or_reserve(path)
        except FileExistsError:
            return False
        try:
            # Windows settles a file's time only now, and NFS and SMB may report a failed write only now.
            self._file.close()
            if not is_linked:
                despite_other_readers(lambda: self._path.replace(path))
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return True

    def _link_or_reserve(self, path: Path) -> bool:
        """FAT and some network shares have no links. There an empty file holds the name, and this is False."""
        try:
            path.hardlink_to(self._path)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOSPC):
                raise
            path.touch(exist_ok=False)
            return False
        return True

    def discard(self) -> None:
        """Remove the hidden name. One that was claimed stays."""
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            despite_other_readers(self._path.unlink)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise
        except OSError as error:
            reason = explain(error, "The bridge's setting ARCADE_DOWNLOAD_DIR can name another folder.")
            raise FileError(f"Could not save to {self.folder}: {reason}") from None


def reservation_of(path: Path) -> Path:
    return path.with_name(f".{hashlib.sha256(path.name.casefold().encode()).hexdigest()[:16]}.part")


@functools.cache
def remove_abandoned(folder: Path) -> None:
    """It does its work once in each process."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _PARTIAL_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError):
                    _remove_unless_locked(Path(entry.path))


def _remove_unless_locked(path: Path) -> None:
    """Raises OSError if its writer is alive."""
    if sys.platform == "win32":
        path.unlink()  # Windows does not delete an open file.
    else:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
