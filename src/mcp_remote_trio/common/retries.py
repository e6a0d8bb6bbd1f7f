"""Retry helpers: `retry` for a bounded number of tries, and `Backoff` for a loop that decides itself when to end.

Neither decides whether a request is safe to repeat. For a tool call, `protocol.outcomes.may_resend` does.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import trio

from ..errors import BridgeError

T = TypeVar("T")

# The HTTP statuses after which a file's download or upload is worth retrying.
RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    delays: Iterable[float],
    is_retryable: Callable[[BridgeError], bool] = lambda error: error.is_transient,
) -> T:
    """Run `attempt`, and retry after each of the `delays` while its error is retryable. Raise the last error."""
    for delay in delays:
        try:
            return await attempt()
        except BridgeError as error:
            if not is_retryable(error):
                raise
        await trio.sleep(delay)
    return await attempt()


class Backoff:
    """Exponential backoff: delays in seconds that double up to a cap."""

    def __init__(self, first: float = 0.5, cap: float = 30.0) -> None:
        self._first = first
        self._cap = cap
        self._next = first

    def reset(self) -> None:
        self._next = self._first

    def next(self) -> float:
        delay = self._next
        self._next = min(delay * 2, self._cap)
        return delay

    async def pause(self, lasted: float) -> None:
        """Wait before reconnecting. If the last connection `lasted` longer than the cap, reset the delays first."""
        if lasted > self._cap:
            self.reset()
        await trio.sleep(self.next())
