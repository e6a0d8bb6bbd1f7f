"""Every wait that has a bound, and one that has none, on Trio's virtual clock."""

import contextlib
import functools
import socket

import pytest
import trio
import trio.testing

from mcp_remote_trio.client_limits.holding import SIGN_IN_TOOL
from mcp_remote_trio.errors import BridgeError
from mcp_remote_trio.net.urls import Url
from mcp_remote_trio.protocol.messages import Notification

from .support.client import text_of
from .support.http import fetch, free_port
from .support.in_process import after_exactly, bridge_to, until
from .support.oauth import AuthorizationServer


@pytest.fixture(autouse=True)
def clock(mock_clock):
    """It moves only when a test moves it, so real I/O takes no time however slow the machine."""
    return mock_clock


async def test_a_tool_and_the_notification_stream_may_be_silent_for_a_day(world, clock):
    gateway = await world.gateway(transport="sse")

    async def slow(call):
        await trio.sleep(86400)
        return {}

    gateway.add_tool("slow", slow)
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.call("slow")
        await until(lambda: gateway.calls("slow"))
        assert (await after_exactly(86400, reply, clock))["structuredContent"] == {}
        await gateway.broadcast("notifications/x")
        await until(lambda: host.notes)
    assert [exchange.method for exchange in gateway.seen].count("GET") == 1


async def test_the_notification_stream_retries_without_end_under_a_cap(world, clock):
    gateway = await world.gateway()
    tries = []

    async def unavailable(exchange):
        if exchange.method == "GET":
            tries.append(exchange)
            await exchange.reply(503)
        return exchange.finished

    gateway.intercept = unavailable
    async with bridge_to(gateway) as host:
        await host.open()
        for count in range(1, 12):
            await until(lambda count=count: len(tries) >= count)
            assert len(tries) == count
            clock.jump(30)


@pytest.fixture
async def protected(world):
    gateway = await world.gateway()
    authority = await AuthorizationServer().start(world.nursery)
    authority.protect(gateway)
    return gateway


async def test_requests_are_held_for_a_sign_in_and_then_answered_with_the_link(world, protected, clock):
    async with bridge_to(protected, callback_port=free_port()) as host:
        opening = host.begin("initialize", protocolVersion="2025-06-18")
        await until(lambda: list(world.state.glob("sign-in-*.json")))
        assert (await after_exactly(8, opening, clock))["protocolVersion"] == "2025-06-18"
        await host.peer.notify(Notification("notifications/initialized"))

        async def held(seconds, reply):
            before = len(protected.seen)
            await until(lambda: len(protected.seen) > before)
            await trio.testing.wait_all_tasks_blocked(0.3)
            return await after_exactly(seconds, reply, clock)

        [stand_in] = (await held(20, host.begin("tools/list")))["tools"]
        assert stand_in["name"] == SIGN_IN_TOOL
        assert "reconnect" in stand_in["description"]
        assert await host.begin("prompts/list").get() == {"prompts": []}
        assert "did not run" in text_of(await held(50, host.call("echo")))

        link = next(word for word in stand_in["description"].split() if "/authorize" in word)
        await fetch(link)
        await until(lambda: "notifications/tools/list_changed" in host.notes)
        assert "Signed in" in text_of(await host.call(SIGN_IN_TOOL).get())
        assert (await host.call("echo", a=1).get())["structuredContent"] == {"a": 1}
    assert protected.calls("echo") == [{"a": 1}]


async def test_a_sign_in_that_nobody_finishes_times_out(world, protected, clock):
    port = free_port()
    async with bridge_to(protected, callback_port=port, login_seconds=5) as host:
        opening = host.begin("initialize")
        await until(lambda: list(world.state.glob("sign-in-*.json")))
        with pytest.raises(BridgeError, match="Nobody finished"):
            await after_exactly(5, opening, clock)
        socket.create_server(("127.0.0.1", port)).close()


async def test_a_download_that_stalls_twice_is_given_up(world, clock):
    gateway = await world.gateway()

    async def stall(exchange):
        if exchange.path == "/file":
            await exchange.start(200, {"Content-Length": "100"})
            await exchange.write(b"x")
            await exchange.wait_closed()
        return exchange.path == "/file"

    gateway.intercept = stall
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.call("echo", download_url=f"{gateway.root}/file")
        await until(lambda: any(world.saved().values()))
        clock.jump(20)
        await until(lambda: sum(exchange.path == "/file" for exchange in gateway.seen) == 2)
        assert "nothing for 20 s" in text_of(await after_exactly(20, reply, clock))
    assert world.saved() == {}


