"""The `serve` command, which an MCP client runs: it prepares the process, and then serves on stdin and stdout."""

import argparse
import contextlib
import sys

from .. import NAME, bridge
from ..common.memory import collect_forever, use_one_heap
from ..common.tasks import open_supervisor
from .options import read_settings
from .terminal import without_query

_WANTED_DESCRIPTORS = 4096


async def serve(options: argparse.Namespace) -> int:
    use_one_heap()  # This must precede any thread, and reading the settings starts the log's.
    settings = read_settings(options)
    if sys.stdin and sys.stdin.isatty():
        print(
            f"{NAME}: waiting for an MCP client's JSON on stdin; Ctrl-C quits. "
            f"From a terminal, try `{NAME} tools {without_query(options.gateway)}` or `{NAME} --help`.",
            file=sys.stderr,
        )
    _raise_descriptor_limit()
    async with open_supervisor() as supervisor:
        supervisor.start_soon(collect_forever)
        await bridge.serve(settings)
    return 0


def _raise_descriptor_limit() -> None:
    """Raise the soft limit on open files, as far as the hard limit allows.

    Each call in flight has a socket, and macOS allows only 256 descriptors by default.
    """
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_DESCRIPTORS
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        # On Linux, no limit is written as -1.
        if 0 <= soft < wanted:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
