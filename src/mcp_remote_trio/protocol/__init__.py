"""The rules of MCP and JSON-RPC. Nothing here does I/O of its own.

- `messages` has the message classes, and the `Peer` and `Caller` interfaces that every layer implements.
- `versions` has the protocol's revisions, and the two eras that they fall into.
- `outcomes` decides whether a failed request has run, and so whether it may be retried.
- `clients` is the table of known MCP clients' timeouts and size limits.
- `headers` derives HTTP headers from a message.
- `paging` follows the cursors of `tools/list`.
- `schemas` walks JSON Schemas.
- `sse` parses server-sent events.
"""
