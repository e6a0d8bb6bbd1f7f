"""File locks between processes. The OS releases a lock when its holder dies, so none is ever left stale."""

import contextlib
import hashlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from ...common.system import explain, make_private
from ...common.tasks import preload
from ...errors import AuthError

if TYPE_CHECKING:
    import filelock

# The default timeout for acquiring a lock.
PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.05


def state_file(folder: Path, purpose: str, key: str, suffix: str) -> Path:
    """Return the path `<purpose>-<hash of key><suffix>` in the folder. The key is hashed because it holds a URL."""
    digest = hashlib.sha256(key.encode()).hexdigest()[:16]
    return folder / f"{purpose}-{digest}{suffix}"


def folder_error(folder: Path, error: OSError) -> AuthError:
    """Return the error for a state folder that cannot be read or written, with advice."""
    advice = "Fix that, or set ARCADE_MCP_REMOTE_DIR."
    if sys.platform == "win32" and isinstance(error, PermissionError):
        advice = "Another program may have it open: close that and try again, or set ARCADE_MCP_REMOTE_DIR."
    return AuthError(f"Cannot use {folder}: {explain(error, advice)}")


class ProcessLock:
    """An exclusive lock between processes, named by a purpose such as "refresh" and an optional account key."""

    def __init__(self, folder: Path, purpose: str, key: str = "") -> None:
        self._folder = folder
        self._purpose = purpose
        self._path = state_file(folder, purpose, key, ".lock")
        self._held: filelock.BaseFileLock | None = None

    async def acquire(self, patience: float = PATIENCE_SECONDS) -> bool:
        """Acquire the lock, and return True if another holder made us wait. Raise after `patience` seconds.

        If this object holds the lock already, nothing changes, and one `release` still frees it.
        """
        await preload("filelock")
        had_to_wait = False
        with trio.move_on_after(patience):
            while self._held is None and not await trio.to_thread.run_sync(self._try_to_acquire):
                had_to_wait = True
                await trio.sleep(_POLL_SECONDS)
            return had_to_wait
        raise AuthError(
            f"Another bridge has held the {self._purpose} lock in {self._folder} for too long. "
            "Check that the disk has room, or stop that bridge."
        )

    def release(self) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None

    @contextlib.asynccontextmanager
    async def held(self, patience: float = PATIENCE_SECONDS) -> AsyncIterator[bool]:
        """Hold the lock for the block. The value is True if another holder made us wait."""
        had_to_wait = await self.acquire(patience)
        try:
            yield had_to_wait
        finally:
            self.release()

    def _try_to_acquire(self) -> bool:
        import filelock

        lock = filelock.FileLock(self._path, mode=0o600, thread_local=False)
        try:
            make_private(self._folder)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise folder_error(self._folder, error) from error
        self._held = lock
        return True
