"""Finds and fills in the parameters that go with a file parameter in the same object.

There are two kinds:

- A switch says whether the content is text or base64, as in `"encoding": "base64"`.
- `Siblings` take the file's name, media type, size or digest. A wrong guess writes a file's name into somebody's
  record, so each must plainly be about the file.

There is no I/O, except that computing a digest reads the file.
"""

import base64
import hashlib
import re
from typing import TYPE_CHECKING

import attrs

from ...common.text import normalized_key, regex, word_set, words
from ...protocol.messages import Json, JsonObject, as_list
from .properties import InputField

if TYPE_CHECKING:
    from .opening import LocalFile


# In a switch's value, this stands for the file's media type.
TYPE_PLACEHOLDER = "{type}"

_SELECTS = word_set("encoding encode encoded format type mode kind")
_ABOUT_THE_RESULT = word_set("output out return result response store save include as to target")
_SAYS_RESULT = regex(r"\b(output|return|result|respon|digest)", re.I)
_BOOLEAN_NAME = regex(r"(content|data|body|input|use)?(is)?(base64|b64|binary)(encoded|encoding|content)?")
_SAYS_BASE64 = regex(r"\bbase64\b", re.I)
_FLAG = regex(r"(?<![\w-])--base64\b")
_TYPE_SUFFIX = regex(r"(?<![\w/:])[\w/<>-]*;base64(?!,)")

BASE64_WORDS = word_set("base64 b64 encoded")
_FILE_WORDS = word_set("file image pdf document attachment audio video")
# If a file parameter's name has only these words, its object as a whole stands for the file, so a `name` beside it is
# the file's name.
_PLAIN_WORDS = word_set("file content contents data bytes blob source url uri download")
_SAYS_FILE_NAME = regex(r"\bfile ?name|\bname\b.*\b(file|attachment)\b", re.I)
_SAYS_MEDIA_TYPE = regex(r"\bmime|media type|\b(file|attachment)\b|\b(image|text|application|audio|video)/", re.I)
# Matches a description that is about a part of the file, a file on the server, or the file that the tool will make.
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


def find_switch(content: InputField, others: list[InputField]) -> JsonObject:
    """Return the argument that tells the tool `content` is base64, such as `{"encoding": "base64"}`, or `{}`.

    A parameter that selects the format of the tool's result does not count.
    """
    for other in others:
        is_about_result = not _ABOUT_THE_RESULT.isdisjoint(other.words) or _SAYS_RESULT.search(other.description)
        if other.name == content.name or is_about_result:
            continue
        value = _value_for_base64(other, f"{content.text} {other.text}")
        if value is not None:
            return {other.name: value}
    return {}


def _value_for_base64(switch: InputField, said: str) -> Json:
    """Return the value that makes this parameter select base64, or None if it is not such a switch."""
    if switch.types == {"boolean"}:
        return True if _BOOLEAN_NAME.fullmatch(normalized_key(switch.name)) else None
    if switch.types != {"string"}:
        return None
    if switch.is_list:  # Hugging Face's server takes a command line.
        return ["--base64"] if _FLAG.search(said) else None
    if _SELECTS.isdisjoint(switch.words):
        return None
    if switch.choices is not None:
        return next((choice for choice in switch.choices if str(choice).lower() == "base64"), None)
    if _TYPE_SUFFIX.search(switch.text):  # As Nextcloud's server has it: "image/png;base64".
        return f"{TYPE_PLACEHOLDER};base64"
    if "encoding" in switch.words:
        return "base64" if _SAYS_BASE64.search(said) else None
    is_named_as_a_value = re.search(r"""['"`]base64['"`]""", switch.text)
    return "base64" if is_named_as_a_value else None


def switch_values(holder: JsonObject, switch: JsonObject, media_type: str) -> JsonObject:
    """Return the arguments that turn a switch on.

    They replace the model's values, which are often only the defaults. A list keeps its items and gains ours.
    """
    values = {}
    for name, value in switch.items():
        given = as_list(holder.get(name))
        if isinstance(value, list):
            value = given + [item for item in value if item not in given]
        values[name] = value.replace(TYPE_PLACEHOLDER, media_type) if isinstance(value, str) else value
    return values


