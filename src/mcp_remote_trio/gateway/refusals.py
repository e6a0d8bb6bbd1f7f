"""Turns an unwanted HTTP response, such as an error status or a web page, into an error that explains it. No I/O.

The error's outcome decides whether a tool call is resent, so a body that may be the call's own answer must never be
taken for a mere HTTP refusal.
"""

import contextlib
import functools
import re

import attrs

from ..blobs.codec import decode
from ..blobs.message_buffer import END_BYTES, guess_envelope
from ..common.text import excerpt, human_size, regex
from ..errors import BodyRefused, BridgeError, HttpError, MessageError, Outcome, RpcError, SessionLost
from ..net.headers import Headers, as_utf8, by_name, media_type_of
from ..net.urls import Url
from ..protocol.messages import Json, JsonObject, MessageId, as_object, as_text, id_as_text, id_of
from ..protocol.outcomes import as_interruption, outcome_of_answer, shows_not_run
from ..protocol.sse import EventEnd, SseParser

# The words with which servers say that a session no longer exists.
_GONE = (
    r"not[ _-]?found|expired|invalid|unknown|bad|missing|required|stale|terminated|closed|ended|lost|gone"
    r"|no (?:longer|valid|active|such|\w+ found)|not (?:valid|exist|recogni[sz]ed)"
)
# "Session" must be near one of those words. Alone it is not enough: the SDKs also say "Only one SSE stream is allowed
# per session".
_SESSION_IS_GONE = regex(
    rf"session[^.\n]{{0,80}}?(?<![a-z])(?:{_GONE})|(?<![a-z])(?:{_GONE})[ _-](?:[a-z-]+[ _-]){{0,3}}?(?:mcp-)?session"
    r"|session(?:notfound|expired)|not initiali[sz]ed|before initiali[sz]ation",
    re.I,
)
# Without a valid client certificate, nginx completes the TLS handshake and then answers with one of these.
_NO_CERTIFICATE_STATUSES = (495, 496)
_SAYS_NO_CERTIFICATE = regex(rb"(required SSL|client) certificate|SSL certificate error", re.I)
# Where OAuth servers, API gateways and FastAPI put their explanation, best first.
_REASON_KEYS = ("error_description", "message", "detail", "error")
_REASON_CHARACTERS = 300
# A shorter header value is not redacted from a server's explanation.
_MIN_SECRET_LENGTH = 4


