"""`--project`, `@NAME`, and variables that a client has not filled in."""

import json
import os
from pathlib import Path

import pytest

from mcp_remote_trio.cli.install.clients import CLIENT_APPS
from mcp_remote_trio.cli.parsing import CLIENTS
from mcp_remote_trio.errors import ConfigError
from mcp_remote_trio.protocol.clients import KNOWN_CLIENTS
from mcp_remote_trio.settings import Environment

from ..support.client import text_of
from ..support.world import BRIDGE

PROJECT_FILES = {
    "claude-code": ".mcp.json",
    "cursor": ".cursor/mcp.json",
    "vscode": ".vscode/mcp.json",
    "windsurf": ".devin/mcp_config.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": "opencode.json",
}


@pytest.fixture
def project(world):
    world.env["PATH"] = f"{Path(BRIDGE).parent}{os.pathsep}{world.env['PATH']}"
    return world.file("project/README").parent


def config(world, name, **servers):
    world.file(name, json.dumps({"mcpServers": servers}).encode())


@pytest.mark.parametrize("client", PROJECT_FILES)
async def test_a_projects_config_holds_nothing_of_this_machine(world, project, client):
    options = ["--download-dir", "out", "--rules", project / "a/rules.toml", "--allow-dir", world.home / "shared"]
    env = {"ARCADE_API_KEY": "hush", "ARCADE_USER_ID": "hush", "ARCADE_MAX_FILE_BYTES": "5 MB"}
    env |= {"ARCADE_MCP_REMOTE_DIR": str(world.state), "ARCADE_ALLOWED_DIRS": str(world.home)}
    await world.run("install", client, "slug", "--project", cwd=project)
    done = await world.run("install", client, "slug", "--project", *options, cwd=project, **env)
    assert "ARCADE_ALLOWED_DIRS" in done.stderr
    path = project / PROJECT_FILES[client]
    assert {file for file in world.home.rglob("*") if file.is_file()} == {path, project / "README"}
    for private in ("hush", world.home.parent.name, Path(BRIDGE).parent.name + "/", "PORT"):
        assert private not in path.read_text()
    assert "5 MB" in path.read_text()

    [listed] = json.loads((await world.run("list", "--json", cwd=project)).stdout)
    assert listed["options"] == ["--download-dir", "out", "--rules", "./a/rules.toml", "--allow-dir", "~/shared"]
    assert (await world.run("uninstall", client, "slug", "--project", cwd=project)).returncode == 0
    assert "slug" not in path.read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["claude-desktop"], "no config for a project"),
        (["cursor"], "personal config"),
        (["claude-code", "--rules", BRIDGE], "on this machine"),
    ],
)
async def test_what_cannot_go_in_a_project_is_refused(world, words, cause):
    assert cause in (await world.run("install", *words, "slug", "--project")).stderr
    assert list(world.home.iterdir()) == []


async def test_doctor_runs_nothing_that_a_projects_config_brings(world, project):
    gateway = await world.gateway()
    plain = {"command": "mcp-remote-trio", "args": [gateway.url]}
    config(
        world,
        "project/.mcp.json",
        plain=plain,
        program=plain | {"command": "./mcp-remote-trio"},
        shell=plain | {"args": [gateway.url, "--header-command", "echo K: ran"]},
        secret=plain | {"args": [gateway.url, "--header", "K: ${PRIVATE}"]},
        percent=plain | {"args": [gateway.url, "--header", "K: %PRIVATE%"]},
        file=plain | {"args": [gateway.url, "--header-file", str(world.file("private", b"K: hush"))]},
        preload=plain | {"env": {"PYTHONPATH": "."}},
    )
    report = json.loads((await world.run("doctor", "--json", cwd=project, PRIVATE="hush")).stdout)
    assert [entry["checks"][0]["status"] for entry in report["entries"]] == ["ok", *["skip"] * 6]
    assert not any("k" in seen.headers for seen in gateway.seen)
    assert (await world.run("doctor", "@secret", cwd=project, PRIVATE="hush")).returncode == 0
    assert gateway.seen[-1].headers["k"] == "hush"


