"""Serves a stateless client from a handshake-era gateway, over one session that all its requests share.

`ToHandshake` forwards the requests, and answers `server/discover` and `subscriptions/listen` itself.

The other direction is harder. The gateway may send a notification or a question at any time, but a stateless client
accepts one only as part of a request that it has open. `SessionListener` finds that request: a `ClientCall`, or one
of the `SessionSubscriptions`. With none to carry it, a notification is dropped and a question is refused.
"""

import collections
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NoReturn

import attrs
import trio

from .. import NAME, __version__
from ..blobs.codec import read_into_memory
from ..common.tasks import Supervisor, open_supervisor
from ..errors import INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, BridgeError, Outcome, RpcError
from ..protocol.messages import (
    ACKNOWLEDGED,
    DISCOVER,
    ELICITATION_COMPLETE,
    INITIALIZE,
    INITIALIZED,
    LIST_TOOLS,
    LISTEN,
    PING,
    PROGRESS,
    READ_RESOURCE,
    SET_LEVEL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Caller,
    Json,
    JsonObject,
    Notification,
    Request,
    Transport,
    as_list,
    as_object,
    as_text,
    object_at,
    without,
)
from ..protocol.outcomes import failures_mean
from ..protocol.versions import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LATEST_HANDSHAKE,
    LIST_CHANGES,
    LOG_LEVEL_KEY,
    REQUEST_KEYS,
    SERVER_INFO_KEY,
    STATELESS,
    SUBSCRIPTION_KEY,
    stateless_version,
    unsupported_version,
    without_tasks,
)
from .open_calls import WrongCall
from .session import Session, open_session
from .shapes import may_be_asked_in, without_task_tools
from .url_elicitation import UrlElicitations

_RESOURCE_UPDATED = "notifications/resources/updated"
_FILTER_FOR = {change.notification: change.filter for change in LIST_CHANGES.values()}
# The notifications that a stateless client gets only on a subscription.
SUBSCRIBED_METHODS = frozenset({_RESOURCE_UPDATED, *_FILTER_FOR})

_LOG_MESSAGE = "notifications/message"
_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
# Above every level: a request that names none gets no log messages.
SILENT = len(_LEVELS)

CallSession = Callable[[Request], Awaitable[Json]]


@attrs.define(eq=False)
class _Subscription:
    """One open `subscriptions/listen` request, and the list changes and resources that it has been granted."""

    listen: Request
    client: Caller
    list_filters: JsonObject
    resources: list[str] = attrs.field(factory=list)

    def wants(self, note: Notification) -> bool:
        if note.method == _RESOURCE_UPDATED:
            # An update may name a part of the resource that was subscribed to.
            return as_text(note.param("uri")).startswith(tuple(self.resources))
        return _FILTER_FOR[note.method] in self.list_filters

    async def acknowledge(self) -> None:
        agreed = dict(self.list_filters)
        if self.resources:
            agreed["resourceSubscriptions"] = self.resources
        await self.send(Notification(ACKNOWLEDGED, {"notifications": agreed}))

    async def send(self, note: Notification) -> None:
        await self.client.notify(note.with_meta(note.meta | {SUBSCRIPTION_KEY: self.listen.id}))


