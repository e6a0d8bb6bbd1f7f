"""A session with a handshake-era gateway, which is renewed when the gateway loses it.

A renewal replays the handshake, the log level and the resource subscriptions, so the client need not repeat them.
Concurrent requests share one renewal. A request that met the lost session is retried once, if `may_resend` allows.
"""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from ..common.open_files import NO_OWNER
from ..common.retries import Backoff, retry
from ..common.shared_work import SharedWork
from ..common.tasks import Supervisor, open_supervisor
from ..errors import AuthError, BridgeError, SessionLost
from ..protocol.messages import (
    CALL_TOOL,
    INITIALIZED,
    SET_LEVEL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Caller,
    Json,
    Notification,
    Request,
    Transport,
    as_object,
    as_text,
    object_at,
)
from ..protocol.outcomes import may_resend
from ..protocol.versions import LIST_CHANGES
from .shapes import merge_capabilities

log = logging.getLogger(__name__)

T = TypeVar("T")

HANDSHAKE_SECONDS = 60
# The TypeScript SDK puts a question with no related request on the notification stream, and drops
# it if that is not open. So the first tool call waits this long for it.
_STREAM_WAIT_SECONDS = 0.5
# The timeout for replaying one subscription or log level in a new session.
_REPEAT_SECONDS = 5


