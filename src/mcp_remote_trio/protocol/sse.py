"""An incremental parser of server-sent events that never buffers an event's data (WHATWG HTML, section 9.2.6).

A line is buffered only until it shows whether it is a `data` field. If it is, the rest of the line is passed on as
it arrives. Any other field is buffered until its line ends, up to `MAX_FIELD_BYTES`.
"""

import attrs

from ..errors import MessageError

_BOM = b"\xef\xbb\xbf"
_DATA = b"data:"
MAX_FIELD_BYTES = 64 * 1024


@attrs.frozen
class EventEnd:
    """Marks the end of an event's data. `type` is the event's type, "message" by default."""

    type: str


class SseParser:
    """Turns a byte stream into fragments of event data, with an `EventEnd` after each event's last fragment."""

    def __init__(self, last_id: str | None = None, retry: float | None = None) -> None:
        # The id of the last event that arrived whole, from which a cut stream is resumed.
        self.last_id = last_id
        # The reconnection delay from the stream's last `retry` field, in seconds.
        self.retry = retry

        # The event so far.
        self._pending_id = last_id
        self._event_type = ""
        self._has_data = False

        # The line so far.
        self._held_line = b""
        self._is_in_data_field = False
        self._may_start_with_bom = True
        self._ended_in_cr = False

    def feed(self, data: bytes) -> list[bytes | EventEnd]:
        """Parse the next bytes of the stream, which may be split anywhere.

        The line "data: hi" and a blank line give `[b"hi", EventEnd("message")]`. Raise `MessageError` if a field
        other than `data` is too long.
        """
        if not data:
            return []
        may_complete_crlf = self._ended_in_cr
        self._ended_in_cr = data.endswith(b"\r")
        if may_complete_crlf:
            data = data.removeprefix(b"\n")
        # Only CR and LF end a line. The quick `in` tests spare most reads of a large event a slower scan.
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        found: list[bytes | EventEnd] = []
        unfinished = data
        if b"\n" in data:
            lines = data.split(b"\n")
            unfinished = lines.pop()
            for line in lines:
                self._take(line, found, ends_line=True)
        self._take(unfinished, found, ends_line=False)
        return found

    def _take(self, part: bytes, found: list[bytes | EventEnd], ends_line: bool) -> None:
        """Process one line, or as much of one as came in this read, and append any output to `found`."""
        if not self._is_in_data_field:
            line = self._held_line + part
            if self._may_start_with_bom and (ends_line or len(line) >= len(_BOM)):
                line = line.removeprefix(_BOM)
                self._may_start_with_bom = False
            if ends_line and line in (b"data", _DATA):
                line = _DATA + b" "  # The same empty value, in the form that is handled below.
            # One more byte is needed, to know whether there is a space to drop.
            starts_data_field = line.startswith(_DATA) and len(line) > len(_DATA)
            if not starts_data_field:
                self._take_other_line(line, found, ends_line)
                return
            if self._has_data:
                found.append(b"\n")  # An event's data fields are joined by line feeds.
            self._has_data = True
            self._held_line = b""
            part = line[len(_DATA) :].removeprefix(b" ")
        if part:
            found.append(part)
        self._is_in_data_field = not ends_line

    def _take_other_line(self, line: bytes, found: list[bytes | EventEnd], ends_line: bool) -> None:
        """Process a line that is not, or not yet, known to be a `data` field. A blank line ends the event."""
        if line.startswith(b":"):
            line = b":"  # A comment may be of any length, so its text is not held.
        if len(line) > MAX_FIELD_BYTES:
            raise MessageError("is not a valid event stream")
        if not ends_line:
            self._held_line = line
            return
        self._held_line = b""
        if line:
            self._process_field(line)
        else:
            self._dispatch_event(found)

    def _process_field(self, line: bytes) -> None:
        name, _, raw_value = line.partition(b":")
        value = raw_value.removeprefix(b" ").decode(errors="replace")
        if name == b"event":
            self._event_type = value
        elif name == b"id" and "\0" not in value:
            self._pending_id = value or None
        elif name == b"retry" and value.isascii() and value.isdigit():
            self.retry = float(value) / 1000

    def _dispatch_event(self, found: list[bytes | EventEnd]) -> None:
        self.last_id = self._pending_id
        if self._has_data:
            found.append(EventEnd(self._event_type or "message"))
        self._event_type = ""
        self._has_data = False
