"""Decides which proxy, if any, a URL goes through.

The variables `HTTP_PROXY`, `HTTPS_PROXY` and `ALL_PROXY` come first. The system settings of Windows and macOS apply
only when none of those is set. `NO_PROXY` exempts a host from both, and loopback is never proxied.

A proxy's URL may hold a password, so no message quotes it.
"""

import base64
import contextlib
import fnmatch
import importlib
import ipaddress
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import attrs

from ..common.text import regex
from ..errors import ProxyError
from .urls import Url, parse_address

# In a bypass list, this entry stands for every host name that has no dot.
SIMPLE_NAMES = "<local>"
_INTERNET_SETTINGS = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings"

# With all of these schemes, the proxy does the DNS lookup. GNOME writes "socks".
_SOCKS_SCHEMES = ("socks5", "socks5h", "socks")
_SOCKS_PORT = 1080
# macOS leaves out the last parts of a range, as in 169.254/16.
_SHORT_RANGE = regex(r"(?P<start>\d+(\.\d+){0,2})(/(?P<bits>\d+))?")


@attrs.frozen
class SystemProxies:
    """The operating system's proxy settings: a proxy for each URL scheme, and the hosts that bypass it."""

    # The name of these settings in error messages.
    source: str
    by_scheme: Mapping[str, str]
    bypass: tuple[str, ...]

    @classmethod
    def of_windows(cls, by_scheme: Mapping[str, str], proxy_override: str) -> "SystemProxies":
        return cls("Windows proxy settings", by_scheme, tuple(proxy_override.replace(";", " ").split()))

    @classmethod
    def of_macos(cls, by_scheme: Mapping[str, str], settings: Mapping[str, Any]) -> "SystemProxies":
        bypass = [entry.strip() for entry in settings.get("exceptions", ()) if entry]
        if settings.get("exclude_simple"):
            bypass.append(SIMPLE_NAMES)
        return cls("macOS proxy settings", by_scheme, tuple(bypass))


def read_system_proxies() -> SystemProxies | None:
    """Read the proxy settings of Windows or macOS, or return None on other systems. This blocks.

    We match the bypass list ourselves. `urllib.request.proxy_bypass` does a DNS lookup first, which is slow where
    only the proxy can resolve names, and in Python 3.11 it takes `a.example` to cover `a.example.net`.
    """
    urllib_request = importlib.import_module("urllib.request")  # Its functions differ by system.
    if sys.platform == "win32":
        return SystemProxies.of_windows(urllib_request.getproxies_registry(), _proxy_override())
    if sys.platform == "darwin":
        settings = importlib.import_module("_scproxy")._get_proxy_settings()
        return SystemProxies.of_macos(urllib_request.getproxies_macosx_sysconf(), settings)
    return None


if sys.platform == "win32":
    import winreg

    def _proxy_override() -> str:
        """Read the bypass list from the registry."""
        try:
            with winreg.OpenKey(winreg.HKEY_CURRENT_USER, _INTERNET_SETTINGS) as key:
                return str(winreg.QueryValueEx(key, "ProxyOverride")[0])
        except OSError:  # No bypass list is set.
            return ""


@attrs.frozen
class Proxy:
    """One HTTP or SOCKS5 proxy. Its `str` names it for an error message, without the password."""

    url: Url
    # Where the proxy was configured: a variable's name, or `SystemProxies.source`.
    source: str
    is_socks: bool
    # The user name and password from the proxy's URL.
    login: tuple[str, str] | None = attrs.field(repr=False)

    @property
    def headers(self) -> list[tuple[str, str]]:
        """The headers that authenticate us to an HTTP proxy."""
        if self.login is None:
            return []
        credentials = base64.b64encode(":".join(self.login).encode()).decode()
        return [("Proxy-Authorization", f"Basic {credentials}")]

    @property
    def login_advice(self) -> str:
        """What to tell the user when the proxy refuses to authenticate us."""
        if self.source.endswith("_PROXY"):
            return "Check the user name and password in its URL."
        return "The system does not give us its user name and password. Set HTTPS_PROXY to a URL that has them."

    def __str__(self) -> str:
        return f"the proxy {self.url.host_and_port} ({self.source})"


def read_proxy_settings() -> tuple[dict[str, str], SystemProxies | None]:
    """Return the proxy variables and the system's settings, as `proxy_for` takes them. This blocks."""
    import urllib.request  # Slow to import, and of no use on loopback.

    return urllib.request.getproxies_environment(), read_system_proxies()


