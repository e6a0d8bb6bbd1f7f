"""Converts content for upload through an anonymous temporary file. It blocks: use a thread.

A `data:` URI is decoded into a file, and a text file is escaped into a JSON string, so that neither result has to be
held in memory.
"""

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

# The `origin` of a `LocalFile` that was made from a data: URI.
WRITTEN_BY_THE_MODEL = "(a data: URI)"
_HEAD_BYTES = 8192
_NAME_PARAMETER = regex(r";\s*(?:file)?name=\"?([^;\"]+)", re.I)


def file_of_data_uri(uri: Text, owner: OpenFiles) -> LocalFile:
    """Decode a `data:` URI into a temporary file.

    The name comes from the URI's `name` or `filename` parameter, or else is "file" with the type's extension.
    """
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
    """Return the bytes of a `data:` URI's payload, which is base64 or percent-encoded text."""
    if not is_base64:
        text = content if isinstance(content, str) else json.loads(encode(content).whole())
        # Models leave % unescaped, so "20%de" may not mean the byte 0xDE. If unquoting gives invalid UTF-8, keep the
        # text.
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
    """Return a file's text as a string on disk. A byte order mark is dropped, and line endings are kept."""
    return spooled_text(_pieces_of_text(source), depth, owner)


def spooled_text(pieces: Iterable[str], depth: int, owner: OpenFiles) -> LongText:
    """Join the pieces into one JSON-escaped string on disk.

    `depth` is the number of JSON strings that the value is nested in. Each adds one more round of escaping.
    """

    def escaped(text: str) -> bytes:
        for _ in range(depth + 1):
            text = encode(text).whole()[1:-1].decode()
        return text.encode()

    file = spool(map(escaped, pieces), owner)
    return LongText((Span(file, 0, file.version.size, is_decoded=False),))


def _pieces_of_text(source: LocalFile) -> Iterator[str]:
    """Yield a file's decoded text in blocks. Raise `FileError` if the file is not text."""
    encoding = media.encoding_of(source.file.read(0, min(4, source.size)))
    not_text = FileError(f"{source.origin} is not UTF-8 text, so it cannot be sent as text. Send it as base64.")
    # Nearly any bytes are valid UTF-16, so that encoding is accepted only with a byte order mark.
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
    """Write the blocks to an anonymous temporary file, which `owner` will close."""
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
