"""Finds the real tool behind a dispatcher: a tool such as `Arcade_UseTool`, which runs another tool by name.

It answers two questions, so that no other module needs to know that dispatchers exist:

- `calls_in`: which tools does this request really call?
- `tools_described_in`: which tools does this result describe?

A dispatcher is known by a `runs_tool` rule. A tool with no rule is learned to be one when it is called with the name
of a tool that a lookup has described. Its input schema alone cannot tell: FastMCP's `get_prompt` and `call_tool` have
the same one.
"""

import collections
import contextlib
import functools
import re
from collections.abc import Iterator

import attrs
import trio

from ..blobs.codec import dumps, encode, parse_whole
from ..blobs.places import InnerJson, Place, inner_json, strings_in
from ..blobs.text import Text
from ..common.text import canonical_name, regex, words
from ..errors import BridgeError
from ..protocol.messages import Caller, Json, JsonObject, Request, as_object, as_text, object_at, without
from ..protocol.schemas import SchemaCursor, description_of, is_open
from .catalog import Catalog
from .lookups import DescribedTool, find_tools
from .rules import ANY, NO_DISPATCHER, Dispatcher, JsonPath, Registry, ToolRules, matches_any

# A larger result is taken for data, and is not searched for tools.
MAX_LOOKUP_BYTES = 2 * 2**20
# The size of the cache of tools that lookups have described. The oldest are evicted.
MAX_DESCRIBED_TOOLS = 2000
# How many lookups' text is kept for `was_looked_up`, and how much of each.
_KEPT_LOOKUPS = 32
_KEPT_LOOKUP_CHARACTERS = 64 * 1024

# A tool with no rule counts as a dispatcher or a lookup only if its entry has words like these.
_SAYS_IT_RUNS = regex(r"execut|invok|dispatch|perform|(?<![a-z])(call|run|use_?tool)", re.I)
_NAMED_AS_A_LOOKUP = regex(r"tool|mcp|schema|action|operation|command|discover|search|find|lookup|describe", re.I)
_DESCRIBED_AS_A_LOOKUP = regex(r"schema|\b(tools|actions|operations|commands|functions)\b", re.I)


@attrs.frozen(kw_only=True, eq=False)
class Dispatch:
    """How a dispatcher's call holds the call of an inner tool."""

    outer: "ToolCall"
    # The object with the inner tool's name, and its place in `outer.arguments`.
    holder: JsonObject
    holder_place: Place
    name_key: str
    argument_keys: tuple[str, ...]

    @property
    def is_batch(self) -> bool:
        return any(isinstance(step, int) for step in self.holder_place)


@attrs.frozen(kw_only=True, eq=False)
class ToolCall:
    """One call of a tool, made directly or through a dispatcher."""

    name: str
    arguments: JsonObject
    # Each object that holds some of the arguments, by its place in the request's own. Mostly there is one.
    parts: dict[Place, JsonObject]
    # The tool's entry, from the listing or a lookup. Empty if this process has seen none.
    tool: JsonObject
    rules: ToolRules
    via: Dispatch | None = None

    @property
    def outermost(self) -> "ToolCall":
        """The call that the request itself names."""
        return self if self.via is None else self.via.outer.outermost

    def params_for(self, name: str, arguments: JsonObject) -> JsonObject:
        """Return the params of a `tools/call` for the tool `name`, through the same dispatchers as this call.

        The bridge uses this for its own follow-up calls, such as for a file's chunks.
        """
        via = self.via
        if via is None:
            return {"name": name, "arguments": arguments}
        key = via.argument_keys[0]
        given = dumps(arguments) if isinstance(via.holder.get(key), Text) else arguments
        holder = without(via.holder, *via.argument_keys) | {via.name_key: name, key: given}
        return via.outer.params_for(via.outer.name, _with_only(via.outer.arguments, via.holder_place, holder))


def _with_only(value: Json, place: Place, holder: JsonObject) -> Json:
    """Return `value` with `holder` at that place, and with no other item in any list on the way there."""
    if not place:
        return holder
    step, rest = place[0], place[1:]
    if isinstance(step, InnerJson):
        return step.spell(_with_only(step.value, rest, holder))
    inner = _with_only(value[step], rest, holder)
    return [inner] if isinstance(step, int) else value | {step: inner}


