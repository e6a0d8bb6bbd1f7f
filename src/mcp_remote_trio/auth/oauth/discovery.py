"""Finds a gateway's authorization server, starting from the gateway's 401.

1. The gateway's protected resource metadata (RFC 9728) names the issuers.
2. An issuer's own metadata (RFC 8414, or OpenID Connect) gives the endpoints.
3. A gateway that names no issuer is taken to be its own authorization server, as in MCP's revision 2025-03-26.

Unless the user overrides these checks, the first document must name this gateway as its resource, and the second must
name the issuer that it was fetched from. `_PROVIDERS` lists what particular providers need that their metadata does not
say.
"""

import re
from collections.abc import Sequence

import attrs

from ...common.shell import quote_foreign_url
from ...common.text import excerpt
from ...errors import AuthError, BridgeError, NetworkError
from ...net.urls import Url
from ...protocol.messages import JsonObject, as_list, as_text
from ...settings import Settings
from ..challenge import Challenge
from .http import Endpoints, Outage

_MAX_ISSUERS = 4
_NAME_THE_SERVER = "pass --issuer URL, or else --authorization-endpoint, --token-endpoint and --client-id"


@attrs.frozen(kw_only=True)
class Provider:
    """How to recognize one identity provider, and how it departs from the standards."""

    # A regular expression that is searched for in the authorization endpoint, or else in the token endpoint.
    address: str = ""
    # A metadata key that only this provider has, which identifies it on a customer's own domain.
    metadata_key: str | None = None
    # The authorization parameters that make the provider issue a refresh token.
    offline_params: dict[str, str] = attrs.field(factory=dict)
    # OpenID Connect ignores `offline_access` without `prompt=consent` (Core, section 11).
    takes_consent_prompt: bool = True
    # Whether a client assertion's audience must be the endpoint that it is sent to. Normally it is the issuer.
    is_assertion_for_endpoint: bool = False


