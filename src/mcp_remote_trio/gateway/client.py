"""Sends an HTTP request to the gateway, and retries until it is accepted or finally refused.

A request is sent again only after a response which shows that it has not run: a redirect, a 401, a 403 that asks for
more scope, or a 429. Two nested loops do this. `GatewayClient.send_by` follows redirects and waits out rate limits.
Inside it, `GatewayClient.send_signed` renews credentials.

Credentials go only to the gateway's origin, so a redirect to another origin is an error.
"""

import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

import attrs
import trio

from ..auth.credentials import AuthFlow, Credentials, static_credential_refused
from ..common.tasks import preload
from ..common.text import regex
from ..errors import BridgeError, HttpError, Outcome, Throttled
from ..net.connection import RequestBody
from ..net.headers import USER_AGENT, Headers, merged
from ..net.pool import NO_BODY, ConnectionPool
from ..net.response import HttpResponse
from ..net.urls import Url
from ..protocol.messages import MessageId
from .refusals import Refusal, error_from_response

if TYPE_CHECKING:
    from ..net.cookies import CookieJar

log = logging.getLogger(__name__)

MAX_REDIRECTS = 5
# The limits on one request's total wait, and on its retries, after HTTP 429.
MAX_THROTTLED_SECONDS = 30
_MAX_TRIES = 6
_SECONDS = regex(r"[0-9]{1,9}(\.[0-9]+)?")
# The limits on reading the body of a refusal.
_REFUSAL_BYTES = 256 * 1024
_REFUSAL_SECONDS = 5
_COOKIES_MODULE = "mcp_remote_trio.net.cookies"


class Throttle:
    """Waits between one request's retries after HTTP 429, within limits on the total wait and the number of tries."""

    def __init__(self, may_wait: bool) -> None:
        self._may_wait = may_wait
        self._waited = 0.0
        self._tries = 0

    async def wait(self, refusal: Refusal) -> None:
        """Sleep until the request may be retried. Raise `Throttled` if it may not wait, or would exceed a limit."""
        delay = _retry_after(refusal.headers.get("retry-after", ""), default=2**self._tries / 2)
        self._tries += 1
        self._waited += delay
        if not self._may_wait or self._waited > MAX_THROTTLED_SECONDS or self._tries > _MAX_TRIES:
            advice = f"Try again in {max(delay, 1):.0f} s."
            raise Throttled(f"{refusal.url.authority} is limiting requests ({refusal.summary}). {advice}", delay)
        await trio.sleep(delay)


def _retry_after(header: str, default: float) -> float:
    """Return the delay in a `Retry-After` header, which holds seconds or a date. Return `default` if it is invalid."""
    if _SECONDS.fullmatch(header):
        return float(header)
    from email.utils import parsedate_to_datetime  # Rarely needed, and slow to import.

    try:
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return default


@attrs.define
class HttpRequest:
    """An HTTP request to the gateway, with the facts that decide whether it may be retried."""

    method: str
    url: Url
    headers: Headers
    body: RequestBody = NO_BODY
    # The MCP method that the request carries, or else its HTTP method. None for a download.
    operation: str | None = attrs.field(kw_only=True)
    # The id of the JSON-RPC request in the body.
    message_id: MessageId | None = attrs.field(default=None, kw_only=True)
    # Whether running the request twice does no more than running it once.
    is_harmless: bool = attrs.field(default=True, kw_only=True)
    # Whether the request belongs to an MCP session, so that a refusal may mean that the session is gone.
    is_in_session: bool = attrs.field(default=False, kw_only=True)
    # False for a caller that paces its own requests, and so wants `Throttled` raised at the first 429.
    waits_out_throttling: bool = attrs.field(default=True, kw_only=True)
    # True for a stream that will stay open, which would otherwise take a warm connection away from the next call.
    wants_new_connection: bool = attrs.field(default=False, kw_only=True)

    def may_repeat_after(self, refusal: Refusal) -> bool:
        """Return True if it is safe to send this request again after the refusal.

        A 401 or 429 whose body is this request's own JSON-RPC answer may come from a tool that ran, and that passed on
        the status of its upstream service. An authentication challenge is taken to be the gateway's own.
        """
        is_challenge = refusal.status != 429 and "www-authenticate" in refusal.headers
        return self.is_harmless or is_challenge or not refusal.may_answer(self.message_id)


