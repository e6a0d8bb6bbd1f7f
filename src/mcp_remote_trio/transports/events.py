"""Reads server-sent events from an HTTP response into a `MessageBuffer`, one event at a time."""

import collections

from ..blobs.message_buffer import MessageBuffer
from ..net.response import HttpResponse
from ..protocol.sse import EventEnd, SseParser

EVENT_STREAM = "text/event-stream"
MESSAGE_EVENT = "message"


class EventReader:
    """Reads the events of one stream, and remembers its last event id and `retry` delay across reconnections."""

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
        """Reset the parser for a new connection, dropping any unfinished event.

        With `from_last_id=False`, also forget the last event id, so that the stream is not resumed.
        """
        self._parser = SseParser(self.last_id if from_last_id else None, self.retry_seconds)
        self._parsed.clear()

    def feed(self, data: bytes) -> None:
        self._parsed.extend(self._parser.feed(data))

    async def read_into(self, buffer: MessageBuffer, response: HttpResponse) -> str | None:
        """Read the next event's data into `buffer`, and return its type. Return None if the stream ends first.

        If the buffer fails on what may be a reply, return at once, in the middle of that event.
        """
        while True:
            while self._parsed:
                item = self._parsed.popleft()
                if not isinstance(item, EventEnd):
                    await buffer.add(item)
                elif not buffer.is_blank:  # A blank event only primes the stream with an id.
                    return item.type
            # A reply that is over the size limit fails at once. Any other message is read to its end and skipped.
            if buffer.failure is not None and not buffer.envelope.has_method:
                return MESSAGE_EVENT
            data = await response.read()
            if not data:
                return None
            self.feed(data)
