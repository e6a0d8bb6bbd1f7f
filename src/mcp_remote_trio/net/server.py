"""A small HTTP server on loopback, for the OAuth callback, the upload host and the demo gateway.

Each connection carries one request. A client that is slow to send or to read is dropped after a timeout, and a
failure on one connection never stops the server.
"""

from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus

import attrs
import h11
import trio

from ..common.tasks import as_bridge_error
from ..errors import BridgeError

LOOPBACK = "127.0.0.1"
REQUEST_SECONDS = 10
STALL_SECONDS = 30
MAX_CONNECTIONS = 128
# Browsers send every cookie that any local server has set.
_MAX_HEAD_BYTES = 128 * 1024


@attrs.frozen
class HttpServerRequest:
    """A received request, as a handler sees it. Header names are in lower case."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes


@attrs.frozen
class Reply:
    """The HTTP response that a handler returns."""

    status: int
    headers: dict[str, str] = attrs.field(factory=dict)
    # An iterator is advanced in a thread, so it may block. It needs a Content-Length among the headers.
    body: bytes | Iterator[bytes] = b""
    # Called once the reply has gone out, or has failed to.
    afterwards: Callable[[], None] = lambda: None


Handler = Callable[[HttpServerRequest], Awaitable[Reply]]


async def listen(port: int, host: str = LOOPBACK) -> trio.SocketListener:
    """Open a listener. Port 0 picks any free port. Raise `OSError` if the port is taken."""
    listeners = await trio.open_tcp_listeners(port, host=host)
    return listeners[0]


def port_of(listener: trio.SocketListener) -> int:
    return int(listener.socket.getsockname()[1])


async def serve_http(listener: trio.SocketListener, handler: Handler, max_body: int = 0) -> None:
    """Answer each request with `handler`, until cancelled.

    When `MAX_CONNECTIONS` have yet to send their request, a new connection evicts the oldest of them. A body over
    `max_body` bytes is not refused: reading stops, and the handler gets what was read.
    """
    server = _Server(handler, max_body)
    await trio.serve_listeners(server.serve_connection, [listener])


class _Server:
    """The state that one listener's connections share, which limits how many are waiting or being answered."""

    def __init__(self, handler: Handler, max_body: int) -> None:
        self._handler = handler
        self._max_body = max_body
        # A cancel scope for each connection that has not sent its whole request yet, oldest first.
        self._waiting: list[trio.CancelScope] = []
        self._answering = trio.CapacityLimiter(MAX_CONNECTIONS)

    async def serve_connection(self, stream: trio.SocketStream) -> None:
        """Read one request and answer it. Never raise, since that would stop the listener and every connection."""
        try:
            http = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD_BYTES)
            request = await self._wait_for_request(http, stream)
            if request is not None:
                await self._answer(http, stream, request)
        except (trio.BrokenResourceError, trio.TooSlowError, h11.ProtocolError, BridgeError):
            pass
        except Exception as error:
            as_bridge_error(error)  # Logs the error if it is a bug.

    async def _wait_for_request(self, http: h11.Connection, stream: trio.SocketStream) -> HttpServerRequest | None:
        """Read a request. Return None if the client hangs up, times out, or is evicted by a newer connection."""
        if len(self._waiting) >= MAX_CONNECTIONS:
            oldest = self._waiting.pop(0)
            oldest.cancel()
        with trio.move_on_after(REQUEST_SECONDS) as scope:
            self._waiting.append(scope)
            try:
                return await _receive(http, stream, self._max_body)
            finally:
                if scope in self._waiting:
                    self._waiting.remove(scope)
        return None

    async def _answer(self, http: h11.Connection, stream: trio.SocketStream, request: HttpServerRequest) -> None:
        async with self._answering:
            reply = await self._handler(request)
            try:
                await _write(stream, http.send(_head_of(reply)))
                if request.method != "HEAD":
                    await _write_body(stream, reply.body)
            finally:
                reply.afterwards()


async def _receive(http: h11.Connection, stream: trio.SocketStream, max_body: int) -> HttpServerRequest | None:
    """Read one request, or return None if none comes. Stop reading once the body is over `max_body` bytes."""
    head = None
    body = bytearray()
    while len(body) <= max_body:
        event = http.next_event()
        if event is h11.NEED_DATA:
            http.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            break
    if head is None:
        return None
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return HttpServerRequest(head.method.decode(), head.target.decode("latin-1"), headers, bytes(body))


def _head_of(reply: Reply) -> h11.Response:
    headers = {"Connection": "close", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if isinstance(reply.body, bytes):
        headers["Content-Length"] = str(len(reply.body))
    headers |= reply.headers
    reason = HTTPStatus(reply.status).phrase
    return h11.Response(status_code=reply.status, reason=reason, headers=list(headers.items()))


async def _write_body(stream: trio.SocketStream, body: bytes | Iterator[bytes]) -> None:
    """Write the body straight to the stream. With a Content-Length it needs no framing, so it bypasses h11."""
    if isinstance(body, bytes):
        await _write(stream, body)
        return
    while block := await trio.to_thread.run_sync(next, body, b""):
        await _write(stream, block)


async def _write(stream: trio.SocketStream, data: bytes) -> None:
    with trio.fail_after(STALL_SECONDS):
        await stream.send_all(data)
