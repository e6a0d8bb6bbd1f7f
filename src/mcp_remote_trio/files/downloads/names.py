"""Chooses the name of a saved file: the one that a person would give it, sanitized for every system.

Names come from results and servers, which are untrusted. A chosen name has no folder in it, is not hidden, and is
neither a device nor a shortcut on Windows. The first use blocks, because it imports libraries.
"""

import contextlib
import re
from urllib.parse import unquote

import attrs

from ...common.text import LONGEST_PATH, normalized_key, regex, word_set
from ...net.headers import as_utf8
from ...protocol.messages import JsonObject, as_text
from .. import media

PART_EXTENSION = ".part"
_MAX_STEM_BYTES = 150
_EXTENSION = regex(r"(\.tar)?\.(?=[0-9]*[A-Za-z])[A-Za-z0-9]{1,10}\Z")
# The end of "Invoice from acme.com" is no extension.
_DOMAIN_ENDINGS = word_set(".com .net .org .edu .gov .io .co .dev .app .info .uk .de .fr .eu .us .ca .jp")
# The extension of a page or a script in a URL says nothing about the file that it sends.
_PAGE_ENDINGS = word_set(".html .htm .php .asp .aspx .ashx .jsp .cgi .do .action")
# Formats that no other format is built on, so that their signature settles the extension.
_UNMISTAKABLE = word_set("application/pdf image/png image/jpeg image/gif image/webp")
# Windows Explorer acts on these files as soon as it shows their folder, or hides that they lead elsewhere.
_SHELL_EXTENSIONS = word_set(".lnk .url .website .scf .pif .local")
_SHELL_NAMES = word_set("desktop.ini thumbs.db autorun.inf")
# To Windows these are devices, whatever spaces and extensions follow.
_DEVICE = regex(r"^(con|prn|aux|nul|conin\$|conout\$|clock\$|(com|lpt)[0-9¹²³])(?= *(\.|\Z))", re.I)
# The arguments of a call that may name the file in its result, best first.
_NAME_ARGUMENTS = (
    "filename",
    "outputfilename",
    "outputname",
    "outputpath",
    "attachmentname",
    "filepath",
    "path",
    "name",
)
_STATED_NAME = regex(r"^\W*file ?name\W*:\W*?\s*[`\"']?([^\n`\"']{1,200}\.\w{1,10})\b", re.I | re.M)
_WORD_WITH_EXTENSION = regex(r"(?<![\w./:-])[\w./-]{1,200}\.[A-Za-z][A-Za-z0-9]{1,4}\b")


@attrs.frozen
class FileInfo:
    """The name and media type that a result or a server gives for a file. Neither has been validated."""

    name: str | None = None
    media_type: str | None = None
    # True for a name from a URL, from prose or from the call's arguments, whose extension may be wrong.
    is_name_borrowed: bool = False


@attrs.frozen
class FileName:
    """A sanitized name, split so that a number can go before its extension."""

    stem: str
    extension: str
    media_type: str

    def numbered(self, number: int) -> str:
        """Return `report.pdf` for 1, `report-2.pdf` for 2, and so on."""
        suffix = f"-{number}" if number > 1 else ""
        return self.stem + suffix + self.extension


def choose_name(info: FileInfo, fallback: str, head: bytes) -> FileName:
    """Return a safe name and a media type for a file whose first bytes are `head`.

    `fallback` is the name to use if `info` has none. An extension that is missing or wrong is taken from the media
    type or the magic bytes, or else is `.bin`.
    """
    from pathvalidate import sanitize_filename  # Slow to import.

    stated_type = media.clean_type(info.media_type)
    sniffed_type = media.sniff(head)
    name = _base_name(info.name or "") or _base_name(fallback)
    stem, extension = _split(name)
    if _is_picture_of(stated_type, sniffed_type):
        stated_type = None
    if not info.is_name_borrowed and _is_picture_of(media.stated_type(name, None), sniffed_type):
        stem, extension = name, ""
    if extension and not _is_real_extension(extension, stated_type, sniffed_type, info.is_name_borrowed):
        if extension.lower() in _DOMAIN_ENDINGS or not info.is_name_borrowed:
            stem = name
        extension = ""
    if not extension:
        surest_type = sniffed_type if sniffed_type in _UNMISTAKABLE else stated_type
        extension = media.extension_for(surest_type) or media.extension_for(sniffed_type) or ".bin"

    stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    stem = str(sanitize_filename(stem, replacement_text="_", platform="universal")).lstrip(". ") or "file"
    media_type = stated_type or media.type_of(stem + extension, head)
    return FileName(*_safe_on_windows(stem, extension), media_type)


def _is_picture_of(described_type: str | None, sniffed_type: str | None) -> bool:
    """Return True if the bytes are a picture, but are described as some other type.

    The picture is then a screenshot or a cover beside a document, and the name and type are the document's.
    """
    if described_type is None or described_type == media.UNKNOWN:
        return False
    return media.is_viewable(sniffed_type) and not media.is_viewable(described_type)


