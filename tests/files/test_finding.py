"""What is found in a result, what it is called, and what happens when it cannot be saved."""

import base64
import json
import os
import random
import sys

import pytest

from mcp_remote_trio.files.downloads.folder import DownloadFolder
from mcp_remote_trio.files.downloads.names import FileInfo, choose_name
from mcp_remote_trio.files.saved_files import SavedFiles

from ..support import chunked, samples
from ..support.client import text_of
from ..support.gateway import arcade_result
from ..support.samples import b64
from .results import result_of, sample, stand_in_in, text_result

pytestmark = pytest.mark.tables_in_process

PDF, CSV = samples.pdf("Words"), b"fruit,count\npears,12\nplums,7\n"
MP3 = b"\xff\xfb\x90\x64" + random.Random(0).randbytes(900)
JSON_TYPE = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("tool", "payload"),
    [
        ("get", {"text": "Introduction", "size": 9}),
        ("get", {"name": "a.txt", "content": "Introduction", "size": 12}),
        ("get", {"name": ".nvmrc", "encoding": "base64", "content": "lts/iron\n", "size": 9}),
        ("get", {"name": "VERSION", "encoding": "base64", "content": "mainline"}),
        ("get", {"name": "a.sha256", "encoding": "base64", "content": "0f" * 32}),
        ("get", {"name": "a.md", "text": "Responsibilities"}),
        ("get", {"name": "api.key", "content": b64(b"a very secret value indeed")}),
        ("get", {"name": "db-password", "value": b64(b"a very secret value indeed")}),
        ("get_secret", {"contentType": "application/x-pkcs12", "value": b64(MP3)}),
        ("base64_encode", {"result_base64": b64(CSV * 9)}),
        ("get", f"The key, in base64:\n-----BEGIN PUBLIC KEY-----\n{base64.encodebytes(MP3 * 2).decode()}-----END"),
        ("get", f"Your base64 token: {b64(MP3[:90])}"),
    ],
    ids=range(12),
)
async def test_words_ids_and_secrets_that_decode_are_left(world, tool, payload):
    assert await result_of(world, payload, tool=tool) == arcade_result(payload)


FOUND = {
    "a blob block": ({"content": [{"type": "blob", "mimeType": "audio/mpeg", "data": b64(MP3)}]}, "tool.mp3", MP3),
    "a resource's text": (
        {
            "content": [
                {"type": "resource", "resource": {"uri": "x://a.mp3", "mimeType": "audio/mpeg", "text": b64(MP3)}}
            ]
        },
        "a.mp3",
        MP3,
    ),
    "a type beside it": (arcade_result({"mimeType": "text/csv", "data": b64(CSV)}), "tool.csv", CSV),
    "a name beside it": (arcade_result({"fileName": "a.mp3", "body": b64(MP3)}), "a.mp3", MP3),
    "after prose": (text_result(f"{'Words. ' * 99}\nFilename: a.csv\nBase64:\n{b64(CSV * 2)}"), "a.csv", CSV * 2),
    "amid prose": (text_result(f"Here it is:\n```\n{base64.encodebytes(PDF).decode()}```\nEnjoy."), "tool.pdf", PDF),
}


@pytest.mark.parametrize("where", FOUND)
async def test_base64_is_found(world, where):
    sent, name, content = FOUND[where]
    result = await result_of(world, sent, raw=True)
    assert world.saved() == {name: content}
    assert b64(content)[:30] not in json.dumps(result)


