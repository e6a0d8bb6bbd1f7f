"""`login`: discovery, registration, the callback and the paste."""

import contextlib
import re
import signal
import socket
import subprocess
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from ..support.client import eventually
from ..support.http import fetch
from ..support.oauth import AuthorizationServer
from ..support.terminal import Terminal, needs_terminal
from ..support.world import BRIDGE
from .steps import expire, login, only_sign_in


def query_of(link):
    return dict(parse_qsl(urlsplit(link).query))


@pytest.mark.cold_start
async def test_login_says_where_the_tokens_are_and_a_bridge_uses_them(world, gateway):
    done = await login(world, gateway.url)
    assert done.stdout == f"Signed in to {gateway.url}. The tokens are in {world.state / 'credentials.json'}.\n"
    assert "Signed in" in world.last_page.text
    client = await world.connect(gateway)
    await client.call("echo")
    assert len(world.tabs) == 1


async def test_login_registers_a_public_client(world, gateway, authority):
    await login(world, gateway.url)
    [client] = authority.clients.values()
    assert client["token_endpoint_auth_method"] == "none"
    assert client["application_type"] == "native"


async def test_the_link_has_the_resource_and_the_users_parameters_but_no_scope(world, gateway):
    await login(world, gateway.url, "--authorize-param", "audience=a b")
    asked = query_of(world.tabs[0])
    assert asked["resource"] == gateway.url
    assert asked["audience"] == "a b"
    assert "scope" not in asked


async def start_headless_login(world, gateway, *options, **env):
    log = world.home / "login.log"
    with log.open("wb") as output:
        command = [BRIDGE, "login", gateway.url, *options]
        process = await world.spawn(command, env, stdin=subprocess.PIPE, stdout=output, stderr=output)
    await eventually(lambda: "Waiting" in log.read_text())
    [link] = [line for line in log.read_text().splitlines() if line.startswith("http")]
    return process, log, link


@pytest.mark.parametrize(
    ("options", "env"), [(["--no-browser"], {}), ([], {"BROWSER": ""})], ids=["asked", "no display"]
)
async def test_the_redirect_can_be_pasted(world, gateway, authority, options, env):
    over_ssh = {"SSH_CONNECTION": "192.0.2.9 5000 192.0.2.1 2222", "USER": "ann"}
    process, log, link = await start_headless_login(world, gateway, *options, **over_ssh, **env)
    port = world.env["ARCADE_OAUTH_CALLBACK_PORT"]
    assert f"ssh -L {port}:127.0.0.1:{port} -N -p 2222 ann@192.0.2.1" in log.read_text()
    async with httpx.AsyncClient(trust_env=False) as browser:
        redirect = (await browser.get(link)).headers["location"]
    bad_pastes = ["hello", link, redirect[:-3]]
    good_paste = f'  "{redirect}"\r'
    for paste in [*bad_pastes, good_paste]:
        await process.stdin.send_all(paste.encode() + b"\n")
    assert await process.wait() == 0
    assert log.read_text().count("Paste again") == len(bad_pastes)
    assert world.tabs == []
    assert only_sign_in(world)["access_token"] in authority.access


async def test_the_ssh_command_does_without_a_user_name(world, gateway):
    """The bridge is given none. Unix then has its user database to ask, and Windows has nothing."""
    _, log, _ = await start_headless_login(world, gateway, "--no-browser", SSH_CONNECTION="192.0.2.9 1 192.0.2.1 22")
    assert re.search(r"ssh -L \S+ -N (\S+@)?192.0.2.1\n", log.read_text())


async def start_login_in_terminal(world, gateway):
    terminal = await Terminal().run(world, "login", gateway.url, "--no-browser")
    await eventually(lambda: b"Waiting" in terminal.screen and terminal.modes != terminal.first_modes)
    [link] = [line for line in terminal.screen.decode().splitlines() if line.startswith("http")]
    async with httpx.AsyncClient(trust_env=False) as browser:
        return terminal, (await browser.get(link)).headers["location"]


@needs_terminal
@pytest.mark.parametrize("length", [4200, 200_000])
async def test_a_long_paste_into_a_terminal_is_taken_whole(world, gateway, authority, length):
    terminal, redirect = await start_login_in_terminal(world, gateway)
    paste = redirect.replace("?", f"?padding={'x' * length}&")
    await terminal.type(f"{paste}\r")
    assert await terminal.process.wait() == 0
    assert only_sign_in(world)["access_token"] in authority.access
    assert terminal.modes == terminal.first_modes
    await eventually(lambda: paste.encode() in terminal.screen)


