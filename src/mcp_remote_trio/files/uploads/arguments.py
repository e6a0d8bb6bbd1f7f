"""Finds the local files that a call's arguments name. No I/O."""

import collections
import re

import attrs

from ...blobs.codec import loads
from ...blobs.text import LongText, Text, start_of
from ...errors import FileError, MessageError
from ...protocol.messages import Json, JsonObject, as_list
from ...protocol.schemas import SchemaCursor
from ...text import words
from ...tools.rules import ANY, Form, JsonPath
from ..extension.marks import Mark
from ..paths import is_data_uri, is_rooted, looks_local
from .markers import PREFIX, parse_marker
from .parameters import ATTACHMENT_SOURCE, FileParameter, FileParameters, Offer
from .siblings import Siblings
from .switches import is_switched_on

_PATH_KEY = re.compile(r"paths?_?\d*$", re.I)
_QUOTED_PATH = r"""['"](/|~|file:|[a-z]:\\)"""
_PATH_KEY_IN_JSON = re.compile(rf"""(paths?_?\d*|source|ur[il])\\?['"]\s*:|{_QUOTED_PATH}""", re.I)
# A JPEG's base64 starts with a slash.
_COULD_BE_BASE64 = re.compile(r"[A-Za-z0-9+/_=\r\n-]*")


@attrs.frozen(kw_only=True, eq=False)
class Upload:
    """`holder[key]` is to become the file."""

    holder: JsonObject | list[Json]
    key: str | int
    # A path, or a `data:` URI.
    source: Text
    form: Form
    # It may be no path at all. If there is no such file, the value stays as it is.
    is_doubtful: bool = False
    siblings: Siblings = Siblings()
    switch: JsonObject = attrs.field(factory=dict)
    mark: Mark | None = None


def may_name_files(value: Json) -> bool:
    """A quick test, which spares most calls a look at the schema."""
    if isinstance(value, dict):
        return any(_PATH_KEY.search(key) or may_name_files(item) for key, item in value.items())
    if isinstance(value, list):
        return any(map(may_name_files, value))
    if isinstance(value, str) and _looks_like_json(value):
        return PREFIX in value or bool(_PATH_KEY_IN_JSON.search(value))
    return is_data_uri(value) or looks_local(value) or (isinstance(value, str) and PREFIX in value[:100])


def surely_names_a_file(value: Json, key: str = "") -> bool:
    """Whether a path would be sent in a file's place, if we went on without the schema."""
    if isinstance(value, dict):
        return any(surely_names_a_file(item, name) for name, item in value.items())
    if isinstance(value, list):
        return any(surely_names_a_file(item, key) for item in value)
    is_key_for_files = _PATH_KEY.search(key) or not {"source", "url", "uri", "base64"}.isdisjoint(words(key))
    return bool(is_key_for_files) and isinstance(value, str) and is_rooted(value)


def plan_uploads(arguments: Json, parameters: FileParameters) -> tuple[Json, list[Upload]]:
    """A copy of the arguments under the gateway's own names, and the uploads that complete it."""
    planner = _Planner(parameters)
    return planner.copy(arguments, SchemaCursor.of(parameters.root), ()), planner.uploads


