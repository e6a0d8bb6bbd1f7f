"""Builds the result that the model gets: paths in place of bytes, and a report of what was saved. It writes nothing.

The report goes into both the text and the structured content, since a client may show the model only one of them.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping

import attrs

from ...blobs.codec import dumps, parse_whole
from ...blobs.places import Change, set_to, with_changes
from ...blobs.text import length_of, start_of
from ...common.text import excerpt
from ...errors import Outcome
from ...protocol.messages import AddedBlock, JsonObject, as_list, as_object, as_text, text_block, without
from ...protocol.outcomes import advice_for
from .. import media
from ..output_schema import NOTES_KEY, SAVED_FILES_KEY
from ..reader.tool import READ_FILE_TOOL
from ..saved_files import StandIn
from .chunks import Chunked
from .download import Download, Embedded, InBlock, InField, Linked
from .fields import Field
from .folder import COPIES_FOLDER, NotSaved, Saved, SavedOrNot, Unfinished
from .plan import Audience, DownloadPlan

PATH_SUFFIX = "_local_path"
FAILURE_SUFFIX = "_download_error"
# The most text that is shown from all the saved files of one result.
TEXT_BYTES = 16 * 1024
_FIRST_LINES = 10
_FIRST_LINES_BYTES = 600
# The most base64 that Anthropic's API takes for one image.
_LARGEST_SHOWN = 5 * 2**20


@attrs.frozen
class Report:
    """What the model is told about one result's downloads."""

    files: list[Saved]
    # What else the model should know: failures, warnings, and limits that were reached.
    notes: list[str]
    # True if a file was not saved, so that a retry might do better.
    has_failed: bool

    @classmethod
    def of(cls, outcomes: Mapping[Download, SavedOrNot], notes: Iterable[str] = ()) -> "Report":
        """Summarize the outcomes. The failure of a link that was only a guess is left out."""
        files = {outcome.path: outcome for outcome in outcomes.values() if isinstance(outcome, Saved)}
        failures = [
            f"{_failure_of(download)} {outcome.reason}"
            for download, outcome in outcomes.items()
            if isinstance(outcome, NotSaved) and not (isinstance(download, Linked) and download.is_guess)
        ]
        sources = [
            f"{outcome.path.name if isinstance(outcome, Saved) else 'One file'} is the resource {spot.uri}"
            for download, outcome in outcomes.items()
            for spot in (download.spots if isinstance(download, Embedded) else ())
            if isinstance(spot, InBlock) and spot.uri and not spot.stays
        ]
        warnings = [warning for file in files.values() if (warning := _warning_about(file))]
        warnings += [
            f"{outcome.path.name} is still downloading, and will be at {outcome.path}. {READ_FILE_TOOL} waits for it."
            for outcome in outcomes.values()
            if isinstance(outcome, Unfinished)
        ]
        return cls(list(files.values()), list(dict.fromkeys([*sources, *warnings, *failures, *notes])), bool(failures))

    @property
    def lines(self) -> list[str]:
        return [*self.notes, *(f"Saved {file}" for file in self.files)]


def _failure_of(download: Download) -> str:
    """Return the sentence that says which download failed. The reason follows it."""
    if isinstance(download, Linked):
        return f"Did not download {excerpt(download.address.partition('?')[0])}."
    if isinstance(download, Embedded):
        return "A file was not saved."
    return f"{advice_for(Outcome.RAN)} {excerpt(download.info.name or 'Its file', 80)} was not saved."


def _warning_about(file: Saved) -> str | None:
    if file.preview == [] and not media.is_text(file.head):
        return f"{file.path.name} is not shown, since it is damaged or is no picture."
    if file.is_part:
        return f"Only part of the file came, which is {file.path.name}."
    return f"{file.path.name} does not end as its format does, so it may be incomplete." if file.lacks_ending else None


