"""What the bridge knows of the gateway's tools.

A dispatcher is a tool that runs other tools by name, and those are its inner tools. A lookup is a tool whose result
describes inner tools.

- `catalog` caches the tools as the gateway lists them.
- `rules` reads the built-in and the user's rules for particular tools.
- `lookups` finds the tools that a lookup's result describes.
- `dispatchers` finds the inner tool of a call, so that `filter` and the files layer work on the tool that is meant.
- `filter` applies `--only-tool`, `--ignore-tool` and `--read-only`.
"""
