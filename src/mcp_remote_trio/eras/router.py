"""The bottom layer. It finds out the gateway's era, and routes each message through the adapter that it needs.

The client's own era is tried first, so that a match costs no extra request. `era` is None until an answer shows it.

| The client | `era`     | Its request                                                               |
|------------|-----------|---------------------------------------------------------------------------|
| handshake  | None      | repeats the client's `initialize` first, if a sign-in has held that up    |
| handshake  | HANDSHAKE | goes to a `Session`                                                       |
| handshake  | STATELESS | goes to `ToStateless`                                                     |
| stateless  | None      | goes to the transport; a refusal that may be about the era starts a probe |
| stateless  | HANDSHAKE | goes to `ToHandshake`                                                     |
| stateless  | STATELESS | goes to the transport                                                     |

One client may be both: Claude Code sends `initialize` when `server/discover` is slow. A transport holds one session
at a time, so `initialize` ends every adapter, and a stateless request from before it must not open another.
"""

import contextlib
import functools

import attrs

from ..common.open_files import OpenFiles
from ..common.shared_work import SharedWork
from ..common.tasks import Running, Supervisor
from ..errors import AuthError, BridgeError, HttpError, NotDelivered, Outcome, RpcError, SignInRequired
from ..protocol.messages import (
    DISCOVER,
    INITIALIZE,
    INITIALIZED,
    LIST_TOOLS,
    Caller,
    Json,
    JsonObject,
    Notification,
    Peer,
    Request,
    Transport,
    as_object,
    object_at,
)
from ..protocol.outcomes import may_resend, probe_refusal
from ..protocol.versions import STATELESS, Era, is_stateless, own_request, stateless_version, unsupported_version
from .detection import (
    may_mean_wrong_era,
    names_stateless_version,
    offers_stateless,
    proves_stateless,
    refuses_discovery,
)
from .session import HANDSHAKE_SECONDS, Session, open_session
from .shapes import with_bridge_capabilities
from .to_handshake import ToHandshake, open_to_handshake
from .to_stateless import ToStateless, open_to_stateless


@attrs.define
class _Handshake:
    """The client's half of the handshake, kept so that it can be sent later or again."""

    initialize: Request
    client: Caller
    initialized: Notification | None = None


