"""Routes what the gateway sends in one session: replies to our calls, questions and notifications.

A reply settles its `OutgoingCall`. A question (a request to the client) or a notification goes to the `Caller` of
the call that it belongs to, or else to the session's `standing_caller`. In Streamable HTTP, the call in whose own
HTTP response a message came is that message's *carrier*.

The router never waits for the client's answer to a question. It does wait for room on the way to the client, which
is the backpressure by which a client that stops reading holds back the gateway.
"""

import functools
import logging
from collections.abc import Callable

import trio

from ..blobs.message_buffer import MessageBuffer
from ..blobs.spool import Skim
from ..common.retries import retry
from ..common.tasks import Supervisor
from ..common.text import excerpt
from ..errors import INTERNAL_ERROR, METHOD_NOT_FOUND, BridgeError, MessageError, RpcError
from ..net.urls import Url
from ..protocol.messages import (
    CALL_TOOL,
    CANCELLED,
    LIST_TOOLS,
    LISTEN,
    PING,
    PROGRESS,
    READ_RESOURCE,
    Caller,
    Json,
    JsonObject,
    Message,
    MessageId,
    Notification,
    Request,
    Response,
    as_object,
    as_text,
    error_reply,
    id_of,
    object_at,
    parse_message,
)
from ..protocol.versions import SUBSCRIPTION_KEY
from .in_flight import Handle, IncomingCall, IncomingCalls, OutgoingCall, OutgoingCalls, Send

log = logging.getLogger(__name__)

# The limit on questions that the client has been sent and has not answered. Any more are refused.
MAX_OPEN_QUESTIONS = 2048
# The delays, in seconds, between tries to deliver an answer.
_ANSWER_RETRY_DELAYS = (0.5, 1)

# The methods whose large results may be left partly unparsed, because every layer can handle that.
_SKIMMED = (CALL_TOOL, LIST_TOOLS, READ_RESOURCE)


class Questions:
    """The gateway's open questions in one session. Each is put to a caller, and its answer is sent back.

    `on_unplaced_failure` is called when an answer cannot be delivered, and it is not known which call asked.
    """

    def __init__(
        self, url: Url, supervisor: Supervisor, send_answer: Send, on_unplaced_failure: Callable[[BridgeError], None]
    ) -> None:
        self._url = url
        self._open = IncomingCalls(supervisor)
        self._send_answer = send_answer
        self._on_unplaced_failure = on_unplaced_failure

    async def put(self, question: Request, caller: Caller | None, asker: OutgoingCall | None) -> None:
        """Put the question to `caller`. Return once it is on its way to the client, or has been answered.

        `asker` is the call that the question belongs to, if that is known.
        """
        await self._start(question, functools.partial(self._ask, caller), asker)

    async def refuse(self, question_id: MessageId, error: RpcError) -> None:
        """Answer a question that could not be read with `error`, so that the gateway does not wait forever."""

        async def refuse(question: Request) -> Json:
            raise error

        await self._start(Request("", id=question_id), refuse, None)

    def withdraw(self, notice: Notification) -> None:
        """Cancel the question that the gateway's `notifications/cancelled` names."""
        self._open.cancel(notice)

    def give_up(self, error: BridgeError) -> None:
        """Cancel every open question, and answer it with `error`."""
        self._open.give_up(error)

    @property
    def _are_too_many(self) -> bool:
        return len(self._open) > MAX_OPEN_QUESTIONS

    async def _ask(self, caller: Caller | None, question: Request) -> Json:
        if caller is None:
            raise RpcError.of(METHOD_NOT_FOUND, "There is no client to ask yet.")
        if self._are_too_many:
            raise RpcError.of(INTERNAL_ERROR, f"The client has {MAX_OPEN_QUESTIONS} requests to answer already.")
        return await caller.ask(question)

    async def _start(self, question: Request, ask: Handle, asker: OutgoingCall | None) -> None:
        """Run `ask` in a task that then sends its answer. Return once the gateway's next message may be read."""
        may_read_on = trio.Event()
        question.on_forwarded = may_read_on.set

        async def send_answer(message: Json) -> None:
            # Past the limit, read on only after delivery. That holds back a gateway that asks but takes no answers.
            if not self._are_too_many:
                may_read_on.set()
            await self._answer(asker, message)

        def on_done() -> None:
            may_read_on.set()
            if asker is not None:
                asker.open_questions -= 1

        if asker is not None:
            asker.open_questions += 1
        self._open.start(IncomingCall(question, ask, send_answer, on_done))
        await may_read_on.wait()

    async def _answer(self, asker: OutgoingCall | None, answer: Json) -> None:
        """Deliver the answer to the gateway, or else fail the call that depends on it."""
        if await self._deliver(answer):
            return
        failure = BridgeError(f"The client's answer to a question could not be delivered to {self._url.authority}.")
        # The call that asked would wait forever, so fail it. If we cannot tell which call asked, a short error may
        # still get through to the gateway.
        if asker is not None:
            asker.fail(failure)
        elif "error" in answer or not await self._deliver(error_reply(answer["id"], failure)):
            self._on_unplaced_failure(failure)

    async def _deliver(self, answer: Json) -> bool:
        """Send the answer, with retries, and return True on success. A gateway ignores a duplicate answer."""
        try:
            await retry(lambda: self._send_answer(answer), _ANSWER_RETRY_DELAYS)
        except BridgeError as error:
            log.debug("An answer was not delivered: %s", error)
            return False
        return True


