"""Reads a client's config, JSON or TOML, and changes one entry in it. The I/O blocks, so use a thread.

Everything else in the file stays as it was, comments included. If an edit cannot keep to that, the file is left alone
and UnusableConfig is raised.
"""

import codecs
import contextlib
import os
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import attrs

from ...common.system import retry_on_sharing_violation, write_atomically
from ...errors import BridgeError, ConfigError
from ...protocol.messages import Json, as_object
from . import jsonc
from .clients import CLIENT_APPS, ClientApp
from .entry import Entry


class UnusableConfig(BridgeError):
    """A config could not be read or safely edited, and has not been changed."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} was left as it is: {cause}.")


@attrs.frozen
class ConfigFile:
    """An immutable snapshot of one config file. It is empty until `read` returns a copy with the file's content."""

    app: ClientApp
    path: Path
    is_in_project: bool
    # None if there is no file yet.
    content: bytes | None = None
    entries: dict[str, Entry] = attrs.field(factory=dict)

    def read(self) -> Self:
        """Return a copy with the file's current content and entries. A missing file has no entries."""
        with _as_unusable_config(self.path):
            content = retry_on_sharing_violation(self.path.read_bytes) if self.path.is_file() else None
            text, key = (content or b"").decode("utf-8-sig"), self.app.servers_key_in(self.path)
            document = tomllib.loads(text) if self.app.is_toml else jsonc.parse(text)
            servers = document.get(key) or {} if isinstance(document, dict) else None
            if not isinstance(servers, dict):
                raise ValueError(f"it does not hold an object with {key!r} in it")
        entries = {name: self.new_entry(name, as_object(fields)) for name, fields in servers.items() if fields}
        return attrs.evolve(self, content=content, entries=entries)

    def new_entry(self, name: str, fields: Json = None) -> Entry:
        """Return an `Entry` that belongs to this file. Nothing is written."""
        return Entry(self.app, name, fields or {}, self.path, self.is_in_project)

    def text_with(self, name: str, fields: Json) -> str:
        """Return the file's text with those fields for that entry, or without the entry if they are None."""
        text = (self.content or b"").decode("utf-8-sig")
        earlier = self.entries[name].fields if name in self.entries else None
        with _as_unusable_config(self.path):
            return self._changed(text, [self.app.servers_key_in(self.path), name], earlier, fields)

    def _changed(self, text: str, path: list[str], before: Json, after: Json) -> str:
        """Return the text with the value at `path` changed from `before` to `after`. None means absent.

        Only the values that differ are edited, so that the comments inside an entry stay.
        """
        if before == after:
            return text
        if isinstance(before, dict) and isinstance(after, dict):
            for key in after | before:
                # A null that is to go must differ from the None that stands for its absence.
                earlier = before.get(key) if key in after else before[key] or ""
                text = self._changed(text, [*path, key], earlier, after.get(key))
            return text
        if self.app.is_toml:
            from . import toml_text  # It takes long to import tomlkit, and most commands only read.

            return toml_text.remove_value(text, path) if after is None else toml_text.set_value(text, path, after)
        return jsonc.remove_value(text, path) if after is None else jsonc.set_value(text, path, after)

    def write(self, name: str, fields: Json) -> str:
        """Set an entry, or remove it if `fields` is None, and replace the file atomically.

        Return a sentence that names the backup, or "" if none was made. Raise UnusableConfig if the file has changed
        since it was read.
        """
        text = self.text_with(name, fields).encode()
        with _as_unusable_config(self.path):
            if self.read().content != self.content:
                raise ValueError("another program has just changed it, so try again")
            if self.content is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self.path, text, 0o644 if self.is_in_project else 0o600)
                return ""
            # The random part keeps apart two backups that are made in one second.
            backup = f"{self.path.name}.backup-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
            if not self.is_in_project:  # In a project, a backup would get committed.
                write_atomically(self.path.with_name(backup), self.content)
            mark = codecs.BOM_UTF8 if self.content.startswith(codecs.BOM_UTF8) else b""
            write_atomically(self.path, mark + text, self.path.stat().st_mode & 0o777)
        return "" if self.is_in_project else f" The earlier file is {backup}."


def config_files(app: ClientApp, chosen: Path | None, is_in_project: bool) -> list[ConfigFile]:
    """Return the files, not yet read, that `install` and `uninstall` work on."""
    paths = [chosen] if chosen else _project_files(app) if is_in_project else app.config_files()
    if not paths and app.project_files:
        raise ConfigError(f"Here, that is {app.title}'s personal config. Run this in the project's folder.")
    if not paths:
        raise ConfigError(f"{app.title} has no config for a project. Leave --project out.")
    return [ConfigFile(app, path, is_in_project) for path in paths]


def _project_files(app: ClientApp) -> list[Path]:
    """Return the client's project configs that exist in the current folder, or else the one to create.

    The personal config is left out. In the home folder, `.cursor/mcp.json` would otherwise count as both.
    """
    personal = [path.resolve() for path in app.config_files()]
    files = [file for name in app.project_files if (file := Path.cwd() / name).resolve() not in personal]
    return [file for file in files if file.exists()] or files[:1]


def every_entry() -> tuple[list[Entry], list[UnusableConfig]]:
    """Return this bridge's entries, personal and in the current folder, and the configs that could not be read."""
    entries: list[Entry] = []
    failures = []
    for app in CLIENT_APPS.values():
        for is_in_project, paths in ((False, app.config_files()), (True, _project_files(app))):
            for path in paths:
                try:
                    entries += ConfigFile(app, path, is_in_project).read().entries.values()
                except UnusableConfig as failure:
                    failures.append(failure)
    return [entry for entry in entries if entry.is_ours], failures


@contextlib.contextmanager
def _as_unusable_config(path: Path) -> Iterator[None]:
    """Convert an encoding, I/O or parsing error into UnusableConfig."""
    try:
        yield
    except UnicodeError:
        raise UnusableConfig(path, "it is not saved as UTF-8") from None
    except OSError as error:
        raise UnusableConfig(path, str(error.strerror)) from None
    except (ValueError, RecursionError) as error:
        raise UnusableConfig(path, str(error)) from None
