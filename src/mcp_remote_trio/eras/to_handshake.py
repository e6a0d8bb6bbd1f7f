"""Serves a stateless client from a handshake-era gateway, over one session.

A stateless client's `subscriptions/listen` requests, served from a handshake session.

Finds the stateless request or subscription that a handshake gateway's message may travel on.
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

CallSession = Callable[[Request], Awaitable[Json]]


@attrs.define(eq=False)
class _Subscription:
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
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._open: list[_Subscription] = []
        # The session has one subscription to a resource, however many of these want it.
        self._subscribers = collections.Counter[str]()

    async def publish(self, note: Notification) -> None:
        for subscription in list(self._open):
            if subscription.wants(note):
                await subscription.send(note)

    async def serve(self, listen: Request, client: Caller, offered: JsonObject, call: CallSession) -> NoReturn:
        """Until it is cancelled. `offered` is the gateway's capabilities."""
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
                    with contextlib.suppress(RpcError):  # The acknowledgement leaves it out.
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
        for uri in uris:
            if not self._subscribers[uri]:
                with contextlib.suppress(BridgeError):
                    await call(Request(UNSUBSCRIBE, {"uri": uri}))


_LOG_MESSAGE = "notifications/message"
_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
# Above every level: a request that names none gets no log messages.
SILENT = len(_LEVELS)


def severity_of(level: Json) -> int:
    return _LEVELS.index(level) if level in _LEVELS else SILENT


@attrs.define(eq=False)
class ClientCall:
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
        if note.method == _LOG_MESSAGE:
            severity = min(severity_of(note.param("level")), SILENT - 1)
            return severity >= severity_of(self.request.meta.get(LOG_LEVEL_KEY))
        if note.method == PROGRESS:
            return bool(note.param("progressToken") == self.request.progress_token)
        return True


@attrs.frozen
class SessionListener:
    subscriptions: SessionSubscriptions
    url_elicitations: UrlElicitations
    # The calls that a message may belong to, oldest first. On legacy SSE and WebSocket, that is all of them.
    calls: list[ClientCall]

    async def ask(self, request: Request) -> Json:
        if request.method == PING:
            return {}
        askable = [call for call in reversed(self.calls) if may_be_asked_in(call.request)]
        # The newest call that is not yet waiting for an answer is the likeliest source.
        askable.sort(key=lambda call: call.open_questions > 0)
        for call in askable:
            # That is a guess, and the end of the wrong call must not cost the right one its answer.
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
    def __init__(self, session: Session, listener: SessionListener) -> None:
        self._session = session
        self._listener = listener
        self._session_severity = SILENT

    async def call(self, request: Request, caller: Caller) -> Json:
        if stateless_version(request) != STATELESS:
            raise unsupported_version(STATELESS, stateless_version(request))
        if request.method == LISTEN:
            await self._listener.subscriptions.serve(request, caller, self._capabilities, self._call_for_nobody)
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
        # The eras' task designs differ too much to translate, so neither side is offered them.
        result = {"supportedVersions": [STATELESS], "capabilities": without_tasks(self._capabilities)}
        if "instructions" in self._server:
            result["instructions"] = self._server["instructions"]
        return result

    def _with_server_info(self, result: Json) -> Json:
        if not isinstance(result, dict) or "serverInfo" not in self._server:
            return result
        return result | {"_meta": object_at(result, "_meta") | {SERVER_INFO_KEY: self._server["serverInfo"]}}

    async def _call_for_nobody(self, request: Request) -> Json:
        return await self._session.call(request, self._listener)

    async def _forward(self, request: Request, caller: Caller) -> Json:
        await self._lower_log_level(request.meta.get(LOG_LEVEL_KEY))
        call = ClientCall(request, caller)
        self._listener.calls.append(call)
        try:
            plain = request.with_meta(without(request.meta, *REQUEST_KEYS))
            return await self._session.call(plain, attrs.evolve(self._listener, calls=[call]))
        except RpcError as error:
            if error.code == RESOURCE_NOT_FOUND and request.method == READ_RESOURCE:  # The code has changed.
                raise RpcError(error.error | {"code": INVALID_PARAMS}, error.outcome) from None
            raise
        finally:
            self._listener.calls.remove(call)

    async def _lower_log_level(self, level: Json) -> None:
        """The session's level is the most verbose asked for. Each request filters its own."""
        if severity_of(level) < self._session_severity and "logging" in self._capabilities:
            with failures_mean(Outcome.NOT_RUN), contextlib.suppress(RpcError):
                await self._call_for_nobody(Request(SET_LEVEL, {"level": level}))
            self._session_severity = min(self._session_severity, severity_of(level))


@contextlib.asynccontextmanager
async def open_to_handshake(transport: Transport, first: Request) -> AsyncIterator[ToHandshake]:
    """The session gets the capabilities of the client's first request."""
    params = {
        "protocolVersion": LATEST_HANDSHAKE,
        "capabilities": without_tasks(first.meta.get(CAPABILITIES_KEY)),
        "clientInfo": first.meta.get(CLIENT_INFO_KEY) or {"name": NAME, "version": __version__},
    }
    initialize = Request(INITIALIZE, await read_into_memory(params), bridge_capabilities=first.bridge_capabilities)
    async with open_supervisor() as supervisor:
        listener = SessionListener(SessionSubscriptions(supervisor), UrlElicitations(), calls=[])
        async with open_session(transport, initialize, listener) as session:
            with contextlib.suppress(BridgeError):  # The session mends that itself, or the next call says why not.
                await session.notify(Notification(INITIALIZED))
            yield ToHandshake(session, listener)
