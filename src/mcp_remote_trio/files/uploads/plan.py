"""Decides which local files a call's arguments name. No I/O.

`plan_uploads` walks the arguments beside their schema, and maps the path parameters that `input_schema` offered back to
the tool's own. It works on a copy, and never modifies the caller's arguments. Whatever depends on the disk, such as
whether a doubtful path exists, is left to `sending`.
"""

import collections
import re
from collections.abc import Iterator

import attrs

from ...blobs.codec import loads
from ...blobs.places import Place, looks_like_json, strings_in
from ...blobs.text import LongText, Text, start_of
from ...common.text import regex, word_set, words
from ...errors import FileError, MessageError
from ...protocol.messages import Json, JsonObject, as_list
from ...protocol.schemas import SchemaCursor, description_of
from ...tools.rules import ANY, Form, JsonPath
from ..paths import is_data_uri, is_rooted, looks_local
from .markers import PREFIX, parse_marker
from .parameters import ATTACHMENT_SOURCE, FileParameter, FileParameters, Offer
from .schema_marks import SchemaMark
from .siblings import Siblings, is_switched_on

_PATH_KEY = regex(r"paths?_?\d*$", re.I)
_QUOTED_PATH = r"""['"](/|~|file:|[a-z]:\\)"""
_PATH_KEY_IN_JSON = regex(rf"""(paths?_?\d*|source|ur[il])\\?['"]\s*:|{_QUOTED_PATH}""", re.I)
# Base64 can look like an absolute path: a JPEG's starts with "/9j/".
_COULD_BE_BASE64 = regex(r"[A-Za-z0-9+/_=\r\n-]*")
_CONTENT_WORDS = word_set("content contents data bytes blob payload base64 b64 raw")
_SAYS_CONTENT = regex(r"base[ -]?64|\bb64\b|\bbinary\b|\bbytes?\b", re.I)
_SAYS_PATH = regex(r"\b(file)?paths?\b|\bfile:|\bfolder\b|\bdirectory\b", re.I)
_FILE_WORDS = word_set("file files filename")


@attrs.frozen(kw_only=True, eq=False)
class Upload:
    """A file that is to become the value at one place in the arguments."""

    place: Place
    # A path, or a `data:` URI.
    source: Text
    form: Form
    # Why the value is treated as a file. The debug log prints this.
    reason: str
    # True if `source` may not be a path at all. If there is no such file, the value is then sent unchanged.
    is_doubtful: bool = False
    siblings: Siblings = Siblings()
    switch: JsonObject = attrs.field(factory=dict)
    mark: SchemaMark | None = None


@attrs.frozen(eq=False)
class Mention:
    """A string argument that is not an upload, but may be a path or may contain a saved file's path.

    `put_back` decides whether a saved file's content belongs there.
    """

    place: Place
    text: Text
    # The schema's description and format for this argument.
    description: str = ""

    @property
    def key(self) -> str:
        """The name of the nearest enclosing property, skipping list indexes."""
        return next((step for step in reversed(self.place) if isinstance(step, str)), "")

    @property
    def said(self) -> str:
        """The words of the key, followed by the description."""
        return " ".join([*words(self.key), self.description])

    @property
    def takes_path(self) -> bool:
        """Whether the key or description says that the parameter takes a path."""
        return bool(_SAYS_PATH.search(self.said)) or not _FILE_WORDS.isdisjoint(words(self.key)[-1:])

    @property
    def takes_content(self) -> bool:
        """Whether the key or description says that the parameter takes a file's content, and mentions no path."""
        is_content = not _CONTENT_WORDS.isdisjoint(words(self.key)[-1:]) or _SAYS_CONTENT.search(self.said)
        return bool(is_content) and not _SAYS_PATH.search(self.said)


@attrs.frozen
class UploadPlan:
    """The files to send with one tool call, and the arguments to put them into."""

    # A copy of the arguments, with the gateway's own parameter names. Each upload and mention has its place in it.
    arguments: Json
    uploads: list[Upload]
    mentions: list[Mention]
    # Whether one of our path parameters was taken out, so that the arguments differ even with no upload.
    is_renamed: bool


