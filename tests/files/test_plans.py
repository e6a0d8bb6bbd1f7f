"""Which files a result holds or leads to. These ask the plan, so they need no process."""

import base64
import gzip
import hashlib
import json
import random
import string

import pytest

from benchmarks import rows
from mcp_remote_trio.files.downloads.plan import may_hold_files

from ..support import samples
from ..support.gateway import arcade_result
from ..support.plans import call_of, downloads_in, files_in, links_in
from ..support.samples import b64

PDF, PNG = samples.pdf(*["Words"] * 9), samples.picture(32, 32)
URL = "https://files.example/a"
RNG = random.Random(0)
IDS = ["".join(RNG.choices(string.ascii_letters, k=28)) for _ in range(100)]
CURSOR = b64(gzip.compress(RNG.randbytes(1500)))

SAVED = {
    "any key": ({"invoice": b64(PDF)}, PDF),
    "a format's name": ({"png": b64(PNG)}, PNG),
    "a table's cell": ({"columns": ["id", "doc"], "rows": [[1, b64(PDF)]]}, PDF),
    "a wrapped cell": ([{"Scan": base64.encodebytes(PNG).decode()}], PNG),
    "after words": (f"Here it is: {b64(PDF)}", PDF),
    "a notebook": ({"cells": [{"outputs": [{"data": {"image/png": b64(PNG) + "\n"}}]}]}, PNG),
}


@pytest.mark.parametrize(("payload", "content"), SAVED.values(), ids=SAVED)
def test_base64_with_a_signature_is_a_file_wherever_it_stands(payload, content):
    result = arcade_result(payload)
    assert files_in(result) == [content]
    assert may_hold_files([call_of("tool")], result, [json.dumps(result).encode()])


@pytest.mark.parametrize("separator", ["\n", "\r\n", ""])
def test_a_text_file_that_happens_to_decode_is_left(separator):
    text = separator.join(IDS)
    payload = {"name": "users.txt", "mime_type": "text/plain", "file_content": text, "size": len(text)}
    assert files_in(arcade_result(payload), "get_file") == []


@pytest.mark.parametrize("payload", [f"Next page cursor: {CURSOR}", {"next": CURSOR}, {"page_token": CURSOR}])
def test_a_compressed_cursor_is_left(payload):
    assert files_in(arcade_result(payload)) == []


@pytest.mark.parametrize(
    ("payload", "part"),
    [
        ({"name": "a.pdf", "size": len(PDF), "content": b64(PDF[:900])}, "from-0"),
        ({"truncated": True, "file": {"name": "a.pdf", "content": b64(PDF[:900])}}, "from-0"),
        ({"truncated": True, "files": [{"name": "a.pdf", "content": b64(PDF)}]}, None),
        ({"name": "a.pdf", "content": b64(PDF[:900])}, None),
    ],
)
def test_a_missing_ending_with_another_sign_of_a_cut_is_a_part(payload, part):
    assert [download.part for download in downloads_in(arcade_result(payload))] == [part]


@pytest.mark.parametrize(
    ("tool", "payload", "is_fetched"),
    [
        ("get_file", {"content": "text", "download_url": URL}, False),
        ("get_assignment", {"id": 1, "submissions_download_url": URL}, False),
        ("download_link", {"download_url": URL}, False),
        ("create_download_link", {"url": URL}, False),
        ("export_order_history", {"download_url": URL}, True),
    ],
)
def test_a_link_is_fetched_at_once_only_if_the_call_was_for_it(tool, payload, is_fetched):
    assert links_in(tool, arcade_result(payload)) == ({URL} if is_fetched else set())


def test_a_relative_download_url_is_taken_from_the_gateway():
    assert links_in("export", arcade_result({"download_url": "/files/1"})) == {"https://gateway.example/files/1"}


def test_clips_that_start_alike_are_each_read_once(monkeypatch):
    clips = [b"ID3\x03" + bytes(9000) + number.to_bytes(2) for number in range(200)]
    reads, sha256 = [], hashlib.sha256
    monkeypatch.setattr("hashlib.sha256", lambda: reads.append(1) or sha256())
    assert len(downloads_in(arcade_result([{"audio": b64(clip)} for clip in clips]))) == len(reads) == 200


@pytest.mark.parametrize(
    "payload",
    [
        rows.table(40_000),
        [{"size": 3, "value": "QUJD", "data": "abc", "encoding": "utf-8", "image_url": URL}] * 50,
        [{"sha512": RNG.randbytes(64).hex(), "signature": b64(RNG.randbytes(512)), "cursor": CURSOR[4:]}] * 50,
    ],
    ids=["orders", "telling keys", "digests"],
)
def test_a_large_table_with_no_file_is_not_worth_parsing(payload):
    result = arcade_result(payload)
    assert not may_hold_files([call_of("get_rows")], result, [json.dumps(result).encode()])
