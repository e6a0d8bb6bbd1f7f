"""Finds the files whose bytes are in a result, as base64. It may read the spool, so for a large result it blocks.

Any four letters are valid base64, so a string that decodes need not be a file. `_reason_to_save` decides:

1. A string is a file if a rule, a `data:` prefix or the protocol declares it one.
2. Otherwise its bytes decide: 1 KiB of base64 that starts with a file's signature is a file, under any key.
3. Any other string is a file only if the keys or prose beside it say so, and nothing there disagrees.
"""

import base64
import re
from collections.abc import Iterator
from urllib.parse import unquote

import attrs

from ...blobs.decoding import Decoded, decode_base64
from ...blobs.text import SpanPlaceholders, Text, length_of, start_of
from ...common.text import regex, words
from ...protocol.messages import JsonObject, as_object, as_text
from ...tools.dispatchers import ToolCall
from ...tools.rules import ANY
from .. import media
from .base64_runs import ALL_BASE64, ALPHABET, run_at, speaks_of_a_cut
from .download import Embedded, InBlock, InField
from .fields import MIN_RUN_CHARACTERS, Field, is_content_key, subject_of, whole_number
from .names import FileInfo, info_from_prose, info_from_uri
from .words import WORDS, has_any, shows_source, wants_base64

# Base64 shorter than this costs the model little, and is often an icon that is more useful where it is.
MIN_FILE_CHARACTERS = 1024
# Clients show images and audio up to this size themselves. Claude Desktop refuses a result of over 1 MB.
NATIVE_MEDIA_CHARACTERS = 1_000_000
# No model is meant to read or pass on more base64 than this, even from an encoder or as a compressed cursor.
_MAX_WANTED_CHARACTERS = 16 * 1024
# Below these sizes, a word or an id may happen to decode to printable text, or to plausible binary data.
_MIN_TEXT_BYTES = 12
_MIN_BINARY_BYTES = 48
# Base64 soon uses most of its alphabet. Lists of ids, hex and DNA, which also decode, do not.
_MIN_DISTINCT_CHARACTERS = 24
_MIN_LINE_WIDTH = 60

_DATA_URI = regex(
    r"data:(?P<type>[\w.+-]{1,100}/[\w.+-]{1,100})?(?P<parameters>(?:; ?[\w.+-]{1,50}=[^;,\n]{0,300}){0,5});base64,",
    re.ASCII,
)
_NAME_PARAMETER = regex(r"; ?(?:file)?name=([^;]+)")
# An escape after a run, which shows that the base64 continues. Go's HTML templates write "+" as "&#43;".
_NOT_AN_END = regex(r"[%\\]|&(#(43|47|10|13)|#x(2b|2f|0?a|0?d)|plus|sol);", re.I)
# The start of a run in prose. Its 40 characters must be no more than the placeholder of a run that is on disk. A run
# after a dot or a backslash is part of something else.
_RUN_START = regex(rf"(?<![A-Za-z0-9+/_.%\\-]){ALPHABET}{{40}}")
# How far before a run in prose to look for the word "base64", and for a file's name.
_HEADING_CHARACTERS = 200
_NAME_CHARACTERS = 1000


@attrs.frozen(kw_only=True)
class _Surroundings:
    """What the keys or prose around a base64 string say about it."""

    info: FileInfo = FileInfo()
    # What declares the string a file beyond doubt, if anything: "a rule" or "the protocol".
    declared_by: str | None = None
    # True if the string's key, or the prose before it, says "base64".
    says_base64: bool = False
    # True if an `encoding` key says base64. That is weaker: it may be left over from before the server decoded it.
    has_encoding: bool = False
    key: str = ""
    sizes: tuple[int, ...] = ()
    is_part: bool = False


@attrs.frozen
class _Candidate:
    """One string that decodes as base64, and the verdict on it."""

    call: ToolCall
    decoded: Decoded
    info: FileInfo
    spot: InField | InBlock
    # Why the string is a file. If this is None, the string is replaced only if it duplicates a file.
    reason: str | None
    part: str | None = None


