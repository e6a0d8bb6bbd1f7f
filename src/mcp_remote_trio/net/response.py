"""An HTTP response whose body is read piece by piece, decompressed.

Undoes a response's `Content-Encoding`, in pieces of bounded size. No I/O.

Invariant: every compressed byte is in exactly one place, either `_pending` or the inflater.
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
    """The text completes "The reply ..."."""


class Decompressor:
    """One coding: gzip of any number of members (RFC 1952, section 2.2), or deflate."""

    def __init__(self, coding: str, max_piece: int) -> None:
        self._is_gzip = coding != "deflate"
        self._max_piece = max_piece
        self._pending = b""
        # None before the first member, and between two.
        self._inflater: zlib._Decompress | None = None
        self._members = 0

    def feed(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Decompresses only as the result is iterated, so a small input cannot fill memory."""
        for piece in pieces:
            self._pending += piece
            yield from self._inflate_pending()

    @property
    def is_complete(self) -> bool:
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
        """None until enough has arrived to tell the format."""
        if self._members:
            # As in gzip(1), zeros may pad the end of a member.
            self._pending = self._pending.lstrip(b"\0")
        if len(self._pending) < len(_GZIP_MAGIC):
            return None
        self._inflater = zlib.decompressobj(self._format_of(self._pending))
        self._members += 1
        return self._inflater

    def _format_of(self, start: bytes) -> int:
        if self._is_gzip or start.startswith(_GZIP_MAGIC):
            return _GZIP_FORMAT
        # RFC 9110, section 8.4.1.2: some servers send "deflate" without its zlib wrapper.
        has_wrapper = start[0] & 0x0F == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
        return _ZLIB_FORMAT if has_wrapper else _RAW_FORMAT


def decompressors_for(content_encoding: str, max_piece: int) -> list[Decompressor]:
    """In the order in which they apply.

    A word that is no coding is ignored, as browsers do. Objects in S3 often carry "UTF-8" here.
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
