"""Nothing in a document is dropped or changed unsaid. These read a file as the child process does, but in this one."""

import datetime
import io
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from openpyxl.comments import Comment
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from mcp_remote_trio.files.reader import formats
from mcp_remote_trio.files.reader.formats.workbooks import formatter_for
from mcp_remote_trio.files.reader.pages import Unreadable, paginate

from ..support import samples

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
M = 'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'


def read(content, name="a"):
    pages = paginate(formats.sections_of(formats.Source(io.BytesIO(content), name)), 8000)
    return "".join(page.get("text", "") for page in pages)


def with_replaced(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return samples.archive(**{name: archive.read(name).replace(old, new) for name in archive.namelist()})


def drawn(cells):
    return b"".join(b"BT /F 8 Tf %d %d Td (%s) Tj ET " % cell for cell in cells)


STATEMENT = [
    (20, 180, b"Payee"),
    (150, 180, b"Debit"),
    (250, 180, b"Credit"),
    (20, 165, b"Acme"),
    (180, 165, b"500.00"),
]
STATEMENT += [(20, 150, b"Beta"), (280, 150, b"700.00")]


@pytest.mark.parametrize("cells", [STATEMENT, sorted(STATEMENT)], ids=["by rows", "by columns"])
def test_a_pdfs_debit_is_told_from_its_credit(cells):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in read(samples.pdf(drawn(cells))).splitlines()]
    assert rows == [["Payee", "Debit", "Credit"], ["Acme", "500.00", ""], ["Beta", "", "700.00"]]


def test_a_pdfs_fields_notes_and_links_are_given():
    box = b"/Rect[15 95 200 115]"
    annotations = [b"/Widget/FT/Tx/T(Name)/V(Alice)", b"/Text/Contents(Too high)", b"/StrikeOut"]
    annotations.append(b"/Link/A<</S/URI/URI(https://example.com/a)>>")
    entries = b"/Annots[%s]" % b"".join(b"<</Type/Annot/Subtype%s%s>>" % (item, box) for item in annotations)
    marks = read(samples.pdf("Thirty days", page_entries=entries)).splitlines()[1:]
    expected = [
        "field Name: Alice",
        "note: Too high",
        "struck out: Thirty days",
        "link: Thirty days <https://example.com/a>",
    ]
    assert marks == [f"[{mark}]" for mark in expected]


def test_a_drawing_beside_text_leaves_a_mark():
    bars = b"".join(b"%d 10 20 %d re f " % (left, left) for left in range(30, 180, 30))
    assert "`as_picture`" in read(samples.pdf(drawn([(20, 190, b"Sales by month")]) + bars))


def test_a_cell_reads_as_the_person_sees_it():
    sheet = (book := openpyxl.Workbook()).active
    cells = {"B5": (0.622933, "0%"), "C5": (2134, "00000"), "D5": (2500, '"$"#,##0.00'), "B6": ("two\nlines", "@")}
    cells |= {"C6": (datetime.timedelta(hours=30), "[h]:mm:ss"), "D6": ("#N/A", "General"), "B7": (5, "General")}
    for name, (value, code) in cells.items():
        sheet[name], sheet[name].number_format = value, code
    sheet["B7"].font, sheet["B7"].comment, sheet["D5"].hyperlink = (
        Font(strike=True),
        Comment("Why?", "a"),
        "https://a.example",
    )
    sheet.merge_cells("B7:C7")
    sheet.row_dimensions[6].hidden = True
    book.create_sheet("Old").sheet_state = "hidden"
    assert read(samples.saved_by(book.save)).split("\n")[1:8] == [
        "[hidden rows and columns: 6]",
        "row,B,C,D",
        '5,62% (0.622933),02134,"$2,500.00 <https://a.example>"',
        "6,two\\nlines,30:00:00,#N/A",
        "7,~~5~~ [comment: Why?] [merged to C7]",
        "",
        "[Sheet: Old, hidden]",
    ]


@pytest.mark.parametrize(
    ("code", "value", "shown"),
    [
        ("#,##0", 1234.567, "1,235 (1234.567)"),
        ("0", 2.5, "3 (2.5)"),
        ("0.00;(0.00)", -3, "(3.00)"),
        ("0.00;[Red]0.00", -3, "3.00 (-3)"),
        ('_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_)', 0, "$-"),
        ("#,##0.0\\ [$€-407]", 1000, "1,000.0 €"),
        ("000-00-0000", 12345678, "012-34-5678"),
        ('0.0,,"M"', 1_250_000, "1.3M (1250000)"),
        ("0.00E+00", 12345, "1.23E+04 (12345)"),
        ("0.0#", 1.5, "1.5"),
        ("000,000.0", 1234, "001,234.0"),
    ],
)
def test_number_formats(code, value, shown):
    assert formatter_for(code)(value) == shown


