"""MCP Apps: a view that the client renders reads a tool's result itself, and needs its bytes. No I/O."""

from ..protocol.messages import JsonObject, as_list, as_object, as_text, object_at

# The extension's older key, and the one of OpenAI's Apps SDK.
_OTHER_VIEW_KEYS = ("ui/resourceUri", "openai/outputTemplate")


def is_for_app_only(tool: JsonObject) -> bool:
    """Whether the model cannot call it."""
    if "_meta" not in tool:
        return False
    visibility = object_at(tool, "_meta", "ui").get("visibility")
    if isinstance(visibility, list):
        return "model" not in visibility
    return object_at(tool, "_meta").get("openai/visibility") == "private"


def feeds_a_view(tool: JsonObject, result: JsonObject) -> bool:
    """Whether the result's structured content is for a view."""
    for holder in (tool, result):
        if "_meta" in holder and _names_a_view(as_object(holder["_meta"])):
            return True
    for block in map(as_object, as_list(result.get("content"))):
        if block.get("type") != "text" and as_text((object_at(block, "resource") or block).get("uri")).startswith(
            "ui://"
        ):
            return True
    return False


def _names_a_view(meta: JsonObject) -> bool:
    return bool(object_at(meta, "ui").get("resourceUri")) or any(meta.get(key) for key in _OTHER_VIEW_KEYS)
