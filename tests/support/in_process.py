"""The bridge's stack inside the test's own process, where Trio's virtual clock reaches it."""

import contextlib
import gc
import time
import tracemalloc

import attrs
import trio
import trio.testing

from mcp_remote_trio.auth.sign_in.person import PersonBehindClient
from mcp_remote_trio.bridge import open_bridge
from mcp_remote_trio.common.open_files import OpenFiles
from mcp_remote_trio.common.shared_work import Promise
from mcp_remote_trio.common.tasks import open_supervisor
from mcp_remote_trio.net.urls import Url
from mcp_remote_trio.protocol.messages import Notification, Request
from mcp_remote_trio.settings import Environment, Settings


@attrs.define
class Host:
    bridge: object
    supervisor: object
    notes: list = attrs.field(factory=list)
    progress: list = attrs.field(factory=list)
    questions: list = attrs.field(factory=list)

    @property
    def peer(self):
        return self.bridge.peer

    async def notify(self, note):
        self.notes.append(note.method)
        self.progress += [note.params] if note.method == "notifications/progress" else []

    def begin(self, method, **params):
        reply = Promise()
        self.supervisor.start_soon(reply.settle_with, self._call, method, params)
        return reply

    async def _call(self, method, params):
        with OpenFiles() as files:
            return await self.peer.call(Request(method, params, files=files), self)

    def call(self, tool, **arguments):
        return self.begin("tools/call", name=tool, arguments=arguments)

    async def ask(self, request):
        self.questions.append(request)
        return {"asked": request.method}

    async def open(self, **params):
        await self.begin("initialize", protocolVersion="2025-11-25", **params).get()
        await self.peer.notify(Notification("notifications/initialized"))


@contextlib.asynccontextmanager
async def bridge_to(gateway, **env):
    settings = Settings(
        gateway=Url.parse(gateway.url), env=Environment(**{"no_browser": True, "use_keychain": False} | env)
    )
    async with open_bridge(settings, PersonBehindClient(settings)) as bridge, open_supervisor() as supervisor:
        yield Host(bridge, supervisor)


async def until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up
        await trio.to_thread.run_sync(time.sleep, 0.005)
    await trio.testing.wait_all_tasks_blocked(0.1)


async def after_exactly(seconds, reply, clock):
    clock.jump(seconds - 0.5)
    await until(lambda: True)
    assert not reply.settled.is_set()
    clock.jump(1)
    await until(reply.settled.is_set)
    return await reply.get()


async def bytes_kept_by(work):
    tracemalloc.start()
    try:
        await work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
