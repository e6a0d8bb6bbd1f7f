"""The child process that parses an untrusted file. The file is its stdin, and its one argument is a JSON list.

The list is one of two commands, each answered with lines of JSON on stdout:

    pages NAME MEMBER ENCODING PAGE_BYTES     a `Page` for each page, and then {"outline": ..., "is_cut": ...}
    picture NAME MEMBER INDEX BYTES SIDE      an image block

If the file cannot be read, the exit code is `EXIT_UNREADABLE`, and the last line of stderr is the reason as a JSON
string.
"""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Iterable

from . import formats
from .limits import EXIT_OUT_OF_MEMORY, EXIT_UNREADABLE, MAX_OUTPUT_BYTES, MEMORY_BYTES, SECONDS, SOFT_SECONDS
from .pages import Page, Unreadable, paginate

_WATCH_SECONDS = 0.05
_OUTLINE_BYTES = 1300


def main() -> int:
    _cap_resources()
    command, name, member, *rest = json.loads(sys.argv[1])
    try:
        with formats.damage_explained():
            source = formats.member_of(formats.Source(sys.stdin.buffer, name), member)
            if command == "pages":
                _write_pages(paginate(formats.sections_of(source._replace(encoding=rest[0])), page_bytes=rest[1]))
            else:
                _write_line(formats.image_block_of(source, *rest))
    except MemoryError:
        return EXIT_OUT_OF_MEMORY
    except Unreadable as error:
        print(f"\n{json.dumps(str(error))}", file=sys.stderr)
        return EXIT_UNREADABLE
    return 0


def _write_pages(pages: Iterable[Page]) -> None:
    """Write each page and then the outline. Truncate the file, and set `is_cut`, if time or output space runs out."""
    stop_at = time.monotonic() + SOFT_SECONDS
    written, is_cut = 0, False
    outline: list[tuple[int, str]] = []
    for number, page in enumerate(pages, 1):
        written += _write_line(page)
        for _, title, _ in page["sections"]:
            if title and (not outline or outline[-1][1] != title):
                outline.append((number, title))
        if is_cut := written > MAX_OUTPUT_BYTES or time.monotonic() > stop_at:
            break
    _write_line({"outline": _as_text(outline), "is_cut": is_cut})


def _as_text(outline: list[tuple[int, str]]) -> str:
    """Return the outline as text. If it is too long, keep every nth line, so that it still spans the whole file."""
    lines = [f"page {number}: {title}\n" for number, title in outline]
    step = -(-len("".join(lines).encode(errors="replace")) // _OUTLINE_BYTES) or 1
    shown = lines[::step]
    return "".join(shown) + (
        f"({len(lines) - len(shown)} more are left out. `find` gives their pages.)\n" if step > 1 else ""
    )


def _write_line(value: object) -> int:
    return sys.stdout.buffer.write(json.dumps(value, ensure_ascii=False).encode(errors="replace") + b"\n")


def _cap_resources() -> None:
    """Limit this process's memory and CPU time, and disable core dumps. Windows has no such limits.

    The bridge also kills this process on a timeout, but the bridge may itself have been killed first.
    """
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_DATA: MEMORY_BYTES, resource.RLIMIT_CPU: SECONDS + 5, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError, OSError):  # The limit is lower already.
            resource.setrlimit(kind, (limit, limit))

    def watch_memory() -> None:
        while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < MEMORY_BYTES:
            time.sleep(_WATCH_SECONDS)
        os._exit(EXIT_OUT_OF_MEMORY)

    if sys.platform == "darwin":  # macOS does not enforce `RLIMIT_DATA`. It gives `ru_maxrss` in bytes.
        threading.Thread(target=watch_memory, daemon=True).start()


if __name__ == "__main__":
    sys.exit(main())
