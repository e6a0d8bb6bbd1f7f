"""Sends one file to its upload target, as the whole body or in a multipart form.

The file is streamed, and times out only if the store stalls. A PUT is retried after a transient failure. A POST
never is, since it may have been applied.
"""

import contextlib
import os
import re

import attrs
import trio

from ...common.retries import RETRYABLE_STATUSES, retry
from ...errors import AddressRefused, BridgeError, FileError, NetworkError, TlsError
from ...net.connection import Write
from .. import media
from ..progress import Progress
from ..uploads.opening import LocalFile
from .targets import TargetRoute, UploadForm, UploadTarget

STALL_SECONDS = 60
# A store may check or copy a large file before it answers.
ANSWER_SECONDS = 300
PUT_DELAYS = (0.5, 1)
_BLOCK_BYTES = 2**20
_FILE_NAME_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})
_REPLY_BYTES = 4096
_REPLY_SECONDS = 10


@attrs.frozen
class StoreReply:
    """The store's HTTP response to an upload."""

    status: int
    etag: str | None
    # The body, truncated to `_REPLY_BYTES`.
    body: str

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


class _StoreIsBusy(BridgeError):
    """Carries a reply with a retryable status, such as 503, since `retry` acts only on exceptions."""

    def __init__(self, reply: StoreReply) -> None:
        super().__init__(f"HTTP {reply.status}")
        self.reply = reply


async def put_file(file: LocalFile, upload: UploadTarget, route: TargetRoute, progress: Progress) -> StoreReply:
    """Upload the file, and return the store's last reply, whatever its status. Raise `FileError` if none came."""
    wrapping = Wrapping() if upload.form is None else wrapping_for(upload.form, file.name, file.media_type)
    body = _Body(file, wrapping, progress)

    async def attempt() -> StoreReply:
        reply = await _send_once(upload.method, body, route)
        if reply.status in RETRYABLE_STATUSES:
            raise _StoreIsBusy(reply)
        return reply

    def is_retryable(error: BridgeError) -> bool:
        return isinstance(error, NetworkError | _StoreIsBusy) and not isinstance(error, AddressRefused | TlsError)

    with route.explained():
        try:
            # Never retry a POST: it may have been applied, whatever error we saw.
            return await retry(attempt, PUT_DELAYS if upload.method == "PUT" else (), is_retryable)
        except _StoreIsBusy as busy:
            return busy.reply


async def _send_once(method: str, body: "_Body", route: TargetRoute) -> StoreReply:
    """Make one attempt at the upload. `body` extends the timeout each time that it makes progress."""
    content_type = body.wrapping.content_type
    headers = [("Content-Type", content_type)] if content_type else []
    with trio.move_on_after(STALL_SECONDS) as body.timeout:
        with await route.send(method, headers, body) as response:
            if response.status < 300 and not body.is_fully_sent:
                raise NetworkError(f"{route.url.host} accepted the file, and hung up before it had all of it.")
            start = b""
            # The status decides success, so a slow or broken response body is not a failure.
            with trio.move_on_after(_REPLY_SECONDS), contextlib.suppress(BridgeError):
                start = await response.read_up_to(_REPLY_BYTES)
        return StoreReply(response.status, response.headers.get("etag"), start[:_REPLY_BYTES].decode(errors="replace"))
    raise FileError(f"{route.url.host} stopped taking the file, or never answered.")


@attrs.frozen
class Wrapping:
    """The bytes before and after a file in a `multipart/form-data` body. The default is for a body with no form."""

    content_type: str | None = None
    before: bytes = b""
    after: bytes = b""


def wrapping_for(form: UploadForm, file_name: str, media_type: str) -> Wrapping:
    """Build the multipart wrapping for a form, with its fields first and the file last."""
    boundary = os.urandom(20).hex()
    lines = []
    for name, value in form.fields:
        lines += [f"--{boundary}", f'Content-Disposition: form-data; name="{name}"', "", value]
    lines += [
        f"--{boundary}",
        f'Content-Disposition: form-data; name="{form.file_field}"; filename="{_base_name(file_name)}"',
        f"Content-Type: {media.clean_type(media_type) or media.UNKNOWN}",
        "",
    ]
    before = "".join(f"{line}\r\n" for line in lines).encode(errors="replace")
    return Wrapping(f"multipart/form-data; boundary={boundary}", before, f"\r\n--{boundary}--\r\n".encode())


def _base_name(name: str) -> str:
    """Return the last component of `name`, escaped for the `filename` of a Content-Disposition header."""
    base = re.split(r"[/\\]", name)[-1]
    return "file" if base in ("", ".", "..") else base.translate(_FILE_NAME_ESCAPES)


@attrs.define
class _Body:
    """The `RequestBody` of an upload. It streams the file, reports progress, and keeps extending the timeout."""

    _file: LocalFile
    wrapping: Wrapping
    _progress: Progress
    timeout: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    is_fully_sent: bool = False
    # The furthest offset that any attempt has reached. Progress must not go backwards on a retry.
    _furthest: int = 0
    inline: None = None

    @property
    def size(self) -> int:
        return len(self.wrapping.before) + self._file.size + len(self.wrapping.after)

    async def write_to(self, write: Write) -> None:
        self.is_fully_sent = False
        file = self._file
        if self.wrapping.before:
            await write(self.wrapping.before)
        for start in range(0, file.size, _BLOCK_BYTES):
            end = min(start + _BLOCK_BYTES, file.size)
            await write(await trio.to_thread.run_sync(file.file.read, start, end - start))
            self.timeout.relative_deadline = STALL_SECONDS
            if end > self._furthest:
                gained, self._furthest = end - self._furthest, end
                await self._progress.advance(gained)
        if self.wrapping.after:
            await write(self.wrapping.after)
        self.is_fully_sent = True
        self.timeout.relative_deadline = ANSWER_SECONDS
