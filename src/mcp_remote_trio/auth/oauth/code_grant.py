"""The authorization code grant with PKCE: `begin` makes the sign-in link, and `finish` redeems the code.

A redirect is acted on only if its `state` matches an open attempt and it passes the issuer check of RFC 9207.
"""

import base64
import hashlib
import re
import secrets
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import attrs

from ...common.text import regex
from ...errors import AuthError, BridgeError
from ...net.urls import Url
from ..sign_in.attempts import Attempt
from ..tokens.records import Grant, Invitation, OAuthClient
from .discovery import AuthorizationServer, issuer_mismatch_error
from .http import describe_oauth_error
from .scopes import offline_params
from .token_endpoint import Form, OAuth, TokenRefused, advice_on

# The error that means that the person declined. No fallback attempt follows it.
_DENIED = "access_denied"
_SAYS_UNKNOWN_CLIENT = regex(r"[?&]error=|(invalid|unknown|unauthorized)[ _]client|client not found", re.I)


class UnknownRedirect(AuthError):
    """A redirect that belongs to no open attempt. It does not end the sign-in."""


class OfflineAccessRefused(AuthError):
    """The server refused an attempt that asked for a refresh token. It may accept `without_offline_access`."""

    def __init__(self, without_offline_access: Attempt) -> None:
        super().__init__(
            f"The server refused offline access. Open this link instead: {without_offline_access.invitation.link}"
        )
        self.without_offline_access = without_offline_access


def check_support(oauth: OAuth, server: AuthorizationServer) -> None:
    """Raise AuthError unless the server has a usable authorization endpoint and supports PKCE with S256."""
    if server.endpoint("authorization") is None:
        raise AuthError(
            f"{server.issuer} names no page to sign in at. Pass --authorization-endpoint, or another --grant."
        )
    oauth.web.checked(server.endpoint("authorization"))
    methods = server.supported("code_challenge_methods")
    # Entra and 2025-03-26 servers do PKCE without saying so. For Entra, --client-id vouches for it.
    may_leave_it_unsaid = bool(oauth.settings.client_id) or not server.protected_resource
    if "S256" in methods or (not methods and may_leave_it_unsaid):
        return
    advice = "Use --grant device, or pass a token with --header." if methods else "If it does, pass --client-id."
    raise AuthError(f"{server.issuer} does not say that it offers PKCE with S256, which MCP requires. {advice}")


def begin(oauth: OAuth, server: AuthorizationServer, client: OAuthClient, needed_scopes: list[str]) -> Attempt:
    """Return a new attempt, with the link for the person to open.

    To get a refresh token, the attempt may ask for more than the `needed_scopes`, or add parameters. It then carries a
    fallback attempt that does neither.
    """
    extra_params = offline_params(client.scopes, server)
    attempt = _attempt(oauth, server, client, extra_params)
    if not extra_params and client.scopes == needed_scopes:
        return attempt
    return attrs.evolve(
        attempt, without_offline_access=_attempt(oauth, server, attrs.evolve(client, scopes=needed_scopes), {})
    )


def _attempt(oauth: OAuth, server: AuthorizationServer, client: OAuthClient, extra_params: dict[str, str]) -> Attempt:
    """Build one authorization request, with a fresh `state` and PKCE verifier."""
    state = secrets.token_urlsafe(24)
    verifier = _new_verifier()
    redirect_uri = client.redirect_uri or ""
    query = {
        "response_type": "code",
        "client_id": client.client_id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": _code_challenge(verifier),
        "code_challenge_method": "S256",
        "scope": " ".join(client.scopes),
        "resource": client.resource,
    }
    link = _authorization_link(oauth, server, query, extra_params)
    return Attempt(
        invitation=Invitation(link=link, callback_port=Url.parse(redirect_uri).port),
        client=client,
        expires_at=time.time() + oauth.settings.env.login_seconds,
        begun_at=time.time(),
        login_command=oauth.settings.login_command,
        state=state,
        verifier=verifier,
        redirect_uri=redirect_uri,
        requires_iss=server.metadata.get("authorization_response_iss_parameter_supported") is True,
        claimed_issuer=server.claimed_issuer,
    )


