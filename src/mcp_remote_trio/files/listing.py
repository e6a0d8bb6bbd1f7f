"""Rewrites the gateway's tools into the form that the model is shown. No I/O.

File parameters take paths, output schemas are loosened, a description that promises base64 says that a path comes,
and the bridge's reader tool is added. A tool that only an MCP App can call is left unchanged.
"""

import functools
import logging
import re

import attrs

from ..blobs.places import with_changes
from ..blobs.tool_list import rewrite_tools, with_tool_added
from ..common.text import regex
from ..protocol.messages import JsonObject, as_text
from ..settings import Environment
from ..tools.dispatchers import names_of
from ..tools.lookups import DescribedTool
from ..tools.rules import Registry, ToolRules
from .apps import is_for_app_only
from .downloads.words import Purpose, purpose_of, wants_base64, words_of_tool
from .output_schema import SAYS_BASE64, admits_anything, relax_output_schema
from .reader.tool import READ_FILE_ENTRY, READ_FILE_TOOL
from .uploads import markers
from .uploads.input_schema import with_paths
from .uploads.parameters import FileParameters
from .uploads.schema_marks import ExtensionMode
from .uploads.walk import find_file_parameters, may_offer_paths, signs_of_file_parameters, takes_openai_files

log = logging.getLogger(__name__)

_RETURNS_BASE64 = regex(
    r"\b(return|respon|result|output|download|retriev|yield)[^.]{0,150}base[ -]?64|base[ -]?64[^.]{0,80}\breturned",
    re.I,
)
_MAX_CACHED_SCHEMAS = 1024
_PATH_NOTE = "Here a returned file is saved on the user's computer, and you get its path in place of base64."


@attrs.frozen
class Listing:
    """Rewrites tool entries, and caches the file parameters that it finds in their schemas."""

    _env: Environment
    _registry: Registry
    # A cache, by tool name and mode, of the entry that was walked and its file parameters. Calls need them again.
    _walked: dict[tuple[str, ExtensionMode], tuple[JsonObject, FileParameters]] = attrs.field(factory=dict, init=False)

    def show(self, listing: JsonObject, mode: ExtensionMode, is_first_page: bool) -> JsonObject:
        """Return one page of `tools/list` as the model should see it. The first page also gets the reader tool."""
        # One sign is "64", which also finds descriptions that promise base64.
        signs = signs_of_file_parameters(self._env.is_hosting)
        show_tool = functools.partial(self._show_tool, mode=mode)
        shown: JsonObject = rewrite_tools(listing, show_tool, concerns=self._may_change, signs=signs)
        if not self._env.materialize or not is_first_page:
            return shown
        # The server's instructions have this notice too, but the specification lets a client drop them.
        description = f"{READ_FILE_ENTRY['description']}\n\n{self._notice}"
        return with_tool_added(shown, READ_FILE_ENTRY | {"description": description})

    def show_described(self, result: JsonObject, tools: list[DescribedTool]) -> JsonObject:
        """Return a lookup's result, with each tool that it describes as a listing would show it."""
        changes = []
        for tool in tools:
            rules = self._registry.rules_for_any(names_of(tool.names[0], tool.entry))
            shown = self._rewritten(tool.entry, rules, ExtensionMode.OFF)
            changes += tool.changes_to_show(shown) if shown is not tool.entry else []
        shown_result: JsonObject = with_changes(result, changes)
        return shown_result

    def with_instructions(self, opening: JsonObject) -> JsonObject:
        """Add the notice about file markers to the instructions in an `initialize` or `server/discover` result.

        The reader's description is not enough, since Claude Code shows no tool until the model searches for it.
        """
        theirs = as_text(opening.get("instructions"))
        if markers.PREFIX in theirs:
            return opening
        return opening | {"instructions": f"{theirs}\n\n{self._notice}" if theirs else self._notice}

    def file_parameters_of(self, tool: JsonObject, rules: ToolRules, mode: ExtensionMode) -> FileParameters | None:
        """Return the file parameters of a tool as the gateway lists it, or None if a quick test shows it has none."""
        if is_for_app_only(tool) or not may_offer_paths(tool, rules, self._env.is_hosting):
            return None
        return self.walk(as_text(tool.get("name")), tool, rules, mode)

    def cached_parameters(self, name: str, tool: JsonObject, mode: ExtensionMode) -> FileParameters | None:
        """Return the cached file parameters of a tool, or None if there are none or its entry has changed since."""
        entry, parameters = self._walked.get((name, mode), (None, None))
        return parameters if entry == tool else None

    def walk(self, name: str, tool: JsonObject, rules: ToolRules, mode: ExtensionMode) -> FileParameters:
        """Find a tool's file parameters, and cache them. It blocks if the schema is large and not cached."""
        parameters = self.cached_parameters(name, tool, mode)
        if parameters is None:
            parameters = find_file_parameters(tool, rules, self._env.is_hosting, mode)
            if len(self._walked) >= _MAX_CACHED_SCHEMAS:
                self._walked.clear()
            self._walked[name, mode] = tool, parameters
        return parameters

    @property
    def _notice(self) -> str:
        return markers.notice(self._env.is_hosting)

    def _may_change(self, head: JsonObject) -> bool:
        """Return True if the tool's name, `_meta` or output schema may need it to be rewritten."""
        name = as_text(head.get("name"))
        is_known = name == READ_FILE_TOOL or self._registry.changes_listing_of(name)
        return is_known or takes_openai_files(head) or not admits_anything(head.get("outputSchema"))

    def _show_tool(self, tool: JsonObject, mode: ExtensionMode) -> JsonObject | None:
        """Return a listed tool as the model should see it, or None to drop it from the listing."""
        # If the gateway is itself behind a bridge, its reader would shadow ours.
        if self._env.materialize and tool.get("name") == READ_FILE_TOOL:
            return None
        return self._rewritten(tool, self._registry.rules_for(as_text(tool.get("name"))), mode)

    def _rewritten(self, tool: JsonObject, rules: ToolRules, mode: ExtensionMode) -> JsonObject:
        """Return the tool with path parameters, a loosened output schema and a corrected description, as needed."""
        if "_meta" in tool and is_for_app_only(tool):
            return tool
        parameters = self.file_parameters_of(tool, rules, mode)
        if parameters is not None:
            for fault in parameters.faults:
                log.error("%s", fault)
            tool = with_paths(tool, parameters)
        if (self._env.materialize or parameters) and not admits_anything(tool.get("outputSchema")):
            tool = tool | {"outputSchema": relax_output_schema(tool["outputSchema"])}
        if self._env.materialize and _promises_base64(tool, rules):
            tool = tool | {"description": f"{tool['description'].rstrip()}\n\n{_PATH_NOTE}"}
        return tool


def _promises_base64(tool: JsonObject, rules: ToolRules) -> bool:
    """Return True if the tool's description says that it returns a file as base64. The model will get a path."""
    name, description = as_text(tool.get("name")), as_text(tool.get("description"))
    if "64" not in description or not SAYS_BASE64.search(description) or rules.returns_text or wants_base64(name):
        return False
    # A tool that only reads a file takes no base64, so the word must be about its result.
    only_reads = purpose_of(name) is Purpose.READS_FILE or "download" in words_of_tool(name)
    return bool(rules.returns_bytes or only_reads or _RETURNS_BASE64.search(description))
