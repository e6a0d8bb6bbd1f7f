"""JSON-RPC messages, and the interface that every layer of the bridge offers."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import attrs

from ..common.open_files import NO_OWNER, OpenFiles
from ..errors import INVALID_REQUEST, BridgeError, RpcError
from .clients import UNKNOWN_CLIENT, ClientLimits

# A parsed JSON value. A very long string in it may be a `blobs.text.LongText`, and the bulk of
# a relayed result a `blobs.unparsed.Unparsed`.
Json = Any
JsonObject = dict[str, Any]
MessageId = str | int | float

INITIALIZE = "initialize"
INITIALIZED = "notifications/initialized"
PING = "ping"
CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
DISCOVER = "server/discover"
LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
LIST_TOOLS = "tools/list"
CALL_TOOL = "tools/call"
TOOLS_CHANGED = "notifications/tools/list_changed"
GET_PROMPT = "prompts/get"
READ_RESOURCE = "resources/read"
SUBSCRIBE = "resources/subscribe"
UNSUBSCRIBE = "resources/unsubscribe"
SET_LEVEL = "logging/setLevel"
ELICIT = "elicitation/create"
ELICITATION_COMPLETE = "notifications/elicitation/complete"
SAMPLE = "sampling/createMessage"
LIST_ROOTS = "roots/list"

_ENVELOPE = frozenset({"jsonrpc", "id", "method", "params"})


def as_object(value: Json) -> JsonObject:
    """The value if it is an object, else an empty one: peers send all sorts."""
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else ""


def object_at(value: Json, *keys: str) -> JsonObject:
    """`value[key][key]...`, or an empty object if any step is missing or is not one."""
    for key in keys:
        value = as_object(value).get(key)
    return as_object(value)


def without(value: JsonObject, *keys: str) -> JsonObject:
    return {key: item for key, item in value.items() if key not in keys}


@attrs.define(eq=False)
class Message:
    """What requests and notifications share. Layers never change one: they pass on a changed copy."""

    method: str
    params: Json = None
    unknown_fields: JsonObject = attrs.field(factory=dict, kw_only=True)
    # Keeps open the files that its strings lie in, and for a request those of its result.
    files: OpenFiles = attrs.field(default=NO_OWNER, kw_only=True)

    def param(self, name: str) -> Json:
        return self.params.get(name) if isinstance(self.params, dict) else None

    @property
    def meta(self) -> JsonObject:
        return as_object(self.param("_meta"))

    @property
    def progress_token(self) -> Json:
        return self.meta.get("progressToken")

    def with_params(self, **changes: Json) -> Self:
        return attrs.evolve(self, params=as_object(self.params) | changes)

    def with_meta(self, meta: JsonObject) -> Self:
        params = without(as_object(self.params), "_meta")
        if meta:
            params["_meta"] = meta
        return attrs.evolve(self, params=params)

    def to_json(self, message_id: MessageId | None = None) -> JsonObject:
        message: JsonObject = {"jsonrpc": "2.0"}
        if message_id is not None:
            message["id"] = message_id
        message["method"] = self.method
        if self.params is not None:
            message["params"] = self.params
        message.update(self.unknown_fields)
        return message


class Notification(Message):
    """Its files stay open only until `notify` returns."""


def cancellation_in(notice: Notification) -> JsonObject:
    """The reason, and whatever else came with it. Only what is in memory, since the notice's files close first."""
    return {} if notice.files.held else without(as_object(notice.params), "requestId")


def _nobody_waits() -> None:
    pass


@attrs.define(eq=False, kw_only=True)
class Request(Message):
    # The sender's id. Each edge numbers the requests that it sends on.
    id: MessageId | None = None
    # What the client can be asked, whatever its era. The top layer fills it in, before any other sees the request.
    client_capabilities: JsonObject = attrs.field(factory=dict)
    # The limits of the client that made it, and when that client's time-out began. The top layer fills these in too.
    client: ClientLimits = UNKNOWN_CLIENT
    arrived_at: float = 0
    # What a layer declares to the gateway on top of that, whatever its era.
    bridge_capabilities: JsonObject = attrs.field(factory=dict)
    # Whether its result only goes to the client, so that the bulk of a large one may stay unparsed.
    is_relayed: bool = False
    # Off for a caller that paces itself, and so wants to hear of a 429.
    waits_out_throttling: bool = True
    # Filled with the sender's reason before the request's task is cancelled.
    cancellation: JsonObject = attrs.field(factory=dict)
    # For a gateway's question: called once it is on its way to the client. Until then we read no more.
    on_forwarded: Callable[[], None] = _nobody_waits

    def cancel_notice(self, sent_as: MessageId) -> Notification:
        return Notification(CANCELLED, self.cancellation | {"requestId": sent_as})


