"""Transports in which one long connection, a *pipe*, carries the messages of every call.

`PipeTransport` works on any `Pipe`. This module has the pipe for legacy HTTP+SSE (revision 2024-11-05), which is
one event stream down and a POST for each message up. `websocket` has the other.

A connection holds one session. When the connection ends, the session is lost and its waiting calls fail.
"""

import contextlib
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import NoReturn, Protocol

import attrs
import trio

from ..blobs.codec import encode
from ..blobs.message_buffer import MessageBuffer
from ..common.shared_work import SharedWork
from ..common.tasks import Supervisor, open_nursery, open_supervisor
from ..errors import (
    METHOD_NOT_FOUND,
    BridgeError,
    MessageError,
    NetworkError,
    NotDelivered,
    Outcome,
    RpcError,
    SessionLost,
)
from ..gateway.client import GatewayClient, HttpRequest, read_refusal
from ..gateway.refusals import error_from_response, session_lost
from ..net.response import HttpResponse
from ..net.urls import Url
from ..protocol.messages import DISCOVER, INITIALIZE, Caller, Json, Message, Notification, Request, as_object, id_of
from ..protocol.outcomes import suggests_lost_session
from ..protocol.versions import stateless_version
from .events import EVENT_STREAM, MESSAGE_EVENT, EventReader
from .in_flight import OutgoingCall, OutgoingCalls
from .message_router import PipeMessageRouter, unreadable

# The timeout for `server/discover`. With no HTTP status to refuse it by, an older server may just stay silent.
PROBE_SECONDS = 5
# How long a retired connection stays open, so that its other calls get their own proof that they did not run.
_LINGER_SECONDS = 5
_CONNECT_SECONDS = 120

ENDPOINT_SECONDS = 10
_ENDPOINT_BYTES = 64 * 1024


class Pipe(Protocol):
    """A two-way connection to the gateway that carries whole messages."""

    async def send(self, message: Json) -> None: ...

    async def receive(self, buffer: MessageBuffer) -> None:
        """Fill the buffer with the next message. Raise a `BridgeError` once the connection has ended."""


OpenPipe = Callable[[], AbstractAsyncContextManager[Pipe]]


class _Connection:
    """One pipe, which is also one session. Once it is retired, no new message is sent on it."""

    def __init__(self, pipe: Pipe, url: Url, supervisor: Supervisor, lifetime: trio.CancelScope) -> None:
        self.pipe = pipe
        self.router = PipeMessageRouter(url, supervisor, OutgoingCalls(), pipe.send)
        self.is_retired = trio.Event()
        self._url = url
        self._supervisor = supervisor
        self._lifetime = lifetime

    async def call(self, request: Request, caller: Caller) -> Json:
        with self.router.calls.begin(request, caller) as call:
            try:
                await self._send(call)
                return await call.result()
            except trio.Cancelled:
                if request.method != INITIALIZE:
                    self._supervisor.start_soon(self.pipe.send, request.cancel_notice(call.id).to_json())
                raise

    async def _send(self, call: OutgoingCall) -> None:
        """Send the call's request.

        A legacy SSE server may hold the POST open, so the call's reply puts a deadline on `call.sending`.
        """
        try:
            with trio.CancelScope() as call.sending:
                await self.pipe.send(call.request.to_json(call.id))
        except BridgeError as error:
            if isinstance(error, SessionLost):
                self.retire()
            call.raise_unless_answered(error)

    def retire(self) -> None:
        """Stop using the connection for new messages, and close it after `_LINGER_SECONDS`."""
        if not self.is_retired.is_set():
            self.is_retired.set()
            self._lifetime.relative_deadline = _LINGER_SECONDS

    async def read_forever(self, limit: int) -> NoReturn:
        """Route incoming messages until the connection ends, and then fail every call that is still waiting."""
        ending: BridgeError = NetworkError(f"The connection to {self._url.authority} was lost.")
        try:
            while True:
                with MessageBuffer(limit) as buffer:
                    await self.pipe.receive(buffer)
                    await self.router.take(buffer)
        except MessageError as error:
            ending = unreadable(error, self._url)
            raise
        finally:
            self.is_retired.set()
            self.router.calls.fail_all(ending)


@contextlib.asynccontextmanager
async def _open_connection(open_pipe: OpenPipe, url: Url, limit: int) -> AsyncIterator[_Connection]:
    # The reader runs in the nursery and not under the supervisor, so that its failure ends the connection.
    async with open_pipe() as pipe, open_supervisor() as supervisor, open_nursery(cancel_at_exit=True) as nursery:
        connection = _Connection(pipe, url, supervisor, nursery.cancel_scope)
        nursery.start_soon(connection.read_forever, limit)
        yield connection


