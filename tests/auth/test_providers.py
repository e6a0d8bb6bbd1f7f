"""Authorization servers as they really behave."""

import contextlib
import json
import socket
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import trio

from mcp_remote_trio.auth.sign_in.callback import DEFAULT_PORT

from ..support.client import eventually
from ..support.http import free_port, is_listening
from ..support.oauth import AuthorizationServer
from .steps import change_tokens, expire, login, only_sign_in, works

OPENID = {"scopes_supported": ["openid", "offline_access"]}


def asked(world, tab=-1):
    return dict(parse_qsl(urlsplit(world.tabs[tab]).query))


def answer_first(server, path, respond):
    """`respond` may return a status, body and headers to give in the server's place."""
    handle = server.handle

    async def intercept(exchange):
        reply = respond(exchange) if exchange.path == path else None
        await (exchange.reply(*reply) if reply else handle(exchange))

    server.handle = intercept


# The client's own authentication


@pytest.mark.parametrize(
    ("methods", "is_in_body"), [(["client_secret_basic", "client_secret_post"], True), (["client_secret_basic"], False)]
)
async def test_a_secret_goes_in_the_body_if_it_may_and_never_in_both(world, gateway, authority, methods, is_in_body):
    authority.metadata_changes = {"token_endpoint_auth_methods_supported": methods}
    authority.clients["mine"] = {"secret": "hush"}
    await login(world, gateway.url, "--client-id", "mine", MCP_REMOTE_CLIENT_SECRET="hush")
    [request] = authority.requests("/token")
    assert ("client_secret" in request.form, "authorization" in request.headers) == (is_in_body, not is_in_body)


async def test_a_secret_that_is_issued_with_none_is_used(world, gateway, authority):
    authority.clients["issued"] = {"secret": "hush"}
    answer = {"client_id": "issued", "client_secret": "hush", "token_endpoint_auth_method": "none"}
    answer_first(authority, "/register", lambda exchange: (201, answer))
    assert (await login(world, gateway.url)).returncode == 0


# Refreshing


@pytest.mark.parametrize(
    "refusal",
    [(200, {"error": "bad_refresh_token"}), (400, {"error": "invalid_request"}), (401,), (403, b"<html>Blocked")],
    ids=str,
)
async def test_any_lasting_refusal_of_a_refresh_leads_to_a_sign_in(world, gateway, authority, refusal):
    await login(world, gateway.url)
    expire(world, authority)
    answer_first(authority, "/token", lambda exchange: refusal if "refresh_token" in exchange.form else None)
    client = await world.start(gateway.url)
    opening = await client.begin_opening()
    await world.approve(1)
    assert (await (await client.open(opening=opening)).call("echo", a=1))["structuredContent"] == {"a": 1}


@pytest.mark.parametrize("page", [(200, b"<html>Join our Wi-Fi"), (403, b"<html>Blocked")], ids=str)
async def test_a_page_in_the_token_endpoints_place_does_not_cost_the_tokens(world, gateway, authority, page):
    await login(world, gateway.url)
    expire(world, authority)
    authority.token_failures = [page] * 9
    await (await world.start(gateway.url, ARCADE_AUTO_LOGIN="0")).opening_error()
    authority.token_failures = []
    assert await works(world, gateway)


async def test_a_refresh_repeats_the_granted_scope(world, gateway, authority):
    change_tokens(authority, lambda answer: answer | {"scope": "read"})
    await login(world, gateway.url, "--scope", "read write")
    expire(world, authority)
    assert await works(world, gateway)
    assert [request.form["scope"] for request in authority.refreshes] == ["read"]


async def test_a_refresh_goes_without_a_scope_where_that_is_refused(world, gateway, authority):
    await login(world, gateway.url, "--scope", "read")
    expire(world, authority)
    refusal = 400, {"error": "invalid_request", "error_description": "scope parameter not supported"}
    answer_first(authority, "/token", lambda exchange: refusal if "scope" in exchange.form else None)
    assert await works(world, gateway)


