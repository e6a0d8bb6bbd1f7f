"""A tool that may have run is never sent again."""

import json

import pytest
import trio

from ..support.client import eventually
from ..support.gateway import Refuse
from .intercepts import CHARGED, JSON, answer, error_for, on_call

pytestmark = pytest.mark.tables_in_process


def failing_tool(gateway, status, message, code=-32000):
    def run(call):
        raise Refuse(code, message, status=status)

    gateway.add_tool("charge", run)


@pytest.mark.parametrize("status", [400, 404, 409, 410])
@pytest.mark.parametrize("message", [CHARGED, "Session not found"])
async def test_an_error_that_answers_our_id_is_relayed(world, status, message):
    gateway = await world.gateway()
    failing_tool(gateway, status, message)
    assert await (await world.connect(gateway)).call_error("charge") == message
    assert len(gateway.calls("charge")) == 1


async def test_a_lost_session_that_is_reported_under_our_id_is_still_replaced(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    await client.call("echo")
    [stale] = gateway.sessions

    async def refuse(exchange):
        if exchange.headers.get("mcp-session-id") == stale:
            error = {"code": -32001, "message": "Session not found"}
            await exchange.reply(404, {"jsonrpc": "2.0", "id": exchange.json.get("id"), "error": error})
        return exchange.finished

    gateway.intercept = refuse
    await client.call("echo", n=2)
    assert gateway.calls("echo") == [{}, {"n": 2}]


@pytest.mark.parametrize(("code", "message"), [(-32601, "Method not found"), (-32000, "Session not found")])
async def test_a_tools_error_on_a_gateway_that_needs_no_handshake_is_not_taken_for_the_wrong_era(world, code, message):
    gateway, runs = await world.gateway(), []

    async def lenient(exchange):
        reply = {"jsonrpc": "2.0", "id": exchange.json.get("id")}
        if exchange.json.get("method") == "tools/call":
            runs.append(exchange)
            await exchange.reply(200, reply | {"error": {"code": code, "message": message}})
        elif exchange.json.get("method") == "tools/list":
            await exchange.reply(200, reply | {"result": {"tools": []}})
        return exchange.finished

    gateway.intercept = lenient
    assert await (await world.start(gateway.url, era="stateless")).call_error("charge") == message
    assert len(runs) == 1


async def as_an_event(exchange):
    event = f"data: {json.dumps(error_for(exchange))}\n\n"
    await exchange.reply(404, event.encode(), {"Content-Type": "text/event-stream"})


async def never_ended(exchange):
    await exchange.start(404, JSON)
    await exchange.write(json.dumps(error_for(exchange)).encode())


async def as_an_event_of_many_lines(exchange):
    lines = json.dumps(error_for(exchange), indent=1).splitlines()
    event = "".join(f"data: {line}\r\n" for line in lines) + f"\r\ndata: {json.dumps(NOTE)}\r\n\r\n"
    await exchange.reply(404, event.encode(), {"Content-Type": "text/event-stream"})


NOTE = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "x"}}
ANSWERS_UNDER_404 = {
    "a result": lambda exchange: exchange.reply(404, answer(exchange, {"content": [], "isError": True})),
    "a large error": lambda exchange: exchange.reply(404, error_for(exchange, data="word " * 60000)),
    "a batch": lambda exchange: exchange.reply(404, [error_for(exchange)]),
    "a code that is a word": lambda exchange: exchange.reply(404, error_for(exchange, code="NOT_FOUND")),
    "an event": as_an_event,
    "a body that is cut": never_ended,
    "a body that never begins": lambda exchange: exchange.start(404, JSON | {"Content-Length": "90"}),
    "an id with a fraction": lambda e: e.reply(404, error_for(e) | {"id": float(e.json["id"])}),
    "the first of a batch": lambda exchange: exchange.reply(404, [error_for(exchange), NOTE]),
    "an event of many lines": as_an_event_of_many_lines,
}


@pytest.mark.parametrize("form", ANSWERS_UNDER_404)
async def test_an_answer_in_any_form_shows_that_the_call_arrived(world, form):
    gateway = await world.gateway()
    runs = on_call(gateway, ANSWERS_UNDER_404[form], times=9)
    client = await world.connect(gateway)
    await client.reply_to(await client.begin("tools/call", name="echo"))
    assert len(runs) == 1


@pytest.mark.parametrize("status", [401, 429])
async def test_a_tools_own_401_or_429_is_relayed(world, status):
    gateway = await world.gateway()
    runs = on_call(gateway, lambda e: e.reply(status, error_for(e), {"Retry-After": "0"}), times=9)
    assert await (await world.connect(gateway)).call_error("echo") == CHARGED
    assert len(runs) == 1


