"""An HTTP/1.1 client that keeps a stack of idle connections for each origin.

There is no limit on open connections, so long streams cannot starve a ping or a refresh, and no
limit on silence, since a tool may take as long as its client waits.

The idle connections to one origin, and what they teach about how long its server keeps one.

A request that crosses the server's close cannot be told from one that ran. So a connection is used
again only while it is well short of an age that this server is known to allow. Few servers say what
that is. So the oldest idle connection is left open as a witness: while it lasts, younger ones are safe.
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


# The longest that a connection is left idle. A model calls a gateway every few seconds or minutes.
GATEWAY_IDLE_SECONDS = 120
IDLE_SECONDS = 4
SWEEP_SECONDS = 0.5
_DRAIN_SECONDS = 1
# Links may each have a host of their own.
_MAX_ORIGINS = 64


@attrs.frozen
class BytesBody:
    inline: bytes

    @property
    def size(self) -> int:
        return len(self.inline)

    async def write_to(self, write: Write) -> None:
        await write(self.inline)


NO_BODY = BytesBody(b"")


class ConnectionPool:
    def __init__(self, supervisor: Supervisor, dialer: Dialer, idle_seconds: float) -> None:
        self.dialer = dialer
        self.meter: Meter | None = None
        self._supervisor = supervisor
        # An origin's entry outlives its connections, for what it has learned.
        self._idle: dict[Origin, IdleConnections] = {}
        self._idle_seconds = idle_seconds
        self._is_sweeping = False
        self._is_closed = False

    async def send(
        self, method: str, url: Url, headers: Headers, body: RequestBody = NO_BODY, *, is_harmless: bool = False
    ) -> HttpResponse:
        """Send a request and wait for the head of its response.

        If a kept connection turns out to be dead, the request goes out again on a new one, provided
        that it is harmless to repeat or cannot have arrived.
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
        with contextlib.suppress(NetworkError):
            connection.take_buffered_body()
        if not connection.may_be_reused or self._is_closed:
            connection.close()
        elif connection.has_response_ended:
            self._keep(origin, connection)
        elif not self._supervisor.start_soon(self._drain, origin, connection):
            connection.close()

    async def _drain(self, origin: Origin, connection: Connection) -> None:
        """An event stream ends just after its last event. Waiting for that saves a connection."""
        try:
            with trio.move_on_after(_DRAIN_SECONDS):
                await connection.read_body()
        finally:
            if connection.has_response_ended:
                self._keep(origin, connection)
            else:
                connection.close()

    def _keep(self, origin: Origin, connection: Connection) -> None:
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
    with contextlib.ExitStack() as last:
        async with open_supervisor() as supervisor:
            pool = ConnectionPool(supervisor, Dialer(check, certificate), idle_seconds)
            # After the supervisor's tasks have ended, since one of them may still add a connection.
            last.callback(pool.close)
            yield pool
