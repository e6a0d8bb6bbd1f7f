"""Gateways that bend Streamable HTTP, and faults that pass."""

import json
import ssl

import pytest
import trio
import trustme

from ..support.client import eventually
from .intercepts import JSON, answer, cut_stream, error_for, on_call, on_first

pytestmark = pytest.mark.tables_in_process

TOOLS_CHANGED = "notifications/tools/list_changed"


@pytest.mark.parametrize(
    "refusal",
    [
        (410, b""),
        (401, b"Invalid session"),
        (403, {"error": "unknown session"}),
        (409, {"message": "Session has expired"}),
        (422, b"Session not found", {"Content-Type": "text/html"}),
        (400, b"<!DOCTYPE html><pre>Error: Invalid session ID</pre>", {"Content-Type": "text/html"}),
        (400, {"error": "session_not_found", "message": "Please reconnect"}),
    ],
    ids=lambda refusal: refusal[0],
)
@pytest.mark.parametrize("key", ["", "key"], ids=["no credential", "a fixed one"])
async def test_a_lost_session_under_any_4xx_gets_one_handshake_and_a_list_change(world, refusal, key):
    gateway = await world.gateway()
    client = await world.connect(gateway, ARCADE_API_KEY=key)
    await client.call("echo")
    [stale] = gateway.sessions

    async def refuse(exchange):
        if exchange.headers.get("mcp-session-id") == stale:
            await exchange.reply(*refusal)
        return exchange.finished

    gateway.intercept = refuse
    await client.call("echo")
    await eventually(lambda: client.notes(TOOLS_CHANGED))
    assert len(gateway.received("initialize")) == 2


async def test_a_refusal_that_only_mentions_the_session_does_not_end_it(world):
    gateway = await world.gateway()
    on_call(gateway, lambda exchange: exchange.reply(403, b"This tool is not allowed in this session"))
    assert "not allowed" in await (await world.connect(gateway)).call_error("echo")
    assert len(gateway.received("initialize")) == 1


async def test_a_legacy_session_that_is_reported_lost_under_our_id_is_replaced(world):
    gateway = await world.gateway(transport="legacy")
    client = await world.connect(gateway)
    await client.call("echo")
    stale = gateway.seen[-1].query["s"]

    async def refuse(exchange):
        if exchange.query.get("s") == stale and "id" in exchange.json:
            await exchange.reply(404, error_for(exchange, "Session not found"))
        return exchange.finished

    gateway.intercept = refuse
    await client.reply_to(await client.begin("tools/call", name="echo"))
    assert (await client.call("echo", n=2))["structuredContent"] == {"n": 2}


async def test_a_409_for_a_second_notification_stream_does_not_end_the_session(world):
    """The TypeScript SDK answers so until it has noticed that the first stream is gone."""
    gateway, streams = await world.gateway(), []
    conflict = {"code": -32000, "message": "Conflict: Only one SSE stream is allowed per session"}

    async def cut_and_then_refuse(exchange):
        if exchange.method != "GET" or len(streams) > 1:
            return False
        streams.append(exchange)
        if len(streams) == 1:
            await exchange.start_events()
        else:
            await exchange.reply(409, {"jsonrpc": "2.0", "id": None, "error": conflict})
        return True

    gateway.intercept = cut_and_then_refuse
    await world.connect(gateway)
    await eventually(lambda: gateway.listeners)
    assert len(gateway.received("initialize")) == 1


async def test_an_error_with_no_id_on_the_notification_stream_fails_no_call(world):
    gateway = await world.gateway()

    async def work(call):
        [(send, _)] = gateway.listeners
        await send({"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": "About something else"}})
        await send({"jsonrpc": "2.0", "method": TOOLS_CHANGED})
        await eventually(lambda: client.notes(TOOLS_CHANGED))
        return {"ran": True}

    gateway.add_tool("work", work)
    client = await world.connect(gateway)
    await eventually(lambda: gateway.listeners)
    assert (await client.call("work"))["structuredContent"] == {"ran": True}


@pytest.mark.parametrize(
    "receipt", [(202, b"Accepted"), (202, b"", {"Content-Type": "text/event-stream"}), (204,), (200,)], ids=str
)
@pytest.mark.parametrize("order", ["receipt first", "answer first"])
async def test_an_answer_on_the_notification_stream_after_a_bare_receipt_is_delivered(world, order, receipt):
    gateway = await world.gateway()

    async def accept(exchange):
        [(send, _)] = gateway.listeners
        if order == "answer first":
            await send(answer(exchange, {"late": True}))
        await exchange.reply(*receipt)
        if order == "receipt first":
            await send(answer(exchange, {"late": True}))

    client = await world.connect(gateway)
    await eventually(lambda: gateway.listeners)
    on_call(gateway, accept)
    assert await client.call("echo") == {"late": True}


