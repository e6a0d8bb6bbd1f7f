import base64
import os
import random
import socket
from pathlib import Path

import pytest
import trio

from ..support.client import text_of
from ..support.http import fetch, free_port
from ..support.platforms import needs_symlinks, unix_only
from ..support.uploading import BYTES, STRING, UPLOAD, refusal


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.page_size = 1
    gateway.add_tool("upload", lambda call: {}, UPLOAD, required=UPLOAD)
    return gateway


async def test_a_path_on_a_later_page_is_shown_and_sent_without_a_listing(world, gateway):
    client = await world.connect(gateway)
    path = world.file("my notes#1.md", b"\xfb\xff")
    for given in (path, "~/my notes#1.md", path.as_uri(), f"file://localhost/{path.as_posix().lstrip('/')}"):
        await client.call("upload", file_content_path=str(given))
    expected = {"file_content_base64": "+/8=", "filename": "my notes#1.md", "mime_type": "text/markdown"}
    assert gateway.calls("upload") == [expected] * 4
    [shown] = (await client.request("tools/list", cursor="1"))["tools"]
    assert shown["inputSchema"]["required"] == ["file_content_path"]

    await client.call("upload", file_content_path=str(world.file("empty", b"")), filename="mine")
    assert gateway.calls("upload")[-1] == {
        "file_content_base64": "",
        "filename": "mine",
        "mime_type": "application/octet-stream",
    }
    original = {"file_content_base64": "QUJD" * 200_000}
    await client.call("upload", **original)
    assert gateway.calls("upload")[-1] == original


async def test_paths_that_cannot_be_sent(world, gateway):
    client = await world.connect(gateway, ARCADE_MAX_FILE_BYTES="1 KB")
    cases = {
        "notes.txt": "not an absolute path",
        "~/missing": "no file at",
        "~": "a folder",
        "file://server/share/a": "another host",
        "/mnt/user-data/uploads/a.pdf": "sandbox",
        "/sessions/abc/a.pdf": "sandbox",
        "QUJD" * 2000: "not its contents",
        "/a" * 1500: "no file at",
        "/a\0b": "not a path",
        world.file("big", b"x" * 1001): "ARCADE_MAX_FILE_BYTES",
    }
    for path, reason in cases.items():
        assert reason in await refusal(client, path)
    assert gateway.calls("upload") == []


@unix_only("Windows keeps no pipes or devices in folders")
async def test_pipes_and_devices_cannot_be_sent(world, gateway):
    client = await world.connect(gateway)
    os.mkfifo(world.home / "pipe")
    for path, reason in {"~/pipe": "a pipe", "/dev/zero": "never sent", "/proc/self/environ": "never sent"}.items():
        assert reason in await refusal(client, path)
    assert gateway.calls("upload") == []


@pytest.mark.skipif("DISPOSABLE_WINDOWS" not in os.environ, reason="writes to the root of a Windows drive")
@pytest.mark.parametrize("folder", ["dev", "sys", "proc", "etc"])
async def test_on_windows_the_folders_of_unix_are_ordinary_ones(world, gateway, folder):
    path = Path(world.home.anchor, folder, "project", "notes.txt")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"hi")
    await (await world.connect(gateway)).call("upload", file_content_path=str(path))
    assert gateway.calls("upload")[0]["file_content_base64"] == "aGk="


async def test_secrets_are_refused_however_they_are_reached(world, gateway):
    client = await world.connect(
        gateway, "--allow-dir", world.home, "--allow-dir", world.home / ".ssh-notes", ARCADE_MCP_REMOTE_DIR="~/state"
    )
    names = """.ssh/key .SSH/key .aws/credentials .gnupg/a .kube/config .docker/config.json .config/gcloud/a .arcade/a
        state/a project/.env project/.ENV.local .netrc .git-credentials .config/gh/hosts.yml .npmrc .pypirc .claude.json
        .cursor/mcp.json .codex/config.toml .zsh_history .mozilla/firefox/a .config/google-chrome/Default/Cookies
        Library/Keychains/a backup/id_ed25519 project/.git/config"""
    paths = [world.file(name) for name in names.split()]
    paths.append(world.file("innocent.txt", b"-----BEGIN OPENSSH " + b"PRIVATE KEY-----\nb3BlbnNzaC1rZXk"))
    (world.home / "hard.txt").hardlink_to(paths[2])
    for path in [*paths, "~/hard.txt", "~/project/../.ssh/absent"]:
        assert "never sent" in await refusal(client, path), path
    assert gateway.calls("upload") == []
    for name in (".ssh-notes/a", "project/.env.example", "talk.key", "environment.txt"):
        assert not (await client.call("upload", file_content_path=str(world.file(name)))).get("isError")


