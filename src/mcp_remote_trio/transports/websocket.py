"""The WebSocket pipe: one JSON-RPC message in each WebSocket message, with the subprotocol `mcp`.

The connection is opened through `GatewayClient` and our own dialer, so it gets the same credentials, redirects,
proxy and TLS trust as HTTP. This module is imported only for a ws:// or wss:// URL.
"""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any, cast

import attrs
import trio
import trio_websocket

from ..blobs.codec import encode
from ..blobs.message_buffer import SCAN_BYTES, MessageBuffer
from ..common.shared_work import Promise
from ..common.tasks import Supervisor, open_nursery, open_supervisor
from ..errors import MessageError, NetworkError, NotDelivered
from ..gateway.client import GatewayClient, HttpRequest
from ..gateway.refusals import Refusal
from ..net.dial import CONNECT_SECONDS, Route
from ..net.headers import Headers
from ..net.tls import CERTIFICATE_ADVICE, check_for_certificate_alert
from ..protocol.messages import Json

HEARTBEAT_SECONDS = 20
_MESSAGE_TOO_BIG = 1009


class _TrafficCounter:
    """Wraps the stream to count its traffic. It has only the three methods that trio-websocket calls.

    The heartbeat takes any traffic as a sign of life, because a large message can hold up a pong.
    """

    def __init__(self, route: Route, host: str) -> None:
        self.count = 0
        self._host = host
        self._hint = CERTIFICATE_ADVICE if route.is_secure else ""
        self._stream = route.stream

    async def send_all(self, data: bytes) -> None:
        # A small write succeeds even when the peer is dead, so only a large one counts.
        is_large = len(data) > SCAN_BYTES
        for start in range(0, len(data), SCAN_BYTES):
            await self._stream.send_all(memoryview(data)[start : start + SCAN_BYTES])
            if is_large:
                self.count += 1

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        try:
            data = await self._stream.receive_some(max_bytes)
        except trio.BrokenResourceError as error:
            check_for_certificate_alert(error.__cause__, self._host)
            raise
        if not data and not self.count:  # trio-websocket would go on waiting for an answer.
            raise NotDelivered(f"The gateway hung up on the WebSocket. Check the URL's scheme and port. {self._hint}")
        self.count += 1
        return data

    async def aclose(self) -> None:
        await self._stream.aclose()


class _WebSocketPipe:
    """A `Pipe` over an open WebSocket. `status` and `header_list` let `GatewayClient` treat it as a response."""

    status = 101

    def __init__(self, socket: trio_websocket.WebSocketConnection, senders: Supervisor, host: str) -> None:
        self.header_list = _decoded(socket.handshake_headers)
        self._socket = socket
        self._senders = senders
        self._host = host
        self._is_receiving = False

    async def send(self, message: Json) -> None:
        encoded = encode(message)
        whole = encoded.inline or await trio.to_thread.run_sync(encoded.whole)
        # Send in a task that the connection owns, so that a cancelled call cannot leave half a frame behind.
        sent = Promise[None]()
        if self._socket.closed or not self._senders.start_soon(sent.settle_with, self._send_frame, whole.decode()):
            raise NotDelivered(f"The connection to {self._host} was lost. Try again.")
        await sent.get()

    async def receive(self, buffer: MessageBuffer) -> None:
        self._is_receiving = True
        try:
            message = await self._socket.get_message()
        except trio_websocket.ConnectionClosed as error:
            if error.reason and error.reason.code == _MESSAGE_TOO_BIG:
                raise MessageError("was cut off by a limit on message size, ours or the gateway's") from None
            raise self._lost() from None
        finally:
            self._is_receiving = False
        for start in range(0, len(message), SCAN_BYTES):
            piece = message[start : start + SCAN_BYTES]
            await buffer.add(piece.encode() if isinstance(piece, str) else piece)

    async def watch_for_silence(self, traffic: _TrafficCounter) -> None:
        """Ping every `HEARTBEAT_SECONDS`, and raise `NetworkError` if a whole interval passes with no traffic."""
        await trio.sleep(HEARTBEAT_SECONDS)
        while True:
            count_before = traffic.count
            with trio.move_on_after(HEARTBEAT_SECONDS):
                with contextlib.suppress(trio_websocket.ConnectionClosed):
                    await self._socket.ping()
                await trio.sleep_forever()
            # While our client is not reading, neither are we, and the pong cannot reach us.
            if traffic.count == count_before and self._is_receiving:
                raise NetworkError(f"{self._host} stopped answering.")

    async def _send_frame(self, text: str) -> None:
        try:
            await self._socket.send_message(text)
        except trio_websocket.ConnectionClosed:
            raise self._lost() from None

    def _lost(self) -> NetworkError:
        return NetworkError(f"The connection to {self._host} was lost.")


@contextlib.asynccontextmanager
async def open_websocket_pipe(gateway: GatewayClient, limit: int) -> AsyncIterator[_WebSocketPipe]:
    """Open a WebSocket to the gateway. `limit` is the largest message that we accept."""
    async with contextlib.AsyncExitStack() as connection:
        attempt = functools.partial(_attempt, gateway, limit, connection)
        yield await gateway.send_by(attempt, HttpRequest("GET", gateway.url, [], operation="GET"))


async def _attempt(
    gateway: GatewayClient, limit: int, connection: contextlib.AsyncExitStack, request: HttpRequest, headers: Headers
) -> _WebSocketPipe | Refusal:
    """Try the opening handshake once. Return the pipe, which `connection` will close, or the HTTP refusal."""
    try:
        return await connection.enter_async_context(_connect(gateway, request, headers, limit))
    except trio_websocket.ConnectionRejected as rejection:
        return Refusal(request.url, rejection.status_code, _decoded(rejection.headers), rejection.body or b"")


@contextlib.asynccontextmanager
async def _connect(
    gateway: GatewayClient, request: HttpRequest, headers: Headers, limit: int
) -> AsyncIterator[_WebSocketPipe]:
    """Dial, upgrade to a WebSocket, and run its reader and heartbeat until the block ends."""
    url = attrs.evolve(request.url, scheme=gateway.url.scheme)  # A redirect may have named it as https.
    route = await gateway.pool.dialer.connect(url)
    traffic = _TrafficCounter(route, url.authority)
    with contextlib.closing(route):
        # A failure of the library's reader or of the heartbeat ends the connection, and nothing else.
        async with open_nursery(cancel_at_exit=True) as nursery:
            with trio.move_on_after(CONNECT_SECONDS) as opening:
                socket = await trio_websocket.wrap_client_stream(
                    nursery,
                    cast(Any, traffic),
                    url.authority,
                    url.target,
                    subprotocols=["mcp"],
                    extra_headers=[(name.encode(), value.encode("latin-1")) for name, value in headers],
                    max_message_size=limit,
                    receive_buffer_size=SCAN_BYTES,
                )
            if opening.cancelled_caught:
                raise NotDelivered(f"{url} did not accept a WebSocket in {CONNECT_SECONDS} s. Check the URL.")
            async with open_supervisor() as senders:
                pipe = _WebSocketPipe(socket, senders, url.authority)
                nursery.start_soon(pipe.watch_for_silence, traffic)
                yield pipe


def _decoded(headers: Any) -> Headers:
    return [(name.decode().lower(), value.decode("latin-1")) for name, value in headers]