_PROVIDERS = {
    # Google has no `offline_access` scope, and issues another refresh token only when it asks for consent again.
    "Google": Provider(
        address=r"//accounts\.google\.com/|/o/oauth2/(v2/)?auth$",
        offline_params={"access_type": "offline", "prompt": "consent"},
    ),
    "Zoho": Provider(address=r"//accounts\.zoho\w*\.", offline_params={"access_type": "offline", "prompt": "consent"}),
    "Dropbox": Provider(address=r"//(www\.)?dropbox\.com/", offline_params={"token_access_type": "offline"}),
    # Where an administrator has consented for everyone, a user who is prompted is turned away.
    "Entra": Provider(
        address=r"//login\.(microsoftonline\.\w+|windows\.net)/|\.ciamlogin\.com/|/oauth2/v2\.0/authorize$",
        metadata_key="tenant_region_scope",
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
    """Return the provider that the server's metadata belongs to, or one with no quirks if none matches."""
    endpoint = as_text(metadata.get("authorization_endpoint") or metadata.get("token_endpoint"))
    for provider in _PROVIDERS.values():
        if re.search(provider.address, endpoint) or provider.metadata_key in metadata:
            return provider
    return _STANDARD


@attrs.frozen
class AuthorizationServer:
    """The result of discovery: an authorization server's metadata, and the gateway's."""

    metadata: JsonObject
    # The gateway's own metadata. Servers of the 2025-03-26 kind have none.
    protected_resource: JsonObject
    # True if no metadata was found, so that `metadata` holds the default paths of revision 2025-03-26.
    is_guessed: bool = False
    # The issuer that the server's metadata named, if we did not trust that and used the gateway's origin instead.
    claimed_issuer: str | None = None

    @property
    def issuer(self) -> str:
        return as_text(self.metadata.get("issuer"))

    @property
    def provider(self) -> Provider:
        return provider_of(self.metadata)

    def endpoint(self, name: str) -> str | None:
        """Return an endpoint's URL, or None: `endpoint("token")` reads `token_endpoint`."""
        return as_text(self.metadata.get(f"{name}_endpoint")) or None

    def supported(self, name: str) -> list[str]:
        """Return a list from the metadata, which may be empty: `supported("scopes")` reads `scopes_supported`."""
        listed = as_list(self.metadata.get(f"{name}_supported"))
        return [item for item in listed if isinstance(item, str)]


def same_issuer(first: str, second: str) -> bool:
    """Return True if two issuers are equal, or differ only by a slash after a bare origin.

    Google's own documents disagree about that slash.
    """
    if first == second:
        return True
    shorter, longer = sorted((first, second), key=len)
    is_bare_origin = shorter.count("/") == 2  # Its only slashes are the two in "https://".
    return is_bare_origin and longer == f"{shorter}/"


def as_option(name: str, value: object) -> str:
    """Return a command-line option with an untrusted value, quoted so that it is safe to paste into a shell."""
    return f"{name} {quote_foreign_url(excerpt(value, 500))}"


def issuer_mismatch_error(expected: str, stated: object) -> AuthError:
    """Return the error for metadata that names another issuer than the `expected` one."""
    return AuthError(
        f"The metadata of {excerpt(expected)} names another issuer, so it was not trusted. "
        f"If you know that to be the gateway's own provider, pass {as_option('--issuer', stated)}"
    )


async def discover(web: Endpoints, settings: Settings, challenge: Challenge, known_issuer: str) -> AuthorizationServer:
    """Return the gateway's authorization server. If it names several, prefer --issuer, or else `known_issuer`."""
    return await _Discovery(web, settings).run(challenge, known_issuer)


class _Discovery:
    """One run of discovery. It carries on past a server's outage, in case another address has the metadata."""

    def __init__(self, web: Endpoints, settings: Settings) -> None:
        self._web = web
        self._settings = settings
        self._gateway = settings.gateway.as_http()
        # The first network failure. It is raised only if no metadata is found elsewhere.
        self._outage: NetworkError | None = None

    async def run(self, challenge: Challenge, known_issuer: str) -> AuthorizationServer:
        resource = await self._protected_resource(challenge)
        issuers = [as_text(item) for item in as_list(resource.get("authorization_servers"))]
        # Try the issuer of the last sign-in first, so that its client registration can be reused.
        preferred = self._settings.issuer or known_issuer
        issuers.sort(key=lambda issuer: not same_issuer(issuer, preferred))

        server = await self._first_of(issuers, resource) if issuers else await self._on_the_gateway_itself(resource)
        if server is None and self._settings.issuer:
            server = await self._first_of([self._settings.issuer], resource)
        if self._settings.token_endpoint:
            return self._with_users_endpoints(server, issuers, resource)
        if server is not None:
            return server
        if self._outage is not None:
            raise self._outage
        if issuers or self._settings.issuer:
            named = excerpt(self._settings.issuer or issuers[0])
            raise AuthError(f"{named} publishes no OAuth metadata. To sign in all the same, {_NAME_THE_SERVER}.")
        return self._guess()

    async def _protected_resource(self, challenge: Challenge) -> JsonObject:
        """Fetch the gateway's protected resource metadata, and validate its `resource`. Return {} if there is none."""
        well_known = f"{self._gateway.root}/.well-known/oauth-protected-resource"
        addresses = [challenge.get("resource_metadata"), well_known + self._gateway.path.rstrip("/"), well_known]
        document = await self._first_document(addresses, "authorization_servers")
        resource = document.get("resource")
        is_settled = self._settings.resource or self._settings.no_resource
        if document and not is_settled and not _covers(as_text(resource), self._gateway):
            raise AuthError(
                f"{self._gateway} asks for a token meant for another server. Check the gateway's URL. "
                f"If that is this gateway's own name, pass --no-resource or {as_option('--resource', resource)}"
            )
        return document

    async def _first_of(self, issuers: list[str], resource: JsonObject) -> AuthorizationServer | None:
        """Return the first of the issuers that has valid metadata.

        If none has, raise the first refusal. Return None if there was no refusal, or if the user gave --token-endpoint.
        """
        refusals: list[BridgeError] = []
        for issuer in issuers[:_MAX_ISSUERS]:
            try:
                metadata = await self._server_metadata(issuer)
            except NetworkError as error:
                self._outage = self._outage or error
                continue
            except AuthError as error:
                refusals.append(error)
                continue
            stated = as_text(metadata.get("issuer"))
            if metadata and (same_issuer(issuer, stated) or stated == self._settings.issuer):
                return AuthorizationServer(metadata, resource)
            if metadata:
                refusals.append(issuer_mismatch_error(issuer, stated))
        if refusals and not self._settings.token_endpoint:
            raise refusals[0]
        return None

    async def _on_the_gateway_itself(self, resource: JsonObject) -> AuthorizationServer | None:
        """Look for the server's metadata on the gateway's own origin, as in revision 2025-03-26."""
        root = self._gateway.root
        metadata = await self._server_metadata(root)
        if not metadata:
            return None
        stated = as_text(metadata.get("issuer"))
        if _is_at_or_under(stated, root) or stated == self._settings.issuer:
            return AuthorizationServer(metadata, resource)
        # That revision names no issuer beforehand, so a claim to be another origin is ignored and not refused. But a
        # server that will send that claim as `iss` in its redirect (RFC 9207) would fail the check there, so fail
        # early.
        if metadata.get("authorization_response_iss_parameter_supported") is True:
            raise issuer_mismatch_error(root, stated)
        return AuthorizationServer(metadata | {"issuer": root}, resource, claimed_issuer=stated)

    def _guess(self) -> AuthorizationServer:
        """Return the default endpoints of revision 2025-03-26, for a gateway that publishes no metadata."""
        root = self._gateway.root
        defaults = {
            "issuer": root,
            "authorization_endpoint": f"{root}/authorize",
            "token_endpoint": f"{root}/token",
            "registration_endpoint": f"{root}/register",
        }
        return AuthorizationServer(defaults, {}, is_guessed=True)

    def _with_users_endpoints(
        self, found: AuthorizationServer | None, issuers: list[str], resource: JsonObject
    ) -> AuthorizationServer:
        """Apply --token-endpoint and --authorization-endpoint to the `found` server, or build a server from them."""
        settings = self._settings
        given = {"token_endpoint": settings.token_endpoint}
        if settings.authorization_endpoint:
            given["authorization_endpoint"] = settings.authorization_endpoint
        if found is not None:
            return attrs.evolve(found, metadata=found.metadata | given)
        issuer = settings.issuer or next(iter(issuers), self._web.checked(settings.token_endpoint).root)
        return AuthorizationServer({"issuer": issuer} | given, resource)

    async def _server_metadata(self, issuer: str) -> JsonObject:
        return await self._first_document(metadata_addresses(self._web.checked(issuer)), "token_endpoint")

    async def _first_document(self, addresses: Sequence[str | None], needed_member: str) -> JsonObject:
        """Fetch the addresses in turn, and return the first document that has `needed_member`, or else {}."""
        for address in dict.fromkeys(filter(None, addresses)):
            try:
                document = await self._web.document(address)
            except Outage as error:  # Some servers answer 500 to every path that they do not know.
                self._outage = self._outage or error
                continue
            if document.get(needed_member):
                return document
        return {}


def metadata_addresses(issuer: Url) -> list[str]:
    """Return the URLs at which an issuer may publish its metadata, in the order to try them."""
    path = issuer.path.rstrip("/")
    # RFC 8414 puts the well-known part before the issuer's path, and OpenID Connect after it.
    return [
        f"{issuer.root}/.well-known/oauth-authorization-server{path}",
        f"{issuer.root}/.well-known/openid-configuration{path}",
        f"{issuer.root}{path}/.well-known/openid-configuration",
    ]


def _covers(resource: str, gateway: Url) -> bool:
    """Return True if `resource` is the gateway's URL, or a parent of it on the same origin."""
    try:
        url = Url.parse(resource)
    except ValueError:
        return False
    return url.origin == gateway.origin and _is_at_or_under(gateway.path, url.path.rstrip("/"))


def _is_at_or_under(location: str, parent: str) -> bool:
    """Return True if `location` is `parent` or below it: "/mcp/a" is under "/mcp", and "/mcp-a" is not."""
    return location == parent or location.startswith(f"{parent}/")
