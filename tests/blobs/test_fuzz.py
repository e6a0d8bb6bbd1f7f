"""The message and base64 parsers against the standard library, on whole and damaged input."""

import base64
import binascii
import json

from mcp_remote_trio.blobs.decoding import decode_base64
from mcp_remote_trio.errors import MessageError

from ..support.fuzzing import cases, damage, split
from .values import ESCAPINGS, FORMS, random_json, spool, written

REFUSED = object()


def test_a_message_is_read_as_json_reads_it_or_refused_as_json_refuses_it():
    for rng in cases(3000):
        source = rng.choice(ESCAPINGS)(json.dumps([random_json(rng)])).encode()
        if rng.random() < 0.6:
            source = damage(rng, source, b'"\\u{}[],:=/+A0 \n\xff')
        try:
            expected = json.loads(source.decode())
        except ValueError:
            expected = REFUSED
        try:
            assert written(spool(*split(rng, source))) == expected
        except MessageError:
            assert expected is REFUSED


def standard_decoding(text):
    plain = text.replace(b"\r", b"").replace(b"\n", b"").replace(b"-", b"+").replace(b"_", b"/")
    try:
        return base64.b64decode(plain + b"=" * (-len(plain) % 4), validate=True)
    except binascii.Error:
        return None


def test_base64_is_decoded_as_the_standard_library_decodes_it():
    for rng in cases(3000):
        content = rng.randbytes(rng.randrange(200))
        text = rng.choice(list(FORMS.values()))(content)
        is_damaged = rng.random() < 0.5
        if is_damaged:
            text = damage(rng, text, b"A/+-_= \n!")
        source = rng.choice(ESCAPINGS)(json.dumps([text.decode()])).encode()
        decoded = decode_base64(spool(*split(rng, source))[0])
        if decoded is None:
            # We are the stricter of the two: uneven lines and stray bits are refused.
            assert is_damaged
        else:
            assert b"".join(decoded.blocks()) == standard_decoding(text)
            assert decoded.size == len(standard_decoding(text))
