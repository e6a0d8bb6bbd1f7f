"""Downloads one file over HTTP: it retries, resumes after a cut, and splits a slow download over connections.

`download` is the entry point. It opens the link, and a `Transfer` fetches one version of the file. If the download is
cut (its connection breaks or stalls) and cannot be resumed, `download` restarts it from the beginning, once. Bytes
from two versions of a file are never mixed: see `ranges`.

The first response is the "lead". It was requested with no range, and stays open until the file is whole, so whatever
one connection could fetch is still fetched if all the others fail. The other connections are "helpers". A helper asks
for a range, and takes that range over only once the server has begun to send it.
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

# The timeout for a whole download.
TOTAL_SECONDS = 1800
# A server that is silent for this long counts as a cut.
STALL_SECONDS = 20
# How long to keep retrying without progress. A laptop that wakes needs some seconds to find its network.
RETRY_SECONDS = 20
# A retry counts as progress only if it brings this much. Less is no sign that the trouble is over.
_PROGRESS_BYTES = 64 * 1024

# A helper is not worth its handshakes for fewer bytes than this, or for a file that is about to finish.
MIN_SHARE_BYTES = 8 * 2**20
_MIN_SECONDS_LEFT = 1
# One connection that is this fast is held back by the link or the disk, not by its server or the distance.
_FAST_BYTES_PER_SECOND = 100e6
_MEASURING_SECONDS = 0.05

# Validates a first response. It returns what it has learned, and any bytes of the body that it had to read.
Inspect = Callable[[HttpResponse], Awaitable[tuple[T, bytes]]]


class Stalled(FileError):
    """The server sent nothing for `STALL_SECONDS`."""

    is_transient = True


class Refused(FileError):
    """The server answered with an HTTP status that does not bring the file. The status decides whether to retry."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.is_transient = status in RETRYABLE_STATUSES


async def with_stall_timeout(step: Awaitable[T]) -> T:
    """Await one network step, and raise `Stalled` if it takes over `STALL_SECONDS`.

    The timeout is on single steps so that only the server's silence counts, and not our own waiting for the disk.
    """
    with trio.move_on_after(STALL_SECONDS):
        return await step
    raise Stalled(f"The server sent nothing for {STALL_SECONDS} s.")


def is_cut(error: BridgeError) -> bool:
    """Return True if the error means that the connection failed or stalled, and not that something was refused."""
    return isinstance(error, NetworkError | Stalled) and not isinstance(error, AddressRefused)


class ConnectionRetries:
    """The retry policy of one connection: back off, and give up after `RETRY_SECONDS` without progress."""

    def __init__(self) -> None:
        self._backoff = Backoff(first=0.25, cap=4)
        self._position = -math.inf
        self._give_up_at = math.inf

    async def wait_or_raise(self, error: BridgeError, position: int) -> None:
        """Return when it is time to retry, or raise `error` if it is permanent or the time is up.

        `position` is the offset that the download has reached. The first failure, and any failure after progress, is
        retried at once and restarts the clock.
        """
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
    """The body of one response, and the offset in the file that reading it has reached."""

    _response: HttpResponse
    extent: Extent
    # Bytes that `fill` has read from the response, and that `take` has not consumed yet.
    _held: bytes = b""
    # The offset in the file of the next byte that `take` consumes.
    offset: int = attrs.field(init=False)
    _is_closed: bool = attrs.field(init=False, default=False)

    def __attrs_post_init__(self) -> None:
        self.offset = self.extent.start

    def will_bring(self, position: int) -> bool:
        """Return True if reading on will reach the byte at `position`."""
        end = sys.maxsize if self.extent.end is None else self.extent.end
        return not self._is_closed and self.offset <= position < end

    async def fill(self) -> bool:
        """Wait until there are bytes to take. Return False at the end of a file whose size was not stated.

        Raise if the body ends early, or may have been truncated.
        """
        self._held = self._held or await with_stall_timeout(self._response.read())
        if not self._held and (self.extent.end is not None or self._response.may_be_truncated):
            raise self._response.cut_short()
        return bool(self._held)

    def take(self, start: int, end: int) -> bytes:
        """Consume the buffered bytes before the offset `end`. Return those from `start` on, and drop the others."""
        if self.extent.end is not None:
            end = min(end, self.extent.end)
        used, self._held = self._held[: end - self.offset], self._held[end - self.offset :]
        wanted = used[start - self.offset :]
        self.offset += len(used)
        return wanted

    def close(self) -> None:
        """Close the response. If a stated part of its body is unread, drop the connection too."""
        self._is_closed = True
        if self.extent.end in (None, self.offset):
            self._response.close()
        else:
            self._response.abandon()


class DownloadSource(Protocol):
    """Sends the requests of one download. Both methods raise `Refused` for any status but 200 and 206."""

    async def open(self, slot: Slot, headers: Headers) -> HttpResponse:
        """Request the link as it was given, following any redirects. `slot` is taken for each host on the way."""

    async def ask_again(self, url: Url, headers: Headers) -> HttpResponse:
        """Request `url`, which is where the link led before."""

    @property
    def was_redirected(self) -> bool: ...


class CannotResume(FileError):
    """The download was cut, and no other response can continue it. The message describes the cut."""


