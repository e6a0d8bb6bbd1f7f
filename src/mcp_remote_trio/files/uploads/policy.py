"""Decides whether a file may be sent. It blocks: use a thread.

1. Secrets are refused, with no override.
2. Programs' own places are closed, except to documents and media.
3. A small text that holds a token is held back.
4. If the client gives roots, we keep to them. `ARCADE_ALLOWED_DIRS` takes this rule's place.
5. An archive's members are judged by rules 1 and 3.

Rules 2 to 5 raise doubts, which the person may wave aside.
"""

import os
from pathlib import Path, PurePath
from typing import IO

import attrs

from ...blobs.disk import UserFile
from ...errors import FileError
from ...open_files import OpenFiles
from ...settings import Settings
from ...system import explain
from ...text import excerpt
from .. import media
from ..workspace import Workspace
from . import archives
from .location import Location
from .opening import LocalFile, as_spelled_on_disk, made_absolute, missing, open_regular
from .places import ProgramPlaces
from .secrets import Secrets, has_suspect_name, holds_private_key, is_secret_in_archive
from .tokens import SMALL_TEXT_BYTES, first_token

_HEAD_BYTES = 16 * 1024
_DOCUMENT_TYPES = ("image/", "audio/", "video/", "application/pdf", "application/rtf", "application/msword")
_OFFICE_TYPES = ("application/vnd.", "application/epub")


@attrs.frozen
class Doubt:
    # It completes "The file ...".
    reason: str
    # A copy elsewhere would raise it too.
    is_about_content: bool = False
    # It is about a secret inside an archive, which `--allow-dir` does not let through.
    needs_a_person: bool = False


@attrs.frozen
class Judged:
    file: LocalFile
    doubts: tuple[Doubt, ...] = ()


class Policy:
    """For one call, since the folders may change."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        env = settings.env
        self._workspace = workspace
        self._bases = (settings.terminal_folder,) if settings.terminal_folder else workspace.folders
        self._secrets = Secrets([env.state_dir, *settings.credential_files])
        self._places = ProgramPlaces()
        self._unasked = settings.allow_dirs
        self._confined_to: list[Path] | None = None
        if env.allowed_dirs is not None:
            self._confined_to = [*_resolved(env.allowed_dirs, workspace), *settings.allow_dirs]
        download_folder = workspace.download_folder(env.download_dir)
        self._chosen = [*workspace.folders, download_folder, *self._unasked, *(self._confined_to or ())]

    def exists(self, path: Path, or_a_folder: bool) -> bool:
        try:
            named = made_absolute(path, self._bases)
            self._refuse_share(named)
            found = as_spelled_on_disk(named)
            # A folder counts too, so that it is refused. But "////" is base64, and "next.js" may be a word.
            return found.is_file() or (or_a_folder and path.is_absolute() and bool(path.name) and found.is_dir())
        except (FileError, OSError):
            return False

    def open(self, path: Path, owner: OpenFiles) -> Judged:
        named = made_absolute(path, self._bases)
        try:
            return self._open(named, owner)
        except (FileNotFoundError, NotADirectoryError):
            raise missing(named) from None
        except OSError as error:
            raise FileError(f"Cannot read {named}: {explain(error)}") from None

    def _open(self, named: Path, owner: OpenFiles) -> Judged:
        self._refuse_share(named)
        # First, so that a refusal does not reveal what exists.
        self._refuse_by_place(named, Path(os.path.realpath(named)))
        found = as_spelled_on_disk(named)
        real = Path(os.path.realpath(found, strict=True))
        self._refuse_by_place(found, real)
        file, opened_at = open_regular(real, named, owner)
        if opened_at != real:
            self._refuse_by_place(found, opened_at)

        size = file.version.size
        head = file.read(0, min(_HEAD_BYTES, size))
        is_document = _is_document(file, head)
        is_searched = size <= SMALL_TEXT_BYTES and _may_be_text(head)
        text = media.decode_text(file.read(0, size) if is_searched else head)
        if holds_private_key(text) or self._secrets.include_hard_link(os.fstat(file.fileno())):
            raise _secret(named)

        location = Location(opened_at)
        doubts = self._doubts_by_place(Location(Path(os.path.normpath(found))), location, is_document)
        by_content = _doubts_by_content(opened_at, text if is_searched else "", is_document)
        if archives.is_archive(head):
            by_content += _doubts_by_members(file, found.name)
        doubts += [doubt for doubt in by_content if doubt.needs_a_person or not location.is_in(*self._unasked)]
        local = LocalFile(str(opened_at), found.name, media.type_of(found.name, head), file)
        return Judged(local, tuple(doubts))

    def _refuse_share(self, named: Path) -> None:
        """Merely touching a network share hands it the user's Windows credentials."""
        if named.drive.startswith("\\\\") and not any(map(named.is_relative_to, self._chosen)):
            raise FileError(f"{named} is on a network share. The bridge's option --allow-dir can allow it.")

    def _refuse_by_place(self, named: Path, real: Path) -> None:
        location = Location(real)
        if self._secrets.include(location) or (named != real and self._secrets.include(Location(named))):
            raise _secret(named)
        if self._confined_to is not None and not location.is_in(*self._confined_to):
            allowed = ", ".join(map(str, self._confined_to)) or "none, as there is no workspace"
            raise FileError(f"{named} is outside the folders that ARCADE_ALLOWED_DIRS allows: {allowed}.")

    def _doubts_by_place(self, named: Location, real: Location, is_document: bool) -> list[Doubt]:
        places = self._places
        if places.is_claudes_work(real) or (is_document and places.is_a_clients(real)):
            return []
        doubts = []
        if not is_document and (self._is_closed(real) or (named.path != real.path and self._is_closed(named))):
            doubts.append(Doubt("is where a program keeps its own data, which may include credentials"))
        keeps_to_roots = self._workspace.is_from_roots and self._confined_to is None
        if keeps_to_roots and not real.is_in(*self._chosen):
            doubts.append(Doubt("is outside the workspace"))
        return doubts

    def _is_closed(self, location: Location) -> bool:
        """The user has opened it by choosing a folder that is itself in such a place."""
        if not self._places.is_closed(location):
            return False
        around = [folder for folder in self._chosen if location.is_in(folder)]
        return not any(self._places.is_closed(Location(folder)) for folder in around)