@needs_terminal
async def test_a_paste_can_be_corrected(world, gateway):
    terminal, redirect = await start_login_in_terminal(world, gateway)
    ctrl_u, backspace = "\x15", "\x7f"
    await terminal.type(f"{backspace}wrong{ctrl_u}{redirect[:-1]}!{backspace}{redirect[-1]}\r")
    assert await terminal.process.wait() == 0
    assert b"Paste again" not in terminal.screen


@needs_terminal
async def test_ctrl_c_at_the_paste_leaves_the_terminal_as_it_was(world, gateway):
    terminal, _ = await start_login_in_terminal(world, gateway)
    terminal.process.send_signal(signal.SIGINT)
    assert await terminal.process.wait() == 130
    assert terminal.modes == terminal.first_modes


async def test_strays_and_a_wrong_state_do_not_end_the_sign_in(world, gateway):
    process, _, link = await start_headless_login(world, gateway, "--no-browser")
    await process.stdin.aclose()
    callback = query_of(link)["redirect_uri"]
    with socket.create_connection(("127.0.0.1", urlsplit(callback).port)):
        assert (await fetch(callback.replace("callback", "favicon.ico"))).status_code == 404
        assert (await fetch(callback + "?error=access_denied&state=wrong")).status_code == 400
        assert (await fetch(link, headers={"Cookie": "a=" + "b" * 40_000})).status_code == 200
    assert await process.wait() == 0


async def test_a_denial_is_shown_as_text(world, gateway, authority):
    authority.redirect_changes = {"error": "access_denied", "error_description": "<script>x</script>\x1b[2J"}
    done = await login(world, gateway.url)
    assert done.returncode == 1
    assert "access_denied" in done.stderr
    assert "\x1b" not in done.stderr
    assert "&lt;script&gt;" in world.last_page.text


async def test_a_wrong_iss_ends_it_unread(world, gateway, authority):
    authority.redirect_changes = {"iss": "https://other.example", "error": "x", "error_description": "call us"}
    done = await login(world, gateway.url)
    assert done.returncode == 1
    assert "`iss`" in done.stderr
    assert "call us" not in done.stderr
    assert "call us" not in world.last_page.text
    assert authority.requests("/token") == []


async def test_a_chosen_port_that_is_busy_is_an_error(world, gateway):
    with socket.create_server(("127.0.0.1", int(world.env["ARCADE_OAUTH_CALLBACK_PORT"]))):
        done = await login(world, gateway.url)
    assert "ARCADE_OAUTH_CALLBACK_PORT" in done.stderr
    assert world.tabs == []


async def test_another_port_is_used_if_the_default_is_busy(world, gateway):
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # If somebody else has it, it is just as busy.
            held.enter_context(socket.create_server(("127.0.0.1", 9908)))
        done = await login(world, gateway.url, ARCADE_OAUTH_CALLBACK_PORT="")
    assert done.returncode == 0
    assert ":9908/" not in query_of(world.tabs[0])["redirect_uri"]


async def test_login_renews_a_forgotten_registration(world, gateway, authority):
    await login(world, gateway.url)
    authority.clients.clear()
    assert (await login(world, gateway.url)).returncode == 0


async def test_a_bridge_renews_a_forgotten_registration(world, gateway, authority):
    await login(world, gateway.url)
    authority.clients.clear()
    expire(world, authority)
    client = await world.start(gateway.url)
    opening = await client.begin_opening()
    assert (await world.approve(1)).status_code == 200
    await client.open(opening=opening)
    await client.call("echo")


async def test_a_server_without_registration_needs_a_client_id(world, gateway, authority):
    authority.metadata_changes = {"registration_endpoint": None}
    assert "--client-id" in (await login(world, gateway.url)).stderr


async def test_a_server_without_registration_takes_a_given_client(world, gateway, authority):
    authority.metadata_changes = {"registration_endpoint": None}
    authority.clients["mine"] = {"secret": "hush"}
    assert (await login(world, gateway.url, "--client-id", "mine", MCP_REMOTE_CLIENT_SECRET="hush")).returncode == 0
    expire(world, authority)
    await world.connect(gateway)
    assert len(authority.refreshes) == 1


