"""The bundle's entry point. It turns the answers to the manifest's questions into the bridge's settings."""

import contextlib
import glob
import os
import sys
from pathlib import Path

from mcp_remote_trio.__main__ import main


def answer(text: str) -> str:
    """A host may leave the placeholder of an unanswered question, and the `${HOME}` in a default."""
    return "" if text.startswith("${user_config.") else text.replace("${HOME}", str(Path.home()))


def with_moved_copies(folder: str) -> list[str]:
    """OneDrive moves Documents and Desktop into its own folder, and Explorer still shows them under those names."""
    path, home = Path(folder), Path.home()
    moved = list(home.glob(f"OneDrive*/{glob.escape(path.name)}")) if path.parent == home else []
    known_as = {"Documents": "Personal", "Desktop": "Desktop"}.get(path.name)
    if sys.platform == "win32" and path.parent == home and known_as:  # There the folder's name may be translated.
        import winreg

        folders = r"Software\Microsoft\Windows\CurrentVersion\Explorer\Shell Folders"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, folders) as key:
            moved.append(winreg.QueryValueEx(key, known_as)[0])
    return [folder, *map(str, moved)]


gateway, *folders = map(answer, sys.argv[1:])
os.environ["ARCADE_ALLOWED_DIRS"] = os.pathsep.join(
    path for folder in folders if folder for path in with_moved_copies(folder)
)
for name in ("ARCADE_DOWNLOAD_DIR", "ARCADE_API_KEY", "ARCADE_USER_ID"):
    os.environ[name] = answer(os.environ.get(name, ""))
sys.argv[1:] = ["serve", gateway]
main()
