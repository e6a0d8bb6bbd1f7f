"""Lets a client of either era talk to a gateway of either era. It is two layers, around all others.

`client_era` is on top, and gives the layers between one way to do each of these:

- To ask the client, call `caller.ask`. `request.client_capabilities` says what it can answer.
- To declare a capability to the gateway, add it to `request.bridge_capabilities`.
- To tell a final result from another round, read `versions.result_type`.

`router` is at the bottom, and finds out which of these applies:

| client    | handshake gateway          | stateless gateway         |
|-----------|----------------------------|---------------------------|
| handshake | `session`                  | `to_stateless`            |
| stateless | `to_handshake` + `session` | straight to the transport |
"""
