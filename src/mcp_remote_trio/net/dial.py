"""Opens a connection to a URL's host: the address check, TCP, any proxy tunnel, and TLS.

The tunnel is HTTP CONNECT or SOCKS5 (RFC 1928, with passwords as in RFC 1929).

With an address check and no proxy, only the addresses that passed the check are dialed, so DNS rebinding cannot get
around it. A failure to connect is a `NotDelivered`, since no request has been sent yet.
"""

import contextlib
import ipaddress
import socket
from collections.abc import Callable

import attrs
import h11
import trio

from ..common.system import OUT_OF_DESCRIPTORS, describe_socket_error, has_no_descriptor_left
from ..common.tasks import open_nursery
from ..errors import AddressRefused, NotDelivered, ProxyError, TlsError
from .proxies import Proxy, SystemProxies, proxy_for, read_proxy_settings
from .tls import ClientCertificate, explain_handshake_failure, open_tls_stream, trust_context
from .urls import Address, Url, parse_address

# The codes of SOCKS5.
_SOCKS_VERSION = 5
_NO_PASSWORD, _PASSWORD = 0, 2
_PASSWORD_VERSION = 1
_CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4
_SOCKS_FAILURES = {
    2: "its rules forbid that",
    3: "no route",
    4: "the host was not reached",
    5: "the connection was refused",
}

CONNECT_SECONDS = 15
# How long one address has to itself before the next is tried too (RFC 8305, section 5).
_ATTEMPT_DELAY_SECONDS = 0.25
# There is no read timeout, so TCP keep-alive is what notices a dead peer, in about a minute. Each operating system
# has only some of these options.
_KEEP_ALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 30,
    "TCP_KEEPALIVE": 30,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 60_000,
}
# Returns True if a request for this URL may go to this address.
AddressCheck = Callable[[Url, Address], bool]


async def open_socks_tunnel(stream: trio.abc.Stream, url: Url, proxy: Proxy) -> None:
    """Ask the SOCKS5 proxy on `stream` to connect to the URL's host. Raise `ProxyError` if it will not."""
    methods = [_NO_PASSWORD, _PASSWORD] if proxy.login else [_NO_PASSWORD]
    await stream.send_all(bytes([_SOCKS_VERSION, len(methods), *methods]))
    version, method = await _receive_exactly(stream, 2)
    if version != _SOCKS_VERSION:
        raise ProxyError(f"Could not reach {url.authority}: {proxy} does not speak SOCKS5. Check its scheme and port.")
    if method != _NO_PASSWORD and not (method == _PASSWORD and await _socks_log_in(stream, proxy)):
        raise ProxyError(f"Could not reach {url.authority}: {proxy} refused us. {proxy.login_advice}")

    await stream.send_all(bytes([_SOCKS_VERSION, _CONNECT, 0]) + _socks_address(url.host) + url.port.to_bytes(2))
    _, status, _, address_type = await _receive_exactly(stream, 4)
    if status:
        reason = _SOCKS_FAILURES.get(status, f"error {status}")
        raise ProxyError(f"Could not reach {url.authority} through {proxy}: {reason}. Check the URL and NO_PROXY.")
    # Skip the address and port that the proxy bound, which are of no use to us.
    length = {_IPV4: 4, _IPV6: 16}.get(address_type) or (await _receive_exactly(stream, 1))[0]
    await _receive_exactly(stream, length + 2)


async def _socks_log_in(stream: trio.abc.Stream, proxy: Proxy) -> bool:
    """Send the user name and password (RFC 1929). Return True if the proxy accepts them."""
    if proxy.login is None:
        return False
    await stream.send_all(bytes([_PASSWORD_VERSION]) + b"".join(map(_length_prefixed, proxy.login)))
    _, status = await _receive_exactly(stream, 2)
    return status == 0


