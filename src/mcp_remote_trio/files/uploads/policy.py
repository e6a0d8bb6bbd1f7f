"""Decides whether a local file may be uploaded. It blocks: use a thread.

1. Secrets, such as SSH keys and `.env` files, are refused, with no override.
2. Files in programs' own data folders are held back, except for documents and media.
3. A text that contains a token, or a file with a name such as `secrets.yml`, is held back.
4. If the client gives roots, files outside them are held back. `ARCADE_ALLOWED_DIRS` replaces this rule, and files
   outside its folders are refused.
5. An archive's members are judged by rules 1 and 3, and the archive is held back if one fails.

A refusal raises `FileError`. A file that is held back is returned with a `Doubt`, which the user may override: see
`sending.Consent`.
"""

import codecs
import contextlib
import itertools
import os
from pathlib import Path, PurePath
from typing import IO

import attrs

from ...blobs.disk import Span, UserFile
from ...common.open_files import OpenFiles
from ...common.system import explain
from ...common.text import excerpt, printable
from ...errors import FileError
from ...settings import Settings
from .. import media
from ..saved_files import SavedFiles
from ..workspace import Workspace
from . import archives
from .opening import (
    LocalFile,
    NotFound,
    as_spelled_on_disk,
    made_absolute,
    missing,
    near_misses,
    open_regular,
    real_path,
)
from .protected import Location, ProgramPlaces, Secrets, has_suspect_name, holds_private_key, is_secret_in_archive
from .tokens import SMALL_TEXT_BYTES, Token, first_token

_HEAD_BYTES = 16 * 1024
# Of a longer text, only the start is searched for tokens, since that takes about 10 ms for each MiB.
_MAX_SEARCHED_BYTES = 32 * 2**20
_LONGEST_TOKEN = 10_000
_MAX_SUGGESTIONS = 5
_ADD_A_FOLDER = "The user can add its folder in this server's settings, where the variable is ARCADE_ALLOWED_DIRS."
_DOCUMENT_TYPES = ("image/", "audio/", "video/", "application/pdf", "application/rtf", "application/msword")
_OFFICE_TYPES = ("application/vnd.", "application/epub")


@attrs.frozen
class Doubt:
    """A reason not to send a file without the user's consent."""

    # Completes the sentence "The file ...", as in "is outside the workspace".
    reason: str
    # True if the doubt is not about the file's folder, so that a copy elsewhere would raise it too.
    is_about_content: bool = False
    # True for a secret inside an archive, which `--allow-dir` does not let through.
    needs_a_person: bool = False


@attrs.frozen
class JudgedFile:
    """An open file that the policy has not refused. If there are doubts, sending it needs the user's consent."""

    file: LocalFile
    doubts: tuple[Doubt, ...] = ()


