"""Takes one `tools/call` to the gateway and back, uploading and saving its files. Start reading at `Calls.call`.

A file that cannot be uploaded becomes a tool error, which tells the model whether the tool ran. Once the tool has
run, a download that fails or is slow must not lose the result: the client is answered before its timeout, and a
slow download goes on in the background.
"""

import contextlib
import logging
import math
import sys
from collections.abc import Callable
from typing import TypeVar

import attrs
import trio

from ..blobs.codec import EncodedMessage, encode, parse_whole, read_into_memory
from ..blobs.disk import Span
from ..blobs.places import strings_in
from ..common.open_files import OpenFiles
from ..common.tasks import Supervisor
from ..common.text import human_size
from ..errors import AuthError, BodyRefused, BridgeError, FileError, MessageError, NotDelivered, Outcome
from ..protocol.clients import seconds_to_answer
from ..protocol.messages import (
    CALL_TOOL,
    Caller,
    Json,
    JsonObject,
    Peer,
    Request,
    as_list,
    as_object,
    as_text,
    text_block,
    tool_error,
)
from ..protocol.outcomes import advice_for, outcome_of_call
from ..protocol.versions import is_complete, own_request
from ..settings import Settings
from ..tools.dispatchers import Dispatchers, ToolCall
from ..tools.rules import Form, matches_any
from .apps import feeds_a_view, is_for_app_only
from .deferred import DeferredResults, Materialized, task_started_by
from .downloads.download import Download, Linked
from .downloads.folder import DownloadFolder, NotSaved, Saved, SavedOrNot, Unfinished
from .downloads.held_links import HeldLinks
from .downloads.large_results import needs_a_copy, with_copy
from .downloads.links import link_on_demand
from .downloads.partial import remove_abandoned
from .downloads.plan import Audience, DownloadPlan, may_hold_files, plan_downloads
from .downloads.render import Report, render
from .downloads.save import RunningDownloads, Saver
from .extension.layer import FilesExtension
from .history import History, HistoryWriter
from .listing import Listing
from .network import Network
from .progress import Progress
from .reader.reading import Reader
from .reader.tool import READ_FILE_TOOL
from .saved_files import SavedFiles
from .transfers.targets import TargetRouter
from .transfers.upload_urls import send_to_upload_url
from .uploads.parameters import FileParameters
from .uploads.plan import has_any_of, may_name_files, plan_uploads, schema_suggested_by, surely_names_a_file
from .uploads.put_back import signs_of_saved_files
from .uploads.schema_marks import ExtensionMode
from .uploads.sending import Attachment, PlannedCall, Sender, describe_refusal
from .workspace import WorkspaceFinder

log = logging.getLogger(__name__)

# A result under this size has no part on disk, and searching it takes less time than handing it to a thread.
_LARGE_RESULT_BYTES = 64 * 1024
_MAX_CACHED_LINKS = 64
# Downloads get at least this long, even if the result arrives after its deadline.
_MIN_DOWNLOAD_SECONDS = 0.5

T = TypeVar("T")


