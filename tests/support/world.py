"""A private home, and the servers and bridge processes that one test starts."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import trio

from .client import PATIENCE, Client, eventually
from .embedded import EmbeddedBridge
from .forking import ForkedProcess, suits_a_fork
from .gateway import Gateway
from .http import fetch, free_port
from .platforms import WINDOWS

BRIDGE = str(Path(sysconfig.get_path("scripts"), "mcp-remote-trio.exe" if WINDOWS else "mcp-remote-trio"))
TESTS = Path(__file__).parent.parent
# All but the first are Windows's, where no socket opens without SYSTEMROOT.
_SYSTEM_VARIABLES = ("PATH", "SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT")


def home_variables(home):
    if not WINDOWS:
        return {"HOME": str(home)}
    return {
        "USERPROFILE": str(home),
        "APPDATA": str(home / "AppData/Roaming"),
        "LOCALAPPDATA": str(home / "AppData/Local"),
    }


def assert_offline():
    """For programs that reach for their makers, or listen widely, whatever their settings say."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this test through tests/offline"


async def _communicate(process, stdin):
    """Return the exit status, stdout and stderr."""
    stdout, stderr = bytearray(), bytearray()

    async def collect(pipe, output):
        async with pipe:
            async for data in pipe:
                output += data

    async with trio.open_nursery() as nursery:
        nursery.start_soon(collect, process.stdout, stdout)
        nursery.start_soon(collect, process.stderr, stderr)
        async with process.stdin:
            with contextlib.suppress(trio.BrokenResourceError):
                await process.stdin.send_all(stdin)
    return await process.wait(), bytes(stdout), bytes(stderr)


class World:
    def __init__(self, home, nursery, fork_server=None, embeds=False):
        """If it `embeds`, the first bridge that it starts for a client is an `EmbeddedBridge`."""
        self._embeds = embeds
        self.home, self.nursery, self._fork_server = home, nursery, fork_server
        self.downloads = home / "Downloads/arcade"
        self.state = home / ".arcade/mcp-remote"
        self.scratch = home.parent / "scratch"
        self.scratch.mkdir()
        self._tabs = home.parent / "tabs"
        self._tabs.touch()
        browser = [sys.executable, "-I", "-S", str(TESTS / "support/browser.py"), str(self._tabs), "%s"]
        self.env = {
            **{name: os.environ[name] for name in _SYSTEM_VARIABLES if name in os.environ},
            **home_variables(home),
            "TMPDIR": str(self.scratch),
            "BROWSER": shlex.join(browser),
            "ARCADE_USE_KEYCHAIN": "0",
            "ARCADE_OAUTH_CALLBACK_PORT": str(free_port()),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
            "PYTHONWARNINGS": "error",
        }
        self._processes, self._clients = [], []

    @property
    def tabs(self):
        return self._tabs.read_text().splitlines()

    async def approve(self, tab=0):
        await eventually(lambda: len(self.tabs) > tab)
        return await fetch(self.tabs[tab])

    def saved(self):
        return {path.name: path.read_bytes() for path in self.downloads.glob("*") if path.is_file()}

    def copies(self):
        return {path.name: path.read_bytes() for path in self.downloads.glob("temporary-copies/*")}

    def file(self, name, content=b"some content"):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    async def gateway(self, era="handshake", transport="json", tls=None):
        return await Gateway(era, transport).start(self.nursery, tls)

    async def spawn(self, command, env=None, cwd=None, **options):
        env = self.env | (env or {})
        process = await trio.lowlevel.open_process(command, env=env, cwd=cwd or self.home, **options)
        self._processes.append(process)
        return process

    async def _spawn_bridge(self, arguments, env, cwd, stderr):
        command = [BRIDGE, *map(str, arguments)]
        if self._fork_server is None or not suits_a_fork(self.env | env):
            return await self.spawn(command, env, cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
        process = ForkedProcess(self._fork_server, command, self.env | env, cwd or self.home, stderr)
        self._processes.append(process)
        return process

    async def start(self, url, *options, era="handshake", cwd=None, **env):
        log = self.home.parent / f"bridge-{len(self._processes)}.log"
        if self._embeds:
            self._embeds = False
            process, arguments = EmbeddedBridge(), [url, *map(str, options)]
            await self.nursery.start(process.serve, arguments, self.env | env, cwd or self.home, log)
            self._processes.append(process)
        else:
            with log.open("wb") as stderr:
                process = await self._spawn_bridge([url, *options], env, cwd, stderr)
        client = Client(process, log, era)
        self.nursery.start_soon(client.read_forever)
        self._clients.append(client)
        return client

    async def connect(self, gateway, *options, era="handshake", named=None, **env):
        client = await self.start(gateway.url, *options, era=era, **env)
        client.identity = client.identity | ({"name": named} if named else {})
        return await client.open()

    async def run(self, *arguments, stdin=b"", cwd=None, as_bytes=False, **env):
        process = await self._spawn_bridge(arguments, env, cwd, subprocess.PIPE)
        try:
            with trio.fail_after(PATIENCE):
                done = subprocess.CompletedProcess(arguments, *await _communicate(process, stdin))
        finally:
            process.kill()
        done.stdout = done.stdout if as_bytes else done.stdout.decode().replace(os.linesep, "\n")
        done.stderr = done.stderr.decode().replace(os.linesep, "\n")
        assert "Traceback" not in done.stderr, done.stderr
        return done

    async def peer(self, script, *arguments, runner=sys.executable, port=None):
        """Start a server that we did not write, from `tests/peers`, and return its root URL."""
        port = port or free_port()
        quiet = {"ARCADE_USAGE_TRACKING": "0", "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
        env = quiet | {"ARCADE_WORK_DIR": str(self.home.parent), "PYTHONWARNINGS": ""}
        env |= {name: os.environ[name] for name in ("PEERS_DIR",) if name in os.environ}
        command = [str(runner), str(TESTS / "peers" / script), str(port), *map(str, arguments)]
        process = await self.spawn(command, env, stdin=subprocess.DEVNULL)
        with trio.fail_after(PATIENCE):
            while process.returncode is None:
                try:
                    await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
                    return f"http://127.0.0.1:{port}", process
                except OSError:
                    await trio.sleep(0.1)
        raise AssertionError(f"{script} exited")

    async def close(self):
        with trio.CancelScope(shield=True):
            for process in self._processes:
                process.kill()
                await process.wait()
                for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                    await pipe.aclose()
        for client in self._clients:
            assert not any(sign in client.stderr for sign in ("Traceback", "Unexpected", "Warning:")), client.stderr
