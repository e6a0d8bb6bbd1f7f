"""Helpers for comparing names, and for formatting text that people read. No I/O."""

import re
from collections.abc import Callable, Iterable
from typing import AnyStr, TypeVar, cast

MIB = 2**20
# In characters. A longer string is never treated as a path.
LONGEST_PATH = 4096

T = TypeVar("T")


class _LazyPattern:
    """Stands in for an `re.Pattern`. It compiles the pattern on first use, and caches each attribute that is read."""

    def __init__(self, source: str | bytes, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, getattr(re.compile(self.pattern, self._flags), name))
        return getattr(self, name)


def regex(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Return a pattern that is compiled on first use. Compiling them all at import would slow startup by a tenth."""
    return cast(re.Pattern[AnyStr], _LazyPattern(source, flags))


_WORD = regex(r"[A-Z]?[a-z]+[0-9]*|[A-Z]+[0-9]*(?![a-z])|[0-9]+")
_VERSION = regex(r"(?<=.)@[\w.+-]*\s*\Z")
# Controls other than tab and newline, bidirectional overrides, and lone surrogates.
UNPRINTABLE = regex("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _NameCache(dict[str, T]):
    """Caches a function's result for each name, and empties itself when it is full.

    The limit is on the total length of the names, not their number: a result's keys may be whole paragraphs.
    """

    _MAX_CHARACTERS = 150_000
    # What an entry costs beyond its name.
    _ENTRY_CHARACTERS = 20

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function
        self._characters = 0

    def __missing__(self, name: str) -> T:
        if self._characters > self._MAX_CHARACTERS:
            self.clear()
            self._characters = 0
        self._characters += len(name) + self._ENTRY_CHARACTERS
        value = self[name] = self._function(name)
        return value


def cache_by_name(function: Callable[[str], T]) -> Callable[[str], T]:
    """Decorate a function of one JSON key with a cache, since a table repeats its keys in every row."""
    return _NameCache(function).__getitem__


@cache_by_name
def words(name: str) -> tuple[str, ...]:
    """Split a snake, kebab or camel case name into lower-case words."""
    return tuple(word.lower() for word in _WORD.findall(name))


@cache_by_name
def normalized_key(name: str) -> str:
    """Return a key in lower case and without separators: `file_name` and `fileName` both give `filename`."""
    return "".join(words(name))


def canonical_name(tool: str) -> str:
    """Return the form of a tool's name to use in comparisons.

    Arcade lists `Toolkit_Tool`, and also accepts `Toolkit.Tool@1.2.3`. Both give `toolkit_tool`.
    """
    if "@" in tool:
        tool = _VERSION.sub("", tool)
    return tool.strip().replace(".", "_").casefold()


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean a, b?", with up to three `known` names that are like `name`. Return "" if none is."""
    import difflib

    by_case = {item.lower(): item for item in known}
    containing = [key for key in by_case if name.lower() in key]
    close = containing[:3] or difflib.get_close_matches(name.lower(), by_case, n=3, cutoff=0.5)
    return f" Did you mean {', '.join(excerpt(by_case[key]) for key in close)}?" if close else ""


def word_set(spaced: str) -> frozenset[str]:
    """Return the set of the words in a string, as a compact way to write a constant."""
    return frozenset(spaced.split())


def printable(text: str) -> str:
    r"""Escape the characters that a terminal would act on. For example, ESC becomes the four characters `\x1b`."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def excerpt(text: object, limit: int = 200) -> str:
    """Return untrusted text as one printable line, truncated to `limit` characters."""
    line = printable(" ".join(str(text)[: limit * 4].split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def human_size(size: float) -> str:
    """Format a number of bytes for people: 1536 gives "1.5 KiB"."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size:.0f} bytes"


def over_limit(size: int, limit: int) -> str:
    """Return a phrase such as "26 MiB, over the limit of 25 MiB". Sizes that would round alike are given in bytes."""
    if human_size(size) == human_size(limit):
        return f"{size:,} bytes, over the limit of {human_size(limit)} ({limit:,} bytes)"
    return f"{human_size(size)}, over the limit of {human_size(limit)}"
