"""Waiting out HTTP 429."""

import time

import trio

from ..errors import Throttled
from ..text import regex
from .refusals import Refusal

MAX_THROTTLED_SECONDS = 30
_MAX_TRIES = 6
_SECONDS = regex(r"[0-9]{1,9}(\.[0-9]+)?")


class Throttle:
    """One request's patience."""

    def __init__(self, may_wait: bool) -> None:
        self._may_wait = may_wait
        self._waited = 0.0
        self._tries = 0

    async def wait(self, refusal: Refusal) -> None:
        """Raises once the request has waited enough."""
        delay = _retry_after(refusal.headers.get("retry-after", ""), default=2**self._tries / 2)
        self._tries += 1
        self._waited += delay
        if not self._may_wait or self._waited > MAX_THROTTLED_SECONDS or self._tries > _MAX_TRIES:
            advice = f"Try again in {max(delay, 1):.0f} s."
            raise Throttled(f"{refusal.url.authority} is limiting requests ({refusal.summary}). {advice}", delay)
        await trio.sleep(delay)


def _retry_after(header: str, default: float) -> float:
    """It is a number of seconds, or a date."""
    if _SECONDS.fullmatch(header):
        return float(header)
    from email.utils import parsedate_to_datetime  # Rarely needed, and slow to import.

    try:
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return default
