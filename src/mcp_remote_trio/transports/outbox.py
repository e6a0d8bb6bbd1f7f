"""The only way to stdout. It takes whole messages, so a cancellation tears no line."""

import contextlib
import logging
from collections.abc import Callable

import attrs
import trio

from ..blobs.codec import EncodedMessage, encode
from ..errors import BridgeError
from ..open_files import OpenFiles
from ..protocol.messages import Json, error_reply
from ..text import over_limit
from .descriptors import Descriptor

log = logging.getLogger(__name__)

_QUEUED_MESSAGES = 16
_SMALL_BYTES = 64 * 1024


@attrs.frozen
class _Queued:
    message: EncodedMessage
    # Its request may end before it is written.
    files: OpenFiles


class Outbox:
    def __init__(self, stdout: Descriptor, max_line_bytes: Callable[[], int | None]) -> None:
        self._max_line_bytes = max_line_bytes
        self._stdout = stdout
        self._queue, self._queued = trio.open_memory_channel[_Queued](_QUEUED_MESSAGES)
        # Messages that are waiting for room, queued, or being written.
        self._unwritten = 0

    async def send(self, message: Json) -> None:
        """Waits while the queue is full, which is how a slow client holds back the gateway.

        If it is cancelled, none of the message is sent.
        """
        encoded = encode(message)
        if encoded.size >= _SMALL_BYTES and (limit := self._max_line_bytes()) and encoded.size >= limit:
            if (shorter := _in_place_of(message, over_limit(encoded.size, limit))) is None:
                return
            encoded = encode(shorter)
        whole = encoded.inline
        if not self._unwritten and whole is not None and encoded.size < _SMALL_BYTES:
            # With nothing ahead of it, a small message need not wait for the writer's turn.
            written = self._stdout.write_now(whole + b"\n")
            if written > encoded.size:
                return
            encoded = EncodedMessage((whole[written:],), encoded.size - written)
        item = _Queued(encoded, OpenFiles().hold(*encoded.files))
        self._unwritten += 1
        try:
            await self._enqueue(item)
        except (trio.ClosedResourceError, trio.BrokenResourceError):  # The client has gone.
            self._done_with(item)
        except trio.Cancelled:
            self._done_with(item)
            raise

    def close(self) -> None:
        self._queue.close()

    async def write_queued(self) -> None:
        """Returns once closed and empty, or when the client has gone."""
        with contextlib.suppress(OSError), self._queued:
            async for item in self._queued:
                try:
                    await item.message.write_to(self._stdout.write)
                    await self._stdout.write(b"\n")
                finally:
                    self._done_with(item)
                del item  # Or the last message would stay in memory until the next.

    async def _enqueue(self, item: _Queued) -> None:
        try:
            # This cannot be cancelled, and the rest of a begun line always finds room.
            self._queue.send_nowait(item)
        except trio.WouldBlock:
            await self._queue.send(item)

    def _done_with(self, item: _Queued) -> None:
        self._unwritten -= 1
        item.files.close()


def _in_place_of(message: Json, how_large: str) -> Json:
    """Return what to send for a message that would make the client end the whole connection, if anything."""
    if isinstance(message, list):
        return [_in_place_of(reply, how_large) for reply in message]
    if "method" not in message:
        advice = "The request was carried out. Ask for less at a time."
        return error_reply(message["id"], BridgeError(f"The answer is {how_large} that this client takes. {advice}"))
    error = BridgeError(f"The gateway's {message['method']} is {how_large} that this client takes.")
    if "id" in message:
        raise error
    log.warning("%s It was left out.", error)
    return None
