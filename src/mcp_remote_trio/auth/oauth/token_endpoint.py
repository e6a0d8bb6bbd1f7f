"""Requests, refreshes and revokes tokens at an authorization server.

A code or a refresh token may be good for one use. So a request is retried if it never arrived or the server reported an
outage, but not if its response was lost.
"""

import functools
import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote_plus

import attrs
import httpx

from ...common.retries import retry
from ...errors import AuthError, BridgeError, NotDelivered
from ...net.headers import Headers
from ...net.pool import ConnectionPool
from ...protocol.messages import PING, JsonObject, as_text
from ...settings import Settings
from ..challenge import Challenge, parse_challenge
from ..tokens.records import Grant, OAuthClient, Tokens
from .discovery import AuthorizationServer, discover, same_issuer
from .http import Endpoints, Outage, describe_oauth_error, is_outage, json_of
from .keys import dpop_proof, load_client_key

log = logging.getLogger(__name__)

_RETRY_DELAYS = (0.5, 1, 2)
# OAuth error codes.
_TEMPORARY = ("temporarily_unavailable", "server_error")
_UNKNOWN_CLIENT = ("invalid_client", "unauthorized_client")
# These statuses do not end a grant. A proxy may send them during a deployment, with JSON that has an `error`.
_NO_SUCH_ROUTE = (404, 405)
_ADVICE = {
    "invalid_target": "Try --resource or --no-resource.",
    "invalid_scope": "Try --scope.",
    "invalid_dpop_proof": "Add --dpop, or if you have, check this computer's clock.",
}
_JWT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"

# The fields of a form-encoded request. A field whose value is empty or None is left out.
Form = dict[str, str | None]
T = TypeVar("T")


class TokenRefused(AuthError):
    """The token endpoint answered without a token. `oauth_error` is the answer's `error` code, or "" if it has none."""

    def __init__(self, message: str, oauth_error: str, description: str, status: int) -> None:
        super().__init__(message)
        self.oauth_error = oauth_error
        self.description = description
        self.token_status = status

    @property
    def may_be_about_scope(self) -> bool:
        return "scope" in f"{self.oauth_error} {self.description}".lower()


