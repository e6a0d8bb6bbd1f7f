"""Searches a text for API keys and tokens of well-known formats, for the upload policy. No I/O."""

import functools
import re

import attrs

from ...common.text import regex

# The size up to which a text is read whole: to search an archive's member, or to put files back into a document.
SMALL_TEXT_BYTES = 2**20

# A JSON, URL or terminal escape, such as `\n` or `%20`. It ends in a letter or digit, but a token may follow it.
_ENDS_IN_AN_ESCAPE = regex(r"(\\[a-z]|\\u\w{4}|%\w\w|\[[0-9;]*m)\Z")
# Each starts with a fixed prefix, so that a search is quick and an ordinary word never matches.
_FORMATS = {
    "an AWS access key": r"A[KS]IA[A-Z0-9]{16}(?![\w+/])",
    "an Azure storage key": r"AccountKey=[A-Za-z0-9+/]{86}==",
    "a Google API key": r"AIza[\w-]{35}(?![\w+/])",
    "a Google access token": r"ya29\.[\w-]{30}",
    "a Google client secret": r"GOCSPX-[\w-]{24}",
    "a GitHub token": r"g(?:h[pousr]_[A-Za-z0-9]{30}|ithub_pat_\w{40})",
    "a GitLab token": r"gl(?:pat|rt|dt|ptt)-[\w-]{20}",
    "a Slack token": r"x(?:ox[abeprs]|app)-[0-9][A-Za-z0-9-]{15}",
    "a Slack webhook": r"hooks\.slack\.com/services/T\w{8,12}/B\w{8,12}/\w{20}",
    "a Stripe key": r"[sr]k_(?:live|test)_[A-Za-z0-9]{20}",
    "a webhook secret": r"whsec_[A-Za-z0-9+/]{24}",
    "an Anthropic key": r"sk-ant-[a-z]{3,5}[0-9]{2}-[\w-]{20}",
    "an OpenAI-style key": r"sk-(?:(?:proj|svcacct|admin|or-v1)-[\w-]{32}|[A-Za-z0-9]{32})",
    "an Arcade key": r"arc_[A-Za-z0-9]{40}",
    "a Hugging Face token": r"hf_[A-Za-z0-9]{34}",
    "a Groq key": r"gsk_[A-Za-z0-9]{48}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "a PyPI token": r"pypi-Ag[\w-]{40}",
    "a Docker token": r"dckr_pat_[\w-]{24}",
    "a SendGrid key": r"SG\.[\w-]{22}\.[\w-]{40}",
    "a Shopify token": r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}",
    "a DigitalOcean token": r"do[opr]_v1_[0-9a-f]{64}",
    "a Vault token": r"hv[sb]\.[\w-]{24}",
    "an Atlassian token": r"ATATT3[\w=-]{40}",
    "a Linear key": r"lin_api_[A-Za-z0-9]{40}",
    "a Notion token": r"ntn_[A-Za-z0-9]{40}",
    "a Databricks token": r"dapi[0-9a-f]{32}",
    "a Postman key": r"PMAK-[0-9a-f]{24}-[0-9a-f]{34}",
    "a Supabase key": r"sb(?:p_[0-9a-f]{40}|_secret_[\w-]{20})",
    "a Tailscale key": r"tskey-[a-z]{3,8}-[\w-]{20}",
    "a bearer token": r"Bearer (?=[\w.~+/-]*\d)(?=[\w.~+/-]*[a-z])[\w.~+/-]{20}",
    "a password in a URL": r"://[\w.%-]{1,60}:(?=[^\s/@]*\d)[^\s/@$<{*]{8,100}@(?!localhost|127\.)\w",
    "a JSON Web Token": r"eyJ[\w-]{10,500}\.eyJ[\w-]{10,8000}\.[\w-]{20}",
}


@attrs.frozen
class Token:
    """The kind of a token and its line number. The token itself is not stored, so no message can leak it."""

    kind: str
    line: int


def first_token(text: str) -> Token | None:
    starts = {kind: start for kind, pattern in _patterns().items() if (start := _start_of(pattern, text)) is not None}
    if not starts:
        return None
    kind = min(starts, key=starts.__getitem__)
    return Token(kind, line=text.count("\n", 0, starts[kind]) + 1)


def _start_of(pattern: re.Pattern[str], text: str) -> int | None:
    """Return the offset of the pattern's first match that does not start in the middle of a word, or None."""
    for match in pattern.finditer(text):
        # This is checked in code, because a pattern that starts with a lookbehind is many times slower to search for.
        before = text[max(0, match.start() - 16) : match.start()]
        is_inside_a_word = before[-1:].isalnum() and match[0][0].isalnum() and not _ENDS_IN_AN_ESCAPE.search(before)
        if not is_inside_a_word:
            return match.start()
    return None


@functools.cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {kind: re.compile(pattern, re.ASCII) for kind, pattern in _FORMATS.items()}
