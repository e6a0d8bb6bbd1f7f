"""Manages the bridge's entries in MCP clients' configs. An entry is one server's record in such a config.

- `command` is `install`, and `installed` is `list`, `uninstall` and `@NAME`.
- `checking` runs an entry to see that it works, for `install` and for `doctor` with no gateway.
- `clients` is the table of clients and their config files.
- `entry` interprets one entry, and `planning` decides what `install` will write in it.
- `config_file` reads and writes a config. `jsonc` and `toml_text` edit its text and keep its comments.
"""
