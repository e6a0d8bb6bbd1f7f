"""Decides which OAuth client we are to an authorization server, and how that client authenticates.

In order of preference, the client is: the user's --client-id, the user's client metadata URL, a stored registration, or
a new dynamic registration (RFC 7591). A registration is reused while it works, because some servers cap their number,
and each new one asks the person for consent again.

A stored client secret is only ever reused with the issuer and the token endpoint that it was stored with.
"""

from pathlib import Path

import attrs

from ... import NAME, __version__
from ...errors import AuthError, BridgeError
from ...protocol.messages import JsonObject, as_text, without
from ...settings import Settings
from ..challenge import Challenge, wants_dpop
from ..tokens.records import OAuthClient
from .code_grant import is_recognized
from .discovery import AuthorizationServer, same_issuer
from .http import Endpoints, describe_oauth_error, json_of
from .keys import load_client_key, new_dpop_key
from .token_endpoint import OAuth

DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
PRIVATE_KEY_JWT = "private_key_jwt"
# In order of preference. Servers on the Python SDK 1.x list both, but read the client's id only from the body.
_SECRET_METHODS = ("client_secret_post", "client_secret_basic")
_REGISTER_BY_HAND = "Register a client with it, and pass --client-id (with MCP_REMOTE_CLIENT_SECRET, if it has one)."


async def describe_client(
    web: Endpoints, settings: Settings, server: AuthorizationServer, challenge: Challenge, scopes: list[str]
) -> OAuthClient:
    """Build the `OAuthClient` from the settings and the server's metadata.

    If the user has named no client that this server can take, `client_id` is empty. `reuse_or_register` fills it in.
    """
    token_endpoint = server.endpoint("token") or ""
    web.checked(token_endpoint)
    needs_dpop = wants_dpop(challenge) or server.protected_resource.get("dpop_bound_access_tokens_required") is True
    client = OAuthClient(
        issuer=server.issuer,
        token_endpoint=token_endpoint,
        revocation_endpoint=server.endpoint("revocation"),
        resource=_resource(settings, server),
        scopes=scopes,
        client_id=_given_client_id(settings, server),
        preregistered=settings.client_id is not None,
        dpop_key=await new_dpop_key() if settings.dpop or needs_dpop else None,
    )
    if settings.client_key_file is not None:
        return await with_key(client, settings.client_key_file, settings.client_key_id, server)
    return with_secret(client, settings.env.client_secret, server) if client.preregistered else client


def _given_client_id(settings: Settings, server: AuthorizationServer) -> str:
    """Return --client-id, or else the client metadata URL if the server supports those, or else ""."""
    if settings.client_id:
        return settings.client_id
    if settings.client_metadata_url and server.metadata.get("client_id_metadata_document_supported") is True:
        return settings.client_metadata_url
    return ""


def _resource(settings: Settings, server: AuthorizationServer) -> str | None:
    """Return the resource indicator to send (RFC 8707), or None for --no-resource."""
    if settings.no_resource:
        return None
    # The advertised string goes back unchanged, because a server may compare it exactly.
    advertised = as_text(server.protected_resource.get("resource"))
    return settings.resource or advertised or str(settings.gateway.as_http()).rstrip("/")


async def with_key(client: OAuthClient, file: Path, key_id: str | None, server: AuthorizationServer) -> OAuthClient:
    """Return the client, set up to prove who it is with a signed assertion (`private_key_jwt`)."""
    key = await load_client_key(file)
    return attrs.evolve(
        client,
        client_auth=PRIVATE_KEY_JWT,
        key_file=str(file),
        key_id=key_id,
        key_algorithm=key.algorithm_among(server.supported("token_endpoint_auth_signing_alg_values")),
        assertion_audience=client.token_endpoint if server.provider.is_assertion_for_endpoint else server.issuer,
    )


def with_secret(client: OAuthClient, secret: str | None, server: AuthorizationServer) -> OAuthClient:
    """Return the client, set up to authenticate with `secret`. With no secret, return it unchanged."""
    return attrs.evolve(client, client_secret=secret, client_auth=_secret_method(server)) if secret else client


def _secret_method(server: AuthorizationServer) -> str:
    supported = server.supported("token_endpoint_auth_methods")
    # RFC 8414 makes Basic the default.
    return next((method for method in _SECRET_METHODS if method in supported), "client_secret_basic")


def with_earlier_secret(
    client: OAuthClient, earlier: OAuthClient, settings: Settings, server: AuthorizationServer
) -> OAuthClient:
    """Return the user's --client-id client with its stored secret, if it has no other way to authenticate.

    Raise if the gateway's metadata names another server than before, since the secret must not be sent there.
    """
    if not earlier.preregistered or earlier.client_id != client.client_id:
        return client
    if not is_same_server(client, earlier):
        raise AuthError(
            f"--client-id was registered with {earlier.issuer}, but the gateway now names {client.token_endpoint}. "
            f"If you expect that, run `{settings.login_command}`."
        )
    return with_secret(client, earlier.client_secret, server) if client.client_auth == "none" else client


def is_same_server(first: OAuthClient, second: OAuthClient) -> bool:
    return same_issuer(first.issuer, second.issuer) and first.token_endpoint == second.token_endpoint


def as_registered_before(client: OAuthClient, known: OAuthClient) -> OAuthClient | None:
    """Return `client` with the identity of the stored registration `known`, or None if that cannot be reused.

    The registration must be one that we made, at the same server and with the same key file, and we must have any
    secret that it needs.
    """
    lacks_secret = known.client_auth in _SECRET_METHODS and known.client_secret is None
    is_ours = bool(known.client_id) and not known.preregistered and known.key_file == client.key_file
    if not is_ours or lacks_secret or not is_same_server(client, known):
        return None
    return attrs.evolve(
        client,
        client_id=known.client_id,
        client_secret=known.client_secret,
        client_auth=known.client_auth,
        redirect_uri=known.redirect_uri,
        registered_scopes=known.registered_scopes,
    )


