"""Keeps the client's requests waiting for a sign-in, each for as long as the client will bear.

Has the client show the sign-in's link to the person, by URL elicitation. The model never sees that.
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
    """Whether the client can be asked to, during this request."""
    if "url" not in object_at(request.client_capabilities, "elicitation"):
        return False
    return request.method in METHODS_WITH_ROUNDS or (request.method == LIST_TOOLS and not stateless_version(request))


class LinkOffer:
    """For one sign-in. The client shows its link once, unless the person turns it down."""

    def __init__(self, gateway: Url) -> None:
        # While a handshake client has the question.
        self.is_open = False
        self._is_accepted = False
        self._gateway = gateway
        self._id = os.urandom(8).hex()
        self._accepted_by: Caller | None = None

    @property
    def stands(self) -> bool:
        """Whether the person has the link."""
        return self.is_open or self._is_accepted

    async def make(self, invitation: Invitation, request: Request, caller: Caller) -> None:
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
        """So that a handshake client can close its dialog."""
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
    # Held while a stateless client has our question.
    question: trio.Lock = attrs.field(factory=trio.Lock)


class SignInHolds:
    def __init__(self, settings: Settings, sign_in: SharedSignIn) -> None:
        self._settings = settings
        self._sign_in = sign_in
        self._holds: set[_Hold] = set()
        self._link_offer = LinkOffer(settings.gateway)

    async def hold(self, request: Request, caller: Caller, need: SignInRequired, began_at: float) -> bool:
        """Returns whether the person signed in before the client would have given up."""
        hold = _Hold(request, caller, began_at)
        self._holds.add(hold)
        self._set_deadline(hold)
        try:
            async with open_nursery(cancel_at_exit=True) as nursery:
                if can_show_a_link(request):
                    nursery.start_soon(self._offer_link, hold)
                with hold.scope:
                    await self._sign_in.finish(need)
                # A stateless client's request has ended with our question, and no tool may run until it is back.
                async with hold.question:
                    return not hold.scope.cancel_called
        finally:
            self._holds.remove(hold)

    async def start_afresh(self) -> None:
        """When a sign-in has ended, in any way."""
        finished_offer, self._link_offer = self._link_offer, LinkOffer(self._settings.gateway)
        await finished_offer.complete()

    def _set_deadline(self, hold: _Hold) -> None:
        """A person who has no link can only get it from the model, so then a long hold would gain nothing."""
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
        invitation = await self._sign_in.unseen_invitation()
        offer = self._link_offer
        if offer.stands:
            return
        try:
            if stateless_version(hold.request):
                # It may never come back, so its question does not count for other requests until it has.
                async with hold.question:
                    self._set_deadline(hold)
                    await offer.make(invitation, hold.request, hold.caller)
                    hold.began_at = trio.current_time()  # Its answer has come in a new request.
            else:
                offer.is_open = True
                self._set_deadlines()
                await offer.make(invitation, hold.request, hold.caller)
        finally:
            offer.is_open = False
            self._set_deadlines()
        if not offer.stands and not self._sign_in.person.has_browser:  # They have turned down their only way in.
            hold.scope.cancel()