class _Planner:
    def __init__(self, parameters: FileParameters) -> None:
        self.uploads: list[Upload] = []
        self._parameters = parameters
        self._declared: dict[SchemaCursor, list[FileParameter]] = {}
        # How many of our path parameters have been taken out, with or without a file.
        self._taken_out = 0

    def copy(self, value: Json, cursor: SchemaCursor, place: JsonPath) -> Json:
        # A model may give one object for a list of them, or the reverse, and a lenient server takes that.
        if isinstance(value, dict) and cursor.types == {"array"}:
            return self._copy_object(value, cursor.item(), (*place, ANY))
        if isinstance(value, dict):
            return self._copy_object(value, cursor, place)
        if isinstance(value, list):
            item_cursor = cursor if cursor.types == {"object"} else cursor.item()
            items = [self.copy(item, item_cursor, (*place, ANY)) for item in value]
            for index in range(len(items)):
                self._plan_marker(items, index)
            return items
        if isinstance(value, Text) and _looks_like_json(start_of(value)) and cursor.types & {"array", "object"}:
            return self._copy_json_string(value, cursor, place)
        return value

    def _copy_object(self, value: JsonObject, cursor: SchemaCursor, place: JsonPath) -> JsonObject:
        parameters = self._parameters_at(cursor, place)
        path_names = {parameter.path_name for parameter in parameters if parameter.name != parameter.path_name}
        copied = {
            key: item if key in path_names else self.copy(item, cursor.at(key), (*place, key))
            for key, item in value.items()
        }
        planned = set()
        for parameter in parameters:
            if parameter.name not in planned and self._plan_parameter(copied, parameter):
                planned.add(parameter.name)
        for key in copied:
            if key not in planned:
                self._plan_marker(copied, key)
        return copied

    def _parameters_at(self, cursor: SchemaCursor, place: JsonPath) -> list[FileParameter]:
        if cursor not in self._declared:
            self._declared[cursor] = _distinct(self._parameters.declared_at(cursor), cursor)
        return self._declared[cursor] + self._parameters.undeclared_at(cursor, place)

    def _copy_json_string(self, text: Text, cursor: SchemaCursor, place: JsonPath) -> Json:
        """Some clients send a list or an object as its JSON. It stays so unless it names a file."""
        try:
            parsed = loads(text)
        except MessageError as error:
            self._refuse_if_meant_for_us(start_of(text), place, error)
            return text
        uploads, taken_out = len(self.uploads), self._taken_out
        copied = self.copy(parsed, cursor, place)
        # Where the tool takes a string too, a marker in it is only text.
        has_file = len(self.uploads) > uploads and "string" not in cursor.types
        if has_file or self._taken_out > taken_out:
            return copied
        del self.uploads[uploads:]
        return text

    def _refuse_if_meant_for_us(self, text: str, place: JsonPath, error: MessageError) -> None:
        for parameter in [*self._parameters.found, ATTACHMENT_SOURCE]:
            key = rf"\b{re.escape(parameter.path_name)}\b"
            if re.search(rf"{key}\W{{1,5}}{_QUOTED_PATH}" if parameter.name == parameter.path_name else key, text):
                raise FileError(f"`{'.'.join(place)}` was given as text that {error}. Give the list or object itself.")

    def _plan_parameter(self, holder: JsonObject, parameter: FileParameter) -> bool:
        """Whether it is to hold a file."""
        if parameter.path_name != parameter.name and parameter.path_name in holder:
            self._taken_out += 1
            given = holder.pop(parameter.path_name)
            # Models fill in optional parameters that they do not mean.
            if given not in (None, "", [], [""]):
                self._plan_paths(holder, parameter, given)
                return True
        value = holder.get(parameter.name)
        if parameter.is_list and not parameter.usage.may_mean_a_path and _is_json_list_of_paths(value):
            value = holder[parameter.name] = _as_items(value, parameter)
        if parameter.is_list and isinstance(value, list):
            for index in range(len(value)):
                self._plan_path_in_original(value, index, parameter, is_switched=False)
            return False
        marker = parse_marker(value)
        if marker is not None and parameter.usage.form in (marker.form, Form.FILE_INPUT):
            self._add(holder, parameter.name, marker.path, parameter, marker.is_doubtful)
            return True
        is_switched = is_switched_on(holder, parameter.usage.switch)
        return self._plan_path_in_original(holder, parameter.name, parameter, is_switched)

    def _plan_paths(self, holder: JsonObject, parameter: FileParameter, given: Json) -> None:
        sources = [_source_in(item, parameter) for item in _as_items(given, parameter)]
        if parameter.is_list:
            items = holder[parameter.name] = as_list(holder.get(parameter.name))
            for source in sources:
                items.append(source)
                self._add(items, len(items) - 1, source, parameter)
            return
        if holder.get(parameter.name):
            raise FileError(f"Give either `{parameter.path_name}` or `{parameter.name}`, not both.")
        holder[parameter.name] = sources[0]
        self._add(holder, parameter.name, sources[0], parameter)

    def _plan_path_in_original(self, holder: Json, key: str | int, parameter: FileParameter, is_switched: bool) -> bool:
        """The model gave a path where the tool takes the file itself."""
        value: Json = holder.get(key) if isinstance(holder, dict) else holder[key]
        usage = parameter.usage
        if usage.offer is Offer.IN_PLACE and usage.form is Form.HOSTED_URL and is_data_uri(value):
            if self._parameters.is_hosting:
                self._add(holder, key, value, parameter)
            return self._parameters.is_hosting
        if not looks_local(value) or parse_marker(value):
            return False
        if usage.offer is Offer.IN_PLACE:
            if usage.may_mean_a_path and not is_rooted(value):
                return False
            is_doubtful = False
        elif usage.may_mean_a_path and not is_switched:
            return False
        else:
            is_bare_name = not is_rooted(value)
            is_doubtful = (is_bare_name and usage.offer is Offer.BESIDE) or bool(_COULD_BE_BASE64.fullmatch(value))
        self._add(holder, key, value, parameter, is_doubtful)
        return True

    def _add(
        self, holder: Json, key: str | int, source: Text, parameter: FileParameter, is_doubtful: bool = False
    ) -> None:
        upload = Upload(
            holder=holder,
            key=key,
            source=source,
            form=parameter.usage.form,
            is_doubtful=is_doubtful,
            siblings=parameter.siblings,
            switch=parameter.usage.switch,
            mark=parameter.usage.mark,
        )
        self.uploads.append(upload)

    def _plan_marker(self, holder: Json, key: str | int) -> None:
        marker = parse_marker(holder[key])
        if marker is not None:
            upload = Upload(
                holder=holder, key=key, source=marker.path, form=marker.form, is_doubtful=marker.is_doubtful
            )
            self.uploads.append(upload)


