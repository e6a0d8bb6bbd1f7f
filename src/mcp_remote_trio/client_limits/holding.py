"""Holds a request while the gateway needs a sign-in, or cannot be reached at startup.

A person or a network may take minutes, and a client times out sooner. So each request is held for as long as its
client will wait, and then gets a placeholder answer that lets the client carry on:

    an opening (`initialize` or discovery)   the gateway's last answer to one, cached on disk, or else a generic one
    `tools/list`                             one placeholder tool, whose description says what is wrong
    any other list                           an empty list
    `tools/call`                             a tool error that says what is wrong

Once the gateway answers, the client is notified that those lists have changed.

An outage is waited out only if the cache shows that the gateway has worked before, so a mistyped URL fails at once. A
request is resent after a sign-in only if `may_resend` allows it.
"""

import contextlib
import json
import logging
import math
from pathlib import Path

import trio

from .. import NAME, __version__
from ..auth.challenge import parse_challenge
from ..auth.credentials import Credentials, static_credential_refused
from ..auth.sign_in.shared import SharedSignIn
from ..auth.tokens.locks import state_file
from ..auth.tokens.records import Account
from ..common.retries import Backoff
from ..common.shared_work import SharedWork
from ..common.system import write_atomically
from ..common.tasks import Supervisor
from ..errors import (
    METHOD_NOT_FOUND,
    AuthError,
    BridgeError,
    NotDelivered,
    Outcome,
    RpcError,
    SignInRequired,
    Throttled,
    TlsError,
)
from ..files.output_schema import with_note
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
    as_text,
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
from .sign_in_holds import SignInHolds, hold_seconds

log = logging.getLogger(__name__)

# The placeholder tools. One of them is listed while the gateway's own tools cannot be.
SIGN_IN_TOOL = "mcp_remote_sign_in"
CONNECT_TOOL = "mcp_remote_connect"
_OPENINGS = (INITIALIZE, DISCOVER)
# OpenAI's Apps SDK has a tool ask for a sign-in under this key, with what would be a `WWW-Authenticate` header.
_CHALLENGE_KEY = "mcp/www_authenticate"
_RECONNECT = (
    "This server connected while the user was still signing in, so its own instructions and some of its features "
    "are missing. Once they have signed in, they can reconnect it to get those."
)

# The version of `OpeningCache`'s files, and the parts of a result that they keep.
FORMAT_VERSION = 1
_CACHED_KEYS = ("capabilities", "instructions", "serverInfo")


class OpeningCache:
    """A disk cache of the gateway's last answer to an opening, for when the next must be answered without the gateway.

    There is one file for each account and opening method: {"version": 1, "result": ...}. A file that cannot be read
    or written is ignored.
    """

    def __init__(self, folder: Path, account: Account) -> None:
        self._folder = folder
        self._account = account

    async def recall(self, method: str) -> JsonObject:
        """Return the cached result for that method, or an empty object if there is none."""
        with contextlib.suppress(OSError, ValueError):
            record = as_object(json.loads(await trio.Path(self._path(method)).read_bytes()))
            if record.get("version") == FORMAT_VERSION:
                return object_at(record, "result")
        return {}

    async def remember(self, method: str, result: JsonObject) -> None:
        """Cache the result's capabilities, instructions and server info, if they have changed."""
        kept = {key: result[key] for key in _CACHED_KEYS if key in result}
        if kept != await self.recall(method):
            # `json.dumps` raises TypeError for a very large result, part of which is spooled to disk.
            with contextlib.suppress(OSError, TypeError):
                content = json.dumps({"version": FORMAT_VERSION, "result": kept}).encode()
                await trio.Path(self._folder).mkdir(0o700, parents=True, exist_ok=True)
                await trio.to_thread.run_sync(write_atomically, self._path(method), content)

    def _path(self, method: str) -> Path:
        return state_file(self._folder, "opening", f"{self._account.key} {method}", ".json")


