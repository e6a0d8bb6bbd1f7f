"""Whether bytes show by themselves that they are a whole file: they begin and end as their format does. No I/O."""

import re

from ...blobs.decoding import Decoded
from .. import media

_END_OF_SVG = re.compile(rb"</svg>\s*\Z")
_ENDINGS_BY_SIGNATURE = {
    b"\x89PNG": re.compile(rb"IEND\xaeB`\x82\Z"),
    b"\xff\xd8\xff": re.compile(rb"\xff\xd9[\0\r\n]*\Z"),  # JPEG's end of image, and any padding.
    b"GIF8": re.compile(rb"\0;\Z"),  # The end of the last block, and the trailer.
    b"<svg": _END_OF_SVG,
    b"<?xml": _END_OF_SVG,
    b"%PDF-": re.compile(rb"%%EOF\s*\Z"),
    # The record that ends a ZIP's central directory, and its comment. Office's files are ZIPs.
    b"PK\x03\x04": re.compile(rb"PK\x05\x06.{18}[ -~]*\Z", re.DOTALL),
}


def is_surely_whole(decoded: Decoded) -> bool:
    """False also for a format that has no ending to go by."""
    head = decoded.head
    # These state their size instead. WebP and WAV are RIFF files, which leave out their first eight bytes.
    if head.startswith(b"RIFF"):
        return decoded.size == 8 + int.from_bytes(head[4:8], "little")
    if head.startswith(b"BM"):
        return decoded.size == int.from_bytes(head[2:6], "little")
    for signature, ending in _ENDINGS_BY_SIGNATURE.items():
        if head.startswith(signature):
            return bool(ending.search(decoded.tail))
    return False


def is_whole_picture(decoded: Decoded) -> bool:
    """A document or a recording that ends well may still be only some pages or minutes of another."""
    sniffed_type = media.sniff(decoded.head)  # None for SVG and BMP.
    return is_surely_whole(decoded) and (sniffed_type is None or media.is_viewable(sniffed_type))
