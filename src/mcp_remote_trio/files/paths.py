"""Parses paths as models and clients write them. It opens no file.

A path may come in quotes, as a `file:` URI, with `~` or a variable, or in one of the many Windows spellings, such as
those of Git Bash and WSL. `parse_path` brings all of them to the system's usual form. `looks_local` and `is_rooted`
guess whether a string is a path at all.
"""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from ..blobs.text import Text, start_of
from ..common.text import LONGEST_PATH, excerpt, regex, word_set
from ..errors import FileError
from ..protocol.messages import Json

# A path with this ending stands for a file that was taken out of a document. See `saved_files.StandIn`.
STAND_IN_MARK = "#embedded-"
STAND_IN_ID = regex(rf"{STAND_IN_MARK}([0-9a-f]{{12}})")

# The only environment variables that are expanded. Any other could hold a secret, which an error message about the
# path would then show to the model.
_FOLDER_VARIABLES = word_set(
    "USERPROFILE APPDATA LOCALAPPDATA TEMP TMP PUBLIC ONEDRIVE ONEDRIVECOMMERCIAL ONEDRIVECONSUMER "
    "HOMEDRIVE HOMEPATH USERNAME SYSTEMDRIVE PROGRAMDATA PROGRAMFILES"
)
# An environment variable, as cmd and PowerShell write one: %TEMP%, $env:TEMP or ${env:TEMP}.
VARIABLE = regex(r"%(\w+)%|\$env:(\w+)|\$\{env:(\w+)\}", re.I)
_DEVICE_PREFIX = r"(?:[\\/]{2}[?.]|\\\?\?)[\\/]"
_RESPELLINGS = (
    # \\?\C:\a and \\?\UNC\server\share
    (regex(rf"^{_DEVICE_PREFIX}(?=[A-Z]:[\\/])", re.I), ""),
    (regex(rf"^{_DEVICE_PREFIX}UNC[\\/]", re.I), r"\\\\"),
    # /C:/a, as in a URI
    (regex(r"^/([A-Z])[:|](?=[\\/])", re.I), r"\1:"),
    # /c/a in Git Bash, /mnt/c/a in WSL, and /cygdrive/c/a
    (regex(r"^(?:/mnt|/cygdrive)?/([A-Za-z])(?:/|\Z)"), r"\1:/"),
)

_WINDOWS = sys.platform == "win32"
# A null, or a surrogate other than those that stand for a byte that is not UTF-8.
_NEVER_IN_A_PATH = regex("[\0\ud800-\udc7f\udd00-\udfff]")
# VS Code gives a root on the machine that it is connected to, where the bridge then runs, as `vscode-remote:`.
# Models often leave a name unescaped, so ? and # are part of it.
_FILE_URI = regex(r"(?:file:(?://(?P<host>[^/]*))?|vscode-remote://[^/]*)(?P<path>/.*)", re.I | re.S)
# A drive where the host should be, as in file://C:\a.pdf.
_DRIVE_URI = regex(r"^file:[\\/]*(?=[A-Z](:|\||%3A)[\\/])", re.I)
_HOME = regex(r"^\$(HOME|\{HOME\})(?=[\\/])")
# Explorer's "Copy as path" adds quotes, and its Properties window adds invisible text direction marks.
_QUOTED = regex(r"""(["'])(?P<path>.+)\1""", re.S)
_DIRECTION_MARKS = "\u202a\u202c"
# ChatGPT links to a file on its own side as `sandbox:/path`.
_SANDBOX_SCHEME = regex(r"^sandbox:(?=/)")
_ROOTED = regex(
    r"\s*(file:|vscode-remote:|[/\\~]|\.\.?[\\/]|"
    rf"""["'\u202a]?([A-Za-z]:|\$HOME|\$\{{HOME\}}|{VARIABLE.pattern})[\\/])""",
    re.I,
)
_FILE_NAME = regex(r"[^:\n]{1,1024}\.[A-Za-z][A-Za-z0-9]{0,4}")
_HOST_AND_PATH = regex(r"[\w-]+(\.[\w-]+)+/")
_DATA_URI = regex(r"\s*data:[^,\n]{0,300},", re.I)


