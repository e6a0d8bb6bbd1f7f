"""Carries out a plan: puts each of its files in the download folder. One file's failure never affects the others.

`Saver` saves the files of one result. Each remote download runs in a task of its own, which `RunningDownloads`
tracks, so that a slow one can go on after the client has its result. The model is then "promised" the path that the
file will have, and a later call that names that path waits for the download.
"""

import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Iterable

import attrs
import trio

from ...blobs.codec import parse_whole
from ...blobs.decoding import HEAD_BYTES
from ...blobs.text import Text
from ...common.open_files import OpenFiles
from ...common.tasks import Supervisor, as_bridge_error, open_nursery
from ...common.text import excerpt, over_limit
from ...errors import BridgeError, FileError, TooLarge
from ...protocol.messages import READ_RESOURCE, JsonObject, Request, as_list, as_object, as_text
from ...settings import Environment
from .. import media
from ..network import Network
from ..progress import Progress
from ..reader.reading import Reader, UnreadableFile
from ..saved_files import Origin
from .chunks import Chunked, FollowUp
from .download import Download, Embedded, InBlock, InField, Linked, Offered
from .embedded import find_embedded
from .fetch_link import check_is_the_file, fetch_link
from .fields import is_content_key
from .folder import DownloadFolder, NotSaved, Saved, SavedOrNot, Unfinished
from .held_links import HeldLinks
from .names import PART_EXTENSION, FileInfo, info_from_uri, with_name_from_call
from .partial import PartialFile
from .pipeline import Arrival, DownloadSink, Piece, receive_file
from .plan import DownloadPlan

log = logging.getLogger(__name__)

# How many promised downloads may run in the background, and how many failed ones are remembered besides.
MAX_UNFINISHED = 40
_KEPT_FAILURES = 40
# How many of one result's downloads run at once.
_MAX_CONCURRENT_DOWNLOADS = 4
# The most base64 characters in the preview of a picture that was too large to show.
_MAX_PREVIEW_CHARACTERS = 700_000
_READ_RESOURCE_SECONDS = 45


@attrs.define(eq=False)
class RunningDownload:
    """One download's task, and its outcome once `has_ended` is set."""

    download: Download
    arrival: Arrival
    outcome: SavedOrNot = NotSaved("The download was cancelled.")
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    has_ended: trio.Event = attrs.field(factory=trio.Event)
    # The hidden file that reserves the promised path.
    reservation: PartialFile | None = None

    async def cancel(self) -> None:
        """Cancel the download, and wait until its task has ended and removed its hidden files."""
        self.scope.cancel()
        with trio.CancelScope(shield=True):
            await self.has_ended.wait()


Save = Callable[[Download, Arrival], Awaitable[SavedOrNot]]


class RunningDownloads:
    """Runs downloads in the background, and tracks those whose paths have been promised.

    `on_saved_late` is called for each file that is saved after its path was promised.
    """

    def __init__(
        self, supervisor: Supervisor, on_saved_late: Callable[[Download, SavedOrNot], Awaitable[None]]
    ) -> None:
        self._supervisor = supervisor
        self._on_saved_late = on_saved_late
        # The downloads whose paths were promised, and that are still running or have failed.
        self._promised: list[RunningDownload] = []

    def start(self, download: Download, save: Save, files: OpenFiles) -> RunningDownload:
        """Start `save` in a background task, which holds `files` open until it ends."""
        running = RunningDownload(download, Arrival(download.info))
        if not self._supervisor.start_soon(self._run, running, save, OpenFiles().share(files)):
            running.has_ended.set()
        return running

    async def outcome_for_now(self, running: RunningDownload, folder: DownloadFolder) -> SavedOrNot:
        """Return the download's outcome. If it is still running, reserve its path and return `Unfinished`.

        If too many downloads are unfinished, or no path can be reserved, the download is cancelled.
        """
        arrival = running.arrival
        async with arrival.naming:
            if not running.has_ended.is_set() and not arrival.is_complete:
                try:
                    if sum(not item.has_ended.is_set() for item in self._promised) >= MAX_UNFINISHED:
                        raise FileError(f"It is slow, and {MAX_UNFINISHED} earlier downloads are still running.")
                    naming = arrival.info, running.download.call.name, arrival.head
                    arrival.promised, running.reservation = await trio.to_thread.run_sync(folder.reserve, *naming)
                except FileError as error:
                    running.outcome = NotSaved(str(error))
                    running.scope.cancel()
                else:
                    forgotten = [item for item in self._promised if item.has_ended.is_set()][:-_KEPT_FAILURES]
                    self._promised = [*(item for item in self._promised if item not in forgotten), running]
                    return Unfinished(arrival.promised)
        await running.has_ended.wait()
        return running.outcome

    def named_in(self, texts: Iterable[str], is_for_reader: bool) -> RunningDownload | None:
        """Return a promised download, running or failed, whose path is in one of a call's strings.

        For the reader, a running download also matches by its bare file name or its link.
        """
        for text in texts if self._promised else ():
            for running in reversed(self._promised):
                path, download = running.arrival.promised, running.download
                other_names = (path and path.name, isinstance(download, Linked) and download.address)
                is_live = is_for_reader and not running.has_ended.is_set()
                if str(path) in text or (is_live and text.strip() in other_names):
                    return running
        return None

    def forget(self, running: RunningDownload) -> None:
        self._promised = [item for item in self._promised if item is not running]

    async def _run(self, running: RunningDownload, save: Save, files: OpenFiles) -> None:
        try:
            with files, running.scope:
                running.outcome = await save(running.download, running.arrival)
        except Exception as error:
            running.outcome = NotSaved(str(as_bridge_error(error)))
        finally:
            with trio.CancelScope(shield=True), contextlib.ExitStack() as stack:
                stack.callback(running.has_ended.set)
                async with running.arrival.naming:
                    running.arrival.is_complete = True
                if running.reservation is not None:
                    await trio.to_thread.run_sync(running.reservation.discard)
                    if not isinstance(running.outcome, NotSaved):
                        await self._on_saved_late(running.download, running.outcome)
                        self.forget(running)


