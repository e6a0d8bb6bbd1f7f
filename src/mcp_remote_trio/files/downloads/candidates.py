"""What the rules find: things in a result that may be files."""

import enum

import attrs

from ...blobs.text import Text
from ..saved_files import TakenUri
from .tool_result import Field


class Base64Hint(enum.IntEnum):
    """How strongly its surroundings suggest that a string is a file in base64."""

    NO = enum.auto()
    VAGUE = enum.auto()  # A key such as `content` or `data`.
    DESCRIBED = enum.auto()  # The same, beside a file's name or type.
    LIKELY = enum.auto()  # `file_content`, `image_bytes`
    STATED = enum.auto()  # `base64_image`, or prose that says "base64".
    DECLARED = enum.auto()  # A sibling `encoding`, which may be left over from before it was decoded.
    CERTAIN = enum.auto()  # The registry, a `data:` prefix or the protocol itself.


@attrs.frozen
class FileInfo:
    """What the result says a file is called, and what it is. Neither can be trusted."""

    name: str | None = None
    media_type: str | None = None
    # Set for a name from a URL, prose or the call's arguments. Its extension yields to the content.
    is_name_borrowed: bool = False


@attrs.frozen
class InField:
    """A stretch of a string, by its position in `field.masked`."""

    field: Field
    start: int
    end: int

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end == len(self.field.masked)


@attrs.frozen
class InBlock:
    index: int
    # Whether clients show this block to the model, so that it must stay or be replaced by a copy.
    is_picture: bool = False


@attrs.frozen(eq=False)
class EmbeddedFile:
    """A string that may be a file's bytes."""

    place: InField | InBlock
    text: Text
    info: FileInfo
    hint: Base64Hint = Base64Hint.CERTAIN
    # The sizes that stand beside it.
    sizes: tuple[int, ...] = ()
    # Set if it is only part of a file, to tell it from the other parts: "from-4096".
    part: str | None = None
    data_uri: TakenUri | None = None
    # Whether the prose around it gives any sign that it was cut. It is then a file only if its bytes show otherwise.
    may_be_cut: bool = False


@attrs.frozen(eq=False)
class LinkedFile:
    url: str
    info: FileInfo
    # Where it was found. None for a `resource_link`.
    field: Field | None = None
    # Whether its path is added beside its key. If not, it is a guess, whose failure goes unsaid.
    is_under_key: bool = False
    # As a `resource_link` states it.
    size: int | None = None


@attrs.frozen(eq=False)
class ResourceFile:
    """A file of the gateway's own, to be had with `resources/read`."""

    uri: str
    info: FileInfo


Candidate = EmbeddedFile | LinkedFile | ResourceFile


def field_of(candidate: Candidate) -> Field | None:
    if isinstance(candidate, EmbeddedFile) and isinstance(candidate.place, InField):
        return candidate.place.field
    return candidate.field if isinstance(candidate, LinkedFile) else None
