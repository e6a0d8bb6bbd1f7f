"""Keeps one account's access token valid, by renewing it before it expires or after the gateway refuses it.

- A renewal never involves a person. Where one is needed, it raises `SignInRequired`.
- Requests that need the same renewal share it. It outlives them, so that a rotated refresh token is not lost.
- A gateway that refuses every token does not cause a refresh for each request: see `Probation`.
"""

import functools
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import attrs
import trio

from ...common.retries import Backoff
from ...common.shared_work import SharedWork
from ...common.tasks import Supervisor, preload, run_shielded
from ...errors import AuthError, BridgeError, KeychainPending, SignInRequired
from ...net.headers import Headers
from ...net.pool import ConnectionPool
from ...settings import Settings
from ..challenge import Challenge, wants_dpop, wants_more_scope
from ..oauth.keys import new_dpop_key
from .keeper import EXIT_GRACE_SECONDS, GrantKeeper
from .records import Account, Grant
from .store import KEYCHAIN_SECONDS, Store

if TYPE_CHECKING:
    from ..oauth.token_endpoint import OAuth
    from ..sign_in.person import Person

# How long to wait before retrying a failed renewal of a token that has not expired yet.
_EARLY_RETRY_SECONDS = 15
# How long a request waits for a renewal while the old token still works. Codex gives a server 10 s to start, and this
# is as long as that allows: a client that is answered sooner may end us before the new tokens are saved.
_EARLY_WAIT_SECONDS = 7
# Long enough for a person to answer the keychain's prompt.
_LOAD_SECONDS = 300
# Longer than the timeouts inside a renewal, each of which has a more specific message.
_RENEWAL_SECONDS = 600


class Probation:
    """Limits the rate of renewals while the gateway refuses tokens that were only just issued.

    A new token is on probation until the gateway accepts it. If some MCP methods have been refused, only the acceptance
    of one of those ends the probation, since a server may let everyone ping. It also ends when a method that accepted
    the token refuses it: the token was good, and has been revoked.
    """

    def __init__(self) -> None:
        self._token: str | None = None
        self._refused_methods: set[str] = set()
        self._accepted_methods: set[str] = set()
        self._next_renewal: float | None = None
        self._backoff = Backoff(first=10, cap=300)

    def begin(self, token: str | None) -> None:
        """Put a newly obtained token on probation."""
        self._token = token
        self._accepted_methods.clear()
        self._next_renewal = None

    def covers(self, token: str | None) -> bool:
        """Return True if this token is on probation."""
        return token is not None and token == self._token

    def note_refusal(self, method: str) -> None:
        if method in self._accepted_methods:
            self._end()
        self._refused_methods.add(method)

    def note_acceptance(self, token: str | None, method: str) -> None:
        if not self.covers(token):
            return
        self._accepted_methods.add(method)
        if method in self._refused_methods or not self._refused_methods:
            self._end()

    def _end(self) -> None:
        self.begin(None)
        self._refused_methods.clear()
        self._backoff.reset()

    def allows_another_renewal(self) -> bool:
        """Return True if the backoff has passed since the token on probation was refused. The first call starts it."""
        if self._next_renewal is None:
            self._next_renewal = trio.current_time() + self._backoff.next()
        return trio.current_time() >= self._next_renewal


def account_of(settings: Settings) -> Account:
    """Return the account whose tokens these settings use."""
    machine = settings.client_id if settings.grant == "client-credentials" else None
    if settings.assertion_file is not None:
        machine = f"{settings.client_id or settings.grant} with {settings.assertion_file}"
    return Account(gateway=settings.gateway.whole.rstrip("/"), profile=settings.profile, machine=machine)


