"""Saving never takes anything away: text stays readable, pictures visible, apps fed and documents whole."""

import base64
import json
import re
from pathlib import Path

import jsonschema
import pytest

from ..support import samples
from ..support.client import text_of
from ..support.gateway import arcade_result
from ..support.samples import b64
from ..support.schemas import BASE64_PARAM
from .results import result_of

pytestmark = pytest.mark.tables_in_process

SAVED_FILES = "mcp_remote_saved_files"
CSV = b"fruit,count\npears,12\nplums,7\nfigs,301\n"
PDF = samples.pdf("Words")
PNG, LARGE_PNG = samples.picture(32, 32), samples.picture(600, 600)


def image_block(content, media_type="image/png"):
    return {"type": "image", "mimeType": media_type, "data": b64(content)}


def resource_block(content, media_type="image/png", uri="x://a/shot.png"):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": b64(content)}}


def pictures_in(result):
    return [block for block in result["content"] if block["type"] != "text"]


async def test_short_text_is_saved_and_given_in_both_copies(world):
    result = await result_of(world, {"filename": "a.csv", "mime_type": "text/csv", "content": b64(CSV)})
    entry = {"path": str(world.downloads / "a.csv"), "name": "a.csv", "size": len(CSV), "mime_type": "text/csv"}
    assert result["structuredContent"][SAVED_FILES] == [entry | {"text": CSV.decode()}]
    assert CSV.decode() in text_of(result)
    assert world.saved() == {"a.csv": CSV}


async def test_long_text_gives_its_first_lines(world):
    result = await result_of(world, {"filename": "a.csv", "content": b64(CSV * 1000)})
    assert CSV.decode() in result["structuredContent"][SAVED_FILES][0]["text"]
    assert "mcp_remote_read_file" in text_of(result)
    assert len(json.dumps(result)) < 2000


async def test_the_text_of_all_files_shares_one_budget(world):
    files = [{"filename": f"{number}.csv", "content": b64(CSV * 150)} for number in range(20)]
    assert 2 * len(CSV) * 150 < len(text_of(await result_of(world, files))) < 25_000


async def test_a_result_with_no_structured_content_is_given_none(world):
    result = await result_of(world, {"content": [resource_block(PDF, "application/pdf")]}, raw=True)
    assert "structuredContent" not in result


CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


@pytest.mark.parametrize(
    "schema",
    [
        CLOSED,
        {"type": "object", "additionalProperties": {"type": "integer"}, "maxProperties": 1},
        {"type": "object", "$ref": "#/$defs/A", "$defs": {"A": CLOSED}},
        {"type": "object", "oneOf": [CLOSED, CLOSED | {"required": ["m"]}]},
        {"type": "object", "allOf": [{"properties": {"n": {}}}], "unevaluatedProperties": False},
        {"type": "object", "patternProperties": {".*": {"type": "integer"}}, "propertyNames": {"maxLength": 1}},
    ],
)
async def test_an_embedded_file_is_listed_within_the_output_schema_shown(world, schema):
    gateway = await world.gateway()
    sent = {"content": [resource_block(PDF, "application/pdf", "x://a.pdf")], "structuredContent": {"n": 1}}
    gateway.add_tool("get", lambda call: sent, raw=True, outputSchema=schema)
    client = await world.connect(gateway)
    structured = (await client.call("get"))["structuredContent"]
    assert [entry["name"] for entry in structured[SAVED_FILES]] == ["a.pdf"]
    jsonschema.validate(structured, (await client.tools())["get"]["outputSchema"])


@pytest.mark.parametrize(
    ("name", "description", "is_corrected"),
    [
        ("get_item", "Returns the item's picture as base64.", True),
        ("download", "Gives base64-encoded content.", True),
        ("upload_file", "Takes base64 content. Returns the id.", False),
        ("encode", "Returns the text as base64.", False),
    ],
)
async def test_a_description_that_promises_base64_says_what_really_comes(world, name, description, is_corrected):
    gateway = await world.gateway()
    gateway.add_tool(name, None, description=description)
    shown = (await (await world.connect(gateway)).tools())[name]["description"]
    assert shown.startswith(description)
    assert ("you get its path" in shown) == is_corrected


