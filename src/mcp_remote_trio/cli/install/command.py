"""The `install` command, which finds the entry to add or update, writes it, and checks that it works.

An existing entry is updated only if it matches by name or by its whole URL. The shell's secret variables are never
written, and a header or URL that seems to hold a secret is refused. A project's config is shared, so it also gets no
path or setting that is specific to this machine.
"""

import argparse
import itertools
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl

import attrs
import trio

from ... import NAME
from ...common.text import regex, words
from ...common.variables import fill_in_known, has_variable, with_braces
from ...errors import BridgeError, ConfigError
from ...net.tls import SYSTEM_BUNDLES
from ...settings import SECRET_VARIABLES, Environment, absolute_path, gateway_url, typed_path
from ..options import HEADER_FLAGS, WrittenOptions, is_only_a_variable, may_hold_a_secret, settings_from
from ..terminal import confirm, show, tell
from .checking import sign_in_and_check
from .clients import CLIENT_APPS, ClientApp, Inheritance
from .config_file import ConfigFile, UnusableConfig, config_files
from .entry import Entry
from .planning import InstallRequest, changes, plan

# Clients put the server's name before each tool's, and many model APIs take 64 characters for the two together.
MAX_DEFAULT_NAME = 14
# The settings that describe a gateway or a project. The others describe one person or one machine.
_TEAM_VARIABLE = regex(r"ARCADE_(ENGINE_URL|ALLOWED_DIRS|DOWNLOAD_\w+|MAX_\w+)|MCP_REMOTE_DOWNLOAD_HOSTS")
_SECRET_WORDS = (
    "key",
    "token",
    "secret",
    "password",
    "auth",
    "authorization",
    "sig",
    "signature",
    "credential",
    "code",
)
_LOGIN_IN_URL = regex(r"[a-z]+://[^/?#]*@", re.I)


async def install(options: argparse.Namespace) -> int:
    """Add or update the bridge's entry in a client's config. At a terminal, also check the entry and sign in.

    If the config cannot be edited safely, print the entry for the user to paste in.
    """
    app = CLIENT_APPS[options.client]
    configs = config_files(app, options.config, options.project)
    request = _request_from(WrittenOptions.of(options), options.project)
    _refuse_secrets(request.options, app)
    if options.name and not re.fullmatch(r"[A-Za-z0-9_-]+", options.name):
        raise ConfigError("--name may hold only letters, digits, - and _, which every client accepts.")
    fresh = plan(configs[0].new_entry(options.name or _default_name(request)), request)
    snippet = configs[0].text_with(fresh.name, fresh.fields).rstrip()
    if options.print:
        _check_settings(fresh)
        tell(f"For {fresh.file}:")
        show(snippet)
        return 0

    is_at_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))
    try:
        configs = [await trio.to_thread.run_sync(config.read) for config in configs]
        earlier = await _entry_to_change(configs, fresh.name, options.name is not None, request, is_at_terminal)
        entry = plan(earlier, request)
        login_command = _check_settings(entry)
        config = next(config for config in configs if config.path == entry.file)
        await trio.to_thread.run_sync(_write, config, earlier, entry)
    except UnusableConfig as error:
        show(snippet)
        raise BridgeError(f"{error} Fix that, or paste in the entry above.") from None
    _warn_of_missing_variables(entry, request)
    if options.project:
        show(f"Commit that file. Each person needs {NAME} on their PATH, and signs in for themselves.")
    if is_at_terminal:
        return 0 if await sign_in_and_check(entry) else 1
    show(f"Next, run `{login_command}` if the gateway needs a sign-in, and restart {app.title}.")
    return 0


def _request_from(written: WrittenOptions, is_for_project: bool) -> InstallRequest:
    """Collect what to write from the command line and the shell. For a project, keep only what a team can share."""
    secrets = [variable for variable in SECRET_VARIABLES if os.environ.get(variable)]
    if not is_for_project:  # The client will start the bridge in another folder.
        return InstallRequest(permanent_command(), written.with_paths(absolute_path), _shell_settings(), secrets)
    variables = {}
    for name in _shell_settings():
        value = os.environ[name].strip()
        has_own_path = "_DIR" in name and any(os.path.isabs(path) for path in value.split(os.pathsep))
        if _TEAM_VARIABLE.fullmatch(name) and not has_own_path:
            variables[name] = value
        else:
            tell(f"Not written, since it describes you or this machine: {name}.")
    return InstallRequest([NAME], written.with_paths(_portable_path), variables, secrets)


def _portable_path(typed: str) -> str:
    """Rewrite an absolute path to start with `.` or `~`, so that it works in another person's clone.

    This undoes the shell's expansion of `$PWD` and `~`. Raise ConfigError for a path that is under neither.
    """
    if not os.path.isabs(typed.strip('"')):
        return typed
    for base, prefix in ((Path.cwd(), "."), (Path.home(), "~")):
        if (path := typed_path(typed)).is_relative_to(base):
            return "/".join([prefix, *path.relative_to(base).parts])
    raise ConfigError(
        f"{typed} is a place on this machine, and a project's config is for everyone. "
        "Give a path in the project or under ~, or a variable in single quotes, as in '${SHARED}/files'."
    )


