"""Makes OAuth's HTTP requests, to URLs that a gateway or its authorization server has named.

Those URLs are untrusted, so `Endpoints` validates each one, and each redirect's target, before connecting.

httpx builds the requests, parses URLs and follows redirects, while our own `ConnectionPool` does the I/O. httpx neither
caps nor checks what it decompresses, so it only gets bodies that we have decompressed and limited in size.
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

REQUEST_SECONDS = 30
MAX_DOCUMENT_BYTES = 1024 * 1024
_TRY_AGAIN_STATUSES = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)
MAX_REDIRECTS = 5
# The response headers that httpx sees. Cookies are left out, as httpx would share them between the ports of a host.
_PASSED_HEADERS = ("content-type", "location", "www-authenticate", "dpop-nonce")

# A function that makes one request, and follows no redirect.
SendOne = Callable[[Url, httpx.Request], Awaitable[httpx.Response]]


class UnusableAddress(NotDelivered):
    """A URL or its redirect cannot be followed. The text is a clause, such as "it redirects more than 5 times"."""


class _Transport(httpx.AsyncBaseTransport):
    """An httpx transport that passes each request to `send_one`."""

    def __init__(self, send_one: SendOne) -> None:
        self._send_one = send_one

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            url = Url.parse(str(request.url))
        except ValueError as error:
            raise UnusableAddress(str(error)) from None
        return await self._send_one(url, request)


async def request(send_one: SendOne, method: str, address: str, follows: bool = True, **options: Any) -> httpx.Response:
    """Make a request with httpx, using `send_one` for the I/O. The `options` are httpx's.

    Only a GET follows redirects: a POST may hold a secret that is meant for this address alone.
    """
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
    """Return the request's headers, without those that our connection sets itself."""
    return [(name, value) for name, value in request.headers.multi_items() if name not in ("host", "content-length")]


def as_httpx_response(status: int, received: Headers, content: bytes = b"") -> httpx.Response:
    # As bytes, so that httpx can tell that a location is in UTF-8.
    passed = [(name.encode(), value.encode("latin-1")) for name, value in received if name in _PASSED_HEADERS]
    return httpx.Response(status, headers=passed, content=content)


class Outage(NetworkError):
    """The server is temporarily unable to answer, as with HTTP 503 or 429."""


class Endpoints:
    """The HTTP client for one gateway's OAuth endpoints, with URL validation, a timeout and a size limit."""

    def __init__(self, gateway: Url, http: ConnectionPool, gateway_headers: Headers) -> None:
        """`gateway_headers` go with every request to the gateway's origin, for a gate such as Cloudflare Access."""
        self._gateway = gateway
        self._gateway_headers = gateway_headers
        self._pool = http

    def checked(self, address: object) -> Url:
        """Parse an address, and raise AuthError unless it is safe to use for OAuth.

        It must be https. A loopback address may also be http, but is allowed only if the gateway is on loopback too.
        """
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
        """Validate the address, make the request, and return the response whatever its status."""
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
        """Fetch a JSON metadata document. Return {} if there is none, and raise `Outage` if the server is down."""
        response = await self.request("GET", address)
        if is_outage(response):
            raise Outage(f"{Url.parse(address)} answered HTTP {response.status_code}. Try again later.")
        return json_of(response) if response.is_success else {}

    async def _send_one(self, first_url: Url, url: Url, request: httpx.Request) -> httpx.Response:
        """Send the first request or one of its redirects, validating each URL in the same way."""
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
    """Return the response's JSON object, or the fields of a form-encoded OAuth answer, or else {}."""
    try:
        return as_object(response.json())
    except (ValueError, RecursionError):
        # GitHub answers with form encoding by default, so try that whatever the Content-Type says.
        fields = dict(parse_qsl(response.text.strip()))
        return fields if fields.keys() & {"access_token", "error", "device_code"} else {}


def describe_oauth_error(answer: JsonObject, otherwise: str = "no reason given") -> str:
    """Return an OAuth error as "code: description", or `otherwise` if the answer has neither."""
    parts = [excerpt(answer[key]) for key in ("error", "error_description") if answer.get(key)]
    description = ": ".join(parts).rstrip(".")
    return description or otherwise
