"""Finds the workspace: the client's roots, or else the folder that the bridge was started in.

Relative paths and a relative download folder are resolved against the workspace.
"""

import contextlib
import logging
import math
import os
import re
from pathlib import Path

import attrs
import trio

from ..common.text import regex
from ..errors import METHOD_NOT_FOUND, BridgeError, FileError
from ..protocol.messages import LIST_ROOTS, Caller, Request, as_list, as_object, as_text
from ..protocol.versions import stateless_version
from .paths import path_of_uri

log = logging.getLogger(__name__)

ROOTS_SECONDS = 10
# The shorter timeout for a client that did not answer the last `roots/list`. It may never answer one, and must not
# delay every call by `ROOTS_SECONDS`.
_SILENT_CLIENT_SECONDS = 1
# Folders that are no workspace. Desktop apps start a server in the root folder, or where they are installed.
_SYSTEM_FOLDER = regex(
    r"/(usr|usr/local|opt|var|srv|mnt|media|volumes|private)"
    r"|/(bin|sbin|lib|lib64|boot|etc|private/etc|proc|sys|dev|snap|system|library|applications)(/.*)?"
    r"|/usr/(local/)?(bin|sbin|lib|libexec|share)(/.*)?"
    r"|[a-z]:/(windows|program files[^/]*|programdata)(/.*)?"
    r"|.*/appdata/local/(programs|anthropicclaude)(/.*)?",
    re.I,
)


@attrs.frozen
class Workspace:
    """The folders that the user is working in. There may be none."""

    folders: tuple[Path, ...] = ()
    # True if the folders are the client's roots. Uploads then keep to those folders.
    is_from_roots: bool = False

    def download_folder(self, setting: Path) -> Path:
        """Resolve the download folder's setting against the first folder, or against home if there is none."""
        if setting.is_absolute():
            return setting
        base = self.folders[0] if self.folders else Path.home()
        return Path(os.path.normpath(base / setting))


def started_in() -> Workspace:
    """Return the current folder as a workspace. The workspace is empty for home, its parents and system folders."""
    try:
        folder = Path.cwd()
    except OSError:  # It has been deleted.
        return Workspace()
    is_home_or_above = Path(os.path.realpath(Path.home())).is_relative_to(folder) or folder == folder.parent
    if is_home_or_above or _SYSTEM_FOLDER.fullmatch(folder.as_posix()):
        return Workspace()
    return Workspace((folder,))


class WorkspaceFinder:
    """Asks the client for its roots, and falls back on the last known workspace if the client does not answer."""

    def __init__(self) -> None:
        self._started_in = started_in()
        # The workspace that was last found, for work that belongs to no request of the client's.
        self.latest = self._started_in
        self._is_client_silent = False

    async def find(self, request: Request, caller: Caller) -> Workspace:
        """Return the workspace for this request.

        The roots are not cached: asking is quick, and not every client says when its roots change.
        """
        if "roots" not in request.client_capabilities:
            return self._started_in
        seconds = _SILENT_CLIENT_SECONDS if self._is_client_silent else ROOTS_SECONDS
        # A stateless client gets no timeout: its answer is a new request, which must find this call still waiting.
        with trio.move_on_after(math.inf if stateless_version(request) else seconds):
            self.latest, self._is_client_silent = await self._ask(caller), False
            return self.latest
        log.warning("The client did not list its roots in %s s.", seconds)
        self._is_client_silent = True
        self.latest = self._best_guess
        return self.latest

    @property
    def _best_guess(self) -> Workspace:
        """The workspace to use when a client has roots but fails to list them: the last one, treated as roots."""
        return attrs.evolve(self.latest, is_from_roots=True)

    async def _ask(self, caller: Caller) -> Workspace:
        try:
            answer = await caller.ask(Request(LIST_ROOTS))
        except BridgeError as error:
            log.warning("The client did not list its roots: %s", error)
            return self._started_in if error.code == METHOD_NOT_FOUND else self._best_guess
        return self._of_roots(as_list(as_object(answer).get("roots")))

    def _of_roots(self, roots: list[object]) -> Workspace:
        if not roots:
            return self._started_in
        folders = []
        for root in roots:
            uri = as_text(as_object(root).get("uri"))
            with contextlib.suppress(FileError):  # The root is on another machine.
                # The specification asks for a URI, but a plain path is as clear.
                folders.append(path_of_uri(uri) or Path(uri.replace("\0", "")))
        return Workspace(tuple(folder for folder in folders if folder.is_absolute()), is_from_roots=True)
