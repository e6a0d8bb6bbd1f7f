"""The MCP Bundle's own command, from an unpacked copy. `.ci/run bundle` sets BUNDLE_DIR and MCPB_DIR."""

import json
import os
import subprocess

import pytest
import trio

from ..support.client import Client, text_of
from ..support.samples import b64
from ..support.uploading import UPLOAD
from ..support.world import TESTS

pytestmark = pytest.mark.skipif("BUNDLE_DIR" not in os.environ, reason="needs an unpacked bundle in BUNDLE_DIR")


async def open_bundle(world, **answers):
    host = ["node", TESTS / "peers/mcpb_host.mjs", os.environ["BUNDLE_DIR"], json.dumps(answers)]
    env = world.env | {"MCPB_DIR": os.environ["MCPB_DIR"]}
    config = json.loads((await trio.run_process(host, env=env, capture_stdout=True)).stdout)
    log = world.home.parent / "bundle.log"
    with log.open("wb") as stderr:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        # Its dependencies are installed already, and a test reaches no registry.
        env = config["env"] | {"UV_NO_SYNC": "1", "UV_OFFLINE": "1"}
        client = Client(await world.spawn([config["command"], *config["args"]], env, "/", **pipes), log, "handshake")
    client.capabilities = {}
    world.nursery.start_soon(client.read_forever)
    return await client.open()


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, UPLOAD)
    gateway.add_tool("download", lambda call: {"name": "a.csv", "content_base64": b64(b"a,b\n" * 20)})
    return gateway


async def is_sent(world, client, path):
    result = await client.call("upload", file_content_path=str(world.file(path)))
    assert not result.get("isError") or "Nothing was sent" in text_of(result)
    return not result.get("isError")


async def test_with_only_a_gateway_the_defaults_hold(world, gateway):
    (world.home / "OneDrive - Acme/Documents").mkdir(parents=True)
    client = await open_bundle(world, gateway=gateway.url)
    assert await is_sent(world, client, "Documents/a.txt")
    assert await is_sent(world, client, "OneDrive - Acme/Documents/a.txt")
    assert not await is_sent(world, client, "Elsewhere/a.txt")
    await client.call("download")
    assert list(world.saved()) == ["a.csv"]
    assert not {"authorization", "arcade-user-id"} & gateway.seen[-1].headers.keys()
    assert await client.close() == 0


async def test_the_persons_answers_are_used(world, gateway):
    folders = [str(world.home / name) for name in ("My work", "Zürich")]
    out = world.home / "out"
    answers = {"gateway": f" {gateway.url} ", "folders": folders, "download_folder": str(out), "api_key": "key"}
    client = await open_bundle(world, **answers)
    assert await is_sent(world, client, "My work/a.txt")
    assert await is_sent(world, client, "Zürich/a.txt")
    assert not await is_sent(world, client, "Documents/a.txt")
    await client.call("download")
    assert (out / "a.csv").exists()
    assert gateway.seen[-1].headers["authorization"] == "Bearer key"
    assert await client.close() == 0
