"""Loads the word lists of `words.toml`, and uses them to guess from a tool's name what the tool is for."""

import enum
import functools
import tomllib
from collections.abc import Iterable
from pathlib import Path

from ...common.text import regex, words

# The words of each list, in order. They are stored as a dict's keys, so that membership tests are quick too.
WORDS = {
    name: dict.fromkeys(spaced.split())
    for name, spaced in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items()
}
_TOOLKIT = regex(r"[A-Z][A-Za-z0-9]*[_.](?=[A-Z])")


def has_any(list_name: str, found: Iterable[str]) -> bool:
    """Return True if any word in `found` is on the named list of `words.toml`."""
    return not WORDS[list_name].keys().isdisjoint(found)


class Purpose(enum.Enum):
    """What a call was for, as far as it decides which links are fetched at once."""

    MAKES_FILE = enum.auto()  # export_report
    READS_FILE = enum.auto()  # get_attachment
    READS_RECORD = enum.auto()  # get_issue, or any name that says nothing
    OTHER = enum.auto()  # list_files, upload_file, get_file_info, create_download_link


@functools.lru_cache(maxsize=256)
def words_of_tool(tool: str) -> tuple[str, ...]:
    """Return the words of a tool's name, in the singular and without the toolkit's prefix.

    `BigQuery_ExportTable` gives `("export", "table")`, so that the tool is not mistaken for a query.
    """
    name = tool.rpartition(":")[2].partition("@")[0]
    toolkit = _TOOLKIT.match(name)
    return tuple(
        word if word == "tts" else word.removesuffix("s") for word in words(name[toolkit.end() :] if toolkit else name)
    )


@functools.lru_cache(maxsize=256)
def purpose_of(tool: str) -> Purpose:
    """Guess a tool's purpose from its name.

    The first verb decides, so `export_order_history` makes a file, and `get_export_status` only reads.
    """
    named = words_of_tool(tool)
    verb = [
        word for word in named if any(word in WORDS[kind] for kind in ("reads", "makes", "may_make", "other_verbs"))
    ][:1]
    is_for_something_else = has_any("not_a_file", named[-1:]) and named[-2:-1] != ("from",)
    if is_for_something_else or ("upload" in named and "download" not in named):
        return Purpose.OTHER
    if has_any("makes", verb) or (has_any("may_make", verb) and (has_any("product", named) or has_any("makes", named))):
        return Purpose.MAKES_FILE
    if verb and not has_any("reads", verb):
        return Purpose.OTHER
    return Purpose.READS_FILE if has_any("stored_file", named) or has_any("product", named) else Purpose.READS_RECORD


def shows_source(tool: str) -> bool:
    """Return True if the tool's text may be a file's own, which the model may edit by line and write back."""
    named = words_of_tool(tool)
    return has_any("edits", named) or ("file" in named and (has_any("reads", named) or "download" in named))


def wants_base64(tool: str) -> bool:
    """Return True if base64 itself is what the tool is asked for: a secret, a digest, or an encoder's output."""
    return has_any("wants_base64", words_of_tool(tool))
