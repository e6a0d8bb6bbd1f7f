"""The person at the terminal, during a sign-in."""

import getpass
import os
import socket

import trio

from ..auth.browser import has_display
from ..auth.person import SubmitPaste
from ..auth.records import Invitation
from ..settings import Settings
from ..shell import command_line
from .terminal import tell
from .typed_lines import read_lines

# What a terminal in bracketed paste mode puts around a paste.
_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_DEFAULT_SSH_PORT = "22"


class TerminalPerson:
    is_at_terminal = True

    def __init__(self, settings: Settings, reads_stdin: bool = True) -> None:
        self._reads_stdin = reads_stdin
        self.has_browser = not settings.env.no_browser and has_display()
        self._gateway = settings.gateway
        self._invited = trio.Event()

    def invite(self, invitation: Invitation) -> None:
        if self.has_browser:
            tell(f"Signing in to {self._gateway} in your browser. If no tab has opened, use this link:")
        else:
            tell(f"To sign in to {self._gateway}, open this link in any browser:")
        tell(f"\n{invitation.link}\n")
        if invitation.user_code:
            tell(f"The code is {invitation.user_code}. Waiting for you to approve...")
            return
        if not self.has_browser:
            tell("If that browser is on another computer, it ends on a page that cannot load. Either:")
            tell("  - copy that page's address, and paste it here; or")
            tell(f"  - run this there first: {ssh_command(invitation.callback_port or 0)}\n")
        tell("Waiting for the browser, or for a pasted address...")
        self._invited.set()

    async def take_pastes(self, submit: SubmitPaste) -> None:
        await self._invited.wait()
        if self._reads_stdin:
            await read_lines(lambda line: _submit_line(line.strip(), submit))


async def _submit_line(line: bytes, submit: SubmitPaste) -> None:
    if not line:
        return
    paste = line.decode("utf-8-sig", errors="replace")
    paste = paste.replace(_PASTE_START, "").replace(_PASTE_END, "")
    address = paste.strip("\"'<> \t")
    problem = await submit(address)
    if problem:
        tell(f"{problem} Paste again:")


def ssh_command(port: int) -> str:
    """What to run on the browser's computer, so that its `port` leads to ours."""
    host, ssh_port = _own_ssh_address()
    try:
        destination = f"{getpass.getuser()}@{host}"
    except (ImportError, KeyError, OSError):  # Windows without USERNAME, or a container's user with no name.
        destination = host
    command = ["ssh", "-L", f"{port}:127.0.0.1:{port}", "-N"]
    if ssh_port != _DEFAULT_SSH_PORT:
        command += ["-p", ssh_port]
    command.append(destination)
    return command_line(command)


def _own_ssh_address() -> tuple[str, str]:
    """The host and port by which the user reached us, or else a guess."""
    match os.environ.get("SSH_CONNECTION", "").split():
        case [_client_host, _client_port, host, port, *_]:
            return host, port
        case _:
            return socket.gethostname(), _DEFAULT_SSH_PORT
