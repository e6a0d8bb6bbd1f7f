"""Streamable HTTP in the handshake era: what crosses, and what the client hears when it cannot."""

import gzip
import json

import pytest
import trio
import trio.lowlevel

from ..support.client import CAPABILITIES, IDENTITY, eventually
from ..support.gateway import Refuse
from ..support.http import free_port
from ..support.platforms import PRINT_FILE
from .intercepts import JSON, answer, cut_stream, on_call


async def test_unknown_methods_and_fields_cross_and_nothing_is_added(world):
    gateway = await world.gateway()
    gateway.methods["x/y"] = lambda call: {"got": call.message["extra"], "novel": 1}
    client = await world.connect(gateway)
    await client.send(id="a", method="x/y", extra=[1])
    assert (await client.reply_to("a"))["result"] == {"got": [1], "novel": 1}
    assert [m["method"] for m in gateway.messages] == ["initialize", "notifications/initialized", "x/y"]


async def test_the_clients_own_version_is_used_throughout(world):
    gateway = await world.gateway()
    client = await world.start(gateway.url)
    await client.open("2024-11-05")
    await client.call("echo")
    await client.close()
    sent = {"protocolVersion": "2024-11-05", "capabilities": CAPABILITIES, "clientInfo": IDENTITY}
    assert gateway.messages[0]["params"] == sent
    assert {exchange.headers["mcp-protocol-version"] for exchange in gateway.seen[1:]} == {"2024-11-05"}


async def test_the_session_is_deleted_at_the_end(world):
    gateway = await world.gateway()
    client = await world.connect(gateway)
    await client.call("echo")
    assert await client.close() == 0
    assert [exchange.method for exchange in gateway.seen].count("DELETE") == 1
    assert gateway.sessions == set()


async def test_a_stateless_request_needs_no_opening_and_gets_its_headers(world):
    gateway = await world.gateway("stateless")
    gateway.add_tool("é", lambda call: {}, {"region": {"type": "string", "x-mcp-header": "Region"}})

    async def check_headers(exchange):
        if exchange.json["method"] == "tools/call" and "mcp-param-region" not in exchange.headers:
            await exchange.reply(400, {"jsonrpc": "2.0", "error": {"code": -32020, "message": "Header mismatch"}})
            return True
        return False

    gateway.intercept = check_headers
    client = await world.start(gateway.url, era="stateless")
    await client.call("é", region="eu")
    wanted = {"mcp-method": "tools/call", "mcp-name": "=?base64?w6k=?=", "mcp-param-region": "eu"}
    assert wanted.items() <= gateway.seen[-1].headers.items()
    assert not gateway.received("server/discover")


async def test_a_stateless_call_with_no_opening_runs_once_on_a_handshake_gateway(world):
    gateway = await world.gateway()
    client = await world.start(gateway.url, era="stateless")
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}
    assert gateway.calls("echo") == [{"a": 1}]


async def test_a_pipelined_handshake_keeps_its_order(world):
    gateway = await world.gateway()
    client = await world.start(gateway.url)
    await client.begin_opening()
    await client.send(method="notifications/initialized")
    for number in range(20):
        await client.send(method="x/note", params={"n": number})
    await client.tools()
    await client.close()
    assert [m["method"] for m in gateway.messages[:2]] == ["initialize", "notifications/initialized"]
    assert [m["params"]["n"] for m in gateway.received("x/note")] == list(range(20))


async def test_numbers_keep_every_digit(world):
    gateway = await world.gateway()
    numbers = b"[0.1234567890123456789012,1e400,1.10,-0.0,123456789012345678901234567890]"
    hits = on_call(gateway, lambda e: e.reply(200, b'{"id":%d,"result":{"n":%s}}' % (e.json["id"], numbers), JSON))
    client = await world.connect(gateway)
    await client.write(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"n":%s}}\n' % numbers)
    await client.reply_to(1)
    same_values = numbers.replace(b"1.10", b"1.1")
    assert same_values in hits[0].body
    assert same_values in client.lines[-1]


