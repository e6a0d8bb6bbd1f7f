"""Reads `x-mcp-file`, the keyword by which an input schema declares a file parameter. No I/O.

The files extension defines it, under "File Arguments". A subschema that has the keyword is called "marked".
"""

import enum

import attrs

from ...common.text import excerpt, human_size
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text, without
from ...protocol.schemas import item_variants, resolve, types_of, variants

KEYWORD = "x-mcp-file"
_UNIONS = ("anyOf", "oneOf")
_MAX_VARIANTS = 32


class ExtensionMode(enum.Enum):
    """Who speaks the files extension to the gateway."""

    OFF = enum.auto()
    BRIDGE = enum.auto()
    # The client has declared the extension itself, so we stay out of the way.
    CLIENT = enum.auto()


@attrs.frozen(kw_only=True)
class SchemaMark:
    """What a marked schema says about the file that it takes."""

    # True for the extension's file object. False for a string that takes a `data:` URI, as in the earlier proposal
    # SEP-2356.
    is_object: bool
    is_list: bool
    accept: tuple[str, ...]
    max_size: int | None
    needs_digest: bool
    takes_name: bool
    # The parameter's schema without its marked branches. None if it has no others.
    remainder: JsonObject | None

    @property
    def limits(self) -> list[str]:
        """Sentences that tell the model the accepted types and the size limit."""
        sentences = []
        if self.accept:
            sentences.append(f"Accepted types: {excerpt(', '.join(self.accept), 400)}.")
        if self.max_size is not None:
            sentences.append(f"At most {human_size(self.max_size)} ({self.max_size} bytes).")
        return sentences


def mark_on(schema: Json, root: JsonObject) -> SchemaMark | None:
    """Return the mark on a property's schema, on its list items or on a union branch. None if there is no mark."""
    forms = variants(schema, root, _MAX_VARIANTS)
    in_items = next(filter(is_marked, item_variants(forms, root, _MAX_VARIANTS)), None)
    marked = in_items or next(filter(is_marked, forms), None)
    if marked is None:
        return None
    shape = variants(marked, root, _MAX_VARIANTS)
    descriptor = as_object(marked[KEYWORD])
    max_size: Json = descriptor.get("maxSize")
    is_closed = any(form.get("additionalProperties") is False for form in shape)
    remainder = _unmarked(schema, root, _MAX_VARIANTS)
    return SchemaMark(
        is_object="string" not in types_of(shape),
        is_list=in_items is not None,
        accept=tuple(filter(None, map(as_text, as_list(descriptor.get("accept"))))),
        max_size=int(max_size) if type(max_size) in (int, float) else None,
        needs_digest=any("digest" in as_list(form.get("required")) for form in shape),
        takes_name=not is_closed or any("name" in as_object(form.get("properties")) for form in shape),
        remainder=remainder,
    )


def is_marked(schema: Json) -> bool:
    return isinstance(as_object(schema).get(KEYWORD), dict)


def without_marked_definitions(root: JsonObject) -> JsonObject:
    """Return the schema without its marked definitions. A model that saw a file object would try to fill it in."""
    for keyword in ("$defs", "definitions"):
        if definitions := as_object(root.get(keyword)):
            root = root | {keyword: {name: item for name, item in definitions.items() if not is_marked(item)}}
    return root


def _unmarked(schema: Json, root: JsonObject, depth: int) -> JsonObject | None:
    """Return a schema without its marked branches, or None if only null, or nothing, would remain."""
    if not isinstance(schema, dict) or is_marked(schema) or not depth:
        return None
    if not _leads_to_a_mark(schema, root):
        return schema
    if "$ref" in schema:
        inlined = as_object(resolve(as_text(schema["$ref"]), root)) | without(schema, "$ref")
        return _unmarked(inlined, root, depth - 1)
    if "items" in schema:
        items = _unmarked(schema["items"], root, depth - 1)
        return None if items is None else schema | {"items": items}
    for keyword in _UNIONS:
        branches = [_unmarked(branch, root, depth - 1) for branch in as_list(schema.get(keyword))]
        kept = [branch for branch in branches if branch is not None]
        if any(branch.get("type") != "null" for branch in kept):
            return schema | {keyword: kept}
    return None


def _leads_to_a_mark(schema: JsonObject, root: JsonObject) -> bool:
    forms = variants(schema, root, _MAX_VARIANTS)
    return any(map(is_marked, forms + item_variants(forms, root, _MAX_VARIANTS)))
