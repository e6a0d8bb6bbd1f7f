"""Files in the protocol's own content blocks: images, audio and embedded resources."""

from collections.abc import Iterator, Set

from ....blobs.text import Text, length_of
from ....protocol.messages import JsonObject, as_object, as_text
from ....tools.rules import ToolRules
from ... import media
from ..candidates import Base64Hint, EmbeddedFile, FileInfo, InBlock
from ..names import info_from_uri
from ..survey import Survey
from ..tool_result import ToolCall, ToolResult
from .rule import NO_LOOSENING, Loosening

# Clients show smaller images and audio themselves. Claude Desktop refuses a result of over 1 MB.
NATIVE_MEDIA_CHARACTERS = 1_000_000


def find(result: ToolResult) -> Iterator[EmbeddedFile]:
    for index, block in enumerate(result.blocks):
        kind = block.get("type")
        if kind == "resource":
            yield from in_resource(index, as_object(block.get("resource")))
        elif kind != "text":
            yield from _in_media_block(index, block, result.call)


def may_find(survey: Survey, call: ToolCall) -> bool:
    return False  # It looks into no document.


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    return NO_LOOSENING


def _in_media_block(index: int, block: JsonObject, call: ToolCall) -> Iterator[EmbeddedFile]:
    """Also a block of a type that the protocol lacks, such as `blob`, for which a client rejects the result."""
    data = block.get("data") or block.get("blob")
    if not isinstance(data, Text):
        return
    media_type = as_text(block.get("mimeType")) or None
    kind = block.get("type")
    is_picture = kind == "image" and (media_type is None or media.is_viewable(media_type))
    is_shown = (is_picture or kind == "audio") and not call.is_for_a_person
    if not is_shown or length_of(data) > NATIVE_MEDIA_CHARACTERS:
        name = as_text(block.get("name") or block.get("filename")) or None
        yield EmbeddedFile(InBlock(index, is_picture=kind == "image"), data, FileInfo(name, media_type))


def in_resource(index: int, resource: JsonObject) -> Iterator[EmbeddedFile]:
    uri = resource.get("uri")
    if as_text(uri).startswith("ui://"):  # An MCP App, which the client renders.
        return
    media_type = as_text(resource.get("mimeType")) or None
    info = info_from_uri(as_text(uri), media_type)
    # Some servers fill in both, and leave one empty.
    if isinstance(resource.get("blob"), Text) and (resource["blob"] or not resource.get("text")):
        yield EmbeddedFile(InBlock(index, is_picture=media.is_viewable(media_type)), resource["blob"], info)
    elif isinstance(resource.get("text"), Text) and not media.is_text_type(media_type):
        # Microsoft's Azure DevOps server puts base64 where text belongs.
        hint = Base64Hint.DESCRIBED if media_type else Base64Hint.VAGUE
        yield EmbeddedFile(InBlock(index), resource["text"], info, hint)
