"""The download folder. A file appears there only when complete, and replaces no other unasked.

Everything here blocks: use a thread.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from ...blobs.disk import BLOCK_BYTES
from ...errors import FileError
from ...open_files import OpenFiles
from ...system import despite_other_readers, explain
from ...text import human_size
from ..saved_files import HEAD_BYTES, SavedFiles, SavedRecord, TakenUri
from .candidates import FileInfo
from .names import FileName, choose_name
from .partial import PartialFile


@attrs.define(eq=False)
class Saved:
    path: Path
    size: int
    media_type: str
    head: bytes
    is_part: bool = False

    def __str__(self) -> str:
        return f"{self.path.name} ({human_size(self.size)}, {self.media_type}) to {self.path}"


@attrs.frozen
class NotSaved:
    reason: str
    # Set if the file is short, so that its text can be given all the same.
    content: bytes | None = None


@attrs.frozen
class DownloadFolder:
    path: Path
    saved_files: SavedFiles
    # The name in this folder that a person has chosen for a result's first file.
    output: Path | None = None

    def save(self, blocks: Iterable[bytes], info: FileInfo, fallback_name: str, uris: Sequence[TakenUri] = ()) -> Saved:
        partial = PartialFile(self.path)
        try:
            partial.write(0, blocks)
            return self.publish(partial, info, fallback_name, uris)
        finally:
            partial.discard()

    def publish(self, partial: PartialFile, info: FileInfo, fallback_name: str, uris: Sequence[TakenUri] = ()) -> Saved:
        """The same bytes under the same name are saved once: an earlier copy's path is given again."""
        with partial.explained():
            size = partial.size
            head = partial.read(0, HEAD_BYTES)
            name = choose_name(info, fallback_name, head)
            first_choice = self.path / name.numbered(1)
            # A file that may yet be moved to the output must be our own new one.
            record = None if self.output else self.saved_files.find_twin(first_choice, size, head)
            if record is None or not self._has_same_bytes(record, partial):
                partial.quarantine()  # First, so that it is never seen unmarked.
                path = self._claim_free_name(partial, name)
                record = SavedRecord.of(path, path.stat(), head, name.media_type)
        self.saved_files.add(record.taken_from(uris), first_choice)
        return Saved(Path(record.path), size, name.media_type, head)

    def move_to_output(self, saved: Saved) -> None:
        """What has that name now is replaced, and its permissions stay."""
        source, output = saved.path, self.output
        if output is None or source == output:
            return
        try:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(output, source)
            despite_other_readers(lambda: source.replace(output))
        except OSError as error:
            raise FileError(f"Could not move {source} to {output}: {explain(error)}") from None
        saved.path = output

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

    def _claim_free_name(self, partial: PartialFile, name: FileName) -> Path:
        number = 1
        while not partial.claim(self.path / name.numbered(number)):
            number = self._free_number_after(number, name)
        return self.path / name.numbered(number)

    def _free_number_after(self, taken: int, name: FileName) -> int:
        """By doubling and then halving, so that 20,000 namesakes cost 30 looks."""

        def is_taken(number: int) -> bool:
            return os.path.lexists(self.path / name.numbered(number))

        free = taken + 1
        while is_taken(free):
            taken, free = free, 2 * free
        while free - taken > 1:
            middle = (taken + free) // 2
            if is_taken(middle):
                taken = middle
            else:
                free = middle
        return free