def _resolved(folders: tuple[Path, ...], workspace: Workspace) -> list[Path]:
    absolute = [folder for folder in folders if folder.is_absolute()]
    relative = [folder for folder in folders if not folder.is_absolute()]
    return absolute + [base / folder for folder in relative for base in workspace.folders]


def _doubts_by_content(path: PurePath, text: str, is_document: bool) -> list[Doubt]:
    token = first_token(text)
    if token is not None:
        return [Doubt(f"holds what looks like {token.kind}, on line {token.line}", is_about_content=True)]
    if has_suspect_name(path) and not is_document:
        return [Doubt("has the name of a file that holds credentials", is_about_content=True)]
    return []


def _doubts_by_members(file: UserFile, name: str) -> list[Doubt]:
    """Return the gravest doubt about an archive: its first secret, or else its first doubtful member."""
    doubts: list[Doubt] = []
    try:
        with _as_stream(file) as source:
            for member in archives.members_of(source, name):
                shown = excerpt(member.path)
                is_text = _may_be_text(member.content[:_HEAD_BYTES])
                text = media.decode_text(member.content) if is_text else ""
                if is_secret_in_archive(member.path) or holds_private_key(text):
                    reason = f"holds {shown}, a kind of file that holds credentials"
                    return [Doubt(reason, is_about_content=True, needs_a_person=True)]
                if not doubts:
                    is_document = _has_document_signature(member.content[:_HEAD_BYTES])
                    for doubt in _doubts_by_content(member.path, text if member.is_whole else "", is_document):
                        doubts.append(attrs.evolve(doubt, reason=f"holds {shown}, which {doubt.reason}"))
    except archives.CannotInspect as error:
        doubts.append(Doubt(f"is an archive that could not be checked for secrets, as {error}", is_about_content=True))
    return doubts


def _may_be_text(head: bytes) -> bool:
    return media.sniff(head) is None or media.is_text(head)


def _is_document(file: UserFile, head: bytes) -> bool:
    """Return True for a document, picture, recording or film. The content decides, since a name can say anything."""
    if media.sniff(head) != "application/zip":
        return _has_document_signature(head)
    with _as_stream(file) as source:
        return archives.is_office_document(source)


def _has_document_signature(head: bytes) -> bool:
    media_type = media.sniff(head)
    return media_type.startswith(_DOCUMENT_TYPES + _OFFICE_TYPES) if media_type else media.is_probably_media(head)


def _as_stream(file: UserFile) -> IO[bytes]:
    return open(file.fileno(), "rb", closefd=False)


def _secret(path: Path) -> FileError:
    return FileError(f"{path} is a kind of file that holds credentials, so it is never sent. Nor may a copy be.")