def may_name_files(value: Json) -> bool:
    """Return True if the arguments might name a file. This quick test spares most calls a schema lookup."""
    if isinstance(value, dict):
        return any(_PATH_KEY.search(key) or may_name_files(item) for key, item in value.items())
    if isinstance(value, list):
        return any(map(may_name_files, value))
    if looks_like_json(value):
        return any(PREFIX in text or _PATH_KEY_IN_JSON.search(text) for text in strings_in(value))
    return is_data_uri(value) or looks_local(value) or (isinstance(value, str) and PREFIX in value[:100])


def surely_names_a_file(value: Json, key: str = "") -> bool:
    """Return True if the arguments have a rooted path under a key that suggests a file, such as `file_path`.

    Without the tool's schema, such a call would send the path where the file belongs.
    """
    if isinstance(value, dict):
        return any(surely_names_a_file(item, name) for name, item in value.items())
    if isinstance(value, list):
        return any(surely_names_a_file(item, key) for item in value)
    is_key_for_files = _PATH_KEY.search(key) or not {"source", "url", "uri", "base64"}.isdisjoint(words(key))
    return bool(is_key_for_files) and isinstance(value, str) and is_rooted(value)


def has_any_of(signs: tuple[str, ...], value: Json) -> bool:
    """Return True if any string in a JSON value contains one of the substrings `signs`."""
    return any(sign in text for text in strings_in(value) for sign in signs)


def schema_suggested_by(value: Json) -> JsonObject:
    """Return a schema with the keys of these arguments, so that a name such as `file_base64` can still be judged."""
    if isinstance(value, dict):
        properties = {key: schema_suggested_by(item) for key, item in value.items() if not _PATH_KEY.search(key)}
        return {"type": "object", "properties": properties, "additionalProperties": True}
    if isinstance(value, list):
        return {"type": "array", "items": schema_suggested_by(value[0]) if value else {}}
    return {"type": "string"} if isinstance(value, Text) else {}


def plan_uploads(arguments: Json, parameters: FileParameters, signs: tuple[str, ...] = ()) -> UploadPlan:
    """Return the plan for one tool's arguments.

    `signs` are substrings that suggest a saved file's path. A string that contains one becomes a `Mention`.
    """
    planner = _Planner(parameters, signs)
    copied = planner.copy(arguments, SchemaCursor.of(parameters.root), (), ())
    return UploadPlan(copied, planner.uploads, planner.mentions, planner.taken_out > 0)


