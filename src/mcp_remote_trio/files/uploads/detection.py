"""Guesses from names and descriptions whether a tool's parameter takes a file. No I/O.

`_Evidence` gathers the facts about one parameter, and `detect_file_parameter` tests them in order: the first match
decides. A wrong guess must cost nothing, so a path replaces a parameter only if that parameter can be nothing but a
file's bytes. In less certain cases the tool's own parameter stays.

`hands_out_upload_url` and `base64_fields_in` make similar guesses about a whole tool and about an open object.
"""

import functools
import re

from ...common.text import normalized_key, regex, word_set, words
from ...protocol.messages import JsonObject, as_text, object_at
from ...tools.rules import Form
from .parameters import FileEncoding, Offer
from .properties import InputField, without_negations
from .siblings import BASE64_WORDS, find_switch

# Patterns and words to look for in a parameter's name.
_BYTES_NAME = regex(r"base64|b64|^attachment|file(content|bytes|data)")
VAGUE_NAMES = word_set("content contents data bytes blob file")
_CONTENT_WORDS = word_set("content contents data bytes blob body payload")
# A parameter with one of these names is as likely to take a file's name as its content.
_UNCLEAR_WORDS = word_set("file source input")
_NEVER_A_FILE = word_set(
    "id ids cursor token nonce signature secret password key hash digest checksum etag fingerprint"
)
_ABOUT_A_FILE = word_set("name filename type url uri path encoding size count str text compressed gzip gzipped")
_NEVER_CONTENT = word_set(
    "name filename type path paths dir directory folder encoding format size count str compressed gzip gzipped "
    "query prompt after before sha iv salt"
)
_LINK_WORDS = word_set("url uri urls uris link")
_NOT_FETCHED = word_set("webhook callback redirect page site website repo repository")

# Patterns to look for in descriptions.
_BASE64 = r"\b(?:base[ -]?64|b64)\b"
_DATA_URI = r"\bdata(?::\W{0,2}|[ -])ur[il]s?\b|\bdata:[\w<\[{.]"
SAYS_BASE64 = regex(_BASE64, re.I)
SAYS_DATA_URI = regex(_DATA_URI, re.I)
SAYS_BINARY = regex(r"\bbinary (file |image )?(content|data)|\b(raw|file'?s?) bytes\b", re.I)
# The parameter takes plain base64 as well as a data: URI.
_SAYS_EITHER = regex(
    rf"{_BASE64}[^.;]{{0,40}}\bor\b[^.;]{{0,25}}(?:{_DATA_URI})"
    rf"|(?:{_DATA_URI})[^.;]{{0,30}}\bor\b[^.;]{{0,15}}{_BASE64}(?![^.;]{{0,12}}data)"
    rf"|{_BASE64}[^.;]{{0,60}}\boptional[^.;]{{0,20}}(?:{_DATA_URI})",
    re.I,
)
# The value is not standard base64 of the file itself: it is compressed, URL-safe, or inside another format.
_SAYS_WRAPPED = regex(
    r"\bgzip(ped)?\b|\bcompressed|base64[ -]?url|url-?safe|\bjson\b[^.]{0,20}\b(array|object|string)"
    r"|stringified|\bformat:? \w+=\w+",
    re.I,
)
_SAYS_NOT_ONLY_BYTES = regex(
    r"\bor (an? |the )?(public )?(url|uri|id|text)\b|\b(url|id|text|path),? or\b"
    r"|\b(not|never|no|instead of) (\w+ ){0,2}base[ -]?64",
    re.I,
)
_SAYS_TEXT = regex(r"\b(text|plain|utf-?8|string,? or|or (a )?string|(for|if|when) binary)\b", re.I)
_SAYS_NO_FILE = regex(r"\b(text|to decode)\b", re.I)
# Values that are often base64, but are not files.
_SAYS_OPAQUE = regex(
    r"\b(cursor|pagination|token|signature|(public|private|secret|api|encryption) key|certificate|credential|password"
    r"|secret|hash|checksum|transaction|protobuf|ciphertext|encrypted|assertion|instruction|serialized)s?\b",
    re.I,
)
_FILE_KINDS = (
    "file|image|img|photo|picture|screenshot|scan|logo|avatar|icon|document|doc|pdf|attachment|audio|video|"
    "recording|media|archive|zip|png|jpe?g|spreadsheet|workbook|xlsx|docx|csv|receipt|upload"
)
_SAYS_FILE = regex(rf"\b({_FILE_KINDS})s?\b", re.I)
_SAYS_CONTENT = regex(r"\b(contents?|data|bytes|binary|blob|payload)\b", re.I)
_SAYS_PATH_OR_TEXT = regex(rf"\b(file)?paths?\b|\bfile:|\bid\b|{_SAYS_TEXT.pattern}", re.I)
_SAYS_FETCHED = regex(r"\bpublic(ly)?\b|\b(download|fetch)(s|ed)?\b", re.I)
# The tool fetches the file at a URL. "To attach" is left out, because Asana and Linear only store such a link.
_SAYS_TAKEN_IN = regex(
    r"\b(fetch(es|ed)?|to download|downloaded|downloads (it|the)|public(ly)?"
    r"|to (upload|import|transcribe|analy[sz]e|ocr|convert|parse|process|extract|edit|upscale|resize|describe))\b",
    re.I,
)
_SAYS_ALTERNATIVE = regex(r"\bor\b[^.;]{0,20}\b(url|uri|link|id|path)\b|\b(url|uri|link|id|path),? or\b", re.I)
_UPLOAD_URL = regex(r"\bupload (url|link)s?\b|\b(pre ?)?signed (upload|put|post)\b")
_GIVES_UPLOAD_URL = regex(
    r"\b(creat|get|giv|return|request|generat|mint|issu|obtain|provid|ask|mak|prepar)\w*\b[^.]{0,80}?"
    r"(\bupload[ _-]?(url|link|command)|\b(url|link)s? (for|to) (\w+ ){0,2}upload(ing)?\b"
    r"|\bdirect (file )?upload|\bPUT URL)"
    r"|\b(PUT|POST|send|upload)\b[^.]{0,60}\bto (the |that |this )?(returned|(pre-?)?signed|upload ?\w*\.?url)",
    re.I,
)
_LATER_STEP = regex(r"\b(complete|finali[sz]e|finish|confirm|commit|abort|cancel|delete|list|status|details|from)\b")
_FOR_A_PERSON = regex(r"\bbrowser\b|drag[- ]and[- ]drop", re.I)
_GRADIO_FILE = "Gradio File Input"

