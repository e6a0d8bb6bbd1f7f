"""What a key in a tool's result, and the keys beside it, say about its value. No I/O."""

import functools
import posixpath

from ...blobs.text import Text, length_of
from ...protocol.messages import Json, JsonObject, as_text
from ...text import cache_by_name, squash, vocabulary, words
from .candidates import Base64Hint, FileInfo

_NEVER_CONTENT = vocabulary("id ids token cursor name type path size encoding url")
_NOT_CONTENT = vocabulary("key signature hash digest checksum etag secret nonce sha sha1 sha256 md5 state")
_BASE64 = vocabulary("base64 b64")
_MEDIA = vocabulary("file image img photo picture screenshot audio pdf document attachment media export")
_CARRIERS = vocabulary("content contents data bytes binary blob")
_VAGUE = _MEDIA | _CARRIERS | vocabulary("body payload result output value raw text video chart")
# A key with one of these holds another rendering of the thing that its siblings describe.
_RENDERINGS = vocabulary("pdf png jpg jpeg svg csv zip docx xlsx thumbnail preview")
# What is shown beside a thing, or says who made it, and is not the thing that was asked for.
_INCIDENTAL = vocabulary(
    "profile avatar thumbnail thumbnails thumb icon icons favicon logo preview banner cover background og twitter "
    "metadata meta user users owner owners author sender creator assignee member contact person account auth "
    "authorization consent"
)

# Sibling keys, in the spelling that `squash` gives, best first.
_NAME_KEYS = ("filename", "originalfilename", "origname", "name", "filepath", "path")
_TYPE_KEYS = ("mimetype", "contenttype", "mediatype", "mime")
_ENCODING_KEYS = ("encoding", "contentencoding", "contenttransferencoding")
_TOTAL_KEYS = ("totalsizebytes", "totalsize", "totalbytes")
_SIZE_KEYS = (*_TOTAL_KEYS, "filesize", "sizebytes", "sizeinbytes", "size")
_LENGTH_KEYS = ("bytes", "length", "bytelength", "bytecount", "contentlength")
_OFFSET_KEYS = ("chunkstartbyte", "startbyte", "offset", "byteoffset")
_RETURNED_KEYS = ("bytesreturned", "bytesread", "returnedbytes")
_NEXT_KEYS = ("nextoffset", "nextstartbyte", "nextbyte")
_INDEX_KEYS = ("chunkindex", "chunknumber", "chunk")
_COUNT_KEYS = ("totalchunks", "chunkcount", "numchunks")
_MORE_KEYS = ("truncated", "istruncated", "wastruncated", "hasmore", "partial", "ispartial")
_END_KEYS = ("isfinalchunk", "isfinal", "islastchunk", "eof")
_PERSON_KEYS = vocabulary("username screenname login email realname firstname givenname")
_RECORD_KEYS = vocabulary(
    "id etag weburl htmlurl webviewlink permalink createdat updatedat modifiedat createdtime modifiedtime "
    "createddatetime lastmodifieddatetime lastmodified"
)


@cache_by_name
def base64_hint(key: str) -> Base64Hint:
    key_words = set(words(key))
    if key_words & _NEVER_CONTENT:
        return Base64Hint.NO
    if key_words & _NOT_CONTENT:  # A `signature_base64` may still be a picture.
        return Base64Hint.VAGUE if key_words & _BASE64 else Base64Hint.NO
    if key_words & _BASE64:
        return Base64Hint.STATED
    carriers = key_words & _CARRIERS
    if len(carriers) > 1 or (carriers and key_words & _MEDIA):
        return Base64Hint.LIKELY
    return Base64Hint.VAGUE if key_words & _VAGUE else Base64Hint.NO


def is_incidental(key: str) -> bool:
    return not _INCIDENTAL.isdisjoint(words(key))


def is_secret_key(key: str) -> bool:
    return not _NOT_CONTENT.isdisjoint(words(key))


def is_size_or_encoding(key: str) -> bool:
    return squash(key) in _SIZE_KEYS + _LENGTH_KEYS + _ENCODING_KEYS


