"""Converts results, questions and capabilities where MCP revisions give the same thing a different shape. No I/O."""

from ..blobs.codec import dumps
from ..blobs.tool_list import rewrite_tools
from ..blobs.unparsed import Unparsed
from ..protocol.messages import (
    CALL_TOOL,
    ELICIT,
    GET_PROMPT,
    LIST_ROOTS,
    LIST_TOOLS,
    SAMPLE,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Request,
    as_list,
    as_object,
    as_text,
    object_at,
    text_block,
    without,
)
from ..protocol.versions import CACHEABLE, CAPABILITIES_KEY, METHODS_WITH_ROUNDS

# What a client may be asked, and the capability that each needs.
CAPABILITY_FOR = {ELICIT: "elicitation", SAMPLE: "sampling", LIST_ROOTS: "roots"}
# The revision that brought each kind of content block. A client rejects a whole result for an unknown one.
_FIRST_REVISION_WITH = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def may_be_asked_in(request: Request) -> bool:
    """Return True if a stateless client can be asked a question during this request."""
    if request.method not in METHODS_WITH_ROUNDS:
        return False
    return any(capability in request.client_capabilities for capability in CAPABILITY_FOR.values())


def merge_capabilities(capabilities: Json, added: JsonObject) -> JsonObject:
    """Return `capabilities` with `added` merged in, at any depth. The client's own scalar values are kept."""
    merged = dict(as_object(capabilities))
    for name, value in added.items():
        if isinstance(value, dict):
            merged[name] = merge_capabilities(merged.get(name), value)
        else:
            merged.setdefault(name, value)
    return merged


def with_bridge_capabilities(request: Request) -> Request:
    """Return a stateless request with the bridge's capabilities added to those that its `_meta` declares."""
    if not request.bridge_capabilities:
        return request
    capabilities = merge_capabilities(request.meta.get(CAPABILITIES_KEY), request.bridge_capabilities)
    return request.with_meta(request.meta | {CAPABILITIES_KEY: capabilities})


def for_stateless_client(request: Request, result: Json) -> Json:
    """Add the fields that 2026-07-28 requires of every result."""
    if not isinstance(result, dict) or "resultType" in result:
        return result
    required: JsonObject = {"resultType": "complete"}
    if request.method in CACHEABLE:
        required |= {"ttlMs": 0, "cacheScope": "private"}
    return required | result


def without_task_tools(listing: Json) -> Json:
    """Return the listing without the tools that run only as tasks, and without the others' `execution` member.

    Tasks are not translated, so a tool that requires one cannot be called across eras.
    """
    return rewrite_tools(listing, _without_execution, concerns=lambda head: "execution" in head)


def _without_execution(tool: JsonObject) -> JsonObject | None:
    if object_at(tool, "execution").get("taskSupport") == "required":
        return None
    return without(tool, "execution")


def for_handshake_client(request: Request, result: Json, version: str) -> Json:
    """Convert a stateless gateway's result to the form that a handshake client of revision `version` accepts."""
    if not isinstance(result, dict):
        return result
    result = without(result, "resultType", "ttlMs", "cacheScope")
    if request.method == LIST_TOOLS:
        result = rewrite_tools(result, _with_object_output, concerns=_has_other_output)
    elif request.method == GET_PROMPT and "messages" in result:
        result["messages"] = _messages_for(version, result["messages"])
    elif request.method == CALL_TOOL:
        # Before 2026-07-28 structured output is always an object. `skim` leaves it unparsed only if it is an object.
        if not isinstance(result.get("structuredContent", {}), (dict, Unparsed)):
            structured = result.pop("structuredContent")
            result["content"] = result.get("content") or [text_block(dumps(structured))]
        if "content" in result:
            result["content"] = [_block_for(version, block) for block in as_list(result["content"])]
    return result


class HandshakeClientProxy(CallerProxy):
    """Wraps a handshake client, and converts a stateless gateway's sampling requests to the client's revision."""

    def __init__(self, client: Caller, version: str) -> None:
        super().__init__(client)
        self._version = version

    async def ask(self, request: Request) -> Json:
        if request.method == SAMPLE and request.param("messages") is not None:
            # A sampling message cannot hold a resource, which is what audio would become.
            messages = _messages_for(self._version, request.param("messages"), allows_resources=False)
            request = request.with_params(messages=messages)
        return await self._caller.ask(request)


def _has_other_output(tool: JsonObject) -> bool:
    """Return True if the tool has an output schema whose type is not "object", as no handshake revision allows."""
    schema = tool.get("outputSchema")
    return schema is not None and as_object(schema).get("type") != "object"


def _with_object_output(tool: JsonObject) -> JsonObject:
    return without(tool, "outputSchema") if _has_other_output(tool) else tool


def _messages_for(version: str, messages: Json, allows_resources: bool = True) -> list[Json]:
    return [
        message | {"content": _block_for(version, message["content"], allows_resources)}
        if "content" in as_object(message)
        else message
        for message in as_list(messages)
    ]


def _block_for(version: str, block: Json, allows_resources: bool = True) -> Json:
    """Return a content block in a form that revision `version` knows.

    Where the revision lacks them, a resource link becomes JSON text, and audio becomes an embedded resource. If
    resources are not allowed either, audio is replaced by a note.
    """
    kind = as_text(as_object(block).get("type"))
    if version >= _FIRST_REVISION_WITH.get(kind, ""):
        return block
    if kind == "resource_link":
        return text_block(dumps(without(block, "_meta", "icons")))
    if allows_resources:
        resource = {"uri": "audio:content", "mimeType": block.get("mimeType"), "blob": block.get("data")}
        return {"type": "resource", "resource": resource}
    return text_block("[Audio, which this client cannot take]")
