"""Runs the child process that parses a file, under a cap on time. The child caps its own memory."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

import trio

from ...blobs.disk import DiskFile
from ...errors import FileError
from ...system import explain
from .limits import EXIT_OUT_OF_MEMORY, EXIT_UNREADABLE, MEMORY_BYTES, SECONDS

_CHILD = f"{__package__}.child"
# What Python needs to start on Windows. No credential goes along.
_KEPT_VARIABLES = ("SYSTEMROOT", "WINDIR")


class UnreadableFile(FileError):
    """It is damaged, encrypted or of an unknown kind. The text completes "The file ..."."""


async def run_child(arguments: Sequence[object], source: DiskFile, output: DiskFile) -> None:
    """The child gets the open file as its stdin, so it can be given no other in its place."""
    env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    with trio.move_on_after(SECONDS):
        try:
            done = await trio.run_process(
                [sys.executable, "-P", "-m", _CHILD, json.dumps(arguments)],
                stdin=source.fileno(),
                stdout=output.fileno(),
                capture_stderr=True,
                env=env,
                check=False,
                deliver_cancel=_kill,
            )
        except OSError as error:
            raise FileError(f"could not be read: {explain(error)}") from None
        return _check(done)
    raise FileError(f"could not be read in {SECONDS} s.")


async def _kill(process: trio.Process) -> None:
    process.kill()


def _check(done: subprocess.CompletedProcess[bytes]) -> None:
    if done.returncode == EXIT_UNREADABLE:
        # The last line is ours. A library may have printed others.
        raise UnreadableFile(json.loads(done.stderr.splitlines()[-1]))
    if done.returncode == EXIT_OUT_OF_MEMORY:
        raise FileError(f"needs more than {MEMORY_BYTES // 2**20} MiB of memory to read.")
    if done.returncode:
        raise FileError("could not be read: it is damaged or too large, or the temporary folder is full.")