def render(
    result: JsonObject, plan: DownloadPlan, outcomes: Mapping[Download, SavedOrNot], audience: Audience
) -> JsonObject:
    """Return the result with paths in place of its files, excerpts of its text files, and the report.

    `result` is not modified. A part that has no change keeps its original JSON spelling.
    """
    report = Report.of(outcomes, plan.notes)
    if plan.empty_pictures:
        blocks = [
            _empty_picture_notice(block) if index in plan.empty_pictures else block
            for index, block in enumerate(result["content"])
        ]
        result = result | {"content": blocks}
    if not report.lines:
        return result
    result = as_object(with_changes(result, _changes(outcomes)))
    room = int(min(TEXT_BYTES, audience.max_result_bytes / 8, audience.shown_text_bytes / 2))
    excerpts = _excerpts(report.files, room if audience.is_a_model else 0)

    blocks = _blocks_with_paths(as_list(result.get("content")), outcomes)
    for file, shown in excerpts.items():
        heading = "The text of" if shown.is_whole else "The first lines of"
        guess = f" (guessed to be {file.encoding})" if file.encoding else ""
        blocks.append(AddedBlock(text_block(f"{heading} {file.path.name}{guess}:\n{shown.text}")))
    lines = report.lines
    if audience.has_reader and any(_has_more_to_read(file, excerpts.get(file)) for file in report.files):
        lines.append(f"{READ_FILE_TOOL} reads a saved file.")
    result = result | {"content": [*blocks, AddedBlock(text_block("\n".join(lines)))]}
    # Refusing a file over the cap is our own choice. Any other failure of a chunked download is the tool's, and makes
    # the result an error if every download failed.
    failed = [item for item, outcome in outcomes.items() if isinstance(outcome, NotSaved) and not outcome.is_over_cap]
    if len(failed) == len(outcomes) and any(isinstance(download, Chunked) for download in failed):
        result["isError"] = True

    # A result that has no structured content is given none: Codex would then show nothing else.
    if isinstance(result.get("structuredContent"), dict) and not plan.feeds_view:
        entries = [entry_for(file, excerpts[file].text if file in excerpts else None) for file in report.files]
        added = {SAVED_FILES_KEY: entries, NOTES_KEY: report.notes}
        result["structuredContent"] = result["structuredContent"] | {
            key: items for key, items in added.items() if items
        }
    return result


def _empty_picture_notice(picture: JsonObject) -> JsonObject:
    """Return a text block to replace an image block that holds no base64, which a client would reject."""
    fields = excerpt(start_of(dumps(without(picture, "type"))), 2000)
    return text_block(f"[A picture is not shown, since it holds no base64: {fields}]")


def _changes(outcomes: Mapping[Download, SavedOrNot]) -> Iterator[Change]:
    """Yield the edits that put each download's path, or the reason for its failure, into the result's JSON."""
    splices: dict[Field, list[tuple[InField, str]]] = {}
    for download, outcome in outcomes.items():
        if isinstance(download, Embedded):
            for spot in download.spots:
                if isinstance(spot, InField) and (text := _text_for(spot, outcome)) is not None:
                    splices.setdefault(spot.field, []).append((spot, text))
        elif isinstance(download, Linked) and not (isinstance(outcome, NotSaved) and download.is_guess):
            yield from (_added_beside(field, outcome) for field in download.fields)
        elif isinstance(download, Chunked) and isinstance(outcome, Saved):
            yield from ((place, functools.partial(download.finished, outcome)) for place in download.places)
        elif isinstance(download, Chunked) and (download.first is not None or isinstance(outcome, Unfinished)):
            yield from (set_to((*place, download.content_key), _path_or_reason(outcome)) for place in download.places)
    for field, replacements in splices.items():
        pieces, position = [], 0
        for spot, text in sorted(replacements, key=lambda replacement: replacement[0].start):
            pieces += [field.masked[position : spot.start], text]
            position = spot.end
        yield set_to(field.place, field.placeholders.unmask("".join([*pieces, field.masked[position:]])))


def _text_for(spot: InField, outcome: SavedOrNot) -> str | None:
    """Return what takes the place of a file's base64, or None if the base64 has to stay."""
    if spot.is_whole:
        return _path_or_reason(outcome)
    if isinstance(outcome, Saved):
        return str(StandIn(str(outcome.path), outcome.sha256 or "", spot.spelling))
    # An unsaved `data:` URI stays, since it could not be put back if the model wrote its document again.
    return None if spot.spelling.prefix else _path_or_reason(outcome)


def _path_or_reason(outcome: SavedOrNot) -> str:
    """Return the file's path, or else why it was not saved, followed by its text if it is a short text file."""
    if not isinstance(outcome, NotSaved):
        return str(outcome.path)
    if outcome.content and media.is_text(outcome.content):
        return f"[Not saved. {outcome.reason} Its text follows.]\n{media.decode_text(outcome.content)}"
    return f"[Not saved. {outcome.reason}]"


