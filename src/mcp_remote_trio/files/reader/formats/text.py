"""Reads text in any encoding.

A long JSON file is laid out with a record on each line, and a CSV's heading row is repeated on each page.
`files.downloads.large_results` also uses the JSON functions, in the bridge's own process.
"""

import codecs
import functools
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from ... import media
from ..limits import PAGE_BYTES
from ..pages import Section, Unreadable
from . import HEAD_BYTES, Source

_READ_SIZE = 256 * 1024
_MAX_JSON_BYTES = 200 * 2**20
# A JSON object or list that is larger than this is spread over several lines.
_RECORD_BYTES = 2000
_MAX_OUTLINE_DEPTH = 3
# A text that is ASCII for this far is read as UTF-8, so that a huge log leaves time for its pages.
_MAX_SAMPLED_BLOCKS = 2**28 // _READ_SIZE
_BATCH_ITEMS = 1000
# Matches an escaped backslash, or the escape of a non-ASCII character. The latter is decoded so that `find` can match
# it.
_ESCAPES = re.compile(rb"\\(?:\\|u(?!00[0-7])....(?:\\u[dD][c-fC-F]..)?)")


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    """Yield a text file's sections. If no text encoding fits, try to read the file as a picture."""
    encoding, label = source.encoding, ""
    if encoding is None:
        encoding = media.guess_encoding(_telling_bytes(source))
        if encoding is None:
            from . import pictures

            yield from pictures.sections_of(source, kind)
            return
        source.stream.seek(0)
        label = "" if encoding.startswith("utf") else f"read as {encoding}, a guess that `encoding` can correct"
    try:
        start = source.head.decode(encoding, "replace")
        reader = io.TextIOWrapper(source.stream, encoding, errors="replace", newline="")
    except LookupError:
        raise Unreadable(
            f"cannot be read as {encoding[:40]!r}. Give a name such as utf-8, cp1252 or shift_jis."
        ) from None
    if encoding.startswith("utf-8") and start.lstrip().startswith(("{", "[")) and (sections := _as_json(source)):
        yield Section("JSON, a record to a line")
        yield from sections
        return
    is_table = source.name.lower().endswith((".csv", ".tsv", ".tab"))
    heading = start.partition("\n")[0].rstrip("\r") if is_table else ""
    yield Section(label, iter(lambda: reader.read(_READ_SIZE), ""), heading=heading, has_lines=True)


def _telling_bytes(source: Source) -> bytes:
    """Return a sample of the file to guess its encoding from.

    Only non-ASCII bytes can show an encoding. So if the file starts as ASCII, the sample adds the non-ASCII lines of
    the first block that has any.
    """
    head = source.head
    if not head.isascii() or b"\0" in head:
        return source.stream.read(_READ_SIZE)
    blocks = iter(lambda: source.stream.read(_READ_SIZE) + source.stream.readline(HEAD_BYTES), b"")
    block = next((block for block in itertools.islice(blocks, _MAX_SAMPLED_BLOCKS) if not block.isascii()), b"")
    return head + b"".join(line for line in block.splitlines(keepends=True) if not line.isascii())


def _as_json(source: Source) -> Iterator[Section] | None:
    """Return the file as sections of JSON, or None if it fits one page or is not a single JSON value."""
    content = source.stream.read(_MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8)
    source.stream.seek(0)
    compact = compact_json(content) if len(content) > PAGE_BYTES else None
    return None if compact is None else json_sections(compact)


def compact_json(content: bytes | memoryview) -> bytes | None:
    """Return JSON with no spaces or needless escapes, or None if it is not valid JSON. Numbers keep their digits."""
    import msgspec

    try:
        compact = msgspec.json.format(content, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return None
    return _ESCAPES.sub(lambda found: _unescaped(found[0]), compact) if b"\\" in compact else compact


@functools.cache
def _unescaped(escape: bytes) -> bytes:
    return escape if escape == b"\\\\" else str(json.loads(b'"%s"' % escape)).encode(errors="backslashreplace")


def json_sections(
    source: bytes, before: str = "", after: str = "", path: str = "", depth: int = 0
) -> Iterator[Section]:
    """Yield compact JSON as sections, with one record on each line.

    When this recurses, `before` is the value's key, `after` is its trailing comma, and `path` names the value in the
    outline.
    """
    import msgspec

    is_list = source.startswith(b"[")
    if len(source) <= _RECORD_BYTES or not source.startswith((b"[", b"{")):
        yield Section(text=[f"{before}{source.decode(errors='replace')}{after}\n"], title=path)
        return
    members = [] if is_list else list(msgspec.json.decode(source, type=dict[str, msgspec.Raw]).items())
    items = msgspec.json.decode(source, type=list[msgspec.Raw]) if is_list else []
    title = f"{path or 'The list'} ({len(items):,} items)" if is_list and depth < _MAX_OUTLINE_DEPTH else path
    opening, closing = "[]" if is_list else "{}"
    yield Section(text=[f"{before}{opening}\n"], title=title)
    if is_list and max(map(len, items)) <= PAGE_BYTES:  # Fast path for the usual list of records.
        yield Section(text=_lines_of(items), title=title)
        items = []
    for index, item in enumerate(items, 1):
        yield from json_sections(bytes(item), "", "," * (index < len(items)), title, _MAX_OUTLINE_DEPTH)
    for index, (key, item) in enumerate(members, 1):
        is_listed = depth == 0 or (depth < _MAX_OUTLINE_DEPTH and len(item) > _RECORD_BYTES)
        inner_path = f"{path}.{key}".removeprefix(".") if is_listed else path
        spelled = json.dumps(key, ensure_ascii=False)
        yield from json_sections(bytes(item), f"{spelled}:", "," * (index < len(members)), inner_path, depth + 1)
    yield Section(text=[f"{closing}{after}\n"])


def _lines_of(items: list[Any]) -> Iterator[str]:
    """Yield a list's raw JSON items in batches, with one item on each line and commas between them."""
    for start in range(0, len(items), _BATCH_ITEMS):
        ending = ",\n" if start + _BATCH_ITEMS < len(items) else "\n"
        yield b",\n".join(items[start : start + _BATCH_ITEMS]).decode(errors="replace") + ending