class Acceptance(Protocol):
    """What a successful attempt returns: a 2xx response, or an open WebSocket."""

    @property
    def status(self) -> int: ...

    @property
    def header_list(self) -> Headers: ...


Accepted = TypeVar("Accepted", bound=Acceptance)
# A function that sends the request once, with the given headers in place of the request's own.
Attempt = Callable[[HttpRequest, Headers], Awaitable[Accepted | Refusal]]


class GatewayClient:
    """The HTTP client for one gateway. It holds the credentials and cookies, and remembers lasting redirects."""

    def __init__(self, url: Url, pool: ConnectionPool, credentials: Credentials) -> None:
        self.url = url
        # The URL at which a POST to `url` was last accepted, after any redirects.
        self.address = url
        self.pool = pool
        self.credentials = credentials
        # On loopback, compressing costs more time than it saves.
        encoding = "identity" if url.is_loopback else "gzip"
        self._default_headers = [("User-Agent", USER_AGENT), ("Accept-Encoding", encoding)]
        self._attempt_on_pool = functools.partial(attempt_on, pool)
        self._lasting_redirects: dict[Url, Url] = {}
        # Created when the first cookie arrives, because its module is slow to import.
        self._cookies: CookieJar | None = None

    async def send(self, request: HttpRequest) -> HttpResponse:
        """Send the request, and return a 2xx response, which the caller must close. Raise for any other response."""
        return await self.send_by(self._attempt_on_pool, request)

    async def send_by(self, attempt: Attempt[Accepted], request: HttpRequest) -> Accepted:
        """Do as `send` does, but make each try with `attempt`. The WebSocket transport passes its opening handshake."""
        is_message = request.method == "POST" and request.url == self.url
        request.url = self._lasting_redirects.get(request.url, request.url)
        throttle = Throttle(request.waits_out_throttling)
        redirects = 0
        while True:
            answer = await self.send_signed(attempt, request)
            if not isinstance(answer, Refusal):
                if is_message:
                    self.address = request.url
                return answer
            if answer.is_redirect_for(request.method):
                redirects += 1
                request.url = self._redirected(answer, redirects)
            elif answer.status == 429 and request.may_repeat_after(answer):
                await throttle.wait(answer)
            else:
                raise self._error_from(answer, request)

    async def send_signed(self, attempt: Attempt[Accepted], request: HttpRequest) -> Accepted | Refusal:
        """Send the request with credentials, and renew them and retry if they are refused.

        The URL must be on the gateway's origin. A redirect, a 429 or any other refusal is returned to the caller.
        """
        flow = AuthFlow(self.credentials, request.operation)
        while True:
            credentials = await flow.sign(request.method, request.url)
            answer = await attempt(request, self._with_default_headers(request, credentials))
            log.debug("%s %s: HTTP %d", request.method, self.url.host, answer.status)
            await self._keep_cookies(request.url, answer.header_list)
            if not isinstance(answer, Refusal):
                await flow.on_response(answer.status, answer.header_list, "")
                return answer
            refusal = attrs.evolve(answer, credentials=credentials)
            if not await _has_new_credentials(flow, request, refusal) or not request.may_repeat_after(refusal):
                return refusal

    async def send_without_renewal(self, request: HttpRequest) -> None:
        """Send the request once with the credentials last used, and ignore the response. This is for use at exit."""
        url = self._lasting_redirects.get(request.url, request.url)
        credentials = await self.credentials.headers(request.method, url, may_renew=False)
        headers = self._with_default_headers(request, credentials)
        response = await self.pool.send(request.method, url, headers, is_harmless=True)
        response.close()

    def _with_default_headers(self, request: HttpRequest, credentials: Headers) -> Headers:
        """Return all the headers to send: the defaults, the credentials, the request's own, and the cookies."""
        headers = merged(self._default_headers, credentials, request.headers)
        cookies = self._cookies.header_for(request.url) if self._cookies else None
        if cookies is None:
            return headers
        from_user = [value for name, value in credentials if name.lower() == "cookie"]
        return merged(headers, [("Cookie", "; ".join([*from_user, cookies]))])

    async def _keep_cookies(self, url: Url, received: Headers) -> None:
        if all(name != "set-cookie" for name, _ in received):
            return
        # Shielded, because a cancellation here would leak the open response: no caller has it yet.
        with trio.CancelScope(shield=True):
            await preload(_COOKIES_MODULE)
        from ..net.cookies import CookieJar

        self._cookies = self._cookies or CookieJar(self.url)
        self._cookies.keep(url, received)

    def _redirected(self, redirect: Refusal, count: int) -> Url:
        """Validate the request's `count`th redirect, and return its target. Remember the redirect if it will last."""
        source = redirect.url
        try:
            target = redirect.location()
        except ValueError as error:
            raise _bad_redirect(redirect, f"to a bad address: {error}.") from None
        if source.secure and not target.secure:
            raise _bad_redirect(redirect, f"to {target.authority} without encryption, which is refused. Check the URL.")
        if target.origin != source.origin:
            advice = "If that is the gateway, use it as the URL."
            raise _bad_redirect(redirect, f"to another origin, {target}, which gets no credentials. {advice}")
        if count > MAX_REDIRECTS:
            raise _bad_redirect(redirect, "in a loop. Check the URL.")
        # Starlette adds or drops a slash with a 307. Remembering that saves sending every body twice.
        if redirect.status == 308 or target.path.rstrip("/") == source.path.rstrip("/"):
            self._lasting_redirects[source] = target
        return target

    def _error_from(self, refusal: Refusal, request: HttpRequest) -> BridgeError:
        """Return the error for a final refusal. A plain 403 is blamed on the user's fixed credential, if any."""
        if refusal.status != 403 or refusal.rpc_error or not self.credentials.static_source:
            return error_from_response(refusal, request.message_id, request.body.size)
        error = static_credential_refused(self.credentials, refusal.summary)
        error.status = refusal.status
        error.says_session_is_gone = refusal.says_session_is_gone
        return error


