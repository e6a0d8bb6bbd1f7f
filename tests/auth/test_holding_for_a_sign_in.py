"""How long each client's requests wait for a sign-in, on the virtual clock, and how the link reaches the person."""

import pytest
import trio.testing

from mcp_remote_trio.auth.sign_in.shared import SharedSignIn
from mcp_remote_trio.client_limits.holding import SIGN_IN_TOOL
from mcp_remote_trio.errors import AuthError
from mcp_remote_trio.protocol.messages import Notification

from ..support.client import eventually, text_of
from ..support.http import fetch, free_port
from ..support.in_process import Host, after_exactly, bridge_to, until


@pytest.mark.parametrize(
    ("client", "env", "opening", "listing", "call"),
    [
        ("unknown", {}, 8, 20, 50),
        ("opencode", {}, 27, 27, 57),
        ("opencode", {"no_browser": True}, 8, 20, 50),
        ("codex-mcp-client", {}, 8, 27, 297),
        ("codex-mcp-client", {"client_start_seconds": 200}, 8, 197, 297),
        ("claude-code", {}, 27, 0, 597),
        ("gemini-cli-mcp-client", {}, 117, 0, 597),
    ],
)
async def test_a_request_is_held_until_just_before_its_client_gives_up(
    world, gateway, mock_clock, monkeypatch, client, env, opening, listing, call
):
    monkeypatch.setenv("BROWSER", world.env["BROWSER"])

    async def held(seconds, method, **params):
        before = len(gateway.seen)
        reply = host.begin(method, **params)
        await until(lambda: len(gateway.seen) > before and list(world.state.glob("sign-in-*.json")))
        await trio.testing.wait_all_tasks_blocked(0.3)
        return await after_exactly(seconds, reply, mock_clock) if seconds else await reply.get()

    env = {"no_browser": False, "callback_port": free_port(), "login_seconds": 3600} | env
    async with bridge_to(gateway, **env) as host:
        await held(opening, "initialize", protocolVersion="2025-11-25", clientInfo={"name": client})
        await host.peer.notify(Notification("notifications/initialized"))
        assert (await held(listing, "tools/list"))["tools"][0]["name"] == SIGN_IN_TOOL
        assert "did not run" in text_of(await held(call, "tools/call", name="echo"))


@pytest.fixture
def calls_need_it(authority):
    authority.open_methods = {"initialize", "notifications/initialized", "server/discover", "tools/list"}


async def test_with_no_browser_a_handshake_client_shows_the_link_once(world, gateway, calls_need_it):
    client = await world.connect(gateway, "--no-browser")
    client.answer = lambda question: {"action": "accept"}
    calls = [await client.begin("tools/call", name="echo", arguments={}) for _ in range(3)]
    await eventually(lambda: client.questions)
    link = client.questions[0]["params"]
    assert link["mode"] == "url"
    await fetch(link["url"])
    for call in calls:
        assert "isError" not in (await client.reply_to(call))["result"]
    await eventually(lambda: client.notes("notifications/elicitation/complete"))
    assert client.notes("notifications/elicitation/complete") == [{"elicitationId": link["elicitationId"]}]
    assert (len(client.questions), world.tabs) == (1, [])


async def test_a_question_that_is_still_open_is_withdrawn_after_the_sign_in(world, gateway, calls_need_it):
    client = await world.connect(gateway, "--no-browser")
    client.answer = None
    call = await client.begin("tools/call", name="echo", arguments={})
    await eventually(lambda: client.questions)
    await fetch(client.questions[0]["params"]["url"])
    assert "isError" not in (await client.reply_to(call))["result"]
    await eventually(lambda: client.notes("notifications/cancelled"))


async def test_a_stateless_clients_tool_runs_only_once_it_has_come_back(world, gateway, calls_need_it):
    client = await world.connect(gateway, "--no-browser", era="stateless")
    round_one = (await client.reply_to(await client.begin("tools/call", name="echo", arguments={})))["result"]
    [(key, question)] = round_one["inputRequests"].items()
    await fetch(question["params"]["url"])
    await eventually(lambda: "Signed in" in client.stderr)
    await client.tools()
    assert gateway.calls("echo") == []
    retry = {"inputResponses": {key: {"action": "accept"}}, "requestState": round_one["requestState"]}
    assert "isError" not in await client.request("tools/call", name="echo", arguments={}, **retry)
    assert gateway.calls("echo") == [{}]


