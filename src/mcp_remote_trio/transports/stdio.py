"""The edge that faces the MCP client: lines of JSON on stdin and stdout.

`serve_stdio` reads the lines, `StdioClient` dispatches them to the bridge, and `Outbox` writes to stdout.

Invariants:

- Reading never waits for stdout or the gateway, so a cancellation always gets through.
- Only `Outbox` writes to stdout. It takes whole messages, so a cancelled task never leaves half a line.
- Trio starts tasks in any order, so two orders are enforced here: a request waits for the handshake before it, and
  a notification waits for the notification before it.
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

# More calls than this wait their turn, which bounds sockets and unread results.
MAX_CALLS = 512
_NOTIFY_SECONDS = 15
# A session replays these requests after a new handshake, long after their files have closed. So their parameters
# are read into memory.
_REPLAYED_METHODS = (INITIALIZE, SET_LEVEL, SUBSCRIBE)

# After the end of stdin: how long pending calls get, and then how long their answers get to leave.
GRACE_SECONDS = 4
_FLUSH_SECONDS = 0.5


@attrs.frozen
class _Queued:
    """An encoded message that is waiting to be written to stdout."""

    message: EncodedMessage
    # Holds the message's files open, because its request may end before the message is written.
    files: OpenFiles


class Outbox:
    """A bounded queue of messages for stdout. `write_queued` must be running in a task of its own.

    `max_line_bytes` returns the client's limit on a line, or None. It is a function because the client is not known
    until it has introduced itself.
    """

    def __init__(self, stdout: Descriptor, max_line_bytes: Callable[[], int | None]) -> None:
        self._max_line_bytes = max_line_bytes
        self._stdout = stdout
        self._queue, self._queued = trio.open_memory_channel[_Queued](_QUEUED_MESSAGES)
        # The number of messages that are waiting for room, queued, or being written.
        self._unwritten = 0

    async def send(self, message: Json) -> None:
        """Write or queue one message. If this is cancelled, none of the message is sent.

        Wait while the queue is full: that is the backpressure by which a slow client holds back the gateway. A
        message over the client's line limit is handled by `_replace_oversized`.
        """
        encoded = encode(message)
        if encoded.size >= _SMALL_BYTES and (limit := self._max_line_bytes()) and encoded.size >= limit:
            if (shorter := _replace_oversized(message, over_limit(encoded.size, limit))) is None:
                return
            encoded = encode(shorter)
        whole = encoded.inline
        if not self._unwritten and whole is not None and encoded.size < _SMALL_BYTES:
            # Fast path: with nothing ahead of it, a small message is written without waking the writer task.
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
        """Write messages until the outbox is closed and empty, or the client has gone."""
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
            # `send_nowait` cannot be cancelled, so the rest of a partly written line is never lost. That rest
            # always finds room, because the fast path runs only when the queue is empty.
            self._queue.send_nowait(item)
        except trio.WouldBlock:
            await self._queue.send(item)

    def _done_with(self, item: _Queued) -> None:
        self._unwritten -= 1
        item.files.close()


def _replace_oversized(message: Json, how_large: str) -> Json:
    """Return what to send in place of a message so long that the client would disconnect.

    A result becomes an error reply, and so does each result in a batch. A notification is dropped, by returning None.
    A question raises `BridgeError`, which fails it.
    """
    if isinstance(message, list):
        return [reply if "error" in reply else _replace_oversized(reply, how_large) for reply in message]
    if "method" not in message:
        advice = "The request was carried out. Ask for less at a time."
        return error_reply(message["id"], BridgeError(f"The answer is {how_large} that this client takes. {advice}"))
    error = BridgeError(f"The gateway's {message['method']} is {how_large} that this client takes.")
    if "id" in message:
        raise error
    log.warning("%s It was left out.", error)
    return None


class StdioClient:
    """The MCP client, as the bridge sees it: the source of requests, and the `Caller` of each of them."""

    def __init__(self, bridge: Peer, send: Send, supervisor: Supervisor) -> None:
        self._bridge = bridge
        self._send = send
        self._supervisor = supervisor
        self._questions = OutgoingCalls()
        self._calls = IncomingCalls(supervisor)
        self._slots = trio.Semaphore(MAX_CALLS)
        self._has_hung_up = False
        # The ids of requests that have not been passed to the bridge yet.
        self._not_started: set[MessageId | None] = set()
        # `_handshake` is set once the latest `initialize` or `notifications/initialized` is done with.
        # `_last_in_line` is the same for the latest `initialize` or notification of any kind.
        self._handshake = trio.Event()
        self._handshake.set()
        self._last_in_line = self._handshake

    async def ask(self, request: Request) -> Json:
        """Send a question to the client and return its answer. If cancelled, send the client a cancellation."""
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
        # Let the client's progress notifications go before its answer, unless they are waiting for a handshake that
        # needs this answer.
        if self._handshake.is_set():
            await _wait_for(self._last_in_line)
        return answer

    async def notify(self, note: Notification) -> None:
        await self._send(note.to_json())

    def hang_up(self) -> None:
        """Handle the end of stdin: fail open questions and cancel subscriptions. Other calls may still finish."""
        self._has_hung_up = True
        self._questions.fail_all(_disconnected())
        self._calls.cancel_all(LISTEN)

    def give_up(self, error: BridgeError) -> None:
        """Cancel every call that is still running, and answer it with `error`."""
        self._calls.give_up(error)

    async def take_line(self, line: MessageBuffer) -> None:
        """Parse one line from stdin, and dispatch its message or batch. Do not wait for any reply."""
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
        """Return the error reply to a malformed message.

        A message with no method may be meant as the answer to a question, and then that question fails too.
        """
        if has_method:
            return error_reply(message_id, refusal)
        question = self._questions.find(message_id)
        if question is not None:
            question.fail(refusal)
        # Each side numbers its own requests, so a question's id would read as the answer to a call.
        is_ambiguous = question is not None or message_id in self._calls
        return error_reply(None if is_ambiguous else message_id, refusal)

    async def _take(self, item: Json, files: OpenFiles, reply: Send, on_done: Callable[[], None]) -> None:
        """Dispatch one message. Any reply goes to `reply`, and `on_done` is called once no more reply can come."""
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
        # Tell the bridge too, since a call may go on after its request has been answered. This is not done in a
        # task, because the next line may reuse the id.
        if id_of(notice.params, "requestId") not in self._not_started:
            await self._bridge.notify(notice)

    def _join_line(self, is_handshake: bool) -> trio.Event:
        """Add a message to the end of the ordered line. Return the event to set once the message is done with."""
        self._last_in_line = trio.Event()
        if is_handshake:
            self._handshake = self._last_in_line
        return self._last_in_line

    def _start_call(self, request: Request, reply: Send, on_done: Callable[[], None]) -> None:
        """Start a task that waits for the handshake and a free slot, passes the request to the bridge, and replies."""
        log.debug("Request: %s", request.method)
        request.is_relayed = True
        handshake = self._handshake
        turn = self._join_line(is_handshake=True) if request.method == INITIALIZE else None
        has_slot = False
        self._not_started.add(request.id)

        async def handle(request: Request) -> Json:
            nonlocal has_slot
            await _wait_for(handshake)
            if request.method not in (PING, LISTEN):
                await self._take_slot()
                has_slot = True
            if request.files.held and request.method in _REPLAYED_METHODS:
                request = attrs.evolve(request, params=await read_into_memory(request.params))
            self._not_started.discard(request.id)
            return await self._bridge.call(request, self)

        def finish() -> None:
            self._not_started.discard(request.id)
            if has_slot:
                self._slots.release()
            if turn is not None:
                turn.set()
            on_done()

        self._calls.start(IncomingCall(request, handle, reply, finish))

    async def _take_slot(self) -> None:
        try:
            self._slots.acquire_nowait()  # This spares most calls a trip through the scheduler.
        except trio.WouldBlock:
            await self._slots.acquire()

    async def _forward(self, note: Notification, before: trio.Event, turn: trio.Event) -> None:
        """Pass a notification to the bridge once `before` is set, and then set `turn` to release the next one."""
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
    """Collects the replies to a JSON-RPC batch, and sends them as one array. Revision 2025-03-26 allows batches."""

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
    """Wait for the event, without a trip through the scheduler if it is already set."""
    if not turn.is_set():
        await turn.wait()


async def _refuse(refusal: Json, reply: Send, on_done: Callable[[], None]) -> None:
    await reply(refusal)
    on_done()


def _nothing() -> None:
    pass


def _disconnected() -> BridgeError:
    return BridgeError("The MCP client has disconnected.")


async def serve_stdio(bridge: Peer, limit: int, max_line_bytes: Callable[[], int | None]) -> None:
    """Serve the client until stdin ends or stdout closes.

    `limit` is the longest line that we read, in bytes. `max_line_bytes` returns the longest that the client reads.
    After stdin ends, running calls get `GRACE_SECONDS` to finish, and are then answered with an error.
    """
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
