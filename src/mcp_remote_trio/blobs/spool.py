"""Moves the long runs of base64 in a message to a temporary file, as the message arrives.

`RunScanner` splits the JSON source into runs and the text between them, with no I/O. `Spool` writes the runs to a
nameless file and keeps the rest in memory. Its methods block: use a thread.

- A run never starts or ends inside a JSON escape, so the source with its runs cut out is still JSON.
- Plain standard base64 is stored decoded, in whole groups of four, which encode back to the same text.
- Any other form (URL-safe, wrapped, escaped) is stored as the JSON source that it was.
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

# A run starts only where there are this many base64 characters in a row. Anything shorter stays in memory.
MIN_RUN = 16 * 1024
_LONGEST_ESCAPE = len(r"\u002b")
_STANDARD = (string.ascii_letters + string.digits + "+/").encode()
# Runs are indexed by this many of their first bytes, to find a run that may be a duplicate.
_OPENING_BYTES = 256

# A faster parser to try first, such as `skim.skim_reply`. It returns None for a message that it cannot handle.
Skim = Callable[[bytearray], Json]


def _mask_table(members: bytes) -> bytes:
    """Return a `bytes.translate` table that maps each of `members` to "x", and any other byte to a space."""
    return bytes(ord("x") if byte in members else ord(" ") for byte in range(256))


_STANDARD_MASK = _mask_table(_STANDARD)
_ANY_FORM_MASK = _mask_table(_STANDARD + b"-_=\\")


class Kind(enum.Enum):
    """What a segment holds. The scanner's state is the kind of segment that it is in."""

    # JSON source outside any run.
    OTHER = enum.auto()
    # The decoded bytes of a run of plain standard base64.
    DECODED = enum.auto()
    # The JSON source of a run in any other form.
    SOURCE = enum.auto()


class Segment(NamedTuple):
    kind: Kind
    data: bytes


class RunScanner:
    """Splits JSON source into `Segment`s as it arrives. The input may be cut anywhere.

    To search at C speed, the data is translated to a mask: "x" for each byte that a run may hold, and a space for
    any other. A run is then `min_run` or more "x"s in a row.
    """

    def __init__(self, min_run: int = MIN_RUN) -> None:
        self._long_run = b"x" * min_run
        self._state = Kind.OTHER
        self._data = b""
        self._position = 0
        self._masks: dict[bytes, bytes] = {}

    def feed(self, pieces: list[bytes], final: bool = False) -> Iterator[Segment]:
        """Yield the segments in `pieces`. Unless `final`, bytes of undecided kind are held back for the next call."""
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
            if self._state is state:  # No change of state means that the scanner needs more data.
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
        """Take the text before the next run, and switch to that run's state if there is one."""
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
        """Return a position before which no run can start, without the cost of building a mask.

        The search hops from one quote or space to another, while they are too close for a run to fit between.
        """
        position = self._position
        while True:
            reach = position + len(self._long_run)
            last_quote = self._data.rfind(b'"', position, reach)
            last = last_quote if last_quote >= 0 else self._data.rfind(b" ", position, reach)
            if last < 0:
                return position
            position = last + 1

    def _scan_decoded(self, final: bool) -> Segment:
        """Take and decode standard base64, up to the end of the run or of the data."""
        # Usually the run fills the rest of the data, and decoding it all is the quickest way to check that.
        decoded = self._decode_up_to(len(self._data))
        if decoded is None or final:
            self._state = Kind.OTHER
        if decoded is None:
            end_of_run = self._mask(_STANDARD_MASK).index(b" ", self._position)
            decoded = self._decode_up_to(end_of_run)
        return Segment(Kind.DECODED, decoded or b"")

    def _decode_up_to(self, end: int) -> bytes | None:
        """Take and decode the whole groups before `end`. Return None unless they are unpadded standard base64."""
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
        """Take a run in any other form as JSON source, and validate its escapes."""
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


class Spool:
    """Stores the segments of one message: its runs in a temporary file, and the rest in memory."""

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
        """Store the last segments and parse the message. If it had no runs, try `skim` first."""
        self.store(segments)
        self._end_span()
        if skim is not None and self._file is None:
            skimmed = skim(self._remainder)
            if skimmed is not None:
                return skimmed
        return self._placeholders.unmask_json(decode(self._remainder))

    def _store_run(self, data: bytes, is_decoded: bool) -> None:
        """Add `data` to the current span, and write it to the file unless the same bytes are there already.

        Arcade sends each file twice, so a run that repeats an earlier run only points at the earlier bytes.
        """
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
        """Finish the current span, if any, by putting its placeholder in the in-memory message."""
        if self._span is not None:
            self._remainder += self._placeholders.placeholder_for(self._span).encode()
            self._span = None


def temporary_file() -> IO[bytes]:
    """Open a nameless, unbuffered temporary file."""
    try:
        return tempfile.TemporaryFile(buffering=0)
    except FileNotFoundError:
        # `tempfile` remembers its folder, and a cleaner may have removed that. Have it choose again.
        tempfile.tempdir = None
        return tempfile.TemporaryFile(buffering=0)
