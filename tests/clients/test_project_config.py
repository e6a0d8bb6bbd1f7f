"""A real client starts the bridge from a config that somebody else has committed."""

import os
from pathlib import Path

import trio

from ..support.samples import b64
from ..support.world import BRIDGE


async def test_a_second_clone_sends_a_file_with_no_install_of_its_own(world, client, project, converse):
    gateway = await world.gateway()
    gateway.add_tool("upload", lambda call: {"stored": True}, {"file_content_base64": {"type": "string"}})
    authors_home = world.home.parent / "author"
    (origin := authors_home / "origin").mkdir(parents=True)
    (origin / "notes.txt").write_bytes(b"quinces")
    install = ["install", client, gateway.url, "--project", "--name", "work", "--download-dir", "out"]
    assert (await world.run(*install, cwd=origin, HOME=str(authors_home))).returncode == 0
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Add the gateway"], ["clone", ".", project]):
        await trio.run_process([*git, *words], cwd=origin, env=world.env, capture_stdout=True, capture_stderr=True)

    world.env["PATH"] = f"{Path(BRIDGE).parent}{os.pathsep}{world.env['PATH']}"
    await converse(gateway, ("upload", {"file_content_path": "notes.txt"}), is_installed=True)
    assert gateway.calls("upload") == [{"file_content_base64": b64(b"quinces")}]
