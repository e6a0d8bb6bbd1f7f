"""The many ways of writing a Windows path, brought to the usual one. No I/O."""

import re
from collections.abc import Mapping

from ..text import regex, vocabulary

# Only these are expanded. Any other could hold a secret, which the error would then show to the model.
_FOLDER_VARIABLES = vocabulary(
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
