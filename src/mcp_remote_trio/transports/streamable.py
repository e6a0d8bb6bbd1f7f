"""The Streamable HTTP transport, for both eras.

The task that makes a call sends its POST and reads the response, which is one JSON body or a stream of events. If
the response ends without the reply, `event_streams` goes on looking for it.

A stateless `tools/call` must repeat some arguments in `Mcp-Param-*` headers. `HeaderMirrors` learns which ones from
the tool lists that pass through.
"""

import contextlib
import functools
import itertools
import logging
from collections.abc import AsyncIterator, Callable

import trio

from ..blobs.codec import encode
from ..blobs.message_buffer import MessageBuffer, check_size
from ..blobs.tool_list import named_tools, rewrite_tools
from ..common.shared_work import SharedWork
from ..common.tasks import Supervisor, open_supervisor
from ..common.text import excerpt, regex
from ..errors import HEADER_MISMATCH, BridgeError, MessageError, RpcError
from ..gateway.client import GatewayClient, HttpRequest
from ..gateway.refusals import Refusal, error_from_response, session_lost
from ..net.headers import Headers
from ..net.response import HttpResponse
from ..protocol.headers import HEADER_ANNOTATION, Mirrors, find_mirrors, mirrored_headers
from ..protocol.messages import (
    CALL_TOOL,
    INITIALIZE,
    LIST_TOOLS,
    Caller,
    Json,
    JsonObject,
    Notification,
    Request,
    as_object,
    as_text,
    object_at,
)
from ..protocol.outcomes import is_harmless, may_resend, probe_refusal, suggests_lost_session
from ..protocol.paging import LISTING_SECONDS, list_tools
from ..protocol.versions import stateless_version
from .event_streams import NotificationStream, resume, stream_ended, wait_on_notification_stream
from .events import EVENT_STREAM, EventReader
from .http_session import POST_HEADERS, HttpSession
from .in_flight import OutgoingCall
from .message_router import unreadable

log = logging.getLogger(__name__)

# A reply with the wrong media type may be from a tool that has run, so sniff its first bytes and keep it.
_LOOKS_LIKE_JSON = regex(rb"(\xef\xbb\xbf)?\s*[\[{]")
_LOOKS_LIKE_EVENTS = regex(rb"(\xef\xbb\xbf)?\s*(data|event|id|retry|):")
_SNIFFED_BYTES = 16


class HeaderMirrors:
    """Remembers, for each tool, which arguments a stateless call repeats in `Mcp-Param-*` headers. No I/O."""

    def __init__(self) -> None:
        self._by_tool: dict[str, Mirrors] = {}

    def learn_from(self, listing: Json) -> Json:
        """Record the `x-mcp-header` annotations in a `tools/list` result.

        Return the result without the tools whose annotations are invalid, as the specification asks.
        """
        if self._by_tool:
            for name, _ in named_tools(listing):
                self._by_tool.pop(as_text(name), None)
        return rewrite_tools(listing, self._learn, signs=[HEADER_ANNOTATION])

    def headers_for(self, call: Request) -> Headers:
        mirrors = self._by_tool.get(as_text(call.param("name")))
        return mirrored_headers(mirrors, call.param("arguments")) if mirrors else []

    def _learn(self, tool: JsonObject) -> JsonObject | None:
        """Record one tool's annotations and return the tool, or return None to drop it if they are invalid."""
        name = as_text(tool.get("name"))
        try:
            mirrors = find_mirrors(object_at(tool, "inputSchema"))
        except ValueError as error:
            log.warning("Left out the tool %s, whose x-mcp-header is invalid: %s.", excerpt(name), excerpt(error))
            return None
        if mirrors:
            self._by_tool[name] = mirrors
        return tool


