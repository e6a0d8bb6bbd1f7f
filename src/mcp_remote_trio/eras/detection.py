"""Infers a gateway's era from its results and errors (2026-07-28, "Versioning and Compatibility"). No I/O."""

from ..errors import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    BridgeError,
    NotDelivered,
    RpcError,
    SignInRequired,
)
from ..protocol.messages import Json, as_list, as_object, object_at
from ..protocol.versions import is_stateless

_NOT_UNDERSTOOD = (INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, HEADER_MISMATCH, UNSUPPORTED_VERSION)
# JSON-RPC leaves these codes to each server. The SDKs use them for "not initialized".
_SERVER_ERRORS = range(-32019, -31999)


def supported_versions(error: BridgeError) -> list[Json]:
    """Return the versions that an "unsupported protocol version" error offers. Any other error offers none."""
    if isinstance(error, RpcError) and error.code == UNSUPPORTED_VERSION:
        return as_list(object_at(error.error, "data").get("supported"))
    return []


def names_stateless_version(error: BridgeError) -> bool:
    """Return True if the error rejects our protocol version, and offers a stateless one."""
    return any(map(is_stateless, supported_versions(error)))


def proves_stateless(error: BridgeError) -> bool:
    """Return True if only a stateless gateway gives this error."""
    return error.code in (HEADER_MISMATCH, MISSING_CAPABILITY) or names_stateless_version(error)


def offers_stateless(discover_result: Json) -> bool:
    """Return True if a `server/discover` result lists a stateless version."""
    return any(map(is_stateless, as_list(as_object(discover_result).get("supportedVersions"))))


def may_mean_wrong_era(error: BridgeError) -> bool:
    """Return True if the gateway may have refused the request because it speaks the other era.

    Any 4xx may mean that, apart from those about credentials and throttling. Even 403 counts, since a firewall
    gives it to an unknown method.
    """
    if isinstance(error, SignInRequired):
        return False
    if error.status is not None and 400 <= error.status < 500:
        return error.status not in (401, 429)
    return isinstance(error, RpcError) and (error.code in _NOT_UNDERSTOOD or error.code in _SERVER_ERRORS)


def refuses_discovery(error: BridgeError) -> bool:
    """Return True if this failure of `server/discover` suggests a handshake gateway.

    This is wider than `may_mean_wrong_era`, since an older server may also crash or hang up on that method.
    """
    if may_mean_wrong_era(error) or isinstance(error, RpcError):
        return True
    return error.is_transient and error.status != 429 and not isinstance(error, NotDelivered)
