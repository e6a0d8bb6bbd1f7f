"""A file store behind FastMCP's search transform. Usage: fastmcp_search.py PORT [flat]"""

import sys
from typing import Annotated

from fastmcp import FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform

server, files = FastMCP("store"), {}


@server.tool
def upload_file(filename: str, content_base64: Annotated[str, "The file's bytes, base64-encoded"]) -> str:
    """Upload a file."""
    files[filename] = content_base64
    return "stored"


@server.tool
def download_file(filename: str) -> dict:
    """Download a file."""
    return {"filename": filename, "content_base64": files[filename]}


if "flat" not in sys.argv:
    server.add_transform(BM25SearchTransform())
server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, log_level="error")
