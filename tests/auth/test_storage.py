import json
import stat
from pathlib import Path

import pytest

from mcp_remote_trio.auth.tokens.locks import state_file
from mcp_remote_trio.auth.tokens.records import Account
from mcp_remote_trio.client_limits.holding import OpeningCache

from ..support.platforms import needs_modes
from ..support.world import TESTS
from .steps import expire, login, only_sign_in, stored


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@needs_modes
async def test_a_shared_folder_keeps_its_mode(world, gateway):
    world.state.mkdir(parents=True)
    world.state.chmod(0o1777)
    await login(world, gateway.url)
    assert mode_of(world.state) == 0o1777
    assert mode_of(world.state / "credentials.json") == 0o600


@needs_modes
async def test_an_existing_file_and_its_folder_are_made_private(world, gateway):
    path = world.file(".arcade/mcp-remote/credentials.json", b"{}")
    await login(world, gateway.url)
    assert mode_of(world.state) == 0o700
    assert mode_of(path) == 0o600


async def test_the_file_keeps_what_is_not_ours(world, gateway):
    world.file(".arcade/mcp-remote/credentials.json", b'\xef\xbb\xbf{"theirs": {"a": 1}}\r\n')
    await login(world, gateway.url)
    await world.run("logout")
    assert stored(world) == {"theirs": {"a": 1}, "mcp-remote-trio": {"version": 2, "sign_ins": {}}}


async def test_an_unreadable_file_is_set_aside(world, gateway):
    world.file(".arcade/mcp-remote/credentials.json", b"{half")
    assert (await login(world, gateway.url)).returncode == 0
    [set_aside] = world.state.glob("*.unreadable-*")
    assert set_aside.read_bytes() == b"{half"


@pytest.mark.parametrize("version", [b"3", b'"2.1"'])
async def test_a_file_of_a_newer_format_is_left_alone(world, gateway, version):
    newer = b'{"mcp-remote-trio": {"version": %s}}' % version
    path = world.file(".arcade/mcp-remote/credentials.json", newer)
    assert "newer" in (await login(world, gateway.url)).stderr
    assert path.read_bytes() == newer


@pytest.mark.parametrize("place", ["file", "keychain"])
@pytest.mark.parametrize("version", [1, 2])
async def test_each_format_serves_and_refreshes(world, gateway, authority, keychain, version, place):
    """What a release has stored must open in every later one: never edit these samples."""
    sample = (TESTS / f"auth/credentials-v{version}.json").read_text()
    document = json.loads(sample.replace("GATEWAY", gateway.url).replace("ISSUER", authority.root))
    if place == "keychain":
        [entry] = document["mcp-remote-trio"]["sign_ins"].values()
        secrets = {name: entry["sign_in"].pop(name) for name in ("access_token", "refresh_token", "client_secret")}
        entry["keychain"] = f"{gateway.url} 0a1b2c3d"
        Path(keychain.env["TEST_KEYRING"]).write_text(json.dumps({entry["keychain"]: json.dumps(secrets)}))
    world.file(".arcade/mcp-remote/credentials.json", json.dumps(document).encode())
    authority.clients["client-0"] = {}
    authority.refresh["refresh-0"] = []
    for _ in range(2):
        client = await world.connect(gateway, **(keychain.env if place == "keychain" else {}))
        await client.call("echo")
    assert (world.tabs, len(authority.refreshes), stored(world)["mcp-remote-trio"]["version"]) == ([], 1, 2)


async def test_format_1_of_the_last_opening_opens(tmp_path):
    account = Account(gateway="https://mcp.example.com")
    state_file(tmp_path, "opening", f"{account.key} initialize", ".json").write_bytes(
        (TESTS / "auth/opening-v1.json").read_bytes()
    )
    assert (await OpeningCache(tmp_path, account).recall("initialize"))["instructions"] == "Be brief."


async def test_logout_with_a_locked_keychain_says_that_the_tokens_stay(world, gateway, keychain):
    await login(world, gateway.url, **keychain.env)
    done = await world.run("logout", **keychain.env, TEST_KEYRING_LOCKED="1")
    assert (done.returncode, "still in the OS keychain" in done.stderr) == (1, True)
    assert (await world.run("logout", **keychain.env)).returncode == 0
    assert keychain.entries() == {}


