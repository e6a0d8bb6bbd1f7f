"""The types that describe a tool's file parameters. No I/O.

`walk` builds them, and `input_schema`, `plan` and the command-line client read them. A parameter's "holder" is the
schema of the object that contains it. Holders are compared by identity, so these values apply only to the very schema
object that they were found in.
"""

import enum

import attrs

from ...protocol.messages import JsonObject
from ...protocol.schemas import SchemaCursor, reachable
from ...tools.rules import ANY, Form, JsonPath, is_at
from .schema_marks import SchemaMark
from .siblings import Siblings


class Offer(enum.Enum):
    """How the model is offered a path."""

    # A path parameter replaces one that can only be a file's bytes.
    INSTEAD = enum.auto()
    # A path parameter is added, so a wrong guess costs nothing.
    BESIDE = enum.auto()
    # The parameter itself also takes a path.
    IN_PLACE = enum.auto()


@attrs.frozen
class FileEncoding:
    """How a parameter takes a file."""

    form: Form
    offer: Offer
    # Whether the tool could want a path unchanged, as plain text or as a location on the server.
    may_mean_a_path: bool = False
    # The sibling arguments to set when a file is sent, such as `{"encoding": "base64"}`.
    switch: JsonObject = attrs.field(factory=dict)
    # Set if the schema itself declares a file here, with `x-mcp-file`.
    mark: SchemaMark | None = None


@attrs.frozen(eq=False)
class Property:
    """One entry of an object schema's `properties`."""

    holder: JsonObject
    name: str


@attrs.frozen(kw_only=True, eq=False)
class FileParameter:
    """One parameter that takes a file: where it is, how the file is encoded, and how a path is offered."""

    name: str
    # The parameter in which the model gives the path. For `Offer.IN_PLACE` it is the same as `name`.
    path_name: str
    usage: FileEncoding
    is_list: bool = False
    siblings: Siblings = Siblings()
    # The schema of the containing object, which need not declare this parameter. None if that object has no schema.
    holder: JsonObject | None = None
    # The place of the containing object in the arguments. Set only if `holder` is None.
    holder_place: JsonPath = ()
    # The property whose description offers the path, when no path property is added.
    described_in: Property | None = None


# Arcade lists an attachment as a bare object, and gives its fields only in prose.
ATTACHMENT_SOURCE = FileParameter(
    name="source",
    path_name="source",
    usage=FileEncoding(Form.DATA_URI, Offer.IN_PLACE),
    siblings=Siblings("filename", "mime_type"),
)


@attrs.define
class FileParameters:
    """All the file parameters of the tool whose input schema is `root`."""

    root: JsonObject
    is_hosting: bool
    found: list[FileParameter] = attrs.field(factory=list)
    # The places that a rule says take no file.
    left_alone: tuple[JsonPath, ...] = ()
    # An error message for each of the user's rules that does not fit this tool's schema.
    faults: list[str] = attrs.field(factory=list)
    _by_holder: dict[int, list[FileParameter]] = attrs.field(init=False, factory=dict)

    def add(self, parameter: FileParameter) -> None:
        self.found.append(parameter)
        self._by_holder.setdefault(id(parameter.holder), []).append(parameter)

    @property
    def offered(self) -> list[FileParameter]:
        """The parameters for which the model is told that it may give a path.

        The others only handle a path that the model gives unprompted, if only to explain why it cannot be sent.
        """
        return [
            parameter
            for parameter in self.found
            if (self.is_hosting or parameter.usage.form is not Form.HOSTED_URL)
            and (parameter.usage.offer is not Offer.IN_PLACE or parameter.described_in is not None)
        ]

    def declared_at(self, cursor: SchemaCursor) -> list[FileParameter]:
        """Return the file parameters of the object whose schema the cursor is at."""
        return [parameter for form in cursor.forms for parameter in self._by_holder.get(id(form), ())]

    def undeclared_at(self, cursor: SchemaCursor, place: JsonPath) -> list[FileParameter]:
        """Return the file parameters that are known by their object's place in the arguments, not by its schema."""
        without_schema = self._by_holder.get(id(None), ())
        found = [parameter for parameter in without_schema if is_at(place, (parameter.holder_place,))]
        # Attachments match at any depth, since a tool that runs other tools takes their arguments as a free-form
        # object.
        is_attachment = place[-2:] == ("attachments", ANY) or place[-1:] == ("attachment",)
        if is_attachment and not cursor.properties and not self.is_left_alone((*place, "source")):
            found.append(ATTACHMENT_SOURCE)
        return found

    def is_left_alone(self, place: JsonPath) -> bool:
        """Return True if a rule says that this place, or one that contains it, takes no file."""
        return any(is_at(place[: len(left)], (left,)) for left in self.left_alone)

    def top_level_names(self) -> list[str]:
        """Return the top-level parameters, named as the model sees them, that take a local file or contain one."""
        offered = self.offered
        if not offered:
            return []
        top = SchemaCursor.of(self.root)
        names = [parameter.path_name for parameter in self.declared_at(top) if parameter in offered]
        names += [parameter.holder_place[0] for parameter in offered if parameter.holder_place]
        holders = {id(parameter.holder) for parameter in offered}
        for name, schemas in top.properties.items():
            if not holders.isdisjoint(map(id, reachable(schemas, self.root))):
                names.append(name)
        return names
