import base64
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import trio

from mcp_remote_trio import __version__
from mcp_remote_trio.cli.options import WrittenOptions
from mcp_remote_trio.cli.parsing import COMMANDS, parse_arguments

from ..support.chunked import DOWNLOAD, drive
from ..support.client import eventually
from ..support.http import free_port
from ..support.oauth import AuthorizationServer
from ..support.terminal import Terminal, needs_terminal
from ..support.uploading import UPLOAD
from ..support.world import BRIDGE

ESCAPES = "\x1b[2J\x9b\u202e[bold]"
TERMINAL_CONTROL = re.compile("[\x1b\x9b\u202e]")
TYPED = {
    "count": {"type": "integer"},
    "zip": {"type": "string"},
    "loud": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"type": "string"}},
    "options": {"type": "object"},
}


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.page_size = 2
    gateway.add_tool("Drive_Upload", lambda call: {"stored": True}, UPLOAD, required=UPLOAD, description=ESCAPES)
    gateway.add_tool("typed", lambda call: call.arguments, TYPED)
    gateway.add_tool("fail", lambda call: {"isError": True, "content": [{"type": "text", "text": ESCAPES}]}, raw=True)
    return gateway


@pytest.mark.cold_start
async def test_version(world):
    assert (await world.run("--version")).stdout == f"mcp-remote-trio {__version__}\n"


async def test_the_overview_has_an_example_of_every_command(world):
    overview = (await world.run("--help")).stdout
    missing = [command for command in COMMANDS if f"mcp-remote-trio {command} " not in overview]
    assert missing == []


async def test_a_commands_help_has_an_example(world):
    said = (await world.run("call", "--help")).stdout
    assert said.index("example:") < said.index("--output") < said.index("--only-tool") < 1600 < said.index("--dpop")


async def test_a_mistyped_command_is_not_taken_for_a_gateway(world):
    assert "not a command" in (await world.run("docter", "http://127.0.0.1:1")).stderr


@pytest.mark.cold_start
async def test_tools_marks_paths_and_spells_out_escapes(world, gateway):
    listing = (await world.run("tools", gateway.url, "drive_*")).stdout
    assert listing.splitlines()[0] == "Drive_Upload(filename?, mime_type?, file_content_path [path])"
    assert not TERMINAL_CONTROL.search(listing)


async def test_tools_as_json_keeps_escapes_without_printing_them(world, gateway):
    listing = (await world.run("tools", gateway.url, "--json")).stdout
    assert [tool.get("description") for tool in json.loads(listing)][:2] == [None, ESCAPES]
    assert not TERMINAL_CONTROL.search(listing)


async def test_tools_finds_by_description_and_shows_a_single_match_whole(world, gateway):
    parameters = {
        "state": {"type": "string", "enum": ["open", "closed"], "description": "Which ones.\nAll if left out."},
        "labels": {"type": "array", "items": {"type": "object", "properties": {"colour": {"type": "string"}}}},
    }
    gateway.add_tool("Tracker_List", lambda call: {}, parameters, description="Lists things.\n\nFinds Bug reports.")
    gateway.add_tool("Tracker_ListBugs", lambda call: {}, description="Lists more.")
    found = json.loads((await world.run("tools", gateway.url, "bug", "--json")).stdout)
    assert [tool["name"] for tool in found] == ["Tracker_ListBugs", "Tracker_List"]
    whole = (await world.run("tools", gateway.url, "reports", "bug")).stdout
    assert whole == (await world.run("tools", gateway.url, "tracker.list")).stdout
    assert [line.strip() for line in whole.splitlines() if line] == [
        "Tracker_List(state?, labels?)",
        "Lists things.",
        "Finds Bug reports.",
        'state: string, optional, one of ["open", "closed"]',
        "Which ones.",
        "All if left out.",
        "labels: array, optional",
        "colour: string, optional",
    ]
    assert not TERMINAL_CONTROL.search((await world.run("tools", gateway.url, "Drive_Upload")).stdout)


TYPED_VALUES = {"count": 3, "zip": "01234", "loud": True, "tags": ["a", "b=c"], "options": {"x": 1}}


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["count=3", "zip=01234", "loud=True", "tags=a", "tags=b=c", 'options={"x": 1}'], id="pairs"),
        pytest.param([json.dumps(TYPED_VALUES)], id="one object"),
        pytest.param(["-"], id="stdin"),
    ],
)
async def test_call_types_values_by_the_schema(world, gateway, arguments):
    done = await world.run("call", gateway.url, "typed", "--json", *arguments, stdin=json.dumps(TYPED_VALUES).encode())
    assert json.loads(done.stdout)["structuredContent"] == TYPED_VALUES


