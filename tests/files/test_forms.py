"""What the gateway receives for each way of naming a file."""

import base64
import json
import random

import pytest

from ..support.client import text_of
from ..support.http import fetch, free_port
from ..support.samples import b64, picture
from ..support.schemas import BYTES, STRING, said

pytestmark = pytest.mark.tables_in_process

PDF = b"%PDF-1.7 some bytes \xfb\xff"
PART = {"type": "object", "properties": {"name": STRING, "content_base64": BYTES}}


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, {"filename": STRING, "mime_type": STRING, "file_base64": BYTES})
    gateway.add_tool("parts", lambda call: {}, {"parts": {"type": "array", "items": PART}})
    gateway.add_tool("write", lambda call: {}, {"content": STRING, "encoding": STRING | {"enum": ["text", "base64"]}})
    gateway.add_tool("plain", lambda call: {}, {"data": STRING, "note": STRING})
    return gateway


@pytest.fixture
async def client(world, gateway):
    port = str(free_port())
    return await world.connect(gateway, ARCADE_PUBLIC_UPLOAD_BASE=f"http://127.0.0.1:{port}", ARCADE_UPLOAD_PORT=port)


@pytest.fixture
def pdf(world):
    return str(world.file("my report.pdf", PDF))


@pytest.fixture
def received(gateway, client):
    async def received(tool, /, **arguments):
        result = await client.call(tool, **arguments)
        assert not result.get("isError"), text_of(result)
        return gateway.calls(tool)[-1]

    return received


async def test_a_marker_sends_each_form_at_any_depth(received, pdf):
    sent = await received("plain", data=f"local-file:base64:{pdf}", more=[{"a": [f"local-file:data-uri:{pdf}"]}])
    assert sent == {"data": b64(PDF), "more": [{"a": [f"data:application/pdf;base64,{b64(PDF)}"]}]}
    assert (await fetch((await received("plain", data=f"local-file:url:{pdf}"))["data"])).content == PDF


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("length", [0, 10, 900_000])
async def test_a_text_marker_sends_the_text_exactly(world, received, encoding, length):
    text = "".join(random.Random(1).choices('a é"\\\r\n\t\u2028😀', k=length))
    path = world.file("notes.txt", text.encode(encoding))
    assert await received("plain", data=f"local-file:text:{path}") == {"data": text}


@pytest.mark.parametrize("content", [PDF, "café".encode("latin-1"), b"a\0b\0", b"ok" * 300_000 + b"\xc3"], ids=len)
async def test_a_text_marker_refuses_what_is_not_text(world, client, gateway, content):
    assert "as base64" in text_of(await client.call("plain", data=f"local-file:text:{world.file('a', content)}"))
    assert not gateway.calls("plain")


@pytest.mark.parametrize(
    "text",
    [
        "See local-file:text:{0}",
        "local-file:text:{0} is the form",
        "local-file:text:{0}\nand more",
        '["local-file:text:{0}"]',
    ],
)
async def test_a_marker_inside_other_text_is_only_text(world, received, text):
    text = text.format(world.file("a.txt"))
    assert await received("plain", data=text) == {"data": text}


@pytest.mark.parametrize("marker", ["local-file:hex:/a", "local-file:/a", "local-file:C:\\a.pdf"])
async def test_a_marker_with_no_known_form_is_refused(client, marker):
    assert "text, base64, data-uri, url" in text_of(await client.call("plain", data=marker))


async def test_a_marker_follows_the_rules_for_secrets(world, client):
    assert "never sent" in text_of(await client.call("plain", data=f"local-file:text:{world.file('.env')}"))


async def test_an_apps_own_tool_cannot_ask_for_a_file(gateway, received, pdf):
    gateway.add_tool("save", lambda call: {}, {"data": STRING}, _meta={"ui": {"visibility": ["app"]}})
    assert await received("save", data=f"local-file:base64:{pdf}") == {"data": f"local-file:base64:{pdf}"}


@pytest.mark.parametrize("era", ["handshake", "stateless"])
async def test_the_model_is_told_of_markers_but_not_in_each_tool(world, gateway, era):
    client = await world.connect(gateway, era=era)
    assert client.server["instructions"].count("local-file:FORM:PATH") == 1
    assert json.dumps(await client.tools()).count("local-file:") == 1


@pytest.mark.parametrize(
    ("uri", "name", "media_type", "content"),
    [
        ("data:text/csv,a%2Cb\n5%,é", "file.csv", "text/csv", "a,b\n5%,é".encode()),
        ("data:text/plain; charset=utf-8; base64 ,SGk=", "file.txt", "text/plain", b"Hi"),
        ("data:text/plain;base64;name=../../n.txt,SGk=", "n.txt", "text/plain", b"Hi"),
        ("data:,20%de plus", "file.txt", "text/plain", b"20%de plus"),
        ("data:,", "file.txt", "text/plain", b""),
        (f"data:application/pdf;name=a%20b.pdf;base64,{b64(PDF)}", "a b.pdf", "application/pdf", PDF),
        (f"data:;base64,{b64(PDF * 40_000)}", "file.pdf", "application/pdf", PDF * 40_000),
    ],
    ids=["plain", "spaces", "name last", "a bare percent", "empty", "named", "large"],
)
async def test_a_path_parameter_takes_a_data_uri(received, uri, name, media_type, content):
    sent = await received("upload", file_path=uri)
    assert sent == {"file_base64": b64(content), "filename": name, "mime_type": media_type}


