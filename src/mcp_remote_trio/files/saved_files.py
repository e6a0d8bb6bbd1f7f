"""The record of the files that the bridge has saved. Everything here blocks: use a thread.

The record lets the reader open only saved files, lets a repeated download reuse an earlier copy, and lets an upload
put a file back into the document that it was taken from. An entry vouches for a file only while that is still the
very file that the bridge wrote.

The record is the folder `saved` in the state folder. Each entry is a small JSON file of its own, so bridges need no
lock. Format 2 has three kinds of entry, each with "version": 2:

    path-<SHA-256 of the path>.json                   a `SavedRecord`
    content-<SHA-256 of name, size and head>.json     {"path": ...}
    embedded-<id of a stand-in>.json                  a `StandIn`

Format 1 is still read. It has no stand-ins, and its records have an `inode`, and `data_uri_prefix` in place of
`origins`.
"""

import contextlib
import hashlib
import json
import logging
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

import attrs

from ..blobs.decoding import Spelling
from ..blobs.disk import UserFile
from ..common.open_files import OpenFiles
from ..common.system import explain, retry_on_sharing_violation
from ..errors import FileError
from ..protocol.messages import JsonObject, as_object, without
from .paths import STAND_IN_MARK

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
# How much of a file's start is its "head": enough to detect its type, or to show its first lines or a short text.
HEAD_BYTES = 20 * 1024
# Each file takes two or three entries. The oldest entries beyond this number are deleted.
MAX_ENTRIES = 20_000
_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


@attrs.frozen
class Origin:
    """The place in a document that a file was taken from, and how its base64 was written there."""

    IN_TEXT: ClassVar[str] = "(in text)"

    # The result of `key_for` if the file was a whole JSON value, or `IN_TEXT` if it was part of a string.
    key: str
    spelling: Spelling

    @staticmethod
    def key_for(key: str, is_in_list: bool) -> str:
        return f"{key}[]" if is_in_list else key


@attrs.frozen
class StandIn:
    """The text that replaces a file's base64 inside a string: `/downloads/chart.png#embedded-3f9a0c41d2e7`.

    When a stand-in comes back in a call, the original base64 is put back. The id is a hash of the file's path, digest
    and spelling, so it can only ever mean those exact characters.
    """

    path: str
    sha256: str
    spelling: Spelling

    @property
    def id(self) -> str:
        return _digest(json.dumps(attrs.astuple(self)).encode())[:12]

    def __str__(self) -> str:
        return f"{self.path}{STAND_IN_MARK}{self.id}"


@attrs.frozen(kw_only=True)
class SavedRecord:
    """What is recorded about one saved file: enough to verify that the file is unchanged, and where it came from."""

    path: str
    media_type: str
    # These three tell the file from any that replaces it. An inode would not do: FUSE drives change inodes.
    size: int
    modified_ns: int
    head_sha256: str
    # These two are set if the file was taken out of a document.
    sha256: str | None = None
    origins: tuple[Origin, ...] = ()
    # True if this path has also stood for other bytes in a document. The path alone is then ambiguous, and is not
    # enough to put the file back.
    is_replacement: bool = False

    @classmethod
    def of(cls, path: Path, status: os.stat_result, head: bytes, media_type: str) -> "SavedRecord":
        return cls(
            path=str(path),
            media_type=media_type,
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            head_sha256=_digest(head),
        )

    def taken_from(self, origins: Iterable[Origin], sha256: str | None) -> "SavedRecord":
        """Return the record with more origins, the latest first. The same file may be met in several documents."""
        return attrs.evolve(self, sha256=sha256 or self.sha256, origins=tuple(dict.fromkeys([*origins, *self.origins])))

    def describes(self, status: os.stat_result) -> bool:
        """Return True if `status` is that of a regular file with the recorded size and modification time."""
        is_same = (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns)
        return is_same and stat.S_ISREG(status.st_mode)

    def has_head(self, file: UserFile) -> bool:
        """Return True if the file's first bytes have the recorded digest."""
        return _digest(file.read(0, min(HEAD_BYTES, self.size))) == self.head_sha256


