"""The record of the files that we saved. Everything here blocks: use a thread.

It is the folder `saved` in the state folder, with one small JSON file for each entry, so bridges
need no lock. Format 1 has two kinds of entry, each named by a SHA-256:

    path-<hash of the path>.json                      a `SavedRecord`, with "version": 1
    content-<hash of name, size and head>.json        {"version": 1, "path": ...}

A record vouches for a file only while that is still the very file that we wrote.
"""

import contextlib
import hashlib
import json
import logging
import os
import stat
from collections.abc import Sequence
from pathlib import Path

import attrs

from ..blobs.disk import UserFile
from ..errors import FileError
from ..open_files import OpenFiles
from ..protocol.messages import JsonObject, as_object, without
from ..system import despite_other_readers, explain

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Enough for a file's type, its first lines, or all of a short text.
HEAD_BYTES = 20 * 1024
# Two for each file. The oldest are forgotten.
MAX_ENTRIES = 20_000
_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


@attrs.frozen
class TakenUri:
    """What is needed to put a `data:` URI back. Its fields are described in `SavedRecord`."""

    prefix: str
    stood_in_prose: bool


@attrs.frozen(kw_only=True)
class SavedRecord:
    path: str
    media_type: str
    # Together these tell it from any file that is put in its place. An inode alone may be reused.
    inode: int
    size: int
    modified_ns: int
    head_sha256: str
    # Set if we took it out of a document: all of its `data:` URI that came before the base64.
    data_uri_prefix: str | None = None
    # Whether that URI stood among words. An entry may lack it.
    stood_in_prose: bool = True

    @classmethod
    def of(cls, path: Path, status: os.stat_result, head: bytes, media_type: str) -> "SavedRecord":
        return cls(
            path=str(path),
            media_type=media_type,
            inode=status.st_ino,
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            head_sha256=_digest(head),
        )

    def taken_from(self, uris: Sequence[TakenUri]) -> "SavedRecord":
        """The same file may have been met in several places, now and before."""
        if not uris:
            return self
        did_before = self.data_uri_prefix is not None and self.stood_in_prose
        stood_in_prose = did_before or any(uri.stood_in_prose for uri in uris)
        return attrs.evolve(self, data_uri_prefix=uris[0].prefix, stood_in_prose=stood_in_prose)

    def describes(self, status: os.stat_result) -> bool:
        is_same = (status.st_ino, status.st_size, status.st_mtime_ns) == (self.inode, self.size, self.modified_ns)
        return is_same and stat.S_ISREG(status.st_mode)


class SavedFiles:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "saved"
        # Entries that could not be written. They serve until this process ends.
        self._unwritten: dict[str, JsonObject] = {}

    def add(self, record: SavedRecord, first_choice: Path) -> None:
        """`first_choice` is the path that it would have had with no namesake."""
        self._write(_path_key(record.path), attrs.asdict(record))
        self._write(_content_key(first_choice, record.size, record.head_sha256), {"path": record.path})

    def find(self, path: str) -> SavedRecord | None:
        try:
            return SavedRecord(**self._read(_path_key(path)))
        except TypeError:
            return None

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """The last file that wanted this name, and had this size and this start."""
        path = self._read(_content_key(first_choice, size, _digest(head))).get("path")
        record = self.find(path) if isinstance(path, str) else None
        return record if record is not None and record.size == size else None

    def open(self, record: SavedRecord, owner: OpenFiles) -> UserFile:
        """Raises unless it is still the file that we saved."""
        try:
            # Before opening it, since merely opening a device may act on it.
            if not record.describes(os.lstat(record.path)):
                raise _replaced(record)
            handle = open(record.path, "rb", buffering=0, opener=_open_without_following)  # noqa: SIM115
        except (FileNotFoundError, NotADirectoryError):
            raise FileError(f"{record.path} has been moved or deleted since it was saved.") from None
        except OSError as error:
            raise FileError(f"Cannot read {record.path}: {explain(error)}") from None
        file = UserFile(handle, owner, record.path)
        if not record.describes(os.fstat(handle.fileno())):
            raise _replaced(record)
        if _digest(file.read(0, min(HEAD_BYTES, record.size))) != record.head_sha256:
            raise _replaced(record)
        return file

    def forget_oldest(self) -> None:
        with contextlib.suppress(OSError):
            entries = list(self._folder.iterdir())
            if len(entries) > MAX_ENTRIES:
                entries.sort(key=lambda entry: entry.stat().st_mtime)
                for entry in entries[:-MAX_ENTRIES]:
                    entry.unlink()

    def _read(self, key: str) -> JsonObject:
        if key in self._unwritten:
            return self._unwritten[key]
        try:
            entry = as_object(json.loads((self._folder / key).read_bytes()))
        except (OSError, ValueError):
            return {}
        return without(entry, "version") if entry.get("version") == FORMAT_VERSION else {}

    def _write(self, key: str, entry: JsonObject) -> None:
        # It is not synced: a crash can cost only the record of a file that the model has yet to hear of.
        temporary = self._folder / f".{os.urandom(8).hex()}"
        try:
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            temporary.write_text(json.dumps({"version": FORMAT_VERSION} | entry))
            despite_other_readers(lambda: temporary.replace(self._folder / key))
        except OSError as error:
            log.debug("A saved file will not be known after a restart: %s", explain(error))
            self._unwritten[key] = entry
            with contextlib.suppress(OSError):
                temporary.unlink()
        else:
            self._unwritten.pop(key, None)


def _open_without_following(path: str, flags: int) -> int:
    return os.open(path, flags | _OPEN_FLAGS)


def _replaced(record: SavedRecord) -> FileError:
    return FileError(f"{record.path} has been changed or replaced since it was saved.")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _path_key(path: str) -> str:
    return f"path-{_digest(path.encode(errors='surrogatepass'))}.json"


def _content_key(first_choice: Path, size: int, head_sha256: str) -> str:
    identity = f"{first_choice}\n{size}\n{head_sha256}"
    return f"content-{_digest(identity.encode(errors='surrogatepass'))}.json"