def mentions_in(value: Json, signs: tuple[str, ...], place: Place = ()) -> Iterator[Mention]:
    """Yield a `Mention` for each string that contains one of the `signs`, in a JSON document that has no schema."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from mentions_in(item, signs, (*place, key))
    elif has_any_of(signs, value):
        yield Mention(place, value)


class _Planner:
    """Copies the arguments while walking their schema, and collects the uploads and mentions.

    In each method, `place` locates a value exactly, as in `("files", 0, "data")`. `path` is the same location as the
    rules write it, with `*` for a list index.
    """

    def __init__(self, parameters: FileParameters, signs: tuple[str, ...]) -> None:
        self.uploads: list[Upload] = []
        self.mentions: list[Mention] = []
        self._parameters = parameters
        self._signs = signs
        self._declared: dict[SchemaCursor, list[FileParameter]] = {}
        # How many of our path parameters have been taken out, with or without a file.
        self.taken_out = 0
        # The schemas of the latest list, since a list of strings is described as a whole.
        self._list_forms: list[JsonObject] = []

    def copy(self, value: Json, cursor: SchemaCursor, place: Place, path: JsonPath) -> Json:
        """Return a copy of a value with the tool's own parameter names, and plan the files that it names."""
        # A model may give one object for a list of them, or the reverse, and a lenient server takes that.
        if isinstance(value, dict) and cursor.types == {"array"}:
            return self._copy_object(value, cursor.item(), place, (*path, ANY))
        if isinstance(value, dict):
            return self._copy_object(value, cursor, place, path)
        if isinstance(value, list):
            self._list_forms = cursor.forms
            item_cursor = cursor if cursor.types == {"object"} else cursor.item()
            return [self.copy(item, item_cursor, (*place, index), (*path, ANY)) for index, item in enumerate(value)]
        if looks_like_json(value) and cursor.types & {"array", "object"}:
            return self._copy_json_string(value, cursor, place, path)
        self._plan_string(value, cursor, place, path)
        return value

    def _plan_string(self, value: Json, cursor: SchemaCursor, place: Place, path: JsonPath) -> None:
        """Record an upload if the value is a marker, or a mention if it may be or contain a path."""
        if marker := parse_marker(value):
            self.uploads.append(
                Upload(
                    place=place,
                    source=marker.path,
                    form=marker.form,
                    reason="a marker names it",
                    is_doubtful=marker.is_doubtful,
                )
            )
        elif isinstance(value, Text) and (looks_local(value) or has_any_of(self._signs, value)):
            forms = cursor.forms + (self._list_forms if path[-1:] == (ANY,) else [])
            said = " ".join([description_of(forms), *(str(form.get("format", "")) for form in forms)])
            self.mentions.append(Mention(place, value, "path" if self._parameters.is_left_alone(path) else said))

    def _copy_object(self, value: JsonObject, cursor: SchemaCursor, place: Place, path: JsonPath) -> JsonObject:
        if cursor not in self._declared:
            self._declared[cursor] = _distinct(self._parameters.declared_at(cursor), cursor)
        copied = dict(value)
        planned: set[str] = set()
        for parameter in self._declared[cursor] + self._parameters.undeclared_at(cursor, path):
            if parameter.name not in planned and self._plan_parameter(copied, parameter, (*place, parameter.name)):
                planned.add(parameter.name)
        for key in [key for key in copied if key not in planned]:
            copied[key] = self.copy(copied[key], cursor.at(key), (*place, key), (*path, key))
        return copied

    def _copy_json_string(self, text: Text, cursor: SchemaCursor, place: Place, path: JsonPath) -> Json:
        """Plan the files in a list or object that was sent as a JSON string, as some clients do.

        Return the parsed value if it has an upload or one of our path parameters, and otherwise the string unchanged.
        """
        uploads, mentions, taken_out = len(self.uploads), len(self.mentions), self.taken_out
        try:
            copied = self.copy(loads(text), cursor, place, path)
        except MessageError as error:
            self._refuse_if_meant_for_us(start_of(text), path, error)
        else:
            # Where the tool takes a string too, a marker in it is only text.
            if (len(self.uploads) > uploads and "string" not in cursor.types) or self.taken_out > taken_out:
                return copied
        del self.uploads[uploads:], self.mentions[mentions:]
        self._plan_string(text, cursor, place, path)
        return text

    def _refuse_if_meant_for_us(self, text: str, path: JsonPath, error: MessageError) -> None:
        """Raise `FileError` if malformed JSON seems to give a file's path, since that file would not be sent."""
        for parameter in [*self._parameters.found, ATTACHMENT_SOURCE]:
            key = rf"\b{re.escape(parameter.path_name)}\b"
            if re.search(rf"{key}\W{{1,5}}{_QUOTED_PATH}" if parameter.name == parameter.path_name else key, text):
                raise FileError(f"`{'.'.join(path)}` was given as text that {error}. Give the list or object itself.")

    def _plan_parameter(self, holder: JsonObject, parameter: FileParameter, place: Place) -> bool:
        """Plan the files that one parameter is given, and return True if there are any.

        This modifies `holder`: the path parameter is removed, and its value moves to the tool's own parameter.
        """
        before = len(self.uploads)
        sources = []
        if parameter.path_name != parameter.name and parameter.path_name in holder:
            self.taken_out += 1
            given = holder.pop(parameter.path_name)
            # Models fill in optional parameters that they do not mean.
            if given not in (None, "", [], [""]):
                sources = [_source_in(item, parameter) for item in _as_items(given, parameter)]
        value = holder.get(parameter.name)
        if parameter.is_list and not parameter.usage.may_mean_a_path and _is_json_list_of_paths(value):
            value = holder[parameter.name] = _as_items(value, parameter)

        reason = f"`{parameter.path_name}` names it"
        if parameter.is_list and (sources or isinstance(value, list)):
            holder[parameter.name] = [*as_list(value), *sources]
            for index, item in enumerate(as_list(value)):
                self._plan_path_in_original(item, parameter, (*place, index), is_switched=False)
            for index, source in enumerate(sources, len(as_list(value))):
                self._add((*place, index), source, parameter, reason)
        elif sources and parameter.usage.form is Form.UPLOAD_URL:
            self._add((*place[:-1], parameter.path_name), sources[0], parameter, reason)
        elif sources and value:
            raise FileError(f"Give either `{parameter.path_name}` or `{parameter.name}`, not both.")
        elif sources:
            holder[parameter.name] = sources[0]
            self._add(place, sources[0], parameter, reason)
        else:
            self._plan_path_in_original(value, parameter, place, is_switched_on(holder, parameter.usage.switch))
        return len(self.uploads) > before

    def _plan_path_in_original(self, value: Json, parameter: FileParameter, place: Place, is_switched: bool) -> None:
        """Plan an upload if the model gave a path in the tool's own parameter, which takes the file itself.

        `is_switched` is True if the model also selected base64, so that the path cannot be meant as plain text.
        """
        usage, reason = parameter.usage, f"`{parameter.name}` takes a file, and was given a path"
        if marker := parse_marker(value):
            if usage.form in (marker.form, Form.FILE_INPUT):
                self._add(place, marker.path, parameter, "a marker names it", marker.is_doubtful)
            else:
                self._plan_string(value, SchemaCursor.of({}), place, ())
        elif usage.offer is Offer.IN_PLACE and usage.form is Form.HOSTED_URL and is_data_uri(value):
            if self._parameters.is_hosting:
                self._add(place, value, parameter, f"`{parameter.name}` takes a URL, and was given a data: URI")
        elif looks_local(value) and usage.offer is Offer.IN_PLACE:
            if is_rooted(value) or not usage.may_mean_a_path:
                self._add(place, value, parameter, reason, is_doubtful=usage.form is Form.BASE64)
        elif looks_local(value) and (is_switched or not usage.may_mean_a_path):
            is_bare_name = not is_rooted(value) and usage.offer is Offer.BESIDE
            self._add(place, value, parameter, reason, is_bare_name or bool(_COULD_BE_BASE64.fullmatch(value)))

    def _add(
        self, place: Place, source: Text, parameter: FileParameter, reason: str, is_doubtful: bool = False
    ) -> None:
        usage = parameter.usage
        upload = Upload(
            place=place,
            source=source,
            form=usage.form,
            reason=reason,
            is_doubtful=is_doubtful,
            siblings=parameter.siblings,
            switch=usage.switch,
            mark=usage.mark,
        )
        self.uploads.append(upload)


