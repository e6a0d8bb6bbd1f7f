"""Derives HTTP headers from an MCP message, as revision 2026-07-28 asks (Streamable HTTP, "Request Metadata").

The headers let a router act on a request without parsing its body. `Mcp-Method` and `Mcp-Name` say what is called.
An `Mcp-Param-*` header *mirrors* (repeats) an argument whose schema has an `x-mcp-header` annotation.
"""

import base64
import functools
from collections.abc import Iterator

from ..common.text import regex
from .messages import CALL_TOOL, GET_PROMPT, READ_RESOURCE, Json, JsonObject, Message, as_object
from .schemas import children, types_of

# A token (RFC 9110, section 5.6.2).
HEADER_NAME = regex(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# Visible ASCII, with spaces and tabs only inside, since HTTP trims them from the ends.
_PLAIN_VALUE = regex(r"([!-~]([\t -~]*[!-~])?)?")
_BASE64_PREFIX = "=?base64?"
_BASE64_SUFFIX = "?="
HEADER_ANNOTATION = "x-mcp-header"
# For each method, the parameter that goes into Mcp-Name.
_NAME_PARAM = {
    CALL_TOOL: "name",
    GET_PROMPT: "name",
    READ_RESOURCE: "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}

# The keys that lead from a tool's arguments to one value.
ArgumentPath = tuple[str, ...]
# Each header's name, without "Mcp-Param-", and the argument that it repeats.
Mirrors = dict[str, ArgumentPath]


# Without `typed`, True and 1 would share an entry.
@functools.lru_cache(maxsize=256, typed=True)
def encode_value(value: str | float) -> str:
    """Return a value as header text, in base64 if it cannot be sent as it is: "é" gives "=?base64?w6k=?="."""
    text = _as_text(value)
    looks_encoded = text.startswith(_BASE64_PREFIX) and text.endswith(_BASE64_SUFFIX)
    if _PLAIN_VALUE.fullmatch(text) and not looks_encoded:
        return text
    encoded = base64.b64encode(text.encode(errors="replace")).decode()
    return _BASE64_PREFIX + encoded + _BASE64_SUFFIX


def _as_text(value: str | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def routing_headers(message: Message) -> list[tuple[str, str]]:
    """Return `Mcp-Method`, and `Mcp-Name` if the method names a tool, prompt, resource or task.

    They are sent in both eras: older servers ignore them, and a router in front of such a server may use them.
    """
    headers = [("Mcp-Method", encode_value(message.method))]
    if message.method in _NAME_PARAM:
        name = message.param(_NAME_PARAM[message.method])
        if isinstance(name, str):
            headers.append(("Mcp-Name", encode_value(name)))
    return headers


def find_mirrors(input_schema: JsonObject) -> Mirrors:
    """Map each `x-mcp-header` name to its argument's path. Raise `ValueError` if an annotation is invalid.

    `{"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}` gives `{"Region": ("region",)}`.
    """
    mirrors: Mirrors = {}
    for path, schema in _annotated(input_schema, ()):
        name = schema[HEADER_ANNOTATION]
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a header name")
        if not path:
            raise ValueError(f"{name} is not on a plain property")
        if types_of([schema]) not in ({"string"}, {"integer"}, {"boolean"}):
            raise ValueError(f"{name} is not on a string, integer or boolean")
        if name.lower() in map(str.lower, mirrors):
            raise ValueError(f"{name} is used twice")
        mirrors[name] = path
    return mirrors


def _annotated(schema: JsonObject, path: ArgumentPath | None) -> Iterator[tuple[ArgumentPath | None, JsonObject]]:
    """Yield each subschema that has an `x-mcp-header`, with the path of the argument that it describes.

    The path is None for a subschema that is reached through any keyword but `properties`.
    """
    if HEADER_ANNOTATION in schema:
        yield path, schema
    for keyword, name, child in children(schema):
        if keyword == "properties" and path is not None and name is not None:
            yield from _annotated(child, (*path, name))
        else:
            yield from _annotated(child, None)


def mirrored_headers(mirrors: Mirrors, arguments: Json) -> list[tuple[str, str]]:
    """Return an `Mcp-Param-*` header for each mirrored argument that is a string, a number or a boolean."""
    headers = []
    for name, path in mirrors.items():
        value = arguments
        for key in path:
            value = as_object(value).get(key)
        if isinstance(value, str | int | float):
            headers.append((f"Mcp-Param-{name}", encode_value(value)))
    return headers
