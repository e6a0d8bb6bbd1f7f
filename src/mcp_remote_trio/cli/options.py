"""Holds a gateway and its options as they were written, and turns them into `Settings`.

They come from the command line, or from an entry in a client's config. The text stays as it was typed until
`settings_from`, so that `install` can write it out again unchanged.
"""

import argparse
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from .. import NAME
from ..common.logs import start_logging
from ..common.shell import command_line
from ..common.text import regex, word_set
from ..common.variables import fill_in, has_variable
from ..errors import ConfigError
from ..files.workspace import started_in
from ..settings import OPTIONS, SIGN_IN, Environment, Option, Settings, absolute_path, gateway_url
from .terminal import without_query

# The options that decide which sign-in is made, and so belong in a suggested `login` command.
LOGIN_FLAGS = word_set("--allow-http --header-file --tls-cert --tls-key --profile") | {
    flag for flag, (_, option) in OPTIONS.items() if option.heading == SIGN_IN
}
# The values of these options may be secrets. Variables in them are filled in when they are used, and not here.
HEADER_FLAGS = word_set("--header --header-command")
_OPPOSITES = {"--resource": "--no-resource", "--no-resource": "--resource"}
_NEEDED_BY_GRANT = {
    "client-credentials": ("--client-id",),
    "jwt-bearer": ("--assertion-file",),
    "enterprise": ("--client-id", "--assertion-file", "--idp-issuer"),
}
_NEEDED_BY_OPTION = {"--tls-key": "--tls-cert", "--authorization-endpoint": "--token-endpoint"}
_ONLY_A_VARIABLE = regex(r"\s*((Bearer|Basic|Token)\s+)?(\$\{[\w:.-]+\}|\{(env|file):[^}]+\})\s*", re.I)


def is_only_a_variable(value: str) -> bool:
    """Return True for a value such as "Bearer ${TOKEN}", which can hold no secret."""
    return _ONLY_A_VARIABLE.fullmatch(value) is not None


def may_hold_a_secret(header: str) -> bool:
    """Return True if a "Name: value" header has a literal value, since any literal value may be a secret."""
    return not is_only_a_variable(header.partition(":")[2])


def option_of(flag: str) -> Option:
    return OPTIONS[flag][1]


