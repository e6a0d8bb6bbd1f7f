"""Turns a tool's result into one with paths in place of files: assemble, find, save, rewrite, guard."""

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from ...blobs.codec import encode, parse_whole
from ...errors import BridgeError, MessageError, Outcome, TooLarge
from ...open_files import OpenFiles
from ...protocol.messages import CALL_TOOL, READ_RESOURCE, Json, JsonObject, Peer, Request, as_list, tool_error
from ...protocol.outcomes import advice_for
from ...protocol.versions import own_request
from ...settings import Environment
from ...text import excerpt
from ...tools.catalog import Catalog
from ..extension.get_file import TargetFetcher, take_targets
from ..extension.negotiation import Speaker
from ..extension.routing import Router
from ..ledger import Ledger
from ..progress import Progress
from ..reader.reading import Reader
from . import apps, pictures
from .candidates import Candidate, EmbeddedFile, LinkedFile, field_of
from .fetch_url import UrlFetcher
from .finding import Findings, find_files, may_hold_files
from .folder import DownloadFolder, NotSaved, Saved
from .pipeline import Fetch, receive_file
from .report import TEXT_BYTES, Report, with_report, with_saved_files
from .rewrite import rewrite_blocks, rewrite_fields
from .rules.rule import Assembly
from .save_embedded import MAX_FILES, save_embedded
from .save_linked import MAX_LINKS, Link, LinkSaver, address_of
from .size_guard import save_large_result
from .tool_result import ToolCall

log = logging.getLogger(__name__)

# A smaller result holds nothing on disk, and is searched faster than a thread could be reached.
_QUICK_BYTES = 64 * 1024

T = TypeVar("T")


@attrs.frozen
class Downloads:
    """What every result is materialized with."""

    env: Environment
    catalog: Catalog
    # Takes the calls that we make ourselves, after the tool has run.
    follow_ups: Peer
    urls: UrlFetcher
    router: Router
    reader: Reader
    offers_reader: bool