async def test_a_scope_that_was_asked_for_and_not_granted_gets_one_step_up(world, gateway, authority):
    def grant_only_read(answer):
        authority.access[answer["access_token"]] = ["read"]
        return answer | {"scope": "read"}

    change_tokens(authority, grant_only_read)
    await login(world, gateway.url, "--scope", "read write")
    authority.scope_needed = {"tools/call": "write"}
    client = await world.connect(gateway)
    call = await client.begin("tools/call", name="echo")
    await world.approve(1)
    assert "more access" in (await client.reply_to(call))["error"]["message"]
    await client.call_error("echo")
    assert len(world.tabs) == 2


# Getting a refresh token


@pytest.mark.parametrize(
    ("metadata", "options", "expected"),
    [
        (OPENID, ["--scope", "mcp"], {"scope": "mcp offline_access", "prompt": "consent"}),
        (OPENID, [], {"scope": "offline_access", "prompt": "consent"}),
        (OPENID, ["--authorize-param", "prompt=login"], {"scope": "offline_access", "prompt": "login"}),
        (OPENID | {"tenant_region_scope": "EU"}, ["--scope", "mcp"], {"scope": "mcp offline_access"}),
        ({"scopes_supported": ["offline_access"]}, [], {}),
        ({"authorization_endpoint": "{root}/o/oauth2/v2/auth"}, [], {"access_type": "offline", "prompt": "consent"}),
    ],
    ids=["OpenID", "OpenID, no scopes", "the user's prompt", "Entra", "default scopes", "Google"],
)
async def test_how_a_refresh_token_is_asked_for(world, gateway, authority, metadata, options, expected):
    authority.metadata_changes = json.loads(json.dumps(metadata).replace("{root}", authority.root))
    await (await world.start(gateway.url, *options)).begin_opening()
    await eventually(lambda: world.tabs)
    assert {key: value for key, value in asked(world).items() if key in ("scope", "prompt", "access_type")} == expected


@pytest.mark.parametrize("where", ["/authorize", "/token"])
async def test_a_server_that_refuses_offline_access_is_asked_without_in_the_same_tab(world, gateway, authority, where):
    def refuse(exchange):
        query = exchange.query or authority.codes[exchange.form["code"]]
        if "offline_access" not in query["scope"]:
            return None
        if where == "/token":
            return 400, {"error": "not_allowed", "error_description": "Offline tokens not allowed for the user"}
        back = urlencode({"error": "invalid_scope", "state": query["state"]})
        return 302, b"", {"Location": f"{query['redirect_uri']}?{back}"}

    authority.metadata_changes = OPENID
    answer_first(authority, where, refuse)
    assert (await login(world, gateway.url, "--scope", "mcp")).returncode == 0
    assert (only_sign_in(world)["scopes"], len(world.tabs)) == (["mcp"], 1)


async def test_every_command_says_when_there_is_no_refresh_token(world, gateway, authority):
    change_tokens(authority, lambda answer: {"access_token": answer["access_token"], "expires_in": 3600})
    assert "no refresh token" in (await login(world, gateway.url)).stderr
    assert "no refresh token" in (await world.run("status")).stdout
    assert "no refresh token" in (await world.run("doctor", gateway.url)).stdout


# Issuers and resources


@pytest.mark.parametrize("stated", ["{root}/v2.0", "{root}/{{tenantid}}/v2.0", "https://other.example"])
async def test_another_issuer_is_refused_with_the_option_that_accepts_it(world, gateway, authority, stated):
    stated = stated.format(root=authority.root)
    authority.metadata_changes, authority.redirect_changes = {"issuer": stated}, {"iss": stated}
    refused = await login(world, gateway.url)
    assert refused.stderr.rstrip().rpartition("--issuer ")[2].strip("'\"") == stated
    assert not world.tabs
    assert (await login(world, gateway.url, "--issuer", stated)).returncode == 0
    expire(world, authority)
    assert await works(world, gateway)


async def test_an_old_server_that_republishes_its_providers_metadata(world, gateway, authority):
    guard = gateway.intercept

    async def republish(exchange):
        if exchange.path == "/.well-known/oauth-authorization-server":
            await authority.handle(exchange)
        elif exchange.path.startswith("/.well-known"):
            await exchange.reply(404)
        return exchange.finished or await guard(exchange)

    gateway.intercept, authority.redirect_changes = republish, {"iss": authority.root}
    assert f"--issuer {authority.root}" in (await login(world, gateway.url)).stderr
    assert (await login(world, gateway.url, "--issuer", authority.root)).returncode == 0


