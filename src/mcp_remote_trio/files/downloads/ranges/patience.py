"""How long a download waits for a server that is silent or out of reach."""

import math
from collections.abc import Awaitable
from typing import TypeVar

import trio

from ....errors import AddressRefused, BridgeError, FileError, NetworkError
from ....retries import RETRYABLE_STATUSES, Backoff

T = TypeVar("T")

STALL_SECONDS = 20
# A laptop that wakes needs some seconds to find its network.
RETRY_SECONDS = 20
# A connection that brings less is no sign that the trouble is over.
_PROGRESS_BYTES = 64 * 1024


class Stalled(FileError):
    is_transient = True


class Refused(FileError):
    """An answer that is not the file."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.is_transient = status in RETRYABLE_STATUSES


async def unless_stalled(step: Awaitable[T]) -> T:
    """Only the server's silence counts, not our own waiting for the disk."""
    with trio.move_on_after(STALL_SECONDS):
        return await step
    raise Stalled(f"The server sent nothing for {STALL_SECONDS} s.")


def is_cut(error: BridgeError) -> bool:
    return isinstance(error, NetworkError | Stalled) and not isinstance(error, AddressRefused)


class Patience:
    """For one connection's tries. It is renewed whenever one of them makes progress."""

    def __init__(self) -> None:
        self._backoff = Backoff(first=0.25, cap=4)
        self._position = -math.inf
        self._give_up_at = math.inf

    async def wait_or_raise(self, error: BridgeError, position: int) -> None:
        if not error.is_transient or isinstance(error, AddressRefused):
            raise error
        if position >= self._position + _PROGRESS_BYTES:
            self._position = position
            self._give_up_at = trio.current_time() + RETRY_SECONDS
            self._backoff.reset()
        elif trio.current_time() >= self._give_up_at:
            raise error
        else:
            await trio.sleep(self._backoff.next())
