"""Expands the variables that people write in a client's config, such as `${HOME}` or `${workspaceFolder}`. No I/O.

Each client expands some of them, and passes the others on unchanged. A variable that reaches the bridge must never be
used as plain text: it would become a folder's name, or be sent as a token.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..errors import ConfigError
from .text import excerpt, regex

# Most clients write `${NAME}`, and opencode `{env:NAME}`. A shell's `$NAME` or `%NAME%` counts only as a whole
# value or as the start of a path, since elsewhere those signs are ordinary text.
VARIABLE = regex(r"\$\{[^}]+\}|\{(?:env|file):[^}]+\}|^(?:\$[A-Z_][A-Z0-9_]*|%[A-Za-z_]\w+%)(?=[/\\]|\Z)")


def has_variable(text: str) -> bool:
    return VARIABLE.search(text) is not None


def variables_anywhere_in(text: str) -> list[str]:
    """Return each variable that a client or the bridge might expand in the text, or in any part of it.

    A part counts because "Key: %TOKEN%" is split before it is expanded, and `%TOKEN%` is then a whole value.
    """
    return [*VARIABLE.findall(with_braces(text)), *re.findall(r"%[A-Za-z_]\w+%", text)]


def with_braces(text: str) -> str:
    """Rewrite `$NAME` as `${NAME}`, for a client that fills in both forms anywhere."""
    return re.sub(r"\$(\w+)", r"${\1}", text)


def fill_in_known(text: str, environ: Mapping[str, str], workspace: Path | None) -> str:
    """Expand the variables that have a value. Leave any other, such as `${input:key}`, as it is."""
    return VARIABLE.sub(lambda found: _value_of(found[0], environ, workspace, otherwise=found[0]), text)


def fill_in(text: str, where: str, environ: Mapping[str, str], workspace: Path | None = None) -> str:
    """Expand every variable. If one has no value, raise a ConfigError that names it and the setting, `where`."""
    for variable in VARIABLE.findall(text):
        if _value_of(variable, environ, workspace, otherwise=variable) == variable:
            raise ConfigError(
                f"{where} uses {excerpt(variable)}, which is not set, and which the client did not fill in. "
                "Set it where the client starts or in the entry's `env`, or write the value itself."
            )
    return fill_in_known(text, environ, workspace)


def _value_of(variable: str, environ: Mapping[str, str], workspace: Path | None, otherwise: str) -> str:
    """Return the value of a variable such as `${NAME:-default}`, or else its default, or else `otherwise`."""
    name, has_default, default = variable.strip("${}%").removeprefix("env:").partition(":-")
    built_in = {"userHome": str(Path.home()), "HOME": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
    if workspace is not None:
        built_in |= {"workspaceFolder": str(workspace), "workspaceFolderBasename": workspace.name}
    value = built_in.get(name) or environ.get(name, "").strip()
    # After `"KEY": "${KEY}"` in a config, the variable's value may be its own name.
    if value and not VARIABLE.fullmatch(value):
        return value
    return default if has_default else otherwise
