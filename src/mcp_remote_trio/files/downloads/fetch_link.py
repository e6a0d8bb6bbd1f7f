"""Fetches the URL of a file that a result links to, and validates that the response is that file.

The result is untrusted, and so is the URL. Every redirect has its address checked, only the gateway's own origin gets
credentials, and a URL that the model wrote is fetched only from a trusted host. `http_download` does the transfer.
"""

import functools
import re
from collections.abc import Callable

import attrs
import trio

from ...common.text import excerpt, regex
from ...errors import AddressRefused, AuthError, FileError
from ...gateway.client import HttpRequest, attempt_on
from ...gateway.refusals import Refusal
from ...net.headers import USER_AGENT, Headers, as_utf8
from ...net.response import HttpResponse
from ...net.urls import Url
from .. import media
from ..network import Network, Slot
from ..saved_files import HEAD_BYTES
from .download import Linked
from .held_links import HeldLinks
from .http_download import Refused, download, with_stall_timeout
from .names import FileInfo, info_from_uri, served_name
from .partial import PartialFile
from .pipeline import DownloadSink

MAX_REDIRECTS = 5
_ALLOW_IT = "The bridge's setting MCP_REMOTE_DOWNLOAD_HOSTS can allow it."
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = [("User-Agent", USER_AGENT), ("Accept", "*/*"), ("Accept-Encoding", "identity")]
_LOOKS_LIKE_A_PAGE = regex(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)\b", re.I)
_LOOKS_LIKE_AN_ERROR = regex(rb'\s*(\{\s*"|<\?xml)')
_GZIP_EXTENSIONS = (".gz", ".tgz", ".svgz")
_FIRST_CODING_IF_GZIP = regex(r"\A(x-)?gzip\s*(,\s*|\Z)", re.I)


async def fetch_link(link: Linked, network: Network, held_links: HeldLinks, sink: DownloadSink) -> FileInfo:
    """Download the link into `sink`, and return the file's name and media type."""
    # Fetching a link that the model wrote would let the model send data to any host that it chose.
    if held_links.may_be_model_written(link.address) and not network.addresses.is_trusted(
        _parsed(Url.parse, link.address)
    ):
        raise FileError(f"The link came from a call's own arguments. {_ALLOW_IT}")
    try:
        source = _LinkSource(link.address, network)
        learned = await download(source, network.slots, sink, functools.partial(_inspect, link, sink))
    except AddressRefused as error:
        raise FileError(f"{error}. {_ALLOW_IT}") from None
    # The size in the result may be out of date, so it is checked only if HTTP itself cannot reveal truncation.
    if learned.ends_with_connection and link.size is not None:
        await sink.then(functools.partial(_check_is_no_shorter, link.size))
    return learned.info


@attrs.frozen
class _ResponseFacts:
    """What the first response says about the download."""

    info: FileInfo
    # True if the body has neither a length nor chunks, so that a dropped connection looks like its end.
    ends_with_connection: bool


def _check_is_no_shorter(size: int, received: PartialFile) -> None:
    if received.size < size:
        raise FileError(f"The connection ended after {received.size:,} of its {size:,} bytes.")


@attrs.define
class _LinkSource:
    """The `DownloadSource` for a link in a result."""

    _address: str
    _network: Network
    was_redirected: bool = False

    async def open(self, slot: Slot, headers: Headers) -> HttpResponse:
        """Follow the link's redirects. Each hop gets its own address check, and only the gateway gets credentials."""
        url = _parsed(Url.parse, self._address)
        for redirects in range(MAX_REDIRECTS + 1):
            url = self._network.gateway.url.keep_secure(url)
            await slot.take(url.host)
            answer = await with_stall_timeout(self._send_one(url, headers))
            location = answer.headers.get("location")
            if answer.status not in _REDIRECTS or location is None:
                self.was_redirected = redirects > 0
                return _accepted(answer)
            if isinstance(answer, HttpResponse):
                answer.close()
            url = _parsed(url.join, as_utf8(location))
        raise FileError(f"Its address cannot be used: it redirects more than {MAX_REDIRECTS} times.")

    async def ask_again(self, url: Url, headers: Headers) -> HttpResponse:
        return _accepted(await with_stall_timeout(self._send_one(url, headers)))

    async def _send_one(self, url: Url, headers: Headers) -> HttpResponse | Refusal:
        """Send one GET without following redirects. It carries credentials only to the gateway's own origin."""
        request = HttpRequest("GET", url, _HEADERS + headers, operation=None)
        gateway = self._network.gateway
        if url.origin != gateway.url.origin:
            return await self._send_elsewhere(request)
        try:
            return await gateway.send_signed(functools.partial(attempt_on, gateway.pool), request)
        except AuthError as error:
            # The gateway has just accepted the tool call, so a new sign-in is unlikely to be the fix.
            raise Refused(f"{url.authority} refused our credentials for it (HTTP 401 or 403).", 401) from error

    async def _send_elsewhere(self, request: HttpRequest) -> HttpResponse | Refusal:
        """Send a request to another origin. If its address is refused, and DNS proves to be fake, retry once."""
        try:
            return await attempt_on(self._network.download_pool, request, request.headers)
        except AddressRefused:
            if not await self._network.addresses.notice_fake_dns():
                raise
        return await attempt_on(self._network.download_pool, request, request.headers)


