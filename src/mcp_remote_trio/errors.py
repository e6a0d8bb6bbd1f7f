"""Every failure that we expect. The message is for the user: what failed, and what to do.

What a layer needs to know of a failure is in its attributes. Nothing reads the message.
"""

import enum
from typing import Any, Self

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
# These two exist only in the handshake revisions.
RESOURCE_NOT_FOUND = -32002
URL_ELICITATION_REQUIRED = -32042


class Outcome(enum.Enum):
    """Whether the request that failed had its effect. `protocol.outcomes` has the rules."""

    NOT_RUN = enum.auto()
    MAY_HAVE_RUN = enum.auto()
    RAN = enum.auto()


class BridgeError(Exception):
    code = INTERNAL_ERROR
    # The cautious default: a failure that does not say otherwise causes no resend.
    outcome = Outcome.MAY_HAVE_RUN
    # Whether the same request might well succeed in a moment.
    is_transient = False
    # The HTTP status that it came with, if any.
    status: int | None = None
    # Whether the gateway's own explanation is that it has no such session, or has had no handshake.
    says_session_is_gone = False
    # Whether it may have broken off a tool at work, even if a probe is refused in the same words.
    may_have_interrupted = False

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "message": str(self)}

    def without_traceback(self) -> Self:
        """A copy to keep. A traceback holds its frames, and they hold a connection's buffers or a file's blocks."""
        return self._copy(str(self))

    def with_outcome(self, outcome: Outcome) -> Self:
        """A copy, because one failure of shared work reaches several requests."""
        copy = self._copy(str(self))
        copy.outcome = outcome
        return copy

    def with_note(self, note: str) -> Self:
        """A copy with one more sentence."""
        return self._copy(f"{self} {note}".rstrip())

    def _copy(self, message: str) -> Self:
        copy = type(self).__new__(type(self), message)
        vars(copy).update(vars(self))
        return copy


class ConfigError(BridgeError):
    """A setting, option or config file is wrong."""

    outcome = Outcome.NOT_RUN


class MessageError(BridgeError):
    """Bytes that cannot be read as a message. The text completes "The message ..."."""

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
        """The bridge's own refusal of a request."""
        error = {"code": code, "message": message}
        if data is not None:
            error["data"] = data
        return cls(error, Outcome.NOT_RUN)

    def to_json(self) -> dict[str, Any]:
        return self.error


class NetworkError(BridgeError):
    """No answer came, or it broke off."""

    is_transient = True


class NotDelivered(NetworkError):
    """The other side never got the whole request, so it cannot have acted on it."""

    outcome = Outcome.NOT_RUN


class ProxyError(NotDelivered):
    """The proxy is wrongly set, down or unwilling."""


class TlsError(NotDelivered):
    """A secure connection could not be set up."""


class AddressRefused(NotDelivered):
    """We would not connect to that address."""


class BodyRefused(NotDelivered):
    """The other side turned a request down for its size, or hung up while it was being sent."""


class HttpError(BridgeError):
    """An HTTP answer that holds no MCP message."""

    def __init__(self, message: str, outcome: Outcome, status: int) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.status = status


class Throttled(BridgeError):
    """HTTP 429, or a tool's report of one."""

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
    """Credentials were refused, or could not be had."""

    outcome = Outcome.NOT_RUN


class SignInRequired(AuthError):
    """Only a person can get us further."""

    def __init__(self, message: str, challenge: dict[str, str], refused_token: str | None) -> None:
        super().__init__(message)
        self.challenge = challenge
        self.refused_token = refused_token
        # A sentence that quotes the gateway's reason, if it gave one.
        self.gateway_said = ""


class TabLeftOpen(SignInRequired):
    """A reason to listen for another process's tab, but not to open one. It is raised if that leads nowhere."""

    def __init__(self, current_token: str | None) -> None:
        super().__init__("Nobody finished the sign-in that another process began.", {}, current_token)


class KeychainPending(SignInRequired):
    """The person has to answer the keychain's prompt, not sign in."""

    def __init__(self) -> None:
        message = "The OS keychain, which holds the sign-in, has not answered. It may be showing a prompt: answer that."
        super().__init__(message, {}, None)


class FileError(BridgeError):
    """A file could not be sent or saved. The model gets this as a tool error."""


class TooLarge(FileError):
    """A file is over its cap."""
