"""The layer that speaks the files extension. To the layers above, its files are ordinary ones.

Going down, it turns each `Attachment` in a call's arguments into a `FileInput`, and sends the bytes that do not
fit inline. Coming up, it gives the downloads that a result lists as `Offered` files.
"""

from ...blobs.places import set_to, with_changes
from ...errors import FileError, Outcome, RpcError
from ...protocol.messages import (
    Caller,
    Json,
    JsonObject,
    Peer,
    Request,
    as_list,
    as_object,
    as_text,
    tool_error,
    without,
)
from ...protocol.outcomes import advice_for, may_resend, outcome_of_call
from ...protocol.versions import result_type
from ...settings import Environment
from ...tools.catalog import Catalog
from ...tools.dispatchers import ToolCall
from ..apps import feeds_a_view, is_for_app_only
from ..downloads.plan import DownloadPlan
from ..network import Network
from ..progress import Progress
from ..transfers.targets import Router
from ..uploads.marks import ExtensionMode
from .file_inputs import attachments_in, make_file_inputs
from .get_file import MAX_TARGETS, TargetFetcher, is_fit_for_stdio, take_targets
from .logical_call import UPLOAD_REQUIRED, LogicalCall
from .negotiation import EXTENSION, UNDISCOVERED, Negotiation, Terms, is_refusal_for_lack_of_it
from .targets import parse_upload_target


class FilesExtension:
    def __init__(
        self, catalog: Catalog, follow_ups: Peer, negotiation: Negotiation, network: Network, env: Environment
    ) -> None:
        self._catalog = catalog
        self._follow_ups = follow_ups
        self._negotiation = negotiation
        self._router = Router(env, network)
        self._cap = env.max_download_bytes

    async def mode_for(self, request: Request, caller: Caller) -> ExtensionMode:
        return (await self._negotiation.terms_for(request, caller)).mode

    async def call(self, request: Request, progress: Progress) -> Json:
        """Make a `tools/call`."""
        # A stateless client may begin with a call, which should not wait for a discovery that it does not need.
        terms = await self._negotiation.terms_for(request, progress, may_discover=False)
        try:
            return await self._call_on(terms, request, progress)
        except RpcError as error:
            if terms is UNDISCOVERED and is_refusal_for_lack_of_it(error) and may_resend(request, error):
                terms = await self._negotiation.terms_for(request, progress)
                if terms.mode is ExtensionMode.BRIDGE:
                    return await self._call_on(terms, request, progress)
            raise

    async def _call_on(self, terms: Terms, request: Request, progress: Progress) -> Json:
        if terms.mode is ExtensionMode.CLIENT:
            return _for_stdio_client(request, await self._catalog.call(request, progress), self._router)
        inputs = []
        if terms.mode is ExtensionMode.BRIDGE:
            attachments = dict(attachments_in(request.params))
            inputs = await make_file_inputs(attachments.values(), terms)
            params = with_changes(request.params, map(set_to, attachments, (item.value for item in inputs)))
            # An app needs the bytes in the result, and could not fetch a target.
            tool = self._catalog.remembered(as_text(request.param("name")))
            is_for_an_app = is_for_app_only(tool) or feeds_a_view(tool, {})
            request = self._negotiation.declared(
                request.with_params(**params), terms, wants_downloads=not is_for_an_app
            )
        for item in inputs:
            if not item.is_out_of_band:
                await item.attachment.go_inside()
        result = await self._catalog.call(request, progress)
        out_of_band = [item for item in inputs if item.is_out_of_band]
        return await LogicalCall(self._follow_ups, self._router, request, out_of_band, progress).finish(result)

    async def take_downloads(
        self, result: JsonObject, call: ToolCall, request: Request, caller: Caller
    ) -> tuple[JsonObject, DownloadPlan]:
        """Return the result without the downloads that are ours to fetch, and the plan for those."""
        if EXTENSION not in as_object(result.get("_meta")):
            return result, DownloadPlan()
        result, targets = take_targets(result, await self.mode_for(request, caller))
        fetcher = TargetFetcher(self._router, self._cap)
        plan = DownloadPlan([fetcher.download_for(target, call) for target in targets[:MAX_TARGETS]])
        if len(targets) > MAX_TARGETS:
            plan.notes.append(f"Only the first {MAX_TARGETS} files were fetched. Ask for fewer at a time.")
        return result, plan


def _for_stdio_client(request: Request, result: Json, router: Router) -> Json:
    """Make an upload request fit for a client that speaks the extension itself ("stdio", "Gateways")."""
    if result_type(result) != UPLOAD_REQUIRED or all(map(is_fit_for_stdio, as_list(result.get("uploads")))):
        return result
    try:
        return result | {"uploads": [_reachable(target, router) for target in result["uploads"]]}
    except FileError as error:
        return tool_error(f"{error} {advice_for(outcome_of_call(request, Outcome.NOT_RUN))}")


def _reachable(value: JsonObject, router: Router) -> JsonObject:
    if is_fit_for_stdio(value):
        return value
    target = parse_upload_target(value).target
    # Relaying it would take an https address of our own, which a client could trust.
    if target.includes_credentials:
        raise FileError(
            "The upload needs the gateway's credential, which a client on stdio does not have. The user can connect "
            "this client to the gateway directly, or turn off its files extension so that the bridge sends the file."
        )
    return without(value, "path") | {"url": router.url_of_path(target).whole}