def find_embedded(
    fields: list[Field], blocks: list[JsonObject], call: ToolCall, shown_characters: int
) -> list[Embedded]:
    """Return the distinct files in the fields and content blocks.

    A picture of up to `shown_characters` of base64 is returned too, but marked to stay in the result. A small sound
    is left for the client to play, unless `shown_characters` is 0.
    """
    decodings = _Decodings()
    found = [
        item
        for index, block in enumerate(blocks)
        for item in _in_block(index, block, call, shown_characters, decodings)
    ]
    for field in fields:
        found += _in_field(field, decodings)
    return _merge_copies(found)


class _Decodings(dict[Text, Decoded | None]):
    """A cache that decodes each string once, though both copies of a result hold it."""

    def __missing__(self, text: Text) -> Decoded | None:
        self[text] = decode_base64(text)
        return self[text]


def _reason_to_save(decoded: Decoded, around: _Surroundings, tool: str) -> str | None:
    """Return why these bytes are a file, or None if they are not."""
    if around.declared_by:
        return f"{around.declared_by} declares it"
    length, key_words = length_of(decoded.text), words(around.key)
    if length < _MAX_WANTED_CHARACTERS and wants_base64(tool):
        return None
    stated_type = media.stated_type(around.info.name, around.info.media_type)
    is_declared = around.says_base64 or around.has_encoding
    has_signature = media.has_signature(decoded.head)
    # Cursors are often compressed, and a small picture is mostly an icon or a placeholder.
    if has_signature and (length >= _MAX_WANTED_CHARACTERS or not media.is_bare_compression(decoded.head)):
        is_document = decoded.head.startswith((b"%PDF-", b"PK")) and _has_proper_ending(decoded)
        if length >= MIN_FILE_CHARACTERS or is_document or is_content_key(around.key):
            return "it starts with a file's signature"
    if has_any("opaque", key_words) and not has_signature:
        return None
    if has_signature:
        is_described = (is_declared and around.key) or stated_type or decoded.size in around.sizes
        return "it has a file's signature, and is described as a file" if is_described else None

    is_text = media.is_text(decoded.head)
    if decoded.size in around.sizes and (is_text or decoded.size >= _MIN_BINARY_BYTES or is_declared):
        return "its size stands beside it"
    if not decoded.size or _has_contrary_evidence(decoded, around, stated_type, is_text):
        return None
    looks_encoded = decoded.size >= _MIN_BINARY_BYTES and _is_varied(decoded)
    # Ordinary words never end in "=", so a padded string is probably base64.
    is_padded = isinstance(decoded.text, str) and decoded.text.rstrip().endswith("=")
    if is_declared and (around.has_encoding or around.info.name) and (is_text or is_padded):
        return "it is said to be base64"
    if is_declared and (looks_encoded or decoded.size >= (_MIN_BINARY_BYTES if is_text else MIN_FILE_CHARACTERS)):
        # Short base64 in prose may be a key or a digest.
        is_short_in_prose = not around.key and length < MIN_FILE_CHARACTERS
        return None if is_short_in_prose else "it is said to be base64"
    if media.is_text_type(stated_type):
        is_enough = decoded.size >= _MIN_TEXT_BYTES and (is_text or looks_encoded)
        return "it is text, as its name or type says" if is_enough else None
    is_a_files_content = has_any("kind_of_file", key_words[:-1]) and has_any("carrier", key_words[-1:])
    is_typed = stated_type is not None or around.info.media_type == media.UNKNOWN
    if media.is_binary_type(stated_type) and not around.is_part:
        return None
    return "it fits the name, type or key beside it" if looks_encoded and (is_typed or is_a_files_content) else None


def _has_contrary_evidence(decoded: Decoded, around: _Surroundings, stated_type: str | None, is_text: bool) -> bool:
    """Return True if the string is more likely a file's own text, which only happens to decode."""
    if 0 < decoded.spelling.line_width < _MIN_LINE_WIDTH:  # No encoder wraps so narrowly, but a list of ids does.
        return True
    if is_text:
        return False
    if media.is_text_type(stated_type) and not media.may_be_text(decoded.head):
        return True
    # Some servers give the length of the base64 as the size, but those also say that it is base64.
    is_long_and_declared = decoded.size >= MIN_FILE_CHARACTERS and (
        around.says_base64 or media.is_text_type(stated_type)
    )
    return length_of(decoded.text) in around.sizes and not is_long_and_declared


