"""Collects one incoming message from the pieces that it arrives in, and parses it.

A small message is parsed in one go. From `SCAN_BYTES` on, its runs of base64 go to a spool as they arrive.

If a message cannot be parsed, its `Envelope` is guessed from its first and last bytes. The envelope decides who is
told of the failure: a broken notification must not cost a call its result.
"""

import json
import re
from typing import Self

import attrs
import trio

from ..common.open_files import NO_OWNER, OpenFiles
from ..common.text import human_size, regex
from ..errors import MessageError
from ..protocol.messages import Json
from .codec import decode
from .spool import RunScanner, Segment, Skim, Spool

# How much of each end of a message is kept for `guess_envelope`.
END_BYTES = 256
# A smaller message is parsed whole. A larger one is scanned in batches of at least this size.
SCAN_BYTES = 256 * 1024
# Scanning a batch is quicker than a trip to a thread, so only the disk work goes there, and seldom.
_STORE_BYTES = 1536 * 1024

_SCALAR = rb'(?:-?[0-9]{1,18}|"[ !#-\[\]-~]*"|null)'
_MEMBER = rb'\s*"(\w+)"\s*:\s*(%s)\s*' % _SCALAR
# The scalar members at the start of a message, and the key of the member that follows them.
_OPENING = regex(rb'(?:\xef\xbb\xbf)?\s*\{(?P<members>(?:%s,)*)\s*(?:"(?P<next_key>\w+)"\s*:)?' % _MEMBER)
# The scalar members at the end of a message.
_CLOSING = regex(rb"(?:,%s)+\}\s*\Z" % _MEMBER)


@attrs.frozen
class Envelope:
    """The id and kind of a JSON-RPC message, as far as they can be told without parsing it."""

    id: str | int | None = None
    # True for a request or a notification. Any other message may be a response.
    has_method: bool = False
    # False for what cannot be anyone's reply, such as a bare "ping".
    looks_like_json: bool = True


def guess_envelope(head: bytes, tail: bytes) -> Envelope:
    """Guess a message's envelope from the scalar members at its start and at its end.

    For example, a `head` of `{"jsonrpc":"2.0","id":7,"result":{` gives the id 7 and no method.
    """
    members: dict[bytes, bytes] = {}
    opening = _OPENING.match(head)
    closing = _CLOSING.search(tail)
    if closing:
        members.update(re.findall(_MEMBER, closing[0]))
    if opening:
        members.update(re.findall(_MEMBER, opening["members"]))
    next_key = opening["next_key"] if opening else None
    try:
        message_id = json.loads(members.get(b"id", b"null"))
    except ValueError:
        message_id = None
    has_method = b"method" in members or next_key in (b"method", b"params")
    return Envelope(message_id, has_method, looks_like_json=b"{" in head)


class _LargeMessage:
    """A message that has reached `SCAN_BYTES`. It is scanned on the event loop, and spooled in a thread."""

    def __init__(self, files: OpenFiles) -> None:
        self._scanner = RunScanner()
        self._spool = Spool(files)
        self._unstored: list[Segment] = []

    async def add(self, batch: list[bytes]) -> None:
        self._unstored += self._scanner.feed(batch)
        batch.clear()
        if sum(len(segment.data) for segment in self._unstored) >= _STORE_BYTES:
            await trio.to_thread.run_sync(self._spool.store, self._unstored)
            self._unstored.clear()

    async def parse(self, last_batch: list[bytes], skim: Skim | None) -> Json:
        self._unstored += self._scanner.feed(last_batch, final=True)
        return await trio.to_thread.run_sync(self._spool.finish, self._unstored, skim)


class MessageBuffer:
    """Collects one message at a time: `add` each piece, `parse` the message, then `clear` for the next.

    Use it in a `with` block, which releases the spool. To keep a parsed value for longer, share `files`.

    Once a message has failed, as by exceeding `limit` bytes, the rest of it is dropped and `parse` raises.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.files = NO_OWNER
        self.clear()

    def clear(self) -> None:
        """Release this message and its spool, ready for the next message."""
        self.files.close()
        self.files = NO_OWNER
        # Completes the sentence "The message ...".
        self.failure: str | None = None
        self._size = 0
        self._scanned = 0
        self._batch: list[bytes] = []
        self._large: _LargeMessage | None = None
        self._head = b""
        self._tail = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.files.close()

    @property
    def is_blank(self) -> bool:
        if self._scanned or self.failure:
            return False
        return all(piece.isspace() for piece in self._batch if piece)

    @property
    def is_large(self) -> bool:
        return self._large is not None

    @property
    def envelope(self) -> Envelope:
        return guess_envelope(self._head, self._tail)

    @property
    def text(self) -> str:
        """The message as plain text. This is only for a short one that is not JSON, such as an SSE endpoint."""
        return b"".join(self._batch).decode(errors="replace")

    async def add(self, piece: bytes) -> None:
        """Append a piece. A failure is recorded in `failure` and not raised, so the caller can read to the end."""
        if self._size < END_BYTES:
            self._head += piece[:END_BYTES]
        self._tail = self._tail[-END_BYTES:] + piece[-END_BYTES:]
        self._size += len(piece)
        if self.failure is not None:
            return
        self._batch.append(piece)
        try:
            check_size(self._size, self._limit)
            if self._size - self._scanned >= SCAN_BYTES:
                await self._scan_batch()
        except MessageError as error:
            self.failure = str(error)
            self._large = None
            self._batch = []
            self.files.close()

    async def parse(self, skim: Skim | None = None) -> Json:
        """Return the parsed message, or raise `MessageError`.

        `skim` is tried first on a large message that holds no run of base64.
        """
        if self.failure is not None:
            raise MessageError(self.failure)
        large, self._large = self._large, None
        if large is None:
            return decode(b"".join(self._batch))
        return await large.parse(self._batch, skim)

    async def _scan_batch(self) -> None:
        if self._large is None:
            self.files = OpenFiles()
            self._large = _LargeMessage(self.files)
        self._scanned = self._size
        await self._large.add(self._batch)


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise MessageError(f"is over the limit of {human_size(limit)} (see ARCADE_MAX_FILE_BYTES)")
