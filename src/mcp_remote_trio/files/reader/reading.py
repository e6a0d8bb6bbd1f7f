"""The bridge's side of the reader: answers calls to the read-file tool, and makes smaller copies of pictures.

- `run_child` runs the process that parses a file, with a timeout. The child limits its own memory.
- `matches_of` searches a file's pages, for the tool's `find` argument.
- `Reader` validates a call, caches the parsed pages and builds the result.

Only files that a bridge saved can be read. Each call reopens the file to check that, even if its pages are cached.
"""

import array
import functools
import json
import os
import re
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import msgspec
import trio

from ...blobs.disk import BLOCK_BYTES, DiskFile
from ...blobs.spool import temporary_file
from ...common.open_files import OpenFiles
from ...common.system import explain
from ...common.tasks import Supervisor
from ...common.text import excerpt
from ...errors import FileError
from ...protocol.messages import Json, JsonObject, text_block, tool_error
from ...settings import Environment
from ..paths import parse_path
from ..saved_files import SavedFiles, SavedRecord
from .limits import EXIT_OUT_OF_MEMORY, EXIT_UNREADABLE, MAX_SIDE, MEMORY_BYTES, PAGE_BYTES, REFUSED_SIDE, SECONDS
from .pages import Page
from .tool import READ_FILE_ENTRY

__all__ = ["Reader", "UnreadableFile"]

_CHILD = f"{__package__}.child"
# The only environment variables that the child inherits, so it gets no credentials. Python needs them on Windows.
_KEPT_VARIABLES = ("SYSTEMROOT", "WINDIR")

MATCHES_PER_PAGE = 10
# The longest value of the arguments `find`, `member` and `encoding`.
MAX_CHARACTERS = 300
# How many characters of context are shown around a match.
_BEFORE, _AFTER = 150, 250
# A match on a line up to this long is shown with all of that line, which is a row or a record.
_WHOLE_LINE = 1000
# This many characters of the neighbouring pages are searched too, since a phrase may cross a page boundary.
_OVERLAP = 400

# The most base64 for one picture. It leaves room under the 1 MB at which Claude Desktop refuses a result.
_PICTURE_CHARACTERS = 700_000
_CHILDREN_AT_ONCE = 2
# A file's parsed pages stay cached for this long after their last use.
_KEEP_SECONDS = 120
_KEPT_FILES = 4
_CUT_NOTICE = "[The file goes on past the last page: it is too long to be read whole here.]"


class UnreadableFile(FileError):
    """The parser rejected the file, for example as damaged or encrypted, rather than running out of time or memory."""


async def run_child(arguments: Sequence[object], source: DiskFile, output: DiskFile) -> None:
    """Run the child process on `source`, with its stdout going to `output`.

    The child gets the open file as its stdin, not a path, so no other file can be swapped in. On failure, raise a
    `FileError` whose message completes the sentence "The file ...".
    """
    env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    with trio.move_on_after(SECONDS):
        try:
            done = await trio.run_process(
                [sys.executable, "-P", "-m", _CHILD, json.dumps(arguments)],
                stdin=source.fileno(),
                stdout=output.fileno(),
                capture_stderr=True,
                env=env,
                check=False,
                deliver_cancel=_kill,
            )
        except OSError as error:
            raise FileError(f"could not be read: {explain(error)}") from None
        return _check(done)
    raise FileError(f"could not be read in {SECONDS} s.")


async def _kill(process: trio.Process) -> None:
    process.kill()


def _check(done: subprocess.CompletedProcess[bytes]) -> None:
    """Raise the error that the child's exit code stands for, if it failed."""
    if done.returncode == EXIT_UNREADABLE:
        # The last line is the child's reason. A library may have printed others before it.
        raise UnreadableFile(json.loads(done.stderr.splitlines()[-1]))
    if done.returncode == EXIT_OUT_OF_MEMORY:
        raise FileError(f"needs more than {MEMORY_BYTES // 2**20} MiB of memory to read.")
    if done.returncode:
        raise FileError("could not be read: it is damaged or too large, or the temporary folder is full.")


def matches_of(phrase: str, pages: Callable[[], Iterable[Page]], wanted: range) -> tuple[int, list[str], bool]:
    """Search the pages for a phrase, or, if it occurs nowhere, for its words near each other in any order.

    Return the number of matches, the descriptions of those whose indexes are in `wanted`, and False if they came from
    the second search. `pages` is a function because each search iterates over the pages afresh.
    """
    words = phrase.split()
    for is_phrase in (True, False) if len(words) > 1 else (True,):
        count, shown = 0, []
        for count, describe in enumerate(_matches(words, is_phrase, pages()), 1):
            if count - 1 in wanted:
                shown.append(describe())
        if count:
            return count, shown, is_phrase
    return 0, [], True


