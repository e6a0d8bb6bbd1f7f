"""The `doctor` command, which checks each step from here to the gateway, and gives the cause and fix of a failure.

It then checks the download folder and the upload tunnel. It never starts a sign-in. With no gateway, it checks every
installed entry instead: see `install/checking.py`.
"""

import argparse
import os
import tempfile
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from ..auth.tokens.store import NO_REFRESH_TOKEN
from ..blobs.disk import UserFile
from ..bridge import Bridge, open_bridge
from ..common.open_files import OpenFiles
from ..common.tasks import open_supervisor
from ..common.text import excerpt
from ..errors import AuthError, BridgeError, ConfigError, ProxyError, SignInRequired, TlsError
from ..files.downloads.partial import PartialFile
from ..files.reader.tool import READ_FILE_TOOL
from ..files.uploads.host import UploadHost
from ..files.uploads.opening import LocalFile
from ..net.headers import USER_AGENT
from ..net.urls import Url
from ..protocol.messages import JsonObject, as_object
from ..protocol.versions import STATELESS, Era
from ..settings import Settings
from .checks import check_line, is_healthy, show_check, with_tool_limits
from .client import TerminalClient
from .install.checking import check_every_entry
from .install.clients import CLIENT_APPS, ClientApp
from .install.installed import advice_on_entry
from .options import read_settings
from .terminal import show_json, tell

T = TypeVar("T")

STEP_SECONDS = 30
# In order. Each depends on those before it.
_GATEWAY_CHECKS = ("settings", "proxy", "connection", "tls", "sign-in", "protocol", "tools")
_MAX_TOOLS_NAMED = 8


@attrs.define
class _Report:
    """The results so far, by the name of their check. Unless `quiet` is set, each is printed as it is added."""

    quiet: bool
    # With `doctor @NAME`, the clients that have that entry. Otherwise empty.
    apps: list[ClientApp]
    lines: dict[str, JsonObject] = attrs.field(factory=dict)

    def add(self, check: str, status: str, detail: str, **more: object) -> None:
        """Record one check's result. Any earlier gateway check that has no result is first recorded as skipped."""
        for earlier in _GATEWAY_CHECKS[: _GATEWAY_CHECKS.index(check) if check in _GATEWAY_CHECKS else None]:
            if earlier not in self.lines:
                self.add(earlier, "skip", "not reached")
        line = check_line(check, status, detail) | more
        self.lines[check] = with_tool_limits(line, self.apps or CLIENT_APPS.values(), is_known=bool(self.apps))
        if not self.quiet:
            show_check(self.lines[check])

    async def run(self, check: str, step: Callable[[], Awaitable[str]]) -> None:
        """Run a step with a timeout, and record the text that it returns as "ok", or its error as "fail"."""
        try:
            self.add(check, "ok", await _with_timeout(step))
        except BridgeError as error:
            self.add(check, "fail", str(error))


async def _with_timeout(step: Callable[[], Awaitable[T]]) -> T:
    with trio.move_on_after(STEP_SECONDS):
        return await step()
    raise BridgeError(f"No answer in {STEP_SECONDS} s. Check the URL and that the server is healthy.")


async def doctor(options: argparse.Namespace) -> int:
    """Check one gateway, or every installed entry. Return 1 if any check fails."""
    if options.gateway is None:
        if options.options:
            raise ConfigError("Those options need a GATEWAY. With none, each entry is checked with its own.")
        return 0 if await check_every_entry(options.json) else 1
    report = _Report(options.json, getattr(options, "apps", []))
    try:
        settings = read_settings(options)
        async with open_bridge(settings) as bridge:
            report.add("settings", "ok", f"gateway {settings.gateway}")
            if await _check_route(report, bridge, settings.gateway):
                await _check_gateway(report, bridge, settings)
            await report.run("downloads", lambda: trio.to_thread.run_sync(_check_folder, settings))
            if base := settings.env.upload_base:
                await report.run("tunnel", lambda: _check_tunnel(bridge, base, settings.env.upload_port))
            else:
                report.add(
                    "tunnel", "skip", "ARCADE_PUBLIC_UPLOAD_BASE is not set; only tools that fetch a URL need it"
                )
    except BridgeError as error:
        report.add("settings", "fail", str(error))
    healthy = is_healthy(list(report.lines.values()))
    if not healthy and (advice := await advice_on_entry(options)):
        tell(advice)
    if options.json:
        show_json({"ok": healthy, "checks": list(report.lines.values())})
    return 0 if healthy else 1


