"""The values that a download plan is made of: each file that a result holds or leads to, and its place there.

The kinds of `Download` are `Embedded`, `Linked`, `Offered` and `chunks.Chunked`. They compare by identity, and are
the keys of the outcomes that `save` returns.
"""

import attrs

from ...blobs.decoding import Decoded, Spelling
from ...tools.dispatchers import ToolCall
from .fields import Field
from .names import FileInfo
from .pipeline import Fetch


@attrs.define(kw_only=True, eq=False)
class Download:
    """One file to save, with the tool call that returned it."""

    call: ToolCall
    info: FileInfo
    # Why the planner decided to save this file. The debug log prints it.
    reason: str


@attrs.frozen(eq=False)
class InField:
    """The place of a file's base64 inside a string: `field.masked[start:end]`."""

    field: Field
    start: int
    end: int
    spelling: Spelling

    @property
    def is_whole(self) -> bool:
        """True if the file is the whole string, with no text around it."""
        return self.start == 0 and self.end == len(self.field.masked)


@attrs.frozen(eq=False)
class InBlock:
    """The place of a file that is a content block of its own, such as an image or an embedded resource."""

    index: int
    # The URI of an embedded resource.
    uri: str | None = None
    # True if clients show the block to the model, so that it must stay or be replaced by a smaller copy.
    is_picture: bool = False
    # True if the block is a picture that is small enough to stay in the result.
    stays: bool = False
    # True if the server put a whole `data:` URI where only base64 belongs.
    has_data_prefix: bool = False


@attrs.define(kw_only=True, eq=False)
class Embedded(Download):
    """A file whose bytes are in the result."""

    decoded: Decoded
    # Each place that holds the file. A result usually holds it twice, and every copy gets the same path.
    spots: list[InField | InBlock]
    # Set if the bytes are only part of a file. The label tells it from the other parts: "from-4096".
    part: str | None = None

    @property
    def is_only_shown(self) -> bool:
        """True if the file came only as a picture for the model to see, so that nobody has asked to keep it."""
        return all(isinstance(spot, InBlock) and spot.stays and spot.uri is None for spot in self.spots)


@attrs.define(kw_only=True, eq=False)
class Linked(Download):
    """A file at a URL, or a resource that the gateway serves through `resources/read`."""

    address: str
    # The fields that hold the link. The saved file's path is added beside each.
    fields: list[Field] = attrs.field(factory=list)
    # True if the link is only guessed to lead to a file. A failure to fetch it is then not reported.
    is_guess: bool = False
    # The size that a `resource_link` block states.
    size: int | None = None

    @property
    def is_on_the_web(self) -> bool:
        return self.address.startswith(("https://", "http://"))


@attrs.define(kw_only=True, eq=False)
class Offered(Download):
    """A file that comes with its own function to fetch it. The files extension offers its downloads this way."""

    fetch: Fetch
