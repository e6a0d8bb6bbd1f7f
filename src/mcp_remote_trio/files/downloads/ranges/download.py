"""Opens a link and fetches its file, from the start once more if it is cut and cannot be resumed."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from ....errors import BridgeError, FileError
from ....net.response import Response
from ....net.slots import HostSlots, Slot
from ..pipeline import DownloadSink
from .patience import Patience, Refused, is_cut
from .transfer import CannotResume, Source, Transfer
from .versions import is_whole_file

T = TypeVar("T")

TOTAL_SECONDS = 1800

# Judges a first response. It returns what it has learned, and any bytes that it has read for that.
Inspect = Callable[[Response], Awaitable[tuple[T, bytes]]]


async def download(source: Source, slots: HostSlots, sink: DownloadSink, inspect: Inspect[T]) -> T:
    with trio.move_on_after(TOTAL_SECONDS), contextlib.closing(Slot(slots)) as slot:

        async def transfer(response: Response) -> T:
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


async def _inspected(response: Response, inspect: Inspect[T]) -> tuple[T, bytes]:
    try:
        return await inspect(response)
    except BridgeError as error:
        if is_cut(error):
            raise CannotResume(str(error)) from None
        raise


async def _open_again(source: Source, slot: Slot, cut: CannotResume) -> Response:
    patience = Patience()
    while True:
        try:
            return await source.open(slot, [])
        except BridgeError as error:
            if isinstance(error, Refused) and not error.is_transient:
                raise FileError(f"{cut} When asked again, {error}") from None
            await patience.wait_or_raise(error, 0)
