"""One account's grant, as this process holds it and as the store does.

A refresh token may be good for one use, and using it twice can end the whole grant. So:

1. It is spent only under the account's lock, after reading the store again.
2. The store holds the newest grant, unless this process has one that it could not save.
3. Until that one is saved, we keep the lock, so no other process can spend the old token.

No step compares times, so a clock that is set back changes nothing.
"""

import contextlib
import logging
from collections.abc import AsyncIterator

import trio

from ...common.retries import Backoff
from ...common.tasks import Supervisor
from ...errors import AuthError
from .records import Account, Grant
from .store import Store

log = logging.getLogger(__name__)

EXIT_GRACE_SECONDS = 2


class GrantKeeper:
    def __init__(self, store: Store, account: Account, supervisor: Supervisor) -> None:
        self.store = store
        self.account = account
        self.grant: Grant | None = None
        self.is_loaded = False
        self._supervisor = supervisor
        self._is_unsaved = False
        self._between_tasks = trio.Lock()
        self._between_processes = store.refresh_lock(account)

    async def load(self) -> None:
        """The first reading, which needs no lock."""
        stored = await self.store.load(self.account)
        if not self.is_loaded:
            self.adopt(stored)

    def adopt(self, stored: Grant | None) -> None:
        """Take a grant from the store, unless ours is newer."""
        if not self._is_unsaved:
            self.grant = stored
        self.is_loaded = True

    async def newest(self) -> Grant | None:
        return self.grant if self._is_unsaved else await self.store.load(self.account)

    @contextlib.asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """Inside, `grant` is the newest anywhere, and nobody else can spend it."""
        async with self._locked():
            self.adopt(await self.newest())
            yield

    async def keep_renewed(self, grant: Grant) -> None:
        """Call it inside `renewing`. The grant is used even if it cannot be saved yet."""
        is_retrying = self._is_unsaved
        self.grant = grant
        self._is_unsaved = True
        try:
            await self._save(grant)
        except AuthError as error:
            log.warning("The new tokens work, and will be saved as soon as they can be. %s", error)
        finally:
            if self._is_unsaved and not is_retrying:
                self._supervisor.start_soon(self._keep_trying_to_save)

    async def save_new(self, grant: Grant) -> None:
        """After a sign-in. Under the lock, a refresh of the old tokens cannot overwrite the new."""
        async with self._locked():
            await self._save(grant)

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        async with self._between_tasks:
            await self._between_processes.acquire()
            try:
                yield
            finally:
                if not self._is_unsaved:
                    self._between_processes.release()

    async def _save(self, grant: Grant) -> None:
        await self.store.save(self.account, grant)
        self._is_unsaved = False
        self.adopt(grant)

    async def _keep_trying_to_save(self) -> None:
        backoff = Backoff(first=0.25, cap=2)
        try:
            while self._is_unsaved:
                await trio.sleep(backoff.next())
                await self._try_to_save()
        except trio.Cancelled:
            with trio.move_on_after(EXIT_GRACE_SECONDS, shield=True):
                await self._try_to_save()
            raise

    async def _try_to_save(self) -> None:
        with contextlib.suppress(AuthError):
            async with self._locked():
                if self._is_unsaved and self.grant is not None:
                    await self._save(self.grant)
