"""Decides which files a result holds or leads to. It uses no network, and changes nothing.

`plan_downloads` makes the plan from a parsed result. A large result is costly to parse, so `may_hold_files` first
scans its raw JSON for any sign of a file.
"""

import base64
import binascii
import math
import string
from collections.abc import Iterable

import attrs

from ...blobs.text import Text, length_of
from ...common.text import regex
from ...net.urls import Url
from ...protocol.messages import JsonObject, as_list, as_object, as_text
from ...settings import Environment
from ...tools.dispatchers import ToolCall
from .. import media
from ..apps import feeds_a_view, is_for_app_only
from .chunks import Chunked, find_chunked
from .download import Download, InBlock
from .embedded import MIN_FILE_CHARACTERS, NATIVE_MEDIA_CHARACTERS, find_embedded
from .fields import MIN_RUN_CHARACTERS, Field, fields_of, outputs_of
from .links import find_links
from .names import with_name_from_call
from .words import WORDS

MAX_FILES = 200
MAX_LINKS = 20
# The share of the client's limit on a result's size that pictures may take.
_PICTURES_SHARE = 0.8

# The constants of `may_hold_files`. It translates a result's bytes to a mask, with "x" for each base64 character, so
# that the search runs at C's speed. Backslashes count as base64, since JSON escapes its line breaks.
_RUN_BYTES = (string.ascii_letters + string.digits + "+/_-\\").encode()
_MASK = bytes(ord("x") if byte in _RUN_BYTES else ord(" ") for byte in range(256))
_CONTENT_KEYS = tuple(word.encode() for word in (*WORDS["carrier"], "b64"))
_WINDOW_BYTES = 256 * 1024
_BEFORE_BYTES = 64
# A window is first tested on a sample of every seventh byte, which is enough to rule out nearly all windows.
_STRIDE = 7
# Runs under 1 KiB are mostly digests, too many to judge one by one. So only the base64 that starts a PDF, zip, PNG,
# JPEG or GIF is looked for.
_START_OF_A_SHORT_FILE = regex(rb'"(?:JVBERi|UEsDB|iVBORw|/9j/4|R0lGOD)')


@attrs.frozen(kw_only=True)
class Audience:
    """The limits and abilities of the client that gets the result."""

    max_result_bytes: int
    shown_text_bytes: float = math.inf
    # False at a terminal, which shows no picture and plays no sound, so that even small ones are saved.
    is_a_model: bool = True
    has_reader: bool = True


@attrs.define
class DownloadPlan:
    """The files to save from one result, and what `render` needs to know about that result."""

    downloads: list[Download] = attrs.field(factory=list)
    # Sentences about the limits that were reached.
    notes: list[str] = attrs.field(factory=list)
    # How much base64 each picture that is shown may have.
    picture_characters: int = 0
    # Whether an MCP App reads the structured content, which must then stay as it is.
    feeds_view: bool = False
    # The indexes of the image blocks that hold no base64, for which a client would reject the whole result.
    empty_pictures: list[int] = attrs.field(factory=list)


def plan_downloads(
    calls: list[ToolCall], result: JsonObject, env: Environment, gateway: Url, audience: Audience
) -> DownloadPlan:
    """Return the plan for a result, which must have no unparsed part. It blocks if it has to read parts on disk."""
    outermost = calls[0].outermost
    if is_for_app_only(outermost.tool):
        return DownloadPlan(feeds_view=True)
    blocks = [as_object(block) for block in as_list(result.get("content"))]
    plan = DownloadPlan(feeds_view=feeds_a_view(outermost.tool, result))
    outputs = [output for output in outputs_of(calls, result) if not plan.feeds_view or output.place[0] == "content"]
    fields = [field for output in outputs for field in fields_of(output)]
    may_fetch = not result.get("isError")

    chunked = find_chunked(outputs) if env.download_chunked and may_fetch and not plan.feeds_view else []
    for download in chunked:
        if (download.total or 0) > env.max_download_bytes:
            # The download will be refused, so the payload stays, and any first page is saved as a part.
            download.places = []
    fields = [field for field in fields if not _is_first_page(field, chunked)]
    if not fields and not chunked and all(block.get("type") == "text" for block in blocks):
        return plan

    plan.picture_characters = _picture_characters(blocks, audience)
    call = calls[0] if len(calls) == 1 else outermost
    embedded = find_embedded(fields, blocks, call, plan.picture_characters)
    links = find_links(fields, blocks, call, gateway, bool(embedded)) if env.download_links and may_fetch else []
    found = {spot.index for file in embedded for spot in file.spots if isinstance(spot, InBlock)}
    plan.empty_pictures = [
        index for index, block in enumerate(blocks) if block.get("type") == "image" and index not in found
    ]
    if len(embedded) == 1:
        embedded[0].info = with_name_from_call(embedded[0].info, embedded[0].call.arguments)
    if len(embedded) > MAX_FILES:
        plan.notes.append(f"Only the first {MAX_FILES} files were saved. Ask for fewer at a time.")
    if len(links) > MAX_LINKS:
        plan.notes.append(f"{len(links) - MAX_LINKS} more links were left: {MAX_LINKS} a result are fetched.")
    plan.downloads = [*chunked, *embedded[:MAX_FILES], *links[:MAX_LINKS]]
    return plan


