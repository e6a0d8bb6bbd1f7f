"""Corrects descriptions that promise base64, since a path is what comes. No I/O."""

import re

from ...protocol.messages import JsonObject, as_text
from ...tools.rules import ToolRules
from .purpose import purpose_of

_BASE64 = re.compile(r"base[ -]?64", re.I)
_RETURNS_BASE64 = re.compile(
    r"\b(return|respon|result|output|download|retriev|yield)[^.]{0,150}base[ -]?64|base[ -]?64[^.]{0,80}\breturned",
    re.I,
)
_TOOL_NOTE = "Here a returned file is saved on the user's computer, and you get its path in place of base64."
_PROPERTY_NOTE = "Here it is the saved file's path, not base64."


def with_true_description(tool: JsonObject, facts: ToolRules) -> JsonObject:
    description = as_text(tool.get("description"))
    if "64" not in description or not _BASE64.search(description) or facts.returns_text:
        return tool
    purpose = purpose_of(as_text(tool.get("name")))
    is_about_result = facts.returns_bytes or purpose.downloads or _RETURNS_BASE64.search(description)
    # A tool that only reads a file has nothing else to mean by it.
    is_reader = purpose.is_for_a_file and not purpose.produces
    if purpose.wants_base64 or not (is_about_result or is_reader):
        return tool
    return tool | {"description": f"{description.rstrip()}\n\n{_TOOL_NOTE}"}


def with_path_promised(schema: JsonObject) -> JsonObject:
    """For a property of an output schema whose value may become a path."""
    description = as_text(schema.get("description"))
    if not _BASE64.search(description):
        return schema
    return schema | {"description": f"{description.rstrip()} ({_PROPERTY_NOTE})"}