class SiblingFields:
    """What the keys of one object say about a file in it."""

    def __init__(self, holder: JsonObject) -> None:
        self._holder = holder
        self._values = {squash(name): value for name, value in holder.items()}

    def info(self, key: str = "") -> FileInfo:
        """`pdf_name` goes with `pdf_base64`. A plain `name` may be that of the document it was made from."""
        prefix = _subject_of(key)
        name = self._text(_NAME_KEYS)
        media_type = self._text(_TYPE_KEYS) or self._text(_TYPE_KEYS, "file")
        if prefix in _RENDERINGS and not (name or "").lower().endswith(f".{prefix}"):
            media_type = None
            if name:
                suffix = f"-{prefix}" if is_incidental(prefix) else f".{prefix}"
                name = posixpath.splitext(name)[0] + suffix
        return FileInfo(self._text(_NAME_KEYS, prefix) or name, self._text(_TYPE_KEYS, prefix) or media_type)

    def encoding_of(self, key: str) -> str:
        """A stated encoding is about one value only: the longest that could be the content."""
        stated = (self._text(_ENCODING_KEYS) or "").lower()
        return stated if stated and key == self._content_key else ""

    @property
    def holds_base64(self) -> bool:
        """Whether the file itself is here, so that a link to it need not be followed."""
        return self._text(_ENCODING_KEYS) == "base64" and bool(self._holder.get(self._content_key or ""))

    @property
    def total_size(self) -> int | None:
        return next(iter(self._numbers(_SIZE_KEYS)), None)

    @property
    def offset(self) -> int | None:
        return next(iter(self._numbers(_OFFSET_KEYS)), None)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._numbers(_SIZE_KEYS + _LENGTH_KEYS)

    @property
    def is_person(self) -> bool:
        return not _PERSON_KEYS.isdisjoint(self._values)

    @property
    def is_file_record(self) -> bool:
        """Whether it reads like a storage service's entry for a file."""
        has_name_and_size = self._text(_NAME_KEYS) is not None and self.total_size is not None
        return has_name_and_size and not _RECORD_KEYS.isdisjoint(self._values)

    def part_under(self, key: str, length: int, asked_offset: Json) -> str | None:
        """Which part of a file the `length` characters of base64 under `key` are. None if they are all of it."""
        has_more = self._says_there_is_more(key)
        is_short = self._states_more_bytes_than(key, length)
        # Without any of these, an offset may be where a whole file lay inside another.
        is_paged = has_more is not None or is_short or bool(self._numbers(_TOTAL_KEYS))

        index = next(iter(self._numbers(_INDEX_KEYS)), None)
        is_one_of_several = any(count > 1 for count in self._numbers(_COUNT_KEYS)) or (is_paged and (index or 0) > 1)
        if index is not None and is_one_of_several:
            return f"chunk-{index}"
        offset = self.offset
        if offset is None:
            offset = whole_number(asked_offset) or 0
        return f"from-{offset}" if has_more or is_short or (is_paged and offset) else None

    def _says_there_is_more(self, key: str) -> bool | None:
        """None if it says nothing either way."""
        flags = [self._values.get(name) for name in (*_MORE_KEYS, f"{_subject_of(key)}truncated")]
        ends = [self._values.get(name) for name in _END_KEYS]
        if any(isinstance(flag, bool) for flag in flags + ends):
            return any(flag is True for flag in flags) or any(end is False for end in ends)
        if self._values.keys().isdisjoint(_NEXT_KEYS):
            return None
        return any(next_offset not in (0, self.total_size) for next_offset in self._numbers(_NEXT_KEYS))

    def _states_more_bytes_than(self, key: str, length: int) -> bool:
        if _subject_of(key) in _RENDERINGS:
            return False
        # A plain size may be that of what it was made from, unless a range stands beside it.
        has_range = bool(self._numbers(_OFFSET_KEYS + _RETURNED_KEYS))
        totals = self._numbers(_SIZE_KEYS if has_range else _TOTAL_KEYS)
        # Some servers count the base64 itself.
        return any(total > length * 3 // 4 and total != length for total in totals)

    @functools.cached_property
    def _content_key(self) -> str | None:
        texts = [key for key, value in self._holder.items() if isinstance(value, Text)]
        hinted = [key for key in texts if base64_hint(key) is not Base64Hint.NO]
        return max(hinted, key=lambda key: length_of(self._holder[key]), default=None)

    def _text(self, keys: tuple[str, ...], prefix: str = "") -> str | None:
        for key in keys:
            text = as_text(self._values.get(prefix + key))
            if text:
                return text
        return None

    def _numbers(self, keys: tuple[str, ...]) -> tuple[int, ...]:
        numbers = (whole_number(self._values[key]) for key in keys if key in self._values)
        return tuple(number for number in numbers if number is not None)


def _subject_of(key: str) -> str:
    """`pdf`, for `pdf_base64`."""
    return next((word for word in words(key) if word not in _BASE64), "")


class SiblingCache:
    """So that an object with many keys is read once, and not once for each."""

    def __init__(self) -> None:
        self._by_holder: dict[int, SiblingFields] = {}

    def of(self, holder: JsonObject) -> SiblingFields:
        # Each entry keeps its object alive, so the id stays its own.
        if id(holder) not in self._by_holder:
            self._by_holder[id(holder)] = SiblingFields(holder)
        return self._by_holder[id(holder)]


def whole_number(value: Json) -> int | None:
    """Google's APIs send sizes as strings."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 19:
        return int(value)
    return value if type(value) is int and value >= 0 else None
