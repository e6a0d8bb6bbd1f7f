"""The grants that need no person: client credentials, a workload's JWT, and enterprise-managed authorization."""

import json
import re
from pathlib import Path

import attrs
import trio

from ...common.system import explain
from ...errors import AuthError
from ...protocol.messages import as_text
from ..challenge import Challenge
from ..tokens.records import Grant, OAuthClient
from .discovery import AuthorizationServer, metadata_addresses, same_issuer
from .registration import describe_client, with_earlier_secret, with_key, with_secret
from .scopes import needed_scopes
from .token_endpoint import OAuth, TokenRefused

_JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
_MAX_ASSERTION_BYTES = 64 * 1024


async def run_machine_grant(oauth: OAuth, earlier: OAuthClient | None, challenge: Challenge) -> Grant:
    """Get tokens with the grant that the settings select.

    The `earlier` client is reused without discovery, unless there is a `challenge`, which may ask for something new.
    """
    settings = oauth.settings
    client = earlier
    if client is None or challenge:
        server = await oauth.discover(challenge, earlier)
        scopes = needed_scopes(settings, server, challenge, earlier.scopes if earlier else [])
        client = await describe_client(oauth.web, settings, server, challenge, scopes)
        if earlier is not None:
            client = with_earlier_secret(client, earlier, settings, server)

    scope = " ".join(client.scopes)
    if settings.assertion_file is None:
        return await oauth.redeem(client, "client_credentials", scope=scope)
    # Read the file each time, since Kubernetes and its like replace it before the token in it expires.
    assertion = await trio.to_thread.run_sync(_read_assertion, settings.assertion_file)
    if settings.grant == "enterprise":
        assertion = await _exchange_at_identity_provider(oauth, client, assertion)
    return await oauth.redeem(client, _JWT_BEARER, assertion=assertion, scope=scope)


def _read_assertion(path: Path) -> str:
    """Return the JWT in --assertion-file, and raise if the file holds anything else. This blocks."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_ASSERTION_BYTES)
    except OSError as error:
        raise AuthError(f"Cannot read {path}: {explain(error, 'Check --assertion-file.')}") from None
    assertion = content.decode(json.detect_encoding(content), errors="replace").strip()
    # Another file, named by mistake, must not be sent anywhere.
    if not re.fullmatch(r"[\w-]+(\.[\w-]*){2,4}", assertion, re.ASCII):
        raise AuthError(f"{path} does not hold one JWT. Check --assertion-file.")
    return assertion


async def _exchange_at_identity_provider(oauth: OAuth, client: OAuthClient, id_token: str) -> str:
    """Exchange the user's ID token for an assertion (ID-JAG) that only the gateway's authorization server accepts."""
    settings = oauth.settings
    provider = await _identity_provider(oauth, settings.idp_issuer or "")
    ours = OAuthClient(
        issuer=provider.issuer,
        token_endpoint=provider.endpoint("token") or "",
        resource=client.resource,
        client_id=settings.idp_client_id or "",
    )
    ours = with_secret(ours, settings.env.idp_client_secret, provider)
    form = {
        "subject_token": id_token,
        "subject_token_type": f"{_TOKEN_TYPE}id_token",
        "requested_token_type": f"{_TOKEN_TYPE}id-jag",
        "audience": client.issuer,
        "scope": " ".join(client.scopes),
    }
    # The user's key and --dpop may be meant for the gateway's server alone, so each is used only after a refusal.
    while True:
        try:
            return (await oauth.redeem(ours, _TOKEN_EXCHANGE, **form)).tokens.access_token or ""
        except TokenRefused as error:
            if error.oauth_error == "invalid_client" and ours.client_auth == "none" and settings.client_key_file:
                ours = await with_key(ours, settings.client_key_file, settings.client_key_id, provider)
            elif error.oauth_error == "invalid_dpop_proof" and ours.dpop_key is None and client.dpop_key:
                ours = attrs.evolve(ours, dpop_key=client.dpop_key)
            else:
                raise


async def _identity_provider(oauth: OAuth, issuer: str) -> AuthorizationServer:
    """Fetch the metadata of the --idp-issuer, which must name that same issuer."""
    for address in dict.fromkeys(metadata_addresses(oauth.web.checked(issuer))):
        metadata = await oauth.web.document(address)
        if same_issuer(issuer, as_text(metadata.get("issuer"))):
            return AuthorizationServer(metadata, {})
    raise AuthError(f"{issuer} publishes no metadata under that name. Check --idp-issuer.")