@attrs.frozen
class WrittenOptions:
    """A GATEWAY argument and its options, as unparsed text with no variable filled in."""

    gateway: str
    # Each flag with its value, in the order of writing. A switch has the value None.
    options: tuple[tuple[str, str | None], ...] = ()

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        """Return the gateway and options of this run's command line."""
        return cls((arguments.gateway or "").strip(), arguments.options)

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """Pick the gateway and this bridge's options out of an entry's arguments, and drop all other words.

        It never raises, since the arguments may be wrong or be another bridge's. The gateway is the first URL that is
        not the value of a known option, or else the first plain word.
        """
        gateways: list[str] = []
        # A word that follows an unknown option may be that option's value.
        doubtful: list[str] = []
        is_after_unknown = False
        options: list[tuple[str, str | None]] = []
        remaining = iter(words[1:] if words and words[0] == "serve" else words)
        for word in remaining:
            flag, has_value, value = word.partition("=")
            if flag in OPTIONS:
                is_switch = not option_of(flag).metavar
                options.append((flag, None if is_switch else value if has_value else next(remaining, "")))
            elif not word.startswith("-"):
                (doubtful if is_after_unknown else gateways).append(word)
            is_after_unknown = flag not in OPTIONS and word.startswith("-") and not has_value
        urls = [word for word in gateways + doubtful if "://" in word]
        return cls(next(iter(urls + gateways), ""), tuple(options))

    @property
    def words(self) -> list[str]:
        """The gateway and the options as command-line arguments."""
        return [self.gateway, *(word for flag, value in self.options for word in _words_of(flag, value))]

    @property
    def shown(self) -> list[list[str]]:
        """The arguments for display, with possible secrets masked: a list for the gateway, then one for each option."""
        return [[without_query(self.gateway)], *(_words_of(flag, _masked(flag, value)) for flag, value in self.options)]

    def values_of(self, flag: str) -> list[str]:
        return [value or "" for other, value in self.options if other == flag]

    def updated_by(self, newer: "WrittenOptions") -> "WrittenOptions":
        """Merge newer options into these, and take the newer gateway.

        The values of a repeatable option accumulate, and any other option replaces its earlier value. `--resource`
        and `--no-resource` replace each other.
        """
        # Each key keeps its first place, so that a repeated `install` changes nothing.
        merged = self._by_merge_key() | newer._by_merge_key()
        ruled_out = {_OPPOSITES.get(flag) for flag, _ in newer.options}
        options = (option for group in merged.values() for option in group if option[0] not in ruled_out)
        return WrittenOptions(newer.gateway, tuple(options))

    def _by_merge_key(self) -> dict[object, list[tuple[str, str | None]]]:
        """Group the options that a newer one would replace together. Of one that cannot be repeated, keep the last."""
        groups: dict[object, list[tuple[str, str | None]]] = {}
        for flag, value in dict.fromkeys(self.options):
            key = _merge_key(flag, value)
            groups[key] = [*groups.get(key, ()), (flag, value)] if option_of(flag).is_repeated else [(flag, value)]
        return groups

    def keeping(self, is_kept: Callable[[str, str | None], bool]) -> Self:
        """Return a copy with only the options for which `is_kept(flag, value)` is true."""
        return attrs.evolve(self, options=tuple(option for option in self.options if is_kept(*option)))

    def with_paths(self, respell: Callable[[str], object]) -> Self:
        """Return a copy with `respell` applied to each path option. A path that holds a variable stays as it is."""
        options = tuple(
            (flag, str(respell(value)) if value and option_of(flag).is_path and not has_variable(value) else value)
            for flag, value in self.options
        )
        return attrs.evolve(self, options=options)


def _words_of(flag: str, value: str | None) -> list[str]:
    if value is None:
        return [flag]
    # As a separate argument, a value that starts with "-" would look like another option to argparse.
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _merge_key(flag: str, value: str | None) -> tuple[str, str | None]:
    """Return a key that is equal for two options if the later one replaces the earlier.

    A `--header` replaces a header of the same name, and an `--authorize-param` a parameter of the same name.
    """
    if flag == "--header":
        return flag, (value or "").partition(":")[0].strip().lower()
    if flag == "--authorize-param":
        return flag, (value or "").partition("=")[0]
    return flag, value if option_of(flag).is_repeated else None


def _masked(flag: str, value: str | None) -> str | None:
    """Return an option's value with any possible secret replaced by "..."."""
    if flag == "--header" and value and may_hold_a_secret(value):
        return f"{value.partition(':')[0]}: ..." if ":" in value else "..."
    return "..." if flag == "--header-command" else value


def read_environment(arguments: argparse.Namespace) -> Environment:
    """Read the environment's settings for a command, and start logging.

    Every command but `serve` logs only warnings by default, and resolves a relative download folder at once.
    """
    env = Environment.read(os.environ, _workspace_for(arguments))
    is_routine_noise = arguments.command != "serve" and env.log_level == logging.INFO
    start_logging(logging.WARNING if is_routine_noise else env.log_level)
    return env if arguments.command == "serve" else attrs.evolve(env, download_dir=absolute_path(str(env.download_dir)))


def read_settings(arguments: argparse.Namespace) -> Settings:
    """Read the command line's options and the environment, and start logging."""
    written = WrittenOptions.of(arguments)
    settings = settings_from(written, read_environment(arguments), os.environ, _workspace_for(arguments))
    if arguments.command == "serve":
        return settings
    # In a terminal, a relative folder is in the current one, whether or not that looks like a project.
    return attrs.evolve(
        settings,
        env=attrs.evolve(settings.env, download_dir=absolute_path(str(settings.env.download_dir))),
        allow_dirs=tuple(absolute_path(str(folder)) for folder in settings.allow_dirs),
        terminal_folder=Path.cwd() if arguments.command == "call" else None,
    )