def _socks_address(host: str) -> bytes:
    """Encode a host as a SOCKS5 address. A name is sent unresolved, for the proxy to look up."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bytes([_NAME]) + _length_prefixed(host)
    return bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed


def _length_prefixed(text: str) -> bytes:
    """Encode text with its length in one byte before it, truncating it to 255 bytes."""
    encoded = text.encode()[:255]
    return bytes([len(encoded)]) + encoded


async def _receive_exactly(stream: trio.abc.Stream, size: int) -> bytes:
    """Read exactly `size` bytes. Raise `BrokenResourceError` if the stream ends first."""
    received = b""
    while len(received) < size:
        data = await stream.receive_some(size - len(received))
        if not data:
            raise trio.BrokenResourceError
        received += data
    return received


@attrs.frozen
class Route:
    """An open stream to a server, with any tunnel and TLS set up, and the TCP socket beneath it."""

    stream: trio.abc.Stream
    socket: trio.socket.SocketType
    # Set when plain HTTP requests must be addressed to a proxy.
    forwarder: Proxy | None = None
    is_secure: bool = False

    def close(self) -> None:
        self.socket.close()


class Dialer:
    """Opens connections under one address check and one client certificate."""

    def __init__(self, check: AddressCheck | None = None, certificate: ClientCertificate | None = None) -> None:
        self._certificate = certificate
        self._check = check
        self._proxies: tuple[dict[str, str], SystemProxies | None] | None = None

    async def proxy(self, url: Url) -> Proxy | None:
        """Return the proxy for the URL, or None. The settings are read on first use, and cached."""
        if url.is_loopback:
            return None
        if self._proxies is None:
            self._proxies = await trio.to_thread.run_sync(read_proxy_settings)
        return proxy_for(url, *self._proxies)

    async def connect(self, url: Url) -> Route:
        """Connect to the URL's host within `CONNECT_SECONDS`, or raise a `NotDelivered` that says what to check."""
        proxy = await self.proxy(url)
        try:
            with trio.fail_after(CONNECT_SECONDS):
                return await self._connect(url, proxy)
        except trio.TooSlowError:
            reason = f"no answer in {CONNECT_SECONDS} s"
        except (OSError, UnicodeError) as error:
            # The error may hide the cause: a DNS lookup that cannot open a socket reports an unknown name.
            if has_no_descriptor_left():
                raise NotDelivered(OUT_OF_DESCRIPTORS) from error
            reason = _describe_connect_failure(error)
        except (trio.BrokenResourceError, h11.ProtocolError):
            reason = "it closed the connection"
        if proxy:
            raise ProxyError(f"Could not connect to {proxy}: {reason}. Check the proxy setting.")
        raise NotDelivered(
            f"Could not connect to {url.authority}: {reason}. Check the URL, your network and that the server is up."
        )

    async def _connect(self, url: Url, proxy: Proxy | None) -> Route:
        tcp = await self._open_tcp(url, proxy)
        try:
            _enable_keep_alive(tcp)
            stream: trio.abc.Stream = tcp
            if proxy and proxy.url.secure:
                stream = await _start_tls(stream, proxy.url)
            if proxy and proxy.is_socks:
                await open_socks_tunnel(stream, url, proxy)
            elif proxy and url.scheme == "http":
                return Route(stream, tcp.socket, forwarder=proxy)
            elif proxy:
                await _open_http_tunnel(stream, url, proxy)
            if url.secure:
                stream = await _start_tls(stream, url, self._certificate)
            return Route(stream, tcp.socket, is_secure=url.secure)
        except BaseException:
            tcp.socket.close()
            raise

    async def _open_tcp(self, url: Url, proxy: Proxy | None) -> trio.SocketStream:
        """Apply the address check, and open TCP to the proxy if there is one, or else to the URL's host."""
        if proxy:
            if self._check:
                # The proxy dials, and may resolve names that we cannot. Check the name only if it resolves here.
                with contextlib.suppress(socket.gaierror):
                    await _checked_addresses(url, self._check)
            return await trio.open_tcp_stream(proxy.url.host, proxy.url.port)
        if self._check:
            # Dial the very addresses that were checked: a second look-up could answer differently.
            return await _connect_to_fastest(await _checked_addresses(url, self._check), url.port)
        return await trio.open_tcp_stream(url.host, url.port)


