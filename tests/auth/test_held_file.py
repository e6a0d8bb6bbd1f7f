"""Another program has `credentials.json` open, as a virus scanner or a backup does."""

import contextlib
from pathlib import Path

import pytest
import trio

from mcp_remote_trio.auth.tokens.store import Store
from mcp_remote_trio.errors import AuthError
from mcp_remote_trio.settings import Environment

from ..support.client import eventually
from ..support.platforms import WINDOWS, windows_only
from .steps import login, only_sign_in

if WINDOWS:
    import _winapi

shuts_others_out = windows_only("an open file shuts other programs out")


@contextlib.contextmanager
def held_exclusively(path):
    share_nothing = 0
    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, share_nothing, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


@pytest.fixture
async def store(world, gateway):
    await login(world, gateway.url)
    return Store(Environment.read(world.env))


async def test_a_refused_read_is_not_taken_for_damage(world, store, monkeypatch):
    [entry] = (await store.entries()).values()
    before = store.path.read_bytes()

    def refuse(path):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(AuthError, match="Permission denied"):
        patch.setattr(Path, "read_bytes", refuse)
        await store.save(entry.account, entry.grant)
    assert store.path.read_bytes() == before
    assert list(world.state.glob("*unreadable*")) == []


@shuts_others_out
async def test_a_short_hold_is_waited_out(store):
    async def hold(task_status):
        with held_exclusively(store.path):
            task_status.started()
            await trio.sleep(0.2)

    async with trio.open_nursery() as nursery:
        await nursery.start(hold)
        assert len(await store.entries()) == 1


@shuts_others_out
async def test_logout_does_not_say_that_nobody_is_signed_in(world, store):
    with held_exclusively(store.path):
        done = await world.run("logout")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Another program may have it open" in done.stderr
    assert "Signed out" in (await world.run("logout")).stdout


@shuts_others_out
async def test_a_rotated_token_is_saved_once_the_file_is_free(world, gateway, authority, store):
    client = await world.connect(gateway)
    with store.path.open():  # It can still be read, but not replaced.
        authority.access.clear()
        await client.call("echo")
        await eventually(lambda: "will be saved" in client.stderr)

    def is_saved():
        with contextlib.suppress(PermissionError):  # It is being replaced.
            return only_sign_in(world)["refresh_token"] in authority.refresh

    await eventually(is_saved)
    assert len(authority.refreshes) == 1
