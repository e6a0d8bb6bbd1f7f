"""A first start under real clients, with the entry that `install` wrote."""

import trio

from ..support.gateway import Refuse
from ..support.http import fetch
from ..support.oauth import AuthorizationServer

# Longer than any of them waits for one request by default, Gemini CLI apart.
PERSON_SECONDS = 40


async def test_a_slow_first_sign_in_ends_with_the_real_tools(world, converse):
    gateway = await world.gateway()
    (await AuthorizationServer().start(world.nursery)).protect(gateway)

    async def approve_slowly():
        while not world.tabs:
            await trio.sleep(0.2)
        await trio.sleep(PERSON_SECONDS)
        await fetch(world.tabs[0])

    world.nursery.start_soon(approve_slowly)
    await converse(gateway, ("echo", {}))
    assert gateway.calls("echo") == [{}]
    assert len(world.tabs) == 1


async def test_a_key_in_the_shell_reaches_the_gateway_and_no_config(world, converse):
    gateway = await world.gateway()
    await converse(gateway, ("echo", {}), ARCADE_API_KEY="a-dummy-key")
    assert {exchange.headers.get("authorization") for exchange in gateway.seen} == {"Bearer a-dummy-key"}
    config = (await world.run("list")).stdout.rpartition("  in ")[2].strip()
    assert "a-dummy-key" not in await trio.Path(config).read_text()


async def test_a_tools_consent_link_reaches_the_model(world, converse):
    gateway = await world.gateway()
    link = {"mode": "url", "elicitationId": "e", "url": f"{gateway.root}/consent", "message": "Allow mail?"}

    def mail(call):
        raise Refuse(-32042, "Authorization is needed", {"elicitations": [link]})

    gateway.add_tool("mail", mail)
    assert link["url"] in (await converse(gateway, ("mail", {}))).conversation


async def test_the_link_of_a_sign_in_during_a_call_reaches_the_model(world, converse):
    gateway, provider = await world.gateway(), await AuthorizationServer().start(world.nursery)

    async def protect_at_the_first_call(exchange):
        if exchange.json.get("method") == "tools/call":
            gateway.intercept = None
            provider.protect(gateway)
            return await gateway.intercept(exchange)
        return False

    gateway.intercept = protect_at_the_first_call
    world.env["ARCADE_NO_BROWSER"] = "1"
    assert f"{provider.root}/authorize" in (await converse(gateway, ("echo", {}))).conversation
