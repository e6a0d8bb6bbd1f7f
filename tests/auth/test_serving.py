"""Signing in and staying signed in while a client is connected, with real processes for the races."""

import itertools
import socket

import pytest
import trio

from ..support import chunked
from ..support.client import eventually
from ..support.gateway import Refuse
from ..support.http import fetch
from ..support.platforms import WINDOWS, needs_signals
from .steps import expire, login, only_sign_in

ERAS = ("handshake", "stateless")


async def open_and_call(client, opening=None):
    """`opening` is the id of an opening request that has been sent already."""
    await client.open(opening=opening)
    await client.call("echo")


@pytest.mark.parametrize(("client_era", "router", "transport"), list(itertools.product(ERAS, ERAS, ("json", "legacy"))))
async def test_the_first_request_signs_in(world, authority, client_era, router, transport):
    gateway = await world.gateway(router, transport)
    authority.protect(gateway)
    client = await world.start(gateway.url, era=client_era, MCP_REMOTE_LOG_LEVEL="debug")
    opening = await client.begin_opening()
    await world.approve()
    await open_and_call(client, opening)
    assert await client.close() == 0
    assert "access-" not in client.stderr
    assert "refresh-" not in client.stderr
    assert "code-" not in client.stderr


async def test_several_bridges_share_one_registration_and_one_tab(world, gateway, authority):
    clients = [await world.start(gateway.url) for _ in range(3)]
    openings = [await client.begin_opening() for client in clients]
    await eventually(lambda: all("To sign in" in client.stderr for client in clients))
    await world.approve()
    for client, opening in zip(clients, openings, strict=True):
        await open_and_call(client, opening)
    assert len(world.tabs) == 1
    assert len(authority.clients) == 1


async def test_one_denial_answers_for_every_bridge(world, gateway, authority):
    authority.redirect_changes = {"error": "access_denied"}
    clients = [await world.start(gateway.url) for _ in range(2)]
    openings = [await client.begin_opening() for client in clients]
    await eventually(lambda: all("To sign in" in client.stderr for client in clients))
    await world.approve()
    for client, opening in zip(clients, openings, strict=True):
        assert "access_denied" in (await client.reply_to(opening))["error"]["message"]
        assert "access_denied" in await client.opening_error()
    assert len(world.tabs) == 1


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def test_when_the_first_bridge_is_killed_the_next_gets_the_user_in(world, gateway):
    first = await world.start(gateway.url)
    second = await world.start(gateway.url)
    await first.begin_opening()
    await eventually(lambda: world.tabs)
    opening = await second.begin_opening()
    first.process.kill()
    await first.exit_status()
    await eventually(lambda: is_listening(int(world.env["ARCADE_OAUTH_CALLBACK_PORT"])))
    assert (await world.approve()).status_code == 200
    await open_and_call(second, opening)
    assert len(world.tabs) == 1


async def test_closing_stdin_during_a_sign_in_frees_the_port(world, gateway):
    client = await world.start(gateway.url)
    await client.begin_opening()
    await eventually(lambda: world.tabs)
    assert await client.close() == 0
    socket.create_server(("127.0.0.1", int(world.env["ARCADE_OAUTH_CALLBACK_PORT"]))).close()
    assert (await login(world, gateway.url)).returncode == 0


async def test_a_slow_person_outlasts_initialize_and_real_traffic_follows(world, gateway):
    client = await world.connect(gateway)
    assert client.server["serverInfo"]["name"] == "mcp-remote-trio"
    listing = await client.begin("tools/list")
    await fetch(world.tabs[0])
    assert [tool["name"] for tool in (await client.reply_to(listing))["result"]["tools"]] == [
        "echo",
        "mcp_remote_read_file",
    ]
    assert await client.request("prompts/list") == {"prompts": []}
    await client.call("echo")
    assert [m["method"] for m in gateway.messages[:3]] == ["initialize", "notifications/initialized", "tools/list"]
    assert client.notes("notifications/tools/list_changed")


async def test_parallel_401s_later_on_share_one_sign_in(world, gateway, authority):
    authority.open_methods = {"initialize", "notifications/initialized"}
    client = await world.connect(gateway)
    await eventually(lambda: any(exchange.method == "GET" for exchange in gateway.seen))
    await trio.sleep(0.3)
    assert world.tabs == []  # The notification stream's 401 opens nothing.
    calls = [await client.begin("tools/call", name="echo", arguments={}) for _ in range(3)]
    await world.approve()
    for call in calls:
        assert "result" in await client.reply_to(call)
    assert len(world.tabs) == 1
    assert len(gateway.calls("echo")) == 3


