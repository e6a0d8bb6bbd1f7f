"""Fetches the files that a result lists in its `_meta` ("Downloads")."""

import functools

import attrs

from ...errors import FileError, TooLarge
from ...net.headers import Headers
from ...net.response import Response
from ...net.slots import Slot
from ...net.urls import Url
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text, object_at, without
from ...text import human_size
from ...tools.dispatchers import ToolCall
from ..downloads.download import Offered
from ..downloads.names import FileInfo
from ..downloads.partial import PartialFile
from ..downloads.pipeline import DownloadSink
from ..downloads.ranges.download import download
from ..downloads.ranges.patience import Refused, unless_stalled
from ..transfers.targets import Route, Router
from ..uploads.marks import ExtensionMode
from .file_inputs import digest_value
from .negotiation import EXTENSION
from .targets import DownloadTarget, parse_download_target

MAX_TARGETS = 200
# One result may hold this many times the cap on one file.
CAPS_PER_RESULT = 4


def take_targets(result: JsonObject, mode: ExtensionMode) -> tuple[JsonObject, list[Json]]:
    """The result without the targets that are ours to fetch, and those targets."""
    meta = object_at(result, "_meta")
    if mode is ExtensionMode.OFF or EXTENSION not in meta:
        return result, []
    listed = as_list(object_at(meta, EXTENSION).get("downloads"))
    theirs = [target for target in listed if mode is ExtensionMode.CLIENT and is_fit_for_stdio(target)]
    meta = without(meta, EXTENSION)
    if theirs:
        meta[EXTENSION] = object_at(result, "_meta", EXTENSION) | {"downloads": theirs}
    rest = without(result, "_meta")
    return rest | {"_meta": meta} if meta else rest, [target for target in listed if target not in theirs]


def is_fit_for_stdio(target: Json) -> bool:
    """A client on stdio has no address to resolve a `path` against, and no credential ("stdio")."""
    members = as_object(target)
    return members.get("path") is None and members.get("credentials") != "include"


@attrs.define
class TargetFetcher:
    """For one result."""

    _router: Router
    _cap: int
    _bytes_asked_for: int = 0

    def download_for(self, value: Json, call: ToolCall) -> Offered:
        info = FileInfo(as_text(as_object(value).get("name")) or None)
        fetch = functools.partial(self._fetch, value)
        return Offered(call=call, info=info, reason="the files extension lists it", fetch=fetch)

    def _count(self, target: DownloadTarget) -> None:
        if target.size > self._cap:
            return  # It will be refused by itself.
        limit = CAPS_PER_RESULT * self._cap
        if self._bytes_asked_for + target.size > limit:
            raise TooLarge(
                f"One result may hold {human_size(limit)}. The setting ARCADE_MAX_DOWNLOAD_BYTES raises that."
            )
        self._bytes_asked_for += target.size

    async def _fetch(self, value: Json, sink: DownloadSink) -> FileInfo:
        target = parse_download_target(value)
        self._count(target)
        await sink.expect(target.size)
        sink.stated_size = target.size
        route = await self._router.route_to(target.target)
        with route.explained():
            await download(_TargetSource(route), self._router.network.slots, sink, _take_as_it_is)
        await sink.then(functools.partial(_check, target))
        return FileInfo(target.name, target.media_type)


@attrs.frozen
class _TargetSource:
    _route: Route
    was_redirected = False

    async def open(self, slot: Slot, headers: Headers) -> Response:
        await slot.take(self._route.url.host)
        return await self.ask_again(self._route.url, headers)

    async def ask_again(self, url: Url, headers: Headers) -> Response:
        response = await unless_stalled(self._route.send("GET", [("Accept-Encoding", "identity"), *headers]))
        if response.status not in (200, 206):
            response.close()
            raise Refused(str(self._route.refusal(response.status)), response.status)
        return response


async def _take_as_it_is(response: Response) -> tuple[None, bytes]:
    return None, b""


def _check(target: DownloadTarget, received: PartialFile) -> None:
    if received.size != target.size:
        raise FileError(f"It has {received.size:,} bytes, not the {target.size:,} that the gateway said.")
    if target.digest is not None and target.digest != digest_value(received.sha256()):
        raise FileError("Its SHA-256 digest is not the one that the gateway gave.")