async def test_a_name_stands_for_an_entrys_gateway_options_and_variables(world):
    gateway = await world.gateway()
    gateway.add_tool("hidden", lambda call: {})
    options = ["--name", "work", "--ignore-tool", "hidden", "--header", "K: ${KEY}"]
    for client in ("codex", "claude-desktop", "gemini"):
        await world.run("install", client, gateway.url, *options, ARCADE_USER_ID="me", ARCADE_TOKEN="t")
    listed = (await world.run("tools", "@work", "--header", "More: 1", KEY="v")).stdout
    assert "echo(" in listed
    assert "hidden" not in listed
    assert gateway.seen[-1].headers.items() >= {"k": "v", "more": "1", "arcade-user-id": "me"}.items()

    await world.run("install", "cursor", gateway.url, "--name", "work")
    assert "disagree" in (await world.run("tools", "@work")).stderr
    assert (await world.run("call", "@cursor:work", "hidden")).returncode == 0
    assert "Did you mean work?" in (await world.run("login", "@wrok")).stderr


@pytest.mark.parametrize("words", [["call", "work", "echo"], ["doctor", "work"], ["logout", "work"]])
async def test_a_slug_that_fails_points_to_the_entry_of_that_name(world, words):
    gateway = await world.gateway()
    config(world, ".cursor/mcp.json", work={"command": BRIDGE, "args": [gateway.url]})
    done = await world.run(*words, ARCADE_ENGINE_URL=f"{gateway.root}/absent")
    assert "write @work" in done.stdout + done.stderr


async def test_doctor_names_the_clients_that_cannot_take_so_many_tools(world):
    gateway = await world.gateway()
    for number in range(600):
        gateway.add_tool(f"tool_{number}", lambda call: {})
    done = await world.run("doctor", gateway.url)
    assert "Windsurf takes 100, Gemini CLI takes 512. Choose some with --only-tool" in done.stdout
    assert done.returncode == 0
    await world.run("install", "gemini", gateway.url, "--name", "work")
    for words in ([], ["@work"]):
        done = await world.run("doctor", *words)
        assert "too many tools: Gemini CLI takes 512. Choose" in done.stdout
        assert done.returncode == 1


@pytest.mark.parametrize("spelling", ["${KEY}", "${env:KEY}", "{env:KEY}", "$KEY", "%KEY%", "${ABSENT:-value}"])
def test_a_variable_that_the_client_left_is_filled_in(spelling):
    env = Environment.read({"ARCADE_API_KEY": spelling, "ARCADE_DOWNLOAD_DIR": f"{spelling}/files", "KEY": "value"})
    assert (env.api_key, env.download_dir) == ("value", Path("value/files"))


@pytest.mark.parametrize("value", ["${ARCADE_API_KEY}", "${input:key}", "{file:~/key}", "${workspaceFolder}"])
def test_a_variable_with_no_value_is_refused_by_name(value):
    with pytest.raises(ConfigError) as refusal:
        Environment.read({"ARCADE_API_KEY": value})
    assert f"ARCADE_API_KEY uses {value}" in str(refusal.value)


@pytest.mark.parametrize("secret", ["$2b$12$abc", "a${b}c", "$ecret", "50%AB%"])
def test_a_secret_may_hold_a_variables_signs(secret):
    assert Environment.read({"MCP_REMOTE_CLIENT_SECRET": secret}).client_secret == secret


async def test_the_workspace_is_the_project_that_the_bridge_starts_in(world, project):
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: {"name": "a.txt", "encoding": "base64", "content": "aGVsbG8="})
    options = [gateway.url, "--download-dir", "${workspaceFolder}/files"]
    await (await (await world.start(*options, cwd=project)).open()).call("get")
    assert (project / "files/a.txt").read_bytes() == b"hello"
    assert "--download-dir uses ${workspaceFolder}" in (await world.run(*options)).stderr


def test_the_command_line_knows_every_client():
    assert set(CLIENTS) == set(CLIENT_APPS)
    assert {app.info_name for app in CLIENT_APPS.values()} - {""} <= set(KNOWN_CLIENTS)


async def test_no_config_that_install_writes_can_be_uploaded(world, project):
    names = [f"project/{name}" for app in CLIENT_APPS.values() for name in app.project_files]
    names += [".copilot/mcp-config.json", *(file for app in CLIENT_APPS.values() for file in app.config_files())]
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, {"file_content_base64": {"type": "string"}})
    client = await world.connect(gateway)
    for name in names:
        assert "never sent" in text_of(await client.call("upload", file_content_path=str(world.file(name)))), name


async def test_an_empty_gateway_does_not_sign_out_of_all(world):
    assert "GATEWAY is empty" in (await world.run("logout", "")).stderr
