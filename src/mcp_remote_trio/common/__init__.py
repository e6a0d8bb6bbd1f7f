"""Small parts that every layer uses. None of them knows about MCP.

- `tasks`: nurseries, and the supervisor of background tasks.
- `shared_work`: one run of a function, shared by every task that needs its result.
- `retries`: retry loops and backoff.
- `clock`: the clock for timeouts, which skips the time in which the process was suspended.
- `open_files`: reference counts for spools and uploads.
- `memory`: garbage collection, and returning free memory to the system.
- `logs`: logging to stderr without blocking.
- `system`: private and atomic file writes, and explanations of OS errors.
- `text`: splitting names, and formatting text for people.
- `shell`: quoting the commands that we suggest.
- `variables`: expanding `${NAME}` in values from a client's config.
"""
