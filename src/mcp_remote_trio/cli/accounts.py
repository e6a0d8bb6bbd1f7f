"""The `login`, `logout` and `status` commands, which create, delete and list stored sign-ins.

No token is printed, and no URL's query, which may hold a key.
"""

import argparse
import contextlib
import datetime
import functools
import math
import os
from pathlib import Path

import attrs
import trio

from .. import NAME
from ..auth.oauth.token_endpoint import OAuth
from ..auth.sign_in.attempts import Attempts
from ..auth.tokens.authorizer import account_of
from ..auth.tokens.records import Tokens
from ..auth.tokens.store import KEYCHAIN_SECONDS, NO_REFRESH_TOKEN, Store, StoredSignIn
from ..bridge import may_sign_in_at, open_bridge
from ..errors import BridgeError, ConfigError, KeychainPending
from ..net.pool import open_pool
from ..net.tls import ClientCertificate
from ..net.urls import Url
from ..protocol.messages import JsonObject
from ..settings import Environment, Settings, gateway_url
from .install.installed import advice_on_entry
from .options import WrittenOptions, read_environment, read_settings, read_values
from .person import TerminalPerson
from .terminal import show, show_json, tell, without_query

_REVOKE_SECONDS = 5


async def login(options: argparse.Namespace) -> int:
    """Sign in to a gateway from the terminal, and say where the tokens are stored."""
    settings = read_settings(options)
    async with open_bridge(settings) as bridge:
        credentials = bridge.gateway.credentials
        authorizer = credentials.authorizer
        await authorizer.sign_in(None, TerminalPerson(settings))
        entries = await authorizer.store.entries()
        entry = entries[authorizer.account.key]
        show(f"Signed in to {_name_of(entry)}. The tokens are in {authorizer.store.place_of(entry)}.")
        if entry.lacks_refresh_token:
            tell(f"Note: {NO_REFRESH_TOKEN}.")
        if credentials.static_source:
            tell(f"While {credentials.static_source} is set, it is used instead of this sign-in.")
    return 0


async def logout(options: argparse.Namespace) -> int:
    """Sign out of one gateway, or of every gateway if none is named.

    If the named gateway has no stored sign-in, cancel any sign-in to it that is under way.
    """
    env = read_environment(options)
    store = Store(env)
    entries = await _all_entries(store)
    values = read_values(WrittenOptions.of(options), os.environ, Path.cwd())
    profile = values.get("profile")
    certificate = ClientCertificate(values["tls_cert"], values.get("tls_key")) if "tls_cert" in values else None
    if options.gateway == "":
        raise ConfigError("GATEWAY is empty. To sign out of every gateway, leave it out.")
    if options.gateway:
        gateway = gateway_url(options.gateway, env, allow_http=True)
        wanted = account_of(Settings(gateway=gateway, env=env))
        entries = [entry for entry in entries if entry.account.gateway == wanted.gateway]
    # A gateway without --profile means its default account, not all of its accounts.
    if options.gateway or profile:
        entries = [entry for entry in entries if entry.account.profile == profile]

    if entries:
        for entry in entries:
            await _sign_out(env, store, entry, certificate)
    elif options.gateway and await Attempts(store.folder, attrs.evolve(wanted, profile=profile)).withdraw():
        show("The sign-in that was under way has been ended.")
    elif options.gateway:
        show(f"There is no such sign-in. `{NAME} status` lists them. {await advice_on_entry(options)}".rstrip())
    else:
        show("Nobody is signed in.")
    return 0


async def _sign_out(env: Environment, store: Store, entry: StoredSignIn, certificate: ClientCertificate | None) -> None:
    """Try to revoke one sign-in's tokens, delete them, and cancel any sign-in under way for that account."""
    # Without the lock, a running bridge could refresh the tokens and save them again.
    async with store.refresh_lock(entry.account).held():
        was_revoked = await _revoke(env, store, entry, certificate)
        with trio.move_on_after(KEYCHAIN_SECONDS if entry.keychain_name else math.inf) as timeout:
            await store.delete(entry)
        if timeout.cancelled_caught:
            raise KeychainPending().with_note("The tokens are still there, so run `logout` again then.")
        await Attempts(store.folder, entry.account).withdraw()
    how = "The server revoked the tokens." if was_revoked else "The tokens are deleted here, but were not revoked."
    show(f"Signed out of {_name_of(entry)}. {how}")


async def _revoke(env: Environment, store: Store, entry: StoredSignIn, certificate: ClientCertificate | None) -> bool:
    """Ask the authorization server to revoke the tokens, and return True if it did.

    An error or a timeout returns False, since signing out must work offline too.
    """
    gateway = Url.parse(entry.account.gateway)
    with trio.move_on_after(_REVOKE_SECONDS), contextlib.suppress(BridgeError):
        grant = await store.load(entry.account)
        if grant is not None:
            async with open_pool(functools.partial(may_sign_in_at, gateway), certificate) as pool:
                oauth = OAuth(Settings(gateway=gateway, env=env), pool, [])
                return await oauth.revoke(grant)
    return False


async def status(options: argparse.Namespace) -> int:
    """List the stored sign-ins, with when each token expires and where it is stored."""
    store = Store(read_environment(options))
    entries = await _all_entries(store)
    if options.json:
        show_json([_summary(store, entry) for entry in entries])
        return 0
    for entry in entries:
        show(f"{_name_of(entry)}\n  {_describe_expiry(entry.grant.tokens)}\n  kept in {store.place_of(entry)}")
        if entry.lacks_refresh_token:
            show(f"  {NO_REFRESH_TOKEN}")
    if not entries:
        show(f"Nobody is signed in. Run `{NAME} login GATEWAY`.")
    return 0


async def _all_entries(store: Store) -> list[StoredSignIn]:
    by_account = await store.entries()
    return list(by_account.values())


def _summary(store: Store, entry: StoredSignIn) -> JsonObject:
    """Return one sign-in as `status --json` prints it."""
    grant = entry.grant
    return {
        "gateway": without_query(entry.account.gateway),
        "profile": entry.account.profile,
        "issuer": grant.client.issuer,
        "scopes": grant.scopes,
        "has_refresh_token": entry.has_refresh_token,
        "expires_at": _local_expiry_time(grant.tokens),
        "expired": grant.tokens.is_expired,
        "store": store.place_of(entry),
    }


def _describe_expiry(tokens: Tokens) -> str:
    if tokens.was_ended:
        return "the server ended this sign-in; run `login`"
    when = _local_expiry_time(tokens)
    if when is None:
        return "token has no expiry"
    if tokens.is_expired:
        return f"token expired {when}"
    return f"token expires {when}"


def _local_expiry_time(tokens: Tokens) -> str | None:
    """Return when the access token expires, in ISO 8601 and local time, or None if it has no expiry."""
    if not tokens.expires_at:
        return None
    expiry = datetime.datetime.fromtimestamp(tokens.expires_at, datetime.UTC)
    with contextlib.suppress(OSError):  # Windows has no local time for a date near 1970, or far ahead.
        expiry = expiry.astimezone()
    return expiry.isoformat(timespec="seconds")


def _name_of(entry: StoredSignIn) -> str:
    account = entry.account
    name = without_query(account.gateway)
    if account.profile:
        name += f" (profile {account.profile})"
    if account.machine:
        name += f" as {account.machine}"
    return name
