"""Clients' config files for `install` to work on."""

import json

URL = "https://mcp.files.example/mcp"
COMMENTED = """// mine
{
\t"inputs": ["a // b", "}"], /* keep */
\t"servers": {
\t\t"other": {"command": "x"} // why
\t},
}
"""


def cursor_has(world, **servers):
    return world.file(".cursor/mcp.json", json.dumps({"mcpServers": servers}, indent=2).encode())


def in_cursor(world):
    return json.loads((world.home / ".cursor/mcp.json").read_text())["mcpServers"]
