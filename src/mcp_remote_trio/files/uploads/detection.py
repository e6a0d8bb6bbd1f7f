"""Whether one parameter takes a file, judged by its name and what is said of it. No I/O."""

import re

from ...text import squash, vocabulary, words
from ...tools.rules import Form
from .fields import InputField
from .parameters import Offer, Usage
from .prose import affirmed
from .siblings import BASE64_WORDS
from .switches import find_switch

# In names.
_BYTES_NAME = re.compile(r"base64|b64|^attachment|file(content|bytes|data)")
VAGUE_NAMES = vocabulary("content contents data bytes blob file")
_CONTENT_WORDS = vocabulary("content contents data bytes blob body payload")
# These may as well name a file as hold one.
_UNCLEAR_WORDS = vocabulary("file source input")
_NEVER_A_FILE = vocabulary(
    "id ids cursor token nonce signature secret password key hash digest checksum etag fingerprint"
)
_ABOUT_A_FILE = vocabulary("name filename type url uri path encoding size count str text compressed gzip gzipped")
_NEVER_CONTENT = vocabulary(
    "name filename type path paths dir directory folder encoding format size count str compressed gzip gzipped "
    "query prompt after before sha iv salt"
)
_LINK_WORDS = vocabulary("url uri urls uris link")
_NOT_FETCHED = vocabulary("webhook callback redirect page site website repo repository")

# In descriptions.
_BASE64 = r"\b(?:base[ -]?64|b64)\b"
_DATA_URI = r"\bdata(?::\W{0,2}|[ -])ur[il]s?\b|\bdata:[\w<\[{.]"
SAYS_BASE64 = re.compile(_BASE64, re.I)
SAYS_DATA_URI = re.compile(_DATA_URI, re.I)
SAYS_BINARY = re.compile(r"\bbinary (file |image )?(content|data)|\b(raw|file'?s?) bytes\b", re.I)
_SAYS_EITHER = re.compile(
    rf"{_BASE64}[^.;]{{0,40}}\bor\b[^.;]{{0,25}}(?:{_DATA_URI})"
    rf"|(?:{_DATA_URI})[^.;]{{0,30}}\bor\b[^.;]{{0,15}}{_BASE64}(?![^.;]{{0,12}}data)"
    rf"|{_BASE64}[^.;]{{0,60}}\boptional[^.;]{{0,20}}(?:{_DATA_URI})",
    re.I,
)
_SAYS_WRAPPED = re.compile(
    r"\bgzip(ped)?\b|\bcompressed|base64[ -]?url|url-?safe|\bjson\b[^.]{0,20}\b(array|object|string)|stringified", re.I
)
_SAYS_NOT_ONLY_BYTES = re.compile(
    r"\bor (an? |the )?(public )?(url|uri|id|text)\b|\b(url|id|text|path),? or\b"
    r"|\b(not|never|no|instead of) (\w+ ){0,2}base[ -]?64",
    re.I,
)
_SAYS_TEXT = re.compile(r"\b(text|plain|utf-?8|string,? or|or (a )?string|(for|if|when) binary)\b", re.I)
_SAYS_NO_FILE = re.compile(r"\b(text|to decode)\b", re.I)
_SAYS_OPAQUE = re.compile(
    r"\b(cursor|pagination|token|signature|(public|private|secret|api|encryption) key|certificate|credential|password"
    r"|secret|hash|checksum|transaction|protobuf|ciphertext|assertion|instruction|serialized)s?\b",
    re.I,
)
_FILE_KINDS = (
    "file|image|img|photo|picture|screenshot|scan|logo|avatar|icon|document|doc|pdf|attachment|audio|video|"
    "recording|media|archive|zip|png|jpe?g|spreadsheet|workbook|xlsx|docx|csv|receipt|upload"
)
_SAYS_FILE = re.compile(rf"\b({_FILE_KINDS})s?\b", re.I)
_SAYS_CONTENT = re.compile(r"\b(contents?|data|bytes|binary|blob|payload)\b", re.I)
_SAYS_PATH_OR_TEXT = re.compile(rf"\b(file)?paths?\b|\bfile:|\bid\b|{_SAYS_TEXT.pattern}", re.I)
_SAYS_FETCHED = re.compile(r"\bpublic(ly)?\b|\b(download|fetch)(s|ed)?\b", re.I)
# Not "to attach": Asana and Linear only store such a link.
_SAYS_TAKEN_IN = re.compile(
    r"\b(fetch(es|ed)?|to download|downloaded|downloads (it|the)|public(ly)?"
    r"|to (upload|import|transcribe|analy[sz]e|ocr|convert|parse|process|extract|edit|upscale|resize|describe))\b",
    re.I,
)
_GRADIO_FILE = "Gradio File Input"


