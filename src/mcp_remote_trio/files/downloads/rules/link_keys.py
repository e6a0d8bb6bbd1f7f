"""URLs under a key that names a file, such as `download_url`."""

from collections.abc import Iterator, Set

from ....protocol.messages import Json
from ....text import cache_by_name, vocabulary, words
from ....tools.rules import ANY, ToolRules, is_at
from ... import media
from ..candidates import FileInfo, LinkedFile
from ..keys import SiblingCache, SiblingFields, is_incidental
from ..names import url_names_a_file
from ..survey import Survey
from ..tool_result import Field, ToolCall, ToolResult
from .rule import Loosening

_LINK_ENDINGS = vocabulary("url uri link href")
_FILE_SUBJECTS = vocabulary("download file image photo screenshot audio pdf export")
_BARE_SUBJECTS = vocabulary("image photo screenshot")
# These say nothing of what they lead to, so the tool and the siblings have to.
_PLAIN_SUBJECTS = vocabulary("signed presigned content output result video media attachment artifact")


def find(result: ToolResult) -> Iterator[LinkedFile]:
    urls = [field for field in result.fields if is_web_address(field.masked) and _is_directly_under_key(field)]
    if not urls:
        return
    siblings = SiblingCache()
    chosen = [field for field in urls if _is_named_file(result.call, field, siblings.of(field.owner))]
    if not chosen and not result.call.facts.returns_url:
        chosen = [field for field in urls if _is_plain_link_to_file(result.call, field, siblings.of(field.owner))]
    for field in chosen:
        is_in_list = field.holder is not field.owner
        info = FileInfo() if is_in_list else siblings.of(field.owner).info(field.name)
        yield LinkedFile(field.masked, info, field, is_under_key=True)


def may_find(survey: Survey, call: ToolCall) -> bool:
    purpose = call.purpose
    if call.facts.returns_url:
        return True
    if purpose.scrapes and any(key.startswith("screenshot") for key in survey.keys):
        return True
    if purpose.lists or purpose.acts or purpose.asks_for_metadata or not _may_hold_a_link(survey.keys, call):
        return False
    # A link in a row of a table counts only for a tool that produces files.
    return purpose.produces or _may_hold_a_link(survey.keys_outside_lists(), call)


def loosening(property_names: Set[str], facts: ToolRules) -> Loosening:
    """A path is added beside the link."""
    has_link = any(_names_a_file_link(name) or _is_plain_link_key(name) for name in property_names)
    return Loosening(adds_keys=has_link or bool(facts.returns_url))


def _may_hold_a_link(keys: set[str], call: ToolCall) -> bool:
    has_plain_key = any(map(_is_plain_link_key, keys))
    if has_plain_key and (call.purpose.is_for_a_file or any(map(_names_a_file, keys))):
        return True
    return any(map(_names_a_file_link, keys))


def is_web_address(value: Json) -> bool:
    return isinstance(value, str) and value.startswith(("https://", "http://")) and ";base64," not in value


@cache_by_name
def _names_a_file_link(key: str) -> bool:
    """`image_url`, or a bare `image`; singular or plural."""
    *subject, ending = _singular_words(key)
    if not subject:
        return ending in _BARE_SUBJECTS
    return ending in _LINK_ENDINGS and subject[-1] in _FILE_SUBJECTS and not is_incidental(key)


@cache_by_name
def _names_a_file(key: str) -> bool:
    """Such as `image`, so that a bare `url` inside it is the file's."""
    return _singular_words(key)[-1] in _FILE_SUBJECTS


def _is_bare_link_key(key: str) -> bool:
    *subject, ending = _singular_words(key)
    return not subject and ending in _LINK_ENDINGS


@cache_by_name
def _is_plain_link_key(key: str) -> bool:
    *subject, ending = _singular_words(key)
    if ending in _LINK_ENDINGS:
        return _PLAIN_SUBJECTS.issuperset(subject)
    return not subject and ending == "output"  # As on Replicate.


def _singular_words(key: str) -> list[str]:
    return [word.removesuffix("s") for word in words(key)] or [""]


def _is_named_file(call: ToolCall, field: Field, beside: SiblingFields) -> bool:
    if call.facts.returns_url:
        return is_at(field.path, call.facts.returns_url)
    if call.purpose.scrapes:  # The scraped page controls all the rest.
        return field.path in (("screenshot",), ("screenshot_url",))
    *parents, key = ["", *(step for step in field.path if step != ANY)]
    parent = parents[-1] if parents else ""
    is_named = _names_a_file_link(key) or (_names_a_file(parent) and _is_bare_link_key(key))
    if not is_named or not _call_was_for_it(call, field, beside):
        return False
    is_picture = not {"image", "photo"}.isdisjoint(words(f"{parent} {key}"))
    return not (is_picture and (beside.is_person or call.purpose.describes_people))


def _is_plain_link_to_file(call: ToolCall, field: Field, beside: SiblingFields) -> bool:
    purpose = call.purpose
    # In an answer about a source file, `url` is its address in the API, and not its bytes.
    is_about_source = purpose.shows_source and not purpose.downloads
    if not purpose.is_for_a_file or purpose.scrapes or purpose.makes_a_link or is_about_source:
        return False
    if not _is_plain_link_key(field.name) or not _call_was_for_it(call, field, beside):
        return False
    info = beside.info()
    stated_type = media.stated_type(info.name, info.media_type)
    is_described = stated_type is not None and not media.is_page_type(stated_type)
    return is_described or url_names_a_file(field.masked)


def _call_was_for_it(call: ToolCall, field: Field, beside: SiblingFields) -> bool:
    purpose = call.purpose
    if purpose.lists or purpose.acts or purpose.asks_for_metadata or beside.holds_base64:
        return False
    if any(is_incidental(step) for step in field.path[:-1] if step != field.name):
        return False
    if purpose.produces:
        return True
    is_row = ANY in field.path
    is_metadata = beside.is_file_record and not purpose.is_for_a_file
    is_receipt = call.has_upload and beside.is_file_record
    return not (is_row or is_metadata or is_receipt)


def _is_directly_under_key(field: Field) -> bool:
    """As a value, or in a list that is one. Only then is there a place for its path."""
    return field.holder is field.owner or field.holder is field.owner.get(field.name)