class SavedFiles:
    """Reads and writes the entries, and opens a saved file after verifying it."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "saved"
        # Entries that could not be written to disk. They are served from memory until this process ends.
        self._unwritten: dict[str, JsonObject] = {}

    def add(self, record: SavedRecord, first_choice: Path) -> None:
        """Record a saved file. `first_choice` is the path that it would have if no other file had taken its name."""
        self._write(_path_key(record.path), attrs.asdict(record))
        self._write(_content_key(first_choice, record.size, record.head_sha256), {"path": record.path})
        for origin in record.origins:
            if origin.key == Origin.IN_TEXT and record.sha256:
                stand_in = StandIn(record.path, record.sha256, origin.spelling)
                self._write(f"embedded-{stand_in.id}.json", attrs.asdict(stand_in))

    def find(self, path: str) -> SavedRecord | None:
        """Return the record for exactly this path, or None. The file itself is not checked: `open` does that."""
        entry = self._read(_path_key(path))
        try:
            origins = tuple(Origin(item["key"], Spelling(**item["spelling"])) for item in entry["origins"])
            return SavedRecord(**without(entry, "origins"), origins=origins)
        except (KeyError, TypeError):
            return None

    def find_stand_in(self, stand_in_id: str) -> StandIn | None:
        entry = self._read(f"embedded-{stand_in_id}.json")
        try:
            return StandIn(entry["path"], entry["sha256"], Spelling(**entry["spelling"]))
        except (KeyError, TypeError):
            return None

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """Return the record of the last file that had this `first_choice` of path, this size and this head.

        That file is probably a duplicate, but the caller must still compare the bytes.
        """
        path = self._read(_content_key(first_choice, size, _digest(head))).get("path")
        record = self.find(path) if isinstance(path, str) else None
        return record if record is not None and record.size == size else None

    def open(self, record: SavedRecord, owner: OpenFiles) -> UserFile:
        """Open a saved file. Raise `FileError` if it has been moved, changed or replaced since it was saved."""
        try:
            # Check before opening, since merely opening a device may act on it.
            if not record.describes(os.lstat(record.path)):
                raise _replaced(record)
            handle = open(record.path, "rb", buffering=0, opener=_open_without_following)  # noqa: SIM115
        except (FileNotFoundError, NotADirectoryError):
            raise FileError(f"{record.path} has been moved or deleted since it was saved.") from None
        except OSError as error:
            raise FileError(f"Cannot read {record.path}: {explain(error)}") from None
        file = UserFile(handle, owner, record.path)
        if not record.describes(os.fstat(handle.fileno())) or not record.has_head(file):
            raise _replaced(record)
        return file

    def forget_oldest(self) -> None:
        """Delete the oldest entries beyond `MAX_ENTRIES`. The saved files themselves stay."""
        with contextlib.suppress(OSError):
            entries = list(self._folder.iterdir())
            if len(entries) > MAX_ENTRIES:
                entries.sort(key=lambda entry: entry.stat().st_mtime)
                for entry in entries[:-MAX_ENTRIES]:
                    entry.unlink()

    def _read(self, key: str) -> JsonObject:
        """Return an entry in the current format, or {} if it is missing, unreadable or in an unknown format."""
        if key in self._unwritten:
            return self._unwritten[key]
        try:
            entry = as_object(json.loads((self._folder / key).read_bytes()))
        except (OSError, ValueError):
            return {}
        if entry.get("version") == 1:
            return _from_format_1(entry)
        return without(entry, "version") if entry.get("version") == FORMAT_VERSION else {}

    def _write(self, key: str, entry: JsonObject) -> None:
        """Write an entry atomically. If that fails, keep the entry in memory."""
        # There is no fsync: a crash can lose only the record of a file that the model has yet to hear of.
        temporary = self._folder / f".{os.urandom(8).hex()}"
        try:
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            temporary.write_text(json.dumps({"version": FORMAT_VERSION} | entry))
            retry_on_sharing_violation(lambda: temporary.replace(self._folder / key))
        except OSError as error:
            log.debug("A saved file will not be known after a restart: %s", explain(error))
            self._unwritten[key] = entry
            with contextlib.suppress(OSError):
                temporary.unlink()
        else:
            self._unwritten.pop(key, None)


def _from_format_1(entry: JsonObject) -> JsonObject:
    prefix = entry.get("data_uri_prefix")
    origins = [] if prefix is None else [{"key": Origin.IN_TEXT, "spelling": {"prefix": prefix}}]
    return without(entry, "version", "inode", "data_uri_prefix", "stood_in_prose") | {"origins": origins}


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
