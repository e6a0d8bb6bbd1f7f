"""Results and listings so large that their bulk is not parsed come out as small ones do."""

import json

import pytest

from benchmarks import rows

from ..support import samples
from ..support.client import payload_of, text_of
from ..support.gateway import arcade_result
from ..support.samples import b64

pytestmark = pytest.mark.tables_in_process

TABLE = rows.table(800_000)
PDF = samples.pdf("Words")
ERAS = ["handshake", "stateless"]
FILLER = [
    {"name": f"Kit_Tool{n}", "description": "Does a thing. " * 30, "inputSchema": {"type": "object"}}
    for n in range(800)
]


@pytest.mark.parametrize("transport", ["json", "sse", "ws"])
@pytest.mark.parametrize("client_era", ERAS)
@pytest.mark.parametrize("router", ERAS)
async def test_rows_arrive_unchanged(world, router, client_era, transport):
    gateway = await world.gateway(router, transport)
    gateway.add_tool("get_orders", lambda call: TABLE)
    result = await (await world.connect(gateway, era=client_era)).call("get_orders")
    assert {key: result[key] for key in ("content", "structuredContent")} == arcade_result(TABLE)


async def test_a_file_in_the_last_row_is_saved(world):
    gateway = await world.gateway()
    gateway.add_tool("get_orders", lambda call: {"data": [*TABLE["data"], {"name": "a.pdf", "content": b64(PDF)}]})
    result = await (await world.connect(gateway)).call("get_orders")
    assert world.saved() == {"a.pdf": PDF}
    assert payload_of(result)["data"] == [*TABLE["data"], {"name": "a.pdf", "content": str(world.downloads / "a.pdf")}]


async def test_rows_over_the_limit_are_saved_whole_and_their_start_is_shown(world):
    gateway = await world.gateway()
    gateway.add_tool("get_orders", lambda call: TABLE)
    result = await (await world.connect(gateway, MCP_REMOTE_MAX_RESULT_BYTES="100 KiB")).call("get_orders")
    assert json.loads(world.copies()["get_orders-result.json"]) == TABLE
    assert json.dumps(TABLE)[:1000] in text_of(result)


async def test_a_large_resource_arrives_unchanged(world):
    gateway, resource = await world.gateway(), {"contents": [{"uri": "x://a", "text": "Zürich 😀\u2028\n" * 40_000}]}
    gateway.methods["resources/read"] = lambda call: resource
    assert await (await world.connect(gateway)).request("resources/read", uri="x://a") == resource


def odd_tools(gateway):
    """Each is one that some layer changes, hides or learns from."""
    string = {"type": "string"}
    gateway.add_tool("put", lambda call: call.arguments, {"content": string | {"description": "File in BASE64."}})
    gateway.add_tool("GoogleDrive_UploadFile", None, {"source_url": string})
    gateway.add_tool("Asana_AttachFileToTask", None, {"file_content_base64": string})
    gateway.add_tool("ruled", None, {"payload": string})
    gateway.add_tool("openai", None, {"doc": {"type": "object"}}, _meta={"openai/fileParams": ["doc"]})
    gateway.add_tool("download", None, description="Returns the file as base64.")
    gateway.add_tool("closed", None, outputSchema={"type": "object", "additionalProperties": False})
    gateway.add_tool("listing", None, outputSchema={"type": "array"})
    gateway.add_tool("bad_header", None, {"a": string | {"x-mcp-header": "no spaces"}})
    gateway.add_tool("hidden", None)
    gateway.add_tool("mcp_remote_read_file", None)


@pytest.mark.parametrize("client_era", ERAS)
@pytest.mark.parametrize("router", ERAS)
async def test_a_long_listing_is_shown_as_a_short_one_is(world, router, client_era):
    gateway = await world.gateway(router)
    odd_tools(gateway)
    rules = world.file("rules.toml", b'[tools."rul*"]\ntakes_bytes = ["payload"]')
    options = ("--ignore-tool", "hidden", "--rules", rules)
    hosting = {"ARCADE_PUBLIC_UPLOAD_BASE": "https://files.example"}
    client = await world.connect(gateway, *options, era=client_era, **hosting)
    *short, reader = (await client.request("tools/list"))["tools"]
    assert sum(tool not in gateway.listed for tool in short) >= 7

    gateway.listed[:0] = FILLER
    assert (await client.request("tools/list"))["tools"] == [*FILLER, *short, reader]
    sent = await client.call("put", content=str(world.file("notes.txt", b"hi")))
    assert payload_of(sent) == {"content": b64(b"hi")}
    assert len(gateway.received("tools/list")) == 2


@pytest.mark.parametrize("era", ERAS)
async def test_codex_gets_no_line_that_would_end_its_connection(world, era):
    gateway, text = await world.gateway(), "a row of words\n" * 600_000
    gateway.add_tool("rows", lambda call: {"content": [{"type": "text", "text": text}]}, raw=True)
    gateway.methods["resources/read"] = lambda call: {"contents": [{"uri": "x://a", "text": text}]}
    client = await world.start(gateway.url, era=era)
    client.identity = {"name": "codex-mcp-client", "version": "1"}
    await client.open()
    assert "rows-result.txt" in text_of(await client.call("rows"))
    assert "over the limit" in (await client.error("resources/read", uri="x://a"))["message"]
    assert max(map(len, client.lines)) < 8 * 2**20
    assert text_of(await (await world.connect(gateway, era=era)).call("rows")) == text
