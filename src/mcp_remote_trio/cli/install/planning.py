"""Decides what `install` will write in an entry, given what the entry said before, and describes the change. No I/O.

The user's earlier options, variables and other fields are kept. Credentials are dropped if the entry moves to another
host.
"""

import itertools
import os
import re
from collections.abc import Iterator, Mapping

import attrs

from ...common.shell import command_line
from ...common.text import regex
from ...common.variables import has_variable
from ...protocol.messages import Json, as_list, without
from ...settings import SECRET_VARIABLES
from ..options import HEADER_FLAGS, LOGIN_FLAGS, WrittenOptions, may_hold_a_secret, option_of
from ..parsing import COMMANDS
from .entry import REMOTE_KEYS, Entry, address_of

_HEADER_VARIABLE = regex(r"\$\{(\w+)\}")
_PUBLIC_VARIABLE = regex(r"(ARCADE|MCP_REMOTE)_\w+|SSL_CERT_FILE")


@attrs.frozen
class InstallRequest:
    """What this run of `install` was given."""

    # The command that starts this bridge.
    program: list[str]
    options: WrittenOptions
    variables: dict[str, str]
    # The names of the secret variables that are set in the shell. Their values are never written.
    secrets: list[str]

    @property
    def address(self) -> str:
        return address_of(self.options.gateway, self.variables)


def plan(earlier: Entry, request: InstallRequest) -> Entry:
    """Return the entry to write: `earlier`, merged with the request and the client's defaults.

    For a new entry, `earlier` has a name and no fields.
    """
    app = earlier.app
    options, variables = _with_remote_headers(earlier) if earlier.is_remote else (earlier.options, earlier.variables)
    if earlier.fields and _host_of(earlier.address) != _host_of(
        address_of(request.options.gateway, variables | request.variables)
    ):
        # The credentials were for another server.
        secrets = {*SECRET_VARIABLES, *_variables_in_headers(options)}
        variables = {name: value for name, value in variables.items() if name not in secrets}
        options = options.keeping(lambda flag, _: flag not in LOGIN_FLAGS | HEADER_FLAGS)
    # The bridge would not start with a choice such as another bridge's `--transport http-only`.
    options = options.keeping(_is_a_valid_choice).updated_by(request.options)

    fields = without(earlier.fields, *REMOTE_KEYS) if earlier.is_remote else earlier.fields
    fields = fields | {key: value for key, value in app.entry_defaults.items() if key not in fields}
    variables = variables | request.variables
    variables |= {name: value for name, value in app.variable_defaults.items() if name not in variables}
    if app.start_seconds_key and isinstance(seconds := fields[app.start_seconds_key], (int, float)):
        variables["MCP_REMOTE_CLIENT_START_SECONDS"] = str(max(1, int(seconds)))
    if app.hides_secrets:
        variables |= {name: f"${{{name}}}" for name in request.secrets if name not in variables}
    if app.passed_on_key:
        in_headers = _variables_in_headers(options)
        wanted = [*app.entry_defaults[app.passed_on_key], *(name for name in in_headers if name not in variables)]
        listed = as_list(fields[app.passed_on_key])
        fields[app.passed_on_key] = [*listed, *(name for name in dict.fromkeys(wanted) if name not in listed)]
    program = earlier.program if earlier.is_ours and not _was_written_by_install(earlier.program) else request.program
    # A slug such as "status" would be taken for that command.
    words = ["serve", *options.words] if options.gateway in COMMANDS else options.words
    return attrs.evolve(earlier, fields=fields).with_command([*program, *words], variables)


def _variables_in_headers(options: WrittenOptions) -> list[str]:
    return [name for header in options.values_of("--header") for name in _HEADER_VARIABLE.findall(header)]


def _is_a_valid_choice(flag: str, value: str | None) -> bool:
    choices = option_of(flag).choices
    return not choices or value in choices or has_variable(value or "")


def _was_written_by_install(program: list[str]) -> bool:
    """Return True if the program is an absolute path to the bridge, or to Python with `-m mcp_remote_trio`.

    Such a path may be out of date, so `install` replaces it. Any other program, such as `uvx mcp-remote-trio`, is the
    user's own choice and is kept.
    """
    return os.path.isabs(program[0]) and program[1:] in ([], ["-m", "mcp_remote_trio"])


def _with_remote_headers(remote: Entry) -> tuple[WrittenOptions, dict[str, str]]:
    """Convert a remote server's entry into options and variables, with a `--header` for each of its headers.

    A literal value may be a secret, and other users can see a process's arguments. So the value moves to a variable:
    `X-Key: abc` becomes `X-Key: ${HEADER_X_KEY}`.
    """
    variables = remote.variables
    options = []
    for name, value in remote.remote_headers.items():
        if may_hold_a_secret(f"{name}: {value}"):
            variable = "HEADER_" + re.sub(r"\W", "_", name).upper()
            variables[variable], value = value, f"${{{variable}}}"
        options.append(("--header", f"{name}: {value}"))
    return WrittenOptions(remote.options.gateway, tuple(options)), variables


def _host_of(address: str) -> str:
    return re.split("[/?]", address.split("://", 1)[-1])[0]


def changes(earlier: Entry, later: Entry) -> list[str]:
    """Return a diff of two entries: a "-" line for each setting removed, and a "+" line for each one added.

    Possible secrets are masked.
    """
    before, after = dict(_facts(earlier)), dict(_facts(later))
    went = [f"  - {shown}" for fact, shown in before.items() if fact not in after]
    return went + [f"  + {shown}" for fact, shown in after.items() if fact not in before]


def _facts(entry: Entry) -> Iterator[tuple[str, str]]:
    """Yield a pair for each of the entry's settings: its exact value, to compare, and its masked text, to show."""
    if entry.program:
        yield repr(entry.program), entry.shown_program
    options = entry.options
    for fact, shown in zip([options.gateway, *options.options], options.shown, strict=True):
        yield repr(fact), command_line(shown)
    # Options that this bridge does not know, such as another bridge's. Only their names are shown.
    known = set(itertools.chain(*options.options))
    for word in entry.arguments:
        flag = word.partition("=")[0]
        if re.fullmatch(r"--[a-z-]+", flag) and flag not in known:
            yield flag, flag
    yield from _variable_facts(entry.variables)
    for key, value in without(entry.fields, "command", "args", entry.app.variables_key).items():
        yield repr((key, value)), _describe_field(key, value)


def _variable_facts(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in variables.items():
        is_public = _PUBLIC_VARIABLE.fullmatch(name) and name not in SECRET_VARIABLES
        yield repr((name, value)), f"{name}={value if is_public else '...'}"


def _describe_field(key: str, value: Json) -> str:
    return f"{key}: {value}" if isinstance(value, (int, float)) or key == "type" else f"{key}: ..."
