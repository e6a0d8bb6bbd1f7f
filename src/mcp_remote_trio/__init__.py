"""A stdio bridge from an MCP client to a remote MCP server, which this code calls the gateway.

`bridge.py` stacks the layers; start reading there. `settings.py` declares what the user can set, and `cli/` has the
commands.
"""

NAME = "mcp-remote-trio"
__version__ = "0.3.0"
