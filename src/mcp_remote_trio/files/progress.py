"""Sends progress notifications for the bridge's own uploads and downloads.

The progress of one call must only rise, whether a notification comes from the bridge or from the gateway.
"""

import math

import trio

from ..protocol.messages import PROGRESS, Caller, CallerProxy, Json, Notification

INTERVAL_SECONDS = 0.2
DOWNLOADING = "Downloading"
UPLOADING = "Uploading"


class Progress(CallerProxy):
    """Reports the bytes transferred for one call, at most once every `INTERVAL_SECONDS` and at the end.

    It is also the `Caller` that the tool's own notifications pass through, so that it can shift the gateway's figures
    and ours into one rising sequence.
    """

    def __init__(self, caller: Caller, token: Json) -> None:
        super().__init__(caller)
        self._token = token
        self._highest_sent: float = -1
        self._sent_at = -math.inf
        # The offsets added to the gateway's figures and to ours, which keep each above what the other has sent.
        self._gateway_offset: float = 0
        self._own_offset = 0
        self._message = DOWNLOADING
        self._done = 0
        # The bytes expected in all. None once any file's size is unknown.
        self._total: int | None = 0

    async def notify(self, note: Notification) -> None:
        if note.method == PROGRESS and _is_number(note.param("progress")):
            if self._gateway_offset:
                figures = [name for name in ("progress", "total") if _is_number(note.param(name))]
                note = note.with_params(**{name: note.param(name) + self._gateway_offset for name in figures})
            self._highest_sent = max(self._highest_sent, note.param("progress"))
            self._own_offset = math.floor(self._highest_sent) + 1 - self._done
        await self._caller.notify(note)

    def stop(self) -> None:
        """Send no more progress of our own.

        A download may outlast its call, and a client treats progress that comes after the result as an error.
        """
        self._token = None

    async def expect(self, size: int | None, message: str = DOWNLOADING) -> None:
        """Add a file of `size` bytes to the total. With None, the total becomes unknown."""
        self._message = message
        self._total = None if size is None or self._total is None else self._total + size
        await self.advance(0)

    async def advance(self, size: int) -> None:
        """Count `size` more bytes as transferred, and notify the client if a notification is due."""
        self._done += size
        reached = self._own_offset + self._done
        now = trio.current_time()
        is_due = now - self._sent_at >= INTERVAL_SECONDS or self._done == self._total
        if self._token is None or not is_due or reached <= self._highest_sent:
            return
        self._highest_sent = reached
        self._gateway_offset = reached + 1
        self._sent_at = now
        params = {"progressToken": self._token, "progress": reached, "message": self._message}
        if self._total:
            params["total"] = self._own_offset + self._total
        await self._caller.notify(Notification(PROGRESS, params))


def _is_number(value: Json) -> bool:
    return type(value) in (int, float)