def _parsed(parse: Callable[[str], Url], address: str) -> Url:
    """Return `parse(address)`. Raise `FileError` if that is not a usable HTTP or HTTPS URL."""
    try:
        url = parse(address)
    except ValueError as error:
        raise FileError(f"Its address cannot be used: {error}.") from None
    if url.is_websocket:
        raise FileError("Its address cannot be used: it does not start with https:// or http://.")
    return url


def _accepted(answer: HttpResponse | Refusal) -> HttpResponse:
    """Return the response if its status is 200 or 206. Otherwise close it, and raise `Refused`."""
    if isinstance(answer, HttpResponse):
        if answer.status in (200, 206):
            return answer
        answer.close()
    raise Refused(f"{answer.url.authority} answered HTTP {answer.status}.", answer.status)


async def _inspect(link: Linked, sink: DownloadSink, response: HttpResponse) -> tuple[_ResponseFacts, bytes]:
    """Check that the response is the file, and tell `sink` its name and size.

    Return what was learned, and the first piece of the body, which had to be read for the check.
    """
    info = await trio.to_thread.run_sync(_info_of, link, response)
    if (info.name or "").lower().endswith(_GZIP_EXTENSIONS):
        # Apache and S3 often give a gzip file's own compression as its Content-Encoding. Do not decompress it.
        response.content_encoding = _FIRST_CODING_IF_GZIP.sub("", response.content_encoding)
    first_piece = await with_stall_timeout(response.read())
    if response.media_type == "text/html" or _LOOKS_LIKE_A_PAGE.match(first_piece):
        _check_page_was_wanted(link, response.url)
    await trio.to_thread.run_sync(check_is_the_file, attrs.evolve(info, media_type=link.info.media_type), first_piece)
    sink.arrival.info, sink.arrival.head = info, first_piece[:HEAD_BYTES]
    await sink.expect(None if response.content_encoding else response.length)
    return _ResponseFacts(info, response.ends_with_connection), first_piece


def _info_of(link: Linked, response: HttpResponse) -> FileInfo:
    """Return the file's name and type. The result's name wins, then that in `Content-Disposition`, then the URL's."""
    media_type = link.info.media_type or response.media_type
    stated = None if link.info.is_name_borrowed else link.info.name
    name = stated or served_name(response.headers.get("content-disposition", ""))
    if name:
        return FileInfo(name, media_type)
    if link.info.name:
        return attrs.evolve(link.info, media_type=media_type)
    return info_from_uri(response.url.whole, media_type)


def _check_page_was_wanted(link: Linked, url: Url) -> None:
    """Raise `FileError` for an HTML response, unless the link names an HTML file and was not redirected."""
    is_html_file = (link.info.name or "").lower().endswith((".html", ".htm"))
    if not is_html_file or url.whole != Url.parse(link.address).whole:
        raise FileError("The link leads to a web page, perhaps a sign-in page, and not to the file.")


def check_is_the_file(promised: FileInfo, head: bytes) -> None:
    """Raise `FileError` if the server sent a message in place of the promised file. It may block.

    Some servers send an error under status 200. The sign is text where a binary format was promised, or JSON or XML
    where a CSV or TSV was.
    """
    promised_type = media.stated_type(promised.name, promised.media_type)
    if not media.is_text(head) or media.has_signature(head):
        return
    is_table = promised_type in ("text/csv", "text/tab-separated-values")
    if media.is_binary_type(promised_type) or (is_table and _LOOKS_LIKE_AN_ERROR.match(head)):
        raise FileError(f"The server sent this in place of the file: {excerpt(media.decode_text(head))}")
