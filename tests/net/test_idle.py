"""Which idle connections are used again, in virtual time."""

import math
import random
import time

import pytest
import trio

from mcp_remote_trio.net.pool import GATEWAY_IDLE_SECONDS, SWEEP_SECONDS, IdleConnections

from ..support.in_process import bridge_to, until

ROUND_TRIP = 0.3


class FarConnection:
    """The server's timer starts half a round trip before ours, and its close takes as long to arrive."""

    def __init__(self):
        self.is_closed = False
        self.server_closes_at = math.inf

    @property
    def is_still_open(self):
        return trio.current_time() < self.server_closes_at + ROUND_TRIP / 2

    def close(self):
        self.is_closed = True


class FarServer:
    def __init__(self, nursery, keeps_for, header=""):
        self.idle = IdleConnections(GATEWAY_IDLE_SECONDS)
        self.keeps_for, self.header = keeps_for, header
        self.connections, self.lost = [], 0
        nursery.start_soon(self._sweep)

    async def _sweep(self):
        while True:
            await trio.sleep(SWEEP_SECONDS)
            self.idle.sweep()

    async def call_after(self, pause):
        """Returns whether the connection was warm."""
        await trio.sleep(pause)
        kept = self.idle.take()
        connection = kept or FarConnection()
        if not kept:
            self.connections.append(connection)
        await trio.sleep(ROUND_TRIP / 2)
        self.lost += trio.current_time() >= connection.server_closes_at
        connection.server_closes_at = trio.current_time() + self.keeps_for()
        await trio.sleep(ROUND_TRIP / 2)
        self.idle.note_keep_alive(self.header)
        self.idle.add(connection)
        return bool(kept)

    @property
    def open(self):
        return [connection for connection in self.connections if not connection.is_closed]


async def test_after_one_pause_a_silent_servers_patience_is_known(nursery, autojump_clock):
    server = FarServer(nursery, lambda: 75)
    warm = [await server.call_after(pause) for pause in (0, 7, 1, 30, 60, 5, 60, 60, 45)]
    assert warm == [False, False] + [True] * 7


async def test_a_stated_timeout_is_used_from_the_first_pause(nursery, autojump_clock):
    server = FarServer(nursery, lambda: 65, header="Timeout=65, max=1000")
    assert [await server.call_after(pause) for pause in (0, 55, 64)] == [False, True, False]


async def test_a_stated_timeout_gives_way_to_what_is_seen(nursery, autojump_clock):
    server = FarServer(nursery, lambda: 5, header="timeout=60")
    for pause in (0, 10, 0, 4.9, 4.8, 4.95):
        await server.call_after(pause)
    assert server.lost == 0


@pytest.mark.parametrize("lateness", [0, 1], ids=["on time", "up to a second late"])
@pytest.mark.parametrize("seconds", [2, 5, 15, 60, 75])
async def test_no_call_crosses_the_servers_close(nursery, autojump_clock, seconds, lateness):
    rng = random.Random(seconds)
    server = FarServer(nursery, lambda: seconds + rng.uniform(0, lateness))
    for _ in range(80):
        await server.call_after(rng.choice([seconds + rng.uniform(-1.5, 1), rng.uniform(0, 2 * seconds)]))
    assert server.lost == 0
    assert len(server.connections) < 80


async def test_no_connection_is_used_after_a_sleep(nursery, autojump_clock, monkeypatch):
    server = FarServer(nursery, lambda: 75, header="timeout=75")
    await server.call_after(0)
    waking = time.time() + 30
    monkeypatch.setattr(time, "time", lambda: waking)
    assert not await server.call_after(0)
    assert server.connections[0].is_closed


async def test_a_burst_leaves_three_connections_and_then_none(nursery, autojump_clock):
    server = FarServer(nursery, lambda: math.inf)
    async with trio.open_nursery() as burst:
        for _ in range(64):
            burst.start_soon(server.call_after, 0)
    await trio.sleep(5)
    assert len(server.open) == 3
    await trio.sleep(GATEWAY_IDLE_SECONDS)
    assert server.open == []


async def test_a_quiet_bridge_sends_nothing_and_its_calls_stay_on_warm_connections(world, mock_clock):
    gateway = await world.gateway("handshake", "json")
    async with bridge_to(gateway) as host:
        await host.open()
        await until(lambda: gateway.listeners)
        await host.call("echo").get()
        assert gateway.connections == 2  # The notification stream has its own.
        for pause in (10, 10, 60, 30):
            requests = len(gateway.seen)
            mock_clock.jump(pause)
            await until(lambda: True)
            assert len(gateway.seen) == requests
            await host.call("echo").get()
    assert gateway.connections == 3
