"""Lists the members of a zip or tar archive, so that the upload policy can judge each one. It blocks: use a thread.

An archive is recognized by its content, not its name, and nested archives are opened too. Nothing is extracted to disk.
The work is bounded, because an archive of a few kilobytes can unpack to terabytes (a zip bomb).
"""

import bz2
import gzip
import io
import lzma
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

import attrs

from ...common.text import excerpt, word_set
from .. import media
from .tokens import SMALL_TEXT_BYTES

MAX_SECONDS = 10
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_MEMBERS = 50_000
MAX_DEPTH = 3
# The most that is held in memory at once: a zip's directory, or an archive inside another.
MAX_READ_BYTES = 16 * 2**20

_HEAD_BYTES = 16 * 1024
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "application/gzip": gzip.open,
    "application/x-bzip2": bz2.open,
    "application/x-xz": lzma.open,
}
# Python has no reader for these archives.
_CLOSED_TYPES = ("application/x-7z-compressed", "application/x-rar-compressed", "application/zstd")
# Office, OpenDocument and iWork files are zip archives with one of these members.
_DOCUMENT_MEMBERS = word_set("word/document.xml xl/workbook.xml ppt/presentation.xml content.xml Index/Document.iwa")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError)


class CannotInspect(Exception):
    """The archive cannot be inspected. The message is the reason, such as "it is damaged"."""


@attrs.frozen
class Member:
    """One file inside an archive."""

    # For a member of an inner archive, this starts with that archive's own path.
    path: PurePosixPath
    # All of a small member, and the start of a larger one.
    content: bytes
    is_whole: bool = True


def is_archive(head: bytes) -> bool:
    """Return True if a file's first bytes are those of an archive or compressed file, even one that we cannot open."""
    return _is_zip(head) or _is_tar(head) or media.sniff(head) in (*_DECOMPRESSORS, *_CLOSED_TYPES)


def _is_zip(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def _is_tar(head: bytes) -> bool:
    """Return True if the bytes have tar's magic number, at offset 257.

    `media.sniff` is not used: a tar starts with its first member's name, which may look like another format's
    signature.
    """
    return head.startswith(b"ustar", 257)


def is_office_document(source: IO[bytes]) -> bool:
    """Return True if the zip file is an Office, OpenDocument or iWork document."""
    try:
        with zipfile.ZipFile(_Budget().metered(source)) as archive:
            return not _DOCUMENT_MEMBERS.isdisjoint(archive.namelist())
    except (CannotInspect, NotImplementedError, *_DAMAGE):
        return False


def members_of(source: IO[bytes], name: str) -> Iterator[Member]:
    """Yield each file in the archive called `name`. Raises `CannotInspect` if that cannot be finished."""
    try:
        yield from _Budget().members_of(source, name, PurePosixPath(), depth=1)
    except (NotImplementedError, *_DAMAGE):
        raise CannotInspect("it is damaged") from None


class _Budget:
    """Walks one archive and those nested in it, and limits the time, bytes and members that they cost together."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + MAX_SECONDS
        self._bytes = 0
        self._members = 0

    def spend(self, size: int = 0, members: int = 0) -> None:
        """Charge for `size` bytes and `members` members. Raise `CannotInspect` if any limit has been passed."""
        self._bytes += size
        self._members += members
        is_too_much = size > MAX_READ_BYTES or self._bytes > MAX_UNPACKED_BYTES or self._members > MAX_MEMBERS
        if is_too_much or time.monotonic() > self._deadline:
            raise CannotInspect("it is too large")

    def metered(self, stream: IO[bytes]) -> Any:
        """Wrap a stream so that reading it is charged to this budget."""
        return _MeteredStream(stream, self)

    def members_of(self, source: IO[bytes], name: str, prefix: PurePosixPath, depth: int) -> Iterator[Member]:
        """Yield the files in an archive, with `prefix` before each path. The outermost archive has a `depth` of 1."""
        head = _peek(source)
        media_type = media.sniff(head) or ""
        if depth > MAX_DEPTH or media_type in _CLOSED_TYPES:
            raise CannotInspect("it is nested too deeply" if depth > MAX_DEPTH else "only zip and tar can be")
        if _is_zip(head):
            entries = self._zip_entries(source)
        else:
            unpacked = _DECOMPRESSORS[media_type](source) if media_type in _DECOMPRESSORS else source
            is_tar = _is_tar(_peek(unpacked))
            # A compressed file that is no tar has one member: `.env.gz` holds `.env`.
            entries = self._tar_entries(unpacked) if is_tar else iter([(PurePosixPath(name).stem, unpacked)])
        for member_name, stream in entries:
            self.spend(members=1)
            yield from self._read_member(prefix / member_name.replace("\\", "/").lstrip("/"), stream, depth)

    def _read_member(self, path: PurePosixPath, stream: IO[bytes], depth: int) -> Iterator[Member]:
        """Yield one member and, if that member is itself an archive, the files inside it."""
        content = stream.read(SMALL_TEXT_BYTES + 1)
        self.spend(len(content))
        is_whole = len(content) <= SMALL_TEXT_BYTES
        yield Member(path, content if is_whole else content[:_HEAD_BYTES], is_whole)
        if is_archive(content[:_HEAD_BYTES]):
            content += stream.read(MAX_READ_BYTES)
            self.spend(len(content))
            yield from self.members_of(io.BytesIO(content), path.name, path, depth + 1)

    def _zip_entries(self, source: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
        with zipfile.ZipFile(self.metered(source)) as archive:
            is_document = not _DOCUMENT_MEMBERS.isdisjoint(archive.namelist())
            for entry in archive.infolist():
                # A document's own text is not searched for tokens, as a PDF's is not.
                if entry.is_dir() or (is_document and entry.filename.endswith((".xml", ".rels"))):
                    continue
                if entry.flag_bits & 1:
                    raise CannotInspect(f"its member {excerpt(entry.filename)} is encrypted")
                # `zipfile` puts no limit on what one read of a bzip2 or LZMA member unpacks to.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise CannotInspect(f"its member {excerpt(entry.filename)} has an unusual compression")
                with archive.open(entry) as stream:
                    yield entry.filename, stream

    def _tar_entries(self, source: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
        with tarfile.open(fileobj=self.metered(source), mode="r:", ignore_zeros=True) as archive:
            for entry in archive:
                stream = archive.extractfile(entry) if entry.isfile() else None
                if stream is None:
                    self.spend(members=1)
                else:
                    yield entry.name, stream


@attrs.frozen
class _MeteredStream:
    """A stream that charges a budget before each read, and before each seek that has to decompress."""

    _stream: IO[bytes]
    _budget: _Budget

    def read(self, size: int = -1) -> bytes:
        self._budget.spend(max(size, 0))
        return self._stream.read(size if size >= 0 else MAX_READ_BYTES)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if isinstance(self._stream, gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile):
            while self.tell() < offset and self.read(min(offset - self.tell(), 2**20)):
                pass
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def seekable(self) -> bool:
        return True


def _peek(source: IO[bytes]) -> bytes:
    """Return the first bytes of a stream, and rewind it."""
    source.seek(0)
    head = source.read(_HEAD_BYTES)
    source.seek(0)
    return head