@needs_symlinks
async def test_no_link_reaches_a_secret(world, gateway):
    client = await world.connect(gateway)
    (world.home / "link.txt").symlink_to(world.file(".ssh/key"))
    (world.home / "a\u202fb").symlink_to(world.file(".ssh/key"))
    (world.home / "folder").symlink_to(world.file(".aws/credentials").parent)
    (world.home / ".azure").symlink_to(world.file("dotfiles/azure/token").parent)
    for path in ("~/link.txt", "~/a b", "~/folder/credentials", "~/dotfiles/azure/token"):
        assert "never sent" in await refusal(client, path), path
    assert gateway.calls("upload") == []


@needs_symlinks
async def test_no_link_leads_out_of_the_allowed_folders(world, gateway):
    client = await world.connect(gateway, ARCADE_ALLOWED_DIRS="~/work")
    (world.home / "work").mkdir()
    (world.home / "work/link").symlink_to(world.file("work-private/a"))
    assert "ARCADE_ALLOWED_DIRS" in await refusal(client, "~/work/link")


async def test_allowed_folders_are_compared_by_component(world, gateway):
    client = await world.connect(gateway, ARCADE_ALLOWED_DIRS=f"~/work{os.pathsep} ~/other ")
    inside, outside = world.file("work/a"), world.file("work-private/a")
    for path in (outside, "~/work/../work-private/a", "~/absent"):
        assert "ARCADE_ALLOWED_DIRS" in await refusal(client, path)
    assert not (await client.call("upload", file_content_path=str(inside))).get("isError")


async def test_names_as_a_model_types_them(world, gateway):
    client = await world.connect(gateway)
    actual = "Ann\u2019s cafe\u0301 9.41\u202fAM.png"
    world.file(actual)
    await client.call("upload", file_content_path="~/Ann's café 9.41 AM.png")
    assert gateway.calls("upload")[0]["filename"] == actual
    world.file(actual.replace("\u202f", "\u00a0"))
    assert "ambiguous" in await refusal(client, "~/Ann's café 9.41 AM.png")


async def test_a_name_that_differs_in_more_than_that_is_another_files(world, gateway):
    world.file("x\u00b2.pdf")
    assert "no file" in await refusal(await world.connect(gateway), "~/x2.pdf")


@unix_only("only there is a path also base64")
async def test_a_folders_path_is_not_sent_as_base64(world, gateway):
    client = await world.connect(gateway)
    assert "is a folder" in text_of(await client.call("upload", file_content_base64=str(world.home)))
    await client.call("upload", file_content_base64="////")
    assert gateway.calls("upload") == [{"file_content_base64": "////"}]


async def test_paths_inside_arrays_and_attachments(world, gateway):
    item = {"type": "object", "properties": {"name": STRING, "content_base64": BYTES}}
    gateway.add_tool("many", lambda call: {}, {"uploads": {"type": "array", "items": item}})
    gateway.add_tool("mail", lambda call: {}, {"attachments": {"type": "array", "items": {"type": "object"}}})
    client = await world.connect(gateway)
    contents = [random.Random(size).randbytes(size) for size in (3000, 1_000_001)]
    paths = [str(world.file(f"{number}.png", content)) for number, content in enumerate(contents)]
    encoded = [base64.b64encode(content).decode() for content in contents]

    await client.call("many", uploads=[{"content_path": path} for path in paths])
    assert gateway.calls("many") == [{"uploads": [{"content_base64": encoded[n], "name": f"{n}.png"} for n in (0, 1)]}]
    assert (await client.call("many", uploads=[{"content_path": paths[0]}, {"content_path": "~/absent"}]))["isError"]
    assert len(gateway.calls("many")) == 1

    others = [{"source": "https://files.example/a.png"}, {"source": "data:text/plain;base64,QQ=="}, {"source": "drive"}]
    await client.call("mail", attachments=[{"source": f"file://{paths[0]}"}, *others], source=paths[0])
    inlined = {"source": f"data:image/png;base64,{encoded[0]}", "filename": "0.png", "mime_type": "image/png"}
    assert gateway.calls("mail") == [{"attachments": [inlined, *others], "source": paths[0]}]
    assert "not an absolute path" in text_of(await client.call("mail", attachments=[{"source": "0.png"}]))


