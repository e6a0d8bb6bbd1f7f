"""Fetches a file that a result links to. The result is untrusted, and so is the address."""

import functools
import re
from typing import TYPE_CHECKING

import attrs
import trio

from ...errors import AddressRefused, AuthError, FileError
from ...gateway.client import GatewayClient, HttpRequest, attempt_on
from ...gateway.refusals import Refusal
from ...imports import preload
from ...net.headers import USER_AGENT, Headers
from ...net.pool import ConnectionPool
from ...net.response import Response
from ...net.urls import Url
from .candidates import FileInfo, LinkedFile
from .names import info_from_uri
from .partial import PartialFile
from .pipeline import DownloadSink
from .ranges.download import download
from .ranges.patience import Refused, unless_stalled
from .ranges.slots import HostSlots, Slot
from .served_names import served_name

if TYPE_CHECKING:
    import httpx

_HEADERS = [("User-Agent", USER_AGENT), ("Accept", "*/*"), ("Accept-Encoding", "identity")]
_LOOKS_LIKE_A_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head)\b", re.I)
_GZIP_EXTENSIONS = (".gz", ".tgz", ".svgz")
_FIRST_CODING_IF_GZIP = re.compile(r"\A(x-)?gzip\s*(,\s*|\Z)", re.I)


@attrs.frozen
class UrlFetcher:
    # Its addresses are checked by `may_download_from`.
    _pool: ConnectionPool
    _gateway: GatewayClient
    _slots: HostSlots

    async def fetch(self, link: LinkedFile, sink: DownloadSink) -> FileInfo:
        await preload("mcp_remote_trio.net.web")  # It brings in httpx, which most sessions never need.
        source = _LinkSource(link.url, self._pool, self._gateway)
        try:
            learned = await download(source, self._slots, sink, functools.partial(_inspect, link, sink))
        except AddressRefused as error:
            raise FileError(f"{error}. The bridge's setting MCP_REMOTE_DOWNLOAD_HOSTS can allow it.") from None
        # A stated size may be out of date, so it counts only where nothing else shows a cut.
        if learned.ends_with_connection and link.size is not None:
            await sink.then(functools.partial(_check_is_no_shorter, link.size))
        return learned.info


@attrs.frozen
class _Learned:
    info: FileInfo
    ends_with_connection: bool


def _check_is_no_shorter(size: int, received: PartialFile) -> None:
    if received.size < size:
        raise FileError(f"The connection ended after {received.size:,} of its {size:,} bytes.")


@attrs.define
class _LinkSource:
    _address: str
    _pool: ConnectionPool
    _gateway: GatewayClient
    was_redirected: bool = False

    async def open(self, slot: Slot, headers: Headers) -> Response:
        """httpx follows the redirects, and is shown only the head of each response."""
        from ...net import web

        answers: list[Response | Refusal] = []

        async def send_one(url: Url, _: "httpx.Request") -> "httpx.Response":
            await slot.take(url.host)
            answers.append(await unless_stalled(self._send_one(self._gateway.url.keep_secure(url), headers)))
            return web.as_httpx_response(answers[-1].status, answers[-1].header_list)

        try:
            await web.request(send_one, "GET", self._address)
        except BaseException as error:
            if answers and isinstance(answers[-1], Response):
                answers[-1].abandon()
            if isinstance(error, web.UnusableAddress):
                raise FileError(f"Its address cannot be used: {error}.") from None
            raise
        self.was_redirected = len(answers) > 1
        return _accepted(answers[-1])

    async def ask_again(self, url: Url, headers: Headers) -> Response:
        return _accepted(await unless_stalled(self._send_one(url, headers)))

    async def _send_one(self, url: Url, headers: Headers) -> Response | Refusal:
        request = HttpRequest("GET", url, _HEADERS + headers, operation=None)
        if url.origin != self._gateway.url.origin:
            return await attempt_on(self._pool, request, request.headers)
        try:
            return await self._gateway.send_signed(functools.partial(attempt_on, self._gateway.pool), request)
        except AuthError as error:
            # The call itself has just been accepted, so a new sign-in is unlikely to be the fix.
            raise Refused(f"{url.authority} refused our credentials for it (HTTP 401 or 403).", 401) from error


def _accepted(answer: Response | Refusal) -> Response:
    if isinstance(answer, Response):
        if answer.status in (200, 206):
            return answer
        answer.close()
    raise Refused(f"{answer.url.authority} answered HTTP {answer.status}.", answer.status)


async def _inspect(link: LinkedFile, sink: DownloadSink, response: Response) -> tuple[_Learned, bytes]:
    info = await trio.to_thread.run_sync(_info_of, link, response)
    if (info.name or "").lower().endswith(_GZIP_EXTENSIONS):
        # Apache and S3 often give such a file's own compression as its Content-Encoding.
        response.content_encoding = _FIRST_CODING_IF_GZIP.sub("", response.content_encoding)
    first_piece = await unless_stalled(response.read())
    if response.media_type == "text/html" or _LOOKS_LIKE_A_PAGE.match(first_piece):
        _check_page_was_wanted(link, response.url)
    await sink.expect(None if response.content_encoding else response.length)
    return _Learned(info, response.ends_with_connection), first_piece


def _info_of(link: LinkedFile, response: Response) -> FileInfo:
    """The result's name for it comes first, then the server's, then the URL's."""
    media_type = link.info.media_type or response.media_type
    stated = None if link.info.is_name_borrowed else link.info.name
    name = stated or served_name(response.headers.get("content-disposition", ""))
    if name:
        return FileInfo(name, media_type)
    if link.info.name:
        return attrs.evolve(link.info, media_type=media_type)
    return info_from_uri(response.url.whole, media_type)


def _check_page_was_wanted(link: LinkedFile, url: Url) -> None:
    is_html_file = (link.info.name or "").lower().endswith((".html", ".htm"))
    if not is_html_file or url.whole != Url.parse(link.url).whole:
        raise FileError("The link leads to a web page, perhaps a sign-in page, and not to the file.")