async def register(web: Endpoints, settings: Settings, server: AuthorizationServer, client: OAuthClient) -> OAuthClient:
    """Register the client (RFC 7591), and return it with its new id and any secret.

    A client with no `redirect_uri` is registered for the device grant.
    """
    endpoint = server.endpoint("registration")
    if endpoint is None:
        raise AuthError(f"{server.issuer} does not register clients by itself. {_REGISTER_BY_HAND}")
    metadata = await _client_metadata(settings, server, client)
    response = await web.request("POST", endpoint, json=metadata)
    # Retry without `scope`: oidc-provider accepts only its own scopes here, and not the gateway's.
    if response.status_code in (400, 422) and "scope" in metadata and "redirect" not in response.text.lower():
        metadata = without(metadata, "scope")
        response = await web.request("POST", endpoint, json=metadata)
    answer = json_of(response)
    if not response.is_success or not as_text(answer.get("client_id")):
        raise _refusal(settings, server, client, response.status_code, answer)

    registered_scopes = client.scopes if "scope" in metadata else None
    client = attrs.evolve(client, client_id=answer["client_id"], registered_scopes=registered_scopes)
    secret = as_text(answer.get("client_secret"))
    if not secret or client.client_auth == PRIVATE_KEY_JWT:
        return client
    method = answer.get("token_endpoint_auth_method") or _secret_method(server)
    # Figma issues a secret, says "none", and then wants the secret.
    return attrs.evolve(
        client, client_secret=secret, client_auth=method if method in _SECRET_METHODS else _SECRET_METHODS[0]
    )


def _refusal(
    settings: Settings, server: AuthorizationServer, client: OAuthClient, status: int, answer: JsonObject
) -> AuthError:
    """Return the error for a failed registration, with advice on its likely cause."""
    if server.is_guessed:
        return AuthError(
            f"{settings.gateway.authority} offers no OAuth sign-in. If it wants credentials, set ARCADE_API_KEY and "
            "ARCADE_USER_ID, or pass --header. If it has a provider that it does not name, pass --issuer URL."
        )
    reason = describe_oauth_error(answer, otherwise=f"HTTP {status}")
    advice = _REGISTER_BY_HAND
    # Cloud firewalls answer 403 to a body with 127.0.0.1 in it.
    if client.redirect_uri and (status == 403 or "redirect" in reason.lower()):
        other = client.redirect_uri.replace("127.0.0.1", "localhost")
        advice = f"If it takes only another redirect, name that, as in --redirect-uri {other} . Or else: {advice}"
    return AuthError(f"{server.issuer} would not register this client ({reason}). {advice}")


async def _client_metadata(settings: Settings, server: AuthorizationServer, client: OAuthClient) -> JsonObject:
    """Return the body of the registration request."""
    metadata: JsonObject = {"client_name": NAME, "software_version": __version__, "application_type": "native"}
    if client.redirect_uri:
        metadata["grant_types"] = ["authorization_code", "refresh_token"]
        metadata["response_types"] = ["code"]
        metadata["redirect_uris"] = [client.redirect_uri]
    else:
        metadata["grant_types"] = [DEVICE_GRANT, "refresh_token"]
        metadata["response_types"] = []
        metadata["redirect_uris"] = []
    methods = server.supported("token_endpoint_auth_methods")
    if settings.client_key_file is not None:
        public_key = (await load_client_key(settings.client_key_file)).public
        metadata["token_endpoint_auth_method"] = PRIVATE_KEY_JWT
        metadata["jwks"] = {"keys": [public_key | ({"kid": client.key_id} if client.key_id else {})]}
    elif "none" in methods or not methods:
        metadata["token_endpoint_auth_method"] = "none"
    else:
        metadata["token_endpoint_auth_method"] = _secret_method(server)
    if client.scopes:
        metadata["scope"] = " ".join(client.scopes)
    return metadata


@attrs.frozen
class StoredRegistrations:
    """The stored client registrations that a sign-in may reuse."""

    # The last sign-in's registration. It is None if a sign-in has failed or been left unfinished since, because a
    # server that has forgotten a client may say so only in the browser.
    trusted: OAuthClient | None
    # Fallbacks, for when the server refuses a new registration.
    others: list[OAuthClient]


async def reuse_or_register(
    oauth: OAuth, server: AuthorizationServer, client: OAuthClient, known: StoredRegistrations
) -> OAuthClient:
    """Return the client with a `client_id`, if it has none yet.

    Use the trusted registration if it fits and the server still knows it. Otherwise register anew, and if that fails,
    fall back on any stored registration for this server.
    """
    if client.client_id:
        return client
    before = known.trusted and as_registered_before(client, known.trusted)
    if before and _fits(before, client) and await is_recognized(oauth, server, before):
        return before
    try:
        return await register(oauth.web, oauth.settings, server, client)
    except BridgeError:
        for other in known.others:
            # RFC 8252 requires a server to accept any loopback port, so our redirect URI is worth a try.
            if before := as_registered_before(client, other):
                return attrs.evolve(before, redirect_uri=client.redirect_uri)
        raise


def _fits(before: OAuthClient, wanted: OAuthClient) -> bool:
    """Return True if the earlier registration has the redirect URI and all the scopes that are wanted."""
    has_the_scopes = before.registered_scopes is None or set(wanted.scopes) <= set(before.registered_scopes)
    return has_the_scopes and before.redirect_uri == wanted.redirect_uri
