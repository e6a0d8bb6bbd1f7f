"""Recognises the tools and results of MCP Apps. No I/O.

An MCP App is a view that the client renders. The view reads a tool's result itself, so it needs the file's bytes and
cannot use a path.
"""

from ..protocol.messages import JsonObject, as_list, as_object, as_text, object_at

# Other `_meta` keys that name a view: the Apps extension's older key, and the key of OpenAI's Apps SDK.
_OTHER_VIEW_KEYS = ("ui/resourceUri", "openai/outputTemplate")


def is_for_app_only(tool: JsonObject) -> bool:
    """Return True if the tool's `_meta` hides the tool from the model, so that only an app can call it."""
    if "_meta" not in tool:
        return False
    visibility = object_at(tool, "_meta", "ui").get("visibility")
    if isinstance(visibility, list):
        return "model" not in visibility
    return object_at(tool, "_meta").get("openai/visibility") == "private"


def feeds_a_view(tool: JsonObject, result: JsonObject) -> bool:
    """Return True if an app's view reads the result's structured content.

    That is the case if the `_meta` of the tool or the result names a view, or a content block has a `ui://` URI.
    """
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