def _pattern_of(word: str) -> str:
    """Return a regex for a word that also matches when the word is hyphenated at the end of a line."""
    return r"(?:-\n)?".join(map(re.escape, word)).replace(r"\-(?:-\n)?", r"\-\n?")


def _matches(words: list[str], is_phrase: bool, pages: Iterable[Page]) -> Iterator[Callable[[], str]]:
    """Yield, for each match, a function that describes it. Without `is_phrase`, the words only have to be near."""
    longest = max(words, key=len)
    # The words may be separated by a line break, a cell boundary or punctuation.
    pattern = re.compile(r"[\W_]+".join(map(_pattern_of, words)) if is_phrase else _pattern_of(longest), re.I)
    needle, before = max(longest.lower().split("-"), key=len), ""
    iterator = iter(pages)
    page, number = next(iterator, None), 1
    while page is not None:
        following, own = next(iterator, None), page.get("text", "")
        after = following.get("text", "")[:_OVERLAP] if following else ""
        joint = "" if following is None or following["label"] == page["label"] else "\n"
        text = f"{before}{own}{joint}{after}"
        for found in pattern.finditer(text, len(before)) if needle in text.replace("-\n", "").lower() else ():
            start, end = _surroundings(text, *found.span())
            if found.start() < len(before) + len(own) and (
                is_phrase or all(word.lower() in text[start:end].lower() for word in words)
            ):
                yield functools.partial(_describe, number, page, found.start() - len(before), text[start:end])
        page, number, before = following, number + 1, (own + joint)[-_OVERLAP:]


def _surroundings(text: str, start: int, end: int) -> tuple[int, int]:
    """Return the start and end of the text to show for a match.

    A spreadsheet row or JSON record is shown whole. Lines of prose are short, so they come with some of their
    neighbours. A very long line is truncated around the match.
    """
    line_start, line_end = text.rfind("\n", 0, start) + 1, (text + "\n").find("\n", end)
    line = text[line_start:line_end]
    if len(line) > _WHOLE_LINE:
        return max(line_start, start - _BEFORE), min(line_end, end + _AFTER)
    if re.match(r"\d+,|[{\[]", line):
        return line_start, line_end
    return min(line_start, max(0, start - _BEFORE)), max(line_end, end + _AFTER)


def _describe(number: int, page: Page, offset: int, surroundings: str) -> str:
    """Format a match: a line that gives its page and section, its table's headings if any, and the text around it."""
    _, title, heading = next((section for section in reversed(page["sections"]) if section[0] <= offset), (0, "", ""))
    place = [f"page {number}", page["label"] if "picture" in page else "", title.partition(" (")[0]]
    if "first_line" in page:
        place.append(f"line {page['first_line'] + page['text'].count(chr(10), 0, offset)}")
    return "\n".join(
        filter(None, [f"--- {', '.join(filter(None, place))}", heading.rpartition("\n")[2], surroundings.strip()])
    )


@attrs.frozen
class _Pages:
    """The child's output, in a temporary file: one line of JSON for each page, and then one about the whole file."""

    file: DiskFile
    # Where each line starts, and then where the last one ends.
    offsets: "array.array[int]"

    def __len__(self) -> int:
        return len(self.offsets) - 2  # The last line is about the whole file.

    def __iter__(self) -> Iterator[Page]:
        return map(self.read, range(1, len(self) + 1))

    def read(self, number: int) -> Any:
        """Return the parsed line with this number, counting from 1. It blocks."""
        start, end = self.offsets[number - 1], self.offsets[number]
        return msgspec.json.decode(self.file.read(start, end - start))


@attrs.frozen
class _Reading:
    """A saved file, with the member and encoding that a call asks for. It is the key of the page cache."""

    record: SavedRecord
    member: str | None = None
    encoding: str | None = None

    @property
    def name(self) -> str:
        return Path(self.record.path).name + (f"/{excerpt(self.member)}" if self.member else "")


@attrs.frozen
class _Kept:
    """An entry in the page cache. It expires when `lifetime` is cancelled or reaches its deadline."""

    pages: _Pages
    lifetime: trio.CancelScope


