"""Turns "needs a sign-in" into one, and holds the refused request meanwhile.

A person may take minutes and a client will not. So each request is held for a while, and is then
answered here in a way that lets the client carry on.
"""

import math

import trio

from .. import NAME, __version__
from ..errors import METHOD_NOT_FOUND, AuthError, Outcome, RpcError, SignInRequired
from ..protocol.clients import UNKNOWN_CLIENT
from ..protocol.messages import (
    ACKNOWLEDGED,
    CALL_TOOL,
    DISCOVER,
    INITIALIZE,
    LIST_TOOLS,
    LISTEN,
    PING,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Notification,
    Peer,
    PeerProxy,
    Request,
    as_object,
    object_at,
    text_block,
    tool_error,
)
from ..protocol.outcomes import advice_for, may_resend, outcome_of_call
from ..protocol.versions import (
    LIST_CHANGES,
    LISTS,
    SERVER_INFO_KEY,
    agreed_version,
    own_request,
    stateless_version,
)
from ..settings import Settings
from ..tasks import Supervisor
from .holds import Holds, hold_seconds
from .last_opening import LastOpening
from .shared_sign_in import SharedSignIn

SIGN_IN_TOOL = "mcp_remote_sign_in"

_RECONNECT = (
    "This server connected while the user was still signing in, so its own instructions and some of its features "
    "are missing. Once they have signed in, they can reconnect it to get those."
)


class SignInGate(PeerProxy):
    """For the client's own requests."""

    def __init__(
        self, inner: Peer, settings: Settings, sign_in: SharedSignIn, last_opening: LastOpening, supervisor: Supervisor
    ) -> None:
        super().__init__(inner)
        self._sign_in = sign_in
        self._last_opening = last_opening
        self._supervisor = supervisor
        sign_in.observers.append(self._after_sign_in)
        self._holds = Holds(settings, sign_in)
        self._has_answered_opening = False
        # The capabilities whose lists we have answered in the gateway's place.
        self._stale_lists: set[str] = set()
        self._handshake_client: Caller | None = None

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == INITIALIZE:
            self._handshake_client = caller
        elif request.method == LISTEN:
            caller = _Subscriber(caller, self._stale_lists)
        arrived_at = trio.current_time()
        while True:
            try:
                return await self._forward(request, caller)
            except SignInRequired as need:
                if not may_resend(request, need):
                    raise
                if request.method == PING:  # A client's keep-alive is nobody asking for anything.
                    return {}
                if not await self._holds.hold(request, caller, need, arrived_at):
                    return await self._answer_meanwhile(request)

    async def _forward(self, request: Request, caller: Caller) -> Json:
        if request.method == CALL_TOOL and request.param("name") == SIGN_IN_TOOL:
            await self._inner.call(own_request(LIST_TOOLS, {}, request), caller)
            await self._announce_stale_lists()  # The person may have signed in at a terminal.
            done = "Signed in. If the gateway's tools have not appeared, ask the user to reconnect this server."
            return {"content": [text_block(done)]}
        try:
            result = await self._inner.call(request, caller)
        except RpcError as error:
            # Not knowing better, we told the client that the gateway has every kind of list.
            if self._has_answered_opening and request.method in LISTS and error.code == METHOD_NOT_FOUND:
                return {LISTS[request.method]: []}
            raise
        if request.method in (INITIALIZE, DISCOVER) and self._sign_in.is_in_use:
            self._supervisor.start_soon(self._last_opening.remember, request.method, as_object(result))
        return result

    async def _answer_meanwhile(self, request: Request) -> Json:
        notice = self._sign_in.notice
        if request.method in (INITIALIZE, DISCOVER):
            self._has_answered_opening = True
            self._stale_lists.add("tools")
            return _opening_result(request, await self._last_opening.recall(request.method))
        if request.method == LIST_TOOLS:
            self._stale_lists.add("tools")
            return {"tools": [{"name": SIGN_IN_TOOL, "description": notice, "inputSchema": {"type": "object"}}]}
        if request.method in LISTS:
            self._stale_lists.add(request.method.partition("/")[0])
            return {LISTS[request.method]: []}
        if request.method == CALL_TOOL:
            outcome = outcome_of_call(request, Outcome.NOT_RUN)
            return tool_error(f"{advice_for(outcome)} {notice}")
        raise AuthError(notice)

    async def _after_sign_in(self, has_succeeded: bool) -> None:
        await self._holds.start_afresh()
        if has_succeeded:
            await self._announce_stale_lists()

    async def _announce_stale_lists(self) -> None:
        while self._handshake_client and self._stale_lists:
            change = LIST_CHANGES[self._stale_lists.pop()]
            await self._handshake_client.notify(Notification(change.notification))


class FollowUpGate(PeerProxy):
    """For the calls that we make after a tool has run, such as for its file's chunks.

    Were their refusal left to `SignInGate`, it could only send the client's call again.
    """

    def __init__(self, inner: Peer, sign_in: SharedSignIn) -> None:
        super().__init__(inner)
        self._sign_in = sign_in

    async def call(self, request: Request, caller: Caller) -> Json:
        seconds = math.inf if self._sign_in.person.is_at_terminal else hold_seconds(UNKNOWN_CLIENT, request.method)
        deadline = trio.current_time() + seconds
        while True:
            try:
                return await self._inner.call(request, caller)
            except SignInRequired as need:
                if not may_resend(request, need):
                    raise
                with trio.move_on_at(deadline) as hold:
                    await self._sign_in.finish(need)
                if hold.cancelled_caught:
                    raise AuthError(self._sign_in.notice) from None


def _opening_result(request: Request, last_time: JsonObject) -> JsonObject:
    capabilities = object_at(last_time, "capabilities") if last_time else {name: {} for name in LIST_CHANGES}
    # We answer its lists for now, and will have to say that they have changed.
    for name in LIST_CHANGES.keys() & {"tools", *capabilities}:
        capabilities[name] = object_at(capabilities, name) | {"listChanged": True}
    identity = last_time.get("serverInfo") or {"name": NAME, "version": __version__}
    result = {"capabilities": capabilities, "instructions": last_time.get("instructions") or _RECONNECT}
    if request.method == INITIALIZE:
        return result | {"protocolVersion": agreed_version(request), "serverInfo": identity}
    return result | {"supportedVersions": [stateless_version(request)], "_meta": {SERVER_INFO_KEY: identity}}


class _Subscriber(CallerProxy):
    """A stateless client hears of changes only on a subscription, once that is acknowledged."""

    def __init__(self, caller: Caller, stale_lists: set[str]) -> None:
        super().__init__(caller)
        self._stale_lists = stale_lists

    async def notify(self, note: Notification) -> None:
        await self._caller.notify(note)
        if note.method != ACKNOWLEDGED:
            return
        agreed = as_object(note.param("notifications"))
        for name, change in LIST_CHANGES.items():
            if name in self._stale_lists and agreed.get(change.filter):
                self._stale_lists.discard(name)
                await self._caller.notify(Notification(change.notification).with_meta(note.meta))