class OAuth:
    """Makes the OAuth requests for one gateway. It stores no tokens: callers pass in the client or the grant."""

    def __init__(self, settings: Settings, http: ConnectionPool, gateway_headers: Headers) -> None:
        self.settings = settings
        self.web = Endpoints(settings.gateway, http, gateway_headers)
        self._dpop_nonce: str | None = None

    async def discover(self, challenge: Challenge, earlier: OAuthClient | None) -> AuthorizationServer:
        return await discover(self.web, self.settings, challenge, earlier.issuer if earlier else "")

    async def provoke_challenge(self) -> Challenge:
        """Return the gateway's challenge, by sending it a `ping` with no token. A ping starts no session."""
        address = self.settings.gateway.as_http().whole
        headers = {"Accept": "application/json, text/event-stream"}
        ping = {"jsonrpc": "2.0", "id": 0, "method": PING}
        response = await self.web.request("POST", address, json=ping, headers=headers)
        return parse_challenge(response.headers.get("www-authenticate", ""))

    async def issuer_changed(self, client: OAuthClient, challenge: Challenge) -> bool:
        """Return True if the gateway names another authorization server than the one that issued our tokens."""
        try:
            server = await self.discover(challenge, client)
        except BridgeError:
            return False  # A refresh needs no metadata, so a failed discovery must not prevent it.
        return not server.is_guessed and not same_issuer(server.issuer, client.issuer)

    async def refresh(self, grant: Grant) -> Grant | None:
        """Try once to refresh the grant, and return the new grant. It has no tokens if the server has ended the grant.

        Return None if something other than the authorization server turned us away, such as a firewall. A person is
        needed then too, but the old tokens are worth keeping.
        """
        try:
            return await self._refresh_with_or_without_scope(grant)
        except TokenRefused as error:
            is_unknown_client = error.oauth_error in _UNKNOWN_CLIENT
            if is_unknown_client and grant.client.preregistered:
                raise error.with_note(f"If it persists, run `{self.settings.login_command}`.") from None
            is_oauths_verdict = bool(error.oauth_error) or error.token_status in (400, 401)
            if not is_oauths_verdict or error.token_status in _NO_SUCH_ROUTE:
                log.warning("%s", error)
                return None
            client = attrs.evolve(grant.client, client_id="") if is_unknown_client else grant.client
            return Grant(client, grant.tokens.ended())

    async def _refresh_with_or_without_scope(self, grant: Grant) -> Grant:
        """Refresh with the `scope` parameter, and retry without it if it may be why the server refused.

        Entra refuses a refresh that has no scope, and Salesforce one that has. Neither refusal spends the token.
        """
        token = grant.tokens.refresh_token
        redeem = functools.partial(self._redeem_once, grant.client, "refresh_token", refresh_token=token)
        try:
            renewed = await redeem(scope=" ".join(grant.scopes))
        except TokenRefused as error:
            if not grant.scopes or not (error.may_be_about_scope or error.oauth_error == "invalid_request"):
                raise
            renewed = await redeem()
        if renewed.tokens.granted_scopes is None:
            return attrs.evolve(
                renewed, tokens=attrs.evolve(renewed.tokens, granted_scopes=grant.tokens.granted_scopes)
            )
        return renewed

    async def redeem(self, client: OAuthClient, grant_type: str, **fields: str | None) -> Grant:
        """Request tokens with this grant type and these form fields, retrying where that is safe."""
        return await retry_token_request(functools.partial(self._redeem_once, client, grant_type, **fields))

    async def _redeem_once(self, client: OAuthClient, grant_type: str, **fields: str | None) -> Grant:
        client = self._with_current_secret(client)
        form = {"grant_type": grant_type, "resource": client.resource, **fields}
        response = await self._request_token(client, form)
        answer = json_of(response)
        access_token = as_text(answer.get("access_token")).strip()
        # The token goes into a header unchanged, so it must be printable ASCII.
        if not (access_token and access_token.isascii() and access_token.isprintable()):
            raise _token_refused(client, answer, response.status_code)
        now = time.time()
        lifetime = seconds_in(answer, "expires_in", 0)
        # A server that does not rotate the refresh token leaves it out of the answer, so keep the one that we sent.
        refresh_token = as_text(answer.get("refresh_token")) or fields.get("refresh_token")
        tokens = Tokens(
            access_token=access_token,
            refresh_token=refresh_token,
            has_refresh_token=bool(refresh_token),
            obtained_at=now,
            expires_at=now + lifetime if lifetime else None,
            # GitHub and Slack separate scopes with commas.
            granted_scopes=as_text(answer.get("scope")).replace(",", " ").split() or None,
            is_dpop_bound=client.dpop_key is not None and as_text(answer.get("token_type")).lower() == "dpop",
        )
        return Grant(client, tokens)

    async def revoke(self, grant: Grant) -> bool:
        """Revoke both tokens (RFC 7009). Return True if the refresh token, or else the only token, was revoked."""
        endpoint = grant.client.revocation_endpoint
        if endpoint is None:
            return False
        tokens = {"refresh_token": grant.tokens.refresh_token, "access_token": grant.tokens.access_token}
        responses = [
            await self.post(
                self._with_current_secret(grant.client), endpoint, {"token": token, "token_type_hint": kind}
            )
            for kind, token in tokens.items()
            if token
        ]
        return bool(responses) and responses[0].is_success

    async def post(self, client: OAuthClient, endpoint: str, form: Form, proof: str | None = None) -> httpx.Response:
        """Post a form with the client's authentication (RFC 6749, section 2.3), and the DPoP `proof` if there is one.

        The authentication goes in the Basic header or in the form, never both, because Notion refuses two kinds at
        once.
        """
        basic_auth = None
        if client.client_secret and client.client_auth == "client_secret_basic":
            basic_auth = (quote_plus(client.client_id), quote_plus(client.client_secret))
        else:
            form = form | {"client_id": client.client_id} | await _client_auth_fields(client, endpoint)
        filled = {name: value for name, value in form.items() if value}
        headers = {"DPoP": proof} if proof else {}
        return await self.web.request("POST", endpoint, data=filled, auth=basic_auth, headers=headers)

    def _with_current_secret(self, client: OAuthClient) -> OAuthClient:
        """Return the client with the secret or key file from the settings, which may differ from the stored ones."""
        settings = self.settings
        if client.key_file and settings.client_key_file:
            return attrs.evolve(client, key_file=str(settings.client_key_file), key_id=settings.client_key_id)
        if settings.env.client_secret and client.client_id == settings.client_id:
            return attrs.evolve(client, client_secret=settings.env.client_secret)
        return client

    async def _request_token(self, client: OAuthClient, form: Form) -> httpx.Response:
        """Post to the token endpoint, and repeat once if it asks for a DPoP nonce. Raise `Outage` if it is down."""
        response = await self._post_with_proof(client, form)
        if json_of(response).get("error") == "use_dpop_nonce":
            response = await self._post_with_proof(client, form)
        answer = json_of(response)
        # A 2xx response with no OAuth answer in it is taken to be a captive portal's page.
        is_intercepted = response.is_success and not answer
        if is_outage(response) or is_intercepted or answer.get("error") in _TEMPORARY:
            reason = describe_oauth_error(answer, otherwise=f"HTTP {response.status_code}, and no OAuth answer")
            raise Outage(f"{client.issuer} cannot issue tokens just now ({reason}). Try again later.")
        return response

    async def _post_with_proof(self, client: OAuthClient, form: Form) -> httpx.Response:
        proof = None
        if client.dpop_key is not None:
            proof = await dpop_proof(client.dpop_key, "POST", self.web.checked(client.token_endpoint), self._dpop_nonce)
        response = await self.post(client, client.token_endpoint, form, proof)
        self._dpop_nonce = response.headers.get("dpop-nonce", self._dpop_nonce)
        return response