async def _check_route(report: _Report, bridge: Bridge, url: Url) -> bool:
    """Record the proxy, connection and TLS checks from one trial connection. Return True if it succeeded."""
    dialer = bridge.gateway.pool.dialer
    failure = None
    try:
        proxy = await dialer.proxy(url)
        (await dialer.connect(url)).close()
    except ProxyError as error:
        report.add("proxy", "fail", str(error))
        return False
    except BridgeError as error:
        failure = error
    report.add("proxy", "ok", f"through {proxy}" if proxy else "none for this host")
    if failure and not isinstance(failure, TlsError):
        report.add("connection", "fail", str(failure))
        return False
    report.add("connection", "ok", url.host_and_port)
    if failure:
        report.add("tls", "fail", str(failure))
    else:
        report.add("tls", "ok" if url.secure else "skip", "certificate trusted" if url.secure else "not encrypted")
    return failure is None


async def _check_gateway(report: _Report, bridge: Bridge, settings: Settings) -> None:
    """Open a session and list the tools, then record the sign-in, protocol and tools checks.

    The sign-in cannot be judged until the tools are listed, since some gateways let anyone open a session.
    """
    client = TerminalClient(bridge)
    server, listed = None, []
    try:
        server = await _with_timeout(client.initialize)
        listed = await _with_timeout(client.tools)
        tools = _describe_tools(client, listed, settings)
        status = "ok"
    except AuthError as error:
        report.add("sign-in", "fail", str(error))
        if isinstance(error, SignInRequired):
            report.lines["sign-in"]["needs_login"] = True
        return
    except BridgeError as error:
        if server is None:
            report.add("protocol", "fail", str(error))
            return
        status, tools = "fail", str(error)
    report.add("sign-in", "ok", await _describe_sign_in(bridge))
    report.add("protocol", "ok", _describe_protocol(bridge, server or {}))
    report.add("tools", status, tools, count=len(listed))


async def _describe_sign_in(bridge: Bridge) -> str:
    credentials = bridge.gateway.credentials
    if credentials.static_source:
        return f"accepted {credentials.static_source}"
    store = credentials.authorizer.store
    stored = (await store.entries()).get(credentials.authorizer.account.key)
    if stored is None:
        return "not needed so far"
    warning = f"; {NO_REFRESH_TOKEN}" if stored.lacks_refresh_token else ""
    return f"accepted the tokens in {store.place_of(stored)}{warning}"


def _describe_protocol(bridge: Bridge, server: JsonObject) -> str:
    if bridge.router.era is Era.STATELESS:
        revision = f"{STATELESS} (stateless)"
    else:
        revision = f"{server.get('protocolVersion')} (handshake)"
    name = excerpt(as_object(server.get("serverInfo")).get("name"))
    return f"{name} over {bridge.transport.kind.value}, {excerpt(revision)}"


def _describe_tools(client: TerminalClient, tools: list[JsonObject], settings: Settings) -> str:
    """Summarize the tools and which of them take a file. Raise if the user's filters leave none, or a rule is wrong."""
    names = [tool["name"] for tool in tools if tool["name"] != READ_FILE_TOOL]
    if not names and settings.filters_tools:
        raise BridgeError("No tool is left. Check --only-tool, --ignore-tool and --read-only.")
    with_files = [excerpt(name) for name in names if client.path_parameters(name)]
    summary = f"{len(names)} listed; {len(with_files)} with a file parameter"
    if len(with_files) > _MAX_TOOLS_NAMED:
        with_files[_MAX_TOOLS_NAMED:] = ["..."]
    summary += f": {', '.join(with_files)}" if with_files else ""
    return f"{summary}. {notice}" if (notice := client.hidden_tools_notice()) else summary


def _check_folder(settings: Settings) -> str:
    """Check that the download folder is writable, by writing a temporary file there. It blocks."""
    partial = PartialFile(settings.env.download_dir)
    try:
        partial.write(0, [b"test"])
    finally:
        partial.discard()
    return f"{settings.env.download_dir} is writable"


async def _check_tunnel(bridge: Bridge, base: Url, port: int) -> str:
    """Host a few random bytes, and fetch them back by the public URL."""
    content = os.urandom(16)
    with OpenFiles() as files:
        handle = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        handle.write(content)
        sample = LocalFile("a sample", "check.bin", "application/octet-stream", UserFile(handle, files, "the sample"))
        async with open_supervisor() as supervisor:
            link = Url.parse(await UploadHost(base, port, supervisor).publish(sample))
            with await bridge.gateway.pool.send("GET", link, [("User-Agent", USER_AGENT)]) as response:
                fetched = await response.read_up_to(len(content) + 1)
    if fetched != content:
        raise BridgeError(
            f"{base} answered HTTP {response.status}, not with the test file. Point the tunnel at 127.0.0.1:{port}."
        )
    return f"{base} reaches 127.0.0.1:{port}"
