"""The GET stream on which a handshake-era gateway says what belongs to no call."""

import logging
from collections.abc import Callable

import trio

from ..errors import BridgeError, MessageError
from ..gateway.refusals import session_lost
from ..protocol.outcomes import suggests_lost_session
from ..retries import Backoff
from .events import EventReader
from .http_session import HttpSession
from .resumption import retry_delay

log = logging.getLogger(__name__)

# The specification has a server without the stream say 405. One that has no GET route at all says these.
_NO_ROUTE_STATUSES = (200, 202, 204, 400, 404, 406, 501)
# A stream that lasted this long was working, so the next one need not wait longer.
_HEALTHY_SECONDS = 1


class NotificationStream:
    def __init__(self) -> None:
        # Until it has opened once, in any session, a 404 says nothing about the session.
        self._has_ever_opened = False
        self._is_first_try = True

    async def read(self, session: HttpSession, on_connected: Callable[[], None]) -> None:
        """Reconnects without end. Returns if the gateway has no such stream."""
        events = EventReader()
        backoff = Backoff()
        while True:
            started = trio.current_time()
            last_id = events.last_id
            try:
                await self._read_once(session, events, on_connected)
            except BridgeError as error:
                on_connected()  # Nobody should wait for it any longer.
                if self._means_no_stream(error):
                    session.may_have_stream = False
                    return
                if session.id is not None and suggests_lost_session(error):
                    raise session_lost(session.url, error) from error
                if error.status in (400, 410) or isinstance(error, MessageError):  # Resuming would repeat it.
                    events.restart(from_last_id=False)
                log.debug("The notification stream failed: %s", error)
                await trio.sleep(max(backoff.next(), retry_delay(events, 0)))
            else:
                if events.last_id != last_id or trio.current_time() - started > _HEALTHY_SECONDS:
                    backoff.reset()
                await trio.sleep(retry_delay(events, backoff.next()))

    async def _read_once(self, session: HttpSession, events: EventReader, on_connected: Callable[[], None]) -> None:
        is_down = session.stream_is_down = trio.Event()
        # Only the first: a gateway may end the stream every second, and its connection then serves again.
        wants_new_connection, self._is_first_try = self._is_first_try, False
        try:
            with await session.open_stream(events, wants_new_connection) as response:
                self._has_ever_opened = True
                on_connected()
                await session.read_events(response, events, None)
        finally:
            is_down.set()

    def _means_no_stream(self, error: BridgeError) -> bool:
        return error.status == 405 or (error.status in _NO_ROUTE_STATUSES and not self._has_ever_opened)
