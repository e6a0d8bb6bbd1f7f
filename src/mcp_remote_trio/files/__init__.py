"""Keeps file bytes out of the model's context: the model deals in paths, and the gateway in bytes.

The way of a request:

- `layer` is the entry point, and routes each request to one of the next three.
- `listing` rewrites `tools/list`, so that file parameters take paths.
- `calls` takes one `tools/call` through `uploads` and `downloads`.
- `deferred` saves the files of a result that arrives later, through a task.

The packages:

- `uploads` turns the paths in a call's arguments into file contents.
- `downloads` saves the files in a result, and puts their paths in their place.
- `transfers` sends a file to an address outside MCP, such as a presigned URL.
- `extension` speaks MCP's draft files extension.
- `reader` is the bridge's own tool for reading a saved file. It opens only what `saved_files` has recorded.

What they share:

- `saved_files` records each file that was saved, and `history` logs each file that was sent, refused or saved.
- `paths` parses the paths that models write, and `workspace` finds the folders that relative paths start from.
- `media` detects media types and text encodings.
- `network` holds the connection pools, and limits the addresses that they may reach.
- `output_schema` loosens output schemas, so that a rewritten result still validates.
- `apps` recognises MCP Apps, and `progress` sends progress notifications.
"""
