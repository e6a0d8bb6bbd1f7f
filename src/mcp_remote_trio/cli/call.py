"""The `call` command, which runs one tool from a terminal or a script.

The tool's arguments are one JSON object, or `KEY=VALUE` words that are typed by the tool's input schema. `KEY=-`
sends stdin as the file for that parameter.

Stdout gets only the result, or the file with `--output -`, so that it can feed a pipe. Everything else goes to
stderr.
"""

import argparse
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import attrs
import trio

from .. import NAME
from ..blobs.codec import ExactNumber, decode, dumps, encode
from ..blobs.disk import BLOCK_BYTES
from ..common.open_files import OpenFiles
from ..common.system import explain, retry_on_sharing_violation
from ..common.text import canonical_name, did_you_mean, excerpt, human_size, regex
from ..errors import BridgeError, ConfigError, FileError, MessageError, RpcError
from ..files import media
from ..files.downloads.folder import DownloadFolder, Saved
from ..files.downloads.names import FileInfo
from ..files.downloads.partial import PartialFile
from ..files.downloads.render import entry_for
from ..files.output_schema import SAVED_FILES_KEY
from ..files.saved_files import HEAD_BYTES, SavedFiles, SavedRecord
from ..protocol.messages import CALL_TOOL, AddedBlock, Json, JsonObject, Request, as_list, as_object, object_at
from ..protocol.schemas import SchemaCursor, is_open
from ..settings import Settings, absolute_path
from ..transports.descriptors import Descriptor
from .client import TerminalClient, connect
from .options import read_settings
from .terminal import as_json_text, show, show_json, tell, whole_text, writing_to_stdout
from .transfer_bar import TransferBar

# The Python types that a parsed value may have, for each JSON Schema type.
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "integer": (int,),
    "number": (int, float, ExactNumber),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}

# Stands for stdout: as the value of `--output`, and as the path that the result then gives for the file.
_STDOUT = Path("-")
# A word such as `file_path=-` or `content=local-file:base64:-`.
_FILE_ON_STDIN = regex(r"[^=]+=(local-file:[\w-]+:)?-")


def parse_json_arguments(source: bytes) -> JsonObject:
    try:
        arguments = decode(source)
    except MessageError as error:
        raise ConfigError(f"The text given as arguments {error}.") from None
    if not isinstance(arguments, dict):
        raise ConfigError("The arguments must be one JSON object.")
    return arguments


def parse_pairs(pairs: list[str], schema: JsonObject) -> JsonObject:
    """Turn `KEY=VALUE` words into a tool's arguments, typed by its input schema, or raise ConfigError.

    `count=3` gives 3 for an integer parameter, and "3" for a string. A list's key may be repeated: `to=a to=b` gives
    `["a", "b"]`.
    """
    cursor = SchemaCursor.of(schema)
    arguments: JsonObject = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise ConfigError(f"{excerpt(pair)!r} is not KEY=VALUE. The keys are: {', '.join(cursor.properties)}.")
        if key not in cursor.properties and not is_open(cursor.forms) and cursor.properties:
            advice = did_you_mean(key, cursor.properties) or f" It takes: {', '.join(cursor.properties)}."
            raise ConfigError(f"The tool has no parameter {excerpt(key)!r}.{advice}")
        value = _parse_value(key, text, cursor.at(key))
        if isinstance(value, list) and isinstance(arguments.get(key, []), list):
            arguments[key] = [*arguments.get(key, []), *value]
        elif key in arguments:
            raise ConfigError(f"{key} is given twice.")
        else:
            arguments[key] = value
    return arguments


def _parse_value(key: str, text: str, cursor: SchemaCursor, is_item: bool = False) -> Json:
    """Convert one VALUE to the type that its schema asks for.

    Where a string is allowed, the text stays as it is. Otherwise it is parsed as JSON. With no type in the schema,
    text that is not JSON is a string.
    """
    types = cursor.types
    if "string" in types:
        return text
    try:
        value = decode(os.fsencode(text.lower() if types == {"boolean"} else text))
    except MessageError:
        if not types:
            return text
    else:
        has_right_type = any(type(value) in _JSON_TYPES.get(name, ()) for name in types)
        if has_right_type or value is None or not types:
            return value
    if "array" in types and not is_item and not text.lstrip().startswith("["):  # One item; the key may be repeated.
        return [_parse_value(key, text, cursor.item(), is_item=True)]
    raise ConfigError(f"{key} takes {' or '.join(sorted(types))}, written as JSON, not {excerpt(text)!r}.")


