"""PDF, through PDFium: each page as its text, or as a picture where it has none."""

from collections.abc import Iterator
from typing import BinaryIO

import pypdfium2
from PIL import Image

from .pages import Section, Unreadable

# A scan often carries a few stamped characters, such as its page number.
_LEAST_TEXT = 20
_MAX_SCALE = 3
# PDFium gives this in place of a hyphen that ends a line.
_LINE_END_HYPHEN = "\x02"


def sections_of(source: BinaryIO) -> Iterator[Section]:
    document = _open(source)
    for index, page in enumerate(document):
        label = f"PDF page {index + 1} of {len(document)}"
        text = _visible_text(page)
        has_picture = any(True for _ in page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
        if not text.strip() or (has_picture and len(text.strip()) < _LEAST_TEXT):
            yield Section(label, picture=index)
        else:
            yield Section(label, [text])
        page.close()


def _visible_text(page: pypdfium2.PdfPage) -> str:
    """Return the text inside the page's box, with the spaces and line breaks that PDFium infers.

    `get_text_bounded` keeps to the box, but drops those breaks: the cells "400.01" and "3" become "400.013".
    `get_text_range` keeps the breaks, but also gives text that was cropped away.
    """
    text_page = page.get_textpage()
    text = text_page.get_text_range().replace("\ufffe", _LINE_END_HYPHEN)
    if "".join(text.split()) != "".join(text_page.get_text_bounded().split()):
        text = "".join(_characters_in_box(text_page, *page.get_bbox()))
        # PDFium gives a character beyond U+FFFF as its two surrogates.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return str(text.replace("\r\n", "\n").replace(_LINE_END_HYPHEN, "-\n"))


def _characters_in_box(
    text_page: pypdfium2.PdfTextPage, left: float, bottom: float, right: float, top: float
) -> Iterator[str]:
    for index in range(text_page.count_chars()):
        character = chr(pypdfium2.raw.FPDFText_GetUnicode(text_page, index))
        x_min, y_min, x_max, y_max = text_page.get_charbox(index)
        if character.isspace() or (x_max >= left and x_min <= right and y_max >= bottom and y_min <= top):
            yield character


def render(source: BinaryIO, index: int, max_side: int) -> Image.Image:
    page = _open(source)[index]
    scale = min(_MAX_SCALE, max_side / max(page.get_size()))
    image: Image.Image = page.render(scale=scale).to_pil().copy()
    return image


def _open(source: BinaryIO) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(source)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise Unreadable("is encrypted, and needs a password.") from None
        raise Unreadable("is damaged or incomplete.") from None
