"""A gateway that hides its tools behind a dispatcher, in any of the shapes of `tests/files/dispatchers.json`."""

import inspect
import json
from pathlib import Path

from .gateway import Call, arcade_result

SHAPES = {
    shape["id"]: shape for shape in json.loads((Path(__file__).parent.parent / "files/dispatchers.json").read_text())
}


def filled(template, **values):
    """Put each value where the template has `{{ITS_NAME}}`, or `{{ITS_NAME_JSON}}` inside a string."""
    if isinstance(template, dict):
        return {filled(key, **values): filled(item, **values) for key, item in template.items()}
    if isinstance(template, list):
        return [filled(item, **values) for item in template]
    for name, value in values.items() if isinstance(template, str) else ():
        if template == f"{{{{{name}}}}}":
            return value
        template = template.replace(f"{{{{{name}_JSON}}}}", json.dumps(value)).replace(f"{{{{{name}}}}}", str(value))
    return template


def found_at(template, value, mark):
    """Return the part of `value` that stands where the template has that mark."""
    if template in (f"{{{{{mark}}}}}", f"{{{{{mark}_JSON}}}}"):
        return json.loads(value) if template.endswith("_JSON}}") else value
    if isinstance(template, dict | list) and isinstance(value, type(template)):
        keys = template.keys() & value.keys() if isinstance(template, dict) else [0]
        return next((part for key in keys if (part := found_at(template[key], value[key], mark)) is not None), None)
    return None


class Dispatching:
    """Moves a gateway's tools behind one shape. `ran` has the name and arguments of each inner call."""

    def __init__(self, gateway, shape_id):
        self.shape, self.ran = SHAPES[shape_id], []
        self.entries = {entry["name"]: entry for entry in gateway.listed}
        self._inner, self._wanted = gateway.tools, None
        gateway.listed = list(self.shape["tools"])
        gateway.tools = {entry["name"]: (self._answer, True) for entry in gateway.listed}

    async def look_up(self, client, name):
        self._wanted, lookup = name, self.shape["lookup"]
        return await client.call(lookup["name"], **filled(lookup["arguments"], NAME=name))

    async def call(self, client, name, /, **arguments):
        call = filled(self.shape["call"], NAME=name, ARGUMENTS=arguments)
        return await client.call(call["name"], **call["arguments"])

    async def _answer(self, call):
        template = self.shape["call"]
        arguments = found_at(template["arguments"], call.arguments, "ARGUMENTS")
        if call.params["name"] != template["name"] or arguments is None:
            entry = self.entries[self._wanted]
            about = {"NAME": entry["name"], "DESCRIPTION": entry.get("description", ""), "SCHEMA": entry["inputSchema"]}
            return filled(self.shape["lookup"]["result"], **about)
        name = found_at(template["arguments"], call.arguments, "NAME")
        self.ran.append((name, arguments))
        run, is_raw = self._inner[name.partition("@")[0].replace(".", "_")]
        output = run(Call(call.gateway, {"params": {"arguments": arguments}}, call.send))
        output = await output if inspect.isawaitable(output) else output
        if self.shape["envelope"] == "passthrough":
            return output if is_raw else arcade_result(output)
        return arcade_result(
            filled(self.shape["envelope"], NAME=name, OUTPUT=output["structuredContent"] if is_raw else output)
        )
