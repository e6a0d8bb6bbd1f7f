"""Runs the command that the arguments name, and turns its errors and any signal into an exit status."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from .. import NAME
from ..common.clock import RunningClock
from ..common.tasks import open_nursery
from ..common.text import printable
from ..errors import BridgeError, ConfigError
from .parsing import COMMANDS, TAKES_AN_ENTRY, parse_arguments

# Windows has no SIGHUP.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

# Exit statuses.
_FAILED = 1
_BAD_USAGE = 2
_INTERRUPTED = 130


def run_command_line() -> NoReturn:
    """Parse `sys.argv`, run the command, and exit. A BridgeError is printed as a message, with no traceback."""
    # A character that the console's encoding lacks must not end the command.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    options = parse_arguments(sys.argv[1:])
    try:
        status = trio.run(_run, options, clock=RunningClock())
    except BridgeError as error:
        logging.shutdown()  # So that the error comes after the log lines that are still queued.
        print(f"{NAME}: {printable(str(error))}", file=sys.stderr)
        status = _BAD_USAGE if isinstance(error, ConfigError) else _FAILED
    except BrokenPipeError:  # As in `tools | head`.
        # Python flushes stdout at exit, which would fail again.
        devnull = os.open(os.devnull, os.O_WRONLY)
        os.dup2(devnull, 1)
        status = _FAILED
    sys.exit(status)


async def _run(options: argparse.Namespace) -> int:
    """Run the command until it ends or a stop signal cancels it, and return the exit status."""
    # The status to return if a signal cancels the command. For `serve`, a signal is an ordinary way to end.
    status = 0 if options.command == "serve" else _INTERRUPTED
    with trio.open_signal_receiver(*_STOP_SIGNALS) as signals:
        async with open_nursery(cancel_at_exit=True) as nursery:

            async def stop_on_signal() -> None:
                await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(stop_on_signal)
            status = await _run_command(options)
            sys.stdout.flush()
    return status


async def _run_command(options: argparse.Namespace) -> int:
    """Import the command's module and run it, after replacing `@NAME` with that entry's gateway and options.

    If the command fails on a slug that is also an entry's name, the error suggests `@NAME`.
    """
    module_name, _, function_name = COMMANDS[options.command].function.rpartition(".")
    module = importlib.import_module(f".{module_name}", __package__)
    command: Callable[[argparse.Namespace], Awaitable[int]] = getattr(module, function_name)
    if options.command not in TAKES_AN_ENTRY or not options.gateway or "://" in options.gateway:
        return await command(options)

    from .install.installed import advice_on_entry, use_entry

    if options.gateway.startswith("@"):
        await use_entry(options)
        return await command(options)
    try:
        return await command(options)
    except BridgeError as error:
        raise error.with_note(await advice_on_entry(options)) from None
