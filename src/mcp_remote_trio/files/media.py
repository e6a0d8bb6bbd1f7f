"""Detects media types, extensions and text encodings, from a file's name or its magic bytes.

Throughout, `head` is the first bytes of a file. The first use blocks, because it imports libraries and builds a
table.
"""

import codecs
import functools
import json
import mimetypes
import re

from ..common.text import regex, word_set

UNKNOWN = "application/octet-stream"
# The formats whose signatures are long enough that ordinary data will not begin with one by chance.
_RELIABLY_SNIFFED = word_set(
    "png jpg gif webp tif heic avif psd pdf rtf zip docx xlsx pptx odt ods odp epub doc xls ppt "
    "gz bz2 xz 7z rar zst tar wav ogg flac m4a mp4 mov webm mkv avi sqlite woff woff2 wasm"
)
# Formats whose media types are also given to text files: Windows calls a CSV an Excel file, and `.dot` and `.pot`
# each have two meanings.
_ALSO_TEXT = word_set("rtf doc xls ppt")
_COMPRESSED_TYPES = {"gzip": "application/gzip", "bzip2": "application/x-bzip2", "xz": "application/x-xz"}
# The types that Python's table lacks, or maps to an extension that nobody uses, such as `.xsl` for XML.
_USUAL_EXTENSIONS = {
    "application/xml": ".xml",
    "text/xml": ".xml",
    "text/markdown": ".md",
    "application/yaml": ".yaml",
    "application/x-ndjson": ".jsonl",
    "application/x-zip-compressed": ".zip",
    "application/csv": ".csv",
    "audio/mp3": ".mp3",
    "audio/wav": ".wav",
    "image/jpg": ".jpg",
    "model/gltf-binary": ".glb",
    "text/calendar": ".ics",
}
_PLAIN_TEXT_EXTENSIONS = (".log", ".yml", ".toml", ".ini", ".sql")
# The picture formats that the models' APIs accept.
_VIEWABLE = word_set("image/png image/jpeg image/jpg image/gif image/webp")
_TEXT_TYPE = regex(r"text/.*|.*[/+-](json|ndjson|xml|yaml|csv|javascript|sql|toml|sh)|message/rfc822")
_MEDIA_TYPE = regex(r"[a-z0-9.+-]{1,50}/[a-z0-9.+_-]{1,100}")
# Control characters, except those that text uses: tab, line ends, form feed and the escape of a coloured log.
_CONTROLS = regex("[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f\x7f]")
_GLANCE_BYTES = 256
# chardet guesses right more often when it may choose only among these common encodings.
_USUAL_ENCODINGS = word_set(
    "utf-8 utf-16 utf-16-le utf-16-be utf-32 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 "
    "cp932 euc-jp gb18030 big5 cp949"
)
# The magic bytes of common formats. This one pattern is far quicker than `sniff`, which matters because it is tried
# on every long run of base64.
_SIGNATURE = regex(
    rb"""%PDF- | \x89PNG | \xff\xd8\xff | GIF8[79]a | RIFF | II\*\0 | MM\0\* | BM....\0{4} | 8BPS | <svg\b | \{\\rtf
    | PK\x03\x04 | \xd0\xcf\x11\xe0 | \x1f\x8b\x08 | BZh[1-9] | \xfd7zXZ | \x28\xb5\x2f\xfd | 7z\xbc\xaf | Rar!
    | ID3[\x02-\x04] | \xff[\xfb\xf3\xf2] | OggS | fLaC | ....ftyp | \x1a\x45\xdf\xa3 | SQLite\ f | wOF[F2] | \0asm
    | PAR1 | glTF | .{257}ustar""",
    re.VERBOSE | re.DOTALL,
)
# The start of a gzip, bzip2, xz or zstd stream. Gzip matches only without the flag which says it holds a file name.
_BARE_COMPRESSION = regex(rb"\x1f\x8b\x08[\0-\x07]|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd")
# For each format's magic bytes, the pattern that a complete file ends with.
_ENDINGS = {
    b"\x89PNG": re.compile(rb"IEND\xaeB`\x82"),
    b"\xff\xd8\xff": re.compile(rb"\xff\xd9[\0\r\n]*\Z"),  # JPEG's end of image, and any padding.
    b"GIF8": re.compile(rb"\0;\Z"),  # The end of the last block, and the trailer.
    b"<svg": re.compile(rb"(</svg>|\A<svg[^<]*/>)\s*\Z"),
    b"%PDF-": re.compile(rb"%%EOF[\s\0]*\Z"),
    # The record that ends a zip's directory, and its comment. Office's files are zips.
    b"PK\x03\x04": re.compile(rb"PK\x05\x06.{18}[\s -~]*\Z", re.DOTALL),
}


