"""`--rules`, as people write and save it."""

import re
from pathlib import Path

import pytest

from mcp_remote_trio.errors import ConfigError
from mcp_remote_trio.tools.rules import parse_rules

from ..support.client import text_of
from ..support.samples import b64
from ..support.schemas import BYTES, STRING

pytestmark = pytest.mark.tables_in_process

BLOBS = {"type": "array", "items": {"type": "object", "properties": {"blob": STRING}}}
PROPERTIES = {
    "payload": STRING,
    "mode": STRING,
    "parts": BLOBS,
    "extra": {"type": "object"},
    "size": {"type": "integer"},
}


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("acme_put", lambda call: {}, PROPERTIES | {"file_base64": BYTES})
    return gateway


@pytest.fixture
def with_rules(world, gateway):
    return lambda rules: world.connect(gateway, "--rules", world.file("rules.toml", rules.encode()))


@pytest.mark.parametrize(
    ("rule", "given", "sent"),
    [
        ('takes_bytes = ["payload"]', {"payload_path": "~/a.txt"}, {"payload": "aGk="}),
        ('takes_bytes = "parts[].blob"', {"parts": [{"blob_path": "~/a.txt"}]}, {"parts": [{"blob": "aGk="}]}),
        ('takes_bytes = ["extra.x"]', {"extra": {"x_path": "~/a.txt"}}, {"extra": {"x": "aGk="}}),
        ('takes_bytes = ["extra.x.*.y"]', {"extra": {"x": [{"y_path": "~/a.txt"}]}}, {"extra": {"x": [{"y": "aGk="}]}}),
        ('takes_text = ["payload"]', {"payload_path": "~/a.txt"}, {"payload": "hi"}),
        ('takes_data_uri = ["payload"]', {"payload_path": "~/a.txt"}, {"payload": "data:text/plain;base64,aGk="}),
        (
            'takes_text_or_bytes = [{ at = "payload", set = { mode = "raw {type}" } }]',
            {"payload_path": "~/a.txt"},
            {"payload": "aGk=", "mode": "raw text/plain"},
        ),
    ],
)
async def test_a_rule_teaches_a_form(world, gateway, with_rules, rule, given, sent):
    world.file("a.txt", b"hi")
    client = await with_rules(f'[tools."ACME_*"]\n{rule}')
    assert re.search(r"\w+_path", str(given))[0] in str((await client.tools())["acme_put"])
    await client.call("acme_put", **given)
    assert gateway.calls("acme_put") == [sent]


@pytest.mark.parametrize("place", ["file_base64", "*"])
async def test_leave_alone_undoes_a_guess(gateway, with_rules, place):
    client = await with_rules(f'[tools.acme_put]\nleave_alone = ["{place}"]')
    assert (await client.tools())["acme_put"] == gateway.listed[-1]


async def test_the_users_rule_goes_before_a_built_in_one(gateway, with_rules):
    gateway.add_tool("Jira_AttachFileToIssue", lambda call: {}, {"file_content_base64": STRING})
    client = await with_rules('[tools."Jira.*"]\nleave_alone = ["file_content_base64"]')
    assert (await client.tools())["Jira_AttachFileToIssue"] == gateway.listed[-1]


async def test_a_rule_names_a_file_in_a_result(world, gateway, with_rules):
    gateway.add_tool("acme_get", lambda call: {"things": [{"x": b64(b"\x01\x02\x03")}]})
    await (await with_rules('[tools.acme_get]\nreturns_bytes = ["things.*.x"]')).call("acme_get")
    assert list(world.saved().values()) == [b"\x01\x02\x03"]


@pytest.mark.parametrize(
    ("place", "advice"),
    [("paylaod", "Did you mean payload"), ("parts.blob", "'parts.*.blob'"), ("size", "takes integer")],
)
async def test_a_place_that_the_tool_lacks_is_refused_by_name(world, gateway, with_rules, place, advice):
    client = await with_rules(f'[tools.acme_put]\ntakes_bytes = ["{place}"]')
    listing = await world.run("tools", gateway.url, "--rules", "rules.toml")
    for message in (text_of(await client.call("acme_put")), listing.stderr):
        assert repr(place) in message
        assert advice in message
    assert listing.returncode == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_it_reads_alike_however_it_was_saved(encoding, line_end):
    text = '# Pour le café\n[tools."a_*"]\nreturns_url = ["links.*"]\n'.replace("\n", line_end)
    assert parse_rules(text.encode(encoding), "rules.toml")["a_*"].returns_url == (("links", "*"),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tools.a]\ntake_bytes = []", "'take_bytes'. Did you mean takes_bytes"),
        ("[tool.a]\ntakes_bytes = []", "unknown key 'tool'"),
        ("[tools.Gmail.Send]\ntakes_bytes = []", "quotes around"),
        ('[tools]\ntakes_bytes = ["a"]', "not a tool's table"),
        ('[tools.a]\ntakes_bytes = ["a..b"]', "'a..b', which is no place"),
        ('[tools.a]\ntakes_bytes = ["a, b"]', "which is no place"),
        ("[tools.a]\nreturns_url = true", "which is no place"),
        ('[tools.a]\nreturns_text = "yes"', "true or false"),
        ('[tools.a]\ntakes_text_or_bytes = ["a"]', "Give `at` and `set`"),
        ("[tools.a_*]", "line 1"),
    ],
)
def test_a_mistake_is_refused_by_name(text, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        parse_rules(text.encode(), "rules.toml")


async def test_a_switch_that_the_tool_lacks_is_refused_by_name(with_rules):
    client = await with_rules('[tools.acme_put]\ntakes_text_or_bytes = { at = "payload", set = { mod = "raw" } }')
    assert "no 'mod' beside it" in text_of(await client.call("acme_put"))


async def test_a_missing_file_stops_the_bridge_at_once(world, gateway):
    done = await world.run(gateway.url, "--rules", "absent.toml")
    assert (done.returncode, "absent.toml" in done.stderr) == (2, True)


def test_the_manuals_example_is_valid():
    manual = (Path(__file__).parents[2] / "docs/rules.md").read_text()
    assert list(parse_rules(re.search("```toml\n(.*?)```", manual, re.S)[1].encode(), "")) == ["acme_*", "write_blob"]
