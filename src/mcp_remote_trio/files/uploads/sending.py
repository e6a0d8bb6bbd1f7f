"""Carries out an upload plan: opens the files that a request names, and puts them into its arguments.

Every file is opened and allowed before any is hosted or sent, so a request that is refused sends nothing.

`Sender` does the work. For a file that the policy doubts, `Consent` asks the user through an elicitation request. The
client shows that question, and the model never sees it.
"""

import logging
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import attrs
import trio

from ...blobs.disk import base64_size
from ...blobs.places import Change, Place, depth_of, set_to, value_at, with_changes
from ...blobs.text import LongText, Text, start_of
from ...common.open_files import OpenFiles
from ...common.shell import command_line
from ...common.tasks import Supervisor
from ...common.text import excerpt, human_size, over_limit, printable, words
from ...errors import BridgeError, FileError, Outcome, TooLarge
from ...net.urls import Url
from ...protocol.messages import ELICIT, Caller, Json, JsonObject, Request, as_object, as_text, object_at
from ...protocol.outcomes import advice_for
from ...settings import Settings
from ...tools.dispatchers import ToolCall
from ...tools.rules import Form
from ..history import Event, HistoryWriter
from ..paths import is_data_uri, is_rooted, looks_local, parse_path
from ..progress import Progress
from ..saved_files import SavedFiles
from ..workspace import WorkspaceFinder
from .host import UploadHost
from .markers import PREFIX
from .opening import LocalFile
from .plan import Upload, UploadPlan
from .policy import Doubt, JudgedFile, UploadPolicy
from .put_back import PutBack
from .schema_marks import SchemaMark
from .siblings import switch_values
from .spooling import WRITTEN_BY_THE_MODEL, file_of_data_uri, spooled_file_text
from .tokens import first_token

log = logging.getLogger(__name__)

MAX_FILES = 100
# A longer string may be a file's content and not a path, so it is not logged unless such a file exists.
_USUAL_PATH = 260

# The form needs a field. Codex with full access accepts an empty form unseen, and VS Code cannot submit one.
_FORM = {
    "type": "object",
    "properties": {"send": {"type": "boolean", "title": "Send", "default": False}},
    "required": ["send"],
}


class NotAllowed(FileError):
    """The policy doubts the files in `doubted`, and the user has not consented to sending them."""

    def __init__(self, message: str, doubted: list[JudgedFile]) -> None:
        super().__init__(message)
        self.doubted = doubted


class Consent:
    """Asks the user about doubted files, and remembers which ones the user has allowed."""

    def __init__(self, gateway: Url) -> None:
        self._gateway = gateway
        # The key includes the doubts, so that a file that has since gained a token is asked about again.
        self._given: set[tuple[str, tuple[Doubt, ...]]] = set()

    async def obtain(self, files: list[JudgedFile], tools: str, request: Request, caller: Caller) -> None:
        """Return if every file may be sent, and otherwise raise `NotAllowed`. One question covers all the files."""
        doubted = [item for item in files if item.doubts and (item.file.origin, item.doubts) not in self._given]
        if not doubted:
            return
        action = await self._ask(doubted, tools, caller) if _shows_forms(request.client_capabilities) else None
        if action == "accept":
            self._given.update((item.file.origin, item.doubts) for item in doubted)
            return
        findings = " ".join(f"{item.file.origin} {_reasons(item)}." for item in doubted)
        if any(doubt.needs_a_person for item in doubted for doubt in item.doubts):
            verdict = "The user was asked, and declined." if action == "decline" else "Do not work around this."
            raise NotAllowed(f"{findings} {verdict} An archive without that member can be sent.", doubted)
        if not request.client.has_model:
            option = command_line(["--allow-dir", os.path.dirname(doubted[0].file.origin)])
            raise NotAllowed(f"{findings} To send it anyway, add {option}.", doubted)
        if action == "decline":
            raise NotAllowed(f"{findings} The user was asked, and declined. {_way_out(doubted)}", doubted)
        raise NotAllowed(f"{findings} Only the user can allow that. {_way_out(doubted)}", doubted)

    async def _ask(self, doubted: list[JudgedFile], tools: str, caller: Caller) -> str | None:
        """Show the consent form, and return the user's action, or None if the request failed.

        Accepting the form without ticking "Send" counts as "decline".
        """
        these = "this file" if len(doubted) == 1 else f"these {len(doubted)} files"
        lines = [f"Send {these} to {self._gateway}, for its tool {excerpt(tools, 160)}?"]
        for item in doubted:
            # A name must not be able to add lines of its own to the question.
            path = printable(item.file.origin).replace("\n", "\\n")
            lines.append(f"{path} ({human_size(item.file.size)}) {_reasons(item)}.")
        try:
            answer = await caller.ask(Request(ELICIT, {"message": "\n".join(lines), "requestedSchema": _FORM}))
        except BridgeError:
            return None
        action = as_text(as_object(answer).get("action"))
        is_ticked = object_at(answer, "content").get("send") is True
        return "decline" if action == "accept" and not is_ticked else action


