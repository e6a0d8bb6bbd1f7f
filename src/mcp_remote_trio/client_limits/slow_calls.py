"""Keeps a slow tool's result from being lost to the client's timeout.

While a call is silent, `Heartbeats` sends the client progress notifications, which restart many clients' timeouts.
For a client that would time out even so, `KeptCalls` answers in time that the tool is still running, and the model
collects the result with `mcp_remote_wait`. The tool runs once either way.
"""

import json
import math
import os
from collections.abc import Callable

import attrs
import trio

from ..common.open_files import OpenFiles
from ..common.shared_work import Promise
from ..common.tasks import Supervisor
from ..eras.input_rounds import finish_rounds
from ..files.output_schema import admits_anything
from ..protocol.clients import seconds_to_answer
from ..protocol.messages import (
    CALL_TOOL,
    CANCELLED,
    PROGRESS,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Notification,
    Peer,
    PeerProxy,
    Request,
    as_object,
    as_text,
    cancellation_in,
    id_of,
    text_block,
    tool_error,
    without,
)

WAIT_TOOL = "mcp_remote_wait"
WAIT_ENTRY: JsonObject = {
    "name": WAIT_TOOL,
    "description": "Wait for a call to one of this server's tools that is still running, and get its result.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    "annotations": {"readOnlyHint": True},
}
# A call gets a heartbeat after this long with no progress.
SILENT_SECONDS = 10
MAX_KEPT_CALLS = 32
# A call that nobody has waited on for so long is cancelled, or its result is dropped.
KEPT_SECONDS = 3600
# How much a heartbeat adds to the progress.
_SMALLEST_STEP = 0.001


class Heartbeats(PeerProxy):
    """Sends progress notifications for silent tool calls. One task serves all calls, so a quick call starts no task."""

    def __init__(self, inner: Peer, supervisor: Supervisor) -> None:
        super().__init__(inner)
        self._supervisor = supervisor
        self._running: set[_RisingProgress] = set()
        self._is_beating = False

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method != CALL_TOOL or request.progress_token is None or not request.client.has_model:
            return await self._inner.call(request, caller)
        self._running.add(progress := _RisingProgress(caller, request))
        self._is_beating = self._is_beating or self._supervisor.start_soon(self._beat)
        try:
            return await self._inner.call(request, progress)
        finally:
            self._running.remove(progress)

    async def _beat(self) -> None:
        """Send each call a heartbeat when one is due, until no call is running."""
        try:
            while self._running:
                await trio.sleep_until(min(progress.sent_at for progress in self._running) + SILENT_SECONDS)
                for progress in list(self._running):
                    if progress in self._running and progress.sent_at + SILENT_SECONDS <= trio.current_time():
                        await progress.beat()
        finally:
            self._is_beating = False


class _RisingProgress(CallerProxy):
    """Merges heartbeats with one call's real progress, and keeps the figure increasing, as MCP requires.

    A heartbeat adds so little that the gateway's next figure can nearly always be passed on unchanged.
    """

    def __init__(self, caller: Caller, request: Request) -> None:
        super().__init__(caller)
        self.sent_at = request.arrived_at
        self._latest: JsonObject = {"progressToken": request.progress_token, "progress": -_SMALLEST_STEP}
        self._has_beaten = False

    async def beat(self) -> None:
        """Repeat the latest progress, which `notify` then raises by the smallest step."""
        self._has_beaten = True
        await self.notify(Notification(PROGRESS, self._latest))

    async def notify(self, note: Notification) -> None:
        is_its_own = note.method == PROGRESS and note.param("progressToken") == self._latest["progressToken"]
        if is_its_own and type(figure := note.param("progress")) in (int, float):
            params, latest = note.params, self._latest["progress"]
            if self._has_beaten and figure <= latest:
                figure = max(round(latest + _SMALLEST_STEP, 6), math.nextafter(latest, math.inf))
                has_room = type(params.get("total")) in (int, float) and figure <= params["total"]
                params = (params if has_room else without(params, "total")) | {"progress": figure}
            self._latest = without(params, "message", "_meta") if note.files.held else params
            self.sent_at, note = trio.current_time(), attrs.evolve(note, params=params)
        await self._caller.notify(note)


class _KeptCall:
    """A tool call that runs in a task of its own, and so can outlive the request that started it.

    It is the `Caller` for the layers below. Progress goes to each request that is waiting for the call, and a
    question from the gateway goes to the latest of them.
    """

    def __init__(self, request: Request, caller: Caller) -> None:
        self.request = attrs.evolve(request, files=OpenFiles().share(request.files))
        # The id of the latest request that waited, by which the client may cancel the call.
        self.latest_id = request.id
        self.waiters: dict[Request, Caller] = {}
        self.has_waiter = trio.Event()
        self.outcome: Promise[Json] = Promise()
        self.scope = trio.CancelScope()
        self._client = caller

    async def ask(self, request: Request) -> Json:
        """Pass a question to the latest waiting request's client. If no request is waiting, wait for one."""
        request.on_forwarded()
        while not self.waiters:
            self.has_waiter = trio.Event() if self.has_waiter.is_set() else self.has_waiter
            await self.has_waiter.wait()
        return await next(reversed(self.waiters.values())).ask(request)

    async def notify(self, note: Notification) -> None:
        if note.method != PROGRESS:
            await self._client.notify(note)
            return
        for waiter, caller in list(self.waiters.items()):
            if waiter.progress_token is not None:
                await caller.notify(note.with_params(progressToken=waiter.progress_token))


