"""Reads every page of the gateway's `tools/list`.

A listing always ends: a cursor that repeats counts as the end, and more than `MAX_PAGES` pages is an error.
"""

from collections.abc import Awaitable, Callable

from ..common.open_files import OpenFiles
from ..errors import BridgeError, RpcError
from .messages import LIST_TOOLS, Caller, Json, JsonObject, Request, as_list, as_object
from .versions import own_request

MAX_PAGES = 2000
# The timeout for a whole listing. It is under the minute that most clients give the call that waits for it.
LISTING_SECONDS = 45

Call = Callable[[Request, Caller], Awaitable[Json]]


class Pages:
    """Follows a listing's cursors, given its first page. The requests are made on behalf of `cause`."""

    def __init__(self, call: Call, cause: Request, caller: Caller, first: JsonObject) -> None:
        self.cursor = first.get("nextCursor")
        self._call, self._cause, self._caller, self._first = call, cause, caller, first
        self._seen_cursors: set[str] = set()

    async def read_next(self) -> JsonObject | None:
        """Fetch and return the next page, or return None after the last."""
        if self.cursor is None or repr(self.cursor) in self._seen_cursors:
            return None
        if len(self._seen_cursors) >= MAX_PAGES:
            raise BridgeError(
                f"The gateway's list of tools did not end after {MAX_PAGES} pages. Tell its administrator."
            )
        self._seen_cursors.add(repr(self.cursor))
        request = own_request(LIST_TOOLS, {"cursor": self.cursor}, self._cause)
        # An empty cursor is valid, but a server in Go may also write one where it means none.
        try:
            page = as_object(await self._call(request, self._caller))
        except RpcError:
            if self.cursor == "":
                return None
            raise
        if self.cursor == "" and page.get("nextCursor") == self._first.get("nextCursor"):
            return None  # That was the first page again.
        self.cursor = page.get("nextCursor")
        return page


async def list_tools(call: Call, cause: Request, caller: Caller) -> list[Json]:
    """Fetch every page of `tools/list` on behalf of `cause`, and return all the tools."""
    # Keep `cause`'s files open: each request repeats some of its `_meta`, and a shared listing may outlive it.
    with OpenFiles().share(cause.files):
        first = as_object(await call(own_request(LIST_TOOLS, {}, cause), caller))
        pages, tools = Pages(call, cause, caller, first), [*as_list(first.get("tools"))]
        while (page := await pages.read_next()) is not None:
            tools += as_list(page.get("tools"))
        return tools
