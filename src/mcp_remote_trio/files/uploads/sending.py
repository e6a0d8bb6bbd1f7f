"""Puts the files that a call names into its arguments."""

import functools
import weakref

import attrs
import trio

from ...blobs.disk import base64_size
from ...blobs.text import LongText, Text
from ...errors import FileError, Outcome, TooLarge
from ...open_files import OpenFiles
from ...protocol.messages import Caller, Json, Request
from ...protocol.outcomes import advice_for
from ...settings import Settings
from ...tasks import Supervisor
from ...text import excerpt, human_size, over_limit
from ...tools.rules import Form
from ..extension.file_inputs import FileInput, make_file_inputs
from ..extension.marks import Mark
from ..extension.negotiation import Terms
from ..ledger import Ledger
from ..paths import is_data_uri, looks_local, parse_path
from ..workspace import Workspace
from .arguments import Upload
from .consent import Consent, NotAllowed
from .host import UploadHost
from .opening import LocalFile, for_ledger
from .policy import Judged, Policy
from .spooling import WRITTEN_BY_THE_MODEL, as_json_text, file_of_data_uri
from .switches import set_switch
from .tokens import first_token

MAX_FILES = 100
_USUAL_PATH = 260


@attrs.frozen
class UploadingCall:
    request: Request
    caller: Caller
    workspace: Workspace
    ledger: Ledger
    terms: Terms


@attrs.frozen
class Attached:
    # The files that travel inside the call, and those that the files extension sends after it.
    inside: list[LocalFile] = attrs.field(factory=list)
    out_of_band: list[FileInput] = attrs.field(factory=list)


class Sender:
    def __init__(self, settings: Settings, supervisor: Supervisor) -> None:
        env = settings.env
        self._settings = settings
        self._consent = Consent(settings.gateway, settings.is_for_a_person)
        self._host = UploadHost(env.upload_base, env.upload_port, supervisor) if env.upload_base else None
        # A request that passes here again, for another round or after a sign-in, sends the same bytes.
        self._opened = weakref.WeakKeyDictionary[OpenFiles, dict[Text, Judged]]()

    async def fill(self, uploads: list[Upload], call: UploadingCall) -> Attached:
        """Each upload's holder is changed in place."""
        policy = await trio.to_thread.run_sync(Policy, self._settings, call.workspace)
        uploads = await trio.to_thread.run_sync(_real_ones, uploads, policy)
        if len(uploads) > MAX_FILES:
            raise FileError(f"One call can send {MAX_FILES} files at most. Split it.")
        # All are opened and allowed first, so that nothing is hosted for a call that is then refused.
        opened = {upload: await self._open(upload, policy, call) for upload in uploads}
        await self._obtain_consent(list(dict.fromkeys(opened.values())), call)

        files = {upload: judged.file for upload, judged in opened.items()}
        inputs = await _file_inputs(files, call.terms)

        attached = Attached()
        for upload in sorted(uploads, key=lambda upload: upload.form is Form.HOSTED_URL):
            file = files[upload]
            _put(upload, file, inputs[upload].value if upload in inputs else await self._value(upload.form, file, call))
            if upload.form is Form.HOSTED_URL:
                await call.ledger.note("hosted", for_ledger([file]))
            elif upload in inputs and inputs[upload].is_out_of_band:
                attached.out_of_band.append(inputs[upload])
            else:
                attached.inside.append(file)
        await call.ledger.note("sent", for_ledger(attached.inside))
        return attached

    async def _open(self, upload: Upload, policy: Policy, call: UploadingCall) -> Judged:
        source, owner = upload.source, call.request.files
        opened = self._opened.setdefault(owner, {})
        named = WRITTEN_BY_THE_MODEL
        try:
            if isinstance(source, str) and not is_data_uri(source):
                path = parse_path(source)
                named = str(path)
                open_it = functools.partial(policy.open, path, owner)
            else:
                open_it = functools.partial(_open_data_uri, source, owner)
            if upload.form is Form.HOSTED_URL and self._host is None:
                raise self._no_host(upload, named)
            if source not in opened:
                opened[source] = await trio.to_thread.run_sync(open_it)
            self._check_size(opened[source].file, upload.mark)
        except FileError as error:
            if await trio.to_thread.run_sync(_may_be_content, source, policy):
                await call.ledger.note_refusal("(not a path)", "It was given where a path is expected.")
            else:
                await call.ledger.note_refusal(named, str(error))
            raise
        return opened[source]

    def _check_size(self, file: LocalFile, mark: Mark | None) -> None:
        env = self._settings.env
        if mark is not None and mark.max_size is not None and file.size > mark.max_size:
            raise TooLarge(f"{file.origin} is {over_limit(file.size, mark.max_size)}, which the tool sets.")
        if mark is None:
            cap, variable = env.max_file_bytes, "ARCADE_MAX_FILE_BYTES"
        else:
            cap, variable = env.max_download_bytes, "ARCADE_MAX_DOWNLOAD_BYTES"
        if file.size > cap:
            advice = f"Send a smaller file. The bridge's setting {variable} raises the limit."
            raise TooLarge(f"{file.origin} is {over_limit(file.size, cap)}. {advice}")

    def _no_host(self, upload: Upload, named: str) -> FileError:
        return FileError(
            f"This tool fetches `{upload.key}` from the internet, so it cannot read {excerpt(named)}. "
            "Give a public URL. The bridge can also host the file, given a tunnel to "
            f"127.0.0.1:{self._settings.env.upload_port} and that tunnel's public URL in ARCADE_PUBLIC_UPLOAD_BASE."
        )

    async def _obtain_consent(self, files: list[Judged], call: UploadingCall) -> None:
        try:
            await self._consent.obtain(files, call.request, call.caller)
        except NotAllowed as error:
            for item in error.doubted:
                await call.ledger.note_refusal(item.file.origin, str(error))
            raise

    async def _value(self, form: Form, file: LocalFile, call: UploadingCall) -> Text:
        if form is Form.BASE64:
            return LongText((file.span,))
        if form is Form.DATA_URI:
            return LongText((f"data:{file.media_type};base64,", file.span))
        try:
            if form is Form.TEXT:
                return await trio.to_thread.run_sync(as_json_text, file, call.request.files)
            assert self._host is not None
            return await self._host.publish(file)
        except FileError as error:
            await call.ledger.note_refusal(file.origin, str(error))
            raise


