"""The end of a sign-in: the address that comes back is redeemed, and the tokens are saved."""

import functools
from collections.abc import Awaitable, Callable

import trio

from ..errors import BridgeError
from ..net.server import Incoming, Reply
from ..shared_work import Promise
from ..tasks import despite_cancellation
from . import code_grant
from .attempts import Attempts
from .keeper import EXIT_GRACE_SECONDS, GrantKeeper
from .oauth import OAuth
from .pages import page
from .records import Grant


class Redemption:
    def __init__(self, oauth: OAuth, keeper: GrantKeeper, attempts: Attempts, result: Promise[Grant]) -> None:
        self._oauth = oauth
        self._keeper = keeper
        self._attempts = attempts
        self._result = result
        # Held while a code is redeemed and saved, so that a reloaded tab cannot spend it twice.
        self._lock = trio.Lock()
        self._grant: Grant | None = None
        self._has_failed = False

    @property
    def has_begun(self) -> bool:
        """If so, what changes in the store is our own doing, and the result will follow once the page is sent."""
        return self._lock.locked() or self._grant is not None or self._has_failed

    async def take_redirect(self, callback_path: str, request: Incoming) -> Reply:
        path = request.target.partition("?")[0]
        if request.method != "GET" or path != callback_path:
            return Reply(404)
        try:
            grant = await self._redeem(request.target)
        except code_grant.OfflineAccessRefused as refusal:
            return Reply(302, {"Location": refusal.plainer.invitation.link, "Referrer-Policy": "no-referrer"})
        except code_grant.UnknownRedirect as error:
            return page(400, "Still waiting for the sign-in", str(error))
        except BridgeError as error:
            return page(400, "Not signed in", str(error), functools.partial(self._result.reject, error))
        detail = f"You are signed in to {self._oauth.settings.gateway}. You can close this tab."
        # The result ends the server, so it waits until the page has gone out.
        return page(200, "Signed in", detail, functools.partial(self._result.resolve, grant))

    async def take_paste(self, address: str) -> str | None:
        try:
            self._result.resolve(await self._redeem(address))
        except (code_grant.UnknownRedirect, code_grant.OfflineAccessRefused) as error:
            return str(error)
        return None

    async def _redeem(self, redirect: str) -> Grant:
        async with self._lock:
            if self._grant is not None:
                return self._grant
            attempts = await self._attempts.unfinished()
            return await self.obtain_and_save(functools.partial(code_grant.finish, self._oauth, attempts, redirect))

    async def obtain_and_save(self, obtain: Callable[[], Awaitable[Grant]]) -> Grant:
        """Save the tokens, or tell the waiting processes why there are none."""
        try:
            grant = await obtain()
        except code_grant.UnknownRedirect:
            raise
        except code_grant.OfflineAccessRefused as refusal:
            await self._attempts.add(refusal.plainer)
            raise
        except BridgeError as error:
            self._has_failed = True
            await self._attempts.fail(str(error))
            raise

        async def save() -> None:
            await self._keeper.save_new(grant)
            self._grant = grant
            await self._attempts.clear()

        await despite_cancellation(save, EXIT_GRACE_SECONDS)
        return grant
