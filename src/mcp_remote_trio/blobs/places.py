"""Addresses the parts of a JSON value, and makes copies with some parts changed. No I/O.

A place is the path from a value down to a part of it, such as `("content", 0, "text")`. Tools often send JSON
inside a string, so a place can also lead into that, by an `InnerJson` step. The original value is never mutated.
"""

import copy
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator

import attrs

from ..common.text import regex
from ..errors import MessageError
from ..protocol.messages import Json
from .codec import dumps, loads
from .text import LongText, Text, start_of

_JSON_START = regex(r"\s*[\[{]")
_INDENTED_JSON = regex(r"\s*[\[{]\r?\n( {1,8})")
_JSON_ON_ITS_OWN_LINE = regex(r"^[ \t]*(?=[\[{])", re.M)
# Stop searching a text after this many lines that start like JSON but do not parse, since each attempt may be slow.
_MAX_FALSE_STARTS = 50


@attrs.frozen(eq=False)
class InnerJson:
    """A step in a `Place` that leads from a string into the JSON that the string contains."""

    value: Json
    # Returns the new string, given a changed copy of `value`.
    spell: Callable[[Json], Text]


Place = tuple[str | int | InnerJson, ...]
# A place, and the function that makes its new value from the old one.
Change = tuple[Place, Callable[[Json], Json]]

# As a new value, this removes the member or item.
REMOVED = object()


def looks_like_json(value: Json) -> bool:
    """Return True if `value` is a string that starts, after any whitespace, with "{" or "["."""
    return isinstance(value, Text) and bool(_JSON_START.match(start_of(value)))


def inner_json(value: Json) -> InnerJson | None:
    """Return the step into a string that is one JSON object or list. Return None for any other value."""
    if not looks_like_json(value):
        return None
    try:
        return InnerJson(loads(value), functools.partial(dumps, indent=_indent_of(start_of(value))))
    except MessageError:
        return None


def json_in_prose(text: str) -> InnerJson:
    r"""Return a step into the JSON objects and lists that begin a line of `text`.

    The step's value maps each one's offset to its parsed value: `'Found:\n{"a": 1}'` gives `{"7": {"a": 1}}`.
    """
    values: dict[str, Json] = {}
    ends: dict[str, int] = {}
    position = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS and (line := _JSON_ON_ITS_OWN_LINE.search(text, position)):
        start = line.end()
        try:
            position = json.JSONDecoder().raw_decode(text, start)[1]
            values[str(start)], ends[str(start)] = loads(text[start:position]), position
        except (ValueError, RecursionError, MessageError):
            position, false_starts = start + 1, false_starts + 1

    def spell(changed: Json) -> str:
        spelled = text
        for offset in reversed(values):
            if changed[offset] is not values[offset]:
                source = dumps(changed[offset], indent=_indent_of(text[int(offset) :]))
                spelled = f"{spelled[: int(offset)]}{source}{spelled[ends[offset] :]}"
        return spelled

    return InnerJson(values, spell)


def _indent_of(source: str) -> int | None:
    """Return the indent width of pretty-printed JSON, so that a rewrite can keep it. Return None if it has none."""
    indented = _INDENTED_JSON.match(source)
    return len(indented[1]) if indented else None


def depth_of(place: Place) -> int:
    """Return how many times the value at this place is JSON inside a string, and so is escaped once more."""
    return sum(isinstance(step, InnerJson) for step in place)


def value_at(value: Json, place: Place) -> Json:
    for step in place:
        value = step.value if isinstance(step, InnerJson) else value[step]
    return value


def set_to(place: Place, value: Json) -> Change:
    """Return the `Change` that puts `value` at `place`."""
    return place, lambda _: value


def with_changes(value: Json, changes: Iterable[Change]) -> Json:
    """Return a copy of `value` with the changes made. It shares every part that no change reaches."""
    below: dict[str | int | InnerJson, list[Change]] = {}
    here = []
    for place, change in changes:
        if place:
            below.setdefault(place[0], []).append((place[1:], change))
        else:
            here.append(change)
    if below:
        value = _with_members_changed(value, below)
    for change in here:
        value = change(value)
    return value


def _with_members_changed(value: Json, below: dict[str | int | InnerJson, list[Change]]) -> Json:
    """Return a copy of `value` with its children changed. `below` groups the changes by their first step."""
    value = copy.copy(value)
    removed = []
    for step, changes in below.items():
        if isinstance(step, InnerJson):
            return step.spell(with_changes(step.value, changes))
        value[step] = with_changes(value.get(step) if isinstance(value, dict) else value[step], changes)
        if value[step] is REMOVED:
            removed.append(step)
    for step in sorted(removed, reverse=True):
        del value[step]
    return value


def strings_in(value: Json) -> Iterator[str]:
    """Yield every string value, at any depth. For a `LongText`, yield only the parts that are in memory."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value
    elif isinstance(value, LongText):
        yield from (part for part in value.parts if isinstance(part, str))
