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
    """Keeps the grant in memory in step with the store, by the rules above."""

    def __init__(self, store: Store, account: Account, supervisor: Supervisor) -> None:
        self.store = store
        self.account = account
        self.grant: Grant | None = None
        self.is_loaded = False
        self._supervisor = supervisor
        self._is_unsaved = False
        self._task_lock = trio.Lock()
        self._process_lock = store.refresh_lock(account)

    async def load(self) -> None:
        """Load the grant for the first time. This spends nothing, so it does not take the account's lock."""
        stored = await self.store.load(self.account)
        if not self.is_loaded:
            self.adopt(stored)

    def adopt(self, stored: Grant | None) -> None:
        """Use a grant from the store, unless this process has a newer one that is not saved yet."""
        if not self._is_unsaved:
            self.grant = stored
        self.is_loaded = True

    async def newest(self) -> Grant | None:
        """Return our unsaved grant if there is one, or else read the store."""
        return self.grant if self._is_unsaved else await self.store.load(self.account)

    @contextlib.asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """Take the account's lock and reload. In the block, `grant` is the newest, and nobody else can spend it."""
        async with self._locked():
            self.adopt(await self.newest())
            yield

    async def keep_renewed(self, grant: Grant) -> None:
        """Use and save a renewed grant. If saving fails, retry in the background. Call this inside `renewing`."""
        is_retrying = self._is_unsaved
        self.grant = grant
        self._is_unsaved = True
        try:
            await self._save(grant)
        except AuthError as error:
            log.warning("The new tokens work, and will be saved as soon as they can be. %s", error)
        finally:
            if self._is_unsaved and not is_retrying:
                self._supervisor.start_soon(self._retry_until_saved)

    async def save_new(self, grant: Grant) -> None:
        """Save the grant from a sign-in. The lock stops a refresh of the old tokens from overwriting the new ones."""
        async with self._locked():
            await self._save(grant)

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Lock out other tasks and processes. Other processes stay locked out afterwards while a grant is unsaved."""
        async with self._task_lock:
            await self._process_lock.acquire()
            try:
                yield
            finally:
                if not self._is_unsaved:
                    self._process_lock.release()

    async def _save(self, grant: Grant) -> None:
        await self.store.save(self.account, grant)
        self._is_unsaved = False
        self.adopt(grant)

    async def _retry_until_saved(self) -> None:
        """Retry saving until it succeeds, with one last try at exit."""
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
