"""The exceptions for every failure that we expect, and the JSON-RPC error codes.

An exception's message is for the user: it says what failed, and what to do. Whatever a layer needs to know about a
failure, such as whether a retry is safe, is in the attributes. No code parses the message.
"""

import enum
from typing import Any, Self

# JSON-RPC's own error codes.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
# MCP's error codes.
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
# These two exist only in the MCP revisions that begin with an `initialize` handshake.
RESOURCE_NOT_FOUND = -32002
URL_ELICITATION_REQUIRED = -32042


class Outcome(enum.Enum):
    """Whether the request that failed had its effect. `protocol.outcomes` has the rules."""

    NOT_RUN = enum.auto()
    MAY_HAVE_RUN = enum.auto()
    RAN = enum.auto()


class BridgeError(Exception):
    """The base class of every expected failure. Any other exception is a bug.

    The attributes below are defaults, which a subclass or a single error may override.
    """

    # The JSON-RPC error code that the client gets.
    code = INTERNAL_ERROR
    # The cautious default: a tool call is not resent unless its failure says that it did not run.
    outcome = Outcome.MAY_HAVE_RUN
    # Whether the same request might well succeed in a moment.
    is_transient = False
    # The HTTP status of the response that caused the failure, if any.
    status: int | None = None
    # Whether the gateway's own explanation is that it has no such session, or has had no handshake.
    says_session_is_gone = False
    # Whether the failure may have interrupted a running tool. If so, `protocol.outcomes.probe_refusal` does not
    # conclude NOT_RUN, even when its probe is refused in the same words.
    may_have_interrupted = False

    def to_json(self) -> dict[str, Any]:
        """Return the `error` member of a JSON-RPC response."""
        return {"code": self.code, "message": str(self)}

    def without_traceback(self) -> Self:
        """Return a copy that is cheap to store.

        A traceback keeps its frames alive, and the frames may hold a connection's buffers or a file's blocks.
        """
        return self._copy(str(self))

    def with_outcome(self, outcome: Outcome) -> Self:
        """Return a copy with another outcome. The original must not change, since several requests may share it."""
        copy = self._copy(str(self))
        copy.outcome = outcome
        return copy

    def with_note(self, note: str) -> Self:
        """Return a copy whose message ends with `note`, which is a whole sentence or empty."""
        return self._copy(f"{self} {note}".rstrip())

    def _copy(self, message: str) -> Self:
        """Copy the attributes without calling `__init__`, whose parameters differ between subclasses."""
        copy = type(self).__new__(type(self), message)
        vars(copy).update(vars(self))
        return copy


class ConfigError(BridgeError):
    """A setting, option or config file is wrong."""

    outcome = Outcome.NOT_RUN


class MessageError(BridgeError):
    """Some bytes cannot be read as a message. The text is a clause with no subject, such as "is not valid JSON"."""

    code = PARSE_ERROR


class RpcError(BridgeError):
    """A JSON-RPC error object, kept whole so that it can be relayed."""

    def __init__(self, error: dict[str, Any], outcome: Outcome, status: int | None = None) -> None:
        super().__init__(str(error.get("message")))
        self.error = error
        self.code = error.get("code", INTERNAL_ERROR)
        self.outcome = outcome
        self.status = status

    @classmethod
    def of(cls, code: int, message: str, data: Any = None) -> "RpcError":
        """Build an error with which the bridge itself refuses a request. Its outcome is NOT_RUN."""
        error = {"code": code, "message": message}
        if data is not None:
            error["data"] = data
        return cls(error, Outcome.NOT_RUN)

    def to_json(self) -> dict[str, Any]:
        return self.error


class NetworkError(BridgeError):
    """No response arrived, or the response broke off."""

    is_transient = True


class NotDelivered(NetworkError):
    """The other side never got the whole request, so it cannot have acted on it."""

    outcome = Outcome.NOT_RUN


class ProxyError(NotDelivered):
    """The proxy is misconfigured, is down, or refused the connection."""


class TlsError(NotDelivered):
    """A secure connection could not be set up."""


class AddressRefused(NotDelivered):
    """The bridge refused to connect, because the host's IP address is not allowed for this kind of request."""


class BodyRefused(NotDelivered):
    """The other side turned a request down for its size, or hung up while it was being sent."""


class HttpError(BridgeError):
    """An HTTP answer that holds no MCP message."""

    def __init__(self, message: str, outcome: Outcome, status: int) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.status = status


class Throttled(BridgeError):
    """A rate limit was hit: HTTP 429, or a tool's report of one. `retry_after` is in seconds."""

    outcome = Outcome.NOT_RUN
    is_transient = True
    status = 429

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class SessionLost(BridgeError):
    """The gateway no longer knows our session."""

    outcome = Outcome.NOT_RUN


class AuthError(BridgeError):
    """Credentials were refused, or could not be obtained."""

    outcome = Outcome.NOT_RUN


class SignInRequired(AuthError):
    """No usable token can be obtained unless a person signs in.

    `challenge` is the gateway's parsed `WWW-Authenticate` header. `refused_token` is the access token that the request
    carried, so that the sign-in can tell whether another process has stored a better one.
    """

    def __init__(self, message: str, challenge: dict[str, str], refused_token: str | None) -> None:
        super().__init__(message)
        self.challenge = challenge
        self.refused_token = refused_token
        # A sentence that quotes the gateway's reason, if it gave one.
        self.gateway_said = ""


class TabLeftOpen(SignInRequired):
    """Another process opened a sign-in tab a moment ago, and may have exited since.

    Passed to a sign-in as its `need`, this means: listen for that tab's redirect, but do not open a new tab. The
    sign-in raises it if the tab leads nowhere.
    """

    def __init__(self, current_token: str | None) -> None:
        super().__init__("Nobody finished the sign-in that another process began.", {}, current_token)


class KeychainPending(SignInRequired):
    """The OS keychain has not answered. The person has to answer its prompt, and does not have to sign in."""

    def __init__(self) -> None:
        message = "The OS keychain, which holds the sign-in, has not answered. It may be showing a prompt: answer that."
        super().__init__(message, {}, None)


class FileError(BridgeError):
    """A file could not be sent or saved. The model gets this as a tool error."""


class TooLarge(FileError):
    """A file is over a size limit."""
