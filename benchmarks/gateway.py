"""A gateway that is never the bottleneck: blocking sockets, and replies spliced from ready-made bytes.

Usage: python -m benchmarks.gateway [CERTIFICATE]. It prints its port, and exits when stdin closes.
The path chooses the kind of reply: /json, /sse, /catalog/COUNT for JSON with so many tools, /hidden for tools
behind a dispatcher, /files for a stateless gateway with the files extension, or /idle/SECONDS for one that has a
notification stream and closes a connection that has been idle so long, without saying that it will.
"""

import base64
import collections
import contextlib
import functools
import hashlib
import json
import re
import socket
import ssl
import sys
import threading
import time

from . import content, documents, rows

CHUNK = 5 * 2**20
BLOB = "@blob@"
EXTENSION = "io.modelcontextprotocol/files"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
BYTES = STRING | {"description": "The file's bytes, base64-encoded."}
TOOLS = {
    "echo": {"text": STRING},
    "get_file": {"size": INTEGER},
    "get_orders": {"size": INTEGER, "shape": STRING},
    "count_runs": {"ticket": STRING},
    "export": {"url": STRING},
    "get_upload_url": {"scheme": STRING, "port": INTEGER, "size": INTEGER},
    "put_file": {"file_content_base64": BYTES},
    "GoogleDrive_UploadFile": {"source_url": STRING},
    "GoogleDrive_DownloadFile": {"file_path_or_id": STRING},
    "MicrosoftOnedrive_DownloadFile": {"item_id": STRING, "offset": INTEGER, "max_bytes": INTEGER},
}


@functools.cache
def listing(path):
    """The filler is about the size of an average Arcade tool. One in five of the first 500 takes a file."""
    if path == "/hidden":
        fields = {"tool_name": STRING, "inputs": {"type": "object"}}
        return json.dumps(
            {"tools": [{"name": "Arcade_UseTool", "inputSchema": {"type": "object", "properties": fields}}]}
        ).encode()
    field = STRING | {"description": "The unique identifier of the record to act on, as an earlier call returned it."}
    tools = [{"name": name, "inputSchema": {"type": "object", "properties": fields}} for name, fields in TOOLS.items()]
    for number in range(len(tools), int(path.removeprefix("/catalog/")) if path.startswith("/catalog/") else 0):
        fields = {f"{noun}_{number % 300}_id": field for noun in ("project", "record", "owner", "folder")}
        if number < 500 and number % 5 == 0:
            fields |= {"file_name": STRING, ("content", "file_base64", "data")[number % 3]: BYTES}
        schema = {"type": "object", "properties": fields, "required": list(fields)[:1], "additionalProperties": False}
        about = {"name": f"Toolkit_Tool{number}", "description": "Does one thing to a record in a service. " * 7}
        tools.append(about | {"inputSchema": schema, "outputSchema": {"type": "object"}})
    return json.dumps({"tools": tools}).encode()


last_upload = b""
runs = collections.Counter()


def twice(payload, blob=()):
    """As Arcade sends a result: as JSON text, and as structure."""
    result = {"content": [{"type": "text", "text": json.dumps(payload)}], "structuredContent": payload}
    first, *rest = json.dumps(result).encode().split(BLOB.encode())
    return [first, *(piece for after in rest for piece in (*blob, after))]


def call_tool(name, arguments):
    if name == "Arcade_UseTool":
        return call_tool(arguments["tool_name"], arguments["inputs"])
    if name == "MicrosoftOnedrive_DownloadFile":
        size, start = int(arguments["item_id"]), arguments.get("offset", 0)
        end = min(size, start + arguments.get("max_bytes", 16384))
        page = {"name": "file.pdf", "size": size, "content": BLOB, "next_offset": end, "is_final": end == size}
        return twice(page, content.encoded(start, end - start))
    if name == "get_file":
        size = arguments["size"]
        return twice({"name": "file.pdf", "size": size, "content": BLOB}, content.encoded(0, size))
    if name == "get_orders":
        return [rows.result(arguments["size"], arguments["shape"])]
    if name == "count_runs":
        runs[arguments["ticket"]] += 1
        return twice({"most": max(count for ticket, count in runs.items() if ticket[:8] == arguments["ticket"][:8])})
    if name == "get_upload_url":
        return twice({"upload_url": f"{arguments['scheme']}://127.0.0.1:{arguments['port']}/staged", "method": "PUT"})
    if name == "export":
        return twice({"name": arguments.get("name", "file.pdf"), "download_url": arguments["url"]})
    if name.startswith("GoogleDrive_Download"):
        size, delay_ms = map(int, arguments["file_path_or_id"].split(":"))
        about = {"id": arguments["file_path_or_id"], "name": "file.pdf", "total_size_bytes": size}
        if "start_byte" not in arguments:
            return twice(about | {"requires_chunked_download": True, "recommended_chunk_size": CHUNK})
        time.sleep(delay_ms / 1000)
        start = arguments["start_byte"]
        return twice(
            about | {"chunk_start_byte": start, "content": BLOB}, content.encoded(start, arguments["chunk_size"])
        )
    return twice(arguments)


