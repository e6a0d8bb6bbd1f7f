"""Remembers the links that results held, so that the reader can fetch one when the model asks for it.

Fetching a URL sends that URL to its host. To prevent data exfiltration, the model must not be able to make a URL up,
or to put words into one. It may only choose among links that a result held before the model itself wrote them.

Two memories of fixed size enforce that. The links from results are a queue that drops its oldest entries. The
addresses that the model wrote are a Bloom filter, which forgets nothing, so the model cannot flush it. Its cost is a
rare false positive, which refuses a link that the model never gave.

Time is counted in turns. Each tool call that goes to the gateway is one turn.
"""

import collections
import re
import threading
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

import attrs
import trio

from ...blobs.places import strings_in
from ...common.text import regex
from ...errors import FileError
from ...protocol.messages import Json, JsonObject, as_text
from .names import url_names_a_file

MAX_KEPT_BYTES = 4 * 2**20
_MAX_BYTES_OF_ONE_RESULT = MAX_KEPT_BYTES // 2
# The memory that an entry costs beyond its links.
_ENTRY_BYTES = 300
# The words before a link, its label, are kept with it, since they may say that the link is for consent.
_LABEL_BYTES = 48
_MAX_ARGUMENT_CHARACTERS = 500
_PAUSE_SECONDS = 0.05
_GIVEN_SLOTS = 2**19

_LINK_IN_JSON = regex(rb'https?:[^" ]{4,8192}+')
_ESCAPE = regex(r"\\+(u[0-9a-fA-F]{4}|.|\Z)")
_END_OF_LINK = regex(r"""[.;:!?*_]*+(\Z|[\s"'<>`)\]|,])""")
# Matches a host that has a path or follows "//". The match stops where markup might begin, so that two spellings of a
# link stop alike. The path is in a lookahead, since its query may hold another link.
_ADDRESS = regex(r"(?<![\w.@-])(?P<host>[\w-]++(?:[.:][\w-]++)++)(?=(?P<path>[/?#][\w./?=&%:~+#@-]{0,2000}+)?)")
_SAYS_CONSENT = regex(
    r"authori[sz]|authenticat|oauth|consent|(sign|log)[ _-]?in(?![a-z])|redirect|unsubscribe|verif(y|ication)|magic",
    re.I,
)


def is_consent_link(url: str, label: str) -> bool:
    """Return True if visiting the link may sign someone in, or give or withdraw their consent."""
    address, _, query = url.partition("?")
    is_named_so = bool(_SAYS_CONSENT.search(address.partition("://")[2].partition("/")[2])) and not url_names_a_file(
        url
    )
    return is_named_so or bool(_SAYS_CONSENT.search(label)) or "redirect_uri=" in query or "response_type=" in query


@attrs.frozen
class _ResultLinks:
    """The links that one tool result held."""

    # How many calls had been made when the result came.
    turn: int
    # Each link with its label, as JSON source, with a null byte between them.
    links: bytes
    # The name and media type of each `resource_link` block, by URI.
    resources: dict[str, JsonObject]
    # The call's short string arguments, case-folded.
    arguments: list[str]

    @property
    def size(self) -> int:
        return (
            _ENTRY_BYTES * (1 + len(self.resources))
            + len(self.links)
            + sum(map(len, [*self.resources, *self.arguments]))
        )


