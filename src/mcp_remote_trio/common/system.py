"""Helpers for the operating system: writing files privately and atomically, and explaining OS errors to the user."""

import contextlib
import errno
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_SHARING_DELAYS = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 1)
OUT_OF_DESCRIPTORS = "The bridge has too many open files and connections. Try again with fewer calls at once" + (
    "." if sys.platform == "win32" else ", or raise the limit on open files (`ulimit -n`)."
)
# Windows numbers its socket errors from here, and `os.strerror` calls them all "Unknown error".
_FIRST_WINSOCK_ERROR = 10000
_WINSOCK_ERRORS = {
    10013: "permission denied",
    10047: "address family not supported",
    10048: "address already in use",
    10049: "cannot assign requested address",
    10050: "network is down",
    10051: "network is unreachable",
    10053: "software caused connection abort",
    10054: "connection reset by peer",
    10055: "no buffer space available",
    10060: "connection timed out",
    10061: "connection refused",
    10064: "host is down",
    10065: "no route to host",
}


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def has_no_descriptor_left() -> bool:
    """Return True if the process is out of file descriptors, found by trying to open one more."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return is_out_of_descriptors(error)
    return False


def explain(error: OSError, advice: str = "") -> str:
    """Return the error's cause and the `advice`, worded to follow a colon: "Permission denied. Check the path."

    If the process is out of file descriptors, the caller's advice would mislead, so other advice replaces it.
    """
    if is_out_of_descriptors(error):
        return OUT_OF_DESCRIPTORS
    return f"{error.strerror}. {advice}".rstrip()


def describe_socket_error(number: int) -> str:
    """Return the lower-case text for a socket error's number, such as "connection refused", on any platform."""
    if number < _FIRST_WINSOCK_ERROR:
        return os.strerror(number).lower()
    return _WINSOCK_ERRORS.get(number, f"Windows socket error {number}")


def retry_on_sharing_violation(work: Callable[[], T]) -> T:
    """Call `work`, and on Windows retry it for about three seconds while it raises PermissionError.

    Windows refuses a file that another program has open, as a virus scanner does for a moment. This function blocks, so
    call it in a thread.
    """
    for delay in _SHARING_DELAYS if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return work()
        time.sleep(delay)
    return work()


def make_private(folder: Path) -> None:
    """Create the folder if it is missing, and restrict it to its owner unless it is a shared folder."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    mode = folder.stat().st_mode
    # We must not change the mode of a home folder, or of one like /tmp. Our files in it are private either way.
    is_shared = mode & stat.S_ISVTX or folder == Path.home()
    if mode & 0o077 and not is_shared:
        folder.chmod(0o700)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace the file's content, so that a crash leaves the old version or the new one, never a mix."""
    # The path may be a symlink, as dotfile managers make. Replace the target, and keep the link.
    target = path.resolve()
    descriptor, temporary = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(temporary).chmod(mode)
        retry_on_sharing_violation(lambda: os.replace(temporary, target))
    finally:
        Path(temporary).unlink(missing_ok=True)
