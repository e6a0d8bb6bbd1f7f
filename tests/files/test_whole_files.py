"""A file is saved with exactly its bytes, or not under its name."""

import errno
import gzip
import random
import zlib
from pathlib import Path

import pytest

from mcp_remote_trio.errors import FileError
from mcp_remote_trio.files.downloads.folder import DownloadFolder
from mcp_remote_trio.files.downloads.names import FileInfo, choose_name
from mcp_remote_trio.files.downloads.partial import PartialFile
from mcp_remote_trio.files.saved_files import SavedFiles

from ..support.client import text_of
from ..support.file_server import FileServer
from ..support.http import Server
from ..support.samples import b64, pdf, picture
from .results import result_of

pytestmark = pytest.mark.tables_in_process

PDF = b"%PDF-1.7\n" + random.Random(0).randbytes(100_000)
PAGE_BYTES = 16384


def page_by_start_byte(call):
    start = call.arguments.get("start_byte", 0)
    data = PDF[start : start + call.arguments.get("max_bytes", PAGE_BYTES)]
    end = start + len(data)
    return {"file_name": "a.pdf", "content_base64": b64(data), "next_offset": end, "is_final": end == len(PDF)}


async def test_a_tool_with_no_offset_parameter_is_not_asked_for_more_pages(world):
    gateway = await world.gateway()
    gateway.add_tool("download_file", page_by_start_byte, {"start_byte": {"type": "integer"}})
    await (await world.connect(gateway)).call("download_file")
    assert world.saved() == {"a.pdf.from-0.part": PDF[:PAGE_BYTES]}
    assert len(gateway.calls("download_file")) == 1


@pytest.mark.parametrize("sign", [{}, {"start_byte": 0, "next_offset": None}], ids=["by its end", "by its start"])
async def test_a_last_page_that_begins_again_is_noticed(world, sign):
    def page(call):
        return page_by_start_byte(call) | (sign if "offset" in call.arguments else {})

    gateway = await world.gateway()
    gateway.add_tool("download_file", page)
    result = await (await world.connect(gateway)).call("download_file")
    assert "does not match its stated offsets" in text_of(result)
    assert world.saved() == {}


def link_to(uri, **more):
    return {"content": [{"type": "resource_link", "uri": uri, "name": "a.pdf", "mimeType": "application/pdf"} | more]}


@pytest.mark.parametrize(
    "fields",
    [{"text": "", "blob": b64(PDF)}, {"text": b64(PDF), "blob": ""}, {"text": b64(PDF)}],
    ids=["an empty text", "an empty blob", "base64 as text"],
)
async def test_a_linked_resource_is_read_as_an_embedded_one_is(world, fields):
    gateway = await world.gateway()
    gateway.add_tool("export_file", lambda call: link_to("files://a.pdf"), raw=True)
    gateway.methods["resources/read"] = lambda call: {"contents": [{"uri": "files://a.pdf"} | fields]}
    await (await world.connect(gateway)).call("export_file")
    assert world.saved() == {"a.pdf": PDF}


@pytest.mark.parametrize(
    ("text", "is_the_file"),
    [("Error: it is no longer there", False), (PDF.decode(errors="replace"), False), (pdf("Words").decode(), True)],
    ids=["an error", "spoilt by decoding", "a PDF that is all ASCII"],
)
async def test_a_resources_text_is_not_taken_for_a_binary_file(world, text, is_the_file):
    gateway = await world.gateway()
    gateway.add_tool("export_file", lambda call: link_to("files://a.pdf"), raw=True)
    gateway.methods["resources/read"] = lambda call: {"contents": [{"uri": "files://a.pdf", "text": text}]}
    await (await world.connect(gateway)).call("export_file")
    assert world.saved() == ({"a.pdf": text.encode()} if is_the_file else {})


async def test_a_csv_that_is_labelled_as_excels_is_saved(world):
    gateway = await world.gateway()
    link = link_to("files://a.csv", name="a.csv", mimeType="application/vnd.ms-excel")
    gateway.add_tool("export_file", lambda call: link, raw=True)
    gateway.methods["resources/read"] = lambda call: {"contents": [{"uri": "files://a.csv", "text": "a,b\n1,2\n"}]}
    await (await world.connect(gateway)).call("export_file")
    assert world.saved() == {"a.csv": b"a,b\n1,2\n"}


