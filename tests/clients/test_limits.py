"""What real clients lose to their own limits when they speak to a server directly."""

import json
import re

import pytest
import trio

from ..support.gateway import arcade_result

ROWS = [{"id": number, "note": f"order-{number}-of-pears", "city": "Leeds"} for number in range(5600)]


@pytest.mark.parametrize("app", ["codex"], indirect=True)
@pytest.mark.parametrize("has_structure", [True, False])
async def test_codex_finds_any_row_of_a_long_result(world, converse, has_structure):
    gateway, result = await world.gateway(), arcade_result({"a": ROWS[:2800], "z": ROWS[2800:]})
    gateway.add_tool("rows", lambda call: result if has_structure else {"content": result["content"]}, raw=True)

    def search(number):
        return "mcp_remote_read_file", lambda said: {"path": re.search(r"/\S+?\.json", said)[0], "find": f"-{number}-"}

    model = await converse(gateway, ("rows", {}), search(3000), search(5599))
    assert "order-3000-of" not in json.dumps(model.turns[1])
    assert "order-3000-of" in model.conversation
    assert model.conversation.count("1 match") == 2


@pytest.mark.parametrize("app", ["opencode"], indirect=True)
async def test_a_silent_call_of_135_seconds_succeeds(world, converse):
    async def slow(call):
        await trio.sleep(135)
        return "Worth the wait"

    gateway = await world.gateway()
    gateway.add_tool("slow", slow)
    assert "Worth the wait" in (await converse(gateway, ("slow", {}))).conversation


async def test_all_of_120_paged_tools_are_offered_though_one_is_malformed(world, converse):
    gateway = await world.gateway()
    gateway.page_size = 50
    gateway.listed += [{"name": f"paged{number}", "inputSchema": {"type": "object"}} for number in range(119)]
    gateway.listed.append({"name": "paged119", "inputSchema": {}, "description": None})
    model = await converse(gateway, ("echo", {}))
    assert sum("paged" in tool["name"] for tool in model.offered) == 120
