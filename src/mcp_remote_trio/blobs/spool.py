"""Keeps a message's runs in a nameless temporary file, and the rest in memory. It blocks: use a thread.

Finds long runs of base64 in JSON source as it arrives. No I/O.

A run starts and ends between JSON escapes, so the source with its runs cut out is still JSON.
Plain standard base64 comes out decoded, in whole groups of four, which encode back to the same
text. Any other form (URL-safe, wrapped, escaped) comes out as the source that it was.

To search at C speed, the data is translated to a mask: "x" for each byte that a run may hold, and
a space for any other.
"""

import binascii
import enum
import json
import string
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import attrs
import pybase64

from ..common.open_files import OpenFiles
from ..common.system import explain
from ..errors import MessageError
from ..protocol.messages import Json
from .codec import decode
from .disk import DiskFile, Span
from .text import SpanPlaceholders

MIN_RUN = 16 * 1024
_LONGEST_ESCAPE = len(r"\u002b")
_STANDARD = (string.ascii_letters + string.digits + "+/").encode()


def _mask_table(members: bytes) -> bytes:
    return bytes(ord("x") if byte in members else ord(" ") for byte in range(256))


_STANDARD_MASK = _mask_table(_STANDARD)
_ANY_FORM_MASK = _mask_table(_STANDARD + b"-_=\\")


class Kind(enum.Enum):
    """What a segment is, and so also the scanner's state."""

    OTHER = enum.auto()
    DECODED = enum.auto()
    SOURCE = enum.auto()


class Segment(NamedTuple):
    kind: Kind
    data: bytes


class RunScanner:
    def __init__(self, min_run: int = MIN_RUN) -> None:
        self._long_run = b"x" * min_run
        self._state = Kind.OTHER
        self._data = b""
        self._position = 0
        self._masks: dict[bytes, bytes] = {}

    def feed(self, pieces: list[bytes], final: bool = False) -> Iterator[Segment]:
        """Bytes whose kind cannot be told yet are held back for the next call."""
        self._data = b"".join([self._data, *pieces] if self._data else pieces)
        while True:
            state = self._state
            if state is Kind.OTHER:
                segment = self._scan_other(final)
            elif state is Kind.DECODED:
                segment = self._scan_decoded(final)
            else:
                segment = self._scan_source(final)
            if segment.data:
                yield segment
            if self._state is state:  # It has gone as far as this data allows.
                break
        self._data = self._data[self._position :]
        self._position = 0
        self._masks.clear()

    def _mask(self, table: bytes) -> bytes:
        if table not in self._masks:
            self._masks[table] = self._data.translate(table)
        return self._masks[table]

    def _take_up_to(self, end: int) -> bytes:
        taken = self._data[self._position : end]
        self._position = end
        return taken

    def _scan_other(self, final: bool) -> Segment:
        searched = self._end_of_plain_text()
        if len(self._data) - searched < len(self._long_run):
            return Segment(Kind.OTHER, self._take_up_to(len(self._data) if final else searched))
        mask = self._mask(_ANY_FORM_MASK)
        while (start := mask.find(self._long_run, searched)) >= 0:
            searched = start + len(self._long_run)
            opening = self._data[start:searched]
            # Digits alone may be a number, where a placeholder would not be JSON.
            if not opening.lstrip(b"-").isdigit():
                is_standard = not opening.translate(None, _STANDARD)
                self._state = Kind.DECODED if is_standard else Kind.SOURCE
                return Segment(Kind.OTHER, self._take_up_to(start))
        # Unless this is the end, hold back what may be the start of a run.
        end = len(mask) if final else max(searched, mask.rfind(b" ") + 1)
        return Segment(Kind.OTHER, self._take_up_to(end))

    def _end_of_plain_text(self) -> int:
        """Hop along quotes and spaces while they are too close for a run to fit between. That needs no mask."""
        position = self._position
        while True:
            reach = position + len(self._long_run)
            last_quote = self._data.rfind(b'"', position, reach)
            last = last_quote if last_quote >= 0 else self._data.rfind(b" ", position, reach)
            if last < 0:
                return position
            position = last + 1

    def _scan_decoded(self, final: bool) -> Segment:
        # Mostly the run fills all that we have, and decoding it is the quickest way to know.
        decoded = self._decode_up_to(len(self._data))
        if decoded is None or final:
            self._state = Kind.OTHER
        if decoded is None:
            end_of_run = self._mask(_STANDARD_MASK).index(b" ", self._position)
            decoded = self._decode_up_to(end_of_run)
        return Segment(Kind.DECODED, decoded or b"")

    def _decode_up_to(self, end: int) -> bytes | None:
        groups = (end - self._position) // 4
        end = self._position + groups * 4
        try:
            decoded = pybase64.b64decode(memoryview(self._data)[self._position : end], validate=True)
        except binascii.Error:
            return None
        if len(decoded) != groups * 3:  # Padding stays in the text.
            return None
        self._position = end
        return decoded

    def _scan_source(self, final: bool) -> Segment:
        start = self._position
        end = self._mask(_ANY_FORM_MASK).find(b" ", start)
        has_ended = end >= 0 or final
        if has_ended:
            self._state = Kind.OTHER
        if end < 0:
            end = len(self._data)

        # Leave an escape that may be unfinished, with all the backslashes that lead up to it.
        reach = 1 if has_ended else _LONGEST_ESCAPE
        backslash = self._data.rfind(b"\\", max(start, end - reach), end)
        if backslash >= 0:
            end = start + len(self._data[start:backslash].rstrip(b"\\"))
            if end == start:  # Nothing but backslashes: pass them on in pairs.
                pairs = (backslash - start) // 2
                return Segment(Kind.OTHER, self._take_up_to(start + 2 * pairs))

        source = self._take_up_to(end)
        try:
            json.loads(b'"%s"' % source)
        except ValueError:
            raise MessageError("is not valid JSON (invalid escape)") from None
        return Segment(Kind.SOURCE, source)