def _shell_settings() -> dict[str, str]:
    """Return the bridge's environment variables that are set in this shell, without secrets, and with paths absolute.

    They are copied into the entry, since a desktop app inherits nothing from the shell.
    """
    names = [field.metadata["variable"] for field in attrs.fields(Environment)]
    typed = {name: text for name in names if (text := os.environ.get(name, "").strip())}
    variables = {}
    for name, value in zip(names, attrs.astuple(_read_known_settings(typed), recurse=False), strict=True):
        if name in typed and name not in SECRET_VARIABLES:
            is_path = isinstance(value, Path) and not has_variable(typed[name])
            variables[name] = os.path.abspath(value) if is_path else typed[name]
    certificates = os.environ.get("SSL_CERT_FILE", "").strip()
    if certificates and certificates not in SYSTEM_BUNDLES:
        variables["SSL_CERT_FILE"] = str(absolute_path(certificates))
    return variables


def _read_known_settings(variables: dict[str, str]) -> Environment:
    """Parse these variables as an `Environment`. One that still holds a `${...}` reference keeps its default."""
    return Environment.read({name: value for name, value in variables.items() if not has_variable(value)})


def permanent_command() -> list[str]:
    """Return a command, with an absolute path, that starts the bridge and will still exist later.

    A copy that `uvx` or `pipx run` started lives in a cache that may be cleared. In that case look for an installed
    copy on the PATH, and raise ConfigError if there is none.
    """
    own_scripts = sysconfig.get_path("scripts")
    if not _is_in_cache(Path(sys.prefix)):
        script = shutil.which(NAME, path=own_scripts)
        if script is None:
            return [sys.executable, "-m", "mcp_remote_trio"]
        return [os.path.abspath(script)]

    # This copy will not last, but another may be installed.
    for folder in [own_scripts, *os.get_exec_path()]:
        script = shutil.which(NAME, path=folder)
        if script is None:
            continue
        its_environment = Path(script).resolve().parent.parent
        if not _is_in_cache(its_environment):
            return [os.path.abspath(script)]
    raise ConfigError(
        "This copy runs from a cache that may be cleared, so a client could not rely on it. "
        "Install it with `uv tool install` and the same source, then run `install` again."
    )


def _is_in_cache(environment: Path) -> bool:
    """Return True if a folder above the virtual environment has a CACHEDIR.TAG file.

    The environment's own folder does not count, since uv tags every environment.
    """
    return any((parent / "CACHEDIR.TAG").exists() for parent in environment.resolve().parents)


def _refuse_secrets(options: WrittenOptions, app: ClientApp) -> None:
    """Raise ConfigError if a header or the URL seems to hold a literal secret, which would end up in the config."""
    if any(map(may_hold_a_secret, options.values_of("--header"))):
        raise ConfigError(
            "A --header value may be a secret, and `install` writes none. Use --header-file, "
            "or a variable in single quotes, as in 'Authorization: Bearer ${TOKEN}'."
        )
    for name, value in parse_qsl(options.gateway.partition("?")[2]):
        is_variable = is_only_a_variable(with_braces(value) if app.takes_bare_variables else value)
        if any(word.endswith(_SECRET_WORDS) for word in words(name)) and not is_variable:
            raise ConfigError(
                f"The URL's {name!r} looks like a secret, and `install` writes none. "
                "Use --header-file, or a variable in single quotes, as in '...?key=${KEY}'."
            )
    if _LOGIN_IN_URL.match(options.gateway):
        raise ConfigError("The URL holds a user name or password, and `install` writes no secret. Use --header-file.")


def _default_name(request: InstallRequest) -> str:
    """Return a name for the entry: an Arcade gateway's slug, or any other server's host.

    A long name is truncated, between words if possible. `https://mcp.example.com/mcp` gives "example-com".
    """
    gateway = fill_in_known(request.options.gateway, os.environ, Path.cwd())
    if has_variable(gateway):
        return "gateway"
    env = _read_known_settings(request.variables)
    url = gateway_url(gateway, env, allow_http=True)
    if url.origin == env.engine_url.origin:
        name = url.path.rstrip("/").rpartition("/")[2]
    else:
        name = re.sub(r"^(mcp|api|www)\.", "", url.authority)
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")
    first_words = re.match(rf"[\w-]{{3,{MAX_DEFAULT_NAME}}}(?=[-_]|\Z)", name)
    return (first_words[0] if first_words else name[:MAX_DEFAULT_NAME]).rstrip("-_") or "gateway"


