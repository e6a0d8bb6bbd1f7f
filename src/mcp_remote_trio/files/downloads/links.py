"""Decides which of the links in a result are fetched at once. No I/O.

Fetching costs time and can use up a single-use link, and the reader can fetch any other link on demand. So a link is
chosen here only if a rule names it, or the call was for the file that it leads to. Links are found in three places:
under a key, in a short message, and in `resource_link` blocks.
"""

import re
from collections.abc import Iterator

from ...common.text import cache_by_name, normalized_key, regex, words
from ...net.urls import Url
from ...protocol.messages import JsonObject, as_text, object_at
from ...tools.dispatchers import ToolCall
from ...tools.rules import ANY
from .. import media
from .download import Linked
from .fields import Field, whole_number
from .held_links import HeldLinks, is_consent_link
from .names import FileInfo, info_from_prose, info_from_uri, url_names_a_file
from .words import WORDS, Purpose, has_any, purpose_of, shows_source

# Longer text, or text with more links, is a document, and its links are not the tool's answer.
_MAX_MESSAGE_CHARACTERS = 2000
_MAX_LINKS_IN_A_MESSAGE = 8
_LABEL_CHARACTERS = 80
_FOR_A_FILE = (Purpose.MAKES_FILE, Purpose.READS_FILE)
_PLAIN_LINK = "the call was for a file, and the link is described as one"

_URL = regex(r"https?://[^\s<>\"'`\])]+")
_SAYS_DOWNLOAD_LINK = regex(r"download(ing)? (url|link|it|here|from|at)|(file|signed) url|\[download", re.I)
_SAYS_FILE = regex(r"download|saved|exported|available|\b(file|image|audio|video|pdf|chart)\b", re.I)


def find_links(
    fields: list[Field], blocks: list[JsonObject], call: ToolCall, gateway: Url, has_bytes: bool
) -> list[Linked]:
    """Return a download for each distinct link to fetch. `has_bytes` is True if the result already embeds a file."""
    found = [link for field in fields if (link := _under_a_key(field, gateway))]
    # A plain `url` beside a `download_url` leads to the file's web page, so it is dropped.
    with_better_links = {link.call for link in found if link.reason != _PLAIN_LINK}
    found = [link for link in found if link.reason != _PLAIN_LINK or link.call not in with_better_links]
    # A URL in prose beside the file itself is only another way to the same file, as Gradio gives it.
    if not has_bytes and not any(block.get("type") in ("image", "audio") for block in blocks):
        found += [link for field in fields if field.is_message for link in _in_message(field, gateway)]
    found += _resource_links(blocks, call, names_taken={info_from_uri(link.address, None).name for link in found})

    embedded_uris = {as_text(object_at(block, "resource").get("uri")) for block in blocks}
    by_address: dict[str, Linked] = {}
    for link in found:
        first = by_address.setdefault(link.address, link)
        if first is not link:
            first.fields += link.fields
            first.info = first.info if first.info.name else link.info
            first.size = first.size or link.size
    return [link for link in by_address.values() if link.address not in embedded_uris]


def link_on_demand(address: str, call: ToolCall, held_links: HeldLinks) -> Linked | None:
    """Return the download for a link that the reader was given, or None if `address` should be read as a path.

    Raise `FileError` if the link may not be fetched.
    """
    block = held_links.resource_link(address)
    if address.startswith(("https://", "http://")):
        held_links.check(address)
    elif block is None or address.startswith(("ui://", "data:")):
        return None
    info = info_of_resource_link(block) if block else FileInfo()
    return Linked(call=call, info=info, reason="the model asked for it", address=address)