class StreamableHttp:
    """A `Transport` that sends each message in a POST of its own. `limit` is the largest message read, in bytes."""

    def __init__(self, gateway: GatewayClient, supervisor: Supervisor, limit: int) -> None:
        self._gateway = gateway
        self._supervisor = supervisor
        self._limit = limit
        self._new_session = functools.partial(HttpSession, gateway, supervisor, itertools.count(1), limit)
        self.session = self._new_session()
        self._notifications = NotificationStream()
        self._mirrors = HeaderMirrors()
        list_all = functools.partial(list_tools, self.call)
        self._listing = SharedWork(supervisor, list_all, name="Listing the tools", seconds=LISTING_SECONDS)

    async def call(self, request: Request, caller: Caller) -> Json:
        """Send the request and return its result. Raise `SessionLost` if the gateway has forgotten our session."""
        if request.method == INITIALIZE:
            return await self._initialize(request, caller)
        if stateless_version(request):
            return await self._call_stateless(request, caller)
        session = self.session
        try:
            return await self._call(session, request, caller, [])
        except BridgeError as error:
            if session.id is not None and suggests_lost_session(error):
                probe = functools.partial(self._call, session, Request(LIST_TOOLS), caller, [])
                outcome = await probe_refusal(error, probe)
                if outcome is not None:
                    raise session_lost(session.url, error, outcome) from error
            raise

    async def notify(self, note: Notification) -> None:
        await self.session.notify(note)

    async def listen(self, client: Caller, on_connected: Callable[[], None]) -> None:
        self.session.router.standing_caller = client
        await self._notifications.read(self.session, on_connected)

    async def _initialize(self, request: Request, caller: Caller) -> Json:
        """Run the handshake in a new session, which replaces the current session only if the handshake succeeds."""
        session = self._new_session()
        result = await self._call(session, request, caller, [])
        version = as_object(result).get("protocolVersion")
        session.version = version if isinstance(version, str) else None
        self.session.router.abandon_questions()
        self.session = session
        return result

    async def _call_stateless(self, request: Request, caller: Caller) -> Json:
        """Make a stateless call with its `Mcp-Param-*` headers. Retry once if the gateway says that they are wrong."""
        if request.method != CALL_TOOL:
            result = await self._call(self.session, request, caller, [])
            return self._mirrors.learn_from(result) if request.method == LIST_TOOLS else result
        mirrored = self._mirrors.headers_for(request)
        try:
            return await self._call(self.session, request, caller, mirrored)
        except RpcError as error:
            if error.code != HEADER_MISMATCH or not may_resend(request, error):
                raise
            # We had no schema for the tool, or a stale one. List the tools, and retry if the headers change.
            await self._listing.run(request, caller)
            if self._mirrors.headers_for(request) == mirrored:
                raise
        return await self._call(self.session, request, caller, self._mirrors.headers_for(request))

    async def _call(self, session: HttpSession, request: Request, caller: Caller, mirrored: Headers) -> Json:
        """Send the request in this session and return its result. If cancelled, tell the gateway."""
        with session.router.calls.begin(request, caller) as call:
            try:
                await self._post_and_read(session, call, mirrored)
            except MessageError as error:
                raise unreadable(error, session.url) from None
            except BridgeError as error:
                call.raise_unless_answered(error)
            except trio.Cancelled:
                # In the stateless era, closing the connection has already cancelled the request.
                if request.method != INITIALIZE and not stateless_version(request):
                    self._supervisor.start_soon(session.notify, request.cancel_notice(call.id))
                raise
            return await call.result()

    async def _post_and_read(self, session: HttpSession, call: OutgoingCall, mirrored: Headers) -> None:
        """POST the request and read until the call is settled. Raise if no reply can be found."""
        request = call.request
        stream_is_down = session.stream_is_down
        post = HttpRequest(
            "POST",
            session.url,
            POST_HEADERS + session.headers_for(request) + mirrored,
            encode(request.to_json(call.id)),
            operation=request.method,
            message_id=call.id,
            is_harmless=is_harmless(request),
            is_in_session=session.carries(request),
            waits_out_throttling=request.waits_out_throttling,
        )
        with await self._gateway.send(post) as response:
            if request.method == INITIALIZE:
                session.id = response.headers.get("mcp-session-id")
            if response.media_type == EVENT_STREAM and response.status == 200:
                await self._read_events(session, call, response, b"")
                return
            check_size(response.length or 0, self._limit)
            start = await _read_start(response)
            claims_json = response.status == 200 and response.media_type.endswith("json")
            if _LOOKS_LIKE_EVENTS.match(start):
                await self._read_events(session, call, response, start)
            elif (start and claims_json) or _LOOKS_LIKE_JSON.match(start):
                await self._read_json(session, call, response, start)
        if call.is_settled:
            return
        if call.unplaced_failure is not None:
            raise call.unplaced_failure
        is_only_acknowledged = response.status == 202 or not start
        if is_only_acknowledged and request.method != INITIALIZE and not stateless_version(request):
            with trio.CancelScope() as call.search:
                await wait_on_notification_stream(session, stream_is_down)
        elif _LOOKS_LIKE_JSON.match(start):
            raise MessageError("holds no JSON-RPC answer to the request")
        else:
            raise error_from_response(Refusal(response.url, response.status, response.header_list, start))

    async def _read_json(self, session: HttpSession, call: OutgoingCall, response: HttpResponse, start: bytes) -> None:
        """Read a JSON body, whose first bytes are `start`, and route the message in it."""
        with MessageBuffer(self._limit) as buffer:
            piece = start
            while piece and buffer.failure is None:
                await buffer.add(piece)
                piece = await response.read()
            await session.router.take(buffer, call)

    async def _read_events(
        self, session: HttpSession, call: OutgoingCall, response: HttpResponse, start: bytes
    ) -> None:
        """Route the response's events until the call is settled. If the stream ends first, resume it if possible."""
        if call.is_settled:  # The reply has come on the notification stream.
            return
        events = EventReader()
        events.feed(start)
        with trio.CancelScope() as call.search:
            has_ended_cleanly = await session.read_events(response, events, call)
            if call.is_settled:
                return
            if call.unplaced_failure is not None and has_ended_cleanly:
                raise call.unplaced_failure
            if events.last_id is None or stateless_version(call.request):
                raise stream_ended(session)
            response.close()
            await resume(session, call, events, was_cut=not has_ended_cleanly)


async def _read_start(response: HttpResponse) -> bytes:
    """Read enough of the body to tell JSON from an event stream."""
    start = await response.read()
    while 0 < len(start) < _SNIFFED_BYTES and (piece := await response.read()):
        start += piece
    return start


@contextlib.asynccontextmanager
async def open_streamable_http(gateway: GatewayClient, limit: int) -> AsyncIterator[StreamableHttp]:
    """Open the transport, and end its session on the gateway when the block ends."""
    transport = None
    try:
        async with open_supervisor() as supervisor:
            transport = StreamableHttp(gateway, supervisor, limit)
            yield transport
    finally:
        if transport is not None:
            await transport.session.end()
