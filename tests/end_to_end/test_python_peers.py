"""The installed bridge between clients and servers that we did not write."""

import contextlib
import hashlib
import random
from pathlib import Path

import pytest
import trio

from ..auth.steps import login, only_sign_in
from ..support.client import text_of
from ..support.world import BRIDGE


def digest(path):
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.asynccontextmanager
async def official_client(world, url, mode):
    import mcp  # It takes a second, which every worker would spend.
    from mcp.client.stdio import stdio_client

    with (world.home.parent / "official.log").open("w") as log:
        bridge = mcp.StdioServerParameters(command=BRIDGE, args=[url], env=world.env)
        async with mcp.Client(stdio_client(bridge, errlog=log), mode=mode) as client:
            yield client


async def arcade(world, name):
    (folder := world.home.parent / "stored").mkdir()
    root, _ = await world.peer("arcade.py", name, folder)
    return f"{root}/mcp", folder


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_20_mib_each_way_through_a_real_arcade_server(world, mode):
    url, _ = await arcade(world, "Files")
    source = world.file("report.bin", random.Random(2).randbytes(20 * 2**20))
    async with official_client(world, url, mode) as client:
        sent = await client.call_tool("Files_PutFile", {"file_content_path": str(source)})
        back = await client.call_tool("Files_GetFile", {"name": "report.bin"})
        mail = await client.call_tool("Files_SendMail", {"attachments": [{"source": world.file("a.pdf").as_uri()}]})
    assert sent.structured_content["sha256"] == digest(source) == digest(back.structured_content["content"])
    assert len(back.model_dump_json()) < 2048
    assert mail.structured_content == {"result": ["a.pdf application/pdf data:application/pdf"]}


@pytest.mark.parametrize(
    ("toolkit", "arguments", "key"),
    [
        ("GoogleDrive", {"file_path_or_id": "folder/big.bin"}, "content"),
        ("MicrosoftOnedrive", {"item_id": "big.bin"}, "content_base64"),
    ],
)
async def test_200_mib_in_chunks_from_a_real_arcade_server(world, toolkit, arguments, key):
    url, folder = await arcade(world, toolkit)
    (source := folder / "big.bin").write_bytes(random.Random(3).randbytes(200 * 2**20))
    async with official_client(world, url, "auto") as client:
        result = await client.call_tool(f"{toolkit}_DownloadFile", arguments)
    assert not result.is_error, result
    saved = result.structured_content[key]
    assert digest(saved) == digest(source)
    source.unlink()
    Path(saved).unlink()


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "/mcp"), ("sse", "/sse")])
async def test_the_official_server(world, transport, path):
    root, _ = await world.peer("python_sdk.py", transport)
    source = world.file("photo.png", random.Random(4).randbytes(2**20))
    for era, mode in (("handshake", "legacy"), ("stateless", "auto")):
        async with official_client(world, root + path, mode) as official:
            result = await official.call_tool("mirror", {"uploads": [{"content_path": str(source)}]})
        assert digest(result.structured_content["content_base64"]) == digest(source)

        client = await (await world.start(root + path, era=era)).open()
        arguments = {"uploads": [{"content_path": str(source)}]}
        await client.request("tools/call", name="mirror", arguments=arguments, _meta={"progressToken": 7})
        assert [note["progress"] for note in client.notes("notifications/progress")] == [1]
        assert (await client.request("resources/read", uri="note://one"))["contents"][0]["text"] == "a note"
        assert "Hello, Ann" in str(await client.request("prompts/get", name="greet", arguments={"name": "Ann"}))
        if era == "handshake":
            assert text_of(await client.call("choose")) == "green"


async def test_login_serving_rotation_and_logout_with_a_real_authorization_server(world):
    root, _ = await world.peer("fastmcp_auth.py")
    assert (await login(world, f"{root}/mcp")).returncode == 0
    client = await (await world.start(f"{root}/mcp", ARCADE_AUTO_LOGIN="0")).open()
    refresh_tokens = set()
    with trio.fail_after(60):
        while len(refresh_tokens) < 3:
            assert text_of(await client.call("hello")) == "hello"
            refresh_tokens.add(only_sign_in(world)["refresh_token"])
            await trio.sleep(0.3)
    assert "The server revoked" in (await world.run("logout", f"{root}/mcp")).stdout
    assert "needs a sign-in" in await client.call_error("hello")
    assert len(world.tabs) == 1