class UploadPolicy:
    """Opens files under the rules above. Make one for each call, since the workspace folders may change."""

    def __init__(self, settings: Settings, saved_files: SavedFiles, workspace: Workspace) -> None:
        env = settings.env
        self._workspace = workspace
        self._saved_files = saved_files
        self._max_bytes = env.max_file_bytes
        self._bases = (settings.terminal_folder,) if settings.terminal_folder else workspace.folders
        self._secrets = Secrets([env.state_dir, *settings.credential_files])
        self._places = ProgramPlaces()
        # The folders of `--allow-dir`, whose files are sent without asking.
        self._unasked = _resolved(settings.allow_dirs, workspace)
        self._confined_to: list[Path] | None = None
        if env.allowed_dirs is not None:
            self._confined_to = [*_resolved(env.allowed_dirs, workspace), *self._unasked]
        download_folder = workspace.download_folder(env.download_dir)
        usual_folders = [Path.home() / name for name in ("Downloads", "Desktop", "Documents")]
        # Where to look for a similar name when a file is missing.
        self._searched = [*(self._bases or usual_folders), download_folder, *self._unasked]
        # Every folder that the user or the client has chosen in some way.
        self._chosen = [*workspace.folders, download_folder, *self._unasked, *(self._confined_to or ())]

    def exists(self, path: Path, or_a_folder: bool) -> bool:
        """Return True if the path names a file or, with `or_a_folder`, is a folder's absolute path."""
        try:
            named = made_absolute(path, self._bases)
            self._refuse_share(named)
            found = as_spelled_on_disk(named)
            # A folder counts so that it gets an error later. The root and relative names do not count: "////" is
            # base64, and "next.js" may be just a word.
            return found.is_file() or (or_a_folder and path.is_absolute() and bool(path.name) and found.is_dir())
        except (FileError, OSError):
            return False

    def open(self, path: Path, owner: OpenFiles) -> JudgedFile:
        """Open and judge a file, which `owner` will close. Raise `FileError` if it is refused or cannot be read."""
        named = path
        try:
            named = made_absolute(path, self._bases)
            return self._open(named, owner)
        except (FileNotFoundError, NotADirectoryError):
            raise missing(named).with_note(self._suggestions_for(named)) from None
        except NotFound as error:
            raise error.with_note(self._suggestions_for(named)) from None
        except OSError as error:
            raise FileError(f"Cannot read {named}: {explain(error)}") from None

    def _suggestions_for(self, wanted: Path) -> str:
        """Return "Did you mean ...?" for a missing file, or "" if no name is similar.

        Only files that could be sent without asking are suggested, since even a file's name may be private.
        """
        is_near = wanted.is_absolute() and len(wanted.parts) > 2 and not wanted.drive.startswith("\\\\")
        folders = [wanted.parent, *self._searched] if is_near else self._searched
        found = list(itertools.islice(filter(self._would_send, near_misses(wanted.name, folders)), _MAX_SUGGESTIONS))
        return f"Did you mean {', '.join(printable(str(path)) for path in found)}?" if found else ""

    def _would_send(self, path: Path) -> bool:
        with contextlib.suppress(FileError, OSError), OpenFiles() as files:
            return path.stat().st_size <= self._max_bytes and not self._open(path, files).doubts
        return False

    def _open(self, named: Path, owner: OpenFiles) -> JudgedFile:
        """Apply all the rules to an absolute path: first those about its location, then those about its content."""
        self._refuse_share(named)
        # Check the location before looking for the file, so that a refusal does not reveal whether it exists.
        self._refuse_by_place(named, real_path(named))
        found = as_spelled_on_disk(named)
        real = real_path(found)
        self._refuse_by_place(found, real)
        file, opened_at = open_regular(real, named, owner)
        if opened_at != real:
            self._refuse_by_place(found, opened_at)

        size = file.version.size
        head = file.read(0, min(_HEAD_BYTES, size))
        is_document = _is_document(file, head)
        token, has_private_key = _search(file, head)
        status = os.fstat(file.fileno())
        if has_private_key or self._secrets.include_hard_link(status):
            raise _secret(named)

        location = Location(opened_at)
        # A file that a bridge saved came from a gateway, so its location raises no doubt, whichever folder that is.
        record = self._saved_files.find(str(found)) or self._saved_files.find(str(opened_at))
        is_saved = record is not None and record.describes(status) and record.has_head(file)
        doubts = (
            [] if is_saved else self._doubts_by_place(Location(Path(os.path.normpath(found))), location, is_document)
        )
        by_content = _doubts_by_content(opened_at, token, is_document)
        if archives.is_archive(head):
            by_content += _doubts_by_members(file, found.name)
        doubts += [doubt for doubt in by_content if doubt.needs_a_person or not location.is_in(*self._unasked)]
        local = LocalFile(str(opened_at), found.name, media.type_of(found.name, head), file)
        return JudgedFile(local, tuple(doubts))

    def _refuse_share(self, named: Path) -> None:
        """Raise `FileError` for a UNC path outside the chosen folders.

        Merely touching a network share hands it the user's Windows credentials.
        """
        if named.drive.startswith("\\\\") and not any(map(named.is_relative_to, self._chosen)):
            raise FileError(f"{named} is on a network share. The bridge's option --allow-dir can allow it.")

    def _refuse_by_place(self, named: Path, real: Path) -> None:
        """Raise `FileError` if either path is a secret's, or the resolved path is outside `ARCADE_ALLOWED_DIRS`."""
        location = Location(real)
        if self._secrets.include(location) or (named != real and self._secrets.include(Location(named))):
            raise _secret(named)
        if self._confined_to is not None and not location.is_in(*self._confined_to):
            allowed = ", ".join(map(str, self._confined_to)) or "none, as there is no workspace"
            raise FileError(f"{named} is outside the folders that files may be sent from: {allowed}. {_ADD_A_FOLDER}")

    def _doubts_by_place(self, named: Location, real: Location, is_document: bool) -> list[Doubt]:
        """Return the doubts about a file's location: rules 2 and 4."""
        places = self._places
        if places.is_claude_task_file(real) or (is_document and places.is_client_folder(real)):
            return []
        doubts = []
        if not is_document and (self._is_closed(real) or (named.path != real.path and self._is_closed(named))):
            doubts.append(Doubt("is where a program keeps its own data, which may include credentials"))
        keeps_to_roots = self._workspace.is_from_roots and self._confined_to is None
        if keeps_to_roots and not real.is_in(*self._chosen):
            doubts.append(Doubt("is outside the workspace"))
        return doubts

    def _is_closed(self, location: Location) -> bool:
        """Return True if the location is in a program's data folder that the user has not opted into.

        The user opts in by choosing a folder that is itself in such a place: a workspace of `~/.config/nvim` opens its
        own files, but a workspace of `~` does not open `~/.config`.
        """
        if not self._places.is_closed(location):
            return False
        around = [folder for folder in self._chosen if location.is_in(folder)]
        return not any(self._places.is_closed(Location(folder)) for folder in around)