def _distinct(parameters: list[FileParameter], cursor: SchemaCursor) -> list[FileParameter]:
    """Return one parameter for each path name, since the branches of a union may repeat a parameter.

    If another branch uses the name for something that is not a file, the parameter gets `may_mean_a_path`.
    """
    counts = collections.Counter(parameter.name for parameter in parameters)
    distinct: dict[str, FileParameter] = {}
    for parameter in parameters:
        if counts[parameter.name] < len(cursor.properties.get(parameter.name, ())):
            parameter = attrs.evolve(parameter, usage=attrs.evolve(parameter.usage, may_mean_a_path=True))
        distinct.setdefault(parameter.path_name, parameter)
    return list(distinct.values())


def _is_json_list_of_paths(value: Json) -> bool:
    return isinstance(value, str) and value.startswith("[") and bool(re.search(rf"{_QUOTED_PATH}[^\"]*\.", value))


def _as_items(given: Json, parameter: FileParameter) -> list[Json]:
    """Return a path parameter's value as a list, parsing a list that was sent as a JSON string."""
    if parameter.is_list and isinstance(given, str) and looks_like_json(given):
        try:
            given = loads(given)
        except MessageError as error:
            raise FileError(f"`{parameter.path_name}` takes a list of paths, and this text {error}.") from None
    return given if parameter.is_list and isinstance(given, list) else [given]


def _source_in(given: Json, parameter: FileParameter) -> Text:
    """Return the path or `data:` URI in one value of a path parameter. Raise `FileError` for any other value."""
    marker = parse_marker(given)
    if marker is not None:
        return marker.path
    if isinstance(given, str) or (isinstance(given, LongText) and is_data_uri(given)):
        return given
    raise FileError(f"`{parameter.path_name}` takes a file's absolute path, not its contents.")
