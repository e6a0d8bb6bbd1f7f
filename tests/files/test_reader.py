"""`mcp_remote_read_file`, through the running bridge."""

import datetime
import email.message
import gzip
import io
import json
import os
import re
import sys
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import pytest
import trio
from PIL import Image

from mcp_remote_trio.blobs.decoding import Spelling
from mcp_remote_trio.common.open_files import OpenFiles
from mcp_remote_trio.errors import FileError
from mcp_remote_trio.files.reader import reading
from mcp_remote_trio.files.reader.pages import Section, paginate
from mcp_remote_trio.files.saved_files import Origin, SavedFiles, SavedRecord

from ..support import samples
from ..support.client import text_of
from ..support.fuzzing import cases
from ..support.in_process import bridge_to
from ..support.platforms import needs_fifos, needs_symlinks

pytestmark = pytest.mark.tables_in_process

READ = "mcp_remote_read_file"


class Session:
    def __init__(self, gateway, client):
        self.gateway, self.client = gateway, client

    async def save(self, name, content):
        payload = {"name": name, "content": f"data:application/octet-stream;base64,{samples.b64(content)}"}
        self.gateway.add_tool("get", lambda call: payload)
        return (await self.client.call("get"))["structuredContent"]["content"]

    async def read(self, name, content, **arguments):
        return await self.client.call(READ, path=await self.save(name, content), **arguments)


@pytest.fixture
async def session(world):
    gateway = await world.gateway()
    return Session(gateway, await world.connect(gateway))


BUDGET = [["Fruit", "Bought"], ["Pears, ripe", datetime.datetime(2026, 3, 1), 0.1 + 0.2, "=C2*2"]]
READABLE = {
    "a.csv": (lambda: "é,b\r\n".encode("utf-8-sig"), "page 1 of 1:\né,b\r\n"),
    "unicode.txt": (lambda: "é\tb\r\n".encode("utf-16"), "page 1 of 1:\né\tb\r\n"),
    "legacy.csv": (lambda: "name,town\nRené,Paris\n".encode("cp1252"), "René,Paris\n"),
    "a.pdf": (lambda: samples.pdf("First words", "Second"), "page 1 of 2 (PDF page 1 of 2):\nFirst words"),
    "a.docx": (samples.word_document, "Before the table\n| Pears | 12 |\nAfter the table\n[Footer]\nDraft only"),
    "a.xlsx": (
        lambda: samples.workbook(Budget=BUDGET, Notes=[["Last"]]),
        'row,A,B,C,D\n1,Fruit,Bought\n2,"Pears, ripe",2026-03-01,0.3,=C2*2\n\n[Sheet: Notes]\nrow,A\n1,Last\n',
    ),
    "a.pptx": (samples.slides, "[Slide 1]\n## Quarterly plan\nIn a group\n| In a table |\nNotes: Speak slowly"),
    "a.zip": (lambda: samples.archive(**{"d/a\x1b.txt": b"abc"}), "3\td/a\\x1b.txt\n"),
    "a.tar.gz": (lambda: samples.tar("gz", one=b"abc"), "3\tone\n"),
    "a.csv.gz": (lambda: gzip.compress(b"a,b\n"), "(decompressed):\na,b\n"),
    "misnamed.txt": (lambda: samples.workbook(Only=[[1]]), "[Sheet: Only]\nrow,A\n1,1\n"),
}


@pytest.mark.parametrize("name", READABLE)
async def test_each_kind_of_file_is_read_as_text(session, name):
    make, expected = READABLE[name]
    assert expected in text_of(await session.read(name, make()))


