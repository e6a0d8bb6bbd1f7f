"""The device grant (RFC 8628): the person types a code on another device, while we poll."""

import time
from collections.abc import Awaitable, Callable

import trio

from ...common.text import excerpt
from ...errors import AuthError, NetworkError
from ...protocol.messages import as_text
from ..sign_in.attempts import Attempt
from ..tokens.records import Grant, Invitation, OAuthClient
from .discovery import AuthorizationServer
from .http import describe_oauth_error, json_of
from .registration import DEVICE_GRANT
from .token_endpoint import OAuth, TokenRefused, seconds_in

# Both are from RFC 8628, section 3.5.
_DEFAULT_INTERVAL_SECONDS = 5
_SLOW_DOWN_SECONDS = 5


def device_endpoint(server: AuthorizationServer) -> str:
    endpoint = server.endpoint("device_authorization")
    if endpoint is None:
        raise AuthError(f"{server.issuer} does not offer the device grant. Use `login --no-browser` instead.")
    return endpoint


async def run(oauth: OAuth, endpoint: str, client: OAuthClient, invite: Callable[[Attempt], Awaitable[None]]) -> Grant:
    """Request a device code, pass its link to `invite`, and poll until the server issues tokens or refuses."""
    response = await oauth.post(client, endpoint, {"scope": " ".join(client.scopes), "resource": client.resource})
    answer = json_of(response)
    device_code = as_text(answer.get("device_code"))
    if not device_code:
        reason = describe_oauth_error(answer)
        raise AuthError(f"{client.issuer} gave no device code ({reason}). Try `login --no-browser`.")

    # `verification_url` is Google's name for the link.
    names = ("verification_uri_complete", "verification_uri", "verification_url")
    link = oauth.web.checked(next((answer[name] for name in names if answer.get(name)), None))
    invitation = Invitation(link=link.whole, user_code=excerpt(answer.get("user_code")))
    lifetime = seconds_in(answer, "expires_in", oauth.settings.env.login_seconds)
    await invite(Attempt(invitation=invitation, client=client, expires_at=time.time() + lifetime))
    return await _poll(oauth, client, device_code, seconds_in(answer, "interval", _DEFAULT_INTERVAL_SECONDS))


async def _poll(oauth: OAuth, client: OAuthClient, device_code: str, interval: float) -> Grant:
    """Poll the token endpoint while the approval is pending. Slow down when told to, or after a network error."""
    while True:
        await trio.sleep(interval)
        try:
            return await oauth.redeem(client, DEVICE_GRANT, device_code=device_code)
        except NetworkError:
            interval += _SLOW_DOWN_SECONDS
        except TokenRefused as error:
            if error.oauth_error == "slow_down":
                interval += _SLOW_DOWN_SECONDS
            elif error.oauth_error != "authorization_pending":
                raise
