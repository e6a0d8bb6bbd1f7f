import json
import signal
import subprocess
import sys

import pytest
import trio

from ..support.client import PATIENCE, eventually
from ..support.platforms import needs_signals, unix_only
from ..support.world import BRIDGE

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


PARSE_ERROR = -32700
INVALID_REQUEST = -32600
DEEP = b"[" * 5000 + b"]" * 5000
# Each line, with the id and the code of its error.
BAD_LINES = {
    "not JSON": (b"not json", None, PARSE_ERROR),
    "not UTF-8": (b"\xff\xfe", None, PARSE_ERROR),
    "empty batch": (b"[]", None, INVALID_REQUEST),
    "number": (b"7", None, INVALID_REQUEST),
    "null id": (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', None, INVALID_REQUEST),
    "no method": (b'{"jsonrpc":"2.0","id":1}', 1, INVALID_REQUEST),
    "NaN": (b'{"jsonrpc":"2.0","id":2,"method":"ping","params":{"a":NaN}}', 2, PARSE_ERROR),
    "too deep, id first": (b'{"jsonrpc":"2.0","id":3,"method":"ping","params":%s}' % DEEP, 3, PARSE_ERROR),
    "too deep, id last": (b'{"method":"ping","params":%s,"jsonrpc":"2.0","id":"four"}' % DEEP, "four", PARSE_ERROR),
}


@pytest.mark.parametrize(("line", "request_id", "code"), BAD_LINES.values(), ids=BAD_LINES)
async def test_a_bad_line_gets_an_error_and_the_bridge_goes_on(world, line, request_id, code):
    client = await world.connect(await world.gateway())
    client.messages.clear()
    blank_lines = b"\r\n \n"
    await client.write(blank_lines + line + b"\n")
    [reply] = await eventually(lambda: client.messages)
    assert reply["id"] == request_id
    assert reply["error"]["code"] == code
    assert await client.request("ping") == {}


async def test_a_line_may_have_a_bom_and_end_in_crlf(world):
    client = await world.connect(await world.gateway())
    await client.write(b'\xef\xbb\xbf{"jsonrpc":"2.0","id":9,"method":"ping"}\r\n')
    assert (await client.reply_to(9))["result"] == {}


async def test_a_batch_is_answered_by_one_array(world):
    client = await world.connect(await world.gateway())
    batch = [{"jsonrpc": "2.0", "id": n, "method": "ping"} for n in (1, 2)] + [{"jsonrpc": "2.0", "method": "x/note"}]
    await client.write(json.dumps(batch).encode() + b"\n")
    [replies] = await eventually(lambda: [m for m in client.messages if isinstance(m, list)])
    assert sorted(reply["id"] for reply in replies) == [1, 2]


async def test_at_the_end_of_stdin_pending_calls_get_their_answers(world):
    gateway = await world.gateway()
    release = trio.Event()

    async def slow(call):
        await release.wait()
        return {"late": True}

    gateway.add_tool("slow", slow)
    gateway.add_tool("hang", lambda call: trio.sleep_forever())
    client = await world.connect(gateway)
    late = await client.begin("tools/call", name="slow", arguments={})
    hung = await client.begin("tools/call", name="hang", arguments={})
    await client.process.stdin.aclose()
    release.set()
    assert (await client.reply_to(late))["result"]["structuredContent"] == {"late": True}
    assert "Stdin was closed" in (await client.reply_to(hung))["error"]["message"]
    assert await client.exit_status() == 0
    assert list(world.scratch.iterdir()) == []


@pytest.mark.parametrize(
    "ending",
    [
        pytest.param("sigterm", marks=needs_signals),
        pytest.param("closed stdout", marks=unix_only("Windows shows a closed pipe only to a write")),
    ],
)
@pytest.mark.parametrize("transport", ["json", "legacy", "ws"])
async def test_it_ends_without_waiting_for_calls(world, ending, transport):
    gateway = await world.gateway(transport=transport)
    gateway.add_tool("hang", lambda call: call.ask("roots/list", {}))
    client = await world.connect(gateway)
    client.answer = None
    await client.begin("tools/call", name="hang", arguments={})
    await eventually(lambda: client.questions)
    if ending == "sigterm":
        client.process.send_signal(signal.SIGTERM)
    else:
        await client.process.stdout.aclose()
    assert await client.exit_status() == 0
    assert gateway.sessions == set()


async def test_files_work_as_stdin_and_stdout(world):
    gateway = await world.gateway()
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
    with world.file("in", json.dumps(opening).encode()).open() as stdin, (world.home / "out").open("w") as stdout:
        process = await world.spawn([BRIDGE, gateway.url], stdin=stdin, stdout=stdout)
        assert await process.wait() == 0
    assert json.loads((world.home / "out").read_text())["result"]["protocolVersion"] == "2025-06-18"


async def test_a_stderr_that_nobody_reads_blocks_nothing(world):
    gateway = await world.gateway()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await world.spawn([BRIDGE, gateway.url], {"MCP_REMOTE_LOG_LEVEL": "debug"}, **pipes)
    for number in range(60):
        request = {"jsonrpc": "2.0", "id": number, "method": "x" * 5000}
        await process.stdin.send_all(json.dumps(request).encode() + b"\n")
        line = b""
        with trio.fail_after(PATIENCE):
            while not line.endswith(b"\n"):
                line += await process.stdout.receive_some()
        assert json.loads(line)["id"] == number


async def test_300_calls_at_once_with_a_ping_meanwhile(world):
    gateway = await world.gateway()
    release = trio.Event()

    async def held(call):
        await release.wait()
        return call.arguments

    gateway.add_tool("held", held)
    client = await world.connect(gateway)
    calls = [await client.begin("tools/call", name="held", arguments={"n": n}) for n in range(300)]
    await eventually(lambda: len(gateway.calls("held")) == 300)
    assert await client.request("ping") == {}
    release.set()
    replies = [await client.reply_to(call) for call in calls]
    assert [reply["result"]["structuredContent"]["n"] for reply in replies] == list(range(300))


@pytest.mark.parametrize("transport", ["sse", "legacy", "ws"])
async def test_a_client_that_stops_reading_holds_back_the_gateway_and_loses_nothing(world, transport):
    gateway = await world.gateway(transport=transport)
    sent = []
    total = 1500

    async def flood(call):
        for number in range(total):
            await call.notify("notifications/message", level="info", data=[number, "words " * 7000])
            sent.append(number)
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
    assert [note["data"][0] for note in client.notes("notifications/message")] == list(range(total))


@linux_only
async def test_thousands_of_calls_leak_no_descriptor_or_spool_file(world):
    gateway = await world.gateway(transport="sse")
    gateway.add_tool("hang", lambda call: trio.sleep_forever())
    gateway.add_tool("blob", lambda call: {"next_page_token": "QUJD" * 100_000})
    client = await world.connect(gateway)

    def descriptors():
        return [str(link.resolve()) for link in client.proc("fd").iterdir()]

    before = len(descriptors())
    for _ in range(100):
        doomed = [await client.begin("tools/call", name=name, arguments={}) for name in ("hang", "blob", "echo")]
        kept = [await client.begin("tools/call", name=name, arguments={}) for name in ["blob"] + ["echo"] * 16]
        await client.reply_to(kept.pop())
        for call in doomed:
            await client.send(method="notifications/cancelled", params={"requestId": call})
        for call in kept:
            assert "result" in await client.reply_to(call)
    await eventually(lambda: not any(str(world.scratch) in name for name in descriptors()))
    await eventually(lambda: len(descriptors()) <= before + 3)  # All but three idle connections expire.


@pytest.mark.parametrize("fields", [{}, {"error": "The dialog was closed"}], ids=["no result", "an error as text"])
async def test_a_malformed_answer_fails_its_question_and_answers_no_call(world, fields):
    gateway = await world.gateway(transport="sse")
    gateway.add_tool("ask", lambda call: call.ask("elicitation/create", {"message": "?"}))
    client = await world.connect(gateway)
    client.answer = None
    await client.send(id=1, method="tools/call", params={"name": "ask", "arguments": {}})
    [question] = await eventually(lambda: client.questions)
    assert question["id"] == 1
    await client.send(id=1, **fields)
    await eventually(lambda: gateway.answers)
    await client.close()
    [reply] = [message for message in client.messages if message.get("id") == 1 and "method" not in message]
    assert "result" in reply
