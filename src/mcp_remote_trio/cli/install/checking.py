"""Checks that an entry works, by running its program's `doctor` command as the entry's client would start it.

A project's config may come from a stranger. So `doctor` runs a project's entry unasked only if the entry can start
nothing but the bridge on the PATH, and can send none of the user's files or secrets.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import attrs
import trio

from ... import NAME
from ...common.text import excerpt, regex
from ...common.variables import VARIABLE, variables_anywhere_in
from ...errors import BridgeError
from ...protocol.messages import JsonObject, as_list, as_text
from ...settings import SECRET_VARIABLES
from ..checks import check_line, is_healthy, show_check, with_tool_limits
from ..options import option_of
from ..terminal import BOLD, show, show_json, show_styled, styled, without_query
from .clients import Inheritance
from .config_file import every_entry
from .entry import Entry

CHECK_SECONDS = 150
_OUR_VARIABLE = regex(r"ARCADE_|MCP_REMOTE_")
# What the MCP SDKs and Codex pass to any server.
_BASIC_VARIABLE = regex(
    r"HOME(DRIVE|PATH)?|LOGNAME|PATH(EXT)?|SHELL|TERM|USER(NAME|PROFILE)?|LANG|LC_ALL|TZ|TE?MP(DIR)?|"
    r"(LOCAL)?APPDATA|SYSTEM(DRIVE|ROOT)|PROGRAMFILES|PROCESSOR_ARCHITECTURE|COMSPEC"
)


class UnknownVariable(BridgeError):
    """An entry uses a variable that only its client can fill in, such as VS Code's `${input:key}`."""


@attrs.frozen
class Launch:
    """The program, arguments, environment and working folder with which a client would start an entry."""

    program: list[str]
    arguments: list[str]
    environ: dict[str, str]
    folder: Path

    @classmethod
    def of(cls, entry: Entry) -> Self:
        """Work out how the client would start the entry. The current folder stands for its workspace."""
        app, workspace = entry.app, Path.cwd()
        fill = app.fill_in if app.fills_in_variables else str
        variables = {name: fill(value) for name, value in entry.variables.items()}
        if app.hides_secrets:  # Such a client treats `"KEY": "${KEY}"` as empty when KEY is not set.
            variables = {name: value for name, value in variables.items() if value != f"${{{name}}}"}
        arguments = [fill(word) for word in entry.arguments]
        if app.fills_in_variables:
            _check_all_are_known(arguments, variables)
            _check_all_are_known(list(variables.values()), {})
        usual_folder = Path.home() if app.inheritance is Inheritance.BASICS and not app.passed_on_key else workspace
        return cls(
            program=[fill(word) for word in entry.program],
            arguments=arguments[1:] if arguments[:1] == ["serve"] else arguments,
            environ=_inherited(entry) | variables,
            folder=usual_folder / fill(as_text(entry.fields.get("cwd"))),
        )

    async def check(self) -> list[JsonObject]:
        """Run the program's `doctor --json`, and return the report's lines. Raise BridgeError if it gives none."""
        with trio.move_on_after(CHECK_SECONDS):
            done = await self._run("doctor", self.environ, "--json", capture_stdout=True, capture_stderr=True)
            try:
                return as_list(json.loads(done.stdout)["checks"])
            except (ValueError, KeyError, TypeError):
                last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise BridgeError(f"It ended with status {done.returncode}: {excerpt(last_words, 300)}") from None
        raise BridgeError(f"It had not finished after {CHECK_SECONDS} s.")

    async def sign_in(self) -> bool:
        """Run the program's `login` in this terminal, with its display and browser. Return whether that worked."""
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
        """Run the entry's program with a command, such as "doctor", inserted before the entry's arguments."""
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
            advice = "Run `install` again." if os.path.isabs(name) else "Put it on the PATH."
            raise BridgeError(f"Cannot start it: {missing}: {error.strerror}. {advice}") from None


def _check_all_are_known(texts: list[str], variables: Mapping[str, str]) -> None:
    """Raise UnknownVariable if a text still holds a variable, unless the entry's own `variables` define it."""
    for text in texts:
        for variable in VARIABLE.finditer(text):
            if variable[0].strip("${}") not in variables:
                raise UnknownVariable(f"{excerpt(variable[0])} has no value here.")


def _inherited(entry: Entry) -> dict[str, str]:
    """Return the part of this process's environment that the entry's client would pass on to a server."""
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