async def test_the_issuer_is_looked_up_where_the_gateway_names_none(world, gateway, authority):
    authority.resource_changes = {"authorization_servers": []}
    assert "--issuer" in (await login(world, gateway.url)).stderr
    assert (await login(world, gateway.url, "--issuer", authority.root)).returncode == 0


async def test_a_server_with_no_metadata_is_reached_by_its_endpoints(world, gateway, authority):
    answer_first(authority, "/.well-known/oauth-authorization-server", lambda exchange: (404,))
    authority.clients["mine"] = {}
    assert "--token-endpoint" in (await login(world, gateway.url)).stderr
    endpoints = [
        "--authorization-endpoint",
        f"{authority.root}/authorize",
        "--token-endpoint",
        f"{authority.root}/token",
    ]
    assert (await login(world, gateway.url, "--client-id", "mine", *endpoints)).returncode == 0


@pytest.mark.parametrize("options", [["--resource", "api://1234"], ["--no-resource"]], ids=str)
async def test_a_resource_with_another_name_is_settled_by_an_option(world, gateway, authority, options):
    authority.resource_changes = {"resource": "api://1234"}
    assert "--resource api://1234" in (await login(world, gateway.url)).stderr
    assert (await login(world, gateway.url, *options)).returncode == 0


# Discovery and odd answers


async def test_discovery_goes_on_past_a_500_and_a_dead_server(world, gateway, authority):
    dead = f"http://127.0.0.1:{free_port()}"
    empty = await AuthorizationServer().start(world.nursery)
    authority.resource_changes = {"authorization_servers": [dead, f"{empty.root}/none", authority.root]}
    handle = authority.handle

    async def as_openid_only(exchange):
        if exchange.path == "/.well-known/oauth-authorization-server":
            return await exchange.reply(500)
        exchange.path = exchange.path.replace("openid-configuration", "oauth-authorization-server")
        return await handle(exchange)

    authority.handle = as_openid_only
    assert (await login(world, gateway.url)).returncode == 0


async def test_a_form_encoded_token_is_read(world, gateway, authority):
    change_tokens(authority, lambda answer: urlencode(answer).encode())
    await login(world, gateway.url)
    assert await works(world, gateway)


async def test_googles_name_for_the_verification_page_is_read(world, gateway, authority):
    authority.metadata_changes = {"device_authorization_endpoint": f"{authority.root}/device"}
    answer = {"device_code": "d", "user_code": "U", "verification_url": f"{authority.root}/go", "interval": 0.01}
    answer_first(authority, "/device", lambda exchange: (200, answer))
    assert f"{authority.root}/go" in (await world.run("login", gateway.url, "--grant", "device", "--no-browser")).stderr


async def test_behind_a_gate_headers_reach_the_gateways_origin_only_and_a_302_challenges(world, gateway, authority):
    guard = gateway.intercept
    challenge = f'Cloudflare-Access resource_metadata="{gateway.root}/.well-known/oauth-protected-resource/mcp"'

    async def gate(exchange):
        if exchange.headers.get("cf-access-client-id") != "id":
            await exchange.reply(403)
        elif exchange.path == "/mcp" and "authorization" not in exchange.headers:
            await exchange.reply(302, b"", {"Location": "https://gate.example/login", "WWW-Authenticate": challenge})
        return exchange.finished or await guard(exchange)

    gateway.intercept = gate
    client = await world.start(gateway.url, "--header", "CF-Access-Client-Id: id")
    opening = await client.begin_opening()
    await world.approve()
    await (await client.open(opening=opening)).call("echo")
    assert not any("cf-access-client-id" in exchange.headers for exchange in authority.seen)


# Redirects and registrations


@pytest.mark.parametrize("refusal", [(400, {"error": "invalid_redirect_uri"}), (403, b"<html>Forbidden")], ids=str)
async def test_a_server_that_takes_only_localhost_is_told_of_the_option(world, gateway, authority, refusal):
    answer_first(authority, "/register", lambda exchange: refusal if b"127.0.0.1" in exchange.body else None)
    assert "--redirect-uri http://localhost:" in (await login(world, gateway.url)).stderr
    redirect = f"http://localhost:{free_port()}/oauth/done"
    assert (await login(world, gateway.url, "--redirect-uri", redirect)).returncode == 0
    assert asked(world)["redirect_uri"] == redirect


