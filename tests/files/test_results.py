"""Files inside results. `results.json` holds synthetic, model-labelled cases in the shapes of Arcade's tools."""

import base64
import json
import random
import re
import sys
from pathlib import Path

import jsonschema
import pytest

from ..support import samples
from ..support.client import eventually, payload_of, text_of
from ..support.gateway import arcade_result
from ..support.platforms import needs_symlinks
from .results import b64, result_of, sample, stand_in_in

pytestmark = pytest.mark.tables_in_process

CASES = json.loads(Path(__file__).with_name("results.json").read_text())
TYPES = {"pdf": "application/pdf", "png": "image/png", "html": "text/html"}


@pytest.mark.parametrize("size", [900, 400_000], ids=["in memory", "spooled"])
async def test_every_labelled_case(world, size):
    gateway, fetched = await world.gateway(), []

    async def serve_samples(exchange):
        if exchange.path.startswith("/files/"):
            fetched.append(kind := exchange.path.removeprefix("/files/"))
            await exchange.reply(200, sample(kind, size), {"Content-Type": TYPES[kind]})
        return exchange.finished

    def fill(found):
        return b64(sample(found[2], size)) if found[1] == "B64" else f"{gateway.root}/files/{found[2]}"

    gateway.intercept = serve_samples
    client = await world.connect(gateway)
    for case in CASES:
        payload = json.loads(re.sub(r"\{\{(B64|URL):(\w+)\}\}", fill, json.dumps(case["payload"])))
        gateway.add_tool(case["tool"], lambda call, payload=payload: payload)
        result = await client.call(case["tool"])
        saved = sorted(world.downloads.glob("*"))
        assert [path.read_bytes() for path in saved] == [sample(file["bytes"], size) for file in case["save"]], case[
            "id"
        ]
        assert json.loads(result["content"][0]["text"]) == payload_of(result)
        for path, file in zip(saved, case["save"], strict=True):
            assert path.name.endswith(file["name_hint"]), case["id"]
            assert json.dumps(str(path))[1:-1] in json.dumps(result["structuredContent"])
            assert len(client.lines[-1]) < 4096
            path.unlink()
        if not case["save"]:
            assert (result, fetched) == (arcade_result(payload), []), case["id"]
        assert "html" not in fetched
        fetched.clear()


