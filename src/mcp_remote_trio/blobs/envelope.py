"""What can be told of a message that cannot be parsed, from its first and last bytes. No I/O.

It decides who hears of the failure: a broken notification must not cost a call its result.
"""

import json
import re

import attrs

from ..text import regex

END_BYTES = 256

_SCALAR = rb'(?:-?[0-9]{1,18}|"[ !#-\[\]-~]*"|null)'
_MEMBER = rb'\s*"(\w+)"\s*:\s*(%s)\s*' % _SCALAR
# The members before the first that holds an object or a list, and then that one's key.
_OPENING = regex(rb'(?:\xef\xbb\xbf)?\s*\{(?P<members>(?:%s,)*)\s*(?:"(?P<next_key>\w+)"\s*:)?' % _MEMBER)
_CLOSING = regex(rb"(?:,%s)+\}\s*\Z" % _MEMBER)


@attrs.frozen
class Envelope:
    id: str | int | None = None
    # Whether it is a request or a notification. If not, it may be a response.
    has_method: bool = False
    # False for what cannot be anyone's reply, such as a bare "ping".
    looks_like_json: bool = True


def guess_envelope(head: bytes, tail: bytes) -> Envelope:
    members: dict[bytes, bytes] = {}
    opening = _OPENING.match(head)
    closing = _CLOSING.search(tail)
    if closing:
        members.update(re.findall(_MEMBER, closing[0]))
    if opening:
        members.update(re.findall(_MEMBER, opening["members"]))
    next_key = opening["next_key"] if opening else None
    try:
        message_id = json.loads(members.get(b"id", b"null"))
    except ValueError:
        message_id = None
    has_method = b"method" in members or next_key in (b"method", b"params")
    return Envelope(message_id, has_method, looks_like_json=b"{" in head)
