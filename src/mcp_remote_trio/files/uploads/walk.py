"""Walks a tool's input schema to find its file parameters. No I/O.

`find_file_parameters` is the entry point. Each source of knowledge makes claims that a property takes a file, or takes
none. The first claim on a property wins, so the sources run in order of trust:

1. The user's rules, and then the built-in ones.
2. `x-mcp-file` marks in the schema.
3. OpenAI's `openai/fileParams` in the tool's `_meta`.
4. The heuristics in `detection`.

The claims then become `FileParameter`s, each with its siblings and a name for its path.
"""

import itertools
import re

import attrs

from ...common.text import did_you_mean, excerpt, normalized_key, regex
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text, object_at
from ...protocol.schemas import SchemaCursor, descendants, is_open, item_variants, reachable, types_of, variants
from ...tools.rules import ANY, ArgumentRule, Form, JsonPath, ToolRules
from .detection import VAGUE_NAMES, base64_fields_in, detect_file_parameter, hands_out_upload_url
from .parameters import ATTACHMENT_SOURCE, FileEncoding, FileParameter, FileParameters, Offer, Property
from .properties import MAX_VARIANTS, InputField, ToolProse
from .schema_marks import KEYWORD, ExtensionMode, SchemaMark, is_marked, mark_on
from .siblings import Siblings, find_siblings, siblings_in_prose, stem_of, with_size_and_digests

# Every tool with a file parameter has one of these substrings in its listing entry, and few other tools do.
_SIGNS = (
    "64",
    "byte",
    "binary",
    "data:",
    "data ur",
    "data-ur",
    "data_ur",
    "dataur",
    "gradio",
    "attachment",
    "upload",
    KEYWORD,
)
_SIGNS_OF_A_LINK = ("url", "uri", "link")
_SAYS_BASE64 = regex(r"64(?:(?<=b64)|(?<=base64)|(?<=base.64))")
_SAYS_SOURCE = regex(r"""['"`]source['"`]""")
_SAYS_FILE = regex(r"file|path|data", re.I)

_OPENAI_FILE_PARAMS = "openai/fileParams"
_OPENAI_USAGE = FileEncoding(Form.HOSTED_URL, Offer.BESIDE)
_OPENAI_SIBLINGS = Siblings("file_name", "mime_type")
# Resend's names for an attachment's file name and media type. Arcade lists that attachment as a bare object.
_BESIDE_A_URL = Siblings("filename", "content_type")


@attrs.frozen
class Claim:
    """A finding that one field takes a file, and how."""

    field: InputField
    usage: FileEncoding
    described_in: Property | None = None
    # Set when the siblings cannot be found among the object's declared properties.
    siblings: Siblings | None = None


@attrs.frozen
class _Wanted:
    """What a rule asks for at its place, carried down the schema by `Claims._descend`."""

    # None means that the place takes no file.
    usage: FileEncoding | None
    siblings: Siblings | None


