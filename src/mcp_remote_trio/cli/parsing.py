"""Parses the command line, and builds its help. An error suggests what was probably meant.

No error quotes a word that may be a key, such as a part of a header or a URL's query.
"""

import argparse
import itertools
import re
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from .. import NAME, __version__
from ..common.text import regex
from ..settings import COMMON, OPTIONS, absolute_path


class Command(NamedTuple):
    """One row of `COMMANDS`: the function that runs a command, and the command's help."""

    # The module and the function that run it. Only that module is imported, which keeps the start of `serve` quick.
    function: str
    summary: str
    example: str


COMMANDS = {
    "install": Command(
        "install.command.install", "add the bridge to an MCP client's config, and check it", "cursor my-gateway"
    ),
    "doctor": Command("doctor.doctor", "check every entry, or the way to one gateway", "https://mcp.example.com/mcp"),
    "demo": Command("demo.demo", "move a file each way through a built-in gateway, with no account", "report.pdf"),
    "tools": Command("tools.tools", "list or find tools, as the model sees them", "@work attach file"),
    "call": Command("call.call", "call one tool", "@work Jira_AttachFileToIssue issue=OPS-1 file_content_path=a.pdf"),
    "login": Command("accounts.login", "sign in to a gateway", "my-gateway --no-browser"),
    "logout": Command("accounts.logout", "sign out of one gateway, or of all", "my-gateway"),
    "status": Command("accounts.status", "list sign-ins", "--json"),
    "list": Command("install.installed.list_entries", "list the bridge's entries in every client's config", "--json"),
    "uninstall": Command("install.installed.uninstall", "remove an entry from a client's config", "cursor my-gateway"),
    "history": Command("history.history", "list the files that were sent, saved or refused", "--json"),
    "serve": Command("serve.serve", "be an MCP client's stdio server (the default command)", "my-gateway"),
}
# These take `@NAME`, an installed entry, in place of a gateway.
TAKES_AN_ENTRY = ("call", "tools", "login", "logout", "doctor")
CLIENTS = ("claude-desktop", "claude-code", "cursor", "vscode", "windsurf", "codex", "gemini", "opencode")
_GATEWAY_HELP = "the URL of a remote MCP server, or an Arcade gateway's slug (the last part of its URL)"
# What other programs call our commands. These are only suggested in an error, and are not aliases.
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
    """Return the parsed arguments, or print the help or an error and exit. The default command is `serve`.

    The namespace's `options` holds each option from `settings.OPTIONS` as a (flag, text) pair, not yet validated.
    """
    if not argv or argv[0] in ("-h", "--help", "--version"):
        _overview().parse_args(argv or ["--help"])  # Prints and exits.
    command, *words = argv if argv[0] in COMMANDS else ["serve", *argv]
    parser = command_parser(command)
    _check_headers_are_whole(parser, words)
    options, extra = parser.parse_known_intermixed_args(words, argparse.Namespace(command=command, options=()))
    if argv[0] not in COMMANDS and _COMMAND_NAME.fullmatch(argv[0]):
        _check_is_no_mistyped_command(argv[0], has_extra_words=bool(extra))
    if extra:
        _refuse_extra_words(parser, options, extra)
    return options


class _Parser(argparse.ArgumentParser):
    """An ArgumentParser whose errors never show a URL's query."""

    def error(self, message: str) -> NoReturn:
        """Exit with argparse's message, with any query in it replaced by "?..."."""
        super().error(re.sub(r"\?\S+", "?...", message))


class _KeepAsTyped(argparse.Action):
    """Appends (flag, text) to the namespace's `options`, which keeps the options' order and spelling."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        namespace.options += ((option_string, None if self.nargs == 0 else values),)


def _overview() -> argparse.ArgumentParser:
    """Return the parser that prints the top-level help, the version, and errors about the command's name."""
    commands = "\n".join(f"  {name:11}{command.summary}" for name, command in COMMANDS.items())
    examples = "\n".join(f"  {NAME} {name} {command.example}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=NAME,
        usage=f"{NAME} [COMMAND] GATEWAY [options]",
        description=f"A stdio bridge to a remote MCP server that moves files by path.\n\ncommands:\n{commands}",
        epilog=f"GATEWAY is {_GATEWAY_HELP}.\n@NAME stands for the gateway and options of an installed entry.\n"
        f"`{NAME} COMMAND --help` lists the options.\n\nexamples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{NAME} {__version__}")
    return parser


