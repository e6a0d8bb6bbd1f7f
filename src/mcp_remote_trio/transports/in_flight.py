"""Tracks the requests that are in flight, in each direction. Both edges of the bridge use it.

`IncomingCalls` runs the other side's requests. Each has a task and a cancel scope, and gets at most one answer.

`OutgoingCalls` numbers our requests to the other side, and matches each reply to the task that waits for it.
"""

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Self

import attrs
import trio

from ..blobs.codec import read_into_memory
from ..common.open_files import OpenFiles
from ..common.shared_work import Promise
from ..common.tasks import Supervisor, as_bridge_error
from ..errors import BridgeError, RpcError
from ..protocol.messages import (
    DISCOVER,
    INITIALIZE,
    LIST_TOOLS,
    Caller,
    Json,
    JsonObject,
    MessageId,
    Notification,
    Request,
    Response,
    cancellation_in,
    error_reply,
    id_as_text,
    id_of,
    result_reply,
)
from ..protocol.outcomes import as_interruption, is_overruled_by_progress, result_of

log = logging.getLogger(__name__)

Send = Callable[[Json], Awaitable[None]]
Handle = Callable[[Request], Awaitable[Json]]

# Layers cache these results after the request has ended and its files have closed, so they are read into memory.
_CACHED_METHODS = (INITIALIZE, DISCOVER, LIST_TOOLS)
# How long to wait for a POST's status after its reply has come on the event stream. The status usually follows at
# once, and waiting for it keeps the connection reusable.
_STATUS_SECONDS = 1


@attrs.define(eq=False)
class IncomingCall:
    """A request from the other side. `handle` computes its result, and `reply` sends the JSON-RPC reply."""

    request: Request
    handle: Handle
    reply: Send
    # Called when the call is over, whether answered or cancelled.
    on_done: Callable[[], None]
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)


class IncomingCalls:
    """The other side's requests that are still running, by id."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._running: dict[MessageId | None, IncomingCall] = {}
        self._final_error: BridgeError | None = None

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, request_id: MessageId | None) -> bool:
        return request_id in self._running

    def start(self, call: IncomingCall) -> None:
        """Handle and answer the call in a task of its own."""
        # Registered here, not in the task: a cancellation may be the very next message.
        self._running[call.request.id] = call
        if not self._supervisor.start_soon(self._answer, call):
            self._finish(call)

    def cancel(self, notice: Notification) -> None:
        """Cancel the call that a `notifications/cancelled` names, if it is running. The call gets no answer."""
        call = self._running.get(id_of(notice.params, "requestId"))
        if call is not None:
            call.request.cancellation.update(cancellation_in(notice))
            call.scope.cancel()

    def cancel_all(self, method: str | None = None) -> None:
        """Cancel every running call, or only those with this method."""
        for call in self._running.values():
            if method in (None, call.request.method):
                call.scope.cancel()

    def give_up(self, error: BridgeError) -> None:
        """Cancel every running call, and answer it with `error`."""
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
    """Run the call's handler and return the JSON-RPC reply. Any exception, even a bug, becomes an error reply."""
    request = call.request
    try:
        return result_reply(request.id, await call.handle(request))
    except Exception as error:
        if isinstance(error, BridgeError) and not isinstance(error, RpcError):
            log.warning("%s failed: %s", request.method, error)
        return error_reply(request.id, as_bridge_error(error))


class OutgoingCall:
    """One request of ours, waiting for its reply.

    Use it in a `with` block, which registers its id. A reply that comes after the block is ignored.
    """

    def __init__(self, table: dict[str, "OutgoingCall"], sent_as: int, request: Request, caller: Caller | None) -> None:
        self.id = sent_as
        self.request = request
        # Where the call's progress and questions go. None for our questions to the client.
        self.caller = caller
        # Signs of life, by which `event_streams` decides how long to wait for the reply.
        self.messages_received = 0
        self.progress_received = 0
        self.open_questions = 0
        self.is_open_subscription = False
        self.has_reply = False
        # The error for an unreadable message with no id. If no other reply comes, that message was the reply.
        self.unplaced_failure: BridgeError | None = None
        # Surrounds the reading of a stream in search of the reply. It is cancelled once the call is settled.
        self.search: trio.CancelScope | None = None
        # Surrounds the sending of the request on a pipe. The reply puts a deadline on it.
        self.sending: trio.CancelScope | None = None
        self._table = table
        self._reply: Promise[Response] = Promise()
        self._reply_files = OpenFiles()

    def __enter__(self) -> Self:
        self._table[id_as_text(self.id)] = self
        return self

    def __exit__(self, *_: object) -> None:
        del self._table[id_as_text(self.id)]
        self._reply_files.close()

    @property
    def is_settled(self) -> bool:
        """True once the call has a reply or has failed."""
        return self._reply.settled.is_set()

    def resolve(self, response: Response) -> None:
        """Settle the call with its reply, and stop any search for the reply."""
        self._reply_files.share(response.files)
        self._reply.resolve(response)
        self.has_reply = True
        self._end_search()
        if self.sending is not None:
            self.sending.relative_deadline = _STATUS_SECONDS

    def fail(self, error: BridgeError) -> None:
        self._reply.reject(error)
        self._end_search()

    def raise_unless_answered(self, error: BridgeError) -> None:
        """Raise `error`, with which sending the request failed, unless the reply has come on another stream.

        If progress has come, the tool has started, so the error is raised as one after which the tool may have run.
        """
        if self.has_reply:
            return
        if self.progress_received and is_overruled_by_progress(error):
            raise as_interruption(error) from error
        raise error

    async def result(self) -> Json:
        """Wait for the reply and return its result, or raise its error.

        The files behind a large reply are handed to the request. If the result will outlive the request's files, it
        is read into memory.
        """
        response = await self._reply.get()
        if self._reply_files.held:
            if self.request.files.is_closed or self.request.method in _CACHED_METHODS:
                result, error = await read_into_memory([response.result, response.error])
                response = Response(response.id, result, error)
            else:
                self.request.files.share(self._reply_files)
        return result_of(response)

    def _end_search(self) -> None:
        if self.search is not None:
            self.search.cancel()


class OutgoingCalls:
    """Our requests that are waiting for replies. Tables that share `ids` never use the same id."""

    def __init__(self, ids: "itertools.count[int] | None" = None) -> None:
        self._ids = ids or itertools.count(1)
        # Keyed by `id_as_text`.
        self._table: dict[str, OutgoingCall] = {}

    def begin(self, request: Request, caller: Caller | None = None) -> OutgoingCall:
        """Give the request the next id, and return its call, to be used in a `with` block."""
        return OutgoingCall(self._table, next(self._ids), request, caller)

    def all(self) -> list[OutgoingCall]:
        return list(self._table.values())

    def find(self, message_id: MessageId | None) -> OutgoingCall | None:
        return self._table.get(id_as_text(message_id))

    def only(self) -> OutgoingCall | None:
        """Return the one waiting call, or None if there are none or several. Open subscriptions do not count.

        On a pipe, an error that names no request can be attributed only when exactly one is waiting.
        """
        waiting = [call for call in self.all() if not call.is_open_subscription]
        return waiting[0] if len(waiting) == 1 else None

    def fail_all(self, error: BridgeError) -> None:
        for call in self.all():
            call.fail(error)
