"""Finds the tools that a lookup's result describes. No I/O.

Every server words this its own way, but all put a schema beside a name:

    {"tool_name": "Files.Upload", "description": "...", "input_schema": {"type": "object", "properties": {...}}}

That object may be at any depth, in structured content, in a JSON string, or after a line of prose. A schema
with no name beside it describes the tool that the lookup was asked about.
"""

import re
from collections.abc import Iterator

import attrs

from ..blobs.places import REMOVED, Change, Place, inner_json, json_in_prose, set_to
from ..common.text import normalized_key, regex
from ..protocol.messages import Json, JsonObject, as_list, as_object, as_text, object_at

_NAME_KEY = regex(r"(tool|action|operation|function|command|method|(fully)?qualified)?(name|id|slug|key)?")
_OUTPUT_KEY = regex(r"output|response|return", re.I)
# Arcade's own names for JSON Schema's types, where they differ.
_ARCADE_TYPES = {"json": "object"}


@attrs.frozen(kw_only=True, eq=False)
class DescribedTool:
    """A tool that a lookup's result describes, with the places in the result at which to edit or remove it."""

    # Every name and id that the result gives it.
    names: list[str]
    # The tool as `tools/list` would have it.
    entry: JsonObject
    schema_place: Place
    # The schema as the result has it: JSON Schema, or Arcade's list of parameters.
    written_schema: Json
    description_place: Place | None = None
    # The list item or map entry that is about this tool alone, if there is one.
    item_place: Place | None = None

    def changes_to_show(self, shown: JsonObject) -> list[Change]:
        """Return the changes that make the result describe the tool as the entry `shown` does."""
        schema = shown["inputSchema"]
        if isinstance(self.written_schema, list):
            schema = _as_parameter_list(schema, self.written_schema)
        changes = [set_to(self.schema_place, schema)]
        if self.description_place is not None:
            changes.append(set_to(self.description_place, shown["description"]))
        return changes

    def changes_to_hide(self) -> list[Change]:
        """Return the changes that remove the tool from the result. There are none if it has no item of its own."""
        return [] if self.item_place is None else [set_to(self.item_place, REMOVED)]


def find_tools(result: JsonObject, arguments: JsonObject) -> list[DescribedTool]:
    """Return the tools in the result of a lookup that was called with `arguments`.

    A tool that is in both the text and the structured content is returned twice, so that both copies get edited.
    """
    found: list[DescribedTool] = []
    asked_about = _names_in(arguments) or [value for value in arguments.values() if isinstance(value, str)]
    for index, block in enumerate(as_list(result.get("content"))):
        found += _in_copy(as_object(block).get("text"), ("content", index, "text"), asked_about)
    return found + _in_copy(result.get("structuredContent"), ("structuredContent",), asked_about)


def _in_copy(value: Json, place: Place, asked_about: list[str]) -> list[DescribedTool]:
    """Return the tools in one text block, or in the structured content.

    If no schema there has a name, the first is taken for that of the tool that the lookup was `asked_about`.
    """
    tools = list(_search(value, place, owners=(), item_place=None))
    named = [tool for tool in tools if tool.names]
    if named or not tools or not asked_about:
        return named
    # A second schema with no name would be that of the tool's output.
    return [attrs.evolve(tools[0], names=asked_about, entry=tools[0].entry | {"name": asked_about[0]})]


