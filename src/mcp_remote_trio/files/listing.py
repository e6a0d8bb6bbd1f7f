"""The gateway's tools as the model is shown them. No I/O."""

import functools
import logging

import attrs

from ..blobs.tool_list import rewrite_tools, with_tool_added
from ..protocol.messages import Json, JsonObject, as_object, as_text
from ..settings import Environment
from ..tools.rules import Registry
from .downloads.apps import is_for_app_only
from .downloads.descriptions import with_true_description
from .extension.negotiation import Speaker
from .reader.tool import READ_FILE_ENTRY, READ_FILE_TOOL
from .uploads import markers
from .uploads.input_schema import with_paths
from .uploads.parameters import FileParameters
from .uploads.walk import find_file_parameters, may_offer_paths, signs_of_file_parameters, takes_openai_files

log = logging.getLogger(__name__)


@attrs.frozen
class Listing:
    _env: Environment
    _registry: Registry

    def show(self, listing: JsonObject, speaker: Speaker, is_first_page: bool) -> JsonObject:
        signs = signs_of_file_parameters(self._env.is_hosting)  # They include the "64" of a promise of base64.
        show_tool = functools.partial(self._show_tool, speaker=speaker)
        shown: JsonObject = rewrite_tools(listing, show_tool, concerns=self._may_change, signs=signs)
        if not self._env.materialize or not is_first_page:
            return shown
        # The specification lets a client drop the instructions, which also say this.
        description = f"{READ_FILE_ENTRY['description']}\n\n{self._notice}"
        return with_tool_added(shown, READ_FILE_ENTRY | {"description": description})

    def with_instructions(self, opening: JsonObject) -> JsonObject:
        """For the result of `initialize` or `server/discover`. Claude Code shows no tool until it is searched for."""
        theirs = as_text(opening.get("instructions"))
        if markers.PREFIX in theirs:
            return opening
        return opening | {"instructions": f"{theirs}\n\n{self._notice}" if theirs else self._notice}

    def file_parameters_of(self, tool: JsonObject, speaker: Speaker) -> FileParameters | None:
        """`tool` is as the gateway lists it. None if it plainly has none."""
        facts = self._registry.rules_for(as_text(tool.get("name")))
        if is_for_app_only(tool) or not may_offer_paths(tool, facts, self._env.is_hosting):
            return None
        return find_file_parameters(tool, facts, self._env.is_hosting, speaker)

    @property
    def _notice(self) -> str:
        return markers.notice(self._env.is_hosting)

    def _may_change(self, head: JsonObject) -> bool:
        """Whatever its description and its input schema say."""
        name = as_text(head.get("name"))
        is_known = name == READ_FILE_TOOL or self._registry.changes_listing_of(name)
        return is_known or takes_openai_files(head) or not _admits_anything(head.get("outputSchema"))

    def _show_tool(self, tool: JsonObject, speaker: Speaker) -> JsonObject | None:
        # If the gateway is itself behind a bridge, its reader would shadow ours.
        if self._env.materialize and tool.get("name") == READ_FILE_TOOL:
            return None
        if "_meta" in tool and is_for_app_only(tool):
            return tool
        parameters = self.file_parameters_of(tool, speaker)
        if parameters is not None:
            for fault in parameters.faults:
                log.error("%s", fault)
            tool = with_paths(tool, parameters)
        if not self._env.materialize:
            return tool
        facts = self._registry.rules_for(as_text(tool.get("name")))
        if not _admits_anything(tool.get("outputSchema")):
            # It brings in every rule, which most listings need not wait for.
            from .downloads.output_schema import relax

            tool = tool | {"outputSchema": relax(tool["outputSchema"], facts)}
        return with_true_description(tool, facts)


def _admits_anything(schema: Json) -> bool:
    """As most of Arcade's output schemas do."""
    return as_object(schema).keys() <= {"type", "title", "description"}
