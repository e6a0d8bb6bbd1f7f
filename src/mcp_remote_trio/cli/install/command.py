"""`install`: finds the entry that is meant, writes it, and sees that it works."""

import argparse
import itertools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl

import attrs
import trio

from ... import NAME
from ...errors import BridgeError, ConfigError
from ...net.tls import SYSTEM_BUNDLES
from ...settings import SECRET_VARIABLES, Environment, absolute_path, gateway_url
from ...text import regex, vocabulary, words
from ..options import as_arguments
from ..parsing import parse_arguments
from ..reading import read_settings
from ..terminal import confirm, show, tell
from .checking import sign_in_and_check
from .clients import CLIENT_APPS, ClientApp, Inheritance
from .config_file import ConfigFile, UnusableConfig, configs_of, explained
from .configs import with_entry
from .entry import Entry
from .planning import Wish, changes, plan
from .program import lasting_command
from .variables import filled_in, has_variable, with_braces
from .written_options import WrittenOptions, is_only_a_variable, may_hold_a_secret

_SECRET_WORDS = vocabulary("key apikey token secret password auth authorization sig signature credential code")
_LOGIN_IN_URL = regex(r"[a-z]+://[^/?#]*@", re.I)


async def install(options: argparse.Namespace) -> int:
    app = CLIENT_APPS[options.client]
    secrets = [variable for variable in SECRET_VARIABLES if os.environ.get(variable)]
    wish = Wish(lasting_command(), WrittenOptions.parse(["serve", *as_arguments(options)]), _variables(), secrets)
    _refuse_secrets(wish.options, app)
    if options.name and not re.fullmatch(r"[A-Za-z0-9_-]+", options.name):
        raise ConfigError("--name may hold only letters, digits, - and _, which every client accepts.")
    fresh = plan(Entry(app, options.name or _default_name(wish), {}), wish)
    if options.print:
        _check_settings(fresh)
        tell(f"For {options.config or app.config_files()[0]}:")
        show(with_entry("", fresh).rstrip())
        return 0

    is_at_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    try:
        config, earlier = await _earlier_entry(options, fresh, wish, is_at_terminal)
        entry = plan(earlier, wish)
        login_command = _check_settings(entry)
        await trio.to_thread.run_sync(_write, config, earlier, entry)
    except UnusableConfig as error:
        show(with_entry("", fresh).rstrip())
        raise BridgeError(f"{error} Fix that, or paste in the entry above.") from None
    _point_out_what_is_missing(entry, wish)
    if is_at_terminal:
        return 0 if await sign_in_and_check(entry) else 1
    show(f"Next, run `{login_command}` if the gateway needs a sign-in, and restart {app.title}.")
    return 0


async def _earlier_entry(
    options: argparse.Namespace, fresh: Entry, wish: Wish, may_ask: bool
) -> tuple[ConfigFile, Entry]:
    """The entry to change, which has no fields if there is none, and its file."""
    app = fresh.app
    configs = await trio.to_thread.run_sync(configs_of, app, options.config)
    everything = [(config, entry) for config in configs for entry in config.entries.values()]
    by_name = {entry.name: (config, entry) for config, entry in reversed(everything)}
    namesake = by_name.get(fresh.name)
    if namesake and options.name is None and _is_for_another_server(namesake[1], wish):
        # We made the name up, so the user did not mean that entry.
        fresh = attrs.evolve(fresh, name=next(name for name in _longer_names(fresh.name, wish) if name not in by_name))
        namesake = None
    if namesake and namesake[1].is_a_bridge:
        return namesake

    for config, entry in everything:
        may_be_meant = options.name in (None, entry.name) and (entry.is_a_bridge or entry.is_remote)
        if not may_be_meant or entry.address != wish.address:
            continue
        if entry.is_ours:
            if entry.options.values_of("--profile") == wish.options.values_of("--profile"):
                return config, entry
        elif may_ask and await confirm(
            f"{app.title} has this server already, as {entry.name!r}. Use the bridge for it?"
        ):
            return config, entry
        elif entry.name != fresh.name:
            show(f"{app.title} also has this server as {entry.name!r}. Remove that, or the model sees each tool twice.")

    if namesake:
        config, entry = namesake
        kind = "a remote server" if entry.is_remote else "another program"
        raise UnusableConfig(config.path, f"it has {kind} called {entry.name!r}; remove that, or choose another --name")
    return configs[0], Entry(app, fresh.name, {})


def _is_for_another_server(entry: Entry, wish: Wish) -> bool:
    return (entry.is_a_bridge or entry.is_remote) and entry.address not in ("", wish.address)


def _longer_names(name: str, wish: Wish) -> Iterator[str]:
    """Yield names for a second server on one host: `host-jira` for `HOST/jira/mcp`, and then numbered ones."""
    path = wish.address.partition("?")[0].split("/")[3:]
    steps = [step for step in path if re.fullmatch(r"[A-Za-z][A-Za-z_-]{1,19}", step) and step not in ("mcp", name)]
    if steps:
        yield f"{name}-{steps[-1]}"
    yield from (f"{name}-{number}" for number in itertools.count(2))


