"""The records that make up a sign-in: account, OAuth client and tokens. No I/O.

The field names are those of the stored format, so renaming a field breaks existing files.
"""

import time
from typing import Self, TypeVar

import attrs

from ...protocol.messages import JsonObject

SECRET_FIELDS = ("access_token", "refresh_token", "client_secret", "dpop_key")
_RENEW_EARLY_SECONDS = 60

Record = TypeVar("Record", bound=attrs.AttrsInstance)


def record_from(kind: type[Record], fields: JsonObject) -> Record:
    """Build a record from stored JSON, ignoring unknown fields. Raise TypeError if a required field is missing."""
    return kind(**{name: fields[name] for name in attrs.fields_dict(kind) if name in fields})


@attrs.frozen(kw_only=True)
class Account:
    """Identifies whose tokens these are. Each account has its own entry in the store."""

    gateway: str
    profile: str | None = None
    # Set if the client acts for itself and not for a person. It holds the client's id, and any assertion file's path.
    machine: str | None = None

    @property
    def key(self) -> str:
        """The account's key in the store and for its locks, such as "https://example.com/mcp profile=work"."""
        key = self.gateway
        if self.profile:
            key += f" profile={self.profile}"
        if self.machine:
            key += f" machine={self.machine}"
        return key


@attrs.frozen(kw_only=True)
class OAuthClient:
    """Our identity at an authorization server, and the resource and scopes that we ask it for.

    The endpoints are stored with it, so that a refresh or a revocation sends tokens to no other endpoints.
    """

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None = None
    resource: str | None = None
    scopes: list[str] = attrs.field(factory=list)
    client_id: str
    # The client's `token_endpoint_auth_method`.
    client_auth: str = "none"
    # Whether the client's id came from --client-id.
    preregistered: bool = False
    client_secret: str | None = attrs.field(default=None, repr=False)

    # The remaining fields are absent from format 1. The first two are what we registered the client with. If
    # `registered_scopes` is None, the registration allows any scope.
    redirect_uri: str | None = None
    registered_scopes: list[str] | None = None
    # For `private_key_jwt`. The key stays in its file.
    key_file: str | None = None
    key_id: str | None = None
    key_algorithm: str | None = None
    assertion_audience: str | None = None
    dpop_key: str | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class Tokens:
    """An access token and a refresh token, with their lifetime and scopes."""

    # These are wall times, because other processes share that clock and it runs on while the computer sleeps.
    obtained_at: float = 0
    expires_at: float | None = None
    access_token: str | None = attrs.field(default=None, repr=False)
    refresh_token: str | None = attrs.field(default=None, repr=False)

    # The remaining fields are absent from format 1. None means that the value was not recorded.
    granted_scopes: list[str] | None = None
    # Stored apart from the token, so that it can be read without opening the keychain.
    has_refresh_token: bool | None = None
    is_dpop_bound: bool = False

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    @property
    def is_due(self) -> bool:
        """Whether the token is due for renewal: in its last minute, or in the second half of a shorter life."""
        if self.expires_at is None:
            return False
        margin = min(_RENEW_EARLY_SECONDS, (self.expires_at - self.obtained_at) / 2)
        return time.time() >= self.expires_at - margin

    @property
    def was_ended(self) -> bool:
        """Whether the authorization server has ended the grant. See `ended`."""
        return self.expires_at == 0

    def ended(self) -> "Tokens":
        """Return the record to store once the server has ended the grant: no tokens, and `expires_at` 0 as a marker."""
        return Tokens(obtained_at=self.obtained_at, expires_at=0)


@attrs.frozen
class Grant:
    """Tokens, with the client that they were issued to. It is stored as one flat object."""

    client: OAuthClient
    tokens: Tokens

    @classmethod
    def from_json(cls, fields: JsonObject) -> Self:
        return cls(record_from(OAuthClient, fields), record_from(Tokens, fields))

    def to_json(self) -> JsonObject:
        return attrs.asdict(self.client) | attrs.asdict(self.tokens)

    @property
    def scopes(self) -> list[str]:
        """The scopes that the server granted, or the requested ones if it did not say."""
        return self.client.scopes if self.tokens.granted_scopes is None else self.tokens.granted_scopes

    def can_replace(self, refused_token: str | None) -> bool:
        """Return True if this grant has an unexpired access token other than `refused_token`."""
        return self.tokens.access_token not in (None, refused_token) and not self.tokens.is_expired


@attrs.frozen(kw_only=True)
class Invitation:
    """The link at which a person signs in, with the code to type there for the device grant."""

    link: str
    callback_port: int | None = None
    user_code: str | None = None

    def __str__(self) -> str:
        if self.user_code:
            return f"{self.link} (code {self.user_code})"
        return self.link
