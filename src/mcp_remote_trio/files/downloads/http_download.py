"""Opens a link and fetches its file, from the start once more if it is cut and cannot be resumed.

How long a download waits for a server that is silent or out of reach.

The response that one connection is reading, and where in the file it has got to.

Fetches one version of a file, whose first response is in hand.

That response is the lead. It was asked for with no range, and stays open until the file is whole,
so whatever one connection could fetch is still fetched if all the others fail. Those helpers each
ask for a range, and it becomes theirs only once the server has begun to send it.
"""

import contextlib
import math
import sys
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

import attrs
import trio

from ...common.retries import RETRYABLE_STATUSES, Backoff
from ...common.tasks import open_nursery
from ...errors import AddressRefused, BridgeError, FileError, NetworkError
from ...net.headers import Headers
from ...net.response import HttpResponse
from ...net.urls import Url
from ..network import MAX_CONNECTIONS, HostSlots, Slot
from .pipeline import DownloadSink, Piece
from .ranges import UNKNOWN_END, Extent, Share, Shares, Version, equal_parts, is_whole_file, offers_ranges

T = TypeVar("T")

STALL_SECONDS = 20
# A laptop that wakes needs some seconds to find its network.
RETRY_SECONDS = 20
# A connection that brings less is no sign that the trouble is over.
_PROGRESS_BYTES = 64 * 1024


class Stalled(FileError):
    is_transient = True


class Refused(FileError):
    """An answer that is not the file."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.is_transient = status in RETRYABLE_STATUSES


async def with_stall_timeout(step: Awaitable[T]) -> T:
    """Only the server's silence counts, not our own waiting for the disk."""
    with trio.move_on_after(STALL_SECONDS):
        return await step
    raise Stalled(f"The server sent nothing for {STALL_SECONDS} s.")


def is_cut(error: BridgeError) -> bool:
    return isinstance(error, NetworkError | Stalled) and not isinstance(error, AddressRefused)


class ConnectionRetries:
    """For one connection's tries. It is renewed whenever one of them makes progress."""

    def __init__(self) -> None:
        self._backoff = Backoff(first=0.25, cap=4)
        self._position = -math.inf
        self._give_up_at = math.inf

    async def wait_or_raise(self, error: BridgeError, position: int) -> None:
        if not error.is_transient or isinstance(error, AddressRefused):
            raise error
        if position >= self._position + _PROGRESS_BYTES:
            self._position = position
            self._give_up_at = trio.current_time() + RETRY_SECONDS
            self._backoff.reset()
        elif trio.current_time() >= self._give_up_at:
            raise error
        else:
            await trio.sleep(self._backoff.next())


@attrs.define
class ResponseCursor:
    _response: HttpResponse
    extent: Extent
    # Read from the response, and not taken yet.
    _held: bytes = b""
    # Of the next byte that `read` gives.
    offset: int = attrs.field(init=False)
    _is_closed: bool = attrs.field(init=False, default=False)

    def __attrs_post_init__(self) -> None:
        self.offset = self.extent.start

    def will_bring(self, position: int) -> bool:
        end = sys.maxsize if self.extent.end is None else self.extent.end
        return not self._is_closed and self.offset <= position < end

    async def fill(self) -> bool:
        """Wait until there is something to take. False at the end of a file whose size was not stated."""
        self._held = self._held or await with_stall_timeout(self._response.read())
        if not self._held and (self.extent.end is not None or self._response.may_be_truncated):
            raise self._response.cut_short()
        return bool(self._held)

    def take(self, start: int, end: int) -> bytes:
        """What has been read of that part of the file. Whatever comes before it is dropped."""
        if self.extent.end is not None:
            end = min(end, self.extent.end)
        used, self._held = self._held[: end - self.offset], self._held[end - self.offset :]
        wanted = used[start - self.offset :]
        self.offset += len(used)
        return wanted

    def close(self) -> None:
        self._is_closed = True
        if self.extent.end in (None, self.offset):
            self._response.close()
        else:
            self._response.abandon()


# A helper is not worth its handshakes for less than this, or for a file that is nearly here.
MIN_SHARE_BYTES = 8 * 2**20
_MIN_SECONDS_LEFT = 1
# One connection that is this fast is held back by the link or the disk, not by its server or the distance.
_FAST_BYTES_PER_SECOND = 100e6
_MEASURING_SECONDS = 0.05


