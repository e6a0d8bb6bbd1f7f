"""Parts of a large result that are kept as the bytes that arrived, instead of being parsed.

Writing them back costs nothing and changes no digit. `skim` makes them, and only for a request that `is_relayed`.
msgspec is imported where it is used, since most bridges see no such result.
"""

import abc
from collections.abc import Iterator

from ..common.text import regex

# The most that is worked on in one step, so that no copy is large and other threads get their turn.
WINDOW_BYTES = 64 * 1024
# A string can be cut after a space or a comma, since neither is ever part of an escape or of a multi-byte character.
_SAFE_CUT = regex(rb"[ ,]")


class Verbatim(abc.ABC):
    """A JSON value that `codec.encode` copies to its output as is. It must be valid UTF-8 with no line break."""

    @abc.abstractmethod
    def pieces(self) -> Iterator[bytes | memoryview]:
        """Yield the value's JSON source, in order."""


class Unparsed(Verbatim):
    """The JSON source of one string or object, as a view into the message that it came in."""

    def __init__(self, source: memoryview) -> None:
        self.source = source

    def pieces(self) -> Iterator[memoryview]:
        yield self.source


def slices_of(source: bytes | memoryview, size: int) -> Iterator[bytes]:
    for start in range(0, len(source), size):
        yield bytes(source[start : start + size])


def pieces_of_string(source: bytes | memoryview) -> Iterator[str]:
    """Decode a JSON string that `skim` has validated, and yield its text about `WINDOW_BYTES` at a time."""
    import msgspec

    start, end = 1, len(source) - 1
    while start < end:
        cut = _SAFE_CUT.search(source, start + WINDOW_BYTES, end)
        stop = cut.end() if cut else end
        yield msgspec.json.decode(b'"%s"' % source[start:stop], type=str)
        start = stop
