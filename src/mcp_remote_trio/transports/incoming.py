"""The other side's requests. Each has a task and a cancel scope, and gets at most one answer."""

import logging
from collections.abc import Awaitable, Callable

import attrs
import trio

from ..errors import BridgeError, RpcError
from ..protocol.messages import (
    Json,
    JsonObject,
    MessageId,
    Notification,
    Request,
    cancellation_in,
    error_reply,
    id_of,
    result_reply,
)
from ..tasks import Supervisor, as_bridge_error

log = logging.getLogger(__name__)

Send = Callable[[Json], Awaitable[None]]
Handle = Callable[[Request], Awaitable[Json]]


@attrs.define(eq=False)
class IncomingCall:
    request: Request
    handle: Handle
    reply: Send
    # Called when it is over, whether answered or cancelled.
    on_done: Callable[[], None]
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)


class IncomingCalls:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._running: dict[MessageId | None, IncomingCall] = {}
        self._final_error: BridgeError | None = None

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, request_id: MessageId | None) -> bool:
        return request_id in self._running

    def start(self, call: IncomingCall) -> None:
        # Registered here, not in the task: a cancellation may be the very next message.
        self._running[call.request.id] = call
        if not self._supervisor.start_soon(self._answer, call):
            self._finish(call)

    def cancel(self, notice: Notification) -> None:
        call = self._running.get(id_of(notice.params, "requestId"))
        if call is not None:
            call.request.cancellation.update(cancellation_in(notice))
            call.scope.cancel()

    def cancel_all(self, method: str | None = None) -> None:
        for call in self._running.values():
            if method in (None, call.request.method):
                call.scope.cancel()

    def give_up(self, error: BridgeError) -> None:
        """Answer whatever is still running with `error`."""
        self._final_error = error
        self.cancel_all()

    async def _answer(self, call: IncomingCall) -> None:
        try:
            with call.scope:
                await call.reply(await _reply_to(call))
            if call.scope.cancelled_caught and self._final_error is not None:
                await call.reply(error_reply(call.request.id, self._final_error))
        finally:
            self._finish(call)

    def _finish(self, call: IncomingCall) -> None:
        # A careless sender may have used the id again meanwhile.
        if self._running.get(call.request.id) is call:
            del self._running[call.request.id]
        call.request.files.close()
        call.on_done()


async def _reply_to(call: IncomingCall) -> JsonObject:
    request = call.request
    try:
        return result_reply(request.id, await call.handle(request))
    except Exception as error:
        if isinstance(error, BridgeError) and not isinstance(error, RpcError):
            log.warning("%s failed: %s", request.method, error)
        return error_reply(request.id, as_bridge_error(error))
