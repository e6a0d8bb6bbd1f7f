"""The parameters of a plain upload tool, and the text with which a path is refused."""

from .client import text_of

STRING = {"type": "string"}
BYTES = STRING | {"description": "The file's content, base64-encoded."}
UPLOAD = {"filename": STRING, "mime_type": STRING, "file_content_base64": BYTES}


async def refusal(client, path):
    result = await client.call("upload", file_content_path=str(path))
    assert result.get("isError"), path
    return text_of(result)
