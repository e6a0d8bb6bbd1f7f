"""A cache of the gateway's tool entries, filled from listings that pass through, or fetched when one is needed.

An entry is never evicted, only marked as outdated. If a new listing fails, the outdated entry is used: with no schema
at all, the bridge would send a file's path in place of its bytes.
"""

from ..blobs.tool_list import detached_entry, has_tools, named_tools, parse_tool
from ..common.shared_work import SharedWork
from ..common.tasks import Supervisor
from ..common.text import canonical_name
from ..errors import METHOD_NOT_FOUND, AuthError, BridgeError
from ..protocol.messages import (
    INITIALIZE,
    LIST_TOOLS,
    LISTEN,
    TOOLS_CHANGED,
    Caller,
    CallerProxy,
    Json,
    JsonObject,
    Notification,
    Peer,
    PeerProxy,
    Request,
    as_text,
)
from ..protocol.paging import LISTING_SECONDS, list_tools

# A change between two pages can move a tool past the cursor, so the listing is retried, up to this many tries.
_MAX_LISTINGS = 3


class Catalog(PeerProxy):
    """The layer that caches each tool from `tools/list`, and watches for changes. It alters no message."""

    def __init__(self, inner: Peer, supervisor: Supervisor) -> None:
        super().__init__(inner)
        # Each tool's entry by name. An entry may be unparsed until `remembered` first returns it.
        self._tools: dict[str, Json] = {}
        # The revision at which each tool was last listed.
        self._listed_at: dict[str, int] = {}
        self._in_latest_page: set[str] = set()
        # Maps a canonical name to the listed name. It is built on the first miss.
        self._by_canonical_name: dict[str, str] | None = None
        # Counts the times that the tools may have changed. An entry from an earlier revision is outdated.
        self._revision = 0
        # The revision at which every page was last read. Until the next change, a miss is final.
        self._complete_at: int | None = None
        # The revision at which a listing last came in one page.
        self._single_page_at: int | None = None
        self._listing = SharedWork(supervisor, self._list_all, name="Listing the tools", seconds=LISTING_SECONDS)

    async def call(self, request: Request, caller: Caller) -> Json:
        revision = self._revision
        result = await self._inner.call(request, _ChangeWatcher(caller, self))
        if request.method == LIST_TOOLS:
            self._remember(result, revision)
            if request.param("cursor") is None and has_tools(result) and result.get("nextCursor") is None:
                self._single_page_at = revision
        elif request.method in (INITIALIZE, LISTEN):  # A notification may have been missed before this.
            self.note_change()
        return result

    def note_change(self) -> None:
        """Mark every cached entry as outdated."""
        self._revision += 1

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    def remembered(self, name: str) -> JsonObject:
        """Return the tool's cached entry, even if it is outdated, or else an empty object. Nothing is fetched.

        Another spelling of the name, such as `Toolkit.Tool` for `Toolkit_Tool`, finds the entry too.
        """
        if name not in self._tools:
            if self._by_canonical_name is None:
                self._by_canonical_name = {canonical_name(listed): listed for listed in reversed(self._tools)}
            name = self._by_canonical_name.get(canonical_name(name), name)
        if name not in self._tools:
            return {}
        tool = self._tools[name] = parse_tool(self._tools[name])
        return tool

    async def describe(self, name: str, cause: Request, caller: Caller) -> JsonObject:
        """Return the tool's entry, after listing the tools if it is missing or outdated. Empty for an unknown tool.

        If the listing fails, return the outdated entry if there is one. An AuthError is always raised. `cause` is the
        client's request that needs the entry.
        """
        if self._revision not in (self._listed_at.get(name), self._complete_at):
            try:
                await self._listing.run(cause, caller)
            except BridgeError as error:
                if isinstance(error, AuthError) or not self.remembered(name):
                    raise
        return self.remembered(name)

    async def read_every_page(self, cause: Request, caller: Caller) -> None:
        """Fetch the whole listing, unless all of it has been seen since the last change."""
        if self._revision not in (self._single_page_at, self._complete_at):
            await self._listing.run(cause, caller)

    def _remember(self, page: Json, revision: int) -> None:
        """Cache the tools of one page, which was requested at that revision."""
        listed = {as_text(name): entry for name, entry in named_tools(page)}
        # An unparsed entry keeps its whole page in memory, so copy out those that this page does not replace.
        for name in self._in_latest_page - listed.keys():
            self._tools[name] = detached_entry(self._tools[name])
        self._in_latest_page = set(listed)
        self._tools |= listed
        self._by_canonical_name = None
        self._listed_at |= dict.fromkeys(listed, revision)

    async def _list_all(self, cause: Request, caller: Caller) -> None:
        """Read every page through `call`, which caches them. Start again if the tools change meanwhile."""
        for _ in range(_MAX_LISTINGS):
            revision = self._revision
            try:
                await list_tools(self.call, cause, caller)
            except BridgeError as error:
                # A change may also have made the cursor invalid.
                if error.code != METHOD_NOT_FOUND and revision == self._revision:
                    raise
            if revision == self._revision:
                self._complete_at = revision
                return


class _ChangeWatcher(CallerProxy):
    """Passes notifications on to the caller, and marks the catalog as outdated when the tool list changes."""

    def __init__(self, caller: Caller, catalog: Catalog) -> None:
        super().__init__(caller)
        self._catalog = catalog

    async def notify(self, note: Notification) -> None:
        if note.method == TOOLS_CHANGED:
            self._catalog.note_change()
        await self._caller.notify(note)
