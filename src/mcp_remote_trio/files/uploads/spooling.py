"""Content that has to be converted before it is sent, which goes through a nameless file. It blocks: use a thread."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from urllib.parse import unquote

from ...blobs.codec import encode
from ...blobs.decoding import decode_base64
from ...blobs.disk import Span, UserFile, write_all
from ...blobs.spool import temporary_file
from ...blobs.text import LongText, Text, start_of
from ...common.open_files import OpenFiles
from ...common.system import explain
from ...common.text import regex
from ...errors import FileError
from .. import media
from .opening import LocalFile

WRITTEN_BY_THE_MODEL = "(a data: URI)"
_HEAD_BYTES = 8192
_NAME_PARAMETER = regex(r";\s*(?:file)?name=\"?([^;\"]+)", re.I)


def file_of_data_uri(uri: Text, owner: OpenFiles) -> LocalFile:
    header, _, start = start_of(uri).lstrip().partition(",")
    content = start if isinstance(uri, str) else LongText((start, *uri.parts[1:]))
    parameters = [parameter.strip() for parameter in header.lower().split(";")]
    file = spool(_blocks_of(content, is_base64="base64" in parameters), owner)
    stated_type = header.partition(":")[2].partition(";")[0]
    head = file.read(0, min(_HEAD_BYTES, file.version.size))
    media_type = media.clean_type(stated_type) or media.sniff(head) or (media.UNKNOWN if stated_type else "text/plain")
    named = _NAME_PARAMETER.search(header)
    name = PureWindowsPath(unquote(named[1])).name if named else f"file{media.extension_for(media_type) or '.bin'}"
    return LocalFile(WRITTEN_BY_THE_MODEL, name, media_type, file)


def _blocks_of(content: Text, is_base64: bool) -> Iterable[bytes]:
    if not is_base64:
        text = content if isinstance(content, str) else json.loads(encode(content).whole())
        # Models leave % unescaped, and "20%de" is then not the byte 0xDE.
        with contextlib.suppress(UnicodeError):
            text = unquote(text, errors="strict")
        return [text.encode(errors="replace")]
    if content == "":
        return []
    decoded = decode_base64(unquote(content) if isinstance(content, str) else content)
    if decoded is None:
        raise FileError("That data: URI's base64 is not valid. For text, write data:text/plain,the text itself.")
    return decoded.blocks()


def spooled_file_text(source: LocalFile, depth: int, owner: OpenFiles) -> LongText:
    """Return a file's text. A byte order mark is no part of it, and line ends stay as they are."""
    return spooled_text(_pieces_of_text(source), depth, owner)


def spooled_text(pieces: Iterable[str], depth: int, owner: OpenFiles) -> LongText:
    """Return the pieces as one string on disk, escaped for a place that is `depth` times JSON inside a string."""

    def escaped(text: str) -> bytes:
        for _ in range(depth + 1):
            text = encode(text).whole()[1:-1].decode()
        return text.encode()

    file = spool(map(escaped, pieces), owner)
    return LongText((Span(file, 0, file.version.size, is_decoded=False),))


def _pieces_of_text(source: LocalFile) -> Iterator[str]:
    encoding = media.encoding_of(source.file.read(0, min(4, source.size)))
    not_text = FileError(f"{source.origin} is not UTF-8 text, so it cannot be sent as text. Send it as base64.")
    # Nearly any bytes are valid UTF-16, so that counts only with its mark.
    if encoding.endswith(("-le", "-be")):
        raise not_text
    try:
        for text in codecs.iterdecode(source.span.blocks(), encoding):
            if "\0" in text:
                raise not_text
            yield text
    except UnicodeError:
        raise not_text from None


def spool(blocks: Iterable[bytes], owner: OpenFiles) -> UserFile:
    try:
        handle = temporary_file()
        try:
            for block in blocks:
                write_all(handle, block)
        except BaseException:
            handle.close()
            raise
    except OSError as error:
        raise FileError(
            f"It could not be held in the temporary folder: {explain(error, 'Free space there.')}"
        ) from None
    return UserFile(handle, owner, "The content")