@attrs.define
class Calls:
    """Handles every `tools/call` of one connection, and owns the state that the calls share."""

    _settings: Settings
    _dispatchers: Dispatchers
    _extension: FilesExtension
    _listing: Listing
    # Takes the requests that the bridge makes itself after the client's call, such as those for a file's chunks.
    _follow_ups: Peer
    _network: Network
    _supervisor: Supervisor
    # If set, this overrides the download folder that the settings name.
    _folder: DownloadFolder | None

    deferred: DeferredResults = attrs.field(init=False)
    _saved_files: SavedFiles = attrs.field(init=False)
    _history: History = attrs.field(init=False)
    _reader: Reader = attrs.field(init=False)
    _sender: Sender = attrs.field(init=False)
    _running: RunningDownloads = attrs.field(init=False)
    _workspaces: WorkspaceFinder = attrs.field(init=False, factory=WorkspaceFinder)
    _held_links: HeldLinks = attrs.field(init=False, factory=HeldLinks)
    # A cache of the latest fetched links, by address, so that the reader can turn pages without fetching again.
    _fetched: dict[str, Saved] = attrs.field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        env = self._settings.env
        self.deferred = DeferredResults(self._materialize_task)
        self._saved_files = SavedFiles(env.state_dir)
        self._history = History(env.state_dir)
        self._reader = Reader(self._saved_files, env, self._supervisor)
        self._sender = Sender(self._settings, self._saved_files, self._workspaces, self._supervisor)
        self._running = RunningDownloads(self._supervisor, lambda download, saved: self._note_saved({download: saved}))

    async def call(self, request: Request, caller: Caller) -> Json:
        """Upload the files that the call names, call the tool, and save the files in its result.

        A call of the bridge's own reader tool is answered here, and is not passed to the gateway.
        """
        env, progress = self._settings.env, Progress(caller, request.progress_token)
        if not env.download_dir.is_absolute():  # Ask for the roots before the tool runs, so its result never waits.
            await self._workspaces.find(request, caller)
        folder = self._download_folder()
        is_for_reader = request.param("name") == READ_FILE_TOOL and env.materialize
        if problem := await self._wait_for_promised_files(request, is_for_reader):
            return tool_error(problem if is_for_reader else f"{problem} Nothing was sent to the tool.")
        if is_for_reader:
            return await self._read(request, progress, folder)
        arguments = request.param("arguments")
        await _compute(
            sum(map(len, strings_in(arguments))) >= _LARGE_RESULT_BYTES, self._held_links.note_call, arguments
        )

        try:
            calls, uploads = await self._plan_uploads(request, progress, folder)
            sent, attachments = (
                await self._sender.send(uploads, request, progress, folder.path) if uploads else (request, [])
            )
            result = await self._call_gateway(sent, attachments, progress)
        except FileError as error:
            outcome = outcome_of_call(request, Outcome.NOT_RUN)
            advice = "Nothing was sent to the tool." if outcome is Outcome.NOT_RUN else advice_for(outcome)
            return tool_error(f"{error} {advice}")

        awaiting_urls = [attachment for attachment in attachments if attachment.form is Form.UPLOAD_URL]
        if not isinstance(result, dict):
            return result
        if task_id := task_started_by(result):
            self.deferred.remember(task_id, request, [item.file.name for item in awaiting_urls])
        if task_id or not is_complete(result):
            return result
        for attachment in awaiting_urls:
            router = TargetRouter(env, self._network)
            result = await read_into_memory(result)
            result = await send_to_upload_url(attachment, calls, result, router, self._held_links, progress)
        result = await self._show_described_tools(result, calls[0], request, progress)
        return (await self._save_files_in(result, calls, request, progress, folder))[0] if env.materialize else result

    async def _materialize_task(self, call: Request, result: JsonObject, caller: Caller, token: Json) -> Materialized:
        """Save the files in the result of a call that ran as a task. The deadline is counted from now."""
        calls, progress = self._dispatchers.calls_in(call), Progress(caller, token)
        call = attrs.evolve(call.with_meta(call.meta | {"progressToken": token}), arrived_at=trio.current_time())
        result, report = await self._save_files_in(result, calls, call, progress, self._download_folder())
        return Materialized(result, [file.path for file in report.files], report.has_failed)

    def tidy_up(self) -> None:
        """Delete what earlier runs have left: old records, abandoned partial files and old copies. It blocks."""
        self._saved_files.forget_oldest()
        # macOS asks the user before a program looks into Downloads, so there cleanup waits for the first download.
        if sys.platform != "darwin":
            folder = self._download_folder()
            remove_abandoned(folder.path)
            folder.copies.delete_old_copies()

    # Before the tool runs.

    async def _wait_for_promised_files(self, request: Request, is_for_reader: bool) -> str | None:
        """Wait for each background download whose path the call names.

        Return a message for the model if one of them has failed, or is still running at the deadline. Otherwise
        return None.
        """
        while running := self._running.named_in(strings_in(request.param("arguments")), is_for_reader):
            with trio.move_on_at(_deadline_of(request)):
                await running.has_ended.wait()
            if not running.has_ended.is_set():
                so_far = human_size(running.arrival.size)
                return f"{running.arrival.promised} is still downloading ({so_far} so far). Call again to wait longer."
            self._running.forget(running)
            if isinstance(running.outcome, NotSaved):
                return f"{running.arrival.promised} was not downloaded. {running.outcome.reason}"
        return None

    async def _plan_uploads(
        self, request: Request, caller: Caller, folder: DownloadFolder
    ) -> tuple[list[ToolCall], list[PlannedCall]]:
        """Return the tools that the request really calls, and an upload plan for each that may be given a file.

        A request to a dispatcher calls other tools than the one that it names. The tool's schema may cost a listing,
        so the schema is looked up only if the arguments may name a file or the user has a rule for them.
        """
        calls, given = self._dispatchers.calls_in(request), request.param("arguments")
        signs = signs_of_saved_files(folder.path)
        has_users_rule = any(rule.written_at for call in calls for rule in call.rules.arguments)
        if not (has_users_rule or may_name_files(given) or has_any_of(signs, given)):
            return calls, []
        try:
            await self._dispatchers.catalog.describe(calls[0].outermost.name, request, caller)
        except BridgeError as error:
            if isinstance(error, AuthError) or surely_names_a_file(given):
                raise
        calls, mode = self._dispatchers.calls_in(request), await self._extension.mode_for(request, caller)
        # An app is the server's own code, and must not be able to ask for files.
        if is_for_app_only(calls[0].outermost.tool):
            return calls, []
        planned = []
        for call in calls if any(call.parts for call in calls) else [calls[0].outermost]:
            parameters = await self._parameters_of(call, ExtensionMode.OFF if call.via else mode)
            if parameters.faults and (call.tool or not call.via):
                raise FileError(f"{' '.join(parameters.faults)} That rule has to be corrected first.")
            is_unknown = bool(call.via) and not call.tool and not self._dispatchers.was_looked_up(call.name)
            for place, arguments in call.parts.items():
                planned.append(
                    PlannedCall(
                        plan_uploads(arguments, parameters, signs), place, call, self._history_writer(call), is_unknown
                    )
                )
        return calls, planned

    async def _parameters_of(self, call: ToolCall, mode: ExtensionMode) -> FileParameters:
        """Return the tool's file parameters, from the cache or else by walking its schema in a thread."""
        tool = call.tool or {"name": call.name, "inputSchema": schema_suggested_by(call.arguments) if call.via else {}}
        parameters = self._listing.cached_parameters(call.name, tool, mode)
        if parameters is None:
            parameters = await trio.to_thread.run_sync(self._listing.walk, call.name, tool, call.rules, mode)
        return parameters

    async def _call_gateway(self, request: Request, attachments: list[Attachment], progress: Progress) -> Json:
        """Send the call. If it is not delivered, record that in the history for each file that was inside it.

        If the gateway refuses the body of a request that holds files, return a tool error that describes the refusal.
        """
        try:
            return await self._extension.call(request, progress)
        except (NotDelivered, FileError) as error:
            inside = [attachment for attachment in attachments if attachment.is_inline]
            for attachment in inside:
                await attachment.note("undelivered")
            if isinstance(error, BodyRefused) and inside:
                files = [attachment.file for attachment in inside]
                return tool_error(describe_refusal(files, error, outcome_of_call(request, error.outcome)))
            raise

    # After the tool has run.

    async def _show_described_tools(
        self, result: JsonObject, call: ToolCall, request: Request, caller: Caller
    ) -> JsonObject:
        """If the result is a lookup's, remember the tools that it describes, and rewrite them to take paths."""
        result, tools = await self._dispatchers.tools_described_in(result, call, request, caller)
        self._dispatchers.remember(call, result, tools)
        return await trio.to_thread.run_sync(self._listing.show_described, result, tools) if tools else result

    async def _save_files_in(
        self, result: JsonObject, calls: list[ToolCall], request: Request, progress: Progress, folder: DownloadFolder
    ) -> tuple[JsonObject, Report]:
        """Plan the result's downloads, save them, and render the result with paths.

        Return the result that the model gets, and a report of what was saved. If the result is still too large for
        the client, a copy of its data is saved too.
        """
        client = request.client
        audience = Audience(
            max_result_bytes=client.max_result_bytes,
            shown_text_bytes=client.shown_text_bytes,
            is_a_model=client.has_model,
            has_reader=client.has_model and not matches_any(READ_FILE_TOOL, self._settings.ignored_tools),
        )
        result, offered = await self._extension.take_downloads(result, calls[0], request, progress)
        encoded = encode(result)
        is_large = encoded.size >= _LARGE_RESULT_BYTES
        links = (
            _parts_in_memory(encoded),
            list(map(as_object, as_list(result.get("content")))),
            calls[0].outermost.arguments,
        )
        if is_large:
            self._supervisor.start_soon(self._held_links.note_large_result, *links)
        else:
            self._held_links.note_result(*links)
        parsed, plan = await _compute(is_large, self._plan_downloads, result, encoded, calls, audience)
        if not (
            plan.downloads or plan.empty_pictures or offered.downloads or needs_a_copy(result, encoded.size, client)
        ):
            return result, Report([], [], has_failed=False)

        deadline = _deadline_of(request)
        # The tool's entry may say that an app needs the result unchanged. Looking the entry up may cost a listing,
        # which is worthwhile only once there is something to save.
        if not calls[0].outermost.tool and await self._try_to_describe(
            calls[0].outermost.name, request, progress, deadline
        ):
            calls = self._dispatchers.calls_in(request)
            parsed, plan = await _compute(is_large, self._plan_downloads, result, encoded, calls, audience)
        plan = attrs.evolve(plan, downloads=offered.downloads + plan.downloads, notes=offered.notes + plan.notes)
        outcomes = await self._saver(request, progress, folder, deadline).save_all(plan)
        progress.stop()
        report = Report.of(outcomes, plan.notes)
        await folder.settle(report.files, report.has_failed or bool(result.get("isError")))
        rendered = await _compute(is_large, render, parsed, plan, outcomes, audience)
        result = result if rendered is parsed else rendered
        await self._note_saved(outcomes)
        for line in report.lines:
            log.info("%s", line)

        tool, call = calls[0].outermost.tool, calls[0] if len(calls) == 1 else calls[0].outermost
        if feeds_a_view(tool, result) or is_for_app_only(tool) or not needs_a_copy(result, encode(result).size, client):
            return result, report
        copying = result, call, report, folder.copies, client, audience.has_reader
        result, copies = await trio.to_thread.run_sync(with_copy, *copying)
        await self._history_writer(call).note("saved", [(str(copy.path), copy.size) for copy in copies])
        return result, attrs.evolve(report, files=report.files + copies)

    def _plan_downloads(
        self, result: JsonObject, encoded: EncodedMessage, calls: list[ToolCall], audience: Audience
    ) -> tuple[JsonObject, DownloadPlan]:
        """Return the result, parsed as far as the plan needed, and the plan. For a large result it blocks."""
        if encoded.has_unparsed:
            try:
                if not may_hold_files(calls, result, _parts_in_memory(encoded)):
                    return result, DownloadPlan()
                result = parse_whole(result)
            except MessageError:  # It is nested too deeply for us, which need not be so for the client.
                return result, DownloadPlan()
        plan = plan_downloads(calls, result, self._settings.env, self._settings.gateway, audience)
        for download in plan.downloads:
            log.debug("%s: saving %s, since %s.", download.call.name, download.info.name or "a file", download.reason)
        return result, plan

    async def _try_to_describe(self, name: str, request: Request, caller: Caller, deadline: float) -> bool:
        """Look the tool up, and return True if it was found. Use at most half of the time until the deadline."""
        # The tool has already run, so a listing that fails or is slow must not lose its result.
        with trio.move_on_at((trio.current_time() + deadline) / 2), contextlib.suppress(BridgeError):
            return bool(await self._dispatchers.catalog.describe(name, request, caller))
        return False

    async def _note_saved(self, outcomes: dict[Download, SavedOrNot]) -> None:
        """Add the saved files to the history, and cache those that came from links."""
        by_call: dict[ToolCall, list[tuple[str, int]]] = {}
        for download, outcome in outcomes.items():
            if isinstance(outcome, Saved):
                by_call.setdefault(download.call, []).append((str(outcome.path), outcome.size))
                if isinstance(download, Linked):
                    self._fetched = dict(list(self._fetched.items())[-_MAX_CACHED_LINKS:]) | {download.address: outcome}
        for call, files in by_call.items():
            await self._history_writer(call).note("saved", list(dict.fromkeys(files)))

    # The reader.

    async def _read(self, request: Request, progress: Progress, folder: DownloadFolder) -> JsonObject:
        """Answer a call of the reader tool. If its `path` is a link that a result held, download the link first."""
        [call], arguments = self._dispatchers.calls_in(request), as_object(request.param("arguments"))
        address = as_text(arguments.get("path")).strip()
        saved = self._fetched.get(address)
        if saved is None or not await trio.to_thread.run_sync(saved.path.exists):
            await self._held_links.wait_until_recorded()
            try:
                link = await trio.to_thread.run_sync(link_on_demand, address, call, self._held_links)
            except FileError as error:
                return tool_error(str(error))
            if link is None:
                return await self._reader.answer(arguments, folder.path)
            if not self._settings.env.download_links:
                return tool_error("The bridge's setting ARCADE_DOWNLOAD_LINKS is off, so no link is fetched.")
            saver = self._saver(request, progress, folder, _deadline_of(request))
            outcome = (await saver.save_remote([link], is_alone=False))[link]
            progress.stop()
            if isinstance(outcome, Unfinished):
                return tool_error(f"It is still downloading, to {outcome.path}. Call again to wait longer.")
            if isinstance(outcome, NotSaved):
                return tool_error(f"The link was not downloaded. {outcome.reason}")
            await self._note_saved({link: outcome})
            saved = outcome
        answer = await self._reader.answer(arguments | {"path": str(saved.path)}, folder.path)
        return answer | {"content": [*answer["content"], text_block(f"Saved {saved}")]}

    def _download_folder(self) -> DownloadFolder:
        path = self._workspaces.latest.download_folder(self._settings.env.download_dir)
        return self._folder or DownloadFolder(path, self._saved_files)

    def _history_writer(self, call: ToolCall) -> HistoryWriter:
        return HistoryWriter(self._history, self._settings.gateway, call.name)

    def _saver(self, cause: Request, progress: Progress, folder: DownloadFolder, deadline: float) -> Saver:
        """Return a `Saver` for the result of the request `cause`."""

        async def follow_up(method: str, params: JsonObject, files: OpenFiles) -> Json:
            # Chunked downloads do their own backoff, so a 429 on a tool call has to reach them.
            request = attrs.evolve(
                own_request(method, params, cause), files=files, waits_out_throttling=method != CALL_TOOL
            )
            return await self._follow_ups.call(request, progress)

        env = self._settings.env
        return Saver(
            env=env,
            folder=folder,
            progress=progress,
            follow_up=follow_up,
            network=self._network,
            held_links=self._held_links,
            reader=self._reader,
            running=self._running,
            cause=cause,
            deadline=deadline,
        )


def _parts_in_memory(encoded: EncodedMessage) -> list[bytes | memoryview]:
    return [part for part in encoded.parts if not isinstance(part, Span)]


def _deadline_of(request: Request) -> float:
    """Return the Trio time by which the request must be answered, even if its downloads have not finished.

    There is no deadline if progress notifications restart the client's timeout.
    """
    client, now = request.client, trio.current_time()
    if client.progress_extends_calls and request.progress_token is not None:
        return math.inf
    seconds = seconds_to_answer(client.call_seconds)
    # If the timeout passed long ago, either the client waits longer than we assumed, or the call is being kept for
    # the client to collect. The downloads then get a full period of their own.
    is_past_limit = now > request.arrived_at + client.call_seconds * 1.2
    return now + seconds if is_past_limit else max(request.arrived_at + seconds, now + _MIN_DOWNLOAD_SECONDS)


async def _compute(is_large: bool, work: Callable[..., T], *arguments: object) -> T:
    """Run `work` in a thread if the result is large, and directly if not."""
    return await trio.to_thread.run_sync(work, *arguments) if is_large else work(*arguments)
