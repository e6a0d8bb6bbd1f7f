"""The top layer. It gives the client its questions, results and errors in the form of its own era."""

import trio

from ..common.tasks import Supervisor
from ..errors import URL_ELICITATION_REQUIRED, BridgeError, RpcError
from ..protocol.clients import limits_of
from ..protocol.messages import (
    CALL_TOOL,
    CANCELLED,
    INITIALIZE,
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
    tool_error,
)
from ..protocol.outcomes import outcome_of_call, with_advice
from ..protocol.versions import (
    CAPABILITIES_KEY,
    CLIENT_INFO_KEY,
    LATEST_HANDSHAKE,
    Era,
    agreed_version,
    stateless_version,
)
from ..settings import Environment
from .input_rounds import finish_rounds
from .open_calls import OpenCalls, cannot_ask_now, is_for_an_open_call
from .router import EraRouter
from .shapes import HandshakeClientProxy, for_handshake_client, for_stateless_client, may_be_asked_in
from .url_elicitation import with_links_in_message


class ClientEra(PeerProxy):
    """The layer that hides the client's era from the layers below.

    It fills in each request's `client`, `client_capabilities` and `arrived_at` before any other layer sees them.
    """

    def __init__(self, inner: Peer, gateway: EraRouter, env: Environment, supervisor: Supervisor) -> None:
        super().__init__(inner)
        self._gateway = gateway
        self._open_calls = OpenCalls(self._send_round, supervisor)
        # What the client has said of itself.
        self._capabilities: JsonObject = {}
        self._version = LATEST_HANDSHAKE
        self._env = env
        self._identify(None)

    def _identify(self, client_info: Json) -> None:
        """Record which client this is, and look up its timeouts and its limit on the size of a result."""
        env, self._client_info = self._env, client_info
        self.limits = limits_of(client_info, env.client_start_seconds, env.client_call_seconds, env.max_result_bytes)

    async def call(self, request: Request, caller: Caller) -> Json:
        request.arrived_at = trio.current_time()
        try:
            if stateless_version(request) and request.method != INITIALIZE:
                return await self._call_for_stateless_client(request, caller)
            return await self._call_for_handshake_client(request, caller)
        except RpcError as error:
            worded = with_links_in_message(error)
            # The stateless era has no such error, and Claude Code would replace its message with one of its own.
            if error.code == URL_ELICITATION_REQUIRED and request.method == CALL_TOOL and stateless_version(request):
                return for_stateless_client(request, tool_error(str(worded)))
            raise worded from None
        except BridgeError as error:
            raise with_advice(request, error) from None

    async def notify(self, note: Notification) -> None:
        """Pass a notification on. A cancellation first ends the open call that it names, without any wait."""
        if note.method == CANCELLED:
            self._open_calls.cancel(note)
        await self._inner.notify(note)

    async def _call_for_stateless_client(self, request: Request, caller: Caller) -> Json:
        """Send a request on, through `OpenCalls` if the client can be asked questions during it."""
        self._open_calls.note_id_in_use(request.id)
        request.client_capabilities = as_object(request.meta.get(CAPABILITIES_KEY))
        if request.meta.get(CLIENT_INFO_KEY, self._client_info) != self._client_info:
            self._identify(request.meta[CLIENT_INFO_KEY])
        request.client = self.limits
        # Each request declares its own capabilities, and an answer to our question need declare none.
        if may_be_asked_in(request) or is_for_an_open_call(request):
            result = await self._open_calls.call(request, caller)
        else:
            result = await self._send_round(request, _NotAskable(caller))
        return for_stateless_client(request, result)

    async def _send_round(self, request: Request, caller: Caller) -> Json:
        """Send one request down. A failure reports the outcome of the whole call, and not only of this round."""
        try:
            return await self._inner.call(request, caller)
        except BridgeError as error:
            raise error.with_outcome(outcome_of_call(request, error.outcome)) from error

    async def _call_for_handshake_client(self, request: Request, caller: Caller) -> Json:
        """Send a request on. If the gateway is stateless, finish its rounds and convert the result for the client."""
        if request.method == INITIALIZE:
            self._capabilities = as_object(request.param("capabilities"))
            self._version = agreed_version(request)
            self._identify(request.param("clientInfo"))
        request.client_capabilities = self._capabilities
        request.client = self.limits
        result = await self._inner.call(request, caller)
        if self._gateway.era is not Era.STATELESS:
            return result
        result = await finish_rounds(self._inner, request, HandshakeClientProxy(caller, self._version), result)
        return for_handshake_client(request, result, self._version)


class _NotAskable(CallerProxy):
    """The caller for a stateless request that cannot carry questions. It answers a ping, and refuses the rest.

    A stateless client accepts no requests. It can be asked only through the results of some of its own.
    """

    async def ask(self, request: Request) -> Json:
        if request.method == PING:
            return {}
        raise cannot_ask_now()