def names_of(name: str, tool: JsonObject) -> list[str]:
    """Return each name by which a rule or a filter may know an inner tool.

    Some gateways call a tool `server:tool`, or by an id. So the names are the one that was used, its part after the
    last colon, and the name in the tool's entry.
    """
    return list(dict.fromkeys([name, name.rpartition(":")[2], as_text(tool.get("name")) or name]))


class Dispatchers:
    """Resolves calls through dispatchers, from the catalog, the rules, and what lookups have returned so far."""

    def __init__(self, catalog: Catalog, registry: Registry) -> None:
        self.catalog = catalog
        self.registry = registry
        # The entries that lookups have given, by canonical name.
        self._described: dict[str, JsonObject] = {}
        # The dispatchers that were learned from calls and not from a rule, by name.
        self._learned: dict[str, Dispatcher] = {}
        self._latest_lookups: collections.deque[str] = collections.deque(maxlen=_KEPT_LOOKUPS)

    def calls_in(self, request: Request) -> list[ToolCall]:
        """Return the calls that a `tools/call` really makes, as far as the tools seen so far can tell."""
        name, arguments = as_text(request.param("name")), as_object(request.param("arguments"))
        # FastMCP also lets a tool that it does not list be called directly.
        tool = self.catalog.remembered(name) or self._described.get(canonical_name(name), {})
        rules = self.registry.rules_for(name)
        return self._resolve(ToolCall(name=name, arguments=arguments, parts={(): arguments}, tool=tool, rules=rules))

    def _resolve(self, call: ToolCall) -> list[ToolCall]:
        """Return the innermost calls that a call makes, through any nested dispatchers, or else the call itself."""
        dispatcher = self.dispatcher_of(call.name, call.tool, call.arguments)
        if dispatcher is None and self._described and call.rules.dispatcher is not NO_DISPATCHER:
            dispatcher = self._learn_from(call)
        if dispatcher is None:
            return [call]
        return [inner for found in self._inner_calls(call, dispatcher) for inner in self._resolve(found)] or [call]

    def dispatcher_of(self, name: str, tool: JsonObject, arguments: JsonObject | None = None) -> Dispatcher | None:
        """Return how the tool takes an inner call, or None if it is not known to be a dispatcher.

        A rule applies only if its keys appear in the tool's schema or arguments, since an unrelated tool may have the
        same name. Otherwise return what was learned from earlier calls.
        """
        row = self.registry.rules_for(name).dispatcher
        if row is None:
            return self._learned.get(name)
        keys = {*object_at(tool, "inputSchema", "properties"), *(arguments or ())}
        has_keys = not keys.isdisjoint(row.name_keys) and (not tool or not keys.isdisjoint(row.argument_keys))
        return row if has_keys or (row.at and (row.at[0] in keys or not keys)) else self._learned.get(name)

    def _learn_from(self, call: ToolCall) -> Dispatcher | None:
        """Record the called tool as a dispatcher if an argument names a tool that a lookup has described.

        Return the shape that was learned, or None. A known lookup is never learned to be a dispatcher.
        """
        if matches_any(call.name, self.registry.lookups):
            return None
        for shape in possible_dispatchers(call.tool):
            for _, holder in _objects_at(call.arguments, shape.at, ()):
                for key in shape.name_keys:
                    if canonical_name(as_text(holder.get(key))) in self._described:
                        self._learned[call.name] = attrs.evolve(shape, name_keys=(key,))
                        return self._learned[call.name]
        return None

    def _inner_calls(self, outer: ToolCall, dispatcher: Dispatcher) -> Iterator[ToolCall]:
        """Yield the calls that one call of a dispatcher holds. A batch holds several."""
        for base, part in outer.parts.items():
            for place, holder in _objects_at(part, dispatcher.at, ()):
                if any(holder.get(key, value) != value for key, value in dispatcher.when.items()):
                    continue
                # An item of a batch that names no tool is still a call, which a filter must be able to refuse.
                name_keys = [key for key in dispatcher.name_keys if holder.get(key)]
                for name_key in name_keys or dispatcher.name_keys[: bool(dispatcher.at)]:
                    yield self._inner_call(outer, dispatcher, base, place, holder, name_key)

    def _inner_call(
        self, outer: ToolCall, dispatcher: Dispatcher, base: Place, place: Place, holder: JsonObject, name_key: str
    ) -> ToolCall:
        """Build the call that `holder` describes, whose tool is named under `name_key`.

        `base` is the place of the outer call's arguments in the request's, and `place` is that of `holder` in those.
        """
        name = as_text(holder.get(name_key))
        tool = self._described.get(canonical_name(name)) or self.catalog.remembered(name)
        given = {key: found for key in dispatcher.argument_keys for found in _objects_at(holder, (key,), ())}
        # With guessed keys, take the object that best fits the inner tool. Any other is the dispatcher's own options.
        if dispatcher is not outer.rules.dispatcher and len(given) > 1:
            key = max(given, key=lambda key: _count_parameters_in(given[key][1], tool))
            given = {key: given[key]}
        argument_keys = tuple(given) or dispatcher.argument_keys[:1]
        return ToolCall(
            name=name,
            arguments={key: value for _, part in given.values() for key, value in part.items()},
            parts={(*base, *place, *inner_place): part for inner_place, part in given.values()},
            tool=tool,
            rules=self.registry.rules_for_any(names_of(name, tool)),
            via=Dispatch(
                outer=outer, holder=holder, holder_place=place, name_key=name_key, argument_keys=argument_keys
            ),
        )

    def listed(self) -> dict[str, Dispatcher]:
        """Return the known dispatchers among the tools that have been listed so far, by name."""
        names = [name for name in self.catalog.names if matches_any(name, self.registry.dispatchers)]
        found = {name: self.dispatcher_of(name, self.catalog.remembered(name)) for name in [*names, *self._learned]}
        return {name: dispatcher for name, dispatcher in found.items() if dispatcher is not None}

    def is_known_lookup(self, name: str) -> bool:
        """Return True if the rule of a listed dispatcher names this tool as a lookup."""
        if not matches_any(name, self.registry.lookups):
            return False
        return any(matches_any(name, dispatcher.lookups) for dispatcher in self.listed().values())

    async def tools_described_in(
        self, result: JsonObject, call: ToolCall, request: Request, caller: Caller
    ) -> tuple[JsonObject, list[DescribedTool]]:
        """Return the result and the tools that it describes. There are none unless the call was a lookup.

        A lookup's result is returned fully parsed, so that the caller can edit it.
        """
        # What an inner tool returns is data, such as a file of tool definitions that the model may write back.
        if call.via is not None or (call.tool and not self._may_be_lookup(call.name, call.tool)):
            return result, []
        if not _may_hold_a_schema(result):
            return result, []
        with contextlib.suppress(BridgeError):  # A failed listing must not cost the client the tool's result.
            await self.catalog.read_every_page(request, caller)
        tool = self.catalog.remembered(call.name)
        if not self._may_be_lookup(call.name, tool) or not (self.listed() or self._may_have_dispatcher()):
            return result, []
        result = await trio.to_thread.run_sync(parse_whole, result)
        return result, await trio.to_thread.run_sync(find_tools, result, call.arguments)

    def _may_be_lookup(self, name: str, tool: JsonObject) -> bool:
        return matches_any(name, self.registry.lookups) or _reads_as_a_lookup(name, as_text(tool.get("description")))

    def _may_have_dispatcher(self) -> bool:
        """Return True if a listed tool is shaped like a dispatcher.

        Only the first 200 are examined, since a gateway that lists more than that is not hiding its tools.
        """
        return any(possible_dispatchers(self.catalog.remembered(name)) for name in self.catalog.names[:200])

    def remember(self, lookup: ToolCall, result: JsonObject, tools: list[DescribedTool]) -> None:
        """Cache the inner tools that a lookup's result describes, and its text, for the calls that follow."""
        if lookup.via is None and matches_any(lookup.name, self.registry.lookups):
            said = " ".join(strings_in([lookup.arguments, result]))[:_KEPT_LOOKUP_CHARACTERS]
            self._latest_lookups.append(said.replace(".", "_").casefold())
        # `--read-only` believes annotations, so those of a tool that we only guess to be a lookup are dropped.
        is_trusted = bool(tools) and self.is_known_lookup(lookup.name)
        # If a name has several schemas, the one with the most properties is taken for the input's. It is stored last.
        for tool in sorted(tools, key=lambda tool: len(object_at(tool.entry, "inputSchema", "properties"))):
            for name in map(canonical_name, tool.names):
                self._described.pop(name, None)
                self._described[name] = tool.entry if is_trusted else without(tool.entry, "annotations")
        for name in list(self._described)[:-MAX_DESCRIBED_TOOLS] if tools else ():
            del self._described[name]

    def was_looked_up(self, name: str) -> bool:
        """Return True if a recent lookup's arguments or result mentioned this tool, even with no schema."""
        return any(canonical_name(name) in said for said in self._latest_lookups)


