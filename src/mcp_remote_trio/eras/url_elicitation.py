"""Turns error -32042 of 2025-11-25, which asks the user to visit a link, into questions for a stateless client.

An `accept` only means that the person has agreed to open the link. The gateway may say when they have finished
there, with `notifications/elicitation/complete`, or it may never say. So the call is also retried on a timer.
"""

from collections.abc import Awaitable, Callable

import trio

from ..errors import URL_ELICITATION_REQUIRED, RpcError
from ..protocol.messages import (
    ELICIT,
    Caller,
    Json,
    JsonObject,
    Notification,
    Request,
    as_list,
    as_object,
    as_text,
    object_at,
)
from ..protocol.outcomes import may_resend
from .input_rounds import MAX_ROUNDS

# If the gateway reports no completion, retry the call at this interval. After `MAX_POLLS` retries, ask the user again.
POLL_SECONDS = 4
MAX_POLLS = 10


class UrlElicitations:
    """Retries the calls that a gateway refuses until the user has visited a link, as to authorize a tool."""

    def __init__(self) -> None:
        # For each call that is waiting: the links it waits on, and the event for when none is left.
        self._waiting: dict[trio.Event, set[str]] = {}

    def take_completion(self, note: Notification) -> None:
        """Handle `notifications/elicitation/complete`, and wake each call that has no other link left to wait for."""
        for is_complete, unfinished in self._waiting.items():
            unfinished.discard(str(note.param("elicitationId")))
            if not unfinished:
                is_complete.set()

    async def call(self, request: Request, caller: Caller, send: Callable[[], Awaitable[Json]]) -> Json:
        """Run `send`. While it fails with links to visit, ask the client to open them, wait, and retry.

        The error is raised as it is if the client cannot open links, the user declines, or a resend is not safe.
        """
        accepted_urls: list[Json] = []
        polls = 0
        for _ in range(MAX_ROUNDS):
            try:
                return await send()
            except RpcError as error:
                links = _links_in(error)
                can_visit = "url" in object_at(request.client_capabilities, "elicitation")
                if not links or not can_visit or not may_resend(request, error):
                    raise
                urls = [link.get("url") for link in links]
                is_still_pending = urls == accepted_urls and polls < MAX_POLLS
                if not await self._wait_for_visits(request, caller, links, ask=not is_still_pending):
                    raise
                polls = polls + 1 if is_still_pending else 0
                accepted_urls = urls
        return await send()

    async def _wait_for_visits(self, request: Request, caller: Caller, links: list[JsonObject], ask: bool) -> bool:
        """Offer the links if `ask`, then wait up to `POLL_SECONDS` for completion. Return False if one is declined."""
        is_complete = trio.Event()
        # Register before asking, since the person may finish before the client sends its answer.
        self._waiting[is_complete] = {str(link.get("elicitationId")) for link in links}
        try:
            for link in links if ask else ():
                answer = await caller.ask(Request(ELICIT, link, files=request.files))
                if as_object(answer).get("action") != "accept":
                    return False
            with trio.move_on_after(POLL_SECONDS):
                await is_complete.wait()
            return True
        finally:
            del self._waiting[is_complete]


def with_links_in_message(error: RpcError) -> RpcError:
    """Return the error with its links in its message too, since clients show the model only the message."""
    urls = [url for link in _links_in(error) if (url := as_text(link.get("url"))) not in str(error)]
    if not urls:
        return error
    message = f"{error} (Ask the user to open {' and '.join(urls)} in a browser, and then try again.)"
    return RpcError(error.error | {"message": message}, error.outcome, error.status)


def _links_in(error: RpcError) -> list[JsonObject]:
    if error.code != URL_ELICITATION_REQUIRED:
        return []
    return [as_object(link) for link in as_list(object_at(error.error, "data").get("elicitations"))]
