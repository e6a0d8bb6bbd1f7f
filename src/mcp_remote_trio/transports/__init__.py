"""The two edges of the bridge: stdio faces the client, and the other transports face the gateway.

Toward the client:

- `stdio` reads and writes lines of JSON, on the byte streams of `descriptors`.

Toward the gateway, where `choice` picks the transport:

- `streamable` is Streamable HTTP, in which each call has its own POST. `http_session` holds a session's state, and
  `event_streams` resumes broken streams and reads the notification stream.
- `pipes` is for one long connection that carries every message: legacy SSE, or a WebSocket from `websocket`.
- `events` reads server-sent events, and `message_router` dispatches each message that the gateway sends.

Both edges use `in_flight` to match replies to our requests, and to answer the other side's. A request from the
gateway to the client is called a *question*.
"""
