"""Our requests to the other side, each waiting for its reply."""

import itertools
from typing import Self

import trio

from ..blobs.codec import read_into_memory
from ..errors import BridgeError
from ..open_files import OpenFiles
from ..protocol.messages import DISCOVER, INITIALIZE, LIST_TOOLS, Caller, Json, MessageId, Request, Response, id_as_text
from ..protocol.outcomes import as_interruption, is_overruled_by_progress, result_of
from ..shared_work import Promise

# Layers remember these results beyond the request, and so beyond its files.
_REMEMBERED = (INITIALIZE, DISCOVER, LIST_TOOLS)
# The status usually follows at once, and waiting for it keeps the connection.
_STATUS_SECONDS = 1


class OutgoingCall:
    """Use it in a `with` block, after which a reply to it is ignored."""

    def __init__(self, table: dict[str, "OutgoingCall"], sent_as: int, request: Request, caller: Caller | None) -> None:
        self.id = sent_as
        self.request = request
        # Where its progress and questions go. Our questions to the client have none.
        self.caller = caller
        self.messages_received = 0
        self.progress_received = 0
        self.open_questions = 0
        self.is_open_subscription = False
        self.has_reply = False
        # For an unreadable message with no id, which was its reply if no other comes.
        self.unplaced_failure: BridgeError | None = None
        # Cancelled once the call has its reply, for a task that is looking for it in some stream.
        self.search: trio.CancelScope | None = None
        # Around the wait for its POST's status.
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
        return self._reply.settled.is_set()

    def resolve(self, response: Response) -> None:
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
        """What has come for the call by another way outweighs the failure of its POST."""
        if self.has_reply:
            return
        if self.progress_received and is_overruled_by_progress(error):
            raise as_interruption(error) from error
        raise error

    async def result(self) -> Json:
        response = await self._reply.get()
        if self._reply_files.held:
            if self.request.files.is_closed or self.request.method in _REMEMBERED:
                result, error = await read_into_memory([response.result, response.error])
                response = Response(response.id, result, error)
            else:
                self.request.files.share(self._reply_files)
        return result_of(response)

    def _end_search(self) -> None:
        if self.search is not None:
            self.search.cancel()


class OutgoingCalls:
    def __init__(self, ids: "itertools.count[int] | None" = None) -> None:
        self._ids = ids or itertools.count(1)
        # By `id_as_text`.
        self._table: dict[str, OutgoingCall] = {}

    def begin(self, request: Request, caller: Caller | None = None) -> OutgoingCall:
        return OutgoingCall(self._table, next(self._ids), request, caller)

    def all(self) -> list[OutgoingCall]:
        return list(self._table.values())

    def find(self, message_id: MessageId | None) -> OutgoingCall | None:
        return self._table.get(id_as_text(message_id))

    def only(self) -> OutgoingCall | None:
        """On a pipe, an error that names no request can be placed only when one is waiting."""
        waiting = [call for call in self.all() if not call.is_open_subscription]
        return waiting[0] if len(waiting) == 1 else None

    def fail_all(self, error: BridgeError) -> None:
        for call in self.all():
            call.fail(error)
