"""The ways in which a path is written."""

import pytest

from mcp_remote_trio.files.paths import looks_local, plain_spelling

from ..support.client import text_of
from ..support.platforms import windows_only
from ..support.uploading import UPLOAD, refusal

ENVIRON = {"USERPROFILE": r"C:\Users\Ann", "USERNAME": "Ann", "ARCADE_API_KEY": "hush"}
ON_WINDOWS = {
    r"C:\a b.pdf": r"C:\a b.pdf",
    r'"C:\a b.pdf"': r"C:\a b.pdf",
    r"'C:\a b.pdf'": r"C:\a b.pdf",
    "\u202aC:\\a.pdf": r"C:\a.pdf",
    r"\\?\C:\a.pdf": r"C:\a.pdf",
    r"\\.\C:\a.pdf": r"C:\a.pdf",
    "//?/c:/a.pdf": "c:/a.pdf",
    r"\\?\UNC\server\share\a.pdf": r"\\server\share\a.pdf",
    r"\\.\pipe\a": r"\\.\pipe\a",
    r"file://C:\a b.pdf": r"C:\a b.pdf",
    r"file:C:\a.pdf": r"C:\a.pdf",
    "file://C:/a.pdf": "C:/a.pdf",
    "file:///c%3A/a%20b.pdf": "c:/a b.pdf",
    "file:///C|/a.pdf": "C:/a.pdf",
    "file://localhost/C:/a.pdf": "C:/a.pdf",
    r"%UserProfile%\a.pdf": r"C:\Users\Ann\a.pdf",
    r'"%USERPROFILE%\a b.pdf"': r"C:\Users\Ann\a b.pdf",
    r"$env:USERPROFILE\a.pdf": r"C:\Users\Ann\a.pdf",
    r"C:\Users\%USERNAME%\a.pdf": r"C:\Users\Ann\a.pdf",
    r"$HOME\a.pdf": r"~\a.pdf",
    r"%APPDATA%\unset.pdf": r"%APPDATA%\unset.pdf",
    r"C:\%ARCADE_API_KEY%\a.pdf": r"C:\%ARCADE_API_KEY%\a.pdf",
    "/c/Users/a.pdf": "c:/Users/a.pdf",
    "/C:/a.pdf": "C:/a.pdf",
    "/mnt/d/a.pdf": "d:/a.pdf",
    "/cygdrive/c/a.pdf": "c:/a.pdf",
    "/mnt/data/a.pdf": "/mnt/data/a.pdf",
}
ON_UNIX = {
    '"/a b.pdf"': "/a b.pdf",
    "/Ann's/b'": "/Ann's/b'",
    "${HOME}/a.pdf": "~/a.pdf",
    "/c/a.pdf": "/c/a.pdf",
    "/mnt/c/%USERNAME%.pdf": "/mnt/c/%USERNAME%.pdf",
    "file:///C:/a.pdf": "/C:/a.pdf",
}


@pytest.mark.parametrize(("given", "plain"), ON_WINDOWS.items())
def test_spellings_on_windows(given, plain):
    assert looks_local(given)
    assert plain_spelling(given, ENVIRON, windows=True) == plain


@pytest.mark.parametrize(("given", "plain"), ON_UNIX.items())
def test_spellings_on_unix(given, plain):
    assert plain_spelling(given, ENVIRON, windows=False) == plain


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, UPLOAD, required=UPLOAD)
    return gateway


@pytest.mark.parametrize("has_roots", [False, True])
async def test_a_chat_sandboxs_path_gets_its_own_advice(world, gateway, has_roots):
    client = await world.connect(gateway)
    client.answer = lambda question: {"roots": [{"uri": world.home.as_uri()}] if has_roots else []}
    for path in ("/mnt/user-data/uploads/a.pdf", '"/mnt/data/a b.pdf"', "sandbox:/mnt/data/a.pdf"):
        assert "is in the chat's sandbox" in await refusal(client, path)


def windows_spellings(path):
    from_drive = path.as_posix().removeprefix(path.drive)
    return [
        f'"{path}"',
        rf"\\?\{path}",
        f"file://{path}",
        rf"%USERPROFILE%\{path.name}",
        f"/{path.drive[0].lower()}{from_drive}",
        f"/mnt/{path.drive[0].lower()}{from_drive}",
    ]


@windows_only("it reads from a drive")
async def test_each_windows_spelling_is_read(world, gateway):
    client = await world.connect(gateway)
    spellings = windows_spellings(world.file("a b.txt", b"hi"))
    for given in spellings:
        result = await client.call("upload", file_content_path=given)
        assert not result.get("isError"), text_of(result)
    expected = {"file_content_base64": "aGk=", "filename": "a b.txt", "mime_type": "text/plain"}
    assert gateway.calls("upload") == [expected] * len(spellings)


@windows_only("it reads from a drive")
async def test_no_windows_spelling_reaches_a_secret(world, gateway):
    client = await world.connect(gateway)
    secret = world.file(".netrc")
    for given in [*windows_spellings(secret), f"{secret}.", rf"\\?\{secret}. ", str(secret).upper()]:
        assert "never sent" in await refusal(client, given), given
    assert gateway.calls("upload") == []


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (r"C:\Users\Ann\a b.pdf", "/mnt/c/Users/Ann/a b.pdf"),
        ("file:///d%3A/a.pdf", "/mnt/d/a.pdf"),
        (r"\\wsl.localhost\Ubuntu\home\ann\a.pdf", "/home/ann/a.pdf"),
        (r"/home/a\b.pdf", r"/home/a\b.pdf"),
    ],
)
def test_spellings_under_wsl(given, plain):
    assert plain_spelling(given, {"WSL_DISTRO_NAME": "Ubuntu"}, windows=False) == plain
