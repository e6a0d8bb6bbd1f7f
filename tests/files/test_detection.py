"""Which parameters take a path, on schemas as various frameworks write them."""

import json

import jsonschema
import pytest

from mcp_remote_trio.errors import FileError
from mcp_remote_trio.files.uploads.input_schema import with_paths
from mcp_remote_trio.files.uploads.plan import may_name_files, plan_uploads
from mcp_remote_trio.files.uploads.walk import find_file_parameters, may_offer_paths
from mcp_remote_trio.protocol import schemas
from mcp_remote_trio.tools.rules import NO_RULES, Form

from ..support.schemas import BYTES, STRING, said


def tool_with(properties, description="", name="tool", **rest):
    """Through JSON, so that no two subschemas are one object."""
    schema = {"type": "object", "properties": properties} | rest
    return json.loads(json.dumps({"name": name, "description": description, "inputSchema": schema}))


def parameters_of(tool):
    parameters = find_file_parameters(tool, NO_RULES, is_hosting=True)
    assert may_offer_paths(tool, NO_RULES, is_hosting=True) or not parameters.found
    return parameters


def show(properties, **rest):
    tool = tool_with(properties, **rest)
    return with_paths(tool, parameters_of(tool))["inputSchema"]


def plan(tool, arguments):
    assert may_name_files(arguments)
    planned = plan_uploads(arguments, parameters_of(tool))
    return planned.arguments, planned.uploads


@pytest.mark.parametrize(
    ("name", "schema", "shown"),
    [
        ("file_content_base64", BYTES, "file_content_path"),
        ("file_base64", BYTES, "file_path"),
        ("fileContentBase64", BYTES, "fileContentPath"),
        ("base64Image", BYTES, "imagePath"),
        ("file_bytes", said("The binary content."), "file_path"),
        ("attachment", BYTES, "attachment_path"),
        ("scan", STRING | {"contentEncoding": "base64"}, "scan_path"),
        ("pdf_base64", {"anyOf": [BYTES, {"type": "null"}]}, "pdf_path"),
        ("pdf_base64", BYTES | {"type": ["string", "null"]}, "pdf_path"),
        ("images_base64", {"type": "array", "items": BYTES}, "images_paths"),
        ("file_base64", said("Base64-encoded content, without the data URI prefix"), "file_path"),
        ("file_base64", said("Base64-encoded image or text file. Max 10 MB uncompressed"), "file_path"),
        ("file_base64", said("Base64 (standard, not URL-safe)"), "file_path"),
    ],
)
def test_what_can_only_be_bytes_is_shown_as_a_path(name, schema, shown):
    schema_shown = show({name: schema}, required=[name])
    assert list(schema_shown["properties"]) == schema_shown["required"] == [shown]
    arguments, [upload] = plan(tool_with({name: schema}), {shown: ["/a"] if shown.endswith("s") else "/a"})
    assert (list(arguments), upload.source) == ([name], "/a")


@pytest.mark.parametrize(
    ("name", "schema", "description", "shown", "form"),
    [
        ("payload", said("The document, in base64"), "", "payload_path", Form.BASE64),
        ("file_content", said("Text for text files, base64 for binary ones"), "", "file_content_path", Form.BASE64),
        ("mask_b64", said("In base64"), "", "mask_path", Form.BASE64),
        ("image", said("Base64, optionally with a data: URI prefix"), "", "image_path", Form.BASE64),
        ("photo", said("The photo's public URL"), "", "photo_path", Form.HOSTED_URL),
        (
            "fileUrl",
            said("A public URL of the file. Give either base64 or fileUrl."),
            "",
            "fileUrlLocalPath",
            Form.HOSTED_URL,
        ),
        ("image_b64", STRING, "", "image_path", Form.BASE64),
        ("image", said("Picture to remove the background from, base64"), "", "image_path", Form.BASE64),
        ("photo", said("Note: no larger than 5 MB, base64"), "", "photo_path", Form.BASE64),
        ("document", said("The document (base64 encoded or URL)."), "", "document_path", Form.BASE64),
        ("source", said("A file id, or base64 of the file"), "", "source_path", Form.BASE64),
        ("image", said("Raw base64, or a data URL"), "", "image_path", Form.BASE64),
        ("image", said("An https URL or a base64 data URI"), "", "image_path", Form.DATA_URI),
        ("logo", said("As in data:image/png;base64,AAAA"), "", "logo_path", Form.DATA_URI),
        ("imageUrl", said("An https or data: URL"), "", "imageUrlLocalPath", Form.DATA_URI),
        ("audio", STRING, "Transcribe.\n\nArgs:\n  audio (str): base64 WAV\n  lang: a code", "audio_path", Form.BASE64),
        ("uri", STRING, "Read what an http:, file: or data: URI names", "uri_local_path", Form.DATA_URI),
        ("data", STRING, "Stores a base64-encoded picture.", "data_path", Form.BASE64),
        ("picture", STRING | {"format": "Gradio File Input - a url"}, "", "picture_path", Form.DATA_URI),
        ("pdf_url", said("The URL of the PDF to parse"), "", "pdf_url_local_path", Form.HOSTED_URL),
    ],
)
def test_what_may_be_something_else_stays_with_a_path_beside_it(name, schema, description, shown, form):
    tool = tool_with({name: schema}, description, required=[name])
    after = with_paths(tool, parameters_of(tool))["inputSchema"]
    assert list(after["properties"]) == [name, shown]
    assert after["properties"][name] == schema
    assert after.keys() == tool["inputSchema"].keys()
    jsonschema.validate({shown: "/a"}, after)
    arguments, [upload] = plan(tool, {shown: "/a"})
    assert (list(arguments), upload.form) == ([name], form)


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("attachment_id", BYTES),
        ("cursor_base64", BYTES),
        ("pageToken", STRING | {"contentEncoding": "base64"}),
        ("next", said("Opaque base64 pagination data")),
        ("file_content", said("The text to write.")),
        ("file_content", said("Plain text, not base64.")),
        ("content", said("The file. It will be base64-encoded for you.")),
        ("content", said("Don't base64-encode the file")),
        ("file_content_str", said("For binary content, use file_content_base64.")),
        ("base64_compressed_data", said("Base64 of the gzip.")),
        ("raw", said("The message, base64url-encoded")),
        ("files", said("A JSON array of files, each with base64 content")),
        ("transaction_base64", said("The base64 transaction")),
        ("old_b64", said("The base64 text to replace")),
        ("tx", said("The base64 transaction data")),
        ("save_path", said("A file to write, or else base64 comes back")),
        ("image", said("Which image. It is returned as base64.")),
        ("as_base64", {"type": "boolean", "description": "Return base64."}),
        ("file_base64", True),
        ("labelFingerprint", STRING | {"format": "byte"}),
        ("version", STRING | {"format": "byte"}),
        ("attachment_url", said("URL of the file to attach")),
        ("webhook_url", said("We fetch this when the file is ready")),
    ],
)
def test_is_left_alone(name, schema):
    assert show({name: schema})["properties"] == {name: schema}