async def _checked_addresses(url: Url, check: AddressCheck) -> list[str]:
    """Resolve the URL's host and return its addresses. Raise `AddressRefused` if any one of them fails the check."""
    found = await trio.socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
    hosts = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in found))
    for host in hosts:
        address = parse_address(host)
        if address is None or not check(url, address):
            raise AddressRefused(f"{url.authority} is not a public address")
    return hosts


async def _connect_to_fastest(addresses: list[str], port: int) -> trio.SocketStream:
    """Dial the addresses with staggered starts, and return the first stream to connect (Happy Eyeballs).

    `trio.open_tcp_stream` does the same, but only for a name that it resolves itself.
    """
    connected: list[trio.SocketStream] = []
    failures: list[OSError] = []

    async def attempt(address: str, has_failed: trio.Event) -> None:
        try:
            connected.append(await trio.open_tcp_stream(address, port))
            nursery.cancel_scope.cancel()
        except OSError as error:
            failures.append(error)
            has_failed.set()

    try:
        async with open_nursery() as nursery:
            for address in addresses:
                has_failed = trio.Event()
                nursery.start_soon(attempt, address, has_failed)
                with trio.move_on_after(_ATTEMPT_DELAY_SECONDS):
                    await has_failed.wait()
        if not connected:
            raise failures[0]
        return connected.pop(0)
    finally:
        for loser in connected:
            loser.socket.close()


def _enable_keep_alive(tcp: trio.SocketStream) -> None:
    with contextlib.suppress(OSError):
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE_OPTIONS.items():
        with contextlib.suppress(AttributeError, OSError):
            tcp.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


async def _start_tls(
    stream: trio.abc.Stream, url: Url, certificate: ClientCertificate | None = None
) -> trio.abc.Stream:
    context = await trio.to_thread.run_sync(trust_context, certificate)
    try:
        return await open_tls_stream(stream, context, url.host)
    except trio.BrokenResourceError as error:
        raise TlsError(explain_handshake_failure(error.__cause__, url.authority)) from error


async def _open_http_tunnel(stream: trio.abc.Stream, url: Url, proxy: Proxy) -> None:
    """Ask the HTTP proxy on `stream` to CONNECT to the URL's host. Raise `ProxyError` if it will not."""
    http = h11.Connection(h11.CLIENT)
    headers = [("Host", url.host_and_port), *proxy.headers]
    await stream.send_all(http.send(h11.Request(method="CONNECT", target=url.host_and_port, headers=headers)))
    http.send(h11.EndOfMessage())
    event = http.next_event()
    while not isinstance(event, h11.Response):
        if event is h11.NEED_DATA:
            http.receive_data(bytes(await stream.receive_some()))
        event = http.next_event()
    if event.status_code >= 300:
        raise ProxyError(describe_proxy_refusal(proxy, url, event.status_code))


def describe_proxy_refusal(proxy: Proxy, url: Url, status: int) -> str:
    """Return a message for the user about an HTTP proxy that refused a request with this status."""
    # Tinyproxy answers a wrong password with 401.
    advice = proxy.login_advice if status in (401, 407) else "Check the URL and NO_PROXY."
    return f"Could not reach {url.authority}: {proxy} answered HTTP {status}. {advice}"


def _describe_connect_failure(error: BaseException) -> str:
    """Say in a few words why connecting failed. Trio wraps the failure of each address, so unwrap the first."""
    if isinstance(error, BaseExceptionGroup):
        return _describe_connect_failure(error.exceptions[0])
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the name was not found"
    if isinstance(error, OSError) and error.errno:
        return describe_socket_error(error.errno)
    if error.__cause__:
        return _describe_connect_failure(error.__cause__)
    return "no route"