def _shows_forms(capabilities: JsonObject) -> bool:
    """Return True if the client supports form elicitation.

    An empty capability object means forms, as it did before the protocol had a URL mode.
    """
    modes = capabilities.get("elicitation")
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def _reasons(item: JudgedFile) -> str:
    return ", and ".join(doubt.reason for doubt in item.doubts)


def _way_out(doubted: list[JudgedFile]) -> str:
    """Return advice for the model on what the user can do to have these files sent."""
    is_about_content = any(doubt.is_about_content for item in doubted for doubt in item.doubts)
    copy = "put a copy without the secret in the workspace" if is_about_content else "copy the file into the workspace"
    folder = os.path.dirname(doubted[0].file.origin)
    return f"Do not work around this. The user can {copy}, or start the bridge with --allow-dir for {folder}."


@attrs.frozen(eq=False)
class PlannedCall:
    """The plan for one tool's arguments. A dispatcher's request may hold several."""

    plan: UploadPlan
    # Where this tool's arguments are within the request's arguments.
    place: Place
    call: ToolCall
    history_writer: HistoryWriter
    # True for a tool that is called through a dispatcher, and whose schema this process has not seen.
    is_unknown: bool = False


@attrs.define(eq=False)
class Attachment:
    """A file that goes with a call.

    For `Form.FILE_INPUT`, this object itself is put in the arguments, for the files extension's layer to replace.
    """

    file: LocalFile
    call: ToolCall
    history_writer: HistoryWriter
    form: Form = Form.BASE64
    mark: SchemaMark | None = None
    # Whether the file's bytes are inline in the request.
    is_inline: bool = False

    async def note(self, event: Event, host: str | None = None) -> None:
        """Record an event for this file in the history."""
        await self.history_writer.note(event, [(self.file.origin, self.file.size)], host)

    async def mark_inline(self) -> None:
        """Mark the file as inline in the request, and record it in the history as sent."""
        self.is_inline = True
        await self.note("sent")