# Matches a field that only a description names, and the words after it: "'content' (base64)" or "contentBytes: the
# base64".
_FIELD_IN_PROSE = regex(
    r"""(?:['"`](?P<quoted>\w+)['"`]|\b(?P<coined>[a-z]+(?:[A-Z][a-z0-9]+|_[a-z0-9]+)+)\b|\b(?P<plain>\w+)(?= ?[:(]))"""
    r"""(?=(?P<said>(?: ?\([^()\n]{0,30}\):)?['"`]?[^,.;'"`\n]{0,3}['"`]?[^,.;'"`\n]{0,50}))"""
)


def detect_file_parameter(
    field: InputField, others: list[InputField], tool: str, *, is_hosting: bool
) -> FileEncoding | None:
    """Return how a parameter takes a file, or None if it takes no file.

    `others` are parameters of the same object, which may give the file's name or switch its encoding. `tool` is the
    tool's name. `is_hosting` says whether the bridge can serve a local file at a public URL.
    """
    if not field.takes_any_string:
        return None
    it = _Evidence(field, others, tool)
    # Gradio asks for a URL, but also accepts a data: URI.
    if any(name.startswith(_GRADIO_FILE) for name in field.formats):
        return FileEncoding(Form.DATA_URI, Offer.BESIDE)
    if not _NEVER_A_FILE.isdisjoint(field.words):
        return None
    if it.is_only_bytes:
        return FileEncoding(Form.BASE64, Offer.INSTEAD)
    if it.may_be_content and it.switch:
        return FileEncoding(Form.BASE64, Offer.BESIDE, may_mean_a_path=True, switch=it.switch)
    if it.may_be_content and it.says_data_uri and (it.is_about_content or not _LINK_WORDS.isdisjoint(field.words)):
        return FileEncoding(
            Form.BASE64 if _SAYS_EITHER.search(it.said) else Form.DATA_URI, Offer.BESIDE, it.may_mean_a_path
        )
    if it.may_be_content and it.says_base64 and not it.says_data_uri and it.may_be_a_file:
        return FileEncoding(Form.BASE64, Offer.BESIDE, it.may_mean_a_path)
    if it.is_link and it.is_only_fetched:
        return FileEncoding(Form.HOSTED_URL, Offer.IN_PLACE)
    if it.is_link and is_hosting and it.is_taken_in:
        return FileEncoding(Form.HOSTED_URL, Offer.BESIDE, may_mean_a_path=True)
    # Other base64 parameters do not advertise a path. But if the model gives an existing file's path anyway, it cannot
    # mean that as base64, so the file is sent.
    if it.may_be_content and it.says_base64 and not (it.says_data_uri or it.is_opaque or it.may_mean_a_path):
        return FileEncoding(Form.BASE64, Offer.IN_PLACE, may_mean_a_path=True)
    return None


