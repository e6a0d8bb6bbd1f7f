"""Decides which scopes to ask an authorization server for, and how to ask it for a refresh token. No I/O."""

from ...protocol.messages import as_list, as_text
from ...settings import Settings
from ..challenge import Challenge, wants_more_scope
from .discovery import AuthorizationServer

OFFLINE_ACCESS = "offline_access"


def needed_scopes(
    settings: Settings, server: AuthorizationServer, challenge: Challenge, earlier: list[str]
) -> list[str]:
    """Return the scopes to ask for: --scope, or else the challenge's, or else those in the gateway's metadata.

    The `earlier` sign-in's scopes are kept too, so that a step-up to more access loses none. With --scope, the earlier
    scopes and the challenge's are added only if the challenge says `insufficient_scope`.
    """
    demanded = challenge.get("scope", "").split()
    earlier = [scope for scope in earlier if scope != OFFLINE_ACCESS]
    if settings.scopes:
        scopes = list(settings.scopes)
        if wants_more_scope(challenge):
            scopes += earlier + demanded
    else:
        offered = [as_text(scope) for scope in as_list(server.protected_resource.get("scopes_supported"))]
        scopes = earlier + (demanded or offered)
    return [scope for scope in dict.fromkeys(scopes) if scope]


def with_offline_access(scopes: list[str], server: AuthorizationServer) -> list[str]:
    """Return the scopes with `offline_access` added, if the server supports it and adding it is safe."""
    supported = server.supported("scopes")
    # As the only scope, `offline_access` would replace the default scopes of a server that is not an OpenID provider.
    is_safe = bool(scopes) or "openid" in supported
    if OFFLINE_ACCESS in supported and OFFLINE_ACCESS not in scopes and is_safe:
        return [*scopes, OFFLINE_ACCESS]
    return scopes


def offline_params(scopes: list[str], server: AuthorizationServer) -> dict[str, str]:
    """Return the extra authorization parameters that make this server issue a refresh token."""
    prompts = server.supported("prompt_values") or ["consent"]
    if OFFLINE_ACCESS in scopes and server.provider.takes_consent_prompt and "consent" in prompts:
        return {"prompt": "consent"} | server.provider.offline_params
    return server.provider.offline_params
