"""Paths as models and clients write them. No I/O.

The many ways of writing a Windows path, brought to the usual one. No I/O.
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
from .saved_files import STAND_IN_ID

# Only these are expanded. Any other could hold a secret, which the error would then show to the model.
_FOLDER_VARIABLES = word_set(
    "USERPROFILE APPDATA LOCALAPPDATA TEMP TMP PUBLIC ONEDRIVE ONEDRIVECOMMERCIAL ONEDRIVECONSUMER "
    "HOMEDRIVE HOMEPATH USERNAME SYSTEMDRIVE PROGRAMDATA PROGRAMFILES"
)
# As cmd and PowerShell write one.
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


def respelled(text: str) -> str:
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
    def value_of(variable: re.Match[str]) -> str:
        name = "".join(variable.groups("")).upper()
        return environ.get(name, variable[0]) if name in _FOLDER_VARIABLES else variable[0]

    return VARIABLE.sub(value_of, text)


_WINDOWS = sys.platform == "win32"
# A null, or a surrogate other than those that stand for a byte that is not UTF-8.
_NEVER_IN_A_PATH = regex("[\0\ud800-\udc7f\udd00-\udfff]")
# VS Code gives a root on the machine that it is connected to, where the bridge then runs, as `vscode-remote:`.
# Models often leave a name unescaped, so ? and # are part of it.
_FILE_URI = regex(r"(?:file:(?://(?P<host>[^/]*))?|vscode-remote://[^/]*)(?P<path>/.*)", re.I | re.S)
# A drive where the host should be, as in file://C:\a.pdf.
_DRIVE_URI = regex(r"^file:[\\/]*(?=[A-Z](:|\||%3A)[\\/])", re.I)
_HOME = regex(r"^\$(HOME|\{HOME\})(?=[\\/])")
# Explorer's "Copy as path" adds quotes, and its Properties window an invisible mark of direction.
_QUOTED = regex(r"""(["'])(?P<path>.+)\1""", re.S)
_DIRECTION_MARKS = "\u202a\u202c"
# How ChatGPT links to a file on its side.
_SANDBOX_SCHEME = regex(r"^sandbox:(?=/)")
_ROOTED = regex(
    r"\s*(file:|vscode-remote:|[/\\~]|\.\.?[\\/]|"
    rf"""["'\u202a]?([A-Za-z]:|\$HOME|\$\{{HOME\}}|{VARIABLE.pattern})[\\/])""",
    re.I,
)
_FILE_NAME = regex(r"[^:\n]{1,1024}\.[A-Za-z][A-Za-z0-9]{0,4}")
_HOST_AND_PATH = regex(r"[\w-]+(\.[\w-]+)+/")
_DATA_URI = regex(r"\s*data:[^,\n]{0,300},", re.I)


def is_rooted(text: str) -> bool:
    return bool(_ROOTED.match(text))


def looks_local(value: Json) -> bool:
    """Whether a value that should be a URL or a file's content reads as a path instead."""
    if not isinstance(value, str) or len(value) > LONGEST_PATH:
        return False
    text = value.strip()
    if is_rooted(text):
        return "\n" not in text
    return "." in text[-6:] and bool(_FILE_NAME.fullmatch(text)) and not _HOST_AND_PATH.match(text)


def is_data_uri(value: Json) -> bool:
    return isinstance(value, Text) and bool(_DATA_URI.match(start_of(value)))


def parse_path(given: str) -> Path:
    """Return the path that a model means, which may be relative. A stand-in means its file."""
    return Path(os.path.expanduser(plain_spelling(STAND_IN_ID.sub("", given), os.environ)))


def plain_spelling(given: str, environ: Mapping[str, str], windows: bool = _WINDOWS) -> str:
    """The path as the system writes it, except that it may start with `~`."""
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
    """A client may start the bridge with few variables, so the kernel's name counts too."""
    return "WSL_DISTRO_NAME" in environ or (sys.platform == "linux" and "microsoft" in os.uname().release.lower())


def path_of_uri(text: str) -> Path | None:
    """None if it is no `file:` URI."""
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
