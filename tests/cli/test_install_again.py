"""`install` over an entry that is there, and what it leaves as typed."""

import json
import tomllib

import pytest

from mcp_remote_trio.cli.install.clients import CLIENT_APPS
from mcp_remote_trio.cli.install.entry import Entry

from ..support.client import eventually
from ..support.terminal import Terminal, needs_terminal
from ..support.world import BRIDGE
from .configs import URL, cursor_has, in_cursor


async def test_earlier_options_stay_and_the_change_is_shown(world):
    first = ["--download-dir", "out", "--ignore-tool", "a", "--profile", "x", "--resource", "r", "--header", "K: ${A}"]
    cursor_has(world, work={"command": "/gone/mcp-remote-trio", "args": [URL, *first], "env": {"OWN": "hush"}, "x": 1})
    second = ["--ignore-tool", "b", "--profile", "x", "--no-resource", "--header", "k: ${B}", "--read-only"]
    done = await world.run("install", "cursor", URL, *second)
    [(name, entry)] = in_cursor(world).items()
    assert (name, entry["command"], entry["env"]["OWN"], entry["x"]) == ("work", BRIDGE, "hush", 1)
    kept = [URL, "--download-dir", "out", "--ignore-tool", "a", "--profile", "x", "--header", "k: ${B}"]
    assert entry["args"] == [*kept, "--ignore-tool", "b", "--no-resource", "--read-only"]
    for line in ("- /gone/mcp-remote-trio", "- --resource r", "+ --ignore-tool b", "+ --read-only"):
        assert f"  {line}\n" in done.stdout.replace("\r", "")
    assert "--download-dir" not in done.stdout
    assert "hush" not in done.stdout


async def test_another_profile_gets_an_entry_of_its_own(world):
    cursor_has(world, work={"command": BRIDGE, "args": [URL, "--profile", "x"]})
    await world.run("install", "cursor", URL)
    assert [entry["args"] for entry in in_cursor(world).values()] == [[URL, "--profile", "x"], [URL]]


async def test_credentials_do_not_follow_an_entry_to_another_server(world):
    arguments = [URL, "--header", "Authorization: Bearer hush", "--client-id", "c", "--read-only"]
    cursor_has(world, work={"command": BRIDGE, "args": arguments, "env": {"ARCADE_TOKEN": "hush"}})
    done = await world.run("install", "cursor", "https://other.example/mcp", "--name", "work")
    assert in_cursor(world)["work"]["args"] == ["https://other.example/mcp", "--read-only"]
    assert "hush" not in json.dumps(in_cursor(world)) + done.stdout


async def test_another_bridges_options_are_carried_over_where_they_mean_the_same(world):
    theirs = ["-y", "mcp-remote@latest", URL, "9696", "--header", "K: hush", "--transport", "http-only", "--debug"]
    cursor_has(world, **{"files-example": {"command": "npx", "args": theirs}})
    done = await world.run("install", "cursor", URL)
    assert in_cursor(world)["files-example"]["args"] == [URL, "--header", "K: hush"]
    assert "- --debug" in done.stdout
    assert "hush" not in done.stdout


async def test_a_clients_variables_stay_as_typed(world):
    options = ["--download-dir", "${workspaceFolder}/out", "--allow-dir", "${userHome}/../x"]
    options += ["--header", "Authorization: Bearer ${input:key}"]
    env = {"ARCADE_ALLOWED_DIRS": "${workspaceFolder}", "ARCADE_MCP_REMOTE_DIR": "${env:STATE}/a"}
    assert (await world.run("install", "cursor", "https://${env:HOST}/mcp", *options, **env)).returncode == 0
    entry = in_cursor(world)["gateway"]
    assert entry["args"] == ["https://${env:HOST}/mcp", *options]
    assert entry["env"].items() >= env.items()


async def test_a_variable_is_pointed_out_where_the_client_would_not_fill_it_in(world):
    assert "not known to fill in" in (await world.run("install", "codex", URL, "--rules", "${X}/r.toml")).stdout


