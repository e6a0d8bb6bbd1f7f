import json
import sys
import tomllib
import tracemalloc

import pytest

from mcp_remote_trio.cli.install import jsonc
from mcp_remote_trio.cli.install.command import permanent_command
from mcp_remote_trio.errors import ConfigError

from ..support.fuzzing import cases
from ..support.platforms import needs_symlinks
from ..support.world import BRIDGE
from .configs import COMMENTED

URL = "https://mcp.files.example/mcp"
PLACES = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "windsurf": (".codeium/windsurf/mcp_config.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
}


ENV = {"ARCADE_API_KEY": "hush", "ARCADE_MAX_FILE_BYTES": "5 MB"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these are the locations on Linux")


async def install(world, client, *options):
    arguments = [URL, "--download-dir", "out", "--header", "X-Key: ${KEY}"]
    return await world.run("install", client, *arguments, *options, **ENV)


@linux_only
@pytest.mark.parametrize("client", PLACES)
async def test_each_client_gets_the_entry_that_print_shows(world, client):
    config_file, servers_key = PLACES[client]
    path = world.home / config_file
    printed = await install(world, client, "--print")
    assert not path.exists()

    done = await install(world, client)
    text = path.read_text()
    assert text.strip() == printed.stdout.strip()
    assert "hush" not in text
    assert "ARCADE_API_KEY" in done.stdout

    config = tomllib.loads(text) if client == "codex" else json.loads(text)
    entry = config[servers_key]["files-example"]
    words = entry["command"] if client == "opencode" else [entry["command"], *entry["args"]]
    assert words == [BRIDGE, URL, "--download-dir", str(world.home / "out"), "--header", "X-Key: ${KEY}"]
    assert entry["environment" if client == "opencode" else "env"]["ARCADE_MAX_FILE_BYTES"] == "5 MB"


@linux_only
@pytest.mark.parametrize("client", PLACES)
async def test_a_repeat_changes_nothing(world, client):
    config_file, _ = PLACES[client]
    path = world.home / config_file
    await install(world, client)
    assert "already" in (await install(world, client)).stdout
    assert not list(path.parent.glob("*.backup*"))


@needs_symlinks
@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
async def test_everything_else_in_the_file_is_kept(world, bom, newline):
    before = (bom + COMMENTED.replace("\n", newline)).encode()
    real = world.file("dotfiles/mcp.json", before)
    link = world.home / "mcp.json"
    link.symlink_to(real)
    assert (await world.run("install", "vscode", "status", "--config", link)).returncode == 0
    after = real.read_bytes()
    remaining = iter(after)
    assert all(byte in remaining for byte in before)  # Only additions.
    assert link.is_symlink()
    assert after.count(b"\n") == after.count(newline.encode())
    assert jsonc.parse(after.decode("utf-8-sig"))["servers"]["status"]["args"] == ["serve", "status"]
    assert [backup.read_bytes() for backup in world.home.glob("mcp.json.backup-*")] == [before]


async def test_toml_comments_and_the_users_own_additions_are_kept(world):
    before = '# mine\r\nmodel = "x"\r\n\r\n[mcp_servers.slug] # ours\r\ncommand = "mcp-remote"\r\n'
    before += 'env = { KEY = "v" }\r\n'
    path = world.file("config.toml", b"\xef\xbb\xbf" + before.encode())
    await world.run("install", "codex", "slug", "--config", path)
    after = path.read_bytes().decode("utf-8-sig")
    entry = tomllib.loads(after)["mcp_servers"]["slug"]
    assert entry["command"] == BRIDGE
    assert entry["env"]["KEY"] == "v"
    assert "# mine\r\n" in after
    assert "# ours" in after


@pytest.mark.parametrize("text", ["", " \n", "// note", "{}", '{"s":null}', '{"s":{"n":1,}}', '{"a":1 // c\n}'])
def test_a_value_can_be_set_in_any_valid_file(text):
    value = {"k": ["é"]}
    changed = jsonc.set_value(text, ["s", "n"], value)
    assert jsonc.parse(changed) == jsonc.parse(text) | {"s": {"n": value}}


def test_a_value_is_removed_from_any_layout_and_no_comment_with_it():
    for rng in cases(500):
        members = {name: rng.choice([1, "a, // b", {"k": [2]}]) for name in "abc"[: rng.randint(1, 3)]}
        tokens = ["{", '"s"', ":", "{"]
        for name, value in members.items():
            tokens += [json.dumps(name), f":{json.dumps(value)}", ","]
        tokens = [*tokens[: rng.choice([-1, None])], "}", "}"]
        gaps = ["", " ", "\n  ", "\r\n\t", " /* , */ ", " // ,\n"]
        text = "".join(token + ("" if token[1:2] in members else rng.choice(gaps)) for token in tokens)
        gone = rng.choice(list(members))
        changed = jsonc.remove_value(text, ["s", gone])
        assert jsonc.parse(changed) == {"s": {name: value for name, value in members.items() if name != gone}}
        assert [changed.count(mark) for mark in ("/* , */", "// ,")] == [text.count(m) for m in ("/* , */", "// ,")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"a" 1}', "line 2"),
        (b"[1]", "object"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b'{"mcpServers": {"files-example": {"command": "docker"}}}', "--name"),
    ],
)
async def test_a_file_that_cannot_be_changed_safely_is_left_alone(world, content, cause):
    path = world.file("mcp.json", content)
    done = await world.run("install", "cursor", URL, "--config", path)
    assert done.returncode == 1
    assert cause in done.stderr
    assert path.read_bytes() == content
    assert json.loads(done.stdout)["mcpServers"]["files-example"]["args"] == [URL]