def judge(field: InputField, others: list[InputField], tool: str, *, is_hosting: bool) -> Usage | None:
    """`others` are the fields beside it that may name it, type it or switch it."""
    if not field.takes_any_string:
        return None
    # It asks for a URL, and also takes a data: URI.
    if any(name.startswith(_GRADIO_FILE) for name in field.formats):
        return Usage(Form.DATA_URI, Offer.BESIDE)
    if not _NEVER_A_FILE.isdisjoint(field.words):
        return None
    if _is_only_bytes(field, others, tool):
        return Usage(Form.BASE64, Offer.INSTEAD)
    return _judge_content(field, others, tool) or _judge_link(field, tool, is_hosting)


def _is_only_bytes(field: InputField, others: list[InputField], tool: str) -> bool:
    if field.is_encoded:
        return True
    # OpenAPI marks every opaque value so, not only files.
    has_byte_format = not {"byte", "bytes", "base64"}.isdisjoint(field.formats)
    if has_byte_format and (squash(field.name) in VAGUE_NAMES or _speaks_of_a_file(field)):
        return True

    description = field.description
    says_base64 = has_byte_format or SAYS_BASE64.search(description)
    if not says_base64 and not SAYS_BINARY.search(description):
        return False
    said = affirmed(description)
    if not _ABOUT_A_FILE.isdisjoint(field.words) or _SAYS_WRAPPED.search(said) or SAYS_DATA_URI.search(said):
        return False
    if _is_named_base64(field):
        return _is_about_content(field, tool)
    if _SAYS_TEXT.search(said):
        return False
    other_names = {squash(other.name) for other in others}
    if _SAYS_NOT_ONLY_BYTES.search(description) or other_names & {"encoding", "contentencoding"}:
        return False
    if find_switch(field, others):
        return False
    is_beside_its_name = squash(field.name) in VAGUE_NAMES and "filename" in other_names and says_base64
    return bool(is_beside_its_name or _BYTES_NAME.search(squash(field.name)))


def _judge_content(field: InputField, others: list[InputField], tool: str) -> Usage | None:
    if not _NEVER_CONTENT.isdisjoint(field.words[-1:]):
        return None
    said = affirmed(_without_cross_references(field))
    says_base64 = _is_named_base64(field) or SAYS_BASE64.search(said)
    says_data_uri = SAYS_DATA_URI.search(said) or squash(field.name).endswith(("datauri", "dataurl"))
    is_named_content = not _CONTENT_WORDS.isdisjoint(field.words[-1:])
    if not _UNCLEAR_WORDS.isdisjoint(field.words[-1:]):
        is_named_content = bool(_SAYS_CONTENT.search(said))
    if not (says_base64 or says_data_uri or is_named_content):
        return None
    if _SAYS_WRAPPED.search(f"{said} {' '.join(field.words)}"):
        return None

    if not field.is_list and (switch := find_switch(field, others)):
        return Usage(Form.BASE64, Offer.BESIDE, may_mean_a_path=True, switch=switch)
    may_mean_a_path = bool(_SAYS_PATH_OR_TEXT.search(said))
    if says_data_uri:
        if not _is_about_content(field, tool) and _LINK_WORDS.isdisjoint(field.words):
            return None
        form = Form.BASE64 if _SAYS_EITHER.search(said) else Form.DATA_URI
        return Usage(form, Offer.BESIDE, may_mean_a_path)
    is_surely_no_file = _SAYS_OPAQUE.search(f"{' '.join(field.words)} {said}") or _SAYS_NO_FILE.search(said)
    if (says_base64 and _is_about_content(field, tool)) or (_is_named_base64(field) and not is_surely_no_file):
        return Usage(Form.BASE64, Offer.BESIDE, may_mean_a_path)
    return None