async def retry_token_request(request_token: Callable[[], Awaitable[T]]) -> T:
    """Retry a token request that never arrived, or that met an outage.

    A request whose response was lost is not retried, because it may have spent the code or the refresh token.
    """
    return await retry(request_token, _RETRY_DELAYS, lambda error: isinstance(error, NotDelivered | Outage))


async def _client_auth_fields(client: OAuthClient, endpoint: str) -> Form:
    """Return the form fields that authenticate the client: a signed assertion, its secret, or none."""
    if client.key_file is None:
        return {} if client.client_auth == "none" else {"client_secret": client.client_secret}
    key = await load_client_key(Path(client.key_file))
    # A provider that wants the token endpoint as the audience there wants each other endpoint's own URL too.
    audience = endpoint if client.assertion_audience == client.token_endpoint else client.issuer
    assertion = key.assertion(client.client_id, audience, client.key_algorithm, client.key_id)
    return {"client_assertion_type": _JWT_ASSERTION, "client_assertion": assertion}


def _token_refused(client: OAuthClient, answer: JsonObject, status: int) -> TokenRefused:
    code = as_text(answer.get("error"))
    message = f"{client.issuer} gave no token ({describe_oauth_error(answer, otherwise=f'HTTP {status}')})."
    if code in _UNKNOWN_CLIENT:
        message += f" Check --client-id and {'--client-key-file' if client.key_file else 'MCP_REMOTE_CLIENT_SECRET'}."
    return TokenRefused(message + advice_on(code), code, as_text(answer.get("error_description")), status)


def advice_on(oauth_error: str) -> str:
    """Return advice to append to an OAuth error's message, such as " Try --scope.", or "" if there is none."""
    return f" {_ADVICE[oauth_error]}" if oauth_error in _ADVICE else ""


def seconds_in(answer: JsonObject, key: str, default: float) -> float:
    """Return the duration under `key`, or `default` if it is missing or out of range.

    Strings are accepted, because Entra's first-generation endpoints send their numbers as strings.
    """
    try:
        seconds = float(answer[key])
    except (KeyError, TypeError, ValueError, OverflowError):
        return default
    return seconds if 0 < seconds < 1e10 else default
