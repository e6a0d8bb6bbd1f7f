"""The entry point of file handling: a layer that rewrites listings, uploads files and saves returned ones.

Listings are needed at startup, and calls are not. So `calls` and the modules behind it are imported only after the
first listing, and this module must not import them at its top.
"""

import contextlib
import functools
from typing import TYPE_CHECKING

import trio

from ..blobs.tool_list import has_tools
from ..common.tasks import Supervisor, preload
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
from ..tools.dispatchers import Dispatchers
from .extension.negotiation import Negotiation
from .listing import Listing
from .network import Network
from .uploads.parameters import FileParameters
from .uploads.schema_marks import ExtensionMode

if TYPE_CHECKING:
    from .calls import Calls
    from .downloads.folder import DownloadFolder

# How long to wait for the first listing before importing the modules for calls anyway.
_START_SECONDS = 1


class Files(PeerProxy):
    """Routes tool calls to `Calls`, listings to `Listing`, and task requests to `DeferredResults`."""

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
        """`follow_ups` takes the requests that the bridge makes itself. `folder` overrides the download folder."""
        super().__init__(dispatchers.catalog)
        self._env = settings.env
        self._settings = settings
        self._dispatchers = dispatchers
        self._follow_ups = follow_ups
        self._negotiation = negotiation
        self._network = network
        self._supervisor = supervisor
        self._folder = folder
        self._listing = Listing(self._env, dispatchers.registry)
        # Who spoke the files extension in the last listing: the bridge, the client or neither.
        self._mode = ExtensionMode.OFF
        self._calls: Calls | None = None
        self._has_listed = trio.Event()
        supervisor.start_soon(self._load_after_the_start)

    async def _load_after_the_start(self) -> None:
        """Load `Calls` after the first listing, and clean up after earlier runs. At shutdown, release task results."""
        with trio.move_on_after(_START_SECONDS):
            await self._has_listed.wait()  # The model is then busy reading the list, so no call is delayed.
        calls = await self._loaded_calls()
        with contextlib.closing(calls.deferred):
            await trio.to_thread.run_sync(calls.tidy_up, abandon_on_cancel=True)
            await trio.sleep_forever()

    async def _loaded_calls(self) -> "Calls":
        """Return the `Calls`, importing its modules on first use. They would add a quarter to the startup time."""
        if self._calls is None:
            await preload(f"{__package__}.calls")
        if self._calls is None:
            from .calls import Calls
            from .extension.layer import FilesExtension

            dispatchers, follow_ups, network = self._dispatchers, self._follow_ups, self._network
            extension = FilesExtension(dispatchers.catalog, follow_ups, self._negotiation, network, self._env)
            self._calls = Calls(
                self._settings,
                dispatchers,
                extension,
                self._listing,
                follow_ups,
                network,
                self._supervisor,
                self._folder,
            )
        return self._calls

    def file_parameters_of(self, name: str) -> FileParameters | None:
        """Return the file parameters of a tool that has been listed, or None if it plainly has none."""
        tool, rules = self._dispatchers.catalog.remembered(name), self._dispatchers.registry.rules_for(name)
        return self._listing.file_parameters_of(tool, rules, self._mode)

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == CALL_TOOL:
            return await (self._calls or await self._loaded_calls()).call(request, caller)
        if self._env.materialize and (request.method == LISTEN or request.method.startswith("tasks/")):
            return await (await self._loaded_calls()).deferred.call(self._inner, request, caller)
        result = await self._inner.call(request, caller)
        if not isinstance(result, dict):
            return result
        if request.method in (INITIALIZE, DISCOVER):
            return self._listing.with_instructions(result)
        if request.method == LIST_TOOLS:
            return await self._show_listing(request, caller, result)
        return result

    async def _show_listing(self, request: Request, caller: Caller, listing: JsonObject) -> JsonObject:
        if not has_tools(listing):
            return listing
        self._mode = (await self._negotiation.terms_for(request, caller)).mode
        show = functools.partial(self._listing.show, listing, self._mode, is_first_page=request.param("cursor") is None)
        shown = await trio.to_thread.run_sync(show)
        self._has_listed.set()
        return shown
