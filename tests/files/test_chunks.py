import base64
import json

import pytest
import trio

from ..support.chunked import ABOUT, CHUNK, CONTENT, DOWNLOAD, NOTICE, PAGED, STEP, chunk, drive, page_of
from ..support.client import eventually, payload_of, text_of
from ..support.gateway import arcade_result

pytestmark = pytest.mark.tables_in_process


def failure(**arcade):
    return {"isError": True, "content": [{"type": "text", "text": "upstream trouble"}], "_meta": {"arcade": arcade}}


@pytest.mark.parametrize("client_era", ["handshake", "stateless"])
@pytest.mark.parametrize("router", ["handshake", "stateless"])
async def test_the_model_makes_one_call_and_sees_a_small_files_result(world, client_era, router):
    gateway = await drive(world, era=router)
    client = await world.connect(gateway, era=client_era)
    meta = {"progressToken": "p", "traceparent": "00-a-b-01"}
    result = await client.request("tools/call", name=DOWNLOAD, arguments={"file_path_or_id": "a/film"}, _meta=meta)
    expected = ABOUT | {"content": str(world.downloads / "film.mp4")}
    assert payload_of(result) == json.loads(result["content"][0]["text"]) == expected
    assert world.saved() == {"film.mp4": CONTENT}
    assert 1 < max(gateway.peaks) <= 6
    last = gateway.received("tools/call")[-1]["params"]
    assert (last["arguments"]["file_path_or_id"], last["_meta"]["traceparent"]) == ("id1", "00-a-b-01")
    assert "progressToken" not in last["_meta"]
    progress = [note["progress"] for note in client.notes("notifications/progress")]
    assert (progress == sorted(set(progress)), progress[-1]) == (True, len(CONTENT))


async def test_passing_failures_are_retried_and_a_429_slows_it_down(world):
    faults = {
        0: lambda arguments: failure(statusCode=429, retryAfterMs=10),
        STEP: lambda arguments: failure(statusCode=503, canRetry=False),
        2 * STEP: lambda arguments: arcade_result(chunk(arguments | {"chunk_size": 5})),
    }
    gateway = await drive(world, lambda arguments: faults.pop(arguments["start_byte"], lambda _: None)(arguments))
    await (await world.connect(gateway)).call(DOWNLOAD)
    assert world.saved() == {"film.mp4": CONTENT}
    assert max(gateway.peaks[-8:]) <= 3


LASTING = {
    "changed size": lambda arguments: arcade_result(chunk(arguments) | {"total_size_bytes": 5}),
    "Asked for byte": lambda arguments: arcade_result(chunk(arguments | {"start_byte": 0})),
    "held 2000001 bytes": lambda a: arcade_result(chunk(a) | {"content": base64.b64encode(CONTENT).decode()}),
    "not base64": lambda arguments: arcade_result(chunk(arguments) | {"content": "?"}),
    "upstream trouble": lambda arguments: failure(canRetry=False),
}


@pytest.mark.parametrize("reason", LASTING)
async def test_a_lasting_failure_is_explained_and_leaves_nothing(world, reason):
    gateway = await drive(world, lambda arguments: arguments["start_byte"] == 9 * STEP and LASTING[reason](arguments))
    result = await (await world.connect(gateway)).call(DOWNLOAD)
    assert (result["isError"], reason in text_of(result), world.saved()) == (True, True, {})


async def test_the_cap_the_switch_and_a_missing_chunk_tool(world):
    gateway = await drive(world)
    capped = await world.connect(gateway, ARCADE_MAX_DOWNLOAD_BYTES="1 MB")
    refused = await capped.call(DOWNLOAD)
    assert "ARCADE_MAX_DOWNLOAD_BYTES" in text_of(refused)
    assert NOTICE.items() <= refused["structuredContent"].items()
    off = await world.connect(gateway, ARCADE_DOWNLOAD_CHUNKED="0")
    assert (await off.call(DOWNLOAD))["structuredContent"]["requires_chunked_download"]
    assert gateway.calls(CHUNK) == []
    assert "Only part" in text_of(await off.call(CHUNK, start_byte=0, chunk_size=10))
    assert world.saved() == {"film.mp4.from-0.part": CONTENT[:10]}
    del gateway.tools[CHUNK]
    assert f"needs {CHUNK}" in text_of(await (await world.connect(gateway)).call(DOWNLOAD))


async def test_cancelling_stops_the_fetchers_and_leaves_nothing(world):
    gateway = await drive(world)
    serve_chunk = gateway.tools[CHUNK][0]
    gateway.add_tool(CHUNK, lambda c: trio.sleep_forever() if c.arguments["start_byte"] else serve_chunk(c), raw=True)
    client = await world.connect(gateway)
    call = await client.begin("tools/call", name=DOWNLOAD, arguments={})
    await eventually(lambda: len(gateway.calls(CHUNK)) == 7)
    await client.send(method="notifications/cancelled", params={"requestId": call})
    await eventually(lambda: len(gateway.cancelled) == 6 and not list(world.downloads.iterdir()))


@pytest.mark.parametrize("key", ["content", "content_base64", "fileBytes"])
async def test_onedrive_pages(world, key):
    gateway, stop_early = await world.gateway(), False

    gateway.add_tool(PAGED, lambda call: page_of(call.arguments, key, stop_early))
    client = await world.connect(gateway)
    whole = payload_of(await client.call(PAGED, item_id="i"))
    sizes = dict.fromkeys(("total_size", "bytes_returned"), len(CONTENT))
    assert whole == {"file_name": "a.bin", key: str(world.downloads / "a.bin"), "is_final": True} | sizes
    assert len(gateway.calls(PAGED)) == 4
    assert "Only part" in text_of(await client.call(PAGED, item_id="i", offset=len(CONTENT) - 100))
    stop_early = True
    assert (await client.call(PAGED, item_id="i"))["isError"]
    assert world.saved() == {"a.bin": CONTENT, f"a.bin.from-{len(CONTENT) - 100}.part": CONTENT[-100:]}


@pytest.mark.parametrize("transport", ["legacy", "ws"])
async def test_a_task_that_finishes_on_a_pipe_and_needs_chunks_holds_up_nothing(world, transport):
    gateway = await drive(world, era="stateless", transport=transport)
    gateway.add_tool(DOWNLOAD, lambda call: {"resultType": "task", "taskId": "t"}, raw=True)
    client = await world.connect(gateway, era="stateless")
    await client.call(DOWNLOAD)
    await client.begin("subscriptions/listen", notifications={"taskIds": ["t"]})
    await eventually(lambda: gateway.listeners)
    await gateway.broadcast("notifications/tasks", taskId="t", status="completed", result=arcade_result(NOTICE))
    await client.call("echo")
    await eventually(lambda: client.notes("notifications/tasks"))
    assert world.saved() == {"film.mp4": CONTENT}
