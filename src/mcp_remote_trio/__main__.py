"""The program's entry point. It tunes the interpreter before anything else is imported, and then runs the CLI."""

import gc
import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Imports and large listings make many objects and no garbage, so the garbage collector can run less often.
    gc.set_threshold(200_000)
    # After each system call the event loop waits this long for a busy thread's GIL. The default is 5 ms.
    sys.setswitchinterval(0.0002)
    # glibc hands freed memory back to the system until it has seen a block this large freed. Without
    # this line each block of a transfer is faulted in anew, which takes a third of the time.
    bytes(4 * 2**20)
    if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
        # On Windows, Python writes to a pipe or a file in the legacy code page, which lacks most characters.
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                stream.reconfigure(encoding="utf-8")

    from .cli.main import run_command_line

    run_command_line()


if __name__ == "__main__":
    main()