class Claims:
    """The claims on one schema's properties. The first claim on a property wins, so rules go before detection."""

    def __init__(self, root: JsonObject) -> None:
        # The claims on fields whose object has no schema, each with that object's place.
        self.without_holder: list[tuple[JsonPath, Claim]] = []
        self._root = root
        self._by_holder: dict[int, dict[str, Claim | None]] = {}
        self._left_alone: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._by_holder or self.without_holder)

    def add(self, holder: JsonObject, claim: Claim) -> None:
        if id(holder) not in self._left_alone:
            self._by_holder.setdefault(id(holder), {}).setdefault(claim.field.name, claim)

    def on(self, holder: JsonObject) -> list[Claim]:
        """Return the claims on the properties of one object schema."""
        return [claim for claim in self._by_holder.get(id(holder), {}).values() if claim is not None]

    def add_at(self, place: JsonPath, usage: FileEncoding | None, siblings: Siblings | None = None) -> str | None:
        """Claim the properties at a rule's place or, if `usage` is None, record that they take no file.

        Return None on success, and otherwise the reason, worded to follow "but" in an error message.
        """
        if len(place) > 1 and place[-1] == ANY:  # `images.*` is the list `images`.
            place = place[:-1]
        return self._descend(SchemaCursor.of(self._root), (), place, None, _Wanted(usage, siblings))

    def _descend(
        self, cursor: SchemaCursor, above: JsonPath, below: JsonPath, parent: Property | None, wanted: _Wanted
    ) -> str | None:
        """Follow the remaining steps, `below`, from the cursor, and claim the properties that they lead to.

        `above` has the steps already taken. Return a fault only if no matching property could be claimed.
        """
        step, rest = below[0], below[1:]
        if "array" in cursor.types and step == ANY and rest:
            return self._descend(cursor.item(), (*above, ANY), rest, parent, wanted)
        matches = [
            Property(holder, name)
            for holder in cursor.forms
            for name in as_object(holder.get("properties"))
            if step in (ANY, name)
        ]
        if not matches:
            return self._claim_undeclared(cursor, above, below, parent, wanted)
        if rest:
            faults = [self._descend(cursor.at(m.name), (*above, m.name), rest, m, wanted) for m in matches]
        else:
            faults = [self._claim_declared(match, wanted) for match in matches]
        return faults[0] if all(faults) else None

    def _claim_declared(self, target: Property, wanted: _Wanted) -> str | None:
        """Claim a property that the schema declares. Return a fault if it is not a string or its switch is missing."""
        schema = target.holder["properties"][target.name]
        if wanted.usage is None:
            self.leave_alone(target)
            self.leave_all_inside([schema])
            return None
        field = InputField.of(target.name, schema, self._root)
        if field.types and "string" not in field.types:
            return f"{excerpt(field.name)!r} takes {' or '.join(sorted(field.types))}, not a string."
        for name in wanted.usage.switch:
            beside = target.holder["properties"]
            if name not in beside and not is_open([target.holder]):
                return f"the tool has no {excerpt(name)!r} beside it to set.{did_you_mean(name, beside)}"
        self.add(target.holder, Claim(field, wanted.usage, target))
        return None

    def _claim_undeclared(
        self, cursor: SchemaCursor, above: JsonPath, below: JsonPath, parent: Property | None, wanted: _Wanted
    ) -> str | None:
        """Claim a property that the schema does not declare. Return a fault unless its object allows extra keys."""
        if cursor.types == {"array"}:
            return f"that is in a list. Write {'.'.join((*above, ANY, *below))!r}."
        if not is_open(cursor.forms):
            return f"the tool has no {excerpt(below[0])!r} there.{did_you_mean(below[0], cursor.properties)}"
        name = below[-1]
        holders = [form for form in cursor.forms if "object" in types_of([form])] if len(below) == 1 else []
        if wanted.usage is None:
            for holder in holders:
                self.leave_alone(Property(holder, name))
            return None
        claim = Claim(InputField.undeclared(name), wanted.usage, parent, wanted.siblings)
        for holder in holders:
            self.add(holder, claim)
        if not holders:
            self.without_holder.append(((*above, *below[:-1]), claim))
        return None

    def leave_alone(self, target: Property) -> None:
        """Record that a property takes no file, unless it has already been claimed."""
        self._by_holder.setdefault(id(target.holder), {}).setdefault(target.name, None)

    def leave_all_inside(self, schemas: list[Json]) -> None:
        """Block any later claim on a property within these schemas."""
        self._left_alone.update(map(id, reachable(schemas, self._root)))


def may_offer_paths(tool: JsonObject, rules: ToolRules, is_hosting: bool) -> bool:
    """Return True if the tool might have a file parameter. This quick test spares most tools the schema walk."""
    if rules.arguments or rules.upload_url or takes_openai_files(tool):
        return True
    text = f"{tool.get('name')} {tool.get('description')} {tool.get('inputSchema')}".lower()
    text = text if _SAYS_BASE64.search(text) else text.replace("64", "")  # Most "64"s are from `int64`.
    return any(sign in text for sign in signs_of_file_parameters(is_hosting))


def signs_of_file_parameters(is_hosting: bool) -> tuple[str, ...]:
    """Return the lower-case substrings that suggest a file parameter in a tool's listing entry."""
    return _SIGNS + _SIGNS_OF_A_LINK if is_hosting else _SIGNS


def takes_openai_files(tool: JsonObject) -> bool:
    return "_meta" in tool and _OPENAI_FILE_PARAMS in as_object(tool["_meta"])


