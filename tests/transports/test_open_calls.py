"""A stateless client's call, between the question and its answer."""

import json
import types

import pytest
import trio

from ..support.chunked import CHUNK, DOWNLOAD, NOTICE
from ..support.client import CAPABILITIES, eventually, text_of
from ..support.gateway import META, STATELESS, arcade_result

STATELESS_META = {META + "protocolVersion": STATELESS, META + "clientCapabilities": CAPABILITIES}


async def asking_gateway(world, transport="sse"):
    gateway = await world.gateway("handshake", transport)
    gateway.add_tool("ask", lambda call: call.ask("elicitation/create", {"message": "Sure?"}))
    return gateway


async def until_asked(client):
    """The request's id, and the parameters with which to answer."""
    request_id = await client.begin("tools/call", name="ask")
    result = (await client.reply_to(request_id))["result"]
    answers = {key: {"action": "accept"} for key in result["inputRequests"]}
    return request_id, {"name": "ask", "requestState": result["requestState"], "inputResponses": answers}


@pytest.mark.parametrize("transport", ["sse", "legacy", "ws"])
async def test_a_cancellation_that_crosses_the_question_reaches_the_gateway(world, transport):
    gateway = await asking_gateway(world, transport)
    client = await world.connect(gateway, era="stateless")
    request_id, _ = await until_asked(client)
    await client.send(method="notifications/cancelled", params={"requestId": request_id, "reason": "Esc"})
    [notice] = await eventually(lambda: gateway.received("notifications/cancelled"))
    [call] = gateway.received("tools/call")
    assert notice["params"] == {"requestId": call["id"], "reason": "Esc"}


async def test_an_answer_to_a_cancelled_call_is_refused_and_the_tool_is_not_run_again(world):
    gateway = await asking_gateway(world)
    client = await world.connect(gateway, era="stateless")
    request_id, retry = await until_asked(client)
    await client.send(method="notifications/cancelled", params={"requestId": request_id})
    await eventually(lambda: gateway.cancelled)
    assert "may have run" in (await client.error("tools/call", **retry))["message"]
    assert len(gateway.received("tools/call")) == 1


@pytest.mark.parametrize("params", [{"requestId": "another"}, {"requestId": None}, {}, []])
async def test_a_cancellation_of_something_else_leaves_the_call_open(world, params):
    gateway = await asking_gateway(world)
    client = await world.connect(gateway, era="stateless")
    _, retry = await until_asked(client)
    await client.send(method="notifications/cancelled", params=params)
    await client.call("echo")
    assert (await client.request("tools/call", **retry))["structuredContent"] == {"action": "accept"}
    assert not gateway.received("notifications/cancelled")


async def test_an_id_that_is_used_again_names_the_new_request(world):
    gateway = await asking_gateway(world)
    client = await world.connect(gateway, era="stateless")
    request_id, retry = await until_asked(client)
    await client.send(id=request_id, method="tools/list", params={"_meta": STATELESS_META})
    await eventually(lambda: client.most_replies_to_one_request == 2)
    await client.send(method="notifications/cancelled", params={"requestId": request_id})
    await client.call("echo")
    assert (await client.request("tools/call", **retry))["structuredContent"] == {"action": "accept"}


async def test_a_late_cancellation_does_not_end_the_next_request_with_its_id(world):
    client = await world.connect(await world.gateway(), era="stateless")
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "_meta": STATELESS_META}}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    client.messages.clear()
    # Trio starts tasks in a random order, so one try would show little.
    for count in range(1, 21):
        await client.write(f"{json.dumps(cancel)}\n{json.dumps(call)}\n".encode())
        await eventually(lambda count=count: len(client.messages) == count)
    assert [reply for reply in client.messages if "error" in reply] == []


async def test_an_answer_that_declares_no_capability_finds_its_call(world):
    gateway = await asking_gateway(world)
    client = await world.connect(gateway, era="stateless")
    _, retry = await until_asked(client)
    client.capabilities = {}
    assert (await client.request("tools/call", **retry))["structuredContent"] == {"action": "accept"}
    assert len(gateway.received("tools/call")) == 1


@pytest.fixture(params=["legacy", "ws"])
async def two_calls(request, world):
    """The older call's question has gone to the newer one, which is held until `may_finish` is set."""
    gateway = await world.gateway("handshake", request.param)
    has_newer_begun, may_finish = trio.Event(), trio.Event()

    async def older(call):
        await has_newer_begun.wait()
        return await call.ask("elicitation/create", {"message": "Sure?"})

    async def newer(call):
        has_newer_begun.set()
        await may_finish.wait()
        return {}

    gateway.add_tool("older", older)
    gateway.add_tool("newer", newer)
    client = await world.connect(gateway, era="stateless")
    older_id = await client.begin("tools/call", name="older")
    await eventually(lambda: gateway.received("tools/call"))
    newer_id = await client.begin("tools/call", name="newer")
    state = (await client.reply_to(newer_id))["result"]["requestState"]
    return types.SimpleNamespace(client=client, older=older_id, newer=newer_id, state=state, may_finish=may_finish)


async def test_a_question_moves_on_when_its_call_finishes_without_the_answer(two_calls):
    client = two_calls.client
    two_calls.may_finish.set()
    result = {"resultType": "input_required"}
    while result["resultType"] == "input_required":
        retry = await client.begin("tools/call", name="newer", requestState=two_calls.state)
        result = (await client.reply_to(retry))["result"]
    assert (await client.reply_to(two_calls.older))["result"]["resultType"] == "input_required"


async def test_a_question_is_not_asked_again_after_its_call_was_cancelled(two_calls):
    await two_calls.client.send(method="notifications/cancelled", params={"requestId": two_calls.newer})
    assert "did not answer" in text_of((await two_calls.client.reply_to(two_calls.older))["result"])


async def test_a_reused_id_that_is_cancelled_at_once_leaves_the_open_call(world):
    client = await world.connect(await asking_gateway(world), era="stateless")
    request_id, retry = await until_asked(client)
    listing = {"jsonrpc": "2.0", "id": request_id, "method": "tools/list", "params": {"_meta": STATELESS_META}}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}
    await client.write(f"{json.dumps(listing)}\n{json.dumps(cancel)}\n".encode())
    assert (await client.request("tools/call", **retry))["structuredContent"] == {"action": "accept"}


async def test_a_stateless_client_is_sent_no_request_when_a_tasks_chunk_asks(world):
    gateway = await world.gateway("stateless")
    gateway.add_tool(DOWNLOAD, lambda call: {"resultType": "task", "taskId": "t"}, raw=True)
    gateway.add_tool(CHUNK, lambda call: call.ask("elicitation/create", {"message": "Sure?"}))
    gateway.methods["tasks/get"] = lambda call: {"taskId": "t", "status": "completed", "result": arcade_result(NOTICE)}
    client = await world.connect(gateway, era="stateless")
    await client.call(DOWNLOAD)
    status = await client.request("tasks/get", taskId="t")
    assert "not saved" in text_of(status["result"])
    assert client.questions == []
