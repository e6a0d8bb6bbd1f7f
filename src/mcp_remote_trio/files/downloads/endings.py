"""Whether bytes show by themselves that they are a whole file: they begin and end as their format does. No I/O."""

import re

from ...blobs.decoding import Decoded

_ENDINGS_BY_SIGNATURE = {
    b"\x89PNG": re.compile(rb"IEND\xaeB`\x82\Z"),
    b"\xff\xd8\xff": re.compile(rb"\xff\xd9\Z"),  # JPEG's end of image.
    b"GIF8": re.compile(rb"\0;\Z"),  # The end of the last block, and the trailer.
    b"%PDF-": re.compile(rb"%%EOF\s*\Z"),
    # The end of a ZIP's central directory, with no comment. Office's files are ZIPs.
    b"PK\x03\x04": re.compile(rb"PK\x05\x06.{16}\0\0\Z", re.DOTALL),
}
# WebP and WAV open with this, and then with the size of all that follows those eight bytes.
_RIFF = b"RIFF"


def is_surely_whole(decoded: Decoded) -> bool:
    """False also for a format that has no ending to go by."""
    if decoded.head.startswith(_RIFF):
        return decoded.size == 8 + int.from_bytes(decoded.head[4:8], "little")
    for signature, ending in _ENDINGS_BY_SIGNATURE.items():
        if decoded.head.startswith(signature):
            return bool(ending.search(decoded.tail))
    return False
