"""Peers from npm. `.ci/run` installs them and sets PEERS_DIR; without that these are skipped."""

import base64
import json
import os
import random
import shutil
from pathlib import Path

import pytest
import trio

from ..support import samples
from ..support.client import text_of
from ..support.world import BRIDGE, TESTS

pytestmark = pytest.mark.skipif("PEERS_DIR" not in os.environ, reason="needs the Node.js peers")
NODE = shutil.which("node")


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize(
    ("kind", "path"), [("streamableHttp", "/mcp"), ("stateless", "/mcp"), ("sse", "/sse"), ("ws", "/message")]
)
async def test_a_real_server_before_and_after_its_restart(world, kind, path, era):
    root, server = await world.peer("node_servers.cjs", kind, runner=NODE)
    client = await (await world.start((root.replace("http", "ws") if kind == "ws" else root) + path, era=era)).open()
    assert "echo" in await client.tools()
    assert text_of(await client.call("echo", message="one")) == "Echo: one"
    if kind in ("streamableHttp", "sse"):  # supergateway garbles the id of an answer to its server.
        assert "green" in text_of(await client.call("trigger-elicitation-request"))
    server.terminate()
    await server.wait()
    await world.peer("node_servers.cjs", kind, runner=NODE, port=int(root.rpartition(":")[2]))
    assert text_of(await client.call("echo", message="two")) == "Echo: two"


@pytest.mark.parametrize("major", ["1", "2"])
async def test_the_official_typescript_client_moves_a_file_each_way(world, major):
    root, _ = await world.peer("python_sdk.py", "streamable-http")
    source = world.file("photo.png", random.Random(5).randbytes(2 * 2**20))
    command = [NODE, TESTS / "peers/node_client.cjs", major, BRIDGE, f"{root}/mcp", source]
    done = await trio.run_process(command, env=world.env | {"PEERS_DIR": os.environ["PEERS_DIR"]}, capture_stdout=True)
    assert Path(json.loads(done.stdout)["structuredContent"]["content_base64"]).read_bytes() == source.read_bytes()


async def test_the_official_typescript_client_collects_a_call_of_150_seconds(world):
    async def slow(call):
        await trio.sleep(150)
        return {"answer": 42}

    gateway = await world.gateway()
    gateway.add_tool("slow", slow, outputSchema={"type": "object", "required": ["answer"]})
    command = [NODE, TESTS / "peers/node_waiting_client.cjs", BRIDGE, gateway.url]
    done = await trio.run_process(command, env=world.env | {"PEERS_DIR": os.environ["PEERS_DIR"]}, capture_stdout=True)
    assert [result.get("structuredContent") for result in json.loads(done.stdout)] == [None, None, {"answer": 42}]
    assert len(gateway.calls("slow")) == 1


async def test_the_official_pdf_viewer_gets_its_bytes(world):
    document = world.file("paper.pdf", samples.pdf("A page") + b"%" + b"padding " * 40_000)
    root, _ = await world.peer("node_servers.cjs", "pdf", document, runner=NODE)
    client = await (await world.start(f"{root}/mcp")).open()
    viewer = (await client.tools())["display_pdf"]["_meta"]["ui"]["resourceUri"]
    [page] = (await client.request("resources/read", uri=viewer))["contents"]
    result = await client.call("read_pdf_bytes", url=str(document))
    assert "<html" in page["text"]
    assert base64.b64decode(result["structuredContent"]["bytes"]) == document.read_bytes()
    assert not world.saved()
