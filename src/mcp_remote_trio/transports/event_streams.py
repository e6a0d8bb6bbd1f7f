"""The GET event streams of handshake-era Streamable HTTP.

`NotificationStream` keeps open the stream on which the gateway sends the messages that belong to no call.

`resume` and `wait_on_notification_stream` look for a call's reply after its own HTTP response has ended without
one. From outside, a tool that is still working looks the same as a server that will never send the reply. So each
search has a limit, and a call that is given up may have run.
"""

import logging
from collections.abc import Callable
from typing import NoReturn

import trio

from ..common.retries import Backoff
from ..common.tasks import open_nursery
from ..errors import BridgeError, MessageError, NetworkError
from ..gateway.refusals import session_lost
from ..protocol.outcomes import is_harmless, suggests_lost_session
from .events import EventReader
from .http_session import HttpSession
from .in_flight import OutgoingCall

log = logging.getLogger(__name__)

# How many reconnections in a row may bring nothing new before a call is given up.
MAX_FAILURES = 3
# How long a call may be silent after its stream broke. Under the minute that most clients wait.
REPLAY_SECONDS = 45
# The same timeout once the server has shown that it resumes, or has closed the stream on purpose to have us poll.
POLLING_SECONDS = 1800
# The same timeout for a harmless request, which can simply be retried.
HARMLESS_SECONDS = 10
_MIN_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 300

# By the specification, a server with no notification stream answers 405. One with no GET route answers these.
_NO_ROUTE_STATUSES = (200, 202, 204, 400, 404, 406, 501)
# A stream that lasted this long was working, so the backoff is reset.
_HEALTHY_SECONDS = 1


def retry_delay(events: EventReader, default: float) -> float:
    """Return the delay that the stream's `retry` field asks for, clamped, or `default` if it has sent none."""
    if events.retry_seconds is None:
        return default
    return min(max(events.retry_seconds, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)


def stream_ended(session: HttpSession) -> NetworkError:
    return NetworkError(f"The stream from {session.url.authority} ended before the reply came.")


async def resume(session: HttpSession, call: OutgoingCall, events: EventReader, was_cut: bool) -> None:
    """Reconnect with `Last-Event-ID` and read on until the call is settled. Raise `NetworkError` on giving up.

    `was_cut` is False if the server ended the stream cleanly. If it also sent `retry`, it wants us to poll.
    """
    is_polling = not was_cut and events.retry_seconds is not None
    async with open_nursery(cancel_at_exit=True) as nursery:
        nursery.start_soon(_give_up_when_silent, session, call, is_polling)
        await _reconnect_until_settled(session, call, events)


async def _reconnect_until_settled(session: HttpSession, call: OutgoingCall, events: EventReader) -> None:
    """Reopen and read the stream until the call is settled, or `MAX_FAILURES` tries in a row bring nothing."""
    backoff = Backoff(first=0.25)
    failures = 0
    while not call.is_settled:
        last_id = events.last_id
        if failures == MAX_FAILURES or last_id is None:
            raise stream_ended(session)
        await trio.sleep(retry_delay(events, backoff.next()))
        failures += 1
        try:
            response = await session.open_stream(events)
        except BridgeError as error:
            if error.is_transient:
                continue
            raise stream_ended(session) from error
        with response:
            await session.read_events(response, events, call)
        # A server that sent `retry` may close as often as it likes: that is how it has us poll.
        if events.last_id != last_id or events.retry_seconds:
            failures = 0
            backoff.reset()


async def _give_up_when_silent(session: HttpSession, call: OutgoingCall, is_polling: bool) -> NoReturn:
    """Raise `NetworkError` once the call has been silent for too long.

    Progress lengthens the timeout to `POLLING_SECONDS`. The call is not given up while the client owes it an
    answer.
    """
    timeout: float = POLLING_SECONDS if is_polling else REPLAY_SECONDS
    if is_harmless(call.request) and not is_polling:
        timeout = HARMLESS_SECONDS
    doubtful_until = trio.current_time() + POLLING_SECONDS
    while True:
        messages_before, progress_before = call.messages_received, call.progress_received
        await trio.sleep(timeout)
        if call.progress_received != progress_before:
            timeout = POLLING_SECONDS
        elif not call.open_questions:
            # Messages other than progress prove less, so they extend the wait only until `doubtful_until`. A server
            # that does not replay may be using this GET as its notification stream.
            is_past_deadline = timeout < POLLING_SECONDS and trio.current_time() >= doubtful_until
            if call.messages_received == messages_before or is_past_deadline:
                raise stream_ended(session)


async def wait_on_notification_stream(session: HttpSession, stream_is_down: trio.Event) -> NoReturn:
    """Wait for a reply to come on the notification stream, after the POST got only a 202 or an empty body.

    The caller cancels this when the reply comes. Once the stream has gone down, raise `NetworkError`, after time
    for a replay if the gateway may have a stream. `stream_is_down` must be taken from the session before the
    request is sent, so that no break is missed.
    """
    await stream_is_down.wait()
    if session.may_have_stream:
        await trio.sleep(REPLAY_SECONDS)
    raise NetworkError(f"{session.url.authority} accepted the request, but sent no reply.")


class NotificationStream:
    """Reads the GET stream that carries the messages that belong to no call. It outlives each session."""

    def __init__(self) -> None:
        # Until the stream has opened once, in any session, a 404 says nothing about the session.
        self._has_ever_opened = False
        self._is_first_try = True

    async def read(self, session: HttpSession, on_connected: Callable[[], None]) -> None:
        """Route the stream's messages, and reconnect with backoff whenever it ends.

        Return if the gateway has no such stream. Raise `SessionLost` if the gateway has forgotten the session.
        """
        events = EventReader()
        backoff = Backoff()
        while True:
            started = trio.current_time()
            last_id = events.last_id
            try:
                await self._read_once(session, events, on_connected)
            except BridgeError as error:
                on_connected()  # Nobody should wait for the stream any longer.
                if self._means_no_stream(error):
                    session.may_have_stream = False
                    return
                if session.id is not None and suggests_lost_session(error):
                    raise session_lost(session.url, error) from error
                if error.status in (400, 410) or isinstance(error, MessageError):  # Resuming would fail again.
                    events.restart(from_last_id=False)
                log.debug("The notification stream failed: %s", error)
                await trio.sleep(max(backoff.next(), retry_delay(events, 0)))
            else:
                if events.last_id != last_id or trio.current_time() - started > _HEALTHY_SECONDS:
                    backoff.reset()
                await trio.sleep(retry_delay(events, backoff.next()))

    async def _read_once(self, session: HttpSession, events: EventReader, on_connected: Callable[[], None]) -> None:
        """Open the stream and read it to its end. `session.stream_is_down` is unset meanwhile."""
        is_down = session.stream_is_down = trio.Event()
        # Only the first try takes a new connection, which leaves the warm one for calls. A gateway may end the
        # stream every second, and later tries then reuse the stream's connection.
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
