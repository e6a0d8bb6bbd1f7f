"""`mcp_remote_read_file`: a saved file, page by page, for a model whose client cannot open it.

Saved files are untrusted, so the bridge never parses one. `reading` starts `child` through `sandbox`, and only
that process imports `formats` and the libraries behind it. The child writes all of a file's `pages` at once,
and the bridge keeps them for a while, to turn and to `search`.
"""
