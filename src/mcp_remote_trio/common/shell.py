"""Quotes the commands that we suggest, for the shell that they will be pasted into. No I/O.

On Windows that shell may be cmd or PowerShell, and we cannot tell which. So a command is written in a way that both
read alike, and for PowerShell where there is no such way.
"""

import re
import shlex
import sys
import urllib.parse
from collections.abc import Mapping, Sequence

_WINDOWS = sys.platform == "win32"
# A word that needs no quotes in either Windows shell.
_PLAIN = re.compile(r"[\w./:\\=+?-][\w./:\\=+?~@-]*")
# Between double quotes, one shell or the other still acts on these. PowerShell takes curly quotes for straight ones.
_ACTIVE_IN_QUOTES = re.compile(r'[$`"\u201c-\u201e]|%[A-Za-z_][^%]*%')
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")
_CMD_OPERATOR = re.compile(r"[&|<>^]")


def command_line(words: Sequence[str], variables: Mapping[str, str] | None = None, windows: bool = _WINDOWS) -> str:
    """Return one line that runs the command with these environment variables.

    For example `A=1 tool login`, which on Windows is `cmd /c "set A=1&& tool login"`.
    """
    command = " ".join(quote(word, windows) for word in words)
    if not variables:
        return command
    if not windows:
        return "".join(f"{name}={shlex.quote(value)} " for name, value in variables.items()) + command
    # cmd and PowerShell nest quotes differently, so `cmd /c "..."` works only if nothing inside needs quotes.
    if all(map(_PLAIN.fullmatch, words)) and all(map(_is_literal_after_set, variables.values())):
        # A space before && would become part of the value.
        assignments = "".join(f"set {name}={value}&& " for name, value in variables.items())
        return f'cmd /c "{assignments}{command}"'
    return "".join(f"$env:{name}={_for_powershell(value)}; " for name, value in variables.items()) + command


def quote(word: str, windows: bool = _WINDOWS) -> str:
    """Quote one argument for the shell, if it needs quoting."""
    if not windows:
        return shlex.quote(word)
    if _PLAIN.fullmatch(word):
        return word
    # A trailing backslash would escape the closing quote: a program reads \" as a quote inside its argument.
    if _ACTIVE_IN_QUOTES.search(word) or word.endswith("\\"):
        return _for_powershell(word)
    return f'"{word}"'


def quote_foreign_url(url: str, windows: bool = _WINDOWS) -> str:
    """Quote an untrusted URL, so that pasting it is harmless in any shell.

    Single quotes protect nothing in cmd. So on Windows, the characters that stay active between double quotes are
    percent-encoded.
    """
    if not windows:
        return shlex.quote(url)
    escaped = re.sub(r'[$`"\\\u201c-\u201e]|%(?![0-9A-Fa-f]{2})', lambda found: urllib.parse.quote(found[0]), url)
    return escaped if _PLAIN.fullmatch(escaped) else f'"{escaped}"'


def _is_literal_after_set(value: str) -> bool:
    """Return True if both shells pass the value unchanged through `cmd /c "set NAME=value&& ..."`."""
    return not _ACTIVE_IN_QUOTES.search(value) and not _CMD_OPERATOR.search(value)


def _for_powershell(word: str) -> str:
    """Put the word in PowerShell's single quotes, doubling any that it contains."""
    doubled = _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word)
    return f"'{doubled}'"
