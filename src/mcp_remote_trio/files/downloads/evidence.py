"""Whether a string that decodes is really a file. Words, ids and secrets often decode too. No I/O."""

import base64

from ...blobs.decoding import Decoded
from ...blobs.text import length_of
from .. import media
from .candidates import Base64Hint, EmbeddedFile
from .endings import is_surely_whole

# Shorter than this, a word or an id decodes too easily.
_LONG_ENOUGH = 48
# Base64 soon uses most of its alphabet. Lists of ids, hex and DNA, which also decode, do not.
_VARIED_ENOUGH = 24
# Beyond this, nothing but a file is sent as base64 under a key that says so.
_SURELY_A_FILE = 1024
# Shorter than this, a word may decode to printable characters by chance.
_SHORTEST_TEXT = 12


def is_file(candidate: EmbeddedFile, decoded: Decoded) -> bool:
    if candidate.may_be_cut and not is_surely_whole(decoded):
        return False
    hint = candidate.hint
    if hint is Base64Hint.CERTAIN or media.sniff(decoded.head):
        return True
    is_text = media.is_text(decoded.head)
    is_long_and_varied = decoded.size >= _LONG_ENOUGH and len(set(base64.b64encode(decoded.head))) >= _VARIED_ENOUGH
    if decoded.size and decoded.size in candidate.sizes:
        return is_text or decoded.size >= _LONG_ENOUGH or hint >= Base64Hint.STATED
    if length_of(candidate.text) in candidate.sizes and not is_text and decoded.size < _SURELY_A_FILE:
        return False  # The size is that of the string as it stands, so that is the file's own text.

    is_said_to_be_text = media.is_text_type(media.stated_type(candidate.info.name, candidate.info.media_type))
    if hint is Base64Hint.DECLARED:
        return is_text or is_long_and_varied or decoded.size >= _SURELY_A_FILE or _is_padded(candidate)
    if hint is Base64Hint.STATED:
        is_named = candidate.info.name is not None
        return decoded.size >= _LONG_ENOUGH or (is_named and (is_text or _is_padded(candidate)))
    if hint is Base64Hint.LIKELY:
        return is_long_and_varied or (is_said_to_be_text and is_text and decoded.size >= _SHORTEST_TEXT)
    if hint is Base64Hint.DESCRIBED and is_said_to_be_text:
        # A CSV in a legacy encoding is not UTF-8, but it still has lines.
        return decoded.size >= _SHORTEST_TEXT and (is_text or media.is_legacy_text(decoded.head))
    return hint is Base64Hint.DESCRIBED and is_long_and_varied


def _is_padded(candidate: EmbeddedFile) -> bool:
    """No word ends so."""
    return isinstance(candidate.text, str) and candidate.text.rstrip().endswith("=")