async def test_with_auto_login_off_the_error_gives_the_command(world, gateway):
    client = await world.start(gateway.url, "--profile", "my work", ARCADE_AUTO_LOGIN="0")
    quoted = '"my work"' if WINDOWS else "'my work'"
    assert f"`mcp-remote-trio login {gateway.url} --profile {quoted}`" in await client.opening_error()
    assert world.tabs == []


async def test_a_running_bridge_takes_up_a_login_to_its_own_profile_only(world, gateway):
    client = await world.start(gateway.url, "--profile", "my work", ARCADE_AUTO_LOGIN="0")
    await client.opening_error()
    await login(world, gateway.url)
    assert "needs a sign-in" in await client.opening_error()
    await login(world, gateway.url, "--profile", "my work")
    await open_and_call(client)


async def test_step_up_keeps_the_earlier_scopes(world, gateway, authority):
    authority.resource_changes = {"scopes_supported": ["read"]}
    authority.scope_needed = {"tools/call": "write"}
    await login(world, gateway.url)
    client = await world.connect(gateway)
    call = await client.begin("tools/call", name="echo", arguments={})
    await world.approve(1)
    assert "result" in await client.reply_to(call)
    assert only_sign_in(world)["scopes"] == ["read", "write"]


async def test_a_sign_in_that_a_network_fault_stopped_can_start_again_at_once(world, gateway, authority):
    await authority.stop()
    client = await world.start(gateway.url)
    assert "Could not connect" in await client.opening_error()
    await authority.start(world.nursery)
    opening = await client.begin_opening()
    await world.approve()
    await open_and_call(client, opening)


async def test_a_pending_sign_in_keeps_no_copy_of_the_client_secret(world, gateway, authority):
    authority.clients["mine"] = {"secret": "hush"}
    client = await world.start(gateway.url, "--client-id", "mine", MCP_REMOTE_CLIENT_SECRET="hush")
    opening = await client.begin_opening()
    await eventually(lambda: "To sign in" in client.stderr)
    [attempts_file] = world.state.glob("sign-in-*.json")
    assert "hush" not in attempts_file.read_text()
    await world.approve()
    await open_and_call(client, opening)


async def test_a_network_fault_is_never_an_auth_fault(world, gateway, authority):
    await login(world, gateway.url)
    client = await world.connect(gateway)
    await client.call("echo")
    await gateway.stop()
    await authority.stop()
    assert "Could not connect" in await client.call_error("echo")
    await gateway.start(world.nursery)
    await eventually(lambda: gateway.listeners)
    await client.call("echo")
    assert len(world.tabs) == 1


@pytest.mark.parametrize("known_expired", [True, False])
async def test_five_bridges_spend_a_rotating_token_once(world, gateway, authority, known_expired):
    await login(world, gateway.url)
    if known_expired:
        expire(world, authority)
    else:
        authority.access.clear()
    clients = [await world.start(gateway.url) for _ in range(5)]
    openings = [await client.begin_opening() for client in clients]
    for client, opening in zip(clients, openings, strict=True):
        await open_and_call(client, opening)
    assert len(authority.refreshes) == 1
    assert len(world.tabs) == 1


async def test_a_token_endpoint_outage_keeps_the_tokens(world, gateway, authority):
    await login(world, gateway.url)
    expire(world, authority)
    authority.token_failures = [(503, b""), (400, {"error": "temporarily_unavailable"})] * 2 + [(503, b"")]
    client = await world.start(gateway.url)
    assert "Try again later" in await client.opening_error()
    await open_and_call(client)
    assert len(world.tabs) == 1


async def test_an_outage_does_not_hide_that_a_tool_ran_before_its_own_401(world, gateway, authority):
    def send(call):
        raise Refuse(-32000, "The mail went, and then the calendar said 401.", status=401)

    gateway.add_tool("send", send)
    await login(world, gateway.url)
    client = await world.connect(gateway)
    authority.token_failures = [(503, b"")] * 4
    assert "The mail went" in await client.call_error("send")
    assert len(gateway.calls("send")) == 1


