"""Sends a file to the upload URL that a tool hands out, as Linear's, Notion's and Slack's do.

Each server words its target in its own way: under a key, in a labelled line, or as a curl command. To guess
wrongly would send the file where it does not belong, so the result must name exactly one target, and
something must say how to send to it. Otherwise nothing is sent.
"""

import re
from collections.abc import Iterator
from urllib.parse import urljoin

import attrs

from ...blobs.places import strings_in
from ...common.text import human_size, normalized_key, regex, word_set, words
from ...errors import FileError
from ...net.urls import Url
from ...protocol.messages import Json, JsonObject, as_list, as_object, as_text
from ...tools.dispatchers import ToolCall
from ...tools.rules import ANY, JsonPath, UploadUrlRule, is_at
from .. import media
from ..downloads.fields import outputs_of, whole_number
from ..downloads.held_links import HeldLinks
from ..output_schema import with_upload_report
from ..progress import UPLOADING, Progress
from ..uploads.opening import LocalFile
from ..uploads.sending import Attachment
from .curl import CurlCommand, uploading_commands
from .put_file import put_file
from .targets import (
    Target,
    TargetRejected,
    TargetRouter,
    UploadForm,
    UploadTarget,
    checked_headers,
    checked_url,
    is_part_name,
    is_part_value,
)

_LINK_WORDS = word_set("url urls uri href link endpoint")
_UPLOAD_WORDS = word_set("upload uploads submit put")
_SIGNED_WORDS = word_set("presigned signed post target")
# A key with one of these words is not for uploading to: `upload_status_url`, `signed_download_url`.
_OTHER_WORDS = word_set("download get read view public asset status complete finalize commit abort callback page docs")
_FORM_KEYS = word_set("fields form formdata formfields uploadfields uploadparams uploadparameters")
_URL = r"""(https?://[^\s"'`<>]+)"""
# A URL after a label in prose: "Upload URL: https://..." or "PUT the file to https://...".
_LABELLED = regex(
    rf"(?:upload|pre-?signed)(?: \w+)?[ _]?(?:url|link)[*`]*\s*[:=]?[\s*`<]*{_URL}"
    rf"|(?-i:PUT|POST)\b[^\n:]{{0,40}} to:?[\s`<]+{_URL}",
    re.I,
)
_HEADER_LINE = regex(r"^[\s*`-]*(authorization|content-type|x-[\w-]+): *`?([^\n`]+)", re.I | re.M)
_METHOD = regex(r"\b(PUT|POST|PATCH)\b")
_FIELD_NAME = regex(r"""['"`](\w+)['"`] (?:form )?field|field(?: name| named| called)?:? ['"`](\w+)['"`]""")
_SAYS_FORM = regex(r"multipart(?! upload)|form-data", re.I)
_SAYS_BROWSER = regex(r"\b(open|visit)\b[^.]{0,60}\bbrowser|drag[- ]and[- ]drop", re.I)
# A query parameter that marks a presigned URL of S3, Google Cloud Storage, Alibaba OSS or Azure.
_PRESIGNED_QUERY = regex(
    r"[?&](x-amz-signature|x-goog-signature|awsaccesskeyid|googleaccessid|x-oss-signature|sv)=", re.I
)
# A blank that the reader is meant to fill in: `<token>`, `{id}`, `$TOKEN` or `YOUR_KEY`.
_PLACEHOLDER = regex(r"[<{].*[>}]|\$[A-Za-z{]|\bYOUR_")
# S3 wants these spellings in a form, and Webflow gives them in camel case.
_S3_FIELDS = {
    normalized_key(name): name
    for name in word_set(
        "X-Amz-Algorithm X-Amz-Credential X-Amz-Date X-Amz-Signature X-Amz-Security-Token Policy "
        "success_action_status Content-Type Cache-Control Content-Disposition"
    )
}


class UnclearTarget(FileError):
    """The result does not give one clear, usable upload target, so nothing is sent."""

    def __init__(self, because: str) -> None:
        super().__init__(f"Nothing was sent, since {because}.")


