"""The draft's scenarios for uploads, with a client of each era."""

import json

import pytest
import trio

from ..support.client import eventually, text_of
from ..support.platforms import unix_only
from ..support.samples import b64
from .conftest import LARGE
from .server import EXTENSION, digest_of, file_schema, parts_of, said

pytestmark = pytest.mark.tables_in_process

FORM = {"fields": [{"name": "z", "value": "first é"}, {"name": "a", "value": ""}], "fileField": "upload"}


async def failure(client, path):
    result = await client.call("save", file_path=path)
    assert result["isError"]
    return text_of(result)


async def test_a_marked_object_is_shown_as_a_path_with_its_limits(gateway, connect):
    definitions = {"File": file_schema(accept=[".pdf"], maxSize=2**20)}
    file = {"$ref": "#/$defs/File"}
    either = {"anyOf": [file, {"type": "string", "description": "An id"}]}
    gateway.add_tool("many", gateway.save, {"one": file, "all": {"type": "array", "items": file}, "either": either})
    gateway.listed[-1]["inputSchema"]["$defs"] = definitions
    shown = (await (await connect()).tools())["many"]["inputSchema"]
    assert list(shown["properties"]) == ["one_path", "all_paths", "either", "either_path"]
    assert shown["properties"]["either"] == {"anyOf": either["anyOf"][1:]}
    assert "Accepted types: .pdf. At most 1 MiB" in shown["properties"]["all_paths"]["description"]
    assert "x-mcp-file" not in json.dumps(shown)
    assert gateway.declared("tools/list") == [{"upload": {}, "download": {}}]


@pytest.mark.parametrize("settings", [None, {"upload": {}, "revision": "2"}], ids=["absent", "a later revision"])
async def test_it_is_not_used_unless_the_gateway_advertises_our_revision(gateway, connect, settings):
    gateway.settings = settings
    client = await connect()
    assert "file" in (await client.tools())["save"]["inputSchema"]["properties"]
    await client.call("echo")
    assert gateway.declared("tools/list") == gateway.declared("tools/call") == [None]


async def test_a_stateless_client_need_not_discover_or_list_first(world, gateway):
    client = await world.start(gateway.url, era="stateless")
    await client.call("save", file_path=str(world.file("a.pdf", b"small")))
    assert gateway.runs == [{"a.pdf": b"small"}]


async def test_inline_transfer(world, gateway, store, connect):
    await (await connect()).call("save", file_path=str(world.file("a.pdf", b"x" * 1000)))
    file = {"id": "file-1", "name": "a.pdf", "mimeType": "application/pdf", "size": 1000, "data": b64(b"x" * 1000)}
    assert gateway.calls("save") == [{"file": file}]
    assert not store.seen


async def test_out_of_band_transfer_is_not_under_the_inline_cap(gateway, store, connect, large):
    client = await connect(ARCADE_MAX_FILE_BYTES="1 KB", ARCADE_API_KEY="key")
    assert text_of(await client.call("save", file_path=large)) == "Saved."
    assert gateway.runs == [{"report.pdf": LARGE}]
    [put] = store.seen
    assert (put.method, set(put.headers)) == ("PUT", {"host", "user-agent", "content-length"})


async def test_inline_room_is_shared_and_an_empty_file_needs_no_transfer(world, gateway, store, connect):
    gateway.add_tool("many", gateway.save, {"files": {"type": "array", "items": file_schema("digest")}}, raw=True)
    files = {"a": b"a" * 600, "b": b"b" * 700, "empty": b""}
    await (await connect()).call("many", files_paths=[str(world.file(*item)) for item in files.items()])
    assert gateway.runs == [files]
    assert [put.body for put in store.seen] == [files["b"]]
    assert [file["digest"] for file in gateway.calls("many")[0]["files"]] == list(map(digest_of, files.values()))


