"""One HTTP/1.1 client connection, on h11. It carries one request and response at a time.

A failure says whether the server can have received the whole request, because that decides whether a retry is safe.
`HungUp` means that it may have, and `BodyRefused` that it cannot have.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Protocol

import h11
import trio

from ..common.tasks import open_nursery
from ..errors import BodyRefused, NetworkError, NotDelivered, ProxyError
from .dial import Route, describe_proxy_refusal
from .headers import Headers
from .tls import CERTIFICATE_ADVICE, check_for_certificate_alert, ended_without_alert
from .urls import Url

READ_BYTES = 512 * 1024
# A body up to this size goes out with its head, in one write.
ONE_WRITE_BYTES = 64 * 1024
_HEAD_BYTES = 100 * 1024
_END_OF_MESSAGE = h11.EndOfMessage()

# A progress callback. It gets "sending" or "receiving", the body's bytes moved so far, and its size if known.
Meter = Callable[[str, int, int | None], None]
Write = Callable[[bytes], Awaitable[None]]


class RequestBody(Protocol):
    """A request's body. It can be written more than once, for a retry or a redirect."""

    @property
    def size(self) -> int: ...

    @property
    def inline(self) -> bytes | None:
        """The whole body if it is in memory, or else None."""

    async def write_to(self, write: Write) -> None: ...


class HungUp(NetworkError):
    """The connection ended after the request had left, and before any answer."""


