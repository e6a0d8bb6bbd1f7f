"""The download folder, and the outcomes of saving a file in it: `Saved`, `NotSaved` and `Unfinished`.

A file appears in the folder only when it is complete, and never overwrites another: a second `report.pdf` becomes
`report-2.pdf`, unless it has the same bytes as the first.

Everything here but `DownloadFolder.settle` blocks: use a thread.
"""

import bisect
import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import attrs

from ...blobs.disk import BLOCK_BYTES
from ...common.open_files import OpenFiles
from ...common.text import MIB, human_size
from ...errors import FileError
from ...protocol.messages import JsonObject
from .. import media
from ..saved_files import HEAD_BYTES, Origin, SavedFiles, SavedRecord
from .names import FileInfo, FileName, choose_name
from .partial import PartialFile, reservation_of

COPIES_FOLDER = "temporary-copies"
MAX_COPY_DAYS = 7
MAX_COPIES_BYTES = 500 * MIB
MAX_COPIES = 2000


@attrs.define(eq=False)
class Saved:
    """A file that is in the download folder, with what `render` needs to describe it."""

    path: Path
    size: int
    media_type: str
    head: bytes
    # Set for a file that was taken out of a document.
    sha256: str | None = None
    # The guessed encoding of a text that is not in Unicode.
    encoding: str | None = None
    # True if the result held only part of the file.
    is_part: bool = False
    # True if the file does not end as its format should, and so may be truncated.
    lacks_ending: bool = False
    # The blocks to show in place of a picture, which may be smaller. Empty if the picture cannot be shown, and None
    # if no preview was made.
    preview: list[JsonObject] | None = None

    def __str__(self) -> str:
        return f"{self.path.name} ({human_size(self.size)}, {self.media_type}) to {self.path}"


@attrs.frozen
class NotSaved:
    """A file that could not be saved, with the reason to give the model."""

    reason: str
    # The bytes of a short file, so that the model can be given its text all the same.
    content: bytes | None = None
    is_over_cap: bool = False


@attrs.frozen
class Unfinished:
    """A download that goes on after the client has its result. `path` is where the file will be."""

    path: Path


SavedOrNot = Saved | NotSaved | Unfinished