def _workspace_for(arguments: argparse.Namespace) -> Path | None:
    """Return the folder that `${workspaceFolder}` stands for. A desktop app may start the bridge in no project."""
    return next(iter(started_in().folders), None) if arguments.command == "serve" else Path.cwd()


def settings_from(
    written: WrittenOptions, env: Environment, environ: Mapping[str, str], workspace: Path | None
) -> Settings:
    """Turn written options into settings, or raise ConfigError. `env` is what was read from `environ`."""
    values = read_values(written, environ, workspace)
    gateway = fill_in(written.gateway, "GATEWAY", environ, workspace)
    url = gateway_url(gateway, env, values.get("allow_http", False))
    env = attrs.evolve(env, **{name: values[name] for name in ("download_dir", "no_browser") if name in values})
    login_command = _login_command(attrs.evolve(written, gateway=gateway), environ)
    return Settings(gateway=url, env=env, login_command=login_command, **values)


def read_values(written: WrittenOptions, environ: Mapping[str, str], workspace: Path | None) -> dict[str, Any]:
    """Parse and validate the options, and return each value under the name of its field in `Settings`.

    Variables are filled in first. An empty value counts as not given.
    """
    values: dict[str, Any] = {}
    for flag, text in written.options:
        name, option = OPTIONS[flag]
        if text and flag not in HEADER_FLAGS:
            text = fill_in(text, flag, environ, workspace)
        if text == "":
            continue
        try:
            value = True if text is None else option.parse(text)
            if option.choices and value not in option.choices:
                raise ValueError(f"choose from {', '.join(option.choices)}")
        except ValueError as error:
            raise ConfigError(f"{flag} is not valid: {error}.") from None
        values[name] = (*values.get(name, ()), value) if option.is_repeated else value
    _check_combination({flag for flag, (name, _) in OPTIONS.items() if name in values}, values.get("grant", "code"))
    return values


def _check_combination(flags: set[str], grant: str) -> None:
    """Raise ConfigError if two options conflict, or if an option or the grant needs another that is missing."""
    needed = _NEEDED_BY_GRANT.get(grant, ())
    if missing := [flag for flag in needed if flag not in flags]:
        raise ConfigError(f"--grant {grant} needs {' and '.join(missing)}.")
    if "--assertion-file" in flags and "--assertion-file" not in needed:
        raise ConfigError("--assertion-file needs --grant jwt-bearer or --grant enterprise.")
    if flags >= _OPPOSITES.keys():
        raise ConfigError("Give either --resource or --no-resource.")
    for flag, partner in _NEEDED_BY_OPTION.items():
        if flag in flags and partner not in flags:
            raise ConfigError(f"{flag} needs {partner}.")


def _login_command(written: WrittenOptions, environ: Mapping[str, str]) -> str:
    """Return the `login` command line that signs in for these options.

    It also sets the environment variables that choose the gateway and the token folder, since the user's terminal may
    not have those of the client's entry.
    """
    gateway, *options = written.keeping(lambda flag, _: flag in LOGIN_FLAGS).with_paths(absolute_path).words
    address, has_query, _ = gateway.partition("?")
    variables = ["ARCADE_MCP_REMOTE_DIR"] if "://" in address else ["ARCADE_ENGINE_URL", "ARCADE_MCP_REMOTE_DIR"]
    in_force = {name: value for name in variables if (value := environ.get(name, "").strip())}
    # The query is left out, since it may hold a key.
    return command_line([NAME, "login", f"{address}?..." if has_query else gateway, *options], in_force)
