"""Adds the bridge's notes to a result, and loosens output schemas so that rewritten results validate. No I/O.

Clients validate a result against the tool's `outputSchema`. When a tool is listed, we cannot know where its results
will hold files: any long string may become a path, and any object may gain keys. So every schema is loosened in the
same way, whichever rule later finds a file.
"""

import re

from ..common.text import regex
from ..protocol.messages import AddedBlock, Json, JsonObject, as_list, as_object, as_text, text_block, without
from ..protocol.schemas import rewrite, variants

# The keys that the bridge adds to a result's structured content.
SAVED_FILES_KEY = "mcp_remote_saved_files"
NOTES_KEY = "mcp_remote_file_notes"
UPLOADS_KEY = "mcp_remote_uploads"
SAYS_BASE64 = regex(r"base[ -]?64", re.I)

_STRING_RULES = ("format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType")
_FILE_FORMATS = (None, "byte", "binary", "base64", "base64url", "uri", "uri-reference", "url", "iri", "data-url")
# A string whose `maxLength` is less than this cannot hold a file, so it keeps its constraints.
_SHORTEST_FILE = 16
# The keywords that limit which keys an object may have. `_OTHER_KEY_RULES` can also give those keys a schema.
_OTHER_KEY_RULES = ("additionalProperties", "unevaluatedProperties")
_CLOSING_RULES = (*_OTHER_KEY_RULES, "maxProperties", "propertyNames")
# An object with one of these keys starts a chunked download, and loses some keys once the file is saved.
_CHUNK_KEYS = {"requires_chunked_download", "is_final"}
_ANY_OBJECT = {"type", "title", "description"}
# The keywords that, once loosened, still accept an object which has only the bridge's keys.
_UNDEMANDING = {*_ANY_OBJECT, *_OTHER_KEY_RULES, "properties", "default", "examples", "$schema", "$defs", "definitions"}


def with_upload_report(result: JsonObject, entry: JsonObject, line: str) -> JsonObject:
    """Return the result with a report on one upload: `line` in its text, and `entry` in its structured content."""
    lines = [
        line,
        *(f"{label}: {entry[key]}" for key, label in (("etag", "ETag"), ("body", "Its reply")) if entry.get(key)),
    ]
    return with_note(result, "\n".join(lines), **{UPLOADS_KEY: [entry]})


def with_note(result: JsonObject, note: str, **lists: list[Json]) -> JsonObject:
    """Return the result with a note added to both its text and its structured content.

    A client may show the model only one of the two. If `lists` is given, the structured content gets those items, by
    key, in place of the note. A result that has no structured content is given none, because Codex would then show
    nothing else.
    """
    result = result | {"content": [*as_list(result.get("content")), AddedBlock(text_block(note))]}
    if isinstance(structured := result.get("structuredContent"), dict):
        added = lists or {NOTES_KEY: [note]}
        result["structuredContent"] = structured | {key: [*as_list(structured.get(key)), *added[key]] for key in added}
    return result


def admits_anything(schema: Json) -> bool:
    """Return True if the schema constrains only the type, and so needs no loosening. Most of Arcade's are like that."""
    return as_object(schema).keys() <= _ANY_OBJECT


def accepts_only_saved_files(schema: Json) -> bool:
    """Return True if the schema, once loosened, admits an object that has nothing but our list of files."""
    return as_object(schema).keys() <= _UNDEMANDING and as_object(schema).get("type", "object") == "object"


def relax_output_schema(schema: JsonObject) -> Json:
    """Return a copy of the schema that also accepts a result whose files have been saved.

    Strings that may become paths lose constraints such as `format` and `pattern`, and closed objects accept more
    keys.
    """
    top_level = {id(form) for form in variants(schema, schema)}

    def loosen(original: JsonObject, node: JsonObject) -> JsonObject:
        dropped = [rule for rule in _CLOSING_RULES if "properties" in node or node.get(rule) is False]
        if _may_become_a_path(node):
            dropped += _STRING_RULES
            if SAYS_BASE64.search(description := as_text(node.get("description"))):
                node = node | {"description": f"{description.rstrip()} (Here it is the saved file's path, not base64.)"}
        if not _CHUNK_KEYS.isdisjoint(as_object(node.get("properties"))):
            dropped.append("required")
        node = without(node, *dropped)
        if id(original) in top_level:
            node = _with_our_keys(node)
        if "oneOf" in node and "anyOf" not in node and node["oneOf"] != original["oneOf"]:
            node = without(node, "oneOf") | {"anyOf": node["oneOf"]}  # Loosened branches may overlap.
        return node

    return rewrite(schema, loosen)


def _may_become_a_path(node: JsonObject) -> bool:
    """Return True if the schema allows a string that could hold a file or a link to one."""
    longest = node.get("maxLength")
    is_short = isinstance(longest, int) and longest < _SHORTEST_FILE
    return (
        node.get("type") not in ("object", "array", "integer", "number", "boolean")
        and node.get("format") in _FILE_FORMATS
        and not is_short
    )


def _with_our_keys(node: JsonObject) -> JsonObject:
    """Return a top-level object's schema, changed so that it accepts the keys that the bridge adds."""
    node = without(node, "maxProperties", "propertyNames")
    if "patternProperties" in node:
        # A pattern may match our keys, and we cannot test that, since its regex dialect is not Python's. So let any
        # key through.
        return without(node, "patternProperties", *_OTHER_KEY_RULES)
    if all(node.get(rule, True) in (True, {}) for rule in _OTHER_KEY_RULES):
        return node
    ours = {key: {"type": "array"} for key in (SAVED_FILES_KEY, NOTES_KEY, UPLOADS_KEY)}
    return node | {"properties": as_object(node.get("properties")) | ours}