class KeptCalls(PeerProxy):
    """Answers a tool call before the client would time out, and keeps the call running for `mcp_remote_wait`."""

    def __init__(self, inner: Peer, entry_of: Callable[[str], JsonObject], supervisor: Supervisor) -> None:
        """`entry_of` gives a tool's entry in the listing, by its name."""
        super().__init__(inner)
        self._entry_of = entry_of
        self._supervisor = supervisor
        self._kept: dict[str, _KeptCall] = {}

    async def call(self, request: Request, caller: Caller) -> Json:
        if not request.client.needs_wait_tool:
            return await self._inner.call(request, caller)
        for call in self._kept.values():
            if call.latest_id == request.id:  # A stateless client may use an id again.
                call.latest_id = None
        if request.method != CALL_TOOL or request.param("task") is not None:
            return await self._inner.call(request, caller)
        if request.param("name") != WAIT_TOOL:
            call = _KeptCall(request, caller)
            call_id = os.urandom(6).hex()
            self._supervisor.start_soon(self._run, call_id, call)
            return await self._wait(call_id, call, request, caller)
        call_id = as_text(as_object(request.param("arguments")).get("id")).strip()
        if call_id not in self._kept:
            running = f" These are waiting to be collected: {', '.join(self._kept)}." if self._kept else ""
            return tool_error(f"No call has that id: it was collected or cancelled, or the bridge restarted.{running}")
        return await self._wait(call_id, self._kept[call_id], request, caller)

    async def notify(self, note: Notification) -> None:
        """Cancel the kept call that a cancellation names, and forward any other notification.

        A cancellation arrives here if it crossed our "still running" answer on the way. It is not forwarded, since
        the transport sends its own.
        """
        if note.method != CANCELLED:
            await self._inner.notify(note)
            return
        for call in self._kept.values():
            if call.latest_id is not None and call.latest_id == id_of(note.params, "requestId"):
                call.request.cancellation.update(cancellation_in(note))
                call.scope.cancel()

    async def _wait(self, call_id: str, call: _KeptCall, request: Request, caller: Caller) -> Json:
        """Return the call's result, or a "still running" answer if the client is about to time out.

        If no more calls can be kept, go on waiting. Cancelling this wait cancels the call.
        """
        call.waiters[request], call.latest_id, call.scope.deadline = caller, request.id, math.inf
        call.has_waiter.set()
        # Answer a little later than a layer below, such as `Holding`, would: its answer says more than ours.
        limit = request.client.call_seconds
        deadline = request.arrived_at + (2 * seconds_to_answer(limit) + limit) / 3
        try:
            with trio.move_on_at(deadline):
                await call.outcome.settled.wait()
            if not call.outcome.settled.is_set() and (call_id in self._kept or self._make_room()):
                self._kept[call_id] = call
                call.scope.relative_deadline = KEPT_SECONDS
                return self._still_running_result(call_id, request)
            await call.outcome.settled.wait()
        except trio.Cancelled:
            call.request.cancellation.update(request.cancellation)
            call.scope.cancel()
            raise
        finally:
            del call.waiters[request]
        request.files.share(call.request.files)
        self._kept.pop(call_id, None)
        call.scope.cancel()
        return await call.outcome.get()

    def _make_room(self) -> bool:
        """Return True if another call can be kept, after dropping the oldest uncollected result if need be.

        A tool that is still running is never stopped to make room.
        """
        finished = [call_id for call_id, call in self._kept.items() if call.outcome.settled.is_set()]
        if len(self._kept) >= MAX_KEPT_CALLS and finished:
            self._kept.pop(finished[0]).scope.cancel()
        return len(self._kept) < MAX_KEPT_CALLS

    def _still_running_result(self, call_id: str, request: Request) -> JsonObject:
        """Return the result that tells the model to call `mcp_remote_wait`.

        Clients validate a result against the tool's output schema, unless it is an error. So for a tool with a strict
        schema, this result is marked as an error.
        """
        advice = f"The tool is still running. Do not call it again: call {WAIT_TOOL} with"
        text = f"{advice} {json.dumps({'id': call_id})} to get its result."
        schema = self._entry_of(as_text(request.param("name"))).get("outputSchema")
        if schema is None:
            return {"content": [text_block(text)]}
        if admits_anything(schema) and as_object(schema).get("type", "object") == "object":
            return {"content": [text_block(text)], "structuredContent": {"id": call_id, "still_running": text}}
        return tool_error(text)

    async def _run(self, call_id: str, call: _KeptCall) -> None:
        """Run the call, and keep its result until it is collected, cancelled or expired."""

        async def run_to_its_end() -> Json:
            result = await self._inner.call(call.request, call)
            # The client would send a next round to `mcp_remote_wait`, so once a call is kept we answer its rounds.
            return await finish_rounds(self._inner, call.request, call, result) if call_id in self._kept else result

        try:
            with call.scope, call.request.files:
                await call.outcome.settle_with(run_to_its_end)
                await trio.sleep_forever()  # The result's files stay open until it has been collected.
        finally:
            self._kept.pop(call_id, None)
