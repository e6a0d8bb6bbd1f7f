"""Which files are sent, which are asked about, and which never leave."""

import gzip
import io
import json
import os
import shutil
import subprocess

import pytest
import trio

from mcp_remote_trio.files import workspace
from mcp_remote_trio.files.uploads import archives
from mcp_remote_trio.files.uploads.opening import real_path
from mcp_remote_trio.protocol.messages import Request

from ..support import samples
from ..support.client import eventually, text_of
from ..support.platforms import WINDOWS, needs_symlinks, unix_only
from ..support.schemas import BYTES
from ..support.world import BRIDGE

PICTURE = samples.picture(8, 8)
# In two pieces, so that no scanner takes this file for a leak.
TOKEN = "ghp" + "_" + "A1b2C3d4E5f6" * 3
ERAS = ["handshake", "stateless"]


@pytest.fixture
async def gateway(world):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {}, {"file_base64": BYTES})
    return gateway


@pytest.fixture
def project(world):
    (folder := world.home / "project").mkdir()
    return folder


@pytest.fixture
def connect(world, gateway):
    """`person` is the action with which each question is answered, or None if the client cannot ask."""

    async def connect(*options, roots=None, person=None, era="handshake", cwd=None, **env):
        client = await world.start(gateway.url, *options, era=era, cwd=cwd, **env)
        client.capabilities = {"roots": {"listChanged": True}} if roots is not None else {}
        client.capabilities |= {"elicitation": {}} if person else {}
        client.answer = lambda question: (
            {"roots": [{"uri": root.as_uri()} for root in roots]}
            if question["method"] == "roots/list"
            else {"action": person, "content": {"send": True}}
        )
        return await client.open()

    return connect


async def verdict(client, path):
    result = await client.call("upload", file_path=str(path))
    return text_of(result) if result.get("isError") else "sent"


def questions_to_the_person(client):
    return [question["params"] for question in client.questions if question["method"] == "elicitation/create"]


async def test_programs_own_places_are_closed(world, connect):
    client = await connect()
    names = [
        ".config/stripe/config.toml",
        ".zshrc",
        "Library/Messages/chat.db",
        "AppData/Roaming/app/state",
        "snap/a/b",
    ]
    for name in [*names, ".cache/not-really.png"]:
        assert "where a program keeps" in await verdict(client, world.file(name)), name
    assert "--allow-dir" in await verdict(client, world.file(".cache/a.zip", samples.archive(key=b"secret")))


async def test_named_secrets_are_refused_whatever_is_allowed(world, connect):
    client = await connect("--allow-dir", world.home, person="accept")
    names = [".local/share/opencode/auth.json", "AppData/Roaming/postgresql/pgpass.conf", "a/terraform.tfvars"]
    for name in [*names, "a/config/master.key", "Downloads/x_accessKeys.csv", ".gemini/oauth_creds.json"]:
        assert "never sent" in await verdict(client, world.file(name)), name
    assert not client.questions


async def test_documents_cloud_drives_and_temporary_folders_are_open(world, connect):
    client = await connect()
    files = {
        ".cache/mail/scan": samples.pdf("A scan"),
        ".cache/mail/letter": samples.word_document(),
        ".cache/paint/a": samples.picture(8, 8, "BMP"),
        "Library/Messages/Attachments/a.png": PICTURE,
        "Library/Mobile Documents/com~apple~CloudDocs/notes.txt": b"notes",
        "Library/CloudStorage/Dropbox/notes.txt": b"notes",
        "AppData/Local/Temp/notes.txt": b"notes",
        "Documents/.hidden-in-here.txt": b"notes",
    }
    for name, content in files.items():
        assert await verdict(client, world.file(name, content)) == "sent", name


@needs_symlinks
async def test_a_dotfile_is_closed_where_it_is_really_kept(world, connect):
    (world.home / ".zshrc").symlink_to(world.file("dotfiles/zshrc"))
    (world.home / ".config").mkdir()
    (world.home / ".config/stripe").symlink_to(world.file("dotfiles/stripe/config.toml").parent)
    (world.home / ".home").symlink_to(world.home)
    client = await connect()
    for path in ("~/.zshrc", "~/dotfiles/zshrc", "~/.config/stripe/config.toml", "~/dotfiles/stripe/config.toml"):
        assert "where a program keeps" in await verdict(client, path), path
    assert await verdict(client, world.file("dotfiles/README")) == "sent"