async def test_each_client_is_given_what_it_needs_and_the_users_choice_stands(world):
    desktop = world.home / "desktop.json"
    for env, limit in (({}, "1000000"), ({"MCP_REMOTE_MAX_RESULT_BYTES": "5 MB"}, "5 MB"), ({}, "5 MB")):
        await world.run("install", "claude-desktop", URL, "--config", desktop, **env)
        [entry] = json.loads(desktop.read_text())["mcpServers"].values()
        assert entry["env"]["MCP_REMOTE_MAX_RESULT_BYTES"] == limit

    earlier = '[mcp_servers.a]\ncommand = "mcp-remote-trio"\nargs = ["a"]\nstartup_timeout_sec = 60\nenv_vars = ["OWN"]'
    codex = world.file(".codex/config.toml", earlier.encode())
    await world.run("install", "codex", "a", "--header", "K: ${KEY}")
    entry = tomllib.loads(codex.read_text())["mcp_servers"]["a"]
    assert (entry["startup_timeout_sec"], entry["env"]["MCP_REMOTE_CLIENT_START_SECONDS"]) == (60, "60")
    assert {"OWN", "KEY", "DISPLAY"} <= set(entry["env_vars"])


async def test_opencodes_entry_is_changed_in_the_file_that_has_it(world):
    world.file(".config/opencode/opencode.jsonc", b"// empty\n{}")
    path = world.file(".config/opencode/opencode.json", json.dumps({"mcp": {"w": {"command": [BRIDGE, URL]}}}).encode())
    await world.run("install", "opencode", URL, "--read-only")
    assert json.loads(path.read_text())["mcp"]["w"]["command"] == [BRIDGE, URL, "--read-only"]


async def test_without_a_terminal_the_clients_own_entry_is_left_and_pointed_out(world):
    cursor_has(world, theirs={"url": f"{URL}/"})
    assert "'theirs'" in (await world.run("install", "cursor", URL)).stdout
    assert list(in_cursor(world)) == ["theirs", "files-example"]
    assert in_cursor(world)["theirs"] == {"url": f"{URL}/"}


async def answer(world, reply, *arguments, **env):
    world.env |= env
    terminal = await Terminal().run(world, "install", *arguments)
    await eventually(lambda: b"[y/N]" in terminal.screen)
    await terminal.type(f"{reply}\n")
    assert await terminal.process.wait() == 0, terminal.screen
    await eventually(lambda: b"It works" in terminal.screen)
    return terminal.screen.decode()


@needs_terminal
async def test_the_clients_own_entry_is_taken_over_with_its_headers(world):
    gateway = await world.gateway()
    cursor_has(world, theirs={"type": "http", "url": gateway.url, "headers": {"X-Key": "hush", "X-Two": "${env:TWO}"}})
    screen = await answer(world, "y", "cursor", gateway.url, TWO="2")
    [(name, entry)] = in_cursor(world).items()
    assert (name, entry["type"], entry.keys() & {"url", "headers"}) == ("theirs", "stdio", set())
    assert "hush" not in screen + str(entry["args"])
    assert (gateway.seen[-1].headers["x-key"], gateway.seen[-1].headers["x-two"]) == ("hush", "2")


@needs_terminal
async def test_codexs_own_entry_is_taken_over_with_its_token(world):
    gateway = await world.gateway()
    theirs = f'[mcp_servers.theirs]\nurl = "{gateway.url}"\nbearer_token_env_var = "MY_TOKEN"\n'
    path = world.file(".codex/config.toml", f'{theirs}[mcp_servers.theirs.http_headers]\nA = "b"\n'.encode())
    await answer(world, "yes", "codex", gateway.url, MY_TOKEN="hush")
    assert not tomllib.loads(path.read_text())["mcp_servers"]["theirs"].keys() & {"url", "http_headers"}
    assert (gateway.seen[-1].headers["authorization"], gateway.seen[-1].headers["a"]) == ("Bearer hush", "b")


