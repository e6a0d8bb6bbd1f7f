"""The layer that speaks the files extension. To the layers above, its files are ordinary ones.

Going down, `FilesExtension` turns each `Attachment` in a call's arguments into a `FileInput`. If a file does not
fit inline, the gateway answers `upload_required`, and `LogicalCall` uploads the files and retries the request
("Uploads"). No byte is uploaded until every target has been validated, and the retry is made only once.

Coming up, each target that a result lists in its `_meta` becomes an `Offered` download ("Downloads").

If the client speaks the extension itself, it does its own transfers. The bridge then deals only with the targets
that a client on stdio cannot use ("stdio").
"""

import functools

import attrs
import trio

from ...blobs.places import set_to, with_changes
from ...blobs.text import LongText
from ...common.tasks import open_nursery
from ...common.text import excerpt, human_size
from ...eras.input_rounds import finish_rounds
from ...errors import BridgeError, FileError, Outcome, RpcError, TooLarge
from ...net.headers import Headers
from ...net.response import HttpResponse
from ...net.urls import Url
from ...protocol.messages import (
    Caller,
    Json,
    JsonObject,
    Peer,
    Request,
    as_list,
    as_object,
    as_text,
    object_at,
    tool_error,
    without,
)
from ...protocol.outcomes import advice_for, may_resend, outcome_after, outcome_of_call
from ...protocol.versions import result_type
from ...settings import Environment
from ...tools.catalog import Catalog
from ...tools.dispatchers import ToolCall
from ..apps import feeds_a_view, is_for_app_only
from ..downloads.download import Offered
from ..downloads.http_download import Refused, download, with_stall_timeout
from ..downloads.names import FileInfo
from ..downloads.partial import PartialFile
from ..downloads.pipeline import DownloadSink
from ..downloads.plan import DownloadPlan
from ..network import Network, Slot
from ..progress import UPLOADING, Progress
from ..transfers.put_file import put_file
from ..transfers.targets import TargetRoute, TargetRouter, UploadTarget
from ..uploads.schema_marks import ExtensionMode
from .messages import (
    DownloadTarget,
    FileInput,
    attachments_in,
    digest_value,
    make_file_inputs,
    parse_download_target,
    parse_upload_target,
)
from .negotiation import EXTENSION, UNDISCOVERED, ExtensionTerms, Negotiation, is_missing_extension_error

UPLOAD_REQUIRED = "upload_required"
_MAX_CONCURRENT_UPLOADS = 4
# The most files that are downloaded from one result.
MAX_TARGETS = 200
# One result may hold this many times the cap on one file.
CAPS_PER_RESULT = 4