def _added_beside(field: Field, outcome: SavedOrNot) -> Change:
    """Return the edit that adds a link's path, or the reason that it has none, beside the link.

    `download_url` gets `download_url_local_path` or `download_url_download_error`.
    """
    key, text = (
        (field.key + PATH_SUFFIX, str(outcome.path))
        if not isinstance(outcome, NotSaved)
        else (field.key + FAILURE_SUFFIX, outcome.reason)
    )
    index = field.place[-1]
    if not isinstance(index, int):
        return set_to((*field.place[:-1], key), text)

    def add_to_list(holder: JsonObject) -> JsonObject:
        """Put the text at the link's index in a list that is as long as the list of links."""
        count = len(holder[field.key])
        texts = [*holder[key]] if len(as_list(holder.get(key))) == count else [None] * count
        texts[index] = text
        return holder | {key: texts}

    return field.place[:-2], add_to_list


def _blocks_with_paths(blocks: list[JsonObject], outcomes: Mapping[Download, SavedOrNot]) -> list[JsonObject]:
    """Replace each block that holds a file by its path. A picture that a client would have shown stays visible."""
    replacements = {}
    for download, outcome in outcomes.items():
        for spot in download.spots if isinstance(download, Embedded) else ():
            if not isinstance(spot, InBlock):
                continue
            block = blocks[spot.index]
            kept = {key: block[key] for key in ("annotations", "_meta") if key in block}
            shown = _shown_in_place_of(block, outcome) if spot.is_picture else []
            if not spot.stays or not shown:
                replacements[spot.index] = [text_block(_path_or_reason(outcome)) | kept, *shown]
            elif _picture_in(shown[0]) != _picture_in(block):
                replacements[spot.index] = [shown[0] | kept]
    return [new for index, block in enumerate(blocks) for new in replacements.get(index, [block])]


def _picture_in(block: JsonObject) -> tuple[object, object]:
    """Return a picture block's media type and base64, for comparing two blocks."""
    holder = as_object(block.get("resource")) or block
    return holder.get("mimeType"), parse_whole(holder.get("data") or holder.get("blob"))


def _shown_in_place_of(picture: JsonObject, outcome: SavedOrNot) -> list[JsonObject]:
    """Return the blocks that show a picture: its preview, or else the original if a model's API would accept it."""
    if isinstance(outcome, Saved) and outcome.preview is not None:
        return outcome.preview
    holder = as_object(picture.get("resource")) or picture
    is_viewable = media.is_viewable(as_text(holder.get("mimeType"))) or (
        isinstance(outcome, Saved) and media.is_viewable(outcome.media_type)
    )
    return (
        [picture] if is_viewable and length_of(holder.get("data") or holder.get("blob") or "") <= _LARGEST_SHOWN else []
    )


def entry_for(file: Saved, text: str | None = None) -> JsonObject:
    """Return a file's entry for the list of saved files in the structured content."""
    entry = {"path": str(file.path), "name": file.path.name, "size": file.size, "mime_type": file.media_type}
    return entry if text is None else entry | {"text": text}


@attrs.frozen
class _Excerpt:
    """The text that is shown of one saved file: all of it, or its first lines."""

    text: str
    is_whole: bool


def _has_more_to_read(file: Saved, shown: _Excerpt | None) -> bool:
    """Return True if the reader could show the model more of this file than the result does."""
    if shown is not None:
        return not shown.is_whole
    if file.path.parent.name == COPIES_FOLDER:
        return False
    return file.media_type != media.UNKNOWN and not file.media_type.startswith(("audio/", "video/"))


def _excerpts(files: list[Saved], budget: int) -> dict[Saved, _Excerpt]:
    """Return the text to show of each text file. The shortest go first, so that as many as possible are whole."""
    found = {}
    for file in sorted(files, key=lambda file: file.size):
        if not file.size or not (file.encoding or media.is_text(file.head)):
            continue
        text = media.decode_text(file.head, file.encoding)
        if file.size <= budget:
            found[file] = _Excerpt(text, is_whole=True)
            budget -= file.size
        elif budget >= _FIRST_LINES_BYTES:
            found[file] = _Excerpt(f"{_first_lines(text)}\n[The file goes on.]", is_whole=False)
            budget -= _FIRST_LINES_BYTES
    return {file: found[file] for file in files if file in found}


def _first_lines(text: str) -> str:
    start = text.encode()[:_FIRST_LINES_BYTES].decode(errors="ignore")
    *whole_lines, cut_line = start.split("\n")
    return "\n".join(whole_lines[:_FIRST_LINES] or [cut_line]).rstrip("\r")
