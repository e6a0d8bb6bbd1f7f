"""The general rules, on the shapes that other APIs and frameworks use."""

import json
import random
import uuid

import jsonschema
import pytest

from mcp_remote_trio.files.output_schema import relax_output_schema

from ..support.client import text_of
from ..support.gateway import Refuse, arcade_result
from ..support.plans import links_in
from .results import b64, result_of, sample

pytestmark = pytest.mark.tables_in_process

URL = "https://files.example/a"
PDF, PNG = sample("pdf", 500), sample("png", 500)


@pytest.mark.parametrize(
    ("tool", "payload", "fetched"),
    [
        ("BigQuery_ExportTable", {"download_url": URL}, True),
        ("get_page", {"image": {"url": URL}}, True),
        ("get_post", {"post": {"hero_image_url": URL}}, True),
        ("generate_images", {"image_urls": [URL]}, True),
        ("get_product", {"image_urls": [URL]}, False),
        ("get_export_history", {"exports": [{"download_url": URL}]}, False),
        ("get_issue", {"author": {"image": URL}, "avatar_image_url": URL}, False),
        ("get_me", {"username": "ann", "photo": URL}, False),
        ("scrape", {"json": {"download_url": URL}}, False),
        ("send_mail", {"authorization_url": URL, "url": URL}, False),
        ("upload_file", {"download_url": URL}, False),
        ("move_item", {"download_url": URL}, False),
        ("create_product", {"image_url": URL}, False),
        ("create_chart", {"image_url": URL}, True),
        ("get_file_info", {"download_url": URL}, False),
        ("get_item", {"id": 1, "name": "a.pdf", "size": 5, "download_url": URL}, False),
        ("get_file", {"id": 1, "name": "a.pdf", "size": 5, "download_url": URL}, True),
        ("get_export_status", {"status": "done", "download_url": URL}, True),
        ("get_attachment", {"url": URL, "filename": "a.pdf"}, True),
        ("get_attachment", {"url": URL, "title": "A page"}, False),
        ("get_issue", {"url": URL, "filename": "a.pdf"}, False),
        ("generate_chart", URL, True),
        ("generate_login_link", URL, False),
        ("get_homepage", URL, False),
        ("export_report", f"The report is available at {URL}.", True),
        ("export_report", f"First authorize at {URL}", False),
        ("get_file_contents", f"Too large. Use the download URL: {URL}", True),
        ("get_file_contents", f"# Notes\nThe file is available at {URL}", False),
        ("convert_to_markdown", f"![image]({URL})", False),
        ("search_files", f"Download URL: {URL}", False),
    ],
)
def test_which_links_are_fetched(tool, payload, fetched):
    assert links_in(tool, arcade_result(payload)) == ({URL} if fetched else set())


@pytest.mark.parametrize(
    ("tool", "link", "fetched"),
    [
        ("get_report", {"name": "Q3", "mimeType": "application/pdf"}, True),
        ("get_report", {"name": "q3.pdf"}, True),
        ("get_report", {"name": "Dashboard"}, False),
        ("get_report", {"name": "Q3", "mimeType": "text/html"}, False),
        ("upload_report", {"name": "q3.pdf"}, False),
    ],
)
def test_which_resource_links_are_fetched(tool, link, fetched):
    assert bool(links_in(tool, {"content": [{"type": "resource_link", "uri": URL} | link]})) == fetched


@pytest.mark.parametrize(("host", "fetched"), [("gateway.example", True), ("files.example", False)])
def test_a_bare_url_of_a_file_on_the_gateway_is_fetched_whatever_the_tool_is_called(host, fetched):
    assert bool(links_in("predict", arcade_result(f"https://{host}/gradio_api/file=/tmp/a.wav"))) == fetched


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"properties": {"download_url": {"pattern": "^https"}}}], "unevaluatedProperties": False},
        {"properties": {"content": {"$ref": "#/$defs/B"}}, "$defs": {"B": {"minLength": 50, "maxLength": 99}}},
        {"additionalProperties": {"pattern": "^https?://"}},
        {"properties": {"document": {"minLength": 50}}},
    ],
)
def test_a_rewritten_result_fits_the_relaxed_schema(schema):
    result = {"download_url": URL, "download_url_local_path": "/a", "content": "/a", "document": "/a"}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(result, schema)
    jsonschema.validate(result, relax_output_schema(schema))


