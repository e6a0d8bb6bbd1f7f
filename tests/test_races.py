"""A cancellation races a failure at every step of each kind of call.

The bridge runs in this process, on real sockets, behind its real stdio edge. A step is one turn of
the scheduler in which one of the request's tasks runs, so stepping through them all reaches every
point at which it can be cancelled.
"""

import base64
import collections
import functools
import gc
import json
import logging
import random
import re
import sys
import types
from pathlib import Path

import msgspec
import pytest
import trio

from mcp_remote_trio.blobs.codec import encode
from mcp_remote_trio.blobs.message_buffer import MessageBuffer
from mcp_remote_trio.common.tasks import open_supervisor
from mcp_remote_trio.net.pool import open_pool
from mcp_remote_trio.transports.stdio import StdioClient

from .support import chunked
from .support.client import CAPABILITIES, PATIENCE, eventually
from .support.gateway import META, STATELESS, Refuse
from .support.http import Server
from .support.in_process import bridge_to
from .support.schemas import BASE64_PARAM

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Large enough to be spooled.
PIECE = 210_000
CONTENT = b"%PDF-1.4\n" + random.Random(0).randbytes(3 * PIECE - 9)
KINDS = ["call", "question", "upload", "embedded", "url", "chunks", "pages", "kept", "late"]
# For the last two, whose tool or whose download outlasts it.
CLIENT_SECONDS = 0.03
# The client's era, the gateway's, and the transport.
SETUPS = [
    ("handshake", "handshake", "json"),
    ("handshake", "stateless", "sse"),
    ("handshake", "handshake", "legacy"),
    ("stateless", "handshake", "sse"),
    ("stateless", "stateless", "ws"),
]
FAULTS = [None, "error", "cut"]
# The tasks of a call that may outlive its request: across a stateless client's rounds, or to finish late.
LASTING = ("OpenCalls._run", "KeptCalls._run", "RunningDownloads._run")


@functools.cache
def b64(content):
    return base64.b64encode(content).decode()


class Scenario:
    """The gateway's tools. The fault strikes at the last thing that each kind of call needs."""

    def __init__(self, gateway, delay):
        self.gateway, self.fault, self.delay = gateway, None, delay
        self.file_host = Server(self._serve_file)
        notice = {"id": "i", "name": "a.pdf", "requires_chunked_download": True, "total_size_bytes": len(CONTENT)}
        tools = {
            "call": lambda call: self._strike({}),
            "question": self._question,
            "kept": self._slow,
            "upload": lambda call: self._strike({}),
            "embedded": lambda call: self._strike({"filename": "a.pdf", "content": b64(CONTENT)}),
            "export": lambda call: {"download_url": f"{self.file_host.root}/a.pdf"},
            chunked.DOWNLOAD: lambda call: notice | {"recommended_chunk_size": PIECE},
            chunked.CHUNK: self._chunk,
            chunked.PAGED: self._page,
        }
        for name, run in tools.items():
            gateway.add_tool(name, run, BASE64_PARAM if name == "upload" else None)

    async def _strike(self, payload, is_last=True):
        if is_last and self.fault == "error":
            raise Refuse(-32000, "It broke")
        if is_last and self.fault == "cut":
            self.fault = "error"
            self.gateway.drop_connections()
            await trio.sleep_forever()
        return payload

    async def _question(self, call):
        await call.ask("roots/list", {})
        return await self._strike({})

    async def _slow(self, call):
        await trio.sleep(1.5 * CLIENT_SECONDS)
        return await self._strike({})

    def _chunk(self, call):
        start = call.arguments["start_byte"]
        chunk = {"chunk_start_byte": start, "content": b64(CONTENT[start : start + PIECE])}
        return self._strike(chunk, is_last=start == 2 * PIECE)

    def _page(self, call):
        start = call.arguments.get("offset", 0)
        is_final = start == 2 * PIECE
        page = {"name": "a.pdf", "content": b64(CONTENT[start : start + PIECE])}
        return self._strike(page | {"is_final": is_final, "next_offset": start + PIECE}, is_last=is_final)

    async def _serve_file(self, exchange):
        await exchange.start(500 if self.fault == "error" else 200, {"Content-Length": str(len(CONTENT))})
        await exchange.write(CONTENT[:-1])
        await trio.sleep(self.delay)
        if self.fault != "cut":
            await exchange.write(CONTENT[-1:])
            await exchange.end()