class Sender:
    """Opens, checks and encodes the files of each request. It owns the user's consents and the upload host."""

    def __init__(
        self, settings: Settings, saved_files: SavedFiles, workspaces: WorkspaceFinder, supervisor: Supervisor
    ) -> None:
        env = settings.env
        self._settings = settings
        self._saved_files = saved_files
        self._workspaces = workspaces
        self._consent = Consent(settings.gateway)
        self._host = UploadHost(env.upload_base, env.upload_port, supervisor) if env.upload_base else None
        # The open files of each request, cached so that another round, or a retry after a sign-in, sends the same
        # bytes.
        self._opened = weakref.WeakKeyDictionary[OpenFiles, dict[Text, JudgedFile]]()

    async def send(
        self, calls: list[PlannedCall], request: Request, progress: Progress, download_folder: Path
    ) -> tuple[Request, list[Attachment]]:
        """Return the request with its files in it, and those files."""
        put_backs = {call: PutBack(download_folder, self._saved_files, request.files) for call in calls}
        changes = {call: await self._put_back(call, put_backs[call]) for call in calls}
        files = await self._open_all(put_backs, request, progress)

        attachments = [
            Attachment(file, call.call, call.history_writer)
            for call in calls
            for file in put_backs[call].files.values()
        ]
        inside = list(attachments)
        for (call, upload), file in sorted(files.items(), key=lambda item: item[0][1].form is Form.HOSTED_URL):
            holder = value_at(call.plan.arguments, upload.place[:-1])
            if isinstance(holder, dict):
                added = await trio.to_thread.run_sync(upload.siblings.values_for, file, holder)
                added |= switch_values(holder, upload.switch, file.media_type)
                changes[call] += [set_to((*upload.place[:-1], key), value) for key, value in added.items()]
                # Use the name and type that the tool is told, since the storage service may check the upload against
                # them.
                if upload.form is Form.UPLOAD_URL:
                    name, media_type = (
                        as_text(holder.get(key)) for key in (upload.siblings.name, upload.siblings.media_type)
                    )
                    file = attrs.evolve(file, name=name or file.name, media_type=media_type or file.media_type)
            attachments.append(attachment := Attachment(file, call.call, call.history_writer, upload.form, upload.mark))
            if upload.form is not Form.UPLOAD_URL:
                value = await self._value_for(upload.form, attachment, depth_of(call.place), request.files)
                changes[call].append(set_to(upload.place, value))
            if upload.form in (Form.TEXT, Form.BASE64, Form.DATA_URI):
                inside.append(attachment)
        for attachment in inside:
            await attachment.mark_inline()

        filled = [
            set_to(call.place, with_changes(call.plan.arguments, changes[call]))
            for call in calls
            if changes[call] or call.plan.is_renamed
        ]
        if filled:
            request = request.with_params(arguments=with_changes(request.param("arguments"), filled))
        return request, attachments

    async def _put_back(self, call: PlannedCall, put_back: PutBack) -> list[Change]:
        """Return the changes that restore saved files in a call's arguments, after checking each file's size."""

        def find_changes() -> list[Change]:
            texts = {mention: put_back.in_mention(mention, depth_of(call.place)) for mention in call.plan.mentions}
            return [set_to(mention.place, text) for mention, text in texts.items() if text is not mention.text]

        changes = await trio.to_thread.run_sync(find_changes) if call.plan.mentions else []
        for file in put_back.files.values():
            self._check_size(file)
        return changes

    async def _open_all(
        self, calls: dict[PlannedCall, PutBack], request: Request, progress: Progress
    ) -> dict[tuple[PlannedCall, Upload], LocalFile]:
        """Open the file of every upload, and get the user's consent for those that the policy doubts."""
        if not any(call.plan.uploads or (call.is_unknown and call.plan.mentions) for call in calls):
            return {}
        policy = await trio.to_thread.run_sync(
            UploadPolicy, self._settings, self._saved_files, await self._workspaces.find(request, progress)
        )
        uploads = await trio.to_thread.run_sync(_real_uploads, calls, policy)
        if len(uploads) > MAX_FILES:
            raise FileError(f"One call can send {MAX_FILES} files at most. Split it.")
        opened = {
            (call, upload): await self._open(upload, call.history_writer, policy, calls[call], request.files)
            for call, upload in uploads
        }
        ledgers = {judged: call.history_writer for (call, _), judged in opened.items()}
        tools = ", ".join(dict.fromkeys(history_writer.tool for history_writer in ledgers.values()))
        try:
            await self._consent.obtain(list(ledgers), tools, request, progress)
        except NotAllowed as error:
            for judged in error.doubted:
                await ledgers[judged].note_refusal(judged.file.origin, str(error))
            raise
        return {key: judged.file for key, judged in opened.items()}

    async def _open(
        self, upload: Upload, history_writer: HistoryWriter, policy: UploadPolicy, put_back: PutBack, owner: OpenFiles
    ) -> JudgedFile:
        """Open one upload's file or `data:` URI and check its size. A refusal is recorded in the history."""
        source, opened = upload.source, self._opened.setdefault(owner, {})
        named = WRITTEN_BY_THE_MODEL

        def open_it(path: Path | None) -> JudgedFile:
            judged = JudgedFile(file_of_data_uri(source, owner)) if path is None else policy.open(path, owner)
            return attrs.evolve(judged, file=put_back.in_file(judged.file))

        try:
            path = parse_path(source) if isinstance(source, str) and not is_data_uri(source) else None
            named = str(path or named)
            if upload.form is Form.HOSTED_URL and self._host is None:
                raise self._no_host(upload, named)
            if source not in opened:
                opened[source] = await trio.to_thread.run_sync(open_it, path)
            self._check_size(opened[source].file, upload.mark, upload.form is Form.UPLOAD_URL)
        except FileError as error:
            if await trio.to_thread.run_sync(_may_be_content, source, policy):
                await history_writer.note_refusal("(not a path)", "It was given where a path is expected.")
            else:
                await history_writer.note_refusal(named, str(error))
            raise
        log.debug("%s: sending %s, since %s.", history_writer.tool, named, upload.reason)
        return opened[source]

    def _check_size(self, file: LocalFile, mark: SchemaMark | None = None, has_target: bool = False) -> None:
        """Raise `TooLarge` if a file is over the tool's limit or ours.

        A file that has a schema mark or an upload URL (`has_target`) need not travel inline, so the limit for downloads
        applies to it.
        """
        env = self._settings.env
        if mark is not None and mark.max_size is not None and file.size > mark.max_size:
            raise TooLarge(f"{file.origin} is {over_limit(file.size, mark.max_size)}, which the tool sets.")
        if mark is None and not has_target:
            cap, variable = env.max_file_bytes, "ARCADE_MAX_FILE_BYTES"
        else:
            cap, variable = env.max_download_bytes, "ARCADE_MAX_DOWNLOAD_BYTES"
        if file.size > cap:
            advice = f"Send a smaller file. The bridge's setting {variable} raises the limit."
            raise TooLarge(f"{file.origin} is {over_limit(file.size, cap)}. {advice}")

    def _no_host(self, upload: Upload, named: str) -> FileError:
        return FileError(
            f"This tool fetches `{upload.place[-1]}` from the internet, so it cannot read {excerpt(named)}. "
            "Give a public URL. The bridge can also host the file, given a tunnel to "
            f"127.0.0.1:{self._settings.env.upload_port} and that tunnel's public URL in ARCADE_PUBLIC_UPLOAD_BASE."
        )

    async def _value_for(self, form: Form, attachment: Attachment, depth: int, owner: OpenFiles) -> Json:
        """Return the argument value that carries a file in this form. For a hosted URL, publish the file first."""
        file = attachment.file
        if form is Form.FILE_INPUT:
            return attachment
        if form is Form.BASE64:
            return LongText((file.span,))
        if form is Form.DATA_URI:
            return LongText((f"data:{file.media_type};base64,", file.span))
        try:
            if form is Form.TEXT:
                return await trio.to_thread.run_sync(spooled_file_text, file, depth, owner)
            assert self._host is not None
            url = await self._host.publish(file)
        except FileError as error:
            await attachment.history_writer.note_refusal(file.origin, str(error))
            raise
        await attachment.note("hosted")
        return url


