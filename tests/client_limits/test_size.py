"""No result is lost to a client's limits on size, and no picture ends a conversation."""

import json
import os
import time
from pathlib import Path

import pytest

from mcp_remote_trio.files.downloads import folder
from mcp_remote_trio.files.downloads.names import FileInfo
from mcp_remote_trio.files.saved_files import SavedFiles

from ..support import samples
from ..support.client import payload_of, text_of
from ..support.gateway import arcade_result
from ..support.in_process import bridge_to
from ..support.samples import b64
from ..support.schemas import BASE64_PARAM

pytestmark = pytest.mark.tables_in_process

CODEX = "codex-mcp-client"
ROWS = [{"city": "Zürich", "id": number, "share": 1.0, "note": "a, b"} for number in range(6000)]
WORDS = "".join(f"line {number}\n" for number in range(30_000))
PNG = samples.picture(32, 32)


def text(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


def image(data, media_type="image/png"):
    return {"type": "image", "mimeType": media_type, "data": data}


async def result_for(world, sent, name="other", **env):
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: sent, raw=True)
    async with bridge_to(gateway, **env) as host:
        await host.open(clientInfo={"name": name})
        return await host.call("get").get()


@pytest.mark.parametrize("payload", [{"rows": ROWS}, WORDS], ids=["rows", "words"])
async def test_a_result_that_codex_cuts_passes_whole_and_names_a_copy_to_search(world, payload):
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: payload)
    client = await world.connect(gateway, named=CODEX)
    result, sent = await client.call("get"), arcade_result(payload)
    [path] = world.downloads.glob("temporary-copies/*")
    [note] = result["structuredContent"].pop("mcp_remote_file_notes")
    assert str(path) in note
    assert result == sent | {"content": [*sent["content"], text(note)]}
    assert "5999" in text_of(await client.call("mcp_remote_read_file", path=str(path), find="5999"))


async def test_a_client_that_keeps_its_own_copy_gets_nothing_added(world):
    assert await result_for(world, arcade_result(WORDS)) == arcade_result(WORDS)
    assert not world.downloads.exists()


async def test_a_long_text_resource_is_saved_for_every_client(world):
    block = {"type": "resource", "resource": {"uri": "x://a/log.csv", "mimeType": "text/csv", "text": WORDS}}
    result = await result_for(world, {"content": [block]})
    assert result["content"][0] == block
    assert world.copies() == {"log.csv": WORDS.encode()}
    assert "log.csv" in text_of(result)


GO_ROWS = [dict(sorted(row.items())) | {"share": 1} for row in ROWS]


@pytest.mark.parametrize(
    ("blocks", "structured", "saved"),
    [
        ([text({"rows": ROWS})], {"rows": ROWS}, [{"rows": ROWS}]),
        ([text({"rows": ROWS})], {"rows": GO_ROWS}, [{"rows": ROWS}]),
        ([text(ROWS)], {"result": ROWS}, [{"result": ROWS}]),
        ([text(row) for row in ROWS], {"result": ROWS}, [{"result": ROWS}]),
        ([text(ROWS)], {"result": json.dumps(ROWS)}, [ROWS]),
        ([text(ROWS)], None, [ROWS]),
        ([], {"rows": ROWS}, [{"rows": ROWS}]),
        ([text(WORDS)], {"result": WORDS}, [WORDS]),
        ([text(WORDS)], {"rows": ROWS}, [{"rows": ROWS}, WORDS]),
        ([text(WORDS), text("The end.")], None, [f"{WORDS}\nThe end."]),
    ],
    ids=range(10),
)
async def test_a_result_over_the_limit_is_saved_once_as_its_data(world, blocks, structured, saved):
    sent = {"content": blocks} | ({"structuredContent": structured} if structured else {})
    result = await result_for(world, sent, max_result_bytes=50_000)
    copies = sorted(world.copies().items())
    assert [json.loads(data) if name.endswith(".json") else data.decode() for name, data in copies] == saved
    assert all(len(ROWS) <= data.count(b"\n") for _, data in copies)
    assert len(json.dumps(result)) < 50_000
    assert all(name in text_of(result) for name, _ in copies)