@pytest.mark.parametrize("size", [57 * 500, 57 * 500 + 1, 57 * 6000, 57 * 6000 + 3])
@pytest.mark.parametrize("spelling", ["wrapped", "one line"])
@pytest.mark.parametrize("after", ["\nNext line", "\nDone"])
async def test_the_size_of_a_message_never_changes_a_verdict(world, size, spelling, after):
    content, gateway = sample("png", size - 8), await world.gateway()
    encoded = base64.encodebytes(content).decode().rstrip() if spelling == "wrapped" else b64(content)
    payload = {"note": f"See data:image/png;base64,{encoded}{after}"}

    async def reply_with_escaped_slashes(exchange):
        if exchange.json.get("method") == "tools/call":
            result = arcade_result(payload)
            result["content"][0]["text"] = result["content"][0]["text"].replace("/", "\\/")
            body = json.dumps({"jsonrpc": "2.0", "id": exchange.json["id"], "result": result})
            await exchange.reply(200, body.replace("/", "\\/").encode(), JSON_TYPE)
        return exchange.finished

    gateway.intercept = reply_with_escaped_slashes
    result = await (await world.connect(gateway)).call("echo")
    assert world.saved() == {"echo.png": content}
    expected = f"See {stand_in_in(result['structuredContent']['note'], world.downloads / 'echo.png')}{after}"
    assert result["structuredContent"]["note"] == json.loads(result["content"][0]["text"])["note"] == expected


@pytest.mark.parametrize(
    ("beside", "name"),
    [
        ({"truncated": True}, "a.pdf.from-0.part"),
        ({"hasMore": True, "offset": 4096}, "a.pdf.from-4096.part"),
        ({"has_more": False, "offset": 4096}, "a.pdf.from-4096.part"),
        ({"content_truncated": True}, "a.pdf.from-0.part"),
        ({"total_size": len(PDF) + 3}, "a.pdf.from-0.part"),
        ({"size": 90_000, "offset": 4096}, "a.pdf.from-4096.part"),
        ({"next_offset": len(PDF)}, "a.pdf.from-0.part"),
        ({"chunk_index": 0, "total_chunks": 4}, "a.pdf.chunk-0.part"),
        ({"content": f"data:application/pdf;base64,{b64(PDF)}", "truncated": True}, "a.pdf.from-0.part"),
        ({"offset": 4096, "next_offset": None}, "a.pdf.from-4096.part"),
        ({"chunk_index": 3, "is_last_chunk": True}, "a.pdf.chunk-3.part"),
        ({"file_size": 90_000, "bytes_returned": len(PDF)}, "a.pdf.from-0.part"),
        ({"truncated": False}, "a.pdf"),
        ({"offset": 0, "next_offset": None}, "a.pdf"),
        ({"summary_truncated": True}, "a.pdf"),
        ({"total_size": len(PDF), "offset": 0, "next_offset": len(PDF)}, "a.pdf"),
        ({"total_size": len(b64(PDF))}, "a.pdf"),
        ({"size": 90_000}, "a.pdf"),
        ({"size": len(PDF), "offset": 4096}, "a.pdf"),
        ({"chunk_index": 0, "total_chunks": 1}, "a.pdf"),
    ],
)
async def test_a_part_is_named_as_one(world, beside, name):
    result = await result_of(world, {"name": "a.pdf", "content": b64(PDF)} | beside)
    assert list(world.saved()) == [name]
    assert ("Only part" in text_of(result)) == name.endswith(".part")


@pytest.mark.parametrize("prefix", ["", "data:image/png;base64,"], ids=["base64", "a data: URI"])
@pytest.mark.parametrize(
    ("key", "beside"),
    [
        ("screenshot", {"text": "Welcome here", "truncated": True}),
        ("screenshot", {"markdown": "Welcome here", "next_offset": 5000}),
        ("screenshot", {"total_bytes": 2_000_000}),
        ("chart", {"rows": [1, 2], "has_more": True}),
        ("image_base64", {"text": "A passage", "chunk_index": 2, "total_chunks": 9}),
    ],
)
async def test_a_picture_is_whole_though_what_it_stands_beside_is_not(world, key, beside, prefix):
    picture = samples.picture(60, 60)
    await result_of(world, {key: prefix + b64(picture)} | beside)
    assert world.saved() == {"tool.png": picture}


async def test_a_drawing_is_whole_though_the_rows_beside_it_are_not(world):
    drawing = b"<svg>%s</svg>" % (b"<g/>" * 300)
    await result_of(world, {"rows": [1, 2], "has_more": True, "name": "a.svg", "chart_base64": b64(drawing)})
    assert world.saved() == {"a.svg": drawing}


