"""Parses a curl command that uploads a file. Nothing is run, and no file is read. No I/O."""

import re
import shlex
from collections.abc import Iterator

import attrs

from ...common.text import regex, word_set

_COMMAND = regex(r"(?<![\w-])curl(?:\.exe)?[ \t](?:\\\r?\n|[^\n`])+")
_HEADER, _FORM = ("-H", "--header"), ("-F", "--form", "--form-string")
_PUTS, _POSTS = ("-T", "--upload-file"), ("-d", "--data", "--data-binary")
_METHOD = ("-X", "--request")
# These change only how curl reports or waits. Any other option may change the request, so it is not supported.
_IGNORED_WITH_VALUE = word_set(
    "-o --output -w --write-out -D --dump-header -m --max-time --connect-timeout --retry --retry-delay -e --referer"
)
_IGNORED_SWITCH = regex(
    r"-[sSLfivk#gN]+|--(silent|show-error|location|fail[\w-]*|include|verbose|insecure|globoff|progress-bar"
    r"|no-progress-meter|compressed|retry-[\w-]+|http1\.1|http2)"
)


@attrs.define(repr=False)
class CurlCommand:
    """The HTTP request that a curl command would make. It has no repr, since its URL and headers are secrets."""

    urls: list[str] = attrs.field(factory=list)
    method: str | None = None
    headers: dict[str, str] = attrs.field(factory=dict)
    fields: dict[str, str] = attrs.field(factory=dict)
    # The form field that takes the file. None if the file is the whole body.
    file_field: str | None = None
    # How many files the command would send.
    files: int = 0
    # Whether the command has an option that changes the request in a way that we do not copy, such as `--user`.
    is_unsupported: bool = False


def uploading_commands(text: str) -> Iterator[CurlCommand]:
    """Yield each curl command in `text` that sends a file, such as `curl -T report.pdf https://example.com/up`."""
    for found in _COMMAND.finditer(text):
        lexer = shlex.shlex(re.sub(r"\\\r?\n", " ", found[0]), posix=True, punctuation_chars=";|")
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            command = _parse(iter(lexer))
        except ValueError:  # A quote is left open, as in the prose "curl won't do".
            continue
        if command.files:
            yield command


def _parse(remaining: Iterator[str]) -> CurlCommand:
    """Parse a command's words, up to a comment or a shell operator. With no `-X`, infer the method as curl does."""
    command, implied_method = CurlCommand(), None
    for word in remaining:
        if word.startswith("#") or word == "&&" or not word.strip(";|"):
            break
        option, value = word, None
        # A short option may follow others and be joined to its value, as in `-sSXPUT`.
        if short := re.fullmatch(r"-[sSLfivk#g]*([XHFTdoDwme])(.*)", word, re.S):
            option, value = f"-{short[1]}", short[2] or None
        if option in (*_HEADER, *_FORM, *_PUTS, *_POSTS, *_METHOD, *_IGNORED_WITH_VALUE) and value is None:
            value = next(remaining, "")
        value = value or ""
        if option in _METHOD:
            command.method = value.upper()
        elif option in _HEADER:
            name, colon, header = value.partition(":")
            command.is_unsupported |= not colon  # `-H @file` reads headers from a file.
            command.headers |= {name.strip(): header.strip()} if header.strip() else {}
        elif option in _FORM:
            name, _, content = value.partition("=")
            implied_method = "POST"
            if content.startswith(("@", "<")) and option != "--form-string":
                command.file_field, command.files = name, command.files + 1
            else:
                command.fields[name] = content
        elif option in _PUTS or (option in _POSTS and value.startswith("@")):
            implied_method, command.files = "PUT" if option in _PUTS else "POST", command.files + 1
        elif option.startswith("-") and option not in (*_IGNORED_WITH_VALUE, "--url"):
            command.is_unsupported |= not _IGNORED_SWITCH.fullmatch(option)
        elif word.startswith(("https://", "http://")):
            command.urls.append(word)
    command.method = command.method or implied_method
    return command