def _is_first_page(field: Field, chunked: list[Chunked]) -> bool:
    """Return True if the field holds the first page of a chunked download, and so is no file of its own."""
    return any(field.place == (*place, download.content_key) for download in chunked for place in download.places)


def _picture_characters(blocks: list[JsonObject], audience: Audience) -> int:
    """Return how many base64 characters each picture may have, so that together they fit the client's limit."""
    if not audience.is_a_model:
        return 0
    holders = [as_object(block.get("resource")) or block for block in blocks]
    pictures = [
        item.get("data") or item.get("blob") for item in holders if media.is_viewable(as_text(item.get("mimeType")))
    ]
    sizes = [min(length_of(data), NATIVE_MEDIA_CHARACTERS) for data in pictures if isinstance(data, Text)]
    room = int(audience.max_result_bytes * _PICTURES_SHARE)
    return NATIVE_MEDIA_CHARACTERS if sum(sizes) <= room else min(NATIVE_MEDIA_CHARACTERS, room // len(sizes))


def may_hold_files(calls: list[ToolCall], result: JsonObject, sources: Iterable[bytes | memoryview]) -> bool:
    """Return True if a large result is worth parsing, given the JSON source of its parts. It blocks.

    It is worth parsing if it has a block other than text, if a rule says that it holds a file, or if it has base64
    that looks like a file. A result this large is itself what the call was for, so its links are left for the reader.
    """
    if any(as_object(block).get("type") != "text" for block in as_list(result.get("content"))):
        return True
    if all(call.rules.returns_text for call in calls):
        return False
    if any(call.rules.returns_bytes or call.rules.returns_url for call in calls):
        return True
    return any(
        _has_run_of_a_file(bytes(source[max(0, start - _BEFORE_BYTES) : start + _WINDOW_BYTES + MIN_FILE_CHARACTERS]))
        for source in sources
        for start in range(0, len(source), _WINDOW_BYTES)
    )


def _has_run_of_a_file(window: bytes) -> bool:
    """Return True if this stretch of JSON source has base64 that looks like a file.

    A run of 1 KiB counts if it follows the word "base64" or a key for content, or has a file's signature. A shorter
    run counts only if `_START_OF_A_SHORT_FILE` matches.
    """
    sample = window[::_STRIDE].translate(_MASK)
    if b"x" * (MIN_RUN_CHARACTERS // _STRIDE) in sample and _START_OF_A_SHORT_FILE.search(window):
        return True
    if b"x" * (MIN_FILE_CHARACTERS // _STRIDE) not in sample:
        return False
    mask = window.translate(_MASK) + b" "
    end = 0
    while (start := mask.find(b"x" * MIN_FILE_CHARACTERS, end)) >= 0:
        end = mask.find(b" ", start)
        before = window[max(0, start - _BEFORE_BYTES) : start].lower()
        if b"base64" in before or before.rstrip(b'\\": ').endswith(_CONTENT_KEYS):
            return True
        # The run may begin with the last word of the line before it.
        if any(map(_has_signature, window[start : start + 64].split(b"\\n"))):
            return True
    return False


def _has_signature(source: bytes) -> bool:
    """Return True if the start of this base64, which may hold JSON escapes, decodes to a file's signature."""
    try:
        return media.has_signature(base64.urlsafe_b64decode(source.replace(b"\\", b"")[:16]))
    except binascii.Error:
        return False
