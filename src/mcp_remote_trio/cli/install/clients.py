"""The table of MCP clients that `install` knows: where each keeps its servers, and what an entry there needs.

docs/clients.md shows this table to users, with the source of each row.
"""

import enum
import os
import sys
from collections.abc import Callable
from pathlib import Path

import attrs

from ...common.variables import fill_in_known, with_braces
from ...protocol.clients import KNOWN_CLIENTS, UNKNOWN_CLIENT
from ...protocol.messages import JsonObject
from ...settings import SECRET_VARIABLES

_COPILOT_CONFIG = "mcp-config.json"


def _folder_from(variable: str, default: Path) -> Path:
    """Return the folder that an environment variable names, or the default if the variable is not set."""
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser() if chosen else default


def _app_settings(on_macos: str = "Library/Application Support") -> Path:
    """Return the folder in which this operating system keeps applications' settings."""
    if sys.platform == "win32":
        return _folder_from("APPDATA", Path.home() / "AppData/Roaming")
    if sys.platform == "darwin":
        return Path.home() / on_macos
    return _folder_from("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    # The Microsoft Store build reads its own copy of the roaming folder.
    packages = _folder_from("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    store_copies = packages.glob("Claude_*/LocalCache/Roaming/Claude")
    folder = next(store_copies, _app_settings() / "Claude")
    return folder / "claude_desktop_config.json"


def _claude_code() -> Path:
    return _folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def _cursor() -> Path:
    return Path.home() / ".cursor/mcp.json"


def _vscode() -> list[Path]:
    """Return the files of the editions that are installed, and the file that VS Code shares with Copilot CLI."""
    editions = [_app_settings() / name for name in ("Code", "Code - Insiders")]
    files = [edition / "User/mcp.json" for edition in editions if edition.is_dir()]
    shared = _folder_from("COPILOT_HOME", Path.home() / ".copilot") / _COPILOT_CONFIG
    return [*files, shared] if shared.exists() else files or [editions[0] / "User/mcp.json"]


def _windsurf() -> Path:
    """Return the config of Devin Desktop, which is Windsurf's newer name, or else that of an older Windsurf."""
    devin = _app_settings(on_macos=".config") / "devin/mcp_config.json"
    windsurf = Path.home() / ".codeium/windsurf/mcp_config.json"
    if devin.exists():
        return devin
    is_devin_installed = devin.parent.is_dir()
    if is_devin_installed and not windsurf.exists():
        return devin
    return windsurf


def _codex() -> Path:
    return _folder_from("CODEX_HOME", Path.home() / ".codex") / "config.toml"


def _gemini() -> Path:
    return _folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json"


def _opencode() -> list[Path]:
    """Return the configs that opencode merges, highest priority first. The folder is the same on every system."""
    folder = _folder_from("XDG_CONFIG_HOME", Path.home() / ".config") / "opencode"
    files = [folder / name for name in ("opencode.jsonc", "opencode.json", "config.json")]
    return [file for file in files if file.exists()] or [folder / "opencode.json"]


def _one_file(config_file: Callable[[], Path]) -> Callable[[], list[Path]]:
    return lambda: [config_file()]


class Inheritance(enum.Enum):
    """Which of a terminal's environment variables reach a server that the client starts."""

    # The client runs in a terminal, and passes its variables on.
    SHELL = enum.auto()
    # The client is started from the desktop, so it lacks any variable that was set only in a terminal.
    DESKTOP = enum.auto()
    # The client passes on only basic variables, such as HOME and PATH.
    BASICS = enum.auto()


@attrs.frozen(eq=False)
class ClientApp:
    """One MCP client: where its configs are, the shape of an entry in them, and how it starts a server."""

    name: str
    title: str
    # Returns the user's personal configs. It is a function, since they depend on the environment and the disk.
    config_files: Callable[[], list[Path]]
    # The configs that the client reads in a project's folder. The first is the one to create.
    project_files: tuple[str, ...]
    inheritance: Inheritance
    # Its `clientInfo.name`, if `protocol/clients.py` has its limits.
    info_name: str = ""
    is_toml: bool = False
    # The top-level key under which the config lists its servers by name.
    servers_key: str = "mcpServers"
    variables_key: str = "env"
    # Whether `command` holds the arguments too.
    has_command_list: bool = False
    # Whether the client expands references such as `${NAME}` in an entry.
    fills_in_variables: bool = True
    # Whether it also expands `$NAME`.
    takes_bare_variables: bool = False
    # What an entry needs besides its command.
    entry_defaults: JsonObject = attrs.field(factory=dict)
    variable_defaults: dict[str, str] = attrs.field(factory=dict)
    # The entry's key for the startup timeout: how long the client waits for a server's tools.
    start_seconds_key: str | None = None
    # The entry's key that lists more environment variables for the client to pass on.
    passed_on_key: str | None = None
    # Whether the client withholds a variable that is named like a secret, unless the entry refers to it.
    hides_secrets: bool = False

    @property
    def max_tools(self) -> int | None:
        return KNOWN_CLIENTS.get(self.info_name, UNKNOWN_CLIENT).max_tools

    def fill_in(self, text: str) -> str:
        """Replace the variables in a config's text that have a value here. The current folder is the workspace."""
        return fill_in_known(with_braces(text) if self.takes_bare_variables else text, os.environ, Path.cwd())

    def servers_key_in(self, file: Path) -> str:
        """Return the top-level key under which that file lists its servers.

        VS Code uses "servers" in its own files, but "mcpServers" in the two that it shares with other clients.
        """
        is_shared_format = self.name == "vscode" and file.name in (_COPILOT_CONFIG, ".mcp.json")
        return "mcpServers" if is_shared_format else self.servers_key


_STDIO = {"type": "stdio"}
_CODEX_DEFAULTS = {
    # Codex lists a server's tools only once, so a first sign-in must finish within the startup timeout.
    "startup_timeout_sec": 300,
    "tool_timeout_sec": 300,
    "env_vars": [
        *SECRET_VARIABLES,
        "ARCADE_USER_ID",
        *("BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
        *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "all_proxy", "no_proxy"),
    ],
}

_APPS = (
    ClientApp(
        "claude-desktop",
        "Claude Desktop",
        _one_file(_claude_desktop),
        (),
        Inheritance.BASICS,
        info_name="claude-ai",
        fills_in_variables=False,
        # Claude Desktop refuses a result of over 1 MiB.
        variable_defaults={"MCP_REMOTE_MAX_RESULT_BYTES": "1000000"},
    ),
    ClientApp(
        "claude-code",
        "Claude Code",
        _one_file(_claude_code),
        (".mcp.json",),
        Inheritance.SHELL,
        info_name="claude-code",
        entry_defaults=_STDIO,
    ),
    ClientApp(
        "cursor", "Cursor", _one_file(_cursor), (".cursor/mcp.json",), Inheritance.DESKTOP, entry_defaults=_STDIO
    ),
    ClientApp(
        "vscode",
        "VS Code",
        _vscode,
        (".vscode/mcp.json",),
        Inheritance.DESKTOP,
        servers_key="servers",
        entry_defaults=_STDIO,
    ),
    ClientApp(
        "windsurf",
        "Windsurf",
        _one_file(_windsurf),
        (".devin/mcp_config.json",),
        Inheritance.DESKTOP,
        info_name="Windsurf",
    ),
    ClientApp(
        "codex",
        "Codex",
        _one_file(_codex),
        (".codex/config.toml",),
        Inheritance.BASICS,
        info_name="codex-mcp-client",
        is_toml=True,
        servers_key="mcp_servers",
        fills_in_variables=False,
        entry_defaults=_CODEX_DEFAULTS,
        start_seconds_key="startup_timeout_sec",
        passed_on_key="env_vars",
    ),
    ClientApp(
        "gemini",
        "Gemini CLI",
        _one_file(_gemini),
        (".gemini/settings.json",),
        Inheritance.SHELL,
        info_name="gemini-cli-mcp-client",
        takes_bare_variables=True,
        hides_secrets=True,
    ),
    ClientApp(
        "opencode",
        "opencode",
        _opencode,
        ("opencode.json", "opencode.jsonc"),
        Inheritance.SHELL,
        info_name="opencode",
        servers_key="mcp",
        variables_key="environment",
        has_command_list=True,
        entry_defaults={"type": "local"},
    ),
)
CLIENT_APPS = {app.name: app for app in _APPS}