def _authorization_link(oauth: OAuth, server: AuthorizationServer, query: Form, extra_params: dict[str, str]) -> str:
    """Return the authorization URL. --authorize-param overrides the `extra_params`, but never a value in `query`."""
    ours = {name: value for name, value in query.items() if value}
    users = [(name, value) for name, value in oauth.settings.authorize_params if name not in ours]
    extras = [(name, value) for name, value in extra_params.items() if name not in dict(users)]
    endpoint = oauth.web.checked(server.endpoint("authorization")).whole
    separator = "&" if "?" in endpoint else "?"
    return endpoint + separator + urlencode([*ours.items(), *extras, *users])


async def is_recognized(oauth: OAuth, server: AuthorizationServer, client: OAuthClient) -> bool:
    """Return True if the server still seems to know the client, by fetching its authorization page.

    A server that has forgotten a client may show an error and never redirect back, so we check before opening a tab.
    """
    link = _attempt(oauth, server, client, {}).invitation.link
    try:
        response = await oauth.web.request("GET", link, follows=False)
    except BridgeError:
        return False
    said = f"{response.headers.get('location', '')} {response.text[:2000]}"
    return response.status_code < 400 and not _SAYS_UNKNOWN_CLIENT.search(said)


def _new_verifier() -> str:
    """Return a PKCE verifier whose challenge starts with a letter or digit. Cloudflare Access fails on - or _ there."""
    while True:
        verifier = secrets.token_urlsafe(48)
        if _code_challenge(verifier)[0].isalnum():
            return verifier


def _code_challenge(verifier: str) -> str:
    """Return the S256 challenge for a PKCE verifier (RFC 7636, section 4.2)."""
    digest = hashlib.sha256(verifier.encode()).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


async def finish(oauth: OAuth, attempts: list[Attempt], redirect: str) -> Grant:
    """Validate the address that the browser was redirected to, and exchange its code for tokens.

    After `UnknownRedirect` or `OfflineAccessRefused` the sign-in can go on. Any other error ends it.
    """
    response = _authorization_response(redirect)
    attempt = _attempt_with(response.get("state", ""), attempts)
    # Check the issuer first: on a mismatch, RFC 9207 does not let us show even the response's error.
    _check_issuer(response, attempt)
    error = response.get("error")
    if error and error != _DENIED and attempt.without_offline_access is not None:
        raise OfflineAccessRefused(attempt.without_offline_access)
    if error:
        raise AuthError(f"The sign-in was refused ({describe_oauth_error(response)}).{advice_on(error)}")
    fields = {"code": response["code"], "redirect_uri": attempt.redirect_uri, "code_verifier": attempt.verifier}
    try:
        return await oauth.redeem(attempt.client, "authorization_code", **fields)
    except TokenRefused as refusal:
        # Keycloak finds out only at the token endpoint that this user may not have offline tokens.
        if attempt.without_offline_access is not None and (
            refusal.may_be_about_scope or "offline" in refusal.description.lower()
        ):
            raise OfflineAccessRefused(attempt.without_offline_access) from refusal
        raise


def _authorization_response(redirect: str) -> dict[str, str]:
    """Return the redirect's query parameters, which must hold a code or an error. A paste may be any text."""
    try:
        query = urlsplit(redirect).query
        response = dict(parse_qsl(query, keep_blank_values=True))
    except ValueError:
        response = {}
    if "code_challenge" in response:
        raise UnknownRedirect(
            "That is the sign-in link itself. Open it, approve, and use the address that you end up on."
        )
    if not response.get("code") and not response.get("error"):
        raise UnknownRedirect("That address holds no code. It should look like http://127.0.0.1:.../callback?code=...")
    return response


def _check_issuer(response: dict[str, str], attempt: Attempt) -> None:
    """Raise if the redirect's `iss` is wrong, or is missing although the server promised it (RFC 9207)."""
    issuer = attempt.client.issuer
    must_match = attempt.requires_iss or "iss" in response
    if must_match and response.get("iss") != issuer:
        if attempt.claimed_issuer is not None and response.get("iss") == attempt.claimed_issuer:
            raise issuer_mismatch_error(issuer, attempt.claimed_issuer)
        raise AuthError(f"The answer did not prove to come from {issuer} (its `iss` is wrong), so it was not used.")


def _attempt_with(state: str, attempts: list[Attempt]) -> Attempt:
    """Return the attempt that has this `state`, or raise `UnknownRedirect`."""
    # A device grant's attempt has an empty state, which must match nothing.
    if state:
        for attempt in attempts:
            if secrets.compare_digest(attempt.state.encode(), state.encode(errors="replace")):
                return attempt
    raise UnknownRedirect(
        "That address is incomplete or from another sign-in (its state differs). Use the newest link."
    )
