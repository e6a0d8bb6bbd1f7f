"""Loosens a tool's `outputSchema` just where a rewritten result could fail it. No I/O.

Clients check results against it, and a path is neither base64 nor a URI.
"""

import re

from ...protocol.messages import Json, JsonObject, as_object, as_text, without
from ...protocol.schemas import descendants, rewrite, variants, variants_with_items
from ...tools.rules import ToolRules
from .descriptions import with_path_promised
from .report import SAVED_FILES_KEY
from .rules import ASSEMBLY_RULES, EMBEDDED_RULES, LINK_RULES

_STRING_RULES = ("format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType")
_FILE_FORMATS = ("byte", "binary", "base64", "base64url", "uri", "uri-reference", "url", "iri", "data-url")
_FILE_PATTERN = re.compile(r"data:|base64|http|\+\\?/|=")
# The keywords that limit which keys an object may have. The first two also type them.
_OTHER_KEY_RULES = ("additionalProperties", "unevaluatedProperties")
_CLOSING_RULES = (*_OTHER_KEY_RULES, "maxProperties", "propertyNames")
# A path may be as short as this, and a `data:` URI under any key becomes one.
_SHORT_PATH = 8
# Keywords that an object with only our key meets.
_UNDEMANDING = frozenset(
    {"type", "properties", "title", "description", "default", "examples", "$schema", "$defs", "definitions"}
    | {*_OTHER_KEY_RULES}
)


def relax(schema: Json, facts: ToolRules) -> Json:
    root = as_object(schema)
    properties = [item for node in descendants(root) for item in as_object(node.get("properties")).items()]
    names = {name for name, _ in properties}
    needs = [rule.loosening(names, facts) for rule in ASSEMBLY_RULES]
    needs += [rule.loosening(names, facts) for rule in EMBEDDED_RULES + LINK_RULES]
    path_names = {name for need in needs for name in need.path_properties}
    drops_keys_beside = {name for need in needs for name in need.drops_keys_beside}
    adds_keys = any(need.adds_keys for need in needs)
    # By identity, since `rewrite` hands each subschema back as it stands in the original.
    candidates = {"anyOf": [item for name, item in properties if name in path_names]}
    may_be_paths = set(map(id, variants_with_items(candidates, root)))
    top_level = {id(form) for form in variants(root, root)}

    def change(original: JsonObject, node: JsonObject) -> JsonObject:
        if id(original) in may_be_paths or _describes_bytes_or_link(node):
            node = with_path_promised(without(node, *_STRING_RULES))
        if adds_keys:
            node = _opened(node)
        if id(original) in top_level:
            node = _with_saved_files(node)
        if not drops_keys_beside.isdisjoint(as_object(node.get("properties"))):
            node = without(node, "required")
        if "oneOf" in node and "anyOf" not in node and node["oneOf"] != original["oneOf"]:
            node = without(node, "oneOf") | {"anyOf": node["oneOf"]}  # Looser branches may now overlap.
        return node

    return rewrite(schema, change)


def accepts_only_saved_files(schema: Json) -> bool:
    """Whether the schema that we show admits an object that has nothing but our list of files."""
    return as_object(schema).keys() <= _UNDEMANDING and as_object(schema).get("type", "object") == "object"


def _describes_bytes_or_link(node: JsonObject) -> bool:
    if "contentEncoding" in node or node.get("format") in _FILE_FORMATS:
        return True
    shortest = node.get("minLength")
    if isinstance(shortest, int) and shortest > _SHORT_PATH and "maxLength" not in node:
        return True
    return bool(_FILE_PATTERN.search(as_text(node.get("pattern"))))


def _opened(node: JsonObject) -> JsonObject:
    """A record may gain keys. A map, which has no `properties`, keeps the type of its values."""
    return without(node, *(rule for rule in _CLOSING_RULES if "properties" in node or node.get(rule) is False))


def _with_saved_files(node: JsonObject) -> JsonObject:
    node = without(node, "maxProperties", "propertyNames")
    if "patternProperties" in node:
        # A pattern may match our key, and its dialect is not Python's. So let any key through.
        return without(node, "patternProperties", *_OTHER_KEY_RULES)
    if all(node.get(rule, True) in (True, {}) for rule in _OTHER_KEY_RULES):
        return node
    return node | {"properties": as_object(node.get("properties")) | {SAVED_FILES_KEY: {"type": "array"}}}
