"""JSON-RPC messages, and the interfaces between the layers of the bridge.

A request goes down the stack through `Peer.call`, which returns its result or raises a `BridgeError`. Whatever the
gateway sends meanwhile comes back up through the `Caller` that was passed with the request. A request from the
gateway to the client, such as an elicitation, is called a *question*.

Relayed JSON stays in plain dicts and lists, and is not validated. Read it with `as_object`, `as_list`, `as_text`
and `object_at`, which give an empty value where a peer sent the wrong type.
"""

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
    """Return the value if it is a JSON object, or else an empty one. A peer may send any type anywhere."""
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else ""


def object_at(value: Json, *keys: str) -> JsonObject:
    """Return `value[key][key]...`, or an empty object if any step is missing or is not an object."""
    for key in keys:
        value = as_object(value).get(key)
    return as_object(value)


def without(value: JsonObject, *keys: str) -> JsonObject:
    """Return a shallow copy of the object without these keys."""
    return {key: item for key, item in value.items() if key not in keys}


@attrs.define(eq=False)
class Message:
    """The base of requests and notifications. A layer never mutates a message: it passes on a changed copy."""

    method: str
    params: Json = None
    # Top-level members that JSON-RPC does not define. They are relayed unchanged.
    unknown_fields: JsonObject = attrs.field(factory=dict, kw_only=True)
    # Keeps open the files that back this message's long strings. A request's also holds those of its result.
    files: OpenFiles = attrs.field(default=NO_OWNER, kw_only=True)

    def param(self, name: str) -> Json:
        """Return the named parameter, or None if it is missing or `params` is not an object."""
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
        """Return a copy whose `_meta` is replaced by `meta`, or removed if `meta` is empty."""
        params = without(as_object(self.params), "_meta")
        if meta:
            params["_meta"] = meta
        return attrs.evolve(self, params=params)

    def to_json(self, message_id: MessageId | None = None) -> JsonObject:
        """Return the JSON-RPC object to send: a request if `message_id` is given, or else a notification."""
        message: JsonObject = {"jsonrpc": "2.0"}
        if message_id is not None:
            message["id"] = message_id
        message["method"] = self.method
        if self.params is not None:
            message["params"] = self.params
        message.update(self.unknown_fields)
        return message


class Notification(Message):
    """A message that gets no reply. Its files stay open only until `notify` returns."""


def cancellation_in(notice: Notification) -> JsonObject:
    """Return the parameters of a cancellation notice other than `requestId`, such as its `reason`.

    Return nothing if part of the notice is in a file, since its files close before the parameters are sent on.
    """
    return {} if notice.files.held else without(as_object(notice.params), "requestId")


def _do_nothing() -> None:
    pass


@attrs.define(eq=False, kw_only=True)
class Request(Message):
    """A message that expects a reply, with the context that the layers need to handle it."""

    # The id that the sender gave it. A transport that sends the request on gives it a new id.
    id: MessageId | None = None
    # What the client can be asked, whatever its era. The top layer fills it in, before any other sees the request.
    client_capabilities: JsonObject = attrs.field(factory=dict)
    # The limits of the client that made it, and when that client's timeout began. The top layer fills these in too.
    client: ClientLimits = UNKNOWN_CLIENT
    arrived_at: float = 0
    # Capabilities that a layer declares to the gateway on top of the client's, whatever the gateway's era.
    bridge_capabilities: JsonObject = attrs.field(factory=dict)
    # True if the result only goes to the client, so that the bulk of a large one may stay unparsed.
    is_relayed: bool = False
    # Whether an HTTP 429 is waited out and retried. False for a caller that paces itself, and so wants the error.
    waits_out_throttling: bool = True
    # Filled with the sender's reason before the request's task is cancelled.
    cancellation: JsonObject = attrs.field(factory=dict)
    # For a question: called once it is on its way to the client. Until then, the stream that it came on is not read.
    on_forwarded: Callable[[], None] = _do_nothing

    def cancel_notice(self, sent_as: MessageId) -> Notification:
        """Return the notification that cancels this request, which was sent on under the id `sent_as`."""
        return Notification(CANCELLED, self.cancellation | {"requestId": sent_as})


@attrs.define(eq=False)
class Response:
    """A reply to a request. It is an error if `error` is set. `id` is None if the peer named no request."""

    id: MessageId | None
    result: Json = None
    error: JsonObject | None = None
    files: OpenFiles = attrs.field(default=NO_OWNER, kw_only=True)


class Caller(Protocol):
    """Whoever made a call, as seen from inside the call. The call's progress and questions are sent here.

    The caller of `initialize` also gets the messages that belong to no call. A transport's reader waits for
    `notify`, so `notify` may wait for the client, but must never wait for the gateway.
    """

    async def ask(self, request: Request) -> Json:
        """Send a question toward the client, and return the result that it answers with."""

    async def notify(self, note: Notification) -> None: ...


class Peer(Protocol):
    """A layer of the bridge. Failures are `BridgeError`s; cancelling the task cancels the request."""

    async def call(self, request: Request, caller: Caller) -> Json: ...
    async def notify(self, note: Notification) -> None: ...


class Transport(Peer, Protocol):
    """The bottom layer: a `Peer` that talks to the gateway."""

    async def listen(self, client: Caller, on_connected: Callable[[], None]) -> None:
        """Pass the messages that belong to no call to `client`, for as long as the gateway offers them.

        Call `on_connected` once there is no more reason to wait for the stream, even if it failed to open. Raise
        `SessionLost` when the session ends.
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
    """Return the id under `key`, or None if it is missing or is not a string or a number. A boolean is no id."""
    found = as_object(message).get(key)
    return found if type(found) in (str, int, float) else None


def id_as_text(message_id: MessageId | None) -> str:
    """Normalize an id for comparison. A server may send our id 4 back as `"4"` or as `4.0`."""
    if isinstance(message_id, float) and message_id.is_integer():
        message_id = int(message_id)
    return str(message_id)


def parse_message(message: Json, files: OpenFiles) -> Request | Notification | Response:
    """Validate a parsed JSON value as a JSON-RPC message, and return it. Raise `RpcError` if it is not one.

    A request gets its own hold on `files`, which whoever answers it must close. Other messages only borrow `files`.
    """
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
    """Return a `tools/call` result that reports a failure. Unlike a JSON-RPC error, it is meant for the model."""
    return {"content": [text_block(text)], "isError": True}
