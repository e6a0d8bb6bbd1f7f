"""Parts of input schemas that many tools in the tests share."""

STRING = {"type": "string"}
BYTES = STRING | {"description": "Base64-encoded content."}
BASE64_PARAM = {"file_base64": {"type": "string", "description": "The file, base64-encoded."}}


def said(description, **more):
    return STRING | {"description": description} | more