@attrs.frozen
class Refusal:
    """An HTTP response that is not the one we asked for, with the start of its body."""

    url: Url
    status: int
    header_list: Headers
    body: bytes
    # False if the body was cut, or was longer than we read.
    is_whole: bool = True
    # The credentials that the request carried. A server may quote the key that it refuses, so `reason` redacts them.
    credentials: Headers = attrs.field(factory=list, repr=False)

    @functools.cached_property
    def headers(self) -> dict[str, str]:
        return by_name(self.header_list)

    @property
    def is_page(self) -> bool:
        return media_type_of(self.headers.get("content-type", "")) == "text/html"

    @property
    def says_session_is_gone(self) -> bool:
        """Whether the body says that the session is unknown or has ended, or that there has been no handshake."""
        return bool(_SESSION_IS_GONE.search(self.body.decode(errors="replace")))

    @property
    def rpc_error(self) -> JsonObject | None:
        """The well-formed JSON-RPC error object in the body, or None."""
        error = as_object(self._json.get("error"))
        is_well_formed = type(error.get("code")) is int and isinstance(error.get("message"), str)
        is_json_rpc = "jsonrpc" in self._json or "id" in self._json
        return error if is_well_formed and is_json_rpc else None

    def may_answer(self, sent_id: MessageId | None) -> bool:
        """Return True if the body is the JSON-RPC answer to the request `sent_id`, or is too incomplete to tell."""
        if sent_id is None:
            return False
        last = self._sources[-1]
        if not self.is_whole and (last.lstrip().startswith((b"{", b"[")) or self._is_labelled_as_messages):
            return True
        ids = [id_of(message) for message in self._messages]
        ids.append(guess_envelope(last[:END_BYTES], last[-END_BYTES:]).id)
        return id_as_text(sent_id) in map(id_as_text, ids)

    def is_redirect_for(self, method: str) -> bool:
        """Return True if this is a redirect that keeps the method. A 301, 302 or 303 would turn a POST into a GET."""
        return self.status in (307, 308) or (method == "GET" and self.status in (301, 302, 303))

    def location(self) -> Url:
        """Return the redirect's target. Raise ValueError if the `Location` header is missing or unusable."""
        if "location" not in self.headers:
            raise ValueError("it names none")
        return self.url.join(as_utf8(self.headers["location"]))

    @property
    def reason(self) -> str:
        """The server's explanation, redacted and truncated, with no full stop. It may be empty."""
        return excerpt(self.redacted(self._explanation()), _REASON_CHARACTERS).rstrip(".")

    def redacted(self, value: Json) -> Json:
        """Return a JSON value without the credentials that we sent, which some servers quote back."""
        if isinstance(value, dict):
            return {key: self.redacted(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.redacted(item) for item in value]
        for _, header in self.credentials if isinstance(value, str) else ():
            secret = header.rpartition(" ")[2]  # Without a scheme such as "Bearer".
            if len(secret) >= _MIN_SECRET_LENGTH:
                value = value.replace(secret, "[hidden]")
        return value

    @property
    def summary(self) -> str:
        """The status and the reason together, as in "HTTP 429: Daily quota used"."""
        return f"HTTP {self.status}: {self.reason}" if self.reason else f"HTTP {self.status}"

    @property
    def _is_labelled_as_messages(self) -> bool:
        return media_type_of(self.headers.get("content-type", "")) in ("application/json", "text/event-stream")

    @functools.cached_property
    def _sources(self) -> list[bytes]:
        """The body, or the data of each event if it is an event stream."""
        events = [b""]
        with contextlib.suppress(MessageError):  # A line too long for an event stream.
            for item in SseParser().feed(self.body + b"\n\n"):  # The last event may be cut.
                if isinstance(item, EventEnd):
                    events.append(b"")
                else:
                    events[-1] += item
        return [data for data in events if data] or [self.body]

    @functools.cached_property
    def _messages(self) -> list[JsonObject]:
        """The JSON objects in the body, other than JSON-RPC requests and notifications."""
        values: list[Json] = []
        for source in self._sources:
            with contextlib.suppress(MessageError):
                parsed = decode(source)
                values += parsed if isinstance(parsed, list) else [parsed]
        return [value for value in map(as_object, values) if not ("jsonrpc" in value and value.get("method"))]

    @property
    def _json(self) -> JsonObject:
        return self._messages[-1] if self._messages else {}

    def _explanation(self) -> str:
        """Return the body's JSON error message, or else its text. Return "" for an HTML page."""
        text = self.body.decode(errors="replace")
        # Express labels even one plain sentence as HTML, so only markup counts as a page.
        if self.is_page and "<" in text:
            return ""
        fields = self._json | as_object(self._json.get("error"))
        for key in _REASON_KEYS:
            if as_text(fields.get(key)):
                return as_text(fields[key])
        return text


def error_from_response(refusal: Refusal, sent_id: MessageId | None = None, sent_bytes: int = 0) -> BridgeError:
    """Return the error for a refused request, with the outcome that the response shows.

    `sent_id` is the request's JSON-RPC id, and `sent_bytes` is the size of its body. A JSON-RPC error in the response
    is kept whole, so that it can be relayed.
    """
    status, rpc_error = refusal.status, refusal.redacted(refusal.rpc_error)
    error: BridgeError
    if refusal.may_answer(sent_id):
        if rpc_error is None:
            error = HttpError(f"{refusal.url.authority} answered {refusal.summary}.", Outcome.MAY_HAVE_RUN, status)
        else:
            error = RpcError(rpc_error, outcome_of_answer(rpc_error), status)
    elif status == 413:
        size = human_size(sent_bytes)
        error = BodyRefused(f"{refusal.url.authority} refused a request of {size} as too large (HTTP 413).")
    else:
        if rpc_error is None:
            error = HttpError(_describe(refusal), Outcome.NOT_RUN, status)
        else:
            error = RpcError(rpc_error, Outcome.NOT_RUN, status)
        if not shows_not_run(status, refusal.body):
            error = as_interruption(error)
        error.is_transient = status >= 500 or status == 408
    error.says_session_is_gone = refusal.says_session_is_gone
    return error


def session_lost(url: Url, cause: BridgeError, outcome: Outcome = Outcome.NOT_RUN) -> SessionLost:
    """Return the error for a request whose session the gateway has forgotten.

    A request that did not run is resent in a new session. The user sees its error only if that session is lost too,
    hence "keeps forgetting".
    """
    if outcome is Outcome.NOT_RUN:
        message = f"{url.authority} keeps forgetting the session. Try again later. {cause}"
    else:
        message = f"{url.authority} has ended the session: {str(cause).rstrip('.')}."
    return SessionLost(message).with_outcome(outcome)


def _describe(refusal: Refusal) -> str:
    """Return the message for a refusal that holds no JSON-RPC error, with advice on its likely cause."""
    url, status = refusal.url, refusal.status
    if status >= 400 and not shows_not_run(status, refusal.body):
        return f"{url.authority} answered {refusal.summary}."
    if status in _NO_CERTIFICATE_STATUSES or _SAYS_NO_CERTIFICATE.search(refusal.body):
        return f"{url.authority} wants a client certificate (HTTP {status}). Pass one with --tls-cert and --tls-key."
    if status == 403:
        return f"{url} denied access ({refusal.summary}). Check that this account may use the gateway."
    if status >= 400:
        return f"{url} answered {refusal.summary}. Check the gateway's URL or slug."
    if status >= 300:
        return f"{url} redirects to {_destination(refusal)} (HTTP {status}). Check the URL; that may be a sign-in page."
    if refusal.is_page:
        return f"{url} answered with a web page, not MCP. Check the URL, or sign in to the network or proxy."
    media_type = excerpt(refusal.headers.get("content-type", "")) or "no content"
    return f"{url} answered HTTP {status} with {media_type}, not MCP. Check the URL."


def _destination(refusal: Refusal) -> str:
    """Describe a redirect's target for an error message."""
    try:
        target = refusal.location()
    except ValueError:
        return "no usable address"
    if refusal.url.secure and not target.secure:  # Withhold the URL, so that the user does not paste it in.
        return f"an unencrypted address on {target.authority}"
    return str(target)
