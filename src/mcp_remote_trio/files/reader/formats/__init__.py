"""Detects a file's format by its content, and reads the file as `Section`s.

    text         plain text, CSV and JSON
    pdf          PDF
    documents    Word, PowerPoint, OpenDocument, RTF and EPUB
    workbooks    spreadsheets
    mail         `.eml` and Outlook's `.msg`
    archives     zip, tar and compressed files
    pictures     images

Each of these modules has a `sections_of(source, kind)`, and those for containers have a `members_of` too. A module, and
the library behind it, is imported only when it is needed.

What cannot be given as text leaves a mark in square brackets, such as `[chart]`, so that nothing is dropped silently.
"""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from ... import media
from ..pages import Section, Unreadable

HEAD_BYTES = 8192
MAX_MEMBER_BYTES = 256 * 2**20
_WHAT_IS_READ = "Text, PDF, Office and OpenDocument files, RTF, EPUB, mail, pictures, and zip or tar archives can be."
# A mail starts with header lines. Plain text may too, but would hardly have two of the names in `_MAIL_HEADER`.
_HEADERS = re.compile(rb"(From .*\n)?([!-9;-~]+:.*\n([ \t].*\n)*){2}")
_MAIL_HEADER = re.compile(rb"^(from|mime-version|message-id|received|subject):", re.I | re.M)


class Source(NamedTuple):
    """A file to read: a seekable stream and the file's name."""

    stream: IO[bytes]
    name: str
    # The text encoding that the caller asked for. None means that it is guessed.
    encoding: str | None = None

    @property
    def head(self) -> bytes:
        """The first bytes of the file. Reading this rewinds the stream."""
        self.stream.seek(0)
        head = self.stream.read(HEAD_BYTES)
        self.stream.seek(0)
        return head


# The files inside an archive, a mail or a PDF. Each name has a function that opens that file.
Members = dict[str, Callable[[], IO[bytes]]]


@contextlib.contextmanager
def damage_explained() -> Iterator[None]:
    """Convert any exception from a parser, except `MemoryError`, into `Unreadable`.

    The libraries have no common error for a malformed file, and those in Rust may panic, which raises a
    `BaseException`.
    """
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except BaseException as error:
        raise Unreadable(f"is damaged or incomplete ({type(error).__name__}).") from error


def _kind_of(source: Source) -> str:
    """Return a file's format, such as "pdf", "docx" or "text". The name is used only where the content is ambiguous."""
    head = source.head
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-") or (
        b"%PDF-" in head[:1024] and source.name.endswith(".pdf")
    ):
        return "pdf"
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        from .archives import kind_of_zip

        return kind_of_zip(source)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        from .mail import kind_of_compound_file

        return kind_of_compound_file(source)
    if head.startswith(b"{\\rtf"):
        return "rtf"
    if head.startswith(b"ustar", 257):
        return "tar"
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) and media.has_signature(head):
        return "compressed"
    if _HEADERS.match(head) and (len(set(_MAIL_HEADER.findall(head.lower()))) > 1 or source.name.endswith(".eml")):
        # An mbox starts with "From " and holds many mails, so it is read as text.
        return "text" if head.startswith(b"From ") and not source.name.endswith(".eml") else "eml"
    return "other" if media.has_signature(head) and not media.is_text(head) else "text"


def sections_of(source: Source) -> Iterator[Section]:
    """Return a file's sections, from the parser for its format."""
    match kind := _kind_of(source):
        case "text":
            from .text import sections_of as read
        case "pdf":
            from .pdf import sections_of as read
        case "zip" | "tar" | "compressed":
            from .archives import sections_of as read
        case "eml" | "msg":
            from .mail import sections_of as read
        case "xlsx" | "xlsb" | "xls" | "ods":
            from .workbooks import sections_of as read
        case "other":
            from .pictures import sections_of as read
        case _:
            from .documents import sections_of as read
    return read(source, kind)


def member_of(source: Source, wanted: str | None) -> Source:
    """Return the file of that name inside an archive, a mail or a PDF. `a.zip/b.pdf` is one inside another."""
    if not wanted:
        return source
    match kind := _kind_of(source):
        case "pdf":
            from .pdf import members_of
        case "eml" | "msg":
            from .mail import members_of
        case _:
            from .archives import members_of
    members = members_of(source, kind)
    wanted = wanted.removeprefix("./")
    inner = [name for name in members if name == wanted or wanted.startswith(f"{name}/")]
    by_last_step = [name for name in members if name.rpartition("/")[2].casefold() == wanted.casefold()]
    if not inner and len(by_last_step) != 1:
        raise Unreadable(f"has no member {wanted[:200]!r}. Without `member`, its members are listed.")
    name = max(inner or by_last_step, key=len)
    content = members[name]().read(MAX_MEMBER_BYTES + 1)
    if len(content) > MAX_MEMBER_BYTES:
        raise Unreadable(f"has that member, but it is over the limit of {MAX_MEMBER_BYTES // 2**20} MiB.")
    return member_of(Source(io.BytesIO(content), name), wanted[len(name) + 1 :] if inner else None)


def image_block_of(source: Source, index: int, max_bytes: int, max_side: int) -> dict[str, str]:
    """Return frame or PDF page number `index`, counting from 0, as an MCP image block within the given limits."""
    from . import pictures

    kind = _kind_of(source)
    if kind == "compressed":
        from .archives import decompressed

        return image_block_of(decompressed(source), index, max_bytes, max_side)
    if kind != "pdf":
        return pictures.as_image_block(pictures.open_picture(source, index), max_bytes, max_side)
    from . import pdf

    return pictures.as_image_block(pictures.Picture(pdf.render(source, index, max_side)), max_bytes)


def unknown_kind(name: str | None) -> Unreadable:
    """Return the error for a format that cannot be read. `name` is its media type or its name, if known.

    A picture type that we do support can only have failed because the file is damaged.
    """
    if media.is_viewable(name):
        return Unreadable("is damaged or incomplete.")
    return Unreadable(f"is of a kind that cannot be read here{f' ({name})' if name else ''}. {_WHAT_IS_READ}")
