"""Writes a download to a hidden file, which gets its real name only once it is complete.

The writer holds a lock on the hidden file. So a partial file that can be locked was left by a bridge that was killed,
and the next bridge removes it.

Before a file gets its name, it is marked as having come from the internet, as a browser would mark it. Windows and
macOS then warn before running the file, and Office opens it without macros. Linux has no such mark. The mark leaves
out the file's URL, which may hold a signature.

Everything here blocks: use a thread.
"""

import contextlib
import errno
import functools
import hashlib
import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ... import NAME
from ...blobs.disk import write_all
from ...common.system import explain, retry_on_sharing_violation
from ...common.text import regex
from ...errors import FileError

if sys.platform != "win32":
    import fcntl

log = logging.getLogger(__name__)

_PARTIAL_NAME = regex(r"\.[0-9a-f]{16}\.part")
# The Mark of the Web. Zone 3 is the internet.
_ZONE_IDENTIFIER = b"[ZoneTransfer]\r\nZoneId=3\r\n"
# The flags of macOS's quarantine attribute: downloaded, and not yet approved by the user.
_QUARANTINE_FLAGS = "0081"


def mark_as_downloaded(path: Path, platform: str = sys.platform) -> None:
    """Give the file the Mark of the Web on Windows, or the quarantine attribute on macOS.

    A failure is only logged, since FAT and some network shares cannot hold a mark.
    """
    try:
        if platform == "win32":
            _write_stream(path, "Zone.Identifier", _ZONE_IDENTIFIER)
        elif platform == "darwin":
            _set_attribute(
                path, b"com.apple.quarantine", f"{_QUARANTINE_FLAGS};{int(time.time()):08x};{NAME};".encode()
            )
    except OSError as error:
        log.debug("A file in %s could not be marked as a download: %s", path.parent, error.strerror)


def _write_stream(path: Path, name: str, content: bytes) -> None:
    """Write an NTFS alternate data stream of the file."""
    stream = Path(f"{path}:{name}")
    stream.write_bytes(content)
    # A disk that has no streams but allows colons, as WSL's does, has made a second file.
    if not stream.samefile(path):
        stream.unlink()


def _set_attribute(path: Path, name: bytes, value: bytes) -> None:
    """Set an extended attribute on macOS, through libc. Python has `os.setxattr` only on Linux."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    position = options = 0
    if libc.setxattr(os.fsencode(path), name, value, ctypes.c_size_t(len(value)), position, options):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


class PartialFile:
    """A hidden, locked file that a download is written to. Always call `discard`, even after `claim`."""

    def __init__(self, folder: Path, reserved_name: str | None = None) -> None:
        """Create the hidden file, and `folder` if that is missing.

        With `reserved_name`, the file takes no data and only reserves that name. `FileExistsError` is raised if the
        name is already reserved.
        """
        remove_abandoned(folder)
        self.folder = folder
        with self.explained():
            try:
                if not folder.parent.exists():  # For the folder of copies, the parent is the download folder.
                    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
            except FileExistsError:  # A file is in the way, which "File exists" would not make clear.
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR)) from None
        while not self._create(reservation_of(folder / (reserved_name or os.urandom(8).hex()))):
            self._file.close()

    def _create(self, path: Path) -> bool:
        """Create and lock the file. Return False if another bridge removed it as abandoned before it was locked."""
        self._path = path
        with self.explained():
            self._file = self._path.open("x+b", buffering=0)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # Where there are no locks, no bridge takes the file for abandoned.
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
        """Give the file the name `path`, and close it. Return False if the name is taken.

        This makes a hard link where it can, since a link, unlike a rename, never replaces an existing file.
        """
        try:
            is_linked = self._link_or_reserve(path)
        except FileExistsError:
            return False
        try:
            # Only on close does Windows fix the modification time, and may NFS and SMB report a failed write.
            self._file.close()
            if not is_linked:
                retry_on_sharing_violation(lambda: self._path.replace(path))
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return True

    def _link_or_reserve(self, path: Path) -> bool:
        """Hard-link the file to `path`, and return True. Raise `FileExistsError` if the name is taken.

        FAT and some network shares have no hard links. There, create an empty file to hold the name, and return
        False.
        """
        try:
            path.hardlink_to(self._path)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOSPC):
                raise
            path.touch(exist_ok=False)
            return False
        return True

    def discard(self) -> None:
        """Close the file, and remove its hidden name. A name that `claim` gave it stays."""
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            retry_on_sharing_violation(self._path.unlink)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Convert any `OSError` but `FileExistsError` to a `FileError` that names the folder and gives advice."""
        try:
            yield
        except FileExistsError:
            raise
        except OSError as error:
            reason = explain(error, "The bridge's setting ARCADE_DOWNLOAD_DIR can name another folder.")
            raise FileError(f"Could not save to {self.folder}: {reason}") from None


def reservation_of(path: Path) -> Path:
    """Return the path of the hidden file that reserves `path`. Names that differ only in case share one."""
    return path.with_name(f".{hashlib.sha256(path.name.casefold().encode()).hexdigest()[:16]}.part")


@functools.cache
def remove_abandoned(folder: Path) -> None:
    """Delete the partial files that killed bridges left in the folder. It runs once for each folder and process."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if _PARTIAL_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError):
                    _remove_unless_locked(Path(entry.path))


def _remove_unless_locked(path: Path) -> None:
    """Delete a partial file, or raise `OSError` if its writer is still alive."""
    if sys.platform == "win32":
        path.unlink()  # Windows does not delete an open file.
    else:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
