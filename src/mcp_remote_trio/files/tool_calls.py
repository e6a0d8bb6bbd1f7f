"""Sends the files that a call names, and saves those that its result holds."""

from ..errors import BodyRefused, BridgeError, FileError, NotDelivered, Outcome, RpcError
from ..protocol.messages import (
    Caller,
    Json,
    JsonObject,
    Request,
    as_object,
    as_text,
    tool_error,
)
from ..protocol.outcomes import advice_for, may_resend, outcome_of_call
from ..protocol.versions import is_complete
from ..settings import Settings
from ..tasks import Supervisor
from ..tools.rules import Registry, matches_any
from .beneath import Beneath
from .deferred import DeferredResults, Materialized, task_started_by
from .downloads.apps import feeds_a_view, is_for_app_only
from .downloads.fetch_url import UrlFetcher
from .downloads.folder import DownloadFolder
from .downloads.materialize import Downloads, Materializer
from .downloads.purpose import purpose_of
from .downloads.ranges.slots import HostSlots
from .downloads.report import Report
from .downloads.tool_result import ToolCall
from .extension.logical_call import LogicalCall
from .extension.negotiation import UNDISCOVERED, Speaker, Terms, is_refusal_for_lack_of_it
from .extension.passing_on import for_stdio_client
from .extension.routing import Router
from .history import History
from .ledger import Ledger
from .progress import Progress
from .reader.reading import Reader
from .reader.tool import READ_FILE_TOOL
from .restore import Restorer
from .saved_files import SavedFiles
from .uploads.arguments import may_name_files
from .uploads.filling import Uploads
from .uploads.opening import for_ledger
from .uploads.sending import Sender, describe_refusal
from .workspace import WorkspaceFinder