def respelled(text: str) -> str:
    r"""Return a Windows path in its usual spelling: `\\?\C:\a` gives `C:\a`, and `/mnt/c/a` gives `c:/a`."""
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def as_in_wsl(text: str) -> str:
    r"""Return a Windows path as Linux under WSL sees it: `C:\a` is `/mnt/c/a`, and `\\wsl$\Ubuntu\a` is `/a`."""
    if drive := re.fullmatch(r"/?([A-Za-z]):[\\/](.*)", text, re.S):
        text = f"/mnt/{drive[1].lower()}/{drive[2]}"
    elif share := re.fullmatch(r"[\\/]{2}wsl(?:\$|\.localhost)[\\/][^\\/]+(.*)", text, re.I | re.S):
        text = share[1]
    else:
        return text
    return text.replace("\\", "/")


def with_folders_expanded(text: str, environ: Mapping[str, str]) -> str:
    """Expand Windows folder variables, such as `%USERPROFILE%`. Any other variable is left as it is written."""

    def value_of(variable: re.Match[str]) -> str:
        name = "".join(variable.groups("")).upper()
        return environ.get(name, variable[0]) if name in _FOLDER_VARIABLES else variable[0]

    return VARIABLE.sub(value_of, text)


def is_rooted(text: str) -> bool:
    """Return True if the text starts as only a path does: with `/`, `~`, `./`, a drive, a variable or `file:`."""
    return bool(_ROOTED.match(text))


def looks_local(value: Json) -> bool:
    """Return True if a value that should be a URL or a file's content looks like a local path instead.

    `~/a.pdf` and `report.pdf` do. `example.com/a.pdf` does not.
    """
    if not isinstance(value, str) or len(value) > LONGEST_PATH:
        return False
    text = value.strip()
    if is_rooted(text):
        return "\n" not in text
    return "." in text[-6:] and bool(_FILE_NAME.fullmatch(text)) and not _HOST_AND_PATH.match(text)


def is_data_uri(value: Json) -> bool:
    return isinstance(value, Text) and bool(_DATA_URI.match(start_of(value)))


def parse_path(given: str) -> Path:
    """Return the path that a model means, which may be relative. A stand-in (`a.png#embedded-...`) gives its file."""
    return Path(os.path.expanduser(plain_spelling(STAND_IN_ID.sub("", given), os.environ)))


def plain_spelling(given: str, environ: Mapping[str, str], windows: bool = _WINDOWS) -> str:
    """Return the path as the system writes it, except that it may start with `~`.

    Raise `FileError` if `given` is a web URL, names another host, or cannot be a path at all.
    """
    text = given.strip().strip(_DIRECTION_MARKS)
    if len(text) > LONGEST_PATH or _NEVER_IN_A_PATH.search(text):
        raise FileError("That is not a path. Give the file's absolute path, not its contents.")
    if quoted := _QUOTED.fullmatch(text):
        text = quoted["path"].replace("'\\''", "'")  # That is how a shell writes a quote inside quotes.
    if text.lower().startswith(("http://", "https://")):
        raise FileError(f"{excerpt(text.partition('?')[0])} is a URL. Give the path of a file on this computer.")
    path = _path_in_uri(text, windows)
    if path is None:
        path = _HOME.sub("~", _SANDBOX_SCHEME.sub("", text))
        path = respelled(with_folders_expanded(path, environ)) if windows else path
    return as_in_wsl(path) if _is_wsl(environ) and not windows else path


def _is_wsl(environ: Mapping[str, str]) -> bool:
    """Return True under WSL. A client may start the bridge with few variables, so the kernel's name is checked too."""
    return "WSL_DISTRO_NAME" in environ or (sys.platform == "linux" and "microsoft" in os.uname().release.lower())


def path_of_uri(text: str) -> Path | None:
    """Return the path in a `file:` or `vscode-remote:` URI, or None if the text is neither.

    Raise `FileError` if a `file:` URI names another host.
    """
    path = _path_in_uri(text, _WINDOWS)
    return None if path is None else Path(as_in_wsl(path) if _is_wsl(os.environ) else path)


def _path_in_uri(text: str, windows: bool) -> str | None:
    uri = _FILE_URI.fullmatch(_DRIVE_URI.sub("file:///", text) if windows else text)
    if uri is None:
        return None
    if (uri["host"] or "localhost").lower() != "localhost":
        raise FileError(f"{excerpt(text)} names another host. A local file is file:///absolute/path.")
    path = unquote(uri["path"], errors="surrogateescape").replace("\0", "")
    return respelled(path) if windows else path
