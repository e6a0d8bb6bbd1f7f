"""What the machine does to the process: stopping it, killing it, and taking away what it needs."""

import base64
import contextlib
import platform
import re
import sys

import pytest

from .support import chunked
from .support.client import eventually, text_of
from .support.schemas import BASE64_PARAM

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="limits another process, or reads /proc")
PDF = b"%PDF-1.4\n" + bytes(range(256)) * 4000


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("get", lambda call: {"filename": "a.pdf", "content": base64.b64encode(PDF).decode()})
    gateway.add_tool("export", lambda call: {"download_url": f"{gateway.root}/held"})

    async def hold(exchange):
        if exchange.path == "/held":
            await exchange.start(200, {"Content-Length": "100"})
            await exchange.write(b"x")
            await exchange.wait_closed()
        return exchange.path == "/held"

    gateway.intercept = hold
    return gateway


async def test_a_temporary_folder_that_is_removed_is_replaced(world, gateway):
    (spare := world.home / "spare").mkdir()
    client = await world.connect(gateway, TMP=str(spare))
    await client.call("get")
    world.scratch.rmdir()
    assert "Saved" in text_of(await client.call("get"))


async def begin_download(world, gateway):
    client = await world.connect(gateway)
    await client.begin("tools/call", name="export", arguments={})
    [partial] = await eventually(lambda: [name for name, content in world.saved().items() if content])
    return client, partial


async def test_the_next_bridge_removes_what_a_killed_one_left(world, gateway):
    client, partial = await begin_download(world, gateway)
    client.process.kill()
    await client.exit_status()
    await (await world.connect(gateway)).call("get")
    await eventually(lambda: partial not in world.saved())


async def test_it_leaves_a_living_bridges_download_and_the_users_own_files(world, gateway):
    _, partial = await begin_download(world, gateway)
    world.file("Downloads/arcade/.mine.part")
    await (await world.connect(gateway)).call("get")
    assert set(world.saved()) == {partial, ".mine.part", "a.pdf"}


def open_files(client):
    names = []
    for link in client.proc("fd").iterdir():
        with contextlib.suppress(OSError):
            names.append(str(link.readlink()))
    return names


@linux_only
async def test_a_cancelled_upload_closes_its_file(world, gateway):
    gateway.add_tool("put", lambda call: eventually(lambda: False), BASE64_PARAM)
    client, path = await world.connect(gateway), str(world.file("a.pdf", PDF))
    call = await client.begin("tools/call", name="put", arguments={"file_path": path})
    await eventually(lambda: gateway.calls("put"))
    assert path in open_files(client)
    await client.send(method="notifications/cancelled", params={"requestId": call})
    await eventually(lambda: path not in open_files(client))


@linux_only
async def test_an_unreadable_large_reply_closes_its_spool(world, gateway):
    gateway.add_tool("nan", lambda call: {"a": "QUJD" * 500_000, "b": float("nan")})
    client = await world.connect(gateway)
    assert "NaN" in await client.call_error("nan")
    await eventually(lambda: not any(str(world.scratch) in name for name in open_files(client)))


@linux_only
@pytest.mark.cold_start
async def test_running_out_of_descriptors_is_named(world):
    gateway = await world.gateway("stateless")
    client = await world.connect(gateway, era="stateless")
    gateway.drop_connections()
    await eventually(lambda: not gateway._open)
    client.limit("RLIMIT_NOFILE", 3)
    assert "too many open files" in await client.call_error("echo")
    client.limit("RLIMIT_NOFILE", 256)
    await client.call("echo")


async def test_a_file_one_byte_over_its_cap_is_measured_in_bytes(world, gateway):
    gateway.add_tool("put", lambda call: {}, BASE64_PARAM)
    client = await world.connect(gateway, ARCADE_MAX_FILE_BYTES="1 MiB")
    result = await client.call("put", file_path=str(world.file("a.bin", bytes(2**20 + 1))))
    assert "1,048,577 bytes, over the limit of 1 MiB (1,048,576 bytes)" in text_of(result)


async def test_a_hidden_chunk_tool_still_serves_downloads(world):
    client = await world.connect(await chunked.drive(world), "--ignore-tool", "*Chunk")
    assert chunked.CHUNK not in await client.tools()
    await client.call(chunked.DOWNLOAD)
    assert world.saved() == {"film.mp4": chunked.CONTENT}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no such heaps")
@pytest.mark.cold_start
async def test_no_thread_has_a_heap_of_its_own_to_keep_at_its_peak(world, gateway):
    client = await world.connect(gateway)
    await client.call("get")
    # Such a heap is 64 MiB of addresses, so aligned, of which the unused rest follows with no access.
    maps = client.proc("maps").read_text()
    pairs = re.findall(r"^(\w+)-\w+ rw-p .*\n\w+-(\w+) ---p ", maps, re.M)
    assert [start for start, end in pairs if int(end, 16) - int(start, 16) == 2**26] == []
