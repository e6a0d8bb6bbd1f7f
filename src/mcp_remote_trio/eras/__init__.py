"""Lets a client of either era talk to a gateway (the remote MCP server) of either era.

An *era* is a family of MCP revisions:

- In the *handshake* era, up to 2025-11-25, the client opens a session with `initialize`, and the server may send
  requests of its own to the client.
- In the *stateless* era, from 2026-07-28, each request carries its version and capabilities in `_meta`. A server
  that needs something returns an `input_required` result, and the client retries with the answers.

A *question* is something that the client is asked in either way: elicitation, sampling or roots. A *round* is one
request and its result, in a stateless call that may take several.

The package is two layers, around all others. `client_era` is on top, and gives the layers between one way to do
each of these:

- To ask the client, call `caller.ask`. `request.client_capabilities` says what it can answer.
- To declare a capability to the gateway, add it to `request.bridge_capabilities`.
- To tell a final result from another round, read `versions.result_type`.

`router` is at the bottom, and finds out which of these applies:

| client    | handshake gateway          | stateless gateway         |
|-----------|----------------------------|---------------------------|
| handshake | `session`                  | `to_stateless`            |
| stateless | `to_handshake` + `session` | straight to the transport |

The other modules support those:

- `detection` reads the gateway's era from its results and errors.
- `shapes` converts results and capabilities between revisions.
- `input_rounds` turns `input_required` results into questions. `open_calls` does the reverse.
- `url_elicitation` turns a handshake gateway's "open this link" error into questions.
"""