class Edge(trio.abc.Instrument):
    """The client's side of stdio. It cancels the call when its tasks have taken `steps` steps."""

    def __init__(self, peer, supervisor, era):
        self.client = StdioClient(peer, self._receive, supervisor)
        self.supervisor, self.era, self.replies = supervisor, era, {}
        self.steps, self.is_due = None, trio.Event()
        self._ids = iter(range(1, 10**6))
        # The call's parameters until it is cancelled, and the id of its latest round.
        self._params = self._round = None
        self._lasting, self._is_idle = set(), trio.Event()

    def task_spawned(self, task):
        if task.name.endswith(LASTING):
            self._lasting.add(task)

    def task_exited(self, task):
        self._lasting.discard(task)
        if not self.is_busy:
            self._is_idle.set()
            self.is_due.set()

    def after_task_step(self, task):
        if self.steps is not None and self.owns(task):
            self.steps -= 1
            if self.steps <= 0:
                self.is_due.set()

    def owns(self, task):
        while task.parent_nursery is not None:
            if task.parent_nursery is self.supervisor._nursery or task.name.endswith(LASTING):
                return True
            task = task.parent_nursery.parent_task
        return False

    @property
    def is_busy(self):
        return bool(self._lasting or self.supervisor._nursery.child_tasks)

    async def _receive(self, message):
        assert encode(message).size < 10_000
        if message.get("result", {}).get("resultType") == "input_required":
            self.supervisor.start_soon(self._retry, message["result"])
        elif found := re.search(r'{"id": "\w+"}', str(message.get("result"))):
            self.supervisor.start_soon(self._collect, json.loads(found[0]))
        elif "method" not in message:
            self.replies.setdefault(message["id"], []).append(message)
        elif "id" in message:
            await self.send(id=message["id"], result={"roots": []})

    async def _retry(self, result):
        for _ in range(2):  # The result is on its way to us, and a cancellation may cross it.
            await trio.lowlevel.checkpoint()
        if self._params is not None:
            answers = {key: {"roots": []} for key in result["inputRequests"]}
            await self.begin("tools/call", **self._params, inputResponses=answers, requestState=result["requestState"])

    async def _collect(self, arguments):
        for _ in range(2):
            await trio.lowlevel.checkpoint()
        if self._params is not None:
            await self.begin("tools/call", name="mcp_remote_wait", arguments=arguments)

    async def send(self, **message):
        with MessageBuffer(2**20) as line:
            await line.add(json.dumps({"jsonrpc": "2.0"} | message).encode())
            await self.client.take_line(line)

    async def begin(self, method, **params):
        if self.era == "stateless":
            params["_meta"] = {META + "protocolVersion": STATELESS, META + "clientCapabilities": CAPABILITIES}
        self._round = next(self._ids)
        await self.send(id=self._round, method=method, params=params)

    async def open(self):
        if self.era == "stateless":
            await self.begin("server/discover")
        else:
            await self.begin("initialize", protocolVersion="2025-11-25", capabilities=CAPABILITIES)
            await self.send(method="notifications/initialized")
        await self.finish()

    async def finish(self):
        with trio.fail_after(PATIENCE):
            while self.is_busy:
                self._is_idle = trio.Event()
                await self._is_idle.wait()

    async def call_and_cancel(self, steps, params):
        """Returns its replies, and whether it was still running when it was cancelled."""
        self.steps, self._params = steps, params
        await self.begin("tools/call", **params)
        with trio.fail_after(PATIENCE):
            while self.is_busy and self.steps > 0:
                self.is_due = trio.Event()
                await self.is_due.wait()
        was_running, self._params, self.steps = self.is_busy, None, None
        await self.send(method="notifications/cancelled", params={"requestId": self._round})
        await self.finish()
        return self.replies.get(self._round, []), was_running


def descriptors():
    names = []
    for link in Path("/proc/self/fd").iterdir():
        if link.is_symlink():
            names.append(str(link.resolve()))
    return names


