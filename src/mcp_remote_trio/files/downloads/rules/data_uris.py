"""Base64 `data:` URIs, as a whole value or inside a document."""

import re
from collections.abc import Iterator, Set
from urllib.parse import unquote

import attrs

from ....blobs.decoding import decode_base64
from ....blobs.text import length_of
from ....text import vocabulary
from ....tools.rules import ToolRules
from ...restore import stands_in_prose
from ...saved_files import TakenUri
from ..base64_runs import ALL_BASE64, run_at
from ..candidates import Base64Hint, EmbeddedFile, FileInfo, InField
from ..keys import SiblingCache, base64_hint
from ..survey import Survey
from ..tool_result import Field, ToolCall, ToolResult
from .rule import NO_LOOSENING, Loosening

# A shorter one costs the model little, and is more use where it stands than as a path.
INLINE_CHARACTERS = 1024

_HEAD = re.compile(
    r"data:(?P<type>[\w.+-]{1,100}/[\w.+-]{1,100})?(?P<parameters>(?:; ?[\w.+-]{1,50}=[^;,\n]{0,300}){0,5});base64,",
    re.ASCII,
)
_NAME_PARAMETER = re.compile(r"; ?(?:file)?name=([^;]+)")
# The base64 goes on with an escape. Go's HTML templates write "+" as "&#43;".
_NOT_AN_END = re.compile(r"[%\\]|&(#(43|47|10|13)|#x(2b|2f|0?a|0?d)|plus|sol);", re.I)
_SOURCE_KEYS = vocabulary("patch diff source code")


def find(result: ToolResult) -> Iterator[EmbeddedFile]:
    siblings = SiblingCache()
    for field in result.fields:
        if ";base64," not in field.masked:
            continue
        beside = siblings.of(field.siblings)
        name = beside.info(field.name).name
        head = _HEAD.match(field.masked)
        if head and ALL_BASE64.fullmatch(field.masked, head.end()) and _ends_with_its_base64(field, head):
            part = beside.part_under(field.name, length_of(field.text(head.end())), result.call.arguments.get("offset"))
            yield from _whole_value(field, head, name, part)
        elif not _is_source(result, field, name):
            yield from _inside_text(field)


def may_find(survey: Survey, call: ToolCall) -> bool:
    return survey.mentions(";base64,")


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    """One may be under any key, so `output_schema` frees whatever is described as a URI or as bytes."""
    return NO_LOOSENING


def _ends_with_its_base64(field: Field, head: re.Match[str]) -> bool:
    """As against one that is followed by a word on a line of its own."""
    return "\n" not in field.masked or decode_base64(field.text(head.end())) is not None


def _whole_value(field: Field, head: re.Match[str], name: str | None, part: str | None) -> Iterator[EmbeddedFile]:
    found = attrs.evolve(_candidate(field, head, len(field.masked), name), part=part)
    is_icon = length_of(found.text) < INLINE_CHARACTERS and (head["type"] or "").startswith("image/")
    is_named_file = "." in (found.info.name or "")
    if found.text and (is_named_file or not is_icon):
        yield found


def _inside_text(field: Field) -> Iterator[EmbeddedFile]:
    position = 0
    while head := _HEAD.search(field.masked, position):
        run = run_at(field.masked, head.end())
        position = run.end
        found = _candidate(field, head, position, None)
        has_ended = not run.is_broken_up and not _NOT_AN_END.match(field.masked, position)
        if has_ended and length_of(found.text) >= INLINE_CHARACTERS:
            yield attrs.evolve(found, may_be_cut=run.may_be_cut)


def _is_source(result: ToolResult, field: Field, name: str | None) -> bool:
    """A file's own text or a diff is left whole: the model may edit it by line or by exact match."""
    is_a_files_content = base64_hint(field.name) > Base64Hint.NO and "." in (name or "")
    return result.call.purpose.shows_source or field.name in _SOURCE_KEYS or is_a_files_content


def _candidate(field: Field, head: re.Match[str], end: int, name: str | None) -> EmbeddedFile:
    named = _NAME_PARAMETER.search(head["parameters"])
    info = FileInfo(unquote(named[1]) if named else name, head["type"])
    uri = TakenUri(head[0], stands_in_prose(field.masked, head.start(), end))
    return EmbeddedFile(InField(field, head.start(), end), field.text(head.end(), end), info, data_uri=uri)
