"""The MCP client that `call`, `tools` and `doctor` use. It drives the same stack of layers that `serve` does."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable

from .. import NAME, __version__
from ..bridge import Bridge, open_bridge
from ..common.text import excerpt
from ..errors import METHOD_NOT_FOUND, ConfigError, RpcError
from ..files.downloads.folder import DownloadFolder
from ..protocol.messages import (
    INITIALIZE,
    INITIALIZED,
    LIST_TOOLS,
    PROGRESS,
    Caller,
    Json,
    JsonObject,
    Notification,
    Request,
    as_object,
)
from ..protocol.paging import list_tools
from ..protocol.versions import LATEST_HANDSHAKE
from ..settings import Settings
from .person import TerminalPerson


class TerminalClient:
    """An in-process MCP client on top of a `Bridge`.

    It is also the `Caller` of its own requests: it answers the gateway's pings, refuses any other question, and
    passes progress to `on_progress`.
    """

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.on_progress: Callable[[Notification], None] | None = None

    async def initialize(self) -> JsonObject:
        """Do the MCP handshake, and return the result of `initialize`."""
        identity = {"name": NAME, "version": __version__}
        params = {"protocolVersion": LATEST_HANDSHAKE, "capabilities": {}, "clientInfo": identity}
        server = as_object(await self.call(Request(INITIALIZE, params), self))
        await self.bridge.peer.notify(Notification(INITIALIZED))
        return server

    async def tools(self) -> list[JsonObject]:
        """Return the tools from every page of the listing, except any that has no name."""
        tools = await list_tools(self.call, Request(LIST_TOOLS), self)
        return [tool for tool in tools if isinstance(as_object(tool).get("name"), str)]

    def path_parameters(self, tool: str) -> list[str]:
        """Return the names of a listed tool's top-level parameters that take a local file.

        Raise ConfigError if a rule in the user's rules file does not fit the tool's schema.
        """
        parameters = self.bridge.files.file_parameters_of(tool)
        if parameters is None:
            return []
        if parameters.faults:
            raise ConfigError(" ".join(parameters.faults))
        return parameters.top_level_names()

    def hidden_tools_notice(self) -> str:
        """Return a notice that the gateway keeps more tools behind a dispatcher, or "" if it lists no dispatcher."""
        dispatchers = self.bridge.dispatchers
        names = list(dispatchers.listed())
        if not names:
            return ""
        lookups = [name for name in dispatchers.catalog.names if dispatchers.is_known_lookup(name)]
        notice = f"The gateway keeps more tools behind {excerpt(', '.join(names))}"
        notice += f", which {excerpt(', '.join(lookups))} finds." if lookups else "."
        notice += " Files and filters work for those too."
        return (
            f"{notice} Add ?tool_recommendation=false to GATEWAY to list them." if "Arcade_UseTool" in names else notice
        )

    async def call(self, request: Request, caller: Caller) -> Json:
        return await self.bridge.peer.call(request, caller)

    async def ask(self, request: Request) -> Json:
        if request.method != "ping":
            raise RpcError.of(METHOD_NOT_FOUND, f"{NAME}'s terminal commands cannot answer {request.method}.")
        return {}

    async def notify(self, note: Notification) -> None:
        if note.method == PROGRESS and self.on_progress:
            self.on_progress(note)


@contextlib.asynccontextmanager
async def connect(
    settings: Settings, folder: DownloadFolder | None = None, is_stdin_a_file: bool = False
) -> AsyncIterator[TerminalClient]:
    """Open a session with the gateway. If a sign-in is needed, it starts only when stderr is a terminal.

    With `is_stdin_a_file`, stdin carries a file to upload, so the sign-in must not read a pasted address from it.
    """
    person = TerminalPerson(settings, reads_stdin=not is_stdin_a_file) if sys.stderr.isatty() else None
    async with open_bridge(settings, person, folder) as bridge:
        client = TerminalClient(bridge)
        await client.initialize()
        yield client
