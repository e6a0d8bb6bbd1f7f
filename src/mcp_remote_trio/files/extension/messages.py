"""The files extension's JSON objects: the file arguments that we send, and the targets that we receive.

`make_file_inputs` builds the `FileInput` that stands for each file in a call ("File Arguments"). Its only I/O is to
read a file for its digest.

`parse_upload_target` and `parse_download_target` validate a target's shape ("Targets", rules 1 to 5), with no I/O,
and raise `TargetRejected`. A target is a secret, so no error message quotes any part of one.
"""

import base64
import datetime
import hashlib
from collections.abc import Callable, Iterable, Iterator

import attrs
import trio

from ...blobs.places import Place
from ...blobs.text import LongText
from ...common.text import human_size, regex, word_set
from ...errors import TooLarge
from ...protocol.messages import Json, JsonObject
from ..transfers.targets import (
    Target,
    TargetRejected,
    UploadForm,
    UploadTarget,
    checked_headers,
    checked_url,
    is_part_name,
    is_part_value,
)
from ..uploads.opening import LocalFile
from ..uploads.sending import Attachment
from .negotiation import ExtensionTerms

_COMMON_MEMBERS = word_set("url path headers credentials expiresAt")
_UPLOAD_MEMBERS = _COMMON_MEMBERS | word_set("fileId method form")
_DOWNLOAD_MEMBERS = _COMMON_MEMBERS | word_set("name mimeType size digest")

# An absolute path of unreserved characters, with no "." or ".." segment.
_PATH = regex(r"(/(?!\.\.?(/|\Z))[A-Za-z0-9_~.-]+)+")
_SHA_256 = regex(r"[A-Za-z0-9_-]{43}")


@attrs.frozen(repr=False)
class DownloadTarget:
    """A file that a result offers: where to fetch it, and what the gateway says about it."""

    target: Target
    name: str | None
    media_type: str
    size: int
    digest: str | None


def parse_upload_target(value: Json) -> UploadTarget:
    members = _Members(value, _UPLOAD_MEMBERS)
    target = _parse_target(members)
    method = members.optional("method", lambda method: method in ("PUT", "POST")) or "PUT"
    form = members.optional("form", _is_object)
    return UploadTarget(
        target, method, None if form is None else _parse_form(form), members.required("fileId", _is_text)
    )


def parse_download_target(value: Json) -> DownloadTarget:
    members = _Members(value, _DOWNLOAD_MEMBERS)
    digest = members.optional("digest", _is_object)
    return DownloadTarget(
        _parse_target(members),
        name=members.optional("name", _is_text),
        media_type=members.required("mimeType", _is_text),
        size=int(members.required("size", _is_size)),
        digest=None if digest is None else _parse_digest(digest),
    )


class _Members:
    """Reads and validates the members of a JSON object.

    Any member outside `known`, apart from `_meta`, is rejected. A member that is null counts as absent.
    """

    def __init__(self, value: Json, known: frozenset[str]) -> None:
        if not isinstance(value, dict):
            raise TargetRejected("it is not an object")
        self._members: JsonObject = {name: item for name, item in value.items() if item is not None}
        if self._members.keys() - known - {"_meta"}:
            raise TargetRejected("it has a member that the files extension does not define")

    def optional(self, name: str, is_valid: Callable[[Json], object]) -> Json:
        if name in self._members and not is_valid(self._members[name]):
            raise TargetRejected(f"its `{name}` is not valid")
        return self._members.get(name)

    def required(self, name: str, is_valid: Callable[[Json], object]) -> Json:
        if name not in self._members:
            raise TargetRejected(f"it has no `{name}`")
        return self.optional(name, is_valid)


def _is_text(value: Json) -> bool:
    return isinstance(value, str)


def _is_object(value: Json) -> bool:
    return isinstance(value, dict)


def _is_size(value: Json) -> bool:
    return type(value) in (int, float) and value >= 0 and value == int(value)


def _parse_target(members: _Members) -> Target:
    """Parse the members that upload and download targets have in common."""
    url = members.optional("url", _is_text)
    path = members.optional("path", lambda path: _is_text(path) and _PATH.fullmatch(path))
    if (url is None) == (path is None):
        raise TargetRejected("it must have either a `url` or a `path`")
    includes_credentials = members.required("credentials", lambda value: value in ("omit", "include")) == "include"
    expires_at = members.optional("expiresAt", _is_text)
    return Target(
        url=None if url is None else checked_url(url),
        path=path,
        headers=checked_headers(
            members.optional("headers", _is_object) or {}, path is not None or includes_credentials
        ),
        includes_credentials=includes_credentials,
        expires_at=None if expires_at is None else _parse_time(expires_at),
    )


def _parse_time(text: str) -> datetime.datetime:
    """Parse an `expiresAt` timestamp. A time with no zone is taken as UTC."""
    try:
        time = datetime.datetime.fromisoformat(text.upper())
    except ValueError:
        raise TargetRejected("its `expiresAt` is not a time") from None
    return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)


def _parse_form(value: Json) -> UploadForm:
    members = _Members(value, word_set("fields fileField"))
    file_field = members.required("fileField", is_part_name)
    fields = []
    for item in members.required("fields", lambda fields: isinstance(fields, list)):
        field = _Members(item, word_set("name value"))
        name = field.required("name", lambda name: is_part_name(name) and name != file_field)
        fields.append((name, field.required("value", is_part_value)))
    return UploadForm(fields, file_field)


def _parse_digest(value: Json) -> str:
    """Validate a `digest` object, which must be SHA-256, and return its value."""
    members = _Members(value, word_set("algorithm value"))
    members.required("algorithm", lambda algorithm: algorithm == "sha-256")
    return str(members.required("value", lambda text: _is_text(text) and _SHA_256.fullmatch(text)))


@attrs.frozen
class FileInput:
    """A file in a call, with `value`, the JSON object that stands for it in the arguments."""

    attachment: Attachment
    value: JsonObject

    @property
    def file(self) -> LocalFile:
        return self.attachment.file

    @property
    def is_out_of_band(self) -> bool:
        """Whether the file needs a separate upload, since it is neither inline nor empty."""
        return self.file.size > 0 and "data" not in self.value


def attachments_in(value: Json, place: Place = ()) -> Iterator[tuple[Place, Attachment]]:
    """Yield each `Attachment` in `value`, at any depth, with its place."""
    if isinstance(value, Attachment):
        yield place, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from attachments_in(item, (*place, key))


async def make_file_inputs(attachments: Iterable[Attachment], terms: ExtensionTerms) -> list[FileInput]:
    """Return a `FileInput` for each attachment, with as many of the files inline as the gateway allows.

    The same files always give the same values, since every round of a call must have the same arguments. Raise
    `TooLarge` if a file does not fit inline and the gateway takes no uploads.
    """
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

    # Put the smallest files inline first, which leaves the fewest uploads.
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
    """Encode a digest as the extension writes it: URL-safe base64 with no padding."""
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
