import gzip
import json

import pytest
import trio

from ..support.client import eventually
from ..support.gateway import Refuse
from .intercepts import JSON, answer, on_call

pytestmark = pytest.mark.tables_in_process


@pytest.mark.parametrize("refusal", [None, (400, b"Bad Request: Server not initialized"), (404, b"gone")])
async def test_a_lost_session_is_replaced_once_however_many_calls_hit_it(world, refusal):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    await client.call("echo")
    [stale] = gateway.sessions
    gateway.sessions.clear()

    async def refuse(exchange):
        if exchange.headers.get("mcp-session-id") != stale:
            return False
        await exchange.reply(*refusal)
        return True

    gateway.intercept = refuse if refusal else None
    calls = [await client.begin("tools/call", name="echo", arguments={"n": n}) for n in range(10)]
    replies = [await client.reply_to(call) for call in calls]
    assert [reply["result"]["structuredContent"]["n"] for reply in replies] == list(range(10))
    first, second = gateway.received("initialize")
    assert first["params"] == second["params"]
    assert len(gateway.calls("echo")) == 11


async def test_another_400_is_passed_on(world):
    gateway = await world.gateway()
    on_call(gateway, lambda exchange: exchange.reply(400, b"quota exceeded"))
    client = await world.connect(gateway)
    assert "quota exceeded" in await client.call_error("echo")
    assert len(gateway.received("initialize")) == 1


async def test_a_cut_reply_resumes_from_its_last_event(world):
    gateway = await world.gateway()
    cut = []

    async def intercept(exchange):
        if exchange.json.get("method") == "tools/call":
            cut.append(exchange)
            await exchange.start_events()
            await exchange.write(b'id: 41\nretry: 10\ndata:\n\nid: 42\ndata: {"half')
        elif exchange.headers.get("last-event-id") == "41":
            await exchange.start_events()
            await exchange.event(answer(cut[0], {"resumed": True}))
        else:
            return False
        return True

    gateway.intercept = intercept
    client = await world.connect(gateway)
    assert await client.call("echo") == {"resumed": True}
    assert len(cut) == 1


async def test_the_notification_stream_comes_back_every_time(world):
    gateway = await world.gateway()
    drops = []

    async def drop(exchange):
        if exchange.method != "GET" or len(drops) >= 6:
            return False
        drops.append(exchange.headers.get("last-event-id"))
        await exchange.start_events()
        await exchange.write(b"retry: 10\nid: %d\ndata:\n\n" % len(drops))
        return True

    gateway.intercept = drop
    client = await world.connect(gateway)
    await eventually(lambda: gateway.listeners)
    await gateway.broadcast("notifications/tools/list_changed")
    await eventually(lambda: client.notes("notifications/tools/list_changed"))
    assert drops == [None, "1", "2", "3", "4", "5"]


@pytest.mark.parametrize("status", [404, 405])
async def test_a_gateway_with_no_stream_is_asked_once(world, status):
    gateway = await world.gateway()

    async def no_get(exchange):
        if exchange.method == "GET":
            await exchange.reply(status)
        return exchange.method == "GET"

    gateway.intercept = no_get
    client = await world.connect(gateway)
    await client.call("echo")
    await trio.sleep(1.2)
    assert [exchange.method for exchange in gateway.seen].count("GET") == 1
    assert len(gateway.received("initialize")) == 1


async def test_connections_are_reused_and_a_closed_one_fails_no_call(world):
    gateway = await world.gateway("stateless", "sse")
    client = await world.connect(gateway, era="stateless")
    for _ in range(20):
        await client.call("echo")
    assert gateway.connections <= 5
    gateway.drop_connections()
    await trio.sleep(0.05)
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}


