"""Interprets one server's entry in a client's config, whatever shape that client gives it. No I/O.

An entry's command line is split into these parts, of which the wrapper and the launcher are optional:

    env KEY=value   uvx        mcp-remote-trio   my-gateway --read-only
    wrapper         launcher
    program ----------------------------------   arguments ------------

An entry counts as a bridge only if a bridge is plainly the program that it runs. A word that merely has a bridge's
name may be a folder, or a program inside a container, and changing or removing that entry would break it.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import attrs

from ...common.shell import command_line
from ...common.text import regex, word_set
from ...errors import ConfigError
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text
from ...settings import Environment, gateway_url
from ..options import WrittenOptions
from .clients import ClientApp

_THIS_BRIDGE = regex(r"mcp[-_]remote[-_]trio((@|==).*)?")
# `mcp-remote` and `@arcadeai/mcp-remote`, which people switch from.
_ANOTHER_BRIDGE = regex(r"mcp-remote(@.*)?")
# The words of the commands that run a package by its name, as in `uv tool run` or `cmd /c npx`.
_LAUNCHER = regex(r"uvx?|pipx|py|python[\d.]*|npx|pnpm|bunx|cmd")
_LAUNCHER_VERBS = word_set("run tool dlx /c")
# Any other option of a launcher is taken to have a value, so that `--directory mcp-remote-trio` names no program.
_LAUNCHER_SWITCH = regex(r"-[ymquIP3]|--(yes|quiet|offline|frozen|locked|isolated|no-[\w-]+|[\w-]+=.*)?")
# Other bridges have options with these names and the same meanings.
_SHARED_FLAGS = word_set(
    "--header --header-file --header-command --allow-http --ignore-tool --resource --authorize-param "
    "--client-metadata-url --download-dir --no-browser"
)
_URL_KEYS = ("url", "serverUrl", "httpUrl")
# The keys that describe a remote server. Some clients refuse them in an entry that has a command.
REMOTE_KEYS = (
    *_URL_KEYS,
    *("type", "headers", "auth", "oauth", "bearer_token_env_var", "http_headers", "env_http_headers", "scopes"),
)


@attrs.frozen(slots=False)
class Entry:
    """One server in a client's config. `fields` is its JSON object or TOML table, as written."""

    app: ClientApp
    name: str
    fields: JsonObject
    # The config that holds it, or will.
    file: Path
    # Whether that config is a project's, which other people may have written.
    is_in_project: bool = False

    @property
    def words(self) -> list[str]:
        """The entry's whole command line."""
        command = self.fields.get("command")
        words = command if isinstance(command, list) else [command, *as_list(self.fields.get("args"))]
        return [str(word) for word in words if word is not None]

    @property
    def variables(self) -> dict[str, str]:
        """The entry's environment variables. VS Code takes null for one that is not set."""
        written = as_object(self.fields.get(self.app.variables_key))
        return {name: "" if value is None else str(value) for name, value in written.items()}

    @functools.cached_property
    def is_ours(self) -> bool:
        """Whether the entry runs this bridge.

        After a wrapper or a launcher, the bridge's name counts only if a slug, a URL or a variable follows it.
        """
        if not (self.program and _THIS_BRIDGE.fullmatch(_program_name(self.program[-1]))):
            return False
        gateway = WrittenOptions.parse(self.arguments).gateway
        return len(self.program) == 1 or re.match(r"[\w-]+(\Z|\?|://)|[${]", gateway) is not None

    @property
    def is_a_bridge(self) -> bool:
        """Whether the entry runs this bridge, or an `mcp-remote` that `install` can replace."""
        is_plain = bool(self.program) and not self.wrapper
        return self.is_ours or (is_plain and _ANOTHER_BRIDGE.fullmatch(_program_name(self.program[-1])) is not None)

    @property
    def is_remote(self) -> bool:
        """Whether the entry gives a URL for the client to connect to directly."""
        return any(key in self.fields for key in _URL_KEYS)

    @property
    def is_turned_off(self) -> bool:
        return self.fields.get("enabled") is False or self.fields.get("disabled") is True

    @property
    def wrapper(self) -> list[str]:
        """The leading words that only set variables for the real command, such as `env KEY=value` or `op run --`."""
        words = self.words
        if words and _program_name(words[0]) == "env":
            return words[: next((n for n, word in enumerate(words) if n and "=" not in word), 0)]
        if words[1:2] in (["run"], ["exec"]) and "--" in words and not _LAUNCHER.fullmatch(_program_name(words[0])):
            return words[: words.index("--") + 1]
        return []

    @property
    def program(self) -> list[str]:
        """The words up to and including the program's name, with any wrapper and launcher. Empty if there is none."""
        words, position, is_launched = self.words, len(self.wrapper), False
        while position < len(words):
            word = words[position]
            if is_launched and word.startswith("-"):
                position += 1 if _LAUNCHER_SWITCH.fullmatch(word) else 2
            elif _LAUNCHER.fullmatch(_program_name(word)) or (is_launched and word.lower() in _LAUNCHER_VERBS):
                position, is_launched = position + 1, True
            else:
                return words[: position + 1]
        return []

    @property
    def shown_program(self) -> str:
        """The program for display, without a wrapper's arguments, which may hold a secret."""
        wrapper = self.wrapper
        return command_line([wrapper[0], "...", *self.program[len(wrapper) :]] if wrapper else self.program)

    @property
    def arguments(self) -> list[str]:
        return self.words[len(self.program) :]

    @functools.cached_property
    def options(self) -> WrittenOptions:
        """The entry's gateway and options. Of another bridge's options, only those that mean the same here are kept."""
        if self.is_remote:
            return WrittenOptions(next(as_text(self.fields[key]) for key in _URL_KEYS if key in self.fields))
        options = WrittenOptions.parse(self.arguments)
        return options if self.is_ours else options.keeping(lambda flag, _: flag in _SHARED_FLAGS)

    @property
    def address(self) -> str:
        """The whole URL of the entry's server, for comparing entries."""
        return address_of(self.options.gateway, self.variables)

    @property
    def remote_headers(self) -> dict[str, str]:
        """The headers of a remote server. Codex has three keys of its own for them, two of which name variables."""
        fields = self.fields
        headers = as_object(fields.get("headers")) | as_object(fields.get("http_headers"))
        headers |= {name: f"${{{variable}}}" for name, variable in as_object(fields.get("env_http_headers")).items()}
        if "bearer_token_env_var" in fields:
            headers["Authorization"] = f"Bearer ${{{fields['bearer_token_env_var']}}}"
        return {name: str(value) for name, value in headers.items()}

    def with_command(self, words: list[str], variables: Mapping[str, str]) -> "Entry":
        """Return the entry with that command line and those variables. Its other fields stay."""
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
        return attrs.evolve(self, fields=fields)


def _program_name(word: str) -> str:
    """Return a command's name in lower case, with no folder, `.exe` or `.cmd`: "bin/UVX.exe" gives "uvx"."""
    return re.sub(r".*[/\\]|\.(exe|cmd)\Z", "", word.lower())


def address_of(gateway: str, variables: Mapping[str, str]) -> str:
    """Return a gateway's whole URL, so that a slug and its URL compare equal. Invalid text is returned as it is."""
    try:
        env = Environment.read({"ARCADE_ENGINE_URL": variables.get("ARCADE_ENGINE_URL", "")})
        return gateway_url(gateway, env, allow_http=True).whole.rstrip("/")
    except ConfigError:  # The gateway may hold a variable that only the client can fill in.
        return gateway