class EraRouter:
    """The `Peer` just above the transport. It detects the gateway's era, and owns the session or adapter.

    `_route` serves a handshake client, and `_adapter` serves a stateless client of a handshake gateway.
    """

    def __init__(self, transport: Transport, supervisor: Supervisor) -> None:
        self.era: Era | None = None
        self._transport = transport
        self._supervisor = supervisor
        shared = functools.partial(SharedWork, supervisor, name="The handshake", seconds=HANDSHAKE_SECONDS)

        # For a handshake client.
        self._handshake: _Handshake | None = None
        self._route: Running[Session] | Running[ToStateless] | None = None
        self._late_opening: SharedWork[Session | ToStateless] = shared(self._open_route)

        # For a stateless client. The capabilities are None until the gateway has answered `server/discover`.
        self._adapter: Running[ToHandshake] | None = None
        self._capabilities: JsonObject | None = None
        self._detection = shared(self._detect_era)
        self._discovery = shared(self._discover_capabilities, name="Discovery")

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == INITIALIZE:
            return await self._initialize(_Handshake(request, caller))
        if not stateless_version(request):
            return await self._call_for_handshake_client(request, caller)
        result = await self._call_for_stateless_client(request, caller)
        if request.method == DISCOVER:
            self._capabilities = object_at(result, "capabilities")
        return result

    async def notify(self, note: Notification) -> None:
        if self._handshake is None:
            await (self._adapter.value if self._adapter else self._transport).notify(note)
            return
        if note.method == INITIALIZED:
            self._handshake.initialized = note
        if self._route is not None:
            await self._route.value.notify(note)

    def needs_discovery(self, request: Request) -> bool:
        """Return True if `stateless_capabilities` would cost a round trip."""
        return self._capabilities is None and self.era is not Era.HANDSHAKE and bool(stateless_version(request))

    async def stateless_capabilities(self, cause: Request, caller: Caller) -> JsonObject:
        """Return the capabilities that the gateway gives in `server/discover`. A handshake gateway has none."""
        if not stateless_version(cause):
            peer = await self._handshake_peer()
            return object_at(peer.opening_result, "capabilities") if isinstance(peer, ToStateless) else {}
        if self.needs_discovery(cause):
            await self._discovery.run(cause, caller)
        return {} if self.era is Era.HANDSHAKE else self._capabilities or {}

    # A client that opens with `initialize`.

    async def _initialize(self, handshake: _Handshake) -> Json:
        """Close any earlier session or adapter, open a new route, and return the result for `initialize`."""
        self._handshake = handshake
        self._close_route()
        await self._detection.wait_until_idle()
        self._close_adapter()
        return (await self._open_route(handshake)).opening_result

    async def _call_for_handshake_client(self, request: Request, caller: Caller) -> Json:
        """Send a request on the route. If the gateway has become stateless, reopen the route and retry if safe."""
        peer = self._route.value if self._route else await self._handshake_peer()
        try:
            return await peer.call(request, caller)
        except BridgeError as error:
            has_come_back_stateless = isinstance(peer, Session) and names_stateless_version(error)
            if not has_come_back_stateless or not may_resend(request, error):
                raise
        if self._route is not None and self._route.value is peer:
            self._close_route()
        return await (await self._handshake_peer()).call(request, caller)

    async def _handshake_peer(self) -> Peer:
        """Return the route, opening it first if it is not open. Before any `initialize`, return the transport."""
        if self._route is not None:
            return self._route.value
        return self._transport if self._handshake is None else await self._late_opening.run(self._handshake)

    async def _open_route(self, handshake: _Handshake) -> Session | ToStateless:
        """Open a route for the client's handshake, make it the current one, and record the gateway's era."""
        route = await self._open_in_either_era(handshake)
        try:
            if handshake.initialized is not None:  # The client sent this before the route was open.
                # If this fails, `Session` marks itself lost and repeats the handshake on the next request.
                with contextlib.suppress(BridgeError):
                    await route.value.notify(handshake.initialized)
        except BaseException:
            route.stop()
            raise
        self._close_route()
        self._route = route
        self.era = Era.HANDSHAKE if isinstance(route.value, Session) else Era.STATELESS
        return route.value

    async def _open_in_either_era(self, handshake: _Handshake) -> Running[Session] | Running[ToStateless]:
        """Try `initialize`, and fall back to `server/discover` if the refusal may be about the era.

        If both fail, raise the first error, unless that proves the gateway stateless or the second asks for a
        sign-in.
        """
        opening = self._transport, handshake.initialize, handshake.client
        try:
            session = await self._supervisor.enter(open_session(*opening))
            version = as_object(session.value.opening_result).get("protocolVersion")
            if not (isinstance(version, str) and is_stateless(version)):
                return session
            # The gateway answered `initialize`, but named a revision that has no handshake.
            session.stop()
            raise unsupported_version(version, handshake.initialize.param("protocolVersion"))
        except BridgeError as error:
            if not may_mean_wrong_era(error):
                raise
            first_error = error
        try:
            return await self._supervisor.enter(open_to_stateless(*opening))
        except BridgeError as error:
            if isinstance(error, SignInRequired) or proves_stateless(first_error):
                raise
            raise first_error from None

    def _close_route(self) -> None:
        if self._route is not None:
            self._route.stop()
            self._route = None

    # A client that sends no `initialize`.

    async def _call_for_stateless_client(self, request: Request, caller: Caller) -> Json:
        """Send a stateless request. If the answer shows a handshake gateway, open the adapter and retry through it."""
        if self._adapter is not None:
            return await self._call_through_adapter(self._adapter, request, caller)
        if self.era is Era.STATELESS:
            return await self._transport.call(with_bridge_capabilities(request), caller)
        handshake_before = self._handshake
        try:
            result = await self._transport.call(with_bridge_capabilities(request), caller)
        except BridgeError as error:
            if self._handshake is not handshake_before or not await self._was_refused_for_era(request, caller, error):
                raise
            return await self._call_for_stateless_client(request, caller)
        if self._handshake is not handshake_before:
            return result
        if request.method == DISCOVER and not offers_stateless(result):
            await self._detection.run(request, caller)
            return await self._call_for_stateless_client(request, caller)
        if request.method == DISCOVER or "resultType" in as_object(result):
            self.era = self.era or Era.STATELESS
        return result

    async def _call_through_adapter(self, adapter: Running[ToHandshake], request: Request, caller: Caller) -> Json:
        """Send a request through the adapter. If the gateway has become stateless, retry directly if that is safe."""
        try:
            return await adapter.value.call(request, caller)
        except BridgeError as error:
            # The adapter itself refuses a revision that it does not know, with the same error.
            is_the_gateways = stateless_version(request) == STATELESS
            if not (is_the_gateways and names_stateless_version(error) and may_resend(request, error)):
                raise
        if self._adapter is adapter:  # The gateway has been replaced by a stateless one.
            self._close_adapter()
            self._capabilities = None
        return await self._transport.call(with_bridge_capabilities(request), caller)

    async def _was_refused_for_era(self, request: Request, caller: Caller, error: BridgeError) -> bool:
        """Return True if the gateway wants a handshake, and the request is safe to resend. The adapter is then open."""
        is_suspect = refuses_discovery(error) if request.method == DISCOVER else may_mean_wrong_era(error)
        if not is_suspect or proves_stateless(error):
            return False
        # Probe first: on legacy SSE or WebSocket, a handshake on the same connection would change the probe's answer.
        probe = functools.partial(self._transport.call, own_request(LIST_TOOLS, {}, request), caller)
        is_safe_to_resend = may_resend(request, error) or await probe_refusal(error, probe) is Outcome.NOT_RUN
        try:
            await self._detection.run(request, caller)
        except BridgeError as second:
            # The second failure is the better explanation, unless it would hide that a tool may have run.
            if is_safe_to_resend and not proves_stateless(second):
                raise
        return is_safe_to_resend and self._adapter is not None

    async def _detect_era(self, failed: Request, caller: Caller) -> None:
        """Find out whether a stateless request failed for the gateway's era, and if so open the adapter."""
        if self._adapter is not None or self.era is Era.STATELESS:
            return
        with OpenFiles().share(failed.files):  # `failed` may be cancelled while other requests still wait.
            if failed.method != DISCOVER:
                with contextlib.suppress(RpcError, HttpError):
                    if offers_stateless(await self._transport.call(own_request(DISCOVER, {}, failed), caller)):
                        self.era = self.era or Era.STATELESS
                        return
            self._adapter = await self._supervisor.enter(open_to_handshake(self._transport, failed))
            self.era = Era.HANDSHAKE

    async def _discover_capabilities(self, cause: Request, caller: Caller) -> None:
        """Send `server/discover`, and cache the gateway's capabilities. A transient failure caches nothing.

        A refusal counts as no capabilities, and starts no era detection. The era is in doubt only if `cause`, the
        request that needs the capabilities, is refused too.
        """
        try:
            with OpenFiles().share(cause.files):
                result = await self._transport.call(own_request(DISCOVER, {}, cause), caller)
        except (AuthError, NotDelivered):
            raise
        except BridgeError as error:
            if error.is_transient:
                return
            result = None
        self._capabilities = object_at(result, "capabilities")

    def _close_adapter(self) -> None:
        if self._adapter is not None:
            self._adapter.stop()
        self._adapter, self.era = None, None