class DownloadSource(Protocol):
    """Both methods raise `Refused` for any answer but 200 and 206."""

    async def open(self, slot: Slot, headers: Headers) -> HttpResponse:
        """From the link as it was given."""

    async def ask_again(self, url: Url, headers: Headers) -> HttpResponse:
        """From where the link led."""

    @property
    def was_redirected(self) -> bool: ...


class CannotResume(FileError):
    """It was cut, and no other response can be joined to what came. The text is that of the cut."""


class Transfer:
    def __init__(
        self, source: DownloadSource, slot: Slot, response: HttpResponse, first_piece: bytes, sink: DownloadSink
    ) -> None:
        self._source = source
        self._slot = slot
        self._sink = sink
        self._url = response.url
        self._version = Version.of(response)
        size = None if response.content_encoding else response.length
        self._may_split = self._version is not None and size is not None and offers_ranges(response)
        self._first_body = ResponseCursor(response, Extent(0, size, size), first_piece)
        self._first_share = Share(0, UNKNOWN_END if size is None else size)
        self._shares = Shares(self._first_share)
        self._helper_has_stopped = trio.Event()
        # A share is finished once its last piece is read, but its helper may still be waiting to hand that over.
        self._helpers_at_work = 0

    async def run(self) -> None:
        async with open_nursery(cancel_at_exit=True) as nursery:
            if self._may_split:
                self._sink.check_stated_size(self._first_share.end)  # A helper's failure would go unheard.
                nursery.start_soon(self._add_helpers, nursery)
            await self._lead()

    async def _lead(self) -> None:
        with _Connection(self._first_body) as lead:
            share: Share | None = self._first_share
            while share is not None:
                await self._fetch_share(share, lead, self._resume_lead)
                share = await self._next_for_lead(share.end)

    async def _next_for_lead(self, offset: int) -> Share | None:
        """A share that was given up: at once if it comes next, and otherwise when no helper is left to take it."""
        while (unfinished := self._shares.unfinished) or self._helpers_at_work:
            first = unfinished[0] if unfinished else None
            if first and not first.is_taken and (first.position == offset or not self._helpers_at_work):
                first.is_taken = True
                return first
            self._helper_has_stopped = trio.Event()
            await self._helper_has_stopped.wait()
        return None

    async def _resume_lead(self, share: Share) -> ResponseCursor | None:
        """To the end of the file, so that it can stand in for the helpers again."""
        if self._version is None:
            return None
        headers = self._version.headers_for(share.position, None)
        body = await self._joined(self._source.ask_again(self._url, headers), share.position)
        if body is None and self._source.was_redirected:  # A signed address may have expired meanwhile.
            body = await self._joined(self._source.open(self._slot, headers), share.position)
        return body

    async def _add_helpers(self, nursery: trio.Nursery) -> None:
        share = self._first_share
        while (count := min(MAX_CONNECTIONS, share.remaining // MIN_SHARE_BYTES)) > 1:
            before = share.position
            await trio.sleep(_MEASURING_SECONDS)
            rate = (share.position - before) / _MEASURING_SECONDS
            if rate < _FAST_BYTES_PER_SECOND and share.remaining > rate * _MIN_SECONDS_LEFT:
                break
        slots = [slot for _ in range(count - 1) if (slot := self._slot.another_if_free())]
        for slot, wanted in zip(slots, equal_parts(share, len(slots) + 1), strict=True):
            nursery.start_soon(self._help, slot, wanted)

    async def _help(self, slot: Slot, wanted: range | None) -> None:
        """Its failure costs only speed."""
        with contextlib.closing(slot), _Connection(None, slot) as helper, contextlib.suppress(BridgeError):
            while wanted and not slot.is_wanted:
                helper.replace(await self._ask_for(wanted))
                if helper.body is None or slot.is_wanted:
                    return
                share = self._shares.split_at(wanted.start)
                while share is not None and not slot.is_wanted:
                    await self._help_with(share, helper)
                    share = self._shares.first_abandoned
                helper.replace(None)
                wanted = self._shares.half_of_largest(at_least=MIN_SHARE_BYTES // 2)

    async def _help_with(self, share: Share, helper: "_Connection") -> None:
        share.is_taken = True
        self._helpers_at_work += 1
        try:
            await self._fetch_share(share, helper, lambda share: self._ask_for(range(share.position, share.end)))
        finally:
            share.is_taken = False
            self._helpers_at_work -= 1
            self._helper_has_stopped.set()

    async def _ask_for(self, wanted: range) -> ResponseCursor | None:
        assert self._version is not None
        headers = self._version.headers_for(wanted.start, wanted.stop)
        try:
            body = await self._joined(self._source.ask_again(self._url, headers), wanted.start)
        except Refused:  # A busy server wants fewer connections, not more tries.
            return None
        if body is not None and body.offset != wanted.start:  # The server ignores ranges.
            body.close()
            return None
        return body

    async def _joined(self, request: Awaitable[HttpResponse], position: int) -> ResponseCursor | None:
        """The response's body, if it is of our version and will bring that position."""
        assert self._version is not None
        try:
            response = await request
        except Refused as error:
            if error.is_transient:
                raise
            return None
        extent = self._version.extent_of(response)
        if extent is not None and (body := ResponseCursor(response, extent)).will_bring(position):
            return body
        response.abandon()
        return None

    async def _fetch_share(
        self, share: Share, connection: "_Connection", reopen: Callable[[Share], Awaitable[ResponseCursor | None]]
    ) -> None:
        patience = ConnectionRetries()
        reason = "The server stopped sending it."
        while share.remaining and not connection.should_yield:
            try:
                if connection.body is None or not connection.body.will_bring(share.position):
                    connection.replace(None)
                    connection.replace(await reopen(share))
                if connection.body is None:
                    raise CannotResume(reason)
                await self._copy_piece(connection.body, share)
            except BridgeError as error:
                connection.replace(None)
                reason = str(error) if is_cut(error) else reason
                await patience.wait_or_raise(error, share.position)

    async def _copy_piece(self, body: ResponseCursor, share: Share) -> None:
        if share.end == UNKNOWN_END and body.extent.file_size is not None:
            share.end = body.extent.file_size
        if not await body.fill():
            share.end = share.position
            return
        # Only now: a helper may have taken the end of the share while we waited.
        data = body.take(share.position, share.end)
        if data:
            piece = Piece(share.position, len(data), (data,))
            share.position = piece.end
            await self._sink.put(piece)


class _Connection(contextlib.AbstractContextManager["_Connection"]):
    """The lead's or a helper's. It has one response open at most."""

    def __init__(self, body: ResponseCursor | None, borrowed_slot: Slot | None = None) -> None:
        self.body = body
        self._borrowed_slot = borrowed_slot

    def __exit__(self, *_: object) -> None:
        self.replace(None)

    def replace(self, body: ResponseCursor | None) -> None:
        if self.body is not None:
            self.body.close()
        self.body = body

    @property
    def should_yield(self) -> bool:
        return self._borrowed_slot is not None and self._borrowed_slot.is_wanted


TOTAL_SECONDS = 1800

# Judges a first response. It returns what it has learned, and any bytes that it has read for that.
Inspect = Callable[[HttpResponse], Awaitable[tuple[T, bytes]]]


async def download(source: DownloadSource, slots: HostSlots, sink: DownloadSink, inspect: Inspect[T]) -> T:
    with trio.move_on_after(TOTAL_SECONDS), contextlib.closing(Slot(slots)) as slot:

        async def transfer(response: HttpResponse) -> T:
            with response:
                if not is_whole_file(response):
                    raise FileError(f"{response.url.host} sent only a part of it.")
                learned, first_piece = await _inspected(response, inspect)
                await Transfer(source, slot, response, first_piece, sink).run()
                return learned

        try:
            return await transfer(await source.open(slot, []))
        except CannotResume as cut:
            response = await _open_again(source, slot, cut)
        with response:
            await sink.start_over()
            return await transfer(response)
    raise FileError(f"It did not finish in {TOTAL_SECONDS // 60} minutes.")


async def _inspected(response: HttpResponse, inspect: Inspect[T]) -> tuple[T, bytes]:
    try:
        return await inspect(response)
    except BridgeError as error:
        if is_cut(error):
            raise CannotResume(str(error)) from None
        raise


async def _open_again(source: DownloadSource, slot: Slot, cut: CannotResume) -> HttpResponse:
    patience = ConnectionRetries()
    while True:
        try:
            return await source.open(slot, [])
        except BridgeError as error:
            if isinstance(error, Refused) and not error.is_transient:
                raise FileError(f"{cut} When asked again, {error}") from None
            await patience.wait_or_raise(error, 0)
