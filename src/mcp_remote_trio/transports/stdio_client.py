"""The MCP client on stdio, as the caller of every request that it makes.

Tasks start in any order, so two orders are kept here: requests wait for the handshake, and
notifications wait for each other.
"""

import logging
from collections.abc import Callable

import attrs
import trio

from ..blobs.codec import encode, read_into_memory
from ..blobs.message_buffer import MessageBuffer
from ..errors import BridgeError, MessageError, RpcError
from ..open_files import OpenFiles
from ..protocol.messages import (
    CANCELLED,
    INITIALIZE,
    INITIALIZED,
    LISTEN,
    PING,
    SET_LEVEL,
    SUBSCRIBE,
    Json,
    MessageId,
    Notification,
    Peer,
    Request,
    Response,
    as_object,
    error_reply,
    id_of,
    parse_message,
)
from ..tasks import Supervisor
from .incoming import IncomingCall, IncomingCalls, Send
from .outgoing import OutgoingCalls

log = logging.getLogger(__name__)

# More calls than this wait their turn, which bounds sockets and unread results.
MAX_CALLS = 512
_NOTIFY_SECONDS = 15
# A session repeats these after a new handshake, long after their own files have closed.
_REMEMBERED = (INITIALIZE, SET_LEVEL, SUBSCRIBE)