class Holding(PeerProxy):
    """The layer that holds and retries a request during a sign-in or a startup outage, and answers it if time is up."""

    def __init__(
        self, inner: Peer, credentials: Credentials, sign_in: SharedSignIn | None, supervisor: Supervisor
    ) -> None:
        """With no `sign_in`, a request that needs one fails."""
        super().__init__(inner)
        self._credentials = credentials
        self._settings = settings = credentials.settings
        self._sign_in = sign_in
        self._supervisor = supervisor
        self._last_opening = OpeningCache(settings.env.state_dir, credentials.authorizer.account)
        self._holds = SignInHolds(settings, sign_in) if sign_in else None
        if sign_in:
            sign_in.observers.append(self._after_sign_in)
        self._reaching = SharedWork(
            supervisor, self._retry_until_reached, name="Connecting", seconds=math.inf, outlives_waiters=True
        )
        # True while a gateway that worked in an earlier run has yet to answer in this one.
        self._awaits_gateway = False
        self._has_been_reached = False
        # During an outage: the latest request that is held, and the latest error's text.
        self._waiting: tuple[Request, Caller] | None = None
        self._outage = "It has not answered."
        # When the client began to wait for its opening, and for its lists. The lists share one timeout.
        self._start_began_at: float | None = None
        self._lists_began_at: float | None = None
        self._has_answered_opening = False
        # The capabilities, such as "tools", whose lists got a placeholder and need a `list_changed` notification.
        self._stale_lists: set[str] = set()
        self._handshake_client: Caller | None = None
        # The challenges from tools' results that have led to a sign-in. If one comes again, another would not help.
        self._answered_challenges: set[str] = set()

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == INITIALIZE:
            self._handshake_client = caller
        elif request.method == LISTEN:
            caller = _Subscriber(caller, self._stale_lists)
        if request.method in _OPENINGS and request.client.has_model and not self._has_been_reached:
            self._awaits_gateway = bool(await self._last_opening.recall(request.method))
        while True:
            try:
                return await self._forward(request, caller)
            except SignInRequired as need:
                self._has_been_reached, self._awaits_gateway = True, False
                if self._sign_in is None or not may_resend(request, need):
                    raise
                if request.method == PING:  # A keep-alive is no reason to start a sign-in.
                    return {}
                if not await self._hold_for_sign_in(request, caller, need):
                    return await self._placeholder_answer(request, SIGN_IN_TOOL, self._sign_in.notice)
            except BridgeError as error:
                is_held = request.method in (*_OPENINGS, *LISTS, LISTEN, PING)
                if not (self._awaits_gateway and is_held and _is_an_outage(error)):
                    raise
                if request.method == PING:
                    return {}
                if not await self._hold_for_gateway(request, caller, error):
                    notice = f"This server cannot be reached, and its tools will appear once it can. {self._outage}"
                    return await self._placeholder_answer(request, CONNECT_TOOL, notice)

    async def _forward(self, request: Request, caller: Caller) -> Json:
        """Make one attempt at a request.

        A call to a placeholder tool lists the gateway's tools instead, which raises if the sign-in or the outage is
        not over.
        """
        if request.method == CALL_TOOL and request.param("name") in (SIGN_IN_TOOL, CONNECT_TOOL):
            await self._inner.call(own_request(LIST_TOOLS, {}, request), caller)
            await self._announce_stale_lists()  # The person may have signed in at a terminal.
            done = "Signed in." if request.param("name") == SIGN_IN_TOOL else "Connected."
            advice = "If the gateway's tools have not appeared, ask the user to reconnect this server."
            return {"content": [text_block(f"{done} {advice}")]}
        try:
            result = await (self._open if request.method in _OPENINGS else self._inner.call)(request, caller)
        except RpcError as error:
            # Our placeholder opening may have promised a kind of list that the gateway does not have.
            if self._has_answered_opening and request.method in LISTS and error.code == METHOD_NOT_FOUND:
                return {LISTS[request.method]: []}
            raise
        if request.method == CALL_TOOL and as_object(result).get("isError"):
            return await self._with_challenge_answered(result, request, caller)
        return result

    async def _open(self, request: Request, caller: Caller) -> Json:
        """Forward an opening, and cache its result.

        While the gateway is awaited, time out before the client does: a host that is down may stay silent and never
        refuse the connection.
        """
        seconds = hold_seconds(request.client, request.method) if self._awaits_gateway else math.inf
        with trio.move_on_at(request.arrived_at + seconds):
            result = await self._inner.call(request, caller)
            self._has_been_reached, self._awaits_gateway = True, False
            if request.client.has_model or self._credentials.authorizer.last_grant is not None:
                self._supervisor.start_soon(self._last_opening.remember, request.method, as_object(result))
            return result
        raise NotDelivered(f"{self._settings.gateway.authority} has not answered in {seconds:.0f} s.")

    def _start_of_wait(self, request: Request) -> float:
        """Return when the client's timeout for this request began, which may be before the request arrived.

        Some clients (`shares_startup_timeout`) have one timeout for their opening and their first lists together.
        """
        if request.method in _OPENINGS:
            # A client may send one kind of opening, and then the other while the first is unanswered.
            if self._start_began_at is None or not request.client.shares_startup_timeout:
                self._start_began_at = request.arrived_at
            return self._start_began_at
        if request.method not in LISTS:
            return request.arrived_at
        if self._lists_began_at is None:
            self._lists_began_at = request.arrived_at
        if request.client.shares_startup_timeout and self._start_began_at is not None:
            return self._start_began_at
        return self._lists_began_at

    async def _hold_for_gateway(self, request: Request, caller: Caller, error: BridgeError) -> bool:
        """Wait for an outage to end. Return True if the gateway answered before the client would have timed out."""
        self._waiting, self._outage = (request, caller), str(error)
        with trio.move_on_at(self._start_of_wait(request) + hold_seconds(request.client, request.method)):
            await self._reaching.run()
            return True
        return False

    async def _retry_until_reached(self) -> None:
        """Retry `tools/list` with backoff until the gateway gives any answer, and then announce the stale lists."""
        log.warning("%s Waiting for it.", self._outage)
        pauses = Backoff(first=0.25, cap=10)
        while self._awaits_gateway and self._waiting:
            await trio.sleep(pauses.next())
            request, caller = self._waiting
            try:
                await self._inner.call(own_request(LIST_TOOLS, {}, request), caller)
            except BridgeError as error:
                self._outage = str(error)
                if _is_an_outage(error):
                    continue
            self._has_been_reached, self._awaits_gateway, self._waiting = True, False, None
        await self._announce_stale_lists()

    async def _hold_for_sign_in(self, request: Request, caller: Caller, need: SignInRequired) -> bool:
        """Wait for a sign-in. Return True if the person signed in before the client would have timed out."""
        try:
            return self._holds is not None and await self._holds.hold(
                request, caller, need, self._start_of_wait(request)
            )
        except BridgeError:
            # No sign-in starts in the pause after a failed one, so `_after_sign_in` would not reset these.
            self._start_began_at = self._lists_began_at = None
            raise

    async def _with_challenge_answered(self, result: JsonObject, request: Request, caller: Caller) -> JsonObject:
        """Refresh the tokens or sign in if a tool's error result asks for that. Return the result with a note added.

        The tool may have done some work, so the call is not resent. The note tells the model what to do next. A
        result with no challenge is returned unchanged.
        """
        found = object_at(result, "_meta").get(_CHALLENGE_KEY)
        header = ", ".join(map(as_text, found if isinstance(found, list) else [found]))
        if not header:
            return result
        if self._credentials.static_source:
            return with_note(result, str(static_credential_refused(self._credentials, "in the tool's result")))
        if header in self._answered_challenges:
            return with_note(result, f"The user has signed in. To do so again, run `{self._settings.login_command}`.")
        authorizer, note = self._credentials.authorizer, "The user is signed in now. Call the tool again."
        token = authorizer.last_grant.tokens.access_token if authorizer.last_grant else None
        try:
            try:
                await authorizer.recover(token, None, parse_challenge(header))
            except SignInRequired as need:
                if self._sign_in is None:
                    raise
                if await self._hold_for_sign_in(request, caller, need):
                    self._answered_challenges.add(header)
                else:
                    note = self._sign_in.notice
        except BridgeError as error:
            note = str(error)
        return with_note(result, note)

    async def _placeholder_answer(self, request: Request, stand_in_tool: str, notice: str) -> Json:
        """Answer a request in the gateway's place, as the module's table shows. Any other raises AuthError."""
        if request.method in _OPENINGS:
            self._has_answered_opening = True
            self._stale_lists.add("tools")
            return _opening_result(request, await self._last_opening.recall(request.method))
        if request.method == LIST_TOOLS:
            self._stale_lists.add("tools")
            return {"tools": [{"name": stand_in_tool, "description": notice, "inputSchema": {"type": "object"}}]}
        if request.method in LISTS:
            self._stale_lists.add(request.method.partition("/")[0])
            return {LISTS[request.method]: []}
        if request.method == CALL_TOOL:
            outcome = outcome_of_call(request, Outcome.NOT_RUN)
            return tool_error(f"{advice_for(outcome)} {notice}")
        raise AuthError(notice)

    async def _after_sign_in(self, has_succeeded: bool) -> None:
        """Reset the timers and the link offer when a sign-in ends. If it succeeded, announce the stale lists."""
        self._start_began_at = self._lists_began_at = None
        if self._holds:
            await self._holds.reset()
        if has_succeeded:
            await self._announce_stale_lists()

    async def _announce_stale_lists(self) -> None:
        """Send a handshake client `list_changed` for each stale list. `_Subscriber` does so for a stateless client."""
        while self._handshake_client and self._stale_lists:
            change = LIST_CHANGES[self._stale_lists.pop()]
            await self._handshake_client.notify(Notification(change.notification))


