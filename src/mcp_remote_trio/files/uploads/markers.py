"""Parses the marker `local-file:FORM:PATH`, which sends a file through any string argument. No I/O.

A marker works where detection finds no file parameter. For example, the argument `local-file:base64:/tmp/a.pdf` is
replaced by that file's base64.
"""

import attrs

from ...common.text import LONGEST_PATH, excerpt, regex
from ...errors import FileError
from ...protocol.messages import Json
from ...tools.rules import Form

PREFIX = "local-file:"
_MARKER = regex(rf"{PREFIX}(?:([A-Za-z0-9_-]{{2,20}}):|(?=[/~]|[A-Za-z]:[\\/]))([^\n]*)")
# Matches "a.pdf is the file": a whole file name, then more words that do not end in a file extension.
_READS_AS_A_SENTENCE = regex(r"\S*\.\w{1,5}\W?\s+[^\W\d](?!.*\.\w{1,5}$)")
_FORMS = {form.value: form for form in Form if form not in (Form.FILE_INPUT, Form.UPLOAD_URL)}


@attrs.frozen
class Marker:
    """A parsed marker: which file to send, and in what form."""

    form: Form
    path: str
    # True if the value may be a sentence that merely starts with a marker. It stays as text unless the file exists.
    is_doubtful: bool


def parse_marker(value: Json) -> Marker | None:
    """Return the marker that is the whole of a value, or None. Raise `FileError` if its FORM is missing or unknown."""
    if not isinstance(value, str) or len(value) > LONGEST_PATH:
        return None
    found = _MARKER.fullmatch(value.strip())
    if found is None:
        return None
    name, path = (found[1] or "").lower().replace("_", "-"), found[2]
    is_doubtful = bool(_READS_AS_A_SENTENCE.match(path))
    if name in _FORMS:
        return Marker(_FORMS[name], path, is_doubtful)
    if is_doubtful or (name == "form" and path.startswith("PATH")):
        return None
    raise FileError(f"{excerpt(value)!r} is not {PREFIX}FORM:PATH. FORM is one of {', '.join(_FORMS)}.")


def notice(is_hosting: bool) -> str:
    """Return the instructions that teach the model to use markers."""
    forms = [name for name, form in _FORMS.items() if is_hosting or form is not Form.HOSTED_URL]
    return (
        "To pass a file on the user's computer to any of this server's tools without reading it, make a string "
        f"argument's whole value {PREFIX}FORM:PATH. FORM is how the tool takes it: {', '.join(forms)}."
    )