class _TerminalFolder(DownloadFolder):
    """A download folder that records a result's files and whether saving failed, and moves the first to `--output`."""

    def __init__(self, settings: Settings, output: Path | None) -> None:
        path = settings.env.download_dir if output is None or output is _STDOUT else output.parent
        super().__init__(path, SavedFiles(settings.env.state_dir))
        self.output = output
        self.files: list[Saved] = []
        self.has_failed = False

    def find_twin(self, first_choice: Path, size: int, head: bytes) -> SavedRecord | None:
        """Find an earlier download to reuse, but never with `--output`, which would move that earlier file away."""
        return None if self.output else super().find_twin(first_choice, size, head)

    async def settle(self, files: list[Saved], has_failed: bool) -> None:
        """Record the result's files, and move the first to `--output` if it is complete and nothing failed.

        The move may overwrite one of the user's files, so a partial file must never be moved.
        """
        self.files = files
        self.has_failed = has_failed or (self.output is not None and any(file.is_part for file in files[:1]))
        if self.output is _STDOUT and files and not self.has_failed:
            await trio.to_thread.run_sync(_move_to_stdout, files[0], abandon_on_cancel=True)
        elif self.output is not None and files and not self.has_failed:
            await trio.to_thread.run_sync(_move, files[0], self.output)


def _move_to_stdout(saved: Saved) -> None:
    """Copy a saved file to stdout, and then delete it. If the write fails, the file is kept."""
    try:
        # A reader that has seen enough, as `head` does, is no failure of the call.
        with (
            contextlib.suppress(BrokenPipeError),
            writing_to_stdout(),
            open(1, "wb", closefd=False) as stdout,
            saved.path.open("rb") as file,
        ):
            shutil.copyfileobj(file, stdout, BLOCK_BYTES)
    except OSError as error:
        raise FileError(f"Could not write to stdout: {explain(error)} The file is at {saved.path}.") from None
    saved.path.unlink()
    saved.path = _STDOUT


def _move(saved: Saved, output: Path) -> None:
    """Replace the output with a saved file, and keep the output's permissions."""
    try:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(output, saved.path)
        retry_on_sharing_violation(lambda: saved.path.replace(output))
    except OSError as error:
        raise FileError(f"Could not move {saved.path} to {output}: {explain(error)}") from None
    saved.path = output


async def call(options: argparse.Namespace) -> int:
    """Call one tool, and print or save its result. Return 1 if the tool reported an error or a file was not saved."""
    settings = read_settings(options)
    output = await trio.to_thread.run_sync(_checked_output, options.output, options.json) if options.output else None
    folder = _TerminalFolder(settings, output)
    as_json = await _arguments_as_json(options.arguments)
    dashes = [word for word in options.arguments if _FILE_ON_STDIN.fullmatch(word)]
    with OpenFiles() as files, contextlib.ExitStack() as cleanup:
        if dashes:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            settings = attrs.evolve(settings, allow_dirs=(*settings.allow_dirs, scratch))
        async with connect(settings, folder, is_stdin_a_file=bool(dashes)) as client:
            tool = _find_tool(options.tool, await client.tools(), settings)
            words = options.arguments
            # A dash means stdin only for a file parameter or in a `local-file:` marker. Elsewhere it is plain text.
            file_parameters = client.path_parameters(tool["name"]) if dashes else []
            piped = [word for word in dashes if word.partition("=")[0] in file_parameters or word.endswith(":-")]
            if len(piped) > 1:
                raise ConfigError("Only one file can come from stdin. Give a path for the others.")
            if piped:
                path = await _save_stdin(scratch, settings)
                words = [f"{word[:-1]}{path}" if word in piped else word for word in words]
            arguments = parse_pairs(words, as_object(tool.get("inputSchema"))) if as_json is None else as_json
            result = await _call(client, tool["name"], arguments, files)
        has_failed = bool(result.get("isError")) or folder.has_failed
        is_text_wanted = output is not None and not folder.files and not has_failed
        if is_text_wanted:
            await _save_text(result, folder)
        if options.json:
            show_json(_with_saved_files(result, folder.files))
        elif not is_text_wanted:
            _show_result(result, tell if result.get("isError") or output is _STDOUT else show)
    return 1 if has_failed else 0


async def _save_stdin(scratch: Path, settings: Settings) -> Path:
    """Copy stdin to a file that is named "stdin", with the extension that its first bytes call for."""
    limit = max(settings.env.max_file_bytes, settings.env.max_download_bytes)
    size, head = 0, b""
    try:
        async with await trio.open_file(scratch / "stdin", "wb") as file:
            with Descriptor(0) as stdin:
                while piece := await stdin.read():
                    size, head = size + len(piece), head + piece[: HEAD_BYTES - len(head)]
                    if size > limit:
                        raise FileError(f"The file on stdin is over the limit of {human_size(limit)}.")
                    await file.write(piece)
        if not size:
            raise FileError("Nothing came on stdin, so nothing was sent. Check the command before the pipe.")
        extension = media.extension_for(media.type_of("", head)) or ""
        return Path(await trio.Path(scratch, "stdin").rename(scratch / f"stdin{extension}"))
    except OSError as error:
        raise FileError(f"Cannot use the temporary folder: {explain(error, 'Set TMPDIR.')}") from None


