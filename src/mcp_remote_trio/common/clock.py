"""The clock that timeouts run on. Time in which the process was suspended must not count against a peer."""

import math
import time

import trio

# While a deadline is pending, the event loop wakes at least this often.
_TICK_SECONDS = 2
# A longer gap between two readings means that the process was not running.
_STOPPED_SECONDS = 2 * _TICK_SECONDS


class RunningClock(trio.abc.Clock):
    """A Trio clock that counts only the time in which this process was running.

    After a debugger, Ctrl-Z or a frozen container has stopped us for a minute, every deadline on an ordinary clock has
    passed, and each would blame a peer whose answer is waiting to be read.
    """

    def __init__(self) -> None:
        self._last_reading = time.perf_counter()
        self._skipped = 0.0
        self._is_ticking = True

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        reading = time.perf_counter()
        gap = reading - self._last_reading
        if gap > _STOPPED_SECONDS and self._is_ticking:
            self._skipped += gap - _TICK_SECONDS
        self._last_reading = reading
        self._is_ticking = True
        return reading - self._skipped

    def deadline_to_sleep_time(self, deadline: float) -> float:
        """Limit the event loop's sleep to one tick, so that `current_time` can tell a suspension from a long sleep."""
        remaining = deadline - self.current_time()
        if math.isinf(deadline):
            # Nothing can time out, so an idle bridge need not wake at all.
            self._is_ticking = False
            return remaining
        return min(remaining, _TICK_SECONDS)
