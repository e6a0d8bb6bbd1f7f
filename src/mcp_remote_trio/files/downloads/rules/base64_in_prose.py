"""Base64 that follows a sentence, as in "Contents of a.pdf (base64): JVBER..."."""

import re
from collections.abc import Iterator, Set

from ....blobs.text import length_of
from ....tools.rules import ToolRules
from ..base64_runs import ALL_BASE64, ALPHABET, run_at, speaks_of_a_cut
from ..candidates import Base64Hint, EmbeddedFile, InField
from ..names import info_from_prose
from ..survey import Survey
from ..tool_result import Field, ToolCall, ToolResult
from .rule import NO_LOOSENING, Loosening

# No longer than the placeholder of a run that is on disk.
_SHORTEST_RUN = 40
_RUN_START = re.compile(rf"(?<=[\s:`]){ALPHABET}{{{_SHORTEST_RUN}}}")
# How far back to look for the word "base64", and for a file's name.
_HEADING_CHARACTERS = 200
_NAME_CHARACTERS = 1000
# Below this, base64 that prose only calls so may be a key or a digest.
_SHORTEST_STATED = 1024


def find(result: ToolResult) -> Iterator[EmbeddedFile]:
    for field in result.fields:
        if field.path or result.call.purpose.wants_base64:
            continue
        # The other two forms are for `data_uris` and `base64_fields`.
        if ";base64," not in field.masked and not ALL_BASE64.fullmatch(field.masked):
            yield from _in_prose(field, only_at_the_end=result.call.purpose.shows_source)


def may_find(survey: Survey, call: ToolCall) -> bool:
    return survey.is_text and survey.has_base64_after_a_space(_SHORTEST_RUN)


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    return NO_LOOSENING


def _in_prose(field: Field, only_at_the_end: bool) -> Iterator[EmbeddedFile]:
    """In a file's own text, only what a heading introduces and nothing follows can be the tool's doing."""
    prose = field.masked
    end_of_text = len(prose.rstrip().removesuffix("```").rstrip())
    position = 0
    while opening := _RUN_START.search(prose, position):
        start = opening.start()
        before = prose[max(position, start - _NAME_CHARACTERS) : start]
        run = run_at(prose, start)
        position = run.end
        heading = before[-_HEADING_CHARACTERS:].lower()
        says_base64 = "base64" in heading
        is_last = position >= end_of_text
        if run.is_broken_up or "-----begin" in heading or (only_at_the_end and not (says_base64 and is_last)):
            continue
        text, info = field.text(start, position), info_from_prose(before)
        hint = Base64Hint.VAGUE
        if says_base64 and info.name:
            hint = Base64Hint.DESCRIBED
        if says_base64 and length_of(text) >= _SHORTEST_STATED:
            hint = Base64Hint.LIKELY
        may_be_cut = run.may_be_cut or speaks_of_a_cut(heading)
        yield EmbeddedFile(InField(field, start, position), text, info, hint, may_be_cut=may_be_cut)