def find_file_parameters(
    tool: JsonObject, rules: ToolRules, is_hosting: bool, mode: ExtensionMode = ExtensionMode.OFF
) -> FileParameters:
    """Return a tool's file parameters. A tool that hands out an upload URL gets an extra parameter for the path."""
    walk = _Walk(tool, is_hosting)
    for rule in rules.arguments:
        walk.apply(rule)
    walk.claim_marked(mode)
    for name in as_list(object_at(tool, "_meta").get(_OPENAI_FILE_PARAMS)):
        walk.claim_openai_file(as_text(name))
    walk.detect()
    parameters = walk.finish()
    declared = rules.upload_url
    takes_no_bytes = all(item.usage.form is Form.HOSTED_URL for item in parameters.offered)
    if (
        declared.is_given
        if declared
        else (takes_no_bytes and not parameters.is_left_alone((ANY,)) and hands_out_upload_url(tool))
    ):
        walk.add_path_for_upload_url(declared.at if declared else ())
    return parameters


class _Walk:
    """The state of one search for file parameters: collects the claims, and `finish` turns them into the result."""

    def __init__(self, tool: JsonObject, is_hosting: bool) -> None:
        self._tool = as_text(tool.get("name"))
        self._root = object_at(tool, "inputSchema")
        self._nodes = descendants(self._root)
        # A path's name must avoid every name in the schema, since another branch of a union may have its own
        # `file_path`.
        self._declared_names = {name for node in self._nodes for name in as_object(node.get("properties"))}
        self._prose = ToolProse(as_text(tool.get("description")), self._declared_names)
        self._claims = Claims(self._root)
        self._fields: dict[int, list[InputField]] = {}
        self._result = FileParameters(self._root, is_hosting)

    def apply(self, rule: ArgumentRule) -> None:
        """Make one rule's claim. If the user wrote the rule for this tool and it does not fit, record a fault."""
        if rule.form is None:
            self._result.left_alone += (rule.place,)
        siblings = _BESIDE_A_URL if rule.form is Form.HOSTED_URL and len(rule.place) > 1 else None
        fault = self._claims.add_at(rule.place, _usage_of(rule), siblings)
        if fault and rule.written_at:
            self._result.faults.append(f"{rule.written_at} names {'.'.join(rule.place)!r}, but {fault}")

    def claim_marked(self, mode: ExtensionMode) -> None:
        """Claim the properties that are marked with `x-mcp-file`.

        A marked object is claimed only if the bridge speaks the files extension. A marked string needs no extension.
        """
        marked = [node for node in self._nodes if is_marked(node)]
        if not marked:
            return
        if mode is not ExtensionMode.OFF:
            self._claims.leave_all_inside(marked)
        for holder in self._nodes:
            for field in self._fields_of(holder):
                mark = mark_on(holder["properties"][field.name], self._root)
                if mark is not None and (mode is ExtensionMode.BRIDGE or not mark.is_object):
                    self._claims.add(holder, Claim(attrs.evolve(field, is_list=mark.is_list), _usage_for(mark)))

    def claim_openai_file(self, name: str) -> None:
        """Claim a parameter that `openai/fileParams` lists.

        ChatGPT passes such a file as an object with a `download_url`, or as a list of those objects.
        """
        is_list = "array" in SchemaCursor.of(self._root).at(name).types
        place = (name, ANY, "download_url") if is_list else (name, "download_url")
        self._claims.add_at(place, _OPENAI_USAGE, _OPENAI_SIBLINGS)

    def detect(self) -> None:
        """Claim the properties that the heuristics in `detection` take for files."""
        for holder in self._nodes:
            companions = self._companions_in(holder)
            for field in self._fields_of(holder):
                usage = detect_file_parameter(field, companions, self._tool, is_hosting=self._result.is_hosting)
                if usage is not None:
                    self._claims.add(holder, Claim(field, usage, Property(holder, field.name)))
                if "object" in field.types:
                    self._detect_inside(Property(holder, field.name), field.text)
        if not self._claims:
            self._detect_by_elimination()

    def finish(self) -> FileParameters:
        for holder in self._nodes:
            for parameter in self._parameters(self._claims.on(holder), holder):
                self._result.add(parameter)
        for place, claim in self._claims.without_holder:
            [parameter] = self._parameters([claim], {})
            self._result.add(attrs.evolve(parameter, holder=None, holder_place=place))
        return self._result

    def add_path_for_upload_url(self, at: JsonPath) -> None:
        """Add a path parameter to a tool that hands out an upload URL, in the object at `at` that describes the file.

        The tool has no parameter for the file's content, so the new `FileParameter` has an empty `name`.
        """
        cursor = SchemaCursor.of(self._root)
        for step in at:
            cursor = cursor.item() if step == ANY else cursor.at(step)
        for holder in [form for form in cursor.forms if "properties" in form] or cursor.forms[:1]:
            fields = self._fields_of(holder)
            siblings = with_size_and_digests(find_siblings("file", fields, is_alone=True, is_nested=True), fields)
            # Atlassian's tool wants the local path, but only to write it into a command, so the file's name is enough.
            own_path = next(
                (field.name for field in fields if normalized_key(field.name) in ("filepath", "localpath")), None
            )
            is_camel_case = any(name != name.lower() and "_" not in name for name in self._declared_names)
            claim = Claim(
                InputField.undeclared("fileBytes" if is_camel_case else "file"),
                FileEncoding(Form.UPLOAD_URL, Offer.BESIDE),
            )
            path_name = self._path_name(claim, {item.path_name for item in self._result.found})
            siblings = attrs.evolve(siblings, label=own_path)
            self._result.add(
                FileParameter(name="", path_name=path_name, usage=claim.usage, siblings=siblings, holder=holder)
            )

    def _fields_of(self, holder: JsonObject) -> list[InputField]:
        if "properties" not in holder:
            return []
        if id(holder) not in self._fields:
            fields = [InputField.of(*entry, self._root) for entry in as_object(holder["properties"]).items()]
            self._fields[id(holder)] = list(map(self._with_prose, fields))
        return self._fields[id(holder)]

    def _companions_in(self, holder: JsonObject) -> list[InputField]:
        """Return the fields of an object that could be a file's siblings or switch, up to `MAX_VARIANTS` of them."""
        return [field for field in self._fields_of(holder) if field.may_accompany_a_file][:MAX_VARIANTS]

    def _with_prose(self, field: InputField) -> InputField:
        """Return the field with what the tool's own description says about it."""
        prose = self._prose.entry_for(field.name)
        if not prose and not field.description:
            prose = self._prose.sentences_with(field.name)
        return attrs.evolve(field, prose=prose) if prose else field

    def _detect_inside(self, outer: Property, description: str) -> None:
        """Claim the file fields that a property's description names, inside the object or objects that it takes."""
        forms = variants(outer.holder["properties"][outer.name], self._root, MAX_VARIANTS)
        for inner in forms + item_variants(forms, self._root, MAX_VARIANTS):
            if "object" not in types_of([inner]):
                continue
            if outer.name in ("attachments", "attachment"):
                self._detect_source(inner, outer, description)
            if is_open([inner]):
                self._detect_undeclared(inner, outer, description)

    def _detect_source(self, attachment: JsonObject, outer: Property, description: str) -> None:
        """Claim the `source` field of an attachment object, where Arcade's tools take a file as a `data:` URI."""
        source = next((field for field in self._fields_of(attachment) if field.name == "source"), None)
        if source is None and not _SAYS_SOURCE.search(description):
            return
        # A `source` whose description mentions no file may instead name the site that something came from.
        is_doubtful = source is not None and bool(source.description) and not _SAYS_FILE.search(source.description)
        claim = Claim(
            InputField.undeclared("source"),
            attrs.evolve(ATTACHMENT_SOURCE.usage, may_mean_a_path=is_doubtful),
            described_in=None if is_doubtful else outer,
            siblings=None if "properties" in attachment else ATTACHMENT_SOURCE.siblings,
        )
        self._claims.add(attachment, claim)

    def _detect_undeclared(self, inner: JsonObject, outer: Property, description: str) -> None:
        """Claim the fields of an open object that its description says hold base64."""
        names = base64_fields_in(description)
        # A server that is generated from an OpenAPI document describes the request body in the tool's description.
        if not names and outer.holder is self._root and outer.name == "body":
            names = base64_fields_in(self._prose.text)
        for name in names:
            if name not in self._declared_names:
                siblings = None if "properties" in inner else siblings_in_prose(description)
                usage = FileEncoding(Form.BASE64, Offer.BESIDE)
                self._claims.add(inner, Claim(InputField.undeclared(name), usage, siblings=siblings))

    def _detect_by_elimination(self) -> None:
        """Judge a tool's only undescribed parameter with a name like `content` or `data` by the tool's description.

        If the tool is said to take base64, and nothing else was found, that parameter is the one that could hold it.
        """
        fields = self._fields_of(self._root)
        vague = [field for field in fields if normalized_key(field.name) in VAGUE_NAMES and not field.description]
        if len(vague) != 1 or self._prose.entry_for(vague[0].name):
            return
        field = attrs.evolve(vague[0], prose=self._prose.text)
        usage = detect_file_parameter(field, fields, self._tool, is_hosting=False)
        if usage is not None:
            self._claims.add(self._root, Claim(field, attrs.evolve(usage, may_mean_a_path=True)))

    def _parameters(self, claims: list[Claim], holder: JsonObject) -> list[FileParameter]:
        """Turn the claims on one object into parameters, each with its siblings and a unique name for its path."""
        # A URL beside the content is only another way to give the same file.
        contents = [claim for claim in claims if claim.usage.form is not Form.HOSTED_URL]
        is_alone = len(contents or claims) == 1
        companions = self._companions_in(holder) if claims else []
        parameters: list[FileParameter] = []
        taken: set[str] = set()
        # The most certain claims go first, so that they get the simplest path names.
        for claim in sorted(claims, key=lambda claim: claim.usage.offer is not Offer.INSTEAD):
            siblings = claim.siblings or find_siblings(
                claim.field.name, companions, is_alone=is_alone, is_nested=holder is not self._root
            )
            if is_alone and claim.usage.offer is not Offer.IN_PLACE:
                siblings = with_size_and_digests(
                    siblings, [item for item in companions if item.name in as_list(holder.get("required"))]
                )
            if claim.usage is _OPENAI_USAGE:
                siblings = attrs.evolve(siblings, label="file_id")
            parameter = FileParameter(
                name=claim.field.name,
                path_name=self._path_name(claim, taken),
                usage=claim.usage,
                is_list=claim.field.is_list,
                siblings=Siblings() if claim.field.is_list else siblings,
                holder=holder,
                described_in=claim.described_in,
            )
            parameters.append(parameter)
            taken.add(parameter.path_name)
        return parameters

    def _path_name(self, claim: Claim, taken: set[str]) -> str:
        """Return an unused name for a claim's path parameter.

        `image_base64` gives `image_path`, or else `image_local_path`, or else `image_local_path_2`.
        """
        name = claim.field.name
        if claim.usage.offer is Offer.IN_PLACE:
            return name
        stem = [word for word in stem_of(name) if word != "bytes"] or ["file"]
        ending = "paths" if claim.field.is_list else "path"
        # `url_path` would read as a part of a URL.
        plain = [] if stem[-1].startswith(("url", "uri", "link")) else [[*stem, ending]]
        numbered = ([*stem, "local", ending, str(number)] for number in itertools.count(2))
        choices = (_in_style_of(name, parts) for parts in itertools.chain(plain, [[*stem, "local", ending]], numbered))
        return next(choice for choice in choices if choice not in taken and choice not in self._declared_names)


