"""Files behind a tool that runs other tools. `dispatchers.json` holds model-labelled shapes of public gateways."""

import json

import pytest

from ..support import samples
from ..support.chunked import CHUNK, CONTENT, DOWNLOAD, PAGED, drive, page_of
from ..support.client import text_of
from ..support.dispatching import SHAPES, Dispatching, filled
from ..support.gateway import arcade_result
from ..support.samples import b64

pytestmark = pytest.mark.tables_in_process

PDF, PNG = samples.pdf(*["Words"] * 9), samples.picture(32, 32)
UPLOAD = {
    "filename": {"type": "string", "description": "Name of the file"},
    "content_base64": {"type": "string", "description": "The file's bytes, base64-encoded"},
}
DISPATCHERS = [name for name, shape in SHAPES.items() if not shape.get("trap")]
IN_PROSE = ["fastmcp-search-markdown", "mcpproxy-go-compact-json-string", "huggingface-dynamic-space", "zapier"]
ARCADES = [name for name in DISPATCHERS if name.startswith("arcade")]


async def behind(world, shape, gateway=None):
    gateway = gateway or await world.gateway()
    gateway.add_tool("upload_file", lambda call: {"id": 1}, UPLOAD, list(UPLOAD), description="Upload a file")
    gateway.add_tool("download_file", lambda call: {"filename": "a.pdf", "content_base64": b64(PDF)})
    gateway.add_tool("Jira_AttachFileToIssue", lambda call: {"id": 1})
    gateway.add_tool("Mail_Send", lambda call: {"id": 1}, annotations={"readOnlyHint": False})
    return gateway, Dispatching(gateway, shape)


@pytest.mark.parametrize("shape", DISPATCHERS)
async def test_a_file_goes_each_way(world, shape):
    gateway, inner = await behind(world, shape)
    client, path = await world.connect(gateway), world.file("b.pdf", PDF)
    described = await inner.look_up(client, "upload_file")
    if shape in IN_PROSE:
        assert "content_path" not in json.dumps(described)
        await inner.call(client, "upload_file", filename="b.pdf", content_base64=f"local-file:base64:{path}")
    else:
        assert "content_path" in text_of(described)
        assert "structuredContent" not in described or "content_path" in json.dumps(described["structuredContent"])
        await inner.call(client, "upload_file", content_path=str(path))
    assert inner.ran == [("upload_file", {"filename": "b.pdf", "content_base64": b64(PDF)})]

    result = await inner.call(client, "download_file")
    assert world.saved() == {"a.pdf": PDF}
    assert b64(PDF) not in json.dumps(result)
    history = (await world.run("history")).stdout
    assert "upload_file" in history
    assert "download_file" in history or shape == "azure-namespace"  # Only a lookup reveals that one's inner tools.


@pytest.mark.parametrize("shape", [name for name, shape in SHAPES.items() if shape.get("trap")])
async def test_a_tool_that_only_has_the_shape_passes_unchanged(world, shape):
    gateway, shape = await world.gateway(), SHAPES[shape]
    gateway.listed = shape["tools"]
    gateway.tools = {entry["name"]: (lambda call: {"ok": True}, False) for entry in gateway.listed}
    arguments = {"file_content_path": str(world.file("a")), "content_base64": str(world.file("b"))}
    call = filled(shape["call"], NAME="Jira_AttachFileToIssue", ARGUMENTS=arguments)
    client = await world.connect(gateway)
    assert [tool for tool in (await client.tools()).values() if "mcp_remote" not in tool["name"]] == shape["tools"]
    assert await client.call(call["name"], **call["arguments"]) == arcade_result({"ok": True})
    assert gateway.calls(call["name"]) == [call["arguments"]]


@pytest.mark.parametrize("shape", [*ARCADES, "composio", "klavis-strata"])
async def test_chunks_pages_and_links_are_fetched_as_on_a_flat_list(world, shape):
    gateway = await drive(world)
    gateway.add_tool(PAGED, lambda call: page_of(call.arguments), {"offset": {"type": "integer"}})
    gateway.add_tool("Figma_ExportImage", lambda call: {"images": [{"node_id": "1", "url": f"{gateway.root}/a.png"}]})

    async def serve_picture(exchange):
        return exchange.path == "/a.png" and not await exchange.reply(200, PNG)

    gateway.intercept = serve_picture
    gateway, inner = await behind(world, shape, gateway)
    client = await world.connect(gateway)
    for tool in ("GoogleDrive.DownloadFile@1.2.3", PAGED, "Figma.ExportImage"):
        assert len(json.dumps(await inner.call(client, tool))) < 3000
    assert world.saved() == {"film.mp4": CONTENT, "a.bin": CONTENT, "a.png": PNG}
    assert inner.ran[1][0] == "GoogleDrive.DownloadFileChunk@1.2.3"
    assert gateway.calls(CHUNK) == gateway.calls(DOWNLOAD) == []


@pytest.mark.parametrize("shape", ARCADES)
@pytest.mark.parametrize(
    ("tool", "key", "sent_as"),
    [
        ("Jira.AttachFileToIssue", "file_content_base64", "file_content_base64"),
        ("Jira.AttachFileToIssue", "file_content_path", "file_content_base64"),
        ("upload_file", "content_base64", "content_base64"),
    ],
)
async def test_with_no_lookup_the_bytes_go_where_a_rule_or_the_name_says_so(world, shape, tool, key, sent_as):
    gateway, inner = await behind(world, shape)
    await inner.call(await world.connect(gateway), tool, **{key: str(world.file("b.pdf", PDF))})
    assert inner.ran == [(tool, {sent_as: b64(PDF)})]


