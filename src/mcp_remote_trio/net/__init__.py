"""HTTP/1.1 on Trio, with no knowledge of MCP.

Every outgoing connection is opened by `dial`, so one proxy and trust policy covers them all.

- `pool` is the HTTP client: it sends a request, on a kept-alive connection where that is safe.
- `connection` runs one request and response at a time, on h11.
- `response` reads and decompresses a response's body.
- `dial` opens a connection. It uses `proxies` to choose a proxy, and `tls` to secure the stream.
- `server` is the small loopback server behind the OAuth callback, the upload host and the demo gateway.
- `urls`, `headers` and `cookies` parse and hold values, and do no I/O.
"""
