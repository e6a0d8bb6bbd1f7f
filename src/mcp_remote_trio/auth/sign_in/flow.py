"""Runs one sign-in with a person, shared by every process that wants it. `states.py` has its states.

Three things can end it, and the first one wins: the browser's redirect, a pasted address, or what another process
does to the store. However many processes take part, one tab opens, and a code is redeemed once.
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

_WATCH_SECONDS = 0.2


async def sign_in(oauth: OAuth, keeper: GrantKeeper, need: SignInRequired | None, person: Person) -> Grant:
    """With no `need`, the person asked for it themselves."""
    if keeper.account.machine:
        grant = await run_machine_grant(oauth, None, await oauth.provoke_challenge())
        await keeper.save_new(grant)
        return grant
    return await _SignIn(oauth, keeper, need, person).run()


class _SignIn:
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
        self._first_stamp: float | None = None
        self._invitation: Invitation | None = None
        self._state = State.FOLLOWING
        self._one_address_at_a_time = trio.Lock()
        # The tokens that this process has obtained itself.
        self._grant: Grant | None = None

    def _move(self, event: Event) -> None:
        self._state = self._state.after(event)

    async def run(self) -> Grant:
        self._first_stamp = await self._stored_stamp()
        with trio.move_on_after(self._settings.env.login_seconds) as patience:
            async with open_nursery(cancel_at_exit=True) as nursery:
                nursery.start_soon(self._lead, nursery, patience)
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

    async def _lead(self, nursery: trio.Nursery, patience: trio.CancelScope) -> None:
        lock = ProcessLock(self._keeper.store.folder, "sign-in", self._keeper.account.key)
        async with lock.held(patience=math.inf) as had_to_wait:
            self._move(Event.GOT_LOCK)
            # An explicit login reads nothing, so it also mends a keychain that cannot be read.
            earlier = await self._keeper.newest() if self._need else None
            if self._need and earlier and earlier.can_replace(self._need.refused_token):
                self._result.resolve(earlier)
                return
            if had_to_wait and await self._has_ended_elsewhere():
                return
            try:
                await self._run_grant(nursery, earlier.client if earlier else None)
            finally:
                if patience.cancel_called:
                    with trio.CancelScope(shield=True):
                        await self._attempts.fail(str(self._timed_out()))

    async def _has_ended_elsewhere(self) -> bool:
        """Whether another process has signed in. If its sign-in failed, so does ours: one tab is enough."""
        if await self._take_tokens_from_elsewhere():
            return True
        failure = await self._attempts.failure_since(self._started_at)
        if self._need and failure:
            raise AuthError(failure)
        return False

    async def _honour_open_tab(self) -> bool:
        """A client may probe with one process, end it, and start another. One tab does for both.

        Returns whether the sign-in has ended. If not, the person needs a new tab.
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
        if self._need and await self._honour_open_tab():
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
            # It has no page to look at first, so a new registration is the surer way.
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
        entry = (await self._keeper.store.entries()).get(self._keeper.account.key)
        # A login does not open the keychain, so it does without a secret that is there.
        stored = self._keeper.grant or (entry.grant if entry else None)
        last = stored.client if stored else None
        others = [attempt.client for attempt in reversed(await self._attempts.unfinished())]
        trusted = None if await self._attempts.has_any_record() else last
        return StoredRegistrations(trusted, [last, *others] if last else others)

    async def _serve(self, redirect: Redirect) -> None:
        await serve_http(redirect.listener, functools.partial(self._take_redirect, redirect.path))

    async def _invite(self, nursery: trio.Nursery, attempt: Attempt) -> None:
        await self._attempts.add(self._without_users_secret(attempt))
        self._show(attempt.invitation)
        nursery.start_soon(self._end_with_the_attempts)
        if self._person.has_browser:
            nursery.start_soon(open_browser, attempt.invitation.link)

    def _without_users_secret(self, attempt: Attempt) -> Attempt:
        """A secret from the environment is read afresh to redeem the code, so it need not be on disk."""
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

    async def _end_with_the_attempts(self) -> None:
        """A paste or a `logout` in another process removes them. Our lock would then hold up the next `login`."""
        await self._wait_until_gone(self._attempts.unfinished)
        if not await self._take_tokens_from_elsewhere():
            expired = f"The sign-in's link has expired. Run `{self._settings.login_command}`."
            raise AuthError(await self._attempts.failure_since(self._started_at) or expired)

    async def _wait_until_gone(self, find_attempt: Callable[[], Awaitable[object]]) -> None:
        """It never returns in the middle of a redemption, which must not be cut short."""
        while True:
            await trio.sleep(_WATCH_SECONDS)
            if not await find_attempt() and self._state.is_waiting:
                return

    async def _stored_stamp(self) -> float | None:
        entry = (await self._keeper.store.entries()).get(self._keeper.account.key)
        return entry.grant.tokens.obtained_at if entry else None

    async def _take_tokens_from_elsewhere(self) -> bool:
        if await self._stored_stamp() == self._first_stamp:
            return False
        if not self._state.is_waiting:
            return False
        if await self._attempts.has_any_record():  # It was only a refresh: a sign-in would have cleared that.
            return False
        grant = await self._keeper.newest()
        if grant is not None:
            self._result.resolve(grant)
        return grant is not None

    # Redeeming, as a leader or a follower.

    async def _take_redirect(self, callback_path: str, request: HttpServerRequest) -> Reply:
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
        # The result ends the server, so it waits until the page has gone out.
        return page(200, "Signed in", detail, functools.partial(self._result.resolve, grant))

    async def _take_paste(self, address: str) -> str | None:
        try:
            self._result.resolve(await self._redeem(address))
        except (code_grant.UnknownRedirect, code_grant.OfflineAccessRefused) as error:
            return str(error)
        return None

    async def _redeem(self, redirect: str) -> Grant:
        """Trade the code in that address for tokens. A reloaded tab gets the same tokens, since a code works once."""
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
        """Save the tokens, or tell the waiting processes why there are none."""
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
