"""Applies `--only-tool`, `--ignore-tool` and `--read-only`: hides tools from the client, and refuses calls to them.

The bridge's own calls are made below this layer, and are not filtered.

Behind a dispatcher the filter judges the inner tool, and fails closed: a tool that is not known to pass is refused. A
dispatcher and its lookups stay listed, since the tools that do pass are reached through them.
"""

import logging

from ..blobs.places import with_changes
from ..blobs.tool_list import named_tools, rewrite_tools
from ..common.text import excerpt, words
from ..errors import INVALID_PARAMS, RpcError
from ..protocol.messages import (
    CALL_TOOL,
    LIST_TOOLS,
    Caller,
    Json,
    JsonObject,
    Peer,
    PeerProxy,
    Request,
    as_object,
    as_text,
    object_at,
)
from ..settings import Settings
from .dispatchers import Dispatchers, ToolCall, names_of, names_possibly_run
from .rules import matches_any

log = logging.getLogger(__name__)


class ToolFilter(PeerProxy):
    """The layer that removes hidden tools from listings and from lookups' results, and refuses calls to them."""

    def __init__(self, inner: Peer, settings: Settings, dispatchers: Dispatchers, own_tool: str) -> None:
        """`own_tool` names the bridge's file reader. The other tools need it, so only `--ignore-tool` hides it."""
        super().__init__(inner)
        self._settings = settings
        self._catalog = dispatchers.catalog
        self._registry = dispatchers.registry
        self._dispatchers = dispatchers
        self._own_tool = own_tool if settings.env.materialize else None

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == CALL_TOOL:
            return await self._call_tool(request, caller)
        result = await self._inner.call(request, caller)
        return await self._filter_listing(result, request, caller) if request.method == LIST_TOOLS else result

    async def _filter_listing(self, listing: Json, request: Request, caller: Caller) -> Json:
        if any(matches_any(as_text(name), self._registry.lookups) for name, _ in named_tools(listing)):
            await self._catalog.read_every_page(request, caller)  # Its dispatcher may be on a later page.
        dispatchers = self._dispatchers.listed()

        def hidden_by(tool: JsonObject) -> str | None:
            name = as_text(tool.get("name"))
            return self._hidden_by([name], tool, is_exempt=name in dispatchers or self._is_needed(name))

        shown = rewrite_tools(listing, lambda tool: None if hidden_by(tool) else tool, concerns=hidden_by)
        is_whole = request.param("cursor") is None and "nextCursor" not in as_object(listing)
        if is_whole and all(name == self._own_tool for name, _ in named_tools(shown)):
            log.warning("None of the gateway's tools is left. Check --only-tool, --ignore-tool and --read-only.")
        return shown

    async def _call_tool(self, request: Request, caller: Caller) -> Json:
        """Refuse the request if any tool that it would run is hidden. Remove hidden tools from a lookup's result."""
        name = as_text(request.param("name"))
        self._refuse_if(name, self._hidden_by([name], {}, is_exempt=True))
        if name != self._own_tool:
            await self._describe(name, request, caller)
        calls = self._dispatchers.calls_in(request)
        for call in calls:
            self._check(call)
        result = await self._inner.call(request, caller)
        if not isinstance(result, dict):
            return result
        result, tools = await self._dispatchers.tools_described_in(result, calls[0], request, caller)
        hidden = [tool for tool in tools if self._hidden_by(names_of(tool.names[0], tool.entry), tool.entry)]
        return with_changes(result, [change for tool in hidden for change in tool.changes_to_hide()])

    async def _describe(self, name: str, request: Request, caller: Caller) -> None:
        """Make sure that the catalog has the tool's entry, and the whole listing if the tool is a lookup.

        An error from the gateway is raised only with `--read-only`, which needs the entry's annotations. The other
        filters use the listing only to find more dispatchers.
        """
        try:
            await self._catalog.describe(name, request, caller)
            if matches_any(name, self._registry.lookups):
                await self._catalog.read_every_page(request, caller)
        except RpcError:
            if self._settings.read_only:
                raise

    def _check(self, call: ToolCall) -> None:
        """Raise RpcError if the call's tool is hidden, or a dispatcher on the way to it, or a tool that it may run."""
        via = call.via
        if via is None:
            self._refuse_if(call.name, self._hidden_by([call.name], call.tool, self._is_needed(call.name)))
        elif words(via.name_key)[-1:] == ("id",) and not call.tool:
            message = (
                f"The tool {excerpt(call.name)} is known only by its id, so it cannot be filtered. Look it up first."
            )
            raise RpcError.of(INVALID_PARAMS, message)
        else:
            self._refuse_if(call.name, self._hidden_by(names_of(call.name, call.tool), call.tool))
        for name in names_possibly_run(call):
            self._refuse_if(name, self._hidden_by(names_of(name, {}), {}, is_exempt=True))
        while via is not None:
            self._refuse_if(via.outer.name, self._hidden_by([via.outer.name], {}, is_exempt=True))
            via = via.outer.via

    def _is_needed(self, name: str) -> bool:
        """Return True for the bridge's file reader or a known lookup, which the visible tools depend on."""
        return name == self._own_tool or self._dispatchers.is_known_lookup(name)

    def _hidden_by(self, names: list[str], tool: JsonObject, is_exempt: bool = False) -> str | None:
        """Return the option that hides the tool with these names, or None if it is visible.

        With `is_exempt`, only `--ignore-tool` applies. That is for a tool that is only a way to other tools, such as
        a dispatcher, and for a check that has nothing but a name to go by.
        """
        settings = self._settings
        if any(matches_any(name, settings.ignored_tools) for name in names):
            return "--ignore-tool"
        if is_exempt:
            return None
        if settings.only_tools and not any(matches_any(name, settings.only_tools) for name in names):
            return "--only-tool"
        if settings.read_only and object_at(tool, "annotations").get("readOnlyHint") is not True:
            return "--read-only"
        return None

    @staticmethod
    def _refuse_if(name: str, option: str | None) -> None:
        if option is not None:
            raise RpcError.of(INVALID_PARAMS, f"The tool {excerpt(name)} is hidden by {option}.")