def contract():
    document = docx.Document()
    paragraph = document.add_paragraph("Fee: ")
    for tag, text_tag, text in (("del", "delText", "10,000"), ("ins", "t", "90,000")):
        paragraph._p.append(
            parse_xml(f'<w:{tag} {W} w:id="1"><w:r><w:{text_tag}>{text}</w:{text_tag}></w:r></w:{tag}>')
        )
    paragraph = document.add_paragraph()
    paragraph.add_run("30 days").font.strike = True
    document.add_comment(paragraph.add_run(" 90 days, 10"), "Agreed?", author="Legal")
    paragraph.add_run("3").font.superscript = True
    document.add_paragraph()._p.append(parse_xml(f"<m:oMath {M}><m:r><m:t>E=mc</m:t></m:r></m:oMath>"))
    for text in ("First", "Second"):
        document.add_paragraph(text, style="List Number")
    table = document.add_table(2, 3)
    table.cell(0, 0).merge(table.cell(0, 1)).text, table.cell(0, 2).text, table.cell(1, 2).text = "Both", "Last", "9"
    document.add_picture(io.BytesIO(samples.picture(4, 4)))
    return samples.saved_by(document.save)


VARIANTS = {
    "docx": (b"", b""),
    "docm": (
        b"vnd.openxmlformats-officedocument.wordprocessingml.document.main",
        b"vnd.ms-word.document.macroEnabled.main",
    ),
    "dotx": (b"document.main", b"template.main"),
    "strict": (b"schemas.openxmlformats.org/wordprocessingml/2006", b"purl.oclc.org/ooxml/wordprocessingml"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_word_documents_changes_and_structure_are_marked(variant):
    assert read(with_replaced(contract(), *VARIANTS[variant])).splitlines() == [
        "Fee: [deleted: 10,000][inserted: 90,000]",
        "~~30 days~~ 90 days, 10[comment by Legal: Agreed?]³",
        "$E=mc$",
        "1. First",
        "2. Second",
        "| Both | [merged left] | Last |",
        "|  |  | 9 |",
        "[picture]",
    ]


def test_a_slide_shows_its_number_its_chart_and_that_it_is_hidden():
    deck, data = pptx.Presentation(), CategoryChartData()
    data.categories = ["Q1"]
    data.add_series("Sales", [175])
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    slide._element.set("show", "0")
    text = read(with_replaced(samples.saved_by(deck.save), b"presentation.main", b"slideshow.main"))
    assert (text.startswith("[Slide 1, hidden]\n[chart]\n"), "| Q1 | 175 |" in text) == (True, True)


def test_open_document_and_rtf_keep_their_marks():
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "text"))
    body = "<text:p>Fee<office:annotation><text:p>Why?</text:p></office:annotation> due</text:p>"
    body = f"<office:body><office:text>{body}</office:text></office:body>"
    content = f"<office:document-content {spaces}>{body}</office:document-content>"
    assert (
        read(samples.archive(mimetype="application/vnd.oasis.opendocument.text", **{"content.xml": content}))
        == "Fee[comment: Why?] due\n"
    )
    assert read(rb"{\rtf1\ansi caf\'e9 10{\super 3} {\deleted old}\par}").endswith("café 10^3 ~~old~~\n")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("名前,住所\n佐藤太郎,名古屋市\n", "shift_jis"),
        ("id,name\n" + "1,plain\n" * 50_000 + "2,Müller für 15,50 €\n", "cp1252"),
        ("Привет, это обычный текст\n", "cp1251"),
        ("one odd \ufffd character, and a \x01 control\n", "utf-8"),
        ("No mark, but wide\n" * 3, "utf-16-le"),
    ],
    ids=range(5),
)
def test_text_in_any_encoding_is_read(text, encoding):
    assert read(text.encode(encoding)) == text


def test_one_odd_byte_does_not_garble_the_rest():
    assert read("Grüße aus Köln ".encode() + b"\xff") == "Grüße aus Köln \ufffd"


@pytest.mark.parametrize(
    ("content", "name"),
    [(samples.archive(**{"Index/Document.iwa": b""}), "Apple Pages"), (b"7z\xbc\xaf\x27\x1c" + bytes(99), "7z")],
    ids=["pages", "7z"],
)
def test_a_format_that_is_not_read_is_refused_by_its_name(content, name):
    with pytest.raises(Unreadable, match=name):
        read(content)