def _open_data_uri(uri: Text, owner: OpenFiles) -> Judged:
    return Judged(file_of_data_uri(uri, owner))


async def _file_inputs(files: dict[Upload, LocalFile], terms: Terms) -> dict[Upload, FileInput]:
    marked = {upload: (file, upload.mark) for upload, file in files.items() if upload.mark and upload.mark.is_object}
    return dict(zip(marked, await make_file_inputs(list(marked.values()), terms), strict=True))


def _put(upload: Upload, file: LocalFile, value: Json) -> None:
    holder: Json = upload.holder
    holder[upload.key] = value
    if isinstance(holder, dict):
        upload.siblings.fill(holder, file.name, file.media_type)
        set_switch(holder, upload.switch, file.media_type)


def _real_ones(uploads: list[Upload], policy: Policy) -> list[Upload]:
    return [upload for upload in uploads if not upload.is_doubtful or _names_a_file(upload.source, policy)]


def _may_be_content(source: Text, policy: Policy) -> bool:
    """What a model gives in place of a path by mistake must stay out of the log."""
    if not isinstance(source, str) or is_data_uri(source):
        return False
    is_plainly_a_path = looks_local(source) and len(source) <= _USUAL_PATH and first_token(source) is None
    return not is_plainly_a_path and not _names_a_file(source, policy)


def _names_a_file(source: Text, policy: Policy) -> bool:
    try:
        return isinstance(source, str) and policy.exists(parse_path(source))
    except FileError:
        return False


def describe_refusal(files: list[LocalFile], cause: Exception, outcome: Outcome) -> str:
    names = ", ".join(file.name for file in files)
    size = sum(file.size for file in files)
    encoded = sum(base64_size(file.size) for file in files)
    return (
        f"The gateway refused the upload of {names}: {human_size(size)}, or {human_size(encoded)} once encoded. "
        f"{cause} {advice_for(outcome)} Send a smaller file."
    )
