"""Reads mail, as an `.eml` file or as Outlook's `.msg`: its headers, its text and its attachments."""

import datetime
import email
import email.policy
import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import olefile

from ... import media
from ..pages import Section, Unreadable
from . import Members, Source, unknown_kind

_HEADERS = ("From", "To", "Cc", "Bcc", "Reply-To", "Date", "Subject")
# Outlook and Office before 2007 share one container format, the OLE compound file. A stream's name tells them apart.
_KINDS_BY_STREAM = {"worddocument": "doc", "workbook": "xls", "book": "xls", "powerpoint document": "ppt"}
_BLOCK_TAGS = ("p", "div", "br", "tr", "li", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "table", "hr")


class _Mail(NamedTuple):
    """A parsed mail of either format. Each attachment is a name and its content."""

    headers: dict[str, str]
    text: str
    attachments: list[tuple[str, bytes]]


def kind_of_compound_file(source: Source) -> str:
    """Return the format of an OLE compound file: "msg", "doc", "xls" or "ppt". Raise `Unreadable` for any other."""
    try:
        streams = {path[0].lower() for path in olefile.OleFileIO(source.stream).listdir()}
    except (OSError, ValueError):
        raise Unreadable("is an Office file that is damaged or encrypted.") from None
    if "encryptedpackage" in streams:
        raise Unreadable("is encrypted, and needs a password.")
    if any(name.startswith("__substg1.0_") for name in streams):
        return "msg"
    for name in sorted(streams & _KINDS_BY_STREAM.keys()):
        return _KINDS_BY_STREAM[name]
    raise unknown_kind("Visio" if "visiodocument" in streams else "a Microsoft compound file")


def sections_of(source: Source, kind: str) -> Iterator[Section]:
    mail = _read_eml(source) if kind == "eml" else _read_msg(source)
    lines = [f"{name}: {' '.join(value.split())}\n" for name, value in mail.headers.items() if value]
    for name, content in _by_distinct_names(mail.attachments).items():
        lines.append(f"[attachment, which `member` reads: {name} ({len(content):,} bytes)]\n")
    yield Section("", [*lines, "\n", mail.text.replace("\r\n", "\n")])


def members_of(source: Source, kind: str) -> Members:
    mail = _read_eml(source) if kind == "eml" else _read_msg(source)
    return {
        name: functools.partial(io.BytesIO, content) for name, content in _by_distinct_names(mail.attachments).items()
    }


def _by_distinct_names(attachments: list[tuple[str, bytes]]) -> dict[str, bytes]:
    """Return the attachments by name. A repeated name is prefixed with the attachment's number, as in "2-a.pdf"."""
    named: dict[str, bytes] = {}
    for number, (name, content) in enumerate(attachments, 1):
        name = " ".join(name.split())
        named[f"{number}-{name}" if name in named else name] = content
    return named


def _read_eml(source: Source) -> _Mail:
    message = email.message_from_bytes(source.stream.read(), policy=email.policy.default)
    texts: list[str] = []
    attachments = []
    for part in _leaves(message):
        media_type = part.get_content_type()
        content = part.get_payload(0).as_bytes() if part.is_multipart() else part.get_payload(decode=True) or b""
        if media_type in ("text/plain", "text/html") and not part.get_filename() and not part.is_attachment():
            text = _decoded(content, source.encoding or part.get_content_charset())
            texts.append(_text_of_html(text) if media_type == "text/html" else text)
        else:
            attachments.append((part.get_filename() or f"attachment{media.extension_for(media_type) or ''}", content))
    return _Mail(
        {name: ", ".join(map(str, message.get_all(name, []))) for name in _HEADERS}, "\n".join(texts), attachments
    )


def _leaves(part: Any) -> Iterator[Any]:
    """Yield the leaf parts of a MIME message, with only one version from each `multipart/alternative`.

    The plain text is preferred, unless it is so much shorter than the HTML that it must be a mere notice.
    """
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    leaves = [leaf for inner in part.get_payload() for leaf in _leaves(inner)]
    if part.get_content_subtype() == "alternative":
        plain, html = (
            [leaf for leaf in leaves if leaf.get_content_type() == kind] for kind in ("text/plain", "text/html")
        )
        is_notice = sum(len(leaf.get_payload()) for leaf in plain) * 50 < sum(len(leaf.get_payload()) for leaf in html)
        leaves = [leaf for leaf in leaves if leaf not in (plain if is_notice else html)]
    yield from leaves


