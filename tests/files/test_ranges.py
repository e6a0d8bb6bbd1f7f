"""Downloads on several connections, and downloads that are cut."""

import email.utils
import random
import signal
import time
from pathlib import Path

import pytest
import trio

from mcp_remote_trio.files.downloads.partial import PartialFile

from ..support.client import PATIENCE, eventually, payload_of
from ..support.file_server import LONG_AGO, FileServer
from ..support.http import Server
from ..support.in_process import bridge_to
from ..support.platforms import needs_signals

SHARE = 100_000
CONTENT = b"%PDF-1.7\n" + random.Random(0).randbytes(7 * SHARE)
NEWER = b"%PDF-1.7\n" + random.Random(1).randbytes(7 * SHARE)
CUT = 300_000


@pytest.fixture
async def server(nursery):
    return await FileServer(CONTENT).start(nursery)


@pytest.fixture
async def fetch(world, server, monkeypatch):
    """Gives the saved bytes, or else the reason."""
    monkeypatch.setattr("mcp_remote_trio.files.downloads.http_download.MIN_SHARE_BYTES", SHARE)
    monkeypatch.setattr("mcp_remote_trio.common.retries.Backoff.next", lambda self: 0.01)
    gateway = await world.gateway()
    gateway.add_tool("export", lambda call: call.arguments)
    async with bridge_to(gateway, download_hosts=("127.0.0.1",)) as host:
        await host.open()

        async def fetch(url=f"{server.root}/a.pdf"):
            payload = payload_of(await host.call("export", download_url=url).get())
            if "download_url_download_error" in payload:
                return payload["download_url_download_error"]
            return Path(payload["download_url_local_path"]).read_bytes()

        yield fetch


def cut_once(number):
    return CUT if number == 0 else None


async def test_a_large_slow_file_comes_on_six_connections(fetch, server):
    server.slow_until(6)
    assert await fetch() == CONTENT
    assert server.most_at_once == 6
    assert "range" not in server.seen[0].headers
    assert {exchange.headers["if-range"] for exchange in server.seen[1:]} == {'"one"'}


async def test_a_slow_disk_loses_no_helpers_last_piece(fetch, server, monkeypatch):
    write = PartialFile.write

    def write_slowly(partial, offset, blocks):
        time.sleep(0.05)
        write(partial, offset, blocks)

    async def lead_ends_first(number):
        await eventually(lambda: len(server.seen) == 6)
        await trio.sleep(0.52 if number else 0.5)

    monkeypatch.setattr(PartialFile, "write", write_slowly)
    monkeypatch.setattr("mcp_remote_trio.files.downloads.pipeline._QUEUED_PIECES", 0)
    server.pause = lead_ends_first
    assert await fetch() == CONTENT


@pytest.mark.parametrize("why", ["small", "weak tag", "no tag", "a fresh date", "no offer of ranges"])
async def test_when_one_connection_is_all(fetch, server, why):
    server.pause = lambda number: trio.sleep(0.3)
    if why == "small":
        server.content = CONTENT[: SHARE + 5000]
    elif why == "weak tag":
        server.headers |= {"ETag": 'W/"one"', "Last-Modified": LONG_AGO}
    else:
        del server.headers["Accept-Ranges" if why == "no offer of ranges" else "ETag"]
    if why == "a fresh date":
        server.headers["Last-Modified"] = email.utils.formatdate(usegmt=True)
    assert await fetch() == server.content
    assert len(server.seen) == 1


@pytest.mark.parametrize("status", [400, 403, 404, 410, 416, 429, 503])
async def test_a_link_that_works_once_still_gives_the_file(fetch, server, status):
    server.refuse = lambda number: status if number else None
    server.slow_until(6)
    assert await fetch() == CONTENT
    assert len(server.seen) == 6


async def test_a_server_that_ignores_ranges_still_gives_the_file(fetch, server):
    server.obeys_ranges = False
    server.slow_until(6)
    assert await fetch() == CONTENT


async def test_a_server_that_takes_one_request_at_a_time_still_gives_the_file(fetch, server):
    async def leave_the_others_waiting(exchange):
        if server.seen:
            server.seen.append(exchange)
            await trio.sleep_forever()

    server.on_head = leave_the_others_waiting
    server.slow_until(6)
    with trio.fail_after(15):  # Less than a stall.
        assert await fetch() == CONTENT


async def test_the_first_response_stands_in_for_helpers_that_are_cut_and_then_refused(fetch, server):
    async def pause(number):
        while number == 0 and len(server.seen) < 11:
            await trio.sleep(0.01)

    server.pause = pause
    server.cut_after = lambda number: 5000 if number else None
    server.refuse = lambda number: 403 if number > 5 else None
    assert await fetch() == CONTENT


@pytest.mark.parametrize("obeys_if_range", [True, False])
async def test_a_file_that_changes_under_the_helpers_is_not_mixed(fetch, server, obeys_if_range):
    def change(number):
        if number:
            server.content, server.headers["ETag"] = NEWER, '"two"'

    server.refuse, server.obeys_if_range = change, obeys_if_range
    server.slow_until(6)
    assert await fetch() == CONTENT


async def test_several_files_share_six_connections(fetch, server):
    server.pause = lambda number: trio.sleep(0.2)
    files = []

    async def fetch_after(seconds):
        await trio.sleep(seconds)
        files.append(await fetch(f"{server.root}/{seconds}.pdf"))

    async with trio.open_nursery() as nursery:
        for number in range(9):
            nursery.start_soon(fetch_after, number / 8)
    assert files == [CONTENT] * 9
    assert server.most_at_once == 6


