"""The progress bar of the `call` command. It is drawn on stderr, and only if that is a terminal."""

import sys
from typing import NoReturn

from tqdm import tqdm

from ..files.progress import DOWNLOADING, UPLOADING
from ..protocol.messages import Json, Notification

_MIN_BYTES_SHOWN = 256 * 1024


class TransferBar:
    """Shows one bar at a time, fed by the HTTP bodies on the wire or by the bridge's own progress notifications."""

    def __init__(self) -> None:
        self._bar: tqdm[NoReturn] | None = None
        self._label = ""

    def on_body(self, direction: str, done: int, total: int | None) -> None:
        """Show the progress of a large HTTP body, unless the bridge has begun to report on the file itself."""
        if self._label in (DOWNLOADING, UPLOADING):
            return
        known_size = max(done, total or 0)
        if known_size >= _MIN_BYTES_SHOWN:
            self._update(direction.capitalize(), done, total)

    def on_progress(self, note: Notification) -> None:
        """Show the bridge's progress on an upload or a download. Any other progress notification is ignored."""
        if note.param("message") not in (DOWNLOADING, UPLOADING):
            return
        done = _as_integer(note.param("progress"))
        total = _as_integer(note.param("total"))
        if done is not None:
            self._update(note.param("message"), done, total)

    def _update(self, label: str, done: int, total: int | None) -> None:
        """Advance the bar, or start a new one if the label has changed."""
        if self._bar is None or label != self._label:
            self.close()
            self._label = label
            self._bar = tqdm(
                desc=label,
                total=total,
                unit="B",
                unit_scale=True,
                unit_divisor=1024,
                file=sys.stderr,
                disable=None,  # To tqdm, None means disabled unless the file is a terminal.
            )
        self._bar.total = total
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _as_integer(value: Json) -> int | None:
    """Return the value if it is an integer, and else None. `isinstance` would let a boolean through."""
    return value if type(value) is int else None