@pytest.mark.parametrize("redirect", ["https://localhost/cb", "http://example.com/cb", "localhost:80"])
async def test_a_redirect_elsewhere_is_refused(world, gateway, redirect):
    assert (await world.run("login", gateway.url, "--redirect-uri", redirect)).returncode == 2


async def test_a_registered_clients_port_is_not_swapped_for_another(world, gateway):
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # If it is taken already, so much the better.
            held.enter_context(socket.create_server(("127.0.0.1", DEFAULT_PORT)))
        done = await world.run("login", gateway.url, "--client-id", "mine", ARCADE_OAUTH_CALLBACK_PORT="")
    assert f"Cannot listen on port {DEFAULT_PORT}" in done.stderr


async def test_a_registration_is_used_again(world, gateway, authority):
    for _ in range(3):
        assert (await login(world, gateway.url)).returncode == 0
    assert len(authority.clients) == 1


async def test_a_registration_that_fails_only_in_the_browser_is_replaced_at_the_next_try(world, gateway, authority):
    await login(world, gateway.url)
    [forgotten] = authority.clients
    page = 200, b"<html>Something went wrong"
    answer_first(authority, "/authorize", lambda exchange: page if exchange.query["client_id"] == forgotten else None)
    assert (await login(world, gateway.url, ARCADE_LOGIN_TIMEOUT_SECONDS="1")).returncode == 1
    assert (await login(world, gateway.url)).returncode == 0


async def test_a_known_client_serves_when_registration_is_capped(world, gateway, authority):
    await login(world, gateway.url, "--scope", "read")
    answer_first(authority, "/register", lambda exchange: (429,))
    assert (await login(world, gateway.url, "--scope", "read write")).returncode == 0


async def test_a_registration_goes_without_a_scope_that_is_refused(world, gateway, authority):
    refusal = 400, {"error": "invalid_client_metadata"}
    answer_first(authority, "/register", lambda exchange: refusal if "scope" in exchange.json else None)
    assert (await login(world, gateway.url, "--scope", "mcp")).returncode == 0
    assert asked(world)["scope"] == "mcp"


# Clients that do not wait


async def test_the_next_bridge_listens_for_a_probes_tab_before_it_is_asked_anything(world, gateway):
    probe = await world.start(gateway.url)
    await probe.begin_opening()
    await eventually(lambda: world.tabs)
    await probe.close()
    client = await world.start(gateway.url)
    await eventually(lambda: "To sign in" in client.stderr)
    await eventually(lambda: is_listening(int(world.env["ARCADE_OAUTH_CALLBACK_PORT"])))
    assert (await world.approve()).status_code == 200
    await (await client.open()).call("echo")
    assert len(world.tabs) == 1


async def test_a_tab_that_was_made_with_other_options_is_not_taken_over(world, gateway):
    probe = await world.start(gateway.url, "--scope", "wrong")
    await probe.begin_opening()
    await eventually(lambda: world.tabs)
    await probe.close()
    await (await world.start(gateway.url, "--scope", "right")).begin_opening()
    await eventually(lambda: len(world.tabs) == 2)
    assert asked(world)["scope"] == "right"


async def test_a_slow_sign_in_offers_what_the_gateway_last_offered_or_says_to_reconnect(world, gateway, authority):
    opening = {"protocolVersion": "2025-11-25", "capabilities": {"completions": {}}, "instructions": "Be brief."}
    gateway.methods["initialize"] = lambda call: opening
    await login(world, gateway.url)
    await world.connect(gateway)
    await eventually(lambda: list(world.state.glob("opening-*")))
    expire(world, authority)
    authority.refresh.clear()
    known, stranger = (
        await world.start(gateway.url),
        await world.start(gateway.url, "--profile", "new", ARCADE_OAUTH_CALLBACK_PORT=str(free_port())),
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(known.open)
        nursery.start_soon(stranger.open)
    assert known.server["instructions"].startswith("Be brief.")
    assert known.server["capabilities"] == {"completions": {}, "tools": {"listChanged": True}}
    assert "reconnect" in stranger.server["instructions"]
