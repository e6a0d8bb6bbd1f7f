"""The `history` command, which lists the files that were sent, saved or refused. `files/history.py` records them."""

import argparse
import datetime

import attrs
import trio

from ..common.text import human_size, printable
from ..files.history import History, HistoryEntry
from .options import read_environment
from .terminal import RED, show_json, show_styled, styled, tell


async def history(options: argparse.Namespace) -> int:
    entries = await trio.to_thread.run_sync(History(read_environment(options).state_dir).read)
    if options.json:
        show_json([attrs.asdict(entry) for entry in entries])
        return 0
    for entry in entries:
        show_styled(_line_for(entry))
    if not entries:
        tell("No file has been sent or saved yet.")
    return 0


def _line_for(entry: HistoryEntry) -> str:
    """Format one entry, safe to print. An entry with a reason is red, with the reason on a second line."""
    local_time = datetime.datetime.fromisoformat(entry.time).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    size = "" if entry.size is None else f" ({human_size(entry.size)})"
    direction = "from" if entry.event == "saved" else "to"
    line = f"{local_time}  {entry.event:7}  {entry.path}{size} {direction} {entry.tool} at {entry.gateway}"
    line += f", by way of {entry.host}" if entry.host else ""
    line = line.replace("\n", "\\n")  # A file's name must not be able to forge an entry.
    if entry.reason is None:
        return printable(line)
    return f"{styled(line, RED)}\n    {printable(entry.reason)}"
