"""The HTTP/1.1 client: a pool that keeps a stack of idle connections for each origin.

There is no limit on open connections, so long streams cannot starve a ping or a token refresh. There is no read
timeout, since a tool may take as long as its client waits.

If the server closes an idle connection just as a request goes out on it, we cannot tell whether the request ran. So
a connection is reused only while its idle time is well short of what that server is known to allow. Few servers
state their keep-alive timeout, so the pool measures it. The oldest idle connection is left open as a *witness*: as
long as the server has not closed the witness, younger connections are safe.
"""

import contextlib
import functools
import math
import re
import time
from collections.abc import AsyncIterator

import attrs
import trio

from ..common.tasks import Supervisor, open_supervisor
from ..common.text import regex
from ..errors import BodyRefused, NetworkError
from .connection import ONE_WRITE_BYTES, Connection, HungUp, Meter, RequestBody, Write
from .dial import AddressCheck, Dialer
from .headers import Headers
from .response import HttpResponse
from .tls import ClientCertificate
from .urls import Origin, Url

# The keep-alive timeout assumed for a new origin. Less the margin below, it keeps clear of Gunicorn, which closes
# at 2 s.
_ASSUMED_TIMEOUT_SECONDS = 3
# Reuse stops this long before the timeout, plus a share of the timeout. The margin covers the round trip, and a
# server that looks for idle connections only once a second.
_MARGIN_SECONDS = 1.25
_MARGIN_SHARE = 0.05
# After a burst of calls, only the witness and this many other connections stay idle beyond `_BURST_SECONDS`.
_KEPT_AFTER_BURST = 2
_BURST_SECONDS = 4
_MAX_IDLE = 128
# The wall clock runs while a laptop sleeps, and Trio's does not. A gap this large between them means a sleep.
_SLEEP_SECONDS = 2
_STATED_TIMEOUT = regex(r'\btimeout\s*=\s*"?(\d{1,6})', re.I)

# The longest that a connection is left idle. A model calls a gateway every few seconds or minutes.
GATEWAY_IDLE_SECONDS = 120
IDLE_SECONDS = 4
SWEEP_SECONDS = 0.5
_DRAIN_SECONDS = 1
# Past this many origins, those with no idle connection are forgotten. Every download link may have its own host.
_MAX_ORIGINS = 64


@attrs.define(eq=False)
class _Idle:
    """An idle connection, and since when it has been idle by Trio's clock and by the wall clock."""

    connection: Connection
    since: float = attrs.field(factory=trio.current_time)
    wall_since: float = attrs.field(factory=time.time)
    # How long the connection had been idle when it was last seen to be open, in seconds.
    open_at: float = 0


class IdleConnections:
    """The idle connections to one origin, and an estimate of that server's keep-alive timeout."""

    def __init__(self, max_seconds: float) -> None:
        self._max_seconds = max_seconds
        # Oldest first.
        self._stack: list[_Idle] = []
        # The server's keep-alive timeout as far as we have seen it, and as its `Keep-Alive` header states it.
        self._known_seconds: float = _ASSUMED_TIMEOUT_SECONDS
        self._stated_seconds = math.inf

    def __bool__(self) -> bool:
        return bool(self._stack)

    def add(self, connection: Connection) -> None:
        if len(self._stack) < _MAX_IDLE:
            self._stack.append(_Idle(connection))
        else:
            connection.close()

    def note_keep_alive(self, header: str) -> None:
        """Record the timeout in a `Keep-Alive` header, such as "timeout=5, max=100".

        A repeat of the same value does not override what has been measured since. A proxy may have passed the
        header on, and close connections sooner itself.
        """
        stated = _STATED_TIMEOUT.search(header)
        if stated and int(stated[1]) != self._stated_seconds:
            self._known_seconds = self._stated_seconds = int(stated[1])

    def take(self) -> Connection | None:
        """Remove and return the newest connection, or return None if none is safe to reuse."""
        while self._stack:
            newest = self._stack[-1]
            if not self._is_open(newest):
                self._close(newest)
                continue
            if not self._is_safe(newest):
                self.sweep()  # The witness may have proved a longer timeout since the last sweep.
            if newest not in self._stack or not self._is_safe(newest):
                return None
            return self._stack.pop().connection
        return None

    def sweep(self) -> None:
        """Update the timeout estimate from each connection, and close those that are dead, surplus or too old."""
        # Newest first, so that the witness has the last word.
        for idle in self._stack[::-1]:
            if not self._is_open(idle):
                self._close(idle)
        for idle in self._stack[1:-_KEPT_AFTER_BURST]:
            if idle.open_at > _BURST_SECONDS:
                self._close(idle)
        for idle in self._stack[:]:
            if idle.open_at > self._max_seconds:
                self._close(idle)

    def close(self) -> None:
        while self._stack:
            self._stack.pop().connection.close()

    def _is_open(self, idle: _Idle) -> bool:
        """Return True if the connection is still open, and update the timeout estimate with what that shows."""
        age = trio.current_time() - idle.since
        # After a system sleep the socket looks open whatever the server did, and the network may have changed.
        if time.time() - idle.wall_since > age + _SLEEP_SECONDS:
            return False
        if not idle.connection.is_still_open:
            self._known_seconds = idle.open_at
            return False
        idle.open_at = age
        self._known_seconds = max(self._known_seconds, age)
        return True

    def _is_safe(self, idle: _Idle) -> bool:
        """Return True if the connection's idle time is short of the server's timeout by a safe margin."""
        lifetime = min(self._known_seconds, self._stated_seconds)
        margin = min(_MARGIN_SECONDS + lifetime * _MARGIN_SHARE, lifetime / 2)
        return idle.open_at < min(lifetime - margin, self._max_seconds)

    def _close(self, idle: _Idle) -> None:
        self._stack.remove(idle)
        idle.connection.close()


