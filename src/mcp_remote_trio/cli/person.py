"""Guides the person at the terminal through a sign-in: shows the link, and reads a pasted redirect address.

A pasted address can be very long, and a Unix terminal in canonical mode truncates a line: at 4,096 characters on
Linux, and 1,024 on macOS. So `read_lines` turns that mode off, and does the little editing that a paste needs. A
Windows console takes as long a line as we ask it for.
"""

import contextlib
import getpass
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from ..auth.sign_in.person import SubmitPaste, has_display
from ..auth.tokens.records import Invitation
from ..common.shell import command_line
from ..settings import Settings
from ..transports.descriptors import Descriptor
from .terminal import tell

if sys.platform != "win32":
    import termios

# No browser allows a longer URL. Anything past this is dropped.
_LONGEST_LINE = 2 * 2**20
_NEWLINE = ord("\n")
_CTRL_D = 0x04
_CTRL_U = 0x15
_BACKSPACES = (0x08, 0x7F)
_RUB_OUT = b"\b \b"
# Indexes into the list that `tcgetattr` returns.
_LOCAL_MODES = 3
_CONTROL_CHARACTERS = 6

# What a terminal in bracketed paste mode puts around a paste.
_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_DEFAULT_SSH_PORT = "22"


async def read_lines(take: Callable[[bytes], Awaitable[None]]) -> None:
    """Pass each line of stdin to `take`, until the end of input. The last line needs no newline."""
    editor = _LineEditor()
    with Descriptor(0) as stdin, _without_line_editing() as must_echo:
        while not editor.has_ended and (data := await stdin.read()):
            lines, echo = editor.feed(data)
            if must_echo:
                with contextlib.suppress(OSError):  # The terminal may be open for reading only.
                    await stdin.write(echo)
            for line in lines:
                await take(line)
        await take(bytes(editor.line))


class _LineEditor:
    """A minimal line editor for a terminal whose own editing is off. It knows Enter, Backspace, Ctrl-U and Ctrl-D."""

    def __init__(self) -> None:
        self.line = bytearray()
        self.has_ended = False

    def feed(self, keys: bytes) -> tuple[list[bytes], bytes]:
        """Process typed bytes. Return the lines that they complete, and the bytes to echo."""
        lines = []
        echo = bytearray()
        for key in keys:
            if key == _NEWLINE:
                lines.append(bytes(self.line))
                self.line.clear()
                echo.append(key)
            elif key == _CTRL_D:
                self.has_ended = not self.line
            elif key == _CTRL_U:
                echo += self._erase(len(self.line))
            elif key in _BACKSPACES:
                echo += self._erase(min(1, len(self.line)))
            elif len(self.line) < _LONGEST_LINE:
                self.line.append(key)
                # A control character is echoed as "^", or an arrow key's escape would move the cursor.
                echo.append(key if key >= ord(" ") else ord("^"))
        return lines, bytes(echo)

    def _erase(self, count: int) -> bytes:
        del self.line[len(self.line) - count :]
        return _RUB_OUT * count


@contextlib.contextmanager
def _without_line_editing() -> Iterator[bool]:
    """Turn off a Unix terminal's line editing and echo, and restore them on exit. Ctrl-C still works.

    Yield True if stdin is such a terminal, in which case the caller must do the echoing.
    """
    if sys.platform == "win32" or not os.isatty(0):
        yield False
    else:
        before = termios.tcgetattr(0)
        modes = termios.tcgetattr(0)
        modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
        modes[_CONTROL_CHARACTERS][termios.VMIN] = 1
        modes[_CONTROL_CHARACTERS][termios.VTIME] = 0
        _set_modes(modes)
        try:
            yield True
        finally:
            _set_modes(before)


def _set_modes(modes: list[Any]) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(termios.error):  # The terminal has hung up.
            termios.tcsetattr(0, termios.TCSANOW, modes)


class TerminalPerson:
    """The `Person` for terminal commands. It writes to stderr, and reads pasted addresses from stdin."""

    is_at_terminal = True

    def __init__(self, settings: Settings, reads_stdin: bool = True) -> None:
        self._reads_stdin = reads_stdin
        self.has_browser = not settings.env.no_browser and has_display()
        self._gateway = settings.gateway
        self._invited = trio.Event()

    def invite(self, invitation: Invitation) -> None:
        """Print the sign-in link, and either the device code or how to finish from another computer's browser."""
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
        """Once a link that ends in a redirect has been shown, submit each line of stdin as the redirect's address."""
        await self._invited.wait()
        if self._reads_stdin:
            await read_lines(lambda line: _submit_line(line.strip(), submit))


async def _submit_line(line: bytes, submit: SubmitPaste) -> None:
    """Strip paste markers and quotes from a line and submit it. If the address is refused, ask for another."""
    if not line:
        return
    paste = line.decode("utf-8-sig", errors="replace")
    paste = paste.replace(_PASTE_START, "").replace(_PASTE_END, "")
    address = paste.strip("\"'<> \t")
    problem = await submit(address)
    if problem:
        tell(f"{problem} Paste again:")


def ssh_command(port: int) -> str:
    """Return the `ssh -L` command that forwards `port` on the browser's computer to the same port here."""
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
    """Return the host and port of this SSH session's server, or else this machine's name and the default port."""
    match os.environ.get("SSH_CONNECTION", "").split():
        case [_client_host, _client_port, host, port, *_]:
            return host, port
        case _:
            return socket.gethostname(), _DEFAULT_SSH_PORT
