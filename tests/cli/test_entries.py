"""From `install` in a terminal, through `list` and `doctor`, to `uninstall`."""

import json

import pytest

from ..support.client import eventually
from ..support.http import free_port
from ..support.oauth import AuthorizationServer
from ..support.terminal import Terminal, needs_terminal
from ..support.world import BRIDGE
from .configs import COMMENTED, URL, cursor_has, in_cursor


async def protected(world):
    gateway = await world.gateway()
    (await AuthorizationServer().start(world.nursery)).protect(gateway)
    return gateway


async def last_words(terminal, words, status):
    assert await terminal.process.wait() == status, terminal.screen
    await eventually(lambda: words in terminal.screen.decode().strip().rpartition("\n")[2])


@needs_terminal
async def test_in_a_terminal_it_signs_in_once_and_says_that_it_works(world):
    gateway = await protected(world)
    terminal = await Terminal().run(world, "install", "codex", gateway.url, "--profile", "work")
    await world.approve()
    await last_words(terminal, "It works", 0)
    await last_words(await Terminal().run(world, "install", "cursor", gateway.url, "--profile", "work"), "It works", 0)
    assert len(world.tabs) == 1


async def test_without_a_terminal_it_only_writes(world):
    gateway = await protected(world)
    assert (await world.run("install", "cursor", gateway.url)).returncode == 0
    assert (gateway.seen, world.tabs) == ([], [])


@needs_terminal
async def test_it_does_not_say_so_of_an_entry_that_fails(world):
    terminal = await Terminal().run(world, "install", "cursor", f"http://127.0.0.1:{free_port()}/mcp")
    await last_words(terminal, "does not work yet", 1)
    assert b"Could not connect" in terminal.screen
    assert len(in_cursor(world)) == 1


@pytest.mark.cold_start
async def test_list_shows_only_this_bridges_entries_and_no_secret(world):
    by_uvx = ["--from", "git+https://example.com/mcp-remote-trio", "mcp-remote-trio", "serve", "status"]
    cursor_has(
        world,
        a={"command": BRIDGE, "args": ["--header", "K: hush", f"{URL}?key=hush"], "env": {"ARCADE_TOKEN": "hush"}},
        b={"command": "uvx", "args": by_uvx},
        npm={"command": "npx", "args": ["mcp-remote", URL]},
        remote={"url": URL},
        odd=7,
    )
    await world.run("install", "opencode", "slug")
    world.file(".gemini/settings.json", b"{oops")
    done = await world.run("list", "--json")
    listed = [(entry["client"], entry["name"], entry["gateway"]) for entry in json.loads(done.stdout)]
    assert listed == [("cursor", "a", URL), ("cursor", "b", "status"), ("opencode", "slug", "slug")]
    assert "settings.json" in done.stderr
    assert "hush" not in done.stdout + (await world.run("list")).stdout


async def test_doctor_starts_each_entry_with_its_own_options_and_variables(world):
    gateway, locked = await world.gateway(), await protected(world)
    own = {"ARCADE_DOWNLOAD_DIR": "${workspaceFolder}/out", "ARCADE_USE_KEYCHAIN": "0"}
    cursor_has(
        world,
        good={"command": BRIDGE, "args": [gateway.url, "--header", "K: ${V}"], "env": own | {"V": 7}},
        moved={"command": "/gone/mcp-remote-trio", "args": [gateway.url]},
        typo={"command": BRIDGE, "args": [gateway.url, "--read-onyl"]},
        setting={"command": BRIDGE, "args": [gateway.url], "env": {"ARCADE_MAX_FILE_BYTES": "lots"}},
        locked={"command": BRIDGE, "args": [locked.url], "env": own},
        prompted={"command": BRIDGE, "args": [gateway.url], "env": {"ARCADE_TOKEN": "${input:token}"}},
        off={"command": "/gone/mcp-remote-trio", "disabled": True},
    )
    done = await world.run("doctor", "--json", ARCADE_TOKEN="only-in-this-shell")
    failures = {
        entry["name"]: " ".join(check["detail"] for check in entry["checks"] if check["status"] == "fail")
        for entry in json.loads(done.stdout)["entries"]
    }
    assert done.returncode == 1
    assert [name for name, detail in failures.items() if not detail] == ["good", "prompted", "off"]
    assert "Run `install` again" in failures["moved"]
    assert "did you mean --read-only?" in failures["typo"]
    assert "ARCADE_MAX_FILE_BYTES" in failures["setting"]
    assert "needs a sign-in" in failures["locked"]
    assert {(seen.headers["k"], seen.headers.get("authorization")) for seen in gateway.seen} == {("7", None)}
    assert (world.home / "out").is_dir()
    assert world.tabs == []


async def test_doctor_with_no_entry_says_what_to_do(world):
    done = await world.run("doctor")
    assert done.returncode == 1
    assert "install CLIENT GATEWAY" in done.stdout


@pytest.mark.parametrize(
    ("client", "before"), [("vscode", COMMENTED), ("codex", '# mine\n[mcp_servers.other]\ncommand = "x"\n')]
)
@pytest.mark.cold_start
async def test_uninstall_undoes_install(world, client, before):
    path = world.file("config", before.encode())
    await world.run("install", client, "slug", "--config", path)
    assert "Did you mean slug?" in (await world.run("uninstall", client, "slgu", "--config", path)).stderr
    assert "left alone" in (await world.run("uninstall", client, "other", "--config", path)).stderr
    assert (await world.run("uninstall", client, "slug", "--config", path)).returncode == 0
    assert path.read_text().rstrip() == before.rstrip()


@pytest.mark.parametrize(
    ("words", "meant"),
    [(["instal", "cursor", "a", "--name", "b"], "install"), (["Login", "a"], "login"), (["rm", "a", "b"], "uninstall")],
)
async def test_a_mistyped_command_gets_the_nearest_one(world, words, meant):
    assert f"Did you mean {meant}?" in (await world.run(*words)).stderr


@needs_terminal
async def test_one_mistyped_word_is_a_gateway_only_to_a_client(world):
    await last_words(await Terminal().run(world, "docter"), "Did you mean doctor?", 2)
    gateway = await world.gateway()
    client = await world.start("tool", ARCADE_ENGINE_URL=gateway.root)
    await client.begin_opening()
    await eventually(lambda: gateway.seen)
    assert gateway.seen[0].path == "/mcp/tool"


async def test_doctor_fills_in_geminis_variables_without_braces(world):
    gateway = await world.gateway()
    entry = {"command": BRIDGE, "args": [gateway.url, "--header", "K: Bearer $TOK"]}
    world.file(".gemini/settings.json", json.dumps({"mcpServers": {"a": entry}}).encode())
    assert (await world.run("doctor", TOK="t")).returncode == 0
    assert gateway.seen[-1].headers["k"] == "Bearer t"
