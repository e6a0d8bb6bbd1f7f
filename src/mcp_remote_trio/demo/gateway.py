"""A gateway with an upload tool, and download tools shaped like Google Drive's. Files live in memory."""

import hashlib
import json

import pybase64
import trio

from ..files.downloads.chunks import CHUNK_BYTES
from ..net.server import Incoming, Reply
from ..protocol.messages import CALL_TOOL, INITIALIZE, LIST_TOOLS, JsonObject, text_block

UPLOAD = "Demo_UploadFile"
DOWNLOAD = "Demo_DownloadFile"
CHUNK = "Demo_DownloadFileChunk"
# The tools that are listed. The bridge derives CHUNK's name from DOWNLOAD's.
_PARAMETERS = {
    UPLOAD: {"filename": "The file's name.", "file_content_base64": "The file's bytes, base64-encoded."},
    DOWNLOAD: {"file_path_or_id": "The file's name."},
}


class DemoGateway:
    def __init__(self) -> None:
        self.bytes_moved = 0
        self.chunks_served = 0
        self._files: dict[str, bytes] = {}

    async def answer(self, request: Incoming) -> Reply:
        if request.method != "POST":
            return Reply(405)
        body = await trio.to_thread.run_sync(self._response_body, request.body)
        self.bytes_moved += len(request.body) + len(body)
        if not body:
            return Reply(202)
        return Reply(200, {"Content-Type": "application/json"}, body)

    def _response_body(self, request_body: bytes) -> bytes:
        """Empty for a notification."""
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
            # Twice, as Arcade sends it.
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
