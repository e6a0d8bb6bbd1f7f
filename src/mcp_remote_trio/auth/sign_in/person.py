"""The person who signs in, as a sign-in sees them.

Opening the user's browser.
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

_HELPER = "import sys, webbrowser; webbrowser.open(sys.argv[1])"
# A browser has no use for our secrets. Without TERM, `webbrowser` does not fall back to a text
# browser that nobody would see.
_WITHHELD_VARIABLES = {"TERM", *SECRET_VARIABLES}
_OWN_SESSION: dict[str, Any] = {} if sys.platform == "win32" else {"start_new_session": True}


def has_display() -> bool:
    if any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")):
        return True
    always_has_desktop = sys.platform in ("darwin", "win32")
    is_over_ssh = bool(os.environ.get("SSH_CONNECTION"))
    return always_has_desktop and not is_over_ssh


async def open_browser(link: str) -> None:
    """In a helper process, because `webbrowser` may block, and its children would share our stdio.

    The helper has its own session, so a client that kills our process group spares the browser.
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


log = logging.getLogger(__name__)

# Takes a pasted address, and returns what was wrong with it, if anything.
SubmitPaste = Callable[[str], Awaitable[str | None]]


class Person(Protocol):
    has_browser: bool
    # At a terminal, a request waits for as long as the sign-in takes. An MCP client would give up.
    is_at_terminal: bool

    def invite(self, invitation: Invitation) -> None: ...

    async def take_pastes(self, submit: SubmitPaste) -> None: ...


class PersonBehindClient:
    """The user of an MCP client, whom we can reach only by the browser and the log."""

    is_at_terminal = False

    def __init__(self, settings: Settings) -> None:
        self.has_browser = not settings.env.no_browser and has_display()
        self._gateway = settings.gateway

    def invite(self, invitation: Invitation) -> None:
        log.info("To sign in to %s, open %s", self._gateway, invitation)

    async def take_pastes(self, submit: SubmitPaste) -> None:
        """Stdin belongs to the MCP client, so there are none."""
