"""Runs every rule over a result. For a large result it may block."""

import attrs

from ...protocol.messages import JsonObject, as_list, as_object
from ...settings import Environment
from . import pictures
from .candidates import EmbeddedFile, LinkedFile, ResourceFile
from .names import info_from_uri
from .rules import ASSEMBLY_RULES, EMBEDDED_RULES, LINK_RULES
from .rules.rule import Assembly, AssemblyRule, Rule
from .save_linked import Link
from .survey import surveys_of
from .tool_result import ToolCall, ToolResult, lay_out

_ALL_RULES: tuple[AssemblyRule | Rule, ...] = ASSEMBLY_RULES + EMBEDDED_RULES + LINK_RULES


@attrs.define
class Findings:
    result: ToolResult
    assembly: Assembly | None = None
    embedded: list[EmbeddedFile] = attrs.field(factory=list)
    links: list[Link] = attrs.field(factory=list)
    # How much base64 each of its pictures may have.
    picture_allowance: int = 0

    @property
    def has_any(self) -> bool:
        return bool(self.assembly or self.embedded or self.links)


def may_hold_files(call: ToolCall, raw: JsonObject) -> bool:
    """For a result with unparsed parts. False only if `find_files` would surely find none."""
    blocks = [as_object(block) for block in as_list(raw.get("content"))]
    if any(block.get("type") != "text" for block in blocks):
        return True
    if call.facts.returns_text:
        return False
    for survey in surveys_of([block.get("text") for block in blocks], raw.get("structuredContent")):
        if survey.is_obscure or any(rule.may_find(survey, call) for rule in _ALL_RULES):
            return True
    return False


def find_files(call: ToolCall, raw: JsonObject, env: Environment, max_result_bytes: int = 2**23) -> Findings:
    result = lay_out(call, raw)
    found = Findings(result)
    if env.download_chunked and call.purpose.downloads and not result.is_error:
        found.assembly = _assembly_in(result)
    has_other_blocks = any(block.get("type") != "text" for block in result.blocks)
    if not result.fields and not has_other_blocks:
        return found

    rules = EMBEDDED_RULES + LINK_RULES if env.download_links and not result.is_error else EMBEDDED_RULES
    for rule in rules:
        for candidate in rule.find(result):
            if isinstance(candidate, EmbeddedFile):
                found.embedded.append(candidate)
            else:
                found.links.append(candidate)
    if has_other_blocks:
        found.links = _without_twins(found.links)
    if has_other_blocks and not call.is_for_a_person:
        found.picture_allowance = pictures.allowance(result, max_result_bytes)
        found.embedded += pictures.crowded_out(result, found.picture_allowance)
    return found


def _assembly_in(result: ToolResult) -> Assembly | None:
    # The structured copy is last, and is the one to trust.
    for document in reversed(result.documents):
        if isinstance(document.value, dict):
            for rule in ASSEMBLY_RULES:
                assembly = rule.assembly_for(result.call, document.value)
                if assembly is not None:
                    return assembly
    return None


def _without_twins(links: list[Link]) -> list[Link]:
    """GitHub's server gives a large file both as a URL and as a resource. The URL streams."""
    by_url = {info_from_uri(link.url, None).name for link in links if isinstance(link, LinkedFile)}
    return [link for link in links if not (isinstance(link, ResourceFile) and link.info.name in by_url)]