async def test_one_file_with_its_path_in_both_copies_fits_the_schema_shown(world):
    gateway, content = await world.gateway(), sample("pdf", 3_000_000)
    field = {"type": "string", "format": "byte", "pattern": "^[A-Za-z0-9+/]*=*$", "minLength": 1000}
    properties = {"name": {"type": "string"}, "content": field, "image_url": {"type": "string", "format": "uri"}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    payload = {"name": "Q3", "content": b64(content), "image_url": gateway.root + "/absent"}
    gateway.add_tool("get", lambda call: payload, outputSchema=schema)
    plain = {"type": "object", "properties": {"n": {"type": "string", "maxLength": 3}}, "additionalProperties": False}
    gateway.add_tool("plain", None, outputSchema=plain)
    client = await world.connect(gateway)
    tools, result = await client.tools(), await client.call("get")
    jsonschema.validate(result["structuredContent"], tools["get"]["outputSchema"])
    assert tools["plain"]["outputSchema"]["properties"]["n"] == plain["properties"]["n"]
    assert world.saved() == {"Q3.pdf": content}
    path = str(world.downloads / "Q3.pdf")
    assert result["structuredContent"]["content"] == json.loads(result["content"][0]["text"])["content"] == path
    assert f"Q3.pdf (2.9 MiB, application/pdf) to {path}" in text_of(result)


@pytest.mark.parametrize("size", [200, 500_000])
async def test_every_form_of_base64_gives_the_same_bytes(world, size):
    content = b"\xfb\xff\xfe" + random.Random(0).randbytes(size)
    forms = [base64.urlsafe_b64encode(content).decode(), b64(content).rstrip("="), base64.encodebytes(content).decode()]
    files = [{"filename": f"{n}.bin", "content_base64": text} for n, text in enumerate([*forms, b64(content) + "!"])]
    result = await result_of(world, files)
    assert world.saved() == {f"{n}.bin": content for n in range(3)}
    assert result["structuredContent"]["result"][3] == json.loads(result["content"][0]["text"])[3] == files[3]


async def test_a_vague_key_needs_evidence(world):
    content = random.Random(1).randbytes(3000)
    doubtful = [
        {"content": b64(content)},
        {"data": b64(content), "size": 7},
        {"data": "test"},
        {"file_content": "Hello"},
    ]
    doubtful += [{"base64": "aGk="}, {"text": "like data:image/png;base64,iVBORw0KGgo... here"}]
    doubtful += [{"content": b64(sample("png", 99)), "encoding": "utf-8"}]
    assert await result_of(world, doubtful) == arcade_result(doubtful)
    await result_of(
        world,
        [{"name": "a", "data": b64(content), "size": "3000"}, {"name": "b", "data": "QUJD", "encoding": "base64"}],
    )
    assert world.saved() == {"a.bin": content, "b.bin": b"ABC"}


@pytest.mark.parametrize("size", [900, 400_002])
async def test_prose_around_a_data_uri_survives(world, size):
    content = sample("png", size + 1)
    result = await result_of(world, f"One: data:image/png;base64,{b64(content)}\nNext line.")
    [path] = world.downloads.iterdir()
    assert path.read_bytes() == content
    text = result["structuredContent"]["result"]
    assert text == result["content"][0]["text"] == f"One: {stand_in_in(text, path)}\nNext line."


async def test_native_blocks(world):
    small, large = samples.picture(9, 9), sample("png", 1_200_000)
    blocks = [{"type": "image", "mimeType": "image/png", "data": b64(content)} for content in (small, large)]
    blocks.append({"type": "resource", "resource": {"uri": "x://y/a%20b.txt", "blob": b64(b"hi")}})
    result = await result_of(world, {"content": blocks}, raw=True)
    assert result["content"][0] == blocks[0]
    assert world.saved() == {"tool.png": large, "a b.txt": b"hi"}
    assert [Path(block["text"]).name for block in result["content"][1:3]] == ["tool.png", "a b.txt"]


async def test_names_are_made_safe_and_nothing_is_overwritten(world):
    victim = world.file("victim")
    world.file("Downloads/arcade/a.txt", b"mine")
    names = {
        "a.txt": "a-2.txt",
        "../../victim": "victim.bin",
        "C:\\Windows\\x.dll": "x.dll",
        ".bashrc": "bashrc.bin",
        "..": "tool.bin",
        "-rf\n\x1b\u202egpj.exe": "rf gpj.exe",
        "CON.txt": "CON_.txt",
        "nul .txt": "nul_.txt",
        "Aux .old.tar.gz": "Aux_ .old.tar.gz",
        "COM¹.txt": "COM¹_.txt",
        "conin$.txt": "conin$_.txt",
        "console.txt": "console.txt",
        "a.LNK": "a.LNK.download",
        "b.url. ": "b.url.download",
        "c.library-ms": "c.library-ms.bin",
        "d.{20D04FE0-3AEA-1069-A2D8-08002B30309D}": "d.{20D04FE0-3AEA-1069-A2D8-08002B30309D}.bin",
        "Desktop.ini": "Desktop_.ini",
        "e.txt:stream": "e.txt_stream.bin",
        "a:b?.tar.gz": "a_b_.tar.gz",
        "é" * 300 + ".pdf": "é" * 75 + ".pdf",
    }
    files = [{"name": name, "content": b64(b"%d" % n), "encoding": "base64"} for n, name in enumerate(names)]
    rows = (await result_of(world, files))["structuredContent"]["result"]
    assert [row["content"] for row in rows] == [str(world.downloads / name) for name in names.values()]
    assert (victim.read_bytes(), (world.downloads / "a.txt").read_bytes()) == (b"some content", b"mine")


@needs_symlinks
async def test_a_link_to_nothing_is_not_written_through(world):
    world.downloads.mkdir(parents=True)
    (world.downloads / "link.txt").symlink_to(world.home / "not-yet")
    result = await result_of(world, {"name": "link.txt", "content": b64(b"a"), "encoding": "base64"})
    assert result["structuredContent"]["content"] == str(world.downloads / "link-2.txt")
    assert not (world.home / "not-yet").exists()


@pytest.mark.parametrize("cause", ["over the limit", "ARCADE_DOWNLOAD_DIR"])
async def test_a_file_that_cannot_be_saved_is_replaced_by_a_short_reason(world, cause):
    env = {"over the limit": {"ARCADE_MAX_FILE_BYTES": "1MB"}}.get(cause)
    env = env or {"ARCADE_DOWNLOAD_DIR": str(world.file("a-file") / "folder")}
    result = await result_of(world, {"filename": "a.pdf", "content": b64(sample("pdf", 3_000_000))}, **env)
    assert result["structuredContent"]["filename"] == "a.pdf"
    assert cause in result["structuredContent"]["content"]
    assert len(json.dumps(result)) < 1200
    assert world.saved() == {}


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
@pytest.mark.parametrize("size", [50_000, 3_000_000], ids=["while saving", "while spooling"])
@pytest.mark.cold_start
async def test_running_out_of_room_leaves_nothing(world, size):
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: {"content": b64(sample("pdf", size))})
    client = await world.connect(gateway)
    client.limit("RLIMIT_FSIZE", 20_000)
    await client.reply_to(await client.begin("tools/call", name="get", arguments={}))
    assert b"File too large" in client.lines[-1]
    assert len(client.lines[-1]) < 1200
    assert world.saved() == {}
    assert list(world.scratch.iterdir()) == []


