"""MCP's files extension, `io.modelcontextprotocol/files`. It is a draft, so the code that follows it is kept here.

The draft is "File Uploads and Downloads Extension", in modelcontextprotocol/experimental-ext-file-uploads. A quoted
title in a comment, such as ("Uploads"), names one of its sections.

A small file travels *inline*, as base64 in the call. A larger one travels *out of band*, in an HTTP request of its
own to a *target* that the gateway names (see `files.transfers`).

- `negotiation` decides whether the extension is in use, and whether the bridge or the client speaks it.
- `messages` builds the file arguments of a call, and parses the gateway's targets.
- `layer` makes the call, uploads its files, and plans its downloads.
"""