async def test_a_tab_that_leads_nowhere_is_followed_by_the_link(world, gateway, calls_need_it, mock_clock, monkeypatch):
    monkeypatch.setenv("BROWSER", world.env["BROWSER"])
    async with bridge_to(gateway, no_browser=False, callback_port=free_port()) as host:
        await host.open(capabilities={"elicitation": {"url": {}}})
        host.call("echo")
        await until(lambda: world.tabs)
        mock_clock.jump(14)
        await until(lambda: True)
        assert host.questions == []
        mock_clock.jump(2)
        await until(lambda: host.questions)
        assert [question.param("url") for question in host.questions] == world.tabs


async def test_declining_the_only_link_ends_that_call_and_shortens_the_others(
    world, gateway, calls_need_it, mock_clock, monkeypatch
):
    has_decided = trio.Event()

    async def decline(host, question):
        host.questions.append(question)
        await has_decided.wait()
        return {"action": "decline"}

    monkeypatch.setattr(Host, "ask", decline)
    async with bridge_to(gateway, callback_port=free_port()) as host:
        await host.open(capabilities={"elicitation": {"url": {}}}, clientInfo={"name": "claude-code"})
        first = host.call("echo")
        await until(lambda: host.questions)
        before = len(gateway.seen)
        second = host.call("echo")
        await until(lambda: len(gateway.seen) > before)
        await trio.testing.wait_all_tasks_blocked(0.3)
        has_decided.set()
        assert "did not run" in text_of(await first.get())
        assert "did not run" in text_of(await after_exactly(50, second, mock_clock))
    assert gateway.calls("echo") == []


async def test_a_question_that_a_stateless_client_drops_is_put_again(world, gateway, calls_need_it):
    client = await world.connect(gateway, "--no-browser", era="stateless")
    for _ in range(2):
        reply = await client.reply_to(await client.begin("tools/call", name="echo", arguments={}))
        assert reply["result"]["resultType"] == "input_required"


async def test_a_listing_that_failed_in_the_pause_does_not_use_up_the_next_ones_time(
    world, gateway, authority, mock_clock, monkeypatch
):
    async def finish(self, need):
        if not pauses:
            await trio.sleep_forever()
        raise pauses.pop()

    pauses, authority.open_methods = [AuthError("Denied.")], {"initialize", "notifications/initialized"}
    monkeypatch.setattr(SharedSignIn, "finish", finish)
    async with bridge_to(gateway) as host:
        await host.open()
        with pytest.raises(AuthError):
            await host.begin("tools/list").get()
        mock_clock.jump(60)
        reply = host.begin("tools/list")
        await trio.testing.wait_all_tasks_blocked(0.3)
        assert (await after_exactly(20, reply, mock_clock))["tools"][0]["name"] == SIGN_IN_TOOL


@pytest.fixture
def tool_asks(gateway, authority):
    """The gateway takes every request, and a tool's result asks for the sign-in."""

    def private(call):
        if "authorization" in gateway.seen[-1].headers:
            return {"content": []}
        challenge = f'Bearer resource_metadata="{gateway.root}/.well-known/oauth-protected-resource/mcp"'
        return {"content": [], "isError": True, "_meta": {"mcp/www_authenticate": [challenge]}}

    authority.open_methods = {"initialize", "notifications/initialized", "tools/list", "tools/call"}
    gateway.add_tool("private", private, raw=True)


async def test_a_challenge_in_a_tools_result_starts_a_sign_in(world, gateway, tool_asks):
    client = await world.connect(gateway)
    call = await client.begin("tools/call", name="private", arguments={})
    await world.approve()
    assert "Call the tool again" in text_of((await client.reply_to(call))["result"])
    assert len(gateway.calls("private")) == 1
    assert "isError" not in await client.call("private")


async def test_a_challenge_in_a_tools_result_names_the_command_if_no_tab_may_open(world, gateway, tool_asks):
    client = await world.connect(gateway, ARCADE_AUTO_LOGIN="0")
    assert "mcp-remote-trio login" in text_of(await client.call("private"))