class Connection:
    """The client's side of HTTP/1.1 over an open `Route`. `ConnectionPool` decides when it is reused."""

    def __init__(self, route: Route, authority: str) -> None:
        self._route = route
        self._stream = route.stream
        self._authority = authority
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=_HEAD_BYTES)
        self.has_response_ended = False
        # Whether the request's last byte may have left, and whether the whole request has been written.
        self._may_have_arrived = False
        self._is_sent = False
        self._has_answered = False

    async def request(
        self, method: str, url: Url, headers: Headers, body: RequestBody, meter: Meter | None
    ) -> h11.Response:
        """Send a request, and return the head of its response."""
        head = self._h11.send(self._request_event(method, url, headers, body.size))
        self.has_response_ended = False
        self._may_have_arrived = False
        self._is_sent = False
        if body.inline is not None and body.size <= ONE_WRITE_BYTES:
            response = await self._send_then_receive(head, body.inline)
        else:
            response = await self._send_while_receiving(head, body, meter)

        if response is None and self._may_have_arrived:
            raise HungUp(f"{self._authority} closed the connection without answering.").with_note(
                self._certificate_hint
            )
        if response is None:
            raise BodyRefused(f"{self._authority} hung up while the request was being sent.").with_note(
                self._certificate_hint
            )
        self._has_answered = True
        if self._route.forwarder and _is_proxy_auth_refusal(response):
            raise ProxyError(describe_proxy_refusal(self._route.forwarder, url, response.status_code))
        return response

    async def read_body(self) -> bytes:
        """Wait for the next piece of the response's body and return it. Return b"" at the end."""
        while True:
            piece = self.take_buffered_body()
            if piece or self.has_response_ended:
                return piece
            try:
                self._h11.receive_data(bytes(await self._stream.receive_some(READ_BYTES)))
            except trio.BrokenResourceError as error:
                raise self.cut_short() from error

    def take_buffered_body(self) -> bytes:
        """Return the part of the body that has already been received, without waiting for more."""
        pieces = []
        try:
            while not self.has_response_ended:
                event = self._h11.next_event()
                if event is h11.NEED_DATA:
                    break
                if type(event) is h11.Data:
                    pieces.append(event.data)
                else:  # `EndOfMessage`
                    self.has_response_ended = True
        except h11.RemoteProtocolError as error:
            # The bytes before the fault may hold a whole message, so return them. h11 raises again next time.
            if not pieces:
                raise self.cut_short() from error
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    @property
    def has_ended_without_alert(self) -> bool:
        """True if the connection is TLS, and ended without a `close_notify` alert."""
        return ended_without_alert(self._stream)

    @property
    def may_be_reused(self) -> bool:
        """True if nothing so far rules out another request. The response may not have ended yet."""
        return self._is_sent and self._h11.our_state is h11.DONE and self._h11.their_state in (h11.SEND_BODY, h11.DONE)

    def start_next_cycle(self) -> bool:
        """Prepare for another request, once the response has ended. Return False if the connection cannot carry one."""
        surplus, is_closed = self._h11.trailing_data
        if not self.may_be_reused or surplus or is_closed:
            return False
        self._h11.start_next_cycle()
        return True

    @property
    def is_still_open(self) -> bool:
        """True if this idle connection has nothing to read. If it is readable, the server has closed it."""
        return not self._route.socket.is_readable()

    def close(self) -> None:
        self._route.close()

    def cut_short(self) -> NetworkError:
        """Return the error to raise for a response whose body was truncated."""
        return NetworkError(f"The connection to {self._authority} broke before the reply was complete.")

    @property
    def _certificate_hint(self) -> str:
        """Advice to add to a hang-up. Many servers that want a client certificate close without sending an alert."""
        return CERTIFICATE_ADVICE if self._route.is_secure and not self._has_answered else ""

    def _request_event(self, method: str, url: Url, headers: Headers, size: int) -> h11.Request:
        """Build the request's head. A forwarding proxy gets the absolute URL and its own credentials."""
        proxy = self._route.forwarder
        fields = [("Host", self._authority), *headers]
        if proxy:
            fields += proxy.headers
        if size:
            fields.append(("Content-Length", str(size)))
        try:
            return _cached_request(method, url.whole if proxy else url.target, tuple(fields))
        except (h11.LocalProtocolError, UnicodeError):  # Their text would quote the header, which may be a secret.
            raise NotDelivered(f"A header for {self._authority} holds a character that HTTP forbids.") from None

    async def _send_then_receive(self, head: bytes, body: bytes) -> h11.Response | None:
        """Send a small request in one write. Return the response's head, or None if the connection ends first."""
        try:
            await self._stream.send_all(head + body)
        except trio.BrokenResourceError:
            return None
        # A body with a Content-Length has no framing, so h11 can be told of it later, while the server works.
        self._h11.send(h11.Data(data=body))
        self._h11.send(_END_OF_MESSAGE)
        self._may_have_arrived = True
        self._is_sent = True
        return await self._receive_head()

    async def _send_while_receiving(self, head: bytes, body: RequestBody, meter: Meter | None) -> h11.Response | None:
        """Stream the body while waiting for the response, since a server may refuse a large body before reading it.

        Return the response's head, or None if the connection ends first.
        """
        has_stopped_sending = trio.Event()

        async def send() -> None:
            with contextlib.suppress(trio.BrokenResourceError):
                await self._stream.send_all(head)
                await self._send_body(body, meter)
            has_stopped_sending.set()

        async with open_nursery(cancel_at_exit=True) as nursery:
            nursery.start_soon(send)
            response = await self._receive_head()
            # A server may also accept the request first, and read it afterwards.
            if response is not None and response.status_code < 300:
                await has_stopped_sending.wait()
        return response

    async def _send_body(self, body: RequestBody, meter: Meter | None) -> None:
        unsent = body.size

        async def write(block: bytes) -> None:
            nonlocal unsent
            unsent -= len(block)
            if unsent:
                await self._send_data(block)
            else:
                # Until the last byte leaves, it is certain that the server has no whole request.
                await self._send_data(block[:-1])
                self._may_have_arrived = True
                await self._send_data(block[-1:])
            if meter:
                meter("sending", body.size - unsent, body.size)

        await body.write_to(write)
        self._h11.send(_END_OF_MESSAGE)
        self._is_sent = True

    async def _send_data(self, data: bytes) -> None:
        for piece in self._h11.send_with_data_passthrough(h11.Data(data=data)) or ():
            await self._stream.send_all(piece)

    async def _receive_head(self) -> h11.Response | None:
        """Return the response's head, or None if the connection ends first. Skip interim responses, such as 103."""
        try:
            while data := await self._stream.receive_some(ONE_WRITE_BYTES):
                self._h11.receive_data(bytes(data))
                while (event := self._h11.next_event()) is not h11.NEED_DATA:
                    if type(event) is h11.Response:
                        return event
        except trio.BrokenResourceError as error:
            check_for_certificate_alert(error.__cause__, self._authority)
        except h11.RemoteProtocolError:
            raise NetworkError(f"{self._authority} did not answer in HTTP. Check the URL's scheme and port.") from None
        return None


def _is_proxy_auth_refusal(response: h11.Response) -> bool:
    """Return True if the response is the proxy's own demand for credentials, and not the server's.

    That is normally a 407, but some proxies send 401. A 401 counts if it has `Proxy-Authenticate`, or if it asks
    for Basic authentication and has no `Via`: a proxy adds `Via` to what it relays, and a gateway would not ask for
    a password.
    """
    if response.status_code != 401:
        return response.status_code == 407
    headers = dict(response.headers)
    asks_for_password = headers.get(b"www-authenticate", b"").lower().startswith(b"basic")
    return b"proxy-authenticate" in headers or (asks_for_password and b"via" not in headers)


@functools.lru_cache(maxsize=256)
def _cached_request(method: str, target: str, headers: tuple[tuple[str, str], ...]) -> h11.Request:
    """Build an `h11.Request`, cached. Validating headers is a tenth of a small call's cost, and they seldom change."""
    encoded = [(name.encode("ascii"), value.encode("latin-1")) for name, value in headers]
    return h11.Request(method=method, target=target, headers=encoded)