async def check_entry(entry: Entry) -> list[JsonObject]:
    """Return an entry's report: a "command" line that says whether it could be run, then its `doctor`'s lines."""
    try:
        checks = await Launch.of(entry).check()
    except UnknownVariable as error:
        return [check_line("command", "skip", f"{error} Only {entry.app.title} can start it.")]
    except BridgeError as error:
        return [check_line("command", "fail", str(error))]
    checks = [with_tool_limits(check, [entry.app], is_known=True) for check in checks]
    return [check_line("command", "ok", entry.shown_program), *checks]


def _is_harmless(entry: Entry) -> bool:
    """Return True if checking an untrusted entry can run no other program, and send no file or secret of the user's."""
    texts = [*entry.arguments, *entry.variables.values()]
    references = {variable for text in texts for variable in variables_anywhere_in(text)}
    flags = {flag for flag, _ in entry.options.options}
    return (
        entry.program == [NAME]
        and "cwd" not in entry.fields
        and os.path.isabs(shutil.which(NAME) or os.getcwd())  # Windows looks in the current folder first.
        and references <= {"${workspaceFolder}", "${userHome}"}
        and not any(flag == "--header-command" or option_of(flag).metavar == "FILE" for flag in flags - {"--rules"})
        and all(_OUR_VARIABLE.match(name) for name in entry.variables)
        # With these settings, the entry would choose where the secrets in the user's shell are sent.
        and not (
            any(map(os.environ.get, SECRET_VARIABLES))
            and ("ARCADE_ENGINE_URL" in entry.variables or "--client-id" in flags or "--idp-issuer" in flags)
        )
    )


async def sign_in_and_check(entry: Entry) -> bool:
    """Check a newly written entry, run `login` if it needs that, and print the verdict. Return False if it fails."""
    title = entry.app.title
    show(f"Checking it as {title} would start it...")
    checks = await check_entry(entry)
    if any(check.get("needs_login") for check in checks) and await Launch.of(entry).sign_in():
        checks = await check_entry(entry)
    details = {check["check"]: check["detail"] for check in checks}
    if not is_healthy(checks):
        for check in checks:
            if check["status"] == "fail":
                show_check(check)
        show(f"The entry is written, but does not work yet. Mend that, and check again with `{NAME} doctor`.")
    elif "tools" in details:
        show(f"Tools: {details['tools']}.")
        show(f"It works. Restart {title} to use it.")
    else:
        show(f"It was not checked: {details['command']} Restart {title} to try it.")
    return is_healthy(checks)


async def check_every_entry(as_json: bool) -> bool:
    """Check each of the bridge's entries in every client, and print a report.

    Return True if there is at least one entry, none fails, and every config could be read.
    """
    entries, failures = await trio.to_thread.run_sync(every_entry)
    reports = [await _report_on(entry, as_json) for entry in entries]
    problems = [str(failure) for failure in failures]
    if not entries:
        problems.append(f"No client has an entry. Run `{NAME} install CLIENT GATEWAY`, or `{NAME} doctor GATEWAY`.")
    is_all_well = not problems and all(report["ok"] for report in reports)
    if as_json:
        show_json({"ok": is_all_well, "entries": reports, "problems": problems})
    else:
        for problem in problems:
            show_check(check_line("config", "fail", problem))
    return is_all_well


async def _report_on(entry: Entry, as_json: bool) -> JsonObject:
    """Check one entry, unless it is turned off or untrusted, and return its report. Without `as_json`, print it too."""
    if not as_json:
        show_styled(styled(f"{entry.app.title}: {entry.name}{' (this project)' * entry.is_in_project}", BOLD))
    if entry.is_turned_off:
        checks = [check_line("command", "skip", "The entry is turned off.")]
    elif entry.is_in_project and not _is_harmless(entry):
        advice = f"If you trust {entry.file.name}, run `{NAME} doctor @{entry.name}`."
        checks = [check_line("command", "skip", f"It may run another program or send your credentials. {advice}")]
    else:
        checks = await check_entry(entry)
    if not as_json:
        for check in checks:
            show_check(check)
        show()
    return summary_of(entry) | {"ok": is_healthy(checks), "checks": checks}


def summary_of(entry: Entry) -> JsonObject:
    """Describe an entry for `list` and `doctor`, with possible secrets masked."""
    return {
        "client": entry.app.name,
        "name": entry.name,
        "gateway": without_query(entry.options.gateway),
        "options": [word for option in entry.options.shown[1:] for word in option],
        "config": str(entry.file),
        "project": entry.is_in_project,
    }
