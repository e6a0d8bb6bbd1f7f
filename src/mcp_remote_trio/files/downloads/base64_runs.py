"""Finds where a run of base64 ends when prose follows it, and whether the run may have been truncated.

Letters are valid base64, so the end is a judgement: a word after wrapped base64 could also be its last line. And the
start of a truncated run still decodes, so a run reports any sign that it is not the whole file.
"""

import functools
import json
import re
from typing import NamedTuple

from ...blobs.codec import dumps, encode
from ...blobs.decoding import decode_base64
from ...blobs.disk import Span
from ...blobs.text import LongText, Text
from ...common.text import regex, word_set

ALPHABET = "[A-Za-z0-9+/_-]"
ALL_BASE64 = regex(r"[A-Za-z0-9+/_\r\n-]*+={0,2}[\r\n]*")
_LINE = regex(f"{ALPHABET}*+={{0,2}}")
_LINE_BREAK = regex(r"\r?\n")
# Line widths of wrapped base64: Ruby wraps at 60, PEM at 64 and MIME at 76. A greater width counts as wrapping only
# if the second line has the same width.
_USUAL_WIDTHS = range(60, 77)
_OTHER_WIDTHS = range(77, 1025)
_WORD = regex(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+|[0-9a-f]{16,}|-+")
# The base64 of zeros, or of any other repeated byte, as at the end of an archive or a recording.
_FILLER = regex(r"[A-Z]*AAA[A-Z]*|(\w{4})\1+")
# Four-letter words that may stand alone on the line after base64.
_SIGN_OFFS = word_set("done okay sent note page file name type size true none null")
_CLOSERS = (")", '"', "'", "`", ">", "]")
# A further stretch of base64, long enough not to be a word.
_PIECE = rf"""
    (?=[a-z0-9+/_-]{{0,31}}[A-Z])  # Hex has no capitals.
    {ALPHABET}{{32,}}+
    (?![.:])                       # A long name has an extension or a colon.
"""
_NEXT_LINE_OF_IT = regex(
    rf"""
    (?: ["'\\ \t+]{{0,8}}+ (?:\r?\n|\r) | (?:\\r)?\\n | [ ] )  # One break: of a line, escaped, or a space.
    (?: [ \t>\#|"'+] | //[ ] ){{0,80}}+                         # An indent, or a mark that quotes.
    {_PIECE}
    """,
    re.VERBOSE,
)
_PIECE_AFTER_NO_WORD = regex(rf"[^A-Za-z0-9]{{1,80}}+ {_PIECE}", re.VERBOSE)
# An ellipsis after the run. A truncated last line, which looks like a word, may come before the dots.
_DOTS = regex(r"\s{0,2}+\w*+[\s`\[(<]{0,10}+(\.\.|…)")
_WORDS_FOR_A_CUT = regex(
    r"""
    (?<!not\s) (?<![a-z])
    (?: truncat | cut\s(off|short) | omitted | elided | clipped | shortened | trimmed | continue[sd] | snip\b
      | showing | remaining | more\s(char|byte|line) | first\s[\d,.]+\s?(char|byte|line|[km]i?b)
    )
    (?!\w*\W+(false|no)\b)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# How far after a run to look for a notice of truncation.
_NOTICE_CHARACTERS = 200
_DATA_URI_HEAD = regex(r"data:[^,\n]{0,1000};base64,")


class Run(NamedTuple):
    """Where a run of base64 ends, and the signs that it is incomplete."""

    end: int
    # True if the base64 continues up to `end` in a form that we cannot decode, such as indented or quoted lines. Its
    # start alone would decode, but to a truncated file.
    is_broken_up: bool = False
    # True at any sign of truncation, even one that may be about something else. The file's own ending can still show
    # that it is whole.
    may_be_cut: bool = False


def run_at(text: str, start: int) -> Run:
    """Return the run of base64 that begins at `start`, on one line or wrapped."""
    end = _end_of_lines(text, start)
    is_padded = text[end - 1] == "="
    if not is_padded and _NEXT_LINE_OF_IT.match(text, end):
        while more := _NEXT_LINE_OF_IT.match(text, end):
            end = more.end()
        return Run(end, is_broken_up=True)
    # Padding does not prove that the file is whole, since a server may truncate the bytes and then encode them.
    after = text[end : end + _NOTICE_CHARACTERS]
    return Run(end, may_be_cut=speaks_of_a_cut(after) or bool(_DOTS.match(after) or _PIECE_AFTER_NO_WORD.match(after)))


def speaks_of_a_cut(prose: str) -> bool:
    """Return True if the prose mentions truncation, as in "[truncated]" or "first 1000 bytes"."""
    return bool(_WORDS_FOR_A_CUT.search(prose))


def _end_of_lines(text: str, start: int) -> int:
    """Return the index at which the base64 ends: after its one line, or after its last line if it is wrapped."""
    first_end = _end_of_line(text, start)
    width = first_end - start
    is_wrapped = width in _USUAL_WIDTHS or (width in _OTHER_WIDTHS and len(_next_line(text, first_end)) == width)
    if not is_wrapped or text[first_end - 1] == "=":
        return first_end
    end = _end_of_match(_full_lines(width), text, first_end)
    line_break = _LINE_BREAK.match(text, end)
    if line_break is None:
        return end
    last_end = _end_of_line(text, line_break.end())
    last_line = text[line_break.end() : last_end]
    is_rest = 0 < len(last_line) <= width and not _is_prose(last_line, following=text[last_end : last_end + 1])
    return last_end if is_rest else end


def _is_prose(line: str, following: str) -> bool:
    """Return True if the line after a full line of base64 starts a sentence, and is not the base64's last line.

    `line` is that line's leading base64 characters, and `following` is the character after them.
    """
    if not _WORD.fullmatch(line):
        return False
    if len(line) % 4:
        return True
    if following in _CLOSERS or _FILLER.fullmatch(line):
        return False
    # Four letters, alone on their line, are likelier to be base64 than a sentence.
    is_alone = following in ("", "\r", "\n")
    return not (is_alone and len(line) == 4 and line.isalpha() and line.lower() not in _SIGN_OFFS)


def _next_line(text: str, end_of_last: int) -> str:
    """Return the leading base64 characters of the line after `end_of_last`, or "" if no line break is there."""
    line_break = _LINE_BREAK.match(text, end_of_last)
    return text[line_break.end() : _end_of_line(text, line_break.end())] if line_break else ""


def _end_of_line(text: str, start: int) -> int:
    return _end_of_match(_LINE, text, start)


def _end_of_match(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


@functools.lru_cache(maxsize=32)
def _full_lines(width: int) -> re.Pattern[str]:
    """Return a pattern that matches any number of further base64 lines, each exactly `width` long."""
    return re.compile(rf"(?:\r?\n{ALPHABET}{{{width}}}(?!{ALPHABET}|=))*+")


def _has_source_spans(text: LongText) -> bool:
    """Return True if part of the text is on disk as undecoded JSON source, as wrapped or escaped base64 is."""
    return any(isinstance(part, Span) and not part.is_decoded for part in text.parts)


def with_prose_in_memory(text: LongText, depth: int) -> Text:
    """Read a spooled string back into memory, if prose may be hidden in its parts on disk. It blocks.

    A spooled run of wrapped or escaped base64 also takes in any words that only line breaks separate from it. Unless
    the string is all base64, it is read back so that the rules see those words. A string thus gets the same verdict
    in a large message as in a small one.
    """
    if not _has_source_spans(text):
        return text
    first, *rest = text.parts
    head = _DATA_URI_HEAD.match(first) if isinstance(first, str) else None
    body = LongText((head.string[head.end() :], *rest)) if head else text
    if decode_base64(body) is not None:
        return text
    # Its spans hold JSON source, which is escaped once more for each `depth` of JSON inside a string.
    spelled: Text = text
    for _ in range(depth):
        spelled = dumps(spelled)
    value: str = json.loads(encode(spelled).whole())
    try:
        for _ in range(depth):
            value = json.loads(value)
    except ValueError:  # JSON that a server wrote by hand, with raw line breaks in a string.
        return text
    return value
