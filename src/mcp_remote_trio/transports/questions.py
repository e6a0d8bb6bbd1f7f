"""The gateway's questions in one session: each is put to a caller, and its answer is delivered."""

import functools
import logging
from collections.abc import Callable

import trio

from ..errors import INTERNAL_ERROR, METHOD_NOT_FOUND, BridgeError, RpcError
from ..net.urls import Url
from ..protocol.messages import Caller, Json, MessageId, Notification, Request, error_reply
from ..retries import retry
from ..tasks import Supervisor
from .incoming import Handle, IncomingCall, IncomingCalls, Send
from .outgoing import OutgoingCall

log = logging.getLogger(__name__)

# Questions that the client has been sent and has not answered.
MAX_OPEN_QUESTIONS = 2048
_ANSWER_DELAYS = (0.5, 1)


class Questions:
    """`on_unplaced_failure` hears of an answer that was lost, when it is not known which call asked."""

    def __init__(
        self, url: Url, supervisor: Supervisor, send_answer: Send, on_unplaced_failure: Callable[[BridgeError], None]
    ) -> None:
        self._url = url
        self._open = IncomingCalls(supervisor)
        self._send_answer = send_answer
        self._on_unplaced_failure = on_unplaced_failure

    async def put(self, question: Request, caller: Caller | None, asker: OutgoingCall | None) -> None:
        """Returns once it is on its way to the client, or has its answer."""
        await self._start(question, functools.partial(self._ask, caller), asker)

    async def refuse(self, question_id: MessageId, error: RpcError) -> None:
        """For one that could not be read. The gateway must not wait for ever."""

        async def refuse(question: Request) -> Json:
            raise error

        await self._start(Request("", id=question_id), refuse, None)

    def withdraw(self, notice: Notification) -> None:
        self._open.cancel(notice)

    def give_up(self, error: BridgeError) -> None:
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
        may_read_on = trio.Event()
        question.on_forwarded = may_read_on.set

        async def send_answer(message: Json) -> None:
            # A gateway that asks and takes no answers is held back too, but only past the limit.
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
        if await self._deliver(answer):
            return
        failure = BridgeError(f"The client's answer to a question could not be delivered to {self._url.authority}.")
        # The call that asked would wait for ever. If we cannot tell which it is, a short error may still reach it.
        if asker is not None:
            asker.fail(failure)
        elif "error" in answer or not await self._deliver(error_reply(answer["id"], failure)):
            self._on_unplaced_failure(failure)

    async def _deliver(self, answer: Json) -> bool:
        """A gateway ignores a second answer to one question, so it is safe to try again."""
        try:
            await retry(lambda: self._send_answer(answer), _ANSWER_DELAYS)
        except BridgeError as error:
            log.debug("An answer was not delivered: %s", error)
            return False
        return True