async def _has_new_credentials(flow: AuthFlow, request: HttpRequest, refusal: Refusal) -> bool:
    """Let `flow` recover from the refusal, and return True if there are new credentials to retry with."""
    challenge = refusal.headers.get("www-authenticate", "")
    try:
        return await flow.on_response(refusal.status, refusal.header_list, refusal.reason)
    except BridgeError:
        # In two cases, report the refusal and not the failed renewal. If the refusal may be a tool's, the renewal's
        # error would wrongly say that the request did not run. If the refusal has no challenge and says that the
        # session is gone, a sign-in would not help.
        is_about_session = request.is_in_session and refusal.says_session_is_gone and not challenge
        if is_about_session or not request.may_repeat_after(refusal):
            return False
        raise


async def attempt_on(pool: ConnectionPool, request: HttpRequest, headers: Headers) -> HttpResponse | Refusal:
    """Send the request once on `pool`. Return a 2xx response still open, or any other as a `Refusal`."""
    if request.wants_new_connection:
        response = await pool.send_on_new_connection(request.method, request.url, headers, request.body)
    else:
        response = await pool.send(request.method, request.url, headers, request.body, is_harmless=request.is_harmless)
    if response.status < 300:
        return response
    with response:
        return await read_refusal(response)


async def read_refusal(response: HttpResponse) -> Refusal:
    """Read the start of the response's body, within a size limit and a timeout, and return it as a `Refusal`."""
    body = b""
    is_whole = False
    with trio.move_on_after(_REFUSAL_SECONDS), contextlib.suppress(BridgeError):
        while not is_whole and len(body) < _REFUSAL_BYTES:
            piece = await response.read()
            body += piece
            is_whole = not piece
    return Refusal(response.url, response.status, response.header_list, body[:_REFUSAL_BYTES], is_whole)


def _bad_redirect(redirect: Refusal, how: str) -> HttpError:
    return HttpError(f"{redirect.url} redirects {how}", Outcome.NOT_RUN, redirect.status)
