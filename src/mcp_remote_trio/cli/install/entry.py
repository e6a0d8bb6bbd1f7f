"""One server in a client's config, whatever shape that client gives it. No I/O."""

import functools
import re
from collections.abc import Mapping

import attrs

from ...errors import ConfigError
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text
from ...settings import Environment, gateway_url
from ...shell import command_line
from ...text import regex
from .clients import ClientApp
from .written_options import WrittenOptions

_THIS_BRIDGE = regex(r"(.*[/\\])?mcp[-_]remote[-_]trio(\.exe)?(@.*)?", re.I)
# Those that people switch from.
_ANOTHER_BRIDGE = regex(r"(.*[/\\])?mcp-remote(\.cmd)?(@.*)?", re.I)
_LAUNCHER = regex(r"(.*[/\\])?(uvx?|pipx|py|python[\d.]*|npx|pnpm|bunx|node|cmd)(\.exe|\.cmd)?", re.I)
# After these, a word names a package or a folder, and not the program.
_NAMES_A_SOURCE = ("--from", "--with", "--directory", "--project", "--spec", "--package", "-p")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
# What only a remote server has. Beside a command, some clients refuse these.
REMOTE_KEYS = (
    *_URL_KEYS,
    *("type", "headers", "auth", "oauth", "bearer_token_env_var", "http_headers", "env_http_headers", "scopes"),
)


@attrs.frozen(slots=False)
class Entry:
    app: ClientApp
    name: str
    fields: JsonObject

    @property
    def words(self) -> list[str]:
        """Its whole command line."""
        command = self.fields.get("command")
        words = command if isinstance(command, list) else [command, *as_list(self.fields.get("args"))]
        return [str(word) for word in words if word is not None]

    @property
    def variables(self) -> dict[str, str]:
        return {name: str(value) for name, value in as_object(self.fields.get(self.app.variables_key)).items()}

    @property
    def is_ours(self) -> bool:
        return self._end_of(_THIS_BRIDGE) is not None

    @property
    def is_a_bridge(self) -> bool:
        return self.is_ours or self._end_of(_ANOTHER_BRIDGE) is not None

    @property
    def is_remote(self) -> bool:
        return any(key in self.fields for key in _URL_KEYS)

    @property
    def is_turned_off(self) -> bool:
        return self.fields.get("enabled") is False or self.fields.get("disabled") is True

    @property
    def program(self) -> list[str]:
        """The words that start a bridge."""
        return self.words[: self._end_of(_THIS_BRIDGE) or self._end_of(_ANOTHER_BRIDGE)]

    @property
    def wrapper(self) -> list[str]:
        """The words before the bridge's own, as in `op run --` or `docker exec`."""
        program = self.program
        return next(
            (program[:number] for number, word in enumerate(program) if _LAUNCHER.fullmatch(word)), program[:-1]
        )

    @property
    def shown_program(self) -> str:
        """A wrapper's arguments may hold a secret."""
        wrapper = self.wrapper
        return command_line([wrapper[0], "...", *self.program[len(wrapper) :]] if wrapper else self.program)

    @property
    def arguments(self) -> list[str]:
        return self.words[len(self.program) :]

    @functools.cached_property
    def options(self) -> WrittenOptions:
        if self.is_remote:
            return WrittenOptions(next(as_text(self.fields[key]) for key in _URL_KEYS if key in self.fields))
        options = WrittenOptions.parse(self.arguments)
        return options if self.is_ours else options.as_another_bridges()

    @property
    def address(self) -> str:
        return address_of(self.options.gateway, self.variables)

    @property
    def remote_headers(self) -> dict[str, str]:
        """The last three keys are Codex's, and two of them name variables."""
        fields = self.fields
        headers = as_object(fields.get("headers")) | as_object(fields.get("http_headers"))
        headers |= {name: f"${{{variable}}}" for name, variable in as_object(fields.get("env_http_headers")).items()}
        if "bearer_token_env_var" in fields:
            headers["Authorization"] = f"Bearer ${{{fields['bearer_token_env_var']}}}"
        return {name: str(value) for name, value in headers.items()}

    def with_command(self, words: list[str], variables: Mapping[str, str]) -> "Entry":
        """Whatever else the user has put in it stays."""
        changes: dict[str, Json] = {"command": words}
        if not self.app.has_command_list:
            changes = {"command": words[0], "args": words[1:]}
        fields = self.fields | changes
        if variables != self.variables:
            earlier = as_object(fields.get(self.app.variables_key))
            # A number that has not changed stays a number.
            fields[self.app.variables_key] = {
                name: earlier[name] if self.variables.get(name) == value else value for name, value in variables.items()
            }
        return Entry(self.app, self.name, fields)

    def _end_of(self, program: re.Pattern[str]) -> int | None:
        previous = ""
        for number, word in enumerate(self.words, 1):
            if program.fullmatch(word) and previous not in _NAMES_A_SOURCE:
                return number
            previous = word
        return None


def address_of(gateway: str, variables: Mapping[str, str]) -> str:
    """The same for a slug and for the URL that it stands for."""
    try:
        env = Environment.read({"ARCADE_ENGINE_URL": variables.get("ARCADE_ENGINE_URL", "")})
        return gateway_url(gateway, env, allow_http=True).whole.rstrip("/")
    except ConfigError:  # It may hold a client's variable.
        return gateway