def possible_dispatchers(tool: JsonObject) -> list[Dispatcher]:
    """Return each shape in which the tool could be a dispatcher, to judge by its entry alone.

    A shape is a string for the name beside a free-form object for the arguments: at the top level, in an object
    parameter, or in a list's items. The entry must also have a word such as "execute" or "call".
    """
    top = SchemaCursor.of(object_at(tool, "inputSchema"))
    holders: dict[JsonPath, SchemaCursor] = {(): top}
    holders |= {(key,): top.at(key) for key in top.properties}
    holders |= {(key, ANY): top.at(key).item() for key in top.properties}
    shapes = []
    for at, holder in holders.items():
        members = {key: holder.at(key) for key in holder.properties}
        argument_keys = tuple(key for key, member in members.items() if _takes_any_object(key, member))
        name_keys = tuple(
            key for key, member in members.items() if "string" in member.types and key not in argument_keys
        )
        if name_keys and argument_keys:
            shapes.append(Dispatcher(name_keys=name_keys, argument_keys=argument_keys, at=at))
    return shapes if shapes and _SAYS_IT_RUNS.search(" ".join([*strings_in(tool), *words(tool["name"])])) else []


def names_possibly_run(call: ToolCall) -> list[str]:
    """Return the arguments that would be tools' names, if this tool were a dispatcher that is not known yet.

    The filter checks them, so that such a dispatcher cannot run an ignored tool.
    """
    if call.rules.dispatcher is NO_DISPATCHER:
        return []
    return [
        name
        for shape in possible_dispatchers(call.tool)
        for _, holder in _objects_at(call.arguments, shape.at, ())
        for key in shape.name_keys
        if len((name := as_text(holder.get(key))).split()) == 1
    ]


