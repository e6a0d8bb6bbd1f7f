"""A skimmed reply, written back, against what the standard library makes of the same bytes."""

import json

import pytest

from mcp_remote_trio.blobs import skim, unparsed
from mcp_remote_trio.blobs.codec import encode
from mcp_remote_trio.blobs.unparsed import Unparsed, pieces_of_string

from ..support.fuzzing import cases, damage
from .values import awkward_text, random_json


@pytest.fixture(autouse=True)
def tiny_limits(monkeypatch):
    monkeypatch.setattr(skim, "MIN_UNPARSED_BYTES", 3)
    monkeypatch.setattr(skim, "WINDOW_BYTES", 7)
    monkeypatch.setattr(unparsed, "WINDOW_BYTES", 7)


def skimmed(source, method="tools/call"):
    return skim.skim_reply(method, 7, bytearray(source))


def reply(result):
    return {"jsonrpc": "2.0", "id": 7, "result": result}


def test_what_is_skimmed_is_valid_and_goes_out_the_same_on_one_line():
    kept = 0
    for rng in cases(4000):
        text = awkward_text(rng) + rng.choice(["", "\u2028", "é\x85", "😀, 😀"])
        schema = {"type": "object", "default": random_json(rng)}
        results = {
            "tools/call": {"content": [{"type": "text", "text": text}], "structuredContent": {"a": random_json(rng)}},
            "tools/list": {"tools": [{"name": "a", "inputSchema": schema, "x": text}], "nextCursor": text},
        }
        method = rng.choice(list(results))
        spelled = json.dumps(reply(results[method]), ensure_ascii=rng.random() < 0.3, indent=rng.choice([None, 1]))
        source = spelled.encode(errors="backslashreplace") + rng.choice([b"", b"\n", b"\r\n"])
        if rng.random() < 0.6:
            source = damage(rng, source, b'"\\u{}[],:.e-0 \n\r\t\xff\xc2')
        message = skimmed(source, method)
        if message is not None:
            kept += 1
            line = b"".join(encode(message).blocks()).decode()
            assert json.loads(line) == json.loads(source.decode())
            assert len(line.splitlines()) == 1
    assert kept > 1000


def test_numbers_keep_every_digit():
    rows = b'{"n":[1.10,1e400,-0,0.1234567890123456789012,%s]}' % (b"9" * 5000)
    for space in (b"", b"\n"):
        message = skimmed(b'{"jsonrpc":"2.0",%s"id":7,"result":{"structuredContent":%s}}' % (space, rows))
        assert isinstance(message["result"]["structuredContent"], Unparsed)
        assert rows in b"".join(encode(message).blocks())


@pytest.mark.parametrize(
    "message",
    [
        reply({"content": []}) | {"id": 8},
        {"jsonrpc": "2.0", "id": 7, "method": "sampling/createMessage", "params": {"content": []}},
        {"jsonrpc": "2.0", "id": 7, "error": {"code": 1, "message": "no"}},
        [reply({"content": []})],
    ],
)
def test_only_the_expected_result_is_skimmed(message):
    assert skimmed(json.dumps(message).encode()) is None


def test_a_string_is_cut_between_its_characters():
    for rng in cases(500):
        text = "".join(rng.choices(["😀", ", ", "\\", '"', "é", "\n", "abc"], k=rng.randrange(30)))
        assert "".join(pieces_of_string(json.dumps(text, ensure_ascii=rng.random() < 0.5).encode())) == text
