"""Resolves the path that a model gave, and opens the file. It blocks: use a thread.

Only regular files are opened. `open_regular` reports where the open file really is, so that `policy` judges the file
that will be sent, even if a symlink was swapped in meanwhile.
"""

import contextlib
import difflib
import itertools
import os
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

import attrs

from ...blobs.disk import FileVersion, Span, UserFile
from ...common.open_files import OpenFiles
from ...common.text import excerpt
from ...errors import FileError

# Where chat products keep attached files on their own servers. A model may mistake such a path for a local one.
_SANDBOXES = ("/mnt/user-data/", "/mnt/data/", "/sessions/", "/home/claude/", "/home/sandbox/")
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_MAX_LISTED = 5000
_MAX_FOLDERS = 200
_MAX_NEAR_MISSES = 20
# Never wait on a pipe, and never follow a link that appeared after the path was resolved.
_OPEN_FLAGS = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class NotFound(FileError):
    """The path leads to no file, so a similar name may have been meant."""


@attrs.frozen(eq=False)
class LocalFile:
    """An open file that is to be uploaded, with the name and media type to send it under."""

    # Where the content came from, usually a path. It is shown in messages, the log and the history.
    origin: str
    name: str
    media_type: str
    file: UserFile

    @property
    def size(self) -> int:
        return self.file.version.size

    @property
    def span(self) -> Span:
        return Span(self.file, 0, self.size, is_decoded=True)


def made_absolute(path: Path, workspace: tuple[Path, ...]) -> Path:
    """Return an absolute path, resolving a relative one against the workspace folders.

    Raise `FileError` if that takes a workspace and there is none, or if the path names different files in several
    folders.
    """
    if path.is_absolute():
        return path
    if _is_in_sandbox(path):  # On Windows, `/mnt/data/a` is not absolute, because it has no drive.
        raise missing(path)
    if path.root and not workspace:  # A Windows path with no drive gets the home folder's drive.
        return Path.home() / path
    if not workspace:
        raise NotFound(
            f"{excerpt(path)!r} is not an absolute path, and there is no workspace to take it from. "
            "Give the full path, one that starts with ~, or a file:// URI."
        )
    candidates = [folder / path for folder in workspace]
    existing = {os.path.realpath(candidate): candidate for candidate in candidates if os.path.lexists(candidate)}
    if len(existing) > 1:
        raise FileError(f"{excerpt(path)!r} is ambiguous: it could be {', '.join(existing)}. Give the full path.")
    return next(iter(existing.values()), candidates[0])


def as_spelled_on_disk(path: Path) -> Path:
    """Return the path of the file that was meant, if it differs only in spelling.

    Screenshots' names hold narrow spaces, curly quotes and split accents, where models type plain ones. And a
    terminal writes a dropped file as `Q3\\ \\(final\\)/a.pdf`.
    """
    if os.path.lexists(path):
        return path
    found = Path(path.anchor)
    for name in path.parts[1:]:
        if os.path.lexists(found / name):
            found /= name
            continue
        matches = [entry for entry in found.iterdir() if _plain(entry.name) == _plain(name)]
        if len(matches) > 1:
            names = ", ".join(ascii(entry.name) for entry in matches)
            raise FileError(f"{path} is ambiguous: it could be {names}. Give the exact name.")
        found = matches[0] if matches else found / name
    return found


def _plain(name: str) -> str:
    """Normalize a name for comparison: no shell escapes, plain spaces and quotes, and composed accents."""
    with_plain_spaces = re.sub(r"\s", " ", re.sub(r"\\(\W)", r"\1", name))
    return unicodedata.normalize("NFC", with_plain_spaces).translate(_PLAIN_QUOTES)


def _is_in_sandbox(path: PurePath) -> bool:
    return path.as_posix().startswith(_SANDBOXES)


def missing(path: PurePath) -> NotFound:
    """Return the error for a path that does not exist, with special advice for a path in a chat's sandbox."""
    if _is_in_sandbox(path):
        return NotFound(
            f"{path.as_posix()} is in the chat's sandbox, not on the computer that sends files. "
            "Ask the user where the file really is on their computer."
        )
    return NotFound(f"There is no file at {path} on the computer that the bridge runs on. Check the path.")


def near_misses(name: str, folders: Iterable[Path]) -> list[Path]:
    """Return the files in or a little below these folders whose names resemble `name`, the closest match first."""
    by_name: dict[str, list[Path]] = {}
    for folder in dict.fromkeys(folders):
        for path in itertools.islice(_files_below(folder), _MAX_LISTED):
            by_name.setdefault(_letters_of(path.name), []).append(path)
    alike = difflib.get_close_matches(_letters_of(name), by_name, n=_MAX_NEAR_MISSES, cutoff=0.8)
    return list(dict.fromkeys(path for letters in alike for path in by_name[letters]))[:_MAX_NEAR_MISSES]


def _letters_of(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name).casefold())


def _files_below(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder, and then those in its subfolders. Hidden ones are left out."""
    waiting = [folder]
    for current in itertools.islice(waiting, _MAX_FOLDERS):
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name == "node_modules":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(Path(entry.path))
                else:
                    yield Path(entry.path)


def real_path(path: Path) -> Path:
    """Return a path with its symlinks resolved.

    Windows cannot resolve a path on a drive that rclone or Cryptomator mounts. The plain absolute path is used then,
    provided that no part of it is a symlink.
    """
    try:
        return Path(os.path.realpath(path))
    except OSError:
        plain = Path(os.path.abspath(path))
        if any(step.is_symlink() for step in (plain, *plain.parents)):
            raise
        return plain


def open_regular(real: Path, named: Path, owner: OpenFiles) -> tuple[UserFile, Path]:
    """Open the regular file at the resolved path `real`, and return it with its actual location.

    The location differs from `real` if a folder was swapped for a symlink after the path was resolved. `named` is the
    path to show in errors, and `owner` closes the file.
    """
    _check_regular(named, real.stat())  # Check first, since merely opening some devices has side effects.
    handle = open(real, "rb", buffering=0, opener=lambda path, flags: os.open(path, flags | _OPEN_FLAGS))  # noqa: SIM115
    file = UserFile(handle, owner, str(named))
    status = os.fstat(file.fileno())
    _check_regular(named, status)

    link = Path(f"/proc/self/fd/{file.fileno()}")
    if link.is_symlink():
        return file, link.readlink()
    now = real_path(real)
    if FileVersion.of(status) != FileVersion.of(now.lstat()):
        raise FileError(f"{named} changed while it was being opened. Try again.")
    return file, now


def _check_regular(path: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
        raise FileError(f"{path} is {kind}. Give the path of one regular file.")