class SessionSubscriptions:
    """Serves `subscriptions/listen` requests from a session's notifications and `resources/subscribe`."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._open: list[_Subscription] = []
        # How many subscriptions want each URI. The session itself has only one subscription to each resource.
        self._subscribers = collections.Counter[str]()

    async def publish(self, note: Notification) -> None:
        for subscription in list(self._open):
            if subscription.wants(note):
                await subscription.send(note)

    async def serve(self, listen: Request, client: Caller, offered: JsonObject, call: CallSession) -> NoReturn:
        """Serve one `subscriptions/listen` until it is cancelled.

        The client is granted as much of what it asks for as `offered`, the gateway's capabilities, allows.
        """
        asked = as_object(listen.param("notifications"))
        list_filters = {
            change.filter: True
            for name, change in LIST_CHANGES.items()
            if asked.get(change.filter) and object_at(offered, name).get("listChanged")
        }
        subscription = _Subscription(listen, client, list_filters)
        try:
            if object_at(offered, "resources").get("subscribe"):
                for uri in map(as_text, as_list(asked.get("resourceSubscriptions"))):
                    with contextlib.suppress(RpcError):  # A refused URI is left out of the acknowledgement.
                        await call(Request(SUBSCRIBE, {"uri": uri}))
                        subscription.resources.append(uri)
                        self._subscribers[uri] += 1
            await subscription.acknowledge()
            self._open.append(subscription)
            await trio.sleep_forever()
        finally:
            if subscription in self._open:
                self._open.remove(subscription)
            self._subscribers -= collections.Counter(subscription.resources)
            self._supervisor.start_soon(self._unsubscribe, subscription.resources, call)

    async def _unsubscribe(self, uris: list[str], call: CallSession) -> None:
        """Unsubscribe the session from each of `uris` that no other subscription still wants."""
        for uri in uris:
            if not self._subscribers[uri]:
                with contextlib.suppress(BridgeError):
                    await call(Request(UNSUBSCRIBE, {"uri": uri}))


def severity_of(level: Json) -> int:
    """Return a log level's rank, from 0 for "debug" upward. A missing or unknown level is `SILENT`."""
    return _LEVELS.index(level) if level in _LEVELS else SILENT


@attrs.define(eq=False)
class ClientCall:
    """A client's request that is in flight, and so can carry the gateway's questions and notifications."""

    request: Request
    caller: Caller
    open_questions: int = 0

    async def ask(self, question: Request) -> Json:
        self.open_questions += 1
        try:
            return await self.caller.ask(question)
        finally:
            self.open_questions -= 1

    def wants(self, note: Notification) -> bool:
        """Return False for a log message below this request's level, and for another request's progress."""
        if note.method == _LOG_MESSAGE:
            severity = min(severity_of(note.param("level")), SILENT - 1)
            return severity >= severity_of(self.request.meta.get(LOG_LEVEL_KEY))
        if note.method == PROGRESS:
            return bool(note.param("progressToken") == self.request.progress_token)
        return True


@attrs.frozen
class SessionListener:
    """The `Caller` that the session sees. It routes each message from the gateway to a call or a subscription."""

    subscriptions: SessionSubscriptions
    url_elicitations: UrlElicitations
    # The calls that a message may belong to, oldest first. On legacy SSE and WebSocket, that is all of them.
    calls: list[ClientCall]

    async def ask(self, request: Request) -> Json:
        """Put the gateway's question to the client through the likeliest call. If that call ends, try the next."""
        if request.method == PING:
            return {}
        askable = [call for call in reversed(self.calls) if may_be_asked_in(call.request)]
        # The newest call that is not yet waiting for an answer is the likeliest source.
        askable.sort(key=lambda call: call.open_questions > 0)
        for call in askable:
            # The choice is a guess. If an unrelated call ends first, the call that asked must still get its answer.
            with contextlib.suppress(WrongCall):
                if call in self.calls:
                    return await call.ask(request)
        if askable:
            raise WrongCall
        raise RpcError.of(METHOD_NOT_FOUND, f"A {STATELESS} client cannot be asked that outside a call.")

    async def notify(self, note: Notification) -> None:
        if note.method in SUBSCRIBED_METHODS:
            await self.subscriptions.publish(note)
        elif note.method == ELICITATION_COMPLETE:
            self.url_elicitations.take_completion(note)
        else:
            newest = next((call for call in reversed(self.calls) if call.wants(note)), None)
            if newest is not None:
                await newest.caller.notify(note)


