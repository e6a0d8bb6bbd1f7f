"""Logging to stderr that can neither raise nor block, even if nobody reads it."""

import contextlib
import logging
import queue
import threading

from .. import NAME
from .text import printable

# While this many lines are waiting to be written, new lines are dropped.
_MAX_QUEUED_LINES = 1000
_FLUSH_SECONDS = 0.3


class _StderrHandler(logging.Handler):
    """Queues log lines for a daemon thread to write, so that a full stderr pipe cannot block the event loop."""

    def __init__(self) -> None:
        super().__init__()
        # An event in the queue is set once every line before it has been written.
        self._queue: queue.Queue[bytes | threading.Event] = queue.Queue(_MAX_QUEUED_LINES)
        threading.Thread(target=self._write_lines, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{NAME}: {record.levelname.lower()}: {printable(record.getMessage())}\n"
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(line.encode())

    def flush(self) -> None:
        written = threading.Event()
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(written)
            written.wait(_FLUSH_SECONDS)

    def _write_lines(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                # Unlike `os.write`, this gives a Windows console characters, not bytes in the wrong code page.
                with contextlib.suppress(OSError), open(2, "wb", buffering=0, closefd=False) as stderr:
                    stderr.write(item)


def start_logging(level: int) -> None:
    """Log this package's records to stderr. Drop those of libraries, which log whole URLs, signatures included."""
    # With no handler at all, `logging` would print other libraries' warnings itself.
    logging.getLogger().addHandler(logging.NullHandler())
    ours = logging.getLogger("mcp_remote_trio")
    ours.setLevel(level)
    ours.addHandler(_StderrHandler())