def _in_style_of(name: str, parts: list[str]) -> str:
    """Join the words in camelCase if `name` is written that way, and otherwise in snake_case."""
    is_camel_case = "_" not in name and name != name.lower()
    if is_camel_case:
        return parts[0] + "".join(part.capitalize() for part in parts[1:])
    return "_".join(parts)


def _usage_of(rule: ArgumentRule) -> FileEncoding | None:
    """Return the encoding that a rule asks for, or None if the rule says that the place takes no file."""
    if rule.form is None:
        return None
    if rule.form is Form.HOSTED_URL:
        return FileEncoding(rule.form, Offer.IN_PLACE)
    if rule.form is Form.BASE64 and not rule.switch:
        return FileEncoding(rule.form, Offer.INSTEAD)
    return FileEncoding(rule.form, Offer.BESIDE, may_mean_a_path=rule.form is not Form.DATA_URI, switch=rule.switch)


def _usage_for(mark: SchemaMark) -> FileEncoding:
    """Return the encoding of a marked parameter. A path replaces the parameter only if it takes nothing but a file."""
    form = Form.FILE_INPUT if mark.is_object else Form.DATA_URI
    if mark.remainder is None:
        return FileEncoding(form, Offer.INSTEAD, mark=mark)
    return FileEncoding(form, Offer.BESIDE, may_mean_a_path=True, mark=mark)
