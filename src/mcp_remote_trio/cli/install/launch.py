"""Runs an entry's own program, with the options and variables that its client would give it."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import attrs
import trio

from ...errors import BridgeError
from ...protocol.messages import JsonObject, as_list, as_text
from ...settings import SECRET_VARIABLES
from ...text import excerpt, regex
from ..options import CLIENT_VARIABLE
from .clients import Inheritance
from .entry import Entry
from .variables import filled_in, with_braces

CHECK_SECONDS = 150
_OUR_VARIABLE = regex(r"ARCADE_|MCP_REMOTE_")
# What the MCP SDKs and Codex pass to any server.
_BASIC_VARIABLE = regex(
    r"HOME(DRIVE|PATH)?|LOGNAME|PATH(EXT)?|SHELL|TERM|USER(NAME|PROFILE)?|LANG|LC_ALL|TZ|TE?MP(DIR)?|"
    r"(LOCAL)?APPDATA|SYSTEM(DRIVE|ROOT)|PROGRAMFILES|PROCESSOR_ARCHITECTURE|COMSPEC"
)


class OnlyTheClientKnows(BridgeError):
    """An entry has a variable that we cannot fill in."""


@attrs.frozen
class Launch:
    program: list[str]
    arguments: list[str]
    environ: dict[str, str]
    folder: Path

    @classmethod
    def of(cls, entry: Entry) -> Self:
        """The folder that we are in stands for the client's workspace."""
        app, workspace = entry.app, Path.cwd()

        def fill(text: str) -> str:
            if not app.fills_in_variables:
                return text
            return filled_in(with_braces(text) if app.takes_bare_variables else text, os.environ, workspace)

        variables = {name: fill(value) for name, value in entry.variables.items()}
        # A reference to a secret that is not set comes to nothing.
        variables = {name: value for name, value in variables.items() if value != f"${{{name}}}"}
        arguments = [fill(word) for word in entry.arguments]
        if app.fills_in_variables:
            _check_all_are_known([*arguments, *variables.values()], variables)
        usual_folder = Path.home() if app.inheritance is Inheritance.BASICS and not app.passed_on_key else workspace
        return cls(
            program=[fill(word) for word in entry.program],
            arguments=arguments[1:] if arguments[:1] == ["serve"] else arguments,
            environ=_inherited(entry) | variables,
            folder=usual_folder / fill(as_text(entry.fields.get("cwd"))),
        )

    async def check(self) -> list[JsonObject]:
        """The lines of its `doctor`."""
        with trio.move_on_after(CHECK_SECONDS):
            done = await self._run("doctor", self.environ, "--json", capture_stdout=True, capture_stderr=True)
            try:
                return as_list(json.loads(done.stdout)["checks"])
            except (ValueError, KeyError, TypeError):
                last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise BridgeError(f"It ended with status {done.returncode}: {excerpt(last_words, 300)}") from None
        raise BridgeError(f"It had not finished after {CHECK_SECONDS} s.")

    async def sign_in(self) -> bool:
        """In this terminal, whose display and browser it needs. Returns whether that worked."""
        done = await self._run("login", _without_ours(os.environ) | self.environ, stdin=None)
        return done.returncode == 0

    async def _run(
        self,
        command: str,
        environ: dict[str, str],
        *more: str,
        stdin: int | None = subprocess.DEVNULL,
        capture_stdout: bool = False,
        capture_stderr: bool = False,
    ) -> subprocess.CompletedProcess[bytes]:
        name, *first_words = self.program
        try:
            return await trio.run_process(
                [shutil.which(name, path=environ.get("PATH")) or name, *first_words, command, *self.arguments, *more],
                env=environ,
                cwd=self.folder,
                stdin=stdin,
                capture_stdout=capture_stdout,
                capture_stderr=capture_stderr,
                check=False,
            )
        except OSError as error:
            missing = error.filename or name
            raise BridgeError(f"Cannot start it: {missing}: {error.strerror}. Run `install` again.") from None


def _check_all_are_known(texts: list[str], variables: Mapping[str, str]) -> None:
    """The bridge fills in a header's variable itself, from those of its entry."""
    for text in texts:
        for variable in CLIENT_VARIABLE.finditer(text):
            if variable[0].strip("${}") not in variables:
                raise OnlyTheClientKnows(f"{excerpt(variable[0])} has no value here.")


def _inherited(entry: Entry) -> dict[str, str]:
    app = entry.app
    if app.inheritance is Inheritance.SHELL:
        hidden = SECRET_VARIABLES if app.hides_secrets else ()
        return {name: value for name, value in os.environ.items() if name not in hidden}
    if app.inheritance is Inheritance.DESKTOP:
        return _without_ours(os.environ)
    passed_on = as_list(entry.fields.get(app.passed_on_key or ""))
    return {name: value for name, value in os.environ.items() if _BASIC_VARIABLE.fullmatch(name) or name in passed_on}


def _without_ours(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if not _OUR_VARIABLE.match(name)}