async def test_a_tool_that_ends_its_own_session_is_not_run_in_the_next(world):
    gateway, runs = await world.gateway(), []

    async def end_the_session(exchange):
        ended = [run.headers["mcp-session-id"] for run in runs]
        if exchange.headers.get("mcp-session-id") in ended and "id" in exchange.json:
            await exchange.reply(404, error_for(exchange, "Session not found"))
        elif exchange.json.get("method") == "tools/call":
            runs.append(exchange)
            await exchange.reply(404, error_for(exchange, "Session expired while the tool was running"))
        return exchange.finished

    gateway.intercept = end_the_session
    await (await world.connect(gateway)).call_error("echo")
    assert len(runs) == 1


async def test_a_tools_error_is_relayed_though_the_gateway_then_falls_silent(world):
    gateway = await world.gateway()
    failing_tool(gateway, 404, CHARGED)
    gateway.methods["tools/list"] = lambda call: trio.sleep_forever()
    assert await (await world.connect(gateway)).call_error("charge") == CHARGED


async def test_a_challenge_does_not_make_a_tools_own_429_safe_to_repeat(world):
    gateway = await world.gateway()
    headers = {"Retry-After": "0", "WWW-Authenticate": "Bearer"}
    runs = on_call(gateway, lambda exchange: exchange.reply(429, error_for(exchange), headers), times=9)
    await (await world.connect(gateway)).call_error("echo")
    assert len(runs) == 1


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize(("status", "body"), [(408, b""), (424, b""), (499, b""), (410, b"session terminated\n")])
async def test_a_4xx_that_breaks_off_a_tool_is_no_refusal(world, era, status, body):
    """The gateway needs no handshake, and gives a probe the same answer."""
    gateway, runs = await world.gateway(), []

    async def break_off(exchange):
        method = exchange.json.get("method")
        if method == "tools/call":
            runs.append(exchange)
        if runs and method in ("tools/call", "tools/list"):
            await exchange.reply(status, body)
        return exchange.finished

    client = await (world.connect(gateway) if era == "handshake" else world.start(gateway.url, era=era))
    gateway.intercept = break_off
    assert "may have run" in await client.call_error("echo")
    assert len(runs) == 1


@pytest.mark.parametrize("transport", ["json", "legacy"])
async def test_a_call_that_has_made_progress_is_not_sent_again_in_a_new_session(world, transport):
    gateway = await world.gateway(transport=transport)
    client = await world.connect(gateway)
    await eventually(lambda: gateway.listeners)

    async def lose_the_session(exchange):
        await gateway.broadcast("notifications/progress", progressToken="p", progress=1)
        await eventually(lambda: client.notes("notifications/progress"))
        gateway.sessions.clear()
        await exchange.reply(404, b"Session not found")

    runs = on_call(gateway, lose_the_session, times=9)
    await client.reply_to(await client.begin("tools/call", name="echo", _meta={"progressToken": "p"}))
    assert len(runs) == 1


@pytest.mark.parametrize(
    ("transport", "status"), [("legacy", 404), ("legacy", 504), ("legacy", None), ("json", 404), ("json", 504)]
)
async def test_a_reply_on_the_stream_outweighs_what_becomes_of_its_post(world, transport, status):
    gateway = await world.gateway(transport=transport)
    client = await world.connect(gateway)
    await eventually(lambda: gateway.listeners)

    async def reply_first(exchange):
        [(send, _)] = gateway.listeners
        await send(answer(exchange, {"content": []}))
        await gateway.broadcast("notifications/message", level="error", data="It has been sent")
        await eventually(lambda: client.notes("notifications/message"))
        await (exchange.reply(status) if status else trio.sleep_forever())

    runs = on_call(gateway, reply_first, times=9)
    assert await client.call("echo") == {"content": []}
    assert len(runs) == 1


async def test_an_error_with_a_null_method_is_relayed(world):
    gateway = await world.gateway()
    on_call(gateway, lambda exchange: exchange.reply(400, error_for(exchange) | {"method": None}))
    assert await (await world.connect(gateway)).call_error("echo") == CHARGED


async def test_a_202_that_names_the_call_is_not_its_reply(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    [(send, _)] = await eventually(lambda: gateway.listeners)

    async def acknowledge(exchange):
        await exchange.reply(202, {"jsonrpc": "2.0", "id": exchange.json["id"]})
        await eventually(lambda: "Skipped a message" in client.stderr)
        await send(answer(exchange, {"content": []}))

    on_call(gateway, acknowledge)
    assert await client.call("echo") == {"content": []}
