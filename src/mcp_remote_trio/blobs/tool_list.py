"""Reads and edits the `tools` of a listing (a `tools/list` result), whether or not they have been parsed.

In a long listing, `tools` is an `UnparsedTools`, and a tool is parsed only if a layer may change it. The functions
here take either form, and never mutate a listing. A layer picks the tools that it may change in two cheap ways:

- by the tool's *head*, which is the tool without its parameters' schemas;
- by *signs*, which are lower-case words to search for in the tool's JSON source.
"""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Required, Self, TypedDict

from ..errors import BridgeError, MessageError
from ..protocol.messages import Json, JsonObject, as_list, as_object
from .codec import decode, encode
from .unparsed import Verbatim

if TYPE_CHECKING:
    from msgspec import Raw

# Returns the tool as it is to be listed, or None to leave it out.
Change = Callable[[JsonObject], JsonObject | None]

# Tools are handled this many at a time. A batch fits in the processor's cache, and holds up no other thread for long.
_BATCH = 200
# An escape that starts like this could hide a letter of a sign, so a tool that contains one counts as a match.
_ASCII_ESCAPE = "\\u00"


class _Annotations(TypedDict, total=False):
    title: str
    readOnlyHint: bool
    destructiveHint: bool
    idempotentHint: bool
    openWorldHint: bool


class _AnyObject(TypedDict):
    """Accepts any JSON object. It declares no keys, so msgspec skips the contents."""


class _InputSchema(TypedDict, total=False):
    type: Required[Literal["object"]]
    properties: dict[str, _AnyObject]
    required: list[str]


class _Head(TypedDict, total=False):
    """A tool without its parameters' schemas, which are the bulk. A listing that does not fit this is parsed whole."""

    name: Required[str]
    title: str
    description: str
    inputSchema: Required[_InputSchema]
    outputSchema: Any
    annotations: _Annotations
    execution: dict[str, Any]
    icons: list[Any]
    _meta: dict[str, Any]


class _Index:
    """The JSON source and the head of each tool in a listing, as it arrived. A tool's number is its position."""

    def __init__(self, source: "Raw") -> None:
        import msgspec  # Most bridges never see a listing this long.

        self.sources = msgspec.json.decode(source, type=list[msgspec.Raw])
        self.heads: list[Any] = msgspec.json.decode(source, type=list[_Head])

    def mentioning(self, signs: Sequence[str]) -> Iterator[int]:
        """Yield the number of each tool whose source may contain one of `signs`, in any case. Numbers can repeat."""
        for first in range(0, len(self.sources), _BATCH):
            batch = self.sources[first : first + _BATCH]
            text = b"".join(batch).lower()
            starts = list(itertools.accumulate(map(len, batch), initial=0))
            for sign in (*signs, _ASCII_ESCAPE):
                # CPython searches backwards twice as fast, for short words in text like this.
                end = len(text)
                while (position := text.rfind(sign.encode(), 0, end)) >= 0:
                    number = bisect.bisect(starts, position) - 1
                    yield first + number
                    end = starts[number]