class Authorizer:
    """Supplies one account's OAuth tokens: `grant` before a request, and `accepted` or `recover` after it."""

    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        http: ConnectionPool,
        gateway_headers: Callable[[], Awaitable[Headers]],
        note: str,
    ) -> None:
        """`gateway_headers` returns the user's own headers. `note` ends each message that asks for a sign-in."""
        self._gateway_headers = gateway_headers
        # The scopes that a person has already been asked for in a step-up sign-in. Asking again would not help.
        self._stepped_up_to: set[str] = set()
        self.account = account_of(settings)
        self.store = Store(settings.env)
        self._settings = settings
        self._http = http
        self._note = note
        self._keeper = GrantKeeper(self.store, self.account, supervisor)
        self._probation = Probation()
        self._next_early_renewal = -math.inf
        self._loading = SharedWork(
            supervisor, self._keeper.load, name="Reading the tokens", seconds=_LOAD_SECONDS, outlives_waiters=True
        )
        # A renewal outlives the request that caused it: a rotated token that is not saved is lost.
        self._renewal = SharedWork(
            supervisor, self._renew, name="Renewing the token", seconds=_RENEWAL_SECONDS, outlives_waiters=True
        )

    async def grant(self) -> Grant | None:
        """Return the grant to sign a request with, renewed first if it is due. Return None if there is no token."""
        if not self._keeper.is_loaded:
            await self._unless_keychain_prompts(self._loading.run)
        grant = self._keeper.grant
        if grant is not None and self._is_renewable(grant):
            if grant.tokens.is_due or self._lacks_dpop(grant, {}):
                await self._renew_before_expiry(grant)
        return self.last_grant

    @property
    def last_grant(self) -> Grant | None:
        """The grant in memory, without loading or renewing it. None if there is no access token."""
        return self._keeper.grant if self._access_token is not None else None

    async def _unless_keychain_prompts(self, join: Callable[[], Awaitable[None]]) -> None:
        """Wait for shared work, but raise `KeychainPending` if it seems stuck on the keychain. The work carries on."""
        while True:
            with trio.move_on_after(KEYCHAIN_SECONDS):
                return await join()
            if self.store.is_using_keychain:
                raise KeychainPending

    async def wait_for_keychain(self) -> None:
        """Wait for the loads and renewals in progress, which a keychain prompt may be holding up."""
        await self._loading.wait_until_idle()
        await self._renewal.wait_until_idle()

    def _lacks_dpop(self, grant: Grant, challenge: Challenge) -> bool:
        """Return True if the user or the gateway wants DPoP, and the grant has no DPoP key."""
        return grant.client.dpop_key is None and (self._settings.dpop or wants_dpop(challenge))

    def accepted(self, token: str | None, method: str) -> None:
        """Record that the gateway accepted the token for this MCP method."""
        self._probation.note_acceptance(token, method)

    async def recover(self, refused: str | None, method: str | None, challenge: Challenge) -> None:
        """Try to replace a token that the gateway has refused. Return when a retry is worthwhile.

        Raise `SignInRequired` if a person is needed, or another error if a new token would not help or cannot be had.
        """
        if method is not None and refused == self._access_token:
            self._probation.note_refusal(method)
        # Only refusals of the same kind share a renewal and its result. A 401 must not get the error of a 403.
        kind = refused, challenge.get("error"), challenge.get("scope")
        await self._unless_keychain_prompts(functools.partial(self._renewal.run, refused, challenge, key=kind))

    async def sign_in(self, need: SignInRequired | None, person: "Person") -> None:
        """Run a sign-in with the person, and start using its tokens. `need` is None for an explicit `login`."""
        oauth = await self._oauth()
        from ..sign_in.flow import sign_in

        try:
            grant = await sign_in(oauth, self._keeper, need, person)
        except AuthError as error:
            raise error.with_note(self._note) from error
        if need is not None and wants_more_scope(need.challenge):
            # The sign-in may have been another process's, which asked for other scopes.
            self._stepped_up_to |= set(need.challenge.get("scope", "").split()) & set(grant.client.scopes)
        self._keeper.adopt(grant)
        self._probation.begin(grant.tokens.access_token)

    @property
    def _access_token(self) -> str | None:
        grant = self._keeper.grant
        return grant.tokens.access_token if grant else None

    def _is_renewable(self, grant: Grant | None) -> bool:
        if self.account.machine:
            return True
        return grant is not None and grant.tokens.refresh_token is not None

    async def _oauth(self) -> "OAuth":
        """Return an `OAuth` client, importing the OAuth and sign-in modules on first use."""
        # This imports httpx, which a bridge with a valid token never needs.
        await preload("mcp_remote_trio.auth.sign_in.flow")
        from ..oauth.token_endpoint import OAuth

        return OAuth(self._settings, self._http, await self._gateway_headers())

    async def _renew_before_expiry(self, grant: Grant) -> None:
        """Renew a token that has not been refused. While it is unexpired, a failure only postpones the next try."""
        if not grant.tokens.is_expired and trio.current_time() < self._next_early_renewal:
            return
        stale = grant.tokens.access_token
        # A terminal command must wait too: it would exit before the renewal ended, and lose the new tokens.
        must_wait = grant.tokens.is_expired or self._settings.is_terminal_call
        try:
            with trio.move_on_after(math.inf if must_wait else _EARLY_WAIT_SECONDS):
                await self._unless_keychain_prompts(functools.partial(self._renewal.run, stale, None, key=stale))
        except BridgeError:
            if grant.tokens.is_expired:
                raise
        if self._access_token == stale:
            self._next_early_renewal = trio.current_time() + _EARLY_RETRY_SECONDS

    async def _renew(self, stale: str | None, challenge: Challenge | None) -> None:
        """Replace the `stale` access token, under the account's lock.

        `challenge` is from the gateway's refusal. It is None for an early renewal, which never asks for a sign-in.
        """
        if self._access_token != stale:
            return
        async with self._keeper.renewing():
            grant = self._keeper.grant
            if grant is not None and grant.can_replace(stale):
                return  # Another task or process has done the work.
            if grant is not None and stale is not None and challenge is not None:
                await self._check_that_renewal_could_help(grant, stale, challenge)
            if self._is_renewable(grant):
                await self._exchange(grant, challenge or {})
                if self._keeper.grant is not grant and self._access_token is not None:
                    return
        if challenge is not None:
            raise self._needs_person(stale, challenge)

    async def _check_that_renewal_could_help(self, grant: Grant, refused: str, challenge: Challenge) -> None:
        """Raise if a renewed token would be refused too.

        That is so if the gateway wants scopes that a renewal cannot add, has just refused a new token, or names another
        authorization server.
        """
        host = self._settings.gateway.authority
        if wants_more_scope(challenge):
            wanted = challenge.get("scope", "").split()
            has_been_asked = grant.client.scopes if self.account.machine else self._stepped_up_to
            if set(wanted) <= {*grant.scopes, *has_been_asked}:
                raise AuthError(
                    f"{host} wants more access than this account was granted ({' '.join(wanted) or 'unnamed'}). "
                    "Ask its administrator, or sign in with --scope."
                )
            if not self.account.machine:
                raise self._needs_person(refused, challenge)
        elif self._lacks_dpop(grant, challenge):
            return  # A renewal binds the next token to a key.
        elif self._probation.covers(refused) and not grant.tokens.is_expired:
            if not self._probation.allows_another_renewal() or not self._is_renewable(grant):
                raise AuthError(
                    f"{host} refused a token that was just issued. Check that this account may use the gateway; "
                    f"to change accounts, run `{self._settings.login_command}`."
                ).with_note(self._note)
        elif self._is_renewable(grant) and not self.account.machine:
            oauth = await self._oauth()
            if await oauth.issuer_changed(grant.client, challenge):
                raise self._needs_person(refused, challenge)

    async def _exchange(self, grant: Grant | None, challenge: Challenge) -> None:
        """Get new tokens from the token endpoint, by a refresh or a machine grant, and keep them."""
        oauth = await self._oauth()
        from ..oauth.machine_grants import run_machine_grant
        from ..oauth.token_endpoint import retry_token_request

        if grant is not None and self._lacks_dpop(grant, challenge):
            grant = attrs.evolve(grant, client=attrs.evolve(grant.client, dpop_key=await new_dpop_key()))
        if grant is None or self.account.machine:
            await self._keep(await run_machine_grant(oauth, grant.client if grant else None, challenge))
            return

        async def refresh() -> None:
            renewed = await oauth.refresh(grant)
            if renewed is not None:
                await self._keep(renewed)

        # Once a refresh has been sent, its result must be saved, even at exit. The shield covers one try and not the
        # retry loop, so that no further refresh is sent while exiting.
        await retry_token_request(functools.partial(run_shielded, refresh, EXIT_GRACE_SECONDS))

    async def _keep(self, renewed: Grant) -> None:
        self._probation.begin(renewed.tokens.access_token)
        await self._keeper.keep_renewed(renewed)

    def _needs_person(self, refused: str | None, challenge: Challenge) -> SignInRequired:
        settings = self._settings
        message = f"{settings.gateway.authority} needs a sign-in. Run `{settings.login_command}`."
        return SignInRequired(message, challenge, refused).with_note(self._note)
