"""The client's edge: lines of JSON on stdin and stdout.

Reading never waits for stdout or the gateway, so a cancellation always gets through.

The only way to stdout. It takes whole messages, so a cancellation tears no line.

The MCP client on stdio, as the caller of every request that it makes.

Tasks start in any order, so two orders are kept here: requests wait for the handshake, and
notifications wait for each other.
"""

import contextlib
import logging
from collections.abc import Awaitable, Callable

import attrs
import trio

from ..blobs.codec import EncodedMessage, encode, read_into_memory
from ..blobs.message_buffer import MessageBuffer
from ..common.open_files import OpenFiles
from ..common.tasks import Supervisor, open_nursery, open_supervisor
from ..common.text import over_limit
from ..errors import BridgeError, MessageError, RpcError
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
from .descriptors import Descriptor
from .in_flight import IncomingCall, IncomingCalls, OutgoingCalls, Send

log = logging.getLogger(__name__)

_QUEUED_MESSAGES = 16
_SMALL_BYTES = 64 * 1024


@attrs.frozen
class _Queued:
    message: EncodedMessage
    # Its request may end before it is written.
    files: OpenFiles


class Outbox:
    def __init__(self, stdout: Descriptor, max_line_bytes: Callable[[], int | None]) -> None:
        self._max_line_bytes = max_line_bytes
        self._stdout = stdout
        self._queue, self._queued = trio.open_memory_channel[_Queued](_QUEUED_MESSAGES)
        # Messages that are waiting for room, queued, or being written.
        self._unwritten = 0

    async def send(self, message: Json) -> None:
        """Waits while the queue is full, which is how a slow client holds back the gateway.

        If it is cancelled, none of the message is sent.
        """
        encoded = encode(message)
        if encoded.size >= _SMALL_BYTES and (limit := self._max_line_bytes()) and encoded.size >= limit:
            if (shorter := _in_place_of(message, over_limit(encoded.size, limit))) is None:
                return
            encoded = encode(shorter)
        whole = encoded.inline
        if not self._unwritten and whole is not None and encoded.size < _SMALL_BYTES:
            # With nothing ahead of it, a small message need not wait for the writer's turn.
            written = self._stdout.write_now(whole + b"\n")
            if written > encoded.size:
                return
            encoded = EncodedMessage((whole[written:],), encoded.size - written)
        item = _Queued(encoded, OpenFiles().hold(*encoded.files))
        self._unwritten += 1
        try:
            await self._enqueue(item)
        except (trio.ClosedResourceError, trio.BrokenResourceError):  # The client has gone.
            self._done_with(item)
        except trio.Cancelled:
            self._done_with(item)
            raise

    def close(self) -> None:
        self._queue.close()

    async def write_queued(self) -> None:
        """Returns once closed and empty, or when the client has gone."""
        with contextlib.suppress(OSError), self._queued:
            async for item in self._queued:
                try:
                    await item.message.write_to(self._stdout.write)
                    await self._stdout.write(b"\n")
                finally:
                    self._done_with(item)
                del item  # Or the last message would stay in memory until the next.

    async def _enqueue(self, item: _Queued) -> None:
        try:
            # This cannot be cancelled, and the rest of a begun line always finds room.
            self._queue.send_nowait(item)
        except trio.WouldBlock:
            await self._queue.send(item)

    def _done_with(self, item: _Queued) -> None:
        self._unwritten -= 1
        item.files.close()


def _in_place_of(message: Json, how_large: str) -> Json:
    """Return what to send for a message that would make the client end the whole connection, if anything."""
    if isinstance(message, list):
        return [_in_place_of(reply, how_large) for reply in message]
    if "method" not in message:
        advice = "The request was carried out. Ask for less at a time."
        return error_reply(message["id"], BridgeError(f"The answer is {how_large} that this client takes. {advice}"))
    error = BridgeError(f"The gateway's {message['method']} is {how_large} that this client takes.")
    if "id" in message:
        raise error
    log.warning("%s It was left out.", error)
    return None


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


# After the end of stdin: how long pending calls get, and then how long their answers get to leave.
GRACE_SECONDS = 4
_FLUSH_SECONDS = 0.5


async def serve_stdio(bridge: Peer, limit: int, max_line_bytes: Callable[[], int | None]) -> None:
    """Serve until stdin ends or stdout closes. `limit` is the longest line that we read, and the other the client."""
    with Descriptor(0) as stdin, Descriptor(1) as stdout:
        outbox = Outbox(stdout, max_line_bytes)
        async with open_nursery() as nursery:

            async def then_stop(work: Callable[..., Awaitable[None]], *args: object) -> None:
                await work(*args)
                nursery.cancel_scope.cancel()

            nursery.start_soon(then_stop, outbox.write_queued)
            nursery.start_soon(then_stop, stdout.wait_until_abandoned, stdin)
            async with open_supervisor(wait_at_exit=True) as requests:
                client = StdioClient(bridge, outbox.send, requests)
                try:
                    await _read_lines(stdin, client, limit)
                finally:
                    client.hang_up()
                nursery.cancel_scope.relative_deadline = GRACE_SECONDS + _FLUSH_SECONDS
                nursery.start_soon(_give_up_after_grace, client)
            outbox.close()


async def _read_lines(stdin: Descriptor, client: StdioClient, limit: int) -> None:
    with MessageBuffer(limit) as line:
        while data := await stdin.read():
            *line_ends, rest = data.split(b"\n")
            for end in line_ends:
                await line.add(end)
                await client.take_line(line)
                line.clear()
            if rest:
                await line.add(rest)
        await client.take_line(line)


async def _give_up_after_grace(client: StdioClient) -> None:
    await trio.sleep(GRACE_SECONDS)
    reason = f"Stdin was closed, and no reply came in the {GRACE_SECONDS} s after. The call may have run."
    client.give_up(BridgeError(reason))