async def test_a_202_from_a_gateway_with_no_stream_is_an_error(world):
    gateway = await world.gateway()

    async def accept(exchange):
        if exchange.method == "GET" or exchange.json.get("method") == "tools/call":
            await exchange.reply(405 if exchange.method == "GET" else 202)
        return exchange.finished

    gateway.intercept = accept
    assert "may have run" in await (await world.connect(gateway)).call_error("echo")


@pytest.mark.parametrize(
    ("status", "media_type", "form"),
    [
        (200, "text/plain", "%s"),
        (200, "application/octet-stream", "\n %s"),
        (200, "text/html", "%s"),
        (201, "application/json", "%s"),
        (202, "application/json", "%s"),
        (200, "text/plain", "data: %s\n\n"),
        (200, "application/json", "event: message\ndata: %s\n\n"),
    ],
)
async def test_a_mislabelled_reply_is_delivered(world, status, media_type, form):
    gateway = await world.gateway()

    def respond(exchange):
        body = form % json.dumps(answer(exchange, {"ran": True}))
        return exchange.reply(status, body.encode(), {"Content-Type": media_type})

    on_call(gateway, respond)
    assert await (await world.connect(gateway)).call("echo") == {"ran": True}


@pytest.mark.parametrize("method", ["initialize", "tools/list"])
@pytest.mark.parametrize("fault", [lambda exchange: exchange.reply(503), cut_stream], ids=["503", "cut"])
async def test_a_harmless_request_is_tried_again(world, method, fault):
    gateway = await world.gateway()
    hits = on_first(gateway, method, fault)
    assert "echo" in await (await world.connect(gateway)).tools()
    assert len(hits) == 1


@pytest.mark.parametrize("transport", ["legacy", "ws"])
async def test_a_listing_on_a_pipe_that_breaks_is_tried_again(world, transport):
    gateway = await world.gateway(transport=transport)

    async def crash(call):
        del gateway.methods["tools/list"]
        gateway.drop_connections()
        await trio.sleep_forever()

    gateway.methods["tools/list"] = crash
    assert "echo" in await (await world.connect(gateway)).tools()


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, b"Daily quota used"),
        (429, {"error": {"message": "Daily quota used"}}),
        (401, {"error": "invalid_token", "error_description": "Daily quota used by key s3cret-key"}),
        (401, {"detail": "Daily quota used"}),
    ],
)
async def test_the_reason_for_a_refusal_is_quoted_without_the_key(world, status, body):
    gateway = await world.gateway()
    on_call(gateway, lambda exchange: exchange.reply(status, body, {"Retry-After": "3600"}))
    message = await (await world.connect(gateway, ARCADE_API_KEY="s3cret-key")).call_error("echo")
    assert "Daily quota used" in message
    assert "s3cret" not in message


async def test_the_reason_for_a_401_survives_a_sign_in_that_cannot_start(world):
    gateway = await world.gateway()
    on_first(gateway, "initialize", lambda exchange: exchange.reply(401, b"Send X-Api-Key"))
    assert "Send X-Api-Key" in await (await world.start(gateway.url)).opening_error()


@pytest.mark.parametrize("transport", ["sse", "legacy", "ws"])
async def test_an_unreadable_notification_before_a_good_result_is_all_that_is_lost(world, transport):
    gateway = await world.gateway(transport=transport)

    async def log_nan(call):
        await call.notify("notifications/message", level="info", data=float("nan"))
        return {"ran": True}

    gateway.add_tool("log", log_nan)
    assert (await (await world.connect(gateway)).call("log"))["structuredContent"] == {"ran": True}


@pytest.mark.parametrize("junk", ["ping", '[{"jsonrpc":"2.0","method":"notifications/message","params":{"data":NaN}}]'])
async def test_an_event_that_is_no_message_does_not_fail_the_call_whose_stream_it_is_on(world, junk):
    async def respond(exchange):
        await exchange.start_events()
        await exchange.write(f"data: {junk}\n\n".encode())
        await exchange.event(answer(exchange, {"ran": True}))

    gateway = await world.gateway()
    on_call(gateway, respond)
    assert await (await world.connect(gateway)).call("echo") == {"ran": True}