@pytest.mark.parametrize(
    ("switch", "schema", "value"),
    [
        ("encoding", {"type": "string", "enum": ["UTF8", "BASE64"]}, "BASE64"),
        ("content_encoding", said("utf-8 or base64"), "base64"),
        ("source_type", said("One of 'url' and 'base64'"), "base64"),
        ("isBase64", {"type": "boolean"}, True),
        ("content_type", said("For binary content, use type;base64"), "{type};base64"),
        ("flags", {"type": "array", "items": STRING, "description": "Such as --base64"}, ["--base64"]),
    ],
)
def test_a_switch_between_text_and_bytes_is_found(switch, schema, value):
    _, [upload] = plan(tool_with({"content": STRING, switch: schema}), {"content_path": "/a"})
    assert upload.switch == {switch: value}


@pytest.mark.parametrize("switch", ["output_encoding", "return_base64"])
def test_a_switch_for_the_result_is_none(switch):
    schema = {"type": "boolean"} if "return" in switch else {"type": "string", "enum": ["hex", "base64"]}
    assert list(show({"data": STRING, switch: schema})["properties"]) == ["data", switch]


def test_a_switch_is_not_for_the_name_of_the_file():
    encoding = STRING | {"enum": ["utf-8", "base64"]}
    tool = tool_with({"file": said("Such as index.html"), "data": STRING, "encoding": encoding})
    arguments = {"file": "logo.png", "data": "QQ==", "encoding": "base64"}
    assert plan(tool, arguments) == (arguments, [])


@pytest.mark.parametrize("description", ["The file (string or base64)", "Text, or base64 for binary files"])
def test_text_that_looks_like_a_path_stays_text(description):
    tool = tool_with({"content": said(description), "filename": STRING})
    assert plan(tool, {"content": "README.md"}) == ({"content": "README.md"}, [])


def test_another_branchs_text_stays_text():
    tool = tool_with({}, oneOf=[{"properties": {"file_content": BYTES}}, {"properties": {"file_content": STRING}}])
    assert plan(tool, {"file_content": "// TODO"}) == ({"file_content": "// TODO"}, [])


def test_a_docstring_may_list_the_keys_of_an_item():
    description = "Args:\n  attachments: Dicts with keys: filename, content (base64)"
    tool = tool_with({"attachments": {"type": "array", "items": {"type": "object"}}}, description)
    assert plan(tool, {"attachments": [{"content_path": "/a"}]})[1][0].place[-1] == "content"


def test_a_field_that_only_prose_names_gets_a_path_and_its_object_stays_open():
    description = "Each has 'filename', 'mime_type' and 'data' (base64)."
    tool = tool_with({"files": {"type": "array", "items": {"type": "object"}, "description": description}})
    item = with_paths(tool, parameters_of(tool))["inputSchema"]["properties"]["files"]["items"]
    assert (list(item["properties"]), item["additionalProperties"]) == (["data_path"], True)
    _, [upload] = plan(tool, {"files": [{"data_path": "/a"}]})
    assert (upload.place[-1], upload.siblings.always_filled) == ("data", ["filename", "mime_type"])


