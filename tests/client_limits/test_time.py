"""No result is lost to a client's time-out. These run on the virtual clock."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import trio

from mcp_remote_trio.client_limits.slow_calls import KEPT_SECONDS, MAX_KEPT_CALLS

from ..support.client import eventually, text_of
from ..support.gateway import Refuse
from ..support.http import Server
from ..support.in_process import after_exactly, bridge_to, until
from ..support.schemas import BASE64_PARAM

WAIT, READ = "mcp_remote_wait", "mcp_remote_read_file"
DESKTOP = {"clientInfo": {"name": "claude-ai"}}
TOKEN = {"_meta": {"progressToken": "t"}}


async def pass_seconds(seconds, clock):
    for _ in range(seconds // 5):
        clock.jump(5)
        await trio.testing.wait_all_tasks_blocked(0.02)


def id_in(stand_in):
    return json.loads(re.search(r'{"id": "\w+"}', text_of(stand_in))[0])["id"]


def add_slow_tool(gateway, then=lambda call: {"answer": 42}, **fields):
    async def slow(call):
        await gateway.may_finish.wait()
        result = then(call)
        return result if isinstance(result, dict) else await result

    gateway.may_finish = trio.Event()
    gateway.add_tool("slow", slow, **fields)
    return gateway


async def stood_in(host, gateway, clock):
    before = len(gateway.calls("slow"))
    reply = host.call("slow")
    await until(lambda: len(gateway.calls("slow")) > before)
    return await after_exactly(58, reply, clock)


async def test_a_silent_call_gets_progress_that_keeps_rising_when_the_gateways_follows(world, mock_clock):
    async def report(call):
        for figure in (0, 1):
            await call.notify("notifications/progress", progressToken="t", progress=figure, total=2)
        return {}

    gateway = add_slow_tool(await world.gateway(), report)
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.begin("tools/call", name="slow", **TOKEN)
        await until(lambda: gateway.received("tools/call"))
        await pass_seconds(135, mock_clock)
        assert len(host.progress) == 13
        gateway.may_finish.set()
        await reply.get()
        await pass_seconds(30, mock_clock)
    figures = [note["progress"] for note in host.progress]
    assert figures == sorted(set(figures))
    assert host.progress[-1] == {"progressToken": "t", "progress": 1, "total": 2}


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_call_that_would_be_cut_is_collected_later_and_runs_once(world, mock_clock, era):
    gateway = add_slow_tool(await world.gateway(era))
    async with bridge_to(gateway) as host:
        await host.open(**DESKTOP)
        assert (await host.begin("tools/list").get())["tools"][-1]["name"] == WAIT
        call_id = id_in(await stood_in(host, gateway, mock_clock))
        again = host.call(WAIT, id=call_id)
        await until(lambda: True)
        assert id_in(await after_exactly(58, again, mock_clock)) == call_id
        gateway.may_finish.set()
        assert (await host.call(WAIT, id=call_id).get())["structuredContent"] == {"answer": 42}
        assert (await host.call(WAIT, id=call_id).get())["isError"]
    assert len(gateway.calls("slow")) == 1


@pytest.mark.parametrize(
    ("name", "seconds", "is_listed"), [("other", None, False), ("other", 30, True), ("claude-ai", 0, False)]
)
async def test_the_wait_tool_is_listed_only_where_calls_are_cut(world, name, seconds, is_listed):
    async with bridge_to(await world.gateway(), client_call_seconds=seconds) as host:
        await host.open(clientInfo={"name": name})
        assert (WAIT in str(await host.begin("tools/list").get())) == is_listed


@pytest.mark.parametrize(
    "schema", [None, {"type": "object"}, {"type": "object", "properties": {"id": {"type": "integer"}}}]
)
async def test_the_stand_in_passes_the_output_schema_or_is_an_error(world, mock_clock, schema):
    gateway = add_slow_tool(await world.gateway(), **({"outputSchema": schema} if schema else {}))
    async with bridge_to(gateway) as host:
        await host.open(**DESKTOP)
        await host.begin("tools/list").get()
        stand_in = await stood_in(host, gateway, mock_clock)
    assert stand_in.get("isError", False) == ("properties" in (schema or {}))
    if schema and not stand_in.get("isError"):
        jsonschema.validate(stand_in["structuredContent"], schema)


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_kept_call_can_still_ask_the_client(world, mock_clock, era):
    gateway = add_slow_tool(await world.gateway(era), lambda call: call.ask("roots/list", {}))
    async with bridge_to(gateway) as host:
        await host.open(capabilities={"roots": {}}, **DESKTOP)
        call_id = id_in(await stood_in(host, gateway, mock_clock))
        gateway.may_finish.set()
        await until(lambda: True)
        mock_clock.rate = 1  # The test's gateway polls for the answer.
        assert (await host.call(WAIT, id=call_id).get())["structuredContent"] == {"asked": "roots/list"}


async def test_a_kept_calls_error_reaches_its_waiter(world, mock_clock):
    def fail(call):
        raise Refuse(-32000, "It broke")

    gateway = add_slow_tool(await world.gateway(), fail)
    async with bridge_to(gateway) as host:
        await host.open(**DESKTOP)
        call_id = id_in(await stood_in(host, gateway, mock_clock))
        gateway.may_finish.set()
        with pytest.raises(Exception, match="It broke"):
            await host.call(WAIT, id=call_id).get()


async def test_kept_calls_are_bounded_in_number_and_in_time(world, mock_clock):
    gateway = add_slow_tool(await world.gateway())
    async with bridge_to(gateway) as host:
        await host.open(**DESKTOP)
        replies = [host.call("slow") for _ in range(MAX_KEPT_CALLS + 1)]
        await until(lambda: len(gateway.calls("slow")) == len(replies))
        mock_clock.jump(59)
        await until(lambda: sum(reply.settled.is_set() for reply in replies) == MAX_KEPT_CALLS)
        mock_clock.jump(KEPT_SECONDS)
        await until(lambda: len(gateway.cancelled) == MAX_KEPT_CALLS)


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize("cancelled", ["the call", "the wait"])
async def test_a_cancellation_stops_a_kept_call(world, era, cancelled):
    gateway = add_slow_tool(await world.gateway())
    client = await world.connect(gateway, era=era, MCP_REMOTE_CLIENT_CALL_SECONDS="1")
    request_id = await client.begin("tools/call", name="slow", arguments={})
    call_id = id_in((await client.reply_to(request_id))["result"])
    if cancelled == "the wait":
        request_id = await client.begin("tools/call", name=WAIT, arguments={"id": call_id})
        await client.tools()
    await client.send(method="notifications/cancelled", params={"requestId": request_id})
    await until(lambda: gateway.cancelled)


class SlowLink(Server):
    """It sends a line whenever it is told to, and then the rest."""

    def __init__(self):
        super().__init__()
        self.lines, self._due = trio.open_memory_channel(100)

    async def handle(self, exchange):
        await exchange.start(200, {"Content-Type": "text/plain", "Content-Length": "1000"})
        await exchange.write(b"first\n")
        sent = 6
        async for line in self._due:
            await exchange.write(line)
            sent += len(line)
        await exchange.write(b"last".rjust(1000 - sent))
        await exchange.end()

    async def trickle(self, seconds, clock):
        for _ in range(seconds // 10):
            await self.lines.send(b"more\n")
            await until(lambda: True)
            clock.jump(10)
        await until(lambda: True)


@pytest.fixture
async def exporting(world):
    gateway, link = await world.gateway(), await SlowLink().start(world.nursery)
    gateway.add_tool("export", lambda call: {"download_url": f"{link.root}/report.txt", "rows": 3})
    gateway.add_tool("upload", lambda call: {}, BASE64_PARAM)
    return gateway, link


async def begin_export(host, link, **params):
    reply = host.begin("tools/call", name="export", **params)
    await until(lambda: link.seen)
    return reply


async def test_a_slow_download_costs_no_result_and_the_reader_and_an_upload_wait_for_it(world, exporting, mock_clock):
    gateway, link = exporting
    async with bridge_to(gateway, download_hosts=("127.0.0.1",)) as host:
        await host.open()
        reply = await begin_export(host, link)
        await link.trickle(40, mock_clock)
        assert not reply.settled.is_set()
        await link.trickle(10, mock_clock)
        payload = (await reply.get())["structuredContent"]
        path = Path(payload["download_url_local_path"])
        assert (payload["rows"], payload["download_url"], path.exists()) == (3, f"{link.root}/report.txt", False)

        gateway.add_tool("other", lambda call: {"name": "report.txt", "content_base64": "b3RoZXIgd29yZHMgaGVyZQ=="})
        assert (await host.call("other").get())["structuredContent"]["content_base64"].endswith("report-2.txt")
        too_soon = host.call(READ, path=str(path))
        await link.trickle(50, mock_clock)
        assert "still downloading" in text_of(await too_soon.get())
        reading, sending = host.call(READ, path=path.name), host.call("upload", file_path=str(path))
        await until(lambda: True)
        link.lines.close()
        assert text_of(await reading.get()).endswith("last")
        assert not (await sending.get()).get("isError")
    assert sorted(world.saved()) == ["report-2.txt", "report.txt"]


async def test_a_promised_download_that_fails_says_why(world, exporting, mock_clock):
    gateway, link = exporting
    async with bridge_to(gateway, download_hosts=("127.0.0.1",)) as host:
        await host.open()
        reply = await begin_export(host, link)
        await link.trickle(50, mock_clock)
        path = (await reply.get())["structuredContent"]["download_url_local_path"]
        link.handle = lambda exchange: exchange.reply(404)
        link.drop_connections()
        mock_clock.rate = 10
        assert "was not downloaded" in text_of(await host.call(READ, path=path).get())
    assert world.saved() == {}


@pytest.mark.parametrize(("opening", "params"), [({}, TOKEN), ({"clientInfo": {"name": "mcp-remote-trio"}}, {})])
async def test_a_client_with_progress_and_the_terminal_wait_for_the_file(world, exporting, mock_clock, opening, params):
    gateway, link = exporting
    async with bridge_to(gateway, download_hosts=("127.0.0.1",)) as host:
        await host.open(**opening)
        reply = await begin_export(host, link, **params)
        await link.trickle(100, mock_clock)
        assert not reply.settled.is_set()
        link.lines.close()
        assert Path((await reply.get())["structuredContent"]["download_url_local_path"]).stat().st_size == 1000


async def known_gateway_that_is_down(world, era="handshake", **env):
    gateway = await world.gateway(era)
    async with bridge_to(gateway, **env) as host:
        await host.open()
        await until(lambda: list(world.state.glob("opening-*")))

    async def unavailable(exchange):
        await exchange.reply(503)
        return True

    gateway.intercept = unavailable
    return gateway


@pytest.mark.parametrize("env", [{}, {"auto_login": False}])
async def test_a_known_gateway_that_is_down_at_the_start_is_waited_for(world, mock_clock, env):
    gateway = await known_gateway_that_is_down(world, **env)
    async with bridge_to(gateway, **env) as host:
        opening = host.begin("initialize", protocolVersion="2025-11-25")
        await pass_seconds(20, mock_clock)
        assert (await opening.get())["serverInfo"]["name"] == "mock"
        listing = host.begin("tools/list")
        await pass_seconds(40, mock_clock)
        [stand_in] = (await listing.get())["tools"]
        assert "cannot be reached" in stand_in["description"]
        gateway.intercept = None
        await pass_seconds(40, mock_clock)
        await until(lambda: "notifications/tools/list_changed" in host.notes)
        assert (await host.begin("tools/list").get())["tools"][0]["name"] == "echo"


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_a_gateway_that_refuses_connections_for_a_moment_costs_the_client_nothing(world, era):
    gateway = await world.gateway()
    await (await world.connect(gateway, era=era)).tools()
    await eventually(lambda: list(world.state.glob("opening-*")))
    await gateway.stop()
    client = await world.start(gateway.url, era=era)
    opening = await client.begin_opening()
    await eventually(lambda: "Waiting for it" in client.stderr)
    await gateway.start(world.nursery)
    assert "echo" in await (await client.open(opening=opening)).tools()


async def test_a_gateway_that_has_never_worked_fails_at_once(world):
    client = await world.start("http://127.0.0.1:1/mcp")
    assert "127.0.0.1:1" in await client.opening_error()
