"""A stdio bridge to a remote MCP server. `bridge.py` stacks the layers; start reading there."""

NAME = "mcp-remote-trio"
__version__ = "0.3.0"