@pytest.mark.parametrize(
    ("name", "as_sent"),
    [
        ("é 1.pdf", "é 1.pdf"),
        pytest.param('a\\é "1"\n.pdf', "é %221%22%0A.pdf", marks=unix_only("Windows allows no such name")),
    ],
)
async def test_a_form_target(world, gateway, store, connect, name, as_sent):
    gateway.changes = {"method": "POST", "form": FORM, "headers": {"X-Tag": "1", "X-Absent": None}}
    await (await connect()).call("save", file_path=str(world.file(name, LARGE)))
    [post] = store.seen
    parts = [
        (part.get_param("name", header="content-disposition"), part.get_payload(decode=True)) for part in parts_of(post)
    ]
    assert parts == [("z", "first é".encode()), ("a", b""), ("upload", LARGE)]
    assert f'filename="{as_sent}"\r\nContent-Type: application/pdf\r\n'.encode() in post.body
    assert post.headers["x-tag"] == "1"


@pytest.mark.parametrize(("credentials", "authorization"), [("include", "Bearer key"), ("omit", None)])
async def test_a_path_target_gets_the_authorization_header_at_most(
    world, gateway, large, era, credentials, authorization
):
    gateway.changes = {"path": "/staged", "credentials": credentials}
    options = ("--header", "X-Other: 1", "--header", "Cookie: a=1")
    client = await (await world.start(f"{gateway.url}?tenant=7", *options, era=era, ARCADE_API_KEY="key")).open()
    await client.call("save", file_path=large)
    [put] = [exchange for exchange in gateway.seen if exchange.method == "PUT"]
    assert (put.path.rpartition("/")[0], put.query) == ("/mcp/staged", {"tenant": "7"})
    assert put.headers.get("authorization") == authorization
    assert not {"x-other", "cookie"} & set(put.headers)
    assert gateway.runs


async def test_rejection_on_metadata(gateway, store, connect, large):
    gateway.tools["save"] = lambda call: said("Over your quota.", isError=True), True
    assert await failure(await connect(), large) == "Over your quota."
    assert not store.seen


@pytest.mark.parametrize(
    ("settings", "descriptor", "env", "words"),
    [
        ({"upload": {}}, {"maxSize": 1024}, {}, "limit of 1 KiB, which the tool sets"),
        ({"upload": {}}, {}, {"ARCADE_MAX_DOWNLOAD_BYTES": "1 MB"}, "ARCADE_MAX_DOWNLOAD_BYTES"),
        ({"maxInlineBytes": 1024}, {}, {}, "takes 1 KiB of files in one call"),
    ],
)
async def test_a_file_over_a_limit_is_refused_before_the_call(
    gateway, connect, large, settings, descriptor, env, words
):
    gateway.settings = settings
    gateway.listed[-1]["inputSchema"]["properties"]["file"] = file_schema(**descriptor)
    assert words in await failure(await connect(**env), large)
    assert not gateway.calls("save")


async def test_the_rules_for_secrets_apply(world, connect):
    assert "never sent" in await failure(await connect(), str(world.file(".ssh/key", LARGE)))


@pytest.mark.parametrize("status", [307, 401, 403])
async def test_a_failed_transfer_gets_no_retry(world, gateway, store, connect, large, status):
    store.faults = [
        lambda put: put.reply(status, put.target.encode(), {"Location": "/b", "WWW-Authenticate": "Bearer"})
    ]
    message = await failure(await connect(), large)
    assert f"HTTP {status}" in message
    assert "did not run" in message
    assert (len(store.seen), len(gateway.calls("save")), world.tabs) == (1, 1, [])


@pytest.mark.parametrize(("method", "is_saved"), [("PUT", True), ("POST", False)])
async def test_only_a_put_is_sent_again(gateway, store, connect, large, method, is_saved):
    gateway.changes = {"method": method}
    store.faults = [lambda exchange: trio.lowlevel.checkpoint()]  # It hangs up.
    await (await connect()).call("save", file_path=large)
    assert (len(store.seen), len(gateway.runs)) == (1 + is_saved, is_saved)


