"""A parameter that says whether the content beside it is text or base64. No I/O."""

import re

from ...protocol.messages import Json, JsonObject, as_list
from ...text import regex, squash, vocabulary
from .fields import InputField

# In a switch's value, it stands for the file's media type.
TYPE_PLACEHOLDER = "{type}"

_SELECTS = vocabulary("encoding encode encoded format type mode kind")
_ABOUT_THE_RESULT = vocabulary("output out return result response store save include as to target")
_SAYS_RESULT = regex(r"\b(output|return|result|respon|digest)", re.I)
_BOOLEAN_NAME = regex(r"(content|data|body|input|use)?(is)?(base64|b64|binary)(encoded|encoding|content)?")
_SAYS_BASE64 = regex(r"\bbase64\b", re.I)
_FLAG = regex(r"(?<![\w-])--base64\b")
_TYPE_SUFFIX = regex(r"(?<![\w/:])[\w/<>-]*;base64(?!,)")


def find_switch(content: InputField, others: list[InputField]) -> JsonObject:
    """What to set for base64. Empty if there is no switch."""
    for other in others:
        is_about_result = not _ABOUT_THE_RESULT.isdisjoint(other.words) or _SAYS_RESULT.search(other.description)
        if other.name == content.name or is_about_result:
            continue
        value = _value_for_base64(other, f"{content.text} {other.text}")
        if value is not None:
            return {other.name: value}
    return {}


def _value_for_base64(switch: InputField, said: str) -> Json:
    if switch.types == {"boolean"}:
        return True if _BOOLEAN_NAME.fullmatch(squash(switch.name)) else None
    if switch.types != {"string"}:
        return None
    if switch.is_list:  # Hugging Face's server takes a command line.
        return ["--base64"] if _FLAG.search(said) else None
    if _SELECTS.isdisjoint(switch.words):
        return None
    if switch.choices is not None:
        return next((choice for choice in switch.choices if str(choice).lower() == "base64"), None)
    if _TYPE_SUFFIX.search(switch.text):  # As Nextcloud's server has it: "image/png;base64".
        return f"{TYPE_PLACEHOLDER};base64"
    if "encoding" in switch.words:
        return "base64" if _SAYS_BASE64.search(said) else None
    is_named_as_a_value = re.search(r"""['"`]base64['"`]""", switch.text)
    return "base64" if is_named_as_a_value else None


def switch_values(holder: JsonObject, switch: JsonObject, media_type: str) -> JsonObject:
    """Return the values that turn a switch on. They replace the model's, which are often only the defaults."""
    values = {}
    for name, value in switch.items():
        given = as_list(holder.get(name))
        if isinstance(value, list):
            value = given + [item for item in value if item not in given]
        values[name] = value.replace(TYPE_PLACEHOLDER, media_type) if isinstance(value, str) else value
    return values


def is_switched_on(holder: JsonObject, switch: JsonObject) -> bool:
    return bool(switch) and all(_has_value(holder.get(name), value) for name, value in switch.items())


def _has_value(given: Json, wanted: Json) -> bool:
    if isinstance(wanted, list):
        return all(item in as_list(given) for item in wanted)
    if isinstance(wanted, str) and isinstance(given, str):
        return given.endswith(wanted.removeprefix(TYPE_PLACEHOLDER))
    return bool(given == wanted)
