"""`resource_link` blocks that show some sign of being a file."""

from collections.abc import Iterator, Set

from ....protocol.messages import JsonObject, as_text
from ....tools.rules import ToolRules
from ... import media
from ..candidates import FileInfo, LinkedFile, ResourceFile
from ..keys import whole_number
from ..names import info_from_uri, url_names_a_file
from ..survey import Survey
from ..tool_result import ToolCall, ToolResult
from .link_keys import is_web_address
from .rule import NO_LOOSENING, Loosening


def find(result: ToolResult) -> Iterator[LinkedFile | ResourceFile]:
    purpose = result.call.purpose
    links = [block for block in result.blocks if block.get("type") == "resource_link"]
    if purpose.lists or purpose.acts or purpose.asks_for_metadata:
        return
    for link in links:
        uri = as_text(link.get("uri"))
        info = _info_of(link)
        if not _shows_a_file(uri, info, link):
            continue
        if is_web_address(uri):
            yield LinkedFile(uri, info, size=whole_number(link.get("size")))
        elif len(links) == 1 or purpose.is_for_a_file:  # Otherwise it is a menu of things to read.
            yield ResourceFile(uri, info)


def may_find(survey: Survey, call: ToolCall) -> bool:
    return False  # It looks into no document.


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    return NO_LOOSENING


def _info_of(link: JsonObject) -> FileInfo:
    name = as_text(link.get("name"))
    media_type = as_text(link.get("mimeType")) or None
    from_uri = info_from_uri(as_text(link.get("uri")), media_type)
    # The specification's `name` is often a title.
    if name and (media.stated_type(name, None) or not media.stated_type(from_uri.name, None)):
        return FileInfo(name, media_type)
    return from_uri


def _shows_a_file(uri: str, info: FileInfo, link: JsonObject) -> bool:
    if not uri or uri.startswith(("ui://", "data:")):
        return False
    stated_type = media.stated_type(info.name, info.media_type)
    if stated_type is not None:
        return not media.is_page_type(stated_type)
    return info.media_type == media.UNKNOWN or "size" in link or url_names_a_file(uri)
