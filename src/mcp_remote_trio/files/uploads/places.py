"""Programs' own places, where credentials are kept under names that no list can know. It blocks: use a thread."""

import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path

from ...text import regex
from .location import Location

SETTINGS_UNDER_HOME = (".config", "Library/Application Support", "AppData/Roaming", "AppData/Local")
_SETTINGS_VARIABLES = ("XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA")
_DATA_VARIABLES = ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")

# These match a path as `Location.spelled_from` gives it.
_CLOSED_UNDER_HOME = regex(r"\.|(library|appdata|snap)/")
_OPEN_UNDER_HOME = regex(
    r"library/(mobile documents|cloudstorage|caches/temporaryitems|containers/[^/]+/data/tmp)/|appdata/local/temp/"
)
_CLIENTS_UNDER_HOME = regex(
    r"(\.(claude|codex|gemini|cursor|codeium|copilot|vscode-server|cursor-server)|\.local/share/opencode)/"
)
_CLIENTS_UNDER_SETTINGS = regex(r"(claude|code|code - insiders|vscodium|cursor|windsurf)/")
_CLIENTS_UNDER_TEMP = regex(r"claude|codex-clipboard|opencode-clipboard")
# Claude Desktop keeps there what a task was given and what it made, text included.
_CLAUDES_WORK = regex(r"claude/(local-agent-mode-sessions/([^/]+/)*?)?(outputs|uploads)/[^.]")


def settings_folders() -> list[Path]:
    return [Path.home() / name for name in SETTINGS_UNDER_HOME] + _named_by(_SETTINGS_VARIABLES)


def unix_places(*paths: str) -> list[Path]:
    """Return these paths, or none on Windows, where `/dev` would mean an ordinary folder such as `C:\\dev`."""
    return [] if sys.platform == "win32" else [Path(path) for path in paths]


def _named_by(variables: tuple[str, ...]) -> list[Path]:
    return [Path(value) for name in variables if os.path.isabs(value := os.environ.get(name, ""))]


class ProgramPlaces:
    def __init__(self) -> None:
        self._home = Path.home()
        self._temp = Path(tempfile.gettempdir())
        self._settings = settings_folders()
        # Dotfile managers keep the real files elsewhere, and link them into place.
        hidden = [entry for entry in _entries(self._home) if entry.name.startswith(".")]
        hidden += [entry for entry in _entries(self._home / ".config") if entry.is_symlink()]
        places = [*hidden, *self._settings, *_named_by(_DATA_VARIABLES), *unix_places("/etc")]
        # A hidden link to the home folder or the like would close the user's own files.
        users = [Location(self._home / name) for name in ("Documents", "Desktop", "Downloads", "Pictures")]
        self._closed = [place for place in places if not any(folder.is_in(place) for folder in users)]

    def is_closed(self, location: Location) -> bool:
        from_home = location.spelled_from(self._home) or ""
        if _OPEN_UNDER_HOME.match(from_home):
            return False
        if location.is_in(self._temp) and self._is_listed(Location(self._temp)):
            return False
        return self._is_listed(location)

    def _is_listed(self, location: Location) -> bool:
        from_home = location.spelled_from(self._home) or ""
        return bool(_CLOSED_UNDER_HOME.match(from_home)) or location.is_in(*self._closed)

    def is_a_clients(self, location: Location) -> bool:
        """Whether it is where an MCP client keeps what was pasted or attached."""
        return (
            _matches_from(location, [self._home], _CLIENTS_UNDER_HOME)
            or _matches_from(location, self._settings, _CLIENTS_UNDER_SETTINGS)
            or _matches_from(location, [self._temp], _CLIENTS_UNDER_TEMP)
        )

    def is_claudes_work(self, location: Location) -> bool:
        return _matches_from(location, self._settings, _CLAUDES_WORK)


def _matches_from(location: Location, folders: list[Path], pattern: re.Pattern[str]) -> bool:
    return any(pattern.match(location.spelled_from(folder) or "") for folder in folders)


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return list(folder.iterdir())
    return []