def _distinct(parameters: list[FileParameter], cursor: SchemaCursor) -> list[FileParameter]:
    """The branches of a union may repeat a parameter, or give its name to something that is no file."""
    counts = collections.Counter(parameter.name for parameter in parameters)
    distinct: dict[str, FileParameter] = {}
    for parameter in parameters:
        if counts[parameter.name] < len(cursor.properties.get(parameter.name, ())):
            parameter = attrs.evolve(parameter, usage=attrs.evolve(parameter.usage, may_mean_a_path=True))
        distinct.setdefault(parameter.path_name, parameter)
    return list(distinct.values())


def _looks_like_json(text: str) -> bool:
    return text[:100].lstrip().startswith(("[", "{"))


def _is_json_list_of_paths(value: Json) -> bool:
    return isinstance(value, str) and value.startswith("[") and bool(re.search(rf"{_QUOTED_PATH}[^\"]*\.", value))


def _as_items(given: Json, parameter: FileParameter) -> list[Json]:
    if parameter.is_list and isinstance(given, str) and _looks_like_json(given):
        try:
            given = loads(given)
        except MessageError as error:
            raise FileError(f"`{parameter.path_name}` takes a list of paths, and this text {error}.") from None
    return given if parameter.is_list and isinstance(given, list) else [given]


def _source_in(given: Json, parameter: FileParameter) -> Text:
    marker = parse_marker(given)
    if marker is not None:
        return marker.path
    if isinstance(given, str) or (isinstance(given, LongText) and is_data_uri(given)):
        return given
    raise FileError(f"`{parameter.path_name}` takes a file's absolute path, not its contents.")
