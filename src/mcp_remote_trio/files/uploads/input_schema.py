"""Rewrites a tool's listing entry so that the model is offered paths for its file parameters. No I/O.

For example, `content_base64` is shown as `content_path`. The gateway's entry is never modified: calls are planned
against it, and `plan` maps each path parameter back to the original.
"""

import re

from ...common.text import regex
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text, without
from ...protocol.schemas import description_of, resolve, rewrite, variants
from ...tools.rules import Form
from .parameters import FileParameter, FileParameters, Offer
from .properties import MAX_VARIANTS
from .schema_marks import without_marked_definitions

_PATH = "an absolute path on the user's computer (or one from ~ or the workspace, or a file:// URI)"
_SENT_AS = {
    Form.TEXT: "text",
    Form.BASE64: "base64",
    Form.DATA_URI: "a data: URI",
    Form.HOSTED_URL: "a hosted URL",
    Form.FILE_INPUT: "a file",
}
# Gradio's descriptions send the model to a helper that only its own local server has.
_SAYS_HOW_TO_SEND = regex(r"base[ -]?64|\bb64\b|\bdata\W{1,3}ur[il]|upload_file_to_gradio", re.I)


def with_paths(tool: JsonObject, parameters: FileParameters) -> JsonObject:
    """Return the tool with a path offered for each file parameter, or the same object if there is none to offer."""
    offered = parameters.offered
    if not offered:
        return tool
    shown = tool | {"inputSchema": _shown_schema(parameters.root, offered)}
    return _with_true_description(shown, [item for item in offered if item.usage.offer is not Offer.IN_PLACE])


def _shown_schema(root: JsonObject, offered: list[FileParameter]) -> JsonObject:
    """Return the input schema with each offer made, either as a new property or as a sentence in a description."""
    # These are keyed by `id()`, which works because `rewrite` passes each original subschema to `change`.
    with_property: dict[int, list[FileParameter]] = {}
    with_sentence: dict[int, list[FileParameter]] = {}
    for parameter in offered:
        if parameter.holder is not None and parameter.usage.offer is not Offer.IN_PLACE:
            with_property.setdefault(id(parameter.holder), []).append(parameter)
        elif parameter.described_in is not None:
            with_sentence.setdefault(id(parameter.described_in.holder), []).append(parameter)

    def change(original: JsonObject, node: JsonObject) -> JsonObject:
        for parameter in with_sentence.get(id(original), ()):
            node = _with_offer_in_prose(node, parameter)
        for parameter in with_property.get(id(original), ()):
            node = _with_path_property(node, parameter, root)
        return node

    shown = as_object(rewrite(root, change))
    changed = [parameter for parameters in with_property.values() for parameter in parameters]
    if any(parameter.usage.form is Form.FILE_INPUT for parameter in changed):
        shown = without_marked_definitions(shown)
    return _with_references_mended(shown, root, changed) if changed else shown


def _with_path_property(holder: JsonObject, parameter: FileParameter, root: JsonObject) -> JsonObject:
    """Return an object schema with a path property in place of, or just after, the file parameter."""
    declared = as_object(holder.get("properties"))
    forms = variants(declared.get(parameter.name), root, MAX_VARIANTS)
    is_required = parameter.name in as_list(holder.get("required"))
    path_property = {parameter.path_name: _path_schema(parameter, forms, is_required)}

    properties: JsonObject = {}
    for name, schema in declared.items():
        if name != parameter.name:
            properties[name] = schema
            continue
        if parameter.usage.offer is Offer.BESIDE:
            properties[name] = parameter.usage.mark.remainder if parameter.usage.mark else schema
        properties |= path_property
    changed = holder | {"properties": properties | path_property}
    if not declared:  # Some clients assume that the listed properties are the only ones allowed.
        changed.setdefault("additionalProperties", True)
    if "required" in holder:
        changed["required"] = _still_required(as_list(holder["required"]), parameter)
    return changed


def _still_required(names: list[Json], parameter: FileParameter) -> list[Json]:
    """Return a `required` list without the parameters that the model may leave out when it gives a path."""
    if parameter.usage.offer is Offer.INSTEAD or parameter.usage.form is Form.UPLOAD_URL:
        optional = parameter.siblings.always_filled
    else:  # To require one of the two would take a union, which clients reject at the top level.
        optional = [parameter.name, *filter(None, [parameter.siblings.label]), *parameter.siblings.measures]
    return [name for name in names if name not in optional]