@needs_terminal
@pytest.mark.parametrize("reply", ["", "n"])
async def test_unless_the_person_agrees_it_stays(world, reply):
    gateway = await world.gateway()
    cursor_has(world, theirs={"url": gateway.url})
    await answer(world, reply, "cursor", gateway.url)
    assert len(in_cursor(world)) == 2
    assert in_cursor(world)["theirs"] == {"url": gateway.url}


@pytest.mark.parametrize("wrapper", [["env", "ARCADE_API_KEY=hush"], ["op", "run", "--", "uvx"]])
async def test_a_wrapper_stays_and_its_arguments_are_not_shown(world, wrapper):
    cursor_has(world, work={"command": wrapper[0], "args": [*wrapper[1:], "mcp-remote-trio", URL]})
    done = await world.run("install", "cursor", URL, "--read-only")
    entry = in_cursor(world)["work"]
    assert [entry["command"], *entry["args"]] == [*wrapper, "mcp-remote-trio", URL, "--read-only"]
    assert "hush" not in done.stdout + (await world.run("list")).stdout


@pytest.mark.parametrize("words", [["--api-key", "hush", URL], ["--transport", "http-only", URL], ["--debug", URL]])
async def test_an_option_that_we_do_not_take_is_dropped_and_costs_no_other(world, words):
    cursor_has(world, work={"command": BRIDGE, "args": ["--header", "K: ${K}", *words]})
    said = (await world.run("list")).stdout + (await world.run("install", "cursor", URL)).stdout
    assert in_cursor(world)["work"]["args"] == [URL, "--header", "K: ${K}"]
    assert "hush" not in said


async def test_an_entry_with_a_broken_url_can_be_replaced(world):
    cursor_has(world, work={"command": BRIDGE, "args": ["http://[bad/mcp"]})
    await world.run("install", "cursor", URL, "--name", "work")
    assert in_cursor(world)["work"]["args"] == [URL]


OURS = 'command = "mcp-remote-trio"\nargs = ["g"]\n'
LAYOUTS = [
    'model = "x"\nmcp_servers.o.command = "o"\napproval = "y"\n',
    '[mcp_servers]\ng.command = "mcp-remote-trio"\ng.args = ["g"]\no.command = "o"\n',
    f'[mcp_servers.g]\n{OURS}\n# About o\n# [mcp_servers.old]\n[mcp_servers.o]\ncommand = "o"\n',
    'mcp_servers = {o = {command = "o"}}\n[other]\nkey = """\n# no comment\n"""\n',
    f'[mcp_servers.o]\ncommand = "o"\n[other]\nkey = 1\n[mcp_servers.g]\n{OURS}# The end',
]


@pytest.mark.parametrize("before", LAYOUTS, ids=range(len(LAYOUTS)))
async def test_nothing_else_in_a_toml_file_changes_whatever_its_layout(world, before):
    def all_but_ours(text):
        document = tomllib.loads(text)
        document["mcp_servers"].pop("g", None)
        return document, [line for line in text.splitlines() if line.startswith("#")]

    path = world.file(".codex/config.toml", before.encode())
    assert (await world.run("install", "codex", "g", "--read-only")).returncode == 0
    assert tomllib.loads(path.read_text())["mcp_servers"]["g"]["args"] == ["g", "--read-only"]
    assert all_but_ours(path.read_text()) == all_but_ours(before)
    assert "# About o" not in before or "# [mcp_servers.old]\n[mcp_servers.o]" in path.read_text()
    assert (await world.run("uninstall", "codex", "g")).returncode == 0
    assert "g" not in tomllib.loads(path.read_text())["mcp_servers"]
    assert all_but_ours(path.read_text()) == all_but_ours(before)


async def test_servers_that_would_share_a_name_get_an_entry_each(world):
    urls = [f"https://mcp.files.example{path}" for path in ("/github/mcp", "/jira/mcp", "/jira/mcp?team=2")]
    for url in [*urls, *urls]:
        assert (await world.run("install", "cursor", url)).returncode == 0
    names = ["files-example", "files-example-jira", "files-example-2"]
    assert {name: entry["args"][0] for name, entry in in_cursor(world).items()} == dict(zip(names, urls, strict=True))


