"""Rewrites a `tools/list` result so that the client accepts every tool in it.

Gemini CLI reads only a listing's first page, and the TypeScript SDK drops every tool for one malformed entry.
"""

import contextlib

import trio

from ..blobs.codec import encode
from ..blobs.tool_list import has_tools, joined_tools, named_tools, rewrite_tools, with_tool_added
from ..errors import BridgeError
from ..protocol.clients import UNKNOWN_CLIENT, seconds_to_answer
from ..protocol.messages import LIST_TOOLS, Caller, Json, JsonObject, PeerProxy, Request, as_object, without
from ..protocol.paging import Pages
from ..protocol.schemas import descendants, resolve
from ..protocol.versions import stateless_version
from .slow_calls import WAIT_ENTRY, WAIT_TOOL

# The type that the specification gives each of a tool's optional fields.
_FIELD_TYPES: dict[str, type] = {"title": str, "description": str, "icons": list}
_FIELD_TYPES |= dict.fromkeys(("outputSchema", "annotations", "execution", "_meta"), dict)
_ANNOTATION_TYPES: dict[str, type] = {"title": str}
_ANNOTATION_TYPES |= dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), bool)


class ToolLists(PeerProxy):
    """The layer that joins a listing's pages, repairs its entries, and adds `mcp_remote_wait` where it is needed."""

    async def call(self, request: Request, caller: Caller) -> Json:
        listing = await self._inner.call(request, caller)
        if request.method != LIST_TOOLS or not has_tools(listing) or not request.client.has_model:
            return listing
        if listing.get("nextCursor") is not None:
            listing = await self._with_later_pages(listing, request, caller)
        is_stateless = bool(stateless_version(request))
        listing = rewrite_tools(
            listing, lambda tool: with_valid_schemas(tool, is_stateless), concerns=_has_output_schema
        )
        if request.client.needs_wait_tool and request.param("cursor") is None:
            is_listed = any(name == WAIT_TOOL for name, _ in named_tools(listing))  # The gateway is a bridge too.
            return listing if is_listed else with_tool_added(listing, WAIT_ENTRY)
        return listing

    async def _with_later_pages(self, first: JsonObject, request: Request, caller: Caller) -> JsonObject:
        """Append as many later pages as fit the client's size limit and timeout.

        If pages remain or one fails, the listing keeps a `nextCursor`, so the client can ask for the rest itself.
        """
        pages, joined = Pages(self._inner.call, request, caller, first), [first]
        room = (request.client.max_line_bytes or UNKNOWN_CLIENT.max_result_bytes) * 0.99 - encode(first).size
        cursor, deadline = pages.cursor, request.arrived_at + seconds_to_answer(request.client.first_lists_seconds)
        with trio.move_on_at(deadline), contextlib.suppress(BridgeError):
            while (page := await pages.read_next()) is not None and (room := room - encode(page).size) > 0:
                joined.append(page)
                cursor = pages.cursor
            cursor = None if page is None else cursor
        listing = without(first, "nextCursor") | {"tools": joined_tools(joined)}
        return listing if cursor is None else listing | {"nextCursor": cursor}


def _has_output_schema(head: JsonObject) -> bool:
    """Return True if the tool has an output schema other than `{"type": "object"}`, and so may need repair.

    No other fault needs looking for: a long listing stays unparsed only if the rest of it is well formed. See
    `blobs/tool_list.py`.
    """
    return "outputSchema" in head and head["outputSchema"] != {"type": "object"}


def with_valid_schemas(tool: JsonObject, is_stateless: bool) -> JsonObject | None:
    """Return a tool's entry without what a client would reject. Return None if it has no name to call it by."""
    if not isinstance(tool.get("name"), str):
        return None
    tool = _well_typed(tool, _FIELD_TYPES) | {"inputSchema": _as_object_schema(as_object(tool.get("inputSchema")))}
    if "annotations" in tool:
        tool["annotations"] = _well_typed(tool["annotations"], _ANNOTATION_TYPES)
    output = tool.get("outputSchema")
    if output is None or is_stateless:  # The stateless protocol allows any schema for a result.
        return tool
    # The TypeScript SDK compiles each output schema as it reads the listing, and a broken `$ref` makes that fail.
    references = [node["$ref"] for node in descendants(output) if isinstance(node.get("$ref"), str)]
    has_broken_reference = any(item.startswith(("#/", "http")) and resolve(item, output) is None for item in references)
    if output.get("type", "object") != "object" or has_broken_reference:
        return without(tool, "outputSchema")
    return tool | {"outputSchema": _as_object_schema(output)}


def _well_typed(fields: JsonObject, types: dict[str, type]) -> JsonObject:
    """Drop each field whose value is not of the type given for it. A field that is not in `types` stays."""
    return {key: value for key, value in fields.items() if isinstance(value, types.get(key, object))}


def _as_object_schema(schema: JsonObject) -> JsonObject:
    """Return the schema with `"type": "object"`, an object for each property, and only strings in `required`.

    The boolean schemas `true` and `false` become their equivalents, `{}` and `{"not": {}}`.
    """
    schema = _well_typed(schema, {"properties": dict, "required": list}) | {"type": "object"}
    if "properties" in schema:
        properties = schema["properties"].items()
        schema["properties"] = {name: {"not": {}} if item is False else as_object(item) for name, item in properties}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return schema
