"""Real files of each kind, made on the spot."""

import base64
import functools
import io
import random
import tarfile
import zipfile

import docx
import openpyxl
import pptx
from PIL import Image


def b64(content):
    return base64.b64encode(content).decode()


def saved_by(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


@functools.cache
def picture(width, height, image_format="PNG"):
    """Noise, so that it takes about three bytes a pixel."""
    image = Image.frombytes("RGB", (width, height), random.Random(width).randbytes(width * height * 3))
    return saved_by(lambda buffer: image.save(buffer, image_format))


def shown_picture(block):
    image = Image.open(io.BytesIO(base64.b64decode(block["data"])))
    image.load()
    assert block["mimeType"] == Image.MIME[image.format]
    return image


def pdf(*pages, trailer=b"", page_entries=b"", catalog=b""):
    """A page for each text. One with no text has a red square, and bytes are a page's drawing operators."""
    objects = [b"<</Type/Catalog/Pages 2 0 R%s>>" % catalog, None, b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    kids = []
    for text in pages:
        drawing = text or b"1 0 0 rg 0 0 400 200 re f"
        if isinstance(drawing, str):
            drawing = b"BT /F 12 Tf 20 100 Td (%s) Tj ET" % drawing.encode()
        objects.append(b"<</Length %d>>\nstream\n%s\nendstream" % (len(drawing), drawing))
        page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents %d 0 R/Resources<</Font<</F 3 0 R>>>>%s>>"
        objects.append(page % (len(objects), page_entries))
        kids.append(b"%d 0 R" % len(objects))
    objects[1] = b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(kids), b" ".join(kids))
    content, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    ending = b"trailer\n<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, trailer, len(content))
    return content + table + ending


def encrypted_pdf():
    keys = b"/O<%s>/U<%s>" % (b"11" * 32, b"22" * 32)
    return pdf("Secret", trailer=b"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4%s>>" % keys)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved_by(book.save)


def word_document():
    document = docx.Document()
    document.add_paragraph("Before the table")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "Pears", "12"
    document.add_paragraph("After the table")
    document.sections[0].footer.paragraphs[0].text = "Draft only"
    return saved_by(document.save)


def slides():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[0])
    slide.shapes.title.text = "Quarterly plan"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In a group"
    slide.shapes.add_table(1, 1, 0, 0, 9, 9).table.cell(0, 0).text = "In a table"
    slide.notes_slide.notes_text_frame.text = "Speak slowly"
    return saved_by(deck.save)


def archive(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as writing:
        for name, content in members.items():
            writing.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def tar(compression="", **members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as writing:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            writing.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
