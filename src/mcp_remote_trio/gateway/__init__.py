"""HTTP requests to the gateway's origin, for every transport and for downloads.

The gateway is the remote MCP server that the bridge connects to.

- `client` adds credentials and cookies, follows redirects, and retries after a rate limit.
- `refusals` turns the unsuccessful responses that remain into errors that explain them.
"""
