"""Puts questions to a stateless client, as `input_required` results.

The asker, a handshake gateway or one of our layers, keeps the call open while it waits for the answer. But the
client's request ends when the question is returned as its result. So the call runs on in a task of its own, as an
*open call*, and the client's retry finds it again by `requestState`.

An open call is cancelled if the client does not retry within `ANSWER_SECONDS`. A stateless gateway's own rounds
pass through unchanged.
"""

import math
import os
from collections.abc import Awaitable, Callable

import attrs
import trio

from ..common.open_files import OpenFiles
from ..common.shared_work import Promise
from ..common.tasks import Supervisor
from ..errors import INVALID_PARAMS, METHOD_NOT_FOUND, BridgeError, Outcome, RpcError
from ..protocol.messages import (
    PING,
    PROGRESS,
    Caller,
    Json,
    JsonObject,
    MessageId,
    Notification,
    Request,
    as_object,
    as_text,
    cancellation_in,
    id_of,
    without,
)
from ..protocol.outcomes import advice_for
from ..protocol.versions import INPUT_REQUIRED, STATELESS
from .shapes import CAPABILITY_FOR

# How long an open call waits for the client to retry with its answers.
ANSWER_SECONDS = 600
# The prefix tells a `requestState` of ours from one of the gateway's.
_STATE_PREFIX = "mcp-remote-trio:"
_UNANSWERED = "The client did not answer."


class WrongCall(BridgeError):
    """The call that was given a question could not put it to the client, or finished without the answer.

    `to_handshake.SessionListener` has to guess which call a question belongs to, and tries another on this error.
    """

    def __init__(self) -> None:
        super().__init__(_UNANSWERED)


def cannot_ask_now() -> RpcError:
    return RpcError.of(METHOD_NOT_FOUND, f"A {STATELESS} client cannot be asked that now.")


def is_for_an_open_call(request: Request) -> bool:
    """Return True if the request is a retry whose `requestState` was issued by us, and not by the gateway."""
    return as_text(request.param("requestState")).startswith(_STATE_PREFIX)


@attrs.frozen
class _Question:
    """A question for the client, and the promise of its answer."""

    request: Request
    answer: Promise[Json]

    def as_input_request(self) -> JsonObject:
        # 2026-07-28 has dropped `elicitationId`, but we pass it on, since Codex refuses a link without one.
        params = without(as_object(self.request.params), "task")
        return {"method": self.request.method, "params": params}


class _OpenCall:
    """One call that may span several of the client's requests. The layers below see it as their `Caller`.

    `round` is the client's request that is waiting on the call. It is None between a question and the retry.
    """

    def __init__(self, first: Request, client: Caller) -> None:
        self.state = _STATE_PREFIX + os.urandom(16).hex()
        self.files = OpenFiles().share(first.files)
        self.request = attrs.evolve(first, files=self.files)
        self.round: Request | None = first
        self.latest_id = first.id
        self.scope = trio.CancelScope()
        self.outcome: Promise[Json] = Promise()
        self.questions: dict[str, _Question] = {}
        # Set when there is a question or an outcome.
        self.has_news = trio.Event()
        self._client = client

    async def ask(self, request: Request) -> Json:
        """Queue a question for the next `input_required` result, and wait for the retry that answers it."""
        if request.method == PING:
            return {}
        if self.scope.cancel_called:
            raise WrongCall
        if request.method not in CAPABILITY_FOR:
            raise cannot_ask_now()
        key = os.urandom(6).hex()
        question = self.questions[key] = _Question(request, Promise())
        self.files.share(request.files)
        self.has_news.set()
        request.on_forwarded()
        try:
            answer = await question.answer.get()
        finally:
            self.questions.pop(key, None)
        request.files.share(self.files)
        return answer

    async def notify(self, note: Notification) -> None:
        """Pass a notification to the client. Progress gets the current round's token, or is dropped if it has none."""
        if note.method == PROGRESS and note.param("progressToken") == self.request.progress_token:
            if self.round is None or self.round.progress_token is None:
                return
            note = note.with_params(progressToken=self.round.progress_token)
        await self._client.notify(note)

    def begin_round(self, retry: Request) -> None:
        """Attach the client's retry to this call: stop the timeout, and deliver the answers that it brings."""
        self.round = retry
        self.latest_id = retry.id
        self.scope.deadline = math.inf
        self.files.share(retry.files)
        for key, answer in as_object(retry.param("inputResponses")).items():
            if key in self.questions:
                self.questions.pop(key).answer.resolve(answer)

    async def wait_for_news(self) -> None:
        """Wait until the call has a question for the client, or has finished."""
        while not self.questions and not self.outcome.settled.is_set():
            self.has_news = trio.Event()
            await self.has_news.wait()