@pytest.mark.parametrize("choice", ["advertised", "none", "given"])
async def test_the_resource_is_sent_as_advertised_or_as_told(world, gateway, authority, choice):
    options, expected = {
        "advertised": ([], gateway.root),
        "none": (["--no-resource"], None),
        "given": (["--resource", "api://x"], "api://x"),
    }[choice]
    authority.resource_changes = {"resource": gateway.root}
    await login(world, gateway.url, *options)
    expire(world, authority)
    await world.connect(gateway)
    redemption, refresh = authority.requests("/token")
    assert query_of(world.tabs[0]).get("resource") == expected
    assert redemption.form.get("resource") == expected
    assert refresh.form.get("resource") == expected


@pytest.mark.parametrize(("listed", "stated"), [("/", ""), ("", "/")])
async def test_issuers_may_differ_by_the_root_slash(world, gateway, authority, listed, stated):
    authority.resource_changes = {"authorization_servers": [authority.root + listed]}
    authority.metadata_changes = {"issuer": authority.root + stated}
    assert (await login(world, gateway.url)).returncode == 0
    assert only_sign_in(world)["issuer"] == authority.root + stated


async def test_issuers_may_not_differ_by_a_path(world, gateway, authority):
    authority.metadata_changes = {"issuer": authority.root + "/other"}
    assert (await login(world, gateway.url)).returncode != 0


@pytest.mark.parametrize("endpoint", ["file:///etc/passwd", "javascript:alert(1)", "http://plain.invalid/authorize"])
async def test_only_a_web_address_is_opened(world, gateway, authority, endpoint):
    authority.metadata_changes = {"authorization_endpoint": endpoint}
    assert "refused" in (await login(world, gateway.url)).stderr
    assert world.tabs == []


async def test_shell_characters_in_the_link_stay_text(world, gateway, authority):
    authority.metadata_changes = {"authorization_endpoint": authority.root + "/authorize?x=$(touch${IFS}hit);'`id`"}
    assert (await login(world, gateway.url)).returncode == 0
    assert len(world.tabs) == 1
    assert not list(world.home.glob("hit*"))


async def test_a_server_without_pkce_is_refused(world, gateway, authority):
    authority.metadata_changes = {"code_challenge_methods_supported": None}
    assert "PKCE" in (await login(world, gateway.url)).stderr


def posts_to(server):
    return [exchange for exchange in server.seen if exchange.method == "POST"]


async def test_secrets_do_not_follow_a_token_endpoint_that_moves(world, gateway, authority):
    other = await AuthorizationServer().start(world.nursery)
    await login(world, gateway.url)
    authority.access.clear()
    authority.metadata_changes = {"token_endpoint": other.root + "/token"}
    await world.connect(gateway)
    assert posts_to(other) == []


async def test_secrets_do_not_go_to_a_new_issuer(world, gateway, authority):
    other = await AuthorizationServer().start(world.nursery)
    await login(world, gateway.url)
    authority.access.clear()
    authority.resource_changes = {"authorization_servers": [other.root]}
    client = await world.start(gateway.url, ARCADE_AUTO_LOGIN="0")
    assert "needs a sign-in" in await client.opening_error()
    assert posts_to(other) == []


async def test_a_server_without_the_device_grant_gets_another_suggestion(world, gateway):
    done = await world.run("login", gateway.url, "--grant", "device")
    assert "--no-browser" in done.stderr


async def test_the_device_grant_shows_its_code_and_polls_until_approved(world, gateway, authority):
    authority.metadata_changes = {"device_authorization_endpoint": authority.root + "/device"}
    authority.device_answers = ["authorization_pending"] * 2
    done = await world.run("login", gateway.url, "--grant", "device", "--no-browser")
    assert done.returncode == 0
    assert "WXYZ" in done.stderr
    assert len(authority.requests("/token")) == 3


async def test_client_credentials_need_no_person_and_do_not_borrow_one(world, gateway, authority):
    await login(world, gateway.url)
    personal = only_sign_in(world)["access_token"]
    authority.clients["robot"] = {"secret": "hush"}
    options = "--grant", "client-credentials", "--client-id", "robot"
    client = await world.connect(gateway, *options, MCP_REMOTE_CLIENT_SECRET="hush", ARCADE_AUTO_LOGIN="0")
    await client.call("echo")
    assert gateway.seen[-1].headers["authorization"] != f"Bearer {personal}"
    authority.access.clear()
    await client.call("echo")
    assert len(world.tabs) == 1
