"""The values that a plan is made of: each file that a result holds or leads to, and where it stands there."""

import attrs

from ...blobs.decoding import Decoded, Spelling
from ...tools.dispatchers import ToolCall
from .fields import Field
from .names import FileInfo
from .pipeline import Fetch


@attrs.define(kw_only=True, eq=False)
class Download:
    call: ToolCall
    info: FileInfo
    # Why it is taken for a file that the call was for. The debug log prints it.
    reason: str


@attrs.frozen(eq=False)
class InField:
    """A stretch of a string that holds a file, by its position in `field.masked`."""

    field: Field
    start: int
    end: int
    spelling: Spelling

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end == len(self.field.masked)


@attrs.frozen(eq=False)
class InBlock:
    """A content block that holds a file."""

    index: int
    # The URI of an embedded resource.
    uri: str | None = None
    # Whether clients show the block to the model, so that it must stay or be replaced by a smaller copy.
    is_picture: bool = False
    stays: bool = False
    has_data_prefix: bool = False


@attrs.define(kw_only=True, eq=False)
class Embedded(Download):
    """A file whose bytes are in the result."""

    decoded: Decoded
    # A result usually holds each file twice, and all the copies get the one path.
    spots: list[InField | InBlock]
    # Set if it is only a part of a file, to tell it from the other parts: "from-4096".
    part: str | None = None

    @property
    def is_only_shown(self) -> bool:
        """Whether it came only as a picture for the model to see, so that nobody has asked to keep it."""
        return all(isinstance(spot, InBlock) and spot.stays and spot.uri is None for spot in self.spots)


@attrs.define(kw_only=True, eq=False)
class Linked(Download):
    """A file at a URL, or one of the gateway's own resources."""

    address: str
    # The fields that get its path beside them. With none it is only a guess, whose failure goes unsaid.
    fields: list[Field] = attrs.field(factory=list)
    is_guess: bool = False
    size: int | None = None

    @property
    def is_on_the_web(self) -> bool:
        return self.address.startswith(("https://", "http://"))


@attrs.define(kw_only=True, eq=False)
class Offered(Download):
    """A file that a layer beneath knows how to fetch, as the files extension does."""

    fetch: Fetch