class OpenCalls:
    """The open calls of a stateless client, by `requestState`."""

    def __init__(self, send: Callable[[Request, Caller], Awaitable[Json]], supervisor: Supervisor) -> None:
        self._send = send
        self._supervisor = supervisor
        self._by_state: dict[str, _OpenCall] = {}

    async def call(self, request: Request, client: Caller) -> Json:
        """Start or resume a call. Return its result, or an `input_required` result if a question comes first."""
        call = self._resume(request) if is_for_an_open_call(request) else self._start(request, client)
        try:
            await call.wait_for_news()
        except trio.Cancelled:
            call.request.cancellation.update(request.cancellation)
            self._end(call)
            raise
        finally:
            call.round = None
        request.files.share(call.files)
        if call.outcome.settled.is_set():
            self._end(call)
            return await call.outcome.get()
        call.scope.relative_deadline = ANSWER_SECONDS
        questions = {key: question.as_input_request() for key, question in call.questions.items()}
        return {"resultType": INPUT_REQUIRED, "inputRequests": questions, "requestState": call.state}

    def cancel(self, notice: Notification) -> None:
        """End the open call whose latest request the client has cancelled.

        A cancellation may cross a question on its way to the client. That request has then already ended here, and
        the client will never answer.
        """
        cancelled_id = id_of(notice.params, "requestId")
        for call in list(self._by_state.values()):
            if cancelled_id is not None and call.latest_id == cancelled_id:
                call.request.cancellation.update(cancellation_in(notice))
                self._end(call)

    def note_id_in_use(self, request_id: MessageId | None) -> None:
        """Unlink `request_id` from any open call, so that cancelling the new request does not end the old call.

        A client may reuse an id once it has the reply.
        """
        for call in self._by_state.values():
            if call.latest_id == request_id:
                call.latest_id = None

    def _start(self, request: Request, client: Caller) -> _OpenCall:
        call = _OpenCall(request, client)
        self._by_state[call.state] = call
        self._supervisor.start_soon(self._run, call)
        return call

    def _resume(self, retry: Request) -> _OpenCall:
        call = self._by_state.get(retry.param("requestState"))
        if call is None or call.round is not None or call.scope.cancel_called:
            advice = advice_for(Outcome.MAY_HAVE_RUN)
            raise RpcError.of(INVALID_PARAMS, f"That requestState has expired or was used. {advice}")
        call.begin_round(retry)
        return call

    def _end(self, call: _OpenCall) -> None:
        self._by_state.pop(call.state, None)
        call.scope.cancel()

    async def _run(self, call: _OpenCall) -> None:
        """Run a call in the background. When it ends, release its files and fail its unanswered questions."""
        # A cancelled call must not give `WrongCall`, which would repeat a question that the person may have seen.
        unanswered = BridgeError(_UNANSWERED)
        try:
            with call.scope:
                await call.outcome.settle_with(self._send, call.request, call)
                unanswered = WrongCall()
                call.has_news.set()
                await trio.sleep_forever()  # The outcome stays until the client has come for it.
        finally:
            self._end(call)
            call.has_news.set()
            call.files.close()
            for question in call.questions.values():
                question.answer.reject(unanswered)