async def test_a_hosted_link_outlives_its_call_and_then_expires(world, clock):
    gateway = await world.gateway()
    port = free_port()
    gateway.add_tool("Fireflies_UploadRecording", lambda call: call.arguments)
    async with bridge_to(gateway, upload_base=Url.parse(f"http://127.0.0.1:{port}"), upload_port=port) as host:
        await host.open()

        async def host_file(name):
            result = await host.call("Fireflies_UploadRecording", url=str(world.file(name))).get()
            return result["structuredContent"]["url"]

        first = await host_file("a.mp3")
        with socket.create_connection(("127.0.0.1", port), timeout=60) as idle:
            await until(lambda: True)
            clock.jump(3599)
            assert await trio.to_thread.run_sync(idle.recv, 1) == b""
        second = await host_file("b.mp3")
        assert (await fetch(first)).status_code == 200
        clock.jump(2)
        assert (await fetch(first)).status_code == 404
        assert (await fetch(second)).status_code == 200


async def test_a_websocket_peer_that_goes_silent_is_noticed(world, clock):
    gateway = await world.gateway(transport="ws")
    gateway.add_tool("hang", lambda call: trio.sleep_forever())
    frozen = False

    async def relay(near):
        async def pump(source, sink):
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    if not frozen:
                        await sink.send_all(data)

        async with await trio.open_tcp_stream("127.0.0.1", gateway.port) as far, trio.open_nursery() as nursery:
            nursery.start_soon(pump, far, near)
            nursery.start_soon(pump, near, far)

    [listener] = await world.nursery.start(functools.partial(trio.serve_tcp, relay, 0, host="127.0.0.1"))
    gateway.root = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.call("hang")
        await until(lambda: gateway.calls("hang"))

        async def pass_ping_intervals(count):
            for _ in range(count):
                assert not reply.settled.is_set()
                clock.jump(20)
                await until(lambda: True)

        await pass_ping_intervals(4)
        frozen = True
        await pass_ping_intervals(2)
        with pytest.raises(BridgeError, match="may have run"):
            await reply.get()


@pytest.mark.parametrize("is_given_up", [False, True], ids=["for a while", "but not for ever"])
async def test_a_resumed_stream_that_keeps_sending_messages_is_awaited(world, clock, monkeypatch, is_given_up):
    monkeypatch.setattr("mcp_remote_trio.transports.event_streams.POLLING_SECONDS", 80 if is_given_up else 1800)
    gateway, calls, resumptions = await world.gateway(), [], []

    async def cut_and_go_on_slowly(exchange):
        if exchange.json.get("method") == "tools/call":
            calls.append(exchange)
            await exchange.start_events()
            await exchange.write(b"id: 0\nretry: 50\ndata:\n\n")
        elif "last-event-id" in exchange.headers:
            await exchange.start_events()
            resumptions.append(exchange)
            await exchange.wait_closed()
        return exchange in calls + resumptions

    gateway.intercept = cut_and_go_on_slowly
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.call("echo")
        await until(lambda: calls)
        clock.jump(0.1)
        await until(lambda: resumptions)
        for count in (1, 2, 3):
            clock.jump(23)
            await resumptions[0].event({"jsonrpc": "2.0", "method": "notifications/message"}, f"id: {count}\n")
            await until(lambda count=count: host.notes.count("notifications/message") == count)
        clock.jump(23)
        await until(lambda: True)
        assert reply.settled.is_set() == is_given_up
        if not is_given_up:
            await resumptions[0].event({"jsonrpc": "2.0", "id": calls[0].json["id"], "result": {"late": True}})
            assert await reply.get() == {"late": True}


@pytest.mark.parametrize(
    "resumed_stream",
    [b"", b"id: 2\ndata:\n\n: ping\n\n", b'data: {"jsonrpc": "2.0", "id": "p", "method": "ping"}\n\n'],
    ids=["is silent", "only has comments", "only pings"],
)
async def test_a_cut_reply_that_the_gateway_never_replays_is_given_up(world, clock, resumed_stream):
    gateway = await world.gateway()
    resumptions = []

    async def cut_and_forget(exchange):
        if exchange.json.get("method") == "tools/call":
            await exchange.start_events()
            await exchange.write(b"id: 1\nretry: 50\ndata:\n\n")
            return True
        if "last-event-id" in exchange.headers:
            resumptions.append(exchange)
            await exchange.start_events()
            await exchange.write(resumed_stream)
            await exchange.wait_closed()
        return exchange in resumptions

    gateway.intercept = cut_and_forget
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.call("echo")
        await until(lambda: any(exchange.json.get("method") == "tools/call" for exchange in gateway.seen))
        clock.jump(0.1)
        await until(lambda: resumptions)
        with pytest.raises(BridgeError, match="may have run"):
            await after_exactly(45, reply, clock)


async def test_a_listing_that_is_never_answered_is_given_up(world, clock):
    gateway = await world.gateway()
    gateway.methods["tools/list"] = lambda call: trio.sleep_forever()
    async with bridge_to(gateway) as host:
        await host.open()
        reply = host.call("put", file_path="/a")
        await until(lambda: gateway.received("tools/list"))
        with pytest.raises(BridgeError, match="Listing the tools did not finish"):
            await after_exactly(45, reply, clock)
