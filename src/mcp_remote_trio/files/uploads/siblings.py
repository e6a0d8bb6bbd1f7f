"""The parameters beside a file that can be filled in from it.

A wrong guess writes a file's name into somebody's record, so each must plainly be about the file.
"""

import base64
import hashlib
import re
from typing import TYPE_CHECKING

import attrs

from ...protocol.messages import Json, JsonObject
from ...text import squash, vocabulary, words
from .fields import InputField

if TYPE_CHECKING:
    from .opening import LocalFile
from ...text import regex

BASE64_WORDS = vocabulary("base64 b64 encoded")
_FILE_WORDS = vocabulary("file image pdf document attachment audio video")
# A parameter named only with these does not say whose file it is, so its object is the file.
_PLAIN_WORDS = vocabulary("file content contents data bytes blob source url uri download")
_SAYS_FILE_NAME = regex(r"\bfile ?name|\bname\b.*\b(file|attachment)\b", re.I)
_SAYS_MEDIA_TYPE = regex(r"\bmime|media type|\b(file|attachment)\b|\b(image|text|application|audio|video)/", re.I)
# It is about a part of the file, a file that the server has, or the one that the tool will make.
_SAYS_ANOTHER_FILE = regex(
    r"\b(to|be) (extract|download|read|retriev|fetch|find|look|search|get|open|delet|remov|replac|match|select|pull)"
    r"|\b(output|result(ing)?|generated|converted|existing|previous|exported|returned|desired|member|entry|pattern|glob|filter)\b"
    r"|\b(inside|within|in|from) (the|this|an?) (\w+ )?(archive|zip|tar|bundle|package)\b"
    r"|\b(inside|from) (the|this|an?) (\w+ )?(e-?mail|message)\b"
    r"|\bconvert (it )?(in)?to\b|^only\b",
    re.I,
)


_SIZE_NAME = regex(r"(file|content|upload)?(size|length)(inbytes|bytes)?|byte(size|length|count)")
_DIGEST_NAME = regex(r"(file|content)?(hash|digest|checksum)?(md5|sha1|sha256|sha512)?(hash|digest|checksum|hex|sum)?")
_ALGORITHM = regex(r"md5|sha-?(?:1|256|512)")


@attrs.frozen
class Digest:
    """A parameter that takes a digest of the file."""

    name: str
    algorithm: str
    is_base64: bool

    def of(self, file: "LocalFile") -> str:
        digest = hashlib.new(self.algorithm, usedforsecurity=False)
        for block in file.span.blocks():
            digest.update(block)
        return base64.b64encode(digest.digest()).decode() if self.is_base64 else digest.hexdigest()


@attrs.frozen
class Siblings:
    name: str | None = None
    media_type: str | None = None
    # The only media types allowed, if there is such a list.
    choices: tuple[Json, ...] | None = None
    # An id that only the client would know, and that the server merely requires.
    label: str | None = None
    size: InputField | None = None
    digests: tuple[Digest, ...] = ()

    @property
    def measures(self) -> list[str]:
        """The parameters that a model cannot fill in without reading the file."""
        return [field.name for field in (self.size, *self.digests) if field]

    @property
    def always_filled(self) -> list[str]:
        media_type = self.media_type if self.choices is None else None
        return [name for name in (self.name, media_type, self.label) if name] + self.measures

    def values_for(self, file: "LocalFile", given: JsonObject) -> JsonObject:
        """Return what to add to the arguments `given`. A digest reads the whole file, so that blocks."""
        values = {self.name: file.name, self.label: file.name}
        if self.choices is None or file.media_type in self.choices:
            values[self.media_type] = file.media_type
        # What the model gave stands, except a size, which it can only have guessed.
        found: JsonObject = {key: value for key, value in values.items() if key is not None and not given.get(key)}
        if self.size is not None:
            found[self.size.name] = str(file.size) if self.size.types == {"string"} else file.size
        return found | {digest.name: digest.of(file) for digest in self.digests if not given.get(digest.name)}


def stem_of(name: str) -> list[str]:
    return [word for word in words(re.sub(r"(?i)base_64", "base64", name)) if word not in BASE64_WORDS]


def find_siblings(parameter: str, fields: list[InputField], *, is_alone: bool, is_nested: bool) -> Siblings:
    """With several files in one object, a sibling must share its file's prefix."""
    strings = {
        squash(field.name): field
        for field in fields
        if field.name != parameter and field.is_one_string and not _SAYS_ANOTHER_FILE.search(field.text)
    }
    stem = stem_of(parameter)
    prefixes = ["".join(stem), *stem[:1]]
    if is_alone:
        prefixes += ["", "file"]
    is_the_file = is_nested and _PLAIN_WORDS.issuperset(stem)

    name = _name_among(strings, prefixes, stem, is_the_file)
    media_type = _media_type_among(strings, prefixes)
    if media_type is None:
        return Siblings(name)
    return Siblings(name, media_type.name, media_type.choices)


def with_measures(siblings: Siblings, fields: list[InputField]) -> Siblings:
    """Add those of the fields that take the file's size or a digest of it."""
    digests = []
    for field in fields:
        name, said = squash(field.name), field.text.lower()
        if field.is_list or _SAYS_ANOTHER_FILE.search(said):
            continue
        if _SIZE_NAME.fullmatch(name) and field.choices is None and (not said or re.search(r"byte|file", said)):
            siblings = attrs.evolve(siblings, size=field)
        elif name and _DIGEST_NAME.fullmatch(name) and (algorithm := _ALGORITHM.search(f"{name} {said}")):
            is_base64 = bool(re.search(r"base[ -]?64", said)) and "hex" not in said
            digests.append(Digest(field.name, algorithm[0].replace("-", ""), is_base64 or name == "contentmd5"))
    return attrs.evolve(siblings, digests=tuple(digests))


def _name_among(strings: dict[str, InputField], prefixes: list[str], stem: list[str], is_the_file: bool) -> str | None:
    for prefix in prefixes:
        if field := strings.get(f"{prefix}filename"):
            return field.name
    for prefix in prefixes:
        field = strings.get(f"{prefix}name")
        if field is None:
            continue
        # `company_logo_name` is the logo's, but `company_name` is not.
        has_files_prefix = prefix in _FILE_WORDS or (len(stem) > 1 and prefix == "".join(stem))
        if has_files_prefix or (is_the_file and not prefix) or _SAYS_FILE_NAME.search(field.text):
            return field.name
    return None


def _media_type_among(strings: dict[str, InputField], prefixes: list[str]) -> InputField | None:
    def named(*endings: str) -> list[InputField]:
        keys = (prefix + ending for prefix in prefixes for ending in endings)
        return [strings[key] for key in keys if key in strings]

    candidates = named("mimetype", "mime")
    # A CMS has content types of another sort.
    candidates += [field for field in named("contenttype", "mediatype") if _may_be_media_type(field)]
    candidates += [field for field in named("type") if "mime" in field.text.lower()]
    return next(iter(candidates), None)


def _may_be_media_type(field: InputField) -> bool:
    return not field.text or bool(_SAYS_MEDIA_TYPE.search(field.text))


def siblings_in_prose(description: str) -> Siblings:
    """For an object whose fields are only named in its description."""
    named = {squash(word): word for word in re.findall(r"""(?<=['"`])\w+(?=['"`])|\w+(?=:)""", description)}
    name = named.get("filename") or named.get("name")
    return Siblings(name, named.get("mimetype") or named.get("contenttype"))