PROGRAMS = {
    "ours": [
        "mcp-remote-trio",
        r"C:\Tools\MCP-Remote-Trio.EXE slug",
        "/venv/bin/python3.12 -m mcp_remote_trio slug",
        "uvx --from git+https://example.com/mcp-remote-trio mcp-remote-trio serve status",
        "uv run --quiet --directory /src/mcp-remote-trio mcp-remote-trio URL",
        "pipx run --spec . mcp-remote-trio --read-only slug",
        "env A=b /opt/mcp-remote-trio URL",
        "op run --env-file .env -- uvx mcp-remote-trio slug",
    ],
    "another bridge": ["npx -y mcp-remote@latest URL", "cmd /c npx -y @arcadeai/mcp-remote slug", "mcp-remote URL"],
    "neither": [
        "npx -y @modelcontextprotocol/server-filesystem /src/mcp-remote-trio docs",
        "uvx mcp-server-git --repository /src/mcp-remote-trio",
        "uv run --with-editable /src/mcp-remote-trio server",
        "node /src/mcp-remote-trio",
        "npm run start -- /src/mcp-remote-trio",
        "docker run -i node:22 npx mcp-remote URL",
        "kubectl exec pod -- npx mcp-remote URL",
        "wsl npx mcp-remote URL",
        "ssh host mcp-remote-trio URL",
        "uvx",
    ],
}


@pytest.mark.parametrize(("kind", "line"), [(kind, line) for kind, lines in PROGRAMS.items() for line in lines])
def test_an_entry_is_a_bridge_only_if_that_is_plainly_its_program(home, kind, line):
    entry = Entry(CLIENT_APPS["opencode"], "a", {"command": line.replace("URL", URL).split()}, home)
    assert (entry.is_ours, entry.is_a_bridge) == (kind == "ours", kind != "neither")


async def test_a_bridge_in_a_container_is_left_and_pointed_out(world):
    theirs = {"command": "docker", "args": ["run", "-i", "node:22", "npx", "mcp-remote", URL]}
    cursor_has(world, work=theirs)
    assert (await world.run("install", "cursor", URL, "--name", "work")).returncode == 1
    assert (await world.run("uninstall", "cursor", "work")).returncode == 1
    assert "also has this server as 'work'" in (await world.run("install", "cursor", URL)).stdout
    assert in_cursor(world)["work"] == theirs


async def test_a_name_that_we_made_up_never_picks_an_entry(world):
    for options in ([], ["--profile", "x"]):
        await world.run("install", "cursor", URL, *options)
    assert [entry["args"] for entry in in_cursor(world).values()] == [[URL], [URL, "--profile", "x"]]


async def test_the_bare_command_stays(world):
    cursor_has(world, work={"command": "mcp-remote-trio", "args": [URL]})
    await world.run("install", "cursor", URL, "--read-only")
    assert in_cursor(world)["work"].items() >= {"command": "mcp-remote-trio", "args": [URL, "--read-only"]}.items()


async def test_repeated_options_and_a_choice_that_is_a_variable_survive(world):
    options = ["--authorize-param", "a=1", "--authorize-param", "a=2", "--transport", "${env:KIND}"]
    await world.run("install", "cursor", URL, *options)
    await world.run("install", "cursor", URL, "--read-only")
    assert in_cursor(world)["files-example"]["args"] == [URL, *options, "--read-only"]


async def test_a_headers_variable_does_not_follow_an_entry_to_another_server(world):
    env = {"KEY": "hush", "ARCADE_TOKEN": None, "OWN": None}
    cursor_has(
        world, work={"command": BRIDGE, "args": ["https://me:hush@a.example", "--header", "K: ${KEY}"], "env": env}
    )
    assert "hush" not in (await world.run("list")).stdout
    await world.run("install", "cursor", URL, "--name", "work")
    assert in_cursor(world)["work"]["env"].keys() & env.keys() == {"OWN"}