@attrs.frozen
class BytesBody:
    """A `RequestBody` that is held in memory."""

    inline: bytes

    @property
    def size(self) -> int:
        return len(self.inline)

    async def write_to(self, write: Write) -> None:
        await write(self.inline)


NO_BODY = BytesBody(b"")


class ConnectionPool:
    """Sends HTTP requests, and keeps their connections for reuse. Create one with `open_pool`."""

    def __init__(self, supervisor: Supervisor, dialer: Dialer, idle_seconds: float) -> None:
        self.dialer = dialer
        self.meter: Meter | None = None
        self._supervisor = supervisor
        # An origin's entry outlives its connections, because it holds the measured keep-alive timeout.
        self._idle: dict[Origin, IdleConnections] = {}
        self._idle_seconds = idle_seconds
        self._is_sweeping = False
        self._is_closed = False

    async def send(
        self, method: str, url: Url, headers: Headers, body: RequestBody = NO_BODY, *, is_harmless: bool = False
    ) -> HttpResponse:
        """Send a request and wait for the head of its response.

        If a reused connection turns out to be dead, retry on a new one, provided that the request cannot have
        arrived or `is_harmless` says that it is safe to repeat.
        """
        kept = self._idle_at(url.origin).take()
        if kept is not None:
            try:
                return await self._exchange(kept, method, url, headers, body)
            except HungUp:
                if not is_harmless:
                    raise
            except BodyRefused:
                # A hang-up in the middle of a large body is more likely a refusal than a dead connection.
                if body.size > ONE_WRITE_BYTES and not is_harmless:
                    raise
        return await self.send_on_new_connection(method, url, headers, body)

    async def send_on_new_connection(
        self, method: str, url: Url, headers: Headers, body: RequestBody = NO_BODY
    ) -> HttpResponse:
        fresh = Connection(await self.dialer.connect(url), url.authority)
        return await self._exchange(fresh, method, url, headers, body)

    def close(self) -> None:
        self._is_closed = True
        for idle in self._idle.values():
            idle.close()

    def _idle_at(self, origin: Origin) -> IdleConnections:
        if origin not in self._idle:
            if len(self._idle) >= _MAX_ORIGINS:
                self._idle = {other: idle for other, idle in self._idle.items() if idle}
            self._idle[origin] = IdleConnections(self._idle_seconds)
        return self._idle[origin]

    async def _exchange(
        self, connection: Connection, method: str, url: Url, headers: Headers, body: RequestBody
    ) -> HttpResponse:
        """Send the request on this connection, and return a response that releases the connection when closed."""
        try:
            head = await connection.request(method, url, headers, body, self.meter)
        except BaseException:
            connection.close()
            raise
        release = functools.partial(self._release, url.origin, connection)
        response = HttpResponse(url, head, connection, release, self.meter)
        if "keep-alive" in response.headers:
            self._idle_at(url.origin).note_keep_alive(response.headers["keep-alive"])
        return response

    def _release(self, origin: Origin, connection: Connection) -> None:
        """Take back the connection of a closed response: keep it, drain it in the background, or close it."""
        with contextlib.suppress(NetworkError):
            connection.take_buffered_body()
        if not connection.may_be_reused or self._is_closed:
            connection.close()
        elif connection.has_response_ended:
            self._keep(origin, connection)
        elif not self._supervisor.start_soon(self._drain, origin, connection):
            connection.close()

    async def _drain(self, origin: Origin, connection: Connection) -> None:
        """Wait briefly for the response to end, and keep the connection if it does.

        An event stream ends just after its last event, so this wait saves opening a new connection.
        """
        try:
            with trio.move_on_after(_DRAIN_SECONDS):
                await connection.read_body()
        finally:
            if connection.has_response_ended:
                self._keep(origin, connection)
            else:
                connection.close()

    def _keep(self, origin: Origin, connection: Connection) -> None:
        """Add the connection to the idle stack if it is reusable, and make sure that the sweeper is running."""
        if not connection.start_next_cycle():
            connection.close()
            return
        self._idle_at(origin).add(connection)
        if not self._is_sweeping:
            self._is_sweeping = True
            self._supervisor.start_soon(self._sweep_idle_connections)

    async def _sweep_idle_connections(self) -> None:
        while any(self._idle.values()):
            await trio.sleep(SWEEP_SECONDS)
            for idle in self._idle.values():
                idle.sweep()
        self._is_sweeping = False


@contextlib.asynccontextmanager
async def open_pool(
    check: AddressCheck | None = None, certificate: ClientCertificate | None = None, idle_seconds: float = IDLE_SECONDS
) -> AsyncIterator[ConnectionPool]:
    """Open a pool, and close its idle connections when the block ends.

    `check` restricts the addresses that may be dialed. `idle_seconds` is the longest that a connection is kept
    idle.
    """
    with contextlib.ExitStack() as last:
        async with open_supervisor() as supervisor:
            pool = ConnectionPool(supervisor, Dialer(check, certificate), idle_seconds)
            # Close the pool after the supervisor's tasks have ended, since one of them may still add a connection.
            last.callback(pool.close)
            yield pool
