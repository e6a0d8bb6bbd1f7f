"""`tools`: the gateway's tools, as the model sees them."""

import argparse
import fnmatch

from ..protocol.messages import JsonObject, as_list, as_object, as_text
from ..text import canonical_name, excerpt, is_glob
from .client import connect
from .reading import read_environment, read_settings
from .terminal import BOLD, DIM, GREEN, show_json, show_styled, styled, tell


async def tools(options: argparse.Namespace) -> int:
    async with connect(read_settings(options, read_environment(options))) as client:
        every = await client.tools()
    glob = canonical_name(options.glob or "*")
    if not is_glob(glob):
        glob = f"*{glob}*"
    listed = [tool for tool in every if fnmatch.fnmatchcase(canonical_name(tool["name"]), glob)]
    paths = {tool["name"]: client.path_parameters(tool["name"]) for tool in listed}
    if notice := client.hidden_tools_notice():
        tell(notice)
    if options.json:
        show_json(listed)
        return 0
    for tool in listed:
        show_styled(_describe(tool, paths[tool["name"]]))
    tell(f"\n{len(listed)} of {len(every)} tools. [path] takes a local file, and ? is optional.")
    return 0


def _describe(tool: JsonObject, paths: list[str]) -> str:
    schema = as_object(tool.get("inputSchema"))
    required = as_list(schema.get("required"))
    params = []
    for name in as_object(schema.get("properties")):
        shown = excerpt(name) + ("" if name in required else "?")
        params.append(styled(f"{shown} [path]", GREEN) if name in paths else shown)
    heading = f"{styled(excerpt(tool['name']), BOLD)}({', '.join(params)})"
    summary = excerpt(as_text(tool.get("description")).strip().partition("\n")[0], 110)
    return f"{heading}\n    {styled(summary, DIM)}" if summary else heading
