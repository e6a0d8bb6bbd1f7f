"""How a sign-in reaches the user: the `Person` interface, and opening the browser.

`PersonBehindClient` implements the interface for the user of an MCP client, and `cli.person` does so for a terminal.
"""

import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import trio

from ...settings import SECRET_VARIABLES, Settings
from ..tokens.records import Invitation

log = logging.getLogger(__name__)

# Takes a pasted address, and returns what was wrong with it, if anything.
SubmitPaste = Callable[[str], Awaitable[str | None]]

_HELPER = "import sys, webbrowser; webbrowser.open(sys.argv[1])"
# A browser has no use for our secrets. Without TERM, `webbrowser` does not fall back to a text
# browser that nobody would see.
_WITHHELD_VARIABLES = {"TERM", *SECRET_VARIABLES}
_OWN_SESSION: dict[str, Any] = {} if sys.platform == "win32" else {"start_new_session": True}


def has_display() -> bool:
    """Return True if a browser that we open would probably be seen by the user."""
    if any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        return True
    always_has_desktop = sys.platform in ("darwin", "win32")
    is_over_ssh = bool(os.environ.get("SSH_CONNECTION"))
    return always_has_desktop and not is_over_ssh


async def open_browser(link: str) -> None:
    """Open the link in the user's browser, ignoring any failure.

    A helper process does it, because `webbrowser` may block, and its children would share our stdio. The helper has its
    own session, so a client that kills our process group spares the browser.
    """
    environ = {name: value for name, value in os.environ.items() if name not in _WITHHELD_VARIABLES}
    with contextlib.suppress(OSError):
        await trio.run_process(
            [sys.executable, "-I", "-c", _HELPER, link],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environ,
            check=False,
            **_OWN_SESSION,
        )


class Person(Protocol):
    """The user who signs in."""

    has_browser: bool
    # At a terminal, a request waits for as long as the sign-in takes. An MCP client would give up.
    is_at_terminal: bool

    def invite(self, invitation: Invitation) -> None:
        """Show the person where to sign in."""

    async def take_pastes(self, submit: SubmitPaste) -> None:
        """Pass each address that the person pastes to `submit`. Return at once if they have no way to paste."""


class PersonBehindClient:
    """The user of an MCP client, whom we can reach only by the browser and the log."""

    is_at_terminal = False

    def __init__(self, settings: Settings) -> None:
        self.has_browser = not settings.env.no_browser and has_display()
        self._gateway = settings.gateway

    def invite(self, invitation: Invitation) -> None:
        log.info("To sign in to %s, open %s", self._gateway, invitation)

    async def take_pastes(self, submit: SubmitPaste) -> None:
        """Do nothing: stdin belongs to the MCP client, so the user cannot paste into it."""