def test_a_description_that_asks_for_base64_names_the_path():
    tool = tool_with({"file_base64": BYTES}, "Encode the file, and pass it as file_base64.")
    assert "`file_path` in place of `file_base64`" in with_paths(tool, parameters_of(tool))["description"]


def test_a_taken_name_is_not_reused():
    tool = tool_with({"file_base64": BYTES, "file_path": STRING})
    arguments, [upload] = plan(tool, {"file_local_path": "/a", "file_path": "/remote"})
    assert (arguments["file_path"], upload.source) == ("/remote", "/a")


def test_a_path_and_content_together_are_refused():
    with pytest.raises(FileError, match="not both"):
        plan(tool_with({"file_base64": BYTES}), {"file_path": "/a", "file_base64": "QQ=="})


def test_references_are_followed_even_in_a_cycle():
    node = {"$ref": "#/$defs/Node"}
    fields = {"fileName": STRING, "dataBase64": {"$ref": "#/$defs/Bytes"}, "children": {"type": "array", "items": node}}
    definitions = {"Node": {"properties": fields, "required": ["fileName", "dataBase64"]}, "Bytes": BYTES}
    properties = {"tree": {"anyOf": [node, {"type": "null"}]}, "far": {"$ref": "https://schemas.example/a"}}
    assert show(properties, **{"$defs": definitions})["$defs"]["Node"]["required"] == ["dataPath"]
    _, [upload] = plan(tool_with(properties, **{"$defs": definitions}), {"tree": {"children": [{"dataPath": "/a"}]}})
    assert (upload.place[-1], upload.siblings.name) == ("dataBase64", "fileName")


def test_with_two_files_a_sibling_goes_with_its_prefix():
    properties = {"front_base64": BYTES, "back_base64": BYTES, "front_filename": STRING, "filename": STRING}
    assert show(properties, required=list(properties))["required"] == ["front_path", "back_path", "filename"]


@pytest.mark.parametrize(
    ("description", "is_filled"),
    [
        ("The file's name, with its extension", True),
        ("The name that the attachment has in the email", True),
        ("The name to store it under", True),
        ("The attachment to extract", False),
        ("Which file inside the archive is wanted", False),
        ("A name for the output", False),
        ("Only search files with this name", False),
    ],
)
def test_a_filename_is_filled_only_if_it_is_this_files(description, is_filled):
    _, [upload] = plan(tool_with({"file_base64": BYTES, "filename": said(description)}), {"file_path": "/a"})
    assert bool(upload.siblings.name) == is_filled


def test_only_what_is_about_the_file_is_filled_in():
    contact = {"properties": {"name": STRING, "photo_base64": BYTES}, "required": ["name"]}
    slug = said("Slug of the CMS content type")
    properties = {"company_name": STRING, "company_logo_base64": BYTES, "content_type": slug, "contact": contact}
    shown = show(properties, required=["company_name", "content_type"])
    assert shown["required"] == ["company_name", "content_type"]
    assert shown["properties"]["contact"]["required"] == ["name"]


def test_another_branch_keeps_its_own_path_parameter():
    tool = tool_with({}, anyOf=[{"properties": {"file_base64": BYTES}}, {"properties": {"file_path": STRING}}])
    assert plan(tool, {"file_path": "/srv/a"}) == ({"file_path": "/srv/a"}, [])


def test_whatever_refers_to_a_renamed_parameter_follows():
    properties = {"image_base64": BYTES, "cursor": {"$ref": "#/properties/image_base64"}}
    shown = show(properties, allOf=[{"required": ["image_base64"]}], dependentRequired={"cursor": ["image_base64"]})
    assert shown["properties"]["cursor"] == BYTES
    assert (shown["allOf"], shown["dependentRequired"]) == ([{"required": ["image_path"]}], {"cursor": ["image_path"]})


@pytest.mark.parametrize("arguments", [{"image_path": "/a"}, {"image": "QQ=="}, {"id": "7"}])
def test_a_demand_for_one_of_two_admits_the_path_too(arguments):
    properties = {"image": said("A URL, or base64"), "id": STRING}
    jsonschema.validate(arguments, show(properties, oneOf=[{"required": ["image"]}, {"required": ["id"]}]))


def test_a_recursive_union_takes_linear_work(monkeypatch):
    resolve, lookups = schemas.resolve, []
    monkeypatch.setattr(schemas, "resolve", lambda *arguments: lookups.append(1) or resolve(*arguments))

    def work_for(count):
        node = {"$ref": "#/$defs/Node"}
        definitions = {
            f"K{n}": {"properties": {"left": node, "right": node, "data_base64": BYTES}} for n in range(count)
        }
        union = {"anyOf": [{"$ref": f"#/$defs/{name}"} for name in definitions]}
        tool = tool_with({"tree": node}, **{"$defs": definitions | {"Node": union}})
        tree = {"data_path": "/a"}
        for _ in range(count // 10):
            tree = {"left": tree, "right": {}}
        lookups.clear()
        with_paths(tool, parameters_of(tool))
        _, uploads = plan(tool, {"tree": tree})
        assert len(uploads) == 1
        return len(lookups)

    assert work_for(600) < 3.5 * work_for(200)