class Reader:
    """Answers calls to the read-file tool, and caches the pages of the last few files."""

    def __init__(self, saved_files: SavedFiles, env: Environment, supervisor: Supervisor) -> None:
        self._saved_files = saved_files
        self._supervisor = supervisor
        limit = env.max_result_bytes or sys.maxsize  # A page fits every known client.
        self._page_bytes = max(100, min(PAGE_BYTES, limit // 3))
        self._picture_characters = min(_PICTURE_CHARACTERS, int(limit * 0.8))
        self._children = trio.CapacityLimiter(_CHILDREN_AT_ONCE)
        self._kept: dict[_Reading, _Kept] = {}
        # Concurrent calls for the same file share a lock, so that the file is parsed only once.
        self._locks = weakref.WeakValueDictionary[_Reading, trio.Lock]()

    async def answer(self, arguments: JsonObject, download_folder: Path) -> JsonObject:
        """Return the tool result for one call: a page, a page of search matches, or an error.

        The result has no `structuredContent`, because Codex would show that in place of a picture.
        """
        try:
            given = _checked(arguments)
            number = _page_number(given.get("page"))
            reading = _Reading(
                await self._find(given.get("path"), download_folder), given.get("member"), given.get("encoding")
            )
            with OpenFiles() as files:
                pages = await self._pages_of(reading, files)
                if "find" in given:
                    return {
                        "content": [
                            text_block(
                                await trio.to_thread.run_sync(
                                    _describe_matches, reading, pages, given["find"], number, self._page_bytes
                                )
                            )
                        ]
                    }
                return {"content": await self._read_page(reading, pages, number, "as_picture" in given)}
        except FileError as error:
            return tool_error(str(error))

    async def picture_of(self, path: Path, max_characters: int) -> JsonObject:
        """Return a saved picture as an image block that a model's API accepts, converted or shrunk only if need be."""
        return await self._render(_Reading(await self._find(str(path), path.parent)), 0, max_characters, REFUSED_SIDE)

    async def _find(self, given: Json, folder: Path) -> SavedRecord:
        """Return the record of the saved file at the given path. Raise `FileError` if no bridge saved such a file."""
        if not isinstance(given, str) or not given.strip():
            raise FileError("Give `path`: the path of a saved file, as a tool's result gave it.")
        record = await trio.to_thread.run_sync(self._saved_files.find, _normalized(given, folder))
        if record is None:
            raise FileError(
                f"{excerpt(given)} is not a file that was saved from a tool's result, and this tool opens no other. "
                "Give the path exactly as the result gave it."
            )
        return record

    async def _read_page(self, reading: _Reading, pages: _Pages, number: int, as_picture: bool) -> list[JsonObject]:
        """Return the content blocks of one page: a heading, the outline if it is page 1, and the text or picture."""
        if number > len(pages):
            raise FileError(f"There is no page {number}: {reading.name} has {_count(len(pages), 'page')}.")
        page, whole = await trio.to_thread.run_sync(lambda: (pages.read(number), pages.read(len(pages) + 1)))
        labels = [page["label"], f"from line {page['first_line']}" if page.get("first_line", 1) > 1 else ""]
        heading = f"{reading.name}, page {number} of {len(pages)}"
        heading += f" ({', '.join(filter(None, labels))}):" if any(labels) else ":"
        lines = [heading, *([_CUT_NOTICE] if whole["is_cut"] else [])]
        if number == 1 and len(pages) > 1 and whole["outline"]:
            lines.append(f"[Outline]\n{whole['outline']}[End of the outline]")
        if as_picture and "picture" not in page:
            raise FileError(f"`as_picture` shows a page of a PDF, and {reading.name} is none. Leave it out.")
        if as_picture or "text" not in page:
            return [
                text_block("\n".join(lines)),
                await self._render(reading, page["picture"], self._picture_characters, MAX_SIDE),
            ]
        lines += [repeated for start, _, repeated in page["sections"] if start < 0 and repeated]
        return [text_block("\n".join([*lines, page["text"]]))]

    async def _pages_of(self, reading: _Reading, files: OpenFiles) -> _Pages:
        """Return a file's pages from the cache, or else parse and cache them. `files` holds them open."""
        # Open the file even if its pages are cached: one that has been deleted or replaced must not be shown.
        source = await trio.to_thread.run_sync(self._saved_files.open, reading.record, files)
        async with self._locks.setdefault(reading, trio.Lock()):
            if kept := self._kept.get(reading):
                files.hold(kept.pages.file)
                kept.lifetime.deadline = trio.current_time() + _KEEP_SECONDS
                return kept.pages
            pages = await self._run("pages", reading, [reading.encoding, self._page_bytes], source, files)
            if len(self._kept) >= _KEPT_FILES:
                self._kept.pop(next(iter(self._kept))).lifetime.cancel()
            kept = self._kept[reading] = _Kept(pages, trio.move_on_at(trio.current_time() + _KEEP_SECONDS))
            self._supervisor.start_soon(self._keep, reading, kept, OpenFiles().hold(pages.file))
            return pages

    async def _keep(self, reading: _Reading, kept: _Kept, files: OpenFiles) -> None:
        """Hold a cache entry's file open until the entry expires or is evicted, and then remove the entry."""
        with files, kept.lifetime:
            await trio.sleep_forever()
        if self._kept.get(reading) is kept:
            del self._kept[reading]

    async def _render(self, reading: _Reading, index: int, max_characters: int, max_side: int) -> JsonObject:
        """Return a picture or PDF page as an image block with at most `max_characters` of base64."""
        with OpenFiles() as files:
            source = await trio.to_thread.run_sync(self._saved_files.open, reading.record, files)
            pages = await self._run("picture", reading, [index, max_characters // 4 * 3, max_side], source, files)
            block: JsonObject = await trio.to_thread.run_sync(pages.read, 1)
            return block

    async def _run(
        self, command: str, reading: _Reading, rest: list[Json], source: DiskFile, files: OpenFiles
    ) -> _Pages:
        """Run one of the child's commands, and return its output. An error gains the file's name and path."""
        path = reading.record.path
        try:
            output = DiskFile(await trio.to_thread.run_sync(temporary_file), files)
        except OSError as error:
            raise FileError(f"Cannot use the temporary folder: {explain(error, 'Set TMPDIR.')}") from None
        try:
            async with self._children:
                await run_child([command, Path(path).name, reading.member, *rest], source, output)
        except FileError as error:
            raise type(error)(f"{Path(path).name} {error} It is still saved at {path}.") from None
        return _Pages(output, await trio.to_thread.run_sync(_line_offsets, output))


def _describe_matches(reading: _Reading, pages: _Pages, phrase: str, number: int, page_bytes: int) -> str:
    """Return one page of the matches of a phrase. It blocks."""
    wanted = range((number - 1) * MATCHES_PER_PAGE, number * MATCHES_PER_PAGE)
    count, shown, is_phrase = matches_of(phrase, pages.__iter__, wanted)
    last_page = max(1, -(-count // MATCHES_PER_PAGE))
    if number > last_page:
        raise FileError(f"There is no page {number} of matches: they fill {_count(last_page, 'page')}.")
    heading = f"{reading.name}: {_count(count, 'match')} for {phrase!r}{'' if is_phrase else ', in another order'}"
    lines = [f"{heading}. This is page {number} of {last_page} of them." if last_page > 1 else f"{heading}."]
    if not count and (scans := sum("text" not in page for page in pages)):
        lines.append(f"{_count(scans, 'page')} could not be searched, being only pictures.")
    if pages.read(len(pages) + 1)["is_cut"]:
        lines.append(_CUT_NOTICE)
    room = page_bytes // max(1, len(shown))
    return "\n".join(lines + [match.encode()[:room].decode(errors="ignore") for match in shown])


def _count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 page" or "2 matches"."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('h') else 's'}"


def _checked(arguments: JsonObject) -> JsonObject:
    """Validate the tool's arguments, and return them without the empty ones and a false `as_picture`.

    Models fill in optional arguments that they do not mean, and some clients send every argument as a string.
    """
    known = READ_FILE_ENTRY["inputSchema"]["properties"]
    for name in arguments.keys() - known.keys():
        raise FileError(f"This tool has no argument `{excerpt(name, 40)}`. It takes {', '.join(known)}.")
    given = {name: value for name, value in arguments.items() if value is not None and str(value).strip()}
    if str(given.get("as_picture")).lower() in ("false", "0"):
        del given["as_picture"]
    for name in given.keys() & {"find", "member", "encoding"}:
        if type(given[name]) not in (str, int, float) or len(str(given[name])) > MAX_CHARACTERS:
            raise FileError(f"`{name}` takes a text of up to {MAX_CHARACTERS} characters.")
        given[name] = str(given[name])
    return given


def _page_number(given: Json) -> int:
    if given is None:
        return 1
    # Some clients send every argument as a string.
    text = str(given).strip().removesuffix(".0")
    if not re.fullmatch("[1-9][0-9]{0,17}", text):
        raise FileError(f"`page` is a whole number from 1, not {excerpt(given, 40)}.")
    return int(text)


def _line_offsets(file: DiskFile) -> "array.array[int]":
    """Return the offset at which each line of a file starts, and then the offset after its last line break."""
    offsets = array.array("q", [0])
    position = 0
    while block := file.read(position, BLOCK_BYTES):
        offsets.extend(position + found.end() for found in re.finditer(b"\n", block))
        position += len(block)
    return offsets


def _normalized(given: str, folder: Path) -> str:
    """Return the absolute path that the model means. It may give a `file://` URI, a `~` path or a name in `folder`."""
    path = parse_path(given.replace("\0", "").strip().strip('"'))
    return os.path.abspath(folder / path if len(path.parts) == 1 else path)