async def test_call_writes_utf_8_into_a_pipe(world, gateway):
    text = "é → 日本語 🙂"
    gateway.add_tool("say", lambda call: {"content": [{"type": "text", "text": text}]} | call.arguments, raw=True)
    assert (await world.run("call", gateway.url, "say")).stdout == f"{text}\n"
    assert (await world.run("call", gateway.url, "say", '{"isError": true}')).stderr == f"{text}\n"


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
async def test_a_reader_that_has_gone_ends_the_command_quietly(world, options):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    with open(writing_end, "wb") as stdout:
        process = await world.spawn([BRIDGE, "status", *options], stdout=stdout, stderr=subprocess.PIPE)
    assert b"".join([data async for data in process.stderr]) == b""
    assert await process.wait() == 1


@pytest.mark.cold_start
async def test_call_takes_a_relative_path(world, gateway):
    world.file("a.txt", b"hi")
    done = await world.run("call", gateway.url, "drive.upload", "file_content_path=a.txt")
    assert done.returncode == 0
    assert done.stdout == '{"stored": true}\n'
    assert done.stderr == ""
    assert gateway.calls("Drive_Upload")[0]["file_content_base64"] == base64.b64encode(b"hi").decode()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["Drive_Uplod"], "Did you mean Drive_Upload?"),
        (["typed", "cuont=1"], "Did you mean count?"),
        (["typed", "count=many"], "takes integer"),
        (["typed", "{oops"], "not valid JSON"),
        (["Drive_Upload", "file_content_path=absent"], "no file at"),
        (["fail"], "\\x1b[2J"),
    ],
)
async def test_call_failures(world, gateway, arguments, said):
    done = await world.run("call", gateway.url, *arguments)
    assert done.returncode != 0
    assert done.stdout == ""
    assert said in done.stderr


@needs_terminal
async def test_ctrl_c_during_a_transfer_cleans_up(world):
    gateway = await drive(world)
    gateway.tools[f"{DOWNLOAD}Chunk"] = lambda call: trio.sleep_forever(), True
    terminal = await Terminal().run(world, "call", gateway.url, DOWNLOAD)
    process, screen = terminal.process, terminal.screen
    await eventually(lambda: b"Downloading" in screen and b"B/s" in screen)
    process.send_signal(signal.SIGINT)
    assert await process.wait() == 130
    assert world.saved() == {}
    assert b"Traceback" not in screen
    assert gateway.sessions == set()


@needs_terminal
async def test_serving_from_a_terminal_gives_a_hint(world, gateway):
    terminal = await Terminal().run(world, gateway.url)
    await eventually(lambda: b"From a terminal, try" in terminal.screen)


async def diagnose(world, url, **env):
    done = await world.run("doctor", url, "--json", **env)
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0)
    assert "hush" not in done.stdout + done.stderr
    return {check["check"]: f"{check['status']} {check['detail']}" for check in report["checks"]}


@pytest.mark.cold_start
async def test_doctor_on_a_healthy_gateway(world, gateway):
    port = str(free_port())
    checks = await diagnose(
        world, gateway.url, ARCADE_PUBLIC_UPLOAD_BASE=f"http://127.0.0.1:{port}", ARCADE_UPLOAD_PORT=port
    )
    assert [name for name, line in checks.items() if not line.startswith("ok")] == ["tls"]
    assert checks["protocol"] == "ok mock over Streamable HTTP, 2025-11-25 (handshake)"
    assert checks["tools"] == "ok 4 listed; 1 with a file parameter: Drive_Upload"


async def only_failure(world, url, **env):
    """The one check that fails, as "name: fail detail"."""
    checks = await diagnose(world, url, **env)
    [failure] = [f"{name}: {line}" for name, line in checks.items() if line.startswith("fail")]
    assert world.tabs == []
    return failure


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"ARCADE_AUTO_LOGIN": "?"}, "settings: .*ARCADE_AUTO_LOGIN"),
        ({"ARCADE_DOWNLOAD_DIR": f"{BRIDGE}/x"}, "downloads: .*Not a directory"),
    ],
)
async def test_doctor_finds_a_bad_setting(world, gateway, env, expected):
    assert re.match(expected, await only_failure(world, gateway.url, **env))


async def test_doctor_finds_a_closed_port(world):
    failure = await only_failure(world, f"http://127.0.0.1:{free_port()}")
    assert re.match("connection: .*refused", failure)


async def test_doctor_finds_a_port_without_tls(world, gateway):
    failure = await only_failure(world, gateway.url.replace("http", "https"))
    assert re.match("tls: .*serves https", failure)


