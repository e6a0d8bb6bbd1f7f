"""Puts back the `data:` URIs that we took out of a document, when its text returns in a later call.

Otherwise a read, an edit and a write would lose each picture and publish a local path. Only a file
that `saved_files` records as taken from a `data:` URI is put back, and only while it is unchanged.
A path among words only mentions the file, unless the URI stood among words too.
"""

import functools
import json
import os
import re
from pathlib import Path

import trio

from ..blobs.disk import Span
from ..blobs.text import LongText, SpanPlaceholders, Text
from ..errors import FileError
from ..open_files import OpenFiles
from ..protocol.messages import Json
from ..text import vocabulary, words
from .saved_files import SavedFiles, SavedRecord

# Each place where a saved file's name could end: after an extension, and not within a longer name.
_END_OF_NAME = re.compile(r"\.[A-Za-z0-9]{1,10}(?![\w-]|\.\w)", re.ASCII)
_LONGEST_NAME = 200
# As the whole value of such a key, a path is meant as a path: a server on this machine may open it.
_PATH_KEYS = vocabulary("path paths filepath filename file files")
# A link's target or an attribute's value, whatever follows it.
_MARKUP_BEFORE = re.compile(r"""( \]\( [ <]* | (?<![\w-]) (data-)?(src|href|poster) = \{? ["'] )\Z""", re.VERBOSE)
# Other markup has a key before it, or a mark: `cover image: `, `url(`.
_WORDS_BEFORE = re.compile(
    r"""
    (?: [^\W\d_] [ ] | \d [ ] \(                                 # saved it as      Figure 1 (
      | ( [A-Z]\w* | \w [ ] \w+ ) [ ] [^\W\d_]+ : [ \n]          # Saved file:      from that page:
      | \b (to|at|as|in|is|here) : [ ]
      | (?<!\S) --[\w-]+ =                                       # --input=
    ) [(`"'*]* \Z
    | [^\W\x00-\x7f] \Z                                          # Chinese and Japanese have no spaces.
    """,
    re.VERBOSE,
)
_WORDS_AFTER = re.compile(r"""[`"'*]*( [a-z]+([.!]|\Z)|,? [a-z]+ [a-z]+\b(?!=))""")
_BESIDE_CHARACTERS = 40


def stands_in_prose(text: str, start: int, end: int) -> bool:
    """For the URI or the path at that place in `text`."""
    before = text[max(0, start - _BESIDE_CHARACTERS) : start]
    if _MARKUP_BEFORE.search(before):
        return False
    return bool(_WORDS_BEFORE.search(before) or _WORDS_AFTER.match(text, end))


@functools.lru_cache(maxsize=8)
def _spellings_of(folder: str) -> tuple[set[str], re.Pattern[str]]:
    """Inside JSON that is itself sent as a string, backslashes and accents may be escaped."""
    spellings = {folder, json.dumps(folder)[1:-1], json.dumps(folder, ensure_ascii=False)[1:-1]}
    return spellings, re.compile("|".join(map(re.escape, spellings)))


class Restorer:
    def __init__(self, folder: Path, saved_files: SavedFiles) -> None:
        self._saved_files = saved_files
        self._folder = f"{folder}{os.sep}"
        self._spellings, self._mention = _spellings_of(self._folder)

    async def restore(self, arguments: Json, owner: OpenFiles) -> Json:
        """Returns the same object if there is nothing to put back."""
        if not self._mentions_folder(arguments):
            return arguments
        return await trio.to_thread.run_sync(self._in_value, arguments, "", {}, owner)

    def _mentions_folder(self, value: Json) -> bool:
        if isinstance(value, str):
            return any(spelling in value for spelling in self._spellings)
        if isinstance(value, dict):
            return any(map(self._mentions_folder, value.values()))
        if isinstance(value, list):
            return any(map(self._mentions_folder, value))
        return isinstance(value, LongText) and any(map(self._mentions_folder, value.parts))

    def _in_value(self, value: Json, key: str, opened: dict[str, Span], owner: OpenFiles) -> Json:
        if isinstance(value, dict):
            return {name: self._in_value(item, name, opened, owner) for name, item in value.items()}
        if isinstance(value, list):
            return [self._in_value(item, key, opened, owner) for item in value]
        if not isinstance(value, Text):
            return value
        is_bare_path = isinstance(value, str) and value.startswith(self._folder) and "\n" not in value
        if is_bare_path and not _PATH_KEYS.isdisjoint(words(key)[-1:]):
            return value
        return self._in_text(value, opened, owner)

    def _in_text(self, text: Text, opened: dict[str, Span], owner: OpenFiles) -> Text:
        placeholders = SpanPlaceholders()
        masked = placeholders.mask(text)
        pieces = []
        position = 0
        for mention in self._mention.finditer(masked):
            for ending in _END_OF_NAME.finditer(masked[mention.end() : mention.end() + _LONGEST_NAME]):
                end = mention.end() + ending.end()
                path = self._folder + masked[mention.end() : end]
                record = self._saved_files.find(path)
                if record is None or record.data_uri_prefix is None:
                    continue
                start = _start_with_scheme(masked, mention.start())
                if record.stood_in_prose or not stands_in_prose(masked, start, end):
                    if path not in opened:
                        opened[path] = self._open(record, owner)
                    pieces += [
                        masked[position:start],
                        record.data_uri_prefix,
                        placeholders.placeholder_for(opened[path]),
                    ]
                    position = end
                break
        return placeholders.unmask("".join([*pieces, masked[position:]]))

    def _open(self, record: SavedRecord, owner: OpenFiles) -> Span:
        try:
            file = self._saved_files.open(record, owner)
        except FileError as error:
            advice = "It stands for a picture or file in this text. Read the document again, or leave that path out."
            raise error.with_note(advice) from None
        return Span(file, 0, record.size, is_decoded=True)


def _start_with_scheme(text: str, start: int) -> int:
    """A model may have made the path into a URL."""
    return start - len("file://") if text.endswith("file://", 0, start) else start