def _is_varied(decoded: Decoded) -> bool:
    """Return True if the start of the base64 uses enough distinct characters to be real encoded data."""
    return len(set(base64.b64encode(decoded.head))) >= _MIN_DISTINCT_CHARACTERS


def _has_proper_ending(decoded: Decoded) -> bool | None:
    """Return whether the file has its format's ending, or None if the format has no ending to check."""
    return media.has_format_trailer(decoded.head, decoded.tail, decoded.size)


def _in_block(
    index: int, block: JsonObject, call: ToolCall, shown_characters: int, decodings: _Decodings
) -> Iterator[_Candidate]:
    """Yield the base64 in a content block other than text, if the block has any.

    Blocks of a type that the protocol lacks are searched too, since a client would reject the result if they stayed.
    """
    kind = block.get("type")
    holder = as_object(block.get("resource")) if kind == "resource" else block
    uri, media_type = as_text(holder.get("uri")), as_text(holder.get("mimeType")) or None
    if kind == "text" or uri.startswith("ui://"):  # A `ui://` resource is an MCP App, which the client renders.
        return
    text = holder.get("data") or holder.get("blob") or (None if holder.get("text") else holder.get("blob"))
    declared_by = "the protocol" if text is not None else None
    if text is None and kind == "resource" and not media.is_text_type(media_type):
        text = holder.get("text")  # Microsoft's Azure DevOps server puts base64 where text belongs.
    if not isinstance(text, Text):
        return
    is_played = kind == "audio" and shown_characters > 0 and length_of(text) <= NATIVE_MEDIA_CHARACTERS
    if is_played or (decoded := decodings[without_data_prefix(text)]) is None:
        return
    is_viewable = media.is_viewable(media_type) or (kind == "image" and media.is_viewable(media.sniff(decoded.head)))
    stays = is_viewable and declared_by is not None and length_of(text) <= shown_characters
    if is_viewable and media.is_viewable(media.sniff(decoded.head)):
        media_type = media.sniff(decoded.head)
    name = as_text(block.get("name") or block.get("filename")) or None
    info = info_from_uri(uri, media_type) if kind == "resource" else FileInfo(name, media_type)
    is_picture = shown_characters > 0 and declared_by is not None and (kind == "image" or is_viewable)
    spot = InBlock(index, None if uri.startswith("data:") else uri or None, is_picture, stays, decoded.text != text)
    around = _Surroundings(info=info, declared_by=declared_by, key="blob")
    yield _Candidate(call, decoded, info, spot, _reason_to_save(decoded, around, call.name))


def without_data_prefix(text: Text) -> Text:
    """Strip a leading `data:...;base64,`. Some servers put a whole `data:` URI where only its base64 belongs."""
    placeholders = SpanPlaceholders()
    head = _DATA_URI.match(start_of(text))
    return placeholders.unmask(placeholders.mask(text)[head.end() :]) if head else text


def _in_field(field: Field, decodings: _Decodings) -> Iterator[_Candidate]:
    """Yield the base64 in one string: the whole value, or else its `data:` URIs, or else its runs in prose."""
    head = _DATA_URI.match(field.masked)
    start = head.end() if head else 0
    decoded = decodings[field.text(start)] if ALL_BASE64.fullmatch(field.masked, start) else None
    if decoded is not None:
        yield _whole_value(field, decoded, head)
    elif ";base64," in field.masked:
        yield from () if _is_source(field) else _data_uris_in_text(field, decodings)
    elif _RUN_START.search(field.masked) and (field.is_message or not _is_source(field)):
        yield from _runs_in_prose(field, decodings)


