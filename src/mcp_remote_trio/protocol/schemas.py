"""Walks and rewrites JSON Schemas. Only local `$ref`s are followed, and nothing is ever fetched.

The *variants* (or *forms*) of a schema are all the schemas that describe the same value: itself, and whatever it
reaches through `$ref`, `anyOf`, `oneOf` and `allOf`. Several functions here take such a list.

Schemas come from the gateway, so they may be malformed or recursive. Whatever is not an object is skipped.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from .messages import Json, JsonObject, as_list, as_object, as_text

_COMBINERS = ("anyOf", "oneOf", "allOf")
# Keywords whose value maps names to subschemas.
_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
# Keywords whose value is a subschema or a list of them.
_NESTED = frozenset(
    {*_COMBINERS, "items", "prefixItems", "contains", "not", "if", "then", "else", "propertyNames"}
    | {"additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems"}
)
_SUBSCHEMA_KEYWORDS = _MAPS | _NESTED


def children(schema: JsonObject) -> Iterator[tuple[str, str | None, JsonObject]]:
    """Yield `(keyword, name, subschema)` for each direct subschema. Only a map such as `properties` gives a name."""
    for keyword in _SUBSCHEMA_KEYWORDS.intersection(schema):
        value = schema[keyword]
        if keyword in _MAPS:
            named = list[tuple[str | None, Json]](as_object(value).items())
        else:
            named = [(None, item) for item in (value if isinstance(value, list) else [value])]
        for name, child in named:
            if isinstance(child, dict):
                yield keyword, name, child


def descendants(schema: JsonObject) -> list[JsonObject]:
    """Return the schema and every subschema nested in it, without following `$ref`s."""
    found = [schema]
    for node in found:
        found += [child for _, _, child in children(node)]
    return found


def rewrite(schema: Json, change: Callable[[JsonObject, JsonObject], JsonObject]) -> Json:
    """Return the schema with itself and every subschema replaced by `change(original, copy)`, innermost first.

    `copy` is the original with its own subschemas already replaced. Where it has none, `copy` is the original
    itself.
    """
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if _SUBSCHEMA_KEYWORDS.isdisjoint(schema):
        return change(schema, schema)
    copy = dict(schema)
    for keyword in _SUBSCHEMA_KEYWORDS.intersection(schema):
        value = schema[keyword]
        if keyword in _MAPS and isinstance(value, dict):
            copy[keyword] = {name: rewrite(child, change) for name, child in value.items()}
        else:
            copy[keyword] = rewrite(value, change)
    return change(schema, copy)


def variants(schema: Json, root: JsonObject, limit: int = sys.maxsize) -> list[JsonObject]:
    """Return the schema and all that it refers to or combines, up to `limit` schemas.

    `{"anyOf": [A, {"$ref": "#/$defs/B"}]}` gives itself, A, the reference, and B.
    """
    found: dict[int, JsonObject] = {}
    waiting = [schema]
    for node in waiting:
        if len(found) == limit:
            break
        if not isinstance(node, dict) or id(node) in found:
            continue
        found[id(node)] = node
        if "$ref" in node:
            waiting.append(resolve(as_text(node["$ref"]), root))
        for combiner in _COMBINERS:
            if combiner in node:
                waiting += as_list(node[combiner])[:limit]
    return list(found.values())


def reachable(schemas: list[Json], root: JsonObject) -> list[JsonObject]:
    """Return these schemas, and every schema that they contain or refer to at any depth."""
    found: dict[int, JsonObject] = {}
    waiting = list(schemas)
    for node in waiting:
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            waiting += [child for _, _, child in children(node)]
            waiting.append(resolve(as_text(node.get("$ref")), root))
    return list(found.values())


def variants_with_items(schema: Json, root: JsonObject) -> list[JsonObject]:
    """Return the schema's variants and, where one describes an array, the variants of its items."""
    forms = variants(schema, root)
    return forms + item_variants(forms, root)


def item_variants(forms: list[JsonObject], root: JsonObject, limit: int = sys.maxsize) -> list[JsonObject]:
    """Return the variants of the `items` schemas of these variants."""
    return variants({"anyOf": [form["items"] for form in forms if "items" in form]}, root, limit)[1:]


def types_of(schemas: list[JsonObject]) -> set[str]:
    """Return the types that these variants name, apart from "null"."""
    names: set[str] = set()
    for schema in schemas:
        stated = schema.get("type")
        names.update(map(as_text, as_list(stated) or [stated]))
    return names - {"null", ""}


def is_open(schemas: list[JsonObject]) -> bool:
    """Return True if these variants describe an object that is meant to take properties that they do not list.

    `additionalProperties` decides, if present. Without it, unlike in JSON Schema, an object that lists any property
    counts as closed.
    """
    if types_of(schemas) - {"object"}:
        return False
    rules = [schema["additionalProperties"] for schema in schemas if "additionalProperties" in schema]
    if rules:
        return any(rule is not False for rule in rules)
    return not any(schema.get("properties") for schema in schemas)


def description_of(schemas: list[JsonObject]) -> str:
    """Return the descriptions of these variants, joined with spaces."""
    return " ".join(text for schema in schemas if (text := as_text(schema.get("description"))))


def resolve(reference: str, root: JsonObject) -> Json:
    """Return the target of a local `$ref` such as "#/$defs/File", or None if it is missing or not local."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    node: Json = root
    for step in reference.split("/")[1:]:
        node = as_object(node).get(unquote(step).replace("~1", "/").replace("~0", "~"))
    return node


class SchemaCursor:
    """The subschemas that apply at one place in a value, for walking a value and its schema together.

    `SchemaCursor.of(schema).at("files").item()` describes each element of the property `files`.

    Cursors are cached, so a recursive schema has finitely many, and following any value takes linear time.
    """

    def __init__(self, schemas: list[Json], root: JsonObject, cache: dict[frozenset[int], "SchemaCursor"]) -> None:
        self.forms = variants({"anyOf": schemas}, root)[1:]
        self.types = types_of(self.forms)
        self._root = root
        self._cache = cache
        self._steps: dict[str, SchemaCursor] = {}

    @classmethod
    def of(cls, root: JsonObject) -> "SchemaCursor":
        return cls([root], root, {})

    @functools.cached_property
    def properties(self) -> dict[str, list[Json]]:
        """For each property name, the schemas that the variants give it."""
        found: dict[str, list[Json]] = {}
        for form in self.forms:
            for name, schema in as_object(form.get("properties")).items():
                found.setdefault(name, []).append(schema)
        return found

    def at(self, key: str) -> "SchemaCursor":
        """Return the cursor for a property. One that is not listed gets the cursor for `additionalProperties`."""
        if key not in self.properties:
            return self._by_keyword["additionalProperties"]
        if key not in self._steps:
            self._steps[key] = self._cursor_for(self.properties[key])
        return self._steps[key]

    def item(self) -> "SchemaCursor":
        """Return the cursor for an array's elements."""
        return self._by_keyword["items"]

    @functools.cached_property
    def _by_keyword(self) -> dict[str, "SchemaCursor"]:
        return {
            keyword: self._cursor_for([form[keyword] for form in self.forms if keyword in form])
            for keyword in ("items", "additionalProperties")
        }

    def _cursor_for(self, schemas: list[Json]) -> "SchemaCursor":
        key = frozenset(map(id, schemas))
        if key not in self._cache:
            self._cache[key] = SchemaCursor(schemas, self._root, self._cache)
        return self._cache[key]