@pytest.mark.parametrize("key", ["image_base64", "screenshot"])
@pytest.mark.parametrize("beside", [{"has_more": True, "warnings": [], "file": "a"}, {"total_size": 90_000}], ids=str)
async def test_part_of_a_picture_is_named_as_one(world, key, beside):
    await result_of(world, {"name": "a.png", key: b64(samples.picture(60, 60)[:3000])} | beside)
    assert list(world.saved()) == ["a.png.from-0.part"]


@pytest.mark.parametrize("arguments", [{"max_bytes": len(PDF)}, {}], ids=["a peek", "over the cap"])
async def test_the_first_page_of_a_huge_file_is_kept(world, arguments):
    gateway = await world.gateway()
    page = {"name": "a.pdf", "content": b64(PDF), "total_size": 400 * 2**20, "next_offset": len(PDF), "is_final": False}
    gateway.add_tool(chunked.PAGED, lambda call: page)
    result = await (await world.connect(gateway)).call(chunked.PAGED, **arguments)
    assert world.saved() == {"a.pdf.from-0.part": PDF}
    assert ("over the limit" in text_of(result)) == (not arguments)


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
async def test_when_the_disk_fills_only_the_failed_file_is_replaced_by_a_reason(world):
    gateway = await world.gateway()
    sizes = {"a.pdf": 100, "b.pdf": 200, "c.pdf": 50_000, "d.pdf": 300}
    gateway.add_tool("get", lambda call: [{"name": n, "content": b64(sample("pdf", s))} for n, s in sizes.items()])
    client = await world.connect(gateway)
    client.limit("RLIMIT_FSIZE", 20_000)
    result = await client.call("get")
    assert not result.get("isError")
    assert "File too large" in result["structuredContent"]["result"][2]["content"]
    assert [file["name"] for file in result["structuredContent"]["mcp_remote_saved_files"]] == sorted(world.saved())
    assert sorted(world.saved()) == ["a.pdf", "b.pdf", "d.pdf"]


async def test_short_text_that_cannot_be_saved_is_still_given(world):
    blocked = str(world.file("a-file") / "folder")
    result = await result_of(world, {"name": "a.csv", "content": b64(CSV)}, ARCADE_DOWNLOAD_DIR=blocked)
    assert CSV.decode() in result["structuredContent"]["content"]


async def test_a_tasks_result_that_failed_to_save_is_tried_again(world):
    gateway = await world.gateway()
    gateway.methods["tasks/result"] = lambda call: arcade_result({"name": "a.pdf", "content": b64(PDF)})
    client, obstacle = await world.connect(gateway), world.file("Downloads")
    assert "not saved" in text_of(await client.request("tasks/result", taskId="t"))
    obstacle.unlink()
    await client.request("tasks/result", taskId="t")
    assert world.saved() == {"a.pdf": PDF}


async def test_a_chunked_downloads_notice_is_searched_like_any_result(world):
    gateway, thumbnail = await chunked.drive(world), sample("png", 600_000)
    notice = chunked.NOTICE | {"thumbnail_base64": base64.encodebytes(thumbnail).decode()}
    gateway.add_tool(chunked.DOWNLOAD, lambda call: notice)
    result = await (await world.connect(gateway)).call(chunked.DOWNLOAD)
    assert world.saved() == {"film.mp4": chunked.CONTENT, "film-thumbnail.png": thumbnail}
    assert json.loads(result["content"][0]["text"])["thumbnail_base64"] == str(world.downloads / "film-thumbnail.png")