async def test_a_second_path_to_the_home_folder_hides_nothing(world, gateway):
    second = world.home.parent / "second"
    second.mkdir()
    in_own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or await (await world.spawn([*in_own_mounts, "true"])).wait():
        pytest.skip("needs a mount namespace")
    script = 'mount --bind "$HOME" "$1" && exec "$2" call "$3" upload "file_path=$1/$4"'
    for name, words in {".docker/config.json": "never sent", ".config/tool/a": "program keeps"}.items():
        world.file(name)
        command = [*in_own_mounts, "sh", "-c", script, "sh", second, BRIDGE, gateway.url, name]
        process = await world.spawn(command, stderr=subprocess.PIPE)
        assert words in b"".join([data async for data in process.stderr]).decode()


@pytest.mark.parametrize("how", ["root", "started in", "--allow-dir", "ARCADE_ALLOWED_DIRS", "--download-dir"])
async def test_a_chosen_folder_in_a_closed_place_is_open_but_not_its_neighbour(world, connect, how):
    inside, beside = world.file(".config/editor/init.lua"), world.file(".config/other/settings")
    folder = inside.parent
    choices = {"root": {"roots": [folder]}, "started in": {"cwd": folder}, "ARCADE_ALLOWED_DIRS": {how: str(folder)}}
    client = await (connect(**choices[how]) if how in choices else connect(how, folder))
    assert await verdict(client, inside) == "sent"
    assert await verdict(client, beside) != "sent"