@attrs.frozen
class LogicalCall:
    """One tool call as the model sees it, which may take a first request, the uploads and a retry."""

    # The peer for every request after the first. It never lets a sign-in restart the call.
    _follow_ups: Peer
    _router: TargetRouter
    _request: Request
    _out_of_band: list[FileInput]
    _progress: Progress

    async def finish(self, first_result: Json) -> Json:
        """Given the first request's result, upload any files that the gateway asks for, and return the last result.

        If files are waiting, the gateway's questions are asked from here too, so that no step returns control to
        the model.
        """
        result = first_result
        if self._out_of_band:
            try:
                result = await finish_rounds(self._follow_ups, self._request, self._progress, result)
            except FileError as error:
                return tool_error(f"{error} {advice_for(error.outcome)}")
        if result_type(result) != UPLOAD_REQUIRED:
            return result
        # By the draft, the tool does not run until the files arrive. But if a question came first, the tool may
        # have asked it, and so may have started.
        was_asked = result is not first_result
        so_far = outcome_of_call(self._request, Outcome.MAY_HAVE_RUN if was_asked else Outcome.NOT_RUN)
        try:
            await self._transfer(result)
        except FileError as error:
            return tool_error(f"The upload failed. {error} {advice_for(so_far)}")
        result = await self._retry(result["requestState"], so_far)
        if result_type(result) == UPLOAD_REQUIRED:
            return tool_error(f"The gateway asked for the files a second time. {advice_for(Outcome.MAY_HAVE_RUN)}")
        return result

    async def _transfer(self, upload_request: JsonObject) -> None:
        """Upload the out-of-band files concurrently, and record them in the history. One failure cancels the rest."""
        # Every target is checked before any byte leaves.
        uploads = self._targets_in(upload_request)
        routes = [await self._router.route_to(upload.target) for upload in uploads]
        for item in self._out_of_band:
            await item.attachment.note("sent")
        await self._progress.expect(sum(item.file.size for item in self._out_of_band), UPLOADING)
        limiter = trio.CapacityLimiter(_MAX_CONCURRENT_UPLOADS)

        async def put(item: FileInput, upload: UploadTarget, route: TargetRoute) -> None:
            async with limiter:
                file = attrs.evolve(item.file, name=item.value.get("name", ""))
                reply = await put_file(file, upload, route, self._progress)
            if not reply.is_success:
                raise route.refusal(reply.status)

        try:
            async with open_nursery() as nursery:
                for transfer in zip(self._out_of_band, uploads, routes, strict=True):
                    nursery.start_soon(put, *transfer)
        except FileError:
            for item in self._out_of_band:
                await item.attachment.note("undelivered")
            raise

    def _targets_in(self, upload_request: JsonObject) -> list[UploadTarget]:
        """Return the target for each out-of-band file, in order. Raise `FileError` unless they match one to one."""
        listed = upload_request.get("uploads")
        if not isinstance(listed, list) or not isinstance(upload_request.get("requestState"), str | LongText):
            raise FileError("The gateway's request for the files is malformed.")
        by_id = {upload.file_id: upload for upload in map(parse_upload_target, listed)}
        ids = [item.value["id"] for item in self._out_of_band]
        if not ids or len(listed) != len(ids) or by_id.keys() != set(ids):
            raise FileError("The gateway asked for other files than those whose paths were given.")
        return [by_id[file_id] for file_id in ids]

    async def _retry(self, state: Json, so_far: Outcome) -> Json:
        """Resend the request with the gateway's `requestState`. Return a failure as a tool error.

        `so_far` is the outcome of the earlier requests, which helps to say whether the tool may have run.
        """
        params = without(as_object(self._request.params), "inputResponses") | {"requestState": state}
        try:
            return await self._follow_ups.call(attrs.evolve(self._request, params=params), self._progress)
        except BridgeError as error:
            # Even -32602 may mean that the tool ran: an earlier retry may have used up the state.
            reason = excerpt(str(error).replace(state, "...") if state and isinstance(state, str) else error, 500)
            outcome = outcome_after(so_far, error.outcome)
            return tool_error(f"The files were uploaded, but the call then failed: {reason} {advice_for(outcome)}")


def take_targets(result: JsonObject, mode: ExtensionMode) -> tuple[JsonObject, list[Json]]:
    """Remove from a result the download targets that the bridge must fetch. Return the result and those targets.

    A client that speaks the extension keeps the targets that it can use itself.
    """
    meta = object_at(result, "_meta")
    if mode is ExtensionMode.OFF or EXTENSION not in meta:
        return result, []
    listed = as_list(object_at(meta, EXTENSION).get("downloads"))
    theirs = [target for target in listed if mode is ExtensionMode.CLIENT and is_fit_for_stdio(target)]
    meta = without(meta, EXTENSION)
    if theirs:
        meta[EXTENSION] = object_at(result, "_meta", EXTENSION) | {"downloads": theirs}
    rest = without(result, "_meta")
    return rest | {"_meta": meta} if meta else rest, [target for target in listed if target not in theirs]


def is_fit_for_stdio(target: Json) -> bool:
    """Return True if a client on stdio can use this target as it is ("stdio").

    Such a client has no gateway address to resolve a `path` against, and no credential.
    """
    members = as_object(target)
    return members.get("path") is None and members.get("credentials") != "include"


@attrs.define
class TargetFetcher:
    """Fetches the download targets of one result, within a limit on their total size. `cap` limits each file."""

    _router: TargetRouter
    _cap: int
    _bytes_asked_for: int = 0

    def download_for(self, value: Json, call: ToolCall) -> Offered:
        """Return the download for a target. The target is validated only when it is fetched, so it fails alone."""
        info = FileInfo(as_text(as_object(value).get("name")) or None)
        fetch = functools.partial(self._fetch, value)
        return Offered(call=call, info=info, reason="the files extension lists it", fetch=fetch)

    def _count(self, target: DownloadTarget) -> None:
        """Add the target's size to the result's total. Raise `TooLarge` if that would exceed the limit."""
        if target.size > self._cap:
            return  # The limit on one file will refuse this target, so it adds nothing to the total.
        limit = CAPS_PER_RESULT * self._cap
        if self._bytes_asked_for + target.size > limit:
            raise TooLarge(
                f"One result may hold {human_size(limit)}. The setting ARCADE_MAX_DOWNLOAD_BYTES raises that."
            )
        self._bytes_asked_for += target.size

    async def _fetch(self, value: Json, sink: DownloadSink) -> FileInfo:
        """Download a target into `sink`, and have its size and digest verified."""
        target = parse_download_target(value)
        self._count(target)
        await sink.expect(target.size)
        sink.stated_size = target.size
        route = await self._router.route_to(target.target)
        with route.explained():
            await download(_TargetSource(route), self._router.network.slots, sink, _skip_inspection)
        await sink.then(functools.partial(_verify_download, target))
        return FileInfo(target.name, target.media_type)