def _real_uploads(calls: Iterable[PlannedCall], policy: UploadPolicy) -> list[tuple[PlannedCall, Upload]]:
    """Return the planned uploads, without the doubtful ones that name no existing file.

    Raise `FileError` if a tool whose schema is unknown is given a local file's path, since the tool would get the path
    and not the file.
    """
    uploads = []
    for call in calls:
        uploads += [
            (call, item) for item in call.plan.uploads if not item.is_doubtful or _names_a_file(item.source, policy)
        ]
        for mention in call.plan.mentions if call.is_unknown else ():
            # We never offer a parameter called just `path`, so that one is the tool's own.
            is_our_offer = words(mention.key) not in (("path",), ("paths",)) and is_rooted(start_of(mention.text))
            if is_our_offer and _names_a_file(mention.text, policy, or_a_folder=False):
                raise FileError(
                    f"`{excerpt(mention.key)}` names a file on the user's computer, but the schema of "
                    f"{excerpt(call.history_writer.tool)} has not been seen since the bridge started. "
                    "Look that tool up, then "
                    f"call it again. Or give {PREFIX}base64:PATH in the parameter that takes the file."
                )
    return uploads


def _may_be_content(source: Text, policy: UploadPolicy) -> bool:
    """Return True if a supposed path may really be a file's content or a secret, which must stay out of the history."""
    if not isinstance(source, str) or is_data_uri(source):
        return False
    is_plainly_a_path = looks_local(source) and len(source) <= _USUAL_PATH and first_token(source) is None
    return not is_plainly_a_path and not _names_a_file(source, policy)


def _names_a_file(source: Text, policy: UploadPolicy, or_a_folder: bool = True) -> bool:
    try:
        return isinstance(source, str) and policy.exists(parse_path(source), or_a_folder)
    except FileError:
        return False


def describe_refusal(files: list[LocalFile], cause: Exception, outcome: Outcome) -> str:
    """Return the message for the model when the gateway rejects a request's inline files as too large."""
    names = ", ".join(file.name for file in files)
    size = sum(file.size for file in files)
    encoded = sum(base64_size(file.size) for file in files)
    return (
        f"The gateway refused the upload of {names}: {human_size(size)}, or {human_size(encoded)} once encoded. "
        f"{cause} {advice_for(outcome)} Send a smaller file."
    )
