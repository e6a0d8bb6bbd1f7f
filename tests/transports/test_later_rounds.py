"""Once a stateless gateway's tool has asked a question, no failure may say that it did not run."""

import pytest

from ..support.client import text_of
from ..support.schemas import BASE64_PARAM


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway("stateless")
    gateway.add_tool("put", lambda call: call.ask("elicitation/create", {"message": "Sure?"}), BASE64_PARAM)
    return gateway


@pytest.fixture(params=["handshake", "stateless"])
async def client(request, world, gateway):
    return await world.connect(gateway, era=request.param)


def refuse_later_rounds(gateway, status):
    async def refuse(exchange):
        if "requestState" in exchange.json.get("params", {}):
            await exchange.reply(status)
        return exchange.finished

    gateway.intercept = refuse


async def test_when_the_file_has_gone_meanwhile(world, client):
    path = world.file("a.txt")

    def answer(question):
        if question["method"] == "roots/list":
            return {"roots": []}
        path.write_bytes(b"edited")
        path.unlink()
        return {"action": "accept"}

    client.answer = answer
    text = text_of(await client.call("put", file_path=str(path)))
    assert "may have run" in text
    assert "Nothing was sent" not in text


async def test_when_the_body_is_too_large(world, gateway, client):
    refuse_later_rounds(gateway, 413)
    text = text_of(await client.call("put", file_path=str(world.file("a.txt"))))
    assert "may have run" in text
    assert "did not run" not in text


async def test_when_the_round_is_refused(gateway, client):
    refuse_later_rounds(gateway, 400)
    reply = await client.reply_to(await client.begin("tools/call", name="put"))
    if client.era == "stateless":
        retry = {"requestState": reply["result"]["requestState"], "inputResponses": {"q": {"action": "accept"}}}
        reply = await client.reply_to(await client.begin("tools/call", name="put", **retry))
    assert "may have run" in reply["error"]["message"]


async def test_a_question_of_our_own_is_no_sign_that_it_ran(world, gateway):
    client = await world.connect(gateway, era="stateless")
    text = text_of(await client.call("put", file_path=str(world.home / "missing.txt")))
    assert [question["method"] for question in client.questions] == ["roots/list"]
    assert "Nothing was sent" in text
