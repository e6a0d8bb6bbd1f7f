"""Which properties of a schema have been found to take a file, or to take none. No I/O."""

import attrs

from ...protocol.messages import Json, JsonObject, as_object
from ...protocol.schemas import SchemaCursor, is_open, reachable, types_of
from ...text import excerpt, nearest
from ...tools.rules import ANY, JsonPath
from .fields import InputField
from .parameters import Property, Usage
from .siblings import Siblings


@attrs.frozen
class Claim:
    field: InputField
    usage: Usage
    described_in: Property | None = None
    # Given where they cannot be found among the object's declared properties.
    siblings: Siblings | None = None


@attrs.frozen
class _Wanted:
    # None: the place is to be left alone.
    usage: Usage | None
    siblings: Siblings | None


class Claims:
    """The first claim on a property stands, so rules go before detection."""

    def __init__(self, root: JsonObject) -> None:
        # Those whose object has no schema, with that object's place.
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
        return [claim for claim in self._by_holder.get(id(holder), {}).values() if claim is not None]

    def add_at(self, place: JsonPath, usage: Usage | None, siblings: Siblings | None = None) -> str | None:
        """Claim whatever is at a rule's place. Returns why that cannot be done, to follow "but"."""
        if len(place) > 1 and place[-1] == ANY:  # `images.*` is the list `images`.
            place = place[:-1]
        return self._descend(SchemaCursor.of(self._root), (), place, None, _Wanted(usage, siblings))

    def _descend(
        self, cursor: SchemaCursor, above: JsonPath, below: JsonPath, parent: Property | None, wanted: _Wanted
    ) -> str | None:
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
                return f"the tool has no {excerpt(name)!r} beside it to set.{nearest(name, beside)}"
        self.add(target.holder, Claim(field, wanted.usage, target))
        return None

    def _claim_undeclared(
        self, cursor: SchemaCursor, above: JsonPath, below: JsonPath, parent: Property | None, wanted: _Wanted
    ) -> str | None:
        if cursor.types == {"array"}:
            return f"that is in a list. Write {'.'.join((*above, ANY, *below))!r}."
        if not is_open(cursor.forms):
            return f"the tool has no {excerpt(below[0])!r} there.{nearest(below[0], cursor.properties)}"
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
        self._by_holder.setdefault(id(target.holder), {}).setdefault(target.name, None)

    def leave_all_inside(self, schemas: list[Json]) -> None:
        self._left_alone.update(map(id, reachable(schemas, self._root)))
