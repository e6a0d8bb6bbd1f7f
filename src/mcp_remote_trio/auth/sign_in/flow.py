"""Runs one sign-in with a person, shared by every process that needs it.

One process leads and the others follow: `states.py` explains these roles. The first of three things ends a sign-in: the
browser's redirect, a pasted address, or another process's change to the stored tokens or attempts. However many
processes take part, one tab opens, and an authorization code is redeemed once.
"""

import functools
import math
import time
from collections.abc import Awaitable, Callable

import attrs
import trio

from ...common.shared_work import Promise
from ...common.tasks import open_nursery, run_shielded
from ...errors import AuthError, BridgeError, SignInRequired, TabLeftOpen
from ...net.server import HttpServerRequest, Reply, serve_http
from ..oauth import code_grant, device_grant
from ..oauth.discovery import same_issuer
from ..oauth.machine_grants import run_machine_grant
from ..oauth.registration import StoredRegistrations, describe_client, reuse_or_register, with_earlier_secret
from ..oauth.scopes import needed_scopes, with_offline_access
from ..oauth.token_endpoint import OAuth
from ..tokens.keeper import EXIT_GRACE_SECONDS, GrantKeeper
from ..tokens.locks import ProcessLock
from ..tokens.records import Grant, Invitation, OAuthClient
from .attempts import Attempt, Attempts
from .callback import Redirect, open_redirect, open_redirect_at, page
from .person import Person, open_browser
from .states import Event, State

# How often to poll the files that other processes write.
_WATCH_SECONDS = 0.2


async def sign_in(oauth: OAuth, keeper: GrantKeeper, need: SignInRequired | None, person: Person) -> Grant:
    """Obtain new tokens, save them, and return them. A machine account needs no person for this.

    `need` is the error that called for the sign-in. It is None for an explicit `login`.
    """
    if keeper.account.machine:
        grant = await run_machine_grant(oauth, None, await oauth.provoke_challenge())
        await keeper.save_new(grant)
        return grant
    return await _SignIn(oauth, keeper, need, person).run()