@attrs.frozen
class _Candidate:
    """A URL in a tool's result that may be the upload target."""

    url: str
    # The object that holds the URL, whose other keys say how to send.
    holder: JsonObject = attrs.field(factory=dict)
    # True if the URL is plainly for an upload. False if it is only signed, or only has request details beside it.
    is_plain: bool = True


async def send_to_upload_url(
    attachment: Attachment,
    calls: list[ToolCall],
    result: JsonObject,
    router: TargetRouter,
    held_links: HeldLinks,
    progress: Progress,
) -> JsonObject:
    """Upload the file to the target in its own call's result, and return the result with a report added.

    The report goes in the text and in any structured content. A failed upload makes the result an error. A URL that
    the model may have supplied itself is refused, since a tool that echoes its arguments could otherwise be used to
    send the file anywhere.
    """
    file, call = attachment.file, attachment.call
    if result.get("isError"):
        return result
    entry: JsonObject = {"path": file.origin, "name": file.name, "size": file.size}
    try:
        outputs = [output.value for output in outputs_of(calls, result) if output.call is call]
        upload = find_target(outputs, call, file, router.network.gateway.url)
        url = upload.target.url
        assert url is not None
        is_named_host = any(text.partition("//")[2].rstrip("/") == url.authority for text in strings_in(call.arguments))
        if is_named_host or held_links.may_be_model_written(url.whole):
            raise UnclearTarget("the upload URL came from a call's own arguments")
        route = await router.route_to(upload.target)
        entry["host"] = url.authority
        await attachment.note("sent", url.authority)
        await progress.expect(file.size, UPLOADING)
        reply = await put_file(file, upload, route, progress)
        entry |= {"status": reply.status, "etag": reply.etag, "body": reply.body}
        if not reply.is_success:
            raise route.refusal(reply.status)
        line = f"Uploaded {file.name} ({human_size(file.size)}) to {url.authority}, which answered HTTP {reply.status}."
    except FileError as error:
        if "host" in entry:
            await attachment.note("undelivered", entry["host"])
        else:
            await attachment.history_writer.note_refusal(file.origin, str(error))
        line = entry["error"] = f"The tool ran, but {file.name} did not arrive. {error}"
        result = result | {"isError": True}
    return with_upload_report(result, entry, line)


def find_target(outputs: list[Json], call: ToolCall, file: LocalFile, gateway: Url) -> UploadTarget:
    """Work out the upload's URL, method, headers and form from a call's output. No I/O.

    `outputs` holds each copy of the output, from the text blocks and the structured content. For example,
    `{"upload_url": "https://example.com/u", "method": "PUT"}` gives a PUT with the file as its body. Raise
    `UnclearTarget` rather than guess, and `TargetRejected` if the target is not valid.
    """
    rule = call.rules.upload_url or UploadUrlRule()
    texts = list(dict.fromkeys(strings_in(outputs)))
    prose = "\n".join(text for text in texts if " " in text)
    commands = [command for text in texts if "curl" in text for command in uploading_commands(text)]
    if _SAYS_BROWSER.search(prose) and not commands:
        raise UnclearTarget("the link is for a person to open in a browser")
    candidate = _only_candidate(
        [item for output in outputs for item in _keyed_candidates(output, (), {}, rule)], texts, commands
    )
    command = next((item for item in commands if item.urls in ([candidate.url], [])), CurlCommand())
    if command.is_unsupported or command.files > 1:
        raise UnclearTarget("its curl command does more than send one file")
    beside = {normalized_key(key): value for key, value in candidate.holder.items()}
    if any(
        re.search(r"(part|chunk|block)size", key) and 0 < (whole_number(size) or 0) < file.size
        for key, size in beside.items()
    ):
        raise UnclearTarget("the file would have to be sent in parts")

    description = as_text(call.tool.get("description"))
    fields, file_field = _form_in(beside, command, call)
    is_form = fields is not None or bool(file_field or rule.file_field)
    method = _method_of(candidate.url, beside, command, is_form, rule, [prose, description])
    headers = _headers_in(beside) or command.headers or ({} if candidate.holder else dict(_HEADER_LINE.findall(prose)))
    # The connection sets these itself.
    headers = {
        name: value for name, value in headers.items() if name.lower() not in ("content-length", "host", "expect")
    }
    stated_type = next((headers.pop(name) for name in list(headers) if name.lower() == "content-type"), None)
    form = None
    if method == "POST" and (
        is_form or (not command.files and _SAYS_FORM.search(f"{prose} {description} {stated_type}"))
    ):
        named = _FIELD_NAME.search(f"{prose} {description}")
        form = UploadForm(
            list((fields or {}).items()), rule.file_field or file_field or (named and (named[1] or named[2])) or "file"
        )
    else:
        stated_type = stated_type or as_text(beside.get("contenttype") or beside.get("mimetype"))
        headers["Content-Type"] = (
            stated_type if media.clean_type(stated_type) or stated_type == media.UNKNOWN else file.media_type
        )
    if (
        re.search(r"[?&]sv=", candidate.url)
        and "sig=" in candidate.url
        and "x-ms-blob-type" not in map(str.lower, headers)
    ):
        headers["x-ms-blob-type"] = "BlockBlob"  # Azure refuses a PUT without it.
    if _PLACEHOLDER.search(" ".join([candidate.url, *headers.values()])):
        raise UnclearTarget("its address or a header has a blank to fill in")
    if form and not (
        is_part_name(form.file_field)
        and all(is_part_name(name) and is_part_value(value) for name, value in form.fields)
    ):
        raise TargetRejected("its form is not valid")
    return UploadTarget(_target_at(urljoin(gateway.as_http().whole, candidate.url), headers, gateway), method, form)


