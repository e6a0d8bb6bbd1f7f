"""Finds words in a file's pages, for the reader's `find`. No I/O."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator

from .pages import Page

MATCHES_PER_PAGE = 10
MAX_CHARACTERS = 300
_BEFORE, _AFTER = 150, 250
# A match on a line up to this long is shown with all of that line, which is a row or a record.
_WHOLE_LINE = 1000
# So much of the pages on either side is searched too, since a sentence may run over.
_OVERLAP = 400


def matches_of(phrase: str, pages: Callable[[], Iterable[Page]], wanted: range) -> tuple[int, list[str], bool]:
    """Return how many matches there are, those with the `wanted` indexes, and whether the words stand in that order."""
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
    """A word may be hyphenated at the end of a line."""
    return r"(?:-\n)?".join(map(re.escape, word)).replace(r"\-(?:-\n)?", r"\-\n?")


def _matches(words: list[str], is_phrase: bool, pages: Iterable[Page]) -> Iterator[Callable[[], str]]:
    """Yield, for each match, a function that describes it. Without `is_phrase`, the words only have to be near."""
    longest = max(words, key=len)
    # Between words there may be a line break, the end of a cell or a mark.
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
    """Return the lines of a match. Those of prose are short, so they come with their neighbours."""
    line_start, line_end = text.rfind("\n", 0, start) + 1, (text + "\n").find("\n", end)
    line = text[line_start:line_end]
    if len(line) > _WHOLE_LINE:
        return max(line_start, start - _BEFORE), min(line_end, end + _AFTER)
    if re.match(r"\d+,|[{\[]", line):
        return line_start, line_end
    return min(line_start, max(0, start - _BEFORE)), max(line_end, end + _AFTER)


def _describe(number: int, page: Page, offset: int, surroundings: str) -> str:
    _, title, heading = next((section for section in reversed(page["sections"]) if section[0] <= offset), (0, "", ""))
    place = [f"page {number}", page["label"] if "picture" in page else "", title.partition(" (")[0]]
    if "first_line" in page:
        place.append(f"line {page['first_line'] + page['text'].count(chr(10), 0, offset)}")
    return "\n".join(
        filter(None, [f"--- {', '.join(filter(None, place))}", heading.rpartition("\n")[2], surroundings.strip()])
    )
