"""Everything that the user can set, read once from the command line and the environment."""

import logging
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs

from .errors import ConfigError
from .net.proxies import host_matches
from .net.tls import ClientCertificate
from .net.urls import Url
from .text import MIB, excerpt, regex

SECRET_VARIABLES = ("ARCADE_API_KEY", "ARCADE_TOKEN", "MCP_REMOTE_CLIENT_SECRET", "MCP_REMOTE_IDP_CLIENT_SECRET")
_SLUG = regex(r"[A-Za-z0-9_][A-Za-z0-9_-]*")
_SIZE = regex(r"(\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b|bytes?)?", re.I | re.A)
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "error": logging.ERROR}
_LEVELS |= dict.fromkeys(("warn", "warning"), logging.WARNING)


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ValueError("use 1 or 0, true or false, yes or no, on or off")
    return _SWITCHES[text.lower()]


def _size(text: str) -> int:
    if found := _SIZE.fullmatch(text):
        number, unit, binary = found.groups()
        scale = (1024 if binary else 1000) ** ("kmgt".index(unit.lower()) + 1) if unit else 1
        size = float(number.replace(",", "")) * scale
        if 1 <= size < 2**60 and (unit or "." not in number):
            return int(size)
    raise ValueError("use a number of bytes above 0, or a size such as 25 MB or 1.5 GiB")


def _whole_number(highest: int, lowest: int = 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdigit() and lowest <= int(text) <= highest):
            raise ValueError(f"use a whole number from {lowest} to {highest}")
        return int(text)

    return parse


def _level(text: str) -> int:
    if text.lower() not in _LEVELS:
        raise ValueError("use debug, info, warn or error")
    return _LEVELS[text.lower()]


def typed_path(text: str) -> Path:
    """It may be relative. Windows' "Copy as path" adds quotes, and a JSON config has no shell to remove them."""
    return Path(os.path.normpath(os.path.expanduser(text.strip().strip('"'))))


def absolute_path(text: str) -> Path:
    return Path(os.path.abspath(typed_path(text)))


def _allowed_folders(text: str) -> tuple[Path, ...]:
    entries = [entry.strip().strip('"') for entry in text.split(os.pathsep) if entry.strip()]
    # A bare name is more likely a piece of a path that was split.
    are_clear = [typed_path(entry).is_absolute() or entry[:2] in (".", "./", ".\\") for entry in entries]
    if not entries or not all(are_clear):
        raise ValueError(f"use absolute folders, or . for the workspace, split by {os.pathsep!r}")
    return tuple(map(typed_path, entries))


