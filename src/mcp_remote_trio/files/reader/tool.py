"""The name and listing entry of the read-file tool. Every request to the model carries it, so it is kept short."""

from ...protocol.messages import JsonObject

READ_FILE_TOOL = "mcp_remote_read_file"

READ_FILE_ENTRY: JsonObject = {
    "name": READ_FILE_TOOL,
    "description": (
        "Read a file that this server's tools saved, or download and read a link that a result held. It opens nothing "
        "else. Reads text, PDF, Office, mail, pictures and archives, a page at a time. In a long file, use find."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "The path or link, as the result gave it"},
            "page": {"type": "number"},
            "find": {"type": "string", "description": "Words to search for. page turns through the matches"},
            "member": {"type": "string", "description": "A file in an archive, or an attachment"},
            "as_picture": {"type": "boolean", "description": "Show that page of a PDF"},
            "encoding": {"type": "string", "description": "If a text is garbled"},
        },
        "required": ["path"],
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": True},
}
