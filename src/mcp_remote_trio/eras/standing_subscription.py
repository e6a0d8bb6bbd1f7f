"""The one `subscriptions/listen` that we keep open to a stateless gateway for a handshake client."""

import logging
from collections.abc import Awaitable, Callable

import trio

from ..errors import INVALID_PARAMS, METHOD_NOT_FOUND, BridgeError, RpcError
from ..protocol.messages import (
    ACKNOWLEDGED,
    CANCELLED,
    LISTEN,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Notification,
    Request,
    as_list,
    as_object,
    object_at,
    without,
)
from ..protocol.versions import LIST_CHANGES, SUBSCRIPTION_KEY
from ..retries import Backoff
from ..shared_work import Promise
from ..tasks import Supervisor

log = logging.getLogger(__name__)

_ACKNOWLEDGE_SECONDS = 10

# The filter that the gateway agreed to, or None if a later subscription replaced this one first.
Acknowledgement = Promise[JsonObject | None]


class StandingSubscription:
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
        for name, change in LIST_CHANGES.items():
            if object_at(capabilities, name).get("listChanged"):
                self._list_filters[change.filter] = True
        self._replace()

    async def add_resource(self, uri: str) -> None:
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
        """A subscription's filter is fixed, so a change needs a new one."""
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
    """Keeps what is about the subscription itself from the client, which knows of none."""

    def __init__(self, client: Caller, acknowledgement: Acknowledgement) -> None:
        super().__init__(client)
        self._acknowledgement = acknowledgement

    async def notify(self, note: Notification) -> None:
        if note.method == ACKNOWLEDGED:
            self._acknowledgement.resolve(as_object(note.param("notifications")))
        elif note.method != CANCELLED:
            await self._caller.notify(note.with_meta(without(note.meta, SUBSCRIPTION_KEY)))
