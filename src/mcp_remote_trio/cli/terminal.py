"""Terminal output. Results go to stdout (`show`), other messages to stderr (`tell`), and colour only to a terminal.

Text from a gateway may hold escape sequences, so control characters are escaped before anything is printed.
"""

import contextlib
import errno
import json
import os
import re
import sys
from collections.abc import Iterator

from ..blobs.codec import encode
from ..common.text import UNPRINTABLE, printable
from ..protocol.messages import Json
from ..transports.descriptors import Descriptor

# ANSI "select graphic rendition" codes.
GREEN = "32"
RED = "31"
BOLD = "1"
DIM = "2"


def styled(text: str, style: str) -> str:
    """Return the text with its control characters escaped, and in that style if stdout takes colour."""
    text = printable(text)
    if _wants_colour():
        return f"\x1b[{style}m{text}\x1b[0m"
    return text


def _wants_colour() -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    # Windows's old console would show the codes themselves. Each newer terminal sets one of these.
    if sys.platform == "win32" and not any(map(os.environ.get, ("WT_SESSION", "TERM_PROGRAM", "TERM"))):
        return False
    return sys.stdout.isatty()


def without_query(gateway: str) -> str:
    """Return a gateway's URL or slug without its query or login, which may hold a key and so are never shown."""
    return re.sub(r"(?<=://)[^/]*@", "", gateway.partition("?")[0])


@contextlib.contextmanager
def writing_to_stdout() -> Iterator[None]:
    """Flush stdout after the block, and raise BrokenPipeError if the pipe's reader has gone.

    Windows reports a closed pipe as EINVAL, which is converted here.
    """
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:
            raise BrokenPipeError from error
        raise


def show(text: str = "") -> None:
    """Print a line to stdout, with its control characters escaped."""
    show_styled(printable(text))


def show_styled(line: str) -> None:
    """Print a line to stdout unescaped. Any untrusted part must have been through `styled` or `printable`."""
    with writing_to_stdout():
        print(line)


def tell(text: str = "") -> None:
    """Print a line to stderr, with its control characters escaped."""
    print(printable(text), file=sys.stderr, flush=True)


async def confirm(question: str) -> bool:
    """Ask a yes-or-no question at the terminal. The default is no."""
    print(f"{printable(question)} [y/N] ", end="", flush=True)
    with Descriptor(0) as stdin:
        answer = await stdin.read()  # A terminal gives one line.
    return answer.strip().lower() in (b"y", b"yes")


def whole_text(value: Json) -> str:
    """Return a string from a result as a plain `str`, reading back any part of it that was spooled to disk."""
    source = encode(value).whole()
    return str(json.loads(source))


def as_json_text(value: Json) -> str:
    """Return indented JSON that is safe to print: whatever a terminal would act on is written as an escape."""
    return UNPRINTABLE.sub(_json_escape, encode(value, indent=2).whole().decode())


def show_json(value: Json) -> None:
    """Print JSON in UTF-8, whatever the console's encoding is."""
    with writing_to_stdout():
        sys.stdout.buffer.write(as_json_text(value).encode() + b"\n")


def _json_escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"
