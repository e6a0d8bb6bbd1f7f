"""Splits a file's text into pages that are small enough for no client to truncate. No I/O.

A parser yields `Section`s, and `paginate` turns them into `Page`s. No text is lost or repeated.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple, NotRequired, TypedDict

from .limits import PAGE_LINES

_HEADING_CHARACTERS = 500
_TITLE_CHARACTERS = 100


class Unreadable(Exception):
    """The file cannot be read. The message completes the sentence "The file ...", as in "is damaged or incomplete"."""


class Section(NamedTuple):
    """A part of a file, such as a PDF's page, a worksheet or a chapter."""

    # A section with a label, even "", starts a new page, whose first line shows that label. One with None continues the
    # current page.
    label: str | None = None
    # The text, in pieces of any size, so that a long file need not be in memory.
    text: Iterable[str] = ()
    # The section's index among the file's pictures or PDF pages. A section with no text is shown as that picture.
    picture: int | None = None
    # Names the section in the outline and in search results.
    title: str = ""
    # A table's headings, which each of its later pages repeats.
    heading: str = ""
    # Whether the text has the file's own lines, so that line numbers are meaningful.
    has_lines: bool = False


class Page(TypedDict):
    """One page, as the child sends it to the bridge. A page without `text` is shown as a picture."""

    label: str
    text: NotRequired[str]
    picture: NotRequired[int]
    # The sections on this page, each as its offset in `text`, its title and its heading. A section that began on an
    # earlier page has the offset -1.
    sections: list[tuple[int, str, str]]
    first_line: NotRequired[int]


def paginate(sections: Iterable[Section], page_bytes: int) -> Iterator[Page]:
    """Yield the pages of these sections, always at least one. Their texts, joined, are exactly the sections' texts."""
    cutter = _Cutter(page_bytes)
    for section in sections:
        if section.label is not None:
            yield from cutter.pages(keep=0)
        if section.picture is not None and not section.text:
            cutter.has_pages = True
            yield Page(label=section.label or "", picture=section.picture, sections=[(0, section.title, "")])
            continue
        cutter.begin(section)
        for piece in section.text:
            cutter.pending += piece.encode(errors="replace")
            yield from cutter.pages(keep=page_bytes)
    yield from cutter.pages(keep=0)
    if not cutter.has_pages:
        yield Page(label="", text="[It holds no text.]", sections=[])


class _Cutter:
    """Buffers the sections' text as UTF-8 in `pending`, and cuts pages off the front of that buffer."""

    def __init__(self, page_bytes: int) -> None:
        self.pending = bytearray()
        self.has_pages = False
        self._page_bytes = page_bytes
        self._taken = 0
        self._line = 1
        # The last section with a label, and each section that is still pending, by its offset in the whole text.
        self._labelled = Section()
        self._starts: collections.deque[tuple[int, Section]] = collections.deque()

    def begin(self, section: Section) -> None:
        """Record that a section starts at the current end of the buffer."""
        self._labelled = section if section.label is not None else self._labelled
        self._starts.append((self._taken + len(self.pending), section))

    def pages(self, keep: int) -> Iterator[Page]:
        """Yield pages until no more than `keep` bytes are pending."""
        while len(self.pending) > keep:
            while len(self._starts) > 1 and self._starts[1][0] <= self._taken:
                self._starts.popleft()
            text = _take_page(self.pending, self._page_bytes)
            source = text.encode()
            page = Page(label=self._labelled.label or "", text=text, sections=[])
            for start, section in self._starts:
                if start < self._taken + len(source):
                    offset = len(source[: start - self._taken].decode()) if start >= self._taken else -1
                    page["sections"].append(
                        (offset, section.title[:_TITLE_CHARACTERS], section.heading[:_HEADING_CHARACTERS])
                    )
            if self._labelled.picture is not None:
                page["picture"] = self._labelled.picture
            if self._labelled.has_lines:
                page["first_line"], self._line = self._line, self._line + text.count("\n")
            self._taken, self.has_pages = self._taken + len(source), True
            yield page


def _take_page(pending: bytearray, page_bytes: int) -> str:
    """Remove one page from the front of `pending`, and return its text.

    A full page ends at a line break if there is one in its second half, and otherwise at a character boundary. No page
    has more than `PAGE_LINES` line breaks.
    """
    page = pending[:page_bytes]
    if len(pending) > page_bytes:
        line_end = page.rfind(b"\n", page_bytes // 2)
        if line_end >= 0:
            del page[line_end + 1 :]
    if page.count(b"\n") > PAGE_LINES:
        rest = page.split(b"\n", PAGE_LINES)[-1]
        del page[len(page) - len(rest) :]
    text = page.decode(errors="ignore")
    del pending[: len(text.encode())]
    return text
