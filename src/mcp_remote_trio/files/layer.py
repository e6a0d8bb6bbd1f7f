"""The layer that shows tools with paths, sends the files that calls name, and saves those returned."""

import contextlib
import functools
import sys
from collections.abc import AsyncIterator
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
    PeerProxy,
    Request,
)
from ..settings import Settings
from ..tasks import Supervisor, open_supervisor
from ..tools.rules import Registry
from .beneath import Beneath
from .deferred import GET_TASK, TASK_RESULT, DeferredResults, Materialized, TaskWatcher
from .downloads.partial import remove_abandoned
from .extension.negotiation import Speaker
from .listing import Listing
from .saved_files import SavedFiles
from .uploads.parameters import FileParameters
from .workspace import WorkspaceFinder

if TYPE_CHECKING:
    from .tool_calls import ToolCalls


class Files(PeerProxy):
    def __init__(self, beneath: Beneath, settings: Settings, registry: Registry, supervisor: Supervisor) -> None:
        super().__init__(beneath.catalog)
        env = settings.env
        self.deferred = DeferredResults(self._materialize_task)
        self._env = env
        self._beneath = beneath
        self._settings = settings
        self._registry = registry
        self._supervisor = supervisor
        self._listing = Listing(env, registry)
        self._saved_files = SavedFiles(env.state_dir)
        # Who spoke the files extension in the last listing.
        self._speaker = Speaker.NOBODY
        self._tool_calls: ToolCalls | None = None

    async def tool_calls(self) -> "ToolCalls":
        """Their modules would add a quarter to the start, so they are loaded after it."""
        if self._tool_calls is None:
            await preload(f"{__package__}.tool_calls")
        if self._tool_calls is None:
            from .tool_calls import ToolCalls

            parts = (self._registry, self._saved_files, self.deferred, self._supervisor)
            self._tool_calls = ToolCalls(self._beneath, self._settings, *parts)
        return self._tool_calls

    def file_parameters_of(self, name: str) -> FileParameters | None:
        """Of a tool that has been listed."""
        return self._listing.file_parameters_of(self._beneath.catalog.remembered(name) or {}, self._speaker)

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == CALL_TOOL:
            return await (await self.tool_calls()).call(request, caller)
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
        self._speaker = (await self._beneath.negotiation.terms_for(request, caller)).speaker
        show = functools.partial(
            self._listing.show, listing, self._speaker, is_first_page=request.param("cursor") is None
        )
        shown = await trio.to_thread.run_sync(show)
        self._supervisor.start_soon(self.tool_calls)  # While the model is still reading.
        return shown

    async def _materialize_task(
        self, call: Request, result: JsonObject, caller: Caller, progress_token: Json
    ) -> Materialized:
        return await (await self.tool_calls()).materialize_task(call, result, caller, progress_token)

    def tidy_up(self) -> None:
        """It blocks."""
        self._saved_files.forget_oldest()
        # macOS asks the user before a program looks into Downloads, so there this waits for the first download.
        if sys.platform != "darwin":
            remove_abandoned(WorkspaceFinder().latest.download_folder(self._env.download_dir))


@contextlib.asynccontextmanager
async def open_files_layer(beneath: Beneath, settings: Settings, registry: Registry) -> AsyncIterator[Files]:
    async with open_supervisor() as supervisor:
        layer = Files(beneath, settings, registry, supervisor)
        supervisor.start_soon(functools.partial(trio.to_thread.run_sync, layer.tidy_up, abandon_on_cancel=True))
        with contextlib.closing(layer.deferred):
            yield layer
