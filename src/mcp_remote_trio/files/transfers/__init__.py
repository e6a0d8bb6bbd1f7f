"""Sends a file to a *target*: an HTTP address outside MCP that a gateway names, such as a presigned URL.

The server at that address is the *store*. The files extension describes its targets in a fixed form, and also uses
them for downloads. An ordinary tool describes a target in any form that it likes.

- `targets` validates every target, and chooses the connection pool and the credential for it.
- `put_file` sends the bytes.
- `upload_urls` finds the target in an ordinary tool's result, and uploads to it.
- `curl` parses a target that is given as a curl command.
"""
