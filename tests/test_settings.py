import re
from pathlib import Path

import attrs
import pytest

from mcp_remote_trio.auth.custom_headers import parse_headers, read_header_file
from mcp_remote_trio.cli.parsing import COMMANDS, command_parser
from mcp_remote_trio.errors import ConfigError
from mcp_remote_trio.settings import Environment, gateway_url

PAGE = (Path(__file__).parent.parent / "docs/settings.md").read_text("utf-8")


def test_the_settings_page_has_every_variable_with_its_default():
    documented = dict(re.findall(r"^\| `([A-Z_]+)` \| ?`?(.*?)`? ?\|", PAGE.partition("## Network")[0], re.M))
    actual = {field.metadata["variable"]: field.metadata["default"] or "" for field in attrs.fields(Environment)}
    described = {"ARCADE_USE_KEYCHAIN": "`on` on macOS, else `off`".strip("`"), "ARCADE_OAUTH_CALLBACK_PORT": "9908"}
    described["MCP_REMOTE_MAX_RESULT_BYTES"] = "The client's limit"
    assert documented == actual | described


def test_the_settings_page_has_every_option():
    actual = set()
    for command in COMMANDS:
        for action in command_parser(command)._actions:
            actual.update(action.option_strings)
    documented = set(re.findall(r"`[^`\n]*?(--[a-z-]+)", PAGE))
    assert documented - {"--version"} == actual - {"-h"}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_settings_page_has_every_command(command):
    assert re.search(rf"^\| `\[?{command}\b", PAGE, re.M)


@pytest.mark.parametrize(
    ("text", "size"),
    [("26214400", 26214400), (" 25 MB ", 25_000_000), ("25mib", 25 * 2**20), ("1.5G", 1_500_000_000), ("1,000", 1000)],
)
def test_sizes(text, size):
    assert Environment.read({"ARCADE_MAX_FILE_BYTES": text}).max_file_bytes == size


def test_an_empty_variable_counts_as_unset():
    env = Environment.read({"ARCADE_API_KEY": " ", "ARCADE_AUTO_LOGIN": ""})
    assert env.api_key is None
    assert env.auto_login is True


def test_a_path_is_unquoted_and_expanded(home):
    env = Environment.read({"ARCADE_DOWNLOAD_DIR": '"~/a b"'})
    assert env.download_dir == home / "a b"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ARCADE_MAX_FILE_BYTES", "-1"),
        ("ARCADE_MAX_FILE_BYTES", "1,5 MB"),
        ("ARCADE_MAX_FILE_BYTES", "1.000"),
        ("ARCADE_AUTO_LOGIN", "maybe"),
        ("ARCADE_UPLOAD_PORT", "70000"),
        ("ARCADE_ALLOWED_DIRS", "relative"),
        ("ARCADE_ALLOWED_DIRS", ":"),
        ("ARCADE_ENGINE_URL", "https://ann:hush@engine.example"),
        ("ARCADE_API_KEY", "hush\nX-Injected: 1"),
        ("MCP_REMOTE_LOG_LEVEL", "loud"),
    ],
)
def test_a_bad_value_is_refused_by_name(name, text):
    with pytest.raises(ConfigError, match=name) as raised:
        Environment.read({name: text})
    assert "hush" not in str(raised.value)


@pytest.fixture
def env():
    return Environment.read({"ARCADE_ENGINE_URL": "https://engine.example/base/"})


def test_a_slug_is_a_gateway_on_the_engine(env):
    assert gateway_url("my-slug?a=b", env).whole == "https://engine.example/base/mcp/my-slug?a=b"
    assert gateway_url("my-slug", env).whole == "https://engine.example/base/mcp/my-slug"


def test_a_url_without_a_scheme_gets_a_suggestion(env):
    with pytest.raises(ConfigError, match=r"Did you mean https://host\.example/mcp\?"):
        gateway_url("host.example/mcp", env)


def test_a_gateway_without_tls_is_refused(env):
    with pytest.raises(ConfigError, match="--allow-http"):
        gateway_url("ws://host.example/mcp", env)


def test_allow_http_permits_a_gateway_without_tls(env):
    assert not gateway_url("http://host.example/mcp", env, allow_http=True).secure


@pytest.mark.parametrize(
    "saved",
    [b"X-A: 1:2\nX-B: ${KEY}", b"\xef\xbb\xbf\r\n  X-A :1:2 \t\r\n\r\n# a note\r\nX-B:${KEY}\r\n\r\n"],
    ids=["plain", "with a BOM, CRLF, spaces and a comment"],
)
def test_a_header_file_reads_the_same_however_it_was_saved(home, monkeypatch, saved):
    monkeypatch.setenv("KEY", "k\n")
    (home / "headers").write_bytes(saved)
    assert read_header_file(home / "headers") == [("X-A", "1:2"), ("X-B", "k")]


@pytest.mark.parametrize("line", ["hush", "Bad Name: hush", "A: hush\r\nB: 1", "A: ${UNSET}hush", "Host: hush"])
def test_a_bad_header_is_refused_without_quoting_it(line):
    with pytest.raises(ConfigError, match="--header 1") as raised:
        parse_headers([line], "--header", {})
    assert "hush" not in str(raised.value)