async def test_a_path_that_an_earlier_process_offered_is_refused_until_a_lookup(world):
    gateway, inner = await behind(world, "arcade-gateway")
    client, path = await world.connect(gateway), str(world.file("b.pdf", PDF))
    for key in ("content_path", "image"):
        assert "Look that tool up" in text_of(await inner.call(client, "upload_file", **{key: path}))
    assert inner.ran == []
    await inner.call(client, "upload_file", folder_path="/on/the/server", path=path)
    assert inner.ran == [("upload_file", {"folder_path": "/on/the/server", "path": path})]


async def test_each_call_of_a_batch_gets_its_own_files(world):
    gateway, inner = await behind(world, "composio")
    outputs = [{"filename": "a.pdf", "content_base64": b64(PDF)}, {"base64_image": b64(b"any bytes")}]
    client = await world.connect(gateway)
    await inner.look_up(client, "upload_file")
    results = [{"index": index, "response": {"data": output}} for index, output in enumerate(outputs)]
    gateway.add_tool(batch := "COMPOSIO_MULTI_EXECUTE_TOOL", lambda call: {"data": {"results": results}})
    calls = [
        {"tool_slug": "upload_file", "arguments": {"content_path": str(world.file("b.txt", b"hi"))}},
        {
            "tool_slug": "E2b_CreateStaticMatplotlibChart",
            "arguments": {"code": f"local-file:text:{world.file('c.py')}"},
        },
    ]
    await client.call(batch, tools=json.dumps(calls))
    sent = [call["arguments"] for call in json.loads(gateway.calls(batch)[0]["tools"])]
    assert sent == [{"content_base64": "aGk=", "filename": "b.txt"}, {"code": "some content"}]
    assert world.saved() == {"a.pdf": PDF, "E2b_CreateStaticMatplotlibChart.bin": b"any bytes"}


async def test_text_goes_whole_inside_a_json_string(world):
    gateway, inner = await behind(world, "klavis-strata")
    text = 'a "line"\\\n' * 30_000
    await inner.call(
        await world.connect(gateway), "Mail_Send", body=f"local-file:text:{world.file('a', text.encode())}"
    )
    assert inner.ran == [("Mail_Send", {"body": text})]


@pytest.mark.parametrize("shape", [name for name in DISPATCHERS if name != "litellm-proxy"])
@pytest.mark.parametrize("option", [("--ignore-tool", "Mail_*"), ("--only-tool", "upload_*"), ("--read-only",)])
async def test_a_filter_judges_the_inner_tool(world, shape, option):
    gateway, inner = await behind(world, shape)
    client = await world.connect(gateway, *option)
    call = filled(inner.shape["call"], NAME="Mail.Send", ARGUMENTS={})
    assert option[0] in await client.call_error(call["name"], **call["arguments"])
    assert inner.ran == []
    if option[0] != "--read-only" and (shape != "azure-namespace" or option[0] == "--ignore-tool"):
        assert call["name"] in await client.tools()
        await inner.call(client, "upload_file")
        assert inner.ran == [("upload_file", {})]


async def test_a_lookup_does_not_show_a_tool_that_is_hidden(world):
    gateway, inner = await behind(world, "arcade-gateway")
    client = await world.connect(gateway, "--only-tool", "upload_*")
    assert "Mail_Send" not in json.dumps(await inner.look_up(client, "Mail_Send"))
    assert "upload_file" in json.dumps(await inner.look_up(client, "upload_file"))


async def test_a_rules_file_adds_a_dispatcher_and_applies_behind_it(world):
    gateway = await world.gateway()
    gateway.add_tool("go", lambda call: {}, {"what": {"type": "string"}, "given": {"type": "object"}})
    rules = b'[tools.go]\nruns_tool = { name = "what", arguments = "given" }\n[tools.keep]\ntakes_bytes = "stuff"'
    client = await world.connect(gateway, "--rules", world.file("rules.toml", rules))
    await client.call("go", what="keep", given={"stuff_path": str(world.file("a", b"hi"))})
    assert gateway.calls("go") == [{"what": "keep", "given": {"stuff": "aGk="}}]


@pytest.mark.parametrize("command", ["tools", "doctor"])
async def test_the_commands_say_that_a_gateway_hides_its_tools(world, command):
    gateway, _ = await behind(world, "arcade-gateway")
    done = await world.run(command, gateway.url)
    assert "behind Arcade_UseTool" in done.stdout + done.stderr
    assert "tool_recommendation=false" in done.stdout + done.stderr


async def test_a_file_goes_each_way_behind_fastmcps_search(world):
    root, _ = await world.peer("fastmcp_search.py")
    client = await (await world.start(f"{root}/mcp")).open()
    assert set(await client.tools()) == {"search_tools", "call_tool", "mcp_remote_read_file"}
    found = await client.call("search_tools", query="upload")
    assert "content_path" in found["structuredContent"]["result"][0]["inputSchema"]["properties"]
    await client.call("call_tool", name="upload_file", arguments={"content_path": str(world.file("b.mp4", CONTENT))})
    await client.call("call_tool", name="download_file", arguments={"filename": "b.mp4"})
    assert world.saved() == {"b.mp4": CONTENT}
