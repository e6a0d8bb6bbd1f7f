"""Reads PDF through PDFium: each page as its text, with tables, forms and notes, or as a picture if it has no text.

`laid_out` rebuilds tables, because a PDF has only words at positions. PDFium gives them in lines with one space between
words, so an amount under Debit reads the same as one under Credit. Here a wide gap ends a cell, and cells that lie
above one another share a column.
"""

import ctypes
import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pypdfium2
from pypdfium2 import raw

from ..pages import Section, Unreadable
from . import Members, Source

if TYPE_CHECKING:
    from PIL import Image


# The gap that ends a cell, as a fraction of the text's height. Justified prose has narrower gaps.
_GAP_BETWEEN_CELLS = 0.9
_WIDEST_PADDING = 30
# PDFium gives one of these in place of a hyphen that ends a line.
_LINE_END_HYPHEN = re.compile("[\x02\ufffe]")
_SPLIT_WORD = re.compile(r"\b(\w++)[\x02\ufffe]\n(\w++)(\S*+)[ \n]?")
_WORD = re.compile(r"[^\s\x02\ufffe]+[\x02\ufffe]?")
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}

# A page with a picture and less text than this counts as a scan, which often has a few stamped characters, such as its
# page number.
_LEAST_TEXT = 20
_MAX_SCALE = 3
# The smallest side, in points, of a graphic that counts. A thinner shape is a ruled line, and a smaller picture is a
# bullet.
_LEAST_SIDE = 6
# A page with this many shapes is marked as having a chart or drawing.
_LEAST_SHAPES = 4
_MARKUP = {
    raw.FPDF_ANNOT_STRIKEOUT: "struck out",
    raw.FPDF_ANNOT_HIGHLIGHT: "highlighted",
    raw.FPDF_ANNOT_REDACT: "to redact",
}
_SWITCHES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)


class _Cell(NamedTuple):
    """A run of words on one line with no wide gap between them, and its position in points."""

    left: float
    right: float
    bottom: float
    text: str


Line = list[_Cell]
# Left, bottom, right and top.
Box = tuple[float, float, float, float]
# For each page rotation in degrees, the function that converts a box to the coordinates in which the page is shown.
_TURNS: dict[int, Callable[..., Box]] = {
    0: lambda left, bottom, right, top: (left, bottom, right, top),
    90: lambda left, bottom, right, top: (bottom, -right, top, -left),
    180: lambda left, bottom, right, top: (-right, -top, -left, -bottom),
    270: lambda left, bottom, right, top: (-top, left, -bottom, right),
}


def laid_out(text_page: Any, page_box: Box, rotation: int) -> str:
    """Return a page's text, with its tables as `| a | b |` rows and with words that were split across lines joined."""
    lines = _in_rows(list(_lines_of(text_page, _TURNS[rotation](*page_box), _TURNS[rotation])))
    text = "\n".join(row for block in _blocks(lines) for row in _as_table(block))
    # PDFium gives a character beyond U+FFFF as its two surrogates.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = text.translate(_LIGATURES)

    def joined(found: re.Match[str]) -> str:
        """Join a word that was split at a line's end, keeping the hyphen if it seems to be a compound.

        It does if the page has the hyphenated form elsewhere, or if the halves are unlike an ordinary word's.
        """
        start, end, rest = found.groups()
        is_compound = not (start.isalpha() and end.islower()) or f"{start}-{end}" in text
        return f"{start}{'-' * is_compound}{end}{rest}\n"

    return _LINE_END_HYPHEN.sub("-", _SPLIT_WORD.sub(joined, text) if _LINE_END_HYPHEN.search(text) else text)


def _lines_of(text_page: Any, page_box: Box, turned: Callable[..., Box]) -> Iterator[Line]:
    """Yield a page's lines in PDFium's order, each split into cells. Words outside the page's box are left out."""
    count, handle = text_page.count_chars(), text_page.raw
    text = text_page.get_text_range() if count else ""
    if len(text) != count:  # Offsets in the text would not match PDFium's character indexes.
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
    """Regroup the cells by height if the page seems to be a table that was drawn a column at a time.

    Columns of prose have long lines, and keep their order.
    """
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
    """Return a block's lines as aligned table rows, or as plain lines if fewer than two have several cells."""
    if sum(len(line) > 1 for line in lines) < 2:
        return ["  ".join(cell.text for cell in line) for line in lines]
    # The fullest rows define the columns first, so that a cell that spans two columns does not merge them.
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
    """Move a heading that has no cells under it to the nearest adjacent column that has no heading.

    A left-aligned heading over right-aligned numbers may not overlap them, and would get a column of its own. Empty
    columns are then dropped.
    """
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
    """Return the indexes of the columns that a cell overlaps horizontally."""
    low, high = sorted((cell.left, cell.right))
    return [index for index, column in enumerate(columns) if low <= max(column) and high >= min(column)]


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    """Yield a section for each PDF page, titled by the latest bookmark. A scanned or empty page is only a picture."""
    document = _open(source)
    bookmarks: dict[int | None, str] = {}
    for bookmark in document.get_toc(max_depth=2):
        if destination := bookmark.get_dest():
            bookmarks.setdefault(destination.get_index(), " ".join(bookmark.get_title().split()))
    opening = [f"[attachment, which `member` reads: {name}]" for name in _attachments(document)]
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        opening.append("[It is an XFA form, whose content only Adobe Reader shows.]")
    title = ""
    for index, page in enumerate(document):
        label, title = f"PDF page {index + 1} of {len(document)}", bookmarks.get(index, title)
        text_page = page.get_textpage()
        text = laid_out(text_page, page.get_bbox(), page.get_rotation())
        marks = [*(opening if index == 0 else ()), *_annotations(document, page, text_page)]
        pictures, shapes = _count_graphics(page)
        if not marks and (not text.strip() or (pictures and len(text.strip()) < _LEAST_TEXT)):
            yield Section(label, picture=index, title=title)
        else:
            graphics = ["picture"] * bool(pictures) + ["chart or drawing"] * (shapes >= _LEAST_SHAPES)
            marks += [f"[{name}, which `as_picture` shows]" for name in graphics]
            yield Section(label, ["\n".join([text, *marks])], index, title)
        page.close()