async def test_a_notice_at_exit_does_not_wait_for_a_client_that_has_stopped_reading(world, gateway, authority):
    gateway.add_tool("large", lambda call: "some words " * 15_000)
    await login(world, gateway.url)
    client = await world.connect(gateway, "--no-browser")
    authority.scope_needed = {"prompts/get": "prompts"}
    held = await client.begin("prompts/get", name="any")  # The client accepts its link, and so is owed a notice.
    await eventually(lambda: client.questions)
    await trio.sleep(0.3)
    await client.send(method="notifications/cancelled", params={"requestId": held})
    client.reading = False
    await client.request("ping")
    await client.begin("tools/call", name="large", arguments={})
    await eventually(lambda: gateway.calls("large"))
    await trio.sleep(0.5)
    await client.process.stdin.aclose()
    with trio.fail_after(20):
        await client.process.wait()


async def test_a_gateway_that_refuses_fresh_tokens_gets_back_off(world, gateway, authority):
    await login(world, gateway.url)
    client = await world.connect(gateway)
    await client.call("echo")
    authority.refuses_everything = True
    gateway.drop_connections()
    await trio.sleep(0.1)
    for _ in range(20):
        assert "just issued" in await client.call_error("echo")
    assert len(authority.refreshes) == 1
    assert len(world.tabs) == 1


async def test_a_refresh_without_a_new_refresh_token_keeps_the_old(world, gateway, authority):
    authority.rotates = False
    await login(world, gateway.url)
    kept = only_sign_in(world)["refresh_token"]
    client = await world.connect(gateway)
    for _ in range(2):
        await client.call("echo")
        authority.access.clear()
        await client.call("echo")
    assert len(authority.refreshes) == 2
    assert only_sign_in(world)["refresh_token"] == kept


@needs_signals
async def test_a_refresh_under_way_is_saved_despite_sigterm(world, gateway, authority):
    await login(world, gateway.url)
    expire(world, authority)
    client = await world.start(gateway.url)

    async def stop_the_bridge(exchange):
        client.process.terminate()
        await trio.sleep(0.2)

    authority.on_head = stop_the_bridge
    await client.begin_opening()
    assert await client.exit_status() == 0
    assert only_sign_in(world)["refresh_token"] not in authority.spent
    assert authority.spent


async def test_a_refused_ping_starts_no_sign_in(world, gateway, authority):
    authority.open_methods = {"initialize", "notifications/initialized", "GET"}
    client = await world.connect(gateway)
    assert await client.request("ping") == {}
    assert not list(world.state.glob("sign-in-*"))


async def test_an_open_ping_does_not_vouch_for_a_token(world, gateway, authority):
    await login(world, gateway.url)
    authority.open_methods = {"initialize", "notifications/initialized", "GET", "ping"}
    client = await world.connect(gateway)
    authority.refuses_everything = True
    for _ in range(3):
        assert "just issued" in await client.call_error("echo")
        await client.request("ping")
    assert len(authority.refreshes) == 1


async def test_one_time_out_answers_for_every_bridge(world, gateway):
    first = await world.start(gateway.url, ARCADE_LOGIN_TIMEOUT_SECONDS="5")
    second = await world.start(gateway.url)
    await first.begin_opening()
    await eventually(lambda: world.tabs)
    assert "Nobody finished" in await second.opening_error()
    assert len(world.tabs) == 1


async def test_when_the_grant_ends_between_a_download_and_its_chunks_only_the_chunks_are_sent_again(
    world, gateway, authority
):
    def notice(call):
        authority.access.clear()
        authority.refresh.clear()
        return chunked.NOTICE

    gateway.add_tool(chunked.DOWNLOAD, notice)
    gateway.add_tool(chunked.CHUNK, lambda call: chunked.chunk(call.arguments))
    await login(world, gateway.url)
    client = await world.connect(gateway)
    await client.call("echo")
    call = await client.begin("tools/call", name=chunked.DOWNLOAD, arguments={})
    await world.approve(1)
    await client.reply_to(call)
    assert world.saved() == {"film.mp4": chunked.CONTENT}
    assert len(gateway.calls(chunked.DOWNLOAD)) == 1


async def test_a_download_from_the_gateway_renews_its_token(world, gateway, authority):
    guard = gateway.intercept

    async def serve_file(exchange):
        if not await guard(exchange) and exchange.path == "/a.txt":
            await exchange.reply(200, b"content")
        return exchange.finished

    def export(call):
        authority.access.clear()
        return {"download_url": f"{gateway.root}/a.txt"}

    gateway.intercept = serve_file
    gateway.add_tool("export", export)
    await login(world, gateway.url)
    client = await world.connect(gateway)
    await client.call("export")
    assert world.saved() == {"a.txt": b"content"}