class DownloadFolder:
    """Gives files safe, unused names in one folder, and records each in `SavedFiles`."""

    def __init__(self, path: Path, saved_files: SavedFiles) -> None:
        self.path = path
        self.saved_files = saved_files

    def save(
        self,
        blocks: Iterable[bytes],
        info: FileInfo,
        fallback_name: str,
        origins: Collection[Origin] = (),
        sha256: str | None = None,
    ) -> Saved:
        """Write the blocks to a hidden file, and `publish` it. A failure leaves nothing behind."""
        partial = PartialFile(self.path)
        try:
            partial.write(0, blocks)
            return self.publish(partial, info, fallback_name, origins, sha256)
        finally:
            partial.discard()

    def publish(
        self,
        partial: PartialFile,
        info: FileInfo,
        fallback_name: str,
        origins: Collection[Origin] = (),
        sha256: str | None = None,
        promised: Path | None = None,
    ) -> Saved:
        """Give a complete file its name, and record it. Reuse an earlier copy that has the same name and bytes.

        `origins` and `sha256` are given for a file that was taken out of a document. `promised` is the path from
        `reserve`, which is used if it is still free.
        """
        # A stand-in's id says which bytes it means. A file that was a whole JSON value is replaced by its bare path,
        # so that path must never have meant other bytes.
        is_known_by_path = any(origin.key != Origin.IN_TEXT for origin in origins)
        is_name_made_up = not info.name or info.is_name_borrowed

        def is_ambiguous(earlier: SavedRecord | None) -> bool:
            """Return True if this file should avoid the record's path, which has meant other bytes in a document."""
            if earlier is None or not earlier.origins or sha256 is None:
                return False
            return (is_known_by_path and earlier.is_replacement) or (is_name_made_up and earlier.sha256 != sha256)

        with partial.explained():
            size = partial.size
            head = partial.read(0, HEAD_BYTES)
            name = choose_name(info, fallback_name, head)
            first_choice = self.path / name.numbered(1)
            record = None if promised else self.find_twin(first_choice, size, head)
            if record is None or is_ambiguous(record) or not self._has_same_bytes(record, partial):
                partial.quarantine()  # Mark the file before it gets its name, so that it is never seen unmarked.
                is_kept = promised is not None and partial.claim(promised)
                path = promised if promised and is_kept else self._claim_free_name(partial, name, is_ambiguous)
                record = SavedRecord.of(path, path.stat(), head, name.media_type)
                if (earlier := self.saved_files.find(str(path))) and earlier.origins:
                    is_other = earlier.is_replacement or sha256 is None or earlier.sha256 != sha256
                    record = attrs.evolve(record, origins=earlier.origins, is_replacement=is_other)
        self.saved_files.add(record.taken_from(origins, sha256), first_choice)
        is_legacy = media.is_legacy_text(head) and not media.is_text(head)
        return Saved(
            Path(record.path), size, name.media_type, head, sha256, media.guess_encoding(head) if is_legacy else None
        )

    def reserve(self, info: FileInfo, fallback_name: str, head: bytes) -> tuple[Path, PartialFile]:
        """Reserve a name for a file that is still downloading.

        Return the path that the file will have, and a hidden file that keeps every bridge from taking that path until
        it is discarded.
        """
        name, number = choose_name(info, fallback_name, head), 0
        while True:
            number = _free_number_after(number, lambda number: _is_taken(self.path / name.numbered(number)))
            with contextlib.suppress(FileExistsError):
                path = self.path / name.numbered(number)
                return path, PartialFile(self.path, reserved_name=path.name)

    @property
    def copies(self) -> "CopiesFolder":
        return CopiesFolder(self.path / COPIES_FOLDER, self.saved_files)

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """Return the record of an earlier file that may have the same bytes, and so could be reused."""
        return self.saved_files.find_twin(first_choice, size, head)

    async def settle(self, files: list[Saved], has_failed: bool) -> None:
        """Do nothing. This hook gets a result's files before their paths are rendered, so a subclass may move them."""

    def _has_same_bytes(self, record: SavedRecord, partial: PartialFile) -> bool:
        try:
            with OpenFiles() as files:
                earlier = self.saved_files.open(record, files)
                for start in range(0, record.size, BLOCK_BYTES):
                    size = min(BLOCK_BYTES, record.size - start)
                    if earlier.read(start, size) != partial.read(start, size):
                        return False
        except FileError:  # It has been moved or changed since.
            return False
        return True

    def _claim_free_name(
        self, partial: PartialFile, name: FileName, is_ambiguous: Callable[[SavedRecord | None], bool]
    ) -> Path:
        """Give the file an unused numbered name, and return its path. Retry if another process takes the name first."""

        def is_taken(number: int) -> bool:
            path = self.path / name.numbered(number)
            return _is_taken(path) or is_ambiguous(self.saved_files.find(str(path)))

        number = _free_number_after(0, is_taken)
        while not partial.claim(self.path / name.numbered(number)):
            number = _free_number_after(number, is_taken)
        return self.path / name.numbered(number)


class CopiesFolder(DownloadFolder):
    """The subfolder for copies that nobody asked to keep, such as of a shown picture. The oldest are deleted."""

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """Make room for a new copy, and return None. `publish` calls this before it names each copy.

        An earlier copy is never reused, since it may be about to be deleted.
        """
        self.delete_old_copies(room_for=size)
        return None

    def delete_old_copies(self, room_for: int = 0) -> None:
        """Delete the copies beyond the limits on age, total size and count, leaving `room_for` bytes free.

        Only a file that the bridge saved here, and that is unchanged, is ever deleted.
        """
        oldest, total = time.time() - MAX_COPY_DAYS * 86400, room_for
        with contextlib.suppress(OSError), os.scandir(self.path) as entries:
            complete = [entry for entry in entries if not entry.name.startswith(".")]
            newest_first = sorted(complete, key=lambda entry: -entry.stat(follow_symlinks=False).st_mtime)
            for count, entry in enumerate(newest_first, 1):
                status = entry.stat(follow_symlinks=False)
                total += status.st_size
                if status.st_mtime < oldest or total > MAX_COPIES_BYTES or count >= MAX_COPIES:
                    self._delete_if_ours(entry.path)

    def _delete_if_ours(self, path: str) -> None:
        with contextlib.suppress(FileError, OSError):
            if record := self.saved_files.find(path):
                with OpenFiles() as files:
                    self.saved_files.open(record, files)
                os.unlink(path)


def _is_taken(path: Path) -> bool:
    """Return True if the path exists, or a running download has reserved it."""
    return os.path.lexists(path) or os.path.lexists(reservation_of(path))


def _free_number_after(taken: int, is_taken: Callable[[int], bool]) -> int:
    """Return a number above `taken` that is free. It is the lowest one if the taken numbers have no gaps.

    The search doubles and then bisects, so that 20,000 files of one name cost 30 checks.
    """
    free = taken + 1
    while is_taken(free):
        taken, free = free, 2 * free
    return taken + 1 + bisect.bisect(range(taken + 1, free), False, key=lambda number: not is_taken(number))
