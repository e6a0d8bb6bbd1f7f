"""The command line: thin commands over `bridge`. Each is imported only when it is run, so serving starts fast.

From the arguments to a command:

- `main` runs the command, and turns its errors into an exit status.
- `parsing` has the table of commands, their arguments and the help.
- `options` turns the options, as they were written, into `Settings`.

The commands are in `serve`, `call`, `tools`, `doctor`, `demo`, `history`, `accounts` (`login`, `logout`, `status`)
and `install/`. Each takes the parsed arguments and returns an exit status. They share:

- `client`, the MCP client that talks to the gateway from a terminal.
- `person`, the prompts of a sign-in.
- `terminal`, `checks` and `transfer_bar`, for output.
"""
