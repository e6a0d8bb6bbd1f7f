"""The reader fetches a link that a result held, and cannot be used to send words out."""

from urllib.parse import quote

import pytest

from mcp_remote_trio.errors import FileError
from mcp_remote_trio.files.downloads.held_links import HeldLinks

from ..support import samples
from ..support.client import text_of
from ..support.file_server import FileServer
from ..support.gateway import arcade_result
from ..support.in_process import bytes_kept_by

pytestmark = pytest.mark.tables_in_process

READ = "mcp_remote_read_file"


@pytest.fixture
async def session(world, nursery):
    world.store, world.hub = await FileServer(samples.pdf("Pears")).start(nursery), await world.gateway()
    world.link = f"{world.store.root}/f/a.pdf?sig=a%2Fb&n=1"
    world.hub.add_tool("list_things", lambda call: world.payload)
    world.client = await world.connect(world.hub, MCP_REMOTE_DOWNLOAD_HOSTS="127.0.0.1")
    return world


async def read_after(session, payload, link=None, **arguments):
    session.payload = payload
    assert await session.client.call("list_things", **arguments) == arcade_result(payload)
    return await session.client.call(READ, path=link or session.link)


@pytest.mark.parametrize(
    "form", [lambda link: [{"url": link}], lambda link: f"See [the report]({link}).", "At {}, now".format]
)
async def test_a_link_that_a_result_held_is_fetched_once_saved_and_read(session, form):
    assert "Pears" in text_of(await read_after(session, form(session.link)))
    assert str(session.downloads / "a.pdf") in text_of(await session.client.call(READ, path=session.link))
    assert (len(session.store.seen), list(session.saved())) == (1, ["a.pdf"])
    assert (await session.client.tools())[READ]["annotations"]["openWorldHint"]


async def test_a_link_in_a_large_table_is_held_too(session):
    table = [{"id": number, "note": "two words"} for number in range(20_000)] + [{"url": session.link}]
    assert "Pears" in text_of(await read_after(session, table))


@pytest.mark.parametrize("change", ["{}&words=private", "{}x", "{:.30}"])
async def test_no_other_url_is_fetched(session, change):
    result = await read_after(session, {"url": session.link}, change.format(session.link))
    assert (result["isError"], session.store.seen) == (True, [])


@pytest.mark.parametrize(
    "given", [lambda link: link, lambda link: f"Note: <{link}>", quote, lambda link: link.removeprefix("http://")]
)
async def test_a_link_that_the_model_gave_does_not_count_when_it_comes_back(session, given):
    await session.client.call("echo", note=given(session.link))
    assert "call's own arguments" in text_of(await read_after(session, {"url": session.link}))
    assert session.store.seen == []


async def test_a_link_stays_good_after_the_model_passes_it_on(session):
    session.payload = {"url": session.link}
    await session.client.call("list_things")
    await session.client.call("echo", note=session.link)
    assert "Pears" in text_of(await session.client.call(READ, path=session.link))


@pytest.mark.parametrize("form", [lambda link: {"authorization_url": link}, "Sign in first:\n{}".format])
async def test_a_consent_link_is_never_fetched(session, form):
    assert "only the user" in text_of(await read_after(session, form(session.link)))
    assert session.store.seen == []


@pytest.mark.parametrize(("content", "reason"), [(b"<!doctype html>", "web page"), (b'{"ok": false}', "in place of")])
async def test_a_page_or_a_message_is_no_file(session, content, reason):
    session.store.content = content
    assert reason in text_of(await read_after(session, {"url": session.link}))
    assert session.saved() == {}


async def test_what_is_remembered_is_bounded_and_the_models_own_links_are_not_forgotten():
    held, secret = HeldLinks(), "https://elsewhere.example/private-words"

    async def hold_many():
        held.note_call({"url": secret})
        for number in range(3000):
            held.note_call({"url": f"https://a.example/{number}"})
            held.note_result([b'"https://b.example/%d/%s"' % (number, b"x" * 5000)], [], {})

    assert await bytes_kept_by(hold_many) < 5 * 2**20
    held.note_result([secret.encode()], [], {})
    with pytest.raises(FileError, match="own arguments"):
        held.check(secret)
