"""The bridges that take part. Peers are installed on first use, outside the project's dependencies."""

import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

from mcp_remote_trio import NAME, __version__

TOOLS = Path(__file__).parent.parent / ".tools/benchmark"
URL = "{url}"
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}


@dataclasses.dataclass(frozen=True)
class Entrant:
    name: str
    version: str
    installer: str | None
    arguments: tuple[str, ...]
    extras: str = ""
    # The tool through which it has every other called, if it hides them.
    dispatcher: str | None = None

    @property
    def folder(self):
        return TOOLS / f"{self.name}-{self.version}"

    @property
    def executable(self):
        if self.installer is None:
            return Path(sys.executable).with_name(self.name) if self.name == NAME else Path(sys.executable)
        return self.folder / ("node_modules/.bin" if self.installer == "npm" else "bin") / self.name

    def command(self, url):
        return [str(self.executable), *(url if argument == URL else argument for argument in self.arguments)]

    def install(self):
        """Returns why it has to be skipped, if it does."""
        if self.installer and not shutil.which(self.installer):
            return f"{self.installer} is not installed"
        if self.executable.exists():
            return None
        if self.installer == "npm":
            package = f"{self.name}@{self.version}"
            steps = [
                ["npm", "install", "--no-audit", "--no-fund", "--no-update-notifier", "--prefix", self.folder, package]
            ]
        else:
            package = f"{self.name}{self.extras}=={self.version}"
            steps = [
                ["uv", "venv", "--clear", "--python", sys.executable, self.folder],
                ["uv", "pip", "install", "--compile-bytecode", "--python", self.folder, package],
            ]
        failed = any(subprocess.run(step, capture_output=True).returncode for step in steps)
        return f"{self.installer} could not install {package}" if failed else None


OURS = Entrant(NAME, __version__, None, (URL,))
FLOOR = Entrant("floor", "1", None, (str(Path(__file__).with_name("floor.py")), URL))
PEERS = (
    Entrant("mcp-remote", "0.18.3", "npm", (URL, "--transport", "http-only", "--silent")),
    Entrant("supergateway", "4.0.0", "npm", ("--streamableHttp", URL, "--logLevel", "none")),
    Entrant("mcp-proxy", "0.13.0", "uv", (URL, "--transport", "streamablehttp", "--log-level", "ERROR")),
    Entrant("fastmcp-remote", "4.1.4", "uv", (URL, "--auth", "none", "--silent")),
    Entrant("mcp-stdio", "0.45.2", "uv", (URL, "--max-message-size", str(2**28))),
    # Without a header it would start a sign-in.
    Entrant(
        "mcp-compressor",
        "0.38.2",
        "uv",
        ("-c", "max", "--", URL, "-H", "Authorization=Bearer dummy"),
        dispatcher="server_invoke_tool",
    ),
)
# It is no bridge: the reader is timed beside it.
MARKITDOWN = Entrant("markitdown", "0.1.10", "uv", (URL,), extras="[pdf,xlsx]")
