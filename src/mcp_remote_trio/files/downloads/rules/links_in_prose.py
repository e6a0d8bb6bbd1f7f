"""A file's URL alone or in a short message, from a tool that makes or fetches one."""

import re
from collections.abc import Iterator, Set

from ....net.urls import Url
from ....tools.rules import ToolRules
from ..candidates import FileInfo, LinkedFile
from ..names import info_from_prose, url_names_a_file
from ..survey import Survey
from ..tool_result import Field, ToolCall, ToolResult
from .rule import NO_LOOSENING, Loosening

# Longer text, or text with more links, is a document, and its links are not the tool's answer.
_MAX_CHARACTERS = 2000
_MAX_LINKS = 8
_LABEL_CHARACTERS = 80
# That of a lone surrogate's escape.
_MOST_BYTES_A_CHARACTER = 6

_URL = re.compile(r"https?://[^\s<>\"'`\])]+")
_SAYS_DOWNLOAD_LINK = re.compile(r"download(ing)? (url|link|it|here|from|at)|(file|signed) url|\[download", re.I)
_SAYS_FILE = re.compile(r"download|saved|exported|available|\b(file|image|audio|video|pdf|chart)\b", re.I)
_SAYS_ANOTHER_ERRAND = re.compile(
    r"authori[sz]|authenticat|sign[ -]?in|log[ -]?in|consent|upload|docs\b|document", re.I
)


def find(result: ToolResult) -> Iterator[LinkedFile]:
    call, purpose = result.call, result.call.purpose
    is_for_something_else = purpose.lists or purpose.acts or purpose.asks_for_metadata or purpose.scrapes
    if is_for_something_else or purpose.makes_a_link or purpose.makes_text or call.facts.returns_url:
        return
    # Gradio gives a picture, and then its URL.
    if any(block.get("type") in ("image", "audio") for block in result.blocks):
        return
    for field in result.fields:
        if not field.path and "://" in field.masked and len(field.masked) <= _MAX_CHARACTERS:
            yield from _in_message(call, field)


def may_find(survey: Survey, call: ToolCall) -> bool:
    is_short = len(survey.source) <= _MAX_CHARACTERS * _MOST_BYTES_A_CHARACTER
    return survey.is_text and is_short and survey.mentions("http")


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    return NO_LOOSENING


def _in_message(call: ToolCall, field: Field) -> Iterator[LinkedFile]:
    message = field.masked
    matches = list(_URL.finditer(message))
    if len(matches) > _MAX_LINKS:
        return
    for match in matches:
        url = match[0].rstrip(".,;:!?*")
        # Its own line, or the one before if it stands alone.
        label = message[: match.start()].rstrip()[-_LABEL_CHARACTERS:].rpartition("\n")[2]
        is_alone = message.strip() == match[0]
        is_file = _is_file_when_alone(call, url) if is_alone else _is_file_in_prose(call, url, label)
        if is_file:
            stated = info_from_prose(message) if len(matches) == 1 else FileInfo()
            # The server's own name for it is better than a word that only looks like one.
            yield LinkedFile(url, FileInfo() if stated.is_name_borrowed else stated, field)


def _is_file_when_alone(call: ToolCall, url: str) -> bool:
    if call.purpose.produces:
        return True
    # A Gradio tool has its function's name, which may be anything, and serves its files itself.
    is_wanted = _is_on_gateway(call, url) or (call.purpose.is_for_a_file and not call.purpose.shows_source)
    return is_wanted and url_names_a_file(url)


def _is_file_in_prose(call: ToolCall, url: str, label: str) -> bool:
    purpose = call.purpose
    if not purpose.is_for_a_file:
        return False
    if _SAYS_DOWNLOAD_LINK.search(label):
        return True
    if _SAYS_ANOTHER_ERRAND.search(label) or not purpose.produces or (purpose.shows_source and not purpose.downloads):
        return False
    return url_names_a_file(url) or bool(_SAYS_FILE.search(label))


def _is_on_gateway(call: ToolCall, url: str) -> bool:
    try:
        return call.gateway.keep_secure(Url.parse(url)).origin == call.gateway.origin
    except ValueError:
        return False
