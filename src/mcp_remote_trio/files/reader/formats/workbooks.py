"""Reads spreadsheets: each sheet as CSV, with its row numbers and column letters.

calamine reads the values of every format, and quickly. What a person also sees, such as number formats and comments, is
then laid over those values. For XLSX, `_Xlsx` reads that from the XML. For the other formats, `_FormattedByAnydoc`
takes the formatted numbers from anydoc.

`formatter_for` applies an XLSX number format code, such as `0.00%` or `"$"#,##0.00;("$"#,##0.00)`. Date formats are not
applied: dates are always given as in ISO 8601, which cannot be misread.
"""

import contextlib
import csv
import datetime
import decimal
import functools
import html
import io
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import python_calamine

from ..pages import Section
from . import Source, documents
from .documents import Package, attribute, is_on, plain_text

Formatter = Callable[[float], str]
Rows = list[list[Any]]

# The codes that a file gives by number alone (ECMA-376, part 1, section 18.8.30). Currencies vary by country.
BUILT_IN_CODES = {1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%", 11: "0.00E+00"}
BUILT_IN_CODES |= dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0;(#,##0)")
BUILT_IN_CODES |= dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00;(#,##0.00)")

_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|General|[Ee][+-]|.', re.I | re.S)
_DIGITS = ("0", "#", "?")

_BATCH_ROWS = 2000
_XML_BLOCK_BYTES = 2**22
# The heading row is looked for among this many rows, since a title may stand above it.
_HEADING_ROWS = 20
# How many rows or columns a sheet may grow by to hold a marked cell.
_NEAR_CELLS = 50
_CELL_NAME = re.compile(r"([A-Z]+)(\d+)")
# Matches a formula that has no cached value.
_NEVER_CALCULATED = re.compile(
    rb"<(?:\w+:)?f\b[^>]*>([^<]+)</(?:\w+:)?f>(?:<(?:\w+:)?v ?/>|<(?:\w+:)?v></(?:\w+:)?v>)?</"
)
_HIDDEN = re.compile(rb"""hidden=["'](?:1|true)""")


def exact(value: float) -> str:
    return f"{value:.15g}"  # As many digits as Excel keeps.


def with_exact_value(shown: str, value: float) -> str:
    """Return a formatted number, followed by its exact value if formatting lost any: `62% (0.6229)`, or just `62%`."""
    if not value and shown.strip():
        return shown
    digits = re.search(r"\d*\.?\d+", re.sub(r"(?<=\d)[^\d.]+(?=\d)", "", shown))
    is_same = digits and math.isclose(float(digits[0]) / (100 if "%" in shown else 1), abs(value), rel_tol=1e-14)
    return shown if is_same and (value >= 0 or "-" in shown or "(" in shown) else f"{shown} ({exact(value)})".lstrip()


@functools.cache
def formatter_for(code: str) -> Formatter | None:
    """Return a function that formats a number by a format code, adding the exact value where that differs.

    Return None for a code that shows a date, a fraction or the plain number, or that has conditions.
    """
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        sections.append([]) if token == ";" else sections[-1].append(token)
    tokens = [token for section in sections[:3] for token in section]
    if not any(token in _DIGITS for token in tokens) or any(
        re.match(r"[ymdhs/]\Z|\[[<>=]|\[[hms]+\]", token, re.I) for token in tokens
    ):
        return None
    positive, *others = map(_section_formatter, sections[:3])
    negative = others[0] if others else lambda value: f"-{positive(value)}"
    zero = others[1] if len(others) > 1 else positive

    @functools.lru_cache(maxsize=4096)
    def formatted(value: float) -> str:
        return with_exact_value(positive(value) if value > 0 else negative(-value) if value else zero(0.0), value)

    return formatted


def _section_formatter(tokens: list[str]) -> Formatter:
    """Return the formatter for one section of a format code, which formats a number without its sign.

    Semicolons divide a code into sections for positive numbers, negative numbers and zero.
    """
    places = [index for index, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        text = "".join(map(_literal, tokens)).strip()
        return lambda value: text.replace("General", exact(value))
    start, end = places[0] - (tokens[places[0] - 1 : places[0]] == ["."]), places[-1] + 1
    thousands = len(re.match(",*", "".join(tokens[end:]))[0])  # type: ignore[index]
    before, after = ("".join(map(_literal, part)) for part in (tokens[:start], tokens[end + thousands :]))
    scale = (100 if "%" in tokens else 1) / 1000**thousands
    mantissa, *exponent = re.split(r"[Ee][+-]", "".join(tokens[start:end]))
    whole, _, fraction = mantissa.partition(".")
    decimals, optional = sum(map(fraction.count, _DIGITS)), len(fraction) - len(fraction.rstrip("#?"))
    # Such a format as `000-00-0000` spreads the digits over its places.
    layout = [] if set(whole) <= {*_DIGITS, ","} or fraction or exponent else tokens[start:end]
    step, grouping, zeros = decimal.Decimal(1).scaleb(-decimals), "," if "," in whole else "", whole.count("0")
    width = zeros + ((zeros - 1) // 3 if grouping and zeros else 0) + (decimals + 1 if decimals else 0)

    def formatted(value: float) -> str:
        if exponent:
            return f"{before}{value * scale:.{decimals}E}{after}".strip()
        value *= scale
        # Excel rounds a half up, where Python would round it to even.
        rounded = (
            value
            if value > 1e15 or round(value, decimals) == value
            else decimal.Decimal(exact(value)).quantize(step, decimal.ROUND_HALF_UP)
        )
        digits, _, rest = f"{rounded:0{width}{grouping}.{decimals}f}".partition(".")
        if not rounded and "0" not in mantissa:
            digits = ""  # Accounts show a zero as a dash in this way.
        if layout:
            remaining = list(digits)
            placed = [
                (remaining.pop() if remaining else "") if token in _DIGITS else _literal(token)
                for token in reversed(layout)
            ]
            digits = "".join(remaining + placed[::-1])
        rest = rest.rstrip("0").ljust(decimals - optional, "0")
        return f"{before}{digits}{'.' if rest else ''}{rest}{after}".strip()

    return formatted


def _literal(token: str) -> str:
    """Return the text that a format code's token displays, for a token that is not a digit placeholder."""
    if token.startswith("[$"):  # A currency, and after a hyphen its country.
        return token[2:-1].partition("-")[0]
    if token.startswith(("[", "_", "*")):  # A colour, or padding.
        return ""
    return token[1:-1] if token.startswith('"') else token.removeprefix("\\")


class _Sheet:
    """One sheet's grid of values, and the notes to print above it."""

    def __init__(self, rows: Rows, top: int, left: int) -> None:
        """`top` and `left` are the indexes of the first cell in `rows`."""
        self.rows, self.top, self.left = rows, top, left
        self.width = len(rows[0]) if rows else 0
        self.notes: list[str] = []

    def change(self, row: int, column: int, change: Callable[[Any], Any]) -> None:
        """Apply `change` to the cell at these zero-based sheet indexes, growing the grid if need be.

        A cell above or left of the grid, or far beyond it, becomes a note.
        """
        down, across = row - self.top, column - self.left
        if 0 <= down < len(self.rows) + _NEAR_CELLS and 0 <= across < self.width + _NEAR_CELLS:
            self.width = max(self.width, across + 1)
            self.rows += [[] for _ in range(len(self.rows), down + 1)]
            cells = self.rows[down]
            cells += [""] * (across + 1 - len(cells))
            cells[across] = change(cells[across])
        elif text := change(""):
            self.notes.append(f"{_letters(column)}{row + 1}: {text}")

    def add_mark(self, row: int, column: int, mark: str) -> None:
        """Append a mark, such as `[comment: ...]`, to a cell's text."""
        self.change(row, column, lambda value: f"{_as_text(value)} {mark}".lstrip())


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    """Yield a section for each sheet. If calamine cannot open the workbook, fall back to anydoc."""
    source.stream.seek(0)
    content = source.stream.read()
    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    except python_calamine.CalamineError:  # anydoc is more lenient, and can tell an encrypted file from a damaged one.
        yield Section("", ["[Its rows are given without their numbers, and its hidden cells are left out.]\n"])
        yield from itertools.islice(documents.sections_of(source, "xlsx" if kind != "ods" else kind), 1, None)
        return
    overlay = _Xlsx(content) if kind == "xlsx" else _FormattedByAnydoc(content)
    yield Section(
        "",
        []
        if kind == "xlsx"
        else ["[In this format, comments and charts are not read, and hidden rows are not marked.]\n"],
    )
    for entry in book.sheets_metadata:
        is_visible = entry.visible == python_calamine.SheetVisibleEnum.Visible
        name = f"[Sheet: {entry.name}{'' if is_visible else ', hidden'}]"
        if entry.typ == python_calamine.SheetTypeEnum.ChartSheet:
            yield Section(text=[f"{name}\n[chart]\n\n"], title=name[1:-1])
            continue
        found = book.get_sheet_by_name(entry.name, load_merged_cells=kind != "ods", load_hyperlinks=kind == "xlsx")
        sheet = _Sheet(found.to_python(preserve_errors=True), *(found.start or (0, 0)))
        overlay.lay_over(sheet, entry.name, is_visible)
        for link in found.hyperlinks if kind == "xlsx" else ():
            sheet.add_mark(*link.range[0], f"<{link.target or link.location}>")
        for first, last in found.merged_cell_ranges if kind != "ods" else ():
            sheet.add_mark(*first, f"[merged to {_letters(last[1])}{last[0] + 1}]")
        yield _section_of(sheet, name)


def _section_of(sheet: _Sheet, name_line: str) -> Section:
    """Return a sheet as a section of CSV, with a heading row to repeat on later pages.

    The heading row is taken to be the first that has more than half as many values as the fullest of the top rows.
    """
    rows, width = sheet.rows, sheet.width
    letters = ",".join(["row", *(_letters(sheet.left + index) for index in range(width))]) + "\n" if rows else ""
    filled = [sum(cell != "" for cell in row) for row in rows[:_HEADING_ROWS]]
    index = next((index for index, count in enumerate(filled) if count > max(filled) / 2), 0)
    headings = "".join(_lines(rows[index : index + 1], sheet.top + index + 1))
    text = itertools.chain(
        [f"{name_line}\n", *(f"[{note}]\n" for note in sheet.notes), letters], _lines(rows, sheet.top + 1), ["\n"]
    )
    return Section(
        text=text,
        title=f"{name_line[1:-1]} ({len(rows):,} rows, {width} columns)",
        heading=f"{name_line}\n{headings}".rstrip(),
    )


def _lines(rows: Rows, first_number: int) -> Iterator[str]:
    """Yield the non-empty rows as CSV, each starting with its row number.

    The cells are converted a column at a time, since most columns have one type and can be converted in one step.
    """
    for start in range(0, len(rows), _BATCH_ROWS):
        columns = list(map(_column_text, itertools.zip_longest(*rows[start : start + _BATCH_ROWS], fillvalue="")))
        numbered = zip(itertools.count(first_number + start), *columns)
        lines = io.StringIO()
        csv.writer(lines, lineterminator="\n").writerows(row for row in numbered if any(row[1:]))
        text = lines.getvalue()
        yield re.sub(r",+\n", "\n", text) if ",\n" in text else text


def _column_text(cells: tuple[Any, ...]) -> Any:
    """Return one column's cells as strings, with fast paths for a column of only strings or only floats."""
    types = set(map(type, cells))
    if types == {str} and "\n" not in (joined := "".join(cells)) and "\r" not in joined:
        return cells
    return map("%.15g".__mod__ if types == {float} else _as_text, cells)


def _as_text(value: Any) -> str:
    match value:
        case str():
            return value.replace("\r\n", "\n").replace("\r", "\n").replace("\n", "\\n")  # A row stays on one line.
        case bool():
            return str(value).upper()
        case float():
            return exact(value)
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case python_calamine.CellError():
            return value.value
    return str(value)


def _letters(column: int) -> str:
    """Return the letters of a zero-based column index: 0 is "A", and 26 is "AA"."""
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _indexes_of(cell_name: str) -> tuple[int, int]:
    """Return the zero-based row and column of a cell's name: "B3" gives (2, 1)."""
    letters, number = _CELL_NAME.findall(cell_name)[0]
    return int(number) - 1, sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


class _Xlsx:
    """Reads from an XLSX file's XML what calamine leaves out."""

    def __init__(self, content: bytes) -> None:
        self._package = package = Package(content)
        main = package.main_part("xl/workbook.xml")
        parts = package.related(main, "worksheet")
        self._parts = {
            sheet.get("name"): parts.get(attribute(sheet, "id"), "") for sheet in package.xml(main).iter("{*}sheet")
        }
        styles = package.xml(next(iter(package.related(main, "styles").values()), ""))
        codes = BUILT_IN_CODES | {
            int(item.get("numFmtId")): item.get("formatCode", "") for item in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        struck = {
            str(index)
            for index, font in enumerate(styles.iterfind("{*}fonts/{*}font"))
            if is_on(font.find("{*}strike"))
        }
        # For each style that changes how a cell reads: its number format, and whether it is struck out.
        self._styles = {
            str(index).encode(): (formatter, style.get("fontId") in struck)
            for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if (formatter := formatter_for(codes.get(int(style.get("numFmtId", 0)), "")))
            or style.get("fontId") in struck
        }

    def lay_over(self, sheet: _Sheet, name: str, is_visible: bool) -> None:
        """Add number formats, strike-through, uncalculated formulas, comments, hidden cells and drawings to a sheet."""
        package, part = self._package, self._parts.get(name, "")
        hidden: list[str] = []
        for block in self._xml_blocks(part):
            self._apply_styles(sheet, block)
            for found in _NEVER_CALCULATED.finditer(block) if b"f>" in block else ():
                cell = block[block.rfind(b' r="', 0, found.start()) :][4:20].decode(errors="replace")
                formula = html.unescape(found[1].decode())
                if _CELL_NAME.match(cell):  # A workbook that a program wrote has no values yet.
                    sheet.change(*_indexes_of(cell), lambda value, formula=formula: value or f"={formula}")  # type: ignore[misc]
            for found in _HIDDEN.finditer(block):
                tag = dict(
                    re.findall(
                        r'(\w+)="(\d+)"',
                        block[block.rfind(b"<", 0, found.start()) : block.find(b">", found.end())].decode(),
                    )
                )
                if "min" in tag and "max" in tag:
                    hidden.append(":".join(dict.fromkeys(_letters(int(tag[end]) - 1) for end in ("min", "max"))))
                hidden += [tag["r"]] if "r" in tag else []
        if hidden:
            sheet.notes.append(f"hidden rows and columns: {', '.join(hidden[:50])}{' and more' * (len(hidden) > 50)}")
        # A threaded comment is repeated as a plain one, behind a notice for older versions of Excel.
        for comments in map(package.xml, package.related(part, "comments").values()):
            for comment in comments.iter("{*}comment"):
                text = re.sub(r"^\[Threaded comment\].*?Comment: ", "", plain_text(comment))
                sheet.add_mark(*_indexes_of(comment.get("ref")), f"[comment: {text}]")
        for drawing in map(package.xml, package.related(part, "drawing").values()):
            sheet.notes += [
                "chart" if item.tag.endswith("chart") else "picture" for item in drawing.iter("{*}chart", "{*}pic")
            ]
            sheet.notes += [f"text box: {text}" for box in drawing.iter("{*}txBody") if (text := plain_text(box))]

    def _xml_blocks(self, part: str) -> Iterator[bytes]:
        """Yield a sheet's XML in blocks of whole rows, to be searched with regexes.

        Parsing the XML would take ten times as long as calamine does.
        """
        name, rest = self._package.name_of(part), b""
        with self._package.archive.open(name) if name else io.BytesIO() as stream:
            while block := stream.read(_XML_BLOCK_BYTES):
                rows, end, rest = (rest + block).rpartition(b"row>")
                yield rows + end
        yield rest

    def _apply_styles(self, sheet: _Sheet, block: bytes) -> None:
        """Apply the number formats and strike-through of the cells in one block of XML."""
        if not self._styles:
            return
        columns = {_letters(sheet.left + index).encode(): index for index in range(sheet.width)}
        rows, first = sheet.rows, sheet.top + 1
        pattern = rb' r="([A-Z]++)(\d++)"(?: t="\w++")? s="(%s)"' % b"|".join(self._styles)
        for letters, number, style in re.findall(pattern, block):
            row, (formatter, is_struck) = int(number) - first, self._styles[style]
            if letters in columns and 0 <= row < len(rows) and columns[letters] < len(rows[row]):
                value = rows[row][columns[letters]]
                value = formatter(value) if formatter and type(value) in (float, int) else value
                rows[row][columns[letters]] = f"~~{_as_text(value)}~~" if is_struck and value != "" else value


class _FormattedByAnydoc:
    """Takes formatted numbers from anydoc, for the formats other than XLSX.

    anydoc leaves out hidden cells and gives no addresses, so its cells are matched with calamine's by their order.
    """

    def __init__(self, content: bytes) -> None:
        self._tables: list[Any] = []
        with contextlib.suppress(Exception):  # The values are still right without their formats.
            self._tables = [block.table for block in documents.parse(content, None).blocks if block.kind == "table"]

    def lay_over(self, sheet: _Sheet, name: str, is_visible: bool) -> None:
        """Format a sheet's numbers, or add a note if the cells do not line up. Call this for each sheet in order."""
        cells = [(row, index) for row in sheet.rows for index, value in enumerate(row) if str(value).strip()]
        table = self._tables.pop(0) if cells and is_visible and self._tables else None
        texts = [
            documents.text_of(slot.cell.blocks).strip()
            for row in (table.grid if table else ())
            for slot in row
            if slot.cell
        ]
        texts = list(filter(None, texts))
        pairs = list(zip(cells, texts, strict=False))
        numbers = [(cell, text) for cell, text in pairs if type(cell[0][cell[1]]) in (float, int)]
        is_aligned = all(
            row[index].split() == text.split() for (row, index), text in pairs if isinstance(row[index], str)
        )
        if len(cells) == len(texts) and is_aligned:
            for (row, index), text in numbers:
                row[index] = with_exact_value(text, row[index])
        elif any(type(row[index]) in (float, int) for row, index in cells):
            sheet.notes.append("numbers are given without their formats")
