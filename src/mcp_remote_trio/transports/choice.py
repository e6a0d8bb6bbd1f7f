"""Picks the transport for a gateway, and retries harmless requests after a transient failure.

A ws:// or wss:// URL means WebSocket. Otherwise `--transport` decides, and "auto" tries Streamable HTTP first and
falls back to legacy SSE.
"""

import contextlib
import enum
import functools
from collections.abc import AsyncIterator, Callable

from ..common.retries import retry
from ..common.tasks import open_supervisor, preload
from ..errors import BridgeError, HttpError, NotDelivered, Outcome, RpcError
from ..gateway.client import GatewayClient
from ..protocol.messages import LISTEN, Caller, Json, Notification, Request, Transport
from ..protocol.outcomes import may_resend
from ..settings import Settings
from .pipes import PipeTransport, open_sse_pipe
from .streamable import open_streamable_http

RETRY_DELAYS = (0.25, 1)
_PROXY_FAILURE_STATUSES = (502, 503, 504)


class TransportKind(enum.Enum):
    """The transports to a gateway. Each value is the name that users see."""

    STREAMABLE = "Streamable HTTP"
    LEGACY_SSE = "legacy HTTP+SSE"
    WEBSOCKET = "WebSocket"


class ChosenTransport:
    """The `Transport` that the layers above use. It adds retries, and the fallback to legacy SSE."""

    def __init__(self, kind: TransportKind, transport: Transport, fallback: PipeTransport | None = None) -> None:
        """Start with `transport`. `fallback` is dropped once a call succeeds, or the fallback takes over."""
        self.kind = kind
        self._transport = transport
        self._fallback = fallback

    async def call(self, request: Request, caller: Caller) -> Json:
        attempt = functools.partial(self._call_once, request, caller)
        return await retry(attempt, RETRY_DELAYS, functools.partial(_should_retry, request))

    async def notify(self, note: Notification) -> None:
        await self._transport.notify(note)

    async def listen(self, client: Caller, on_connected: Callable[[], None]) -> None:
        await self._transport.listen(client, on_connected)

    async def _call_once(self, request: Request, caller: Caller) -> Json:
        """Make the call. If the refusal suggests legacy SSE and that connects, switch to it for good and resend."""
        fallback = self._fallback
        if fallback is None:
            return await self._transport.call(request, caller)
        try:
            result = await self._transport.call(request, caller)
        except BridgeError as error:
            if not (_suggests_legacy_sse(error) and may_resend(request, error) and await _connects(fallback)):
                raise
            self.kind = TransportKind.LEGACY_SSE
            self._transport = fallback
            self._fallback = None
            return await fallback.call(request, caller)
        self._fallback = None
        return result


def _should_retry(request: Request, error: BridgeError) -> bool:
    """Return True if the request is safe to resend, and failed with a transient 5xx or a cut reply.

    A failure to connect is reported at once, and `GatewayClient` has already waited out a 429.
    """
    if request.method == LISTEN:  # Whoever subscribed has to learn that notifications may have been missed.
        return False
    reached_gateway = error.outcome is Outcome.MAY_HAVE_RUN or (error.status or 0) >= 500
    return error.is_transient and reached_gateway and may_resend(request, error)


def _suggests_legacy_sse(error: BridgeError) -> bool:
    """Return True if the error is how a legacy SSE server would refuse a POST to its stream's URL."""
    if isinstance(error, RpcError):
        # A JSON-RPC 400 or 404 is how Streamable servers of each era refuse the other's request.
        return error.status == 405
    return isinstance(error, HttpError) and error.status in (400, 404, 405)


async def _connects(fallback: PipeTransport) -> bool:
    """Try to open the legacy SSE connection, and return True if the gateway accepts it."""
    try:
        await fallback.connect()
    except (HttpError, RpcError, NotDelivered) as error:
        if error.status in _PROXY_FAILURE_STATUSES:  # A proxy's failure says nothing about the transport.
            raise
        return False
    return True


@contextlib.asynccontextmanager
async def open_transport(gateway: GatewayClient, settings: Settings) -> AsyncIterator[ChosenTransport]:
    """Open the transport that the URL and the settings call for. It does not connect until it is first used."""
    limit = settings.env.max_message_bytes
    async with open_supervisor() as connections:
        if gateway.url.is_websocket:
            await preload(f"{__package__}.websocket")
            from .websocket import open_websocket_pipe

            open_socket = functools.partial(open_websocket_pipe, gateway, limit)
            yield ChosenTransport(TransportKind.WEBSOCKET, PipeTransport(open_socket, gateway.url, connections, limit))
            return
        legacy = PipeTransport(functools.partial(open_sse_pipe, gateway), gateway.url, connections, limit)
        if settings.transport == "sse":
            yield ChosenTransport(TransportKind.LEGACY_SSE, legacy)
            return
        async with open_streamable_http(gateway, limit) as streamable:
            fallback = legacy if settings.transport == "auto" else None
            yield ChosenTransport(TransportKind.STREAMABLE, streamable, fallback)
