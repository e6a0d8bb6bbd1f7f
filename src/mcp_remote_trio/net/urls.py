"""Parses absolute URLs, and classifies IP addresses as loopback, public or neither. No I/O.

A URL's query may hold a secret, so `str`, `repr` and parse errors leave it out. `Url.whole` includes it.
"""

import functools
import ipaddress
from urllib.parse import quote, urljoin, urlsplit

import attrs

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# RFC 6052: the last 32 bits are an IPv4 address.
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
# Not public, though some Python releases say so: IETF assignments, and Azure's host agent.
_SPECIAL = (ipaddress.IPv4Network("192.0.0.0/24"), ipaddress.IPv4Network("168.63.129.16/32"))

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
# Whether it uses TLS, the host, and the port.
Origin = tuple[bool, str, int]


def parse_address(host: str) -> Address | None:
    """Return the IP address that a connection to `host` would reach, or None if `host` is a name.

    An IPv6 address that only wraps an IPv4 one (mapped, NAT64 or 6to4) is unwrapped: "::ffff:10.0.0.1" gives
    10.0.0.1.
    """
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def is_loopback(host: str) -> bool:
    """Return True if `host` is "localhost" or a loopback address. No name is resolved.

    A NAT64 or 6to4 form of 127.0.0.1 does not count, because its packets leave the computer.
    """
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped is not None:
        return address.ipv4_mapped.is_loopback
    return address.is_loopback


def is_public(address: Address) -> bool:
    """Return True if the address is a unicast address on the public internet."""
    if isinstance(address, ipaddress.IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    if any(address in network for network in _SPECIAL):
        return False
    return address.is_global and not address.is_multicast


def is_on_another_machine(address: Address) -> bool:
    """Return True unless the address is loopback, unspecified, or link-local, where cloud metadata services live.

    Unlike `is_public`, this allows private networks such as 10.0.0.0/8.
    """
    return not (address.is_loopback or address.is_unspecified or address.is_link_local)


@attrs.frozen(cache_hash=True)
class Url:
    """An absolute HTTP or WebSocket URL, reduced to what goes on the wire. It has no credentials and no fragment."""

    scheme: str
    host: str
    port: int
    target: str = attrs.field(repr=False)  # The path and query, which may hold a secret.

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Parse and validate a URL. Raise `ValueError` with a reason that does not quote the URL."""
        try:
            parts = urlsplit(text)
            host = parts.hostname or ""
            port = parts.port
            if not host.isascii():
                host = host.encode("idna").decode()
        except ValueError:
            raise ValueError("its host or port is malformed") from None
        if parts.scheme not in _DEFAULT_PORTS:
            raise ValueError("it does not start with https:// or http://")
        if "@" in parts.netloc:
            raise ValueError("it holds a user name or password")
        if not host or not all(character.isalnum() or character in ".-_:" for character in host):
            raise ValueError("its host is missing or malformed")
        target = parts.path or "/"
        if parts.query:
            target += f"?{parts.query}"
        target = quote(target, safe="%/?:@!$&'()*+,;=[]", errors="replace")
        return cls(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme], target)

    @property
    def secure(self) -> bool:
        return self.scheme in ("https", "wss")

    @property
    def is_websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    @functools.cached_property
    def origin(self) -> Origin:
        """The key for same-origin checks. A WebSocket shares the origin of the HTTP server that accepts it."""
        return self.secure, self.host, self.port

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """The host, with the port unless it is the scheme's default, as in a `Host` header."""
        return self.host_and_port.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    @property
    def root(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def whole(self) -> str:
        """The full URL, query included. Use `str` for messages and logs."""
        return self.root + self.target

    def __str__(self) -> str:
        """Return the URL without its query, for messages."""
        return self.root + self.path

    def as_http(self) -> "Url":
        """Return the URL with ws changed to http, and wss to https."""
        return attrs.evolve(self, scheme="https" if self.secure else "http")

    def join(self, reference: str) -> "Url":
        """Resolve a reference, such as a redirect's location, against this URL. `keep_secure` applies to the result."""
        return self.keep_secure(Url.parse(urljoin(self.whole, reference)))

    def keep_secure(self, target: "Url") -> "Url":
        """Return `target`, upgraded to TLS if it names this secure URL's origin without TLS.

        For https://a.example/mcp, the target http://a.example/mcp/ becomes https://a.example/mcp/. Behind a proxy
        that terminates TLS, Starlette and Express see plain HTTP, and build their redirects and links with it.
        """
        if self.secure and not target.secure and target.host == self.host and target.port in (80, self.port):
            return attrs.evolve(target, scheme=self.scheme, port=self.port)
        return target