def _keyed_candidates(value: Json, path: JsonPath, holder: JsonObject, rule: UploadUrlRule) -> Iterator[_Candidate]:
    """Yield the URLs in `value` whose keys suggest an upload, such as `upload_url` or `upload.href`.

    `path` leads to `value`, and `holder` is the nearest object around it. If `rule` gives the URL's place, only
    that place counts.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _keyed_candidates(item, (*path, key), value, rule)
    elif isinstance(value, list):
        for item in value:
            yield from _keyed_candidates(item, (*path, ANY), holder, rule)
    elif isinstance(value, str) and value.startswith(("https://", "http://", "/")) and " " not in value:
        # Take the words of the last two keys. A URL with no key is the whole output, and counts as a `signed_url`.
        above, key = [set(words(step)) for step in ("", "signed_url", *path) if step != ANY][-2:]
        above = above if len(path) > 1 else set()
        if rule.url is not None:
            yield from (
                [_Candidate(value, holder)]
                if any(is_at(path[start:], (rule.url,)) for start in range(len(path)))
                else []
            )
        elif key & _LINK_WORDS and not key & _OTHER_WORDS and as_text(holder.get("method")).upper() != "GET":
            is_bare = key <= _LINK_WORDS
            has_request = not {"method", "headers", *_FORM_KEYS}.isdisjoint(map(normalized_key, holder))
            if key & _UPLOAD_WORDS or (is_bare and above & _UPLOAD_WORDS):
                yield _Candidate(value, holder)
            elif key & _SIGNED_WORDS or (
                is_bare and (has_request or above & _SIGNED_WORDS or _PRESIGNED_QUERY.search(value))
            ):
                yield _Candidate(value, holder, is_plain=False)


def _only_candidate(keyed: list[_Candidate], texts: list[str], commands: list[CurlCommand]) -> _Candidate:
    """Return the one upload URL, whether under a key, after a label or in a curl command.

    A URL that is only signed counts if no URL is plainly for an upload. Raise `UnclearTarget` unless exactly one
    distinct URL remains.
    """
    labelled = [(found[1] or found[2]).rstrip(".,;)*") for text in texts for found in _LABELLED.finditer(text)]
    in_prose = [_Candidate(url) for url in labelled + [url for command in commands for url in command.urls]]
    plain = [item for item in keyed if item.is_plain] + in_prose
    candidates = plain or keyed
    count = len({item.url for item in candidates})
    if count != 1:
        raise UnclearTarget(
            f"the result has {count} upload URLs, and one file needs one" if count else "the result has no upload URL"
        )
    return next((item for item in keyed if item.url == candidates[0].url), candidates[0])


def _form_in(beside: JsonObject, command: CurlCommand, call: ToolCall) -> tuple[dict[str, str] | None, str | None]:
    """Return the fields of the target's form, and the name of the file's field. Each is None if it is not stated.

    `beside` holds the members of the object around the URL, with normalized keys.
    """
    beside = beside | {normalized_key(key): value for key, value in as_object(beside.get("multipart")).items()}
    names = (as_text(value) for key, value in beside.items() if re.search(r"(file|form)field(name)?$|^fieldname$", key))
    file_field = next(filter(None, names), command.file_field)
    for key, value in beside.items():
        fields = _as_pairs(value)
        if fields and (key in _FORM_KEYS or "policy" in map(str.lower, fields)):
            is_camel_case = "xAmzSignature" in fields
            return {
                _S3_FIELDS.get(normalized_key(name), name) if is_camel_case else name: text
                for name, text in fields.items()
            }, file_field
    # If the URL has a key of its own, a curl command is only an example. Its fields that are named after the tool's
    # parameters have made-up values, so drop them, unless the form has a signed policy.
    made_up = as_object(call.tool.get("inputSchema")).get("properties", {}) if beside else {}
    return {
        name: text
        for name, text in command.fields.items()
        if name not in made_up or "policy" in map(str.lower, command.fields)
    } or None, file_field


def _headers_in(beside: JsonObject) -> dict[str, str]:
    """Return the headers under a key beside the URL, such as `headers` or `upload_headers`."""
    return next((_as_pairs(value) for key, value in beside.items() if key.endswith("headers") and value), {})


def _as_pairs(value: Json) -> dict[str, str]:
    """Return the strings and integers of an object, or of a list of `{name, value}`, as a dict of strings."""
    listed = {
        as_text(item.get("name") or item.get("key")): item.get("value") for item in map(as_object, as_list(value))
    }
    return {name: str(item) for name, item in (as_object(value) or listed).items() if type(item) in (str, int)}


def _method_of(
    url: str, beside: JsonObject, command: CurlCommand, is_form: bool, rule: UploadUrlRule, texts: list[str]
) -> str:
    """Return PUT or POST, as named by the most reliable source. Raise `UnclearTarget` for another method, or none.

    There is no default, since a guess of PUT would be wrong for Slack and Canva.
    """
    stated = [as_text(value).upper() for key, value in beside.items() if key.endswith("method") or key == "mode"]
    in_prose = [set(_METHOD.findall(text)) for text in texts]
    sources = [
        *filter(_METHOD.fullmatch, stated),
        command.method,
        "POST" if is_form else None,
        rule.method,
        *(methods.pop() for methods in in_prose if len(methods) == 1),
        "PUT" if _PRESIGNED_QUERY.search(url) else None,
    ]
    method = next(filter(None, sources), None)
    if method not in ("PUT", "POST"):
        raise UnclearTarget(
            f"the target wants {method}"
            if method
            else "nothing says whether the target takes PUT or POST. A rules file can"
        )
    return method


def _target_at(address: str, headers: dict[str, str], gateway: Url) -> Target:
    """Validate an address and its headers, and return the `Target`.

    A target may bring an `Authorization` header of its own. Without one, it gets our credential only if it is on
    the gateway's own origin.
    """
    url = gateway.keep_secure(checked_url(address))
    tokens = [name for name in headers if name.lower() == "authorization"]
    token = headers[tokens[0]] if tokens else None
    is_gateways = url.origin == gateway.origin
    others = checked_headers({name: value for name, value in headers.items() if name not in tokens}, is_gateways)
    own = [("Authorization", value) for _, value in checked_headers({"token": token}, False)]
    return Target(
        url=url, path=None, headers=others + own, includes_credentials=is_gateways and not own, expires_at=None
    )
