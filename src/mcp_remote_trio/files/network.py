"""The connections that files travel on, and the addresses that they may reach.

A link or a target comes from a result, which is untrusted. So it must not lead into the user's own network.

The limit on connections to one host, which all downloads share.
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

# As many as a browser opens.
MAX_CONNECTIONS = 6


class HostSlots:
    def __init__(self) -> None:
        self._by_host: weakref.WeakValueDictionary[str, trio.Semaphore] = weakref.WeakValueDictionary()

    def of(self, host: str) -> trio.Semaphore:
        return self._by_host.setdefault(host, trio.Semaphore(MAX_CONNECTIONS))


class Slot:
    """The right to one connection. It moves from host to host with a link's redirects."""

    def __init__(self, slots: HostSlots) -> None:
        self._slots = slots
        self._held: trio.Semaphore | None = None

    async def take(self, host: str) -> None:
        wanted = self._slots.of(host)
        if wanted is not self._held:
            self.close()
            await wanted.acquire()
            self._held = wanted

    def another_if_free(self) -> "Slot | None":
        """For the same host."""
        if self._held is None or not self._held.value:
            return None
        self._held.acquire_nowait()
        other = Slot(self._slots)
        other._held = self._held
        return other

    @property
    def is_wanted(self) -> bool:
        """Whether another download cannot even begin."""
        return self._held is not None and self._held.statistics().tasks_waiting > 0

    def close(self) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None


# Proxies such as Clash and Surge answer every name from this range, and route by the name that they remember.
_FAKE_DNS = ipaddress.ip_network("198.18.0.0/15")


@attrs.define
class AllowedAddresses:
    _settings: Settings
    _has_fake_dns: bool = False

    def is_trusted(self, url: Url) -> bool:
        """Return True for the gateway's own origin, and for a host that the user has allowed."""
        return url.origin == self._settings.gateway.origin or self._settings.env.trusts_host(url)

    def for_download(self, url: Url, address: Address) -> bool:
        is_fake = self._has_fake_dns and address in _FAKE_DNS and parse_address(url.host) is None
        return is_fake or self.is_trusted(url) or is_public(address)

    def for_target(self, url: Url, address: Address) -> bool:
        """Unlike a link in a result, a target's URL gets no exception for the gateway's own origin."""
        return self._settings.env.trusts_host(url) or is_public(address)

    async def notice_fake_dns(self) -> bool:
        """Return True if even the gateway's own name resolves to a proxy's fake range. Links may then lead there."""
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
    gateway: GatewayClient
    addresses: AllowedAddresses
    # Its addresses are checked by `for_download`.
    download_pool: ConnectionPool
    # Its addresses are checked by `for_target`.
    target_pool: ConnectionPool
    slots: HostSlots = attrs.field(factory=HostSlots)
