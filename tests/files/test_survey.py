"""The quick test on a large result's bytes never changes a verdict of the rules."""

import json
import re

import pytest

from benchmarks import rows
from mcp_remote_trio.blobs import skim, unparsed
from mcp_remote_trio.files.downloads import survey
from mcp_remote_trio.files.downloads.finding import find_files, may_hold_files
from mcp_remote_trio.files.downloads.purpose import purpose_of
from mcp_remote_trio.files.downloads.tool_result import ToolCall
from mcp_remote_trio.net.urls import Url
from mcp_remote_trio.settings import Environment
from mcp_remote_trio.tools.rules import Registry

from ..support.fuzzing import cases
from ..support.gateway import arcade_result
from ..support.samples import b64
from .test_results import CASES

ENV, REGISTRY = Environment.read({}), Registry()
PDF = b64(b"%PDF-1.4\n" + bytes(range(190, 256)))
LINK = "https://example.com/a.pdf"
TOOLS = ["get", "get", "get_file", "download", "export_report", "list_rows", "scrape", "Figma_ExportImage"]
PLAIN_KEYS = ["id", "name", "rows", "a b", "é", ":x", "a,", 'q"x', "a\\", "", "*", "filename"]
TELLING_KEYS = [
    *["data", "text", "result", "file_content", "pdfBase64", 'data"x', "é data", ":data", "data,a", "data\\"],
    *["size", "encoding", "url", "image", "image_url", "signed_url", "output", "screenshot"],
    *["requires_chunked_download", "is_final", "next_offset"],
]
PLAIN_VALUES = [1, 3, True, False, None, "two words", ":", '":', ',"a', "\\", "é", '{"a": "b c"}', "a.txt"]
TELLING_VALUES = [
    *["", "QUJD", "base64", PDF, PDF[:16], PDF[:15], f"{PDF[:60]}\r\n{PDF[60:]}\n", LINK, f"Download link: {LINK}"],
    *[f"data:application/pdf;base64,{PDF}", f"See\u00a0{PDF}", f"a.pdf:{PDF}.", json.dumps({"data": PDF})],
]


@pytest.fixture(autouse=True)
def tiny_limits(monkeypatch):
    monkeypatch.setattr(skim, "MIN_UNPARSED_BYTES", 3)
    monkeypatch.setattr(unparsed, "WINDOW_BYTES", 7)
    monkeypatch.setattr(survey, "WINDOW_BYTES", 7)


def random_value(rng, depth=0):
    kind = rng.random() + (0.35 if depth == 0 else -0.15 * depth)
    if kind < 0.45:
        return rng.choice(rng.choice([PLAIN_VALUES, TELLING_VALUES]))
    if kind < 0.6 or kind > 1.25:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    keys = [rng.choice(rng.choice([PLAIN_KEYS, TELLING_KEYS])) for _ in range(rng.randrange(4))]
    return {key: random_value(rng, depth + 1) for key in keys}


def spell(rng, value):
    """As one of many encoders would."""
    separators = rng.choice([(",", ":"), (", ", ": "), (" , ", " : ")])
    text = json.dumps(value, ensure_ascii=rng.random() < 0.5, separators=separators, indent=rng.choice([None, None, 1]))

    def escape(string):
        parts = re.findall(r"\\u....|\\.|.", string[0][1:-1])
        return '"' + "".join(f"\\u{ord(part[-1]):04X}" if part in escaped else part for part in parts) + '"'

    escaped = rng.choice([[], [], ["+", "=", '\\"'], ["/", "_"], [rng.choice("dbth6;,:Q")]])
    text = re.sub(r'"(?:[^"\\]|\\.)*"', escape, text)
    return text.replace("/", "\\/") if rng.random() < 0.1 and "\\/" not in text else text


def random_result(rng):
    payload = random_value(rng)
    text = payload if isinstance(payload, str) else spell(rng, payload)
    return rng.choice(
        [
            {"content": [{"type": "text", "text": text}]},
            {"structuredContent": payload},
            {"content": [{"type": "text", "text": text}], "structuredContent": payload},
            {"content": [{"type": "text", "text": text}], "structuredContent": {"other": 1}},
            {"structuredContent": {"result": payload}},
            {"structuredContent": {"result": text}},
        ]
    )


