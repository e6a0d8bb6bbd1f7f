import base64
import io
import json
import random

import pytest

from mcp_remote_trio.blobs.codec import MAX_DEPTH, decode, dumps, loads
from mcp_remote_trio.blobs.decoding import decode_base64
from mcp_remote_trio.blobs.disk import DiskFile, Span
from mcp_remote_trio.blobs.message_buffer import MessageBuffer
from mcp_remote_trio.blobs.text import LongText
from mcp_remote_trio.errors import MessageError

from .values import ESCAPINGS, FORMS, awkward_text, spool, written


@pytest.fixture
def spools_in_memory(monkeypatch):
    """Making and closing a file for each of many thousand splits would take as long as the rest."""
    monkeypatch.setattr("mcp_remote_trio.blobs.spool.temporary_file", io.BytesIO)
    monkeypatch.setattr(DiskFile, "close", lambda self: None)


def test_values_are_unchanged_at_every_split_point(spools_in_memory):
    for seed in range(60):
        rng = random.Random(seed)
        inner = {"a": awkward_text(rng), awkward_text(rng): [awkward_text(rng), 1.5]}
        document = {"text": json.dumps(inner), "copy": inner}
        source = rng.choice(ESCAPINGS)(json.dumps(document)).encode()
        assert written(spool(*(bytes([byte]) for byte in source))) == document
        for cut in range(len(source)):
            assert written(spool(source[:cut], source[cut:])) == document


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("escape", ESCAPINGS)
def test_both_copies_decode_to_the_same_bytes_at_every_split_point(spools_in_memory, form, escape):
    for size in (120, 121, 122):
        content = b"\xfb\xff\xfe" + random.Random(size).randbytes(size)
        payload = {"content": FORMS[form](content).decode()}
        source = escape(json.dumps({"text": escape(json.dumps(payload)), "copy": payload})).encode()
        for cut in range(len(source)):
            value = spool(source[:cut], source[cut:])
            inner = loads(value["text"])
            for text in (inner["content"], value["copy"]["content"]):
                assert isinstance(text, LongText)
                assert b"".join(decode_base64(text).blocks()) == content
        assert json.loads(written(dumps(inner))) == payload


@pytest.mark.parametrize("text", ["a b", "QUJDR", "QQ=", "QR==", "QQ==QUJD", "====", "é" * 4, "QUJD" * 300 + "\nDone"])
def test_what_is_not_base64_is_refused(text):
    assert decode_base64(text) is None


def test_a_repeated_run_is_stored_once_and_a_near_repeat_stays_distinct():
    first = base64.b64encode(random.Random(0).randbytes(3000))
    near = first[:-400] + b"A" * 400
    source = b'["%s","%s","%s"]' % (first, first, near)
    value = spool(*(source[start : start + 1000] for start in range(0, len(source), 1000)))
    assert value[0] == value[1]
    assert isinstance(value[0].parts[0], Span)
    assert written(value) == json.loads(source)


def test_a_bad_escape_inside_a_run_is_not_relayed():
    with pytest.raises(MessageError):
        spool(b'"%s\\x%s"' % (b"-" * 50, b"-" * 50))


def test_the_depth_limit_is_exact_and_ignores_strings():
    def nested(depth):
        return b'{"k\\"[":[[],' * (depth // 2 - 1) + b'[["' + b"[" * 500 + b'\\\\"]]' + b"]}" * (depth // 2 - 1)

    assert decode(nested(MAX_DEPTH)) == json.loads(nested(MAX_DEPTH))
    with pytest.raises(MessageError, match="nested"):
        decode(b"[" + nested(MAX_DEPTH) + b"]")


async def test_a_message_over_the_limit_is_dropped_but_its_id_is_kept():
    buffer = MessageBuffer(limit=1000)
    for piece in (b'{"method":"x","params":"', b"A" * 5000, b'","jsonrpc":"2.0","id":7}'):
        await buffer.add(piece)
    with pytest.raises(MessageError, match="over the limit"):
        await buffer.parse()
    assert buffer.envelope.id == 7
