"""MCP's revisions, and the names and rules that differ between them.

The revisions fall into two *eras*. In the handshake era, up to 2025-11-25, a session starts with `initialize`. In
the stateless era, from 2026-07-28, there is no session, and each request carries its version and capabilities in
`_meta`. The `eras` package translates between the two.
"""

import enum
from typing import NamedTuple

import attrs

from ..errors import UNSUPPORTED_VERSION, RpcError
from .messages import (
    CALL_TOOL,
    DISCOVER,
    GET_PROMPT,
    LIST_TOOLS,
    READ_RESOURCE,
    Json,
    JsonObject,
    Message,
    Request,
    as_object,
    without,
)


class Era(enum.Enum):
    """Whether a peer starts with an `initialize` handshake, or is stateless."""

    HANDSHAKE = enum.auto()
    STATELESS = enum.auto()


# A revision's name is its date, so names compare in order of age.
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
LATEST_HANDSHAKE = HANDSHAKE_VERSIONS[-1]
STATELESS = "2026-07-28"

# Keys of `_meta`.
_RESERVED = "io.modelcontextprotocol/"
VERSION_KEY = _RESERVED + "protocolVersion"
CLIENT_INFO_KEY = _RESERVED + "clientInfo"
CAPABILITIES_KEY = _RESERVED + "clientCapabilities"
LOG_LEVEL_KEY = _RESERVED + "logLevel"
SERVER_INFO_KEY = _RESERVED + "serverInfo"
SUBSCRIPTION_KEY = _RESERVED + "subscriptionId"
# The keys that a stateless request carries in place of a handshake.
REQUEST_KEYS = (VERSION_KEY, CLIENT_INFO_KEY, CAPABILITIES_KEY, LOG_LEVEL_KEY)
_TRACE_KEYS = ("traceparent", "tracestate", "baggage")

TASKS_EXTENSION = _RESERVED + "tasks"
# The `resultType` with which a stateless server asks questions. The client then repeats the request with its
# answers, and each such request is a *round*.
INPUT_REQUIRED = "input_required"
# The only requests that may be answered with `INPUT_REQUIRED`.
METHODS_WITH_ROUNDS = (CALL_TOOL, GET_PROMPT, READ_RESOURCE)

# Each list method, and the key that its result fills.
LISTS = {
    LIST_TOOLS: "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
CACHEABLE = frozenset({DISCOVER, READ_RESOURCE, *LISTS})


class ListChange(NamedTuple):
    """The names with which a change to one list is subscribed to and announced."""

    # The key that subscribes to the notification in `subscriptions/listen`.
    filter: str
    notification: str


# By the capability whose list can change.
LIST_CHANGES = {
    name: ListChange(f"{name}ListChanged", f"notifications/{name}/list_changed")
    for name in ("tools", "prompts", "resources")
}


def is_stateless(version: Json) -> bool:
    return isinstance(version, str) and version >= STATELESS


def stateless_version(message: Message) -> str | None:
    """Return the stateless protocol version in the message's `_meta`, or None if it is a handshake-era message.

    Most layers call this for every message, so a message with no `_meta` takes a fast path.
    """
    meta = message.param("_meta")
    if not isinstance(meta, dict):
        return None
    version = meta.get(VERSION_KEY)
    return version if is_stateless(version) else None


def unsupported_version(supported: str, requested: Json) -> RpcError:
    data = {"supported": [supported], "requested": requested}
    return RpcError.of(UNSUPPORTED_VERSION, "Unsupported protocol version", data)


def agreed_version(initialize: Request) -> str:
    """Return the version to answer with when the bridge itself answers a handshake."""
    asked = initialize.param("protocolVersion")
    return asked if asked in HANDSHAKE_VERSIONS else LATEST_HANDSHAKE


def result_type(result: Json) -> Json:
    """Return the result's `resultType`. A result without one is "complete", as all are in the handshake era."""
    return as_object(result).get("resultType", "complete")


def is_complete(result: Json) -> bool:
    return bool(result_type(result) == "complete")


def without_tasks(capabilities: Json) -> JsonObject:
    """Return the capabilities without support for tasks, which each era declares under a different key."""
    capabilities = as_object(capabilities)
    kept = without(capabilities, "tasks", "extensions")
    extensions = without(as_object(capabilities.get("extensions")), TASKS_EXTENSION)
    if extensions:
        kept["extensions"] = extensions
    return kept


def own_request(method: str, params: JsonObject, cause: Request) -> Request:
    """Build a request that the bridge itself makes on behalf of the client's request `cause`.

    It has the same protocol version, capabilities and trace context, but no progress token.
    """
    meta = {key: cause.meta[key] for key in (*REQUEST_KEYS, *_TRACE_KEYS) if key in cause.meta}
    if CAPABILITIES_KEY in meta:
        # We need the answer itself, not a task to poll.
        meta[CAPABILITIES_KEY] = without_tasks(meta[CAPABILITIES_KEY])
    request = Request(method, params).with_meta(meta)
    return attrs.evolve(
        request,
        client=cause.client,
        client_capabilities=cause.client_capabilities,
        bridge_capabilities=cause.bridge_capabilities,
    )
