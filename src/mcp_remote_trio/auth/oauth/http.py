"""Requests to the URLs that a gateway or its authorization server names, once we have checked them.

httpx on top of our own connections. It builds requests, parses URLs and follows redirects.

It never sees a large body, because it neither caps nor checks what it decompresses.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl

import httpx
import trio

from ...common.text import excerpt
from ...errors import AddressRefused, AuthError, NetworkError, NotDelivered
from ...net.headers import USER_AGENT, Headers, merged
from ...net.pool import BytesBody, ConnectionPool
from ...net.urls import Url
from ...protocol.messages import JsonObject, as_object

MAX_REDIRECTS = 5
# Cookies are left out on purpose: httpx would share them between the ports of a host.
_PASSED_HEADERS = ("content-type", "location", "www-authenticate", "dpop-nonce")

# Makes one request, and follows no redirect.
SendOne = Callable[[Url, httpx.Request], Awaitable[httpx.Response]]


class UnusableAddress(NotDelivered):
    """The text is a clause, such as "it redirects more than 5 times"."""


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, send_one: SendOne) -> None:
        self._send_one = send_one

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            url = Url.parse(str(request.url))
        except ValueError as error:
            raise UnusableAddress(str(error)) from None
        return await self._send_one(url, request)


async def request(send_one: SendOne, method: str, address: str, follows: bool = True, **options: Any) -> httpx.Response:
    """Only a GET follows redirects: a POST may hold a secret that is meant for this address alone."""
    client = httpx.AsyncClient(
        transport=_Transport(send_one),
        headers={"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": USER_AGENT},
        follow_redirects=follows and method == "GET",
        max_redirects=MAX_REDIRECTS,
        trust_env=False,
    )
    try:
        return await client.request(method, address, **options)
    except httpx.TooManyRedirects:
        raise UnusableAddress(f"it redirects more than {MAX_REDIRECTS} times") from None
    except (httpx.InvalidURL, httpx.HTTPError, UnicodeError):
        raise UnusableAddress("it or its redirect is malformed") from None


def headers_of(request: httpx.Request) -> Headers:
    """Without those that the connection sets itself."""
    return [(name, value) for name, value in request.headers.multi_items() if name not in ("host", "content-length")]


def as_httpx_response(status: int, received: Headers, content: bytes = b"") -> httpx.Response:
    # As bytes, so that httpx can tell that a location is in UTF-8.
    passed = [(name.encode(), value.encode("latin-1")) for name, value in received if name in _PASSED_HEADERS]
    return httpx.Response(status, headers=passed, content=content)


REQUEST_SECONDS = 30
MAX_DOCUMENT_BYTES = 1024 * 1024
_TRY_AGAIN_STATUSES = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)


class Outage(NetworkError):
    """The server said to come back later."""


class Endpoints:
    def __init__(self, gateway: Url, http: ConnectionPool, gateway_headers: Headers) -> None:
        """A gate such as Cloudflare Access wants the `gateway_headers` for everything on the gateway's origin."""
        self._gateway = gateway
        self._gateway_headers = gateway_headers
        self._pool = http

    def checked(self, address: object) -> Url:
        """Only https; this machine, even by http, only for a gateway that is on it too."""
        try:
            url = Url.parse(str(address))
        except ValueError as error:
            raise self._refusal(address, str(error)) from None
        if url.is_loopback and not self._gateway.is_loopback:
            raise self._refusal(url, "it is on this machine and the gateway is not")
        is_safe_in_transit = url.secure or url.is_loopback
        if url.is_websocket or not is_safe_in_transit:
            raise self._refusal(url, "it is not https")
        return url

    def _refusal(self, address: object, reason: str) -> AuthError:
        return AuthError(
            f"Sign-in to {self._gateway.authority} would use {excerpt(address)}, which is refused: {reason}. "
            "Pass its provider's https address as --token-endpoint, or a token with --header."
        )

    async def request(self, method: str, address: str, **options: Any) -> httpx.Response:
        url = self.checked(address)
        send_one = functools.partial(self._send_one, url)
        try:
            with trio.fail_after(REQUEST_SECONDS):
                return await request(send_one, method, url.whole, **options)
        except trio.TooSlowError:
            raise NetworkError(f"{url.authority} did not answer in {REQUEST_SECONDS} s. Try again later.") from None
        except AddressRefused:
            raise self._refusal(url, "it leads to this machine or its link") from None
        except UnusableAddress as error:
            raise self._refusal(url, str(error)) from None

    async def document(self, address: str) -> JsonObject:
        """A metadata document. Empty if there is none at that address."""
        response = await self.request("GET", address)
        if is_outage(response):
            raise Outage(f"{Url.parse(address)} answered HTTP {response.status_code}. Try again later.")
        return json_of(response) if response.is_success else {}

    async def _send_one(self, first_url: Url, url: Url, request: httpx.Request) -> httpx.Response:
        """Each redirect's target is checked as the first URL was."""
        url = self.checked(first_url.keep_secure(url).whole)
        headers = headers_of(request)
        if url.origin == self._gateway.origin:
            headers = merged(self._gateway_headers, headers)
        body = BytesBody(await request.aread())
        is_harmless = request.method == "GET"
        with await self._pool.send(request.method, url, headers, body, is_harmless=is_harmless) as response:
            content = await response.read_up_to(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise NetworkError(f"{url} answered with more than 1 MiB.")
        return as_httpx_response(response.status, response.header_list, content)


def is_outage(response: httpx.Response) -> bool:
    return response.is_server_error or response.status_code in _TRY_AGAIN_STATUSES


def json_of(response: httpx.Response) -> JsonObject:
    try:
        return as_object(response.json())
    except (ValueError, RecursionError):
        # GitHub's default, whatever its label.
        fields = dict(parse_qsl(response.text.strip()))
        return fields if fields.keys() & {"access_token", "error", "device_code"} else {}


def describe_oauth_error(answer: JsonObject, otherwise: str = "no reason given") -> str:
    """An OAuth error's code and description."""
    parts = [excerpt(answer[key]) for key in ("error", "error_description") if answer.get(key)]
    description = ": ".join(parts).rstrip(".")
    return description or otherwise