def _with_saved_files(result: JsonObject, files: list[Saved]) -> JsonObject:
    """List the saved files in `structuredContent`, also if the tool gave none, so a script has one place to look."""
    structured = result.get("structuredContent") or {}
    if not files or not isinstance(structured, dict):
        return result
    return result | {"structuredContent": structured | {SAVED_FILES_KEY: [entry_for(file) for file in files]}}


def _checked_output(typed: str, is_json_wanted: bool) -> Path:
    """Validate `--output`, and return its real path or `_STDOUT`.

    This is done before the call: if it failed afterwards, the user would have to run the tool a second time.
    """
    if typed == "-":
        if is_json_wanted:
            raise ConfigError("--output - and --json both need stdout. Give one of them.")
        if sys.stdout.isatty():
            raise ConfigError("--output - would write a file's bytes to the terminal. Add `> FILE`, or a pipe.")
        return _STDOUT
    path = absolute_path(typed)
    try:
        if path.is_dir() or typed.endswith(("/", os.sep)):
            raise ConfigError(f"--output needs a file's name, and {path} is a folder. --download-dir takes a folder.")
        if path.exists() and not path.is_file():
            raise ConfigError("--output needs an ordinary file, or - for stdout.")
    except OSError as error:
        raise ConfigError(f"--output cannot be used: {explain(error)}") from None
    output = Path(os.path.realpath(path))  # So that a symlink's target is replaced, and not the symlink.
    PartialFile(output.parent).discard()  # Raises if the folder is not writable.
    return output


async def _save_text(result: JsonObject, folder: _TerminalFolder) -> None:
    """Write a result that has no file to `--output`: its text blocks, or else its JSON."""
    blocks = [as_object(block) for block in as_list(result.get("content")) if not isinstance(block, AddedBlock)]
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
    if folder.output is not _STDOUT:
        tell(f"Saved the result's text ({human_size(len(content))}) to {saved.path}")


async def _arguments_as_json(words: list[str]) -> JsonObject | None:
    """Return the arguments if they were given as one JSON object, in a word or on stdin (`-`).

    Return None for `KEY=VALUE` words, which cannot be parsed until the tool's schema is known.
    """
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


def _find_tool(name: str, tools: list[JsonObject], settings: Settings) -> JsonObject:
    """Return the listed tool with that name, or raise ConfigError with a suggestion.

    An exact match is preferred, but "gmail.sendemail" also finds `Gmail_SendEmail`.
    """
    alike = [tool for tool in tools if canonical_name(tool["name"]) == canonical_name(name)]
    if not alike:
        advice = did_you_mean(name, (tool["name"] for tool in tools)) or f" `{NAME} tools` lists them."
        if settings.filters_tools:
            raise ConfigError(f"{excerpt(name)!r} is none of the tools that your options leave visible.{advice}")
        raise ConfigError(f"The gateway has no tool {excerpt(name)!r}.{advice}")
    return next((tool for tool in alike if tool["name"] == name), alike[0])


async def _call(client: TerminalClient, tool: str, arguments: JsonObject, files: OpenFiles) -> JsonObject:
    """Send the `tools/call` request with a progress bar, and return its result."""
    request = Request(CALL_TOOL, {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}, files=files)
    with contextlib.closing(TransferBar()) as bar:
        client.on_progress, client.bridge.gateway.pool.meter = bar.on_progress, bar.on_body
        try:
            return as_object(await client.call(request, client))
        except RpcError as error:  # The error's `data` is shown too, since it may hold a consent link.
            data = f"\n{whole_text(dumps(error.error['data']))}" if "data" in error.error else ""
            raise BridgeError(f"The gateway refused the call: {error}{data}") from None


def _show_result(result: JsonObject, write: Callable[[str], None]) -> None:
    """Print the tool's own content with `write`. Blocks that the bridge added go to stderr."""
    blocks = [as_object(block) for block in as_list(result.get("content"))]
    if "structuredContent" in result and all(isinstance(block, AddedBlock) for block in blocks):
        write(as_json_text(result["structuredContent"]))
    for block in blocks:
        if isinstance(block, AddedBlock):
            tell(block["text"])
        elif block.get("type") == "text":
            write(whole_text(block.get("text")).replace("\r\n", "\n"))
        elif "text" in object_at(block, "resource"):
            write(whole_text(block["resource"]["text"]).replace("\r\n", "\n"))
        else:
            about = block.get("uri") or as_object(block.get("resource")).get("uri") or block.get("mimeType")
            write(f"[{block.get('type')}: {about}; --json shows it]")
