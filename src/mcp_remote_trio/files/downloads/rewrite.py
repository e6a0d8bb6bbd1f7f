"""Puts paths into a result, in place of the bytes and beside the links. No I/O."""

from collections.abc import Mapping

from ...protocol.messages import JsonObject, text_block
from .. import media
from .candidates import EmbeddedFile, InBlock, InField, LinkedFile
from .folder import NotSaved, Saved
from .save_linked import Link
from .tool_result import Document, Field

PATH_SUFFIX = "_local_path"
FAILURE_SUFFIX = "_download_error"

Outcome = Saved | NotSaved


def rewrite_fields(embedded: Mapping[EmbeddedFile, Outcome], links: Mapping[Link, Outcome]) -> None:
    """A document that has no change keeps its own spelling."""
    splices: dict[Field, list[tuple[InField, str]]] = {}
    for candidate, outcome in embedded.items():
        place = candidate.place
        if isinstance(place, InField) and not _must_stay(candidate, place, outcome):
            splices.setdefault(place.field, []).append((place, stand_in_for(outcome)))

    changed: set[Document] = set()
    for field, replacements in splices.items():
        _splice(field, replacements)
        changed.add(field.document)
    for link, outcome in links.items():
        if isinstance(link, LinkedFile) and link.is_under_key and link.field is not None:
            _add_beside(link.field, outcome)
            changed.add(link.field.document)
    for document in changed:
        document.write_back()


def rewrite_blocks(
    blocks: list[JsonObject], embedded: Mapping[EmbeddedFile, Outcome], pictures: Mapping[int, list[JsonObject]]
) -> list[JsonObject]:
    """`pictures` has, by a block's index, the blocks that keep its picture visible."""
    replacements = {
        candidate.place.index: [text_block(stand_in_for(outcome))]
        for candidate, outcome in embedded.items()
        if isinstance(candidate.place, InBlock)
    }
    replacements.update(pictures)
    return [new for index, block in enumerate(blocks) for new in replacements.get(index, [block])]


def stand_in_for(outcome: Outcome) -> str:
    if isinstance(outcome, Saved):
        return str(outcome.path)
    if outcome.content and media.is_text(outcome.content):
        return f"[Not saved. {outcome.reason} Its text follows.]\n{media.decode_text(outcome.content)}"
    return f"[Not saved. {outcome.reason}]"


def _must_stay(candidate: EmbeddedFile, place: InField, outcome: Outcome) -> bool:
    """A picture that was not saved could not be put back, if its document were written again."""
    return isinstance(outcome, NotSaved) and candidate.data_uri is not None and not place.is_whole


def _splice(field: Field, replacements: list[tuple[InField, str]]) -> None:
    pieces = []
    position = 0
    for place, text in sorted(replacements, key=lambda replacement: replacement[0].start):
        pieces += [field.masked[position : place.start], text]
        position = place.end
    pieces.append(field.masked[position:])
    field.holder[field.key] = field.placeholders.unmask("".join(pieces))


def _add_beside(field: Field, outcome: Outcome) -> None:
    if isinstance(outcome, Saved):
        key, value = field.name + PATH_SUFFIX, str(outcome.path)
    else:
        key, value = field.name + FAILURE_SUFFIX, outcome.reason
    if field.holder is field.owner:
        field.owner[key] = value
        return
    # A list of links gets a list of the same length.
    links: list[str] = field.holder
    if not isinstance(field.owner.get(key), list) or len(field.owner[key]) != len(links):
        field.owner[key] = [None] * len(links)
    field.owner[key][field.key] = value