async def test_a_size_mismatch_is_the_servers_to_report(gateway, store, connect, large):
    store.faults = [lambda put: put.reply(200)]
    assert await failure(await connect(), large) == "The bytes do not match."


async def test_a_consumed_state_means_that_the_tool_may_have_run(gateway, store, connect, large):
    states = []

    async def consume(put):
        states.append(gateway.states.popitem()[0])
        await put.reply(200)

    store.faults = [consume]
    message = await failure(await connect(), large)
    assert "may have run" in message
    assert states[0] not in message
    assert len(gateway.calls("save")) == 2


async def test_a_lost_retry_is_not_sent_again(gateway, connect, large):
    retries = []

    async def lose(exchange):
        if "requestState" in exchange.json.get("params", {}):
            retries.append(exchange)
        return exchange in retries

    gateway.intercept = lose
    assert "may have run" in await failure(await connect(), large)
    assert len(retries) == 1


async def test_a_put_that_breaks_after_an_early_200_is_made_again(gateway, store, connect, world):
    async def accept_then_hang_up(exchange):
        store.on_head = None
        await exchange.reply(200)
        await trio.sleep(0.2)
        return True

    store.on_head = accept_then_hang_up
    content = LARGE * 10  # More than the sockets hold.
    assert text_of(await (await connect()).call("save", file_path=str(world.file("a.pdf", content)))) == "Saved."
    assert [put.body for put in store.seen] == [content]


async def test_an_early_200_is_not_believed_because_an_earlier_put_left_whole(store, connect, world, large):
    async def accept_then_hang_up(exchange):
        store.on_head = None
        await exchange.reply(200)
        await trio.sleep(0.2)
        return True

    async def hang_up(exchange):
        store.on_head = accept_then_hang_up

    client = await connect()
    await client.call("save", file_path=large)  # It leaves a kept connection, which the pool itself replaces.
    store.faults = [hang_up]
    assert text_of(await client.call("save", file_path=str(world.file("a.pdf", LARGE * 10)))) == "Saved."


async def test_a_second_upload_request_fails_the_call(gateway, store, connect, large):
    gateway.tools["save"] = lambda call: gateway.upload_request(call, ["file-1"]), True
    assert "a second time" in await failure(await connect(), large)
    assert (len(store.seen), len(gateway.calls("save"))) == (1, 2)


@pytest.mark.parametrize("ids", [[], ["other"], ["file-1", "other"]], ids=str)
async def test_an_upload_request_must_list_exactly_our_files(gateway, store, connect, large, ids):
    gateway.tools["save"] = lambda call: gateway.upload_request(call, ids), True
    assert "did not run" in await failure(await connect(), large)
    assert not store.seen


async def test_a_question_may_come_before_the_upload_request(gateway, connect, large):
    async def confirm_first(call):
        if call.params.get("requestState", "asked") == "asked":
            await call.ask("elicitation/create", {"message": "Replace it?"})
        return gateway.save(call)

    gateway.tools["save"] = confirm_first, True
    assert text_of(await (await connect()).call("save", file_path=large)) == "Saved."


@pytest.mark.parametrize("is_retry_refused", [False, True], ids=["the upload fails", "the retry fails"])
async def test_after_a_question_the_tool_may_have_run(gateway, store, connect, large, is_retry_refused):
    async def confirm_first(call):
        await call.ask("elicitation/create", {"message": "Replace it?"})
        return gateway.save(call)

    async def refuse(exchange):
        if exchange.method == "PUT" or exchange.json.get("params", {}).get("requestState", "asked") != "asked":
            await exchange.reply(400)
        return exchange.finished

    gateway.tools["save"] = confirm_first, True
    if is_retry_refused:
        gateway.intercept = refuse
    else:
        store.on_head = refuse
    assert "may have run" in await failure(await connect(), large)