def _without_cross_references(field: InputField) -> str:
    """In "One of base64 or fileUrl is required", base64 is another parameter."""
    sentences = field.text.split(". ")
    is_choice = re.compile(r"\b(one of|either)\b", re.I).search
    later = [sentence for sentence in sentences[1:] if not (is_choice(sentence) and field.name in sentence)]
    return ". ".join([sentences[0], *later])


def _is_about_content(field: InputField, tool: str) -> bool:
    name = " ".join(field.words)
    if _SAYS_FILE.search(name):
        return True
    if _SAYS_OPAQUE.search(f"{name} {field.text}"):
        return False
    said = f"{name} {field.text}"
    return bool(_SAYS_FILE.search(f"{said} {' '.join(words(tool))}") or _SAYS_CONTENT.search(said))


def _judge_link(field: InputField, tool: str, is_hosting: bool) -> Usage | None:
    """A URL that is only stored would go dead, so the tool must be said to fetch it."""
    is_named_link = not _LINK_WORDS.isdisjoint(field.words[-1:])
    is_described_link = _SAYS_FILE.fullmatch(field.name) and re.search(r"\bURL\b", field.description)
    if not (is_named_link or is_described_link) or not _NOT_FETCHED.isdisjoint(field.words):
        return None
    is_upload_tool = not {"upload", "import"}.isdisjoint(words(tool))
    description = field.description
    if is_upload_tool and _SAYS_FETCHED.search(description) and _SAYS_FILE.search(description):
        if is_named_link and not field.is_list and not _SAYS_PATH_OR_TEXT.search(description):
            return Usage(Form.HOSTED_URL, Offer.IN_PLACE)
    is_taken_in = _SAYS_TAKEN_IN.search(affirmed(field.text)) or is_upload_tool
    if is_hosting and is_taken_in and _speaks_of_a_file(field):
        return Usage(Form.HOSTED_URL, Offer.BESIDE, may_mean_a_path=True)
    return None


def _is_named_base64(field: InputField) -> bool:
    return not BASE64_WORDS.isdisjoint(field.words) and bool(_BYTES_NAME.search(squash(field.name)))


def _speaks_of_a_file(field: InputField) -> bool:
    return bool(_SAYS_FILE.search(f"{' '.join(field.words)} {field.text}"))


# A field of an object that the schema leaves open: 'content' (base64), or contentBytes: the base64.
_FIELD_IN_PROSE = re.compile(
    r"""(?:['"`](?P<quoted>\w+)['"`]|\b(?P<coined>[a-z]+(?:[A-Z][a-z0-9]+|_[a-z0-9]+)+)\b|\b(?P<plain>\w+)(?= ?[:(]))"""
    r"""(?=(?P<said>['"`]?[^,.;'"`\n]{0,3}['"`]?[^,.;'"`\n]{0,50}))"""
)


def base64_fields_in(description: str) -> list[str]:
    """The fields that a description names, and says hold base64."""
    found = []
    for match in _FIELD_IN_PROSE.finditer(description):
        field = InputField.undeclared(match["quoted"] or match["coined"] or match["plain"])
        said = affirmed(match["said"])
        is_content = not VAGUE_NAMES.isdisjoint(field.words[-1:]) and SAYS_BASE64.search(said)
        is_plain = not SAYS_DATA_URI.search(said) and not _SAYS_WRAPPED.search(said)
        if (is_content or _is_named_base64(field)) and is_plain and _NEVER_A_FILE.isdisjoint(field.words):
            found.append(field.name)
    return [name for name in dict.fromkeys(found) if name.lower() not in BASE64_WORDS]
