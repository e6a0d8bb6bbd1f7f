"""Parses and looks up the rules for particular tools: which parameters take files, which results hold them, and more.

The user's rules file takes precedence over the built-in rules in `registry.toml`. Both are TOML in the format of
docs/rules.md:

    [tools.Resend_SendEmail]
    fetches_url = ["attachments.*.url"]

A rule names places by a pattern: a path into the arguments or the result, in which `*` is any key or list item.
"""

import enum
import fnmatch
import functools
import json
import re
import tomllib
from pathlib import Path

import attrs

from ..common.system import explain
from ..common.text import canonical_name, did_you_mean, excerpt, human_size, is_glob, regex
from ..errors import ConfigError
from ..protocol.messages import Json, JsonObject

MAX_RULES_BYTES = 2**20

JsonPath = tuple[str, ...]
ANY = "*"


class Form(enum.Enum):
    """How a file travels in an argument. The values are those of a `local-file:` marker."""

    TEXT = "text"
    BASE64 = "base64"
    DATA_URI = "data-uri"
    HOSTED_URL = "url"
    # The files extension's object. A marker cannot ask for it.
    FILE_INPUT = "file-input"
    # The file is not in an argument, but is uploaded to a URL that the tool returns. A marker cannot ask for it.
    UPLOAD_URL = "upload-url"


@attrs.frozen(eq=False)
class ArgumentRule:
    """Says whether the parameter at a place takes a file, and in what form."""

    place: JsonPath
    # None means that the parameter takes no file, whatever its description says.
    form: Form | None
    # The values that its sibling parameters must have when it holds a file, such as {"encoding": "base64"}.
    switch: JsonObject = attrs.field(factory=dict)
    # The file and table of a user's rule for one exact tool. Only such a rule is an error if it misfits the schema.
    written_at: str | None = None


@attrs.frozen(kw_only=True, eq=False)
class Dispatcher:
    """Where a tool that runs other tools takes their names and arguments."""

    # The keys that may hold the inner tool's name, and those that may hold its arguments.
    name_keys: tuple[str, ...]
    argument_keys: tuple[str, ...]
    # The pattern of the objects that have those keys, such as `tools.*` for a batch. Empty for the arguments' own.
    at: JsonPath = ()
    # The values that other keys have when it runs a tool, if it also does other things.
    when: JsonObject = attrs.field(factory=dict)
    # Globs for the tools whose results describe the tools that it runs.
    lookups: tuple[str, ...] = ()


# The value of `runs_tool = false`. It matches no call, and keeps the tool from being learned as a dispatcher.
NO_DISPATCHER = Dispatcher(name_keys=(), argument_keys=())


@attrs.frozen(kw_only=True)
class UploadUrlRule:
    """Says whether a tool returns an upload URL, and gives any details of the upload that its result leaves out."""

    is_given: bool = True
    # The pattern of the object in the arguments that describes the file. Empty for the arguments' own.
    at: JsonPath = ()
    # The URL's place in the result.
    url: JsonPath | None = None
    method: str | None = None
    file_field: str | None = None


@attrs.frozen(kw_only=True)
class ToolRules:
    """All the rules for one tool. An empty or None field means that no rule says anything about it."""

    # If several rules name one place, the first wins.
    arguments: tuple[ArgumentRule, ...] = ()
    # Places in the result that hold a file as base64.
    returns_bytes: tuple[JsonPath, ...] = ()
    # Places in the result that link to a file. Where there are any, no other link is fetched at once.
    returns_url: tuple[JsonPath, ...] = ()
    # The result is a file's own text, which the model may write back, so none of it is changed.
    returns_text: bool | None = None
    dispatcher: Dispatcher | None = None
    upload_url: UploadUrlRule | None = None

    def ahead_of(self, other: "ToolRules") -> "ToolRules":
        """Merge two sets of rules, with these taking precedence over `other`."""
        return ToolRules(
            arguments=self.arguments + other.arguments,
            returns_bytes=self.returns_bytes or other.returns_bytes,
            returns_url=self.returns_url or other.returns_url,
            returns_text=other.returns_text if self.returns_text is None else self.returns_text,
            dispatcher=self.dispatcher or other.dispatcher,
            upload_url=self.upload_url or other.upload_url,
        )