@attrs.define
class Materializer:
    """For one result."""

    _downloads: Downloads
    _request: Request
    _call: ToolCall
    _progress: Progress
    _folder: DownloadFolder
    _ledger: Ledger
    _speaker: Speaker
    report: Report = attrs.field(init=False, factory=Report)
    _is_large: bool = attrs.field(init=False, default=False)

    @property
    def _limit(self) -> int:
        return self._downloads.env.max_result_bytes or self._request.client.max_result_bytes

    async def run(self, result: JsonObject) -> Json:
        """The `result` may be changed in place."""
        try:
            result = await self._run(result)
        except BridgeError as error:
            log.warning("%s: %s", self._call.name, error)
            self.report.has_failed = True
            lines = [f"{advice_for(Outcome.RAN)} Its file was not saved. {error}", *self.report.lines]
            result = tool_error("\n".join(lines))
        if self.report.files:
            await self._ledger.note("saved", [(str(file.path), file.size) for file in self.report.files])
        return result

    async def _run(self, result: JsonObject) -> Json:
        env = self._downloads.env
        result, targets = take_targets(result, self._speaker)
        if targets:
            fetcher = TargetFetcher(self._downloads.router, self._receive, env.max_download_bytes)
            for outcome in await fetcher.fetch_all(targets):
                self._note(outcome, advice_for(Outcome.RAN))
        encoded = encode(result)
        self._is_large = encoded.size >= _QUICK_BYTES
        found = await self._compute(functools.partial(self._find, result, encoded.has_unparsed, bool(targets)))
        if found is None and encoded.size <= self._limit:
            return result

        tool = await self._describe_tool()
        if apps.is_for_app_only(tool or {}) and not targets:
            return result
        feeds_view = apps.feeds_a_view(tool or {}, result)
        if found is not None:
            if not feeds_view:
                found = await self._assembled(found, tool or {})
            result = await self._save_and_rewrite(found, feeds_view)

        if feeds_view or encode(result).size <= self._limit:
            return result
        guard = functools.partial(save_large_result, result, tool, self._call.name, self.report)
        return await trio.to_thread.run_sync(guard, self._folder, self._limit)

    def _find(self, result: JsonObject, has_unparsed: bool, has_targets: bool) -> Findings | None:
        """None if there is nothing to save or to tell. It may block."""
        if has_unparsed:
            if not has_targets and not may_hold_files(self._call, result):
                return None
            try:
                result = parse_whole(result)
            except MessageError as error:
                raise BridgeError(f"Its result {error}.") from None
        found = find_files(self._call, result, self._downloads.env, self._limit)
        return found if found.has_any or has_targets else None

    async def _compute(self, work: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(work) if self._is_large else work()

    async def _describe_tool(self) -> JsonObject | None:
        """None if the gateway cannot say. The result is in hand, and must not be lost for that."""
        catalog, name = self._downloads.catalog, self._call.name
        try:
            return catalog.remembered(name) or await catalog.describe(name, self._request, self._progress)
        except BridgeError:
            return None

    async def _assembled(self, found: Findings, tool: JsonObject) -> Findings:
        if found.assembly is None or not found.assembly.suits(tool):
            return found
        await self._assemble(found.assembly, found)
        return await self._compute(
            functools.partial(find_files, self._call, found.result.raw, self._downloads.env, self._limit)
        )

    async def _assemble(self, assembly: Assembly, found: Findings) -> None:
        try:
            saved = await self._receive(functools.partial(assembly.fetch, self._call_tool))
        except TooLarge as error:
            if not assembly.has_first_part:
                raise
            self.report.has_failed = True
            self.report.remarks.append(f"The rest was not fetched. {error}")
            return
        self.report.add_file(saved)
        await self._move_to_output(found)
        for document in found.result.documents:
            whole = assembly.finished(document.value, saved) if isinstance(document.value, dict) else None
            if whole is not None:
                document.value.clear()
                document.value.update(whole)
                document.write_back()

    async def _save_and_rewrite(self, found: Findings, feeds_view: bool) -> JsonObject:
        downloads, report = self._downloads, self.report
        embedded = await self._save_embedded([item for item in found.embedded if _may_change(item, feeds_view)])
        wanted = [link for link in found.links if _may_change(link, feeds_view)]
        # A URL in prose beside the file itself is only another way to the same file.
        links = await self._save_links([link for link in wanted if not (embedded and _is_in_prose(link))])
        result = found.result.raw
        if not report.lines:
            return result

        await self._move_to_output(found)
        await self._compute(functools.partial(rewrite_fields, embedded, links))
        blocks = as_list(result.get("content"))
        for line in report.lines:
            log.info("%s", line)
        if self._call.is_for_a_person:  # They can open the files themselves.
            visible, text_bytes = {}, 0
        else:
            visible = await pictures.keep_visible(blocks, embedded, downloads.reader, found.picture_allowance)
            text_bytes = min(TEXT_BYTES, self._limit // 8)
        result = result | {"content": rewrite_blocks(blocks, embedded, visible)}
        result = with_report(result, report, offers_reader=downloads.offers_reader, text_bytes=text_bytes)
        return result if feeds_view else with_saved_files(result, report.files, text_bytes)

    async def _move_to_output(self, found: Findings) -> None:
        """Only when all has gone well, since it replaces a file."""
        is_success = not self.report.has_failed and not found.result.is_error
        if self._folder.output and self.report.files and is_success:
            await trio.to_thread.run_sync(self._folder.move_to_output, self.report.files[0])

    async def _save_embedded(self, candidates: list[EmbeddedFile]) -> dict[EmbeddedFile, Saved | NotSaved]:
        if not candidates:
            return {}
        folder, cap = self._folder, self._downloads.env.max_file_bytes
        outcomes = await trio.to_thread.run_sync(save_embedded, candidates, self._call, folder, cap)
        for outcome in dict.fromkeys(outcomes.by_candidate.values()):
            self._note(outcome, "A file was not saved.")
        if outcomes.has_overflowed:
            self.report.remarks.append(f"Only the first {MAX_FILES} files were saved. Ask for fewer at a time.")
        return outcomes.by_candidate

    async def _save_links(self, links: list[Link]) -> dict[Link, Saved | NotSaved]:
        if not links:
            return {}
        outcomes = await LinkSaver(self._call, self._downloads.urls, self._read_resource, self._receive).save_all(links)
        for link, outcome in outcomes.by_candidate.items():
            if isinstance(outcome, Saved) or not _is_guess(link):
                self._note(outcome, f"Did not download {excerpt(address_of(link).partition('?')[0])}.")
        if outcomes.left:
            self.report.remarks.append(f"{outcomes.left} more links were left: {MAX_LINKS} a result are fetched.")
        return outcomes.by_candidate

    def _note(self, outcome: Saved | NotSaved, failure: str) -> None:
        if isinstance(outcome, Saved):
            self.report.add_file(outcome)
            return
        self.report.has_failed = True
        remark = f"{failure} {outcome.reason}"
        if remark not in self.report.remarks:
            self.report.remarks.append(remark)

    def _receive(self, fetch: Fetch) -> Awaitable[Saved]:
        cap = self._downloads.env.max_download_bytes
        return receive_file(self._folder, cap, fetch, self._call.name, self._progress)

    async def _call_tool(self, name: str, arguments: JsonObject, files: OpenFiles) -> Json:
        request = own_request(CALL_TOOL, {"name": name, "arguments": arguments}, self._request)
        paced_by_us = attrs.evolve(request, files=files, waits_out_throttling=False)
        return await self._downloads.follow_ups.call(paced_by_us, self._progress)

    async def _read_resource(self, uri: str, files: OpenFiles) -> Json:
        request = own_request(READ_RESOURCE, {"uri": uri}, self._request)
        return await self._downloads.follow_ups.call(attrs.evolve(request, files=files), self._progress)


def _may_change(candidate: Candidate, feeds_view: bool) -> bool:
    field = field_of(candidate)
    return not (feeds_view and field is not None and field.document.is_structured)


def _is_in_prose(link: Link) -> bool:
    return isinstance(link, LinkedFile) and link.field is not None and not link.is_under_key


def _is_guess(link: Link) -> bool:
    """The model still has the link, so it need not hear that we could not follow it."""
    return not isinstance(link, LinkedFile) or _is_in_prose(link)
