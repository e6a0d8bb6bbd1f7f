"""What one era has and the other lacks, and what a layer between them can rely on."""

import itertools

import attrs
import pytest
import trio

from mcp_remote_trio import bridge
from mcp_remote_trio.client_limits.holding import Holding
from mcp_remote_trio.protocol.messages import PeerProxy, Request
from mcp_remote_trio.protocol.versions import result_type

from ..support.client import CAPABILITIES, eventually
from ..support.gateway import META, STATELESS, NeedsInput, Refuse
from ..support.in_process import bridge_to
from .intercepts import on_first

pytestmark = pytest.mark.tables_in_process

ERAS = ("handshake", "stateless")


@pytest.mark.parametrize(("rounds", "finishes"), [(32, True), (33, False)])
async def test_a_tool_has_32_rounds(world, rounds, finishes):
    gateway = await world.gateway("stateless")

    def slow(call):
        if len(gateway.calls("slow")) <= rounds:
            raise NeedsInput({"q": {"method": "roots/list"}})
        return {}

    gateway.add_tool("slow", slow)
    client = await world.connect(gateway)
    assert ("result" in await client.reply_to(await client.begin("tools/call", name="slow", arguments={}))) == finishes


@pytest.mark.parametrize("status", [403, 406, 415, 500])
@pytest.mark.parametrize("key", ["", "key"], ids=["no credential", "a fixed one"])
async def test_a_probe_that_is_turned_away_falls_back_to_the_handshake(world, status, key):
    gateway = await world.gateway()

    async def firewall(exchange):
        if exchange.json.get("method") == "server/discover":
            await exchange.reply(status)
        return exchange.finished

    gateway.intercept = firewall
    await (await world.connect(gateway, era="stateless", ARCADE_API_KEY=key)).call("echo")
    assert gateway.calls("echo") == [{}]


@pytest.mark.parametrize("status", [403, 406])
async def test_a_handshake_that_is_turned_away_falls_forward(world, status):
    gateway = await world.gateway("stateless")
    on_first(gateway, "initialize", lambda exchange: exchange.reply(status))
    await (await world.connect(gateway)).call("echo")
    assert gateway.calls("echo") == [{}]


async def cancel_subscription(gateway):
    [(send, meta)] = await eventually(lambda: gateway.listeners)
    params = {"requestId": meta["_meta"][META + "subscriptionId"]}
    await send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})


@pytest.mark.parametrize("transport", ["sse", "ws"])
async def test_a_stateless_client_hears_that_its_subscription_was_cancelled(world, transport):
    gateway = await world.gateway("stateless", transport)
    client = await world.connect(gateway, era="stateless")
    subscription = await client.begin("subscriptions/listen", notifications={"toolsListChanged": True})
    await cancel_subscription(gateway)
    assert await eventually(lambda: client.notes("notifications/cancelled")) == [{"requestId": subscription}]


@pytest.mark.parametrize("transport", ["sse", "ws"])
async def test_for_a_handshake_client_a_cancelled_subscription_is_made_again(world, transport):
    gateway = await world.gateway("stateless", transport)
    client = await world.connect(gateway)
    await cancel_subscription(gateway)
    await eventually(lambda: len(gateway.received("subscriptions/listen")) == 2)
    assert client.notes("notifications/cancelled") == []


async def test_a_call_that_needs_consent_is_made_again_when_the_gateway_says_that_it_has_it(world):
    gateway, consent = await world.gateway(), []
    link = {"mode": "url", "elicitationId": "e", "url": "https://consent.test", "message": "Allow?"}

    def mail(call):
        if not consent:
            raise Refuse(-32042, "Authorize", {"elicitations": [link]})
        return {}

    gateway.add_tool("mail", mail)
    client = await world.connect(gateway, era="stateless")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(client.call, "mail")
        await eventually(lambda: client.questions)
        await client.call("echo")
        consent.append(True)
        await gateway.broadcast("notifications/elicitation/complete", elicitationId="e")
    assert len(gateway.calls("mail")) == 2
    assert len(client.questions) == 1


async def test_a_handshake_client_is_told_when_a_link_has_served(world):
    gateway = await world.gateway("stateless")
    gateway.add_tool("mail", lambda call: call.ask("elicitation/create", {"mode": "url", "url": "https://a.test"}))
    client = await world.connect(gateway)
    await client.call("mail")
    asked = client.questions[0]["params"]["elicitationId"]
    assert client.notes("notifications/elicitation/complete") == [{"elicitationId": asked}]