# A run that opens with the same bytes as an earlier one is compared with it.
_OPENING_BYTES = 256

# A quicker way to read a message, which returns None if it is not for this one.
Skim = Callable[[bytearray], Json]


class Spool:
    def __init__(self, files: OpenFiles) -> None:
        self._files = files
        self._placeholders = SpanPlaceholders()
        # The message, with a placeholder for each run.
        self._remainder = bytearray()
        self._file: DiskFile | None = None
        self._file_size = 0
        # The run that is still growing.
        self._span: Span | None = None
        self._offsets_by_opening: dict[bytes, int] = {}

    def store(self, segments: list[Segment]) -> None:
        try:
            for kind, data in segments:
                if kind is Kind.OTHER:
                    self._end_span()
                    self._remainder += data
                else:
                    self._store_run(data, is_decoded=kind is Kind.DECODED)
        except OSError as error:
            reason = explain(error, "Make room there, or set TMPDIR").rstrip(".")
            raise MessageError(f"could not be held in the temporary folder: {reason}") from error

    def finish(self, segments: list[Segment], skim: Skim | None = None) -> Json:
        self.store(segments)
        self._end_span()
        if skim is not None and self._file is None:
            skimmed = skim(self._remainder)
            if skimmed is not None:
                return skimmed
        return self._placeholders.unmask_json(decode(self._remainder))

    def _store_run(self, data: bytes, is_decoded: bool) -> None:
        """Arcade sends each file twice, so a run that repeats an earlier one only points at it."""
        if self._file is None:
            self._file = DiskFile(temporary_file(), self._files)
        file = self._file

        span = self._span
        if span is None or span.is_decoded != is_decoded:
            self._end_span()
            offset = self._offsets_by_opening.setdefault(data[:_OPENING_BYTES], self._file_size)
            span = Span(file, offset, 0, is_decoded)

        is_repeating = span.end < self._file_size
        if is_repeating and file.read(span.end, len(data)) != data:
            self._end_span()
            span = Span(file, self._file_size, 0, is_decoded)
            is_repeating = False
        if not is_repeating:
            file.append(data)
            self._file_size += len(data)
        self._span = attrs.evolve(span, size=span.size + len(data))

    def _end_span(self) -> None:
        if self._span is not None:
            self._remainder += self._placeholders.placeholder_for(self._span).encode()
            self._span = None


def temporary_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(buffering=0)
    except FileNotFoundError:
        # `tempfile` remembers its folder, and a cleaner may have removed that. Have it choose again.
        tempfile.tempdir = None
        return tempfile.TemporaryFile(buffering=0)
