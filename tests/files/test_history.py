"""The record of what went where."""

import json
import stat
from pathlib import Path

import pytest
import trio

from mcp_remote_trio.files import history
from mcp_remote_trio.files.history import History, HistoryEntry

from ..support import samples
from ..support.platforms import needs_modes
from ..support.schemas import BYTES

SAMPLE = Path(__file__).with_name("history-v1.jsonl")


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, {"file_base64": BYTES})
    return gateway


async def recorded(world):
    return json.loads((await world.run("history", "--json")).stdout)


def entry(path):
    return HistoryEntry(event="sent", gateway="g", tool="t", path=path)


@pytest.mark.cold_start
async def test_what_was_sent_refused_and_saved_is_listed_in_order(world, gateway):
    gateway.add_tool("download", lambda call: {"name": "b.png", "content_base64": samples.b64(samples.picture(9, 9))})
    client = await (await world.start(f"{gateway.url}?key=hush")).open()
    sent, secret = world.file("a.txt", b"12345"), world.file(".env")
    for path in (sent, secret):
        await client.call("upload", file_path=str(path))
    await client.call("download")
    assert [(item["event"], item["tool"], item["path"], item["size"]) for item in await recorded(world)] == [
        ("sent", "upload", str(sent), 5),
        ("refused", "upload", str(secret), None),
        ("saved", "download", str(world.downloads / "b.png"), len(samples.picture(9, 9))),
    ]
    assert {item["gateway"] for item in await recorded(world)} == {gateway.url}
    assert str(sent) in client.stderr
    assert str(secret) in client.stderr


@needs_modes
def test_it_is_private(tmp_path):
    History(tmp_path).add([entry("a")])
    assert stat.S_IMODE((tmp_path / "history.jsonl").stat().st_mode) == 0o600


async def test_an_upload_that_did_not_arrive_says_so(world, gateway):
    client = await world.connect(gateway)
    await client.tools()
    await gateway.stop()
    await client.call_error("upload", file_path=str(world.file("a.txt")))
    assert [item["event"] for item in await recorded(world)] == ["sent", "undelivered"]


async def test_several_bridges_lose_no_entry(world, gateway):
    clients = [await world.connect(gateway) for _ in range(3)]
    paths = [str(world.file(f"{number}.txt")) for number in range(60)]
    async with trio.open_nursery() as nursery:
        for number, path in enumerate(paths):
            nursery.start_soon(lambda c=clients[number % 3], p=path: c.call("upload", file_path=p))
    assert sorted(item["path"] for item in await recorded(world)) == sorted(paths)


async def test_a_state_folder_that_cannot_be_written_stops_no_upload(world, gateway):
    client = await world.connect(gateway)
    (world.state / "history.jsonl").mkdir(parents=True)
    await client.call("upload", file_path=str(world.file("a.txt")))
    assert len(gateway.calls("upload")) == 1


async def test_format_1_opens(world):
    world.file(".arcade/mcp-remote/history.jsonl", SAMPLE.read_bytes())
    listing = (await world.run("history")).stdout
    assert "/project/report.pdf (2 KiB) to upload at https://mcp.example.com/mcp" in listing
    assert "It holds credentials." in listing


async def test_a_name_cannot_forge_a_line_or_act_on_the_terminal(world):
    History(world.state).add([entry("a\nb\x1b[2J")])
    [line] = (await world.run("history")).stdout.splitlines()
    assert "\x1b" not in line


def test_it_is_bounded_and_keeps_the_newest(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_FILE_BYTES", 2000)
    for number in range(100):
        History(tmp_path).add([entry(str(number))])
    kept = [int(item.path) for item in History(tmp_path).read()]
    assert 12 < len(kept) < 30
    assert kept == list(range(100 - len(kept), 100))


def test_a_line_that_was_cut_short_costs_only_itself(tmp_path):
    (tmp_path / "history.jsonl").write_bytes(SAMPLE.read_bytes()[:-20])
    History(tmp_path).add([entry("later")])
    assert [item.path for item in History(tmp_path).read()] == ["/project/report.pdf", "later"]


def test_the_second_format_opens_with_its_host(tmp_path):
    (tmp_path / "history.jsonl").write_bytes(SAMPLE.with_name("history-v2.jsonl").read_bytes())
    assert [entry.host for entry in History(tmp_path).read()] == ["store.example"]
