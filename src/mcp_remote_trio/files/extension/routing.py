"""Where a target's request may go, and with which credential ("Credentials", "Addresses", "Resolving path")."""

import contextlib
import datetime
from collections.abc import Iterator

import attrs

from ...errors import AddressRefused, AuthError, BridgeError, FileError, ProxyError, TlsError
from ...gateway.client import GatewayClient
from ...net.connection import Body
from ...net.headers import USER_AGENT, Headers, merged
from ...net.pool import NO_BODY, ConnectionPool
from ...net.response import Response
from ...net.urls import Url
from ...settings import Environment
from ..network import Network
from .targets import Rejected, Target

_ALLOW_IT = "The bridge's setting MCP_REMOTE_DOWNLOAD_HOSTS can allow it"


@attrs.frozen(repr=False)
class Route:
    url: Url
    _target: Target
    _pool: ConnectionPool
    _gateway: GatewayClient

    async def send(self, method: str, headers: Headers, body: Body = NO_BODY) -> Response:
        """It follows no redirect, keeps no cookie, and takes a 401 as final."""
        headers = merged([("User-Agent", USER_AGENT)], self._target.headers, headers, await self._authorization(method))
        return await self._pool.send(method, self.url, headers, body, is_harmless=method != "POST")

    async def _authorization(self, method: str) -> Headers:
        if not self._target.includes_credentials:
            return []
        headers = await self._gateway.credentials.headers(method, self.url)
        return [header for header in headers if header[0].lower() in ("authorization", "dpop")]

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Only the host is named, which the user needs in order to mend it."""
        host = self.url.host
        try:
            yield
        except FileError:
            raise
        except AddressRefused:
            raise Rejected(f"{host} is not a public address. {_ALLOW_IT}") from None
        except (TlsError, ProxyError, AuthError) as error:
            raise FileError(str(error)) from None
        except BridgeError:
            raise FileError(f"The connection to {host} failed, or broke off.") from None

    def refusal(self, status: int) -> FileError:
        redirect = ", and a transfer may not be redirected" if 300 <= status < 400 else ""
        return FileError(f"{self.url.host} answered HTTP {status}{redirect}.")


@attrs.frozen
class Router:
    _env: Environment
    network: Network

    async def route_to(self, target: Target) -> Route:
        if target.expires_at is not None and target.expires_at < datetime.datetime.now(datetime.UTC):
            raise Rejected("it has expired, or this computer's clock is wrong")
        if target.url is None:
            # Only the gateway's own pool has the client certificate.
            pool = self.network.gateway.pool if target.includes_credentials else self.network.download_pool
            return Route(self.url_of_path(target), target, pool, self.network.gateway)
        await self._check_url(target.url, target)
        return Route(target.url, target, self.network.target_pool, self.network.gateway)

    def url_of_path(self, target: Target) -> Url:
        address = self.network.gateway.address.as_http()
        if not (address.secure or address.is_loopback or self._env.trusts_host(address)):
            raise Rejected(f"{address.host} is not encrypted. {_ALLOW_IT}")
        _, mark, query = address.target.partition("?")
        return attrs.evolve(address, target=f"{address.path.rstrip('/')}{target.path}{mark}{query}")

    async def _check_url(self, url: Url, target: Target) -> None:
        is_trusted = self._env.trusts_host(url)
        if not url.secure and not (url.is_loopback and is_trusted):
            raise Rejected(f"it is not https. {_ALLOW_IT}" if url.is_loopback else "it is not https")
        if target.includes_credentials and url.origin != self.network.gateway.url.origin:
            raise Rejected("it asks for the gateway's credential on another origin")
        # We cannot know whether the proxy refuses private addresses.
        if not is_trusted and await self.network.target_pool.dialer.proxy(url):
            raise Rejected(f"behind a proxy, the address of {url.host} cannot be checked. {_ALLOW_IT}")
