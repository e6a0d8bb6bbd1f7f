"""An HTTP response whose body is read piece by piece, with its `Content-Encoding` undone.

Every piece has a bounded size, however well the body compresses, so a decompression bomb cannot fill memory.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import h11
import trio

from ..errors import BridgeError, NetworkError
from .connection import READ_BYTES, Connection, Meter
from .headers import by_name, media_type_of
from .urls import Url

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_ZLIB_FORMAT = zlib.MAX_WBITS
_RAW_FORMAT = -zlib.MAX_WBITS
_SUPPORTED = ("gzip", "x-gzip", "deflate")
# Real codings that we never ask for. Taking one for plain bytes would save a corrupt file.
_UNSUPPORTED = ("br", "zstd", "compress", "x-compress", "dcb", "dcz")
_MAX_CODINGS = 3


class DecompressionError(Exception):
    """A body cannot be decompressed. The text completes the sentence "The reply ..."."""


class Decompressor:
    """Undoes one coding: gzip of any number of members (RFC 1952, section 2.2), or deflate. No I/O.

    Invariant: every compressed byte is in exactly one place, either `_pending` or the inflater.
    """

    def __init__(self, coding: str, max_piece: int) -> None:
        self._is_gzip = coding != "deflate"
        self._max_piece = max_piece
        self._pending = b""
        # None before the first gzip member, and between two members.
        self._inflater: zlib._Decompress | None = None
        self._members = 0

    def feed(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the decompressed data. Work is done only as the result is iterated, so memory stays bounded."""
        for piece in pieces:
            self._pending += piece
            yield from self._inflate_pending()

    @property
    def is_complete(self) -> bool:
        """True if the input so far ends between members, and so could be the whole body."""
        return self._inflater is None and not self._pending

    @property
    def has_begun(self) -> bool:
        return self._members > 0

    def _inflate_pending(self) -> Iterator[bytes]:
        while True:
            inflater = self._inflater or self._start_member()
            if inflater is None:
                return
            try:
                output = inflater.decompress(self._pending, self._max_piece)
            except zlib.error:
                raise DecompressionError("could not be decompressed") from None
            if inflater.eof:
                self._pending = inflater.unused_data
                self._inflater = None
            else:
                self._pending = inflater.unconsumed_tail
            if output:
                yield output
            elif not inflater.eof:
                return

    def _start_member(self) -> "zlib._Decompress | None":
        """Create the inflater for the next member. Return None until enough has arrived to tell its format."""
        if self._members:
            # As in gzip(1), zeros may pad the end of a member.
            self._pending = self._pending.lstrip(b"\0")
        if len(self._pending) < len(_GZIP_MAGIC):
            return None
        self._inflater = zlib.decompressobj(self._format_of(self._pending))
        self._members += 1
        return self._inflater

    def _format_of(self, start: bytes) -> int:
        """Return zlib's `wbits` argument for data that starts with these bytes."""
        if self._is_gzip or start.startswith(_GZIP_MAGIC):
            return _GZIP_FORMAT
        # RFC 9110, section 8.4.1.2: some servers send "deflate" without its zlib wrapper.
        has_wrapper = start[0] & 0x0F == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
        return _ZLIB_FORMAT if has_wrapper else _RAW_FORMAT


def decompressors_for(content_encoding: str, max_piece: int) -> list[Decompressor]:
    """Return the decompressors for a `Content-Encoding` header, in the order in which to apply them.

    A word that names no coding is ignored, as browsers do. Objects in S3 often carry "UTF-8" here.
    """
    words = [word.strip() for word in content_encoding.lower().split(",")]
    for word in words:
        if word in _UNSUPPORTED:
            raise DecompressionError(f"is compressed with {word}, which was not asked for")
    codings = [word for word in reversed(words) if word in _SUPPORTED]
    if len(codings) > _MAX_CODINGS:
        raise DecompressionError(f"is compressed more than {_MAX_CODINGS} times over")
    return [Decompressor(coding, max_piece) for coding in codings]


class HttpResponse:
    """A response whose head has arrived, and whose body is still to be read.

    Use it in a `with` block. That returns the connection to the pool, or closes it if the block raises or is
    cancelled.
    """

    def __init__(
        self, url: Url, head: h11.Response, connection: Connection, release: Callable[[], None], meter: Meter | None
    ) -> None:
        self.url = url
        self.status = head.status_code
        self.header_list = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        self.headers = by_name(self.header_list)
        self.media_type = media_type_of(self.headers.get("content-type", ""))
        # Before reading, a caller may remove a coding from this to get the body with that coding left on.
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
        """Close the connection without reusing it, unless it has been returned to the pool already."""
        if self._release is not None:
            self._connection.close()
            self._release = None

    def cut_short(self) -> NetworkError:
        """Return the error to raise if the body turns out to be truncated."""
        return self._connection.cut_short()

    def close(self) -> None:
        """Return the connection to the pool, which keeps it if it can be reused."""
        if self._release is not None:
            self._release()
            self._release = None

    @property
    def length(self) -> int | None:
        """The size of the body before decompression, or None if the headers do not state it."""
        if "content-length" not in self.headers or "transfer-encoding" in self.headers:
            return None
        return int(self.headers["content-length"])

    @property
    def ends_with_connection(self) -> bool:
        """True if only the closing of the connection marks the end of the body."""
        return "content-length" not in self.headers and "transfer-encoding" not in self.headers

    @property
    def may_be_truncated(self) -> bool:
        """True if the body, once read, ended with a TLS connection that was cut without `close_notify`.

        Only that alert can vouch for a body that ends with its connection (RFC 9112, section 9.8). This matters for
        a file. JSON, events and compressed data show by themselves whether they are whole.
        """
        was_compressed = any(decompressor.has_begun for decompressor in self._decompressors or ())
        return self._connection.has_ended_without_alert and not was_compressed

    async def read(self) -> bytes:
        """Return the next decompressed piece of the body, of bounded size. Return b"" at the end."""
        if not self.content_encoding:
            return await self._read_raw()
        try:
            return await self._read_decompressed()
        except DecompressionError as error:
            raise BridgeError(f"The reply from {self.url.authority} {error}.") from None

    async def read_up_to(self, limit: int) -> bytes:
        """Return the body, truncated to `limit` bytes."""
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
