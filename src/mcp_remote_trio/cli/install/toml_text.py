"""Sets or removes one value in TOML, and leaves the rest as it was. No I/O.

tomlkit makes the edit, but it has two faults. It can move a neighbour's keys under a new header, and it treats the
comments above a table as the end of the previous table. So the comments are put back in place, and the result is
parsed again to verify that only the one value has changed.
"""

import collections
import difflib
import tomllib
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from ...protocol.messages import Json

_REMOVED = object()


def set_value(text: str, path: list[str], value: Json) -> str:
    """Return the text with `value` set at `path`. Raise ValueError if that would change any other value."""
    expected = tomllib.loads(text)
    _put(expected, path, value)
    plain = text.replace("\r\n", "\n").removesuffix("\n") + "\n" if text else ""
    # Try a `[table]` header, and then an inline table. Among dotted keys, a header would capture the keys after it.
    for is_inline in (False, True):
        try:
            changed = _with_comments_in_place(plain, _edited(plain, path, value, is_inline))
            if _without_empty_tables(tomllib.loads(changed)) == _without_empty_tables(expected):
                return changed.replace("\n", "\r\n") if "\r\n" in text else changed
        except (TOMLKitError, TypeError, tomllib.TOMLDecodeError):
            continue
    raise ValueError(f"{'.'.join(path[:2])} cannot be changed without touching the rest, as the file is laid out")


def remove_value(text: str, path: list[str]) -> str:
    return set_value(text, path, _REMOVED)


def _put(table: Any, path: list[str], value: Json) -> None:
    """Set the value at `path` in nested tables, in place, or delete it if the value is `_REMOVED`."""
    for key in path[:-1]:
        table = table.setdefault(key, {})
    if value is _REMOVED:
        del table[path[-1]]
    else:
        table[path[-1]] = value


def _edited(text: str, path: list[str], value: Json, is_inline: bool) -> str:
    """Return the text as tomlkit edits it, not yet repaired or verified."""
    document = tomlkit.parse(text)
    table: Any = document
    if len(path) > 1 and path[0] not in document:
        document[path[0]] = tomlkit.table(is_super_table=True)  # [mcp_servers.name] implies [mcp_servers].
    for key in path[:-1]:
        table = table[key]
    _put(table, path[-1:], _as_inline(value) if is_inline or isinstance(table, InlineTable) else value)
    return tomlkit.dumps(document)


def _as_inline(value: Json) -> Json:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _as_inline(item) for key, item in value.items()})
    return table


def _with_comments_in_place(before: str, after: str) -> str:
    """Return the edited text with its whole-line comments repaired, by a diff against the text before the edit.

    A comment that the edit dropped is restored. Inserted lines move above any comments that they follow, so that
    those comments stay with the table below.
    """
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    lost = collections.Counter(filter(_is_comment, old)) - collections.Counter(new)
    lines: list[str] = []
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        added = new[new_start:new_end]
        if kind == "insert" and old_start < len(old):
            place = len(lines)
            while place and (_is_comment(lines[place - 1]) or not lines[place - 1].strip()):
                place -= 1
            lines[place:place] = added
            continue
        lines += added
        for line in old[old_start:old_end] if kind != "equal" else ():
            if lost[line]:
                lost[line] -= 1
                lines.append(line)
    return "".join(lines)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _without_empty_tables(value: Json) -> Json:
    """Drop empty tables at every depth, so that two documents can be compared.

    A table with no header of its own, such as `mcp_servers`, vanishes when its last key is removed.
    """
    if not isinstance(value, dict):
        return value
    members = {key: _without_empty_tables(item) for key, item in value.items()}
    return {key: item for key, item in members.items() if item != {}}
