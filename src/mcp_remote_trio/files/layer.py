"""The layer that shows tools with paths, sends the files that calls name, and saves those returned."""

import functools
import sys
from typing import TYPE_CHECKING

import trio

from ..blobs.tool_list import has_tools
from ..imports import preload
from ..protocol.messages import (
    CALL_TOOL,
    DISCOVER,
    INITIALIZE,
    LIST_TOOLS,
    LISTEN,
    Caller,
    Json,
    JsonObject,
    Peer,
    PeerProxy,
    Request,
)
from ..settings import Settings
from ..tasks import Supervisor, open_supervisor
from ..tools.dispatchers import Dispatchers
from .deferred import GET_TASK, TASK_RESULT, DeferredResults, Materialized, TaskWatcher
from .downloads.partial import COPIES_FOLDER, remove_abandoned
from .extension.negotiation import Negotiation
from .listing import Listing
from .network import Network
from .saved_files import SavedFiles
from .uploads.marks import ExtensionMode
from .uploads.parameters import FileParameters
from .workspace import WorkspaceFinder

if TYPE_CHECKING:
    from .calls import Calls
    from .downloads.folder import DownloadFolder


class Files(PeerProxy):
    def __init__(
        self,
        settings: Settings,
        dispatchers: Dispatchers,
        follow_ups: Peer,
        negotiation: Negotiation,
        network: Network,
        supervisor: Supervisor,
        folder: "DownloadFolder | None",
    ) -> None:
        """`follow_ups` takes the requests that we make ourselves. `folder` overrides the download folder."""
        super().__init__(dispatchers.catalog)
        self.deferred = DeferredResults(self._materialize_task)
        self._env = settings.env
        self._settings = settings
        self._dispatchers = dispatchers
        self._follow_ups = follow_ups
        self._negotiation = negotiation
        self._network = network
        self._supervisor = supervisor
        self._folder = folder
        self._listing = Listing(self._env, dispatchers.registry)
        self._saved_files = SavedFiles(self._env.state_dir)
        # Who spoke the files extension in the last listing.
        self._mode = ExtensionMode.OFF
        self._calls: Calls | None = None
        supervisor.start_soon(functools.partial(trio.to_thread.run_sync, self._tidy_up, abandon_on_cancel=True))

    async def _loaded_calls(self) -> "Calls":
        """Load the modules that calls need. They would add a quarter to the start, so that is done after it."""
        if self._calls is None:
            await preload(f"{__package__}.calls")
        if self._calls is None:
            from .calls import Calls
            from .extension.layer import FilesExtension

            dispatchers, follow_ups, network = self._dispatchers, self._follow_ups, self._network
            extension = FilesExtension(dispatchers.catalog, follow_ups, self._negotiation, network, self._env)
            state = self._saved_files, self.deferred, self._supervisor, self._folder
            self._calls = Calls(self._settings, dispatchers, extension, follow_ups, network, *state)
        return self._calls

    def file_parameters_of(self, name: str) -> FileParameters | None:
        """Return the file parameters of a tool that has been listed."""
        tool, rules = self._dispatchers.catalog.remembered(name), self._dispatchers.registry.rules_for(name)
        return self._listing.file_parameters_of(tool, rules, self._mode)

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == CALL_TOOL:
            return await (await self._loaded_calls()).call(request, caller)
        if request.method == LISTEN and self._env.materialize:
            async with open_supervisor(wait_at_exit=True) as supervisor:
                return await self._inner.call(request, TaskWatcher(caller, request, self.deferred, supervisor))
        result = await self._inner.call(request, caller)
        if not isinstance(result, dict):
            return result
        if request.method in (INITIALIZE, DISCOVER):
            return self._listing.with_instructions(result)
        if request.method == LIST_TOOLS:
            return await self._show_listing(request, caller, result)
        if request.method == TASK_RESULT and self._env.materialize:
            return await self.deferred.in_result(request, result, caller)
        if request.method == GET_TASK and self._env.materialize:
            return await self.deferred.in_status(request, result, caller)
        return result

    async def _show_listing(self, request: Request, caller: Caller, listing: JsonObject) -> JsonObject:
        if not has_tools(listing):
            return listing
        self._mode = (await self._negotiation.terms_for(request, caller)).mode
        show = functools.partial(self._listing.show, listing, self._mode, is_first_page=request.param("cursor") is None)
        shown = await trio.to_thread.run_sync(show)
        self._supervisor.start_soon(self._loaded_calls)  # While the model is still reading.
        return shown

    async def _materialize_task(
        self, call: Request, result: JsonObject, caller: Caller, progress_token: Json
    ) -> Materialized:
        return await (await self._loaded_calls()).materialize_task(call, result, caller, progress_token)

    def _tidy_up(self) -> None:
        """It blocks."""
        self._saved_files.forget_oldest()
        # macOS asks the user before a program looks into Downloads, so there this waits for the first download.
        if sys.platform != "darwin":
            folder = WorkspaceFinder().latest.download_folder(self._env.download_dir)
            remove_abandoned(folder)
            if (folder / COPIES_FOLDER).is_dir():
                from .downloads.folder import CopiesFolder

                CopiesFolder(folder / COPIES_FOLDER, self._saved_files).delete_old_copies()