class ToHandshake:
    """The adapter that makes a handshake session look like a stateless gateway. Use `open_to_handshake`."""

    def __init__(self, session: Session, listener: SessionListener) -> None:
        self._session = session
        self._listener = listener
        self._session_severity = SILENT

    async def call(self, request: Request, caller: Caller) -> Json:
        if stateless_version(request) != STATELESS:
            raise unsupported_version(STATELESS, stateless_version(request))
        if request.method == LISTEN:
            await self._listener.subscriptions.serve(request, caller, self._capabilities, self._send_own_request)
        if request.method == DISCOVER:
            result = self._discover_result()
        elif may_be_asked_in(request):
            send = functools.partial(self._forward, request, caller)
            result = await self._listener.url_elicitations.call(request, caller, send)
        else:
            result = await self._forward(request, caller)
        if request.method == LIST_TOOLS and "tasks" in self._capabilities:
            result = without_task_tools(result)
        return self._with_server_info(result)

    async def notify(self, note: Notification) -> None:
        await self._session.notify(note.with_meta(without(note.meta, *REQUEST_KEYS)))

    @property
    def _server(self) -> JsonObject:
        return as_object(self._session.opening_result)

    @property
    def _capabilities(self) -> JsonObject:
        return object_at(self._server, "capabilities")

    def _discover_result(self) -> Json:
        """Build a `server/discover` result from the gateway's answer to `initialize`."""
        # The eras' task designs differ too much to translate, so neither side is offered them.
        result = {"supportedVersions": [STATELESS], "capabilities": without_tasks(self._capabilities)}
        if "instructions" in self._server:
            result["instructions"] = self._server["instructions"]
        return result

    def _with_server_info(self, result: Json) -> Json:
        if not isinstance(result, dict) or "serverInfo" not in self._server:
            return result
        return result | {"_meta": object_at(result, "_meta") | {SERVER_INFO_KEY: self._server["serverInfo"]}}

    async def _send_own_request(self, request: Request) -> Json:
        """Send a request of the adapter's own, which belongs to none of the client's calls."""
        return await self._session.call(request, self._listener)

    async def _forward(self, request: Request, caller: Caller) -> Json:
        """Send a client's request in the session, without the `_meta` keys that stand in for a handshake."""
        await self._lower_log_level(request.meta.get(LOG_LEVEL_KEY))
        call = ClientCall(request, caller)
        self._listener.calls.append(call)
        try:
            plain = request.with_meta(without(request.meta, *REQUEST_KEYS))
            return await self._session.call(plain, attrs.evolve(self._listener, calls=[call]))
        except RpcError as error:
            # The stateless era reports a missing resource with a different error code.
            if error.code == RESOURCE_NOT_FOUND and request.method == READ_RESOURCE:
                raise RpcError(error.error | {"code": INVALID_PARAMS}, error.outcome) from None
            raise
        finally:
            self._listener.calls.remove(call)

    async def _lower_log_level(self, level: Json) -> None:
        """Send `logging/setLevel` if `level` is more verbose than the session's current level.

        A session has one level, so it gets the most verbose that any request has asked for. `ClientCall.wants` then
        filters the messages for each request.
        """
        if severity_of(level) < self._session_severity and "logging" in self._capabilities:
            with failures_mean(Outcome.NOT_RUN), contextlib.suppress(RpcError):
                await self._send_own_request(Request(SET_LEVEL, {"level": level}))
            self._session_severity = min(self._session_severity, severity_of(level))


@contextlib.asynccontextmanager
async def open_to_handshake(transport: Transport, first: Request) -> AsyncIterator[ToHandshake]:
    """Shake hands on the client's behalf, with the capabilities of its `first` request, and yield the adapter."""
    params = {
        "protocolVersion": LATEST_HANDSHAKE,
        "capabilities": without_tasks(first.meta.get(CAPABILITIES_KEY)),
        "clientInfo": first.meta.get(CLIENT_INFO_KEY) or {"name": NAME, "version": __version__},
    }
    initialize = Request(INITIALIZE, await read_into_memory(params), bridge_capabilities=first.bridge_capabilities)
    async with open_supervisor() as supervisor:
        listener = SessionListener(SessionSubscriptions(supervisor), UrlElicitations(), calls=[])
        async with open_session(transport, initialize, listener) as session:
            # If this is interrupted, `Session` repeats the handshake on the next request, which reports any failure.
            with contextlib.suppress(BridgeError):
                await session.notify(Notification(INITIALIZED))
            yield ToHandshake(session, listener)
