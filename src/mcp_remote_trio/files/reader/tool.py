"""The reader as the model is shown it."""

from ...protocol.messages import JsonObject

READ_FILE_TOOL = "mcp_remote_read_file"

READ_FILE_ENTRY: JsonObject = {
    "name": READ_FILE_TOOL,
    "title": "Read a saved file",
    "description": (
        "Read a file that one of this server's tools returned and that was saved on the user's computer: "
        "text, PDF, Word, Excel, PowerPoint, a picture, or an archive's listing. "
        "Gives one page, and says how many there are. It also takes a link to a file that a result held, and "
        "downloads it. It opens no other file or URL."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "The path or link, exactly as the result gave it."},
            "page": {"type": "number", "minimum": 1, "default": 1},
        },
        "required": ["path"],
    },
    "annotations": {"readOnlyHint": True, "idempotentHint": True, "destructiveHint": False, "openWorldHint": True},
}
