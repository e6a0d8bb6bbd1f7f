"""The `FileInput` that stands for each file in a call ("File Arguments")."""

import base64
import hashlib
from collections.abc import Iterable, Iterator

import attrs
import trio

from ...blobs.places import Place
from ...blobs.text import LongText
from ...errors import TooLarge
from ...protocol.messages import Json, JsonObject
from ...text import human_size
from ..uploads.opening import LocalFile
from ..uploads.sending import Attachment
from .negotiation import Terms


@attrs.frozen
class FileInput:
    attachment: Attachment
    value: JsonObject

    @property
    def file(self) -> LocalFile:
        return self.attachment.file

    @property
    def is_out_of_band(self) -> bool:
        return self.file.size > 0 and "data" not in self.value


def attachments_in(value: Json, place: Place = ()) -> Iterator[tuple[Place, Attachment]]:
    if isinstance(value, Attachment):
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from attachments_in(item, (*place, key))


async def make_file_inputs(attachments: Iterable[Attachment], terms: Terms) -> list[FileInput]:
    """The same files give the same values, since every round of a call must have the same arguments."""
    inputs = []
    for number, attachment in enumerate(attachments, 1):
        file, mark = attachment.file, attachment.mark
        assert mark is not None
        value: JsonObject = {"id": f"file-{number}", "mimeType": file.media_type, "size": file.size}
        if mark.takes_name:
            value["name"] = file.name
        if mark.needs_digest:
            value["digest"] = {"algorithm": "sha-256", "value": await trio.to_thread.run_sync(_digest_of, file)}
        inputs.append(FileInput(attachment, value))

    # The smallest first, which leaves the fewest transfers.
    room = terms.max_inline_bytes
    for item in sorted(inputs, key=lambda item: item.file.size):
        if 0 < item.file.size <= room:
            item.value["data"] = LongText((item.file.span,))
            room -= item.file.size
    if not terms.has_upload and any(item.is_out_of_band for item in inputs):
        total = sum(item.file.size for item in inputs)
        raise TooLarge(
            f"The gateway takes {human_size(terms.max_inline_bytes)} of files in one call at most, "
            f"and this is {human_size(total)}. Send fewer or smaller files."
        )
    return inputs


def _digest_of(file: LocalFile) -> str:
    digest = hashlib.sha256()
    for block in file.span.blocks():
        trio.from_thread.check_cancelled()
        digest.update(block)
    return digest_value(digest.digest())


def digest_value(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