def command_parser(command: str) -> argparse.ArgumentParser:
    _, summary, example = COMMANDS[command]
    parser = _Parser(
        prog=f"{NAME} {command}",
        description=f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n  {NAME} {command} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_arguments(command, parser)
    # argparse's own usage line would list every option.
    positionals = [action for action in parser._actions if not action.option_strings]
    words = [str(action.metavar) if action.nargs is None else f"[{action.metavar}]" for action in positionals]
    parser.usage = " ".join(["%(prog)s", *words, "[options]"])
    return parser


def _add_arguments(command: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    if command in ("install", "uninstall"):
        add("client", metavar="CLIENT", choices=CLIENTS, help=", ".join(CLIENTS))
        add("--project", action="store_true", help="use the project's config in this folder, which a team can commit")
        add("--config", metavar="FILE", type=absolute_path, help="the config file, if not in its usual place")
    if command in ("serve", "install", *TAKES_AN_ENTRY):
        about = _GATEWAY_HELP + (", or @NAME for an installed entry" if command in TAKES_AN_ENTRY else "")
        add("gateway", metavar="GATEWAY", nargs="?" if command in ("doctor", "logout") else None, help=about)
        _add_options(parser, ("--profile", "--tls-cert", "--tls-key") if command == "logout" else OPTIONS)
    if command in ("tools", "call", "status", "doctor", "history", "list"):
        add("--json", action="store_true", help="print JSON")
    match command:
        case "install":
            add("--name", help="the server's name in the client; default: a short one, from the gateway")
            add("--print", action="store_true", help="only show the entry")
        case "uninstall":
            add("name", metavar="NAME", help="the server's name in the client")
        case "tools":
            add("words", metavar="WORDS", nargs="*", help="words of a tool's name or description, or a glob")
        case "call":
            add("tool", metavar="TOOL")
            about = "or one JSON object, or - for JSON on stdin; KEY=- sends stdin as the file"
            add("arguments", metavar="KEY=VALUE", nargs="*", help=about)
            add("--output", metavar="FILE", help="save the result's file, or else its text, here; - for stdout")
        case "demo":
            add("file", metavar="FILE", nargs="?", type=absolute_path, help="default: a generated sample")
            _add_options(parser, ["--download-dir"])


def _add_options(parser: argparse.ArgumentParser, flags: Iterable[str]) -> None:
    """Add these flags from `settings.OPTIONS` to the parser, grouped under their headings."""
    groups = {COMMON: parser.add_argument_group(COMMON)}
    for flag in flags:
        option = OPTIONS[flag][1]
        if option.heading not in groups:
            groups[option.heading] = parser.add_argument_group(option.heading)
        groups[option.heading].add_argument(
            flag,
            action=_KeepAsTyped,
            default=argparse.SUPPRESS,
            nargs=None if option.metavar else 0,
            metavar=option.metavar or None,
            help=option.help + ("; may be repeated" if option.is_repeated else ""),
        )


def _check_is_no_mistyped_command(slug: str, has_extra_words: bool) -> None:
    """Exit with a suggestion if a first word, such as "instal", is a mistyped command and not a gateway's slug.

    A gateway may really be called "tool". So the word is doubted only if extra words follow it, or if stdin is a
    terminal, which it never is under an MCP client.
    """
    is_typed = bool(sys.stdin and sys.stdin.isatty())
    if not (has_extra_words or is_typed):
        return
    meant = _OTHER_NAMES.get(slug.lower()) or _closest(slug, COMMANDS)
    if meant:
        _overview().error(f"{slug!r} is not a command. Did you mean {meant}? For a gateway, write `serve {slug}`.")


def _closest(word: str, known: Iterable[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7)), None)


def _refuse_extra_words(parser: argparse.ArgumentParser, options: argparse.Namespace, extra: list[str]) -> NoReturn:
    """Exit with the likeliest cause of leftover arguments: a split header, an unknown option or a wrong command."""
    names = [word.partition("=")[0] for word in extra]
    has_headers = "--header" in dict(options.options)
    if has_headers and not _OPTION_NAME.fullmatch(names[0]):
        parser.error(_SPLIT_HEADER)
    for name in names:
        if _OPTION_NAME.fullmatch(name):
            meant = _closest(name, (flag for action in parser._actions for flag in action.option_strings))
            parser.error(f"unknown option {name}; " + (f"did you mean {meant}?" if meant else "see --help"))
    if options.command == "serve" and _COMMAND_NAME.fullmatch(options.gateway):
        _overview().error(f"{options.gateway!r} is not a command, or has too many arguments; see --help")
    parser.error("too many arguments; put quotes around a value that has spaces")


def _check_headers_are_whole(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Exit if a `--header` seems to have been split at its spaces, as in `--header Authorization: Bearer abc`.

    This runs before argparse, which would take the rest of the header for a gateway or a client, and quote it.
    """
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
    """Return True if the word after this header is not an option.

    A header may have an empty value, so "Name:" counts as split only when such a word follows.
    """
    followers = [following for word, following in itertools.pairwise(words) if word.endswith(header)]
    return any(not _OPTION_NAME.fullmatch(word.partition("=")[0]) for word in followers)