async def test_a_small_image_block_passes_untouched_and_its_copy_is_named(world):
    shown, note = (await result_of(world, {"content": [image_block(PNG)]}, raw=True))["content"]
    assert (shown, world.copies()) == (image_block(PNG), {"tool.png": PNG})
    assert note["text"].endswith(str(world.downloads / "temporary-copies/tool.png"))


async def test_a_small_embedded_picture_is_saved_and_stays(world):
    result = await result_of(world, {"content": [resource_block(PNG)]}, raw=True)
    assert pictures_in(result) == [resource_block(PNG)]
    assert world.saved() == {"shot.png": PNG}


@pytest.mark.parametrize("block", [image_block(LARGE_PNG), resource_block(LARGE_PNG)], ids=["image", "resource"])
async def test_a_large_picture_is_saved_whole_and_shown_smaller(world, block):
    result = await result_of(world, {"content": [block]}, raw=True)
    [shown] = pictures_in(result)
    assert samples.shown_picture(shown).size == (600, 600)
    assert len(json.dumps(result)) < 1_000_000
    assert list(world.saved().values()) == [LARGE_PNG]


async def test_pictures_shrink_to_fit_a_lower_limit_on_results(world):
    blocks = [image_block(samples.picture(200 + number, 200)) for number in range(3)]
    result = await result_of(world, {"content": blocks}, raw=True, MCP_REMOTE_MAX_RESULT_BYTES="100 kB")
    assert len(pictures_in(result)) == 3
    assert len(json.dumps(result)) < 100_000


async def test_a_picture_that_cannot_be_saved_is_still_shown(world):
    blocked = str(world.file("a-file") / "folder")
    result = await result_of(world, {"content": [image_block(LARGE_PNG)]}, raw=True, ARCADE_DOWNLOAD_DIR=blocked)
    assert pictures_in(result) == [image_block(LARGE_PNG)]


async def test_an_svg_image_block_is_saved_and_given_as_text(world):
    result = await result_of(world, {"content": [image_block(b"<svg/>", "image/svg+xml")]}, raw=True)
    assert pictures_in(result) == []
    assert "<svg/>" in text_of(result)
    assert world.saved() == {"tool.svg": b"<svg/>"}


async def test_an_image_block_that_models_refuse_is_converted(world):
    result = await result_of(world, {"content": [image_block(samples.picture(9, 9, "BMP"), "image/bmp")]}, raw=True)
    assert [samples.shown_picture(block).format for block in pictures_in(result)] == ["PNG"]


@pytest.mark.parametrize(("schema", "is_error"), [(None, False), ({"type": "object"}, False), (CLOSED, True)])
async def test_a_result_over_the_limit_gives_its_start_and_the_rest_can_be_read(world, schema, is_error):
    gateway, payload = await world.gateway(), {"rows": [f"row {number}" for number in range(9000)]}
    gateway.add_tool("rows", lambda call: payload, **({"outputSchema": schema} if schema else {}))
    client = await world.connect(gateway, MCP_REMOTE_MAX_RESULT_BYTES="50 kB")
    result = await client.call("rows")
    assert len(client.lines[-1]) < 50_000
    assert '"row 100"' in text_of(result)
    assert result.get("isError", False) == is_error
    assert ("structuredContent" in result) != is_error
    [path] = world.downloads.glob("temporary-copies/*")
    assert json.loads(path.read_text()) == payload
    assert "row 1500" in text_of(await client.call("mcp_remote_read_file", path=str(path), page=3))


async def test_a_result_over_the_limit_keeps_its_picture(world):
    sent = {"content": [{"type": "text", "text": "words " * 20_000}, image_block(PNG)]}
    result = await result_of(world, sent, raw=True, MCP_REMOTE_MAX_RESULT_BYTES="50 kB")
    assert pictures_in(result) == [image_block(PNG)]