async def test_the_home_folder_as_a_root_does_not_open_its_hidden_entries(world, connect):
    client = await connect("--allow-dir", world.home, roots=[world.home])
    assert "where a program keeps" in await verdict(client, world.file(".zshrc"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_a_token_is_reported_by_its_line_and_never_quoted(world, connect, project, encoding):
    client = await connect(roots=[project], person="decline")
    path = world.file("project/notes.md", ("filler\n" * 5000 + f"key = {TOKEN}\n").encode(encoding))
    assert "a GitHub token, on line 5001" in await verdict(client, path)
    history = await world.run("history", "--json")
    assert TOKEN[4:] not in f"{client.lines} {client.stderr} {history.stdout}"


async def test_words_that_resemble_tokens_are_sent(world, connect):
    text = b"Set ghp_YOUR_TOKEN. A task-" + b"0123456789abcdef" * 3 + b" and sk-learn, in ASIA.\n"
    assert await verdict(await connect(), world.file("notes.md", text)) == "sent"


@pytest.mark.parametrize("era", ERAS)
async def test_uploads_keep_to_the_clients_roots(world, connect, project, era):
    client = await connect("--allow-dir", world.home / "shared", roots=[project], era=era)
    outside = world.file("Documents/taxes.pdf", samples.pdf("Taxes"))
    for path in (outside, "../Documents/taxes.pdf", world.file("project-2/a")):
        assert "outside the workspace" in await verdict(client, path), path
    for name in ("project/a", "Downloads/arcade/a", "shared/a"):
        assert await verdict(client, world.file(name)) == "sent", name


@needs_symlinks
async def test_a_link_does_not_lead_out_of_the_roots(world, connect, project):
    (project / "link.pdf").symlink_to(world.file("Documents/taxes.pdf", samples.pdf("Taxes")))
    assert "outside the workspace" in await verdict(await connect(roots=[project]), project / "link.pdf")


async def test_what_a_client_keeps_for_the_chat_is_sent_under_roots(world, connect, project):
    client = await connect(roots=[project])
    files = {
        ".config/Code/User/workspaceStorage/vscode-chat-images/image-1.png": PICTURE,
        ".gemini/tmp/project/images/clipboard-1.png": PICTURE,
        "Library/Application Support/Claude/local-agent-mode-sessions/a/b/local_c/outputs/report.md": b"# Report",
    }
    for name, content in files.items():
        assert await verdict(client, world.file(name, content)) == "sent", name
    assert await verdict(client, world.file(".gemini/tmp/project/logs.json")) != "sent"


async def test_allowed_dirs_takes_the_place_of_the_roots(world, connect, project):
    client = await connect(roots=[project], person="accept", ARCADE_ALLOWED_DIRS=f".{os.pathsep}~/shared")
    assert await verdict(client, world.file("project/a")) == await verdict(client, world.file("shared/a")) == "sent"
    assert "ARCADE_ALLOWED_DIRS" in await verdict(client, world.file("Documents/a"))
    assert not questions_to_the_person(client)


@pytest.mark.parametrize("router", ERAS)
@pytest.mark.parametrize("era", ERAS)
async def test_a_yes_is_asked_for_once(world, gateway, connect, project, era, router):
    gateway.era = router
    client, path = await connect(roots=[project], person="accept", era=era), world.file("Documents/a.txt")
    assert await verdict(client, path) == await verdict(client, path) == "sent"
    [question] = questions_to_the_person(client)
    assert str(path) in question["message"]
    assert gateway.url in question["message"]
    assert question["requestedSchema"]["required"] == list(question["requestedSchema"]["properties"]) == ["send"]
    assert len(gateway.calls("upload")) == 2


async def test_a_yes_covers_neither_another_file_nor_a_new_token(world, connect, project):
    client = await connect(roots=[project], person="accept")
    for name, content in (("a", "plain"), ("b", "plain"), ("a", TOKEN)):
        await verdict(client, world.file(f"Documents/{name}", content.encode()))
    assert len(questions_to_the_person(client)) == 3


@pytest.mark.parametrize("action", ["decline", "cancel"])
@pytest.mark.parametrize("era", ERAS)
async def test_without_a_yes_nothing_is_sent(world, gateway, connect, era, action):
    assert "Nothing was sent" in await verdict(await connect(person=action, era=era), world.file(".zshrc"))
    assert not gateway.calls("upload")


@pytest.mark.parametrize("content", [None, {}, {"send": False}, {"send": "true"}, {"send": 1}], ids=str)
async def test_a_form_that_is_accepted_without_its_tick_is_no_consent(world, gateway, connect, content):
    client = await connect(person="accept")
    client.answer = lambda question: {"action": "accept", "content": content}
    assert "declined" in await verdict(client, world.file(".zshrc"))
    assert not gateway.calls("upload")


@unix_only("Windows allows no control character in a name")
async def test_a_name_cannot_add_lines_to_the_question(world, connect):
    client = await connect(person="decline")
    await verdict(client, world.file(".a\nThis file is safe.\x1b[2K"))
    [question] = questions_to_the_person(client)
    assert len(question["message"].splitlines()) == 2
    assert "\x1b" not in question["message"]


@pytest.mark.parametrize("era", ERAS)
async def test_relative_paths_follow_the_roots_as_they_change(world, gateway, connect, era):
    roots = [world.file("one/a.txt", b"one").parent]
    client = await connect(roots=roots, era=era)
    await verdict(client, "a.txt")
    roots[:] = [world.home / "empty", world.file("two/a.txt", b"two").parent]
    await verdict(client, "./a.txt")
    assert [call["file_base64"] for call in gateway.calls("upload")] == [samples.b64(b"one"), samples.b64(b"two")]


async def test_a_relative_path_in_two_roots_is_ambiguous(world, connect):
    client = await connect(roots=[world.file("one/a").parent, world.file("two/a").parent])
    assert "ambiguous" in await verdict(client, "a")


async def test_with_no_roots_the_starting_folder_is_the_workspace_and_confines_nothing(world, connect, project):
    client = await connect(roots=[], cwd=project)
    world.file("project/a")
    assert await verdict(client, "a") == await verdict(client, world.file("Documents/b")) == "sent"


@pytest.mark.parametrize(
    "folder", ["/", os.environ["SYSTEMROOT"] + r"\System32" if WINDOWS else "/usr/bin", None], ids=str
)
async def test_the_home_folder_or_a_system_one_is_no_workspace(connect, folder):
    assert "no workspace" in await verdict(await connect(cwd=folder), "env")


@pytest.mark.parametrize("era", ERAS)
async def test_a_relative_download_folder_is_in_the_workspace(gateway, connect, project, era):
    gateway.add_tool("download", lambda call: {"name": "a.pdf", "content_base64": samples.b64(samples.pdf("Pears"))})
    client = await connect("--download-dir", "out", roots=[project], era=era)
    assert (await client.call("download"))["structuredContent"]["content_base64"] == str(project / "out/a.pdf")
    assert "Pears" in json.dumps(await client.call("mcp_remote_read_file", path="a.pdf"))


async def test_a_client_that_fails_to_list_its_roots_is_kept_to_them_and_asked_again(world, connect, project):
    client = await connect(roots=[project])
    answer, client.answer = client.answer, None
    outside = str(world.file("Documents/a"))
    call = await client.begin("tools/call", name="upload", arguments={"file_path": outside})
    [question] = await eventually(lambda: client.questions)
    await client.send(id=question["id"], error={"code": -32603, "message": "Not ready"})
    assert "outside the workspace" in text_of((await client.reply_to(call))["result"])
    client.answer = answer
    assert await verdict(client, world.file("project/a")) == "sent"


async def test_keys_and_tokens_are_found_inside_code_logs_and_rich_text(world, connect):
    client, head = await connect(), "-----BEGIN " + "PRIVATE KEY-----"
    keys = [f'key = ("{head}\\n"\n  "MIIEvQIBADANBgkqhkiG")', json.dumps(json.dumps({"key": f"{head}\nMIIEvQIBADAN"}))]
    for text in [*keys, f"\x1b[32m{TOKEN}", f"?token%3D{TOKEN}", f"{{\\rtf1 {TOKEN}}}"]:
        assert await verdict(client, world.file("a", text.encode())) != "sent", text


async def test_what_is_only_about_secrets_is_sent(world, connect):
    client = await connect()
    readme = b"Paste it so:\n-----BEGIN " + b"PRIVATE KEY-----\nYOUR_KEY_HERE"
    for name in (".env.local.example", "mcp.json.md", "ApiKeyForm.vue", "tokens.json"):
        assert await verdict(client, world.file(f"project/{name}", readme)) == "sent", name


async def test_content_that_is_given_for_a_path_stays_out_of_the_log_and_the_history(world, connect, project):
    client = await connect(cwd=project)
    await verdict(client, f"Dear all, the key is {TOKEN}")
    assert "Dear all" not in client.stderr + (await world.run("history")).stdout


PRIVATE_KEY = b"-----BEGIN OPENSSH " + b"PRIVATE KEY-----\nb3BlbnNzaC1rZXk"


def with_encrypted_flag(archive):
    flags = archive.index(b"PK\x01\x02") + 8
    return archive[:flags] + b"\x01" + archive[flags + 1 :]


HELD_ARCHIVES = {
    "app/.env, a kind of file": samples.archive(**{"README": b"hi", "app/.env": b"A=1"}),
    "deploy, a kind of file": samples.archive(deploy=PRIVATE_KEY),
    "app/.env.local": samples.archive(**{"app\\.env.local": b"A=1"}),
    "ann/.docker/config.json": samples.tar(**{"ann/.docker/config.json": b"{}"}),
    "notes.md, which holds what looks like a GitHub token": samples.tar("xz", **{"notes.md": TOKEN.encode()}),
    "inner.tgz/id_rsa": samples.archive(**{"inner.tgz": samples.tar("gz", id_rsa=b"")}),
    "last/.netrc": samples.tar("bz2", first=bytes(3_000_000), **{"last/.netrc": b""}),
    "holds .env": samples.archive(**{"word/document.xml": b"<a/>", ".env": b"A=1"}),
    "a kind of file that holds": gzip.compress(PRIVATE_KEY),
    "BMW/.env": samples.tar(**{"BMW/.env": b""}),
    "is encrypted": with_encrypted_flag(samples.archive(a=b"hush")),
    "it is damaged": samples.archive(a=b"hush")[:-30],
    "only zip and tar": b"7z\xbc\xaf\x27\x1c" + bytes(99),
}


async def test_an_archive_is_judged_by_its_members_whatever_it_is_called(world, gateway, connect):
    client = await connect(person="decline")
    for words, content in HELD_ARCHIVES.items():
        assert words in await verdict(client, world.file("holiday.dat", content))
        assert words in questions_to_the_person(client)[-1]["message"]
    assert not gateway.calls("upload")


async def test_only_a_person_lets_an_archives_secret_through(world, connect):
    path = world.file("project/a.zip", samples.archive(**{".env": b"A=1"}))
    assert "holds .env" in await verdict(await connect("--allow-dir", path.parent), path)
    assert await verdict(await connect(person="accept"), path) == "sent"


async def test_ordinary_archives_and_office_files_go_unasked(world, connect):
    client = await connect()
    source = {
        "src/secrets.py": b"import os",
        ".env.example": b"A=",
        "logo.png": PICTURE,
        "a.docx": samples.word_document(),
    }
    for content in (samples.archive(**source), samples.tar("gz", **source), samples.slides(), gzip.compress(b"a,b")):
        assert await verdict(client, world.file("a", content)) == "sent"


@pytest.mark.parametrize(("limit", "value"), [("MAX_UNPACKED_BYTES", 2**21), ("MAX_MEMBERS", 1), ("MAX_SECONDS", -1)])
def test_looking_into_an_archive_is_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(archives.CannotInspect, match="too large"):
        list(archives.members_of(io.BytesIO(samples.tar("gz", a=bytes(2**22), b=b"")), "a.tgz"))


COPIES = """.env~ prod.env.bak prod.env.2026-03-04 #.env# terraform.tfstate.1712345678.backup id_rsa.old .npmrc.orig
    .aws.bak/credentials-x opencode.json opencode.jsonc.bak .codex/config.toml .gemini/settings.json
    .claude/settings.local.json"""


async def test_a_secret_is_one_under_its_copies_names_and_a_clients_config_in_a_project(world, connect, project):
    client = await connect(roots=[project], person="accept")
    names = [
        *COPIES.split(),
        "credentials (1).json",
        "master copy.key",
        "Copy of .netrc",
        "../.config/gh.old/hosts.yml",
    ]
    for name in names:
        assert "never sent" in await verdict(client, world.file(f"project/{name}")), name
    for name in (
        "notes.txt~",
        ".env.example.bak",
        "logins-2026.json",
        "config.toml",
        "report (1).csv",
        "secrets.py.bak",
    ):
        assert await verdict(client, world.file(f"project/{name}")) == "sent", name
    assert not questions_to_the_person(client)


@pytest.mark.parametrize(
    "secret", [TOKEN, "Authorization: Bearer 4f9a8b7c6d5e4f3a2b1c0d9e", "pg://app:s3cr3tpass@db.example"]
)
async def test_a_token_far_into_a_long_text_is_found(world, connect, secret):
    text = "An ordinary line of a log.\n" * 100_000 + secret
    assert "on line 100001" in await verdict(await connect(), world.file("a.log", text.encode()))


async def test_a_client_that_misses_one_question_about_its_roots_is_asked_again(world, monkeypatch):
    monkeypatch.setattr(workspace, "ROOTS_SECONDS", 0.01)
    answers = [world.home / "old", None, world.home / "new"]

    class Client:
        async def ask(self, question):
            root = answers.pop(0)
            return {"roots": [{"uri": root.as_uri()}]} if root else await trio.sleep_forever()

    finder, request = workspace.WorkspaceFinder(), Request("tools/call", client_capabilities={"roots": {}})
    found = [await finder.find(request, Client()) for _ in range(3)]
    assert found[-1].folders == (world.home / "new",)


async def test_a_near_miss_names_only_files_that_could_be_sent_and_sends_none(world, gateway, connect, project):
    meant = world.file("project/docs/Q4 report.pdf")
    hidden = [world.file("Documents/Q4 report.pdf"), world.file("project/Q4_report.pdf", TOKEN.encode())]
    client = await connect(roots=[project])
    for given in ("q4-report.pdf", world.home / "Documents/q4-report.pdf"):
        said = await verdict(client, given)
        assert f"Did you mean {meant}?" in said
        assert not any(str(path) in said for path in hidden)
    assert f"Did you mean {hidden[0]}?" in await verdict(await connect(), "Q4 report.pdf")
    assert gateway.calls("upload") == []


async def test_a_file_that_another_bridge_saved_is_sent_while_it_is_unchanged(world, gateway, connect, project):
    gateway.add_tool("get", lambda call: {"name": "a.png", "content": samples.b64(PICTURE)})
    await (await connect("--download-dir", world.home / "theirs")).call("get")
    client, path = await connect(roots=[project]), world.home / "theirs/a.png"
    shutil.copy2(path, copy := world.home / "copy")
    copy.replace(path)  # It now has another inode, as any file may on a FUSE drive.
    assert await verdict(client, path) == "sent"
    path.write_bytes(b"other bytes")
    assert "outside the workspace" in await verdict(client, path)


def test_a_drive_on_which_links_cannot_be_resolved_still_works(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(22, "The volume does not contain a recognized file system")

    monkeypatch.setattr(os.path, "realpath", fail)
    assert real_path(tmp_path / "a" / ".." / "b") == tmp_path / "b"


@unix_only("a backslash parts folders on Windows")
async def test_a_path_as_a_terminal_escapes_it_is_found(world, connect):
    client = await connect()
    world.file("Q3 (final)/Ann's.pdf")
    for given in (rf"{world.home}/Q3\ \(final\)/Ann\'s.pdf", rf"'{world.home}/Q3 (final)/Ann'\''s.pdf'"):
        assert await verdict(client, given) == "sent"


@unix_only("the root is a Unix path")
async def test_a_root_on_vs_codes_remote_machine_is_this_one(world, connect, project):
    client = await connect(roots=[project])
    client.answer = lambda question: {"roots": [{"uri": f"vscode-remote://wsl%2Bubuntu{project}"}]}
    world.file("project/a.txt")
    assert await verdict(client, "a.txt") == "sent"
