"""Records the sign-ins that have been started and not finished, in a private file for each account.

With this file, a bridge that waits for another can show the same link, and a bridge that takes over from a killed one
can still redeem the code from the tab that was left open.
"""

import contextlib
import json
import time
from pathlib import Path

import attrs
import trio

from ...common.system import retry_on_sharing_violation, write_atomically
from ...protocol.messages import JsonObject, as_object
from ..tokens.locks import folder_error, state_file
from ..tokens.records import Account, Invitation, OAuthClient, record_from

# For this long after an attempt began, its tab is assumed to be still open.
JUST_BEGUN_SECONDS = 120
_MAX_ATTEMPTS = 5
# The file's name for `Attempt.client`.
_CLIENT_KEY = "draft"


@attrs.frozen(kw_only=True)
class Attempt:
    """One authorization request: the link for the person, and all that is needed to redeem the resulting code."""

    invitation: Invitation
    client: OAuthClient
    expires_at: float
    # OAuth's `state`, which matches a redirect to this attempt. It is empty for the device grant.
    state: str = attrs.field(default="", repr=False)
    # PKCE's `code_verifier`.
    verifier: str = attrs.field(default="", repr=False)
    redirect_uri: str = ""
    # The server has promised to name itself in its redirect (RFC 9207).
    requires_iss: bool = False
    # See `AuthorizationServer.claimed_issuer`.
    claimed_issuer: str | None = None
    begun_at: float = 0
    # The `login` command line, by which processes tell whether they have the same sign-in options.
    login_command: str = ""
    # A fallback attempt that does not ask for a refresh token, for a server that refuses to give one.
    without_offline_access: "Attempt | None" = None

    @classmethod
    def from_json(cls, fields: JsonObject) -> "Attempt":
        invitation = Invitation(**fields["invitation"])
        client = record_from(OAuthClient, fields[_CLIENT_KEY])
        without_offline_access = fields.get("without_offline_access") and cls.from_json(
            fields["without_offline_access"]
        )
        return record_from(
            cls, fields | {"invitation": invitation, "client": client, "without_offline_access": without_offline_access}
        )

    def to_json(self) -> JsonObject:
        fields = attrs.asdict(self) | {
            "without_offline_access": self.without_offline_access and self.without_offline_access.to_json()
        }
        fields[_CLIENT_KEY] = fields.pop("client")
        return fields


class Attempts:
    """One account's attempts file. It holds either the unfinished attempts, or why the last sign-in failed."""

    def __init__(self, folder: Path, account: Account) -> None:
        self._path = state_file(folder, "sign-in", account.key, ".json")
        self._last_known: JsonObject = {}

    async def unfinished(self) -> list[Attempt]:
        """Return the attempts that have not expired, oldest first."""
        record = await self._read()
        try:
            attempts = [Attempt.from_json(fields) for fields in record["attempts"]]
        except (KeyError, TypeError):
            return []
        return [attempt for attempt in attempts if attempt.expires_at > time.time()]

    async def just_begun(self, login_command: str) -> Attempt | None:
        """Return the newest attempt with these options whose tab is probably still open, or None."""
        for attempt in reversed(await self.unfinished()):
            if attempt.login_command == login_command and 0 <= time.time() - attempt.begun_at < JUST_BEGUN_SECONDS:
                return attempt
        return None

    async def has_any_record(self) -> bool:
        """Return True if the last sign-in failed, or has not been finished. A successful one deletes the file."""
        return bool(await self._read())

    async def add(self, attempt: Attempt) -> None:
        attempts = await self.unfinished()
        attempts.append(attempt)
        newest = attempts[-_MAX_ATTEMPTS:]
        await self._write({"attempts": [item.to_json() for item in newest]})

    async def fail(self, reason: str) -> None:
        """Replace all attempts with the reason why the sign-in failed."""
        await self._write({"failure": reason, "failed_at": time.time()})

    async def failure_since(self, start: float) -> str | None:
        """Return the reason for a failure that was recorded at or after the wall time `start`, or None."""
        record = await self._read()
        if record.get("failed_at", 0) >= start:
            return str(record["failure"])
        return None

    async def withdraw(self) -> bool:
        """End the sign-in for every process that is waiting for it. Return True if one was in progress."""
        if not await self.unfinished():
            await self.clear()
            return False
        await self.fail("The sign-in was withdrawn by `logout`.")
        return True

    async def clear(self) -> None:
        with contextlib.suppress(OSError):
            await trio.to_thread.run_sync(retry_on_sharing_violation, self._path.unlink)

    async def _read(self) -> JsonObject:
        """Return the file's content, or {} if it is missing or corrupt. On another error, return its last content."""
        try:
            content = await trio.to_thread.run_sync(retry_on_sharing_violation, self._path.read_bytes)
            self._last_known = as_object(json.loads(content))
        except (FileNotFoundError, ValueError):
            self._last_known = {}
        except OSError:  # A passing error, such as running out of descriptors, must not end a sign-in.
            pass
        return self._last_known

    async def _write(self, record: JsonObject) -> None:
        try:
            await trio.to_thread.run_sync(write_atomically, self._path, json.dumps(record).encode())
        except OSError as error:
            raise folder_error(self._path.parent, error) from error
        self._last_known = record