async def test_an_app_only_tool_is_left_alone_even_before_it_is_listed(world):
    gateway, payload = await world.gateway(), {"name": "a.pdf", "bytes": b64(PDF)}
    gateway.add_tool("read", lambda call: payload, BASE64_PARAM, _meta={"ui": {"visibility": ["app"]}})
    client = await world.connect(gateway)
    assert await client.call("read") == arcade_result(payload)
    assert (await client.tools())["read"] == gateway.listed[-1]


@pytest.mark.parametrize(
    "meta", [{"ui": {"resourceUri": "ui://a"}}, {"ui/resourceUri": "ui://a"}, {"openai/outputTemplate": "ui://a"}]
)
async def test_structured_content_that_feeds_a_view_is_left_alone(world, meta):
    gateway, payload = await world.gateway(), {"name": "a.pdf", "content": b64(PDF)}
    gateway.add_tool("show", lambda call: payload, _meta=meta)
    result = await (await world.connect(gateway)).call("show")
    assert result["structuredContent"] == payload
    assert b64(PDF) not in text_of(result)


def page_with(content, prefix="data:image/png;base64,"):
    return f"# Plan\n\n![chart]({prefix}{b64(content)})\n\nThe end."


@pytest.fixture
async def wiki(world):
    gateway = await world.gateway()
    gateway.page = page_with(PNG)
    gateway.add_tool("get_page", lambda call: {"body": gateway.page})
    gateway.add_tool("update_page", lambda call: {}, BASE64_PARAM)
    return gateway


async def read_page(client):
    return (await client.call("get_page"))["structuredContent"]["body"]


async def test_a_small_inline_picture_stays(world, wiki):
    wiki.page = page_with(samples.picture(4, 4))
    assert await read_page(await world.connect(wiki)) == wiki.page


@pytest.mark.parametrize("content", [PNG, LARGE_PNG], ids=["in memory", "spooled"])
@pytest.mark.parametrize("folder", ["plain", "with space é"])
async def test_a_document_survives_a_read_an_edit_and_a_write_after_a_restart(world, wiki, content, folder):
    wiki.page = page_with(content, "data:image/png;name=a b.png;base64,")
    options = "--download-dir", world.home / folder
    body = await read_page(await world.connect(wiki, *options))
    assert len(body) < 300
    edited = body.replace("Plan", "New plan")
    await (await world.connect(wiki, *options)).call("update_page", page={"blocks": [edited]}, raw=json.dumps([edited]))
    [written] = wiki.calls("update_page")
    assert written["page"]["blocks"] == json.loads(written["raw"]) == [wiki.page.replace("Plan", "New plan")]


async def test_only_what_was_taken_out_of_a_document_is_put_back(world, wiki):
    wiki.add_tool("get_file", lambda call: {"filename": "b.pdf", "content": b64(PDF)})
    client = await world.connect(wiki)
    await client.call("get_file")
    [taken_out] = re.findall(r"\((.*)#", await read_page(client))
    others = [world.downloads / "b.pdf", world.file("Downloads/arcade/mine.png", PNG), f"{taken_out}.bak"]
    body = " ".join(f"![]({path})" for path in others)
    await client.call("update_page", body=body)
    assert wiki.calls("update_page") == [{"body": body}]


PICTURE_URI = f"data:image/png;base64,{b64(PNG)}"


@pytest.mark.parametrize("page", [PICTURE_URI, page_with(PNG)], ids=["a whole value", "a picture in a page"])
async def test_a_path_that_is_only_mentioned_sends_no_file(world, wiki, page):
    wiki.page = page
    client = await world.connect(wiki)
    await read_page(client)
    [path] = world.downloads.iterdir()
    said = [f'Saved to: "{path}"', f'Done, "{path}" is ready', f"已保存到{path}"]
    said += [f"I saved it as {path}.", f"{path} is ready", f"It is `{path}`", f'Open "{path}"', f"Saved ({path})"]
    said += [
        f"From that page: {path}.",
        f"The chart, {path}, shows it",
        f"Saved file: {path}",
        f"Figure 1 ({path}) shows it",
        f"It is here:\n{path}",
    ]
    said += [f"convert --input={path}", f'convert --input="{path}"', f'Set FILE="{path}" before you run it']
    await client.call("update_page", said=said)
    assert wiki.calls("update_page") == [{"said": said}]


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "See {} here",
        "图片{}如上",
        '<img src="{}">',
        "[1]: <{}>",
        "a {{ background: url({}) }}",
        'x {{"src": "{}"}}',
    ],
)
async def test_a_uri_is_put_back_wherever_it_stood(world, wiki, form):
    wiki.page = form.format(PICTURE_URI)
    client = await world.connect(wiki)
    body = await read_page(client)
    assert len(body) < 300
    await client.call("update_page", body=body)
    assert wiki.calls("update_page") == [{"body": wiki.page}]