def bridge_tasks(task=None):
    task = task or trio.lowlevel.current_root_task()
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    return [task.name] * task.name.startswith("mcp_remote_trio") + [n for c in children for n in bridge_tasks(c)]


@pytest.fixture
def no_collector():
    """So that it closes nothing for us."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def quick_json(monkeypatch):
    """The gateway writes large results thousands of times, which would take `json` a fifth of the test's time."""
    quick = types.SimpleNamespace(loads=json.loads, dumps=lambda value: msgspec.json.encode(value).decode())
    monkeypatch.setattr("tests.support.gateway.json", quick)
    monkeypatch.setattr("tests.support.http.json", quick)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("client_era", "era", "transport"), SETUPS)
async def test_a_cancellation_at_any_step_leaves_nothing(
    world, kind, client_era, era, transport, monkeypatch, caplog, no_collector, quick_json
):
    monkeypatch.setattr("tempfile.tempdir", str(world.scratch))
    monkeypatch.setattr("mcp_remote_trio.bridge.GATEWAY_IDLE_SECONDS", 0.2)
    monkeypatch.setattr("mcp_remote_trio.bridge.open_pool", functools.partial(open_pool, idle_seconds=0.2))
    monkeypatch.setattr("mcp_remote_trio.common.retries.Backoff.next", lambda self: 0.01)
    gateway = await world.gateway(era, transport)
    scenario, rng = Scenario(gateway, 2 * CLIENT_SECONDS * (kind == "late")), random.Random(kind)
    await scenario.file_host.start(world.nursery)
    tool = {"url": "export", "late": "export", "chunks": chunked.DOWNLOAD, "pages": chunked.PAGED}.get(kind, kind)
    arguments = {"file_path": str(world.file("up.pdf", CONTENT))} if kind == "upload" else {}

    monkeypatch.setattr("mcp_remote_trio.files.calls._MIN_DOWNLOAD_SECONDS", 0)
    env = {"client_call_seconds": CLIENT_SECONDS if kind in ("kept", "late") else None}

    async with bridge_to(gateway, download_hosts=("127.0.0.1",), **env) as host, open_supervisor() as supervisor:
        edge = Edge(host.peer, supervisor, client_era)
        trio.lowlevel.add_instrument(edge)
        await edge.open()

        def is_listening():
            return gateway.listeners or client_era == era == "stateless"

        await eventually(lambda: is_listening() and not any("sweep_idle" in name for name in bridge_tasks()))
        idle_tasks, idle_descriptors = collections.Counter(bridge_tasks()), len(descriptors())

        steps, was_running = 0, True
        while was_running:
            steps += 1
            assert steps < 1000
            for scenario.fault in (None, rng.choice(FAULTS[1:])):
                gateway.messages.clear()
                gateway.seen.clear()
                has_fault = scenario.fault is not None
                mark = {"n": f"{steps} {has_fault}"}
                replies, is_cut_short = await edge.call_and_cancel(steps, {"name": tool, "arguments": arguments | mark})
                # An earlier cut may fail a call that has no fault of its own, before its last step.
                is_unfinished = is_cut_short or not (has_fault or "result" in replies[0])
                was_running = is_unfinished or (has_fault and was_running)
                assert len(replies) <= 1
                assert replies or is_cut_short
                first_calls = [sent for sent in gateway.calls(tool) if sent["n"] == mark["n"] and "offset" not in sent]
                assert len(first_calls) <= (2 if (kind, era) == ("question", "stateless") else 1)
                assert set(world.saved().values()) <= {CONTENT}
                assert not any(name.startswith(".") for name in world.saved())
                for path in world.downloads.glob("*"):
                    path.unlink()
        trio.lowlevel.remove_instrument(edge)

        assert steps > 3
        assert bool(scenario.file_host.seen) == (tool == "export")
        await eventually(lambda: is_listening() and collections.Counter(bridge_tasks()) <= idle_tasks)
        await eventually(lambda: not any(str(world.home.parent) in name for name in descriptors()))
        await eventually(lambda: len(descriptors()) <= idle_descriptors)
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []
