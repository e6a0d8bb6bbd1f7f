"""Validates a target, and decides where its request may go and with which credential.

A target comes from a result, so it is untrusted. It is also a secret, so no message quotes more of one than its
host, and the classes that hold one have no repr. The rules are those of the files extension's draft: "Targets",
"Credentials" and "Addresses".
"""

import contextlib
import datetime
from collections.abc import Iterator

import attrs

from ...common.text import regex, word_set
from ...errors import AddressRefused, AuthError, BridgeError, FileError, ProxyError, TlsError
from ...gateway.client import GatewayClient
from ...net.connection import RequestBody
from ...net.headers import USER_AGENT, Headers, merged
from ...net.pool import NO_BODY, ConnectionPool
from ...net.response import HttpResponse
from ...net.urls import Url
from ...protocol.messages import Json, JsonObject
from ...settings import Environment
from ..network import Network

_ALLOW_IT = "The bridge's setting MCP_REMOTE_DOWNLOAD_HOSTS can allow it"
# URL parsers disagree about these characters, so a URL with one could lead elsewhere than it seems to.
_NEVER_IN_A_URL = regex(r"[\x00-\x20\x7f\\]")
_UNFIT_FOR_A_NAME = regex(r'[\x00-\x1f\x7f-\x9f"\\]')

# RFC 9110, section 5.
_HEADER_NAME = regex(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_HEADER_VALUE = regex(r"([!-~\x80-\xff]([\t -~\x80-\xff]*[!-~\x80-\xff])?)?")
# With `Authorization`, the Fetch standard's forbidden request headers.
_FORBIDDEN_HEADERS = word_set(
    "authorization accept-charset accept-encoding access-control-request-headers access-control-request-method "
    "connection content-length cookie cookie2 date dnt expect host keep-alive origin referer set-cookie te trailer "
    "transfer-encoding upgrade via"
)
_FORBIDDEN_PREFIXES = ("proxy-", "sec-")
_METHOD_OVERRIDES = word_set("x-http-method x-http-method-override x-method-override")
_FORBIDDEN_METHODS = word_set("CONNECT TRACE TRACK")
_ROUTING_HEADERS = _METHOD_OVERRIDES | word_set("forwarded x-original-url x-rewrite-url")
_BODY_HEADERS = word_set("content-type content-encoding content-range content-digest repr-digest")


class TargetRejected(FileError):
    """A target broke one of the rules, so no request is sent to it."""

    def __init__(self, because: str) -> None:
        super().__init__(f"The gateway's address for the transfer was rejected: {because}.")


@attrs.frozen(kw_only=True, repr=False)
class Target:
    """The address and headers for one upload or download. `TargetRouter` checks whether it may be used."""

    # Exactly one of `url` and `path` is set. A `path` is relative to the gateway's URL.
    url: Url | None
    path: str | None
    headers: Headers
    # Whether the request carries the gateway's credential.
    includes_credentials: bool
    expires_at: datetime.datetime | None


@attrs.frozen(repr=False)
class UploadForm:
    """The text fields of a `multipart/form-data` upload, and the name of the field that takes the file."""

    fields: list[tuple[str, str]]
    file_field: str


@attrs.frozen(repr=False)
class UploadTarget:
    """A target with the way to upload to it. If `form` is None, the file is the whole body."""

    target: Target
    method: str
    form: UploadForm | None
    # In the files extension, the id of the file that this target is for.
    file_id: str = ""

    def __attrs_post_init__(self) -> None:
        if self.form is not None and self.method != "POST":
            raise TargetRejected("it has a form, and its method is not POST")
        if self.form is not None and any(name.lower() in _BODY_HEADERS for name, _ in self.target.headers):
            raise TargetRejected("it has a form, and a header that describes the body")


def checked_url(text: str) -> Url:
    """Parse a target's URL. Raise `TargetRejected` unless it is an unambiguous http or https URL.

    Whether plain http is allowed depends on the settings, so that check is left to `TargetRouter`.
    """
    try:
        url = Url.parse(text)
    except ValueError as error:
        raise TargetRejected(str(error)) from None
    if url.is_websocket or _NEVER_IN_A_URL.search(text):
        raise TargetRejected("its `url` is not an https URL")
    return url


def checked_headers(given: JsonObject, is_for_the_gateway: bool) -> Headers:
    """Return a target's headers without the null ones. Raise `TargetRejected` for an invalid or forbidden one.

    A request to the gateway also may not have a header that could reroute it, such as `X-Forwarded-Host`.
    """
    headers = [(name, value) for name, value in given.items() if value is not None]
    for name, value in headers:
        if not (_HEADER_NAME.fullmatch(name) and isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise TargetRejected("one of its headers is not valid in HTTP")
        if _is_forbidden(name.lower(), value):
            raise TargetRejected("it sets a header that only the client may set")
        if is_for_the_gateway and (name.lower() in _ROUTING_HEADERS or name.lower().startswith("x-forwarded-")):
            raise TargetRejected("it sets a header that could send the request elsewhere")
    return headers


def _is_forbidden(name: str, value: str) -> bool:
    if name in _METHOD_OVERRIDES:
        return any(method.strip().upper() in _FORBIDDEN_METHODS for method in value.split(","))
    return name in _FORBIDDEN_HEADERS or name.startswith(_FORBIDDEN_PREFIXES)


def is_part_name(value: Json) -> bool:
    """Return True if `value` can stand, unescaped, as the quoted name of a multipart form field."""
    return isinstance(value, str) and value != "" and not _UNFIT_FOR_A_NAME.search(value)


def is_part_value(value: Json) -> bool:
    """Return True if `value` can be the text of a multipart form field: a string with no line break or NUL."""
    return isinstance(value, str) and not any(character in value for character in "\r\n\0")


@attrs.frozen(repr=False)
class TargetRoute:
    """A target that has passed `TargetRouter`'s checks, with its full URL and the connection pool to use."""

    url: Url
    _target: Target
    _pool: ConnectionPool
    _gateway: GatewayClient

    async def send(self, method: str, headers: Headers, body: RequestBody = NO_BODY) -> HttpResponse:
        """Send one request to the target. No redirect is followed, no cookie is kept, and a 401 is final."""
        headers = merged([("User-Agent", USER_AGENT)], self._target.headers, headers, await self._authorization(method))
        return await self._pool.send(method, self.url, headers, body, is_harmless=method != "POST")

    async def _authorization(self, method: str) -> Headers:
        """Return the gateway's `Authorization` and `DPoP` headers if the target asks for them, and no others."""
        if not self._target.includes_credentials:
            return []
        headers = await self._gateway.credentials.headers(method, self.url)
        return [header for header in headers if header[0].lower() in ("authorization", "dpop")]

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Convert a failure in the block to a `FileError` that does not reveal the target's URL.

        Only the host is named, which the user needs in order to fix the problem.
        """
        host = self.url.host
        try:
            yield
        except FileError:
            raise
        except AddressRefused:
            raise TargetRejected(f"{host} is not a public address. {_ALLOW_IT}") from None
        except (TlsError, ProxyError, AuthError) as error:
            raise FileError(str(error)) from None
        except BridgeError:
            raise FileError(f"The connection to {host} failed, or broke off.") from None

    def refusal(self, status: int) -> FileError:
        """Return the error to raise when the target answers with an unsuccessful HTTP status."""
        redirect = ", and a transfer may not be redirected" if 300 <= status < 400 else ""
        return FileError(f"{self.url.host} answered HTTP {status}{redirect}.")


@attrs.frozen
class TargetRouter:
    """Checks targets against the clock, the settings and the gateway's origin, and gives each a `TargetRoute`."""

    _env: Environment
    network: Network

    async def route_to(self, target: Target) -> TargetRoute:
        """Return the route for a target, or raise `TargetRejected`. The pool checks the IP address on connecting."""
        if target.expires_at is not None and target.expires_at < datetime.datetime.now(datetime.UTC):
            raise TargetRejected("it has expired, or this computer's clock is wrong")
        if target.url is None:
            # Only the gateway's own pool has the client certificate.
            pool = self.network.gateway.pool if target.includes_credentials else self.network.download_pool
            return TargetRoute(self.url_of_path(target), target, pool, self.network.gateway)
        await self._check_url(target.url, target)
        return TargetRoute(target.url, target, self.network.target_pool, self.network.gateway)

    def url_of_path(self, target: Target) -> Url:
        """Append a target's `path` to the gateway's URL, keeping the query.

        For example, `/files/1` on `https://example.com/mcp?a=b` gives `https://example.com/mcp/files/1?a=b`.
        """
        address = self.network.gateway.address.as_http()
        if not (address.secure or address.is_loopback or self._env.trusts_host(address)):
            raise TargetRejected(f"{address.host} is not encrypted. {_ALLOW_IT}")
        _, mark, query = address.target.partition("?")
        return attrs.evolve(address, target=f"{address.path.rstrip('/')}{target.path}{mark}{query}")

    async def _check_url(self, url: Url, target: Target) -> None:
        """Raise `TargetRejected` if the URL is unencrypted, would leak our credential, or goes through a proxy.

        A host that the user has allowed may be behind a proxy and, if it is loopback, may use plain http.
        """
        is_trusted = self._env.trusts_host(url)
        if not url.secure and not (url.is_loopback and is_trusted):
            raise TargetRejected(f"it is not https. {_ALLOW_IT}" if url.is_loopback else "it is not https")
        if target.includes_credentials and url.origin != self.network.gateway.url.origin:
            raise TargetRejected("it asks for the gateway's credential on another origin")
        # We cannot know whether the proxy refuses private addresses.
        if not is_trusted and await self.network.target_pool.dialer.proxy(url):
            raise TargetRejected(f"behind a proxy, the address of {url.host} cannot be checked. {_ALLOW_IT}")
