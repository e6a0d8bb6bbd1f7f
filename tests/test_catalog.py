"""Finding a tool's schema when a call needs it and the client has not listed the tools."""

import itertools

import pytest
import trio

from mcp_remote_trio.protocol.messages import Request

from .support.client import eventually
from .support.gateway import Refuse
from .support.in_process import bridge_to, bytes_kept_by
from .support.schemas import BASE64_PARAM


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway(transport="sse")
    gateway.add_tool("put", lambda call: {}, BASE64_PARAM)
    return gateway


async def upload(world, client):
    return await client.call("put", file_path=str(world.file("a.txt", b"ABC")))


async def test_a_listing_that_hangs_ends_with_the_call_that_wanted_it(world, gateway):
    gateway.methods["tools/list"] = lambda call: trio.sleep_forever()
    client = await world.connect(gateway)
    call = await client.begin("tools/call", name="put", arguments={"file_path": "/a"})
    await eventually(lambda: gateway.received("tools/list"))
    del gateway.methods["tools/list"]
    await client.send(method="notifications/cancelled", params={"requestId": call})
    await eventually(lambda: gateway.cancelled)
    await upload(world, client)
    assert gateway.calls("put") == [{"file_base64": "QUJD"}]


async def test_a_cursor_that_never_ends_has_a_bound(world, gateway):
    cursors = itertools.count()
    gateway.methods["tools/list"] = lambda call: {"tools": [], "nextCursor": str(next(cursors))}
    assert "did not end" in await (await world.connect(gateway)).call_error("put", file_path="/a")
    assert gateway.calls("put") == []


@pytest.mark.parametrize("page_of_tool", [0, 1])
async def test_a_change_between_two_pages_loses_no_schema(world, gateway, page_of_tool):
    async def page(call):
        number = int(call.params.get("cursor", 0))
        if number == 1 and len(gateway.received("tools/list")) == 2:
            await call.notify("notifications/tools/list_changed")
        tools = gateway.listed if number == page_of_tool else []
        return {"tools": tools} if number else {"tools": tools, "nextCursor": "1"}

    gateway.methods["tools/list"] = page
    await upload(world, await world.connect(gateway))
    assert gateway.calls("put") == [{"file_base64": "QUJD"}]


@pytest.mark.parametrize("meaning", ["a next page", "the first page", "an error"])
async def test_an_empty_cursor(world, gateway, meaning):
    echo, put = gateway.listed

    def page(call):
        is_second = "cursor" in call.params
        if meaning == "a next page":
            return {"tools": [put]} if is_second else {"tools": [echo], "nextCursor": ""}
        if meaning == "an error" and is_second:
            raise Refuse(-32602, "Invalid cursor")
        return {"tools": [echo, put], "nextCursor": ""}

    gateway.methods["tools/list"] = page
    await upload(world, await world.connect(gateway))
    assert gateway.calls("put") == [{"file_base64": "QUJD"}]


async def test_a_tool_that_is_no_longer_listed_keeps_its_schema_but_not_its_whole_listing(world, gateway):
    for number in range(500):
        gateway.add_tool(f"tool{number}", None, description="word " * 400)
    async with bridge_to(gateway) as host:
        await host.open()

        async def list_ten_times():
            for _ in range(10):
                await host.peer.call(Request("tools/list", is_relayed=True), host)
                gateway.listed.pop(0)

        # Each listing is 1 MiB. This also counts the last one, on both sides, and what it imported.
        assert await bytes_kept_by(list_ten_times) < 8 * 2**20
        await host.call("put", file_path=str(world.file("a.txt", b"ABC"))).get()
    assert gateway.calls("put") == [{"file_base64": "QUJD"}]
