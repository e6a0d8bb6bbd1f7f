"""Fetches a file of the gateway's own, with `resources/read`. Nothing local is ever opened for its URI."""

import attrs
import trio

from ...blobs.codec import parse_whole
from ...blobs.decoding import decode_base64
from ...blobs.text import Text
from ...errors import FileError
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text
from .. import media
from .candidates import FileInfo, ResourceFile
from .evidence import is_file
from .pipeline import DownloadSink, Piece
from .rules.blocks import in_resource

READ_SECONDS = 45


async def put_contents(resource: ResourceFile, read_result: Json, sink: DownloadSink) -> FileInfo:
    contents = [as_object(item) for item in as_list(as_object(read_result).get("contents"))]
    if len(contents) != 1:  # A folder lists its children so.
        raise FileError("The resource is not one file.")
    media_type = resource.info.media_type or as_text(contents[0].get("mimeType")) or None
    info = attrs.evolve(resource.info, media_type=media_type)
    piece = await trio.to_thread.run_sync(_piece_of, contents[0] | {"uri": resource.uri, "mimeType": media_type}, info)
    await sink.expect(piece.size)
    await sink.put(piece)
    return info


def _piece_of(contents: JsonObject, info: FileInfo) -> Piece:
    """It is read as it would be inside a tool's result. It blocks."""
    for candidate in in_resource(0, contents):
        decoded = decode_base64(candidate.text)
        if decoded is not None and is_file(candidate, decoded):
            return Piece(0, decoded.size, decoded.blocks())
    if contents.get("blob") or not isinstance(contents.get("text"), Text):
        raise FileError("The resource holds neither text nor base64.")
    data = parse_whole(contents["text"]).encode(errors="replace")
    # Text for a binary format is an error's, or the words taken from the file, or its bytes spoilt by decoding.
    if media.is_binary_type(media.stated_type(info.name, info.media_type)):
        if not (data.isascii() and media.sniff(data)):
            raise FileError("The resource holds text, and not the file.")
    return Piece(0, len(data), [data])
