"""Saves the files that are inside a result. It blocks: use a thread."""

import attrs

from ...blobs.decoding import HEAD_BYTES, Decoded, decode_base64
from ...blobs.text import Text
from ...errors import FileError
from ...text import excerpt, over_limit
from .candidates import EmbeddedFile, FileInfo
from .endings import is_whole_picture
from .evidence import is_file
from .folder import DownloadFolder, NotSaved, Saved
from .names import PART_EXTENSION, with_name_from_call
from .tool_result import ToolCall

MAX_FILES = 200


@attrs.define
class _File:
    decoded: Decoded
    info: FileInfo
    # A result usually holds each file twice, and all the copies get the one path.
    copies: list[EmbeddedFile]


class _Files:
    """The distinct files among the candidates. Two are one if their bytes match and their names do not differ."""

    def __init__(self) -> None:
        self.in_order: list[_File] = []
        self.has_overflowed = False
        self._by_content: dict[bytes, list[_File]] = {}

    def add(self, candidate: EmbeddedFile, decoded: Decoded, is_sure: bool) -> None:
        """A doubtful string is a file after all if it repeats one."""
        alike = self._by_content.setdefault(b"%d:%s" % (decoded.size, decoded.head), [])
        info = candidate.info
        for file in alike:
            if _may_share_a_name(file.info, info) and file.decoded.same_bytes(decoded):
                file.copies.append(candidate)
                file.info = _better_of(file.info, info)
                return
        if is_sure and len(self.in_order) == MAX_FILES:
            self.has_overflowed = True
        elif is_sure:
            alike.append(_File(decoded, info, [candidate]))
            self.in_order.append(alike[-1])


def _may_share_a_name(first: FileInfo, second: FileInfo) -> bool:
    return first.name == second.name or not (_is_named(first) and _is_named(second))


def _is_named(info: FileInfo) -> bool:
    return info.name is not None and (not info.is_name_borrowed or "." in info.name)


def _better_of(first: FileInfo, second: FileInfo) -> FileInfo:
    best = second if _is_named(second) and not _is_named(first) else first
    return attrs.evolve(best, media_type=best.media_type or first.media_type or second.media_type)


@attrs.frozen
class EmbeddedOutcomes:
    by_candidate: dict[EmbeddedFile, Saved | NotSaved]
    has_overflowed: bool


def save_embedded(candidates: list[EmbeddedFile], call: ToolCall, folder: DownloadFolder, cap: int) -> EmbeddedOutcomes:
    """A candidate that is no file has no outcome. One file's failure costs the others nothing."""
    files = _distinct_files(candidates)
    outcomes: dict[EmbeddedFile, Saved | NotSaved] = {}
    for file in files.in_order:
        if len(files.in_order) == 1:
            file.info = with_name_from_call(file.info, call.arguments)
        outcomes.update(dict.fromkeys(file.copies, _save(file, call, folder, cap)))
    return EmbeddedOutcomes(outcomes, files.has_overflowed)


def _distinct_files(candidates: list[EmbeddedFile]) -> _Files:
    decodings: dict[Text, Decoded | None] = {}
    files = _Files()
    doubtful = []
    for candidate in candidates:
        if candidate.text not in decodings:
            decodings[candidate.text] = decode_base64(candidate.text)
        decoded = decodings[candidate.text]
        if decoded is None:
            continue
        if is_file(candidate, decoded):
            files.add(candidate, decoded, is_sure=True)
        else:
            doubtful.append((candidate, decoded))
    for candidate, decoded in doubtful:
        files.add(candidate, decoded, is_sure=False)
    return files


def _save(file: _File, call: ToolCall, folder: DownloadFolder, cap: int) -> Saved | NotSaved:
    decoded, info = file.decoded, file.info
    content = decoded.head if decoded.size <= HEAD_BYTES else None
    if decoded.size > cap:
        name = excerpt(info.name or "It", 80)
        return NotSaved(
            f"{name} is {over_limit(decoded.size, cap)}. The bridge's setting ARCADE_MAX_FILE_BYTES raises it.", content
        )

    part = _part_of(file)
    if part is not None:
        info = FileInfo(f"{info.name or call.name}.{part}{PART_EXTENSION}")
    uris = [copy.data_uri for copy in file.copies if copy.data_uri]
    try:
        saved = folder.save(decoded.blocks(), info, call.name, uris)
    except FileError as error:
        return NotSaved(str(error), content)
    return attrs.evolve(saved, is_part=part is not None)


def _part_of(file: _File) -> str | None:
    part = next((copy.part for copy in file.copies if copy.part), None)
    # The signs of a part may be about something else, such as the text beside a screenshot.
    if part is not None and is_whole_picture(file.decoded):
        return None
    return part