def answer_post(path, body):
    global last_upload
    if len(body) > 65536:  # An upload. It is checked afterwards, off the clock.
        last_upload = body
        request_id, result = re.search(rb'"id": ?(\d+|"[^"]*")', body[:300] + body[-300:])[1], twice({"stored": True})
    else:
        message = json.loads(body)
        if "id" not in message or "method" not in message:
            return "202 Accepted", "text/plain", []
        request_id, method, params = json.dumps(message["id"]).encode(), message["method"], message.get("params", {})
        if method == "initialize":
            server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "benchmark", "version": "1"}}
            result = [json.dumps(server | {"protocolVersion": params["protocolVersion"]}).encode()]
        elif method == "tools/list":
            result = [listing(path)]
        elif method == "tools/call":
            result = call_tool(params["name"], params.get("arguments", {}))
        else:
            error = b'{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"Method not found"}}' % request_id
            return "200 OK", "application/json", [error]
    pieces = [b'{"jsonrpc":"2.0","id":%s,"result":' % request_id, *result, b"}"]
    if path == "/sse":
        return "200 OK", "text/event-stream", [b"event: message\ndata: ", *pieces, b"\n\n"]
    return "200 OK", "application/json", pieces


def answer_with_extension(message):
    reply = {"jsonrpc": "2.0", "id": message.get("id")}
    params, result = message.get("params", {}), {"resultType": "complete", "content": [], "structuredContent": {}}
    if message["method"] == "server/discover":
        capabilities = {"tools": {}, "extensions": {EXTENSION: {"upload": {}}}}
        result |= {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
    elif message["method"] == "tools/list":
        marked = {"properties": {"file": {"type": "object", "x-mcp-file": {}}, "url": STRING}}
        result["tools"] = [{"name": name, "inputSchema": marked} for name in ("save", "export")]
    elif message["method"] != "tools/call":
        return reply | {"error": {"code": -32022, "message": "Stateless", "data": {"supported": ["2026-07-28"]}}}
    elif params["name"] == "export":
        file = {"name": "file.pdf", "mimeType": "application/pdf", "credentials": "omit"} | params["arguments"]
        result["_meta"] = {EXTENSION: {"downloads": [file]}}
    elif "requestState" not in params:
        target = {"fileId": params["arguments"]["file"]["id"], "url": params["arguments"]["url"], "credentials": "omit"}
        result = {"resultType": "upload_required", "uploads": [target], "requestState": "staged"}
    return reply | {"result": result}


def stage(reader, length):
    """A PUT is compared as it comes, which is quicker than a hash and needs no room."""
    buffer, offset, is_same = bytearray(2**20), 0, True
    while offset < length and (size := reader.readinto(memoryview(buffer)[: length - offset])):
        is_same &= buffer[:size] == b"".join(content.raw(offset, size))
        offset += size
    return "200 OK" if is_same and offset == length else "400 Wrong Bytes", "text/plain", []


def answer(method, path, body):
    if method == "POST" and path == "/files":
        return "200 OK", "application/json", [json.dumps(answer_with_extension(json.loads(body))).encode()]
    if method == "POST":
        return answer_post(path, body)
    if path.startswith("/document/"):
        return "200 OK", "application/octet-stream", [documents.make(path.removeprefix("/document/"))]
    if path == "/last-upload":
        uploaded = base64.b64decode(json.loads(last_upload)["params"]["arguments"]["file_content_base64"])
        return "200 OK", "text/plain", [hashlib.sha256(uploaded).hexdigest().encode()]
    return (
        "405 Method Not Allowed" if path.startswith(("/json", "/sse", "/catalog", "/hidden")) else "404 Not Found",
        "text/plain",
        [],
    )


def send_file(stream, size, wanted):
    status, start, end, headers = "200 OK", 0, size, 'Accept-Ranges: bytes\r\nETag: "same"\r\n'
    if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", wanted):
        status, start, end = "206 Partial Content", int(asked[1]), min(size, int(asked[2] or size) + 1)
        headers += f"Content-Range: bytes {start}-{end - 1}/{size}\r\n"
    send(stream, status, "application/pdf", content.raw(start, end - start), headers)


def send(stream, status, kind, pieces, headers=""):
    size = sum(map(len, pieces))
    framing = f"Content-Length: {size}"
    if kind == "text/event-stream":  # Real servers send an event as one HTTP chunk.
        framing, pieces = "Transfer-Encoding: chunked", [b"%x\r\n" % size, *pieces, b"\r\n0\r\n\r\n"]
    pieces = [f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n{headers}{framing}\r\n\r\n".encode(), *pieces]
    for piece in [b"".join(pieces)] if size < 65536 else pieces:
        stream.sendall(piece)


def converse(connection, tls):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with (
        contextlib.suppress(OSError),
        tls.wrap_socket(connection, server_side=True) if tls else connection as stream,
        stream.makefile("rb") as reader,
    ):
        while request_line := reader.readline():
            answer_request(stream, reader, *request_line.decode().split()[:2])


def answer_request(stream, reader, method, path):
    headers = {}
    while line := reader.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length", 0))
    if method == "PUT":
        send(stream, *stage(reader, length))
    elif path.startswith("/file/"):
        send_file(stream, int(path.removeprefix("/file/")), headers.get("range", ""))
    elif method == "GET" and path.startswith("/idle/"):
        stream.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n: open\n\n")
        stream.settimeout(None)
    elif len(body := reader.read(length)) == length:  # Or else an entrant was stopped in mid-request.
        send(stream, *answer(method, path, body))
        if path.startswith("/idle/"):
            stream.settimeout(float(path.removeprefix("/idle/")))


def accept_forever(listener, tls):
    while True:
        threading.Thread(target=converse, args=(listener.accept()[0], tls), daemon=True).start()


def main():
    tls = None
    if len(sys.argv) > 1:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(sys.argv[1])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=accept_forever, args=(listener, tls), daemon=True).start()
    sys.stdin.read()


if __name__ == "__main__":
    main()
