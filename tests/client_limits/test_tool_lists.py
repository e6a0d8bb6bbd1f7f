"""A client gets every tool, however the gateway pages or misspells them."""

import pytest

from mcp_remote_trio.client_limits.tool_lists import with_valid_schemas

from ..support.gateway import Refuse

OBJECT = {"type": "object"}


async def gateway_with(world, count, page_size, description="", era="handshake"):
    gateway = await world.gateway(era)
    gateway.page_size = page_size
    gateway.listed[:] = [{"name": f"t{n}", "description": description, "inputSchema": OBJECT} for n in range(count)]
    return gateway


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize("description", ["", "word " * 2000], ids=["short", "long"])
async def test_pages_are_joined(world, era, description):
    gateway = await gateway_with(world, 120, 50, description, era)
    listing = await (await world.connect(gateway, era=era)).request("tools/list")
    assert [tool for tool in listing["tools"] if tool["name"] != "mcp_remote_read_file"] == gateway.listed
    assert (len(listing["tools"]), "nextCursor" in listing) == (121, False)


async def test_pages_are_joined_only_as_far_as_the_clients_longest_line(world):
    gateway = await gateway_with(world, 120, 25, "word " * 20_000)
    client = await world.connect(gateway, named="codex-mcp-client")
    first = await client.request("tools/list")
    second = await client.request("tools/list", cursor=first["nextCursor"])
    assert (len(first["tools"]), len(second["tools"]), "nextCursor" in second) == (76, 45, False)


async def test_a_page_that_fails_costs_none_before_it(world):
    def list_tools(call):
        if "cursor" in call.params:
            raise Refuse(-32000, "It broke")
        return {"tools": gateway.listed, "nextCursor": "2"}

    gateway = await world.gateway()
    gateway.methods["tools/list"] = list_tools
    listing = await (await world.connect(gateway)).request("tools/list")
    assert (listing["tools"][0]["name"], listing["nextCursor"]) == ("echo", "2")


@pytest.mark.parametrize("count", [2, 500])
async def test_one_malformed_schema_is_mended_in_a_listing_of_any_length(world, count):
    gateway = await gateway_with(world, count, 1000, "word " * 200)
    gateway.listed[1]["inputSchema"] = {}
    assert (await (await world.connect(gateway)).tools())["t1"]["inputSchema"] == OBJECT


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({}, {}),
        ({"inputSchema": None, "description": None, "annotations": None, "outputSchema": None}, {}),
        ({"inputSchema": {"type": ["object", "null"], "properties": [], "required": True}}, {}),
        ({"inputSchema": {"properties": {"a": True}}}, {"inputSchema": OBJECT | {"properties": {"a": {}}}}),
        ({"annotations": {"title": None, "readOnlyHint": "yes", "x": 1}}, {"annotations": {"x": 1}}),
        ({"outputSchema": {}}, {"outputSchema": OBJECT}),
        ({"outputSchema": {"type": "array"}}, {}),
        ({"outputSchema": OBJECT | {"properties": {"a": {"$ref": "#/$defs/Gone"}}}}, {}),
    ],
)
def test_what_a_client_would_reject_is_mended(given, shown):
    assert with_valid_schemas({"name": "a"} | given, is_stateless=False) == {"name": "a", "inputSchema": OBJECT} | shown
