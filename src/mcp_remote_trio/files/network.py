"""The connection pools that files travel on, the addresses that they may reach, and the limit for each host.

A link or an upload target comes from a tool's result, which is untrusted. It must not lead into the user's own
network (server-side request forgery), so each pool checks addresses with `AllowedAddresses`.

All downloads together open at most `MAX_CONNECTIONS` connections to one host. Each connection holds a `Slot`.
"""

import ipaddress
import socket
import weakref

import attrs
import trio

from ..gateway.client import GatewayClient
from ..net.pool import ConnectionPool
from ..net.urls import Address, Url, is_public, parse_address
from ..settings import Settings

# The most connections to one host. A browser opens as many.
MAX_CONNECTIONS = 6
# Proxies such as Clash and Surge resolve every name to an address in this range, and route by the name that they
# remember for that address.
_FAKE_DNS = ipaddress.ip_network("198.18.0.0/15")


class HostSlots:
    """A semaphore for each host, which limits the connections to it. A semaphore that nobody uses is dropped."""

    def __init__(self) -> None:
        self._by_host: weakref.WeakValueDictionary[str, trio.Semaphore] = weakref.WeakValueDictionary()

    def of(self, host: str) -> trio.Semaphore:
        return self._by_host.setdefault(host, trio.Semaphore(MAX_CONNECTIONS))


class Slot:
    """The right to open one connection. A slot moves from host to host as a link redirects."""

    def __init__(self, slots: HostSlots) -> None:
        self._slots = slots
        self._held: trio.Semaphore | None = None

    async def take(self, host: str) -> None:
        """Wait for a free slot on `host`, first releasing any slot that is held on another host."""
        wanted = self._slots.of(host)
        if wanted is not self._held:
            self.close()
            await wanted.acquire()
            self._held = wanted

    def another_if_free(self) -> "Slot | None":
        """Return a second slot on the same host, or None if none is free. It never waits."""
        if self._held is None or not self._held.value:
            return None
        self._held.acquire_nowait()
        other = Slot(self._slots)
        other._held = self._held
        return other

    @property
    def is_wanted(self) -> bool:
        """True if another download is waiting for a slot on this host."""
        return self._held is not None and self._held.statistics().tasks_waiting > 0

    def close(self) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None


@attrs.define
class AllowedAddresses:
    """Decides which IP addresses a download or an upload may connect to."""

    _settings: Settings
    _has_fake_dns: bool = False

    def is_trusted(self, url: Url) -> bool:
        """Return True for the gateway's own origin, and for a host that the user has allowed."""
        return url.origin == self._settings.gateway.origin or self._settings.env.trusts_host(url)

    def allows_download(self, url: Url, address: Address) -> bool:
        """Return True if a link may connect to `address`: it is public, a proxy's fake one, or a trusted host's."""
        is_fake = self._has_fake_dns and address in _FAKE_DNS and parse_address(url.host) is None
        return is_fake or self.is_trusted(url) or is_public(address)

    def allows_target(self, url: Url, address: Address) -> bool:
        """Return True if a target may connect to `address`: it is public, or the user has allowed the host.

        Unlike a link in a result, a target's URL gets no exception for the gateway's own origin.
        """
        return self._settings.env.trusts_host(url) or is_public(address)

    async def notice_fake_dns(self) -> bool:
        """Detect a proxy with fake DNS, and return True if there is one. Links may then connect to its range.

        The sign of such a proxy is that even the gateway's own name resolves to the fake range.
        """
        gateway = self._settings.gateway
        try:
            found = await trio.socket.getaddrinfo(gateway.host, gateway.port, socket.AF_INET, socket.SOCK_STREAM)
        except OSError:
            found = []
        is_fake = any(ipaddress.ip_address(address[0]) in _FAKE_DNS for *_, address in found)
        self._has_fake_dns = is_fake and parse_address(gateway.host) is None
        return self._has_fake_dns


@attrs.frozen
class Network:
    """The connections that uploads and downloads share."""

    gateway: GatewayClient
    addresses: AllowedAddresses
    # For links. Its addresses are checked by `AllowedAddresses.allows_download`.
    download_pool: ConnectionPool
    # For targets. Its addresses are checked by `AllowedAddresses.allows_target`.
    target_pool: ConnectionPool
    slots: HostSlots = attrs.field(factory=HostSlots)