def _search(
    value: Json, place: Place, owners: tuple[tuple[Place, JsonObject], ...], item_place: Place | None
) -> Iterator[DescribedTool]:
    """Yield a tool for each input schema at any depth in `value`. Output schemas are skipped.

    `owners` are the objects around `value`, with their places, as far up as the nearest list. `item_place` is the
    place of the nearest list item or map entry around `value`.
    """
    if _is_json_schema(value) or _is_parameter_list(value):
        yield _described(value, place, owners, item_place)
    elif isinstance(value, str) and ("properties" in value or "value_schema" in value):
        step = inner_json(value) or json_in_prose(value)
        yield from _search(step.value, (*place, step), owners, item_place)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _search(item, (*place, index), (), (*place, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            is_map_entry = isinstance(item, dict) and key in _names_in(item)
            if is_map_entry or not _OUTPUT_KEY.search(key) or not (_is_json_schema(item) or isinstance(item, str)):
                inner_item_place = (*place, key) if is_map_entry else item_place
                yield from _search(item, (*place, key), (*owners, (place, value)), inner_item_place)


def _described(
    written: Json, place: Place, owners: tuple[tuple[Place, JsonObject], ...], item_place: Place | None
) -> DescribedTool:
    """Build a tool from a schema, with the name and description from the nearest enclosing object that has a name."""
    # Arcade's own definitions have one more level: {"name": ..., "input": {"parameters": [...]}}.
    named = [(owner_place, owner) for owner_place, owner in owners[-2:] if _names_in(owner)]
    owner_place, owner = named[-1] if named else ((), {})
    names = _names_in(owner)
    entry = {
        "name": as_text(owner.get("name")) or next(iter(names), ""),
        "description": as_text(owner.get("description")),
        "inputSchema": _as_json_schema(written) if isinstance(written, list) else written,
        "annotations": object_at(owner, "annotations"),
        "_meta": object_at(owner, "_meta"),
    }
    return DescribedTool(
        names=names,
        entry=entry,
        schema_place=place,
        written_schema=written,
        description_place=(*owner_place, "description") if entry["description"] else None,
        item_place=item_place,
    )


def _names_in(holder: JsonObject) -> list[str]:
    """Return the strings under keys that may name a tool, such as `name`, `tool_name` or `actionId`."""
    texts = {key: value for key, value in holder.items() if isinstance(value, str) and value and normalized_key(key)}
    return [value for key, value in texts.items() if _NAME_KEY.fullmatch(normalized_key(key))]


def _is_json_schema(value: Json) -> bool:
    """Return True if the value looks like the JSON Schema of an object.

    A data record with `properties` does not, unless each of those is an object. Nor does a tool's own entry, such as
    `{"name": ..., "type": "object"}`.
    """
    if not isinstance(value, dict) or value.get("type", "object") != "object":
        return False
    properties = value.get("properties")
    is_map_of_schemas = isinstance(properties, dict) and all(isinstance(item, dict) for item in properties.values())
    return is_map_of_schemas or (properties is None and "type" in value and "name" not in value)


def _is_parameter_list(value: Json) -> bool:
    """Return True for Arcade's form of a schema: a list of objects that each have a `name` and a `value_schema`."""
    items = as_list(value)
    return bool(items) and all(as_text(as_object(item).get("name")) and "value_schema" in item for item in items)


def _as_json_schema(parameters: list[JsonObject]) -> JsonObject:
    """Convert Arcade's list of `{name, description, required, value_schema}` to a JSON Schema."""
    return {
        "type": "object",
        "properties": {
            item["name"]: _value_schema(item["value_schema"]) | {"description": as_text(item.get("description"))}
            for item in parameters
        },
        "required": [item["name"] for item in parameters if item.get("required")],
    }


def _value_schema(written: Json, prefix: str = "") -> JsonObject:
    """Convert an Arcade `value_schema` to a JSON Schema. The keys for a list's items have the prefix `inner_`."""
    written = as_object(written)
    kind = as_text(written.get(f"{prefix}val_type"))
    schema: JsonObject = {"type": _ARCADE_TYPES.get(kind, kind)}
    if kind == "array" and not prefix:
        return schema | {"items": _value_schema(written, "inner_")}
    if written.get("enum"):
        schema["enum"] = written["enum"]
    if members := object_at(written, f"{prefix}properties"):
        schema["properties"] = {
            name: _value_schema(member) | {"description": as_text(as_object(member).get("description"))}
            for name, member in members.items()
        }
    return schema


def _as_parameter_list(schema: JsonObject, written: list[JsonObject]) -> list[JsonObject]:
    """Convert a shown schema back to Arcade's list. What the bridge has not changed stays as it was `written`."""
    by_name = {item["name"]: item for item in written}
    before = _as_json_schema(written)["properties"]
    parameters = []
    for name, shown in schema["properties"].items():
        item = by_name.get(name, {"name": name}) | {"required": name in schema["required"]}
        if shown != before.get(name):
            item |= {"description": shown.get("description", ""), "value_schema": _as_value_schema(shown)}
        parameters.append(item)
    return parameters


def _as_value_schema(schema: JsonObject, prefix: str = "") -> JsonObject:
    """Convert a JSON Schema back to an Arcade `value_schema`."""
    kind = schema.get("type")
    written = {f"{prefix}val_type": "json" if kind == "object" else kind}
    if "items" in schema:
        written |= _as_value_schema(schema["items"], "inner_")
    if "enum" in schema:
        written["enum"] = schema["enum"]
    if "properties" in schema:
        written[f"{prefix}properties"] = {
            name: _as_value_schema(member) | {"description": member.get("description", "")}
            for name, member in schema["properties"].items()
        }
    return written
