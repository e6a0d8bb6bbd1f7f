"""Restores the files that we took out of a document, when the model sends that document back. It blocks.

A download replaces a document's embedded files by local paths. Without this module, a read, an edit and a write would
lose each picture and publish a local path. What is put back is exactly what was taken out, or the write is refused. A
file is recognized in one of three ways:

- By a stand-in, `PATH#embedded-ID`, which we leave inside a text, and which can only mean those bytes.
- By its path as a whole value, under the key that it was taken from.
- By its path as a picture's source in markup, if it came out of a `data:` URI.

Any other path in a text is left as it is.
"""

import functools
import json
import os
import re
from pathlib import Path
from urllib.parse import quote

from ...blobs.codec import parse_whole
from ...blobs.decoding import Spelling
from ...blobs.places import inner_json, set_to, with_changes
from ...blobs.text import LongText, SpanPlaceholders, Text
from ...common.open_files import OpenFiles
from ...common.text import excerpt
from ...errors import FileError
from .. import media
from ..paths import STAND_IN_ID, STAND_IN_MARK, looks_local, parse_path
from ..saved_files import Origin, SavedFiles, SavedRecord
from .markers import PREFIX
from .opening import LocalFile
from .plan import Mention, mentions_in
from .spooling import spool, spooled_text
from .tokens import SMALL_TEXT_BYTES

_PICTURE_SOURCE = r"""(?:!\[[^\]\n]{0,500}\]\([ <]*|(?<![\w-])(?:src|poster)=\{?\\*["']|\burl\(\\*["']?)"""
_READ_AGAIN = "It stands for a picture or file in this text. Read the document again, or leave it out."


@functools.lru_cache(maxsize=8)
def signs_of_saved_files(folder: Path) -> tuple[str, ...]:
    """Return the substrings that show a text may mention a file saved in `folder`.

    The first is the stand-in mark, and the rest are spellings of the folder's path.
    """
    return STAND_IN_MARK, *_spellings_of(f"{folder}{os.sep}")


def _spellings_of(path: str) -> list[str]:
    """Return the ways that a model may write a path: plain, JSON-escaped or percent-encoded."""
    spellings = [
        path,
        json.dumps(path)[1:-1],
        json.dumps(path, ensure_ascii=False)[1:-1],
        quote(path, errors="replace"),
    ]
    return list(dict.fromkeys(spellings))