def is_switched_on(holder: JsonObject, switch: JsonObject) -> bool:
    """Return True if there is a switch, and the arguments in `holder` already select base64 with it."""
    return bool(switch) and all(_has_value(holder.get(name), value) for name, value in switch.items())


def _has_value(given: Json, wanted: Json) -> bool:
    if isinstance(wanted, list):
        return all(item in as_list(given) for item in wanted)
    if isinstance(wanted, str) and isinstance(given, str):
        return given.endswith(wanted.removeprefix(TYPE_PLACEHOLDER))
    return bool(given == wanted)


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
    """The parameters that can be filled in from a file. `name`, `media_type` and `label` hold parameter names."""

    name: str | None = None
    media_type: str | None = None
    # The only media types allowed, if there is such a list.
    choices: tuple[Json, ...] | None = None
    # A parameter that the server requires but only the client would know, such as `file_id`. It gets the file's name.
    label: str | None = None
    size: InputField | None = None
    digests: tuple[Digest, ...] = ()

    @property
    def measures(self) -> list[str]:
        """The parameters that a model cannot fill in without reading the file."""
        return [field.name for field in (self.size, *self.digests) if field]

    @property
    def always_filled(self) -> list[str]:
        """The parameters that are filled in for any file, so that the model may leave them out."""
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
    """Return the words of a parameter's name, without those for the encoding: `logo_base64` gives `["logo"]`."""
    return [word for word in words(re.sub(r"(?i)base_64", "base64", name)) if word not in BASE64_WORDS]


def find_siblings(parameter: str, fields: list[InputField], *, is_alone: bool, is_nested: bool) -> Siblings:
    """Find the parameters among `fields` that take the name and media type of the file in `parameter`.

    Unless the file is the only one in its object (`is_alone`), a sibling must share its prefix, as `logo_filename` does
    with `logo_base64`. `is_nested` says that the object may stand for the file, so that a bare `name` can count.
    """
    strings = {
        normalized_key(field.name): field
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


def with_size_and_digests(siblings: Siblings, fields: list[InputField]) -> Siblings:
    """Return the siblings with those of the fields added that take the file's size or a digest of it."""
    digests = []
    for field in fields:
        name, said = normalized_key(field.name), field.text.lower()
        if field.is_list or _SAYS_ANOTHER_FILE.search(said):
            continue
        if _SIZE_NAME.fullmatch(name) and field.choices is None and (not said or re.search(r"byte|file", said)):
            siblings = attrs.evolve(siblings, size=field)
        elif name and _DIGEST_NAME.fullmatch(name) and (algorithm := _ALGORITHM.search(f"{name} {said}")):
            is_base64 = bool(re.search(r"base[ -]?64", said)) and "hex" not in said
            digests.append(Digest(field.name, algorithm[0].replace("-", ""), is_base64 or name == "contentmd5"))
    return attrs.evolve(siblings, digests=tuple(digests))


def _name_among(strings: dict[str, InputField], prefixes: list[str], stem: list[str], is_the_file: bool) -> str | None:
    """Return the name of the parameter that takes the file's name, or None."""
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
    """Return the parameter that takes the file's media type, or None."""

    def named(*endings: str) -> list[InputField]:
        keys = (prefix + ending for prefix in prefixes for ending in endings)
        return [strings[key] for key in keys if key in strings]

    candidates = named("mimetype", "mime")
    # In a CMS, "content type" means a kind of entry, so these names need a look at the description.
    candidates += [field for field in named("contenttype", "mediatype") if _may_be_media_type(field)]
    candidates += [field for field in named("type") if "mime" in field.text.lower()]
    return next(iter(candidates), None)


def _may_be_media_type(field: InputField) -> bool:
    return not field.text or bool(_SAYS_MEDIA_TYPE.search(field.text))


def siblings_in_prose(description: str) -> Siblings:
    """Return the name and media type parameters of an object whose fields are named only in its description."""
    named = {normalized_key(word): word for word in re.findall(r"""(?<=['"`])\w+(?=['"`])|\w+(?=:)""", description)}
    name = named.get("filename") or named.get("name")
    return Siblings(name, named.get("mimetype") or named.get("contenttype"))
