"""The gateway and options of an entry, as they are written there. No I/O."""

import argparse
import functools
import re
from collections.abc import Sequence
from typing import Self

import attrs

from ...text import regex
from ..options import COMMANDS, SIGN_IN_OPTIONS, command_parser, option_words
from ..terminal import without_query

# The whole value is one variable, after an optional scheme.
_VALUE_WITHOUT_SECRET = regex(r"\s*((Bearer|Basic|Token)\s+)?(\$\{[\w:.-]+\}|\{(env|file):[^}]+\})\s*", re.I)
_OPPOSITES = {"--resource": "--no-resource", "--no-resource": "--resource"}
_CREDENTIAL_OPTIONS = SIGN_IN_OPTIONS | {"header", "header_command"}
# Other bridges have options with these names and the same meanings.
_SHARED_OPTIONS = (
    "--header --header-file --header-command --allow-http --ignore-tool --resource --authorize-param "
    "--client-metadata-url --download-dir --no-browser"
)


def is_only_a_variable(value: str) -> bool:
    return _VALUE_WITHOUT_SECRET.fullmatch(value) is not None


def may_hold_a_secret(header: str) -> bool:
    """We cannot tell which values are secret, so any that is spelled out may be."""
    return not is_only_a_variable(header.partition(":")[2])


@functools.cache
def _actions() -> dict[str, argparse.Action]:
    return {action.option_strings[0]: action for action in command_parser("serve").get_default("connection_options")}


@attrs.frozen
class WrittenOptions:
    gateway: str
    # Each flag, and its value or None.
    options: tuple[tuple[str, str | None], ...] = ()

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        """Of a command line that may be another bridge's, or wrong. What is not ours is left out."""
        # Words that follow an option which we do not know may be its value.
        gateways: list[str] = []
        doubtful: list[str] = []
        is_after_unknown = False
        options: list[tuple[str, str | None]] = []
        remaining = iter(words[1:] if words and words[0] == "serve" else words)
        for word in remaining:
            flag, has_value, value = word.partition("=")
            action = _actions().get(flag)
            if action is not None:
                is_switch = action.nargs == 0
                if not is_switch and not has_value:
                    value = next(remaining, "")
                options.append((flag, None if is_switch else value))
            elif not word.startswith("-"):
                (doubtful if is_after_unknown else gateways).append(word)
            is_after_unknown = action is None and word.startswith("-") and not has_value
        urls = [word for word in gateways + doubtful if "://" in word]
        return cls(next(iter(urls + gateways), ""), tuple(options))

    @property
    def words(self) -> list[str]:
        """For after a command's name."""
        return [self.gateway, *(word for flag, value in self.options for word in option_words(flag, value))]

    @property
    def words_to_serve(self) -> list[str]:
        """A slug such as "status" would be taken for that command."""
        return ["serve", *self.words] if self.gateway in COMMANDS else self.words

    @property
    def shown(self) -> list[list[str]]:
        """The gateway and then each option, with nothing that may be a secret."""
        return [[without_query(self.gateway)], *(option_words(flag, _masked(flag, v)) for flag, v in self.options)]

    def values_of(self, flag: str) -> list[str]:
        return [value or "" for other, value in self.options if other == flag]

    def updated_by(self, newer: "WrittenOptions") -> "WrittenOptions":
        """An option that may be repeated adds up. Any other takes the place of its namesake."""
        merged = {_identity(*option): option for option in (*self.options, *newer.options)}
        ruled_out = {_OPPOSITES.get(flag) for flag, _ in newer.options}
        return WrittenOptions(newer.gateway, tuple(option for option in merged.values() if option[0] not in ruled_out))

    def without_wrong_choices(self) -> Self:
        """Such as another bridge's `--transport http-only`, with which we would not start."""
        kept = ((flag, value) for flag, value in self.options if value in (_actions()[flag].choices or [value]))
        return attrs.evolve(self, options=tuple(kept))

    def without_credentials(self) -> Self:
        kept = (option for option in self.options if _actions()[option[0]].dest not in _CREDENTIAL_OPTIONS)
        return attrs.evolve(self, options=tuple(kept))

    def as_another_bridges(self) -> Self:
        kept = (option for option in self.options if option[0] in _SHARED_OPTIONS.split())
        return attrs.evolve(self, options=tuple(kept))


def _identity(flag: str, value: str | None) -> tuple[str, str | None]:
    if flag == "--header":
        return flag, (value or "").partition(":")[0].strip().lower()
    if flag == "--authorize-param":
        return flag, (value or "").partition("=")[0]
    may_be_repeated = isinstance(_actions()[flag], argparse._AppendAction)
    return flag, value if may_be_repeated else None


def _masked(flag: str, value: str | None) -> str | None:
    if flag == "--header" and value and may_hold_a_secret(value):
        return f"{value.partition(':')[0]}: ..." if ":" in value else "..."
    return "..." if flag == "--header-command" else value