def proxy_for(url: Url, variables: Mapping[str, str], system: SystemProxies | None = None) -> Proxy | None:
    """Return the proxy for the URL, or None to connect directly. Raise `ProxyError` if the setting is invalid.

    In `variables`, HTTPS_PROXY is under "https" and NO_PROXY under "no". NO_PROXY applies to the system's proxy
    too.
    """
    if url.is_loopback or _matches_no_proxy(url, variables.get("no", "")):
        return None
    scheme = url.as_http().scheme
    named = {key: setting for key in ("http", "https", "all") if (setting := variables.get(key, "").strip())}
    for key in (scheme, "all"):
        if key in named:
            return _parse_proxy(named[key], source=f"{key.upper()}_PROXY", destination=url)
    if named or system is None or scheme not in system.by_scheme:
        return None
    if any(_is_bypassed(url, entry) for entry in system.bypass):
        return None
    return _parse_proxy(system.by_scheme[scheme].strip(), system.source, destination=url)


def _is_bypassed(url: Url, entry: str) -> bool:
    """Return True if the URL matches one entry of the system's bypass list.

    Unlike in NO_PROXY, `*` may be anywhere in the entry, and a plain name does not cover its subdomains.
    """
    address = parse_address(url.host)
    if entry.lower() == SIMPLE_NAMES:
        return address is None and "." not in url.host
    scheme, has_scheme, _ = entry.lower().partition("://")
    if has_scheme and scheme != url.as_http().scheme:
        return False
    pattern = _host_pattern(entry, url.port)
    if address is not None:
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(_expand_short_range(pattern), strict=False)
    return fnmatch.fnmatchcase(url.host, f"*{pattern}" if pattern.startswith(".") else pattern)


def _expand_short_range(pattern: str) -> str:
    """Expand a short IPv4 range: "169.254/16" becomes "169.254.0.0/16". Return any other pattern unchanged."""
    short = _SHORT_RANGE.fullmatch(pattern)
    if short is None:
        return pattern
    parts = short["start"].count(".") + 1
    return f"{short['start']}{'.0' * (4 - parts)}/{short['bits'] or 8 * parts}"


def _matches_no_proxy(url: Url, no_proxy: str) -> bool:
    entries = no_proxy.replace(",", " ").split()
    return any(host_matches(url, entry) for entry in entries)


def _parse_proxy(setting: str, source: str, destination: Url) -> Proxy:
    """Parse a setting such as "user:password@proxy:3128". The error does not quote it, as it may hold a password."""
    if "://" not in setting:
        setting = f"http://{setting}"
    try:
        parts = urlsplit(setting)
        host_and_port = parts.netloc.rpartition("@")[2]
        is_socks = parts.scheme in _SOCKS_SCHEMES
        if is_socks and parts.port is None:
            host_and_port += f":{_SOCKS_PORT}"
        proxy_url = Url.parse(f"{'http' if is_socks else parts.scheme}://{host_and_port}")
    except ValueError:
        raise ProxyError(
            f"The proxy in {source} is not http://, https:// or socks5://, the kinds supported. "
            f"Change it, or add {destination.host} to NO_PROXY."
        ) from None
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return Proxy(proxy_url, source, is_socks, login)


def host_matches(url: Url, entry: str, subdomains: bool = True) -> bool:
    """Return True if the URL matches one `NO_PROXY`-style entry.

    An entry is `*`, a name, an address or a range, with or without a port. If `subdomains` is False, only an entry
    that starts with `.` or `*.` covers subdomains.
    """
    pattern = _host_pattern(entry, url.port)
    if pattern == "*":
        return True
    address = parse_address(url.host)
    if address is not None:
        with contextlib.suppress(ValueError):
            return address in ipaddress.ip_network(pattern, strict=False)
    name = pattern.lstrip("*.")
    if url.host == name:
        return True
    has_wildcard = name != pattern
    return (subdomains or has_wildcard) and url.host.endswith(f".{name}")


def _host_pattern(entry: str, port: int) -> str:
    """Strip the scheme, brackets and the given port from an entry: "https://[::1]:443/" gives "::1" for port 443.

    Any other port is left on, so that the entry matches nothing.
    """
    without_scheme = entry.lower().rpartition("://")[2]
    authority = without_scheme.rstrip("/")
    return authority.removesuffix(f":{port}").strip("[]")
