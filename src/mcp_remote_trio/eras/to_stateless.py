"""Serves a handshake client from a stateless gateway. `client_era` converts the results.

The gateway keeps no session, so `ToStateless` keeps that state here. It answers `initialize` from
`server/discover`, and puts the client's capabilities and log level in the `_meta` of every request. A handshake
client also expects notifications at any time, so `StandingSubscription` keeps one `subscriptions/listen` open for
it.
"""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

import attrs
import trio

from ..common.retries import Backoff
from ..common.shared_work import Promise
from ..common.tasks import Supervisor, open_supervisor
from ..errors import INVALID_PARAMS, METHOD_NOT_FOUND, BridgeError, RpcError
from ..protocol.messages import (
    ACKNOWLEDGED,
    CANCELLED,
    DISCOVER,
    INITIALIZED,
    LISTEN,
    PING,
    SET_LEVEL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Notification,
    Peer,
    Request,
    as_list,
    as_object,
    as_text,
    object_at,
    without,
)
from ..protocol.outcomes import may_resend
from ..protocol.versions import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LIST_CHANGES,
    LOG_LEVEL_KEY,
    SERVER_INFO_KEY,
    STATELESS,
    SUBSCRIPTION_KEY,
    VERSION_KEY,
    agreed_version,
    without_tasks,
)
from .detection import supported_versions
from .shapes import with_bridge_capabilities

log = logging.getLogger(__name__)

_ACKNOWLEDGE_SECONDS = 10
_ROOTS_CHANGED = "notifications/roots/list_changed"

# The filter that the gateway agreed to, or None if a later subscription replaced this one first.
Acknowledgement = Promise[JsonObject | None]


class StandingSubscription:
    """The one `subscriptions/listen` that we keep open to the gateway for a handshake client."""

    def __init__(
        self, send: Callable[[Request, Caller], Awaitable[Json]], supervisor: Supervisor, client: Caller
    ) -> None:
        self._send = send
        self._supervisor = supervisor
        self._client = client
        self._list_filters: JsonObject = {}
        self._resources: set[str] = set()
        self._scope = trio.CancelScope()
        self._acknowledgement = Acknowledgement()

    def follow_lists(self, capabilities: JsonObject) -> None:
        """Subscribe to changes in each list for which the gateway's `capabilities` say `listChanged`."""
        for name, change in LIST_CHANGES.items():
            if object_at(capabilities, name).get("listChanged"):
                self._list_filters[change.filter] = True
        self._replace()

    async def add_resource(self, uri: str) -> None:
        """Subscribe to a resource, and raise `BridgeError` if the gateway declines or the subscription fails.

        If no acknowledgement comes within `_ACKNOWLEDGE_SECONDS`, the subscription is assumed to have worked.
        """
        self._resources.add(uri)
        self._replace()
        try:
            with trio.move_on_after(_ACKNOWLEDGE_SECONDS):
                agreed = None
                while agreed is None:
                    agreed = await self._acknowledgement.get()
                if uri not in as_list(agreed.get("resourceSubscriptions")):
                    raise RpcError.of(INVALID_PARAMS, "The gateway does not offer updates for that resource.")
        except BridgeError:
            self._resources.discard(uri)
            raise

    def remove_resource(self, uri: str) -> None:
        self._resources.discard(uri)
        self._replace()

    def _replace(self) -> None:
        """Cancel the subscription, and open another if anything is wanted. An open one's filter cannot change."""
        self._scope.cancel()
        self._scope = trio.CancelScope()
        self._acknowledgement.resolve(None)
        self._acknowledgement = Acknowledgement()
        wanted = dict(self._list_filters)
        if self._resources:
            wanted["resourceSubscriptions"] = sorted(self._resources)
        if wanted:
            listen = Request(LISTEN, {"notifications": wanted})
            self._supervisor.start_soon(self._stay_subscribed, listen, self._scope, self._acknowledgement)

    async def _stay_subscribed(self, listen: Request, scope: trio.CancelScope, acknowledged: Acknowledgement) -> None:
        """Send `listen` again, with backoff, whenever it ends. Give up if the gateway does not know the method."""
        backoff = Backoff()
        with scope:
            while True:
                started = trio.current_time()
                try:
                    await self._send(listen, _Subscriber(self._client, acknowledged))
                except BridgeError as error:
                    acknowledged.reject(error)
                    log.debug("No notifications for now: %s", error)
                    if error.code == METHOD_NOT_FOUND:
                        return
                await backoff.pause(lasted=trio.current_time() - started)