async def test_a_data_uri_with_broken_base64_is_refused(client):
    assert "not valid" in text_of(await client.call("upload", file_path="data:text/plain;base64,Hello, world!"))


async def test_the_switch_is_set_for_a_file_and_left_for_text(received, pdf):
    assert await received("write", content_path=pdf, encoding="text") == {"content": b64(PDF), "encoding": "base64"}
    assert await received("write", content=pdf, content_path="") == {"content": pdf}


async def test_a_path_that_is_said_to_be_base64_is_read(received, pdf):
    assert await received("write", content=pdf, encoding="base64") == {"content": b64(PDF), "encoding": "base64"}


async def test_paths_join_the_urls_in_a_list(gateway, received, pdf):
    images = {"type": "array", "items": STRING, "description": "Each is a URL or a base64 image."}
    gateway.add_tool("compare", lambda call: {}, {"images": images})
    sent = await received("compare", images=["https://a.example/1.png"], images_paths=json.dumps([pdf]))
    assert sent == {"images": ["https://a.example/1.png", b64(PDF)]}


async def test_a_file_for_chatgpt_is_hosted(gateway, received, pdf):
    fields = dict.fromkeys(("download_url", "file_id", "file_name"), STRING)
    file = {"type": "object", "properties": fields, "required": ["download_url", "file_id"]}
    gateway.add_tool("attach", lambda call: {}, {"file": file}, _meta={"openai/fileParams": ["file"]})
    sent = (await received("attach", file={"download_url_local_path": pdf}))["file"]
    assert (await fetch(sent["download_url"])).content == PDF
    assert sent["file_id"]
    assert sent["file_name"] == "my report.pdf"


async def test_a_list_that_arrives_as_a_json_string_gets_its_file(received, pdf):
    sent = await received("parts", parts=json.dumps([{"content_path": pdf}]))
    assert sent == {"parts": [{"content_base64": b64(PDF), "name": "my report.pdf"}]}


@pytest.mark.parametrize("wrap", [json.dumps, lambda parts: parts[0]], ids=["as a string", "not in a list"])
async def test_a_path_in_a_misshapen_list_is_read(received, pdf, wrap):
    assert b64(PDF) in str(await received("parts", parts=wrap([{"content_base64": pdf}])))


async def test_a_mistyped_path_is_not_sent_as_base64(gateway, client):
    gateway.add_tool("commit", lambda call: {}, {"body": said("The file, in base64")})
    assert "no file at" in text_of(await client.call("commit", body="/absent/a.pdf"))


async def test_a_pictures_type_is_that_of_its_bytes(world, received):
    path = world.file("photo.png", picture(4, 4, "JPEG"))
    assert (await received("upload", file_path=str(path)))["mime_type"] == "image/jpeg"


async def test_a_json_string_with_no_file_stays_a_string(received):
    parts = json.dumps([{"content_base64": "QQ==", "remote_path": "/a"}])
    assert await received("parts", parts=parts) == {"parts": parts}


async def test_a_list_in_pythons_notation_is_refused(client, gateway, pdf):
    assert "not valid JSON" in text_of(await client.call("parts", parts=str([{"content_path": pdf}])))
    assert not gateway.calls("parts")


async def test_a_path_in_the_base64_parameter_itself_is_read(received, pdf):
    assert (await received("upload", file_base64=pdf))["file_base64"] == b64(PDF)


async def test_a_missing_file_in_the_base64_parameter_is_an_error(client):
    assert "no file at" in text_of(await client.call("upload", file_base64="/absent/a.pdf"))


async def test_base64_that_starts_with_a_slash_is_base64(received):
    jpeg = base64.b64encode(b"\xff\xd8\xff\xe0 and so on").decode()
    assert await received("upload", file_base64=jpeg) == {"file_base64": jpeg}


async def test_a_saved_files_path_is_not_stored_as_content(world, gateway, client, received):
    gateway.add_tool("download", lambda call: {"name": "a.pdf", "content_base64": b64(PDF * 9)})
    gateway.add_tool("open", lambda call: {}, {"data": said("The path of a file on the server")})
    saved = (await client.call("download"))["structuredContent"]["content_base64"]
    assert f"local-file:base64:{saved}" in text_of(await client.call("plain", data=saved))
    assert await received("plain", note=saved) == {"note": saved}
    assert await received("open", data=saved) == {"data": saved}
