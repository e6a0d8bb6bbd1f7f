"""Builds and prints the lines of a `doctor` report.

A line is a JSON object, since `doctor --json` prints it and `install/checking.py` reads it back:

    {"check": "tls", "status": "ok", "detail": "certificate trusted"}

The status is "ok", "warn", "skip" or "fail". Only "fail" makes a report unhealthy.
"""

from collections.abc import Iterable

from ..common.text import printable
from ..protocol.messages import JsonObject
from .install.clients import ClientApp
from .terminal import BOLD, DIM, GREEN, RED, show_styled, styled

_TOO_MANY = ". That is too many tools: "
_STYLES = {"ok": GREEN, "fail": RED, "warn": BOLD, "skip": DIM}


def check_line(check: str, status: str, detail: str) -> JsonObject:
    return {"check": check, "status": status, "detail": detail}


def with_tool_limits(line: JsonObject, apps: Iterable[ClientApp], is_known: bool) -> JsonObject:
    """Return the line, with a note added if its `count` of tools is over the limit of any of these clients.

    That is a failure if the user `is_known` to use these clients, and otherwise a warning. A note that the line has
    already is replaced.
    """
    count = line.get("count", 0)
    limits = [f"{app.title} takes {app.max_tools:,}" for app in apps if app.max_tools and count > app.max_tools]
    if not limits:
        return line
    detail = line["detail"].partition(_TOO_MANY)[0].rstrip(".") + _TOO_MANY
    detail += f"{', '.join(limits)}. Choose some with --only-tool."
    return line | {"status": "fail" if is_known else "warn", "detail": detail}


def show_check(line: JsonObject) -> None:
    status = styled(f"{line['status']:5}", _STYLES[line["status"]])
    show_styled(f"{status} {line['check']:11} {printable(line['detail'])}")


def is_healthy(lines: list[JsonObject]) -> bool:
    return all(line["status"] != "fail" for line in lines)