class Session:
    """Sends messages in a session, and keeps the gateway's notification stream open. Use `open_session`."""

    def __init__(self, transport: Transport, supervisor: Supervisor, initialize: Request, client: Caller) -> None:
        # The gateway's answer to the latest `initialize`.
        self.opening_result: Json = None
        self._transport = transport
        self._supervisor = supervisor
        self._client = client
        # The messages whose effect lasts, to be sent again in a new session.
        self._initialize = initialize
        self._initialized: Notification | None = None
        self._lasting_requests: dict[tuple[str, str], Request] = {}

        self._is_lost = False
        # Counts the handshakes, so that a late refusal from an old session does not end the new one.
        self._generation = 0
        self._has_worked_since_announcing = True
        self._renewal = SharedWork(supervisor, self._renew, name="Starting a new session", seconds=HANDSHAKE_SECONDS)

        self._listener = trio.CancelScope()
        self._listener_backoff = Backoff()
        self._is_listening = trio.Event()
        self._is_listening.set()

    async def initialize(self) -> None:
        self.opening_result = await self._transport.call(self._initialize, self._client)

    async def call(self, request: Request, caller: Caller) -> Json:
        """Send a request. If the session was lost, renew it and retry once, provided that a resend is safe."""
        if request.method == CALL_TOOL and not self._is_listening.is_set():
            with trio.move_on_after(_STREAM_WAIT_SECONDS):
                await self._is_listening.wait()
            self._is_listening.set()
        send = functools.partial(self._transport.call, request, caller)
        try:
            result = await self._in_session(send)
        except SessionLost as error:
            if not may_resend(request, error):
                raise
            result = await self._in_session(send)
        self._has_worked_since_announcing = True
        if request.method in (SET_LEVEL, SUBSCRIBE, UNSUBSCRIBE):
            self._remember(request)
        return result

    async def notify(self, note: Notification) -> None:
        if note.method == INITIALIZED and self._initialized is None:
            await self._finish_handshake(note)
            return
        send = functools.partial(self._transport.notify, note)
        try:
            await self._in_session(send)
        except SessionLost:
            await self._in_session(send)

    def _remember(self, request: Request) -> None:
        """Record a change of log level or subscription, to replay in a new session."""
        uri = as_text(request.param("uri"))
        if request.method == UNSUBSCRIBE:
            self._lasting_requests.pop((SUBSCRIBE, uri), None)
        else:
            self._lasting_requests[request.method, uri] = request

    async def _finish_handshake(self, initialized: Notification) -> None:
        """Send the client's `notifications/initialized`, keep it for renewals, and start the listener."""
        try:
            await self._in_session(functools.partial(self._transport.notify, initialized))
        except BridgeError as error:
            # Half a handshake is no session, so the next message starts a new one.
            if _was_interrupted(error):
                self._is_lost = True
            if not isinstance(error, SessionLost):
                raise
        finally:
            self._initialized = initialized
            self._restart_listener()

    async def _in_session(self, send: Callable[[], Awaitable[T]]) -> T:
        """Run `send`, after renewing the session if it is lost. Mark it lost if `send` raises `SessionLost`."""
        if self._is_lost:
            await self._renewal.run()
        generation = self._generation
        try:
            return await send()
        except SessionLost:
            if generation == self._generation:
                self._is_lost = True
            raise

    async def _renew(self) -> None:
        """Start a new session, and replay the handshake, the log level and the subscriptions in it."""
        log.info("The gateway has lost the session. Starting a new one.")
        await self.initialize()
        if self._initialized is not None:
            try:
                await self._transport.notify(self._initialized)
            except BridgeError as error:
                if _was_interrupted(error):
                    raise
        for request in list(self._lasting_requests.values()):
            await self._repeat(request)
        self._generation += 1
        self._is_lost = False
        if self._initialized is not None:
            self._restart_listener()
            # Announce only if a request has succeeded since the last announcement. Otherwise a gateway that loses
            # every session would make the client fetch its lists in an endless loop.
            if self._has_worked_since_announcing:
                self._has_worked_since_announcing = False
                self._supervisor.start_soon(self._announce_changed_lists)

    async def _repeat(self, request: Request) -> None:
        """Replay a subscription or a log level in the new session, and only log a failure or a timeout.

        Calls are waiting for the new session, and must not fail because of this request.
        """
        reason = f"No answer came in {_REPEAT_SECONDS} s."
        with trio.move_on_after(_REPEAT_SECONDS):
            try:
                await retry(lambda: self._transport.call(request, self._client), delays=[0])
                return
            except BridgeError as error:
                reason = str(error)
        log.warning("%s could not be repeated in the new session: %s", request.method, reason)

    async def _announce_changed_lists(self) -> None:
        """Tell the client that each list the gateway offers (tools, prompts, resources) has changed.

        A lost session often means a new deployment, and any notification between the two sessions was missed.
        """
        for capability, change in LIST_CHANGES.items():
            if capability in object_at(self.opening_result, "capabilities"):
                await self._client.notify(Notification(change.notification))

    def _restart_listener(self) -> None:
        self._listener.cancel()
        self._listener = trio.CancelScope()
        self._is_listening = trio.Event()
        self._supervisor.start_soon(self._listen, self._listener, self._is_listening)

    async def _listen(self, scope: trio.CancelScope, is_listening: trio.Event) -> None:
        """Listen on the gateway's notification stream, and retry with backoff after a failure.

        Any renewal, even one that this task causes, cancels `scope` and starts the next listener.
        """
        listen = functools.partial(self._transport.listen, self._client, is_listening.set)
        with scope:
            while True:
                started = trio.current_time()
                try:
                    return await self._in_session(listen)
                except BridgeError as error:
                    log.debug("No notifications for now: %s", error)
                is_listening.set()
                await self._listener_backoff.pause(lasted=trio.current_time() - started)


def _was_interrupted(error: BridgeError) -> bool:
    """Return True if this failure of `notifications/initialized` leaves the handshake unfinished.

    Any other error means that the gateway only dislikes the notification, which does the session no harm.
    """
    return error.is_transient or isinstance(error, AuthError | SessionLost)


@contextlib.asynccontextmanager
async def open_session(transport: Transport, initialize: Request, client: Caller) -> AsyncIterator[Session]:
    """Send `initialize`, and yield the session. The caller must then send `notifications/initialized` through it."""
    initialize = attrs.evolve(initialize, files=NO_OWNER)
    if initialize.bridge_capabilities:  # In this era, capabilities can be declared only in `initialize`.
        declared = as_object(initialize.param("capabilities"))
        initialize = initialize.with_params(capabilities=merge_capabilities(declared, initialize.bridge_capabilities))
    async with open_supervisor() as supervisor:
        session = Session(transport, supervisor, initialize, client)
        await session.initialize()
        yield session
