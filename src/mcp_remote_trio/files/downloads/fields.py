"""Breaks a tool's result into the pieces that `embedded`, `links` and `chunks` examine.

An `Output` is what one call returned, a `Field` is one string in an output, and `NearbyKeys` reads the keys beside
that string, such as `name` and `size`.

A result usually holds its payload twice: as JSON in a text block, and as `structuredContent`. Each copy gives an
`Output`. A dispatcher (a tool that runs other tools by name) may wrap the output in an envelope, and a batch has one
output for each call.
"""

import functools
import posixpath
import re
from collections.abc import Iterator

import attrs

from ...blobs.places import InnerJson, Place, depth_of, inner_json, looks_like_json
from ...blobs.text import SpanPlaceholders, Text, length_of
from ...common.text import cache_by_name, normalized_key, regex, words
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text
from ...tools.dispatchers import ToolCall
from ...tools.rules import ANY, JsonPath, is_at
from .base64_runs import with_prose_in_memory
from .names import FileInfo
from .words import WORDS, has_any, shows_source

# Base64 shorter than this counts as a file only under a key for content, since ids and digests are base64 too.
MIN_RUN_CHARACTERS = 256

# The keys under which a dispatcher may put an inner tool's text.
_ENVELOPE_KEYS = ("output", "result", "data")
_BATCH_KEYS = ("results", "responses", "outputs")
_JSON_FILE = regex(r"[^/\\]+\.(\w*json\w*|ipynb|gltf|excalidraw|har|map|webmanifest)\Z", re.I)
_LONGEST_NAME = 300
_LONGEST_WORD = 16
_CONTAINERS = (dict, list)
_NO_SPANS = SpanPlaceholders()


@attrs.frozen(eq=False)
class Output:
    """One copy of what one call returned."""

    call: ToolCall
    # The keys and indexes that lead to `value` from the top of the result.
    place: Place
    value: Json
    # The `id()` of each nested value that is an `Output` of its own, and so gives this output no fields.
    inner_outputs: frozenset[int] = frozenset()

    def objects(self) -> Iterator[tuple[Place, JsonObject]]:
        """Yield each object that may be the tool's own payload, with its place, outermost first.

        Nested objects are yielded only behind a dispatcher, which may have wrapped the payload.
        """
        waiting = [(self.place, self.value)]
        for place, value in waiting:
            if isinstance(value, dict):
                yield place, value
                if self.call.via is not None:
                    waiting += [((*place, key), item) for key, item in value.items() if isinstance(item, dict)]


@attrs.define(eq=False)
class Field:
    """One string in an output, with its place and its surroundings."""

    call: ToolCall
    place: Place
    # The keys that lead to the string from the top of its output, with ANY for each list item.
    path: JsonPath
    # The objects that enclose the string, outermost first.
    parents: tuple["NearbyKeys", ...]
    # The string, with a short placeholder for each part that is on disk.
    masked: str
    placeholders: SpanPlaceholders

    @property
    def key(self) -> str:
        """The nearest key above the string, or "" if there is none."""
        return next((step for step in reversed(self.path) if step != ANY), "")

    @property
    def is_in_list(self) -> bool:
        return isinstance(self.place[-1], int)

    @property
    def is_message(self) -> bool:
        """True if the string is all that the tool returned, apart from a dispatcher's envelope."""
        return not self.path or (self.call.via is not None and len(self.path) == 1 and self.key in _ENVELOPE_KEYS)

    @property
    def siblings(self) -> "NearbyKeys":
        """The keys of the object that holds the string. Empty for an item of a list."""
        return self.parents[-1] if self.parents and not self.is_in_list else _NO_SIBLINGS

    def is_at(self, patterns: tuple[JsonPath, ...]) -> bool:
        """Return True if one of a rule's patterns matches this field, with or without a dispatcher's envelope."""
        before_lists = (*self.path, ANY).index(ANY)
        starts = range(before_lists + 1) if self.call.via else (0,)
        return any(is_at(self.path[start:], patterns) for start in starts)

    def text(self, start: int = 0, end: int | None = None) -> Text:
        """Return the real text of `masked[start:end]`, with the parts on disk in place of their placeholders."""
        return self.placeholders.unmask(self.masked[start:end])