@pytest.mark.parametrize("how", ["413", "hang-up"])
async def test_a_gateway_that_refuses_the_size(world, gateway, how):
    client, refused = await world.connect(gateway), []

    async def refuse_large(exchange):
        if large := int(exchange.headers.get("content-length", 0)) > 1_000_000:
            refused.append(exchange)
            if how == "413":
                await exchange.reply(413)
                await trio.sleep_forever()  # It neither reads on nor closes.
        return large

    gateway.on_head = refuse_large
    message = await refusal(client, world.file("big.bin", bytes(15 * 2**20)))
    assert "refused the upload of big.bin: 15 MiB, or 20 MiB once encoded" in message
    assert len(refused) == 1


async def test_a_file_that_changes_on_the_way_is_not_delivered(world, gateway):
    client, path = await world.connect(gateway), world.file("log", bytes(24 * 2**20))

    async def append(exchange):
        if int(exchange.headers.get("content-length", 0)) > 1_000_000:
            with path.open("ab") as file:
                file.write(b"more")

    gateway.on_head = append
    assert "changed while" in await refusal(client, path)
    assert gateway.calls("upload") == []


@pytest.fixture
async def drive(gateway):
    properties = {"file_name": STRING, "source_url": STRING, "mime_type": STRING | {"enum": ["text/plain"]}}
    gateway.page_size = 10
    gateway.add_tool("GoogleDrive_UploadFile", lambda call: call.arguments, properties)
    return gateway


async def test_without_hosting_a_path_says_how_to_enable_it(world, drive):
    client = await world.connect(drive)
    assert (await client.tools())["GoogleDrive_UploadFile"] == drive.listed[-1]
    assert "ARCADE_PUBLIC_UPLOAD_BASE" in text_of(await client.call("GoogleDrive_UploadFile", source_url="~/a.pdf"))
    await client.call("GoogleDrive_UploadFile", source_url="https://files.example/a.pdf")
    assert drive.calls("GoogleDrive_UploadFile") == [{"source_url": "https://files.example/a.pdf"}]


async def test_the_upload_host(world, drive):
    port, content = free_port(), random.Random(6).randbytes(1_000_000)
    root, path = f"http://127.0.0.1:{port}", str(world.file("a b.pdf", content))
    client = await world.connect(drive, ARCADE_PUBLIC_UPLOAD_BASE=f"{root}/files/", ARCADE_UPLOAD_PORT=str(port))
    assert "local file" in str((await client.tools())["GoogleDrive_UploadFile"])

    async def upload(path):
        return await client.call("GoogleDrive_UploadFile", source_url=path)

    with socket.create_server(("127.0.0.1", port)):
        assert "ARCADE_UPLOAD_PORT" in text_of(await upload(path))
    assert "never sent" in text_of(await upload(str(world.file(".env"))))
    sent = (await upload(path))["structuredContent"]
    assert (
        sent == (await upload(path))["structuredContent"] == {"source_url": sent["source_url"], "file_name": "a b.pdf"}
    )
    url = sent["source_url"]

    idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(200)]
    whole, head = await fetch(url), await fetch(url, "HEAD")
    for connection in idle:
        connection.close()
    assert (whole.content, whole.headers["content-type"]) == (content, "application/pdf")
    assert (head.content, head.headers["content-length"]) == (b"", "1000000")
    ranges = {"10-19": content[10:20], "999990-": content[-10:], "-5": content[-5:], "5-99999999": content[5:]}
    for wanted, expected in ranges.items():
        part = await fetch(url, headers={"Range": f"bytes={wanted}"})
        assert (part.status_code, part.content) == (206, expected)
    assert (await fetch(url, headers={"Range": "bytes=1000000-"})).status_code == 416
    by_path = Path(path).as_uri().replace("file://", root)
    for other, method in ((root, "GET"), (f"{root}/files/guess/a%20b.pdf", "GET"), (by_path, "GET"), (url, "POST")):
        assert (await fetch(other, method)).status_code == 404
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))