class PipeTransport:
    """A `Transport` over pipes from `open_pipe`. It connects on demand, and a new session gets a new pipe."""

    def __init__(self, open_pipe: OpenPipe, url: Url, supervisor: Supervisor, limit: int) -> None:
        self._open_pipe = open_pipe
        self._url = url
        self._supervisor = supervisor
        self._limit = limit
        self._connecting = SharedWork(supervisor, self._open, name="Connecting", seconds=_CONNECT_SECONDS)
        # The newest connection, and the one on which the last handshake succeeded.
        self._newest: _Connection | None = None
        self._session: _Connection | None = None

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == INITIALIZE and self._session is not None:
            self._session.retire()  # A connection holds one session.
        connection = await self._connection_for(request)
        if request.method == INITIALIZE or connection is not self._session:
            connection.router.standing_caller = caller
        with trio.move_on_after(PROBE_SECONDS if request.method == DISCOVER else math.inf):
            result = await connection.call(request, caller)
            if request.method == INITIALIZE:
                self._session = connection
            return result
        raise RpcError.of(METHOD_NOT_FOUND, f"{self._url.authority} did not answer {DISCOVER}.")

    async def notify(self, note: Notification) -> None:
        connection = await self._connection_for(note)
        await connection.pipe.send(note.to_json())

    async def listen(self, client: Caller, on_connected: Callable[[], None]) -> None:
        """Wait for the session to end, and raise `SessionLost`. Notifications come on the pipe without this."""
        on_connected()
        if self._session is not None:
            await self._session.is_retired.wait()
        raise self._lost()

    async def connect(self) -> _Connection:
        """Return the newest connection, or open one if it is retired. Concurrent callers share one attempt."""
        if self._newest is None or self._newest.is_retired.is_set():
            return await self._connecting.run()
        return self._newest

    async def _open(self) -> _Connection:
        running = await self._supervisor.enter(_open_connection(self._open_pipe, self._url, self._limit))
        self._newest = running.value
        return running.value

    async def _connection_for(self, message: Message) -> _Connection:
        """Return the connection to send the message on. Raise `SessionLost` if that connection is retired.

        A handshake-era message must use its session's connection. `initialize` and stateless messages may open a
        new one.
        """
        needs_session = message.method != INITIALIZE and not stateless_version(message)
        if needs_session and self._session is not None:
            connection = self._session
        else:
            connection = await self.connect()
        if connection.is_retired.is_set():
            raise self._lost()
        return connection

    def _lost(self) -> SessionLost:
        return SessionLost(f"The connection to {self._url.authority} keeps closing. Try again later.")


@attrs.frozen
class _SsePipe:
    """The legacy HTTP+SSE pipe. It receives from one event stream, and sends by POST to the stream's endpoint."""

    _gateway: GatewayClient
    _endpoint: Url
    _stream: HttpResponse
    _events: EventReader

    async def send(self, message: Json) -> None:
        post = HttpRequest(
            "POST",
            self._endpoint,
            [("Content-Type", "application/json")],
            encode(message),
            operation=as_object(message).get("method", "POST"),
            message_id=id_of(message),
            is_harmless=False,
            is_in_session=True,
        )
        try:
            response = await self._gateway.send(post)
        except BridgeError as error:
            is_sure = error.outcome is Outcome.NOT_RUN or error.says_session_is_gone
            if suggests_lost_session(error) and is_sure:
                raise session_lost(self._endpoint, error, error.outcome) from error
            raise
        response.close()

    async def receive(self, buffer: MessageBuffer) -> None:
        while (event_type := await self._events.read_into(buffer, self._stream)) != MESSAGE_EVENT:
            if event_type is None:
                raise NetworkError(f"{self._endpoint.authority} ended its event stream.")
            buffer.clear()
        if buffer.failure and not buffer.envelope.has_method:  # We are in the middle of that event.
            raise MessageError(buffer.failure)


@contextlib.asynccontextmanager
async def open_sse_pipe(gateway: GatewayClient) -> AsyncIterator[_SsePipe]:
    """Open the gateway's legacy event stream, and learn from it where to POST messages."""
    with await gateway.send(HttpRequest("GET", gateway.url, [("Accept", EVENT_STREAM)], operation="GET")) as stream:
        if stream.status != 200 or stream.media_type != EVENT_STREAM:
            raise error_from_response(await read_refusal(stream))
        events = EventReader()
        endpoint = await _read_endpoint(gateway.url, stream, events)
        yield _SsePipe(gateway, endpoint, stream, events)


async def _read_endpoint(url: Url, stream: HttpResponse, events: EventReader) -> Url:
    """Return the URL for POSTs, which the stream's first event names.

    An endpoint on another origin is refused, since it would be sent our credentials.
    """
    event_type = None
    with MessageBuffer(_ENDPOINT_BYTES) as buffer, trio.move_on_after(ENDPOINT_SECONDS):
        event_type = await events.read_into(buffer, stream)
    if event_type != "endpoint":
        raise NotDelivered(f"{url} named no endpoint for messages. Check the URL and --transport.")
    with contextlib.suppress(ValueError):
        endpoint = url.join(buffer.text.strip())
        if endpoint.origin == url.origin:
            return endpoint
    raise BridgeError(f"{url} asks for messages to be sent to another origin, which is refused. Check the URL.")
