"""The layers that work around MCP clients' timeouts and quirks.

- `holding` holds a request during a sign-in or an outage, and answers it before the client times out.
- `sign_in_holds` sets the deadline of each request that waits for a sign-in, and has the client show the link.
- `slow_calls` sends heartbeats for a slow tool, and keeps its result if the client cannot wait.
- `tool_lists` joins the pages of a tool listing, and repairs entries that a client would reject.

`protocol/clients.py` has each client's limits. For a client that is not in that table, these layers add as little as
possible.
"""