class MessageRouter:
    """Routes the messages of one Streamable HTTP session. `PipeMessageRouter` adapts it to a pipe."""

    def __init__(self, url: Url, supervisor: Supervisor, calls: OutgoingCalls, send_answer: Send) -> None:
        self.calls = calls
        # Gets the questions and notifications that belong to no call.
        self.standing_caller: Caller | None = None
        self._url = url
        self._questions = Questions(url, supervisor, send_answer, self._on_unplaced_failure)

    async def take(self, buffer: MessageBuffer, carrier: OutgoingCall | None = None) -> None:
        """Parse and route the message or batch in `buffer`. `carrier` is the call in whose response it came, if any."""
        try:
            parsed = await buffer.parse(self._skim_for(buffer, carrier) if buffer.is_large else None)
        except MessageError as error:
            await self._take_unreadable(buffer, error, carrier)
            return
        # 2025-03-26 allows an array of messages.
        for item in parsed if isinstance(parsed, list) else [parsed]:
            try:
                message = parse_message(item, buffer.files)
            except RpcError as error:
                await self._take_invalid(item, error, carrier)
                continue
            if isinstance(message, Response):
                self._take_response(message, carrier)
                continue
            if carrier is not None and message.method != PING:  # A ping says nothing about the call.
                carrier.messages_received += 1
            if isinstance(message, Request):
                await self._questions.put(message, self._caller_of(carrier), carrier)
            else:
                await self._take_notification(message, carrier)

    def _skim_for(self, buffer: MessageBuffer, carrier: OutgoingCall | None) -> Skim | None:
        """Return a parser that leaves the bulk of a large reply unparsed, or None if it must be parsed in full."""
        call = carrier or self.calls.find(buffer.envelope.id)
        if call is None or not call.request.is_relayed or call.request.method not in _SKIMMED:
            return None
        return functools.partial(_skim, call.request.method, call.id)

    def abandon_questions(self) -> None:
        """Give up this session's questions and fail the calls that asked them, when a new session replaces it.

        No answer may reach the new session, and no call may go on waiting for one.
        """
        # Answer with an error: the 404 may have been a proxy's, and the tool that asked may still be waiting.
        self._questions.give_up(BridgeError("The client has begun a new session."))
        for call in self.calls.all():
            if call.open_questions:
                call.fail(BridgeError(f"{self._url.authority} lost the session while it was waiting for an answer."))

    async def _take_invalid(self, item: Json, error: RpcError, carrier: OutgoingCall | None) -> None:
        """Handle valid JSON that is not a JSON-RPC message. Whoever is waiting under its id gets an error."""
        log.warning("Skipped a message from the gateway. %s", error)
        message_id = id_of(item)
        if message_id is None:
            return
        if as_object(item).get("method") is not None:
            await self._questions.refuse(message_id, error)
            return
        call = self.calls.find(message_id)
        is_meant_as_reply = "jsonrpc" in item or "error" in item  # A heartbeat may have an id too.
        # A carrier fails anyway when its response ends, unless that was a 202.
        if call is not None and is_meant_as_reply and carrier is None:
            reason = excerpt(as_text(item.get("error"))) or "it holds neither a result nor an error object"
            call.fail(BridgeError(f"The reply from {self._url.authority} is not JSON-RPC: {reason}."))

    async def _take_unreadable(self, buffer: MessageBuffer, error: MessageError, carrier: OutgoingCall | None) -> None:
        """Handle a message that is too large or is not JSON. Its first and last bytes show who should get the error."""
        envelope = buffer.envelope
        failure = unreadable(error, self._url)
        if envelope.has_method:
            log.warning("Skipped a message from %s that %s.", self._url.authority, error)
            if envelope.id is not None:
                await self._questions.refuse(envelope.id, RpcError.of(error.code, f"The request {error}."))
        elif carrier is not None and envelope.id is None and buffer.failure is None:
            carrier.unplaced_failure = failure
        elif call := carrier or self.calls.find(envelope.id):
            call.fail(failure)
        else:
            log.warning("%s", failure)
            if envelope.id is None and envelope.looks_like_json:
                self._on_unplaced_failure(failure)

    def _on_unplaced_failure(self, failure: BridgeError) -> None:
        """Handle a failure that cannot be attributed to a call. Here, ignore it: each call has its own stream."""

    def _owner_of_error_without_id(self, error: JsonObject) -> OutgoingCall | None:
        """Return the call that an error with no id and no carrier belongs to. In Streamable HTTP there is none."""
        return None

    def _call_answered_by(self, response: Response, carrier: OutgoingCall | None) -> OutgoingCall | None:
        if response.id is None:
            return carrier or self._owner_of_error_without_id(as_object(response.error))
        return self.calls.find(response.id)

    def _take_response(self, response: Response, carrier: OutgoingCall | None) -> None:
        call = self._call_answered_by(response, carrier)
        if call is None:
            return
        if call.request.method == LISTEN and SUBSCRIPTION_KEY in object_at(response.result, "_meta"):
            response.result["_meta"][SUBSCRIPTION_KEY] = call.request.id
        call.resolve(response)

    def _caller_of(self, call: OutgoingCall | None) -> Caller | None:
        return call.caller if call else self.standing_caller

    async def _take_notification(self, note: Notification, carrier: OutgoingCall | None) -> None:
        if note.method == CANCELLED:
            await self._take_cancellation(note)
            return
        call = carrier or self._call_named_in(note)
        if SUBSCRIPTION_KEY in note.meta:
            if call is None:  # The subscription has ended.
                return
            call.is_open_subscription = True
            note = _renumbered(note, call)
        if call is not None and note.method == PROGRESS:
            call.progress_received += 1
        caller = self._caller_of(call)
        if caller is not None:
            await caller.notify(note)

    async def _take_cancellation(self, note: Notification) -> None:
        """Handle `notifications/cancelled` from the gateway.

        A handshake-era gateway sends it to withdraw a question, and a stateless one to end a subscription.
        """
        call = self.calls.find(id_of(note.params, "requestId"))
        if call is None or call.caller is None or call.request.method != LISTEN:
            self._questions.withdraw(note)
            return
        await call.caller.notify(_renumbered(note.with_params(requestId=call.request.id), call))
        call.resolve(Response(call.id, {"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: call.request.id}}))

    def _call_named_in(self, note: Message) -> OutgoingCall | None:
        """Return the call that a notification names by its subscription id or its progress token, if any."""
        if SUBSCRIPTION_KEY in note.meta:
            return self.calls.find(id_of(note.meta, SUBSCRIPTION_KEY))
        token = as_object(note.params).get("progressToken")
        if token is None:
            return None
        return next((call for call in self.calls.all() if call.request.progress_token == token), None)


class PipeMessageRouter(MessageRouter):
    """The router for a pipe. All calls share one stream, so no message has a carrier."""

    def _on_unplaced_failure(self, failure: BridgeError) -> None:
        """Fail every call, since on a pipe the failure may concern any of them."""
        self.calls.fail_all(failure)

    def _owner_of_error_without_id(self, error: JsonObject) -> OutgoingCall | None:
        """Attribute an error with no id to the only waiting call, if there is exactly one."""
        call = self.calls.only()
        # A server with tools knows both methods, so this error must be its answer to a notification.
        if call and call.request.method in (CALL_TOOL, LIST_TOOLS) and error.get("code") == METHOD_NOT_FOUND:
            return None
        return call


def _skim(method: str, sent_as: int, source: bytearray) -> Json:
    from ..blobs.skim import skim_reply

    return skim_reply(method, sent_as, source)


def _renumbered(note: Notification, subscription: OutgoingCall) -> Notification:
    """Return the notification with the subscription id that the client knows.

    A subscription's id is that of its request, which differs on the two sides of the bridge.
    """
    if SUBSCRIPTION_KEY not in note.meta:
        return note
    return note.with_meta(note.meta | {SUBSCRIPTION_KEY: subscription.request.id})


def unreadable(error: MessageError, url: Url) -> BridgeError:
    """Return the error for the user about a reply that could not be read."""
    return BridgeError(f"The reply from {url.authority} {error}.")