@attrs.frozen(kw_only=True)
class Saver:
    """Saves the files of one result."""

    env: Environment
    folder: DownloadFolder
    progress: Progress
    follow_up: FollowUp
    network: Network
    held_links: HeldLinks
    reader: Reader
    running: RunningDownloads
    # The request whose result it is, and when that result has to be given.
    cause: Request
    deadline: float

    async def save_all(self, plan: DownloadPlan) -> dict[Download, SavedOrNot]:
        """Save every file of the plan, and make the pictures' previews. Return the outcomes in the plan's order."""
        outcomes: dict[Download, SavedOrNot] = {}
        embedded = [download for download in plan.downloads if isinstance(download, Embedded)]
        remote = [download for download in plan.downloads if not isinstance(download, Embedded)]
        if embedded:
            outcomes |= await trio.to_thread.run_sync(lambda: {file: self._save_embedded(file) for file in embedded})
        with trio.move_on_at(self.deadline):
            async with open_nursery() as nursery:
                for file in embedded:
                    outcome = outcomes[file]
                    if isinstance(outcome, Saved) and any(map(self._needs_a_preview, file.spots)):
                        is_small = file.decoded.size <= plan.picture_characters // 4 * 3
                        room = (
                            plan.picture_characters
                            if is_small
                            else min(plan.picture_characters, _MAX_PREVIEW_CHARACTERS)
                        )
                        nursery.start_soon(self._add_preview, outcome, room)
        outcomes |= await self.save_remote(remote, is_alone=len(remote) == 1)
        return {download: outcomes[download] for download in plan.downloads}

    async def save_remote(self, downloads: list[Download], is_alone: bool) -> dict[Download, SavedOrNot]:
        """Run the downloads, and return their outcomes by the deadline. One that is `Unfinished` by then goes on.

        `is_alone` is True if this is the result's only remote file, which may then be named from the call's
        arguments. Cancelling this call cancels the downloads.
        """
        save = functools.partial(self._receive, trio.Semaphore(_MAX_CONCURRENT_DOWNLOADS), is_alone)
        started = [self.running.start(download, save, self.cause.files) for download in downloads]
        try:
            with trio.move_on_at(self.deadline):
                for item in started:
                    await item.has_ended.wait()
            return {item.download: await self.running.outcome_for_now(item, self.folder) for item in started}
        except trio.Cancelled:
            for item in started:
                item.scope.cancel()
            for item in started:
                await item.cancel()
            raise

    def _needs_a_preview(self, spot: InField | InBlock) -> bool:
        """Return True if the spot is a picture that must be validated, and perhaps resized, before it is shown.

        A picture that the model's API rejects can end the conversation. So even a small one is opened first, unless
        the client repairs pictures itself.
        """
        if not (isinstance(spot, InBlock) and spot.is_picture):
            return False
        return spot.has_data_prefix or not (spot.stays and self.cause.client.repairs_pictures)

    def _save_embedded(self, file: Embedded) -> SavedOrNot:
        """Decode a file from the result into the download folder, or into its copies if only shown. It blocks."""
        decoded, info, cap = file.decoded, file.info, self.env.max_file_bytes
        content = decoded.head if decoded.size <= HEAD_BYTES else None
        if decoded.size > cap:
            advice = "The bridge's setting ARCADE_MAX_FILE_BYTES raises it."
            return NotSaved(f"{excerpt(info.name or 'It', 80)} is {over_limit(decoded.size, cap)}. {advice}", content)
        if file.part is not None:
            info = FileInfo(f"{info.name or file.call.name}.{file.part}{PART_EXTENSION}")
        origins = {origin for spot in file.spots if isinstance(spot, InField) and (origin := origin_of(spot))}
        try:
            sha256 = decoded.sha256 if origins else None
            saved = (self.folder.copies if file.is_only_shown else self.folder).save(
                decoded.blocks(), info, file.call.name, origins, sha256
            )
        except FileError as error:
            return NotSaved(str(error), content)
        saved.is_part = file.part is not None
        saved.lacks_ending = media.has_format_trailer(decoded.head, decoded.tail, decoded.size) is False
        return saved

    async def _add_preview(self, saved: Saved, max_characters: int) -> None:
        """Set `saved.preview` to blocks that show the picture in a form that models accept.

        The preview is empty for a picture that cannot be shown, and stays None if making it fails for another reason.
        """
        try:
            is_svg = media.is_text(saved.head)  # The model gets an SVG as text.
            saved.preview = [] if is_svg else [await self.reader.picture_of(saved.path, max_characters)]
        except UnreadableFile:  # No model could have seen it either.
            saved.preview = []
        except FileError as error:
            log.warning("No smaller copy of %s: %s", saved.path.name, error)

    async def _receive(self, slots: trio.Semaphore, is_alone: bool, download: Download, arrival: Arrival) -> SavedOrNot:
        """Wait for one of `slots`, and download one remote file. A `BridgeError` becomes a `NotSaved`."""
        if isinstance(download, Linked):
            info = download.info if download.info.name else info_from_uri(download.address, download.info.media_type)
            arrival.info = with_name_from_call(info, download.call.arguments) if is_alone else info
        try:
            async with slots:
                with OpenFiles() as files:
                    fetch, cap = functools.partial(self._fetch, download, is_alone, files), self.env.max_download_bytes
                    return await receive_file(self.folder, cap, fetch, download.call.name, self.progress, arrival)
        except BridgeError as error:
            return NotSaved(str(error), is_over_cap=isinstance(error, TooLarge))

    async def _fetch(self, download: Download, is_alone: bool, files: OpenFiles, sink: DownloadSink) -> FileInfo:
        """Fetch a download into `sink` in the way that its kind needs, and return the file's name and type."""
        if isinstance(download, Chunked):
            return await download.fetch(self.follow_up, sink)
        if isinstance(download, Offered):
            return await download.fetch(sink)
        assert isinstance(download, Linked)
        if download.is_on_the_web:
            info = await fetch_link(download, self.network, self.held_links, sink)
        else:
            info = await self._read_resource(download, files, sink)
        return with_name_from_call(info, download.call.arguments) if is_alone else info

    async def _read_resource(self, link: Linked, files: OpenFiles, sink: DownloadSink) -> FileInfo:
        """Fetch a file of the gateway's own with `resources/read`. Nothing local is ever opened for its URI."""
        with trio.move_on_after(_READ_RESOURCE_SECONDS) as timeout:
            result = await self.follow_up(READ_RESOURCE, {"uri": link.address}, files)
        if timeout.cancelled_caught:
            raise FileError(f"The gateway did not send it in {_READ_RESOURCE_SECONDS} s.")
        contents = [as_object(item) for item in as_list(as_object(result).get("contents"))]
        if len(contents) != 1:  # A folder's resource has an item for each child.
            raise FileError("The resource is not one file.")
        info = attrs.evolve(link.info, media_type=link.info.media_type or as_text(contents[0].get("mimeType")) or None)
        piece = await trio.to_thread.run_sync(_piece_of, contents[0], link, info)
        await sink.expect(piece.size)
        await sink.put(piece)
        return info