class _SignIn:
    """This process's part in one sign-in. Its tasks race to settle `_result`."""

    def __init__(self, oauth: OAuth, keeper: GrantKeeper, need: SignInRequired | None, person: Person) -> None:
        self._oauth = oauth
        self._settings = oauth.settings
        self._keeper = keeper
        self._need = need
        self._person = person
        self._attempts = Attempts(keeper.store.folder, keeper.account)
        self._result = Promise[Grant]()
        self._started_at = time.time()
        # The stored tokens' `obtained_at` when we began. Any other value means new tokens.
        self._first_obtained_at: float | None = None
        self._invitation: Invitation | None = None
        self._state = State.FOLLOWING
        self._one_address_at_a_time = trio.Lock()
        # The tokens that this process has obtained itself.
        self._grant: Grant | None = None

    def _move(self, event: Event) -> None:
        self._state = self._state.after(event)

    async def run(self) -> Grant:
        """Lead, follow and accept pasted addresses at the same time, until there is a result or the timeout passes."""
        self._first_obtained_at = await self._stored_obtained_at()
        with trio.move_on_after(self._settings.env.login_seconds) as timeout_scope:
            async with open_nursery(cancel_at_exit=True) as nursery:
                nursery.start_soon(self._lead, nursery, timeout_scope)
                nursery.start_soon(self._follow)
                nursery.start_soon(self._person.take_pastes, self._take_paste)
                return await self._result.get()
        raise self._timed_out()

    def _timed_out(self) -> AuthError:
        settings = self._settings
        return AuthError(
            f"Nobody finished signing in to {settings.gateway.authority} in {settings.env.login_seconds} s. "
            f"Run `{settings.login_command}` to try again. If the page refused our redirect, pass --redirect-uri."
        )

    # Leading.

    async def _lead(self, nursery: trio.Nursery, timeout_scope: trio.CancelScope) -> None:
        """Wait for the account's sign-in lock, and then run the grant, unless another process has ended the sign-in.

        If the sign-in times out while we lead, record the failure for the followers.
        """
        lock = ProcessLock(self._keeper.store.folder, "sign-in", self._keeper.account.key)
        async with lock.held(patience=math.inf) as had_to_wait:
            self._move(Event.GOT_LOCK)
            # An explicit `login` does not load the old tokens, so it works even if the keychain cannot be read.
            earlier = await self._keeper.newest() if self._need else None
            if self._need and earlier and earlier.can_replace(self._need.refused_token):
                self._result.resolve(earlier)
                return
            if had_to_wait and await self._has_ended_elsewhere():
                return
            try:
                await self._run_grant(nursery, earlier.client if earlier else None)
            finally:
                if timeout_scope.cancel_called:
                    with trio.CancelScope(shield=True):
                        await self._attempts.fail(str(self._timed_out()))

    async def _has_ended_elsewhere(self) -> bool:
        """Return True if another process has signed in, and take its tokens as our result.

        If its sign-in failed, raise that failure, so that the person does not get a second tab. An explicit `login`
        goes ahead all the same.
        """
        if await self._take_tokens_from_elsewhere():
            return True
        failure = await self._attempts.failure_since(self._started_at)
        if self._need and failure:
            raise AuthError(failure)
        return False

    async def _listen_for_open_tab(self) -> bool:
        """Listen for the redirect from a tab that another process has just opened, if there is such a tab.

        A client may probe with one bridge process, end it, and start another. One tab should serve both. Return True if
        the sign-in has ended, or False if the person needs a new tab.
        """
        find_tab = functools.partial(self._attempts.just_begun, self._settings.login_command)
        left_open = await find_tab()
        if left_open is None:
            return False
        try:
            redirect = await open_redirect_at(left_open.redirect_uri, "the open tab comes back to it")
        except AuthError:  # A new tab may be able to use another port.
            return False
        async with redirect.listener, open_nursery(cancel_at_exit=True) as nursery:
            self._show(left_open.invitation)
            nursery.start_soon(self._serve, redirect)
            await self._wait_until_gone(find_tab)
        return await self._has_ended_elsewhere()

    async def _run_grant(self, nursery: trio.Nursery, earlier: OAuthClient | None) -> None:
        """As the leader, discover the server, register if necessary, and run the device grant or the code grant.

        `earlier` is the OAuth client of the previous sign-in, whose issuer, scopes and secret may be reused.
        """
        if self._need and await self._listen_for_open_tab():
            return
        if isinstance(self._need, TabLeftOpen):
            raise self._need

        oauth, settings = self._oauth, self._settings
        challenge = self._need.challenge if self._need else await oauth.provoke_challenge()
        server = await oauth.discover(challenge, earlier)
        if earlier is not None and not same_issuer(earlier.issuer, server.issuer):
            earlier = attrs.evolve(earlier, scopes=[])
        scopes = needed_scopes(settings, server, challenge, earlier.scopes if earlier else [])
        client = await describe_client(oauth.web, settings, server, challenge, with_offline_access(scopes, server))
        if earlier is not None:
            client = with_earlier_secret(client, earlier, settings, server)
        invite = functools.partial(self._invite, nursery)
        known = await self._known_registrations()

        if settings.grant == "device":
            endpoint = device_grant.device_endpoint(server)
            # The device grant has no authorization page on which to check a stored registration, so prefer a new one.
            client = await reuse_or_register(oauth, server, client, attrs.evolve(known, trusted=None))
            grant = await self._obtain_and_save(lambda: device_grant.run(oauth, endpoint, client, invite))
            self._result.resolve(grant)
            return

        code_grant.check_support(oauth, server)
        redirect = await open_redirect(settings)
        async with redirect.listener:
            client = await reuse_or_register(oauth, server, attrs.evolve(client, redirect_uri=redirect.uri), known)
            await invite(code_grant.begin(oauth, server, client, scopes))
            await self._serve(redirect)

    async def _known_registrations(self) -> StoredRegistrations:
        """Collect the client registrations of the last sign-in and of unfinished attempts."""
        entry = (await self._keeper.store.entries()).get(self._keeper.account.key)
        # An explicit `login` has not read the keychain, so it does without a client secret that is kept there.
        stored = self._keeper.grant or (entry.grant if entry else None)
        last = stored.client if stored else None
        others = [attempt.client for attempt in reversed(await self._attempts.unfinished())]
        trusted = None if await self._attempts.has_any_record() else last
        return StoredRegistrations(trusted, [last, *others] if last else others)

    async def _serve(self, redirect: Redirect) -> None:
        """Answer the browser's requests on the redirect's listener, until cancelled."""
        await serve_http(redirect.listener, functools.partial(self._take_redirect, redirect.path))

    async def _invite(self, nursery: trio.Nursery, attempt: Attempt) -> None:
        """Record the attempt for other processes, show its link, and open the browser if there is one."""
        await self._attempts.add(self._without_users_secret(attempt))
        self._show(attempt.invitation)
        nursery.start_soon(self._end_when_attempts_are_gone)
        if self._person.has_browser:
            nursery.start_soon(open_browser, attempt.invitation.link)

    def _without_users_secret(self, attempt: Attempt) -> Attempt:
        """Return the attempt without its client secret, if that came from the environment.

        Such a secret is read again when the code is redeemed, so it need not be written to disk.
        """
        if attempt.client.client_secret != self._settings.env.client_secret:
            return attempt
        without_offline_access = (
            None
            if attempt.without_offline_access is None
            else self._without_users_secret(attempt.without_offline_access)
        )
        return attrs.evolve(
            attempt,
            client=attrs.evolve(attempt.client, client_secret=None),
            without_offline_access=without_offline_access,
        )

    def _show(self, invitation: Invitation) -> None:
        """Show the link to the person, unless it is the one last shown."""
        if invitation != self._invitation:
            self._invitation = invitation
            self._person.invite(invitation)

    # Following, and watching what other processes do.

    async def _follow(self) -> None:
        """Until we lead, show the leader's link and watch for its tokens."""
        await trio.sleep(_WATCH_SECONDS)
        while self._state.is_following and not await self._take_tokens_from_elsewhere():
            attempts = await self._attempts.unfinished()
            if attempts and self._state.is_following:
                self._show(attempts[-1].invitation)
            await trio.sleep(_WATCH_SECONDS)

    async def _end_when_attempts_are_gone(self) -> None:
        """End the sign-in when no attempt is open any more, with another process's tokens or with an error.

        Attempts expire, and a paste or a `logout` in another process removes them. If we went on waiting, our lock
        would hold up the next `login`.
        """
        await self._wait_until_gone(self._attempts.unfinished)
        if not await self._take_tokens_from_elsewhere():
            expired = f"The sign-in's link has expired. Run `{self._settings.login_command}`."
            raise AuthError(await self._attempts.failure_since(self._started_at) or expired)

    async def _wait_until_gone(self, find_attempt: Callable[[], Awaitable[object]]) -> None:
        """Poll until `find_attempt` finds nothing. Never return while redeeming a code, which must not be cut short."""
        while True:
            await trio.sleep(_WATCH_SECONDS)
            if not await find_attempt() and self._state.is_waiting:
                return

    async def _stored_obtained_at(self) -> float | None:
        """Return the stored tokens' `obtained_at`, or None if there are none. This does not open the keychain."""
        entry = (await self._keeper.store.entries()).get(self._keeper.account.key)
        return entry.grant.tokens.obtained_at if entry else None

    async def _take_tokens_from_elsewhere(self) -> bool:
        """If another process has signed in since we began, take its tokens as our result and return True."""
        if await self._stored_obtained_at() == self._first_obtained_at:
            return False
        if not self._state.is_waiting:
            return False
        # A sign-in clears the attempts file, so if a record remains, the new tokens are only from a refresh.
        if await self._attempts.has_any_record():
            return False
        grant = await self._keeper.newest()
        if grant is not None:
            self._result.resolve(grant)
        return grant is not None

    # Redeeming, as a leader or a follower.

    async def _take_redirect(self, callback_path: str, request: HttpServerRequest) -> Reply:
        """Handle one request from the browser: redeem the code in it, and return the page to show."""
        path = request.target.partition("?")[0]
        if request.method != "GET" or path != callback_path:
            return Reply(404)
        try:
            grant = await self._redeem(request.target)
        except code_grant.OfflineAccessRefused as refusal:
            return Reply(
                302, {"Location": refusal.without_offline_access.invitation.link, "Referrer-Policy": "no-referrer"}
            )
        except code_grant.UnknownRedirect as error:
            return page(400, "Still waiting for the sign-in", str(error))
        except BridgeError as error:
            return page(400, "Not signed in", str(error), functools.partial(self._result.reject, error))
        detail = f"You are signed in to {self._oauth.settings.gateway}. You can close this tab."
        # Settling the result stops the HTTP server, so it is put off until the page has been sent.
        return page(200, "Signed in", detail, functools.partial(self._result.resolve, grant))

    async def _take_paste(self, address: str) -> str | None:
        """Redeem the code in a pasted address. If the person should try again, return the reason."""
        try:
            self._result.resolve(await self._redeem(address))
        except (code_grant.UnknownRedirect, code_grant.OfflineAccessRefused) as error:
            return str(error)
        return None

    async def _redeem(self, redirect: str) -> Grant:
        """Exchange the code in the address for tokens. A code works once, so a reloaded tab gets the same tokens."""
        async with self._one_address_at_a_time:
            if self._grant is not None:
                return self._grant
            self._move(Event.ADDRESS_CAME)
            try:
                attempts = await self._attempts.unfinished()
                return await self._obtain_and_save(lambda: code_grant.finish(self._oauth, attempts, redirect))
            finally:
                self._move(Event.ADDRESS_UNUSABLE)  # This changes nothing if the sign-in has ended.

    async def _obtain_and_save(self, obtain: Callable[[], Awaitable[Grant]]) -> Grant:
        """Call `obtain` and save its tokens. If it fails for good, record the reason for the waiting processes."""
        try:
            grant = await obtain()
        except code_grant.UnknownRedirect:
            raise
        except code_grant.OfflineAccessRefused as refusal:
            await self._attempts.add(refusal.without_offline_access)
            raise
        except BridgeError as error:
            self._move(Event.REFUSED)
            await self._attempts.fail(str(error))
            raise

        async def save() -> None:
            await self._keeper.save_new(grant)
            self._grant = grant
            self._move(Event.TOKENS_SAVED)
            await self._attempts.clear()

        await run_shielded(save, EXIT_GRACE_SECONDS)
        return grant