async def download(world, url):
    gateway = await world.gateway()
    gateway.add_tool("export", lambda call: {"download_url": url})
    return await (await world.connect(gateway, MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1")).call("export")


@pytest.mark.parametrize(
    ("coding", "compress"), [("X-GZIP", bytes), ("deflate", zlib.compress), ("gzip, gzip", gzip.compress)]
)
async def test_a_gzip_file_keeps_only_its_own_compression(world, coding, compress):
    content = gzip.compress(PDF)
    headers = {"Content-Encoding": coding}
    host = await Server(lambda exchange: exchange.reply(200, compress(content), headers)).start(world.nursery)
    await download(world, f"{host.root}/a.tar.gz")
    assert world.saved() == {"a.tar.gz": content}


@pytest.mark.parametrize("status", [200, 206])
@pytest.mark.parametrize(("first", "end"), [(0, 1000), (1000, len(PDF)), (0, len(PDF))])
async def test_a_range_that_nobody_asked_for_counts_if_it_is_the_whole_file(world, status, first, end):
    headers = {"Content-Range": f"bytes {first}-{end - 1}/{len(PDF)}"}
    host = await Server(lambda exchange: exchange.reply(status, PDF[first:end], headers)).start(world.nursery)
    await download(world, f"{host.root}/a.pdf")
    assert world.saved() == ({"a.pdf": PDF} if end - first == len(PDF) else {})


async def test_a_stated_range_is_of_the_bytes_before_a_proxy_compressed_them(world):
    content = PDF + bytes(50_000)
    headers = {"Content-Range": f"bytes 0-{len(content) - 1}/{len(content)}", "Content-Encoding": "gzip"}
    host = await Server(lambda exchange: exchange.reply(200, gzip.compress(content), headers)).start(world.nursery)
    await download(world, f"{host.root}/a.pdf")
    assert world.saved() == {"a.pdf": content}


async def test_a_file_that_is_cut_before_its_first_byte_is_fetched_again(world):
    host = await FileServer(PDF).start(world.nursery)
    host.cut_after = lambda number: 0 if number == 0 else None
    await download(world, f"{host.root}/a.pdf")
    assert world.saved() == {"a.pdf": PDF}


@pytest.mark.parametrize(
    ("head", "saved"), [(b"", {}), (b"Content-Length: 1000\r\n", {"a.pdf": PDF[:1000]})], ids=["cut", "outdated"]
)
async def test_a_links_size_counts_where_nothing_else_would_show_a_cut(world, head, saved):
    answer = b"HTTP/1.1 200 OK\r\n%s\r\n%s" % (head, PDF[:1000])
    host = await Server(lambda exchange: exchange.stream.send_all(answer)).start(world.nursery)
    gateway = await world.gateway()
    gateway.add_tool("export_file", lambda call: link_to(f"{host.root}/a.pdf", size=len(PDF)), raw=True)
    await (await world.connect(gateway, MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1")).call("export_file")
    assert host.seen
    assert world.saved() == saved


@pytest.mark.parametrize("has_links", [True, False])
def test_a_write_that_fails_only_at_close_leaves_nothing(tmp_path, monkeypatch, has_links):
    partial = PartialFile(tmp_path / "downloads")
    partial.write(0, [PDF])
    close = partial._file.close

    def close_as_on_a_full_share():
        close()
        raise OSError(errno.ENOSPC, "No space left on device")

    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    partial._file.close = close_as_on_a_full_share
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    with pytest.raises(FileError, match="No space"):
        DownloadFolder(partial.folder, SavedFiles(tmp_path)).publish(partial, FileInfo("a.pdf"), "tool")
    partial.discard()
    partial._file.close = close
    assert list(partial.folder.iterdir()) == []


def test_a_picture_does_not_take_the_name_of_a_drawing():
    assert choose_name(FileInfo("a.svg", "image/svg+xml"), "tool", picture(4, 4)).numbered(1) == "a.svg.png"


async def test_a_picture_beside_a_document_does_not_take_its_name_or_type(world):
    png = picture(60, 60)
    payload = {"filename": "a.pdf", "mime_type": "application/pdf", "screenshot": b64(png), "content_base64": b64(PDF)}
    listed = (await result_of(world, payload))["structuredContent"]["mcp_remote_saved_files"]
    assert world.saved() == {"a.pdf": PDF, "a.pdf.png": png}
    assert {file["name"]: file["mime_type"] for file in listed} == {
        "a.pdf": "application/pdf",
        "a.pdf.png": "image/png",
    }
