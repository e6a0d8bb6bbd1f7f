"""The `demo` command, which uploads a file and downloads it again, with no account and no network.

It serves a small gateway on loopback (`DemoGateway`), starts the real bridge as a child process, and drives the
bridge as an MCP client would (`DemoClient`). It prints how many bytes the model saw and how many the bridge moved.
"""

import argparse
import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import pybase64
import trio

from ..common.tasks import open_nursery
from ..common.text import MIB, human_size
from ..errors import BridgeError
from ..files.downloads.chunks import CHUNK_BYTES
from ..net.server import LOOPBACK, HttpServerRequest, Reply, listen, port_of, serve_http
from ..protocol.messages import CALL_TOOL, INITIALIZE, LIST_TOOLS, Json, JsonObject, Request, text_block
from ..protocol.versions import LATEST_HANDSHAKE
from ..settings import absolute_path
from .options import read_environment
from .terminal import show

UPLOAD = "Demo_UploadFile"
DOWNLOAD = "Demo_DownloadFile"
CHUNK = "Demo_DownloadFileChunk"
# The tools that are listed. The bridge derives CHUNK's name from DOWNLOAD's.
_PARAMETERS = {
    UPLOAD: {"filename": "The file's name.", "file_content_base64": "The file's bytes, base64-encoded."},
    DOWNLOAD: {"file_path_or_id": "The file's name."},
}

# How long to wait for the child bridge to exit once it has been terminated.
_EXIT_SECONDS = 5
SAMPLE_BYTES = 12 * MIB
# The child bridge keeps the user's size limits. It gets no credentials, and the features being shown are forced on.
_OVERRIDES = {
    "ARCADE_API_KEY": "",
    "ARCADE_TOKEN": "",
    "ARCADE_USER_ID": "",
    "MCP_REMOTE_LOG_LEVEL": "error",
    "ARCADE_DOWNLOAD_MATERIALIZE": "on",
    "ARCADE_DOWNLOAD_CHUNKED": "on",
}


class DemoGateway:
    """An MCP server with an upload tool, and download tools shaped like Google Drive's. Its files live in memory."""

    def __init__(self) -> None:
        self.bytes_moved = 0
        self.chunks_served = 0
        self._files: dict[str, bytes] = {}

    async def answer(self, request: HttpServerRequest) -> Reply:
        if request.method != "POST":
            return Reply(405)
        body = await trio.to_thread.run_sync(self._response_body, request.body)
        self.bytes_moved += len(request.body) + len(body)
        if not body:
            return Reply(202)
        return Reply(200, {"Content-Type": "application/json"}, body)

    def _response_body(self, request_body: bytes) -> bytes:
        """Return the JSON-RPC response to a message, or no bytes if the message is a notification."""
        message = json.loads(request_body)
        method = message["method"]
        if "id" not in message:
            return b""
        result = self._result(method, message.get("params", {}))
        return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()

    def _result(self, method: str, params: JsonObject) -> JsonObject:
        if method == INITIALIZE:
            return {
                "protocolVersion": params["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "demo", "version": "1"},
            }
        if method == LIST_TOOLS:
            return {"tools": [_tool(name, parameters) for name, parameters in _PARAMETERS.items()]}
        if method == CALL_TOOL:
            tools = {UPLOAD: self._upload, DOWNLOAD: self._download, CHUNK: self._chunk}
            run_tool = tools[params["name"]]
            payload = run_tool(params["arguments"])
            # Arcade sends each payload twice: as text, and as structured content.
            return {"content": [text_block(json.dumps(payload))], "structuredContent": payload}
        return {}

    def _upload(self, arguments: JsonObject) -> JsonObject:
        name = arguments["filename"]
        content = pybase64.b64decode(arguments["file_content_base64"], validate=True)
        self._files[name] = content
        return {"id": name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}

    def _download(self, arguments: JsonObject) -> JsonObject:
        name = arguments["file_path_or_id"]
        content = self._files[name]
        about = {"id": name, "name": name, "size": len(content)}
        if len(content) > CHUNK_BYTES:
            return about | {"requires_chunked_download": True, "total_size_bytes": len(content)}
        return about | {"content": pybase64.b64encode_as_string(content)}

    def _chunk(self, arguments: JsonObject) -> JsonObject:
        self.chunks_served += 1
        content = self._files[arguments["file_path_or_id"]]
        start = arguments["start_byte"]
        end = start + arguments["chunk_size"]
        chunk = pybase64.b64encode_as_string(content[start:end])
        return {"chunk_start_byte": start, "total_size_bytes": len(content), "content": chunk}


def _tool(name: str, parameters: dict[str, str]) -> JsonObject:
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": list(parameters)}}


class DemoClient:
    """A minimal MCP client on a child process's stdin and stdout. It sends one request at a time."""

    def __init__(self, process: trio.Process) -> None:
        assert process.stdin and process.stdout
        self._stream = trio.StapledStream(process.stdin, process.stdout)
        # The bytes sent and received, which is what a model's context would have had to hold.
        self.bytes_seen = 0

    async def request(self, method: str, params: JsonObject) -> Json:
        """Send a request and return its result. Raise BridgeError for a JSON-RPC error or a tool's error."""
        request = Request(method, params).to_json(1)
        sent = json.dumps(request).encode() + b"\n"
        await self._stream.send_all(sent)
        received = await self._receive_line()
        self.bytes_seen += len(sent) + len(received)

        response = json.loads(received)
        if "error" in response:
            raise BridgeError(response["error"]["message"])
        result = response["result"]
        if result.get("isError"):
            raise BridgeError(result["content"][0]["text"])
        return result

    async def _receive_line(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            data = await self._stream.receive_some()
            if not data:
                raise BridgeError("The bridge exited before it answered.")
            line += data
        return line


@contextlib.asynccontextmanager
async def start_bridge(arguments: list[str], environ: dict[str, str]) -> AsyncIterator[DemoClient]:
    """Run the bridge as a child process, yield a client for it, and terminate it on exit."""
    command = [sys.executable, "-m", "mcp_remote_trio", *arguments]
    process = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environ)
    try:
        yield DemoClient(process)
    finally:
        process.terminate()
        with trio.move_on_after(_EXIT_SECONDS, shield=True):
            await process.wait()


async def demo(options: argparse.Namespace) -> int:
    """Send the user's file, or a random sample, through the bridge and back."""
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
    """Open the session, and show how the bridge has rewritten the upload tool's parameters."""
    identity = {"name": "demo", "version": "1"}
    await client.request(INITIALIZE, {"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": identity})
    listing = await client.request(LIST_TOOLS, {})
    upload_tool = listing["tools"][0]
    parameters = ", ".join(upload_tool["inputSchema"]["required"])
    show(f"The gateway's {UPLOAD} takes file_content_base64. The model sees {parameters}.")


async def _round_trip(client: DemoClient, gateway: DemoGateway, source: Path) -> Path:
    """Upload the file, download it, verify its SHA-256, and return the path of the downloaded copy."""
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
    """Call a tool, print the exchange with its sizes and time, and return the structured content."""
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
