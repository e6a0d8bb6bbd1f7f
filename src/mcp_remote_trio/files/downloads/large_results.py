"""Saves a result that is too large to return, and gives the model its start. It blocks: use a thread."""

import itertools
import json

import attrs

from ...blobs.codec import EncodedMessage, encode
from ...blobs.text import Text, start_of
from ...blobs.unparsed import Unparsed, pieces_of_string
from ...errors import FileError
from ...protocol.messages import Json, JsonObject, as_list, as_object, text_block, without
from ...text import over_limit
from ...tools.dispatchers import ToolCall
from ..output_schema import SAVED_FILES_KEY, accepts_only_saved_files
from ..reader.tool import READ_FILE_TOOL
from .folder import DownloadFolder
from .names import FileInfo
from .render import Report, entry_for

_START_BYTES = 4000


def save_large_result(
    result: JsonObject, call: ToolCall, report: Report, folder: DownloadFolder, limit: int
) -> tuple[JsonObject, Report]:
    """Return a result that fits within `limit`, and the report with the saved result in it."""
    encoded = encode(result)
    start = _start_of(result, encoded, min(_START_BYTES, limit // 8))
    notice = f"The tool did run, but its result is {over_limit(encoded.size, limit)}"
    entries, lines = list(map(entry_for, report.files)), report.lines
    try:
        saved = folder.save(encoded.blocks(), FileInfo(f"{call.name}-result.json", "application/json"), call.name)
    except FileError as error:
        notice += f", and the rest of it was not saved. {error}"
        report, entries = attrs.evolve(report, has_failed=True), []
    else:
        notice += (
            f", so it was saved whole as JSON. Do not call it again: {READ_FILE_TOOL} reads the rest. Saved {saved}"
        )
        report = attrs.evolve(report, files=[*report.files, saved])
        entries.insert(0, entry_for(saved, f"{start}\n[{notice}]"))

    blocks = [text_block(f"The start of the result:\n{start}"), *_pictures(result, limit)]
    small = without(result, "structuredContent", "_meta") | {
        "content": [*blocks, text_block("\n".join([notice, *lines]))]
    }
    if "_meta" in result and encode(result["_meta"]).size < limit // 8:
        small["_meta"] = result["_meta"]
    tool = call.outermost.tool
    if "structuredContent" in result and entries and tool and accepts_only_saved_files(tool.get("outputSchema")):
        small["structuredContent"] = {SAVED_FILES_KEY: entries}
    elif "structuredContent" in result or not entries:
        small["isError"] = True  # An error is the only result without its structured content that clients accept.
    return small, report


def _start_of(result: JsonObject, encoded: EncodedMessage, size: int) -> str:
    """Of its text if it has any, which is easier to read than the JSON around it."""
    texts = [as_object(block).get("text") for block in as_list(result.get("content"))]
    text = "\n".join(_start_of_text(text)[:size] for text in texts if isinstance(text, Text | Unparsed))
    start = text.encode(errors="replace") if text.strip() else b"".join(itertools.islice(encoded.blocks(), 2))
    shown = start[:size].decode(errors="ignore")
    # Escapes can make a character six bytes long.
    while len(json.dumps(shown, ensure_ascii=False).encode()) > 2 * size and len(shown) > 1:
        shown = shown[: len(shown) // 2]
    return shown


def _start_of_text(text: Text | Unparsed) -> str:
    return next(pieces_of_string(text.source)) if isinstance(text, Unparsed) else start_of(text)


def _pictures(result: JsonObject, limit: int) -> list[Json]:
    """Those that fit beside the rest."""
    room = limit - 4 * min(_START_BYTES, limit // 8) - 2048
    kept = []
    for block in map(as_object, as_list(result.get("content"))):
        is_picture = block.get("type") == "image" or "blob" in as_object(block.get("resource"))
        if is_picture and encode(block).size <= room:
            room -= encode(block).size
            kept.append(block)
    return kept