@pytest.mark.parametrize(
    ("version", "types"),
    [
        ("2024-11-05", ["resource", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ],
)
async def test_a_block_newer_than_the_client_takes_a_form_that_it_knows(world, version, types):
    gateway = await world.gateway("stateless")
    blocks = [{"type": "audio", "mimeType": "audio/wav", "data": "QUJD"}, {"type": "resource_link", "uri": "x://a"}]
    gateway.add_tool("get", lambda call: {"content": blocks}, raw=True)
    result = await (await (await world.start(gateway.url)).open(version)).call("get")
    assert [block["type"] for block in result["content"]] == types
    assert "QUJD" in str(result["content"][0])
    assert "x://a" in str(result["content"][1])


@pytest.mark.parametrize(("era", "is_listed"), [("handshake", True), ("stateless", False)])
async def test_a_tool_that_requires_a_task_is_listed_only_where_it_can_run(world, era, is_listed):
    gateway = await world.gateway()
    capabilities = {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
    gateway.methods["initialize"] = lambda call: {"protocolVersion": "2025-11-25", "capabilities": capabilities}
    gateway.add_tool("long", None, execution={"taskSupport": "required"})
    assert ("long" in await (await world.connect(gateway, era=era)).tools()) == is_listed


class Middle(PeerProxy):
    """It stands just above the files layer."""

    def __init__(self, inner):
        super().__init__(inner)
        self.answers, self.result_types = [], []

    async def call(self, request, caller):
        if request.method == "tools/call" and not self.answers and "roots" in request.client_capabilities:
            self.answers.append(await caller.ask(Request("roots/list")))
        declaring = attrs.evolve(request, bridge_capabilities={"extensions": {"x/y": {}}})
        result = await self._inner.call(declaring, caller)
        if request.method == "tools/call":
            self.result_types.append(result_type(result))
        return result


@pytest.fixture(params=list(itertools.product(ERAS, ERAS)), ids="-".join)
async def after_a_call(request, world, monkeypatch):
    """The gateway, and the middle layer, after a call in which the gateway asks a question too."""
    client_era, router = request.param
    gateway, layers = await world.gateway(router), []
    gateway.add_tool("ask", lambda call: call.ask("elicitation/create", {"message": "Sure?"}))

    def with_middle(files, *others):
        layers.append(Middle(files))
        return Holding(layers[0], *others)

    monkeypatch.setattr(bridge, "Holding", with_middle)
    async with bridge_to(gateway) as host:
        params = {"name": "ask"}
        if client_era == "handshake":
            await host.open(capabilities=CAPABILITIES)
        else:
            params["_meta"] = {META + "protocolVersion": STATELESS, META + "clientCapabilities": CAPABILITIES}
        result = await host.begin("tools/call", **params).get()
        while result.get("resultType") == "input_required":
            answers = {key: {"asked": question["method"]} for key, question in result["inputRequests"].items()}
            retry = params | {"requestState": result["requestState"], "inputResponses": answers}
            result = await host.begin("tools/call", **retry).get()
    assert result["structuredContent"] == {"asked": "elicitation/create"}
    return gateway, layers[0]


async def test_a_middle_layer_can_ask_the_client(after_a_call):
    _, middle = after_a_call
    assert middle.answers == [{"asked": "roots/list"}]


async def test_a_middle_layer_can_declare_a_capability(after_a_call):
    gateway, _ = after_a_call
    if gateway.era == "handshake":
        declared = gateway.received("initialize")[-1]["params"]["capabilities"]
    else:
        declared = gateway.received("tools/call")[-1]["params"]["_meta"][META + "clientCapabilities"]
    assert declared == CAPABILITIES | {"extensions": {"x/y": {}}}


async def test_a_middle_layer_sees_each_result_type(after_a_call):
    gateway, middle = after_a_call
    assert middle.result_types == {"handshake": ["complete"], "stateless": ["input_required", "complete"]}[gateway.era]


async def test_a_probe_that_the_client_gave_up_does_not_replace_its_later_session(world):
    gateway, released = await world.gateway(), trio.Event()

    async def hold_the_probe(exchange):
        if exchange.json.get("method") == "server/discover":
            await released.wait()

    gateway.intercept = hold_the_probe
    client = await world.start(gateway.url, era="stateless")
    probe = await client.begin_opening()
    await eventually(lambda: gateway.seen)
    client.era = "handshake"
    await client.open("2025-03-26")
    released.set()
    await client.reply_to(probe)
    await client.call("echo")
    assert len(gateway.received("initialize")) == 1
    assert gateway.seen[-1].headers["mcp-protocol-version"] == "2025-03-26"


async def test_a_shared_listing_outlives_the_files_of_the_call_that_began_it(world):
    gateway, released = await world.gateway("stateless"), trio.Event()
    gateway.add_tool("send", lambda call: {})
    gateway.page_size = 1

    async def hold_the_listing(exchange):
        if exchange.json.get("method") == "tools/list":
            await released.wait()

    gateway.intercept = hold_the_listing
    client = await world.connect(gateway, era="stateless")
    spooled_icon = {"src": "data:image/png;base64," + "ABCD" * 200_000}
    params = {
        "name": "send",
        "arguments": {"file_path": str(world.file("a.pdf"))},
        "_meta": {META + "clientInfo": {"name": "c", "version": "1", "icons": [spooled_icon]}},
    }
    first = await client.begin("tools/call", **params)
    await eventually(lambda: gateway.seen[-1].json.get("method") == "tools/list")
    second = await client.begin("tools/call", **params)
    await client.call("echo")
    await client.send(method="notifications/cancelled", params={"requestId": first})
    await client.call("echo")
    released.set()
    assert "result" in await client.reply_to(second)
