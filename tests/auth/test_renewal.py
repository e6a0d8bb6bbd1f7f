"""Renewing a token: several refusals at once, a store that cannot be written, and a clock that jumps."""

import errno
import json
import time

import pytest
import trio
import trio.testing

from mcp_remote_trio.auth.tokens import store
from mcp_remote_trio.auth.tokens.authorizer import Probation
from mcp_remote_trio.errors import AuthError
from mcp_remote_trio.protocol.clients import ClientLimits

from ..support.client import eventually
from ..support.in_process import bridge_to
from .steps import login, only_sign_in, stored


@pytest.fixture
async def signed_in(world, gateway, authority):
    authority.resource_changes = {"scopes_supported": ["read"]}
    await login(world, gateway.url)


@pytest.fixture
def disk(monkeypatch):
    write = store.write_atomically

    class Disk:
        is_full = False

    def write_unless_full(*arguments):
        if Disk.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    monkeypatch.setattr(store, "write_atomically", write_unless_full)
    return Disk


@pytest.mark.parametrize("scope", ["read", "write"], ids=["granted already", "a step-up"])
async def test_a_401_does_not_get_the_error_of_another_calls_403(gateway, signed_in, scope):
    async with bridge_to(gateway) as host, trio.open_nursery() as nursery:
        authorizer = host.bridge.gateway.credentials.authorizer
        stale = (await authorizer.grant()).tokens.access_token

        async def forbidden():
            with pytest.raises(AuthError):
                await authorizer.recover(stale, "tools/call", {"error": "insufficient_scope", "scope": scope})

        nursery.start_soon(forbidden)
        await trio.to_thread.run_sync(time.sleep, 0)
        await authorizer.recover(stale, "tools/list", {"error": "invalid_token"})
        assert (await authorizer.grant()).tokens.access_token != stale


async def test_tokens_that_could_not_be_saved_are_saved_once_there_is_room(world, gateway, authority, signed_in, disk):
    async with bridge_to(gateway) as host:
        disk.is_full = True
        for _ in range(2):
            authority.access.clear()
            await host.open()
        assert only_sign_in(world)["refresh_token"] in authority.spent
        disk.is_full = False
        await eventually(lambda: only_sign_in(world)["refresh_token"] not in authority.spent)
    assert len(authority.refreshes) == len(authority.spent) == 2


async def test_another_bridge_does_not_spend_a_token_whose_successor_is_unsaved(gateway, authority, signed_in, disk):
    async with bridge_to(gateway) as first, bridge_to(gateway) as second:
        disk.is_full = True
        authority.access.clear()
        await first.open()
        refusals = len(gateway.seen)
        opening = second.begin("initialize", protocolVersion="2025-11-25")
        await eventually(lambda: any(e.json.get("method") == "initialize" for e in gateway.seen[refusals:]))
        await trio.testing.wait_all_tasks_blocked(0.02)
        disk.is_full = False
        await opening.get()
    assert len(authority.refreshes) == 1


async def test_a_clock_that_is_set_back_does_not_revive_a_spent_token(gateway, authority, signed_in, monkeypatch):
    async with bridge_to(gateway) as first, bridge_to(gateway) as second:
        await first.open()
        await second.open()
        real_time = time.time
        monkeypatch.setattr(time, "time", lambda: real_time() - 7200)
        for host in (first, second):
            authority.access.clear()
            await host.call("echo").get()
    spent = [exchange.form["refresh_token"] for exchange in authority.refreshes]
    assert len(spent) == len(set(spent)) == 2


async def test_a_step_up_does_not_lose_tokens_that_are_not_saved_yet(gateway, authority, signed_in, disk, monkeypatch):
    monkeypatch.setattr("mcp_remote_trio.protocol.clients.UNKNOWN_CLIENT", ClientLimits(call_seconds=5))
    async with bridge_to(gateway) as host:
        disk.is_full = True
        authority.access.clear()
        await host.open()
        authority.scope_needed = {"tools/call": "write"}
        await host.call("echo").settled.wait()
        disk.is_full = False
    async with bridge_to(gateway) as later:
        await later.open()
    spent = [exchange.form["refresh_token"] for exchange in authority.refreshes]
    assert len(spent) == len(set(spent))


async def test_a_401_that_speaks_of_a_session_renews_the_token(world, gateway, authority, signed_in):
    check_token = gateway.intercept

    async def refuse_in_other_words(exchange):
        token = exchange.headers.get("authorization", "").removeprefix("Bearer ")
        if exchange.json.get("method") == "tools/call" and token not in authority.access:
            await exchange.reply(401, {"error": "Your session has expired"})
        return exchange.finished or (
            exchange.method == "GET" and "well-known" in exchange.path and await check_token(exchange)
        )

    gateway.intercept = refuse_in_other_words
    client = await world.connect(gateway)
    await client.call("echo")
    authority.access.clear()
    assert (await client.call("echo", n=2))["structuredContent"] == {"n": 2}


async def test_a_token_that_still_works_does_not_wait_long_for_its_successor(world, gateway, authority, signed_in):
    document = stored(world)
    for entry in document["mcp-remote-trio"]["sign_ins"].values():
        entry["sign_in"] |= {"obtained_at": time.time() - 3545, "expires_at": time.time() + 55}
    (world.state / "credentials.json").write_text(json.dumps(document))
    asked, may_answer = [], trio.Event()

    async def hold(exchange):
        asked.append(exchange.path)
        await may_answer.wait()

    authority.on_head = hold
    client = await world.connect(gateway)
    await client.call("echo")
    assert asked == ["/token"]
    may_answer.set()
    await eventually(lambda: authority.spent and only_sign_in(world)["refresh_token"] not in authority.spent)


async def test_no_refresh_leaves_once_the_bridge_is_ending(gateway, authority, signed_in):
    async with bridge_to(gateway) as host:
        authority.token_failures = [(503, b"")] * 2
        authority.access.clear()
        host.begin("initialize", protocolVersion="2025-11-25")
        await eventually(lambda: not authority.token_failures)
    assert not authority.spent


@pytest.mark.parametrize("status", [404, 405])
async def test_a_missing_token_endpoint_does_not_erase_the_tokens(world, gateway, authority, signed_in, status):
    before = only_sign_in(world)
    authority.token_failures = [(status, {"error": "Not Found"})]
    authority.access.clear()
    client = await world.start(gateway.url, ARCADE_AUTO_LOGIN="0")
    assert "needs a sign-in" in await client.opening_error()
    assert only_sign_in(world) == before


def test_a_token_that_worked_and_is_then_refused_is_not_taken_for_a_new_one():
    probation = Probation()
    probation.note_refusal("resources/list")
    probation.begin("new")
    probation.note_acceptance("new", "tools/call")
    assert probation.covers("new")
    probation.note_refusal("tools/call")
    assert not probation.covers("new")