def outputs_of(calls: list[ToolCall], result: JsonObject, *, structured_first: bool = False) -> Iterator[Output]:
    """Yield the outputs in each text block and in the structured content. Each is parsed only when it is reached."""
    blocks = enumerate(map(as_object, as_list(result.get("content"))))
    copies: list[tuple[Place, Json]] = [
        (("content", index, "text"), block.get("text")) for index, block in blocks if block.get("type") == "text"
    ]
    structured = result.get("structuredContent")
    if as_object(structured).keys() == {"result"}:  # The Python SDK, FastMCP and Arcade wrap a list or a string so.
        copies.append((("structuredContent", "result"), result["structuredContent"]["result"]))
    elif structured is not None:
        copies.append((("structuredContent",), structured))
    is_batch = calls[0].via is not None and calls[0].via.is_batch
    call = calls[0] if len(calls) == 1 else calls[0].outermost
    for place, value in reversed(copies) if structured_first else copies:
        for output in _outputs_at(place, value, call, calls if is_batch else []):
            if not output.call.rules.returns_text and not _is_a_json_files_own_text(output, structured):
                yield output


def _outputs_at(place: Place, value: Json, call: ToolCall, batch: list[ToolCall]) -> Iterator[Output]:
    """Yield the output at `place`, parsing it if it is JSON text, and then those in its envelope or batch."""
    if step := inner_json(value):
        place, value = (*place, step), step.value
    inner: list[tuple[Place, Json, ToolCall]] = []
    if found := _batch_results(value, place, len(batch)):
        inner = [((*found[0], index), item, batch[index]) for index, item in enumerate(found[1])]
    elif call.via is not None and isinstance(value, dict):
        inner = [((*place, key), value[key], call) for key in _ENVELOPE_KEYS if looks_like_json(value.get(key))]
    yield Output(call, place, value, frozenset(id(item) for _, item, _ in inner))
    for inner_place, item, inner_call in inner:
        yield from _outputs_at(inner_place, item, inner_call, [])


def _batch_results(value: Json, place: Place, count: int) -> tuple[Place, list[Json]] | None:
    """Find the list that has a result for each of a batch's `count` calls, in order. Return its place and the list."""
    if isinstance(value, list):
        return (place, value) if count and len(value) == count else None
    for key, item in as_object(value).items() if count else ():
        if isinstance(item, dict) or key in _BATCH_KEYS:
            if found := _batch_results(item, (*place, key), count):
                return found
    return None


def _is_a_json_files_own_text(output: Output, structured: Json) -> bool:
    """Return True if the output is the text of a JSON file that the call asked for, such as `a.ipynb`.

    Such text is left whole. An output that is a record about the file, or a copy of the structured content, is not
    the file's own text.
    """
    if not isinstance(output.place[-1], InnerJson) or not shows_source(output.call.name):
        return False
    matches = (_JSON_FILE.search(as_text(value)[-_LONGEST_NAME:]) for value in output.call.arguments.values())
    asked_for = next((match[0] for match in matches if match), None)
    if asked_for is None:
        return False
    is_copy = isinstance(structured, dict) and as_object(output.value).keys() == structured.keys()
    is_record = any(as_text(value).endswith(asked_for) for _, found in output.objects() for value in found.values())
    return not is_copy and not is_record


def fields_of(output: Output) -> list[Field]:
    """Return the strings of an output that may be a file, hold one or link to one."""
    if isinstance(output.value, dict | list):
        return list(_fields_in(output.value, output, output.place, (), ()))
    return [_field(output.value, output, output.place, (), ())] if isinstance(output.value, Text) else []


def _fields_in(
    holder: Json, output: Output, place: Place, path: JsonPath, parents: tuple["NearbyKeys", ...]
) -> Iterator[Field]:
    if isinstance(holder, dict):
        parents = (*parents, NearbyKeys(holder))
    takes_all = bool(output.call.rules.returns_bytes)
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        step = key if isinstance(key, str) else ANY
        if isinstance(value, Text):
            if (takes_all or _may_matter(step, value, len(holder) > 1)) and id(value) not in output.inner_outputs:
                yield _field(value, output, (*place, key), (*path, step), parents)
        elif isinstance(value, _CONTAINERS) and id(value) not in output.inner_outputs:
            yield from _fields_in(value, output, (*place, key), (*path, step), parents)


def _field(value: Text, output: Output, place: Place, path: JsonPath, parents: tuple["NearbyKeys", ...]) -> Field:
    placeholders = _NO_SPANS
    if not isinstance(value, str):
        placeholders = SpanPlaceholders()
        value = placeholders.mask(with_prose_in_memory(value, depth_of(place)))
    return Field(output.call, place, path, parents, value, placeholders)


