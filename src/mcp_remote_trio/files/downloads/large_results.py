"""Saves a copy of a result that the client would truncate or refuse. It blocks: use a thread.

A result that the client would only truncate is kept, and gains a note that names the copy. A result over the client's
size limit is replaced by its start and the copy's path.

A result usually holds its data twice, as text and as structured content. The data is saved once, in a form that the
reader can search and a `local-file:` marker can upload: JSON with a record on each line, and other text as it is.
"""

import json
from collections.abc import Iterable, Iterator

import msgspec

from ...blobs.codec import encode, parse_whole
from ...blobs.text import Text, start_of
from ...blobs.unparsed import Unparsed, pieces_of_string
from ...common.text import over_limit, regex
from ...errors import FileError
from ...protocol.clients import ClientLimits
from ...protocol.messages import AddedBlock, JsonObject, as_list, as_object, as_text, object_at, text_block, without
from ...tools.dispatchers import ToolCall
from ..output_schema import NOTES_KEY, SAVED_FILES_KEY, UPLOADS_KEY, accepts_only_saved_files, with_note
from ..reader.formats.text import compact_json, json_sections
from ..reader.tool import READ_FILE_TOOL
from .folder import DownloadFolder, Saved
from .names import FileInfo, info_from_uri
from .render import TEXT_BYTES, Report, entry_for

# How much of a result that is too large is still shown.
_START_BYTES = 4000
_OPENS_WITH_A_STRING = regex(rb'\{"[^"]*":"')
_OUR_KEYS = (SAVED_FILES_KEY, NOTES_KEY, UPLOADS_KEY)

_File = tuple[FileInfo, Iterable[bytes]]


def needs_a_copy(result: JsonObject, size: int, client: ClientLimits) -> bool:
    """Return True if the client would refuse or truncate the result, or the result embeds a long text resource.

    `size` is that of the whole encoded result. For nearly all results, it settles the question alone.
    """
    if size > client.max_result_bytes:
        return True
    if size <= min(TEXT_BYTES, client.shown_text_bytes) or not client.has_model:
        return False
    return _would_be_truncated(result, client) or any(map(_is_long_resource, _blocks_of(result)))