@pytest.mark.parametrize(
    ("info", "content", "name"),
    [
        (FileInfo("Invoice from acme.com"), PDF, "Invoice from acme.com.pdf"),
        (FileInfo("Letter to J.Smith"), PDF, "Letter to J.Smith.pdf"),
        (FileInfo("Visits to acme.org", "text/csv"), CSV, "Visits to acme.org.csv"),
        (FileInfo("feed", "application/xml"), b"<a/>", "feed.xml"),
        (FileInfo("feed", "text/xml; charset=utf-8"), b"<a/>", "feed.xml"),
        (FileInfo("main.tsx", "text/plain"), CSV, "main.tsx"),
        (FileInfo("app.jar"), samples.archive(a=b""), "app.jar"),
        (FileInfo("view.php", "application/pdf", is_name_borrowed=True), PDF, "view.pdf"),
        (FileInfo("report.html", "application/pdf", is_name_borrowed=True), PDF, "report.pdf"),
        (FileInfo("in/report.docx", None, is_name_borrowed=True), PDF, "report.pdf"),
        (FileInfo("in/report.pdf", "text/csv", is_name_borrowed=True), CSV, "report.csv"),
    ],
)
def test_a_file_gets_the_name_that_a_person_would_give_it(info, content, name):
    assert choose_name(info, "tool", content).numbered(1) == name


@pytest.mark.parametrize("uri", [f"data:application/pdf;base64,{b64(PDF)}", "https://a.test/view?id=7"], ids=range(2))
async def test_a_name_that_only_the_call_has_is_used(world, uri):
    gateway = await world.gateway()
    block = {"type": "resource", "resource": {"uri": uri, "mimeType": "application/pdf", "blob": b64(PDF)}}
    gateway.add_tool("get", lambda call: {"content": [block]}, raw=True)
    await (await world.connect(gateway)).call("get", fileName="spec.pdf")
    assert world.saved() == {"spec.pdf": PDF}


async def test_the_same_bytes_under_the_same_name_are_saved_once(world):
    first, second = sample("pdf", 90_000), sample("pdf", 89_999) + b"!"
    for content in (first, first, second, second):
        await result_of(world, {"name": "a.pdf", "content": b64(content)})
    assert world.saved() == {"a.pdf": first, "a-2.pdf": second}


async def test_a_copy_that_the_user_has_changed_is_not_given_again(world):
    await result_of(world, {"name": "a.pdf", "content": b64(PDF)})
    (world.downloads / "a.pdf").write_bytes(b"mine")
    await result_of(world, {"name": "a.pdf", "content": b64(PDF)})
    assert world.saved() == {"a.pdf": b"mine", "a-2.pdf": PDF}


async def test_one_data_uri_30_000_times_is_one_file(world):
    uri = f"data:image/png;base64,{b64(sample('png', 800))}"
    result = await result_of(world, text_result(f"![]({uri}) " * 30_000), raw=True)
    text = result["content"][0]["text"]
    assert text == f"![]({stand_in_in(text, world.downloads / 'tool.png')}) " * 30_000


def test_a_free_name_among_many_namesakes_takes_few_looks(tmp_path, monkeypatch):
    for name in ["a.txt", *(f"a-{number}.txt" for number in range(2, 2001))]:
        (tmp_path / name).touch()
    looks, exists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: looks.append(path) or exists(path))
    saved = DownloadFolder(tmp_path, SavedFiles(tmp_path / "state")).save([b"new"], FileInfo("a.txt"), "tool")
    assert saved.path.name == "a-2001.txt"
    assert len(looks) < 30


@pytest.mark.parametrize("contents", [{"blob": b64(CSV)}, {"text": CSV.decode()}], ids=["blob", "text"])
@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_link_to_the_servers_own_file_is_read_from_the_server(world, contents, era):
    gateway, uri = await world.gateway(era), world.file("a.csv", b"local").as_uri()
    link = {"type": "resource_link", "uri": uri, "name": "The export"}
    gateway.add_tool("export", lambda call: {"content": [link]}, raw=True)
    gateway.methods["resources/read"] = lambda call: {"contents": [{"uri": call.params["uri"]} | contents]}
    result = await (await world.connect(gateway)).call("export")
    assert result["content"][0] == link
    assert world.saved() == {"a.csv": CSV}


async def test_a_resource_that_cannot_be_read_changes_nothing(world):
    sent = {"content": [{"type": "resource_link", "uri": "x://a.csv", "name": "a.csv"}]}
    assert await result_of(world, sent, raw=True, tool="export") == sent
