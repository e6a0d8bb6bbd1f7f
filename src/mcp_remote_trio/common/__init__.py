"""Small parts that every layer uses. None of them knows about MCP."""
