"""What a sign-in consists of. The field names are those of the stored format."""

import time
from typing import Self, TypeVar

import attrs

from ...protocol.messages import JsonObject

SECRET_FIELDS = ("access_token", "refresh_token", "client_secret", "dpop_key")
_RENEW_EARLY_SECONDS = 60

Record = TypeVar("Record", bound=attrs.AttrsInstance)


def record_from(kind: type[Record], fields: JsonObject) -> Record:
    """Takes only the fields that this kind of record has. Raises TypeError if one is missing."""
    return kind(**{name: fields[name] for name in attrs.fields_dict(kind) if name in fields})


@attrs.frozen(kw_only=True)
class Account:
    """Whose tokens these are."""

    gateway: str
    profile: str | None = None
    # The client's id, where it acts for itself and not for a person.
    machine: str | None = None

    @property
    def key(self) -> str:
        key = self.gateway
        if self.profile:
            key += f" profile={self.profile}"
        if self.machine:
            key += f" machine={self.machine}"
        return key


@attrs.frozen(kw_only=True)
class OAuthClient:
    """Who we are to an authorization server, and what we ask of it. Tokens go to no other endpoints."""

    issuer: str
    token_endpoint: str
    revocation_endpoint: str | None = None
    resource: str | None = None
    scopes: list[str] = attrs.field(factory=list)
    client_id: str
    # Its `token_endpoint_auth_method`.
    client_auth: str = "none"
    # Whether it came from --client-id.
    preregistered: bool = False
    client_secret: str | None = attrs.field(default=None, repr=False)

    # The rest came with format 2. What a registration of ours holds; no scopes means any.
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
    # Wall time, which other processes share and which goes on during sleep.
    obtained_at: float = 0
    expires_at: float | None = None
    access_token: str | None = attrs.field(default=None, repr=False)
    refresh_token: str | None = attrs.field(default=None, repr=False)

    # The rest came with format 2. None: it was not recorded.
    granted_scopes: list[str] | None = None
    # It is known without opening the keychain.
    has_refresh_token: bool | None = None
    is_dpop_bound: bool = False

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    @property
    def is_due(self) -> bool:
        """In its last minute, or the second half of a shorter life."""
        if self.expires_at is None:
            return False
        margin = min(_RENEW_EARLY_SECONDS, (self.expires_at - self.obtained_at) / 2)
        return time.time() >= self.expires_at - margin

    @property
    def was_ended(self) -> bool:
        return self.expires_at == 0

    def ended(self) -> "Tokens":
        """What is kept once the authorization server has ended the grant."""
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
        """What was granted, as far as we know."""
        return self.client.scopes if self.tokens.granted_scopes is None else self.tokens.granted_scopes

    def can_replace(self, refused_token: str | None) -> bool:
        """Whether it has an access token that is worth trying in place of that one."""
        return self.tokens.access_token not in (None, refused_token) and not self.tokens.is_expired


@attrs.frozen(kw_only=True)
class Invitation:
    """Where a person must go to sign in."""

    link: str
    callback_port: int | None = None
    user_code: str | None = None

    def __str__(self) -> str:
        if self.user_code:
            return f"{self.link} (code {self.user_code})"
        return self.link