async def _entry_to_change(
    configs: list[ConfigFile], name: str, is_name_given: bool, request: InstallRequest, may_ask: bool
) -> Entry:
    """Return the existing entry that `install` should update, or else a new, empty one with an unused name.

    An existing entry is chosen if it is:

    - a bridge with the name that `--name` gave, or with the default name and no gateway;
    - this bridge, for the same URL and `--profile`;
    - another bridge with the same name and URL; or
    - another bridge or a remote server for the same URL, if `may_ask` is set and the user agrees.

    Raise UnusableConfig if the name belongs to another program, or if `--name` names a remote server that stays.
    """
    title = configs[0].app.title
    by_name = {entry.name: entry for config in reversed(configs) for entry in config.entries.values()}
    namesake = by_name.get(name)
    if namesake and namesake.is_a_bridge and (is_name_given or not namesake.address):
        return namesake

    for entry in by_name.values():
        if is_name_given and entry is not namesake:
            continue
        is_same_server = (entry.is_a_bridge or entry.is_remote) and entry.address == request.address
        if is_same_server and entry.is_ours:
            if entry.options.values_of("--profile") == request.options.values_of("--profile"):
                return entry
        elif is_same_server and entry is namesake and entry.is_a_bridge:
            return entry
        elif is_same_server or request.address in (word.rstrip("/") for word in entry.words):
            question = f"{title} has this server already, as {entry.name!r}. Use the bridge for it?"
            if is_same_server and may_ask and await confirm(question):
                return entry
            show(f"{title} also has this server as {entry.name!r}. Remove that, or the model sees each tool twice.")

    if namesake and (is_name_given or not (namesake.is_a_bridge or namesake.is_remote)):
        kind = "a remote server" if namesake.is_remote else "another program"
        raise UnusableConfig(namesake.file, f"it has {kind} called {name!r}; remove that, or choose another --name")
    config = next((config for config in configs if config.entries), configs[0])
    return config.new_entry(next(free for free in _names_like(name, request) if free not in by_name))


def _names_like(name: str, request: InstallRequest) -> Iterator[str]:
    """Yield candidate names for a new entry, best first, without end.

    For the name "host" and the URL `https://host/jira/mcp`, they are "host", "host-jira", "host-2", "host-3" and so
    on.
    """
    yield name
    path = request.address.partition("?")[0].split("/")[3:]
    steps = [step for step in path if re.fullmatch(r"[A-Za-z]{2,8}", step) and step not in ("mcp", name)]
    if steps:
        yield f"{name}-{steps[-1]}"
    yield from (f"{name}-{number}" for number in itertools.count(2))


def _check_settings(entry: Entry) -> str:
    """Validate the entry as the bridge would at startup, and return the `login` command for it.

    The options are not validated if one of them holds a variable that has no value here.
    """
    fill = entry.app.fill_in
    variables = {name: fill(value) for name, value in entry.variables.items()}
    env = _read_known_settings(variables)
    options = WrittenOptions.parse([fill(word) for word in entry.options.words])
    if any(map(has_variable, options.keeping(lambda flag, _: flag not in HEADER_FLAGS).words)):
        return f"{NAME} login @{entry.name}"
    return settings_from(options, env, variables, Path.cwd()).login_command


def _write(config: ConfigFile, earlier: Entry, entry: Entry) -> None:
    """Write the entry if it has changed, and tell the user what was done."""
    if entry.fields == earlier.fields:
        show(f"{entry.name} is already in {config.path}.")
        return
    about_backup = config.write(entry.name, entry.fields)
    if earlier.fields:
        show("\n".join([f"Changed {entry.name} in {config.path}.{about_backup}", *changes(earlier, entry)]))
    else:
        show(f"Added {entry.name} to {config.path}.{about_backup}")


def _warn_of_missing_variables(entry: Entry, request: InstallRequest) -> None:
    """Tell the user which secrets were not written, and whether the client will leave `${...}` references unfilled."""
    app = entry.app
    unwritten = ", ".join(name for name in request.secrets if has_variable(entry.variables.get(name, "${absent}")))
    if unwritten and _takes_secrets_from_the_shell(app):
        show(f"Not written, since it is a secret: {unwritten}. Keep it set in the shell that starts {app.title}.")
    elif unwritten and entry.is_in_project:
        show(f"Not written, since it is a secret: {unwritten}. Each person can sign in instead.")
    elif unwritten:
        show(f"Not written, since it is a secret: {unwritten}. Add it to the entry's `env` if you need it.")
    # The bridge fills in a header's variables itself.
    texts = [value or "" for flag, value in request.options.options if flag not in HEADER_FLAGS]
    if not app.fills_in_variables and any(
        map(has_variable, [request.options.gateway, *texts, *request.variables.values()])
    ):
        show(f"{app.title} is not known to fill in variables, so the bridge must find yours in its own environment.")


def _takes_secrets_from_the_shell(app: ClientApp) -> bool:
    return app.inheritance is Inheritance.SHELL or app.passed_on_key is not None
