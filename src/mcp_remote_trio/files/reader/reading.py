"""Answers the reader's calls, and makes smaller copies of pictures."""

import array
import json
import os
import re
import sys
from pathlib import Path

import attrs
import trio

from ...blobs.disk import BLOCK_BYTES, DiskFile
from ...blobs.spool import temporary_file
from ...errors import FileError
from ...open_files import OpenFiles
from ...protocol.messages import Json, JsonObject, text_block, tool_error
from ...settings import Environment
from ...system import explain
from ...tasks import Supervisor
from ...text import excerpt
from ..paths import parse_path
from ..saved_files import SavedFiles, SavedRecord
from .limits import PAGE_BYTES
from .sandbox import UnreadableFile, run_child

__all__ = ["Reader", "UnreadableFile"]

# A picture's base64. It leaves room under the 1 MB at which Claude Desktop refuses a result.
_PICTURE_CHARACTERS = 700_000
_CHILDREN_AT_ONCE = 2
# A file is parsed once, and its pages are kept this long for the next call.
_KEEP_SECONDS = 120
_KEPT_FILES = 4


@attrs.frozen
class _Pages:
    """What the child wrote: one line of JSON for each page."""

    file: DiskFile
    # Where each line starts, and then where the last one ends.
    offsets: "array.array[int]"

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def read(self, number: int) -> JsonObject:
        start, end = self.offsets[number - 1], self.offsets[number]
        page: JsonObject = json.loads(self.file.read(start, end - start))
        return page


@attrs.frozen
class _Kept:
    pages: _Pages
    lifetime: trio.CancelScope


class Reader:
    def __init__(self, saved_files: SavedFiles, env: Environment, supervisor: Supervisor) -> None:
        self._saved_files = saved_files
        self._supervisor = supervisor
        limit = env.max_result_bytes or sys.maxsize  # A page fits every known client.
        self._page_bytes = max(100, min(PAGE_BYTES, limit // 3))
        self._picture_characters = int(limit * 0.8)
        self._children = trio.CapacityLimiter(_CHILDREN_AT_ONCE)
        self._kept: dict[SavedRecord, _Kept] = {}

    async def answer(self, arguments: JsonObject, download_folder: Path) -> JsonObject:
        """It has no structured content, which Codex would show in place of a picture."""
        try:
            number = _page_number(arguments.get("page"))
            record = await self._find(arguments.get("path"), download_folder)
            with OpenFiles() as files:
                return {"content": await self._read_page(record, number, files)}
        except FileError as error:
            return tool_error(str(error))

    async def picture_of(self, path: Path, max_characters: int) -> JsonObject:
        """An image block with a copy of a saved picture."""
        return await self._render(await self._find(str(path), path.parent), 0, max_characters)

    async def _find(self, given: Json, folder: Path) -> SavedRecord:
        if not isinstance(given, str) or not given.strip():
            raise FileError("Give `path`: the path of a saved file, as a tool's result gave it.")
        record = await trio.to_thread.run_sync(self._saved_files.find, _normalized(given, folder))
        if record is None:
            raise FileError(
                f"{excerpt(given)} is not a file that was saved from a tool's result, and this tool opens no other. "
                "Give the path exactly as the result gave it."
            )
        return record

    async def _read_page(self, record: SavedRecord, number: int, files: OpenFiles) -> list[JsonObject]:
        name = Path(record.path).name
        # Also when its pages are kept: a file that has been deleted or replaced is no longer ours to show.
        source = await trio.to_thread.run_sync(self._saved_files.open, record, files)
        pages = await self._pages_of(record, source, files)
        if number > len(pages):
            count = "1 page" if len(pages) == 1 else f"{len(pages)} pages"
            raise FileError(f"There is no page {number}: {name} has {count}.")
        page = await trio.to_thread.run_sync(pages.read, number)

        heading = f"{name}, page {number} of {len(pages)}"
        if page.get("label"):
            heading += f" ({page['label']})"
        if "picture" in page:
            picture = await self._render(record, page["picture"], self._picture_characters)
            return [text_block(f"{heading}:"), picture]
        return [text_block(f"{heading}:\n{page['text']}")]

    async def _pages_of(self, record: SavedRecord, source: DiskFile, files: OpenFiles) -> _Pages:
        kept = self._kept.get(record)
        if kept is not None:
            files.hold(kept.pages.file)
            kept.lifetime.relative_deadline = _KEEP_SECONDS
            return kept.pages
        pages = await self._run(record, ["pages", str(self._page_bytes)], source, files)
        if record not in self._kept:
            if len(self._kept) >= _KEPT_FILES:
                self._kept.pop(next(iter(self._kept))).lifetime.cancel()
            kept = self._kept[record] = _Kept(pages, trio.move_on_at(trio.current_time() + _KEEP_SECONDS))
            self._supervisor.start_soon(self._keep, record, kept, OpenFiles().hold(pages.file))
        return pages

    async def _keep(self, record: SavedRecord, kept: _Kept, files: OpenFiles) -> None:
        with files, kept.lifetime:
            await trio.sleep_forever()
        if self._kept.get(record) is kept:
            del self._kept[record]

    async def _render(self, record: SavedRecord, index: int, max_characters: int) -> JsonObject:
        max_bytes = min(max_characters, _PICTURE_CHARACTERS) // 4 * 3
        with OpenFiles() as files:
            source = await trio.to_thread.run_sync(self._saved_files.open, record, files)
            pages = await self._run(record, ["picture", str(index), str(max_bytes)], source, files)
            return await trio.to_thread.run_sync(pages.read, 1)

    async def _run(self, record: SavedRecord, arguments: list[str], source: DiskFile, files: OpenFiles) -> _Pages:
        name = Path(record.path).name
        try:
            output = DiskFile(await trio.to_thread.run_sync(temporary_file), files)
        except OSError as error:
            raise FileError(f"Cannot use the temporary folder: {explain(error, 'Set TMPDIR.')}") from None
        try:
            async with self._children:
                await run_child(arguments, source, output)
        except FileError as error:
            raise type(error)(f"{name} {error} It is still saved at {record.path}.") from None
        return _Pages(output, await trio.to_thread.run_sync(_line_offsets, output))


def _page_number(given: Json) -> int:
    if given is None:
        return 1
    # Some clients send every argument as a string.
    text = str(given).strip().removesuffix(".0")
    if not re.fullmatch("[1-9][0-9]{0,17}", text):
        raise FileError(f"`page` is a whole number from 1, not {excerpt(given, 40)}.")
    return int(text)


def _line_offsets(file: DiskFile) -> "array.array[int]":
    offsets = array.array("q", [0])
    position = 0
    while block := file.read(position, BLOCK_BYTES):
        offsets.extend(position + found.end() for found in re.finditer(b"\n", block))
        position += len(block)
    return offsets


def _normalized(given: str, folder: Path) -> str:
    """Models also give a `file://` URI, a path from `~`, or the name alone."""
    path = parse_path(given.replace("\0", "").strip().strip('"'))
    return os.path.abspath(folder / path if len(path.parts) == 1 else path)
