"""Reading server-sent events from the gateway, one message at a time."""

import collections

from ..blobs.message_buffer import MessageBuffer
from ..net.response import HttpResponse
from ..protocol.sse import EventEnd, SseParser

EVENT_STREAM = "text/event-stream"
MESSAGE_EVENT = "message"


class EventReader:
    """The events of one stream, across the connections that carry it."""

    def __init__(self) -> None:
        self._parser = SseParser()
        self._parsed: collections.deque[bytes | EventEnd] = collections.deque()

    @property
    def last_id(self) -> str | None:
        return self._parser.last_id

    @property
    def retry_seconds(self) -> float | None:
        return self._parser.retry

    def restart(self, *, from_last_id: bool = True) -> None:
        """For a new connection. An unfinished event is dropped."""
        self._parser = SseParser(self.last_id if from_last_id else None, self.retry_seconds)
        self._parsed.clear()

    def feed(self, data: bytes) -> None:
        self._parsed.extend(self._parser.feed(data))

    async def read_into(self, buffer: MessageBuffer, response: HttpResponse) -> str | None:
        """Returns the next event's type, or None if the stream ends first."""
        while True:
            while self._parsed:
                item = self._parsed.popleft()
                if not isinstance(item, EventEnd):
                    await buffer.add(item)
                elif not buffer.is_blank:  # A blank event only primes the stream with an id.
                    return item.type
            # A reply that is past its limit fails at once. Another message is read to its end and skipped.
            if buffer.failure is not None and not buffer.envelope.has_method:
                return MESSAGE_EVENT
            data = await response.read()
            if not data:
                return None
            self.feed(data)