class PutBack:
    """Puts back the saved files of one call. They stay open until `owner` is closed."""

    def __init__(self, folder: Path, saved_files: SavedFiles, owner: OpenFiles) -> None:
        # The files that have been put back so far, by path.
        self.files: dict[str, LocalFile] = {}
        self._folder = folder
        self._saved_files = saved_files
        self._owner = owner
        self._signs = signs_of_saved_files(folder)

    def in_mention(self, mention: Mention, depth: int) -> Text:
        """Return a mention's text with its files put back, or the same object if there are none.

        `depth` is the number of JSON strings that the text is nested in, which decides how often it is escaped.
        """
        record = self._record_at(mention.text)
        if record is not None:
            return self._in_place_of_path(mention, record, depth)
        step = inner_json(mention.text)
        if step is None:
            return self._in_text(mention, depth)
        changes = [
            set_to((step, *inner.place), text)
            for inner in mentions_in(step.value, self._signs)
            if (text := self.in_mention(inner, depth + 1)) is not inner.text
        ]
        changed: Text = with_changes(mention.text, changes)
        return changed

    def in_file(self, file: LocalFile) -> LocalFile:
        """Return a text file with its stand-ins replaced, since the model may edit a document in a file of its own."""
        if file.size > SMALL_TEXT_BYTES or not media.is_text(file.file.read(0, min(file.size, 1024))):
            return file
        content = b"".join(file.span.blocks())
        if not any(
            self._saved_files.find_stand_in(found.decode())
            for found in re.findall(STAND_IN_ID.pattern.encode(), content)
        ):
            return file
        text = self._in_text(Mention((), content.decode(errors="surrogateescape")), depth=0)
        whole = spool([parse_whole(text).encode(errors="surrogateescape")], self._owner)
        return LocalFile(file.origin, file.name, file.media_type, whole)

    def _record_at(self, text: Text) -> SavedRecord | None:
        """Return the record of the saved file whose bare path is all of this text."""
        try:
            is_bare_path = isinstance(text, str) and looks_local(text) and STAND_IN_MARK not in text
            return self._saved_files.find(str(parse_path(str(text)))) if is_bare_path else None
        except FileError:
            return None

    def _in_place_of_path(self, mention: Mention, record: SavedRecord, depth: int) -> Text:
        """Return the value to send for an argument that is exactly a saved file's path.

        That is the file's content if the key is one that the file was taken from, and otherwise the path. Raise
        `FileError` if the parameter seems to want content but the key does not match, since the encoding is unknown.
        """
        key = Origin.key_for(mention.key, is_in_list=isinstance(mention.place[-1], int))
        # A tool's own `content` parameter takes all sorts of things, and is not a part of a document.
        is_own_parameter = len(mention.place) == 1 and not depth and mention.takes_content
        for origin in record.origins:
            if origin.key == key and (origin.spelling.prefix or not is_own_parameter):
                return self._spelled(_unless_replaced(record), origin.spelling, depth)
        was_data_uri = any(origin.spelling.prefix for origin in record.origins)
        if mention.takes_content or (was_data_uri and not mention.takes_path):
            raise FileError(
                f"`{excerpt(mention.key)}` takes content, and {record.path} is only a saved file's path. To send the "
                f"file, give {PREFIX}base64:{record.path}, or data-uri or text in place of base64. To only name it, "
                "put it in a sentence."
            )
        return mention.text

    def _in_text(self, mention: Mention, depth: int) -> Text:
        """Return a text with each stand-in, and each picture source that is a saved file, replaced by the content."""
        placeholders = SpanPlaceholders()
        masked = placeholders.mask(mention.text)
        pieces, position = [], 0
        for found in _pattern_for(self._folder).finditer(masked):
            start, record, spelling = self._meant_by(found, position)
            # A stand-in that is the whole value of a path parameter is meant as a path, and stays.
            if record is not None and (start or found.end() < len(masked) or not mention.takes_path):
                start -= len("file://") if masked.endswith("file://", position, start) else 0
                pieces += [masked[position:start], placeholders.mask(self._spelled(record, spelling, depth))]
                position = found.end()
        return placeholders.unmask("".join([*pieces, masked[position:]])) if pieces else mention.text

    def _meant_by(self, found: re.Match[str], earliest: int) -> tuple[int, SavedRecord | None, Spelling]:
        """Resolve a match of `_pattern_for` into its path's offset, its saved file and the file's original spelling.

        The record is None if the match is not one of ours. The path is not looked for before the offset `earliest`.
        Raise `FileError` if the match is ours, but the original bytes cannot be restored.
        """
        if found["name"]:
            record = self._saved_files.find(str(self._folder / found["name"]))
            spellings = [origin.spelling for origin in (record.origins if record else ()) if origin.spelling.prefix]
            return (
                (found.start("path"), _unless_replaced(record), spellings[0])
                if record and spellings
                else (0, None, Spelling())
            )
        stand_in = self._saved_files.find_stand_in(found[0].removeprefix(STAND_IN_MARK))
        text, end = found.string, found.start()
        if stand_in is None:
            if any(sign in text[max(earliest, end - 1000) : end] for sign in self._signs[1:]):
                raise FileError(f"{found[0]} is not known here. {_READ_AGAIN}")
            return 0, None, Spelling()
        record = self._saved_files.find(stand_in.path)
        if record is None or record.sha256 != stand_in.sha256:
            raise FileError(f"{stand_in.path} has been replaced since it was saved. {_READ_AGAIN}")
        written = next((path for path in _spellings_of(stand_in.path) if text.endswith(path, earliest, end)), None)
        if written is None:
            raise FileError(f"The path before {found[0]} has been changed. Write it as {stand_in}.")
        return end - len(written), record, stand_in.spelling

    def _spelled(self, record: SavedRecord, spelling: Spelling, depth: int) -> Text:
        """Return a saved file's content, encoded as the original document had it, and record the file in `files`."""
        if record.path not in self.files:
            try:
                opened = self._saved_files.open(record, self._owner)
            except FileError as error:
                raise error.with_note(_READ_AGAIN) from None
            self.files[record.path] = LocalFile(record.path, Path(record.path).name, record.media_type, opened)
        span = self.files[record.path].span
        if spelling.is_standard:
            return LongText((spelling.prefix, span))
        return spooled_text([spelling.spell(b"".join(span.blocks()))], depth, self._owner)


def _unless_replaced(record: SavedRecord) -> SavedRecord:
    """Return the record, or raise `FileError` if its path has also stood for other bytes, and so is ambiguous."""
    if record.is_replacement:
        raise FileError(f"{record.path} has been replaced since it was saved. {_READ_AGAIN}")
    return record


@functools.lru_cache(maxsize=8)
def _pattern_for(folder: Path) -> re.Pattern[str]:
    """Return the pattern of a stand-in's id, or of a picture's source that is a file in this folder."""
    start = "|".join(map(re.escape, signs_of_saved_files(folder)[1:]))
    name = r"""[^/\\\n"<>#]{1,200}?\.\w{1,10}(?=\s*[)>"'\\])"""
    return re.compile(rf"{STAND_IN_ID.pattern}|{_PICTURE_SOURCE}(?:file://)?(?P<path>(?:{start})(?P<name>{name}))")