def _path_schema(parameter: FileParameter, forms: list[JsonObject], is_required: bool) -> JsonObject:
    """Return the schema of a path property, with its description for the model.

    `forms` are the schema variants of the original parameter, and `is_required` says whether that was required.
    """
    schema: JsonObject = {"type": "string"}
    if parameter.is_list:
        schema = {"type": "array", "items": schema}
    if any(_admits_null(form) for form in forms):
        schema = {"anyOf": [schema, {"type": "null"}]}

    what = "The files to send, each as" if parameter.is_list else "The file to send, as"
    sentences = [f"{what} {_PATH}, or a data: URI of content that you wrote."]
    if parameter.usage.mark is not None:
        sentences += parameter.usage.mark.limits
    if parameter.usage.form is Form.UPLOAD_URL:
        sentences.append("It is then uploaded for you to the URL that this call returns.")
        if filled := parameter.siblings.always_filled:
            sentences.append(f"You may then leave out {_listed(filled)}.")
    elif parameter.usage.offer is Offer.INSTEAD:
        sentences.append(f"Give only the path, never a file's contents: it is read and sent as `{parameter.name}`.")
        if filled := parameter.siblings.always_filled:
            sentences.append(f"You may then leave out {_listed(filled)}.")
        if original := description_of(forms):
            sentences.append(f'The tool describes that as: "{original}"')
    else:
        sentences.append(f"It takes the place of `{parameter.name}`, and is sent as {_SENT_AS[parameter.usage.form]}.")
        if parameter.usage.switch:
            sentences.append(f"That also sets {_listed(list(parameter.usage.switch))}.")
        if measures := parameter.siblings.measures:
            sentences.append(f"You may then leave out {_listed(measures)}.")
        if is_required:
            sentences.append("One of the two is required.")
    return schema | {"description": " ".join(sentences)}


def _admits_null(schema: JsonObject) -> bool:
    return schema.get("type") == "null" or "null" in as_list(schema.get("type"))


def _listed(names: list[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)


def _with_offer_in_prose(holder: JsonObject, parameter: FileParameter) -> JsonObject:
    """Return an object schema in which a property's description ends with a sentence that offers a path."""
    assert parameter.described_in is not None
    name = parameter.described_in.name
    schema = as_object(holder["properties"][name])
    description = as_text(schema.get("description")).rstrip()
    if parameter.usage.offer is not Offer.IN_PLACE:
        offer = f"To send a local file as `{parameter.name}`, give `{parameter.path_name}` in its place: {_PATH}."
    elif parameter.usage.form is Form.HOSTED_URL:
        offer = f"Here `{parameter.name}` may also be a local file: give {_PATH}, and it is hosted for the tool."
    elif "file://" in description:  # Arcade's newer tools offer it themselves.
        return holder
    else:
        offer = f"To attach a local file, set `{parameter.name}` to {_PATH}."
    stop = "." if description[-1:].isalnum() else ""
    described = schema | {"description": f"{description}{stop} {offer}".lstrip()}
    return holder | {"properties": holder["properties"] | {name: described}}


def _with_references_mended(shown: JsonObject, root: JsonObject, changed: list[FileParameter]) -> JsonObject:
    """Return the rewritten schema with its references to the changed properties repaired.

    A `$ref` whose target was removed is inlined from the original, `root`. In `required` and `dependentRequired`, a
    replaced property takes its path's name, and a property that has become optional is dropped, unless that same
    subschema declares it.
    """
    renamed = {item.name: item.path_name for item in changed if item.usage.offer is Offer.INSTEAD}
    optional = {item.name for item in changed if item.usage.offer is Offer.BESIDE}

    def mend(_: JsonObject, node: JsonObject) -> JsonObject:
        if node.keys().isdisjoint(("$ref", "required", "dependentRequired", "oneOf")):
            return node
        reference = as_text(node.get("$ref"))
        if reference and resolve(reference, shown) is None and (target := resolve(reference, root)):
            node = as_object(target) | without(node, "$ref")
        own = as_object(node.get("properties"))

        def current(name: Json) -> str:
            return as_text(name) if as_text(name) in own else renamed.get(as_text(name), as_text(name))

        def still_needed(names: Json) -> list[str]:
            return [name for name in map(current, as_list(names)) if name in own or name not in optional]

        if "required" in node:
            required = still_needed(node["required"])
            node = node | {"required": required}
        if needs := as_object(node.get("dependentRequired")):
            node = node | {"dependentRequired": {current(name): still_needed(rest) for name, rest in needs.items()}}
        # With fewer required properties, an input may match several branches, which `oneOf` would reject.
        if "oneOf" in node and "anyOf" not in node and optional:
            node = without(node, "oneOf") | {"anyOf": node["oneOf"]}
        return node

    return as_object(rewrite(shown, mend))


def _with_true_description(tool: JsonObject, added: list[FileParameter]) -> JsonObject:
    """Return the tool with a note about the path parameters, if its description would otherwise mislead.

    The description may tell the model to encode or upload the file itself, or name a parameter that is hidden.
    """
    description = as_text(tool.get("description"))
    for item in added:
        if item.usage.form is Form.UPLOAD_URL:
            note = (
                f"Here, give a file's path as `{item.path_name}`, and it is uploaded for you. Do not send it yourself."
            )
            return tool | {"description": f"{description.rstrip()}\n\n{note}".lstrip()}
    replaced = [item.name for item in added if item.usage.offer is Offer.INSTEAD]
    if not added or not (_SAYS_HOW_TO_SEND.search(description) or any(name in description for name in replaced)):
        return tool
    swaps = dict.fromkeys(f"`{item.path_name}` in place of `{item.name}`" for item in added)
    note = f"Here, to send a file on the user's computer, do not encode it: give its path as {', or '.join(swaps)}."
    return tool | {"description": f"{description.rstrip()}\n\n{note}"}
