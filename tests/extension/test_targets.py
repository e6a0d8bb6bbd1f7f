"""Each reason to reject a target."""

import pytest

from mcp_remote_trio.files.extension.messages import parse_download_target, parse_upload_target
from mcp_remote_trio.files.transfers.targets import TargetRejected

from ..support.client import text_of
from ..support.http import Proxy
from .server import SIGNATURE

pytestmark = pytest.mark.tables_in_process

UPLOAD = {"fileId": "file-1", "url": f"https://store.example/u?sig={SIGNATURE}", "credentials": "omit"}
DOWNLOAD = {"url": UPLOAD["url"], "credentials": "omit", "mimeType": "text/csv", "size": 1}
AT_A_PATH = {"url": None, "path": "/u"}


def form(*fields, **changes):
    return {"method": "POST", "form": {"fields": list(fields), "fileField": "file"} | changes}


FORBIDDEN = ["Authorization", "COOKIE", "Host", "Content-Length", "Transfer-Encoding", "Proxy-Authorization", "Sec-Any"]
ROUTING = ["Forwarded", "X-Original-URL", "X-Rewrite-URL", "X-HTTP-Method-Override", "X-HTTP-Method", "X-Forwarded-For"]
ABOUT_THE_BODY = ["Content-Type", "Content-Encoding", "Content-Range", "Content-Digest", "Repr-Digest"]
URLS = [
    "/u",
    "ftp://a.example/",
    "wss://a.example/",
    "https://me@a.example/",
    "https://a.example\\@b/",
    "https://a/\nb",
    7,
]
PATHS = ["", "u", "/", "/u/", "//u", "/..", "/a/./b", "/a%2fb", "/a?b", "/é", "/u\n"]

FAULTS_OF_ANY_TARGET = [
    {"path": "/u"},
    {"url": None},
    {"credentials": None},
    {"credentials": "same-origin"},
    {"expiresAt": "soon"},
    {"timeout": 5},
    {"headers": ["X: 1"]},
    *({"url": url} for url in URLS),
    *({"url": None, "path": path} for path in PATHS),
    *({"headers": {name: "1"}} for name in [*FORBIDDEN, "Two Words", "", "X:"]),
    *({"headers": {"X": value}} for value in ["a\r\nY: 1", " a", "a\0", "€", 1]),
    {"headers": {"X-Method-Override": "get, trace"}},
    *(AT_A_PATH | {"headers": {name: "PUT"}} for name in ROUTING),
    {"credentials": "include", "headers": {"X-Method-Override": "PUT"}},
]
FAULTS_OF_AN_UPLOAD = [
    {"fileId": None},
    {"method": "PATCH"},
    {"size": 1},
    form() | {"method": None},
    *(form() | {"headers": {name: "x"}} for name in ABOUT_THE_BODY),
    *(form(fileField=name) for name in ["", 'a"', "a\\", "a\t", None]),
    *(form({"name": name, "value": "1"}) for name in ["", "file", 'a"', "a\x7f"]),
    *(form({"name": "a", "value": value}) for value in ["\r", "\n", "\0", 1, None]),
    form({"name": "a", "value": "1", "type": "text"}),
    form(encoding="utf-8"),
    form(fields={"a": "1"}),
]
FAULTS_OF_A_DOWNLOAD = [
    *({"size": size} for size in [None, -1, 1.5, "1", True]),
    {"mimeType": None},
    {"name": 1},
    {"digest": {"algorithm": "md5", "value": "A" * 43}},
    {"digest": {"algorithm": "sha-256", "value": "A" * 43 + "="}},
    {"digest": {"algorithm": "sha-256", "value": "A" * 43, "of": "all"}},
]


@pytest.mark.parametrize("fault", FAULTS_OF_ANY_TARGET + FAULTS_OF_AN_UPLOAD, ids=str)
def test_an_upload_target_is_rejected_without_being_quoted(fault):
    with pytest.raises(TargetRejected) as rejection:
        parse_upload_target(UPLOAD | fault)
    assert SIGNATURE not in str(rejection.value)


@pytest.mark.parametrize("fault", FAULTS_OF_ANY_TARGET + FAULTS_OF_A_DOWNLOAD, ids=str)
def test_a_download_target_is_rejected(fault):
    with pytest.raises(TargetRejected):
        parse_download_target(DOWNLOAD | fault)


@pytest.mark.parametrize(
    "changes",
    [
        {"_meta": {"any": {"thing": 1}}, "unknown": None, "method": None},
        {"headers": {"X-Forwarded-For": "1", "X-Empty": "", "Content-Type": "a/b; c=d"}},
        {"url": None, "path": "/a-b/.c_~/..."},
        {"expiresAt": "2026-11-04T18:30:00.123456789+02:00"},
        form({"name": "é", "value": '"\\'}),
    ],
    ids=str,
)
def test_what_the_draft_allows_is_taken(changes):
    assert parse_upload_target(UPLOAD | changes).file_id == "file-1"


def test_the_unchanged_download_target_is_taken():
    assert parse_download_target(DOWNLOAD).size == 1


@pytest.mark.parametrize(
    ("changes", "allowed", "words"),
    [
        ({"headers": {"Cookie": "a"}}, "127.0.0.1", "only the client may set"),
        ({"credentials": "include"}, "127.0.0.1", "on another origin"),
        ({"expiresAt": "2020-01-01T00:00:00Z"}, "127.0.0.1", "expired"),
        ({}, "", "not https"),
        ({"url": "https://127.0.0.1:{store}/u"}, "", "not a public address"),
        ({"url": "https://localhost:{gateway}/u"}, "", "not a public address"),
    ],
)
async def test_nothing_goes_to_a_rejected_target(gateway, store, connect, large, changes, allowed, words):
    ports = {"store": store.port, "gateway": gateway.port}
    gateway.changes = changes | ({"url": changes["url"].format(**ports)} if "url" in changes else {})
    message = text_of(await (await connect(MCP_REMOTE_DOWNLOAD_HOSTS=allowed)).call("save", file_path=large))
    assert words in message
    assert "did not run" in message
    assert (store.connections, len(gateway.calls("save"))) == (0, 1)


@pytest.mark.parametrize(
    ("url", "words"), [("https://store.test/u", "behind a proxy"), ("http://ok.test/u", "not https")]
)
async def test_behind_a_proxy_only_an_allowed_https_host_is_used(world, gateway, connect, large, url, words):
    proxy = await Proxy({}).start(world.nursery)
    gateway.changes = {"url": url}
    client = await connect(HTTPS_PROXY=proxy.root, HTTP_PROXY=proxy.root, MCP_REMOTE_DOWNLOAD_HOSTS="ok.test")
    assert words in text_of(await client.call("save", file_path=large))
    assert not proxy.connections
