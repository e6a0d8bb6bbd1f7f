"""Finds a path where content is meant, in a parameter that we could not tell takes a file. No I/O."""

import re
from collections.abc import Iterator

from ...protocol.messages import Json
from ...protocol.schemas import SchemaCursor, description_of
from ...text import vocabulary, words
from ...tools.rules import ANY, JsonPath
from ..paths import looks_local
from .parameters import FileParameters

_CONTENT_WORDS = vocabulary("content contents data bytes blob payload base64 b64 raw")
_SAYS_CONTENT = re.compile(r"base[ -]?64|\bb64\b|\bbinary\b|\bbytes?\b", re.I)
_SAYS_PATH = re.compile(r"\b(file)?paths?\b|\bfile:|\bfolder\b|\bdirectory\b", re.I)


def find_stray_paths(arguments: Json, parameters: FileParameters) -> list[tuple[str, str]]:
    """Each is the name of its parameter, and the path."""
    found = []
    for place, cursor, path in _paths_in(arguments, SchemaCursor.of(parameters.root), ()):
        name = next((step for step in reversed(place) if step != ANY), "")
        if _takes_content(name, cursor) and not parameters.is_left_alone(place):
            found.append((name, path))
    return found


def _paths_in(value: Json, cursor: SchemaCursor, place: JsonPath) -> Iterator[tuple[JsonPath, SchemaCursor, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_in(item, cursor.at(key), (*place, key))
    elif isinstance(value, list):
        for item in value:
            # A list of strings is described as a whole.
            yield from _paths_in(item, cursor if isinstance(item, str) else cursor.item(), (*place, ANY))
    elif looks_local(value):
        yield place, cursor, value


def _takes_content(name: str, cursor: SchemaCursor) -> bool:
    formats = " ".join(str(form.get("format", "")) for form in cursor.forms)
    said = f"{' '.join(words(name))} {description_of(cursor.forms)} {formats}"
    is_content = not _CONTENT_WORDS.isdisjoint(words(name)[-1:]) or _SAYS_CONTENT.search(said)
    return bool(is_content) and not _SAYS_PATH.search(said)
