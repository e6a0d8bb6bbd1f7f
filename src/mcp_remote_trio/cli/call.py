"""`call`: run one tool."""

import argparse
import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import trio

from .. import NAME
from ..blobs.codec import dumps, encode
from ..errors import BridgeError, ConfigError, FileError, RpcError
from ..files.downloads.folder import DownloadFolder, Saved
from ..files.downloads.names import FileInfo
from ..files.downloads.partial import PartialFile
from ..files.saved_files import SavedFiles, SavedRecord
from ..open_files import OpenFiles
from ..protocol.messages import CALL_TOOL, JsonObject, Request, as_list, as_object, object_at
from ..settings import Settings, absolute_path
from ..system import despite_other_readers, explain
from ..text import canonical_name, excerpt, human_size, nearest
from ..transports.descriptors import Descriptor
from .arguments import parse_json_arguments, parse_pairs
from .client import TerminalClient, connect
from .reading import read_environment, read_settings
from .terminal import show, show_json, tell, whole_text
from .transfer_bar import TransferBar


class _TerminalFolder(DownloadFolder):
    """Notes how a result's files fared, and moves the first of them to `--output`."""

    def __init__(self, settings: Settings, output: Path | None) -> None:
        super().__init__(output.parent if output else settings.env.download_dir, SavedFiles(settings.env.state_dir))
        self.output = output
        self.has_files = False
        self.has_failed = False

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """A file that may yet be moved to the output must be a new one of our own."""
        return None if self.output else super().find_twin(first_choice, size, head)

    async def settle(self, files: list[Saved], has_failed: bool) -> None:
        """The output replaces a file of the user's, so only a whole file from a call that went well goes there."""
        self.has_files = bool(files)
        self.has_failed = has_failed or (self.output is not None and any(file.is_part for file in files[:1]))
        if self.output is not None and files and not self.has_failed:
            await trio.to_thread.run_sync(_move, files[0], self.output)


def _move(saved: Saved, output: Path) -> None:
    """Replace the output with a saved file, and keep the output's permissions."""
    try:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(output, saved.path)
        despite_other_readers(lambda: saved.path.replace(output))
    except OSError as error:
        raise FileError(f"Could not move {saved.path} to {output}: {explain(error)}") from None
    saved.path = output


async def call(options: argparse.Namespace) -> int:
    settings = read_settings(options, read_environment(options))
    output = await trio.to_thread.run_sync(_checked_output, options.output) if options.output else None
    folder = _TerminalFolder(settings, output)
    as_json = await _arguments_as_json(options.arguments)
    with OpenFiles() as files:
        async with connect(settings, folder) as client:
            tool = _find(options.tool, await client.tools(), settings)
            schema = as_object(tool.get("inputSchema"))
            arguments = parse_pairs(options.arguments, schema) if as_json is None else as_json
            result = await _call(client, tool["name"], arguments, files)
        has_failed = bool(result.get("isError")) or folder.has_failed
        is_text_wanted = output is not None and not folder.has_files and not has_failed
        if is_text_wanted:
            await _save_text(result, folder)
        if options.json:
            show_json(result)
        elif not is_text_wanted:
            _show_result(result, tell if result.get("isError") else show)
    return 1 if has_failed else 0


def _checked_output(typed: str) -> Path:
    """Check `--output` before the call, since the tool may not be one to run twice."""
    path = absolute_path(typed)
    try:
        if path.is_dir() or typed.endswith(("/", os.sep)):
            raise ConfigError(f"--output needs a file's name, and {path} is a folder. --download-dir takes a folder.")
        if typed == "-" or (path.exists() and not path.is_file()):
            raise ConfigError("--output needs an ordinary file. Without it, text goes to stdout.")
    except OSError as error:
        raise ConfigError(f"--output cannot be used: {explain(error)}") from None
    output = Path(os.path.realpath(path))  # A link stays one.
    PartialFile(output.parent).discard()
    return output


async def _save_text(result: JsonObject, folder: DownloadFolder) -> None:
    blocks = [as_object(block) for block in as_list(result.get("content"))]
    holders = [object_at(block, "resource") or block for block in blocks]
    texts = [whole_text(holder["text"]) for holder in holders if "text" in holder]
    if texts:
        content = "\n".join(texts).encode(errors="backslashreplace")
    else:
        content = encode(result.get("structuredContent", result), indent=2).whole()
    try:
        saved = await trio.to_thread.run_sync(folder.save, [content], FileInfo("result.txt"), "result")
        await folder.settle([saved], has_failed=False)
    except FileError:
        _show_result(result, show)  # The tool has run, so its result must not be lost.
        raise
    tell(f"Saved the result's text ({human_size(len(content))}) to {saved.path}")


async def _arguments_as_json(words: list[str]) -> JsonObject | None:
    """None if they are KEY=VALUE pairs, which cannot be read without the tool's schema."""
    if words == ["-"]:
        return parse_json_arguments(await _read_stdin())
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        return parse_json_arguments(os.fsencode(words[0]))
    return None


async def _read_stdin() -> bytes:
    pieces = []
    with Descriptor(0) as stdin:
        while piece := await stdin.read():
            pieces.append(piece)
    return b"".join(pieces)


def _find(name: str, tools: list[JsonObject], settings: Settings) -> JsonObject:
    alike = [tool for tool in tools if canonical_name(tool["name"]) == canonical_name(name)]
    if not alike:
        advice = nearest(name, (tool["name"] for tool in tools)) or f" `{NAME} tools` lists them."
        if settings.filters_tools:
            raise ConfigError(f"{excerpt(name)!r} is none of the tools that your options leave visible.{advice}")
        raise ConfigError(f"The gateway has no tool {excerpt(name)!r}.{advice}")
    return next((tool for tool in alike if tool["name"] == name), alike[0])


async def _call(client: TerminalClient, tool: str, arguments: JsonObject, files: OpenFiles) -> JsonObject:
    request = Request(CALL_TOOL, {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}, files=files)
    with contextlib.closing(TransferBar()) as bar:
        client.on_progress, client.bridge.gateway.pool.meter = bar.on_progress, bar.on_body
        try:
            return as_object(await client.call(request, client))
        except RpcError as error:  # Its data may hold a consent link.
            data = f"\n{whole_text(dumps(error.error['data']))}" if "data" in error.error else ""
            raise BridgeError(f"The gateway refused the call: {error}{data}") from None


def _show_result(result: JsonObject, write: Callable[[str], None]) -> None:
    blocks = [as_object(block) for block in as_list(result.get("content"))]
    for block in blocks:
        if block.get("type") == "text":
            write(whole_text(block.get("text")).replace("\r\n", "\n"))
        elif "text" in object_at(block, "resource"):
            write(whole_text(block["resource"]["text"]).replace("\r\n", "\n"))
        else:
            about = block.get("uri") or as_object(block.get("resource")).get("uri") or block.get("mimeType")
            write(f"[{block.get('type')}: {about}; --json shows it]")
    if not blocks and "structuredContent" in result:
        show_json(result["structuredContent"])
