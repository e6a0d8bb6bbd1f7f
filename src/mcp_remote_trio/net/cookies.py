"""Keeps the gateway's cookies, with which load balancers pin a session to one server.

The rules for storing and sending them are those of `http.cookiejar`.
"""

import email.message
import http.cookiejar
import re
import types
import urllib.request
from typing import Any

from ..common.text import regex
from .headers import Headers
from .urls import Url

# `http.cookiejar` reads an expiry before 1970 as no expiry, and would keep the cookie for the whole session.
_EXPIRES_BEFORE_1970 = regex(r";\s*expires\s*=[^;]*?[a-z]{3}[ -](0\d{3}|1[0-8]\d\d|19[0-6]\d)\b", re.I)


class CookieJar:
    """An in-memory `http.cookiejar.CookieJar`, adapted to our `Url` and `Headers`."""

    def __init__(self, gateway: Url) -> None:
        # Browsers count loopback as secure, so a Secure cookie works there without TLS.
        secure_schemes = ("https", "http") if gateway.is_loopback else ("https",)
        self._jar = http.cookiejar.CookieJar(http.cookiejar.DefaultCookiePolicy(secure_protocols=secure_schemes))

    def keep(self, url: Url, received: Headers) -> None:
        """Store the cookies that a response from this URL sets."""
        headers = email.message.Message()
        for name, value in received:
            if name == "set-cookie":
                headers[name] = f"{value}; Max-Age=0" if _EXPIRES_BEFORE_1970.search(value) else value
        # `info()` is all that the jar calls on a response.
        response: Any = types.SimpleNamespace(info=lambda: headers)
        self._jar.extract_cookies(response, _as_request(url))

    def header_for(self, url: Url) -> str | None:
        """Return the value of the `Cookie` header for a request to this URL, or None if no cookie applies."""
        request = _as_request(url)
        self._jar.add_cookie_header(request)
        return request.get_header("Cookie")


def _as_request(url: Url) -> urllib.request.Request:
    return urllib.request.Request(url.as_http().whole)
