"""Reads and validates the headers that the user supplies with --header, --header-file or --header-command.

A header's value may be a secret, so no error quotes one.
"""

import json
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

import trio

from ..common.variables import fill_in
from ..errors import ConfigError
from ..net.headers import Headers
from ..protocol.headers import HEADER_NAME

COMMAND_SECONDS = 30
_RESERVED = {"host", "content-length", "transfer-encoding", "connection", "mcp-session-id", "mcp-protocol-version"}


def parse_headers(lines: Iterable[str], source: str, environ: Mapping[str, str] | None) -> Headers:
    """Parse `Name: value` lines, skipping blank lines and `#` comments.

    `${VAR}` is expanded from `environ`, unless that is None. An error names the `source` and the line's number.
    """
    headers = []
    for number, line in enumerate(lines, 1):
        line = line.strip()
        if line and not line.startswith("#"):
            headers.append(_parse_header(line, f"{source} {number}", environ))
    return headers


def _parse_header(line: str, where: str, environ: Mapping[str, str] | None) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    name = name.strip()
    value = value.strip()
    if not colon or not HEADER_NAME.fullmatch(name):
        raise ConfigError(f"{where} is not a header. Write it as 'Name: value', in UTF-8.")
    if name.lower() in _RESERVED:
        raise ConfigError(f"{where} sets {name}, which the bridge must set itself. Remove it.")
    if environ is not None:
        value = fill_in(value, where, environ)
    has_control_character = not value.replace("\t", " ").isprintable()
    if has_control_character or not value.isascii():
        raise ConfigError(f"{where} gives {name} a line break or a character outside ASCII. Retype it.")
    return name, value


def read_header_file(path: Path) -> Headers:
    try:
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise ConfigError(f"Cannot read --header-file {path}: {error.strerror}.") from error
    return parse_headers(text.split("\n"), f"--header-file {path}, line", os.environ)


async def run_header_command(command: str) -> Headers:
    """Run the command in a shell, and return the headers that it prints as `Name: value` lines or one JSON object."""
    with trio.move_on_after(COMMAND_SECONDS) as waiting:
        done = await trio.run_process(command, shell=True, stdin=subprocess.DEVNULL, capture_stdout=True, check=False)
    if waiting.cancelled_caught:
        raise ConfigError(f"--header-command did not finish in {COMMAND_SECONDS} s. Try it in a terminal.")
    if done.returncode:
        raise ConfigError(f"--header-command exited with status {done.returncode}. Try it in a terminal.")
    output = done.stdout.decode("utf-8-sig", errors="replace")
    return parse_headers(_header_lines(output), "--header-command's line", environ=None)


def _header_lines(output: str) -> list[str]:
    """Return the command's output as `Name: value` lines, converting it if it is a JSON object."""
    if not output.lstrip().startswith("{"):
        return output.split("\n")
    try:
        headers = json.loads(output)
    except ValueError:
        raise ConfigError("--header-command printed broken JSON. Try it in a terminal.") from None
    for name, value in headers.items():
        if type(value) not in (str, int):
            raise ConfigError(f"--header-command printed JSON in which {name!r} is not text. Try it in a terminal.")
    return [f"{name}: {value}" for name, value in headers.items()]