@functools.cache
def _table() -> mimetypes.MimeTypes:
    """Return our own table of media types. The system's varies between machines, and is often wrong on Windows."""
    import filetype

    table = mimetypes.MimeTypes()
    known = [(kind.mime, f".{kind.extension}") for kind in filetype.types]
    known += _USUAL_EXTENSIONS.items()
    known += [("text/plain", extension) for extension in _PLAIN_TEXT_EXTENSIONS]
    for media_type, extension in known:
        usual = table.guess_type(f"file{extension}")[0]
        table.add_type(media_type, extension)
        if usual:  # Both types map to the extension, and the extension must still map to the usual type.
            table.add_type(usual, extension)
    return table


def sniff(head: bytes) -> str | None:
    """Return the media type that the magic bytes show, or None if they match no signature long enough to trust."""
    import filetype

    kind = filetype.guess(head) if head else None
    if kind is not None and (kind.extension in _RELIABLY_SNIFFED or head.startswith(b"ID3")):
        return str(kind.mime)
    return None


def has_signature(head: bytes) -> bool:
    """Return True if the bytes start with the magic bytes of a common file format."""
    return bool(_SIGNATURE.match(head))


def is_bare_compression(head: bytes) -> bool:
    """Return True if the bytes are a plain compressed stream. That need not be a file: it may be a page cursor."""
    return bool(_BARE_COMPRESSION.match(head))


def has_format_trailer(head: bytes, tail: bytes, size: int) -> bool | None:
    """Return True if the file has its format's ending, such as a PDF's `%%EOF`, and False if it looks truncated.

    Return None if the format has no ending to check.
    """
    # RIFF (WebP, WAV) and BMP files state their size instead. RIFF's size leaves out the first eight bytes.
    if head.startswith(b"RIFF"):
        stated = 8 + int.from_bytes(head[4:8], "little")
        return size >= stated if 44 < stated < 2**31 - 2**16 else None  # A recorder that streams states no real size.
    if head.startswith(b"BM") and has_signature(head):
        return size >= int.from_bytes(head[2:6], "little")
    if head.startswith(b"<?xml") and b"<svg" in head:
        head = b"<svg"
    return next((bool(ending.search(tail)) for start, ending in _ENDINGS.items() if head.startswith(start)), None)


def is_binary_type(media_type: str | None) -> bool:
    """Return True if the media type is a format that `sniff` knows and that is never text."""
    return (extension_for(media_type) or "").removeprefix(".") in _RELIABLY_SNIFFED - _ALSO_TEXT


def is_probably_media(head: bytes) -> bool:
    """Return True if the bytes are not text, and start as a picture, sound or video does.

    Unlike `sniff`, this accepts a signature that is too short to trust alone, such as BMP's or an untagged MP3's.
    """
    import filetype

    is_binary = bool(head) and not is_text(head) and not is_legacy_text(head)
    return is_binary and (filetype.is_image(head) or filetype.is_audio(head) or filetype.is_video(head))


def clean_type(stated: str | None) -> str | None:
    """Return a media type in lower case and without parameters: `Text/CSV; charset=utf-8` gives `text/csv`.

    Return None if the type is malformed, or is `application/octet-stream`, which says nothing.
    """
    media_type = (stated or "").partition(";")[0].strip().lower()
    return media_type if _MEDIA_TYPE.fullmatch(media_type) and media_type != UNKNOWN else None