def _whole_value(field: Field, decoded: Decoded, head: re.Match[str] | None) -> _Candidate:
    """Judge a string that is all base64. `head` is the match of its `data:` prefix, if it has one."""
    beside, key = field.siblings, field.key
    info, encoding = beside.info(key), beside.encoding_of(key)
    sizes = tuple(beside.numbers("total_keys", "size_keys", "length_keys"))
    part = _part_of(field, decoded)
    declared_by = "a rule" if field.is_at(field.call.rules.returns_bytes) else None
    if head:
        info = _info_of_data_uri(head, info.name)
        is_icon = length_of(decoded.text) < MIN_FILE_CHARACTERS and (head["type"] or "").startswith("image/")
        reason = "its data: prefix declares it" if decoded.size and ("." in (info.name or "") or not is_icon) else None
    elif encoding not in ("", "base64", "base64url", "b64") or not (decoded.size or 0 in sizes):
        reason = None
    else:
        says_base64 = has_any("base64", words(key))
        around = _Surroundings(
            info=info,
            declared_by=declared_by,
            says_base64=says_base64,
            has_encoding=bool(encoding),
            key=key,
            sizes=sizes,
            is_part=part is not None,
        )
        reason = _reason_to_save(decoded, around, field.call.name)
    spelling = attrs.evolve(decoded.spelling, prefix=head[0] if head else "")
    return _Candidate(field.call, decoded, info, InField(field, 0, len(field.masked), spelling), reason, part)


def _part_of(field: Field, decoded: Decoded) -> str | None:
    """Return which part of a file a field holds, such as "from-4096". Return None if it holds all of it."""
    beside, subject, has_ending = field.siblings, subject_of(field.key), _has_proper_ending(decoded)
    # Signs of truncation beside a complete picture are about something else, such as the text beside a screenshot.
    # But a PDF, zip or WAV with a proper ending may still be only a part of another, such as some of its pages.
    if has_ending and not decoded.head.startswith((b"%PDF-", b"PK")) and decoded.head[8:12] != b"WAVE":
        return None
    more = [*beside.flags("cut_keys"), *(not is_end for is_end in beside.flags("end_keys"))]
    more += [flag for key in ("hasmore", f"{subject}truncated") if isinstance(flag := beside.values.get(key), bool)]
    if not more and has_any("next_keys", beside.values):
        more = [any(offset not in (0, beside.total_size) for offset in beside.numbers("next_keys"))]
    # A flag in an outer object may be about a list of files. So it counts only if the file's ending is missing, or if
    # the format has no ending and the file is in no list.
    for parent in field.parents[:-1] if not has_ending and (has_ending is False or ANY not in field.path) else ():
        more += [flag for flag in parent.flags("cut_keys") if flag]

    # A plain `size` may be that of the original that the file was made from. It counts as the whole file's size only
    # if a byte range or a missing ending agrees.
    is_size_of_the_whole = has_ending is False or beside.numbers("offset_keys", "returned_keys")
    totals = beside.numbers("total_keys", "size_keys") if is_size_of_the_whole else beside.numbers("total_keys")
    is_rendering = subject in WORDS["rendering"] and has_ending is not False
    is_short = not is_rendering and any(decoded.size < total != length_of(decoded.text) for total in totals)
    # Without one of these signs of paging, an offset may only say where a whole file lay inside another.
    is_paged = bool(more) or is_short or bool(beside.numbers("total_keys"))

    index = next(iter(beside.numbers("index_keys")), None)
    if index is not None and (max(beside.numbers("count_keys"), default=0) > 1 or (is_paged and index > 1)):
        return f"chunk-{index}"
    offset = (whole_number(field.call.arguments.get("offset")) or 0) if beside.offset is None else beside.offset
    return f"from-{offset}" if any(more) or is_short or (is_paged and offset) else None


def _is_source(field: Field) -> bool:
    """Return True if the field is a file's own text or a diff. The model may edit that by exact match, so it stays."""
    is_a_files_content = is_content_key(field.key) and "." in (field.siblings.info(field.key).name or "")
    return shows_source(field.call.name) or field.key in WORDS["source"] or is_a_files_content


def _info_of_data_uri(head: re.Match[str], name_beside: str | None) -> FileInfo:
    named = _NAME_PARAMETER.search(head["parameters"])
    return FileInfo(unquote(named[1]) if named else name_beside, head["type"])


