"""Adds credentials to requests for the gateway, and decides whether to retry a request when they are refused.

`Credentials` holds the headers that identify us: fixed ones, those from --header-command, and an OAuth token.
`AuthFlow` follows one request through its retries. HTTP calls, the WebSocket's opening request and downloads all use
it. To "sign" a request here means to give it these headers.

- Credentials go to the gateway's exact origin, and nowhere else.
- An `Authorization` header from the user replaces OAuth: if it is refused, no sign-in starts.
"""

import logging
import math
import os

from ..common.shared_work import SharedWork
from ..common.tasks import Supervisor
from ..errors import AuthError, SignInRequired
from ..net.headers import Headers, by_name, merged
from ..net.pool import ConnectionPool
from ..net.urls import Url
from ..settings import Settings
from .challenge import Challenge, parse_challenge, wants_more_scope
from .custom_headers import parse_headers, read_header_file, run_header_command
from .oauth.keys import dpop_proof
from .tokens.authorizer import Authorizer

log = logging.getLogger(__name__)

# How often one request is retried after its credentials are refused. It may try a stale token, then one from another
# process, then a refreshed one, and also be given a new DPoP nonce.
MAX_REFUSALS = 5


def may_receive_arcade_secrets(gateway: Url, engine: Url) -> bool:
    """Return True if the gateway may be sent ARCADE_API_KEY, ARCADE_TOKEN and ARCADE_USER_ID.

    These variables are often exported for a whole shell, so they must not go to every server that the bridge is pointed
    at.
    """
    is_arcade = gateway.secure and f".{gateway.host}".endswith(".arcade.dev")
    return gateway.origin == engine.origin or gateway.is_loopback or is_arcade


def bearer_in(headers: Headers) -> str | None:
    """Return the `Authorization` header's value without a "Bearer " or "DPoP " prefix, or None if there is none."""
    for name, value in headers:
        if name.lower() == "authorization":
            return value.removeprefix("Bearer ").removeprefix("DPoP ")
    return None


class Credentials:
    """The headers that identify us to one gateway, shared by all of the bridge's requests."""

    def __init__(self, settings: Settings, supervisor: Supervisor, oauth_http: ConnectionPool) -> None:
        self.settings = settings
        # Each source of fixed headers, by the name that the user knows it by. Later ones win.
        self._sources = _from_environment(settings)
        note = ""
        if self._sources and not may_receive_arcade_secrets(settings.gateway, settings.env.engine_url):
            note = _explain_withheld(list(self._sources), settings.gateway)
            log.warning("%s", note)
            self._sources.clear()
        if settings.header_file:
            self._sources["--header-file"] = read_header_file(settings.header_file)
        self._sources["--header"] = parse_headers(settings.headers, "--header", os.environ)
        self._static = merged(*self._sources.values())

        # `run_header_command` has a timeout of its own.
        self._command = SharedWork(supervisor, self._run_command, name="--header-command", seconds=math.inf)
        self._command_is_due = settings.header_command is not None
        self.authorizer = Authorizer(settings, supervisor, oauth_http, self._headers_for_oauth, note)
        # The nonce that the gateway last sent, for the next DPoP proof.
        self.dpop_nonce: str | None = None

    @property
    def static_source(self) -> str | None:
        """The option or variable that supplies an `Authorization` header, if any. Such a header rules out OAuth."""
        for name, headers in reversed(self._sources.items()):
            if bearer_in(headers) is not None:
                return name
        return None

    async def headers(self, method: str, url: Url, *, may_renew: bool = True) -> Headers:
        """Return the credentials for one request to the gateway's origin.

        With `may_renew` off, use only what is in memory: run no command, and neither load nor refresh a token.
        """
        if self._command_is_due and may_renew:
            await self._command.run()
        if bearer_in(self._static) is not None:
            return self._static
        grant = await self.authorizer.grant() if may_renew else self.authorizer.last_grant
        if grant is None:
            return self._static
        token, key = grant.tokens.access_token, grant.client.dpop_key
        if key is None or not grant.tokens.is_dpop_bound:
            return [*self._static, ("Authorization", f"Bearer {token}")]
        proof = await dpop_proof(key, method, url, self.dpop_nonce, token)
        return [*self._static, ("Authorization", f"DPoP {token}"), ("DPoP", proof)]

    async def _headers_for_oauth(self) -> Headers:
        """Return the user's headers other than `Authorization`, for OAuth endpoints on the gateway's origin."""
        if self._command_is_due:
            await self._command.run()
        return [header for header in self._static if header[0].lower() != "authorization"]

    async def command_has_other_headers(self, refused: Headers) -> bool:
        """After a 401, return True if --header-command gives other headers than those that were `refused`.

        The command is run again, unless its headers have already changed since the refused request was signed.
        """
        if self.settings.header_command is None:
            return False
        if self._command_gave(refused):
            await self._command.run()
        return not self._command_gave(refused)

    def _command_gave(self, sent: Headers) -> bool:
        """Return True if `sent` includes every header from the latest run of --header-command."""
        return set(self._sources.get("--header-command", [])) <= set(sent)

    async def _run_command(self) -> None:
        self._sources["--header-command"] = await run_header_command(self.settings.header_command or "")
        self._static = merged(*self._sources.values())
        self._command_is_due = False