async def test_a_cancellation_keeps_its_reason(world):
    gateway = await world.gateway()
    gateway.add_tool("hang", lambda call: trio.sleep_forever())
    client = await world.connect(gateway)
    hung = await client.begin("tools/call", name="hang", arguments={})
    [call] = await eventually(lambda: gateway.received("tools/call"))
    await client.send(method="notifications/cancelled", params={"requestId": hung, "reason": "bored"})
    [notice] = await eventually(lambda: gateway.received("notifications/cancelled"))
    assert notice["params"] == {"requestId": call["id"], "reason": "bored"}


FAULTS = {
    "cut stream": (cut_stream, "ended before the reply"),
    "hang-up": (lambda e: trio.lowlevel.checkpoint(), "without answering"),
    "html 502": (lambda e: e.reply(502, b"<h1>Bad</h1>", {"Content-Type": "text/html"}), "HTTP 502"),
    "504": (lambda e: e.reply(504), "HTTP 504"),
    "broken json": (lambda e: e.reply(200, b'{"id": ', JSON), "not valid JSON"),
    "wrong id": (lambda e: e.reply(200, {"jsonrpc": "2.0", "id": "x", "result": {}}), "no JSON-RPC answer"),
    "too deep": (lambda e: e.reply(200, b"[" * 100_000, JSON), "200 levels"),
    "too large": (lambda e: e.start(200, JSON | {"Content-Length": str(2**30)}), "256 MiB"),
    "cut gzip": (lambda e: e.reply(200, gzip.compress(b"{}")[:-5], JSON | {"Content-Encoding": "gzip"}), "broke"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_failed_call_gets_one_clear_answer_and_is_not_resent(world, fault):
    gateway = await world.gateway()
    respond, explanation = FAULTS[fault]
    on_call(gateway, respond)
    client = await world.connect(gateway)
    message = await client.call_error("echo")
    assert explanation in message
    assert f"127.0.0.1:{gateway.port}" in message
    assert "may have run" in message
    assert "<" not in message
    assert gateway.calls("echo") == []
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}


async def test_initialize_names_a_port_that_refuses(world):
    port = free_port()
    client = await world.start(f"http://127.0.0.1:{port}")
    assert f"127.0.0.1:{port}: connection refused" in await client.opening_error()


async def test_initialize_gives_the_status_for_a_wrong_path(world):
    gateway = await world.gateway()
    client = await world.start(gateway.root + "/typo")
    assert "HTTP 404" in await client.opening_error()


async def test_initialize_reports_a_web_page_and_can_be_tried_again(world):
    gateway = await world.gateway()

    async def sign_in_page(exchange):
        await exchange.reply(200, b"<html>", {"Content-Type": "text/html"})
        return True

    gateway.intercept = sign_in_page
    client = await world.start(gateway.url)
    assert "web page" in await client.opening_error()
    gateway.intercept = None
    await client.open()
    await client.call("echo")


async def test_unicode_line_separators_a_byte_at_a_time(world):
    gateway = await world.gateway()
    text = "a\u2028b\u2029c\x85d😀é"

    async def trickle(exchange):
        await exchange.start_events()
        reply = json.dumps(answer(exchange, {"t": text}), ensure_ascii=False)
        for byte in f"data: {reply}\r\n\r\n".encode():
            await exchange.write(bytes([byte]))
        await exchange.end()

    on_call(gateway, trickle)
    client = await world.connect(gateway, PYTHONIOENCODING="cp932", MCP_REMOTE_LOG_LEVEL="debug")
    assert await client.call("echo") == {"t": text}
    assert len(client.lines[-1].decode().splitlines()) == 1


async def test_the_log_is_utf_8_whatever_the_locale(world):
    client = await world.connect(await world.gateway(), PYTHONIOENCODING="cp932", MCP_REMOTE_LOG_LEVEL="debug")
    await client.error("😀/é")
    await eventually(lambda: "😀/é" in client.stderr)


def add_tool_that_needs_consent(gateway):
    """Its first call is refused with the link that this returns."""
    link = {"mode": "url", "elicitationId": "e", "url": gateway.root + "/consent", "message": "Allow?"}

    def mail(call):
        if len(gateway.calls("mail")) == 1:
            raise Refuse(-32042, "Authorize", {"elicitations": [link]}, status=403)
        return {"sent": True}

    gateway.add_tool("mail", mail)
    return link


async def test_a_consent_link_is_relayed_whole_and_not_fetched(world):
    gateway = await world.gateway()
    link = add_tool_that_needs_consent(gateway)
    client = await world.connect(gateway, ARCADE_API_KEY="key")
    error = await client.error("tools/call", name="mail", arguments={})
    assert error.pop("message").startswith(f"Authorize (Ask the user to open {link['url']} ")
    assert error == {"code": -32042, "data": {"elicitations": [link]}}
    assert {exchange.path for exchange in gateway.seen} == {"/mcp"}


async def test_a_stateless_client_gets_a_consent_link_as_a_question(world):
    gateway = await world.gateway()
    link = add_tool_that_needs_consent(gateway)
    client = await world.connect(gateway, era="stateless")
    assert (await client.call("mail"))["structuredContent"] == {"sent": True}
    assert client.questions[0]["params"] == link
    assert {exchange.path for exchange in gateway.seen} == {"/mcp"}


async def test_a_consent_link_that_the_client_did_not_show_is_given_to_the_model(world):
    gateway = await world.gateway()
    link = add_tool_that_needs_consent(gateway)
    client = await world.connect(gateway, era="stateless")
    client.answer = lambda question: {"action": "cancel"}
    result = await client.call("mail")
    assert result["isError"]
    assert link["url"] in result["content"][0]["text"]


@pytest.mark.parametrize(
    ("source", "variable", "options"),
    [
        ("ARCADE_API_KEY", "ARCADE_API_KEY", []),
        ("ARCADE_TOKEN", "ARCADE_TOKEN", []),
        ("--header", "KEY", ["--header", "Authorization: Bearer ${KEY}"]),
    ],
)
async def test_a_refused_static_credential_is_named_and_starts_no_sign_in(world, source, variable, options):
    gateway = await world.gateway()

    async def refuse(exchange):
        await exchange.reply(401, b"", {"WWW-Authenticate": "Bearer"})
        return True

    gateway.intercept = refuse
    env = {variable: "s3cret\n", "ARCADE_USER_ID": "ann", "MCP_REMOTE_LOG_LEVEL": "debug"}
    client = await world.start(gateway.url, *options, **env)
    assert source in await client.opening_error()
    await client.close()
    [sent] = gateway.seen
    assert sent.headers["authorization"] == "Bearer s3cret"
    assert sent.headers["arcade-user-id"] == "ann"
    assert "s3cret" not in client.stderr
    assert world.tabs == []


async def test_the_header_command_runs_again_after_a_401(world):
    gateway = await world.gateway()
    key = world.file("key", b"X-Key: one\r\n")
    wanted = "one"

    async def check(exchange):
        if exchange.headers["x-key"] == wanted:
            return False
        await exchange.reply(401)
        return True

    gateway.intercept = check
    client = await world.connect(gateway, "--header-command", f"{PRINT_FILE} {key}")
    key.write_text('{"X-Key": "two"}')
    wanted = "two"
    await client.call("echo")
    assert gateway.seen[-1].headers["x-key"] == "two"


async def test_a_legacy_endpoint_on_another_origin_is_refused(world):
    gateway = await world.gateway(transport="legacy")
    other = await world.gateway()

    async def point_elsewhere(exchange):
        if exchange.method == "GET":
            await exchange.start_events()
            await exchange.write(f"event: endpoint\ndata: {other.url}\n\n".encode())
            await exchange.wait_closed()
        return exchange.method == "GET"

    gateway.intercept = point_elsewhere
    client = await world.start(gateway.url)
    assert "another origin" in await client.opening_error()
    assert other.seen == []


async def test_a_header_command_that_prints_null_for_a_value_is_refused(world):
    gateway, output = await world.gateway(), world.file("headers.json", b'{"Authorization": null}')
    done = await world.run("tools", gateway.url, "--header-command", f"{PRINT_FILE} {output}")
    assert "'Authorization' is not text" in done.stderr
    assert not gateway.seen
