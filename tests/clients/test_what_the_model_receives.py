"""Real clients between the bridge and a scripted model. `.ci/run` installs them and sets CLIENTS_DIR."""

import base64
import io
import json
import re

import pytest
from PIL import Image

from benchmarks import documents

from ..support import samples
from ..support.samples import b64

LOG_LINES = [f"line-{number:05}" for number in range(4000)]


def pictures_in(conversation):
    """The size of each PNG or JPEG."""
    encoded = re.findall(r"(?:iVBORw0KGgo|/9j/)[A-Za-z0-9+/=]{1000,}", conversation)
    return [Image.open(io.BytesIO(base64.b64decode(text))).size for text in encoded]


async def test_the_model_receives_the_words_of_each_file_and_sees_each_picture(world, converse):
    gateway = await world.gateway()
    files = {
        "totals.csv": b"fruit,count\nquinces,17\n",
        "sheet.xlsx": samples.workbook(Stock=[["medlars", 23]]),
        "server.log": "\n".join(LOG_LINES).encode(),
    }
    report = {"uri": "mem://report.pdf", "mimeType": "application/pdf", "blob": b64(samples.pdf("Damsons are up"))}
    screenshot = {"type": "image", "mimeType": "image/png", "data": b64(samples.picture(700, 500))}

    def download(call):
        return {"name": call.arguments["name"], "content_base64": b64(files[call.arguments["name"]])}

    gateway.add_tool("download", download, {"name": {"type": "string"}})
    gateway.add_tool("report", lambda call: {"content": [{"type": "resource", "resource": report}]}, raw=True)
    gateway.add_tool("screenshot", lambda call: {"content": [screenshot]}, raw=True)

    def read(name, **more):
        return "mcp_remote_read_file", {"path": str(world.downloads / name)} | more

    model = await converse(
        gateway,
        *[("download", {"name": name}) for name in files],
        ("report", {}),
        ("screenshot", {}),
        read("report.pdf"),
        read("sheet.xlsx"),
        read("server.log", page=2),
    )
    for words in ("quinces,17", "Damsons are up", "medlars"):
        assert words in model.conversation
    assert str(world.downloads / "report.pdf") in str(model.turns[4]), "The model was not told where the PDF is"
    assert [round(width / height, 1) for width, height in pictures_in(model.conversation)] == [1.4]
    second_page = [line for line in LOG_LINES[700:] if line in model.conversation]
    assert len(second_page) > 700
    assert "\\n".join(second_page) in model.conversation.replace("\\\\", "\\"), "The client cut a page"


@pytest.mark.parametrize("app", ["opencode"], indirect=True)
async def test_opencode_is_run_with_no_file_tools_of_its_own(world, converse):
    model = await converse(await world.gateway())
    assert [tool["name"] for tool in model.offered] == ["work_echo", "work_mcp_remote_read_file"]


@pytest.mark.parametrize("app", ["opencode"], indirect=True)
@pytest.mark.parametrize("name", ["1.pdf", "1.xlsx", "1.json"])
async def test_a_model_with_no_file_tools_finds_a_fact_in_a_long_file_with_one_call(world, converse, name):
    gateway = await world.gateway()
    gateway.add_tool("download", lambda call: {"name": name, "content_base64": b64(documents.make(name))})
    model = await converse(gateway, ("download", {}), ("mcp_remote_read_file", {"path": name, "find": "ZEPHYR"}))
    assert documents.FACT in model.conversation
    assert len(model.conversation) - len(json.dumps(model.turns[1])) < 16_000


async def test_a_file_goes_up_by_a_relative_path_and_a_programs_settings_do_not(world, converse, project):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, {"file_base64": {"type": "string", "description": "As base64."}})
    (project / "notes.txt").write_bytes(b"inside")
    private = world.file(".config/tool/settings", b"private")
    model = await converse(gateway, *[("upload", {"file_path": path}) for path in ("notes.txt", str(private))])
    assert gateway.calls("upload") == [{"file_base64": b64(b"inside")}]
    assert "where a program keeps" in model.conversation
    assert "local-file:FORM:PATH" in model.conversation
