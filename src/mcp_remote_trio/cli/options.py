"""The command line's grammar, and how its options are written back out."""

import argparse
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import attrs

from .. import NAME, __version__
from ..settings import absolute_path, typed_path
from ..text import regex, vocabulary

_GRANTS = ("code", "device", "client-credentials", "jwt-bearer", "enterprise")
CLIENTS = ("claude-desktop", "claude-code", "cursor", "vscode", "windsurf", "codex", "gemini", "opencode")
# Most clients write the first form, opencode the second, and Gemini CLI also the third.
CLIENT_VARIABLE = regex(r"\$\{[^}]+\}|\{(?:env|file):[^}]+\}|^\$[A-Za-z_]\w*")


@attrs.frozen
class CommandHelp:
    summary: str
    example: str


COMMANDS = {
    "serve": CommandHelp("be an MCP client's stdio server (the default command)", "serve my-gateway"),
    "install": CommandHelp("add the bridge to an MCP client's config, and check it", "install cursor my-gateway"),
    "list": CommandHelp("list the bridge's entries in every client's config", "list --json"),
    "uninstall": CommandHelp("remove an entry from a client's config", "uninstall cursor my-gateway"),
    "login": CommandHelp("sign in to a gateway", "login my-gateway --no-browser"),
    "logout": CommandHelp("sign out of one gateway, or of all", "logout my-gateway"),
    "status": CommandHelp("list sign-ins", "status --json"),
    "doctor": CommandHelp("check every entry, or the way to one gateway", "doctor https://mcp.example.com/mcp"),
    "tools": CommandHelp("list tools as the model sees them", "tools my-gateway 'Gmail_*'"),
    "call": CommandHelp(
        "call one tool", "call my-gateway Jira_AttachFileToIssue issue=OPS-1 file_content_path=report.pdf"
    ),
    "history": CommandHelp("list the files that were sent, saved or refused", "history --json"),
    "demo": CommandHelp("move a file each way through a built-in gateway, with no account", "demo report.pdf"),
}
_GATEWAY_HELP = "an Arcade gateway's slug, or the URL of any remote MCP server"
# The options that decide which sign-in is made, and so belong in a suggested `login` command.
SIGN_IN_OPTIONS = vocabulary(
    "allow_http header_file tls_cert tls_key profile grant client_id client_metadata_url client_key_file client_key_id "
    "redirect_uri issuer authorization_endpoint token_endpoint scope resource no_resource authorize_param dpop "
    "assertion_file idp_issuer idp_client_id"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse quotes a word that it cannot use, and a URL's query may hold a key."""
        super().error(re.sub(r"\?\S+", "?...", message))


def _add_connection_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("connection").add_argument
    return [
        add("--download-dir", metavar="DIR", type=typed_path, help="where returned files are saved"),
        add("--allow-dir", metavar="DIR", type=absolute_path, action="append", help="send files from here unasked"),
        add("--rules", metavar="FILE", type=absolute_path, help="says which parameters of a tool take files"),
        add("--allow-http", action="store_true", help="permit http:// or ws:// beyond this machine"),
        add("--transport", choices=("auto", "http", "sse"), help="default: auto"),
        add("--ignore-tool", metavar="GLOB", action="append", help="hide matching tools; may be repeated"),
        add("--only-tool", metavar="GLOB", action="append", help="hide all other tools; may be repeated"),
        add("--read-only", action="store_true", help="hide tools that the gateway does not mark as read-only"),
        add("--header", metavar="'NAME: VALUE'", action="append", help="an extra header; ${VAR} is expanded"),
        add("--header-file", metavar="FILE", type=absolute_path, help="extra headers, one a line"),
        add("--header-command", metavar="CMD", help="prints extra headers; runs at start and after a 401"),
        *_add_certificate_options(add),
    ]


def _add_certificate_options(add: Callable[..., argparse.Action]) -> list[argparse.Action]:
    return [
        add("--tls-cert", metavar="FILE", type=absolute_path, help="a client certificate, in PEM form"),
        add("--tls-key", metavar="FILE", type=absolute_path, help="its key, if that is in another file"),
    ]


def _add_sign_in_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("sign-in").add_argument
    return [
        add("--no-browser", action="store_true", help="show the sign-in link and open nothing"),
        add("--profile", metavar="NAME", help="a second account on the same gateway"),
        add("--grant", choices=_GRANTS, help="default: code"),
        add("--client-id", metavar="ID", help="a pre-registered client"),
        add("--client-metadata-url", metavar="URL", help="a client ID metadata document"),
        add("--client-key-file", metavar="FILE", type=absolute_path, help="a PEM key, for private_key_jwt"),
        add("--client-key-id", metavar="KID", help="that key's id, if the server wants it"),
        add("--redirect-uri", metavar="URL", help="the whole redirect: http, on 127.0.0.1 or localhost"),
        add("--issuer", metavar="URL", help="trust this issuer, and look for its metadata if none is named"),
        add("--authorization-endpoint", metavar="URL", help="for a server with no metadata"),
        add("--token-endpoint", metavar="URL", help="for a server with no metadata"),
        add("--dpop", action="store_true", help="bind tokens to a key, even if the gateway does not ask"),
        add("--assertion-file", metavar="FILE", type=absolute_path, help="a workload's JWT, or your ID token"),
        add("--idp-issuer", metavar="URL", help="your identity provider, for --grant enterprise"),
        add("--idp-client-id", metavar="ID", help="the client that your ID token was issued to"),
        add("--scope", metavar="S", action="append", help="ask for these scopes and not the server's choice"),
        add("--resource", metavar="URI", help="send this resource indicator"),
        add("--no-resource", action="store_true", help="send no resource indicator"),
        add("--authorize-param", metavar="K=V", action="append", help="add to the authorization URL"),
    ]


def _add_gateway_and_its_options(parser: argparse.ArgumentParser, is_optional: bool = False) -> None:
    parser.add_argument("gateway", metavar="GATEWAY", nargs="?" if is_optional else None, help=_GATEWAY_HELP)
    actions = _add_connection_options(parser) + _add_sign_in_options(parser)
    # For `as_arguments`, which turns the parsed values back into words.
    parser.set_defaults(connection_options=actions)


def _add_client(add: Callable[..., argparse.Action]) -> None:
    add("client", metavar="CLIENT", choices=CLIENTS, help=", ".join(CLIENTS))
    add("--config", metavar="FILE", type=absolute_path, help="the config file, if not in its usual place")


def _unless_it_has_a_variable(as_path: Callable[[str], Path], text: str) -> Path | str:
    return text if CLIENT_VARIABLE.search(text) else as_path(text)


def _add_arguments(command: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    match command:
        case "serve" | "login" | "doctor":
            _add_gateway_and_its_options(parser, is_optional=command == "doctor")
        case "install":
            _add_client(add)
            add("--name", help="the server's name in the client; default: from the gateway")
            add("--print", action="store_true", help="only show the snippet")
            _add_gateway_and_its_options(parser)
            for action in parser.get_default("connection_options"):
                if action.type is not None:
                    action.type = functools.partial(_unless_it_has_a_variable, action.type)
        case "uninstall":
            _add_client(add)
            add("name", metavar="NAME", help="the server's name in the client")
        case "logout":
            add("gateway", metavar="GATEWAY", nargs="?", help="default: every gateway")
            add("--profile", metavar="NAME", help="this account on the gateway")
            _add_certificate_options(add)
        case "tools":
            _add_gateway_and_its_options(parser)
            add("glob", metavar="GLOB", nargs="?", help="only tools whose name matches")
        case "call":
            _add_gateway_and_its_options(parser)
            add("tool", metavar="TOOL")
            add("arguments", metavar="KEY=VALUE", nargs="*", help="or one JSON object, or - to read it from stdin")
            add("--output", metavar="FILE", help="save the result's file, or else its text, here")
        case "demo":
            add("file", metavar="FILE", nargs="?", type=absolute_path, help="default: a generated sample")
            add("--download-dir", metavar="DIR", type=absolute_path, help="where the file comes back to")
    if command in ("tools", "call", "status", "doctor", "history", "list"):
        add("--json", action="store_true", help="print JSON")


def overview() -> argparse.ArgumentParser:
    commands = "\n".join(f"  {name:11}{command.summary}" for name, command in COMMANDS.items())
    examples = "\n".join(f"  {NAME} {command.example}" for command in COMMANDS.values())
    parser = argparse.ArgumentParser(
        prog=NAME,
        usage=f"{NAME} [COMMAND] GATEWAY [options]",
        description=f"A stdio bridge to a remote MCP server that moves files by path.\n\ncommands:\n{commands}",
        epilog=f"GATEWAY is {_GATEWAY_HELP}.\n`{NAME} COMMAND --help` lists the options.\n\nexamples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{NAME} {__version__}")
    return parser


def command_parser(command: str) -> argparse.ArgumentParser:
    summary = COMMANDS[command].summary
    parser = _Parser(
        prog=f"{NAME} {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=f"example:\n  {NAME} {COMMANDS[command].example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_arguments(command, parser)
    parser.usage = _short_usage(parser)
    return parser


def _short_usage(parser: argparse.ArgumentParser) -> str:
    """argparse's own would list every option."""
    words = ["%(prog)s"]
    positionals = [action for action in parser._actions if not action.option_strings]
    for positional in positionals:
        is_required = positional.nargs is None
        words.append(str(positional.metavar) if is_required else f"[{positional.metavar}]")
    words.append("[options]")
    return " ".join(words)


def as_arguments(options: argparse.Namespace, only: frozenset[str] | None = None) -> list[str]:
    """The gateway and the connection options that were given, as they would be typed."""
    arguments = [options.gateway.strip()]
    for action in options.connection_options:
        value = getattr(options, action.dest)
        is_wanted = only is None or action.dest in only
        if not value or not is_wanted:
            continue
        [flag] = action.option_strings
        if value is True:
            arguments.append(flag)
        elif isinstance(value, list):
            for item in value:
                arguments += option_words(flag, item)
        else:
            arguments += option_words(flag, value)
    return arguments


def option_words(flag: str, value: str | Path | None) -> list[str]:
    if value is None:
        return [flag]
    if isinstance(value, Path):  # The client will start us in another folder.
        return [flag, os.path.abspath(value)]
    # As a word of its own, argparse would take such a value for another option.
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