def _data_uris_in_text(field: Field, decodings: _Decodings) -> Iterator[_Candidate]:
    """Yield the `data:` URIs inside a text, such as a Markdown page's pictures. Skip short and truncated ones."""
    position = 0
    while head := _DATA_URI.search(field.masked, position):
        run = run_at(field.masked, head.end())
        position, text = run.end, field.text(head.end(), run.end)
        if run.is_broken_up or _NOT_AN_END.match(field.masked, position) or length_of(text) < MIN_FILE_CHARACTERS:
            continue
        decoded = decodings[text]
        if decoded is not None and (not run.may_be_cut or _has_proper_ending(decoded)):
            spot = InField(field, head.start(), position, attrs.evolve(decoded.spelling, prefix=head[0]))
            yield _Candidate(field.call, decoded, _info_of_data_uri(head, None), spot, "its data: prefix declares it")


def _runs_in_prose(field: Field, decodings: _Decodings) -> Iterator[_Candidate]:
    """Find base64 among words, as in "Contents of a.pdf (base64): JVBER..."."""
    prose, is_source = field.masked, _is_source(field)
    end_of_text = len(prose.rstrip().removesuffix("```").rstrip())
    # JSON that could not be parsed is truncated or garbled, and so may be any string in it. Skip it all.
    position = len(prose) if prose.startswith(('{"', '[{"')) else 0
    while opening := _RUN_START.search(prose, position):
        start = opening.start()
        before = prose[max(position, start - _NAME_CHARACTERS) : start]
        run = run_at(prose, start)
        position, heading = run.end, before[-_HEADING_CHARACTERS:].lower()
        says_base64, text = "base64" in heading, field.text(start, run.end)
        if run.is_broken_up or "-----begin" in heading or _NOT_AN_END.match(prose, position):
            continue
        # In a file's own text, base64 is the tool's doing only if a heading introduces it and nothing follows it.
        if is_source and not (says_base64 and position >= end_of_text):
            continue
        decoded = decodings[text] if says_base64 or length_of(text) >= MIN_RUN_CHARACTERS else None
        if decoded is None or ((run.may_be_cut or speaks_of_a_cut(heading)) and not _has_proper_ending(decoded)):
            continue
        info = info_from_prose(before)
        around = _Surroundings(info=info if says_base64 else FileInfo(), says_base64=says_base64)
        spot = InField(field, start, position, decoded.spelling)
        yield _Candidate(field.call, decoded, info, spot, _reason_to_save(decoded, around, field.call.name))


def _merge_copies(found: list[_Candidate]) -> list[Embedded]:
    """Merge the copies of each file. Two copies are one file if their bytes match and their names do not conflict."""
    files: list[Embedded] = []
    by_content: dict[object, list[Embedded]] = {}
    texts_by_start: dict[tuple[int, bytes], set[Text]] = {}
    for item in found:
        texts_by_start.setdefault((item.decoded.size, item.decoded.head), set()).add(item.decoded.text)
    # Take the certain files first, since a doubtful string is a file after all if it duplicates one of them.
    for item in sorted(found, key=lambda item: item.reason is None) if any(item.reason for item in found) else ():
        start = item.decoded.size, item.decoded.head
        # Hashing reads the whole file, so it is done only if a different string has the same size and head.
        alike = by_content.setdefault(item.decoded.sha256 if len(texts_by_start[start]) > 1 else start, [])
        file = next((file for file in alike if _may_share_a_name(file.info, item.info)), None)
        if file is not None:
            file.spots.append(item.spot)
            file.info, file.part = _better_of(file.info, item.info), file.part or item.part
        elif item.reason is not None:
            alike.append(
                Embedded(
                    call=item.call,
                    info=item.info,
                    reason=item.reason,
                    decoded=item.decoded,
                    spots=[item.spot],
                    part=item.part,
                )
            )
            files.append(alike[-1])
    return files


def _may_share_a_name(first: FileInfo, second: FileInfo) -> bool:
    return first.name == second.name or not (_is_named(first) and _is_named(second))


def _is_named(info: FileInfo) -> bool:
    """Return True if the file has a real name. A borrowed name counts only if it has a dot."""
    return info.name is not None and (not info.is_name_borrowed or "." in info.name)


def _better_of(first: FileInfo, second: FileInfo) -> FileInfo:
    """Merge the descriptions of two copies of a file, preferring the one with a real name."""
    best = second if _is_named(second) and not _is_named(first) else first
    return attrs.evolve(best, media_type=best.media_type or first.media_type or second.media_type)