class _Subscriber(CallerProxy):
    """Passes a subscription's notifications to a handshake client, which does not know of the subscription.

    So the acknowledgement, a cancellation and the subscription's id are all kept from the client.
    """

    def __init__(self, client: Caller, acknowledgement: Acknowledgement) -> None:
        super().__init__(client)
        self._acknowledgement = acknowledgement

    async def notify(self, note: Notification) -> None:
        if note.method == ACKNOWLEDGED:
            self._acknowledgement.resolve(as_object(note.param("notifications")))
        elif note.method != CANCELLED:
            await self._caller.notify(note.with_meta(without(note.meta, SUBSCRIPTION_KEY)))


class ToStateless:
    """The adapter that makes a stateless gateway look like a handshake session. Use `open_to_stateless`."""

    def __init__(self, gateway: Peer, supervisor: Supervisor, initialize: Request, client: Caller) -> None:
        # What we answer the client's `initialize` with.
        self.opening_result: JsonObject = {}
        self._gateway = gateway
        self._meta = _meta_from(initialize)
        self._subscription = StandingSubscription(self._send, supervisor, client)

    async def discover(self, initialize: Request, client: Caller) -> None:
        """Send `server/discover`, and build `opening_result` from the answer."""
        probe = attrs.evolve(Request(DISCOVER), bridge_capabilities=initialize.bridge_capabilities)
        found = as_object(await self._send(probe, client))
        if STATELESS not in as_list(found.get("supportedVersions")):
            raise BridgeError(f"The gateway speaks no revision up to {STATELESS}. Upgrade the bridge.")
        self.opening_result = {
            "protocolVersion": agreed_version(initialize),
            # The eras' task designs differ too much to translate, so neither side is offered them.
            "capabilities": without_tasks(found.get("capabilities")),
            "serverInfo": object_at(found, "_meta", SERVER_INFO_KEY) or {"name": "gateway", "version": ""},
        }
        if found.get("instructions"):
            self.opening_result["instructions"] = found["instructions"]

    async def call(self, request: Request, caller: Caller) -> Json:
        """Forward a request, or handle it here if it is a ping, a log level or a change of subscription."""
        if request.method == SET_LEVEL:
            self._meta[LOG_LEVEL_KEY] = request.param("level")
        elif request.method == SUBSCRIBE:
            await self._subscription.add_resource(as_text(request.param("uri")))
        elif request.method == UNSUBSCRIBE:
            self._subscription.remove_resource(as_text(request.param("uri")))
        elif request.method != PING:
            return await self._send(request, caller)
        return {}

    async def notify(self, note: Notification) -> None:
        if note.method == INITIALIZED:
            self._subscription.follow_lists(self.opening_result["capabilities"])
        elif note.method != _ROOTS_CHANGED:
            await self._gateway.notify(note.with_meta(note.meta | self._meta))

    async def _send(self, request: Request, caller: Caller) -> Json:
        """Send a request with the stateless `_meta`. Retry once if the gateway rejects our version yet lists it."""
        request = with_bridge_capabilities(request.with_meta(request.meta | self._meta))
        try:
            return await self._gateway.call(request, caller)
        except RpcError as error:
            # The specification has a client retry with a version from the list, even its own.
            if STATELESS not in supported_versions(error) or not may_resend(request, error):
                raise
        return await self._gateway.call(request, caller)


def _meta_from(initialize: Request) -> JsonObject:
    """Return the `_meta` that says, in each stateless request, what the client said once in `initialize`."""
    capabilities = without_tasks(initialize.param("capabilities"))
    if "roots" in capabilities:  # A stateless gateway cannot be notified that the roots have changed.
        capabilities["roots"] = without(as_object(capabilities["roots"]), "listChanged")
    meta = {VERSION_KEY: STATELESS, CAPABILITIES_KEY: capabilities}
    if initialize.param("clientInfo"):
        meta[CLIENT_INFO_KEY] = initialize.param("clientInfo")
    return meta


@contextlib.asynccontextmanager
async def open_to_stateless(gateway: Peer, initialize: Request, client: Caller) -> AsyncIterator[ToStateless]:
    """Discover the gateway in place of the client's `initialize`, and yield the adapter."""
    async with open_supervisor() as supervisor:
        adapter = ToStateless(gateway, supervisor, initialize, client)
        await adapter.discover(initialize, client)
        yield adapter
