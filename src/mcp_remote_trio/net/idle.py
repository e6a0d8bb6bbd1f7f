"""The idle connections to one origin, and what they teach about how long its server keeps one.

A request that crosses the server's close cannot be told from one that ran. So a connection is used
again only while it is well short of an age that this server is known to allow. Few servers say what
that is. So the oldest idle connection is left open as a witness: while it lasts, younger ones are safe.
"""

import math
import re
import time

import attrs
import trio

from ..text import regex
from .connection import Connection

# With the margin below, this keeps clear of Gunicorn, which closes at 2 s.
_ASSUMED_SECONDS = 3
# For the round trip, and for a server that looks for idle connections only once a second.
_MARGIN_SECONDS = 1.25
_MARGIN_SHARE = 0.05
# After a burst of calls, only the witness and this many others stay for long.
_LONG_KEPT = 2
_BURST_SECONDS = 4
_MAX_IDLE = 128
# The wall clock goes on while a laptop sleeps, and Trio's does not.
_SLEEP_SECONDS = 2
_STATED_TIMEOUT = regex(r'\btimeout\s*=\s*"?(\d{1,6})', re.I)


@attrs.define(eq=False)
class _Idle:
    connection: Connection
    since: float = attrs.field(factory=trio.current_time)
    wall_since: float = attrs.field(factory=time.time)
    # Its age when it was last seen to be open.
    open_at: float = 0


class IdleConnections:
    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        # Oldest first.
        self._stack: list[_Idle] = []
        self._known_seconds: float = _ASSUMED_SECONDS
        self._stated_seconds = math.inf

    def __bool__(self) -> bool:
        return bool(self._stack)

    def add(self, connection: Connection) -> None:
        if len(self._stack) < _MAX_IDLE:
            self._stack.append(_Idle(connection))
        else:
            connection.close()

    def note_keep_alive(self, header: str) -> None:
        """It is believed once. A proxy may have passed it on, and close sooner itself."""
        stated = _STATED_TIMEOUT.search(header)
        if stated and int(stated[1]) != self._stated_seconds:
            self._known_seconds = self._stated_seconds = int(stated[1])

    def take(self) -> Connection | None:
        """The newest, if a request can safely go out on it."""
        while self._stack:
            newest = self._stack[-1]
            if not self._is_open(newest):
                self._close(newest)
                continue
            if not self._is_safe(newest):
                self.sweep()  # The witness may know better by now.
            if newest not in self._stack or not self._is_safe(newest):
                return None
            return self._stack.pop().connection
        return None

    def sweep(self) -> None:
        """Learn from each connection, and close those that are of no more use."""
        # Newest first, so that the witness has the last word.
        for idle in self._stack[::-1]:
            if not self._is_open(idle):
                self._close(idle)
        for idle in self._stack[1:-_LONG_KEPT]:
            if idle.open_at > _BURST_SECONDS:
                self._close(idle)
        for idle in self._stack[:]:
            if idle.open_at > self._max_seconds:
                self._close(idle)

    def close(self) -> None:
        while self._stack:
            self._stack.pop().connection.close()

    def _is_open(self, idle: _Idle) -> bool:
        age = trio.current_time() - idle.since
        # After a sleep it looks open whatever the server did, and the network may be another.
        if time.time() - idle.wall_since > age + _SLEEP_SECONDS:
            return False
        if not idle.connection.is_still_open:
            self._known_seconds = idle.open_at
            return False
        idle.open_at = age
        self._known_seconds = max(self._known_seconds, age)
        return True

    def _is_safe(self, idle: _Idle) -> bool:
        lifetime = min(self._known_seconds, self._stated_seconds)
        margin = min(_MARGIN_SECONDS + lifetime * _MARGIN_SHARE, lifetime / 2)
        return idle.open_at < min(lifetime - margin, self._max_seconds)

    def _close(self, idle: _Idle) -> None:
        self._stack.remove(idle)
        idle.connection.close()