@pytest.mark.parametrize("transport", ["legacy", "ws"])
async def test_an_unreadable_reply_to_a_cancelled_call_fails_no_other(world, transport):
    gateway = await world.gateway(transport=transport)

    async def answer_the_other_first(call):
        await call.send({"jsonrpc": "2.0", "id": gateway.cancelled[0]["id"], "result": {"x": float("nan")}})
        return {"ran": True}

    gateway.add_tool("hang", lambda call: trio.sleep_forever())
    gateway.add_tool("work", answer_the_other_first)
    client = await world.connect(gateway)
    abandoned = await client.begin("tools/call", name="hang", arguments={})
    await eventually(lambda: gateway.calls("hang"))
    await client.send(method="notifications/cancelled", params={"requestId": abandoned})
    await eventually(lambda: gateway.cancelled)
    assert (await client.call("work"))["structuredContent"] == {"ran": True}


async def test_a_gateway_that_never_takes_our_answer_holds_up_no_call(world):
    gateway, stalled = await world.gateway(transport="legacy"), trio.Event()

    async def stall(exchange):
        if exchange.json.get("id") == "ping":
            stalled.set()
            await trio.sleep_forever()

    client = await world.connect(gateway, era="stateless")
    await client.call("echo")
    gateway.intercept = stall
    [(send, _)] = gateway.listeners
    await send({"jsonrpc": "2.0", "id": "ping", "method": "ping"})
    await stalled.wait()
    assert (await client.call("echo", n=2))["structuredContent"] == {"n": 2}


async def test_an_integer_of_5000_digits_is_relayed(world):
    gateway, digits = await world.gateway(), b"7" * 5000
    on_call(gateway, lambda e: e.reply(200, b'{"id":%d,"result":{"n":%s}}' % (e.json["id"], digits), JSON))
    line = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{}}\n'
    assert digits.decode() in (await world.run(gateway.url, stdin=line)).stdout


@pytest.mark.parametrize(
    "ending",
    [
        "lb=; Max-Age=0",
        "lb=deleted; Expires=Thu, 01 Jan 2015 00:00:00 GMT",
        "lb=a; Max-Age=-1",
        "lb=a; Expires=Wed, 31 Dec 1969 23:59:59 GMT",
        "lb=a; Expires=Mon, 01 Jan 0001 00:00:00 GMT",
    ],
)
async def test_a_cookie_that_has_ended_is_not_sent(world, ending):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    for cookie in ("lb=a; Secure", ending):
        on_call(gateway, lambda e, cookie=cookie: e.reply(200, answer(e, {}), {"Set-Cookie": cookie}))
        await client.call("echo")
    assert gateway.seen[-1].headers["cookie"] == "lb=a"
    await client.call("echo")
    assert "cookie" not in gateway.seen[-1].headers


@pytest.fixture
async def behind_tls(world, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(path := str(tmp_path / "ca.pem"))
    world.env["SSL_CERT_FILE"] = path
    return await world.gateway(tls=context)


def redirect_slash(gateway, status, location):
    async def redirect(exchange):
        if exchange.path == "/mcp/":
            await exchange.reply(status, b"", {"Location": location})
        return exchange.finished

    gateway.intercept = redirect


async def test_a_redirect_that_drops_tls_stays_on_https(world, behind_tls):
    redirect_slash(behind_tls, 307, behind_tls.url.replace("https", "http"))
    await (await (await world.start(behind_tls.url + "/")).open()).call("echo")
    assert behind_tls.calls("echo") == [{}]


@pytest.mark.parametrize(("status", "port"), [(301, None), (307, 1), (302, 1)])
async def test_an_unencrypted_url_is_never_advised(world, behind_tls, status, port):
    redirect_slash(behind_tls, status, f"http://127.0.0.1:{port or behind_tls.port}/mcp")
    assert "http://" not in await (await world.start(behind_tls.url + "/")).opening_error()


@pytest.mark.parametrize("transport", ["sse", "legacy", "ws"])
@pytest.mark.cold_start
async def test_a_client_that_stops_reading_holds_back_the_gateways_requests_too(world, transport):
    gateway, sent, total = await world.gateway(transport=transport), [], 1000

    async def flood(call):
        for number in range(total):
            await call.send({"jsonrpc": "2.0", "id": number, "method": "roots/list", "params": {"a": "words " * 9000}})
            sent.append(number)
        await eventually(lambda: len(gateway.answers) == total)
        return {}

    gateway.add_tool("flood", flood)
    client = await world.connect(gateway)
    client.reading = False
    call = await client.begin("tools/call", name="flood", arguments={})
    await eventually(lambda: sent)
    count = 0
    while count != len(sent):
        count = len(sent)
        await trio.sleep(0.4)
    assert count < total
    client.reading = True
    await client.reply_to(call)
    assert len(client.questions) == total