def _under_a_key(field: Field, gateway: Url) -> Linked | None:
    """Return a download if the field's value is a link to fetch, as in `{"download_url": "https://..."}`."""
    address = field.masked
    is_relative = address.startswith("/") and words(field.key) == ("download", "url")
    # The saved path goes beside the link, so the link must be a key's value, or an item of a list that is one.
    has_place = field.path and field.path[-2:] != (ANY, ANY) and field.key
    if not has_place or not (is_relative or address.startswith(("https://", "http://"))) or ";base64," in address:
        return None
    reason = _reason_to_fetch(field)
    if reason is None:
        return None
    try:
        address = gateway.as_http().join(address).whole if is_relative else address
    except ValueError:
        return None
    # A relative link is only a guess, since it may be relative to the service behind the gateway.
    info = field.siblings.info(field.key)
    return Linked(call=field.call, info=info, reason=reason, address=address, fields=[field], is_guess=is_relative)


def _reason_to_fetch(field: Field) -> str | None:
    """Return why the link in this field should be fetched at once, or None if it should be left."""
    call, beside = field.call, field.parents[-1]
    if call.rules.returns_url:
        return "a rule names its place" if field.is_at(call.rules.returns_url) else None
    purpose = purpose_of(call.name)
    if purpose is Purpose.OTHER or (ANY in field.path and purpose is not Purpose.MAKES_FILE):
        return None
    *above, key = (step for step in field.path if step != ANY)
    if any(has_any("incidental", words(step)) for step in (*above, key)):
        return None
    is_unfinished = any(
        normalized_key(as_text(parent.values.get("status"))) in WORDS["unfinished"] for parent in field.parents
    )
    has_content = beside.encoding_of(beside.content_key or "") and beside.holder[beside.content_key or ""]
    if is_unfinished or ((has_content or as_text(beside.values.get("content"))) and not _is_picture_key(key)):
        return None

    # In `{"image": {"url": ...}}` the key above says what the link leads to.
    if _singular(key)[-1] in WORDS["link"] and len(words(key)) == 1 and above and _is_file_key(f"{above[-1]}_url"):
        key = f"{above[-1]}_url"
    if _is_picture_key(key):
        return None if has_any("person_keys", beside.values) else "its key names a picture"
    if purpose is Purpose.READS_RECORD:
        is_record = beside.text("name_keys") is not None and has_any("record_keys", beside.values)
        # A key such as `pdf_url` or `submissions_download_url` leads from the record to something else.
        is_its_own_file = _singular(key)[:-1] in (["download"], ["file"], ["export"])
        return "its key names a file" if _is_file_key(key) and is_its_own_file and not is_record else None
    if _is_file_key(key):
        return "the call was for a file, and its key names one"

    # In an answer about a source file, `url` is its address in the API, and not its bytes.
    if not _is_plain_link_key(key) or (purpose is Purpose.READS_FILE and shows_source(call.name)):
        return None
    info = beside.info()
    stated_type = media.stated_type(info.name, info.media_type)
    is_described = stated_type is not None and not media.is_page_type(stated_type)
    return _PLAIN_LINK if is_described or url_names_a_file(field.masked) else None


def _singular(key: str) -> list[str]:
    """Return a key's words in the singular: `imageUrls` gives `["image", "url"]`."""
    return [word.removesuffix("s") for word in words(key)] or [""]


@cache_by_name
def _is_picture_key(key: str) -> bool:
    """Return True for `hero_image_url`, or a bare `image`."""
    *subject, ending = _singular(key)
    return (
        ending in WORDS["link"] and has_any("linked_picture", subject[-1:])
        if subject
        else has_any("linked_picture", [ending])
    )


@cache_by_name
def _is_file_key(key: str) -> bool:
    """Return True for `download_url` and the like, and for a picture's key."""
    *subject, ending = _singular(key)
    return _is_picture_key(key) or (ending in WORDS["link"] and has_any("linked_file", subject[-1:]))


@cache_by_name
def _is_plain_link_key(key: str) -> bool:
    """Return True for `url` or `signed_url`, which say nothing of what they lead to, and for Replicate's `output`."""
    *subject, ending = _singular(key)
    return WORDS["plain_link"].keys() >= set(subject) if ending in WORDS["link"] else (*subject, ending) == ("output",)