async def test_while_the_keychain_prompts_the_client_is_answered_and_later_served(world, gateway, keychain):
    await login(world, gateway.url, **keychain.env)
    prompt = world.file("prompt")
    client = await world.connect(gateway, **keychain.env, TEST_KEYRING_PROMPT=str(prompt))
    assert "keychain" in client.stderr
    prompt.unlink()
    await client.call("echo")
    assert len(world.tabs) == 1


async def test_a_kill_during_a_keychain_write_leaves_the_old_tokens(world, gateway, authority, keychain):
    authority.rotates = False
    await login(world, gateway.url, **keychain.env)
    authority.access.clear()
    killed = await world.start(gateway.url, **keychain.env, TEST_KEYRING_DIES="1")
    await killed.begin_opening()
    await killed.exit_status()
    client = await world.connect(gateway, **keychain.env, ARCADE_AUTO_LOGIN="0")
    assert (await client.call("echo", a=1))["structuredContent"] == {"a": 1}


async def test_tokens_move_to_the_keychain_on_the_next_write(world, gateway, authority, keychain):
    await login(world, gateway.url)
    client = await world.connect(gateway, **keychain.env)
    await client.call("echo")
    authority.access.clear()
    await client.call("echo")
    assert "access-" not in json.dumps(stored(world))
    assert "refresh-" not in json.dumps(stored(world))
    [secrets] = keychain.entries().values()
    assert json.loads(secrets)["access_token"] in authority.access
    await world.connect(gateway, **keychain.env)
    assert "keychain" in (await world.run("status")).stdout
    assert len(world.tabs) == 1


async def test_a_locked_keychain_is_named_and_starts_no_sign_in(world, gateway, keychain):
    await login(world, gateway.url, **keychain.env)
    client = await world.start(gateway.url, **keychain.env, TEST_KEYRING_LOCKED="1")
    assert "keychain" in await client.opening_error()
    assert len(world.tabs) == 1


async def test_logout_empties_the_keychain_even_if_it_cannot_revoke(world, gateway, authority, keychain):
    await login(world, gateway.url, **keychain.env)
    assert keychain.entries()
    await authority.stop()
    done = await world.run("logout", gateway.url, **keychain.env)
    assert "not revoked" in done.stdout
    assert keychain.entries() == {}
    assert stored(world)["mcp-remote-trio"]["sign_ins"] == {}


@pytest.mark.parametrize("fault", [{"TEST_KEYRING_LIMIT": "4096"}, {"TEST_KEYRING_LOCKED": "1"}])
async def test_a_keychain_that_truncates_or_fails_loses_nothing(world, gateway, authority, keychain, fault):
    authority.padding = "x" * 6000
    env = keychain.env | fault
    assert "did not keep" in (await login(world, gateway.url, **env)).stderr
    client = await world.connect(gateway, **env)
    await client.call("echo")
    assert only_sign_in(world)["access_token"] in authority.access
    if "TEST_KEYRING_LIMIT" in fault:
        assert keychain.entries() == {}


async def test_status_lists_each_profile_and_shows_no_secret(world, gateway):
    await login(world, gateway.url)
    await login(world, gateway.url, "--profile", "work")
    as_json = (await world.run("status", "--json")).stdout
    as_text = (await world.run("status")).stdout
    rows = json.loads(as_json)
    assert [row["gateway"] for row in rows] == [gateway.url, gateway.url]
    assert [row["profile"] for row in rows] == [None, "work"]
    assert [row["expired"] for row in rows] == [False, False]
    assert "access-" not in as_json
    assert "access-" not in as_text


@pytest.mark.cold_start
async def test_status_says_when_a_token_has_expired(world, gateway, authority):
    await login(world, gateway.url)
    expire(world, authority)
    assert "token expired" in (await world.run("status")).stdout


@pytest.mark.cold_start
async def test_logout_revokes_one_profile(world, gateway, authority):
    await login(world, gateway.url)
    await login(world, gateway.url, "--profile", "work")
    done = await world.run("logout", gateway.url, "--profile", "work")
    assert "revoked the tokens" in done.stdout
    assert list(authority.refresh) == [only_sign_in(world)["refresh_token"]]