def _from_environment(settings: Settings) -> dict[str, Headers]:
    """Return the headers that the ARCADE_* variables supply, by variable name."""
    env = settings.env
    sources = {}
    if env.api_key:
        sources["ARCADE_API_KEY"] = [("Authorization", f"Bearer {env.api_key}")]
    elif env.token:
        sources["ARCADE_TOKEN"] = [("Authorization", f"Bearer {env.token}")]
    if env.user_id:
        sources["ARCADE_USER_ID"] = [("Arcade-User-Id", env.user_id)]
    return sources


def _explain_withheld(variables: list[str], gateway: Url) -> str:
    return (
        f"{' and '.join(variables)} not sent to {gateway.authority}: "
        f"if that is your Arcade engine, set ARCADE_ENGINE_URL={gateway.as_http().root}."
    )


class AuthFlow:
    """Authenticates one request. Call `sign` before each try, and `on_response` after it."""

    def __init__(self, credentials: Credentials, mcp_method: str | None) -> None:
        """`mcp_method` is None for a download, whose response says little about whether our token is good."""
        self._credentials = credentials
        self._settings = credentials.settings
        self._mcp_method = mcp_method
        self._sent: Headers = []
        self._refusals = 0

    async def sign(self, method: str, url: Url) -> Headers:
        """Return the credentials for the next try. A URL outside the gateway's exact origin gets none."""
        if url.origin == self._settings.gateway.origin:
            self._sent = await self._credentials.headers(method, url)
        else:
            self._sent = []
        return self._sent

    async def on_response(self, status: int, headers: Headers, reason: str) -> bool:
        """Return True if the request should be signed and sent again. Raise if no other credentials can be had.

        `reason` is the gateway's own explanation, if it gave one. It is added to the error.
        """
        for name, value in headers:
            if name == "dpop-nonce":
                self._credentials.dpop_nonce = value
        challenge = parse_challenge(by_name(headers).get("www-authenticate", "")) if status >= 300 else {}
        # Cloudflare Access sends its challenge with a redirect to its own sign-in page.
        if 300 <= status < 400 and "resource_metadata" in challenge:
            status = 401
        if status not in (401, 403):
            if self._mcp_method is not None and status < 500 and status != 429:
                self._credentials.authorizer.accepted(bearer_in(self._sent), self._mcp_method)
            return False
        try:
            should_retry = await self._recover(status, challenge)
        except AuthError as error:
            if not reason:
                raise
            note = f"{self._settings.gateway.authority} said: {reason}."
            explained = error.with_note(note)
            if isinstance(explained, SignInRequired):
                explained.gateway_said = note
            raise explained from error
        self._refusals += 1
        return should_retry

    async def _recover(self, status: int, challenge: Challenge) -> bool:
        """Try to get better credentials after a 401 or 403. Return True to retry, or False to report the response."""
        credentials = self._credentials
        if challenge.get("error") == "use_dpop_nonce" and "DPoP" in dict(self._sent) and self._refusals < MAX_REFUSALS:
            return True
        if status == 403:
            # Only a 403 that asks OAuth for more scope is handled here. The caller reports any other, because its body
            # may say more, such as where to give consent.
            if credentials.static_source or not wants_more_scope(challenge):
                return False
        elif not self._refusals and await credentials.command_has_other_headers(self._sent):
            return True
        if credentials.static_source:
            raise static_credential_refused(credentials, f"HTTP {status}")
        if self._refusals >= MAX_REFUSALS:
            host, login = self._settings.gateway.authority, self._settings.login_command
            raise AuthError(f"{host} refused every token (HTTP {status}). Run `{login}`.")
        await credentials.authorizer.recover(bearer_in(self._sent), self._mcp_method, challenge)
        return True


def static_credential_refused(credentials: Credentials, summary: str) -> AuthError:
    """Return the error for a refused `Authorization` header that the user supplied, naming where it came from."""
    source = credentials.static_source
    host = credentials.settings.gateway.authority
    advice = "Check it and ARCADE_USER_ID" if source == "ARCADE_API_KEY" else "Check it"
    return AuthError(f"{host} refused the credential from {source} ({summary}). {advice}, or remove it to sign in.")