def verdicts(tool, spelled_result):
    """Of the quick test, and of the rules."""
    call = ToolCall(tool, {}, purpose_of(tool), REGISTRY.rules_for(tool), Url.parse("https://example.com/mcp"))
    source = f'{{"jsonrpc":"2.0","id":1,"result":{spelled_result}}}'.encode()
    skimmed = skim.skim_reply("tools/call", 1, source)["result"]
    return may_hold_files(call, skimmed), find_files(call, json.loads(spelled_result), ENV).has_any


def test_it_passes_over_no_result_in_which_a_rule_finds_something():
    seen = []
    for rng in cases(8000):
        tool, result = rng.choice(TOOLS), spell(rng, random_result(rng))
        seen.append(verdict := verdicts(tool, result))
        assert verdict != (False, True), (tool, result)
    assert seen.count((True, True)) > len(seen) / 20
    assert seen.count((False, False)) > len(seen) / 4


@pytest.mark.parametrize("case", [case for case in CASES if case["save"]], ids=lambda case: case["id"])
def test_it_passes_over_no_labelled_file(case):
    content = b64(b"%PDF-1.4\n" + bytes(range(256)) * 4)
    filled = re.sub(
        r"\{\{(B64|URL):\w+\}\}", lambda mark: content if mark[1] == "B64" else LINK, json.dumps(case["payload"])
    )
    assert verdicts(case["tool"], json.dumps(arcade_result(json.loads(filled)))) == (True, True)


@pytest.mark.parametrize(
    "payload",
    [
        rows.table(40_000),
        {"products": [{"sku": "A-1", "image_url": LINK, "text": "ok", "value": "42"}] * 200},
        {"data": [["Leeds", "open", 3]] * 9},
        [{"reaction": ":smile:", "body": "Thanks a lot", "attributes": '{"data": "x"}'}] * 9,
        "id,city\n" + "3f2b8c1e-5a4d-4e6f-8a9b-0c1d2e3f4a5b,Leeds\n" * 300,
    ],
    ids=["orders", "pictures in rows", "lists as rows", "chat", "csv"],
)
def test_it_passes_over_ordinary_tables(payload):
    assert verdicts("get_rows", json.dumps(arcade_result(payload))) == (False, False)


@pytest.mark.parametrize(
    ("tool", "payload"),
    [
        ("get", {"rows": [{"data": "QUJD", "size": 3}]}),
        ("get", {"rows": [{"data": "QUJD", "encoding": "base64"}]}),
        ("export_report", {"rows": [{"image_url": LINK}]}),
        ("get", {"page": {"image": {"url": LINK}}, "rows": [1]}),
        ("download", {"requires_chunked_download": True}),
    ],
)
def test_it_weighs_siblings_and_the_tools_purpose_as_the_rules_do(tool, payload):
    assert verdicts(tool, json.dumps(arcade_result(payload))) == (True, True)


def test_a_map_with_many_telling_keys_is_parsed_and_not_searched_for_each(monkeypatch):
    searches = []
    monkeypatch.setattr(survey.Survey, "_has", lambda self, pattern: searches.append(pattern))
    table = {f"src/data/mod{number}.py": {"lines": number} for number in range(500)}
    assert verdicts("get_rows", json.dumps(arcade_result(table))) == (True, False)
    assert len(searches) < 20


def test_a_block_for_each_row_is_not_compared_with_the_whole_table(monkeypatch):
    comparisons = []
    monkeypatch.setattr(survey, "is_same_json", lambda *sources: comparisons.append(sources))
    table = [{"id": number} for number in range(50)]
    result = {"content": [{"type": "text", "text": json.dumps(row)} for row in table]}
    assert verdicts("get_rows", json.dumps(result | {"structuredContent": {"result": table}})) == (False, False)
    assert comparisons == []