async def test_a_picture_is_put_back_in_other_markup_than_it_came_in(world, wiki):
    client = await world.connect(wiki)
    [path] = re.findall(r"\((.*)\)", await read_page(client))
    forms = ["cover: %s", ".. image:: %s", "image::%s[]", "![a chart]( %s ) shows it", "[1]:%s", "id,%s", "# T\n\n%s\n"]
    forms += ['<img src={"%s"}>', '<img src="%s" hidden alt="">', '<img srcset="a.png 1x, %s 2x">', "<image>%s</image>"]
    forms += ['<img src="%s" hidden data-id="1">', '<a href="%s" download hidden>', "![](%s) shows a rise"]
    forms += ["background: url(%s) no-repeat center", "a { background: red url('%s') repeat top }"]
    forms += ["cover image: %s", "Jane Doe, %s, 42", 'loadImage("%s", img.onload)', '#image("%s") shows a rise']
    await client.call("update_page", said=[form % path for form in forms])
    assert wiki.calls("update_page") == [{"said": [form % PICTURE_URI for form in forms]}]


async def test_a_document_that_is_written_as_a_data_uri_keeps_its_pictures(world, wiki):
    client = await world.connect(wiki)
    await client.call("update_page", file_path=f"data:text/markdown,{await read_page(client)}")
    assert base64.b64decode(wiki.calls("update_page")[0]["file_base64"]).decode() == wiki.page


async def test_its_path_can_still_be_uploaded_as_a_file(world, wiki):
    client = await world.connect(wiki)
    [path] = re.findall(r"\((.*)\)", await read_page(client))
    await client.call("update_page", file_path=path)
    assert base64.b64decode(wiki.calls("update_page")[0]["file_base64"]) == PNG


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_bytes(b"hush")], ids=["deleted", "replaced"])
async def test_a_document_whose_picture_is_gone_is_not_written(world, wiki, change):
    client = await world.connect(wiki)
    body = await read_page(client)
    change(next(world.downloads.iterdir()))
    assert "Read the document again" in text_of(await client.call("update_page", body=body))
    assert wiki.calls("update_page") == []


async def test_a_picture_that_cannot_be_saved_stays_in_its_document(world, wiki):
    client = await world.connect(wiki, ARCADE_DOWNLOAD_DIR=str(world.file("a-file") / "folder"))
    assert await read_page(client) == wiki.page


def notebook_with(text):
    return {"cells": [{"outputs": [{"data": {"image/png": text, "text/plain": ["<Figure>"]}}]}]}


@pytest.mark.parametrize("content", [PNG, LARGE_PNG], ids=["in memory", "spooled"])
@pytest.mark.parametrize(
    "document",
    [
        lambda content: notebook_with(b64(content) + "\n"),
        lambda content: notebook_with(base64.encodebytes(content).decode().replace("\n", "\r\n")),
        lambda content: {"file": f"data:image/png;base64,{b64(content)}"},
        lambda content: {"layers": [base64.urlsafe_b64encode(content).decode().rstrip("=")]},
        lambda content: {"note": f"Logo: {b64(content)} (keep it)"},
    ],
    ids=["notebook", "wrapped", "data URI", "URL-safe", "prose"],
)
async def test_a_value_goes_back_exactly_as_it_was_written(world, wiki, document, content):
    wiki.page = document(content)
    read = await read_page(await world.connect(wiki))
    assert len(json.dumps(read)) < 500
    await (await world.connect(wiki)).call("update_page", page=read, text=json.dumps(read, indent=1))
    assert wiki.calls("update_page") == [{"page": wiki.page, "text": json.dumps(wiki.page, indent=1)}]