@pytest.mark.parametrize(
    "arguments",
    [
        [URL, "--header", "Authorization: Bearer hush"],
        [f"{URL}?api_key=hush"],
        [f"{URL}?apitoken=hush"],
        [f"{URL}?api_key=$hush"],
        [f"{URL}?api_key=hush${{REGION}}"],
        ["https://me:hush@${HOST}/mcp"],
    ],
)
async def test_a_secret_is_never_written(world, arguments):
    done = await world.run("install", "cursor", *arguments)
    assert done.returncode == 2
    assert "hush" not in done.stdout + done.stderr
    assert list(world.home.iterdir()) == []


@pytest.mark.parametrize(("client", "variable"), [("cursor", "${env:KEY}"), ("gemini", "$KEY")])
async def test_a_variable_may_stand_for_a_secret_in_the_url(world, client, variable):
    done = await world.run("install", client, f"{URL}?api_key={variable}", "--print")
    assert f"{URL}?api_key={variable}" in done.stdout


def test_a_copy_in_a_cache_is_not_installed(home, monkeypatch):
    (home / "CACHEDIR.TAG").touch()
    monkeypatch.setattr(sys, "prefix", str(home / "archive/abc"))
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(home / "archive/abc/bin"))
    monkeypatch.setenv("PATH", str(home))
    with pytest.raises(ConfigError, match="uv tool install"):
        permanent_command()


def test_a_config_with_a_long_string_takes_a_few_times_its_size():
    text = json.dumps({"history": 'a "pasted" // text,]\n' * 100_000, "mcpServers": {}})
    tracemalloc.start()
    changed = jsonc.set_value(text, ["mcpServers", "a"], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert json.loads(changed) == json.loads(text) | {"mcpServers": {"a": 1}}
    assert peak < 8 * len(text)


@pytest.mark.parametrize(
    ("gateway", "name"),
    [
        ("engineering-productivity-tools", "engineering"),
        ("gw_31RGPrUpEZvqUXYcBqlpcTnkNm7", "gw_31RGPrUpEZv"),
        ("https://mcp.tools.internal.example.com/mcp", "tools-internal"),
    ],
)
async def test_a_default_name_is_short_and_the_gateway_still_names_the_entry(world, gateway, name):
    assert f"Added {name} to" in (await world.run("install", "cursor", gateway)).stdout
    assert f"Removed {name} from" in (await world.run("uninstall", "cursor", gateway)).stdout


@linux_only
@pytest.mark.parametrize(
    ("present", "written", "key"),
    [
        ([".config/Code - Insiders/User/settings.json"], ".config/Code - Insiders/User/mcp.json", "servers"),
        ([".config/Code/User/mcp.json", ".copilot/mcp-config.json"], ".copilot/mcp-config.json", "mcpServers"),
    ],
    ids=["only Insiders", "moved"],
)
async def test_vs_code_gets_the_entry_where_it_keeps_its_servers(world, present, written, key):
    for name in present:
        world.file(name, b'{"servers": {}, "mcpServers": {"other": {"command": "x"}}}')
    await world.run("install", "vscode", "slug")
    assert json.loads((world.home / written).read_text())[key]["slug"]["args"] == ["slug"]
    assert str(world.home / written) in (await world.run("list")).stdout
    assert (await world.run("uninstall", "vscode", "slug")).returncode == 0