async def test_doctor_finds_a_wrong_path(world, gateway):
    failure = await only_failure(world, f"{gateway.root}/typo?key=hush")
    assert re.match("protocol: .*HTTP 404", failure)


async def test_doctor_finds_a_tunnel_that_leads_elsewhere(world, gateway):
    tunnel = {"ARCADE_PUBLIC_UPLOAD_BASE": gateway.root, "ARCADE_UPLOAD_PORT": str(free_port())}
    failure = await only_failure(world, gateway.url, **tunnel)
    assert re.match("tunnel: .*Point the tunnel", failure)


@pytest.mark.parametrize(
    ("env", "expected"),
    [({}, "sign-in: .*mcp-remote-trio login"), ({"ARCADE_TOKEN": "hush"}, "sign-in: .*refused.*ARCADE_TOKEN")],
)
async def test_doctor_finds_a_missing_or_refused_credential(world, gateway, env, expected):
    authority = await AuthorizationServer().start(world.nursery)
    authority.protect(gateway)
    assert re.match(expected, await only_failure(world, gateway.url, **env))


async def test_doctor_finds_a_captive_portal(world, gateway):
    async def portal(exchange):
        await exchange.reply(200, b"<html>", {"Content-Type": "text/html"})
        return True

    gateway.intercept = portal
    assert re.match("protocol: .*web page", await only_failure(world, gateway.url))


@pytest.mark.cold_start
async def test_the_demo_takes_a_file(world):
    world.file("notes.txt", b"a few words")
    done = await world.run("demo", "notes.txt")
    assert done.returncode == 0
    assert world.saved() == {"notes.txt": b"a few words"}


async def test_the_demo_refuses_an_empty_file(world):
    done = await world.run("demo", world.file("empty", b""))
    assert "is empty" in done.stderr
    assert world.saved() == {}


async def test_the_demo_prints_what_the_readme_shows(world):
    def outline(text):
        return re.sub(r"([~/]|[A-Z]:)\S*sample\.bin|[0-9a-f]{8,}(\.\.\.)?|[0-9.]+ (s|bytes|KiB)", "_", text)

    done = await world.run("demo")
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    assert outline(done.stdout) in outline(readme)
    assert world.saved() == {}
    assert list(world.scratch.iterdir()) == []


KEYED_URL = "http://127.0.0.1:1/mcp?key=hush"


@pytest.mark.parametrize(
    "words",
    [
        [KEYED_URL, "--header", "Authorization:", "Bearer", "hush"],
        [KEYED_URL, "--header", "Authorization:Bearer", "hush"],
        [KEYED_URL, "--header=X-Note:one", "hush"],
        [KEYED_URL, "--header", "'X-Key:", "--hush1'"],
        ["--header", "X-Key:", "hush", KEYED_URL],
        ["install", "--header", "X-Key:", "hush", "cursor", KEYED_URL],
    ],
)
async def test_a_header_that_was_split_is_blamed_and_no_key_is_printed(world, words):
    done = await world.run(*words)
    assert "--header seems to be split" in done.stderr
    assert "hush" not in done.stderr


@pytest.mark.parametrize("words", [[KEYED_URL, "extra"], ["install", KEYED_URL, "cursor"]])
async def test_no_usage_error_prints_a_urls_query(world, words):
    done = await world.run(*words)
    assert done.returncode == 2
    assert "hush" not in done.stderr


def test_an_empty_header_may_be_followed_by_an_option_with_its_value():
    assert parse_arguments(["slug", "--header", "X-Empty:", "--profile=work"]).options[0] == ("--header", "X-Empty:")


def test_a_value_that_starts_with_a_dash_survives_being_written_out():
    written = WrittenOptions.of(parse_arguments(["slug", "--client-id=-abc", "--ignore-tool=-*"]))
    assert parse_arguments(written.words).options == (("--client-id", "-abc"), ("--ignore-tool", "-*"))


async def test_a_refusal_that_quotes_the_key_is_relayed_without_it(world, gateway):
    async def refuse(exchange):
        error = {"code": -32000, "message": "Bad key hush-hush-hush", "data": {"sent": ["Bearer hush-hush-hush"]}}
        if exchange.json.get("method") == "tools/call":
            await exchange.reply(400, {"jsonrpc": "2.0", "id": None, "error": error})
        return exchange.finished

    gateway.intercept = refuse
    said = (await world.run("call", gateway.url, "typed", ARCADE_TOKEN="hush-hush-hush")).stderr
    assert "Bad key [hidden]" in said
    assert "hush" not in said