def _in_message(field: Field, gateway: Url) -> Iterator[Linked]:
    """Yield a download for each file's URL in a plain-text answer, which is a URL alone or a short message."""
    call, message = field.call, field.masked
    if "://" not in message or len(message) > _MAX_MESSAGE_CHARACTERS or call.rules.returns_url:
        return
    purpose, matches = purpose_of(call.name), list(_URL.finditer(message))
    for match in matches if purpose is not Purpose.OTHER and len(matches) <= _MAX_LINKS_IN_A_MESSAGE else ():
        url = match[0].rstrip(".,;:!?*")
        # The label is on the link's own line, or on the one before if the link stands alone.
        label = message[: match.start()].rstrip()[-_LABEL_CHARACTERS:].rpartition("\n")[2]
        if message.strip() == match[0]:
            # A Gradio tool has its function's name, which may be anything, and serves its files itself.
            is_wanted = _is_on_gateway(gateway, url) or (purpose is Purpose.READS_FILE and not shows_source(call.name))
            is_file = purpose is Purpose.MAKES_FILE or (is_wanted and url_names_a_file(url))
        elif purpose is Purpose.MAKES_FILE and "upload" not in label.lower():
            is_file = url_names_a_file(url) or bool(_SAYS_DOWNLOAD_LINK.search(label) or _SAYS_FILE.search(label))
        else:
            is_file = purpose in _FOR_A_FILE and bool(_SAYS_DOWNLOAD_LINK.search(label))
        if is_file and not is_consent_link(url, label):
            stated = info_from_prose(message) if len(matches) == 1 else FileInfo()
            # A word in the message that only looks like a file name is dropped, so that the server's name is used.
            info = FileInfo() if stated.is_name_borrowed else stated
            yield Linked(call=call, info=info, reason="the message offers it as the file", address=url, is_guess=True)


def _is_on_gateway(gateway: Url, url: str) -> bool:
    """Return True if the URL has the gateway's origin."""
    try:
        return gateway.keep_secure(Url.parse(url)).origin == gateway.origin
    except ValueError:
        return False


def _resource_links(blocks: list[JsonObject], call: ToolCall, names_taken: set[str | None]) -> Iterator[Linked]:
    """Yield a download for each `resource_link` block that shows some sign of being a file.

    `names_taken` has the names of the files that other links already bring.
    """
    purpose = purpose_of(call.name)
    links = [block for block in blocks if block.get("type") == "resource_link"]
    for block in links if purpose is not Purpose.OTHER else ():
        uri, info = as_text(block.get("uri")), info_of_resource_link(block)
        stated_type = media.stated_type(info.name, info.media_type)
        has_a_sign = info.media_type == media.UNKNOWN or "size" in block or url_names_a_file(uri)
        is_file = has_a_sign if stated_type is None else not media.is_page_type(stated_type)
        if not uri or uri.startswith(("ui://", "data:")) or not is_file:
            continue
        link = Linked(call=call, info=info, reason="a resource_link describes it as a file", address=uri)
        link.size = whole_number(block.get("size"))
        link.is_guess = not link.is_on_the_web
        # Several of the gateway's own resources are a menu of things to read, unless the call was for a file.
        # GitHub's server gives a large file both as a resource and as a URL. The URL is preferred, since it streams.
        if link.is_on_the_web or ((len(links) == 1 or purpose in _FOR_A_FILE) and info.name not in names_taken):
            yield link


def info_of_resource_link(block: JsonObject) -> FileInfo:
    """Return the name and media type of the file that a `resource_link` block describes."""
    name, media_type = as_text(block.get("name")), as_text(block.get("mimeType")) or None
    from_uri = info_from_uri(as_text(block.get("uri")), media_type)
    # The block's `name` is often a title, so the URI's name wins if only that has a known extension.
    if name and (media.stated_type(name, None) or not media.stated_type(from_uri.name, None)):
        return FileInfo(name, media_type)
    return from_uri