def origin_of(spot: InField) -> Origin | None:
    """Return where in a document a file was taken from, so that it can be put back. None if it was in no document."""
    field = spot.field
    if not spot.is_whole:
        return Origin(Origin.IN_TEXT, spot.spelling)
    # `{"name": ..., "content": ...}` is a plain file, and not a document that holds one. A path that later comes
    # under `content` may be meant in any way, so it must not be replaced by the bytes.
    if not spot.spelling.prefix and (not field.key or (is_content_key(field.key) and len(field.parents) == 1)):
        return None
    return Origin(Origin.key_for(field.key, field.is_in_list), spot.spelling)


def _piece_of(contents: JsonObject, link: Linked, info: FileInfo) -> Piece:
    """Decode a resource's contents by the same rules as a resource inside a tool's result. It blocks."""
    block = {"type": "resource", "resource": contents | {"uri": link.address, "mimeType": info.media_type}}
    for file in find_embedded([], [block], link.call, shown_characters=0):
        return Piece(0, file.decoded.size, file.decoded.blocks())
    if contents.get("blob") or not isinstance(contents.get("text"), Text):
        raise FileError("The resource holds neither text nor base64.")
    data = parse_whole(contents["text"]).encode(errors="replace")
    if media.is_binary_type(media.stated_type(info.name, info.media_type)) and not data.isascii():
        raise FileError("The resource holds text, and not the file.")  # The server's decoding has corrupted the bytes.
    check_is_the_file(info, data[:HEAD_BYTES])
    return Piece(0, len(data), [data])
