"""Keeps the client's requests waiting for a sign-in, each for as long as the client will bear."""

import math

import attrs
import trio

from ..auth.link_offer import LinkOffer, can_show_a_link
from ..auth.shared_sign_in import SharedSignIn
from ..errors import SignInRequired
from ..protocol.clients import UNKNOWN_CLIENT, ClientLimits, in_time_for
from ..protocol.messages import DISCOVER, INITIALIZE, LISTEN, Caller, Request
from ..protocol.versions import LISTS, stateless_version
from ..settings import Settings
from ..tasks import open_nursery


def hold_seconds(client: ClientLimits, method: str) -> float:
    """Return how long a request may be held before that client would give up on it."""
    limits = {DISCOVER: client.discovery_seconds, INITIALIZE: client.handshake_seconds, LISTEN: math.inf}
    return in_time_for(client.first_lists_seconds if method in LISTS else limits.get(method, client.call_seconds))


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
