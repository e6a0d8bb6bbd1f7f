"""Parts of a large result that are kept as the bytes that came.

Writing them back costs nothing and changes no digit. `skim` makes them, and only for a request
that `is_relayed`. msgspec is imported where it is used, since most bridges see no such result.
"""

import abc
from collections.abc import Iterator

from ..common.text import regex

# The most that is worked on in one step, so that no copy is large and other threads get their turn.
WINDOW_BYTES = 64 * 1024
# Neither is ever part of an escape or of another character.
_SAFE_CUT = regex(rb"[ ,]")


class Verbatim(abc.ABC):
    """A JSON value that is written as it stands. It is valid UTF-8, and fit to stand on one line."""

    @abc.abstractmethod
    def pieces(self) -> Iterator[bytes | memoryview]: ...


class Unparsed(Verbatim):
    """A string or an object."""

    def __init__(self, source: memoryview) -> None:
        self.source = source

    def pieces(self) -> Iterator[memoryview]:
        yield self.source


def slices_of(source: bytes | memoryview, size: int) -> Iterator[bytes]:
    for start in range(0, len(source), size):
        yield bytes(source[start : start + size])


def pieces_of_string(source: bytes | memoryview) -> Iterator[str]:
    """The text of a JSON string that `skim` has checked."""
    import msgspec

    start, end = 1, len(source) - 1
    while start < end:
        cut = _SAFE_CUT.search(source, start + WINDOW_BYTES, end)
        stop = cut.end() if cut else end
        yield msgspec.json.decode(b'"%s"' % source[start:stop], type=str)
        start = stop