def stated_type(name: str | None, media_type: str | None) -> str | None:
    """Return the media type that was given, or else the one that the name's extension stands for."""
    return clean_type(media_type) or _type_by_name(name or "")


def type_of(name: str, head: bytes) -> str:
    """Return a file's media type: by its name, or else by its magic bytes, or else `UNKNOWN`."""
    by_name, by_content = _type_by_name(name), sniff(head)
    # Pictures are often saved under another picture's extension, and models' APIs refuse the mismatch.
    if by_content and is_viewable(by_name) and is_viewable(by_content):
        return by_content
    return by_name or by_content or UNKNOWN


def _type_by_name(name: str) -> str | None:
    _, dot, extensions = name.partition(".")
    if not dot:
        return None
    # Pass only the extensions, because `guess_type` would take a name with a colon for a URL.
    media_type, compression = _table().guess_type(f"file.{extensions}")
    return _COMPRESSED_TYPES.get(compression or "") or media_type


def extension_for(media_type: str | None) -> str | None:
    if media_type is None or media_type == UNKNOWN:
        return None
    return _USUAL_EXTENSIONS.get(media_type) or _table().guess_extension(media_type)


def is_viewable(media_type: str | None) -> bool:
    """Return True if the media type is a picture format that the models' APIs accept."""
    return clean_type(media_type) in _VIEWABLE


def is_text_type(media_type: str | None) -> bool:
    return bool(_TEXT_TYPE.fullmatch(clean_type(media_type) or ""))


def is_page_type(media_type: str) -> bool:
    return media_type in ("text/html", "application/xhtml+xml")


def encoding_of(head: bytes) -> str:
    """Return UTF-8, unless a byte order mark or a pattern of zeros shows UTF-16 or UTF-32."""
    return json.detect_encoding(head)


def guess_encoding(sample: bytes) -> str | None:
    """Return the likeliest encoding of the sample, or None if it is not text.

    A stray control character, or an invalid byte among valid non-ASCII characters, does not rule out UTF-8.
    """
    text = sample.decode(errors="replace")
    if len(_CONTROLS.findall(text[:4096])) <= 1 + len(text[:4096]) // 100:
        invalid = text.count("\ufffd") - sample.count("\ufffd".encode())
        if invalid <= (len(text) - len(text.encode("ascii", "ignore"))) // 2:
            return "utf-8-sig"
    import chardet

    guess = chardet.detect(sample, prefer_superset=True, include_encodings=_USUAL_ENCODINGS)["encoding"]
    return guess and guess.lower()


def decode_text(head: bytes, encoding: str | None = None) -> str:
    """Decode the start of a file, replacing invalid bytes. A character that the end of `head` splits is dropped."""
    return codecs.getincrementaldecoder(encoding or encoding_of(head))(errors="replace").decode(head)


def is_text(head: bytes) -> bool:
    """Return True if the bytes are certainly Unicode text: they decode cleanly, and hold no control characters."""
    text = _as_text(head)
    return bool(text) and "\ufffd" not in text


def may_be_text(head: bytes) -> bool:
    """Return True if the bytes could be text in some encoding. Control characters rule that out."""
    return bool(_as_text(head))


def is_legacy_text(head: bytes) -> bool:
    """Return True if the bytes look like lines of text in an older encoding, as in a CSV that Excel wrote.

    Lines of Unicode text pass too. Use `is_text` to tell the two apart.
    """
    text = _as_text(head)
    return "\n" in text and text.count("\ufffd") < len(text) / 4


def _as_text(head: bytes) -> str:
    """Decode the bytes, or return "" if they cannot be text."""
    # Nearly any bytes are valid UTF-16, so UTF-16 counts only with a byte order mark.
    is_unmarked = encoding_of(head).endswith(("-le", "-be"))
    # Decoding binary data is slow, and its first bytes usually give it away, so those are tested first.
    if is_unmarked or head.startswith(b"%PDF-") or _CONTROLS.search(decode_text(head[:_GLANCE_BYTES])):
        return ""
    text = decode_text(head)
    return "" if _CONTROLS.search(text) else text