class _Evidence:
    """The facts about one parameter that `detect_file_parameter` decides by."""

    def __init__(self, field: InputField, others: list[InputField], tool: str) -> None:
        self._field, self._others, self._tool_words = field, others, words(tool)
        self._name, self._last_word = " ".join(field.words), field.words[-1:]
        # OpenAPI gives this format to every opaque value, so the format alone does not mean a file.
        has_byte_format = not {"byte", "bytes", "base64"}.isdisjoint(field.formats)
        is_about_a_file = has_byte_format and (normalized_key(field.name) in VAGUE_NAMES or self._speaks_of_a_file)
        self._is_declared = field.is_encoded or is_about_a_file
        self._has_byte_format = has_byte_format

    @functools.cached_property
    def said(self) -> str:
        """The parameter's description, without negations and without sentences about other parameters."""
        return without_negations(_without_cross_references(self._field))

    @property
    def is_only_bytes(self) -> bool:
        """Whether the parameter can be nothing but a file's bytes, so that a path may safely replace it."""
        field, description = self._field, self._field.description
        if self._is_declared:
            return not _SAYS_ALTERNATIVE.search(description)
        says_base64 = self._has_byte_format or SAYS_BASE64.search(description)
        if not (says_base64 or SAYS_BINARY.search(description)) or not _ABOUT_A_FILE.isdisjoint(field.words):
            return False
        said = without_negations(description)
        if _SAYS_WRAPPED.search(said) or SAYS_DATA_URI.search(said):
            return False
        if _is_named_base64(field):
            return self.is_about_content
        others = {normalized_key(other.name) for other in self._others}
        has_choice = _SAYS_TEXT.search(said) or _SAYS_NOT_ONLY_BYTES.search(description) or self.switch
        is_beside_its_name = normalized_key(field.name) in VAGUE_NAMES and "filename" in others and says_base64
        is_named = is_beside_its_name or _BYTES_NAME.search(normalized_key(field.name))
        return bool(is_named) and not has_choice and others.isdisjoint({"encoding", "contentencoding"})

    @functools.cached_property
    def may_be_content(self) -> bool:
        """Whether the parameter could hold a file's own bytes, rather than metadata or a wrapped form of them."""
        if not _NEVER_CONTENT.isdisjoint(self._last_word):
            return False
        is_named_content = not _CONTENT_WORDS.isdisjoint(self._last_word)
        if not _UNCLEAR_WORDS.isdisjoint(self._last_word):
            is_named_content = bool(_SAYS_CONTENT.search(self.said))
        is_candidate = is_named_content or self.says_base64 or self.says_data_uri
        return is_candidate and not _SAYS_WRAPPED.search(f"{self.said} {self._name}")

    @property
    def says_base64(self) -> bool:
        return self._is_declared or _is_named_base64(self._field) or bool(SAYS_BASE64.search(self.said))

    @property
    def says_data_uri(self) -> bool:
        return bool(SAYS_DATA_URI.search(self.said) or re.search(r"\bdata ?ur[il]$", self._name))

    @property
    def switch(self) -> JsonObject:
        """The sibling argument that selects base64, such as `{"encoding": "base64"}`. Empty if there is none."""
        return {} if self._field.is_list else find_switch(self._field, self._others)

    @property
    def may_mean_a_path(self) -> bool:
        """Whether the description mentions a path, an id or plain text, so that the tool may want a path unchanged."""
        return bool(_SAYS_PATH_OR_TEXT.search(self.said))

    @property
    def is_opaque(self) -> bool:
        """Whether the parameter is described as a cursor, key, signature or similar value that is not a file."""
        return bool(_SAYS_OPAQUE.search(f"{self._name} {self._field.text}"))

    @property
    def is_about_content(self) -> bool:
        """Whether the parameter's name, its description or the tool's name speaks of a file or of content."""
        said = f"{self._name} {self._field.text}"
        is_said_so = _SAYS_FILE.search(f"{said} {' '.join(self._tool_words)}") or _SAYS_CONTENT.search(said)
        return bool(_SAYS_FILE.search(self._name) or (is_said_so and not self.is_opaque))

    @property
    def may_be_a_file(self) -> bool:
        """Whether the parameter is about content, or is named like content and nothing says that it is not a file."""
        is_named_so = _is_named_base64(self._field) or not _CONTENT_WORDS.isdisjoint(self._last_word)
        return self.is_about_content or (is_named_so and not self.is_opaque and not _SAYS_NO_FILE.search(self.said))

    @property
    def is_link(self) -> bool:
        """Whether the parameter takes a URL that could be a file's. A webhook's or a web page's does not count."""
        field = self._field
        is_described_so = _SAYS_FILE.fullmatch(field.name) and re.search(r"\bURL\b", field.description)
        return (self._is_named_link or bool(is_described_so)) and _NOT_FETCHED.isdisjoint(field.words)

    @property
    def is_only_fetched(self) -> bool:
        """Whether an upload or import tool is said to fetch a file from this URL.

        A hosted URL expires, so it would become a dead link in a tool that only stores it.
        """
        description = self._field.description
        is_said_so = _SAYS_FETCHED.search(description) and _SAYS_FILE.search(description)
        is_one_url = self._is_named_link and not self._field.is_list and not _SAYS_PATH_OR_TEXT.search(description)
        return self._is_upload_tool and bool(is_said_so) and is_one_url

    @property
    def is_taken_in(self) -> bool:
        """Whether the tool seems to read the file at this URL. This is a looser test than `is_only_fetched`."""
        return self._speaks_of_a_file and (
            self._is_upload_tool or bool(_SAYS_TAKEN_IN.search(without_negations(self._field.text)))
        )

    @property
    def _is_named_link(self) -> bool:
        return not _LINK_WORDS.isdisjoint(self._last_word)

    @property
    def _is_upload_tool(self) -> bool:
        return not {"upload", "import"}.isdisjoint(self._tool_words)

    @property
    def _speaks_of_a_file(self) -> bool:
        return bool(_SAYS_FILE.search(f"{self._name} {self._field.text}"))