class UnparsedTools(Verbatim):
    """A list of tools that is kept as JSON source, with the edits made so far. Each edit returns a new object."""

    def __init__(self, index: _Index, changed: dict[int, JsonObject | None], added: list[JsonObject]) -> None:
        self._index = index
        # The replacement for each changed tool, by its number in the index. None means that the tool is removed.
        self._changed = changed
        self._added = added

    @classmethod
    def of(cls, source: "Raw") -> Self:
        """Index the source of a tool list. Raise `msgspec.DecodeError` unless every tool fits `_Head`."""
        return cls(_Index(source), {}, [])

    def pieces(self) -> Iterator[bytes]:
        entries: list[Raw | bytes] = list(self._index.sources)
        for number, tool in sorted(self._changed.items(), reverse=True):
            entries[number : number + 1] = [] if tool is None else [_source_of(tool)]
        entries += map(_source_of, self._added)
        yield b"["
        for first in range(0, len(entries), _BATCH):
            if first:
                yield b","
            yield b",".join(entries[first : first + _BATCH])
        yield b"]"

    def rewritten(self, change: Change, concerns: Callable[[JsonObject], object], signs: Sequence[str]) -> Self:
        """Apply `change` to the tools that `concerns` or `signs` pick, and to those already changed or added.

        The index describes a tool only as it arrived, so it cannot rule out one that has been edited since.
        """
        numbers = set(itertools.compress(itertools.count(), map(concerns, self._index.heads)))
        if signs:
            numbers.update(self._index.mentioning(signs))
        changed = {}
        for number in sorted(numbers | self._changed.keys()):
            tool = self._changed[number] if number in self._changed else parse_tool(self._index.sources[number])
            changed[number] = None if tool is None else change(tool)
        added = [tool for tool in map(change, self._added) if tool is not None]
        return type(self)(self._index, changed, added)

    def with_added(self, tools: list[JsonObject]) -> Self:
        return type(self)(self._index, self._changed, self._added + tools)

    def named(self) -> Iterator[tuple[Json, "JsonObject | Raw"]]:
        """Yield the name and the entry of each tool that is still listed. See `named_tools`."""
        for number, (head, source) in enumerate(zip(self._index.heads, self._index.sources, strict=True)):
            tool = self._changed.get(number, source)
            if tool is not None:
                yield head.get("name"), tool
        for tool in self._added:
            yield tool.get("name"), tool


def _source_of(tool: JsonObject) -> bytes:
    return encode(tool).whole()


def _no_tool(head: JsonObject) -> bool:
    return False


def has_tools(listing: Json) -> bool:
    return isinstance(as_object(listing).get("tools"), (list, UnparsedTools))


def rewrite_tools(
    listing: Json, change: Change, *, concerns: Callable[[JsonObject], object] = _no_tool, signs: Sequence[str] = ()
) -> Json:
    """Return the listing with `change` applied to its tools.

    In an unparsed listing, `change` may see only the tools whose head `concerns` accepts, or whose source contains
    one of the `signs`. In a parsed listing it sees them all. So `change` must leave any other tool as it is.
    """
    if not has_tools(listing):
        return listing
    tools = listing["tools"]
    if isinstance(tools, UnparsedTools):
        return listing | {"tools": tools.rewritten(change, concerns, signs)}
    changed = (change(tool) for tool in tools if isinstance(tool, dict))
    return listing | {"tools": [tool for tool in changed if tool is not None]}


def with_tool_added(listing: JsonObject, tool: JsonObject) -> JsonObject:
    tools = listing["tools"]
    return listing | {"tools": tools.with_added([tool]) if isinstance(tools, UnparsedTools) else [*tools, tool]}


def joined_tools(pages: list[JsonObject]) -> Json:
    """Return the tools of these pages as one list. Only the first page may be unparsed."""
    first, later = pages[0]["tools"], [tool for page in pages[1:] for tool in as_list(page.get("tools"))]
    return (
        first.with_added([tool for tool in later if isinstance(tool, dict)])
        if isinstance(first, UnparsedTools)
        else first + later
    )


def named_tools(listing: Json) -> Iterator[tuple[Json, Json]]:
    """Yield each tool's name and its entry, which is a dict or JSON source. `parse_tool` takes either."""
    tools = as_object(listing).get("tools")
    if isinstance(tools, UnparsedTools):
        return tools.named()
    return ((tool.get("name"), tool) for tool in as_list(tools) if isinstance(tool, dict))


def detached_entry(entry: Json) -> Json:
    """Return an entry that can be cached without keeping its whole listing in memory.

    An unparsed entry is a view into the listing's bytes, so it is copied.
    """
    return entry if isinstance(entry, dict) else bytes(entry)


def parse_tool(entry: Json) -> JsonObject:
    """Return the tool for an entry from `named_tools`, parsing it if need be."""
    if isinstance(entry, dict):
        return entry
    try:
        return as_object(decode(bytes(entry)))
    except MessageError as error:
        raise BridgeError(f"The gateway's description of a tool {error}.") from None