async def test_a_helper_whose_slot_is_wanted_before_it_begins_takes_no_share(fetch, server):
    asking, may_answer = [], trio.Event()

    async def hold_ranges(exchange):
        if "range" in exchange.headers:
            asking.append(exchange)
            await may_answer.wait()

    async def fetch_whole(name):
        assert await fetch(f"{server.root}/{name}") == CONTENT

    server.on_head = hold_ranges
    server.pause = lambda number: eventually(lambda: len(server.seen) > 6)
    with trio.fail_after(PATIENCE):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch_whole, "first.pdf")
            await eventually(lambda: len(asking) == 5)
            nursery.start_soon(fetch_whole, "second.pdf")
            await trio.sleep(0.5)  # For it to find all six slots taken.
            may_answer.set()


@pytest.mark.parametrize("kind", ["a tag", "an old date", "no stated length"])
async def test_a_cut_download_resumes_where_it_stopped(fetch, server, kind):
    del server.headers["Accept-Ranges"]
    server.cut_after = cut_once
    server.states_length = kind != "no stated length"
    if kind == "an old date":
        del server.headers["ETag"]
        server.headers["Last-Modified"] = LONG_AGO
    assert await fetch() == CONTENT
    assert (server.ranges, server.sent) == ([f"bytes={CUT}-"], len(CONTENT))


@pytest.mark.parametrize("why", ["no tag", "ranges are ignored", "ranges are refused"])
async def test_a_cut_download_that_cannot_resume_is_fetched_again(fetch, server, why):
    del server.headers["Accept-Ranges"]
    server.cut_after = cut_once
    server.obeys_ranges = False
    if why == "no tag":
        del server.headers["ETag"]
    if why == "ranges are refused":
        server.refuse = lambda number: 416 if number == 1 else None
    assert await fetch() == CONTENT


@pytest.mark.parametrize("states_length", [True, False])
async def test_a_range_under_status_200_is_not_taken_for_the_whole_file(fetch, server, states_length):
    server.cut_after, server.range_status, server.states_length = cut_once, 200, states_length
    assert await fetch() == CONTENT


@pytest.mark.parametrize("obeys_if_range", [True, False])
@pytest.mark.parametrize("newer", [NEWER, NEWER[:1000]], ids=["as long", "shorter"])
async def test_a_file_that_changed_while_cut_is_fetched_anew(fetch, server, obeys_if_range, newer):
    def change(number):
        if number:
            server.content, server.headers["ETag"] = newer, '"two"'

    del server.headers["Accept-Ranges"]
    server.cut_after, server.refuse, server.obeys_if_range = cut_once, change, obeys_if_range
    assert await fetch() == newer


async def test_a_cut_link_that_worked_once_says_both(fetch, server, world):
    del server.headers["Accept-Ranges"]
    server.cut_after = cut_once
    server.refuse = lambda number: 410 if number else None
    reason = await fetch()
    assert "broke before" in reason
    assert "HTTP 410" in reason
    assert world.saved() == {}


async def test_an_expired_redirect_is_followed_again(fetch, server, nursery):
    link = await Server(lambda exchange: exchange.reply(302, b"", {"Location": f"{server.root}/a.pdf"})).start(nursery)
    del server.headers["Accept-Ranges"]
    server.cut_after = cut_once
    server.refuse = lambda number: 403 if number == 1 else None
    assert await fetch(f"{link.root}/a.pdf") == CONTENT
    assert (len(link.seen), server.sent) == (2, len(CONTENT))


@pytest.mark.parametrize("seed", range(12))
async def test_any_run_of_faults_gives_the_right_bytes(fetch, server, seed):
    rng = random.Random(seed)
    server.cut_after = lambda number: rng.choice([None, rng.randrange(3 * SHARE)])
    server.refuse = lambda number: 503 if number and rng.random() < 0.2 else None
    server.pause = lambda number: trio.sleep(rng.uniform(0, 0.15))
    server.longest_range = rng.choice([None, 70_000])
    assert await fetch() == CONTENT


@needs_signals
async def test_a_download_outlasts_a_sleep_and_a_network_that_comes_back_late(world, server):
    del server.headers["Accept-Ranges"]
    server.pause = lambda number: trio.sleep(0 if number else 60)
    gateway = await world.gateway()
    gateway.add_tool("export", lambda call: call.arguments)
    client = await world.connect(gateway, MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1")
    call = await client.begin("tools/call", name="export", arguments={"download_url": f"{server.root}/a.pdf"})
    await eventually(lambda: any(world.saved().values()))
    client.process.send_signal(signal.SIGSTOP)
    await server.stop()
    client.process.send_signal(signal.SIGCONT)
    await trio.sleep(1)
    await server.start(world.nursery)
    await client.reply_to(call)
    assert (world.saved(), server.ranges) == ({"a.pdf": CONTENT}, ["bytes=1000-"])


async def test_a_public_azure_blob_resumes(fetch, server):
    server.headers |= {"ETag": "0x8CB171BA9E94B0B", "Last-Modified": LONG_AGO}
    server.cut_after = lambda number: CUT if number < 2 else None
    assert await fetch() == CONTENT
    assert server.ranges == [f"bytes={start}-{len(CONTENT) - 1}" for start in (CUT, 2 * CUT)]


async def test_a_message_under_status_200_is_not_saved_as_the_file(fetch, server):
    server.content = b'{"ok": false}'
    assert '{"ok": false}' in await fetch()