def hands_out_upload_url(tool: JsonObject) -> bool:
    """Return True if a tool's name or description says that it returns a URL to send a file to."""
    name, description = " ".join(words(as_text(tool.get("name")))), as_text(tool.get("description"))[:2000]
    parameters = [" ".join(words(key)) for key in object_at(tool, "inputSchema", "properties")]
    # One that is given such a URL, or that confirms an upload, is a later step.
    is_later_step = _LATER_STEP.search(name) or any(_UPLOAD_URL.search(parameter) for parameter in parameters)
    if is_later_step or _FOR_A_PERSON.search(description):
        return False
    is_named_so = _UPLOAD_URL.search(name)
    if object_at(tool, "annotations").get("readOnlyHint") is True and not is_named_so:
        return False
    return bool(is_named_so or (_GIVES_UPLOAD_URL.search(description) and "upload" in f"{name} {description}".lower()))


def _without_cross_references(field: InputField) -> str:
    """Return a field's text without any sentence, after the first, that lists the field among alternatives.

    In "One of base64 or fileUrl is required", base64 is another parameter, and says nothing about `fileUrl`.
    """
    sentences = field.text.split(". ")
    is_choice = re.compile(r"\b(one of|either)\b", re.I).search
    later = [sentence for sentence in sentences[1:] if not (is_choice(sentence) and field.name in sentence)]
    return ". ".join([sentences[0], *later])


def _is_named_base64(field: InputField) -> bool:
    return not BASE64_WORDS.isdisjoint(field.words) and bool(_BYTES_NAME.search(normalized_key(field.name)))


def base64_fields_in(description: str) -> list[str]:
    """Return the names of the fields that a description says hold base64.

    For example, "Each has 'name' and 'content' (base64)" gives `["content"]`.
    """
    found = []
    for match in _FIELD_IN_PROSE.finditer(description):
        field = InputField.undeclared(match["quoted"] or match["coined"] or match["plain"])
        said = without_negations(match["said"])
        is_content = not VAGUE_NAMES.isdisjoint(field.words[-1:]) and SAYS_BASE64.search(said)
        is_plain = not SAYS_DATA_URI.search(said) and not _SAYS_WRAPPED.search(said)
        if (is_content or _is_named_base64(field)) and is_plain and _NEVER_A_FILE.isdisjoint(field.words):
            found.append(field.name)
    return [name for name in dict.fromkeys(found) if name.lower() not in BASE64_WORDS]
