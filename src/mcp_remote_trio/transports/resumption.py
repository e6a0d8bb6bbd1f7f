"""Looks for a call's reply after its own HTTP response has ended without one.

From outside, a tool that is still working looks the same as a server that will never send the
reply. So each search has a bound, and a call that is given up may have run.
"""

from typing import NoReturn

import trio

from ..errors import BridgeError, NetworkError
from ..protocol.outcomes import is_harmless
from ..retries import Backoff
from ..tasks import open_nursery
from .events import EventReader
from .http_session import HttpSession
from .outgoing import OutgoingCall

MAX_FAILURES = 3
# How long a reply may take after a break. Under the minute that most clients wait.
REPLAY_SECONDS = 45
# The same once the server has shown that it resumes, or has closed the stream on purpose to have us poll.
POLLING_SECONDS = 1800
# The same for a request that can simply be made again.
HARMLESS_SECONDS = 10
_MIN_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 300


def retry_delay(events: EventReader, default: float) -> float:
    """What the stream's `retry` field asks for, within reason."""
    if events.retry_seconds is None:
        return default
    return min(max(events.retry_seconds, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)


def stream_ended(session: HttpSession) -> NetworkError:
    return NetworkError(f"The stream from {session.url.authority} ended before the reply came.")


async def resume(session: HttpSession, call: OutgoingCall, events: EventReader, was_cut: bool) -> None:
    """Read on from the last event's id, until the call is settled."""
    is_polling = not was_cut and events.retry_seconds is not None
    async with open_nursery(cancel_at_exit=True) as nursery:
        nursery.start_soon(_give_up_when_silent, session, call, is_polling)
        await _reconnect_until_settled(session, call, events)


async def _reconnect_until_settled(session: HttpSession, call: OutgoingCall, events: EventReader) -> None:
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
    patience: float = POLLING_SECONDS if is_polling else REPLAY_SECONDS
    if is_harmless(call.request) and not is_polling:
        patience = HARMLESS_SECONDS
    doubtful_until = trio.current_time() + POLLING_SECONDS
    while True:
        messages_before, progress_before = call.messages_received, call.progress_received
        await trio.sleep(patience)
        if call.progress_received != progress_before:
            patience = POLLING_SECONDS
        elif not call.open_questions:
            # Other messages prove less: a server that does not replay may take this for its notification stream.
            has_had_enough = patience < POLLING_SECONDS and trio.current_time() >= doubtful_until
            if call.messages_received == messages_before or has_had_enough:
                raise stream_ended(session)


async def wait_on_notification_stream(session: HttpSession, stream_is_down: trio.Event) -> NoReturn:
    """After a 202, where a reply was due. The caller cancels this when the reply comes.

    `stream_is_down` is from before the request was sent.
    """
    await stream_is_down.wait()
    if session.may_have_stream:
        await trio.sleep(REPLAY_SECONDS)
    raise NetworkError(f"{session.url.authority} accepted the request, but sent no reply.")
