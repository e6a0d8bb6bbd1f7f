"""Keeps file bytes out of the model's context: paths go up as bytes, and bytes come down as paths.

`layer` is the entry point. `listing` shows each tool with paths, and `calls` takes one call through `uploads`
and `downloads`. `saved_files` records what was saved, which is all that the `reader` opens.
"""