class Transfer:
    """Fetches one version of a file into a sink, starting from its first response."""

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
        # This is counted apart from the shares: a share is finished once its last piece is read, but its helper may
        # still be waiting to hand that piece to the sink.
        self._helpers_at_work = 0

    async def run(self) -> None:
        """Fetch the whole file. Raise `CannotResume` if it is cut and would have to be restarted."""
        async with open_nursery(cancel_at_exit=True) as nursery:
            if self._may_split:
                # Check the size here, since an error in a helper would be suppressed.
                self._sink.check_stated_size(self._first_share.end)
                nursery.start_soon(self._add_helpers, nursery)
            await self._lead()

    async def _lead(self) -> None:
        """Fetch the first share on the lead's connection, and then any shares that helpers abandon."""
        with _Connection(self._first_body) as lead:
            share: Share | None = self._first_share
            while share is not None:
                await self._fetch_share(share, lead, self._resume_lead)
                share = await self._next_for_lead(share.end)

    async def _next_for_lead(self, offset: int) -> Share | None:
        """Wait for an abandoned share for the lead to fetch. Return None once the file is complete.

        The lead takes a share at once if it starts at `offset`, where the lead stopped. It takes any other only when
        no helper is left to take it.
        """
        while (unfinished := self._shares.unfinished) or self._helpers_at_work:
            first = unfinished[0] if unfinished else None
            if first and not first.is_taken and (first.position == offset or not self._helpers_at_work):
                first.is_taken = True
                return first
            self._helper_has_stopped = trio.Event()
            await self._helper_has_stopped.wait()
        return None

    async def _resume_lead(self, share: Share) -> ResponseCursor | None:
        """Reopen the lead at the share's position, or return None if the download cannot be resumed.

        The range runs to the end of the file, so that the lead can still stand in for the helpers.
        """
        if self._version is None:
            return None
        headers = self._version.headers_for(share.position, None)
        body = await self._matching_body(self._source.ask_again(self._url, headers), share.position)
        if body is None and self._source.was_redirected:  # A signed address may have expired meanwhile.
            body = await self._matching_body(self._source.open(self._slot, headers), share.position)
        return body

    async def _add_helpers(self, nursery: trio.Nursery) -> None:
        """Measure the lead's speed, and start helpers on the free slots once it is slow and has much left to fetch."""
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
        """Run one helper: fetch `wanted`, then any abandoned shares, then half of the largest share, and so on.

        The helper stops when another download needs its slot. Its errors are suppressed, since they cost only speed.
        """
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
        """Fetch a share on a helper's connection. Whatever is left of it is abandoned, for another to take."""
        share.is_taken = True
        self._helpers_at_work += 1
        try:
            await self._fetch_share(share, helper, lambda share: self._ask_for(range(share.position, share.end)))
        finally:
            share.is_taken = False
            self._helpers_at_work -= 1
            self._helper_has_stopped.set()

    async def _ask_for(self, wanted: range) -> ResponseCursor | None:
        """Request a range for a helper. Return None if the server refuses it, or does not send that range."""
        assert self._version is not None
        headers = self._version.headers_for(wanted.start, wanted.stop)
        try:
            body = await self._matching_body(self._source.ask_again(self._url, headers), wanted.start)
        except Refused:  # A busy server wants fewer connections, not more tries.
            return None
        if body is not None and body.offset != wanted.start:  # The server ignores ranges.
            body.close()
            return None
        return body

    async def _matching_body(self, request: Awaitable[HttpResponse], position: int) -> ResponseCursor | None:
        """Await the request, and return its body if that is of our version and will reach `position`.

        Return None otherwise, and for a permanent refusal.
        """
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
        """Copy a share into the sink, calling `reopen` for a new response after each transient failure.

        A helper returns early if another download needs its slot.
        """
        retries = ConnectionRetries()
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
                await retries.wait_or_raise(error, share.position)

    async def _copy_piece(self, body: ResponseCursor, share: Share) -> None:
        if share.end == UNKNOWN_END and body.extent.file_size is not None:
            share.end = body.extent.file_size
        if not await body.fill():
            share.end = share.position
            return
        # Read `share.end` only after the wait, since a helper may have taken the end of the share meanwhile.
        data = body.take(share.position, share.end)
        if data:
            piece = Piece(share.position, len(data), (data,))
            share.position = piece.end
            await self._sink.put(piece)


class _Connection(contextlib.AbstractContextManager["_Connection"]):
    """The open response of the lead or of one helper. There is at most one, and it is closed on exit."""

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
        """True if this is a helper's connection, and another download is waiting for its slot."""
        return self._borrowed_slot is not None and self._borrowed_slot.is_wanted


async def download(source: DownloadSource, slots: HostSlots, sink: DownloadSink, inspect: Inspect[T]) -> T:
    """Download a file into `sink`, and return what `inspect` learned from the response that began it.

    If the download is cut and cannot be resumed, restart it from the beginning, once.
    """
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
    """Run `inspect`, turning a cut into `CannotResume` so that the download restarts."""
    try:
        return await inspect(response)
    except BridgeError as error:
        if is_cut(error):
            raise CannotResume(str(error)) from None
        raise


async def _open_again(source: DownloadSource, slot: Slot, cut: CannotResume) -> HttpResponse:
    """Open the link again after a cut, retrying transient failures."""
    retries = ConnectionRetries()
    while True:
        try:
            return await source.open(slot, [])
        except BridgeError as error:
            if isinstance(error, Refused) and not error.is_transient:
                raise FileError(f"{cut} When asked again, {error}") from None
            await retries.wait_or_raise(error, 0)