async def test_blocks_of_other_kinds_are_not_lost_to_the_limit(world):
    links = [{"type": "resource_link", "uri": f"x://{number}", "name": "a"} for number in range(3000)]
    result = await result_for(world, {"content": links}, max_result_bytes=50_000)
    [rest] = world.copies().values()
    assert [block for block in result["content"] if "uri" in block] + json.loads(rest)["content"] == links


async def test_a_saved_result_and_a_shown_picture_can_be_sent_on(world):
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: {"content": [image(b64(PNG)), text(WORDS * 5)]}, raw=True)
    gateway.add_tool("put", lambda call: {"size": len(call.arguments["file_base64"])}, BASE64_PARAM)
    client = await world.connect(gateway, named="claude-ai")
    result = await client.call("get")
    assert image(b64(PNG)) in result["content"]
    assert sorted(world.copies().values()) == sorted([PNG, WORDS.encode() * 5])
    for path in world.downloads.glob("temporary-copies/*"):
        assert str(path) in text_of(result)
        assert payload_of(await client.call("put", file_path=str(path))) == {"size": len(b64(path.read_bytes()))}


async def test_no_other_message_passes_a_clients_longest_line(world):
    async def read(call):
        await call.notify("notifications/message", level="info", data="x " * 2**22)
        return {"contents": [{"uri": "x://a", "text": "x " * 2**22}]}

    gateway = await world.gateway()
    gateway.methods["resources/read"] = read
    client = await world.connect(gateway, named=CODEX)
    assert "that this client takes" in (await client.error("resources/read", uri="x://a"))["message"]
    assert max(map(len, client.lines)) < 10_000


@pytest.mark.parametrize(
    ("block", "size"),
    [
        (image(b64(PNG), "image/jpeg"), (32, 32)),
        (image(b64(PNG), "png"), (32, 32)),
        (image(f"data:image/png;base64,{b64(PNG)}"), (32, 32)),
        (image(b64(PNG).replace("+", "-").replace("/", "_")), (32, 32)),
        (image(b64(samples.picture(9, 9000))), (2, 2000)),
        (image(b64(samples.picture(2560, 9))), (2560, 9)),
        (image(b64(PNG[:-200])), None),
        (image(b64(b"\x00\x01 no picture at all" * 9)), None),
    ],
    ids=range(8),
)
async def test_a_picture_is_mended_or_else_saved_and_not_shown(world, block, size):
    result = await result_for(world, {"content": [block]})
    shown = [block for block in result["content"] if block["type"] == "image"]
    assert [(samples.shown_picture(item).size, item["mimeType"]) for item in shown] == [(size, "image/png")] * bool(
        size
    )
    [path] = [path for path in world.downloads.rglob("*") if path.is_file()]
    assert str(path) in text_of(result)


async def test_an_image_block_with_no_base64_becomes_words(world):
    result = await result_for(world, {"content": [image("https://example.com/a b.png")]})
    assert [block["type"] for block in result["content"]] == ["text"]
    assert "https://example.com/a b.png" in text_of(result)


def test_only_our_own_unchanged_copies_are_deleted(tmp_path, monkeypatch):
    copies = folder.DownloadFolder(tmp_path / "downloads", SavedFiles(tmp_path / "state")).copies
    old, edited, swapped = (copies.save([b"words"], FileInfo("a.txt"), "a").path for _ in range(3))
    edited.write_bytes(b"other words")
    status = swapped.stat()
    swapped.write_bytes(b"WORDS")
    os.utime(swapped, ns=(status.st_atime_ns, status.st_mtime_ns))
    (theirs := old.with_name("theirs.txt")).write_bytes(b"words")
    copies.delete_old_copies()
    assert old.exists()
    in_eight_days = time.time() + 8 * 86400
    monkeypatch.setattr(time, "time", lambda: in_eight_days)
    copies.delete_old_copies()
    assert set(Path(copies.path).iterdir()) == {edited, swapped, theirs}


def test_the_oldest_copies_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MAX_COPIES_BYTES", 250)
    copies = folder.DownloadFolder(tmp_path / "downloads", SavedFiles(tmp_path / "state")).copies
    for name in "abcd":
        copies.save([b"x" * 100], FileInfo(f"{name}.txt"), "a")
        time.sleep(0.02)
    assert sorted(path.name for path in copies.path.iterdir()) == ["c.txt", "d.txt"]