def members_of(source: Source, kind: str) -> Members:
    return _attachments(_open(source))


def _attachments(document: pypdfium2.PdfDocument) -> Members:
    attachments = map(document.get_attachment, range(document.count_attachments()))
    return {item.get_name(): functools.partial(lambda item: io.BytesIO(item.get_data()), item) for item in attachments}


def render(source: Source, index: int, max_side: int) -> "Image.Image":
    """Render the page at `index` as an image whose longer side is at most about `max_side` pixels."""
    page = _open(source)[index]
    scale = min(_MAX_SCALE, max_side / max(page.get_size()))
    image: Image.Image = page.render(scale=scale).to_pil().copy()
    return image


def _open(source: Source) -> pypdfium2.PdfDocument:
    source.stream.seek(0)
    try:
        document = pypdfium2.PdfDocument(source.stream)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("is encrypted, and needs a password.") from None
        raise Unreadable("is damaged or incomplete.") from None
    document.init_forms()  # Only then does PDFium read or draw a form's values.
    return document


def _count_graphics(page: pypdfium2.PdfPage) -> tuple[int, int]:
    """Count the page's pictures and its shapes. A group of objects counts as a picture, since most figures are one."""
    counts = {raw.FPDF_PAGEOBJ_IMAGE: 0, raw.FPDF_PAGEOBJ_FORM: 0, raw.FPDF_PAGEOBJ_PATH: 0}
    left, bottom, right, top = bounds = [ctypes.c_float() for _ in range(4)]
    for index in range(raw.FPDFPage_CountObjects(page)):
        item = raw.FPDFPage_GetObject(page, index)
        kind = raw.FPDFPageObj_GetType(item)
        if kind in counts and raw.FPDFPageObj_GetBounds(item, *bounds):
            counts[kind] += min(right.value - left.value, top.value - bottom.value) >= _LEAST_SIDE
            # One line of many segments is a graph.
            counts[kind] += _LEAST_SHAPES * (kind == raw.FPDF_PAGEOBJ_PATH and raw.FPDFPath_CountSegments(item) > 20)
    return counts[raw.FPDF_PAGEOBJ_IMAGE] + counts[raw.FPDF_PAGEOBJ_FORM], counts[raw.FPDF_PAGEOBJ_PATH]


def _annotations(document: pypdfium2.PdfDocument, page: pypdfium2.PdfPage, text_page: Any) -> Iterator[str]:
    """Yield a mark for each form field, note and link."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        kind, box = raw.FPDFAnnot_GetSubtype(annotation), raw.FS_RECTF()
        raw.FPDFAnnot_GetRect(annotation, box)
        covered = functools.partial(text_page.get_text_bounded, box.left, box.bottom, box.right, box.top)
        if kind == raw.FPDF_ANNOT_WIDGET:
            yield from _form_field(document.formenv, annotation)
        elif kind == raw.FPDF_ANNOT_LINK:
            action, target = (
                raw.FPDFLink_GetAction(raw.FPDFAnnot_GetLink(annotation)),
                ctypes.create_string_buffer(2048),
            )
            if action and raw.FPDFAction_GetURIPath(document, action, target, len(target)) > 1:
                yield f"[link: {' '.join(covered().split())} <{target.value.decode(errors='replace')}>]"
        elif kind != raw.FPDF_ANNOT_POPUP:
            if kind in _MARKUP:
                yield f"[{_MARKUP[kind]}: {' '.join(covered().split())}]"
            if note := _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents"):
                yield f"[note: {note}]"
            elif kind in (raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP):
                yield "[stamp or handwriting, which `as_picture` shows]"
        raw.FPDFPage_CloseAnnot(annotation)


def _form_field(form: Any, annotation: Any) -> Iterator[str]:
    """Yield the mark for a form field, such as `[field Name: Ada]`. Skip push buttons and blank, unnamed fields."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, annotation) if form else raw.FPDF_FORMFIELD_UNKNOWN
    if kind <= raw.FPDF_FORMFIELD_UNKNOWN:  # Tools that merge PDFs often keep the fields and lose the form.
        name, value = (_string(raw.FPDFAnnot_GetStringValue, annotation, key) for key in (b"T", b"V"))
    else:
        name = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation) or _string(
            raw.FPDFAnnot_GetFormFieldName, form, annotation
        )
        value = _string(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
    if kind in _SWITCHES:
        name += f" ({_string(raw.FPDFAnnot_GetFormFieldExportValue, form, annotation)})"
        value = "checked" if raw.FPDFAnnot_IsChecked(form, annotation) else "not checked"
    if kind != raw.FPDF_FORMFIELD_PUSHBUTTON and (name or value):
        yield f"[field {name}: {value or '(empty)'}]"


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """Return a string from one of PDFium's UTF-16 getters, with its whitespace collapsed.

    A getter is called twice: with no buffer to learn the size, and then to fill a buffer.
    """
    buffer = ctypes.create_string_buffer(size := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", errors="replace").split())
