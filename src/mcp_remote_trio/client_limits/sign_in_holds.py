"""Keeps the client's requests waiting for a sign-in, each until just before the client would time out.

Meanwhile, a client that supports URL elicitation is asked to show the sign-in link to the person. The model never
sees that request. `holding.py` answers a request whose time runs out.
"""

import contextlib
import math
import os

import attrs
import trio

from ..auth.sign_in.shared import SharedSignIn
from ..auth.tokens.records import Invitation
from ..common.tasks import open_nursery
from ..errors import BridgeError, SignInRequired
from ..net.urls import Url
from ..protocol.clients import UNKNOWN_CLIENT, ClientLimits, seconds_to_answer
from ..protocol.messages import (
    DISCOVER,
    ELICIT,
    ELICITATION_COMPLETE,
    INITIALIZE,
    LIST_TOOLS,
    LISTEN,
    Caller,
    Notification,
    Request,
    as_object,
    object_at,
)
from ..protocol.versions import LISTS, METHODS_WITH_ROUNDS, stateless_version
from ..settings import Settings


def can_show_a_link(request: Request) -> bool:
    """Return True if the client supports URL elicitation, and can be sent one during this request."""
    if "url" not in object_at(request.client_capabilities, "elicitation"):
        return False
    return request.method in METHODS_WITH_ROUNDS or (request.method == LIST_TOOLS and not stateless_version(request))


class LinkOffer:
    """The state of asking the client to show one sign-in's link. Once the person accepts, it is not shown again."""

    def __init__(self, gateway: Url) -> None:
        # True while a handshake client has been asked, and has not answered.
        self.is_open = False
        self._is_accepted = False
        self._gateway = gateway
        self._id = os.urandom(8).hex()
        self._accepted_by: Caller | None = None

    @property
    def stands(self) -> bool:
        """Whether the person has the link: the client is showing it, or they have accepted it."""
        return self.is_open or self._is_accepted

    async def make(self, invitation: Invitation, request: Request, caller: Caller) -> None:
        """Ask the client to show the link, and record whether the person accepts. An error counts as a refusal."""
        code = f" The code is {invitation.user_code}." if invitation.user_code else ""
        params = {
            "mode": "url",
            "elicitationId": self._id,
            "url": invitation.link,
            "message": f"Sign in to {self._gateway}.{code}",
        }
        with contextlib.suppress(BridgeError):
            if as_object(await caller.ask(Request(ELICIT, params))).get("action") == "accept":
                self._is_accepted = True
                self._accepted_by = None if stateless_version(request) else caller

    async def complete(self) -> None:
        """Tell the handshake client that accepted the link that the sign-in is over, so it can close its dialog."""
        if self._accepted_by is not None:
            await self._accepted_by.notify(Notification(ELICITATION_COMPLETE, {"elicitationId": self._id}))


def hold_seconds(client: ClientLimits, method: str) -> float:
    """Return how long a request may be held before that client would give up on it."""
    limits = {DISCOVER: client.discovery_seconds, INITIALIZE: client.handshake_seconds, LISTEN: math.inf}
    return seconds_to_answer(client.first_lists_seconds if method in LISTS else limits.get(method, client.call_seconds))


@attrs.define(eq=False)
class _Hold:
    """One request that waits for the sign-in."""

    request: Request
    caller: Caller
    # When the client's own time-out began to run.
    began_at: float
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    # Locked while a stateless client has been asked to show the link, and has not answered.
    question: trio.Lock = attrs.field(factory=trio.Lock)


class SignInHolds:
    """The requests that wait for a sign-in. They share one `LinkOffer`, on which their deadlines depend."""

    def __init__(self, settings: Settings, sign_in: SharedSignIn) -> None:
        self._settings = settings
        self._sign_in = sign_in
        self._holds: set[_Hold] = set()
        self._link_offer = LinkOffer(settings.gateway)

    async def hold(self, request: Request, caller: Caller, need: SignInRequired, began_at: float) -> bool:
        """Wait for the sign-in. Return True if the person signed in before the client would have timed out.

        `began_at` is when the client's timeout for this request began.
        """
        hold = _Hold(request, caller, began_at)
        self._holds.add(hold)
        self._set_deadline(hold)
        try:
            async with open_nursery(cancel_at_exit=True) as nursery:
                if can_show_a_link(request):
                    nursery.start_soon(self._offer_link, hold)
                with hold.scope:
                    await self._sign_in.finish(need)
                # Asking a stateless client ends its request. No tool may run until it retries with the answer.
                async with hold.question:
                    return not hold.scope.cancel_called
        finally:
            self._holds.remove(hold)

    async def reset(self) -> None:
        """Complete the current link offer and prepare a new one. Call this when a sign-in ends, however it ends."""
        finished_offer, self._link_offer = self._link_offer, LinkOffer(self._settings.gateway)
        await finished_offer.complete()

    def _set_deadline(self, hold: _Hold) -> None:
        """Set when a hold ends. There is no deadline at a terminal, or while a stateless client has our question.

        A person with no browser and no link can get the link only from the model, once the request is answered. A
        long hold would only delay that, so it is then capped at the limit for an unknown client.
        """
        person = self._sign_in.person
        has_link = person.has_browser or self._link_offer.stands
        seconds = hold_seconds(hold.request.client, hold.request.method)
        if not has_link:
            seconds = min(seconds, hold_seconds(UNKNOWN_CLIENT, hold.request.method))
        if person.is_at_terminal or hold.question.locked():
            hold.scope.deadline = math.inf
        else:
            hold.scope.deadline = hold.began_at + seconds

    def _set_deadlines(self) -> None:
        for hold in self._holds:
            self._set_deadline(hold)

    async def _offer_link(self, hold: _Hold) -> None:
        """Ask this request's client to show the link, unless the person has it already, and update the deadlines."""
        invitation = await self._sign_in.unseen_invitation()
        offer = self._link_offer
        if offer.stands:
            return
        try:
            if stateless_version(hold.request):
                # A stateless client may never answer, so the offer counts for other requests only once accepted.
                async with hold.question:
                    self._set_deadline(hold)
                    await offer.make(invitation, hold.request, hold.caller)
                    hold.began_at = trio.current_time()  # The answer came in a new request, with a new timeout.
            else:
                offer.is_open = True
                self._set_deadlines()
                await offer.make(invitation, hold.request, hold.caller)
        finally:
            offer.is_open = False
            self._set_deadlines()
        # The person has declined the link and has no browser tab, so waiting any longer is pointless.
        if not offer.stands and not self._sign_in.person.has_browser:
            hold.scope.cancel()