@attrs.define(eq=False)
class Response:
    id: MessageId | None
    result: Json = None
    error: JsonObject | None = None
    files: OpenFiles = attrs.field(default=NO_OWNER, kw_only=True)


class Caller(Protocol):
    """Whoever made a call, as seen from inside it: progress and questions go here.

    The caller of `initialize` also gets whatever belongs to no call. A transport's reader waits for
    `notify`, so that may wait for the client, but never for the gateway.
    """

    async def ask(self, request: Request) -> Json: ...
    async def notify(self, note: Notification) -> None: ...


class Peer(Protocol):
    """A layer of the bridge. Failures are `BridgeError`s; cancelling the task cancels the request."""

    async def call(self, request: Request, caller: Caller) -> Json: ...
    async def notify(self, note: Notification) -> None: ...


class Transport(Peer, Protocol):
    async def listen(self, client: Caller, on_connected: Callable[[], None]) -> None:
        """Pass on what the gateway says outside calls, for as long as it offers to.

        Raises `SessionLost` when the session ends.
        """


class PeerProxy:
    """A base for layers, which forward what they have no reason to change."""

    def __init__(self, inner: Peer) -> None:
        self._inner = inner

    async def call(self, request: Request, caller: Caller) -> Json:
        return await self._inner.call(request, caller)

    async def notify(self, note: Notification) -> None:
        await self._inner.notify(note)


class CallerProxy:
    """A base for callers that change some of what passes to another."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    async def ask(self, request: Request) -> Json:
        return await self._caller.ask(request)

    async def notify(self, note: Notification) -> None:
        await self._caller.notify(note)


def id_of(message: Json, key: str = "id") -> MessageId | None:
    found = as_object(message).get(key)
    return found if type(found) in (str, int, float) else None


def id_as_text(message_id: MessageId | None) -> str:
    """For comparing ids. A server may send our number back as a string, or as `4.0`."""
    if isinstance(message_id, float) and message_id.is_integer():
        message_id = int(message_id)
    return str(message_id)


def parse_message(message: Json, files: OpenFiles) -> Request | Notification | Response:
    """A request gets its own hold on the `files`, which its responder closes. The others borrow them."""
    fields = as_object(message)
    method = fields.get("method")
    params = fields.get("params")
    if method is None:
        if isinstance(fields.get("error"), dict):
            return Response(id_of(fields), error=fields["error"], files=files)
        if "result" in fields and "id" in fields:
            return Response(id_of(fields), fields["result"], files=files)
    if not isinstance(method, str):
        raise _invalid('it needs a "method", or else a "result" or an "error"')
    if fields.get("jsonrpc") != "2.0":
        raise _invalid('it needs "jsonrpc": "2.0"')
    if params is not None and not isinstance(params, (dict, list)):
        raise _invalid('"params" must be an object')
    unknown = {key: fields[key] for key in fields.keys() - _ENVELOPE}
    if "id" not in fields:
        return Notification(method, params, unknown_fields=unknown, files=files)
    if id_of(fields) is None:
        raise _invalid('"id" must be a string or a number')
    return Request(method, params, unknown_fields=unknown, files=OpenFiles().share(files), id=fields["id"])


def _invalid(reason: str) -> RpcError:
    return RpcError.of(INVALID_REQUEST, f"Not a JSON-RPC message: {reason}.")


def result_reply(message_id: MessageId | None, result: Json) -> JsonObject:
    return {"jsonrpc": "2.0", "id": message_id, "result": result}


def error_reply(message_id: MessageId | None, error: BridgeError) -> JsonObject:
    return {"jsonrpc": "2.0", "id": message_id, "error": error.to_json()}


class AddedBlock(JsonObject):
    """A text block that the bridge adds to a result, and that is therefore no part of the tool's own answer."""


def text_block(text: Json) -> JsonObject:
    return {"type": "text", "text": text}


def tool_error(text: str) -> JsonObject:
    return {"content": [text_block(text)], "isError": True}
