"""What `call` saves and says, for a person."""

import json
import os

import pytest

from ..support import samples
from ..support.client import eventually
from ..support.platforms import needs_symlinks, unix_only
from ..support.samples import b64
from ..support.uploading import UPLOAD

PICTURE, CSV = samples.picture(8, 8), b"fruit,count\n" + b"pears,12\n" * 9000


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    picture = {"type": "image", "mimeType": "image/png", "data": b64(PICTURE)}
    gateway.add_tool("shot", lambda call: {"content": [picture]}, raw=True)
    gateway.add_tool("download", lambda call: {"name": "a.csv", "content_base64": b64(CSV)})
    gateway.add_tool("fail_with_shot", lambda call: {"isError": True, "content": [picture]}, raw=True)
    gateway.add_tool("words", lambda call: "Zürich\r\n\x1b[2J")
    gateway.add_tool("fail", lambda call: {"isError": True, "content": [{"type": "text", "text": "no"}]}, raw=True)
    return gateway


async def test_a_small_picture_is_saved(world, gateway):
    done = await world.run("call", gateway.url, "shot")
    assert world.saved() == {"shot.png": PICTURE}
    assert done.stdout.splitlines()[-1].endswith(str(world.downloads / "shot.png"))


async def test_nothing_that_is_meant_for_a_model_is_printed(world, gateway):
    done = await world.run("call", gateway.url, "download")
    assert json.loads(done.stdout) == {"name": "a.csv", "content_base64": str(world.downloads / "a.csv")}
    said = done.stderr
    assert "Saved a.csv" in said
    assert "pears" not in said
    assert "mcp_remote_read_file" not in said

    gateway.add_tool("upload", lambda call: {}, UPLOAD)
    private = world.file(".config/tool/settings")
    for path, advice in ((private, "add --allow-dir"), ("absent", "Check the path")):
        said = (await world.run("call", gateway.url, "upload", f"file_content_path={path}")).stderr
        assert advice in said
        assert "the user" not in said.lower()


@pytest.mark.parametrize(
    ("tool", "content"), [("shot", PICTURE), ("download", CSV), ("words", "Zürich\r\n\x1b[2J".encode())], ids=range(3)
)
async def test_output_takes_the_file_or_else_the_text(world, gateway, tool, content):
    earlier = world.file("out/result", b"earlier")
    done = await world.run("call", gateway.url, tool, "--output", "out/result")
    assert done.returncode == 0
    assert {path.name: path.read_bytes() for path in earlier.parent.iterdir()} == {"result": content}
    assert world.saved() == {}
    assert str(earlier) in done.stdout + done.stderr


async def test_json_and_the_history_name_the_output(world, gateway):
    result = json.loads((await world.run("call", gateway.url, "download", "--json", "--output", "new/a")).stdout)
    assert result["structuredContent"]["content_base64"] == str(world.home / "new/a")
    assert str(world.home / "new/a") in (await world.run("history")).stdout


async def test_a_second_file_is_saved_beside_the_output(world, gateway):
    files = [{"name": "a.csv", "content_base64": b64(CSV)}, {"name": "b.png", "content_base64": b64(PICTURE)}]
    gateway.add_tool("download_both", lambda call: {"files": files})
    await world.run("call", gateway.url, "download_both", "--output", "out/first")
    assert {path.name: path.read_bytes() for path in world.home.glob("out/*")} == {"first": CSV, "b.png": PICTURE}


@pytest.mark.parametrize(
    ("tool", "env"), [("fail", {}), ("fail_with_shot", {}), ("download", {"ARCADE_MAX_FILE_BYTES": "1000"})]
)
async def test_a_failure_leaves_the_output_as_it_was(world, gateway, tool, env):
    earlier = world.file("result", b"earlier")
    assert (await world.run("call", gateway.url, tool, "--output", earlier, **env)).returncode == 1
    assert earlier.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    "output", [".", "new/", "x" * 300, "plain/below", pytest.param("pipe", marks=unix_only("it makes a FIFO"))]
)
async def test_an_output_that_cannot_be_used_is_refused_before_the_tool_runs(world, gateway, output):
    world.file("plain")
    if output == "pipe":
        os.mkfifo(world.home / output)
    assert (await world.run("call", gateway.url, "words", "--output", output)).returncode != 0
    assert gateway.calls("words") == []


async def test_the_output_gets_the_results_first_file_and_not_the_quickest(world, gateway):
    async def serve(exchange):
        if exchange.path.endswith(".csv"):
            if exchange.path == "/a.csv":
                await eventually(lambda: (world.home / "b.csv").exists())
            await exchange.reply(200, exchange.path.encode(), {"Content-Type": "text/csv"})
        return exchange.finished

    gateway.intercept = serve
    gateway.add_tool("export", lambda call: {"files": [{"download_url": f"{gateway.root}/{n}.csv"} for n in "ab"]})
    await world.run("call", gateway.url, "export", "--output", "first")
    assert (world.home / "first").read_bytes() == b"/a.csv"


@unix_only("it sets permissions")
@pytest.mark.parametrize("tool", ["shot", "words"])
async def test_a_private_output_stays_private(world, gateway, tool):
    (output := world.file("result")).chmod(0o600)
    assert (await world.run("call", gateway.url, tool, "--output", output)).returncode == 0
    assert output.stat().st_mode & 0o777 == 0o600


@needs_symlinks
async def test_an_output_that_is_a_link_stays_one(world, gateway):
    (link := world.home / "link").symlink_to(target := world.file("target"))
    await world.run("call", gateway.url, "shot", "--output", link)
    assert (link.is_symlink(), target.read_bytes()) == (True, PICTURE)


async def test_json_lists_the_files_of_a_tool_that_has_no_structured_content(world, gateway):
    result = json.loads((await world.run("call", gateway.url, "shot", "--json")).stdout)
    assert [file["name"] for file in result["structuredContent"]["mcp_remote_saved_files"]] == ["shot.png"]


@pytest.mark.parametrize(
    ("tool", "content", "status"),
    [("shot", PICTURE, 0), ("download", CSV, 0), ("words", "Zürich\r\n\x1b[2J".encode(), 0), ("fail", b"", 1)],
    ids=range(4),
)
async def test_stdout_takes_the_file_or_else_the_text_and_nothing_more(world, gateway, tool, content, status):
    done = await world.run("call", gateway.url, tool, "--output", "-", as_bytes=True)
    assert (done.stdout, done.returncode, world.saved()) == (content, status, {})


async def test_a_file_comes_from_stdin_and_a_dash_is_text_elsewhere(world, gateway):
    gateway.add_tool("upload", lambda call: {}, UPLOAD | {"note": {"type": "string"}})
    call = ["call", gateway.url, "upload", "file_content_path=-", "note=-"]
    await world.run(*call, stdin=PICTURE, ARCADE_ALLOWED_DIRS=str(world.home))
    await world.run(*call, "filename=fruit.csv", stdin=CSV)
    sent = [(call["filename"], call["file_content_base64"], call["note"]) for call in gateway.calls("upload")]
    assert sent == [("stdin.png", b64(PICTURE), "-"), ("fruit.csv", b64(CSV), "-")]
    assert "Nothing came on stdin" in (await world.run(*call)).stderr
    small = {"ARCADE_MAX_FILE_BYTES": "100", "ARCADE_MAX_DOWNLOAD_BYTES": "100"}
    assert "over the limit" in (await world.run(*call, stdin=CSV, **small)).stderr
    assert (len(gateway.calls("upload")), list(world.scratch.iterdir())) == (2, [])
