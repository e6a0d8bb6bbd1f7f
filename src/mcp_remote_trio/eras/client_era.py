"""The top layer. It gives the client its questions, results and errors in the form of its own era."""

from ..blobs.codec import encode
from ..errors import URL_ELICITATION_REQUIRED, BridgeError, Outcome, RpcError
from ..protocol.clients import UNKNOWN_CLIENT, limits_of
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
from ..tasks import Supervisor
from ..text import over_limit
from .gateway_era import GatewayEra
from .input_rounds import finish_rounds
from .open_calls import OpenCalls, cannot_ask_now, is_for_an_open_call
from .shapes import OlderClient, for_handshake_client, for_stateless_client, may_be_asked_in
from .url_elicitation import with_links_in_message


class ClientEra(PeerProxy):
    def __init__(self, inner: Peer, gateway: GatewayEra, supervisor: Supervisor) -> None:
        super().__init__(inner)
        self._gateway = gateway
        self._open_calls = OpenCalls(self._send_round, supervisor)
        # What the client has said of itself.
        self._capabilities: JsonObject = {}
        self._version = LATEST_HANDSHAKE
        self._limits = UNKNOWN_CLIENT

    async def call(self, request: Request, caller: Caller) -> Json:
        try:
            if stateless_version(request) and request.method != INITIALIZE:
                result = await self._call_for_stateless_client(request, caller)
            else:
                result = await self._call_for_handshake_client(request, caller)
            _check_fits_on_a_line(request, result)
            return result
        except RpcError as error:
            worded = with_links_in_message(error)
            # The stateless era has no such error, and Claude Code would replace its message with one of its own.
            if error.code == URL_ELICITATION_REQUIRED and request.method == CALL_TOOL and stateless_version(request):
                return for_stateless_client(request, tool_error(str(worded)))
            raise worded from None
        except BridgeError as error:
            raise with_advice(request, error) from None

    async def notify(self, note: Notification) -> None:
        """A cancellation is taken without waiting."""
        if note.method == CANCELLED:  # Its id is the client's. The transport sends a notice of its own.
            self._open_calls.cancel(note)
        else:
            await self._inner.notify(note)

    async def _call_for_stateless_client(self, request: Request, caller: Caller) -> Json:
        self._open_calls.note_id_in_use(request.id)
        request.client_capabilities = as_object(request.meta.get(CAPABILITIES_KEY))
        if CLIENT_INFO_KEY in request.meta:
            self._limits = limits_of(request.meta[CLIENT_INFO_KEY])
        request.client = self._limits
        # Each request declares its own capabilities, and an answer to our question need declare none.
        if may_be_asked_in(request) or is_for_an_open_call(request):
            result = await self._open_calls.call(request, caller)
        else:
            result = await self._send_round(request, _NotAskable(caller))
        return for_stateless_client(request, result)

    async def _send_round(self, request: Request, caller: Caller) -> Json:
        try:
            return await self._inner.call(request, caller)
        except BridgeError as error:
            raise error.with_outcome(outcome_of_call(request, error.outcome)) from error

    async def _call_for_handshake_client(self, request: Request, caller: Caller) -> Json:
        if request.method == INITIALIZE:
            self._capabilities = as_object(request.param("capabilities"))
            self._version = agreed_version(request)
            self._limits = limits_of(request.param("clientInfo"))
        request.client_capabilities = self._capabilities
        request.client = self._limits
        result = await self._inner.call(request, caller)
        if self._gateway.era is not Era.STATELESS:
            return result
        result = await finish_rounds(self._inner, request, OlderClient(caller, self._version), result)
        return for_handshake_client(request, result, self._version)


def _check_fits_on_a_line(request: Request, result: Json) -> None:
    """Fail one request whose result would make the client end the whole connection."""
    limit = request.client.max_result_bytes
    if request.client.max_line_bytes is not None and (size := encode(result).size) > limit:
        error = BridgeError(f"The result is {over_limit(size, limit)} that this client takes. Ask for less at a time.")
        raise error.with_outcome(Outcome.RAN)


class _NotAskable(CallerProxy):
    """A stateless client takes no requests, only the rounds of some of its own."""

    async def ask(self, request: Request) -> Json:
        if request.method == PING:
            return {}
        raise cannot_ask_now()
