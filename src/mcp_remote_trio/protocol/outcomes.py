"""Decides whether a request that failed has run, and so whether it may be sent again.

A tool that may have run is never sent again. A layer asks `may_resend` before every resend. The HTTP client beneath
the layers is told whether a request `is_harmless`, and applies the same rule to its own retries.

| What came back                                         | Outcome      |
|--------------------------------------------------------|--------------|
| Nothing, and the request never left whole              | NOT_RUN      |
| A redirect or a 4xx that does not answer our id        | NOT_RUN      |
| A JSON-RPC error that the specification has us retry   | NOT_RUN      |
| A JSON-RPC error that a harmless probe also gets       | NOT_RUN      |
| Any other JSON-RPC error, a 5xx, a cut or garbled body | MAY_HAVE_RUN |
| But a timeout's 4xx, or any after the call's progress  | MAY_HAVE_RUN |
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
from .messages import CALL_TOOL, GET_PROMPT, INITIALIZE, LISTEN, PING, Json, Request, Response, object_at
from .versions import CACHEABLE

_HARMLESS_METHODS = CACHEABLE | {INITIALIZE, PING, LISTEN, GET_PROMPT, "completion/complete"}
_REFUSED_BEFORE_RUNNING = (HEADER_MISMATCH, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED)
# Statuses that may follow a tool's run. 303 means that a POST was carried out, and its result is elsewhere.
# The others are for a handler that was slow or failed: tower-http's timeout says 408, and proxies 499.
_AFTER_RUNNING = (303, 408, 424, 499)
# Early releases of the Go SDK send this when a session ends during a call. An unknown session gets 404.
_ENDED_DURING_CALL = (410, b"session terminated\n")
PROBE_SECONDS = 5
# The parts that may differ between two refusals with the same cause: a method's name, and ids.
_VARYING_PARTS = regex(r"\w+/[\w/]+|[\w-]*\d[\w-]*")
_ADVICE = {
    Outcome.NOT_RUN: "The tool did not run.",
    Outcome.MAY_HAVE_RUN: "The tool may have run, so check before calling it again.",
    Outcome.RAN: "The tool did run.",
}

E = TypeVar("E", bound=BridgeError)


def is_harmless(request: Request) -> bool:
    """Return True if the request is idempotent: running it twice does no more than running it once."""
    # A `requestState` may be valid for only one use.
    return request.method in _HARMLESS_METHODS and request.param("requestState") is None


def may_resend(request: Request, error: BridgeError) -> bool:
    """Return True if the failed request is safe to retry, because it did not run or is harmless to repeat."""
    return error.outcome is Outcome.NOT_RUN or is_harmless(request)


def outcome_of_call(request: Request, outcome: Outcome) -> Outcome:
    """Return the outcome of a whole call, given the outcome of its latest request.

    A request with `requestState` or `inputResponses` continues a tool that has started, so it is never `NOT_RUN`.
    """
    is_later_round = request.param("requestState") is not None or request.param("inputResponses") is not None
    return outcome_after(Outcome.MAY_HAVE_RUN if is_later_round else Outcome.NOT_RUN, outcome)


def outcome_after(earlier: Outcome, latest: Outcome) -> Outcome:
    """Combine the outcomes of a call's successive requests. A latest request that did not run undoes nothing."""
    return earlier if latest is Outcome.NOT_RUN else latest


def outcome_of_answer(error: Json) -> Outcome:
    """Return the outcome that a JSON-RPC error with our request's id implies.

    The message is ignored, because the error may be the tool's own, whatever it says.
    """
    if error.get("code") in _REFUSED_BEFORE_RUNNING:
        return Outcome.NOT_RUN
    # The files extension's draft has a server send this error before it runs the tool (section "Errors").
    if error.get("code") == MISSING_CAPABILITY and object_at(error, "data", "requiredCapabilities", "extensions"):
        return Outcome.NOT_RUN
    return Outcome.MAY_HAVE_RUN


def shows_not_run(status: int, body: bytes) -> bool:
    """Return True if an HTTP response that holds no answer to our request proves that the request did not run."""
    return 300 <= status < 500 and status not in _AFTER_RUNNING and (status, body) != _ENDED_DURING_CALL


def is_overruled_by_progress(error: BridgeError) -> bool:
    """Return True if earlier progress notifications mean that the call may have run, whatever this error says.

    Progress shows that the tool began. The exception is `URL_ELICITATION_REQUIRED`, after which the specification
    has the client call again.
    """
    return error.code != URL_ELICITATION_REQUIRED


def as_interruption(error: E) -> E:
    """Return a copy of the error, marked as one that may have interrupted a running tool. No probe can clear that."""
    interruption = error.with_outcome(Outcome.MAY_HAVE_RUN)
    interruption.may_have_interrupted = True
    return interruption


def result_of(response: Response) -> Json:
    """Return the response's result, or raise its error as an `RpcError` with the outcome that it implies."""
    if response.error is not None:
        raise RpcError(response.error, outcome_of_answer(response.error))
    return response.result


def suggests_lost_session(error: BridgeError) -> bool:
    """Return True if this failure of a request that carried a session id suggests that the session is gone.

    The specification says 404. The TypeScript SDK's example servers say 400, and others 410 or any 4xx with an
    explanation.
    """
    status = error.status or 0
    if error.code == METHOD_NOT_FOUND or status == 429:
        return False
    return status in (404, 410) or (400 <= status < 500 and error.says_session_is_gone)


async def probe_refusal(error: BridgeError, probe: Callable[[], Awaitable[Json]]) -> Outcome | None:
    """Find out whether `error` means that the gateway refuses every request of this session or era.

    Return None if it does not. Otherwise return the outcome of the request that met `error`.

    The error's text cannot settle this: a browser tool also says "session not found". But no tool answers the
    harmless `probe`, so if the probe gets the very same error, the error is not a tool's. An error that is already
    `NOT_RUN` is believed without a probe.
    """
    if error.outcome is Outcome.NOT_RUN:
        return Outcome.NOT_RUN
    try:
        with trio.move_on_after(PROBE_SECONDS):
            await probe()
    except BridgeError as second:
        if isinstance(second, RpcError | HttpError) and (second.status, second.code) == (error.status, error.code):
            # A different message may mean that the session ended while the tool was running.
            is_same = _VARYING_PARTS.sub("", str(second)) == _VARYING_PARTS.sub("", str(error))
            return Outcome.NOT_RUN if is_same and not error.may_have_interrupted else Outcome.MAY_HAVE_RUN
    return None


@contextlib.contextmanager
def failures_mean(outcome: Outcome) -> Iterator[None]:
    """Give any `BridgeError` raised in the block this outcome.

    Use it around the bridge's own work before or after a request, whose failure says nothing about that request.
    """
    try:
        yield
    except BridgeError as error:
        raise error.with_outcome(outcome) from error


def advice_for(outcome: Outcome) -> str:
    """Return the sentence that tells the model whether the tool ran."""
    return _ADVICE[outcome]


def with_advice(request: Request, error: BridgeError) -> BridgeError:
    """Return the error to send to the client, with advice on retrying. A JSON-RPC error is relayed unchanged."""
    if isinstance(error, RpcError) or error.outcome is Outcome.NOT_RUN:
        return error
    if request.method == CALL_TOOL:
        return BridgeError(f"{error} {advice_for(error.outcome)}")
    if error.is_transient:
        return BridgeError(f"{error} Try again later.")
    return error
