"""Works with the entries that are installed: `list`, `uninstall`, and `@NAME` in place of a gateway."""

import argparse
import os
import re

import trio

from ... import NAME
from ...common.shell import command_line
from ...common.text import did_you_mean, excerpt, regex
from ...common.variables import has_variable
from ...errors import BridgeError, ConfigError
from ...settings import SECRET_VARIABLES, typed_path
from ..options import WrittenOptions
from ..terminal import show, show_json, tell
from .checking import summary_of
from .clients import CLIENT_APPS
from .config_file import config_files, every_entry
from .entry import Entry

# `install` sets these for one client's sake, and they mean nothing to a command in a terminal.
_CLIENT_LIMIT = regex(r"MCP_REMOTE_(CLIENT_(START|CALL)_SECONDS|MAX_RESULT_BYTES)")


async def list_entries(options: argparse.Namespace) -> int:
    """Run the `list` command, which prints the bridge's entries in every client's config."""
    entries, failures = await trio.to_thread.run_sync(every_entry)
    for failure in failures:
        tell(str(failure))
    summaries = [summary_of(entry) for entry in entries]
    if options.json:
        show_json(summaries)
        return 0
    for summary in summaries:
        arguments = command_line([summary["gateway"], *summary["options"]])
        show(f"{summary['client']} {summary['name']}\n  {arguments}\n  in {summary['config']}")
    if not summaries:
        show(f"No client has an entry. Run `{NAME} install CLIENT GATEWAY`.")
    return 0


async def uninstall(options: argparse.Namespace) -> int:
    await trio.to_thread.run_sync(_uninstall, options)
    return 0


def _uninstall(options: argparse.Namespace) -> None:
    """Remove one entry from a client's config. An entry that does not run this bridge is never removed."""
    app, name = CLIENT_APPS[options.client], options.name.removeprefix("@")
    configs = [config.read() for config in config_files(app, options.config, options.project)]
    entries = [(config, entry) for config in configs for entry in config.entries.values()]
    ours = [(config, entry) for config, entry in entries if entry.is_ours]
    named = [(config, entry) for config, entry in entries if entry.name == name]
    # A long slug gets a truncated entry name. So NAME may also be the gateway, if only one entry has that gateway.
    by_gateway = [(config, entry) for config, entry in ours if entry.options.gateway == name]
    if not named and len(by_gateway) != 1:
        advice = did_you_mean(name, (entry.name for _, entry in ours))
        advice = advice or f" `{NAME} list` shows the entries. For one in a project, add --project."
        raise BridgeError(f"{configs[0].path} has no entry {excerpt(name.partition('?')[0])!r}.{advice}")
    config, entry = (named or by_gateway)[0]
    if not entry.is_ours:
        raise BridgeError(f"{name!r} in {config.path} does not plainly run this bridge, so it was left alone.")
    show(f"Removed {entry.name} from {config.path}.{config.write(entry.name, None)}")
    show(f"Restart {app.title}. Any sign-in stays, for other clients: `{NAME} logout GATEWAY` ends it.")


async def use_entry(options: argparse.Namespace) -> None:
    """Replace `@NAME` or `@CLIENT:NAME` in `options` with that entry's gateway and options.

    The options that were typed are merged into the entry's, the entry's variables are put in `os.environ`, and
    `options.apps` is set to the clients that have the entry. Raise ConfigError if no entry has the name, or if
    several do and they differ.
    """
    everything, failures = await trio.to_thread.run_sync(every_entry)
    name = options.gateway[1:]
    entries = [entry for entry in everything if name in (entry.name, f"{entry.app.name}:{entry.name}")]
    if not entries:
        advice = did_you_mean(name, (entry.name for entry in everything)) or f" `{NAME} list` shows the entries."
        raise ConfigError(" ".join([f"No entry is called {excerpt(name)!r}.{advice}", *map(str, failures)]))
    expansions = [_expand_entry(entry) for entry in entries]
    written, variables = expansions[0]
    if any(_comparable(*other) != _comparable(written, variables) for other in expansions):
        places = "".join(f"\n  @{entry.app.name}:{entry.name}, in {entry.file}" for entry in entries)
        raise ConfigError(f"The entries called {excerpt(name)!r} disagree. Name one, or give its gateway:{places}")
    if entries[0].wrapper:
        tell(f"The entry starts through {entries[0].wrapper[0]}, which is not run here. Set its variables yourself.")
    os.environ.update(variables)
    merged = written.updated_by(WrittenOptions(written.gateway, options.options))
    options.gateway, options.options, options.apps = merged.gateway, merged.options, [entry.app for entry in entries]


def _expand_entry(entry: Entry) -> tuple[WrittenOptions, dict[str, str]]:
    """Return the entry's options and environment variables, with references filled in as its client would do."""
    fill = entry.app.fill_in
    variables = {name: fill(value) for name, value in entry.variables.items() if not _CLIENT_LIMIT.fullmatch(name)}
    for name, value in list(variables.items()):
        # Keep the shell's own value if the entry only refers to it, or if the client would prompt for the secret.
        is_reference = re.fullmatch(rf"\$?\{{(env:)?{re.escape(name)}\}}", entry.variables[name])
        if is_reference or (has_variable(value) and name in SECRET_VARIABLES and os.environ.get(name)):
            del variables[name]
    written = WrittenOptions.parse([fill(word) for word in entry.arguments])
    if folder := entry.fields.get("cwd"):
        written = written.with_paths(lambda path: typed_path(fill(str(folder))) / typed_path(path))
    return written, variables


def _comparable(written: WrittenOptions, variables: dict[str, str]) -> object:
    """Return a value that is equal for two entries that differ only in the order of their options."""
    return written.gateway, set(written.options), variables


async def advice_on_entry(options: argparse.Namespace) -> str:
    """Return a hint to write `@NAME` if a failed command's slug is also the name of an entry, and else ""."""
    if hasattr(options, "apps"):  # The slug came from an entry.
        return ""
    entries, _ = await trio.to_thread.run_sync(every_entry)
    if all(entry.name != options.gateway for entry in entries):
        return ""
    return f"{options.gateway!r} was taken for an Arcade slug. For the entry of that name, write @{options.gateway}."
