"""A call with files that go out of band: the first request, the transfers, and the retry ("Uploads")."""

import attrs
import trio

from ...blobs.text import LongText
from ...eras.input_rounds import finish_rounds
from ...errors import BridgeError, FileError, Outcome
from ...protocol.messages import Json, JsonObject, Peer, Request, as_object, tool_error, without
from ...protocol.outcomes import advice_for, outcome_after, outcome_of_call
from ...protocol.versions import result_type
from ...tasks import open_nursery
from ...text import excerpt
from ..progress import UPLOADING, Progress
from ..transfers.put_file import put_file
from ..transfers.targets import Route, Router, UploadTarget
from .file_inputs import FileInput
from .targets import parse_upload_target

UPLOAD_REQUIRED = "upload_required"
_AT_ONCE = 4


@attrs.frozen
class LogicalCall:
    # Takes the requests after the first. It never lets a sign-in start the call again.
    _follow_ups: Peer
    _router: Router
    _request: Request
    _out_of_band: list[FileInput]
    _progress: Progress

    async def finish(self, first_result: Json) -> Json:
        """The gateway's questions are asked from here too, so that no step returns control to the model."""
        result = first_result
        if self._out_of_band:
            try:
                result = await finish_rounds(self._follow_ups, self._request, self._progress, result)
            except FileError as error:
                return tool_error(f"{error} {advice_for(error.outcome)}")
        if result_type(result) != UPLOAD_REQUIRED:
            return result
        # The draft has the files arrive before the tool runs. A question, though, may have been the tool's.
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
        # Every target is checked before any byte leaves.
        uploads = self._targets_in(upload_request)
        routes = [await self._router.route_to(upload.target) for upload in uploads]
        for item in self._out_of_band:
            await item.attachment.note("sent")
        await self._progress.expect(sum(item.file.size for item in self._out_of_band), UPLOADING)
        limiter = trio.CapacityLimiter(_AT_ONCE)

        async def put(item: FileInput, upload: UploadTarget, route: Route) -> None:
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
        """In the order of our files."""
        listed = upload_request.get("uploads")
        if not isinstance(listed, list) or not isinstance(upload_request.get("requestState"), str | LongText):
            raise FileError("The gateway's request for the files is malformed.")
        by_id = {upload.file_id: upload for upload in map(parse_upload_target, listed)}
        ids = [item.value["id"] for item in self._out_of_band]
        if not ids or len(listed) != len(ids) or by_id.keys() != set(ids):
            raise FileError("The gateway asked for other files than those whose paths were given.")
        return [by_id[file_id] for file_id in ids]

    async def _retry(self, state: Json, so_far: Outcome) -> Json:
        params = without(as_object(self._request.params), "inputResponses") | {"requestState": state}
        try:
            return await self._follow_ups.call(attrs.evolve(self._request, params=params), self._progress)
        except BridgeError as error:
            # That includes -32602: the state may have been used up by a retry that did run.
            reason = excerpt(str(error).replace(state, "...") if state and isinstance(state, str) else error, 500)
            outcome = outcome_after(so_far, error.outcome)
            return tool_error(f"The files were uploaded, but the call then failed: {reason} {advice_for(outcome)}")
