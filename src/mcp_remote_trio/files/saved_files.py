"""The record of the files that we saved. Everything here blocks: use a thread.

It is the folder `saved` in the state folder, with one small JSON file for each entry, so bridges
need no lock. Format 2 has three kinds of entry, each with "version": 2:

    path-<SHA-256 of the path>.json                   a `SavedRecord`
    content-<SHA-256 of name, size and head>.json     {"path": ...}
    embedded-<id of a stand-in>.json                  a `StandIn`

Format 1 had no stand-ins, and its records had an `inode`, and `data_uri_prefix` in place of `origins`.

A record vouches for a file only while that is still the very file that we wrote.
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
from ..common.text import regex
from ..errors import FileError
from ..protocol.messages import JsonObject, as_object, without

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
# Enough for a file's type, its first lines, or all of a short text.
HEAD_BYTES = 20 * 1024
# Two or three for each file. The oldest are forgotten.
MAX_ENTRIES = 20_000
STAND_IN_MARK = "#embedded-"
STAND_IN_ID = regex(rf"{STAND_IN_MARK}([0-9a-f]{{12}})")
_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


@attrs.frozen
class Origin:
    """A place in a document that a file was taken out of, and how its bytes were written there."""

    IN_TEXT: ClassVar[str] = "(in text)"

    # What `key_for` gives if the file was a whole value. Otherwise it is `IN_TEXT`.
    key: str
    spelling: Spelling

    @staticmethod
    def key_for(key: str, is_in_list: bool) -> str:
        return f"{key}[]" if is_in_list else key


@attrs.frozen
class StandIn:
    """What stands for a file inside a text: `/downloads/chart.png#embedded-3f9a0c41d2e7`.

    Its id is made from the file's digest and spelling, so it can only ever mean those characters.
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
    path: str
    media_type: str
    # Together these tell it from any file that is put in its place. An inode would not do: FUSE drives change them.
    size: int
    modified_ns: int
    head_sha256: str
    # These two are set if we took it out of a document.
    sha256: str | None = None
    origins: tuple[Origin, ...] = ()
    # Whether its path has also stood for other bytes in a document, so that the path alone puts nothing back.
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
        is_same = (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns)
        return is_same and stat.S_ISREG(status.st_mode)

    def has_head(self, file: UserFile) -> bool:
        return _digest(file.read(0, min(HEAD_BYTES, self.size))) == self.head_sha256


class SavedFiles:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "saved"
        # Entries that could not be written. They serve until this process ends.
        self._unwritten: dict[str, JsonObject] = {}

    def add(self, record: SavedRecord, first_choice: Path) -> None:
        """`first_choice` is the path that it would have had with no namesake."""
        self._write(_path_key(record.path), attrs.asdict(record))
        self._write(_content_key(first_choice, record.size, record.head_sha256), {"path": record.path})
        for origin in record.origins:
            if origin.key == Origin.IN_TEXT and record.sha256:
                stand_in = StandIn(record.path, record.sha256, origin.spelling)
                self._write(f"embedded-{stand_in.id}.json", attrs.asdict(stand_in))

    def find(self, path: str) -> SavedRecord | None:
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
        if not record.describes(os.fstat(handle.fileno())) or not record.has_head(file):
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
        if entry.get("version") == 1:
            return _from_format_1(entry)
        return without(entry, "version") if entry.get("version") == FORMAT_VERSION else {}

    def _write(self, key: str, entry: JsonObject) -> None:
        # It is not synced: a crash can cost only the record of a file that the model has yet to hear of.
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