def _takes_any_object(key: str, schema: SchemaCursor) -> bool:
    """Return True if a parameter could hold any tool's arguments: an open object, or a string said to hold JSON."""
    if "object" in schema.types or not schema.types:
        return is_open([form for form in schema.forms if form.get("type") in (None, "object")])
    return "string" in schema.types and bool(
        re.search(r"json|stringified", f"{key} {description_of(schema.forms)}", re.I)
    )


def _objects_at(value: Json, pattern: JsonPath, place: Place) -> Iterator[tuple[Place, JsonObject]]:
    """Yield each object that the pattern matches, with its place. A JSON string on the way is parsed and entered."""
    if step := inner_json(value):
        value, place = step.value, (*place, step)
    if not pattern:
        if isinstance(value, dict):
            yield place, value
    elif isinstance(value, list):
        for index, item in enumerate(value if pattern[0] == ANY else ()):
            yield from _objects_at(item, pattern[1:], (*place, index))
    elif isinstance(value, dict) and pattern[0] == ANY:  # A lenient server takes one object for a list of them.
        yield from _objects_at(value, pattern[1:], place)
    elif isinstance(value, dict) and pattern[0] in value:
        yield from _objects_at(value[pattern[0]], pattern[1:], (*place, pattern[0]))


def _count_parameters_in(given: JsonObject, tool: JsonObject) -> int:
    """Count the keys that start as one of the tool's parameters does, so that `file_path` counts for `file_base64`."""
    starts = {words(name)[:1] for name in object_at(tool, "inputSchema", "properties")}
    return sum(words(key)[:1] in starts for key in given)


@functools.lru_cache(maxsize=64)
def _reads_as_a_lookup(name: str, description: str) -> bool:
    """Return True if a tool's name or description suggests that it finds or describes tools."""
    return bool(_NAMED_AS_A_LOOKUP.search(name) or _DESCRIBED_AS_A_LOOKUP.search(description))


def _may_hold_a_schema(result: JsonObject) -> bool:
    """Return True if the result is small, is all in memory, and has a word that a schema would have."""
    encoded = encode(result)
    if encoded.size > MAX_LOOKUP_BYTES or encoded.files:
        return False
    source = encoded.whole()
    return b"properties" in source or b"value_schema" in source
