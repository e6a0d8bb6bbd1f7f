"""The bookkeeping for HTTP range requests, which `http_download` uses to resume and split downloads. No I/O.

`Shares` tracks which bytes of a file are missing, and which of them a connection is fetching. `Version` makes sure
that ranges from two versions of a file are never mixed (RFC 9110, sections 8.8, 13.1.5 and 14).
"""

import datetime
import email.utils
import re
import sys

import attrs

from ...common.text import regex
from ...net.headers import Headers
from ...net.response import HttpResponse

# The end of a file whose size is not known yet.
UNKNOWN_END = sys.maxsize
_STRONG_TAG = regex(r'"[!#-~\x80-\xff]*"')
_CONTENT_RANGE = regex(r"bytes (\d{1,18})-(\d{1,18})/(\d{1,18})", re.I)
# `Last-Modified` is a strong validator only if it is this old, so that the file cannot have changed twice within its
# second.
_SETTLED = datetime.timedelta(seconds=60)


@attrs.define(eq=False)
class Share:
    """The part of a file that one connection is to fetch. The bytes from `position` up to `end` are still missing."""

    position: int
    end: int
    # False once its connection has abandoned the share.
    is_taken: bool = True

    @property
    def remaining(self) -> int:
        return self.end - self.position


class Shares:
    """All the shares of one file. They never overlap, and together they cover every byte that is missing."""

    def __init__(self, whole_file: Share) -> None:
        self._shares = [whole_file]

    @property
    def unfinished(self) -> list[Share]:
        """The shares that still miss some bytes, in the order of the file."""
        return sorted((share for share in self._shares if share.remaining), key=lambda share: share.position)

    @property
    def first_abandoned(self) -> Share | None:
        return next((share for share in self.unfinished if not share.is_taken), None)

    def split_at(self, offset: int) -> Share | None:
        """Split the share that holds `offset`, and return the new share that starts there.

        Return None if a connection has already reached the offset.
        """
        for share in self._shares:
            if share.position < offset < share.end:
                rest = Share(offset, share.end)
                share.end = offset
                self._shares.append(rest)
                return rest
        return None

    def half_of_largest(self, at_least: int) -> range | None:
        """Return the second half of the largest share, or None if that is under `at_least` bytes. Nothing is split."""
        largest = max(self._shares, key=lambda share: share.remaining)
        half = largest.remaining // 2
        return range(largest.end - half, largest.end) if half >= at_least else None


def equal_parts(share: Share, count: int) -> list[range]:
    """Divide a share into `count` equal ranges, and return all but the first, which its own connection keeps.

    The ranges are ordered from the middle outwards: if only one request succeeds, that splits the work best.
    """
    bounds = [share.position + share.remaining * index // count for index in range(count + 1)]
    indexes = sorted(range(1, count), key=lambda index: abs(index - count / 2))
    return [range(bounds[index], bounds[index + 1]) for index in indexes]


@attrs.frozen
class Extent:
    """The byte range of a file that a response holds, and the whole file's size."""

    start: int
    # Both are None if the server does not say.
    end: int | None
    file_size: int | None


@attrs.frozen
class Version:
    """The validator and headers that identify one version of a file."""

    # A strong validator, for `If-Range`.
    validator: str
    # The headers that each response must repeat.
    headers: dict[str, str]
    size: int | None

    @classmethod
    def of(cls, response: HttpResponse) -> "Version | None":
        """Return the version that the response holds, or None if a download of it cannot safely be resumed.

        Resuming needs a body that is not compressed, and a strong `ETag` or an old enough `Last-Modified`.
        """
        tag, date = response.headers.get("etag", ""), response.headers.get("last-modified", "")
        if _is_encoded(response) or tag.startswith("W/"):
            return None
        if _STRONG_TAG.fullmatch(tag):
            return cls(tag, {"etag": tag}, response.length)
        # Azure's public blobs have a tag with no quotes, which `If-Range` cannot carry.
        if _is_settled(date, response.headers.get("date", "")):
            return cls(date, {"etag": tag, "last-modified": date}, response.length)
        return None

    def headers_for(self, start: int, end: int | None) -> Headers:
        """Return the headers that request this version's bytes from `start` up to `end`. None means the file's end."""
        # The version of Azure's API that gives tags no quotes also ignores a range with no end.
        if end is None and self.headers["etag"] not in ("", self.validator):
            end = self.size
        last = "" if end is None else end - 1
        return [("Range", f"bytes={start}-{last}"), ("If-Range", self.validator)]

    def extent_of(self, response: HttpResponse) -> Extent | None:
        """Return the range that the response holds, or None if it is not a valid range of this version.

        Some servers ignore `If-Range`, so the response's own validators are compared too.
        """
        is_same = all(response.headers.get(name, "") == value for name, value in self.headers.items())
        if not is_same or _is_encoded(response):
            return None
        # Only its size shows that a 200 holds the whole file, and not the range under the wrong status.
        is_whole = response.status == 200 and self.size is not None
        extent = Extent(0, response.length, response.length) if is_whole else _stated_extent(response)
        return extent if extent and self.size in (None, extent.file_size) else None


def is_whole_file(response: HttpResponse) -> bool:
    """Return True if the response to a request with no range holds the whole file.

    Some servers send `Content-Range` all the same, under status 200 or 206.
    """
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    if stated is None:
        return response.status == 200
    first, last, size = map(int, stated.groups())
    # A proxy that compresses leaves the range as it was.
    length = None if _is_encoded(response) else response.length
    return first == 0 and (length or last + 1) >= size


def offers_ranges(response: HttpResponse) -> bool:
    return "bytes" in response.headers.get("accept-ranges", "").lower()


def _is_encoded(response: HttpResponse) -> bool:
    return response.headers.get("content-encoding", "").lower() not in ("", "identity")


def _is_settled(last_modified: str, now: str) -> bool:
    """Return True if `Last-Modified` is far enough before the response's `Date` to be a strong validator."""
    try:
        return email.utils.parsedate_to_datetime(now) - email.utils.parsedate_to_datetime(last_modified) >= _SETTLED
    except (ValueError, TypeError, OverflowError):
        return False


def _stated_extent(response: HttpResponse) -> Extent | None:
    """Return the range in a 206 response's `Content-Range`, or None if it is missing or inconsistent."""
    stated = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    if response.status != 206 or stated is None:
        return None
    first, last, size = map(int, stated.groups())
    is_consistent = first <= last < size and response.length in (None, last + 1 - first)
    return Extent(first, last + 1, size) if is_consistent else None