class StdioClient:
    def __init__(self, bridge: Peer, send: Send, supervisor: Supervisor) -> None:
        self._bridge = bridge
        self._send = send
        self._supervisor = supervisor
        self._questions = OutgoingCalls()
        self._calls = IncomingCalls(supervisor)
        self._slots = trio.Semaphore(MAX_CALLS)
        self._has_hung_up = False
        # The ids of requests that the bridge has yet to see.
        self._unbegun: set[MessageId | None] = set()
        # Each is set when the latest message of its kind has been passed on.
        self._handshake = trio.Event()
        self._handshake.set()
        self._last_in_line = self._handshake

    async def ask(self, request: Request) -> Json:
        if self._has_hung_up:
            raise _disconnected()
        with self._questions.begin(request) as question:
            await self._send(request.to_json(question.id))
            request.on_forwarded()
            try:
                answer = await question.result()
            except trio.Cancelled:
                if not self._has_hung_up:
                    self._supervisor.start_soon(self.notify, request.cancel_notice(question.id))
                raise
        # Its progress notifications go first, unless they are waiting for a handshake that needs this answer.
        if self._handshake.is_set():
            await _wait_for(self._last_in_line)
        return answer

    async def notify(self, note: Notification) -> None:
        await self._send(note.to_json())

    def hang_up(self) -> None:
        self._has_hung_up = True
        self._questions.fail_all(_disconnected())
        self._calls.cancel_all(LISTEN)

    def give_up(self, error: BridgeError) -> None:
        self._calls.give_up(error)

    async def take_line(self, line: MessageBuffer) -> None:
        if line.is_blank:
            return
        try:
            parsed = await line.parse()
        except MessageError as error:
            self._take_unreadable(line, error)
            return
        if isinstance(parsed, list) and parsed:
            batch = _Batch(len(parsed), self._send, self._supervisor)
            for item in parsed:
                await self._take(item, line.files, batch.add, batch.count_one_done)
        else:
            await self._take(parsed, line.files, self._send, _nothing)

    def _take_unreadable(self, line: MessageBuffer, error: MessageError) -> None:
        refusal = RpcError.of(error.code, f"The client's message {error}.")
        envelope = line.envelope
        self._supervisor.start_soon(self._send, self._reply_to_malformed(envelope.id, envelope.has_method, refusal))

    def _reply_to_malformed(self, message_id: MessageId | None, has_method: bool, refusal: RpcError) -> Json:
        """With no method it may be meant as an answer, and then fails its question."""
        if has_method:
            return error_reply(message_id, refusal)
        question = self._questions.find(message_id)
        if question is not None:
            question.fail(refusal)
        # Each side numbers its own requests, so a question's id would read as the answer to a call.
        is_ambiguous = question is not None or message_id in self._calls
        return error_reply(None if is_ambiguous else message_id, refusal)

    async def _take(self, item: Json, files: OpenFiles, reply: Send, on_done: Callable[[], None]) -> None:
        try:
            message = parse_message(item, files)
        except RpcError as error:
            refusal = self._reply_to_malformed(id_of(item), as_object(item).get("method") is not None, error)
            self._supervisor.start_soon(_refuse, refusal, reply, on_done)
            return
        if isinstance(message, Request):
            self._start_call(message, reply, on_done)
            return
        if isinstance(message, Response):
            question = self._questions.only() if message.id is None else self._questions.find(message.id)
            if question is not None:
                question.resolve(message)
        elif message.method == CANCELLED:
            await self._cancel(message)
        else:
            note = attrs.evolve(message, files=OpenFiles().share(files))
            before = self._last_in_line
            turn = self._join_line(is_handshake=note.method == INITIALIZED)
            self._supervisor.start_soon(self._forward, note, before, turn)
        on_done()

    async def _cancel(self, notice: Notification) -> None:
        self._calls.cancel(notice)
        # A call may go on after its request has been answered. Not in a task: the next line may reuse the id.
        if id_of(notice.params, "requestId") not in self._unbegun:
            await self._bridge.notify(notice)

    def _join_line(self, is_handshake: bool) -> trio.Event:
        self._last_in_line = trio.Event()
        if is_handshake:
            self._handshake = self._last_in_line
        return self._last_in_line

    def _start_call(self, request: Request, reply: Send, on_done: Callable[[], None]) -> None:
        log.debug("Request: %s", request.method)
        request.is_relayed = True
        handshake = self._handshake
        turn = self._join_line(is_handshake=True) if request.method == INITIALIZE else None
        has_slot = False
        self._unbegun.add(request.id)

        async def handle(request: Request) -> Json:
            nonlocal has_slot
            await _wait_for(handshake)
            if request.method not in (PING, LISTEN):
                await self._take_slot()
                has_slot = True
            if request.files.held and request.method in _REMEMBERED:
                request = attrs.evolve(request, params=await read_into_memory(request.params))
            self._unbegun.discard(request.id)
            return await self._bridge.call(request, self)

        def finish() -> None:
            self._unbegun.discard(request.id)
            if has_slot:
                self._slots.release()
            if turn is not None:
                turn.set()
            on_done()

        self._calls.start(IncomingCall(request, handle, reply, finish))

    async def _take_slot(self) -> None:
        try:
            self._slots.acquire_nowait()  # It spares most calls a trip through the scheduler.
        except trio.WouldBlock:
            await self._slots.acquire()

    async def _forward(self, note: Notification, before: trio.Event, turn: trio.Event) -> None:
        try:
            await _wait_for(before)
            with trio.move_on_after(_NOTIFY_SECONDS):
                await self._bridge.notify(note)
        except BridgeError as error:
            log.warning("%s was not delivered: %s", note.method, error)
        finally:
            note.files.close()
            turn.set()


class _Batch:
    """2025-03-26 allows an array of messages, which is answered by one array."""

    def __init__(self, size: int, send: Send, supervisor: Supervisor) -> None:
        self._unfinished = size
        self._send = send
        self._supervisor = supervisor
        self._replies: list[Json] = []
        self._files = OpenFiles()

    async def add(self, reply: Json) -> None:
        self._replies.append(reply)
        self._files.hold(*encode(reply).files)

    def count_one_done(self) -> None:
        self._unfinished -= 1
        if not self._unfinished and self._replies:
            self._supervisor.start_soon(self._send_replies)

    async def _send_replies(self) -> None:
        with self._files:
            await self._send(self._replies)


async def _wait_for(turn: trio.Event) -> None:
    if not turn.is_set():
        await turn.wait()


async def _refuse(refusal: Json, reply: Send, on_done: Callable[[], None]) -> None:
    await reply(refusal)
    on_done()


def _nothing() -> None:
    pass


def _disconnected() -> BridgeError:
    return BridgeError("The MCP client has disconnected.")