def _safe_on_windows(stem: str, extension: str) -> tuple[str, str]:
    """Alter a name that Windows treats specially: `con.txt` gives `con_.txt`, and `a.lnk` gives `a.lnk.download`.

    This is done on every system, since the folder may be shared with Windows.
    """
    stem = _DEVICE.sub(r"\g<0>_", stem)
    if extension.lower() in _SHELL_EXTENSIONS:
        return stem, f"{extension}.download"
    if (stem + extension).lower() in _SHELL_NAMES:
        return f"{stem}_", extension
    return stem, extension


def _is_real_extension(extension: str, stated_type: str | None, sniffed_type: str | None, is_borrowed: bool) -> bool:
    """Return True if the name's ending should be kept as the file's extension.

    A borrowed name is held to a stricter test than one that the result states.
    """
    own_type = media.stated_type(f"file{extension}", None)
    content_type = sniffed_type if sniffed_type in _UNMISTAKABLE else stated_type
    if extension.lower() in _DOMAIN_ENDINGS:
        return False
    if extension == PART_EXTENSION:
        return True
    if not is_borrowed:
        return own_type is not None or sniffed_type not in _UNMISTAKABLE
    if extension.lower() in _PAGE_ENDINGS:
        return content_type is None or media.is_page_type(content_type)
    # A borrowed extension may be wrong, as when `report.docx` was given to a converter and a PDF came back.
    is_contradicted = sniffed_type in _UNMISTAKABLE and own_type != sniffed_type
    return not is_contradicted and not (sniffed_type is None and own_type in _UNMISTAKABLE and stated_type != own_type)


def _split(name: str) -> tuple[str, str]:
    found = _EXTENSION.search(name)
    return (name[: found.start()], found[0]) if found else (name, "")


def _base_name(path: str) -> str:
    """Return a path's last component, without invisible characters or a start that makes it hidden or an option."""
    name = re.split(r"[/\\]", path.rstrip("/\\"))[-1]
    visible = "".join(filter(str.isprintable, " ".join(name.split())))
    return visible.lstrip(".-~ ").rstrip(". ")


def _name_in_uri(uri: str) -> str:
    if uri.startswith("data:") or len(uri) > LONGEST_PATH:
        return ""
    path = re.split("[?#]", uri)[0]
    if path.startswith(("https://", "http://")) and path.count("/") < 3:  # A host alone.
        return ""
    return unquote(path.rpartition("/")[2])


def info_from_uri(uri: str, media_type: str | None) -> FileInfo:
    """Return a `FileInfo` whose name is borrowed from the last component of the URI's path."""
    return FileInfo(_name_in_uri(uri) or None, media_type, is_name_borrowed=True)


def served_name(content_disposition: str) -> str | None:
    """Return the file name in a `Content-Disposition` header. `filename*` wins (RFC 6266, section 4.3)."""
    # These are slow to import.
    from email.message import Message
    from email.utils import collapse_rfc2231_value

    headers = Message()
    # The parser raises either of these for a malformed header.
    with contextlib.suppress(ValueError, TypeError):
        headers["Content-Disposition"] = as_utf8(content_disposition)
        parameters = headers.get_params([], header="content-disposition")
        names = [value for key, value in parameters if key.lower() == "filename"]
        for name in names:
            if isinstance(name, tuple):  # That is how the parser gives a `filename*`.
                return collapse_rfc2231_value(name)
        if names:
            return unquote(names[0])  # Chrome and Firefox percent-decode a plain `filename` too.
    return None


def url_names_a_file(url: str) -> bool:
    """Return True if the URL's path ends in a known extension that is not a web page's."""
    media_type = media.stated_type(_name_in_uri(url), None)
    return media_type is not None and not media.is_page_type(media_type)


def info_from_prose(prose: str) -> FileInfo:
    """Find a file name in prose: on a line such as "Filename: a.pdf", or else the last word with a known extension."""
    stated = _STATED_NAME.search(prose)
    if stated:
        return FileInfo(stated[1])
    named = [word for word in _WORD_WITH_EXTENSION.findall(prose) if media.stated_type(word, None)]
    return FileInfo(named[-1], is_name_borrowed=True) if named else FileInfo()


def with_name_from_call(info: FileInfo, arguments: JsonObject) -> FileInfo:
    """Borrow a name from the call's arguments, such as `filename`, if the result gives the file no usable one.

    Use this only for a result's single file, since an argument cannot name several.
    """
    if info.name and (not info.is_name_borrowed or media.stated_type(info.name, None)):
        return info
    given = {normalized_key(key): as_text(value) for key, value in arguments.items()}
    for key in _NAME_ARGUMENTS:
        name = given.get(key, "")
        is_file_name = key.endswith("filename") or media.stated_type(name, None) is not None
        if 0 < len(name) <= LONGEST_PATH and is_file_name:
            return FileInfo(name, info.media_type, is_name_borrowed=True)
    return info