@attrs.frozen
class _TargetSource:
    """The `DownloadSource` for a target. Unlike a link, a target may not redirect."""

    _route: TargetRoute
    was_redirected = False

    async def open(self, slot: Slot, headers: Headers) -> HttpResponse:
        await slot.take(self._route.url.host)
        return await self.ask_again(self._route.url, headers)

    async def ask_again(self, url: Url, headers: Headers) -> HttpResponse:
        response = await with_stall_timeout(self._route.send("GET", [("Accept-Encoding", "identity"), *headers]))
        if response.status not in (200, 206):
            response.close()
            raise Refused(str(self._route.refusal(response.status)), response.status)
        return response


async def _skip_inspection(response: HttpResponse) -> tuple[None, bytes]:
    """Accept any response without reading from it. This is the `inspect` step of `download`."""
    return None, b""


def _verify_download(target: DownloadTarget, received: PartialFile) -> None:
    """Raise `FileError` unless the received file has the size, and any digest, that the target states."""
    if received.size != target.size:
        raise FileError(f"It has {received.size:,} bytes, not the {target.size:,} that the gateway said.")
    if target.digest is not None and target.digest != digest_value(received.sha256()):
        raise FileError("Its SHA-256 digest is not the one that the gateway gave.")


class FilesExtension:
    """Makes tool calls and plans their downloads, using the extension where it has been negotiated."""

    def __init__(
        self, catalog: Catalog, follow_ups: Peer, negotiation: Negotiation, network: Network, env: Environment
    ) -> None:
        self._catalog = catalog
        self._follow_ups = follow_ups
        self._negotiation = negotiation
        self._router = TargetRouter(env, network)
        self._cap = env.max_download_bytes

    async def mode_for(self, request: Request, caller: Caller) -> ExtensionMode:
        return (await self._negotiation.terms_for(request, caller)).mode

    async def call(self, request: Request, progress: Progress) -> Json:
        """Make a `tools/call`, uploads included, and return its result.

        If discovery was skipped and the gateway refuses the call for lack of the extension, discover and retry
        once.
        """
        # A stateless client may begin with a call, which should not wait for a discovery that it does not need.
        terms = await self._negotiation.terms_for(request, progress, may_discover=False)
        try:
            return await self._call_with_terms(terms, request, progress)
        except RpcError as error:
            if terms is UNDISCOVERED and is_missing_extension_error(error) and may_resend(request, error):
                terms = await self._negotiation.terms_for(request, progress)
                if terms.mode is ExtensionMode.BRIDGE:
                    return await self._call_with_terms(terms, request, progress)
            raise

    async def _call_with_terms(self, terms: ExtensionTerms, request: Request, progress: Progress) -> Json:
        """Make the call under `terms`. If the bridge speaks the extension, declare it and put in the `FileInput`s."""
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
                await item.attachment.mark_inline()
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


def _for_stdio_client(request: Request, result: Json, router: TargetRouter) -> Json:
    """Rewrite an `upload_required` result for a client that speaks the extension itself ("stdio", "Gateways")."""
    if result_type(result) != UPLOAD_REQUIRED or all(map(is_fit_for_stdio, as_list(result.get("uploads")))):
        return result
    try:
        return result | {"uploads": [_target_for_stdio(target, router) for target in result["uploads"]]}
    except FileError as error:
        return tool_error(f"{error} {advice_for(outcome_of_call(request, Outcome.NOT_RUN))}")


def _target_for_stdio(value: JsonObject, router: TargetRouter) -> JsonObject:
    """Return an upload target with its `path` resolved to a `url`. Raise `FileError` if it needs our credential."""
    if is_fit_for_stdio(value):
        return value
    target = parse_upload_target(value).target
    # To relay the upload, the bridge would need an https address of its own that the client could trust.
    if target.includes_credentials:
        raise FileError(
            "The upload needs the gateway's credential, which a client on stdio does not have. The user can connect "
            "this client to the gateway directly, or turn off its files extension so that the bridge sends the file."
        )
    return without(value, "path") | {"url": router.url_of_path(target).whole}