@pytest.mark.parametrize("document", [page_with, lambda content: notebook_with(b64(content))], ids=["text", "value"])
async def test_one_page_never_gets_anothers_picture(world, wiki, document):
    client, wiki.page = await world.connect(wiki), document(PNG)
    first = await read_page(client)
    next(world.downloads.iterdir()).rename(world.home / "moved.png")
    wiki.page = document(samples.picture(33, 33))
    assert await read_page(client) != first
    assert "Read the document again" in text_of(await client.call("update_page", body=first))
    assert wiki.calls("update_page") == []


async def test_only_a_file_that_is_put_back_is_sent_and_is_in_the_history(world, wiki):
    client = await world.connect(wiki)
    body = await read_page(client)
    [path] = world.downloads.iterdir()
    await client.call("update_page", body=f"Screenshot: {path}")
    assert "sent" not in (await world.run("history")).stdout
    await client.call("update_page", body=body)
    assert "sent" in (await world.run("history")).stdout
    assert wiki.calls("update_page") == [{"body": f"Screenshot: {path}"}, {"body": wiki.page}]


async def test_a_document_that_was_edited_in_a_file_keeps_its_pictures(world, wiki):
    client = await world.connect(wiki)
    path = world.file("page.md", (await read_page(client)).encode())
    await client.call("update_page", body=f"local-file:text:{path}")
    assert wiki.calls("update_page") == [{"body": wiki.page}]


async def test_a_failure_to_save_is_told_in_both_copies(world):
    sent = {"content": [resource_block(PDF, "application/pdf")], "structuredContent": {"status": "exported"}}
    result = await result_of(world, sent, raw=True, ARCADE_DOWNLOAD_DIR=str(world.file("a-file") / "folder"))
    assert "ARCADE_DOWNLOAD_DIR" in text_of(result)
    assert "ARCADE_DOWNLOAD_DIR" in json.dumps(result["structuredContent"])
    assert result["structuredContent"]["status"] == "exported"


async def test_a_large_result_that_cannot_be_saved_gives_its_start_and_the_reason(world):
    settings = {"ARCADE_DOWNLOAD_DIR": str(world.file("a-file") / "folder"), "MCP_REMOTE_MAX_RESULT_BYTES": "50 kB"}
    text = text_of(await result_of(world, [f"row {number}" for number in range(9000)], **settings))
    assert ('"row 100"' in text, "ARCADE_DOWNLOAD_DIR" in text) == (True, True)


async def test_embedded_resources_with_one_name_keep_their_uris(world):
    blocks = [
        resource_block(samples.pdf(year), "application/pdf", f"x://{year}/terms.pdf") for year in ("2025", "2026")
    ]
    text = text_of(await result_of(world, {"content": blocks}, raw=True))
    assert "terms.pdf is the resource x://2025/terms.pdf" in text
    assert "terms-2.pdf is the resource x://2026/terms.pdf" in text


async def test_a_part_does_not_replace_the_output(world):
    gateway, output = await world.gateway(), world.file("a.pdf", b"mine")
    gateway.add_tool("get", lambda call: {"name": "a.pdf", "size": len(PDF), "content": b64(PDF[:200])})
    done = await world.run("call", gateway.url, "get", "--output", output)
    assert (done.returncode, output.read_bytes()) == (1, b"mine")


async def test_a_download_that_takes_a_pictures_path_is_not_put_back_for_it(world, wiki):
    wiki.add_tool("get_file", lambda call: {"filename": "get_page.png", "content": b64(samples.picture(33, 33))})
    client, wiki.page = await world.connect(wiki), notebook_with(b64(PNG))
    read = await read_page(client)
    (world.downloads / "get_page.png").unlink()
    await client.call("get_file")
    assert list(world.saved()) == ["get_page.png"]
    assert "Read the document again" in text_of(await client.call("update_page", body=read))