class HeldLinks:
    """Records the links in results and the addresses in calls, and decides which links may be fetched."""

    def __init__(self) -> None:
        self._results: collections.deque[_ResultLinks] = collections.deque()
        self._size = 0
        self._turn = 0
        self._lock = threading.Lock()
        self._recording = trio.Lock()
        # A Bloom filter of the addresses that the model gave. Each slot has the turn at which it was first set.
        self._given = memoryview(bytearray(4 * _GIVEN_SLOTS)).cast("I")

    def note_call(self, arguments: Json) -> None:
        """Start a new turn, and record the addresses in the call's arguments. For long arguments it blocks."""
        self._turn += 1
        for text in strings_in(arguments):
            if "/" in text or "?" in text or "%" in text:
                for address in _addresses_in(text):
                    for slot in _slots_of(address):
                        self._given[slot] = self._given[slot] or self._turn

    def note_result(self, sources: Iterable[bytes | memoryview], blocks: list[JsonObject], arguments: Json) -> None:
        """Record the links in a small result, whose JSON source is `sources`."""
        self._record(self._turn, sources, blocks, arguments)

    async def note_large_result(
        self, sources: Iterable[bytes | memoryview], blocks: list[JsonObject], arguments: Json
    ) -> None:
        """Record a large result's links in a thread, after a pause in which the result itself can go out."""
        turn, start = self._turn, trio.current_time() + _PAUSE_SECONDS
        async with self._recording:
            await trio.sleep_until(start)
            await trio.to_thread.run_sync(self._record, turn, sources, blocks, arguments)

    async def wait_until_recorded(self) -> None:
        """Wait for the links of every result that has gone out. The lock is fair, so they all come before us."""
        async with self._recording:
            pass

    def _record(
        self, turn: int, sources: Iterable[bytes | memoryview], blocks: list[JsonObject], arguments: Json
    ) -> None:
        links = bytearray()
        for source in sources:
            for found in _LINK_IN_JSON.finditer(source):
                start, end = found.span()
                links += source[max(0, start - _LABEL_BYTES) : end]
                links.append(0)
                if len(links) > _MAX_BYTES_OF_ONE_RESULT:
                    break
        resources = {
            as_text(block.get("uri")): {key: as_text(block.get(key))[:200] for key in ("name", "mimeType")}
            for block in blocks[:1000]
            if block.get("type") == "resource_link"
        }
        if not links and not resources:
            return
        short = [text.casefold() for text in strings_in(arguments) if len(text) <= _MAX_ARGUMENT_CHARACTERS]
        with self._lock:
            self._results.append(_ResultLinks(turn, bytes(links), resources, short[:20]))
            self._size += self._results[-1].size
            while self._size > MAX_KEPT_BYTES:
                self._size -= self._results.popleft().size

    def resource_link(self, uri: str) -> JsonObject | None:
        """Return the `resource_link` block that had this URI, if a result held one."""
        holders = (result for result in list(self._results) if uri in result.resources)
        return next((result.resources[uri] | {"uri": uri} for result in holders), None)

    def check(self, url: str) -> None:
        """Raise `FileError` unless the reader may fetch this URL for the model. It blocks.

        A recent result must have held exactly this URL. It must not be a consent link, and must not have come from
        the model's own arguments.
        """
        holders = [(result, labels) for result in list(self._results) if (labels := _labels_of(url, result.links))]
        if not holders:
            raise FileError(
                "That is not a link that a recent result held, and this tool fetches no other. "
                "Give the link exactly as the result gave it, or call that tool again."
            )
        if any(is_consent_link(url, label) for _, labels in holders for label in labels):
            raise FileError("That link is for signing in or giving consent, so only the user may open it.")
        first = holders[0][0]
        if first.turn >= self._first_given(url) or _is_built_from(url, first.arguments):
            raise FileError("That link came from a call's own arguments, so it is not fetched. The user can open it.")

    def may_be_model_written(self, url: str) -> bool:
        """Return True if the model may have written this URL, or a prefix of it, in any call's arguments."""
        return self._first_given(url) <= self._turn

    def _first_given(self, url: str) -> float:
        """Return the turn at which the model first wrote this URL or a prefix of it, or infinity if it never did.

        A prefix counts only if it goes beyond the host.
        """
        address = next(_addresses_in(url), "")
        delimiters = [found.start() for found in re.finditer(r"[/?#&.]", address)]
        host_end = len(re.split("[/?#]", address)[0])
        starts = [address, *(address[:end] for end in delimiters if end > host_end)]
        turns = ([self._given[slot] for slot in _slots_of(start)] for start in starts)
        return min((max(found) for found in turns if all(found)), default=float("inf"))


def _addresses_in(text: str) -> Iterator[str]:
    """Yield each web address in the text, normalized: unescaped, case-folded, and without scheme or default port.

    A tool may give an address back in another spelling than the model used.
    """
    text = unquote(unquote(unquote(text.replace("\\/", "/")))).casefold()  # A link inside a link is escaped again.
    for found in _ADDRESS.finditer(text):
        if found["path"] or text.endswith("//", 0, found.start()):
            yield found["host"].removesuffix(":443").removesuffix(":80") + (found["path"] or "").rstrip("./?:#")


def _slots_of(address: str) -> list[int]:
    """Return the three slots of the Bloom filter that stand for this address."""
    bits = hash(address)
    return [(bits >> shift) % _GIVEN_SLOTS for shift in (0, 20, 40)]


def _labels_of(url: str, links: bytes) -> list[str]:
    """Return the label of each place where `links` holds exactly this URL. The list is empty if there is none."""
    pieces = sorted(set(re.findall(rb"[A-Za-z0-9]+", url.encode(errors="replace"))), key=len, reverse=True)[:8]
    candidates = links.split(b"\0") if all(piece in links for piece in pieces) else []
    for piece in pieces:
        candidates = [candidate for candidate in candidates if piece in candidate]
    labels = []
    for candidate in candidates:
        text = _ESCAPE.sub(_unescaped, candidate.decode(errors="replace"))
        for found in re.finditer(re.escape(url), text):
            if _END_OF_LINK.match(text, found.end()):
                # The label is the link's key, or the start of its line. For a link alone on a line, it is the line
                # before.
                before = text[: found.start()].rstrip('": \n')
                labels.append(re.split(r'["\n]|https?://\S*', before)[-1] + " ")
    return labels


def _unescaped(escape: re.Match[str]) -> str:
    """Undo one escape of JSON, at any depth of JSON inside a string."""
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) == 5 else "\n" if code in ("n", "r", "t") else code


def _is_built_from(url: str, arguments: list[str]) -> bool:
    """Return True if the URL seems built from the call's arguments: one names its host, and another is in the rest.

    A tool that builds URLs would otherwise let the model make one up.
    """
    host, _, rest = unquote(url).casefold().partition("://")[2].partition("/")
    host_name = host.partition(":")[0]
    others = [text for text in arguments if host_name not in text and len(text) >= 4]
    return any(host_name in text for text in arguments) and any(text in rest.replace("+", " ") for text in others)
