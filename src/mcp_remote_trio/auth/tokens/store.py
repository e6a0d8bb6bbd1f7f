"""Stores sign-ins in `credentials.json`, with their secrets either in that file or in the OS keychain.

Arcade's npm bridge uses the same file, so our data lives under one key and the rest is kept:

    {"mcp-remote-trio": {"version": 2, "sign_ins": {<account key>: <entry>}}}

An entry has `account`, `sign_in` and `keychain`. If the secret fields of `sign_in` are in the keychain, `keychain` is
the name that they have there. Format 2 only adds fields to `sign_in`, so format 1 is read with their defaults.

The functions `read`, `write` and `delete` wrap the keychain. They block, so `Store` calls them in a thread, and they
catch every exception, because a `keyring` backend may raise anything.
"""

import contextlib
import json
import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

import attrs
import trio

from ... import NAME
from ...common.system import retry_on_sharing_violation, write_atomically
from ...errors import AuthError
from ...protocol.messages import JsonObject, as_object, without
from ...settings import Environment
from .locks import ProcessLock, folder_error
from .records import SECRET_FIELDS, Account, Grant

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, FORMAT_VERSION)
# After this long, the keychain is taken to be showing a prompt.
KEYCHAIN_SECONDS = 5
# Writes alternate between two keychain entries, whose names differ by this suffix.
_TWIN_MARK = "+"
NO_REFRESH_TOKEN = "the server gave no refresh token, so you will have to sign in again when this token expires"

T = TypeVar("T")
Secrets = dict[str, str | None]


def read(entry: str) -> Secrets | None:
    """Return the secrets in a keychain entry, or None if the entry is missing or malformed."""
    import keyring  # Slow to import, and off by default on Linux and Windows.

    try:
        stored = keyring.get_password(NAME, entry)
    except Exception as error:
        raise AuthError(
            f"The tokens are in the OS keychain, which could not be read ({type(error).__name__}). "
            "Unlock it, or run `login` again with ARCADE_USE_KEYCHAIN=0."
        ) from error
    if not stored:
        return None
    try:
        return dict(json.loads(stored))
    except (ValueError, TypeError):
        return None


def write(entry: str, secrets: Secrets) -> bool:
    """Write a keychain entry, and return True if it reads back whole. Some backends silently truncate long values."""
    import keyring

    with contextlib.suppress(Exception):
        keyring.set_password(NAME, entry, json.dumps(secrets))
        return read(entry) == secrets
    return False


def delete(entry: str) -> bool:
    """Delete a keychain entry. Return True if it is gone, or was never there."""
    import keyring

    with contextlib.suppress(Exception):
        if keyring.get_password(NAME, entry) is not None:
            keyring.delete_password(NAME, entry)
        return True
    return False


@attrs.frozen
class StoredSignIn:
    """One entry of `credentials.json`."""

    account: Account
    # The grant lacks its secret fields if they are in the keychain.
    grant: Grant
    keychain_name: str | None

    @classmethod
    def from_json(cls, entry: JsonObject) -> "StoredSignIn":
        return cls(Account(**entry["account"]), Grant.from_json(entry["sign_in"]), entry.get("keychain"))

    @property
    def has_refresh_token(self) -> bool | None:
        """Whether there is a refresh token. None for a keychain entry of format 1, which does not record that."""
        tokens = self.grant.tokens
        return tokens.has_refresh_token if self.keychain_name else tokens.refresh_token is not None

    @property
    def lacks_refresh_token(self) -> bool:
        """Whether a person will be needed when the token expires."""
        return self.has_refresh_token is False and not self.account.machine and not self.grant.tokens.was_ended

    def to_json(self) -> JsonObject:
        grant = self.grant.to_json()
        if self.keychain_name:
            grant = without(grant, *SECRET_FIELDS)
        return {"account": attrs.asdict(self.account), "sign_in": grant, "keychain": self.keychain_name}


@attrs.frozen
class _Contents:
    """The parsed `credentials.json`."""

    # The whole file, other programs' keys included.
    document: JsonObject
    entries: dict[str, StoredSignIn]
    is_readable: bool = True


