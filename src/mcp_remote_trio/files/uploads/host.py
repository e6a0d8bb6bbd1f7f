"""Serves local files over HTTP, through the user's tunnel, to tools that only take a URL.

Each file's URL has an unguessable token and expires after `LINK_SECONDS`. Only files that were published are served,
from handles that are already open, and a file that has changed since is not served.
"""

import contextlib
import secrets
from collections.abc import AsyncIterator
from urllib.parse import quote

import attrs
import trio

from ...common.open_files import OpenFiles
from ...common.system import explain
from ...common.tasks import Running, Supervisor, open_nursery
from ...common.text import regex
from ...errors import FileError
from ...net.server import HttpServerRequest, Reply, listen, serve_http
from ...net.urls import Url
from .opening import LocalFile
from .spooling import WRITTEN_BY_THE_MODEL

# Some services queue the fetch, so a link must outlive its call.
LINK_SECONDS = 3600
MAX_HOSTED = 200
_RANGE = regex(r"bytes=([0-9]{0,18})-([0-9]{0,18})")


@attrs.frozen
class _Hosted:
    """A published file, with the cancel scope whose deadline is its link's expiry."""

    file: LocalFile
    # Holds the file open, because the link outlives the request that opened it.
    files: OpenFiles
    lifetime: trio.CancelScope


class UploadHost:
    """The server for hosted files. It listens on `port` only while a link is live. `base` is the tunnel's URL."""

    def __init__(self, base: Url, port: int, supervisor: Supervisor) -> None:
        self._base = base.whole.rstrip("/")
        self._port = port
        self._supervisor = supervisor
        self._by_token: dict[str, _Hosted] = {}
        self._publishing = trio.Lock()
        self._server: Running[None] | None = None

    async def publish(self, file: LocalFile) -> str:
        """Start serving a file, or extend its link's life, and return its public URL.

        The same version of a file keeps its URL, so a repeated call has the same body.
        """
        async with self._publishing:
            if self._server is None:
                self._server = await self._supervisor.enter(self._open_server())
            token = self._token_of(file) or self._add(file)
            self._by_token[token].lifetime.deadline = trio.current_time() + LINK_SECONDS
        return f"{self._base}/{token}/{quote(file.name, safe='', errors='replace')}"

    def _token_of(self, file: LocalFile) -> str | None:
        """Return the token under which this version of the file is already served, or None.

        Files made from `data:` URIs all have the same origin, so those match only by identity.
        """
        for token, hosted in self._by_token.items():
            is_same = (hosted.file.origin, hosted.file.file.version) == (file.origin, file.file.version)
            if (
                hosted.file is file or (is_same and file.origin != WRITTEN_BY_THE_MODEL)
            ) and not hosted.lifetime.cancel_called:
                return token
        return None

    def _add(self, file: LocalFile) -> str:
        if len(self._by_token) >= MAX_HOSTED:
            raise FileError(f"{MAX_HOSTED} files are hosted already. Try again within the hour.")
        token = secrets.token_urlsafe(32)
        self._by_token[token] = _Hosted(file, OpenFiles().hold(file.file), trio.CancelScope())
        self._supervisor.start_soon(self._expire, token)
        return token

    async def _expire(self, token: str) -> None:
        """Wait for a link to expire, then release its file. Stop the server if that was the last link."""
        hosted = self._by_token[token]
        with hosted.files, hosted.lifetime:
            await trio.sleep_forever()
        del self._by_token[token]
        if not self._by_token and self._server:  # Free the port for the user's other bridges.
            self._server.stop()
            self._server = None

    @contextlib.asynccontextmanager
    async def _open_server(self) -> AsyncIterator[None]:
        try:
            listener = await listen(self._port)
        except OSError as error:
            advice = (
                "Another bridge may have it. It has to be freed, or ARCADE_UPLOAD_PORT and the tunnel moved to another."
            )
            raise FileError(f"The upload host cannot listen on port {self._port}: {explain(error, advice)}") from None
        async with open_nursery(cancel_at_exit=True) as nursery:
            nursery.start_soon(serve_http, listener, self._answer)
            yield

    async def _answer(self, request: HttpServerRequest) -> Reply:
        """Answer a GET or HEAD of `/TOKEN/NAME`, with support for a single byte range. Anything else gets a 404."""
        # A tunnel may or may not strip the base's own path, so the token is found from the end.
        token = ["", *request.target.partition("?")[0].split("/")][-2]
        if token not in self._by_token or request.method not in ("GET", "HEAD"):
            return Reply(404)
        hosted = self._by_token[token].file
        if hosted.file.has_changed():
            return Reply(404)
        size, span = hosted.size, hosted.span
        headers = {"Content-Type": hosted.media_type, "Accept-Ranges": "bytes", "Content-Security-Policy": "sandbox"}
        if wanted := _wanted_range(request.headers.get("range", ""), size):
            start, end = wanted
            if start >= end:
                return Reply(416, {"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            span = attrs.evolve(span, offset=start, size=end - start)
        headers["Content-Length"] = str(span.size)
        # Hold the file open for this response, because the link may expire while the body is being sent.
        sending = OpenFiles().hold(hosted.file)
        return Reply(206 if wanted else 200, headers, span.blocks(), afterwards=sending.close)


def _wanted_range(header: str, size: int) -> tuple[int, int] | None:
    """Parse a Range header into a start and an exclusive end, or return None to send the whole file.

    "bytes=0-99" gives (0, 100). RFC 9110 lets a server ignore a range that it does not understand.
    """
    found = _RANGE.fullmatch(header)
    first, last = found.groups() if found else ("", "")
    if not first:
        return (max(0, size - int(last)), size) if last else None
    if last and int(last) < int(first):
        return None
    return int(first), min(size, int(last) + 1) if last else size