NO_RULES = ToolRules()


def is_at(path: JsonPath, patterns: tuple[JsonPath, ...]) -> bool:
    """Return True if the path matches one of the patterns: `("images", "0")` matches `("images", "*")`."""
    return any(
        len(pattern) == len(path) and all(step in (ANY, actual) for step, actual in zip(pattern, path, strict=True))
        for pattern in patterns
    )


def matches_any(tool: str, globs: tuple[str, ...]) -> bool:
    """Return True if the tool's name matches one of the globs. Both are compared in their canonical spelling."""
    return bool(globs) and bool(_pattern_for(globs).match(canonical_name(tool)))


@functools.cache
def _pattern_for(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(canonical_name(glob)) for glob in globs))


class Registry:
    """The user's rules and the built-in ones. `rules_for(name)` returns the merged rules for a tool, and is cached."""

    def __init__(self, rules_file: Path | None = None) -> None:
        """Read the built-in rules and the user's. It blocks."""
        built_in = parse_rules(Path(__file__).with_name("registry.toml").read_bytes(), "registry.toml")
        tables = [_read(rules_file) if rules_file else {}, {name: _as_hints(rules) for name, rules in built_in.items()}]
        # In order of precedence: the user's before ours, and an exact name before a glob.
        rows = [row for table in tables for row in sorted(table.items(), key=lambda row: is_glob(row[0]))]
        self._rows = [(canonical_name(key), is_glob(key), rules) for key, rules in rows]
        with_files = [name for name, rules in rows if rules.arguments or rules.returns_bytes or rules.upload_url]
        self._names_with_files = set(map(canonical_name, with_files))
        self._globs_with_files = tuple(filter(is_glob, with_files))
        dispatchers = {name: rules.dispatcher for name, rules in rows if rules.dispatcher}
        # The names or globs of the tools that have a `runs_tool` rule, and of their lookups.
        self.dispatchers = tuple(dispatchers)
        self.lookups = tuple(lookup for dispatcher in dispatchers.values() for lookup in dispatcher.lookups)
        self.rules_for = functools.lru_cache(maxsize=256)(self._rules_for)

    def changes_listing_of(self, tool: str) -> bool:
        """Return True if a rule may change how the tool is listed. It is quick enough for a long listing."""
        return canonical_name(tool) in self._names_with_files or matches_any(tool, self._globs_with_files)

    def rules_for_any(self, names: list[str]) -> ToolRules:
        """Return the rules for the first of a tool's names that has any."""
        return next((rules for rules in map(self.rules_for, names) if rules is not NO_RULES), NO_RULES)

    def _rules_for(self, tool: str) -> ToolRules:
        name = canonical_name(tool)
        matching = [
            rules
            for key, is_pattern, rules in self._rows
            if key == name or (is_pattern and fnmatch.fnmatchcase(name, key))
        ]
        return functools.reduce(ToolRules.ahead_of, matching) if matching else NO_RULES


def _as_hints(rules: ToolRules) -> ToolRules:
    """Return built-in rules that are ignored, and are no error, if they do not fit the tool's schema.

    Arcade may change a tool, and the user could not correct a built-in rule.
    """
    return attrs.evolve(rules, arguments=tuple(attrs.evolve(rule, written_at=None) for rule in rules.arguments))


def _read(path: Path) -> dict[str, ToolRules]:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_RULES_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {explain(error, 'Check the path after --rules.')}") from None
    if len(source) > MAX_RULES_BYTES:
        raise ConfigError(f"{path} is over {human_size(MAX_RULES_BYTES)}. Check the path after --rules.")
    return parse_rules(source, str(path))


