"""Whether a request that failed has run, and so whether it may be sent again.

A tool that may have run is never sent again. Every resend in the bridge asks `may_resend` first.

| What came back                                         | Outcome      |
|--------------------------------------------------------|--------------|
| Nothing, and the request never left whole              | NOT_RUN      |
| A redirect or a 4xx that does not answer our id        | NOT_RUN      |
| A JSON-RPC error that the specification has us retry   | NOT_RUN      |
| A JSON-RPC error that a harmless probe also gets       | NOT_RUN      |
| Any other JSON-RPC error, a 5xx, a cut or garbled body | MAY_HAVE_RUN |
| But a time-out's 4xx, or any after the call's progress | MAY_HAVE_RUN |
| Any failure in a round after the first                 | MAY_HAVE_RUN |
| A result, and then our follow-up work failed           | RAN          |
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import trio

from ..common.text import regex
from ..errors import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    URL_ELICITATION_REQUIRED,
    BridgeError,
    HttpError,
    Outcome,
    RpcError,
)
from .messages import CALL_TOOL, INITIALIZE, LISTEN, PING, Json, Request, Response, object_at
from .versions import CACHEABLE

_HARMLESS_METHODS = CACHEABLE | {INITIALIZE, PING, LISTEN, "prompts/get", "completion/complete"}
_REFUSED_BEFORE_RUNNING = (HEADER_MISMATCH, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED)
# 303 means that a POST was carried out, and its result is elsewhere. The others are for a handler that
# was slow or failed: tower-http's time-out says 408, and proxies 499.
_AFTER_RUNNING = (303, 408, 424, 499)
# Early releases of the Go SDK answer so when a session ends during a call. An unknown session gets 404.
_ENDED_DURING_CALL = (410, b"session terminated\n")
PROBE_SECONDS = 5
# What may differ between two refusals for one reason: a method's name, and ids.
_PARTICULARS = regex(r"\w+/[\w/]+|[\w-]*\d[\w-]*")
_ADVICE = {
    Outcome.NOT_RUN: "The tool did not run.",
    Outcome.MAY_HAVE_RUN: "The tool may have run, so check before calling it again.",
    Outcome.RAN: "The tool did run.",
}

E = TypeVar("E", bound=BridgeError)


def is_harmless(request: Request) -> bool:
    """Whether running it twice does no more than running it once."""
    # A `requestState` may be good for one use.
    return request.method in _HARMLESS_METHODS and request.param("requestState") is None


def may_resend(request: Request, error: BridgeError) -> bool:
    return error.outcome is Outcome.NOT_RUN or is_harmless(request)


def outcome_of_call(request: Request, outcome: Outcome) -> Outcome:
    """Given that of this one request. By a later round the tool has begun, whatever became of the round."""
    is_later_round = request.param("requestState") is not None or request.param("inputResponses") is not None
    return outcome_after(Outcome.MAY_HAVE_RUN if is_later_round else Outcome.NOT_RUN, outcome)


def outcome_after(earlier: Outcome, latest: Outcome) -> Outcome:
    """For a call of several requests. That the latest did not run undoes nothing."""
    return earlier if latest is Outcome.NOT_RUN else latest


def outcome_of_answer(error: Json) -> Outcome:
    """For a JSON-RPC error that carries our request's id. It may be the tool's own, whatever its words."""
    if error.get("code") in _REFUSED_BEFORE_RUNNING:
        return Outcome.NOT_RUN
    # The files extension's draft has a server say so before it runs the tool ("Errors").
    if error.get("code") == MISSING_CAPABILITY and object_at(error, "data", "requiredCapabilities", "extensions"):
        return Outcome.NOT_RUN
    return Outcome.MAY_HAVE_RUN


def shows_not_run(status: int, body: bytes) -> bool:
    """For an HTTP response that holds no answer to our request."""
    return 300 <= status < 500 and status not in _AFTER_RUNNING and (status, body) != _ENDED_DURING_CALL


def is_overruled_by_progress(error: BridgeError) -> bool:
    """Progress shows that a tool began. But after this one error the specification has the client call again."""
    return error.code != URL_ELICITATION_REQUIRED


def as_interruption(error: E) -> E:
    interruption = error.with_outcome(Outcome.MAY_HAVE_RUN)
    interruption.may_have_interrupted = True
    return interruption


def result_of(response: Response) -> Json:
    if response.error is not None:
        raise RpcError(response.error, outcome_of_answer(response.error))
    return response.result


def suggests_lost_session(error: BridgeError) -> bool:
    """For a request that carried a session.

    The specification says 404. The TypeScript SDK's example servers say 400, and others 410 or
    any 4xx with an explanation.
    """
    status = error.status or 0
    if error.code == METHOD_NOT_FOUND or status == 429:
        return False
    return status in (404, 410) or (400 <= status < 500 and error.says_session_is_gone)


async def probe_refusal(error: BridgeError, probe: Callable[[], Awaitable[Json]]) -> Outcome | None:
    """Finds out whether the gateway refuses everything that is sent this way, for its session or its era.

    Returns None if it does not, and else the outcome of the request that met `error`. The words
    cannot tell: a browser tool also says "session not found". But no tool answers the harmless
    `probe`, so if that gets the very same error, the error is not a tool's.
    """
    if error.outcome is Outcome.NOT_RUN:
        return Outcome.NOT_RUN
    try:
        with trio.move_on_after(PROBE_SECONDS):
            await probe()
    except BridgeError as second:
        if isinstance(second, RpcError | HttpError) and (second.status, second.code) == (error.status, error.code):
            # Other words may mean that the session ended while the tool was running.
            is_same = _PARTICULARS.sub("", str(second)) == _PARTICULARS.sub("", str(error))
            return Outcome.NOT_RUN if is_same and not error.may_have_interrupted else Outcome.MAY_HAVE_RUN
    return None


@contextlib.contextmanager
def failures_mean(outcome: Outcome) -> Iterator[None]:
    """For the bridge's own work before or after a request, whose failure says nothing about that request."""
    try:
        yield
    except BridgeError as error:
        raise error.with_outcome(outcome) from error


def advice_for(outcome: Outcome) -> str:
    return _ADVICE[outcome]


def with_advice(request: Request, error: BridgeError) -> BridgeError:
    """The failure as the client hears it. The gateway's own errors are relayed as they are."""
    if isinstance(error, RpcError) or error.outcome is Outcome.NOT_RUN:
        return error
    if request.method == CALL_TOOL:
        return BridgeError(f"{error} {advice_for(error.outcome)}")
    if error.is_transient:
        return BridgeError(f"{error} Try again later.")
    return error
