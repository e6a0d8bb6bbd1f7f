"""The HTTP headers that 2026-07-28 derives from a message (Streamable HTTP, "Request Metadata")."""

import base64
import functools
from collections.abc import Iterator

from ..common.text import regex
from .messages import CALL_TOOL, Json, JsonObject, Message, as_object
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
    "prompts/get": "name",
    "resources/read": "uri",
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
    """Sent in both eras: older servers ignore them, and a router in front of one may not."""
    headers = [("Mcp-Method", encode_value(message.method))]
    if message.method in _NAME_PARAM:
        name = message.param(_NAME_PARAM[message.method])
        if isinstance(name, str):
            headers.append(("Mcp-Name", encode_value(name)))
    return headers


def find_mirrors(input_schema: JsonObject) -> Mirrors:
    """Map each `x-mcp-header` name to its argument's path. Raises ValueError for an invalid one."""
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
    """The path becomes None once it passes through anything but `properties`."""
    if HEADER_ANNOTATION in schema:
        yield path, schema
    for keyword, name, child in children(schema):
        if keyword == "properties" and path is not None and name is not None:
            yield from _annotated(child, (*path, name))
        else:
            yield from _annotated(child, None)


def mirrored_headers(mirrors: Mirrors, arguments: Json) -> list[tuple[str, str]]:
    headers = []
    for name, path in mirrors.items():
        value = arguments
        for key in path:
            value = as_object(value).get(key)
        if isinstance(value, str | int | float):
            headers.append((f"Mcp-Param-{name}", encode_value(value)))
    return headers
