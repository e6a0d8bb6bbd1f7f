"""One HTTP/1.1 connection, on h11. It carries one exchange at a time."""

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

# Told the direction of a body, how much of it has moved, and its size if known.
Meter = Callable[[str, int, int | None], None]
Write = Callable[[bytes], Awaitable[None]]


class RequestBody(Protocol):
    """A request's body, which can be sent as often as needed."""

    @property
    def size(self) -> int: ...

    @property
    def inline(self) -> bytes | None:
        """All of it, if it is in memory."""

    async def write_to(self, write: Write) -> None: ...


class HungUp(NetworkError):
    """The connection ended after the request had left, and before any answer."""


class Connection:
    def __init__(self, route: Route, authority: str) -> None:
        self._route = route
        self._stream = route.stream
        self._authority = authority
        self._h11 = h11.Connection(h11.CLIENT, max_incomplete_event_size=_HEAD_BYTES)
        self.has_response_ended = False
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
            raise HungUp(f"{self._authority} closed the connection without answering.").with_note(self._hint)
        if response is None:
            raise BodyRefused(f"{self._authority} hung up while the request was being sent.").with_note(self._hint)
        self._has_answered = True
        if self._route.forwarder and _is_proxys_refusal(response):
            raise ProxyError(describe_proxy_refusal(self._route.forwarder, url, response.status_code))
        return response

    async def read_body(self) -> bytes:
        """The next piece of the response's body, or b"" at its end."""
        while True:
            piece = self.take_buffered_body()
            if piece or self.has_response_ended:
                return piece
            try:
                self._h11.receive_data(bytes(await self._stream.receive_some(READ_BYTES)))
            except trio.BrokenResourceError as error:
                raise self.cut_short() from error

    def take_buffered_body(self) -> bytes:
        """As much of the body as has arrived already."""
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
            # What came before the fault may hold a whole message. h11 raises again on the next call.
            if not pieces:
                raise self.cut_short() from error
        return pieces[0] if len(pieces) == 1 else b"".join(pieces)

    @property
    def has_ended_without_alert(self) -> bool:
        return ended_without_alert(self._stream)

    @property
    def may_be_reused(self) -> bool:
        """So far, that is: the response may not have ended yet."""
        return self._is_sent and self._h11.our_state is h11.DONE and self._h11.their_state in (h11.SEND_BODY, h11.DONE)

    def start_next_cycle(self) -> bool:
        """Once the response has ended. Returns whether the connection can carry another request."""
        surplus, is_closed = self._h11.trailing_data
        if not self.may_be_reused or surplus or is_closed:
            return False
        self._h11.start_next_cycle()
        return True

    @property
    def is_still_open(self) -> bool:
        """For an idle connection, on which anything to read means that the server has closed it."""
        return not self._route.socket.is_readable()

    def close(self) -> None:
        self._route.close()

    def cut_short(self) -> NetworkError:
        return NetworkError(f"The connection to {self._authority} broke before the reply was complete.")

    @property
    def _hint(self) -> str:
        """Many servers that lack our certificate close without a word."""
        return CERTIFICATE_ADVICE if self._route.is_secure and not self._has_answered else ""

    def _request_event(self, method: str, url: Url, headers: Headers, size: int) -> h11.Request:
        proxy = self._route.forwarder
        fields = [("Host", self._authority), *headers]
        if proxy:
            fields += proxy.headers
        if size:
            fields.append(("Content-Length", str(size)))
        try:
            return _checked_request(method, url.whole if proxy else url.target, tuple(fields))
        except (h11.LocalProtocolError, UnicodeError):  # Its text would quote the header.
            raise NotDelivered(f"A header for {self._authority} holds a character that HTTP forbids.") from None

    async def _send_then_receive(self, head: bytes, body: bytes) -> h11.Response | None:
        try:
            await self._stream.send_all(head + body)
        except trio.BrokenResourceError:
            return None
        # A body of stated length has no framing, so h11 can hear of it while the server is at work.
        self._h11.send(h11.Data(data=body))
        self._h11.send(_END_OF_MESSAGE)
        self._may_have_arrived = True
        self._is_sent = True
        return await self._receive_head()

    async def _send_while_receiving(self, head: bytes, body: RequestBody, meter: Meter | None) -> h11.Response | None:
        """A server may refuse a large body before it has read it."""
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
        """None if the connection ends first. Interim responses, such as 103, are skipped."""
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


def _is_proxys_refusal(response: h11.Response) -> bool:
    """A proxy adds `Via` to what it only passes on, and a gateway would not ask for a password."""
    if response.status_code != 401:
        return response.status_code == 407
    headers = dict(response.headers)
    asks_for_password = headers.get(b"www-authenticate", b"").lower().startswith(b"basic")
    return b"proxy-authenticate" in headers or (asks_for_password and b"via" not in headers)


@functools.lru_cache(maxsize=256)
def _checked_request(method: str, target: str, headers: tuple[tuple[str, str], ...]) -> h11.Request:
    """Checking the headers is a tenth of a small call's cost, and they seldom change."""
    encoded = [(name.encode("ascii"), value.encode("latin-1")) for name, value in headers]
    return h11.Request(method=method, target=target, headers=encoded)
