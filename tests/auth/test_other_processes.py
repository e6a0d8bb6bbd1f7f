"""A sign-in that another process has begun, ended or disturbed."""

import errno
import json
import socket
import subprocess
from pathlib import Path

import pytest
import trio

from mcp_remote_trio.auth.sign_in.attempts import Attempts
from mcp_remote_trio.auth.tokens.records import Account

from ..support.client import eventually, text_of
from ..support.http import free_port
from ..support.world import BRIDGE
from .steps import login


def attempts_file(world):
    [path] = world.state.glob("sign-in-*.json")
    return path


def backdate_attempts(world, field, seconds):
    record = json.loads(attempts_file(world).read_text())
    for attempt in record["attempts"]:
        attempt[field] -= seconds
    replacement = world.state / "replacement"
    replacement.write_text(json.dumps(record))
    replacement.replace(attempts_file(world))


async def begin_login(world, gateway):
    """Returns the process, and a function that gives its output so far."""
    log = world.scratch / f"login-{len(list(world.scratch.glob('login-*')))}"
    command = [BRIDGE, "login", gateway.url, "--no-browser"]
    with log.open("wb") as output:
        process = await world.spawn(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
    return process, log.read_text


async def login_with_its_link(world, gateway):
    process, output = await begin_login(world, gateway)
    await eventually(lambda: "/authorize" in output())
    return process


async def bridge_with_a_tab(world, gateway):
    tabs, bridge = len(world.tabs), await world.start(gateway.url)
    await bridge.begin_opening()
    await eventually(lambda: len(world.tabs) > tabs)
    return bridge


async def leave_a_tab_open(world, gateway):
    bridge = await bridge_with_a_tab(world, gateway)
    bridge.process.kill()
    await bridge.exit_status()


async def test_a_refused_paste_ends_the_leaders_sign_in_so_that_login_can_try_again(world, gateway):
    bridge = await bridge_with_a_tab(world, gateway)
    first = await login_with_its_link(world, gateway)
    [attempt] = json.loads(attempts_file(world).read_text())["attempts"]
    await first.stdin.send_all(f"{attempt['redirect_uri']}?code=expired&state={attempt['state']}\n".encode())
    await eventually(lambda: "gave no token" in bridge.stderr)
    assert (await login(world, gateway.url)).returncode == 0


@pytest.mark.parametrize("is_first", [True, False], ids=["a first sign-in", "a later one"])
async def test_logout_ends_every_bridges_sign_in_so_that_login_can_begin(world, gateway, authority, is_first):
    if not is_first:
        await login(world, gateway.url)
        authority.access.clear()
        authority.refresh.clear()
    leader = await bridge_with_a_tab(world, gateway)
    follower, tabs = await world.start(gateway.url), len(world.tabs)
    await follower.begin_opening()
    await eventually(lambda: "/authorize" in follower.stderr)
    await world.run("logout", gateway.url)
    for bridge in (leader, follower):
        await eventually(lambda bridge=bridge: "withdrawn" in bridge.stderr)
    assert len(world.tabs) == tabs
    assert (await login(world, gateway.url)).returncode == 0


async def test_a_moment_without_descriptors_does_not_hide_the_attempts(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.EMFILE, "Too many open files")

    attempts = Attempts(tmp_path, Account(gateway="https://gateway.example", profile=None, machine=None))
    await attempts.fail("Denied.")
    assert await attempts.has_any_record()
    monkeypatch.setattr(Path, "read_bytes", fail)
    assert await attempts.has_any_record()


@pytest.mark.parametrize("field", ["begun_at", "expires_at"], ids=["after two minutes", "once it has expired"])
async def test_a_tab_that_was_taken_over_is_followed_by_a_new_one(world, gateway, field):
    await leave_a_tab_open(world, gateway)
    second = await world.start(gateway.url)
    await second.begin_opening()
    await eventually(lambda: world.tabs[0] in second.stderr and gateway.seen[-1].json.get("method") == "initialize")
    await trio.sleep(1)
    assert len(world.tabs) == 1
    backdate_attempts(world, field, 3600)
    await eventually(lambda: len(world.tabs) == 2)
    assert (await world.approve(1)).status_code == 200


async def test_a_new_tab_is_opened_if_the_old_ones_port_is_taken(world, gateway):
    await leave_a_tab_open(world, gateway)
    with socket.create_server(("127.0.0.1", int(world.env["ARCADE_OAUTH_CALLBACK_PORT"]))):
        world.env["ARCADE_OAUTH_CALLBACK_PORT"] = str(free_port())
        await bridge_with_a_tab(world, gateway)
        assert (await world.approve(1)).status_code == 200


async def test_an_idle_bridge_opens_no_tab_for_a_login_that_was_given_up(world, gateway):
    await login(world, gateway.url)
    given_up = await login_with_its_link(world, gateway)
    client = await world.connect(gateway)
    await eventually(lambda: "/authorize" in client.stderr)
    backdate_attempts(world, "begun_at", 121)
    given_up.kill()
    await trio.sleep(2)
    assert len(world.tabs) == 1
    assert (await login(world, gateway.url)).returncode == 0


async def test_a_bridges_refresh_does_not_pass_for_the_end_of_a_login(world, gateway, authority):
    await login(world, gateway.url)
    client, is_looking, may_go_on = await world.connect(gateway), trio.Event(), trio.Event()

    async def hold_the_look_at_the_page(exchange):
        if exchange.path == "/authorize":
            is_looking.set()
            await may_go_on.wait()

    authority.on_head = hold_the_look_at_the_page
    process, output = await begin_login(world, gateway)
    await is_looking.wait()
    authority.access.clear()
    await client.call("echo")
    await trio.sleep(1)
    may_go_on.set()
    await eventually(lambda: "/authorize" in output() or process.returncode is not None)
    assert "Signed in" not in output()


async def test_a_step_up_is_made_even_after_following_one_for_other_scopes(world, gateway, authority):
    await login(world, gateway.url)
    leader, follower = await world.connect(gateway), await world.connect(gateway)
    authority.scope_needed = {"prompts/get": "prompts", "tools/call": "write"}
    await leader.begin("prompts/get", name="any")
    await eventually(lambda: len(world.tabs) == 2)
    call = await follower.begin("tools/call", name="echo", arguments={})
    await eventually(lambda: "/authorize" in follower.stderr)
    await world.approve(1)
    await eventually(lambda: len(world.tabs) == 3)
    await world.approve(2)
    assert "isError" not in (await follower.reply_to(call))["result"]


async def test_the_stand_in_tool_announces_the_real_ones_after_a_login_at_a_terminal(world, gateway):
    client = await world.start(gateway.url, ARCADE_LOGIN_TIMEOUT_SECONDS="10")
    await client.open()
    await eventually(lambda: "Nobody finished" in client.stderr)
    await login(world, gateway.url)
    assert "Signed in" in text_of(await client.call("mcp_remote_sign_in"))
    assert client.notes("notifications/tools/list_changed")
