"""A tool's result, laid out for the rules: its blocks, its documents and the strings in them.

A result usually holds its payload twice, as JSON in a text block and as `structuredContent`. Each
copy is a `Document`.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import attrs

from ...blobs.codec import dumps, loads
from ...blobs.text import SpanPlaceholders, Text, start_of
from ...errors import MessageError
from ...net.urls import Url
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text
from ...tools.rules import ANY, JsonPath, ToolRules
from .base64_runs import with_prose_in_memory
from .purpose import Purpose

_JSON_START = re.compile(r"\s*[\[{]")
_JSON_FILE = re.compile(r"[^/\\]+\.(\w*json\w*|ipynb|gltf|excalidraw|har|map|webmanifest)\Z", re.I)
_LONGEST_NAME = 300
# No real file with magic bytes is shorter in base64.
SHORTEST_UNAIDED = 16
_NO_SPANS = SpanPlaceholders()


@attrs.define
class ToolCall:
    name: str
    arguments: JsonObject
    purpose: Purpose
    facts: ToolRules
    gateway: Url
    # Whether we sent a local file with it.
    has_upload: bool = False
    # A terminal shows no picture and plays no sound, so there even small ones are saved.
    is_for_a_person: bool = False


@attrs.define(eq=False)
class Document:
    """One copy of the payload. It is `holder[key]`, or the JSON that that string spells out."""

    holder: JsonObject
    key: str
    value: Json
    is_structured: bool
    is_spelled_out: bool

    def write_back(self) -> None:
        """After `value` has been changed in place."""
        if self.is_spelled_out:
            is_indented = "\n" in start_of(self.holder[self.key])[:3]
            self.holder[self.key] = dumps(self.value, indent=2 if is_indented else None)


@attrs.define(eq=False)
class Field:
    """One string of a document, which is `holder[key]`."""

    document: Document
    holder: Any
    key: str | int
    # From the top of its document, with ANY for each list item. Empty if it is the whole document.
    path: JsonPath
    # The nearest object around it: its holder, or the one that holds its list.
    owner: JsonObject
    # The string, with a short placeholder for each part that is on disk.
    masked: str
    placeholders: SpanPlaceholders

    @property
    def name(self) -> str:
        """The nearest key."""
        for step in reversed(self.path):
            if step != ANY:
                return step
        return "result"

    @property
    def siblings(self) -> JsonObject:
        """The object that it is a value of. A list's items have no siblings."""
        return self.owner if self.holder is self.owner else {}

    def text(self, start: int = 0, end: int | None = None) -> Text:
        return self.placeholders.unmask(self.masked[start:end])


@attrs.define
class ToolResult:
    call: ToolCall
    raw: JsonObject
    blocks: list[JsonObject]
    documents: list[Document]
    fields: list[Field]

    @property
    def is_error(self) -> bool:
        return bool(self.raw.get("isError"))


def lay_out(call: ToolCall, result: JsonObject) -> ToolResult:
    blocks = [as_object(block) for block in as_list(result.get("content"))]
    documents = []
    if not call.facts.returns_text:
        documents = [document for document in documents_of(result) if not _is_a_files_own_text(call, result, document)]
    fields: list[Field] = []
    for document in documents:
        if isinstance(document.value, (dict, list)):
            # Where a rule names the place, even a few characters are a file.
            fields += _fields_in(document, document.value, (), {}, takes_all=bool(call.facts.returns_bytes))
        elif isinstance(document.value, Text):
            fields.append(_field(document, document.holder, document.key, (), {}))
    return ToolResult(call, result, blocks, documents, fields)


def documents_of(result: JsonObject) -> list[Document]:
    """The text blocks' first, and the structured one last."""
    documents = []
    for block in as_list(result.get("content")):
        if isinstance(block, dict) and block.get("type") == "text" and "text" in block:
            documents.append(_document(block, "text", is_structured=False))
    structured = result.get("structuredContent")
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        # That is how the Python SDK, FastMCP and Arcade wrap a list or a string.
        documents.append(_document(structured, "result", is_structured=True))
    elif structured is not None:
        documents.append(_document(result, "structuredContent", is_structured=True))
    return documents


def payload_of(result: JsonObject) -> JsonObject:
    """The object that the tool returned, from whichever copy is cheapest to read."""
    structured = as_object(result.get("structuredContent"))
    if structured and structured.keys() != {"result"}:
        return structured
    documents = documents_of(result)
    structured_first = sorted(documents, key=lambda document: not document.is_structured)
    return next((document.value for document in structured_first if isinstance(document.value, dict)), {})


def _document(holder: JsonObject, key: str, is_structured: bool) -> Document:
    value = holder[key]
    if isinstance(value, Text) and _JSON_START.match(start_of(value)):
        with contextlib.suppress(MessageError):
            return Document(holder, key, loads(value), is_structured, is_spelled_out=True)
    return Document(holder, key, value, is_structured, is_spelled_out=False)


def _fields_in(document: Document, holder: Any, path: JsonPath, owner: JsonObject, takes_all: bool) -> Iterator[Field]:
    is_object = isinstance(holder, dict)
    if is_object:
        owner = holder
    has_siblings = is_object and len(holder) > 1
    for key, value in holder.items() if is_object else enumerate(holder):
        step = key if isinstance(key, str) else ANY
        if isinstance(value, (dict, list)):
            yield from _fields_in(document, value, (*path, step), owner, takes_all)
        elif isinstance(value, Text) and (takes_all or _may_matter(value, has_siblings)):
            yield _field(document, holder, key, (*path, step), owner)


def _may_matter(value: Text, has_siblings: bool) -> bool:
    """A quick test that spares the rules all strings but links, `data:` URIs, and what may be base64."""
    if not isinstance(value, str) or value.startswith("http") or ";base64," in value:
        return True
    return " " not in value and (has_siblings or len(value) >= SHORTEST_UNAIDED)


def _field(document: Document, holder: Any, key: str | int, path: JsonPath, owner: JsonObject) -> Field:
    value = holder[key]
    if isinstance(value, str):
        return Field(document, holder, key, path, owner, value, _NO_SPANS)
    placeholders = SpanPlaceholders()
    masked = placeholders.mask(with_prose_in_memory(value, is_spelled_out=document.is_spelled_out))
    return Field(document, holder, key, path, owner, masked, placeholders)


def _is_a_files_own_text(call: ToolCall, result: JsonObject, document: Document) -> bool:
    """The call asked for a JSON file, and this is neither a record about it nor the structured copy."""
    if not document.is_spelled_out or not call.purpose.shows_source:
        return False
    matches = (_JSON_FILE.search(as_text(value)[-_LONGEST_NAME:]) for value in call.arguments.values())
    asked_for = next((match[0] for match in matches if match), None)
    if asked_for is None:
        return False
    members = as_object(document.value)
    structured = result.get("structuredContent")
    is_copy = isinstance(structured, dict) and members.keys() == structured.keys()
    is_record = any(as_text(value).endswith(asked_for) for value in members.values())
    return not is_copy and not is_record