def with_copy(
    result: JsonObject, call: ToolCall, report: Report, folder: DownloadFolder, client: ClientLimits, has_reader: bool
) -> tuple[JsonObject, list[Saved]]:
    """Save the result's data. Return a result that the client accepts and that names the copies, and the copies."""
    size, limit = encode(result).size, client.max_result_bytes
    if size <= limit:
        files = _resources_in(result, call) + (_data_in(result, call) if _would_be_truncated(result, client) else [])
        try:
            copies = [folder.save(blocks, info, call.name) for info, blocks in files]
        except FileError:  # The result fits, so it can go to the client without a copy.
            return result, []
        advice = f", which {READ_FILE_TOOL} can search" if has_reader else ""
        note = f"This is long, and may be shown cut. A whole copy is saved{advice}: {_paths_of(copies)}"
        noted = with_note(_with_open_structure(result), note)
        if "structuredContent" not in result and _would_be_truncated(
            result, client
        ):  # Codex omits the blocks after a long one.
            noted["content"] = [text_block("\n".join([note, *report.lines])), *result["content"]]
        return (noted if copies and encode(noted).size <= limit else result), copies

    start_bytes = min(_START_BYTES, limit // 8)
    kept, rest = _other_parts(result, room=limit - 4 * start_bytes - 2048)
    files = _data_in(result, call) + _resources_in(result, call)
    files += [(FileInfo(f"{call.name}-result-rest.json"), encode(rest).blocks())] if rest else []
    start, notice = _start_of(result, start_bytes), f"The tool did run, but its result is {over_limit(size, limit)}"
    try:
        copies = [folder.save(blocks, info, call.name) for info, blocks in files]
        advice = f": {READ_FILE_TOOL} reads and searches it" if has_reader else ""
        notice += f", so it was saved whole. Do not call it again{advice}. It is in {_paths_of(copies)}"
    except FileError as error:
        copies, notice = [], f"{notice}, and the rest of it was not saved. {error}"
    blocks = [text_block(f"The start of the result:\n{start}"), *kept.pop("content")]
    small = kept | {"content": [*blocks, text_block("\n".join([notice, *report.lines]))]}
    tool = call.outermost.tool
    if "structuredContent" in result and copies and tool and accepts_only_saved_files(tool.get("outputSchema")):
        entries = [entry_for(copies[0], f"{start}\n[{notice}]"), *map(entry_for, [*copies[1:], *report.files])]
        small["structuredContent"] = {SAVED_FILES_KEY: entries}
    elif "structuredContent" in result or not copies:
        small["isError"] = True  # Clients accept a result that has lost its structured content only if it is an error.
    return small, copies


def _paths_of(copies: list[Saved]) -> str:
    return " and ".join(str(copy.path) for copy in copies)


def _blocks_of(result: JsonObject) -> list[JsonObject]:
    """Return the tool's own content blocks, without those that the bridge has added."""
    return [as_object(block) for block in as_list(result.get("content")) if not isinstance(block, AddedBlock)]


def _text_in(block: JsonObject) -> Text | Unparsed | None:
    text = (object_at(block, "resource") or block).get("text")
    return text if isinstance(text, Text | Unparsed) else None


def _is_long_resource(block: JsonObject) -> bool:
    return block.get("type") == "resource" and encode(_text_in(block)).size > TEXT_BYTES


def _would_be_truncated(result: JsonObject, client: ClientLimits) -> bool:
    """Return True if the result's text or structured content is longer than the client shows to the model."""
    texts = [_text_in(block) for block in _blocks_of(result)]
    return max(encode(texts).size, encode(result.get("structuredContent")).size) > client.shown_text_bytes


def _bytes_of(text: Text | Unparsed) -> bytes:
    pieces = pieces_of_string(text.source) if isinstance(text, Unparsed) else [parse_whole(text)]
    return b"".join(piece.encode(errors="replace") for piece in pieces)


def _with_open_structure(result: JsonObject) -> JsonObject:
    """Return the result with the keys of its structured content parsed, so that more can be added."""
    structured = result.get("structuredContent")
    if not isinstance(structured, Unparsed):
        return result
    members = msgspec.json.decode(structured.source, type=dict[str, msgspec.Raw])
    return result | {"structuredContent": {key: Unparsed(memoryview(value)) for key, value in members.items()}}


def _resources_in(result: JsonObject, call: ToolCall) -> list[_File]:
    """Return the long text files that came as embedded resources."""
    resources = [block["resource"] for block in filter(_is_long_resource, _blocks_of(result)) if "resource" in block]
    return [
        (
            info_from_uri(as_text(resource.get("uri")), as_text(resource.get("mimeType")) or "text/plain"),
            [_bytes_of(resource["text"])],
        )
        for resource in resources
    ]


def _data_in(result: JsonObject, call: ToolCall) -> list[_File]:
    """Return the files to save for the structured content, and for any text that does not repeat it."""
    sources = [_text_in(block) for block in _blocks_of(result) if not _is_long_resource(block)]
    texts = [_as_compact_json(_bytes_of(text)) for text in sources if text is not None]
    files: list[_File] = []
    if result.get("structuredContent") is not None:
        structured = result["structuredContent"]
        data = _as_compact_json(structured.source if isinstance(structured, Unparsed) else encode(structured).whole())
        if (wrapped := _only_string_in(data)) is not None:  # Python's SDK wraps a tool's plain text this way.
            texts = list(dict.fromkeys([*texts, _as_compact_json(wrapped)]))
        else:
            texts = _not_repeated_in(data, texts)
            files.append((FileInfo(f"{call.name}-result.json"), _one_record_per_line(data)))
    if len(texts) == 1 and texts[0].startswith((b"{", b"[")) and compact_json(texts[0]):
        files.append((FileInfo(f"{call.name}-result.json"), _one_record_per_line(texts[0])))
    elif any(texts):
        files.append((FileInfo(f"{call.name}-result.txt"), [b"\n".join(texts)]))
    return files


def _as_compact_json(text: bytes | memoryview) -> bytes:
    """Return JSON without its spacing, and any other text as it is."""
    return compact_json(text) or bytes(text)


def _only_string_in(data: bytes) -> bytes | None:
    """Return the string in an object such as `{"result": "..."}`, ignoring our own keys. Otherwise return None."""
    if not _OPENS_WITH_A_STRING.match(data):  # This spares a large table one more pass.
        return None
    try:
        members = without(msgspec.json.decode(data, type=dict[str, str | list[msgspec.Raw]]), *_OUR_KEYS)
    except msgspec.DecodeError:
        return None
    values = list(members.values())
    return values[0].encode() if len(values) == 1 and isinstance(values[0], str) else None


def _not_repeated_in(data: bytes, texts: list[bytes]) -> list[bytes]:
    """Return the texts that repeat neither the structured content `data` nor one of its values."""
    position, others = 0, []
    for text in texts:
        found = (0 if text == data else data.find(text, position)) if text.startswith((b"{", b"[")) else -1
        position = max(position, found)
        others += [text] if found < 0 else []
    if len(others) > 3 or not any(text.startswith((b"{", b"[")) for text in others):
        return others
    # A gateway in Go sorts the keys and writes 1.0 as 1, so the parsed values are compared too.
    structure = without(as_object(json.loads(data)), *_OUR_KEYS)
    return [
        text for text in others if not compact_json(text) or json.loads(text) not in (structure, *structure.values())
    ]


def _one_record_per_line(data: bytes) -> Iterator[bytes]:
    """Return the JSON's bytes with a record on each line.

    JSON that msgspec refuses, such as JSON with half a surrogate pair, stays on one line.
    """
    try:
        sections = list(json_sections(data))
    except (msgspec.DecodeError, RecursionError):
        return iter([data])
    return (piece.encode() for section in sections for piece in section.text)


def _other_parts(result: JsonObject, room: int) -> tuple[JsonObject, JsonObject]:
    """Split the parts that are neither text nor structured content into those that fit in `room`, and the rest."""
    kept: JsonObject = {"content": []}
    rest: JsonObject = {}
    for key, value in without(result, "content", "structuredContent").items():
        is_small = encode(value).size <= max(100, room // 8)
        (kept if is_small else rest)[key] = value
        room -= encode(value).size * is_small
    for block in _blocks_of(result):
        if _text_in(block) is None and (size := encode(block).size + 1) <= room:
            room -= size
            kept["content"].append(block)
        elif _text_in(block) is None and block.get("type") != "image":  # A picture has been saved already.
            rest.setdefault("content", []).append(block)
    return kept, rest


def _start_of(result: JsonObject, size: int) -> str:
    """Return about `size` bytes from the start of the result. Its text is preferred, as easier to read than JSON."""
    texts = [text for block in _blocks_of(result)[:size] if (text := _text_in(block)) is not None]
    text = "\n".join(_start_of_text(text)[:size] for text in texts)
    structure = encode(result.get("structuredContent", result))
    start = text.encode(errors="replace") if text.strip() else next(filter(None, structure.blocks()))
    shown = start[:size].decode(errors="ignore")
    # Escapes can make a character six bytes long.
    while len(json.dumps(shown, ensure_ascii=False).encode()) > 2 * size and len(shown) > 1:
        shown = shown[: len(shown) // 2]
    return shown


def _start_of_text(text: Text | Unparsed) -> str:
    return next(pieces_of_string(text.source)) if isinstance(text, Unparsed) else start_of(text)