# The keys of a rules file that list file parameters, with the form that each key means.
_FORMS = {
    "leave_alone": None,
    "takes_bytes": Form.BASE64,
    "takes_data_uri": Form.DATA_URI,
    "takes_text": Form.TEXT,
    "fetches_url": Form.HOSTED_URL,
}
_KEYS = (
    *_FORMS,
    "takes_text_or_bytes",
    "returns_bytes",
    "returns_url",
    "returns_text",
    "runs_tool",
    "gives_upload_url",
)
_UPLOAD_URL_KEYS = ("at", "url", "method", "file_field")
_DISPATCHER_KEYS = ("name", "arguments", "at", "when", "lookups")
# People write a list's items as JSONPath and jq do, so `parts[*]` and `parts[]` are read as `parts.*`.
_BRACKETS = regex(r"\[\*?\]")
_STEP = regex(r"\*|[^\s.,*\[\]]+")


def parse_rules(source: bytes, file_name: str) -> dict[str, ToolRules]:
    """Return the rules under each tool name or glob, in the file's order."""
    try:
        document = tomllib.loads(source.decode(json.detect_encoding(source), errors="replace"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{file_name} is not valid TOML: {error}.") from None
    for key in document:
        if key != "tools":
            raise ConfigError(f'{file_name} has the unknown key {excerpt(key)!r}. Start each rule with [tools."NAME"].')
    tools = document.get("tools", {})
    if not isinstance(tools, dict):
        raise ConfigError(f'{file_name}: `tools` must be a table. Start each rule with [tools."NAME"].')
    return {name: _rules_in(table, name, f'{file_name}, [tools."{excerpt(name)}"]') for name, table in tools.items()}


def _rules_in(table: Json, tool: str, where: str) -> ToolRules:
    """Parse and validate one tool's table. `where` names the file and the table in errors."""
    if not isinstance(table, dict):
        raise ConfigError(f'{where} is not a tool\'s table. Put its keys under [tools."NAME"].')
    _check_keys(table, where)
    returns_text = table.get("returns_text")
    if not isinstance(returns_text, bool | None):
        raise ConfigError(f"{where}: returns_text must be true or false.")

    # A glob's places need not be in every tool that it matches.
    written_at = None if is_glob(tool) else where
    arguments = []
    for key, form in _FORMS.items():
        arguments += [ArgumentRule(place, form, written_at=written_at) for place in _places(table, key, where)]
    for entry in _one_or_many(table.get("takes_text_or_bytes", [])):
        place, switch = _switched_place(entry, where)
        arguments.append(ArgumentRule(place, Form.BASE64, switch, written_at))
    return ToolRules(
        arguments=tuple(arguments),
        returns_bytes=_places(table, "returns_bytes", where),
        returns_url=_places(table, "returns_url", where),
        returns_text=returns_text,
        dispatcher=_dispatcher(table["runs_tool"], where) if "runs_tool" in table else None,
        upload_url=_upload_url(table["gives_upload_url"], where) if "gives_upload_url" in table else None,
    )


def _check_keys(table: JsonObject, where: str) -> None:
    for key, value in table.items():
        if key in _KEYS:
            continue
        if isinstance(value, dict):  # TOML has read [tools.Gmail.Send] as a table within a table.
            advice = " Put quotes around a tool name that has a dot."
        else:
            advice = did_you_mean(key, _KEYS) or f" The keys are {', '.join(_KEYS)}."
        raise ConfigError(f"{where} has the unknown key {excerpt(key)!r}.{advice}")


def _dispatcher(table: Json, where: str) -> Dispatcher:
    """Parse and validate the value of `runs_tool`."""
    if table is False:
        return NO_DISPATCHER
    example = 'as in { name = "tool_name", arguments = "inputs" }'
    if not isinstance(table, dict) or not table.get("name") or not table.get("arguments"):
        raise ConfigError(f"{where}: runs_tool needs `name` and `arguments`, {example}.")
    _check_keys_of("runs_tool", table, _DISPATCHER_KEYS, where)
    names, arguments, lookups = (tuple(_one_or_many(table.get(key, []))) for key in ("name", "arguments", "lookups"))
    if not all(isinstance(item, str) for item in names + arguments + lookups):
        raise ConfigError(f"{where}: runs_tool's `name`, `arguments` and `lookups` take names in quotes, {example}.")
    if any("." in key for key in names + arguments):
        raise ConfigError(f'{where}: runs_tool\'s `name` and `arguments` are keys. Give their place as at = "calls.*".')
    when = table.get("when", {})
    if not isinstance(when, dict):
        raise ConfigError(f'{where}: runs_tool\'s `when` gives keys their values, as in {{ operation = "invoke" }}.')
    at = _place(table["at"], "runs_tool", where) if "at" in table else ()
    return Dispatcher(name_keys=names, argument_keys=arguments, at=at, when=when, lookups=lookups)


def _upload_url(table: Json, where: str) -> UploadUrlRule:
    """Parse and validate the value of `gives_upload_url`."""
    if isinstance(table, bool):
        return UploadUrlRule(is_given=table)
    if not isinstance(table, dict) or not all(isinstance(value, str) for value in table.values()):
        raise ConfigError(f'{where}: gives_upload_url is true, false, or a table such as {{ method = "POST" }}.')
    _check_keys_of("gives_upload_url", table, _UPLOAD_URL_KEYS, where)
    method = table.get("method", "").upper() or None
    if method not in ("PUT", "POST", None):
        raise ConfigError(f'{where}: gives_upload_url\'s `method` is "PUT" or "POST".')
    at, url = (_place(table[key], "gives_upload_url", where) if key in table else None for key in ("at", "url"))
    return UploadUrlRule(at=at or (), url=url, method=method, file_field=table.get("file_field"))


def _check_keys_of(name: str, table: JsonObject, known: tuple[str, ...], where: str) -> None:
    for key in table.keys() - known:
        advice = did_you_mean(key, known) or f" Its keys are {', '.join(known)}."
        raise ConfigError(f"{where}: {name} has the unknown key {excerpt(key)!r}.{advice}")


def _switched_place(entry: Json, where: str) -> tuple[JsonPath, JsonObject]:
    """Parse one item of `takes_text_or_bytes` into its place, and the sibling values that select base64."""
    example = 'as in [{ at = "content", set = { encoding = "base64" } }]'
    if not isinstance(entry, dict) or entry.keys() != {"at", "set"}:
        raise ConfigError(f"{where}: takes_text_or_bytes has {excerpt(entry)}. Give `at` and `set`, {example}.")
    switch = entry["set"]
    if not isinstance(switch, dict) or not switch or not all(map(_is_plain, switch.values())):
        raise ConfigError(f"{where}: `set` must give parameters their values, {example}.")
    return _place(entry["at"], "takes_text_or_bytes", where), switch


def _is_plain(value: Json) -> bool:
    """Return True for a string, an integer, a boolean or a list of those. TOML also has dates, which JSON lacks."""
    return all(isinstance(item, str | int) for item in _one_or_many(value))


def _places(table: JsonObject, key: str, where: str) -> tuple[JsonPath, ...]:
    return tuple(_place(dotted, key, where) for dotted in _one_or_many(table.get(key, [])))


def _place(dotted: Json, key: str, where: str) -> JsonPath:
    """Parse a dotted pattern: "parts.*.blob" and "$.parts[*].blob" both give `("parts", "*", "blob")`."""
    if isinstance(dotted, str):
        steps = tuple(_BRACKETS.sub(".*", dotted.strip().removeprefix("$.")).split("."))
        if all(map(_STEP.fullmatch, steps)):
            return steps
    raise ConfigError(f'{where}: {key} has {excerpt(dotted)!r}, which is no place. Write one as "parts.*.blob".')


def _one_or_many(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]
