"""Files that a result lists in its `_meta`, with a client of each era."""

import gzip

import pytest

from ..support.client import text_of
from ..support.file_server import FileServer
from .conftest import LARGE
from .server import EXTENSION, digest_of

pytestmark = pytest.mark.tables_in_process


async def test_a_download_is_saved_and_reported_like_any_file(world, gateway, connect):
    gateway.offer(("../orders.csv", b"fruit\nquinces\n"), ("report.pdf", LARGE), ("empty.csv", b""))
    result = await (await connect(ARCADE_MAX_FILE_BYTES="1 KB")).call("export")
    assert world.saved() == {"orders.csv": b"fruit\nquinces\n", "report.pdf": LARGE, "empty.csv": b""}
    listed = result["structuredContent"]["mcp_remote_saved_files"]
    assert [entry["name"] for entry in listed] == ["orders.csv", "report.pdf", "empty.csv"]
    assert "quinces" in text_of(result)
    assert result["_meta"] == {"other": 1}


async def test_size_and_digest_are_of_the_decoded_bytes(world, gateway, store, connect):
    gateway.offer(("a.csv", b"a,b\n" * 999))
    store.faults = [lambda get: get.reply(200, gzip.compress(b"a,b\n" * 999), {"Content-Encoding": "gzip"})]
    await (await connect()).call("export")
    assert world.saved() == {"a.csv": b"a,b\n" * 999}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"size": 2}, "larger than the 2 bytes"),
        ({"size": 9}, "not the 9"),
        ({"digest": digest_of(b"other")}, "SHA-256"),
        ({"size": 10**12}, "ARCADE_MAX_DOWNLOAD_BYTES"),
        ({"expiresAt": "2020-01-01T00:00:00Z"}, "expired"),
        ({"method": "GET"}, "does not define"),
    ],
)
async def test_a_file_that_fails_a_check_is_discarded(world, gateway, connect, changes, words):
    gateway.offer(("a.csv", b"a,b"), **changes)
    message = text_of(await (await connect()).call("export"))
    assert words in message
    assert message.startswith("Exported.")
    assert not list(world.downloads.glob("*"))
    assert len(gateway.calls("export")) == 1


async def test_a_redirect_is_not_followed_and_costs_the_other_file_nothing(world, gateway, store, connect):
    gateway.offer(("a.csv", b"a"), ("b.csv", b"b"))
    store.faults = [lambda get: get.reply(302, b"", {"Location": get.target})]
    assert "may not be redirected" in text_of(await (await connect()).call("export"))
    assert (len(world.saved()), len(store.seen)) == (1, 2)


async def test_a_large_file_comes_in_ranges_that_resume_and_is_checked_whole(world, gateway, connect):
    content = LARGE * (25 * 2**20 // len(LARGE) + 1)
    server = await FileServer(content).start(world.nursery)
    server.slow_until(3)
    server.cut_after = lambda number: 2**20 if number < 3 else None
    gateway.offer(("a.pdf", content), url=f"{server.root}/a")
    await (await connect(MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1")).call("export")
    assert world.saved() == {"a.pdf": content}
    assert len(server.ranges) >= 5


async def test_a_large_file_that_is_longer_than_stated_is_refused_before_it_is_split(world, gateway, connect):
    content = LARGE * (25 * 2**20 // len(LARGE) + 1)
    server = await FileServer(content + b"more").start(world.nursery)
    server.slow_until(2)
    gateway.offer(("a.pdf", content), url=f"{server.root}/a")
    result = await (await connect(MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1")).call("export")
    assert "larger than" in text_of(result)
    assert server.ranges == []


async def test_one_result_has_a_limit_too(world, gateway, connect):
    gateway.offer(*[(f"{number}.csv", b"x" * 1000) for number in range(6)])
    assert "One result may hold" in text_of(await (await connect(ARCADE_MAX_DOWNLOAD_BYTES="1 KB")).call("export"))
    assert len(world.saved()) == 4


@pytest.mark.parametrize("variable", ["ARCADE_DOWNLOAD_MATERIALIZE", "ARCADE_DOWNLOAD_LINKS"])
async def test_downloads_are_not_declared_where_none_would_be_fetched(gateway, connect, variable):
    await (await connect(**{variable: "off"})).call("echo")
    assert gateway.declared("tools/call") == [{"upload": {}}]


async def test_a_tool_with_a_view_is_not_offered_downloads(gateway, connect):
    gateway.add_tool("viewer", lambda call: {}, _meta={"ui": {"resourceUri": "ui://viewer"}})
    client = await connect()
    await client.tools()
    await client.call("viewer")
    assert gateway.declared("tools/call") == [{"upload": {}}]


@pytest.mark.parametrize("era", ["stateless"])
async def test_a_tasks_download_is_fetched(world, gateway, connect):
    gateway.offer(("a.csv", b"a,b"))
    export, _ = gateway.tools["export"]
    gateway.tools["export"] = lambda call: {"resultType": "task", "taskId": "t", "status": "working"}, True
    gateway.methods["tasks/get"] = lambda call: {"taskId": "t", "status": "completed", "result": export(call)}
    client = await connect()
    await client.call("export")
    status = await client.request("tasks/get", taskId="t")
    assert EXTENSION not in status["result"]["_meta"]
    assert world.saved() == {"a.csv": b"a,b"}


async def test_a_stateless_client_may_begin_with_a_call_that_needs_the_extension(world, gateway):
    gateway.changes = {"path": "/staged"}
    gateway.offer(("a.csv", b"a,b"))
    await (await world.start(gateway.url, era="stateless")).call("export")
    assert world.saved() == {"a.csv": b"a,b"}
