"""One session of Streamable HTTP: its headers, the messages that get no reply, and its event streams.

A call, its resumption and the answers to its questions all stay in the session that the call began in. Stateless
requests never carry a session id.
"""

import contextlib
import itertools

import trio

from ..blobs.codec import encode
from ..blobs.message_buffer import MessageBuffer
from ..common.tasks import Supervisor
from ..errors import BridgeError, MessageError, NetworkError
from ..gateway.client import GatewayClient, HttpRequest, read_refusal
from ..gateway.refusals import error_from_response, session_lost
from ..net.headers import Headers
from ..net.response import HttpResponse
from ..protocol.headers import encode_value, routing_headers
from ..protocol.messages import Json, Message, Notification
from ..protocol.outcomes import suggests_lost_session
from ..protocol.versions import stateless_version
from .events import EVENT_STREAM, MESSAGE_EVENT, EventReader
from .in_flight import OutgoingCall, OutgoingCalls
from .message_router import MessageRouter

POST_HEADERS = [("Accept", f"application/json, {EVENT_STREAM}"), ("Content-Type", "application/json")]
_DELETE_SECONDS = 1


class HttpSession:
    """The state of one session. `id` and `version` are None until the handshake supplies them."""

    def __init__(self, gateway: GatewayClient, supervisor: Supervisor, ids: "itertools.count[int]", limit: int) -> None:
        self.url = gateway.url
        self.id: str | None = None
        self.version: str | None = None
        self.router = MessageRouter(gateway.url, supervisor, OutgoingCalls(ids), self._send_answer)
        # False once the gateway has shown that it has no notification stream.
        self.may_have_stream = True
        # Set while the notification stream is closed. Each try to open the stream replaces it with a new event.
        self.stream_is_down = trio.Event()
        self.stream_is_down.set()
        self._gateway = gateway
        self._limit = limit

    @property
    def headers(self) -> Headers:
        """The headers that identify the session and its protocol version."""
        headers = []
        if self.id:
            headers.append(("Mcp-Session-Id", self.id))
        if self.version:
            headers.append(("MCP-Protocol-Version", encode_value(self.version)))
        return headers

    def headers_for(self, message: Message) -> Headers:
        """Return the MCP headers for a message. A stateless message gets its own version, and no session id."""
        version = stateless_version(message)
        if version is None:
            return routing_headers(message) + self.headers
        return [("MCP-Protocol-Version", encode_value(version)), *routing_headers(message)]

    def carries(self, message: Message) -> bool:
        """Return True if the message is sent with this session's id."""
        return self.id is not None and stateless_version(message) is None

    async def notify(self, note: Notification) -> None:
        await self._post(note.method, self.headers_for(note), note.to_json(), self.carries(note))

    async def open_stream(self, events: EventReader, wants_new_connection: bool = False) -> HttpResponse:
        """Open an event stream with a GET. It resumes after the last event id that `events` has seen, if any."""
        events.restart()
        headers = [("Accept", EVENT_STREAM), *self.headers]
        if events.last_id and events.last_id.isascii():
            headers.append(("Last-Event-ID", events.last_id))
        request = HttpRequest("GET", self.url, headers, operation="GET", is_in_session=self.id is not None)
        request.wants_new_connection = wants_new_connection
        response = await self._gateway.send(request)
        if response.status == 200 and response.media_type == EVENT_STREAM:
            return response
        with response:
            raise error_from_response(await read_refusal(response))

    async def read_events(self, response: HttpResponse, events: EventReader, carrier: OutgoingCall | None) -> bool:
        """Route the response's events until `carrier` is settled or the stream ends. Return False if it was cut.

        `carrier` is the call that the stream belongs to, or None for the notification stream.
        """
        while carrier is None or not carrier.is_settled:
            with MessageBuffer(self._limit) as buffer:
                try:
                    event_type = await events.read_into(buffer, response)
                except NetworkError:
                    return False
                if event_type is None:
                    break
                if event_type == MESSAGE_EVENT:
                    await self.router.take(buffer, carrier)
                if buffer.failure and carrier is None:  # We may be in the middle of that event.
                    raise MessageError(buffer.failure)
        return True

    async def end(self) -> None:
        """Ask the gateway to delete the session. This is best effort, and runs briefly even if we are cancelled."""
        if self.id is not None:
            goodbye = HttpRequest("DELETE", self.url, self.headers, operation="DELETE")
            with trio.move_on_after(_DELETE_SECONDS, shield=True), contextlib.suppress(BridgeError):
                await self._gateway.send_without_renewal(goodbye)

    async def _send_answer(self, answer: Json) -> None:
        await self._post("POST", self.headers, answer, self.id is not None)

    async def _post(self, operation: str, headers: Headers, message: Json, is_in_session: bool) -> None:
        """POST a message that gets no reply: a notification, or the answer to a question."""
        request = HttpRequest(
            "POST", self.url, POST_HEADERS + headers, encode(message), operation=operation, is_in_session=is_in_session
        )
        try:
            response = await self._gateway.send(request)
        except BridgeError as error:
            if is_in_session and suggests_lost_session(error):
                raise session_lost(self.url, error) from error
            raise
        response.close()