async def test_text_that_happens_to_decode_is_left(world):
    rng = random.Random(0)
    ids = [
        "".join(f"user_{n:03}\n" for n in range(40)),
        "".join(f"{uuid.UUID(int=rng.getrandbits(128))}\n" for _ in range(9)),
    ]
    payload = [{"filename": "a.txt", "file_content": text} for text in ids]
    assert await result_of(world, payload) == arcade_result(payload)


async def test_a_stated_encoding_is_about_the_content_alone(world):
    about = {"file_name": "Makefile", "file_path": "Makefile", "result": "done", "encoding": "base64"}
    result = await result_of(world, about | {"content": b64(b"all: build")})
    assert world.saved() == {"Makefile.bin": b"all: build"}
    assert about.items() <= result["structuredContent"].items()


async def test_a_rendering_does_not_take_its_originals_name(world):
    await result_of(world, {"name": "a.docx", "thumbnail_base64": b64(PNG), "pdf_base64": b64(PDF)})
    assert world.saved() == {"a-thumbnail.png": PNG, "a.pdf": PDF}


async def test_a_json_file_that_the_model_may_write_back_is_left(world):
    gateway = await world.gateway()
    text = json.dumps({"images": [{"uri": f"data:image/png;base64,{b64(PNG)}"}], "image_url": gateway.root})
    gateway.add_tool("read_text_file", lambda call: text)
    gateway.add_tool("get_file", lambda call: {"size": 2, "content": b64(b"{}")})
    client = await world.connect(gateway)
    assert await client.call("read_text_file", path="scene.gltf") == arcade_result(text)
    assert "e30=" not in str(await client.call("get_file", path="a.json"))


@pytest.mark.parametrize("heading", ["", "Contents of a.csv (base64):\n"])
@pytest.mark.parametrize("rows", [100, 100_000])
async def test_a_bare_copy_of_a_saved_file_goes_too(world, heading, rows):
    content = b64(b"a,b\n" * rows)
    blocks = [{"type": "text", "text": heading + content}, {"type": "text"}]
    structured = {"filename": "a.csv", "content_base64": content}
    result = await result_of(world, {"content": blocks, "structuredContent": structured}, raw=True)
    assert (list(world.saved()), len(json.dumps(result)) < 2000) == (["a.csv"], True)


async def test_paging_that_is_not_a_file_download(world):
    log = {"content": "line one\nline two, ok", "next_offset": 21, "is_final": False}
    assert await result_of(world, log, tool="download_logs") == arcade_result(log)
    page = {"name": "big.pdf", "content_base64": b64(PDF), "next_offset": len(PDF), "is_final": False}
    assert "Only part" in text_of(await result_of(world, page, tool="get_content"))
    assert list(world.saved()) == ["big.pdf.from-0.part"]


async def test_a_remote_path_does_not_depend_on_the_listing(world):
    gateway = await world.gateway()
    gateway.tools["unlisted"] = gateway.tools["echo"]
    client = await world.connect(gateway)
    for _ in range(3):
        await client.call("unlisted", path="/remote")
    assert len(gateway.received("tools/list")) == 1

    def broken(call):
        raise Refuse(-32603, "listing is down")

    gateway.methods["tools/list"] = broken
    client = await world.connect(gateway)
    await client.call("echo", path="docs/a.md")
    assert "listing is down" in await client.call_error("echo", file_path="/may/be/local")
