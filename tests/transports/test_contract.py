"""What must hold over every transport, for every pairing of the client's era with the gateway's."""

import base64
import itertools
import random
from pathlib import Path

import pytest
import trio

from ..support.client import eventually
from ..support.gateway import IDENTITY, META, Refuse
from ..support.schemas import BASE64_PARAM

ERAS = ("handshake", "stateless")
PAIRINGS = list(itertools.product(("json", "sse", "legacy", "ws"), ERAS, ERAS))
WATCHED = "file:///watched"
WANTED = {"toolsListChanged": True, "resourceSubscriptions": [WATCHED]}
TOOLS_CHANGED = "notifications/tools/list_changed"


@pytest.fixture(params=PAIRINGS, ids="-".join)
async def pair(request, world):
    transport, client_era, router = request.param
    gateway = await world.gateway(router, transport)
    return await world.connect(gateway, era=client_era), gateway


async def test_identity_values_and_errors_cross_unchanged(pair):
    client, gateway = pair
    identity = client.server.get("serverInfo") or client.server["_meta"][META + "serverInfo"]
    assert identity == IDENTITY

    values = {"text": "é\u2028😀\ud800", "big": 2**70, "nested": [{"x": None}], "real": 1.0}
    assert (await client.call("echo", **values))["structuredContent"] == values

    def refuse(call):
        raise Refuse(-31000, "no", {"why": [1]})

    gateway.methods["custom/refuse"] = refuse
    assert await client.error("custom/refuse") == {"code": -31000, "message": "no", "data": {"why": [1]}}


async def test_progress_and_questions_reach_the_client(pair):
    client, gateway = pair

    async def count(call):
        for step in range(3):
            await call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=step)
        return {}

    gateway.add_tool("count", count)
    await client.request("tools/call", name="count", arguments={}, _meta={"progressToken": "t"})
    assert client.notes("notifications/progress") == [{"progressToken": "t", "progress": n} for n in range(3)]

    for method in ("elicitation/create", "sampling/createMessage", "roots/list"):
        gateway.add_tool(method, lambda call, method=method: call.ask(method, {"message": "Which?"}))
        assert (await client.call(method))["structuredContent"]["content"] == {"colour": "green"}
        assert client.questions[-1]["method"] == method
        assert client.questions[-1]["params"] == {"message": "Which?"}


async def test_a_cancellation_reaches_the_gateway_and_the_call_gets_no_reply(pair):
    client, gateway = pair
    gateway.add_tool("hang", lambda call: trio.sleep_forever())
    hung = await client.begin("tools/call", name="hang", arguments={})
    await eventually(lambda: gateway.calls("hang"))
    await client.send(method="notifications/cancelled", params={"requestId": hung})
    await eventually(lambda: any(m["params"].get("name") == "hang" for m in gateway.cancelled))
    await client.call("echo")
    assert await client.close() == 0
    assert all(message.get("id") != hung for message in client.messages)


async def test_a_file_each_way_across_a_question(pair, world):
    client, gateway = pair
    content = random.Random(1).randbytes(700_001)

    async def round_trip(call):
        await call.ask("elicitation/create", {"message": "Sure?"})
        assert base64.b64decode(call.arguments["file_base64"]) == content
        return {"filename": "back.bin", "content_base64": call.arguments["file_base64"]}

    gateway.add_tool("round_trip", round_trip, BASE64_PARAM)
    result = await client.call("round_trip", file_path=str(world.file("there.bin", content)))
    assert Path(result["structuredContent"]["content_base64"]).read_bytes() == content
    assert list(world.saved()) == ["back.bin"]


async def restart(gateway, world):
    await gateway.stop()
    gateway.sessions.clear()
    gateway.subscribed.clear()
    gateway.messages.clear()
    await gateway.start(world.nursery)


async def test_subscriptions_and_log_level_survive_a_restart(pair, world):
    client, gateway = pair
    call_meta = {}
    subscription = None
    if client.era == "handshake":
        await client.request("logging/setLevel", level="debug")
        await client.request("resources/subscribe", uri=WATCHED)
    else:
        call_meta = {META + "logLevel": "debug"}
        subscription = await client.begin("subscriptions/listen", notifications=WANTED)
        [ack] = await eventually(lambda: client.notes("notifications/subscriptions/acknowledged"))
        assert ack == {"notifications": WANTED, "_meta": {META + "subscriptionId": subscription}}

    async def chatty(call):
        levels = [m["params"]["level"] for m in gateway.received("logging/setLevel")]
        await call.notify("notifications/message", level="debug", data="hello")
        return {"level": call.meta.get(META + "logLevel") or levels[-1]}

    async def check_both_are_in_force(turn):
        await eventually(lambda: len(gateway.listeners) == 1 and WATCHED in gateway.subscribed)
        result = await client.request("tools/call", name="chatty", arguments={}, _meta=call_meta)
        assert result["structuredContent"] == {"level": "debug"}
        assert len(client.notes("notifications/message")) == turn

        await gateway.broadcast("notifications/resources/updated", uri=WATCHED)
        await gateway.broadcast(TOOLS_CHANGED, turn=turn)
        await eventually(lambda: any(note.get("turn") == turn for note in client.notes(TOOLS_CHANGED)))
        expected = {"uri": WATCHED}
        if subscription is not None:
            expected["_meta"] = {META + "subscriptionId": subscription}
        assert client.notes("notifications/resources/updated")[-1] == expected

    gateway.add_tool("chatty", chatty)
    await check_both_are_in_force(turn=1)
    await restart(gateway, world)
    if client.era == gateway.era == "stateless":  # Here subscribing again is the client's part.
        assert "error" in await client.reply_to(subscription)
        subscription = await client.begin("subscriptions/listen", notifications=WANTED)
    await check_both_are_in_force(turn=2)
    expected_handshakes = 1 if gateway.era == "handshake" else 0
    assert len(gateway.received("initialize")) == expected_handshakes
