"""Lays a PDF page's text out so that a table's columns can be told apart.

A PDF has no tables, only words at positions. PDFium gives them in lines with one space between words, so an amount
under Debit reads the same as one under Credit. Here a wide gap ends a cell, and cells that lie above one another
share a column.
"""

import ctypes
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

# As a share of the text's height. Justified prose has narrower gaps.
_GAP_BETWEEN_CELLS = 0.9
_WIDEST_PADDING = 30
# PDFium gives one of these in place of a hyphen that ends a line.
_LINE_END_HYPHEN = re.compile("[\x02\ufffe]")
_SPLIT_WORD = re.compile(r"\b(\w++)[\x02\ufffe]\n(\w++)(\S*+)[ \n]?")
_WORD = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


class _Cell(NamedTuple):
    left: float
    right: float
    bottom: float
    text: str


Line = list[_Cell]
# Left, bottom, right and top.
Box = tuple[float, float, float, float]
# A box as the reader sees it, on a page that is shown turned by so many degrees.
_TURNS: dict[int, Callable[..., Box]] = {
    0: lambda left, bottom, right, top: (left, bottom, right, top),
    90: lambda left, bottom, right, top: (bottom, -right, top, -left),
    180: lambda left, bottom, right, top: (-right, -top, -left, -bottom),
    270: lambda left, bottom, right, top: (-top, left, -bottom, right),
}


def laid_out(text_page: Any, page_box: Box, rotation: int) -> str:
    lines = _in_rows(list(_lines_of(text_page, _TURNS[rotation](*page_box), _TURNS[rotation])))
    text = "\n".join(row for block in _blocks(lines) for row in _as_table(block))
    # PDFium gives a character beyond U+FFFF as its two surrogates.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = text.translate(_LIGATURES)

    def joined(found: re.Match[str]) -> str:
        """Join a word that was split at a line's end. It keeps its hyphen if the page also has it so elsewhere."""
        start, end, rest = found.groups()
        is_compound = not (start.isalpha() and end.islower()) or f"{start}-{end}" in text
        return f"{start}{'-' * is_compound}{end}{rest}\n"

    return _LINE_END_HYPHEN.sub("-", _SPLIT_WORD.sub(joined, text) if _LINE_END_HYPHEN.search(text) else text)


def _lines_of(text_page: Any, page_box: Box, turned: Callable[..., Box]) -> Iterator[Line]:
    """Yield the lines in PDFium's order, without the words that were cropped away."""
    count, handle = text_page.count_chars(), text_page.raw
    text = text_page.get_text_range() if count else ""
    if len(text) != count:  # The indexes would be out of step.
        text = "".join(chr(raw.FPDFText_GetUnicode(handle, index)) for index in range(count))
    rectangle = raw.FS_RECTF()
    reference, page_left, page_bottom, page_right, page_top = ctypes.byref(rectangle), *page_box

    def box_of(index: int) -> Box:
        raw.FPDFText_GetLooseCharBox(handle, index, reference)
        return turned(rectangle.left, rectangle.bottom, rectangle.right, rectangle.top)

    for found_line in re.finditer(r"[^\r\n\x02\ufffe]+[\x02\ufffe]?", text):
        line: Line = []
        for word in _WORD.finditer(text, *found_line.span()):
            (start, end), spelled = word.span(), word[0]
            (left, bottom, first_right, top), (last_left, last_bottom, right, _) = box_of(start), box_of(end - 1)
            is_beside_page = max(right, first_right) < page_left or min(left, last_left) > page_right
            if is_beside_page or bottom > page_top or top < page_bottom:
                continue
            raised = bottom + (top - bottom) / 4
            if last_bottom > raised and right > first_right and spelled[-1].isdigit():  # It ends in a superscript.
                split = next(index for index in range(start, end) if box_of(index)[1] > raised) - start
                spelled = f"{spelled[:split]}^{spelled[split:]}"
            if line and left - line[-1].right < _GAP_BETWEEN_CELLS * (top - bottom):
                line[-1] = _Cell(line[-1].left, right, line[-1].bottom, f"{line[-1].text} {spelled}")
            else:
                line.append(_Cell(left, right, bottom, spelled))
        if line:
            yield line


def _in_rows(lines: list[Line]) -> list[Line]:
    """Put a table that was drawn a column at a time into rows. Columns of prose have long lines, and stay."""
    cells = [cell for line in lines for cell in line]
    rows: list[Line] = []
    for cell in sorted(cells, key=lambda cell: -cell.bottom):
        if rows and rows[-1][0].bottom - cell.bottom < 2:
            rows[-1].append(cell)
        else:
            rows.append([cell])
    long_cells = sum(cell.text.count(" ") > 3 for cell in cells)
    return [sorted(row) for row in rows] if long_cells < len(cells) / 3 and len(rows) < len(lines) * 0.7 else lines


def _blocks(lines: list[Line]) -> Iterator[list[Line]]:
    """Split the lines into tables and prose. A line or two of one cell, between rows, are part of the table."""
    is_row = [len(line) > 1 for line in lines]
    is_in_table = [
        any(is_row[max(0, index - 2) : index + 1]) and any(is_row[index : index + 3]) for index in range(len(lines))
    ]
    for _, group in itertools.groupby(zip(is_in_table, lines, strict=True), key=lambda pair: pair[0]):
        yield [line for _, line in group]


def _as_table(lines: list[Line]) -> list[str]:
    if sum(len(line) > 1 for line in lines) < 2:
        return ["  ".join(cell.text for cell in line) for line in lines]
    # The fullest rows come first, so that a cell that spans two columns finds them there, and does not join them.
    columns: list[tuple[float, float]] = []
    for cell in (cell for line in sorted(lines, key=len, reverse=True) for cell in line):
        met = _overlapping(cell, columns)
        if len(met) == 1:
            columns[met[0]] = min(columns[met[0]][0], cell.left), max(columns[met[0]][1], cell.right)
        elif not met:
            columns = sorted([*columns, (cell.left, cell.right)])
    rows = [[""] * len(columns) for _ in lines]
    for row, line in zip(rows, lines, strict=True):
        for cell in line:
            index = _overlapping(cell, columns)[0]
            row[index] = f"{row[index]}  {cell.text}".lstrip()
    rows = _with_headings_over_their_cells(rows, columns)
    widths = [min(_WIDEST_PADDING, max(map(len, column))) for column in zip(*rows, strict=True)]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]


def _with_headings_over_their_cells(rows: list[list[str]], columns: list[tuple[float, float]]) -> list[list[str]]:
    """Join a heading with nothing under it to the nearest cells with no heading, as when only one is aligned right."""
    headings, used = rows[0], [any(cells) for cells in zip(*rows[1:], strict=True)]
    for index in [index for index, heading in enumerate(headings) if heading and not used[index]]:
        bare = [
            other for other in (index - 1, index + 1) if 0 <= other < len(used) and used[other] and not headings[other]
        ]
        if bare:
            nearest = min((abs(sum(columns[other]) - sum(columns[index])), other) for other in bare)[1]
            headings[nearest], headings[index] = headings[index], ""
    return [[cell for index, cell in enumerate(row) if used[index] or headings[index]] for row in rows]


def _overlapping(cell: _Cell, columns: list[tuple[float, float]]) -> list[int]:
    low, high = sorted((cell.left, cell.right))
    return [index for index, column in enumerate(columns) if low <= max(column) and high >= min(column)]
