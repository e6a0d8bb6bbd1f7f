"""The download folder. A file appears there only when complete, and replaces no other unasked.

Everything here blocks: use a thread.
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
    path: Path
    size: int
    media_type: str
    head: bytes
    # Set for a file that was taken out of a document.
    sha256: str | None = None
    # Set for a text that is not in Unicode. It is a guess.
    encoding: str | None = None
    is_part: bool = False
    lacks_ending: bool = False
    # For a picture that is too large to show: the blocks that show it smaller.
    preview: list[JsonObject] | None = None

    def __str__(self) -> str:
        return f"{self.path.name} ({human_size(self.size)}, {self.media_type}) to {self.path}"


@attrs.frozen
class NotSaved:
    reason: str
    # Set if the file is short, so that its text can be given all the same.
    content: bytes | None = None
    is_over_cap: bool = False


@attrs.frozen
class Unfinished:
    """A download that goes on after its result has been given."""

    path: Path


SavedOrNot = Saved | NotSaved | Unfinished


class DownloadFolder:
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
        """Give a complete file its name. If an earlier copy has the same name and bytes, return that one."""
        # A stand-in says which bytes it means. A whole value is only a path, which must then mean no others.
        is_known_by_path = any(origin.key != Origin.IN_TEXT for origin in origins)
        is_name_made_up = not info.name or info.is_name_borrowed

        def is_ambiguous(earlier: SavedRecord | None) -> bool:
            """Return True if that path has stood for other bytes in a document, and this file had better avoid it."""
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
                partial.quarantine()  # First, so that it is never seen unmarked.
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
        """Return the path that a file will have, and a hidden file that keeps every bridge from taking it."""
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
        return self.saved_files.find_twin(first_choice, size, head)

    async def settle(self, files: list[Saved], has_failed: bool) -> None:
        """Hear of a result's files, before their paths are written into it. A subclass may move them."""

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
        def is_taken(number: int) -> bool:
            path = self.path / name.numbered(number)
            return _is_taken(path) or is_ambiguous(self.saved_files.find(str(path)))

        number = _free_number_after(0, is_taken)
        while not partial.claim(self.path / name.numbered(number)):
            number = _free_number_after(number, is_taken)
        return self.path / name.numbered(number)


class CopiesFolder(DownloadFolder):
    """Holds the copies that nobody asked to keep, such as of a picture that was shown. The oldest are deleted."""

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """An earlier copy may be about to be deleted, so none is used again. This comes before every new copy."""
        self.delete_old_copies(room_for=size)
        return None

    def delete_old_copies(self, room_for: int = 0) -> None:
        """Only a file that we saved here, and that is unchanged, is ever deleted."""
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
    return os.path.lexists(path) or os.path.lexists(reservation_of(path))


def _free_number_after(taken: int, is_taken: Callable[[int], bool]) -> int:
    """Search by doubling and then halving, so that 20,000 namesakes cost 30 looks."""
    free = taken + 1
    while is_taken(free):
        taken, free = free, 2 * free
    return taken + 1 + bisect.bisect(range(taken + 1, free), False, key=lambda number: not is_taken(number))