def _write(config: ConfigFile, earlier: Entry, entry: Entry) -> None:
    if entry.fields == earlier.fields:
        show(f"{entry.name} is already in {config.path}.")
        return
    with explained(config.path):
        backup = config.write(with_entry(config.text, entry))
    kept = f" The earlier file is {backup.name}." if backup else ""
    if earlier.fields:
        show("\n".join([f"Changed {entry.name} in {config.path}.{kept}", *changes(earlier, entry)]))
    else:
        show(f"Added {entry.name} to {config.path}.{kept}")


def _point_out_what_is_missing(entry: Entry, wish: Wish) -> None:
    app = entry.app
    unwritten = ", ".join(name for name in wish.secrets if has_variable(entry.variables.get(name, "${absent}")))
    if unwritten and _takes_secrets_from_the_shell(app):
        show(f"Not written, since it is a secret: {unwritten}. Keep it set in the shell that starts {app.title}.")
    elif unwritten:
        show(f"Not written, since it is a secret: {unwritten}. Add it to the entry's `env` if you need it.")
    # The bridge fills in a header's variables itself.
    texts = [value or "" for flag, value in wish.options.options if flag not in ("--header", "--header-command")]
    if not app.fills_in_variables and any(map(has_variable, [wish.options.gateway, *texts, *wish.variables.values()])):
        show(f"{app.title} is not known to fill in variables, so the bridge would get yours as they are typed.")


def _takes_secrets_from_the_shell(app: ClientApp) -> bool:
    return app.inheritance is Inheritance.SHELL or app.passed_on_key is not None


def _check_settings(entry: Entry) -> str:
    """Raises what the bridge would at its start. Returns the command that signs in."""

    def fill(text: str) -> str:
        return filled_in(text, os.environ, Path.cwd())

    variables = {name: fill(value) for name, value in entry.variables.items()}
    env = _read_what_is_known(variables)
    options = parse_arguments(["serve", *map(fill, entry.options.words)])
    if has_variable(options.gateway):
        return f"{NAME} login GATEWAY"
    return read_settings(options, env, variables).login_command


def _read_what_is_known(variables: dict[str, str]) -> Environment:
    """A value that only the client can fill in is left at its default."""
    return Environment.read({name: value for name, value in variables.items() if not has_variable(value)})


def _default_name(wish: Wish) -> str:
    """An Arcade gateway goes by its slug, and any other server by its host."""
    gateway = filled_in(wish.options.gateway, os.environ, Path.cwd())
    if has_variable(gateway):
        return "gateway"
    env = _read_what_is_known(wish.variables)
    url = gateway_url(gateway, env, allow_http=True)
    if url.origin == env.engine_url.origin:
        name = url.path.rstrip("/").rpartition("/")[2]
    else:
        name = re.sub(r"^(mcp|api|www)\.", "", url.authority)
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")
    return name or "gateway"


def _refuse_secrets(options: WrittenOptions, app: ClientApp) -> None:
    if any(map(may_hold_a_secret, options.values_of("--header"))):
        raise ConfigError(
            "A --header value may be a secret, and `install` writes none. Use --header-file, "
            "or a variable in single quotes, as in 'Authorization: Bearer ${TOKEN}'."
        )
    for name, value in parse_qsl(options.gateway.partition("?")[2]):
        is_variable = is_only_a_variable(with_braces(value) if app.takes_bare_variables else value)
        if _SECRET_WORDS.intersection(words(name)) and not is_variable:
            raise ConfigError(
                f"The URL's {name!r} looks like a secret, and `install` writes none. "
                "Use --header-file, or a variable in single quotes, as in '...?key=${KEY}'."
            )
    if _LOGIN_IN_URL.match(options.gateway):
        raise ConfigError("The URL holds a user name or password, and `install` writes no secret. Use --header-file.")


def _variables() -> dict[str, str]:
    """A desktop app has no shell to inherit our settings from, so they are written out, with paths made absolute."""
    names = [field.metadata["variable"] for field in attrs.fields(Environment)]
    typed = {name: text for name in names if (text := os.environ.get(name, "").strip())}
    env = _read_what_is_known(typed)
    variables = {}
    for name, value in zip(names, attrs.astuple(env, recurse=False), strict=True):
        if name in typed and name not in SECRET_VARIABLES:
            is_path = isinstance(value, Path) and not has_variable(typed[name])
            variables[name] = os.path.abspath(value) if is_path else typed[name]
    certificates = os.environ.get("SSL_CERT_FILE", "").strip()
    if certificates and certificates not in SYSTEM_BUNDLES:
        variables["SSL_CERT_FILE"] = str(absolute_path(certificates))
    return variables
