"""`demo`: the main job, against a built-in gateway."""

import argparse
import hashlib
import json
import os
import tempfile
import time
from pathlib import Path

import trio

from ..demo.client import DemoClient, start_bridge
from ..demo.gateway import DOWNLOAD, UPLOAD, DemoGateway
from ..errors import BridgeError
from ..net.server import LOOPBACK, listen, port_of, serve_http
from ..protocol.messages import CALL_TOOL, INITIALIZE, LIST_TOOLS, Json, JsonObject
from ..protocol.versions import LATEST_HANDSHAKE
from ..settings import absolute_path
from ..tasks import open_nursery
from ..text import MIB, human_size
from .options import read_environment
from .terminal import show

SAMPLE_BYTES = 12 * MIB
# The user's limits apply, but not their credentials, nor a switch that would leave nothing to show.
_OVERRIDES = {
    "ARCADE_API_KEY": "",
    "ARCADE_TOKEN": "",
    "ARCADE_USER_ID": "",
    "MCP_REMOTE_LOG_LEVEL": "error",
    "ARCADE_DOWNLOAD_MATERIALIZE": "on",
    "ARCADE_DOWNLOAD_CHUNKED": "on",
}


async def demo(options: argparse.Namespace) -> int:
    env = read_environment(options)
    chosen_folder = dict(options.options).get("--download-dir")
    download_dir = absolute_path(chosen_folder) if chosen_folder else env.download_dir
    gateway = DemoGateway()
    listener = await listen(0)
    arguments = [f"http://{LOOPBACK}:{port_of(listener)}/mcp", "--download-dir", str(download_dir)]
    environ = os.environ | _OVERRIDES
    with tempfile.TemporaryDirectory() as scratch:
        source = options.file
        if source is None:
            source = Path(scratch, "sample.bin")
            await trio.Path(source).write_bytes(os.urandom(SAMPLE_BYTES))
            environ["ARCADE_ALLOWED_DIRS"] = scratch
        async with open_nursery(cancel_at_exit=True) as nursery:
            nursery.start_soon(serve_http, listener, gateway.answer, env.max_message_bytes)
            async with start_bridge(arguments, environ) as client:
                await _introduce_upload_tool(client)
                saved = await _round_trip(client, gateway, source)
    if options.file is None and not chosen_folder:
        await trio.Path(saved).unlink()
        show("The sample has been deleted again.")
    return 0


async def _introduce_upload_tool(client: DemoClient) -> None:
    identity = {"name": "demo", "version": "1"}
    await client.request(INITIALIZE, {"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": identity})
    listing = await client.request(LIST_TOOLS, {})
    upload_tool = listing["tools"][0]
    parameters = ", ".join(upload_tool["inputSchema"]["required"])
    show(f"The gateway's {UPLOAD} takes file_content_base64. The model sees {parameters}.")


async def _round_trip(client: DemoClient, gateway: DemoGateway, source: Path) -> Path:
    uploaded = await _call(client, gateway, UPLOAD, {"file_content_path": str(source)})
    if not uploaded["size"]:
        raise BridgeError(f"{source} is empty, so there is nothing to get back. Try another file.")
    downloaded = await _call(client, gateway, DOWNLOAD, {"file_path_or_id": uploaded["id"]})

    saved = Path(downloaded["content"])
    is_intact = await trio.to_thread.run_sync(lambda: _digest(source) == _digest(saved))
    if not is_intact:
        raise BridgeError(f"{saved} is not the same as {source}. Please report this.")
    show(f"\nVerified: the {human_size(uploaded['size'])} came back with the same SHA-256.")
    return saved


async def _call(client: DemoClient, gateway: DemoGateway, tool: str, arguments: JsonObject) -> Json:
    client.bytes_seen = 0
    gateway.bytes_moved = 0
    show(f"\nmodel  > {tool} {json.dumps(arguments, ensure_ascii=False)}")
    started = time.perf_counter()
    result = await client.request(CALL_TOOL, {"name": tool, "arguments": arguments})
    seconds = time.perf_counter() - started
    for block in result["content"]:
        show(f"model  < {block['text']}")
    moved = human_size(gateway.bytes_moved)
    if gateway.chunks_served:
        moved += f" in {gateway.chunks_served} chunks"
    show(f"         The model saw {human_size(client.bytes_seen)}. The bridge moved {moved}, in {seconds:.2f} s.")
    return result["structuredContent"]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
