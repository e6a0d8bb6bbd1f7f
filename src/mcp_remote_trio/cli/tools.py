"""The `tools` command, which lists or searches the gateway's tools as the model sees them."""

import argparse
import fnmatch
import json
import textwrap
from collections.abc import Iterator

from ..common.text import canonical_name, excerpt, is_glob, printable
from ..protocol.messages import JsonObject, as_list, as_object, as_text
from ..protocol.schemas import SchemaCursor
from .client import connect
from .options import read_settings
from .terminal import BOLD, DIM, GREEN, show_json, show_styled, styled, tell, whole_text

# Nested parameters are shown only this deep, since a schema may refer to itself.
_MAX_DEPTH = 3


async def tools(options: argparse.Namespace) -> int:
    """Print the matching tools in brief, or in full if a search finds exactly one."""
    async with connect(read_settings(options)) as client:
        every = await client.tools()
    words = " ".join(options.words).split()
    listed = matching(every, words)
    paths = {tool["name"]: client.path_parameters(tool["name"]) for tool in listed}
    if notice := client.hidden_tools_notice():
        tell(notice)
    if options.json:
        show_json(listed)
        return 0
    describe = _describe_whole if words and len(listed) == 1 else _describe_briefly
    if listed:
        show_styled("\n".join(describe(tool, paths[tool["name"]]) for tool in listed))
    tell(f"\n{len(listed)} of {len(every)} tools. [path] takes a local file, and ? is optional.")
    return 0


def matching(every: list[JsonObject], words: list[str]) -> list[JsonObject]:
    """Return the tool with exactly that name, or else the tools that match every word.

    A glob must match the whole name. Any other word may stand anywhere in the name, the title or the description.
    Tools with more of the words in their names come first.
    """
    wanted = [canonical_name(word) for word in words]

    def is_in_name(word: str, tool: JsonObject) -> bool:
        name = canonical_name(tool["name"])
        return fnmatch.fnmatchcase(name, word) if is_glob(word) else word in name

    def is_match(tool: JsonObject) -> bool:
        prose = canonical_name(f"{as_text(tool.get('title'))} {as_text(tool.get('description'))} ")
        return all(is_in_name(word, tool) or word in prose for word in wanted)

    exact = [tool for tool in every if [canonical_name(tool["name"])] == wanted]
    return exact or sorted(filter(is_match, every), key=lambda tool: -sum(is_in_name(word, tool) for word in wanted))


def _required_in(cursor: SchemaCursor) -> list[str]:
    return [name for form in cursor.forms for name in as_list(form.get("required"))]


def _signature(tool: JsonObject, paths: list[str]) -> str:
    """Format a tool as `Name(issue, file_path [path], comment?)`. `paths` names its file parameters."""
    cursor = SchemaCursor.of(as_object(tool.get("inputSchema")))
    required = _required_in(cursor)
    params = []
    for name in cursor.properties:
        shown = excerpt(name) + ("" if name in required else "?")
        params.append(styled(f"{shown} [path]", GREEN) if name in paths else shown)
    return f"{styled(excerpt(tool['name']), BOLD)}({', '.join(params)})"


def _describe_briefly(tool: JsonObject, paths: list[str]) -> str:
    summary = excerpt(as_text(tool.get("description")).strip().partition("\n")[0], 110)
    return _signature(tool, paths) + (f"\n    {styled(summary, DIM)}" if summary else "")


def _describe_whole(tool: JsonObject, paths: list[str]) -> str:
    parameters = "\n".join(_describe_parameters(SchemaCursor.of(as_object(tool.get("inputSchema"))), depth=1))
    return "\n\n".join(filter(None, [_signature(tool, paths), _indented(tool.get("description"), 1), parameters]))


def _describe_parameters(cursor: SchemaCursor, depth: int) -> Iterator[str]:
    """Yield the lines that describe each property of an object's schema, with nested properties indented."""
    required = _required_in(cursor)
    for name in cursor.properties:
        parameter = cursor.at(name)
        keywords = {key: value for form in reversed(parameter.forms) for key, value in form.items()}
        facts = [" or ".join(sorted(parameter.types)) or "any", "required" if name in required else "optional"]
        for keyword, label in (("enum", "one of"), ("default", "default")):
            if keywords.get(keyword) is not None:
                facts.append(f"{label} {json.dumps(keywords[keyword], ensure_ascii=False, default=str)}")
        yield f"{'    ' * depth}{styled(excerpt(name), BOLD)}: {printable(', '.join(facts))}"
        if keywords.get("description"):
            yield _indented(keywords["description"], depth + 1)
        if depth < _MAX_DEPTH:
            yield from _describe_parameters(parameter.item() if "array" in parameter.types else parameter, depth + 1)


def _indented(description: object, depth: int) -> str:
    text = whole_text(description or "").replace("\r\n", "\n").strip()
    return textwrap.indent(printable(text), "    " * depth)
