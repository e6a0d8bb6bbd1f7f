"""Against a real keyring, in an account made for the purpose. `.ci/run keyring` and `.ci/run windows` do that."""

import importlib
import json
import os

import pytest

from .steps import login, only_sign_in, stored

BACKEND = os.environ.get("DISPOSABLE_KEYRING", "")
SERVICE = "mcp-remote-trio"

pytestmark = [pytest.mark.skipif(not BACKEND, reason="needs a keyring that is not the user's"), pytest.mark.cold_start]


class RealKeyring:
    def __init__(self, world):
        module, _, name = BACKEND.rpartition(".")
        self._backend = getattr(importlib.import_module(module), name)()
        self._world = world
        # The bridge is left to find the backend, as it is for a user.
        del world.env["PYTHON_KEYRING_BACKEND"]
        world.env["ARCADE_USE_KEYCHAIN"] = "1"
        if bus := os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
            world.env["DBUS_SESSION_BUS_ADDRESS"] = bus

    @property
    def names(self):
        return [entry["keychain"] for entry in stored(self._world)[SERVICE]["sign_ins"].values()]

    def secrets(self, name):
        return json.loads(self._backend.get_password(SERVICE, name) or "null")


@pytest.fixture
async def keyring(world):
    return RealKeyring(world)


async def refresh(world, gateway, authority, **env):
    authority.access.clear()
    client = await world.connect(gateway, ARCADE_AUTO_LOGIN="0", **env)
    await client.call("echo")
    assert await client.close() == 0


def file_holds_a_token(world):
    return any(start in json.dumps(stored(world)) for start in ("access-", "refresh-"))


async def test_login_refresh_and_logout(world, gateway, authority, keyring):
    assert "in the OS keychain" in (await login(world, gateway.url)).stdout
    [first] = keyring.names
    assert keyring.secrets(first)["access_token"] in authority.access

    await refresh(world, gateway, authority)
    [second] = keyring.names
    assert keyring.secrets(second)["refresh_token"] in authority.refresh
    assert keyring.secrets(first) is None
    assert not file_holds_a_token(world)

    assert "revoked the tokens" in (await world.run("logout")).stdout
    assert (keyring.names, keyring.secrets(second)) == ([], None)


async def test_tokens_move_into_it_and_out_again(world, gateway, authority, keyring):
    await login(world, gateway.url, ARCADE_USE_KEYCHAIN="0")
    assert file_holds_a_token(world)

    await refresh(world, gateway, authority)
    [name] = keyring.names
    assert keyring.secrets(name)["refresh_token"] in authority.refresh
    assert not file_holds_a_token(world)

    await refresh(world, gateway, authority, ARCADE_USE_KEYCHAIN="0")
    assert only_sign_in(world)["refresh_token"] in authority.refresh
    assert keyring.secrets(name) is None
    assert len(world.tabs) == 1


async def test_signing_out_of_one_profile_leaves_the_other(world, gateway, authority, keyring):
    await login(world, gateway.url)
    await login(world, gateway.url, "--profile", "work")
    default, work = keyring.names
    await world.run("logout", gateway.url, "--profile", "work")
    assert keyring.secrets(work) is None
    assert keyring.secrets(default)["refresh_token"] in authority.refresh


async def test_a_long_token_is_kept_whole(world, gateway, authority, keyring):
    """Windows's keyring has no room for it, so there it may go into the file."""
    authority.padding = "x" * 6000
    await login(world, gateway.url)
    await (await world.connect(gateway, ARCADE_AUTO_LOGIN="0")).call("echo")
    assert authority.refreshes == []