def _may_matter(key: str, value: Text, has_neighbours: bool) -> bool:
    """Return False if the string can be neither a file nor a link.

    This quick test spares the slower rules the short strings that most results are made of.
    """
    if not isinstance(value, str) or len(value) >= MIN_RUN_CHARACTERS or value.startswith(("http", "data:", "/")):
        return True
    # A short word is a file only if its key or a neighbouring key says so.
    may_be_declared = has_neighbours or len(value) >= _LONGEST_WORD or "64" in key
    return (is_content_key(key) and " " not in value and may_be_declared) or (key in _ENVELOPE_KEYS and "://" in value)


@cache_by_name
def is_content_key(key: str) -> bool:
    """Return True for a key such as `content`, `fileBytes` or `base64_image`, and not for `file_name`."""
    key_words = words(key)
    return has_any("carrier", key_words[-1:]) or has_any("base64", key_words)


class NearbyKeys:
    """Reads what the keys of one object say about a file in it: its name, type, size, encoding and offset.

    A `list_name` parameter names a list of keys in `words.toml`, such as "size_keys".
    """

    def __init__(self, holder: JsonObject) -> None:
        self.holder = holder

    @functools.cached_property
    def values(self) -> JsonObject:
        """The object's members, by normalized key, so that `file_name` and `fileName` are both `filename`.

        If the object has no name, type or size of its own, a member such as `info` may describe the file. The keys of
        the first member that has a media type are then included.
        """
        own = {normalized_key(key): value for key, value in self.holder.items()}
        if not any(has_any(keys, own) for keys in ("name_keys", "type_keys", "size_keys")):
            for member in own.values():
                inner = {normalized_key(key): value for key, value in as_object(member).items()}
                if has_any("type_keys", inner):
                    return inner | own
        return own

    def info(self, key: str = "") -> FileInfo:
        """Return the name and media type of the file under `key`.

        A key about the same subject wins: `pdf_name` goes with `pdf_base64`. A plain `name` may be that of the
        document that the file was made from, so `report.docx` beside `pdf_base64` gives `report.pdf`.
        """
        subject = subject_of(key)
        name, media_type = self.text("name_keys"), self.text("type_keys")
        if subject in WORDS["rendering"] and not (name or "").lower().endswith(f".{subject}"):
            media_type = None
            if name:
                name = posixpath.splitext(name)[0] + ("-" if subject in WORDS["incidental"] else ".") + subject
        return FileInfo(self.text("name_keys", subject) or name, self.text("type_keys", subject) or media_type)

    def encoding_of(self, key: str) -> str:
        """Return the encoding that the object states for the value under `key`, or "".

        A stated encoding applies to one value only: the one under `content_key`.
        """
        stated = "base64" if self.values.get("isbase64") is True else (self.text("encoding_keys") or "").lower()
        return stated if stated and key == self.content_key else ""

    @functools.cached_property
    def content_key(self) -> str | None:
        """The key of the string that is likeliest to be the content: the longest, preferring keys like `content`."""
        lengths = {key: length_of(value) for key, value in self.holder.items() if isinstance(value, Text)}
        candidates = [key for key, length in lengths.items() if length >= MIN_RUN_CHARACTERS or is_content_key(key)]
        return max(candidates, key=lambda key: (is_content_key(key), lengths[key]), default=None)

    @property
    def total_size(self) -> int | None:
        return next(iter(self.numbers("total_keys", "size_keys")), None)

    @property
    def offset(self) -> int | None:
        return next(iter(self.numbers("offset_keys")), None)

    def flags(self, list_name: str) -> list[bool]:
        """Return the booleans under the listed keys."""
        return [self.values[key] for key in WORDS[list_name] if isinstance(self.values.get(key), bool)]

    def text(self, list_name: str, prefix: str = "") -> str | None:
        """Return the first non-empty string under one of the listed keys, each with `prefix` in front."""
        return next(filter(None, (as_text(self.values.get(prefix + key)) for key in WORDS[list_name])), None)

    def numbers(self, *list_names: str) -> list[int]:
        """Return the whole numbers under the listed keys, in the order of the lists."""
        found = (whole_number(self.values.get(key)) for name in list_names for key in WORDS[name])
        return [number for number in found if number is not None]


_NO_SIBLINGS = NearbyKeys({})


def subject_of(key: str) -> str:
    """Return what a key is about: `pdf`, for `pdf_base64`."""
    return next((word for word in words(key) if word not in WORDS["base64"]), "")


def whole_number(value: Json) -> int | None:
    """Return the value as a non-negative integer, or None. Digits count too: Google's APIs send sizes as strings."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 19:
        return int(value)
    return value if type(value) is int and value >= 0 else None
