"""Reads the command line, and says what was meant when it is wrong."""

import argparse
import itertools
import sys
from collections.abc import Iterable
from typing import NoReturn

from ..text import regex
from .options import COMMANDS, command_parser, overview

# What other programs call them.
_OTHER_NAMES = {
    "add": "install",
    "remove": "uninstall",
    "rm": "uninstall",
    "ls": "list",
    "signin": "login",
    "signout": "logout",
    "check": "doctor",
    "help": "--help",
    "version": "--version",
}
# A word of one of these shapes is unlikely to be a key, so an error may quote it.
_COMMAND_NAME = regex(r"[A-Za-z][A-Za-z-]{0,19}")
_OPTION_NAME = regex(r"--[a-z][a-z-]{0,29}")
_SPLIT_HEADER = "a --header seems to be split at its spaces; give 'Name: value' as one argument"


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """No error quotes a word that may be a key: part of a header, or a URL's query."""
    if not argv or argv[0] in ("-h", "--help", "--version"):
        overview().parse_args(argv or ["--help"])  # Prints and exits.
    command, *words = argv if argv[0] in COMMANDS else ["serve", *argv]
    parser = command_parser(command)
    _check_headers_are_whole(parser, words)
    options, extra = parser.parse_known_intermixed_args(words, argparse.Namespace(command=command))
    if argv[0] not in COMMANDS and _COMMAND_NAME.fullmatch(argv[0]):
        _check_is_no_mistyped_command(argv[0], has_extra_words=bool(extra))
    if extra:
        _refuse_extra_words(parser, options, extra)
    return options


def _check_is_no_mistyped_command(slug: str, has_extra_words: bool) -> None:
    """A client may well have a gateway called "tool". But nobody serves one to a terminal."""
    is_typed = bool(sys.stdin and sys.stdin.isatty())
    if not (has_extra_words or is_typed):
        return
    meant = _OTHER_NAMES.get(slug.lower()) or _closest(slug, COMMANDS)
    if meant:
        overview().error(f"{slug!r} is not a command. Did you mean {meant}? For a gateway, write `serve {slug}`.")


def _closest(word: str, known: Iterable[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7)), None)


def _refuse_extra_words(parser: argparse.ArgumentParser, options: argparse.Namespace, extra: list[str]) -> NoReturn:
    names = [word.partition("=")[0] for word in extra]
    has_headers = bool(getattr(options, "header", None))
    if has_headers and not _OPTION_NAME.fullmatch(names[0]):
        parser.error(_SPLIT_HEADER)
    for name in names:
        if _OPTION_NAME.fullmatch(name):
            meant = _closest(name, (flag for action in parser._actions for flag in action.option_strings))
            parser.error(f"unknown option {name}; " + (f"did you mean {meant}?" if meant else "see --help"))
    if options.command == "serve" and _COMMAND_NAME.fullmatch(options.gateway):
        overview().error(f"{options.gateway!r} is not a command, or has too many arguments; see --help")
    parser.error("too many arguments; put quotes around a value that has spaces")


def _check_headers_are_whole(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Before argparse, which would take the rest of a split header for a gateway or a client, and quote it."""
    headers = [word for previous, word in itertools.pairwise(words) if previous == "--header"]
    headers += [word.removeprefix("--header=") for word in words if word.startswith("--header=")]
    for header in headers:
        value = header.partition(":")[2].strip()
        lacks_value = header.endswith(":") and _is_followed_by_text(words, header)
        ends_at_scheme = value.lower() in ("bearer", "basic")
        # A shell that had understood the quotes would have removed them.
        starts_with_quote = header.startswith(("'", '"'))
        if lacks_value or ends_at_scheme or starts_with_quote:
            parser.error(_SPLIT_HEADER)


def _is_followed_by_text(words: list[str], header: str) -> bool:
    """An empty value is allowed, so only a following word shows that the header was split."""
    followers = [following for word, following in itertools.pairwise(words) if word.endswith(header)]
    return any(not _OPTION_NAME.fullmatch(word.partition("=")[0]) for word in followers)