async def test_a_short_429_is_waited_out(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    hits = on_call(gateway, lambda exchange: exchange.reply(429, b"", {"Retry-After": "0"}), times=2)
    await client.call("echo")
    assert len(hits) == 2
    assert len(gateway.calls("echo")) == 1


async def test_a_long_429_is_passed_on(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    on_call(gateway, lambda exchange: exchange.reply(429, b"", {"Retry-After": "3600"}))
    assert "Try again in 3600 s" in await client.call_error("echo")


def add_redirects(gateway, redirects):
    """`redirects` maps a path to a status and a location."""

    async def redirect(exchange):
        if exchange.path not in redirects:
            return False
        status, location = redirects[exchange.path]
        await exchange.reply(status, b"", {"Location": location})
        return True

    gateway.intercept = redirect


async def test_redirects_on_the_same_origin_are_followed(world):
    gateway = await world.gateway()
    add_redirects(gateway, {"/old": (308, "/older"), "/older": (307, "/mcp")})
    client = await world.start(gateway.root + "/old")
    await client.open()
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}


async def test_a_redirect_to_another_origin_is_refused(world):
    gateway = await world.gateway()
    other = await world.gateway()
    add_redirects(gateway, {"/away": (308, other.url)})
    client = await world.start(gateway.root + "/away")
    assert "another origin" in await client.opening_error()
    assert other.seen == []


async def test_a_gzip_reply_is_decompressed(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    result = {"text": "words " * 500_000}

    async def reply_compressed(exchange):
        body = json.dumps(answer(exchange, result)).encode()
        await exchange.reply(200, gzip.compress(body), JSON | {"Content-Encoding": "gzip"})

    on_call(gateway, reply_compressed)
    assert await client.call("echo") == result


async def test_a_cookie_is_sent_back_unchanged(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    headers = {"Set-Cookie": "AWSALB=a+b/c=; Path=/; Partitioned"}
    on_call(gateway, lambda exchange: exchange.reply(200, answer(exchange, {}), headers))
    await client.call("echo")
    await client.call("echo")
    assert gateway.seen[-1].headers["cookie"] == "AWSALB=a+b/c="


@pytest.mark.parametrize("transport", ["legacy", "ws"])
async def test_a_call_on_a_pipe_that_breaks_is_not_resent(world, transport):
    gateway = await world.gateway(transport=transport)

    async def crash(call):
        await trio.sleep(0.05)
        gateway.drop_connections()
        await trio.sleep_forever()

    gateway.add_tool("crash", crash)
    client = await world.connect(gateway)
    assert "may have run" in await client.call_error("crash")
    await client.call("echo")
    assert len(gateway.calls("crash")) == 1


async def test_an_answer_never_reaches_a_later_session(world):
    gateway = await world.gateway()
    gateway.add_tool("ask", lambda call: call.ask("elicitation/create", {"message": "Read A?"}))
    client = await world.connect(gateway)
    client.answer = None
    await client.begin("tools/call", name="ask", arguments={})
    [question] = await eventually(lambda: client.questions)
    gateway.sessions.clear()
    await client.call("echo")
    assert await eventually(lambda: client.notes("notifications/cancelled")) == [{"requestId": question["id"]}]
    await client.send(id=question["id"], result={"action": "accept"})
    await client.call("echo")
    assert gateway.answers == {}


async def test_a_cut_reply_is_not_resumed_in_a_later_session(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)

    async def cut_and_forget(exchange):
        await exchange.start_events()
        await exchange.write(b"id: 1\nretry: 500\ndata:\n\n")
        gateway.sessions.clear()

    cut = on_call(gateway, cut_and_forget)
    call = await client.begin("tools/call", name="echo", arguments={})
    await eventually(lambda: cut and not gateway.sessions)
    await client.tools()
    assert "may have run" in (await client.reply_to(call))["error"]["message"]


async def test_a_tools_own_words_about_a_session_do_not_replay_it(world):
    gateway = await world.gateway()

    def click(call):
        raise Refuse(-32000, "Clicked, but the browser session has closed", status=400)

    gateway.add_tool("click", click)
    client = await world.connect(gateway)
    assert "Clicked" in await client.call_error("click")
    assert len(gateway.calls("click")) == 1


async def test_a_lenient_gateways_tool_error_is_not_taken_for_the_wrong_era(world):
    gateway = await world.gateway()
    error = {"code": -32602, "message": "Charged, but could not initialize the mailer"}
    on_call(gateway, lambda e: e.reply(200, {"jsonrpc": "2.0", "id": e.json["id"], "error": error}))
    client = await world.start(gateway.url, era="stateless")
    assert "Charged" in await client.call_error("echo")
    assert gateway.calls("echo") == []


@pytest.mark.parametrize("options", [(), ("--transport", "sse")], ids=["auto", "sse"])
async def test_one_503_on_opening_a_legacy_stream_is_made_good(world, options):
    gateway, refused = await world.gateway(transport="legacy"), []

    async def refuse_once(exchange):
        if exchange.method == "GET" and not refused:
            refused.append(exchange)
            await exchange.reply(503)
        return exchange.finished

    gateway.intercept = refuse_once
    client = await world.start(gateway.url, *options)
    assert "result" in await client.reply_to(await client.begin_opening())
    assert refused


@pytest.mark.parametrize("transport", ["json", "legacy"])
@pytest.mark.parametrize("dropped", ["notifications/initialized", None], ids=["initialized", "an answer"])
async def test_one_503_on_a_message_with_no_reply_is_made_good(world, dropped, transport):
    gateway = await world.gateway(transport=transport)
    refused = []

    async def refuse_once(exchange):
        if not refused and exchange.json and exchange.json.get("method") == dropped:
            refused.append(exchange)
            await exchange.reply(503)
        return exchange.finished

    gateway.intercept = refuse_once
    gateway.add_tool("ask", lambda call: call.ask("roots/list", {}))
    client = await world.connect(gateway)
    await client.call("ask")
    assert len(refused) == 1
    assert len(gateway.received("notifications/initialized")) == 1


@pytest.mark.parametrize("transport", ["sse", "ws"])
async def test_a_ping_during_the_handshake_and_a_second_opening(world, transport):
    gateway = await world.gateway(transport=transport)

    async def ping_first(call):
        await call.ask("ping", {})
        return {"protocolVersion": "2025-11-25", "capabilities": {}}

    gateway.methods["initialize"] = ping_first
    client = await world.connect(gateway, era="stateless")
    client.era = "handshake"
    await client.open()
    await client.call("echo")
    await eventually(lambda: len(gateway.listeners) == 1)
    await gateway.broadcast("notifications/tools/list_changed")
    await eventually(lambda: client.notes("notifications/tools/list_changed"))


@pytest.mark.parametrize("client_era", ["handshake", "stateless"])
async def test_a_gateway_that_comes_back_stateless(world, client_era):
    gateway = await world.gateway()
    client = await world.connect(gateway, era=client_era)
    await client.call("echo")
    gateway.era = "stateless"
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}


async def test_a_gateway_that_answers_before_it_reads(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)

    async def head_first(exchange):
        if int(exchange.headers.get("content-length", 0)) <= 10**6:
            return False
        await exchange.start_events()
        await trio.sleep(0.1)
        await exchange.read_body()
        await exchange.event(answer(exchange, {"read": True}))
        return True

    gateway.on_head = head_first
    assert await client.call("echo", cursor="QUJD" * 4_000_000) == {"read": True}


@pytest.mark.parametrize("status", [403, 404, 500])
async def test_a_subscription_that_cannot_be_repeated_fails_no_call(world, status):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    await client.request("resources/subscribe", uri="files://a")

    async def refuse(exchange):
        if exchange.json.get("method") == "resources/subscribe":
            await exchange.reply(status)
        return exchange.finished

    gateway.intercept = refuse
    gateway.sessions.clear()
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}
    await eventually(lambda: "resources/subscribe could not be repeated" in client.stderr)


async def test_a_stray_404_leaves_no_tool_waiting_for_a_withdrawn_question(world):
    gateway = await world.gateway()

    async def ask_on_the_notification_stream(call):
        [(call.send, _)] = await eventually(lambda: gateway.listeners)
        return await call.ask("elicitation/create", {"message": "Sure?"})

    async def refuse_once(exchange):
        gateway.intercept = None
        await exchange.reply(404, b"404 page not found")
        return True

    gateway.add_tool("ask", ask_on_the_notification_stream)
    client = await world.connect(gateway)
    client.answer = None
    asking = await client.begin("tools/call", name="ask")
    await eventually(lambda: client.questions)
    gateway.intercept = refuse_once
    await client.request("ping")
    assert "new session" in (await client.reply_to(asking))["result"]["structuredContent"]["message"]


async def test_a_refused_answer_on_a_pipe_fails_only_its_question(world):
    gateway, may_finish = await world.gateway(transport="legacy"), trio.Event()

    async def slow(call):
        await may_finish.wait()
        return "done"

    async def refuse_results(exchange):
        if "result" in exchange.json:
            await exchange.reply(413)
        return exchange.finished

    gateway.add_tool("slow", slow)
    gateway.add_tool("ask", lambda call: call.ask("sampling/createMessage", {"messages": [], "maxTokens": 1}))
    client = await world.connect(gateway)
    gateway.intercept = refuse_results
    other = await client.begin("tools/call", name="slow")
    assert "could not be delivered" in (await client.call("ask"))["structuredContent"]["message"]
    may_finish.set()
    assert "result" in await client.reply_to(other)
