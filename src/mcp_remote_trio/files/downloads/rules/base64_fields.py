"""Strings that are all base64, judged by their key and its siblings."""

import re
from collections.abc import Iterator, Set

from ....blobs.text import length_of
from ....tools.rules import ToolRules, is_at
from ... import media
from ..base64_runs import ALL_BASE64
from ..candidates import Base64Hint, EmbeddedFile, FileInfo, InField
from ..keys import SiblingCache, SiblingFields, base64_hint, is_secret_key, is_size_or_encoding
from ..survey import Survey
from ..tool_result import SHORTEST_UNAIDED, Field, ToolCall, ToolResult
from .rule import Loosening

# The most base64 that a model can be meant to read or pass on as it is.
_LONGEST_WANTED = 16 * 1024
# Each costs passes over the document, and a map that is keyed by paths has thousands.
_MOST_KEYS_SURVEYED = 12
_BASE64_ENCODINGS = ("base64", "base64url", "b64")
# A file whose own text is often base64.
_HOLDS_BASE64 = re.compile(r"\.(b64|base64|key|pem|crt|pub|sig|token|secret)\Z|secret|token|password", re.I)


def find(result: ToolResult) -> Iterator[EmbeddedFile]:
    call, siblings = result.call, SiblingCache()
    for field in result.fields:
        hint = base64_hint(field.name)
        if call.facts.returns_bytes and is_at(field.path, call.facts.returns_bytes):
            hint = Base64Hint.CERTAIN
        if hint is Base64Hint.NO or not ALL_BASE64.fullmatch(field.masked):
            continue
        if len(field.siblings) < 2 and len(field.masked) < SHORTEST_UNAIDED and hint is not Base64Hint.CERTAIN:
            continue
        found = _candidate(call, field, hint, siblings.of(field.siblings))
        if found is not None:
            yield found


def may_find(survey: Survey, call: ToolCall) -> bool:
    if call.facts.returns_bytes or (survey.is_text and survey.is_all_base64):
        return True
    hints = {key: hint for key in survey.keys if (hint := base64_hint(key)) is not Base64Hint.NO}
    if len(hints) > _MOST_KEYS_SURVEYED:
        return True
    has_aid = any(map(is_size_or_encoding, survey.keys))
    for key, hint in hints.items():
        shortest = SHORTEST_UNAIDED if hint is Base64Hint.VAGUE and not has_aid else 0
        if survey.has_base64_under(key, shortest):
            return True
    # A list's items go by the nearest key, and have no siblings to aid them.
    has_hinted_list = survey.is_list or any(map(survey.has_list_under, hints))
    return has_hinted_list and survey.has_base64_in_a_list(SHORTEST_UNAIDED)


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    return Loosening(path_properties=frozenset(name for name in property_names if base64_hint(name) > Base64Hint.NO))


def _candidate(call: ToolCall, field: Field, hint: Base64Hint, beside: SiblingFields) -> EmbeddedFile | None:
    text, sizes = field.text(), beside.sizes
    encoding = beside.encoding_of(field.name)
    if encoding and encoding not in _BASE64_ENCODINGS:
        return None
    if not text and not (0 in sizes and (encoding or hint is Base64Hint.CERTAIN)):
        return None
    if hint is not Base64Hint.CERTAIN and call.purpose.wants_base64 and length_of(text) < _LONGEST_WANTED:
        return None

    info = beside.info(field.name)
    if encoding:
        hint = max(hint, Base64Hint.DECLARED)
    elif hint is Base64Hint.VAGUE and _describes_a_file(info) and not is_secret_key(field.name):
        hint = Base64Hint.DESCRIBED
    if hint <= Base64Hint.DESCRIBED and length_of(text) < SHORTEST_UNAIDED and not sizes:
        return None
    part = beside.part_under(field.name, length_of(text), call.arguments.get("offset"))
    return EmbeddedFile(InField(field, 0, len(field.masked)), text, info, hint, sizes, part)


def _describes_a_file(info: FileInfo) -> bool:
    if _HOLDS_BASE64.search(info.name or ""):
        return False
    return media.stated_type(info.name, info.media_type) is not None or info.media_type == media.UNKNOWN
