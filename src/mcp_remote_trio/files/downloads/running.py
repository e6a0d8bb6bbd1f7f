"""Downloads run in tasks of their own, so that a slow one can go on after its result has been given."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable

import attrs
import trio

from ...errors import FileError
from ...open_files import OpenFiles
from ...tasks import Supervisor, as_bridge_error
from .download import Download, Linked
from .folder import DownloadFolder, NotSaved, SavedOrNot, Unfinished
from .partial import PartialFile
from .pipeline import Arrival

MAX_UNFINISHED = 40
_KEPT_FAILURES = 40


@attrs.define(eq=False)
class RunningDownload:
    download: Download
    arrival: Arrival
    outcome: SavedOrNot = NotSaved("The download was cancelled.")
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    has_ended: trio.Event = attrs.field(factory=trio.Event)
    reservation: PartialFile | None = None

    async def cancel(self) -> None:
        """Return once nothing of it is left on disk."""
        self.scope.cancel()
        with trio.CancelScope(shield=True):
            await self.has_ended.wait()


Save = Callable[[Download, Arrival], Awaitable[SavedOrNot]]


class RunningDownloads:
    def __init__(
        self, supervisor: Supervisor, on_saved_late: Callable[[Download, SavedOrNot], Awaitable[None]]
    ) -> None:
        self._supervisor = supervisor
        self._on_saved_late = on_saved_late
        # Those whose paths were promised, and that are still running or have failed.
        self._promised: list[RunningDownload] = []

    def start(self, download: Download, save: Save, files: OpenFiles) -> RunningDownload:
        running = RunningDownload(download, Arrival(download.info))
        if not self._supervisor.start_soon(self._run, running, save, OpenFiles().share(files)):
            running.has_ended.set()
        return running

    async def outcome_for_now(self, running: RunningDownload, folder: DownloadFolder) -> SavedOrNot:
        """Return the download's outcome if it has one, and otherwise promise its path."""
        arrival = running.arrival
        async with arrival.naming:
            if not running.has_ended.is_set() and not arrival.is_complete:
                try:
                    if sum(not item.has_ended.is_set() for item in self._promised) >= MAX_UNFINISHED:
                        raise FileError(f"It is slow, and {MAX_UNFINISHED} earlier downloads are still running.")
                    naming = arrival.info, running.download.call.name, arrival.head
                    arrival.promised, running.reservation = await trio.to_thread.run_sync(folder.reserve, *naming)
                except FileError as error:
                    running.outcome = NotSaved(str(error))
                    running.scope.cancel()
                else:
                    self._promised = [*self._promised[-MAX_UNFINISHED - _KEPT_FAILURES :], running]
                    return Unfinished(arrival.promised)
        await running.has_ended.wait()
        return running.outcome

    def named_in(self, texts: Iterable[str], is_for_reader: bool) -> RunningDownload | None:
        """Return a promised file that a call names, if it is not there yet. The reader also takes a name or link."""
        for text in texts if self._promised else ():
            for running in reversed(self._promised):
                path, download = running.arrival.promised, running.download
                other_names = (path and path.name, isinstance(download, Linked) and download.address)
                is_live = is_for_reader and not running.has_ended.is_set()
                if str(path) in text or (is_live and text.strip() in other_names):
                    return running
        return None

    def forget(self, running: RunningDownload) -> None:
        self._promised = [item for item in self._promised if item is not running]

    async def _run(self, running: RunningDownload, save: Save, files: OpenFiles) -> None:
        try:
            with files, running.scope:
                running.outcome = await save(running.download, running.arrival)
        except Exception as error:
            running.outcome = NotSaved(str(as_bridge_error(error)))
        finally:
            with trio.CancelScope(shield=True), contextlib.ExitStack() as stack:
                stack.callback(running.has_ended.set)
                async with running.arrival.naming:
                    running.arrival.is_complete = True
                if running.reservation is not None:
                    await trio.to_thread.run_sync(running.reservation.discard)
                    if not isinstance(running.outcome, NotSaved):
                        await self._on_saved_late(running.download, running.outcome)
                        self.forget(running)