async def test_a_file_that_changes_during_a_question_may_be_too_late_for_the_tool(gateway, connect, world, large):
    inline = world.file("inline.pdf", LARGE[:500_000])

    async def change_it_and_ask(call):
        inline.write_bytes(b"changed")
        await call.ask("elicitation/create", {"message": "Replace it?"})

    gateway.settings["maxInlineBytes"] = 1_000_000
    gateway.add_tool("both", change_it_and_ask, {"one": file_schema(), "other": file_schema()}, raw=True)
    message = text_of(await (await connect()).call("both", one_path=str(inline), other_path=large))
    assert "changed while it was being sent" in message
    assert "may have run" in message


async def test_progress_rises_through_the_transfer_and_the_tools_own(gateway, connect, large):
    async def with_progress(call):
        await call.notify("notifications/progress", progressToken=call.meta["progressToken"], progress=1, total=2)
        return gateway.save(call)

    gateway.tools["save"] = with_progress, True
    client = await connect()
    client.capabilities = {}  # Then a stateless call has one round, and one token.
    await client.request("tools/call", name="save", arguments={"file_path": large}, _meta={"progressToken": "t"})
    figures = [note["progress"] for note in client.notes("notifications/progress")]
    assert figures == sorted(set(figures))
    assert figures[-1] > figures[-2] >= len(LARGE)


async def test_a_cancelled_transfer_stops_and_gets_no_retry(gateway, store, connect, large):
    closed = trio.Event()

    async def hold(put):
        await put.wait_closed()
        closed.set()

    store.faults = [hold]
    client = await connect()
    client.capabilities = {}
    call = await client.begin("tools/call", name="save", arguments={"file_path": large})
    await eventually(lambda: store.seen)
    await client.send(method="notifications/cancelled", params={"requestId": call})
    await closed.wait()
    await client.call("echo")
    assert len(gateway.calls("save")) == 1


async def test_a_marked_string_takes_a_data_uri_with_no_extension(world):
    gateway = await world.gateway()
    gateway.add_tool("old", lambda call: {}, {"image": {"type": "string", "format": "uri", "x-mcp-file": {}}})
    await (await world.connect(gateway)).call("old", image_path=str(world.file("a.txt", b"hi")))
    assert gateway.calls("old") == [{"image": "data:text/plain;base64,aGk="}]


class TestAClientThatDeclaresIt:
    FILE = {"id": "mine", "mimeType": "application/pdf", "size": 5000}  # noqa: RUF012

    @pytest.fixture
    async def client(self, world, gateway):
        client = await world.start(gateway.url, era="stateless")
        client.capabilities = {"extensions": {EXTENSION: {"upload": {}, "download": {}}}}
        return client

    async def test_is_shown_the_schema_and_given_the_target(self, gateway, store, client):
        assert (await client.tools())["save"] == gateway.listed[-1]
        [target] = (await client.call("save", file=self.FILE))["uploads"]
        assert target["url"].startswith(store.root)

    async def test_is_given_a_path_as_a_url(self, gateway, client):
        gateway.changes = {"path": "/staged"}
        [target] = (await client.call("save", file=self.FILE))["uploads"]
        assert "path" not in target
        assert target["url"].startswith(f"{gateway.url}/staged/")

    async def test_is_not_given_a_target_that_needs_our_credential(self, gateway, client):
        gateway.changes = {"path": "/staged", "credentials": "include"}
        assert "did not run" in text_of(await client.call("save", file=self.FILE))

    @pytest.mark.parametrize(("changes", "is_fetched"), [({}, False), ({"path": "/staged"}, True)])
    async def test_has_only_the_downloads_fetched_that_it_cannot_reach(
        self, world, gateway, client, changes, is_fetched
    ):
        gateway.changes = changes
        gateway.offer(("a.csv", b"a,b"))
        result = await client.call("export")
        assert (EXTENSION not in result["_meta"], bool(world.saved())) == (is_fetched, is_fetched)
