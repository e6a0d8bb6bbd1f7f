"""What particular providers need that their metadata does not say. No I/O."""

import re

import attrs

from ..protocol.messages import JsonObject, as_text


@attrs.frozen(kw_only=True)
class Provider:
    # Searched for in the authorization endpoint.
    address: str = ""
    # A member that only its metadata has, for when it is on a domain of the customer's.
    telltale: str | None = None
    # What makes it issue a refresh token.
    offline_params: dict[str, str] = attrs.field(factory=dict)
    # OpenID Connect ignores `offline_access` without `prompt=consent` (Core, section 11).
    takes_consent_prompt: bool = True
    # A client assertion is for the issuer, unless the provider insists on the endpoint that the assertion is sent to.
    is_assertion_for_endpoint: bool = False


_PROVIDERS = {
    # It has no `offline_access`, and repeats a refresh token only when it asks for consent again.
    "Google": Provider(
        address=r"//accounts\.google\.com/|/o/oauth2/(v2/)?auth$",
        offline_params={"access_type": "offline", "prompt": "consent"},
    ),
    "Zoho": Provider(address=r"//accounts\.zoho\w*\.", offline_params={"access_type": "offline", "prompt": "consent"}),
    "Dropbox": Provider(address=r"//(www\.)?dropbox\.com/", offline_params={"token_access_type": "offline"}),
    # Where an administrator has consented for everyone, a user who is prompted is turned away.
    "Entra": Provider(
        address=r"//login\.(microsoftonline\.\w+|windows\.net)/|\.ciamlogin\.com/|/oauth2/v2\.0/authorize$",
        telltale="tenant_region_scope",
        takes_consent_prompt=False,
        is_assertion_for_endpoint=True,
    ),
    # On a customer's own domain, only the paths show that it is Okta.
    "Okta": Provider(
        address=r"\.okta(preview|-emea)?\.com/|/oauth2/(\w+/)?v1/(authorize|token)$", is_assertion_for_endpoint=True
    ),
}
_STANDARD = Provider()


def provider_of(metadata: JsonObject) -> Provider:
    endpoint = as_text(metadata.get("authorization_endpoint") or metadata.get("token_endpoint"))
    for provider in _PROVIDERS.values():
        if re.search(provider.address, endpoint) or provider.telltale in metadata:
            return provider
    return _STANDARD