async def test_a_formula_gives_the_value_that_excel_computed(session):
    with zipfile.ZipFile(io.BytesIO(samples.workbook(S=[[2], ["=A1*21"]]))) as book:
        members = {name: book.read(name) for name in book.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    members[sheet] = re.sub(rb"<v ?/>|<v></v>", b"<v>42</v>", members[sheet])
    assert "1,2\n2,42\n" in text_of(await session.read("a.xlsx", samples.archive(**members)))


async def test_a_pdf_page_with_no_text_is_a_picture(session):
    result = await session.read("scan.pdf", samples.pdf("Cover", ""), page=2)
    assert samples.shown_picture(result["content"][1]).getpixel((5, 5)) == (255, 0, 0)


async def test_a_small_picture_is_shown_as_it_is(session):
    result = await session.read("a.png", samples.picture(30, 20))
    assert result["content"][1]["data"] == samples.b64(samples.picture(30, 20))


@pytest.mark.parametrize("image_format", ["PNG", "BMP", "TIFF"])
async def test_any_other_picture_is_shown_in_a_form_that_models_take(session, image_format):
    [_, block] = (await session.read("a", samples.picture(2400, 300, image_format)))["content"]
    image = samples.shown_picture(block)
    assert image.format in ("PNG", "JPEG")
    assert image.width <= 2000
    assert len(block["data"]) <= 700_000


async def test_a_photo_is_turned_upright(session):
    (exif := Image.Exif())[0x0112] = 6
    content = samples.saved_by(lambda buffer: Image.new("RGB", (3000, 100)).save(buffer, "JPEG", exif=exif))
    assert samples.shown_picture((await session.read("a.jpg", content))["content"][1]).height == 2000


async def test_the_pages_of_a_long_text_add_up_to_it(session):
    text = "".join(f"Zeile {number} ist grün\n" for number in range(2000)) + "é" * 9000
    path, pages, count = await session.save("a.log", text.encode()), [], 1
    while len(pages) < count:
        heading, _, body = text_of(await session.client.call(READ, path=path, page=len(pages) + 1)).partition("\n")
        count = int(re.search(r"of (\d+)", heading)[1])
        pages.append(body)
    assert "".join(pages) == text
    past_the_end = await session.client.call(READ, path=path, page=count + 1)
    assert past_the_end["isError"]
    assert f"has {count} pages" in text_of(past_the_end)


def test_any_text_is_cut_into_bounded_pages_that_add_up_to_it():
    for rng in cases(200):
        pieces = [
            "".join(rng.choices("a\né😀", rng.sample(range(1, 99), 4), k=rng.randrange(1, 2500))) for _ in range(3)
        ]
        size = rng.choice([100, 8000])
        pages = [page["text"] for page in paginate([Section(text=pieces)], size)]
        assert "".join(pages) == "".join(pieces)
        assert max(len(page.encode()) for page in pages) <= size
        assert max(page.count("\n") for page in pages) <= 1000


def png_of_size(width, height):
    """Only its header is that large."""
    content = bytearray(samples.picture(4, 4))
    content[16:24] = width.to_bytes(4) + height.to_bytes(4)
    content[29:33] = zlib.crc32(content[12:29]).to_bytes(4)
    return bytes(content)


UNREADABLE = {
    "cut.pdf": (lambda: samples.pdf("Words")[:60], "damaged"),
    "locked.pdf": (samples.encrypted_pdf, "encrypted"),
    "cut.xlsx": (lambda: samples.workbook(S=[[1]])[:-200], "damaged"),
    "hollow.docx": (lambda: samples.archive(**{"[Content_Types].xml": b"", "word/a": b""}), "damaged"),
    "locked.docx": (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "encrypted"),
    "cut.png": (lambda: samples.picture(40, 40)[:2000], "damaged"),
    "a.mp3": (lambda: b"ID3" + bytes(600), "cannot be read here (audio/mpeg)"),
}


@pytest.mark.parametrize("name", UNREADABLE)
async def test_a_file_that_cannot_be_read_says_why(session, name):
    make, reason = UNREADABLE[name]
    result = await session.read(name, make())
    assert result["isError"]
    assert reason in text_of(result)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is enforced at once only there")
async def test_a_picture_that_would_fill_memory_ends_only_the_child(session):
    assert "MiB of memory" in text_of(await session.read("bomb.png", png_of_size(60_000, 60_000)))
    await session.client.call("echo")


async def test_a_child_that_takes_too_long_is_killed(tmp_path, monkeypatch, mock_clock):
    (tmp_path / "endless.py").write_text("import time\ntime.sleep(600)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(reading, "_CHILD", "endless")
    mock_clock.autojump_threshold = 0.3
    started = trio.current_time()
    with open(os.devnull, "r+b") as nothing, pytest.raises(FileError, match="in 45 s"):
        await reading.run_child([], nothing, nothing)
    assert trio.current_time() - started == 45


@pytest.mark.parametrize("spelling", ["file://{path}", "~/Downloads/arcade/a.txt", "a.txt", ' "{path}" '])
async def test_the_path_may_be_spelled_as_models_spell_it(session, spelling):
    path = await session.save("a.txt", b"words")
    assert "words" in text_of(await session.client.call(READ, path=spelling.format(path=path), page="1"))


@pytest.mark.parametrize(
    "arguments",
    [{}, {"path": 7}, {"path": "a\0b"}, {"page": 0}, {"page": "two"}, {"page": True}, {"page": 1, "offset": 9}],
)
async def test_bad_arguments_are_a_tool_error(session, arguments):
    path = await session.save("a.txt", b"words")
    given = {"path": path} | arguments if "page" in arguments else arguments
    assert (await session.client.call(READ, **given))["isError"]


@pytest.mark.cold_start
async def test_a_saved_file_is_read_after_a_restart_and_with_no_gateway(world, session):
    path = await session.save("a.txt", b"words")
    await session.client.close()
    client = await world.connect(session.gateway)
    await session.gateway.stop()
    assert "words" in text_of(await client.call(READ, path=path))


def overwrite_keeping_time(path, secret):
    status = path.stat()
    path.write_bytes(secret.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


REPLACEMENTS = {
    "a link": lambda path, secret: (path.unlink(), path.symlink_to(secret)),
    "a hard link": lambda path, secret: (path.unlink(), path.hardlink_to(secret)),
    "a new file": lambda path, secret: (path.unlink(), path.write_bytes(secret.read_bytes())),
    "a pipe": lambda path, secret: (path.unlink(), os.mkfifo(path)),
    "new bytes and the old time": overwrite_keeping_time,
}
NEEDS = {"a link": needs_symlinks, "a pipe": needs_fifos}


@pytest.mark.parametrize("replacement", [pytest.param(name, marks=NEEDS.get(name, ())) for name in REPLACEMENTS])
async def test_what_is_put_in_a_saved_files_place_is_not_read(world, session, replacement):
    path = await session.save("a.txt", b"words")
    await session.client.call(READ, path=path)
    REPLACEMENTS[replacement](Path(path), world.file("secret", b"hush!"))
    assert "changed or replaced" in text_of(await session.client.call(READ, path=path))


@pytest.mark.parametrize("name", ["Downloads/arcade/mine.txt", "Downloads/arcade/../../mine.txt"])
async def test_no_other_file_is_read(world, session, name):
    await session.save("a.txt", b"words")
    assert "opens no other" in text_of(await session.client.call(READ, path=str(world.file(name, b"hush"))))


@pytest.mark.parametrize(
    ("options", "env", "is_listed"),
    [([], {}, True), (["--ignore-tool", "mcp_remote_*"], {}, False), ([], {"ARCADE_DOWNLOAD_MATERIALIZE": "0"}, False)],
)
async def test_when_the_reader_is_listed(world, options, env, is_listed):
    assert (READ in await (await world.connect(await world.gateway(), *options, **env)).tools()) == is_listed


async def test_it_is_listed_once_however_many_pages_there_are(session):
    session.gateway.page_size = 1
    session.gateway.add_tool("other", None)
    second = await session.client.request("tools/list", cursor="1")
    assert [tool["name"] for tool in second["tools"]] == ["other"]


def saved_files_from(sample, tmp_path):
    (folder := tmp_path / "saved").mkdir()
    for name, entry in json.loads(Path(__file__).with_name(sample).read_text()).items():
        (folder / name).write_text(json.dumps(entry))
    return SavedFiles(tmp_path)


@pytest.mark.parametrize("sample", ["saved-files-v1.json", "saved-files-v2.json"])
def test_each_released_record_of_saved_files_opens(tmp_path, sample):
    record = saved_files_from(sample, tmp_path).find_twin(PurePosixPath("/downloads/a.png"), 5, b"words")
    assert record.path == "/downloads/a-2.png"
    assert record.origins == (Origin(Origin.IN_TEXT, Spelling("data:image/png;base64,")),)
    assert record.modified_ns == 1_700_000_000_000_000_000


def test_a_released_stand_in_is_found(tmp_path):
    stand_in = saved_files_from("saved-files-v2.json", tmp_path).find_stand_in("700b218d8c82")
    assert str(stand_in) == "/downloads/a-2.png#embedded-700b218d8c82"


def test_with_no_state_folder_a_file_is_still_known_until_the_process_ends(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"words")
    saved_files = SavedFiles(path / "not-a-folder")
    saved_files.add(SavedRecord.of(path, path.stat(), b"words", "text/plain"), path)
    with OpenFiles() as files:
        assert saved_files.open(saved_files.find(str(path)), files).read(0, 5) == b"words"


@pytest.mark.parametrize("cropped", [b"", b"BT /F 12 Tf 900 20 Td (Offstage) Tj ET"], ids=["whole", "cropped"])
async def test_a_pdfs_cells_are_kept_apart_and_cropped_text_stays_out(session, cropped):
    row = b"BT /F 8 Tf 20 %d Td (400.01) Tj ET BT /F 8 Tf 70 %d Td (3) Tj ET "
    cells = b"".join(row % (height, height) for height in (190, 181, 172))
    text = text_of(await session.read("a.pdf", samples.pdf(cells + cropped)))
    assert text.splitlines()[1:] == ["| 400.01 | 3 |"] * 3


async def test_calls_that_ask_for_one_file_at_once_share_one_parsing(world, monkeypatch):
    gateway, runs, run_child = await world.gateway(), [], reading.run_child
    gateway.add_tool("get", lambda call: {"name": "a.txt", "content_base64": samples.b64(b"a line\n" * 20_000)})
    monkeypatch.setattr(reading, "run_child", lambda *arguments: runs.append(1) or run_child(*arguments))
    async with bridge_to(gateway) as host:
        await host.open()
        await host.call("get").get()
        replies = [host.call(READ, path="a.txt", page=number) for number in range(1, 11)]
        assert ["a line" in text_of(await reply.get()) for reply in replies] == [True] * 10
    assert len(runs) == 1


@pytest.mark.cold_start
async def test_a_reading_that_is_cut_says_so_on_its_first_page(session, world):
    endless = gzip.compress(b"a line\n" * 150_000) * 300
    (world.home / "sitecustomize.py").write_text(
        "import mcp_remote_trio.files.reader.limits as l; l.SOFT_SECONDS = 0.2"
    )
    session.client = await world.connect(session.gateway, PYTHONPATH=str(world.home))
    assert "goes on past the last page" in text_of(await session.read("a.log.gz", endless))


async def test_find_gives_a_row_with_its_sheet_and_headings_and_each_page_repeats_those(session):
    rows = [["Invoice", "Customer"], *([number, f"Firm {number} Ltd"] for number in range(3000))]
    path = await session.save("a.xlsx", samples.workbook(Cover=[["Hello"]], Sales=rows))
    first, third = [text_of(await session.client.call(READ, path=path, page=page)) for page in (1, 3)]
    assert "page 1: Sheet: Sales (3,001 rows, 2 columns)" in first
    assert third.splitlines()[1:3] == ["[Sheet: Sales]", "1,Invoice,Customer"]
    found = text_of(await session.client.call(READ, path=path, find="FIRM  2718"))
    assert re.fullmatch(
        r"a.xlsx: 1 match .*\n--- page \d+, Sheet: Sales\n1,Invoice,Customer\n2720,2718,Firm 2718 Ltd", found
    )
    later = text_of(await session.client.call(READ, path=path, find="ltd", page=300))
    assert ("3,000 matches" in later, "Firm 2999 Ltd" in later) == (True, True)


@pytest.mark.parametrize("words", ["late fee is 7", "7 percent fee"])
async def test_find_looks_across_lines_and_pages_and_in_any_order(session, words):
    found = text_of(await session.read("a.pdf", samples.pdf("Cover", "The late", "fee is 7 percent"), find=words))
    assert ("1 match" in found, "PDF page" in found, "fee is 7 percent" in found) == (True, True, True)


async def test_long_json_has_an_outline_and_a_record_on_each_line(session):
    orders = ",".join(f'{{"id": {number}, "city": "Z\\u00fcrich {number}", "sum": 1.10}}' for number in range(2000))
    path = await session.save("a.json", f'{{"total": 2000, "orders": [{orders}], "next": null}}'.encode())
    assert re.search(
        r"page 1: orders \(2,000 items\)\npage \d\d: next", text_of(await session.client.call(READ, path=path))
    )
    found = text_of(await session.client.call(READ, path=path, find="zürich 1999"))
    assert found.endswith('orders\n{"id":1999,"city":"Zürich 1999","sum":1.10}')


async def test_a_member_is_read_like_any_other_file(session):
    mail = email.message.EmailMessage()
    mail["From"], mail["Subject"] = "a@example.com", "Grüße"
    mail.set_content("<p>See <a href='https://example.com/a'>this</a></p><style>p {}</style>", "html")
    mail.add_attachment(samples.archive(**{"d/b.pdf": samples.pdf("Inside")}), "application", "zip", filename="a.zip")
    path = await session.save("a.eml", mail.as_bytes())
    text = text_of(await session.client.call(READ, path=path))
    assert ("Subject: Grüße" in text, "a.zip" in text, text.endswith("See this <https://example.com/a>")) == (True,) * 3
    assert "Inside" in text_of(await session.client.call(READ, path=path, member="a.zip/d/b.pdf"))
    shown = await session.client.call(READ, path=path, member="a.zip/b.pdf", as_picture="true")
    assert samples.shown_picture(shown["content"][1]).size == (1200, 600)
    assert "no member" in text_of(await session.client.call(READ, path=path, member="absent"))


async def test_a_guessed_encoding_is_named_and_can_be_corrected(session):
    path = await session.save("a.txt", "Çok güzel bir gün, değil mi?\n".encode("cp1254"))
    assert "a guess" in text_of(await session.client.call(READ, path=path))
    assert "değil" in text_of(await session.client.call(READ, path=path, encoding="cp1254"))
    assert "such as utf-8" in text_of(await session.client.call(READ, path=path, encoding="hex"))


async def test_its_entry_is_short_since_every_request_carries_it(session):
    assert len(json.dumps((await session.client.tools())[READ])) < 1200
