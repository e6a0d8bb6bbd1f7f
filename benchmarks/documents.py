"""Long documents for the reader, each with one fact near its end. `scale` 1 is the size that the targets name."""

import functools
import io
import json
import random
import zipfile

from . import rows

FACT = "the zephyr clause"
_PROSE = "party shall deliver within days of notice and any fee due under this agreement is payable on demand"
_WORDS = _PROSE.split()
_SPREADSHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_SPREADSHEET_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _pdf(scale):
    rng, count = random.Random(0), round(300 * scale)
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(count))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {count}/Kids[{kids}]>>"]
    objects.append("<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>")
    for index in range(count):
        lines = [" ".join(rng.choices(_WORDS, k=11)) for _ in range(36)] + [FACT] * (index == count * 9 // 10)
        text = "BT /F 10 Tf 14 TL 50 750 Td " + " ".join(f"({line}) '" for line in lines) + " ET"
        resources = "/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<</Type/Page/Parent 2 0 R{resources}/Contents {5 + 2 * index} 0 R>>")
        objects.append(f"<</Length {len(text)}>>\nstream\n{text}\nendstream")
    file, table = io.StringIO(), ["0000000000 65535 f \n"]
    file.write("%PDF-1.4\n")
    for number, body in enumerate(objects, 1):
        table.append(f"{file.tell():010} 00000 n \n")
        file.write(f"{number} 0 obj\n{body}\nendobj\n")
    trailer = f"trailer\n<</Size {len(table)}/Root 1 0 R>>\nstartxref\n{file.tell()}\n%%EOF\n"
    return f"{file.getvalue()}xref\n0 {len(table)}\n{''.join(table)}{trailer}".encode()


def _xlsx(scale):
    rng, count = random.Random(0), round(100_000 * scale)

    def row(number):
        note = FACT if number == count * 9 // 10 else " ".join(rng.choices(_WORDS, k=3))
        texts = zip("ABC", (f"Customer {number}", rng.choice(["Leeds", "Osaka"]), note), strict=True)
        cells = [f'<c r="{column}{number}" t="inlineStr"><is><t>{text}</t></is></c>' for column, text in texts]
        cells += [f'<c r="{column}{number}"><v>{rng.randrange(10**5) / 100}</v></c>' for column in "DEF"]
        return f'<row r="{number}">{"".join(cells)}</row>'

    def relation(kind, target):
        item = f'<Relationship Id="a" Type="{_RELATIONS}/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{_PACKAGE}/relationships">{item}</Relationships>'

    types = "".join(
        f'<Override PartName="/xl/{part}.xml" ContentType="{_SPREADSHEET_TYPE}.{kind}+xml"/>'
        for part, kind in (("workbook", "sheet.main"), ("sheet", "worksheet"))
    )
    sheets = '<sheets><sheet name="Orders" sheetId="1" r:id="a"/></sheets>'
    data = "".join(map(row, range(1, count + 1)))
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">{types}</Types>',
        "_rels/.rels": relation("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": relation("worksheet", "sheet.xml"),
        "xl/workbook.xml": f'<workbook xmlns="{_SPREADSHEET}" xmlns:r="{_RELATIONS}">{sheets}</workbook>',
        "xl/sheet.xml": f'<worksheet xmlns="{_SPREADSHEET}"><sheetData>{data}</sheetData></worksheet>',
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return file.getvalue()


def _json(scale):
    return json.dumps(rows.table(round(10**7 * scale)) | {"note": FACT}).encode()


@functools.cache
def make(name):
    """`name` is the scale and the kind, such as `10.pdf`."""
    scale, _, kind = name.rpartition(".")
    return {"pdf": _pdf, "xlsx": _xlsx, "json": _json}[kind](float(scale))
