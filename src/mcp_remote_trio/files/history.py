"""The log of which files were sent, refused or saved, and for which gateway and tool.

The log is `history.jsonl` in the state folder. Each line is a `HistoryEntry` as JSON, with "version": 2. Lines of
format 1 have no `host`, and are still read. A full log is renamed to `history.old.jsonl`, replacing the one before.
Several bridges may share the log, so writers take a file lock.

`History` blocks. `HistoryWriter` calls it in a thread.
"""

import contextlib
import datetime
import json
import logging
import os
from pathlib import Path
from typing import Literal

import attrs
import trio

from ..common.system import explain, make_private
from ..common.text import excerpt, human_size
from ..errors import ConfigError
from ..net.urls import Url
from ..protocol.messages import as_object, without

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
MAX_FILE_BYTES = 512 * 1024
# Several bridges may each have dozens of entries waiting, and a write on Windows can be slow.
_LOCK_SECONDS = 10
_LONGEST_TEXT = 1000

# "undelivered" follows a "sent" whose call turned out not to reach the gateway.
Event = Literal["sent", "hosted", "undelivered", "refused", "saved"]


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


@attrs.frozen(kw_only=True)
class HistoryEntry:
    """One line of the history: what happened to one file."""

    time: str = attrs.field(factory=_now)
    event: Event
    gateway: str
    tool: str
    path: str
    size: int | None = None
    reason: str | None = None
    # Set if the file went to an upload URL, and not to the gateway.
    host: str | None = None


class History:
    """Appends to the history files, and reads them. Its methods block."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir
        self._current = state_dir / "history.jsonl"
        self._older = state_dir / "history.old.jsonl"

    def add(self, entries: list[HistoryEntry]) -> None:
        """Append the entries. A failure is only logged, so that an unwritable history never stops a transfer."""
        import filelock

        lines = [json.dumps({"version": FORMAT_VERSION} | attrs.asdict(entry)) + "\n" for entry in entries]
        try:
            make_private(self._folder)
            with filelock.FileLock(self._folder / "history.lock", _LOCK_SECONDS, mode=0o600):
                self._append("".join(lines).encode())
        except OSError as error:
            log.warning("Could not add to %s: %s", self._current, explain(error) if error.errno else "it is locked.")

    def _append(self, lines: bytes) -> None:
        """Append the lines, first rotating the file if it is full.

        If a crash truncated the last line, start on a new line so that only that one entry is lost.
        """
        with contextlib.suppress(FileNotFoundError, PermissionError):  # Windows will not rename it while it is read.
            if self._current.stat().st_size + len(lines) > MAX_FILE_BYTES:
                self._current.replace(self._older)
        with open(self._current, "ab+", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.seek(max(0, file.tell() - 1))
            was_cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" + lines if was_cut_short else lines)

    def read(self) -> list[HistoryEntry]:
        """Return all entries, oldest first. Skip a line that a crash truncated, or that is in a later format."""
        entries = []
        for line in self._lines_of(self._older) + self._lines_of(self._current):
            with contextlib.suppress(ValueError, TypeError):
                fields = as_object(json.loads(line))
                if fields.get("version") in (1, FORMAT_VERSION):
                    entries.append(HistoryEntry(**without(fields, "version")))
        return entries

    @staticmethod
    def _lines_of(path: Path) -> list[bytes]:
        try:
            return path.read_bytes().splitlines()
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {explain(error)}") from None


@attrs.frozen
class HistoryWriter:
    """Records the files of one tool call, in the log and in the history."""

    _history: History
    gateway: Url
    tool: str

    async def note(self, event: Event, files: list[tuple[str, int]], host: str | None = None) -> None:
        """Record an event for each `(path, size)` in `files`. `host` is that of the upload URL, if one was used."""
        if event != "saved":  # Saved files are logged with their result's report.
            for path, size in files:
                log.info("%s: %s %s (%s) to %s", self.tool, event, path, human_size(size), host or self.gateway)
        await self._add([attrs.evolve(self._entry(event, path, size=size), host=host) for path, size in files])

    async def note_refusal(self, path: str, reason: str) -> None:
        log.info("%s: refused to send to %s: %s", self.tool, self.gateway, reason)
        await self._add([self._entry("refused", path, reason=excerpt(reason, _LONGEST_TEXT))])

    def _entry(self, event: Event, path: str, size: int | None = None, reason: str | None = None) -> HistoryEntry:
        tool = excerpt(self.tool)
        return HistoryEntry(
            event=event, gateway=str(self.gateway), tool=tool, path=path[:_LONGEST_TEXT], size=size, reason=reason
        )

    async def _add(self, entries: list[HistoryEntry]) -> None:
        if entries:
            await trio.to_thread.run_sync(self._history.add, entries)
