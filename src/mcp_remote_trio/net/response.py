"""An HTTP response whose body is read piece by piece, decompressed."""

from collections.abc import Callable, Iterator
from typing import Self

import h11
import trio

from ..errors import BridgeError, NetworkError
from .connection import READ_BYTES, Connection, Meter
from .decompression import DecompressionError, Decompressor, decompressors_for
from .headers import by_name, media_type_of
from .urls import Url


class Response:
    """Use it in a `with` block, which frees the connection."""

    def __init__(
        self, url: Url, head: h11.Response, connection: Connection, release: Callable[[], None], meter: Meter | None
    ) -> None:
        self.url = url
        self.status = head.status_code
        self.header_list = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        self.headers = by_name(self.header_list)
        self.media_type = media_type_of(self.headers.get("content-type", ""))
        # A reader may take a coding out of this, to have it left in the body.
        self.content_encoding = self.headers.get("content-encoding", "")
        self._connection = connection
        self._release: Callable[[], None] | None = release
        self._meter = meter
        self._received = 0
        self._decompressors: list[Decompressor] | None = None
        self._decompressed: Iterator[bytes] = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is not None:
            # Closing the connection is also how a stateless gateway is told of a cancellation.
            self.abandon()
        self.close()

    def abandon(self) -> None:
        """Close the connection, unless it has been freed already."""
        if self._release is not None:
            self._connection.close()
            self._release = None

    def cut_short(self) -> NetworkError:
        return self._connection.cut_short()

    def close(self) -> None:
        if self._release is not None:
            self._release()
            self._release = None

    @property
    def length(self) -> int | None:
        """The size of the body as it was sent, if that is stated."""
        if "content-length" not in self.headers or "transfer-encoding" in self.headers:
            return None
        return int(self.headers["content-length"])

    @property
    def ends_with_connection(self) -> bool:
        return "content-length" not in self.headers and "transfer-encoding" not in self.headers

    @property
    def may_be_truncated(self) -> bool:
        """Once it has been read. Only TLS can vouch for a body that ends with its connection (RFC 9112, section 9.8).

        It matters for a file. JSON, events and compressed data show by themselves whether they are whole.
        """
        was_compressed = any(decompressor.has_begun for decompressor in self._decompressors or ())
        return self._connection.has_ended_without_alert and not was_compressed

    async def read(self) -> bytes:
        """The next piece, of bounded size, or b"" at the end."""
        if not self.content_encoding:
            return await self._read_raw()
        try:
            return await self._read_decompressed()
        except DecompressionError as error:
            raise BridgeError(f"The reply from {self.url.authority} {error}.") from None

    async def read_up_to(self, limit: int) -> bytes:
        """The start of the body: all of it, if it is no longer than `limit`."""
        body = b""
        while len(body) < limit and (piece := await self.read()):
            body += piece
        return body[:limit]

    async def _read_raw(self) -> bytes:
        piece = await self._connection.read_body()
        if self._meter:
            self._received += len(piece)
            self._meter("receiving", self._received, self.length)
        return piece

    async def _read_decompressed(self) -> bytes:
        if self._decompressors is None:
            self._decompressors = decompressors_for(self.content_encoding, READ_BYTES)
        # One read from the network may expand to thousands of pieces.
        await trio.lowlevel.checkpoint()
        while not (piece := next(self._decompressed, b"")):
            raw = await self._read_raw()
            if not raw:
                if all(decompressor.is_complete for decompressor in self._decompressors):
                    return b""
                raise self.cut_short()
            self._decompressed = iter([raw])
            for decompressor in self._decompressors:
                self._decompressed = decompressor.feed(self._decompressed)
        return piece
