"""What a rule's module provides."""

from collections.abc import Iterator, Set
from typing import Protocol

import attrs

from ....protocol.messages import JsonObject
from ....tools.rules import ToolRules
from ..candidates import Candidate, FileInfo
from ..fetch_chunks import CallTool
from ..folder import Saved
from ..pipeline import DownloadSink
from ..survey import Survey
from ..tool_result import ToolCall, ToolResult


@attrs.frozen
class Loosening:
    """How an output schema must give way, so that a result which the rule has rewritten still fits it."""

    # Properties whose value may become a path.
    path_properties: frozenset[str] = frozenset()
    # Whether objects may gain keys.
    adds_keys: bool = False
    # An object with one of these properties may lose others.
    drops_keys_beside: frozenset[str] = frozenset()


NO_LOOSENING = Loosening()


class Rule(Protocol):
    def find(self, result: ToolResult) -> Iterator[Candidate]: ...

    def may_find(self, survey: Survey, call: ToolCall) -> bool:
        """False only if it would surely find nothing in that document, which then need not be parsed."""

    def loosening(self, property_names: Set[str], facts: ToolRules) -> Loosening:
        """Given the names of all the properties in a tool's output schema."""


class Assembly(Protocol):
    """A file of which a result is only the start."""

    def suits(self, tool: JsonObject) -> bool:
        """Whether the tool, as the gateway lists it, can give the rest. Its entry is empty if unknown."""

    async def fetch(self, call_tool: CallTool, sink: DownloadSink) -> FileInfo: ...

    def finished(self, payload: JsonObject, saved: Saved) -> JsonObject | None:
        """That copy of the payload as it would be for a small file, or None if it is about something else."""

    @property
    def has_first_part(self) -> bool:
        """Whether the result is of use as it stands, should the whole file be over the cap."""


class AssemblyRule(Protocol):
    def assembly_for(self, call: ToolCall, payload: JsonObject) -> Assembly | None:
        """It may block."""

    def may_find(self, survey: Survey, call: ToolCall) -> bool: ...

    def loosening(self, property_names: Set[str], facts: ToolRules) -> Loosening: ...
