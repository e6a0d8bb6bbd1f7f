"""Reads a gateway's `WWW-Authenticate` header (RFC 9110, section 11.6.1)."""

import re

from ..common.text import regex

# The header's parameters, by lower-case name.
Challenge = dict[str, str]

# A scheme's name alone, or a parameter with a quoted or bare value.
_ITEM = regex(r'([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
# A key that we add if DPoP is offered and Bearer is not. It cannot clash, as no parameter has a space in its name.
_NEEDS_DPOP = "needs dpop"


def parse_challenge(header: str) -> Challenge:
    """Return the parameters of the header's Bearer and DPoP challenges, merged. Bearer's take precedence.

    For example, `Bearer error="invalid_token", scope="a b"` gives `{"error": "invalid_token", "scope": "a b"}`.
    """
    by_scheme: dict[str, Challenge] = {}
    scheme = "bearer"
    for item in _ITEM.finditer(header):
        name, quoted, bare = item.groups()
        if quoted is None and bare is None:
            scheme = name.lower()
            by_scheme.setdefault(scheme, {})
        else:
            value = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
            by_scheme.setdefault(scheme, {})[name.lower()] = value

    challenge: Challenge = {}
    # Take `resource_metadata` from any scheme, because Cloudflare Access puts it under a scheme of its own.
    for parameters in by_scheme.values():
        if "resource_metadata" in parameters:
            challenge["resource_metadata"] = parameters["resource_metadata"]
    challenge |= by_scheme.get("dpop", {}) | by_scheme.get("bearer", {})
    if "dpop" in by_scheme and "bearer" not in by_scheme:
        challenge[_NEEDS_DPOP] = "yes"
    return challenge


def wants_more_scope(challenge: Challenge) -> bool:
    return challenge.get("error") == "insufficient_scope"


def wants_dpop(challenge: Challenge) -> bool:
    """Return True if the gateway offers DPoP and not Bearer, so that tokens must be bound to a key (RFC 9449)."""
    return _NEEDS_DPOP in challenge