class ToolCalls:
    def __init__(
        self,
        beneath: Beneath,
        settings: Settings,
        registry: Registry,
        saved_files: SavedFiles,
        deferred: DeferredResults,
        supervisor: Supervisor,
    ) -> None:
        env = settings.env
        # For the command `call`, which makes one.
        self.last_report = Report()
        self._is_for_a_person = settings.is_for_a_person
        self._output = settings.output
        self._env = env
        self._gateway = settings.gateway
        self._beneath = beneath
        self._registry = registry
        self._saved_files = saved_files
        self._deferred = deferred
        self._history = History(env.state_dir)
        self._workspaces = WorkspaceFinder()
        self._reader = Reader(saved_files, env, supervisor)
        sender = Sender(settings, supervisor)
        self._uploads = Uploads(beneath.catalog, registry, self._workspaces, sender, saved_files, env.is_hosting)
        slots = HostSlots()
        urls = UrlFetcher(beneath.download_pool, beneath.gateway, slots)
        self._router = Router(env, beneath.gateway, beneath.target_pool, beneath.download_pool, slots)
        offers_reader = not settings.is_for_a_person and not matches_any(READ_FILE_TOOL, settings.ignored_tools)
        self._downloads = Downloads(
            env, beneath.catalog, beneath.follow_ups, urls, self._router, self._reader, offers_reader
        )

    async def call(self, request: Request, caller: Caller) -> Json:
        name = as_text(request.param("name"))
        folder = await self._download_folder_for(request, caller)
        if name == READ_FILE_TOOL and self._env.materialize:
            return await self._reader.answer(as_object(request.param("arguments")), folder.path)
        progress = Progress(caller, request.progress_token)
        negotiation = self._beneath.negotiation
        # A stateless client may begin with a call, which should not wait for a discovery that it does not need.
        terms = await negotiation.terms_for(request, caller, may_discover=False)
        if terms is UNDISCOVERED and may_name_files(request.param("arguments")):
            terms = await negotiation.terms_for(request, caller)
        try:
            result, has_upload = await self._call_with_files(request, terms, progress, folder)
        except FileError as error:
            outcome = outcome_of_call(request, Outcome.NOT_RUN)
            advice = "Nothing was sent to the tool." if outcome is Outcome.NOT_RUN else advice_for(outcome)
            return tool_error(f"{error} {advice}")
        except RpcError as error:
            if terms is UNDISCOVERED and is_refusal_for_lack_of_it(error) and may_resend(request, error):
                if (await negotiation.terms_for(request, caller)).speaker is Speaker.BRIDGE:
                    return await self.call(request, caller)
            raise

        if not self._env.materialize or not isinstance(result, dict):
            return result
        task_id = task_started_by(result)
        if task_id:
            self._deferred.remember(task_id, request)
        if task_id or not is_complete(result):
            return result
        materializer = self._materializer(request, progress, folder, terms, has_upload)
        if self._is_for_a_person:
            self.last_report = materializer.report
        return await materializer.run(result)

    async def _call_with_files(
        self, request: Request, terms: Terms, progress: Progress, folder: DownloadFolder
    ) -> tuple[Json, bool]:
        """The result, and whether a file went with the call."""
        ledger = self._ledger_for(request)
        restorer = Restorer(folder.path, self._saved_files)
        filled = await self._uploads.fill(request, progress, ledger, terms, restorer)
        inside, out_of_band = filled.attached.inside, filled.attached.out_of_band
        try:
            # After the uploads, which take the paths that are meant as paths.
            arguments = await restorer.restore(filled.arguments, request.files)
            if arguments is not request.param("arguments"):
                request = request.with_params(arguments=arguments)
            request = self._with_extension_declared(request, terms)
            result = await self._beneath.catalog.call(request, progress)
        except BridgeError as error:
            if isinstance(error, NotDelivered | FileError):
                await ledger.note("undelivered", for_ledger(inside))
            if isinstance(error, BodyRefused) and inside:
                return tool_error(describe_refusal(inside, error, outcome_of_call(request, error.outcome))), False
            raise

        beneath = self._beneath
        if terms.speaker is Speaker.CLIENT:
            result = for_stdio_client(request, result, self._router)
        else:
            call = LogicalCall(beneath.follow_ups, self._router, request, out_of_band, progress, ledger)
            result = await call.finish(result)
        return result, bool(inside or out_of_band)

    def _with_extension_declared(self, request: Request, terms: Terms) -> Request:
        if terms.speaker is not Speaker.BRIDGE:
            return request
        # An app needs the bytes in the result, and could not fetch a target.
        tool = self._beneath.catalog.remembered(as_text(request.param("name"))) or {}
        is_for_an_app = is_for_app_only(tool) or feeds_a_view(tool, {})
        return self._beneath.negotiation.declared(request, terms, wants_downloads=not is_for_an_app)

    async def _download_folder_for(self, request: Request, caller: Caller) -> DownloadFolder:
        """Before the tool runs, so that its result never waits on a question."""
        if not self._env.download_dir.is_absolute():
            await self._workspaces.find(request, caller)
        return self.latest_download_folder()

    def latest_download_folder(self) -> DownloadFolder:
        if self._output is not None:
            return DownloadFolder(self._output.parent, self._saved_files, self._output)
        return DownloadFolder(self._workspaces.latest.download_folder(self._env.download_dir), self._saved_files)

    def _ledger_for(self, request: Request) -> Ledger:
        return Ledger(self._history, self._gateway, as_text(request.param("name")))

    def _materializer(
        self, request: Request, progress: Progress, folder: DownloadFolder, terms: Terms, has_upload: bool = False
    ) -> Materializer:
        name = as_text(request.param("name"))
        arguments = as_object(request.param("arguments"))
        facts = self._registry.rules_for(name)
        call = ToolCall(name, arguments, purpose_of(name), facts, self._gateway, has_upload, self._is_for_a_person)
        return Materializer(self._downloads, request, call, progress, folder, self._ledger_for(request), terms.speaker)

    async def materialize_task(
        self, call: Request, result: JsonObject, caller: Caller, progress_token: Json
    ) -> Materialized:
        terms = await self._beneath.negotiation.terms_for(call, caller)
        materializer = self._materializer(call, Progress(caller, progress_token), self.latest_download_folder(), terms)
        saved = await materializer.run(result)
        report = materializer.report
        return Materialized(saved, [file.path for file in report.files], report.has_failed)
