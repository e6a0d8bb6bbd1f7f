"""PDF, through PDFium: each page as its text, with its tables, forms and notes, or as a picture where it has none."""

import ctypes
import functools
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pypdfium2
from pypdfium2 import raw

from ..pages import Section, Unreadable
from . import Members, Source
from .pdf_layout import laid_out

if TYPE_CHECKING:
    from PIL import Image

# A scan often carries a few stamped characters, such as its page number.
_LEAST_TEXT = 20
_MAX_SCALE = 3
# In points. A thinner shape is a rule, and a smaller picture a bullet.
_LEAST_SIDE = 6
_LEAST_SHAPES = 4
_MARKUP = {
    raw.FPDF_ANNOT_STRIKEOUT: "struck out",
    raw.FPDF_ANNOT_HIGHLIGHT: "highlighted",
    raw.FPDF_ANNOT_REDACT: "to redact",
}
_SWITCHES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)


def sections_of(source: Source, kind: str) -> Iterator[Section]:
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
    """Call one of PDFium's functions that give their size when asked with no buffer, and then fill one with UTF-16."""
    buffer = ctypes.create_string_buffer(size := getter(*arguments, None, 0))
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", errors="replace").split())