def _resolved(folders: tuple[Path, ...], workspace: Workspace) -> list[Path]:
    """Return the folders as absolute paths. A relative one is joined to each workspace folder."""
    absolute = [folder for folder in folders if folder.is_absolute()]
    relative = [folder for folder in folders if not folder.is_absolute()]
    return absolute + [base / folder for folder in relative for base in workspace.folders]


def _search(file: UserFile, head: bytes) -> tuple[Token | None, bool]:
    """Return the first token in a file, and whether it holds a private key."""
    size = file.version.size
    is_searched = _may_be_text(head) if size <= SMALL_TEXT_BYTES else media.may_be_text(head)
    if not is_searched:
        return None, holds_private_key(media.decode_text(head))
    token, lines, carried = None, 0, ""
    blocks = Span(file, 0, min(size, _MAX_SEARCHED_BYTES), is_decoded=True).blocks()
    for text in codecs.iterdecode(blocks, media.encoding_of(head), errors="replace"):
        text = carried + text
        if holds_private_key(text):
            return token, True
        if token is None and (found := first_token(text)):
            token = attrs.evolve(found, line=lines + found.line)
        carried = text[-_LONGEST_TOKEN:]  # A token may lie across two blocks.
        lines += text.count("\n") - carried.count("\n")
    return token, False


def _doubts_by_content(path: PurePath, token: Token | None, is_document: bool) -> list[Doubt]:
    """Return the doubt, if any, about a file's token or suspicious name: rule 3."""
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
                    for doubt in _doubts_by_content(member.path, first_token(text), is_document):
                        doubts.append(attrs.evolve(doubt, reason=f"holds {shown}, which {doubt.reason}"))
    except archives.CannotInspect as error:
        doubts.append(Doubt(f"is an archive that could not be checked for secrets, as {error}", is_about_content=True))
    return doubts


def _may_be_text(head: bytes) -> bool:
    """Return True unless a file's first bytes have a known format's signature and are not text."""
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
    """Return a buffered stream over an open file. Closing the stream leaves the file open."""
    return open(file.fileno(), "rb", closefd=False)


def _secret(path: Path) -> FileError:
    return FileError(f"{path} is a kind of file that holds credentials, so it is never sent. Nor may a copy be.")