async def test_materializing_can_be_turned_off_or_sent_elsewhere(world):
    payload = {"filename": "a.pdf", "content": b64(sample("pdf", 3_000_000))}
    assert await result_of(world, payload, ARCADE_DOWNLOAD_MATERIALIZE="Off") == arcade_result(payload)
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: payload)
    client = await world.connect(gateway, "--download-dir", "~/shared", ARCADE_DOWNLOAD_DIR="~/unused")
    assert (await client.call("get"))["structuredContent"]["content"] == str(world.home / "shared/a.pdf")


async def test_a_result_that_would_disconnect_the_client_is_saved_whole(world):
    payload = {"rows": "a row of words\n" * 300_000, "cursor": "QUJD" * 300_000}
    result = await result_of(world, payload)
    [path] = world.downloads.glob("temporary-copies/*")
    assert "did run" in text_of(result)
    assert str(path) in text_of(result)
    assert json.loads(path.read_text()) == payload


@pytest.mark.parametrize("ids", [(1, 2), ([1], [2])], ids=str)
async def test_tasks_whose_ids_are_no_strings_get_their_own_files(world, ids):
    gateway, names = await world.gateway(), iter(["first.pdf", "second.pdf"])
    content = b64(b"%PDF-1.7\n" + bytes(5000))
    gateway.methods["tasks/result"] = lambda call: arcade_result({"name": next(names), "content": content})
    client = await world.connect(gateway)
    await client.request("tasks/result", taskId=ids[0])
    assert "second.pdf" in text_of(await client.request("tasks/result", taskId=ids[1]))


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's descriptors")
@pytest.mark.parametrize("cursor", ["", "QUJD" * 100_000], ids=["nothing", "a long cursor"])
@pytest.mark.cold_start
async def test_a_finished_task_keeps_a_spool_only_for_what_was_not_saved(world, cursor):
    gateway, payload = (
        await world.gateway(),
        {"name": "a.pdf", "content": b64(sample("pdf", 400_000)), "cursor": cursor},
    )
    gateway.methods["tasks/result"] = lambda call: arcade_result(payload)
    client = await world.connect(gateway)

    def spools():
        return sum(str(world.scratch) in str(link.resolve()) for link in client.proc("fd").iterdir())

    for is_file_deleted in (False, True, False):
        assert (await client.request("tasks/result", taskId="t"))["structuredContent"]["cursor"] == cursor
        await eventually(lambda: spools() == bool(cursor))
        if is_file_deleted:
            (world.downloads / "a.pdf").unlink()


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_result_that_comes_through_a_task_is_saved_once(world, era):
    gateway, content = await world.gateway(era), b"no magic bytes, so only the tool's name tells"
    done = arcade_result({"name": "a.txt", "content": b64(content)})
    status = {"taskId": "t", "status": "completed", "result": done}
    started = {"task": {"taskId": "t"}} if era == "handshake" else {"resultType": "task", "taskId": "t"}
    gateway.add_tool("GoogleDrive_DownloadFile", lambda call: started, raw=True)
    gateway.methods = {"tasks/result": lambda call: done, "tasks/get": lambda call: status}
    client = await world.connect(gateway, era=era)
    assert await client.call("GoogleDrive_DownloadFile") == started
    if era == "handshake":
        results = [await client.request("tasks/result", taskId="t") for _ in range(2)]
    else:
        await client.begin("subscriptions/listen", notifications={"taskIds": ["t"]})
        await eventually(lambda: gateway.listeners)
        await gateway.broadcast("notifications/tasks", **status)
        [pushed] = await eventually(lambda: client.notes("notifications/tasks"))
        results = [pushed["result"], (await client.request("tasks/get", taskId="t"))["result"]]
    assert [result["structuredContent"]["content"] for result in results] == [str(world.downloads / "a.txt")] * 2
    assert world.saved() == {"a.txt": content}


@pytest.mark.parametrize("successor", [None, b"another file"], ids=["deleted", "replaced"])
async def test_a_tasks_file_is_saved_again_if_it_has_gone(world, successor):
    gateway, pdf = await world.gateway(), sample("pdf", 5000)
    gateway.methods["tasks/result"] = lambda call: arcade_result({"name": "a.pdf", "content": b64(pdf)})
    client = await world.connect(gateway)
    first = Path((await client.request("tasks/result", taskId="t"))["structuredContent"]["content"])
    first.unlink()
    if successor:
        first.write_bytes(successor)
    second = Path((await client.request("tasks/result", taskId="t"))["structuredContent"]["content"])
    assert second.read_bytes() == pdf
