"""Sees through dispatchers: tools such as `Arcade_UseTool`, which run another tool by name.

It answers two questions, so that no other module needs to know that dispatchers exist:

- `calls_in`: which tools does this request really call?
- `tools_described_in`: which tools does this result describe?

A dispatcher is known by a row in the rules. Any other tool becomes one when it is given a name that a lookup
gave a schema. Its input schema alone cannot tell: FastMCP's `get_prompt` and `call_tool` have the same.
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

# A larger result is data.
MAX_LOOKUP_BYTES = 2 * 2**20
# The oldest are forgotten.
MAX_DESCRIBED_TOOLS = 2000
_KEPT_LOOKUPS = 32
_KEPT_LOOKUP_CHARACTERS = 64 * 1024

# A tool with no row counts as a dispatcher or a lookup only if its entry says so in some such words.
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
        """Return the params of a `tools/call` that reaches the tool `name` the same way as this call did."""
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
    """Return each name that a rule or filter may know an inner tool by. Some gateways give `server:tool`, or an id."""
    return list(dict.fromkeys([name, name.rpartition(":")[2], as_text(tool.get("name")) or name]))


class Dispatchers:
    def __init__(self, catalog: Catalog, registry: Registry) -> None:
        self.catalog = catalog
        self.registry = registry
        # The entries that lookups have given, by canonical name.
        self._described: dict[str, JsonObject] = {}
        # For each tool with no row that has run one of those, the keys that it took the name under.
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
        dispatcher = self.dispatcher_of(call.name, call.tool, call.arguments)
        if dispatcher is None and self._described and call.rules.dispatcher is not NO_DISPATCHER:
            dispatcher = self._learn_from(call)
        if dispatcher is None:
            return [call]
        return [inner for found in self._inner_calls(call, dispatcher) for inner in self._resolve(found)] or [call]

    def dispatcher_of(self, name: str, tool: JsonObject, arguments: JsonObject | None = None) -> Dispatcher | None:
        """Return the tool's row if it has the row's keys, or else what was learned of it."""
        row = self.registry.rules_for(name).dispatcher
        if row is None:
            return self._learned.get(name)
        keys = {*object_at(tool, "inputSchema", "properties"), *(arguments or ())}
        has_keys = not keys.isdisjoint(row.name_keys) and (not tool or not keys.isdisjoint(row.argument_keys))
        return row if has_keys or (row.at and (row.at[0] in keys or not keys)) else self._learned.get(name)

    def _learn_from(self, call: ToolCall) -> Dispatcher | None:
        """Return the call's shape, and remember it, if it gives a name that a lookup has described."""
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
        name = as_text(holder.get(name_key))
        tool = self._described.get(canonical_name(name)) or self.catalog.remembered(name)
        given = {key: found for key in dispatcher.argument_keys for found in _objects_at(holder, (key,), ())}
        # Where the keys were only guessed, the other object holds the dispatcher's own options.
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
        """Return True if a listed dispatcher's row names this tool as a lookup."""
        if not matches_any(name, self.registry.lookups):
            return False
        return any(matches_any(name, dispatcher.lookups) for dispatcher in self.listed().values())

    async def tools_described_in(
        self, result: JsonObject, call: ToolCall, request: Request, caller: Caller
    ) -> tuple[JsonObject, list[DescribedTool]]:
        """Return the result, parsed whole if it is a lookup's, and the tools that it describes."""
        # What an inner tool returns is data, such as a file of tool definitions that the model may write back.
        if call.via is not None or (call.tool and not self._may_be_lookup(call.name, call.tool)):
            return result, []
        if not _may_hold_a_schema(result):
            return result, []
        with contextlib.suppress(BridgeError):  # The result is in hand, and must not be lost for that.
            await self.catalog.read_every_page(request, caller)
        tool = self.catalog.remembered(call.name)
        if not self._may_be_lookup(call.name, tool) or not (self.listed() or self._may_have_dispatcher()):
            return result, []
        result = await trio.to_thread.run_sync(parse_whole, result)
        return result, await trio.to_thread.run_sync(find_tools, result, call.arguments)

    def _may_be_lookup(self, name: str, tool: JsonObject) -> bool:
        return matches_any(name, self.registry.lookups) or _reads_as_a_lookup(name, as_text(tool.get("description")))

    def _may_have_dispatcher(self) -> bool:
        """A gateway that lists many tools hides none, so only its first few hundred are looked at."""
        return any(possible_dispatchers(self.catalog.remembered(name)) for name in self.catalog.names[:200])

    def remember(self, lookup: ToolCall, result: JsonObject, tools: list[DescribedTool]) -> None:
        """Keep what the result of a call says of inner tools, for the calls that follow."""
        if lookup.via is None and matches_any(lookup.name, self.registry.lookups):
            said = " ".join(strings_in([lookup.arguments, result]))[:_KEPT_LOOKUP_CHARACTERS]
            self._latest_lookups.append(said.replace(".", "_").casefold())
        # `--read-only` believes annotations, so those of a tool that we only guess to be a lookup are dropped.
        is_trusted = bool(tools) and self.is_known_lookup(lookup.name)
        # Of several schemas beside one name, the fullest is the input's, and is kept.
        for tool in sorted(tools, key=lambda tool: len(object_at(tool.entry, "inputSchema", "properties"))):
            for name in map(canonical_name, tool.names):
                self._described.pop(name, None)
                self._described[name] = tool.entry if is_trusted else without(tool.entry, "annotations")
        for name in list(self._described)[:-MAX_DESCRIBED_TOOLS] if tools else ():
            del self._described[name]

    def was_looked_up(self, name: str) -> bool:
        """Return True if a recent lookup spoke of this tool, if only in prose."""
        return any(canonical_name(name) in said for said in self._latest_lookups)


def possible_dispatchers(tool: JsonObject) -> list[Dispatcher]:
    """Return each way in which the tool could take a tool's name and arguments, to judge by its entry alone."""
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
    """Return the arguments that would be tools' names, if this tool were a dispatcher that we do not know yet."""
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
    if "object" in schema.types or not schema.types:
        return is_open([form for form in schema.forms if form.get("type") in (None, "object")])
    return "string" in schema.types and bool(
        re.search(r"json|stringified", f"{key} {description_of(schema.forms)}", re.I)
    )


def _objects_at(value: Json, pattern: JsonPath, place: Place) -> Iterator[tuple[Place, JsonObject]]:
    """Yield the objects that a pattern names, with their places. Any of the way may have been sent as a JSON string."""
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
    return bool(_NAMED_AS_A_LOOKUP.search(name) or _DESCRIBED_AS_A_LOOKUP.search(description))


def _may_hold_a_schema(result: JsonObject) -> bool:
    encoded = encode(result)
    if encoded.size > MAX_LOOKUP_BYTES or encoded.files:
        return False
    source = encoded.whole()
    return b"properties" in source or b"value_schema" in source