def _is_an_outage(error: BridgeError) -> bool:
    """Return True if the error suggests that the gateway is down. A TLS error or a 429 comes from one that is up."""
    return error.is_transient and not isinstance(error, TlsError | Throttled)


class FollowUpGate(PeerProxy):
    """Waits for a sign-in and retries, for the bridge's own calls after a tool has run, such as for a file's chunks.

    If SignInRequired from such a call reached `Holding`, that layer could only resend the client's whole call, which
    would run the tool twice.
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
    """Build an answer to an opening from the cached one. With nothing cached, offer every kind of list."""
    capabilities = object_at(last_time, "capabilities") if last_time else {name: {} for name in LIST_CHANGES}
    # The lists will be placeholders at first, so the client must expect `list_changed` notifications.
    for name in LIST_CHANGES.keys() & {"tools", *capabilities}:
        capabilities[name] = object_at(capabilities, name) | {"listChanged": True}
    identity = last_time.get("serverInfo") or {"name": NAME, "version": __version__}
    result = {"capabilities": capabilities, "instructions": last_time.get("instructions") or _RECONNECT}
    if request.method == INITIALIZE:
        return result | {"protocolVersion": agreed_version(request), "serverInfo": identity}
    return result | {"supportedVersions": [stateless_version(request)], "_meta": {SERVER_INFO_KEY: identity}}


class _Subscriber(CallerProxy):
    """Sends a stateless client `list_changed` for each stale list, once its subscription is acknowledged.

    Such a client can hear of changes in no other way.
    """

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
