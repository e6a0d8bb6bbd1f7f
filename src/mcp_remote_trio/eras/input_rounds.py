"""Answers a stateless gateway's `input_required` results, by asking the client and calling again."""

import os

import trio

from ..common.retries import Backoff
from ..common.text import excerpt
from ..errors import BridgeError, Outcome
from ..protocol.messages import (
    ELICIT,
    ELICITATION_COMPLETE,
    Caller,
    Json,
    JsonObject,
    Notification,
    Peer,
    PeerProxy,
    Request,
    as_object,
    as_text,
)
from ..protocol.outcomes import failures_mean
from ..protocol.versions import INPUT_REQUIRED, result_type, stateless_version
from .shapes import CAPABILITY_FOR

MAX_ROUNDS = 32


class InputRounds(PeerProxy):
    """A layer that returns only final results. The bridge's own calls need that, whatever the client's era."""

    async def call(self, request: Request, caller: Caller) -> Json:
        return await finish_rounds(self._inner, request, caller, await self._inner.call(request, caller))


async def finish_rounds(peer: Peer, request: Request, caller: Caller, result: Json) -> Json:
    """Given the first `result` of `request`, retry until the gateway needs no more input. Return the last result.

    Each round puts the gateway's questions to `caller`. A round with no questions is a poll, so it backs off first.
    """
    if result_type(result) != INPUT_REQUIRED:
        return result
    questions = _Questions(request, caller)
    pause = Backoff(first=0.1, cap=5)
    # The tool has started, so no failure from here on may let a layer resend the original request.
    with failures_mean(Outcome.MAY_HAVE_RUN):
        for _ in range(MAX_ROUNDS):
            retry = {}
            if "requestState" in result:
                retry["requestState"] = result["requestState"]
            if as_object(result.get("inputRequests")):
                retry["inputResponses"] = await questions.ask_all(result["inputRequests"])
            else:
                await trio.sleep(pause.next())
            result = await peer.call(request.with_params(**retry), caller)
            if result_type(result) != INPUT_REQUIRED:
                await questions.report_links_complete()
                return result
    raise BridgeError(f"The gateway still wanted more input after {MAX_ROUNDS} rounds, so the call was given up.")


class _Questions:
    """Puts the `inputRequests` of one call to the client, and remembers which links the user has accepted."""

    def __init__(self, call: Request, caller: Caller) -> None:
        self._call = call
        self._caller = caller
        self._accepted_links: list[str] = []

    async def ask_all(self, input_requests: JsonObject) -> JsonObject:
        return {key: await self._ask(as_object(question)) for key, question in input_requests.items()}

    async def report_links_complete(self) -> None:
        """Send `notifications/elicitation/complete` for each accepted link.

        A 2025-11-25 client may be showing "waiting" for each link until it gets this notification.
        """
        for elicitation_id in self._accepted_links:
            await self._caller.notify(Notification(ELICITATION_COMPLETE, {"elicitationId": elicitation_id}))

    async def _ask(self, input_request: JsonObject) -> Json:
        """Ask one question and return the answer. Raise `BridgeError` if the client lacks the capability."""
        question = Request(as_text(input_request.get("method")), input_request.get("params"), files=self._call.files)
        if CAPABILITY_FOR.get(question.method) not in self._call.client_capabilities:
            error = BridgeError(f"The gateway needs {excerpt(question.method)}, which this client does not offer.")
            link = as_text(question.param("url"))
            raise error.with_note(f"It can be tried again once {link} has been opened in a browser." if link else "")
        is_link = question.method == ELICIT and question.param("mode") == "url"
        if not is_link or stateless_version(self._call):
            return await self._caller.ask(question)
        # 2025-11-25 requires an id, which the stateless era has dropped.
        elicitation_id = as_text(question.param("elicitationId")) or os.urandom(8).hex()
        answer = await self._caller.ask(question.with_params(elicitationId=elicitation_id))
        if as_object(answer).get("action") == "accept":
            self._accepted_links.append(elicitation_id)
        return answer