def _decoded(content: bytes, encoding: str | None) -> str:
    """Decode text in its stated encoding, or in a guessed one if that is missing, unknown or wrong."""
    try:
        return content.decode(encoding or "")
    except (LookupError, UnicodeError):
        return content.decode(media.guess_encoding(content) or "utf-8", errors="replace")


def _text_of_html(source: str) -> str:
    """Convert an HTML body to plain text, keeping links, table cells, struck-out text and a mark for each picture."""
    import lxml.html

    tree: Any = lxml.html.fromstring(f"<div>{re.sub(r'<[?]xml[^>]*>', '', source)}</div>")
    for element in list(tree.iter("style", "script", "title")):
        element.drop_tree()
    for element in tree.iter():
        # Line breaks in the source mean nothing. U+2028 holds the place of those that do.
        after = "\u2028" if element.tag in _BLOCK_TAGS else " | " if element.tag in ("td", "th") else ""
        if element.tag == "a" and element.get("href", "").startswith("http"):
            after = f" <{element.get('href')}>"
        elif element.tag == "img":
            after = f"[picture: {element.get('alt')}]" if element.get("alt") else "[picture]"
        elif element.tag in ("s", "del", "strike"):
            element.text, after = f"~~{element.text or ''}", "~~"
        elif element.tag in ("sup", "li"):
            element.text = ("^" if element.tag == "sup" else "- ") + (element.text or "")
        element.tail = after + (element.tail or "")
    lines = (" ".join(line.split()) for line in tree.text_content().split("\u2028"))
    return "\n".join(line for line in lines if line.strip("| "))


def _read_msg(source: Source) -> _Mail:
    return _message_in(olefile.OleFileIO(source.stream), "", source.encoding)


def _message_in(container: Any, folder: str, encoding: str | None) -> _Mail:
    """Read the message in one folder of a `.msg` file, appending the text of any mail that is attached to it.

    Each property is a stream that is named by its number and type ([MS-OXMSG], section 2.1.3).
    """

    def content(name: str) -> bytes:
        return bytes(container.openstream(name).read()) if container.get_type(name) == olefile.STGTY_STREAM else b""

    def text(number: str, within: str = folder) -> str:
        wide, narrow = (content(f"{within}__substg1.0_{number}{kind}") for kind in ("001F", "001E"))
        return (wide.decode("utf-16-le", errors="replace") or _decoded(narrow, encoding)).rstrip("\0")

    sender = f"{text('0C1A')} <{text('5D01') or text('0C1F')}>".removesuffix(" <>")
    headers = {"From": sender, "To": text("0E04"), "Cc": text("0E03"), "Subject": text("0037")}
    # The time of sending is among the properties of a fixed size, in tenths of a microsecond from 1601.
    if sent := re.search(rb"\x40\0\x39\0.{4}(.{8})", content(f"{folder}__properties_version1.0"), re.DOTALL):
        time = datetime.datetime(1601, 1, 1) + datetime.timedelta(microseconds=struct.unpack("<Q", sent[1])[0] // 10)
        headers["Date"] = f"{time:%Y-%m-%d %H:%M} UTC"
    html = _decoded(content(f"{folder}__substg1.0_10130102"), encoding) or text("1013")
    body = text("1000") or _text_of_html(html)
    if not body and content(f"{folder}__substg1.0_10090102"):
        body = "[Its text is only in Outlook's compressed RTF, which cannot be read here.]"
    attachments: list[tuple[str, bytes]] = []
    pattern = re.compile(rf"{re.escape(folder)}__attach_version1.0_#\w+/")
    for within in sorted({found[0] for path in container.listdir() if (found := pattern.match("/".join(path)))}):
        name = text("3707", within) or text("3704", within) or text("3001", within) or "attachment"
        if container.exists(f"{within}__substg1.0_3701000D"):  # A mail inside the mail.
            inner = _message_in(container, f"{within}__substg1.0_3701000D/", encoding)
            body += "\n\n[attached mail]\n" + "".join(
                f"{key}: {value}\n" for key, value in inner.headers.items() if value
            )
            body, attachments = f"{body}\n{inner.text}", attachments + inner.attachments
        else:
            attachments.append((name, content(f"{within}__substg1.0_37010102")))
    return _Mail(headers, body, attachments)
