"""Reads zip, tar and compressed files: their listings and their members. Nothing is ever extracted to disk."""

import bz2
import functools
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from ....common.text import printable
from .. import formats
from ..pages import Section, Unreadable
from . import Members, Source, unknown_kind

_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_ENCRYPTED_FLAG = 1
# Documents are zips too. An Office file has one of these folders, and the others state their type in `mimetype`.
_OFFICE_FOLDERS = {"word": "docx", "ppt": "pptx", "xl": "xlsx"}
_STATED_TYPES = {b"opendocument.text": "odt", b".spreadsheet": "ods", b".presentation": "odp", b"epub+zip": "epub"}
_UNREAD_FOLDERS = {"Index/Document.iwa": "Apple Pages, Numbers or Keynote", "visio/document.xml": "Visio"}


def kind_of_zip(source: Source) -> str:
    """Return the document format of a zip file, such as "docx" or "epub", or "zip" for an ordinary archive."""
    with zipfile.ZipFile(source.stream) as archive:
        names = set(archive.namelist())
        stated = archive.open("mimetype").read(100) if "mimetype" in names else b""
    for name in names & _UNREAD_FOLDERS.keys():
        raise unknown_kind(_UNREAD_FOLDERS[name])
    if "xl/workbook.bin" in names:
        return "xlsb"
    folders = {name.replace("\\", "/").partition("/")[0].lower() for name in names}
    kinds = [kind for folder, kind in _OFFICE_FOLDERS.items() if {folder, "[content_types].xml"} <= folders]
    return next(iter(kinds + [kind for mark, kind in _STATED_TYPES.items() if mark in stated]), "zip")


def decompressed(source: Source) -> Source:
    """Return the content of a gzip, bzip2 or xz file, named without its last extension."""
    return Source(_DECOMPRESSORS[source.head[:2]](source.stream), source.name.rpartition(".")[0], source.encoding)


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    """Yield an archive's listing, or the sections of a compressed file's content."""
    if kind == "compressed":
        for section in formats.sections_of(decompressed(source)):
            yield section._replace(label="decompressed") if section.label == "" else section
        return
    entries: Iterator[tuple[int, str]]
    if kind == "zip":
        members = zipfile.ZipFile(source.stream).infolist()
        entries = (
            (item.file_size, item.filename + " (encrypted)" * (item.flag_bits & _ENCRYPTED_FLAG)) for item in members
        )
    else:
        tar = tarfile.TarFile(fileobj=source.stream)
        entries = ((item.size, item.name + "/" * item.isdir()) for item in tar)
    lines = (f"{size}\t{printable(name)}".replace("\n", "\\n") + "\n" for size, name in entries)
    yield Section("the archive's listing; `member` reads one", ["Bytes\tName\n"])
    yield Section(text=lines, heading="Bytes\tName")


def members_of(source: Source, kind: str) -> Members:
    source.stream.seek(0)
    if source.head.startswith(b"PK"):
        archive = zipfile.ZipFile(source.stream)
        return {item.filename: functools.partial(_open_in_zip, archive, item) for item in archive.infolist()}
    if kind not in ("tar", "compressed") or not tarfile.is_tarfile(source.stream):
        raise Unreadable("is no archive or mail, so it has no members. Leave `member` out.")
    tar: Any = tarfile.open(fileobj=source.stream)  # noqa: SIM115
    return {item.name.removeprefix("./"): functools.partial(tar.extractfile, item) for item in tar if item.isfile()}


def _open_in_zip(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise Unreadable("has that member, but it is encrypted, and needs a password.")
    return archive.open(member)