class Store:
    """Reads and writes the sign-ins of all accounts. Every write holds the store's lock, and is atomic."""

    def __init__(self, env: Environment) -> None:
        self.folder = env.state_dir
        self.path = env.state_dir / "credentials.json"
        self._use_keychain = env.use_keychain
        self._keychain_users = 0

    async def entries(self) -> dict[str, StoredSignIn]:
        """Return every entry by account key, without reading the keychain. Writes are atomic, so this takes no lock."""
        contents = await self._in_thread(self._read)
        return contents.entries

    async def load(self, account: Account) -> Grant | None:
        """Return the account's grant with its secrets, or None if the account has no entry."""
        entry = (await self.entries()).get(account.key)
        if entry is None:
            return None
        if entry.keychain_name is None:
            return entry.grant
        # Take the lock, or a writer could delete the keychain entry between our reading its name and its secrets.
        return await self._locked(lambda: self._load_with_secrets(account), uses_keychain=True)

    async def save(self, account: Account, grant: Grant) -> None:
        await self._locked(lambda: self._replace(account, grant), self._use_keychain)

    async def delete(self, entry: StoredSignIn) -> None:
        await self._locked(lambda: self._delete(entry.account), uses_keychain=entry.keychain_name is not None)

    @property
    def is_using_keychain(self) -> bool:
        """Whether an operation that needs the keychain is in progress."""
        return self._keychain_users > 0

    def place_of(self, entry: StoredSignIn) -> str:
        """Say where the entry's tokens are kept, for a message to the user."""
        return "the OS keychain" if entry.keychain_name else str(self.path)

    def refresh_lock(self, account: Account) -> ProcessLock:
        """Return the lock that a process must hold to spend or replace this account's tokens."""
        return ProcessLock(self.folder, "refresh", account.key)

    async def _locked(self, work: Callable[[], T], uses_keychain: bool) -> T:
        """Run blocking `work` in a thread, under the store's lock."""
        self._keychain_users += uses_keychain
        try:
            async with ProcessLock(self.folder, "store").held():
                return await self._in_thread(work)
        finally:
            self._keychain_users -= uses_keychain

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            # A keychain may wait on a prompt for ever, and we must still be able to exit.
            return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
        except OSError as error:
            raise folder_error(self.folder, error) from error

    def _read(self) -> _Contents:
        """Parse the file. A missing or corrupt file has no entries, and one in a newer format is an error."""
        document = None
        try:
            document = json.loads(retry_on_sharing_violation(self.path.read_bytes))
            ours = document.get(NAME, {"version": FORMAT_VERSION, "sign_ins": {}})
            if ours["version"] not in _READABLE_VERSIONS:
                raise AuthError(f"{self.path} was written by a newer {NAME}, and is left as it is. Upgrade this one.")
            entries = {key: StoredSignIn.from_json(entry) for key, entry in ours["sign_ins"].items()}
        except FileNotFoundError:
            return _Contents({}, {})
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return _Contents(as_object(document), {}, is_readable=False)
        return _Contents(document, entries)

    def _load_with_secrets(self, account: Account) -> Grant | None:
        entry = self._read().entries.get(account.key)
        if entry is None:
            return None
        if entry.keychain_name is None:
            return entry.grant
        secrets = read(entry.keychain_name) or {}
        return Grant.from_json(entry.grant.to_json() | secrets)

    def _delete(self, account: Account) -> None:
        """Delete the account's entry. Its secrets go first, because only the file records their keychain name."""
        entry = self._read().entries.get(account.key)
        if entry is not None and entry.keychain_name is not None:
            if not (delete(entry.keychain_name) and delete(_twin_of(entry.keychain_name))):
                raise AuthError("The tokens are still in the OS keychain, which refused us. Unlock it, and try again.")
        self._replace(account, None)

    def _replace(self, account: Account, grant: Grant | None) -> None:
        """Rewrite the file with the account's new grant, or without its entry if `grant` is None.

        A corrupt file is renamed and kept, not overwritten.
        """
        contents = self._read()
        if not contents.is_readable:
            aside = self.path.with_name(f"{self.path.name}.unreadable-{time.time_ns()}")
            retry_on_sharing_violation(lambda: self.path.rename(aside))
            log.warning("%s could not be read. It is kept as %s.", self.path, aside.name)
        entries = contents.entries
        old = entries.pop(account.key, None)
        old_name = old.keychain_name if old else None
        new_name = None
        if grant is not None:
            if self._use_keychain:
                new_name = self._put_in_keychain(account, grant, old_name)
            entries[account.key] = StoredSignIn(account, grant, new_name)

        ours = {"version": FORMAT_VERSION, "sign_ins": {key: entry.to_json() for key, entry in entries.items()}}
        write_atomically(self.path, json.dumps(contents.document | {NAME: ours}, indent=2).encode() + b"\n")

        # Delete the old keychain entry last: until the file was written, it still pointed at that entry.
        if old_name and grant is not None and not delete(old_name):
            log.warning("Could not remove %r from the OS keychain. Delete it there, under %s.", old_name, NAME)

    def _put_in_keychain(self, account: Account, grant: Grant, old_name: str | None) -> str | None:
        """Write the grant's secrets to a new keychain entry. Return its name, or None if they must go in the file."""
        # The random part keeps two state folders out of each other's entries.
        first_name = f"{account.gateway.partition('?')[0]} {os.urandom(4).hex()}"
        # On macOS a write deletes and then adds, so a kill during a write in place would lose the tokens.
        name = _twin_of(old_name) if old_name else first_name
        fields = grant.to_json()
        if write(name, {field: fields[field] for field in SECRET_FIELDS if fields[field] is not None}):
            return name
        log.warning("The OS keychain did not keep the tokens, so they are in %s.", self.path)
        delete(name)  # The entry may hold truncated secrets.
        return None


def _twin_of(name: str) -> str:
    """Return the other name of a pair of keychain entries: "a" gives "a+", and "a+" gives "a"."""
    return name.removesuffix(_TWIN_MARK) if name.endswith(_TWIN_MARK) else name + _TWIN_MARK