def _hosts(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _base_url(text: str) -> Url:
    url = Url.parse(text)
    if url.is_websocket or "?" in url.target:
        raise ValueError("use an https:// URL with no query")
    return url


def _header_safe(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("it holds a line break or a character outside ASCII; copy it again")
    return text


def _from(variable: str, parse: Callable[[str], Any], default: str | None, quotable: bool = True) -> Any:
    """A field read from the environment. The default is written as a user would write it."""
    return attrs.field(
        factory=lambda: None if default is None else parse(default),
        repr=quotable,
        metadata={"variable": variable, "parse": parse, "default": default},
    )


@attrs.frozen(kw_only=True)
class Environment:
    engine_url: Url = _from("ARCADE_ENGINE_URL", _base_url, "https://api.arcade.dev", quotable=False)
    api_key: str | None = _from("ARCADE_API_KEY", _header_safe, None, quotable=False)
    user_id: str | None = _from("ARCADE_USER_ID", _header_safe, None, quotable=False)
    token: str | None = _from("ARCADE_TOKEN", _header_safe, None, quotable=False)
    log_level: int = _from("MCP_REMOTE_LOG_LEVEL", _level, "info")

    # These two may be relative to the workspace.
    download_dir: Path = _from("ARCADE_DOWNLOAD_DIR", typed_path, "~/Downloads/arcade")
    allowed_dirs: tuple[Path, ...] | None = _from("ARCADE_ALLOWED_DIRS", _allowed_folders, None)
    max_file_bytes: int = _from("ARCADE_MAX_FILE_BYTES", _size, "25 MiB")
    max_download_bytes: int = _from("ARCADE_MAX_DOWNLOAD_BYTES", _size, "250 MiB")
    # None: the client's own limit applies.
    max_result_bytes: int | None = _from("MCP_REMOTE_MAX_RESULT_BYTES", _size, None)
    materialize: bool = _from("ARCADE_DOWNLOAD_MATERIALIZE", _switch, "on")
    download_links: bool = _from("ARCADE_DOWNLOAD_LINKS", _switch, "on")
    download_chunked: bool = _from("ARCADE_DOWNLOAD_CHUNKED", _switch, "on")
    download_hosts: tuple[str, ...] | None = _from("MCP_REMOTE_DOWNLOAD_HOSTS", _hosts, None)
    upload_base: Url | None = _from("ARCADE_PUBLIC_UPLOAD_BASE", _base_url, None, quotable=False)
    upload_port: int = _from("ARCADE_UPLOAD_PORT", _whole_number(65535), "9909")

    auto_login: bool = _from("ARCADE_AUTO_LOGIN", _switch, "on")
    no_browser: bool = _from("ARCADE_NO_BROWSER", _switch, "off")
    # None, not 9908: a port that the user chose is not swapped for another.
    callback_port: int | None = _from("ARCADE_OAUTH_CALLBACK_PORT", _whole_number(65535), None)
    login_seconds: int = _from("ARCADE_LOGIN_TIMEOUT_SECONDS", _whole_number(86400), "600")
    client_start_seconds: int | None = _from("MCP_REMOTE_CLIENT_START_SECONDS", _whole_number(86400), None)
    client_call_seconds: int | None = _from("MCP_REMOTE_CLIENT_CALL_SECONDS", _whole_number(86400, lowest=0), None)
    state_dir: Path = _from("ARCADE_MCP_REMOTE_DIR", absolute_path, "~/.arcade/mcp-remote")
    use_keychain: bool = _from("ARCADE_USE_KEYCHAIN", _switch, "on" if sys.platform == "darwin" else "off")
    client_secret: str | None = _from("MCP_REMOTE_CLIENT_SECRET", str, None, quotable=False)
    idp_client_secret: str | None = _from("MCP_REMOTE_IDP_CLIENT_SECRET", str, None, quotable=False)

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> "Environment":
        values = {}
        for field in attrs.fields(cls):
            variable = field.metadata["variable"]
            if text := environ.get(variable, "").strip():
                try:
                    values[field.name] = field.metadata["parse"](text)
                except ValueError as error:
                    shown = f"{variable}={excerpt(text, 80)}" if field.repr else variable
                    raise ConfigError(f"{shown} is not valid: {error}.") from None
        return cls(**values)

    def trusts_host(self, url: Url) -> bool:
        return any(host_matches(url, entry, subdomains=False) for entry in self.download_hosts or ())

    @property
    def is_hosting(self) -> bool:
        return self.upload_base is not None

    @property
    def max_message_bytes(self) -> int:
        """Well above a file at the cap, in base64 and sent twice."""
        return max(256 * MIB, 4 * self.max_file_bytes)


@attrs.frozen(kw_only=True)
class Settings:
    """How to reach one gateway: the command line's options, over the environment."""

    gateway: Url
    env: Environment
    transport: Literal["auto", "http", "sse"] = "auto"
    ignored_tools: tuple[str, ...] = ()
    only_tools: tuple[str, ...] = ()
    read_only: bool = False
    rules_file: Path | None = None
    allow_dirs: tuple[Path, ...] = ()
    # The folder of the terminal that a command was typed in. Relative paths start there, wherever it is.
    terminal_folder: Path | None = None
    headers: tuple[str, ...] = attrs.field(default=(), repr=False)
    header_file: Path | None = None
    header_command: str | None = attrs.field(default=None, repr=False)
    profile: str | None = None
    certificate: ClientCertificate | None = None
    grant: Literal["code", "device", "client-credentials", "jwt-bearer", "enterprise"] = "code"
    redirect_uri: str | None = None
    issuer: str | None = None
    authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    client_key_file: Path | None = None
    client_key_id: str | None = None
    dpop: bool = False
    assertion_file: Path | None = None
    idp_issuer: str | None = None
    idp_client_id: str | None = None
    client_id: str | None = None
    client_metadata_url: str | None = None
    scopes: tuple[str, ...] = ()
    resource: str | None = None
    no_resource: bool = False
    authorize_params: tuple[tuple[str, str], ...] = ()
    # What to type for a sign-in that this configuration will find.
    login_command: str = "mcp-remote-trio login GATEWAY"

    @property
    def filters_tools(self) -> bool:
        return bool(self.ignored_tools or self.only_tools or self.read_only)

    @property
    def is_for_a_person(self) -> bool:
        """Whether results are read in a terminal, and not by a model."""
        return self.terminal_folder is not None

    @property
    def credential_files(self) -> list[Path]:
        keys = [self.certificate.key or self.certificate.certificate] if self.certificate else []
        return [*keys, *filter(None, (self.header_file, self.client_key_file, self.assertion_file))]


def gateway_url(gateway: str, env: Environment, allow_http: bool = False) -> Url:
    gateway = gateway.strip()
    if _SLUG.fullmatch(gateway.partition("?")[0]):
        gateway = f"{env.engine_url.whole.rstrip('/')}/mcp/{gateway}"
    elif "://" not in gateway:
        shown = excerpt(gateway.partition("?")[0])
        scheme = "http" if gateway.startswith(("localhost", "127.")) else "https"
        raise ConfigError(f"{shown!r} is neither a gateway slug nor a URL. Did you mean {scheme}://{shown}?")
    try:
        url = Url.parse(gateway)
    except ValueError as error:
        advice = " Pass credentials with --header." if "@" in gateway else ""
        raise ConfigError(f"The gateway URL is not valid: {error}.{advice}") from None
    if not (url.secure or url.is_loopback or allow_http):
        raise ConfigError(
            f"{url} is not encrypted, so credentials and files would travel in the clear. "
            f"Use {url.scheme}s://, or pass --allow-http on a network that you trust."
        )
    return url
