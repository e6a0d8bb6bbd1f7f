import pytest

pytestmark = pytest.mark.tables_in_process

READER = "mcp_remote_read_file"


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.page_size = 2
    gateway.add_tool("Gmail_Send", lambda call: {}, annotations={"readOnlyHint": False})
    gateway.add_tool("Gmail_List", lambda call: {}, annotations={"readOnlyHint": True})
    gateway.add_tool("Drive_List", lambda call: {}, annotations={"readOnlyHint": True})
    gateway.add_tool("Drive_Wipe", lambda call: {}, annotations={"readOnlyHint": "true"})
    return gateway


CASES = [
    (["--ignore-tool", "gmail_*"], {"echo", "Drive_List", "Drive_Wipe", READER}),
    (["--only-tool", "gmail.*", "--only-tool", "echo"], {"echo", "Gmail_Send", "Gmail_List", READER}),
    (["--only-tool", "Gmail_*", "--ignore-tool", "*_Send", "--ignore-tool", READER], {"Gmail_List"}),
    (["--read-only"], {"Gmail_List", "Drive_List", READER}),
    (["--read-only", "--only-tool", "Drive_*"], {"Drive_List", READER}),
]


@pytest.mark.parametrize(("options", "shown"), CASES)
async def test_only_the_chosen_tools_are_listed(world, gateway, options, shown):
    gateway.page_size = 100
    assert set(await (await world.connect(gateway, *options)).tools()) == shown


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize(("options", "shown"), CASES)
async def test_the_others_are_refused_though_nothing_was_listed(world, gateway, options, shown, era):
    client = await world.connect(gateway, *options, era=era)
    for name in gateway.tools:
        if name in shown:
            assert not (await client.call(name)).get("isError")
        else:
            for spelling in (name, name.replace("_", ".").upper()):
                assert "is hidden by --" in await client.call_error(spelling)
    assert {message["params"]["name"] for message in gateway.received("tools/call")} == shown - {READER}


async def test_read_only_refuses_a_tool_that_the_gateway_does_not_list(world, gateway):
    assert "--read-only" in await (await world.connect(gateway, "--read-only")).call_error("Secret_Tool")


async def test_a_filter_that_leaves_nothing_is_pointed_out(world, gateway):
    gateway.page_size = 100
    assert "Check --only-tool" in (await world.run("tools", gateway.url, "--only-tool", "Gmial_*")).stderr
    assert (await world.run("doctor", gateway.url, "--only-tool", "Gmial_*")).returncode == 1
