"""Declares everything that the user can set: environment variables (`Environment`) and options (`Settings`).

Each setting is declared once, on the field that holds its value. The argument parser, the help and `install` are
built from these declarations.

The parsers at the top turn a setting's text into its value. They raise ValueError with advice that follows the words
"... is not valid:".
"""

import logging
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import attrs

from .common.text import MIB, excerpt, regex
from .common.variables import VARIABLE, fill_in
from .errors import ConfigError
from .net.proxies import host_matches
from .net.tls import ClientCertificate
from .net.urls import Url

SECRET_VARIABLES = ("ARCADE_API_KEY", "ARCADE_TOKEN", "MCP_REMOTE_CLIENT_SECRET", "MCP_REMOTE_IDP_CLIENT_SECRET")
_SLUG = regex(r"[A-Za-z0-9_][A-Za-z0-9_-]*")
_SIZE = regex(r"(\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b|bytes?)?", re.I)
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "error": logging.ERROR}
_LEVELS |= dict.fromkeys(("warn", "warning"), logging.WARNING)


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ValueError("use 1 or 0, true or false, yes or no, on or off")
    return _SWITCHES[text.lower()]


def _size(text: str) -> int:
    """Parse a size in bytes, such as "1,000", "25 MB" (powers of 1000) or "1.5 GiB" (powers of 1024)."""
    if found := _SIZE.fullmatch(text):
        number, unit, binary = found.groups()
        scale = (1024 if binary else 1000) ** ("kmgt".index(unit.lower()) + 1) if unit else 1
        size = float(number.replace(",", "")) * scale
        if 1 <= size < 2**60 and (unit or "." not in number):
            return int(size)
    raise ValueError("use a number of bytes above 0, or a size such as 25 MB or 1.5 GiB")


def _whole_number(highest: int, lowest: int = 1) -> Callable[[str], int]:
    """Return a parser for an integer from `lowest` to `highest`, inclusive."""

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
    """Parse a path as a user wrote it: remove quotes, expand `~` and normalize. A relative path stays relative.

    Windows' "Copy as path" adds quotes, and a JSON config has no shell to remove them.
    """
    return Path(os.path.normpath(os.path.expanduser(text.strip().strip('"'))))


def absolute_path(text: str) -> Path:
    """Parse a path as `typed_path` does, and make it absolute from the current folder."""
    return Path(os.path.abspath(typed_path(text)))


def _allowed_folders(text: str) -> tuple[Path, ...]:
    """Parse a list of folders that is separated as PATH is. Each must be absolute, or be `.` or start with `./`."""
    entries = [entry.strip().strip('"') for entry in text.split(os.pathsep) if entry.strip()]
    # A bare name is refused, since it is more likely a piece of a path that held the separator.
    are_clear = [typed_path(entry).is_absolute() or entry[:2] in (".", "./", ".\\") for entry in entries]
    if not entries or not all(are_clear):
        raise ValueError(f"use absolute folders, or . for the workspace, split by {os.pathsep!r}")
    return tuple(map(typed_path, entries))


def _hosts(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _base_url(text: str) -> Url:
    """Parse an HTTP URL that paths will be appended to, and that therefore has no query."""
    url = Url.parse(text)
    if url.is_websocket or "?" in url.target:
        raise ValueError("use an https:// URL with no query")
    return url


def _header_safe(text: str) -> str:
    """Validate text that will be sent as the value of an HTTP header."""
    if not (text.isascii() and text.isprintable()):
        raise ValueError("it holds a line break or a character outside ASCII; copy it again")
    return text


def _url_text(text: str) -> str:
    """Validate a URL, and return it exactly as it was written."""
    Url.parse(text)
    return text


def _https_url_text(text: str) -> str:
    if not text.startswith("https://"):
        raise ValueError("it must start with https://")
    return text


def _loopback_redirect(text: str) -> str:
    url = Url.parse(text)
    if url.scheme != "http" or not url.is_loopback or "#" in text:
        raise ValueError("it must be http on this machine, as in http://localhost:9908/callback")
    return text


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError("write it as NAME=VALUE")
    return name, value


def _split_scopes(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Flatten the values of `--scope`, each of which may hold several scopes with spaces between them."""
    return tuple(" ".join(texts).split())


def _variable(variable: str, parse: Callable[[str], Any], default: str | None, may_show_value: bool = True) -> Any:
    """Declare a field that is read from an environment variable.

    The default is written as a user would write it. Without `may_show_value`, the value is kept out of `repr` and out
    of error messages.
    """
    return attrs.field(
        factory=lambda: None if default is None else parse(default),
        repr=may_show_value,
        metadata={"variable": variable, "parse": parse, "default": default},
    )


@attrs.frozen(kw_only=True)
class Environment:
    """The settings that come from environment variables."""

    engine_url: Url = _variable("ARCADE_ENGINE_URL", _base_url, "https://api.arcade.dev", may_show_value=False)
    api_key: str | None = _variable("ARCADE_API_KEY", _header_safe, None, may_show_value=False)
    user_id: str | None = _variable("ARCADE_USER_ID", _header_safe, None, may_show_value=False)
    token: str | None = _variable("ARCADE_TOKEN", _header_safe, None, may_show_value=False)
    log_level: int = _variable("MCP_REMOTE_LOG_LEVEL", _level, "info")

    # These two may be relative to the workspace.
    download_dir: Path = _variable("ARCADE_DOWNLOAD_DIR", typed_path, "~/Downloads/arcade")
    allowed_dirs: tuple[Path, ...] | None = _variable("ARCADE_ALLOWED_DIRS", _allowed_folders, None)
    max_file_bytes: int = _variable("ARCADE_MAX_FILE_BYTES", _size, "25 MiB")
    max_download_bytes: int = _variable("ARCADE_MAX_DOWNLOAD_BYTES", _size, "250 MiB")
    # None: the client's own limit applies.
    max_result_bytes: int | None = _variable("MCP_REMOTE_MAX_RESULT_BYTES", _size, None)
    materialize: bool = _variable("ARCADE_DOWNLOAD_MATERIALIZE", _switch, "on")
    download_links: bool = _variable("ARCADE_DOWNLOAD_LINKS", _switch, "on")
    download_chunked: bool = _variable("ARCADE_DOWNLOAD_CHUNKED", _switch, "on")
    download_hosts: tuple[str, ...] | None = _variable("MCP_REMOTE_DOWNLOAD_HOSTS", _hosts, None)
    upload_base: Url | None = _variable("ARCADE_PUBLIC_UPLOAD_BASE", _base_url, None, may_show_value=False)
    upload_port: int = _variable("ARCADE_UPLOAD_PORT", _whole_number(65535), "9909")

    auto_login: bool = _variable("ARCADE_AUTO_LOGIN", _switch, "on")
    no_browser: bool = _variable("ARCADE_NO_BROWSER", _switch, "off")
    # The default is None and not 9908, since only the default port may be swapped for another when it is busy.
    callback_port: int | None = _variable("ARCADE_OAUTH_CALLBACK_PORT", _whole_number(65535), None)
    login_seconds: int = _variable("ARCADE_LOGIN_TIMEOUT_SECONDS", _whole_number(86400), "600")
    client_start_seconds: int | None = _variable("MCP_REMOTE_CLIENT_START_SECONDS", _whole_number(86400), None)
    client_call_seconds: int | None = _variable("MCP_REMOTE_CLIENT_CALL_SECONDS", _whole_number(86400, lowest=0), None)
    state_dir: Path = _variable("ARCADE_MCP_REMOTE_DIR", absolute_path, "~/.arcade/mcp-remote")
    use_keychain: bool = _variable("ARCADE_USE_KEYCHAIN", _switch, "on" if sys.platform == "darwin" else "off")
    client_secret: str | None = _variable("MCP_REMOTE_CLIENT_SECRET", str, None, may_show_value=False)
    idp_client_secret: str | None = _variable("MCP_REMOTE_IDP_CLIENT_SECRET", str, None, may_show_value=False)

    @classmethod
    def read(cls, environ: Mapping[str, str], workspace: Path | None = None) -> "Environment":
        """Parse the variables in `environ`, or raise ConfigError. An empty variable counts as not set.

        A reference such as `${HOME}` in a value is filled in. `workspace` is the value of `${workspaceFolder}`.
        """
        values: dict[str, Any] = {}
        for field in attrs.fields(cls):
            variable = field.metadata["variable"]
            if text := environ.get(variable, "").strip():
                # A secret may contain "${" by chance, so it is filled in only if the whole of it is a reference.
                if variable not in SECRET_VARIABLES or VARIABLE.fullmatch(text):
                    text = fill_in(text, variable, environ, workspace)
                try:
                    values |= {field.name: field.metadata["parse"](text)} if text else {}
                except ValueError as error:
                    shown = f"{variable}={excerpt(text, 80)}" if field.repr else variable
                    raise ConfigError(f"{shown} is not valid: {error}.") from None
        return cls(**values)

    def trusts_host(self, url: Url) -> bool:
        """Return True if the URL's host is listed in MCP_REMOTE_DOWNLOAD_HOSTS."""
        return any(host_matches(url, entry, subdomains=False) for entry in self.download_hosts or ())

    @property
    def is_hosting(self) -> bool:
        """Whether the bridge can host a local file at a public URL, for a tool that fetches one."""
        return self.upload_base is not None

    @property
    def max_message_bytes(self) -> int:
        """The size limit for one message: well above the largest file allowed, in base64 and included twice."""
        return max(256 * MIB, 4 * self.max_file_bytes)


class Option(NamedTuple):
    """One option of every command that connects to a gateway."""

    flag: str
    # How the help shows its value. It is empty for a switch, and like "a|b" for a choice.
    metavar: str
    help: str
    # The heading that the help lists it under.
    heading: str
    # Turns the typed text into the value, or raises ValueError with the fix.
    parse: Callable[[str], Any]
    is_repeated: bool

    @property
    def choices(self) -> list[str] | None:
        return self.metavar.split("|") if "|" in self.metavar else None

    @property
    def is_path(self) -> bool:
        return self.parse in (typed_path, absolute_path)


COMMON, CONNECTION, SIGN_IN = "common options", "connection", "sign-in, for servers with special needs"


def _option(heading: str, usage: str, help: str, parse: Callable[[str], Any] = str, **field_options: Any) -> Any:
    """Declare a field that a command-line option sets.

    `usage` is the flag and its metavar. "--read-only" is a switch, "--scope S..." may be repeated, and "--transport
    auto|http|sse" is a choice whose first value is the default.
    """
    flag, _, metavar = usage.removesuffix("...").partition(" ")
    option = Option(flag, metavar, help, heading, parse, is_repeated=usage.endswith("..."))
    default = () if option.is_repeated else option.choices[0] if option.choices else None if metavar else False
    return attrs.field(default=default, metadata={"option": option}, **field_options)


@attrs.frozen(kw_only=True)
class Settings:
    """How to reach one gateway: the command line's options, over the environment."""

    gateway: Url
    env: Environment
    # The folder of the terminal that `call` was typed in. Relative paths start there, wherever it is.
    terminal_folder: Path | None = None
    # The `login` command that messages suggest. It stores its tokens where these settings will look for them.
    login_command: str = "mcp-remote-trio login GATEWAY"

    # These two are copied over the fields of `env` that have the same names. Other code reads them from `env`.
    download_dir: Path | None = _option(COMMON, "--download-dir DIR", "where returned files are saved", typed_path)
    no_browser: bool = _option(COMMON, "--no-browser", "show the sign-in link and open nothing")
    # A relative folder is in the workspace.
    allow_dirs: tuple[Path, ...] = _option(COMMON, "--allow-dir DIR...", "send files from here unasked", typed_path)
    only_tools: tuple[str, ...] = _option(COMMON, "--only-tool GLOB...", "hide all other tools")
    ignored_tools: tuple[str, ...] = _option(COMMON, "--ignore-tool GLOB...", "hide matching tools")
    read_only: bool = _option(COMMON, "--read-only", "hide tools that are not marked as read-only")
    profile: str | None = _option(COMMON, "--profile NAME", "a second account on the same gateway")

    headers: tuple[str, ...] = _option(
        CONNECTION, "--header 'NAME: VALUE'...", "an extra header; ${VAR} is filled in", repr=False
    )
    header_file: Path | None = _option(CONNECTION, "--header-file FILE", "extra headers, one a line", absolute_path)
    header_command: str | None = _option(
        CONNECTION, "--header-command CMD", "prints extra headers; runs at the start and after a 401", repr=False
    )
    rules_file: Path | None = _option(CONNECTION, "--rules FILE", "says which parameters take files", absolute_path)
    allow_http: bool = _option(CONNECTION, "--allow-http", "permit http:// or ws:// beyond this machine")
    transport: Literal["auto", "http", "sse"] = _option(CONNECTION, "--transport auto|http|sse", "default: auto")
    tls_cert: Path | None = _option(CONNECTION, "--tls-cert FILE", "a client certificate, in PEM form", absolute_path)
    tls_key: Path | None = _option(CONNECTION, "--tls-key FILE", "its key, if that is in another file", absolute_path)

    grant: Literal["code", "device", "client-credentials", "jwt-bearer", "enterprise"] = _option(
        SIGN_IN, "--grant code|device|client-credentials|jwt-bearer|enterprise", "default: code"
    )
    client_id: str | None = _option(SIGN_IN, "--client-id ID", "a pre-registered client")
    client_metadata_url: str | None = _option(
        SIGN_IN, "--client-metadata-url URL", "a client ID metadata document", _https_url_text
    )
    client_key_file: Path | None = _option(
        SIGN_IN, "--client-key-file FILE", "a PEM key, for private_key_jwt", absolute_path
    )
    client_key_id: str | None = _option(SIGN_IN, "--client-key-id KID", "that key's id, if the server wants it")
    redirect_uri: str | None = _option(
        SIGN_IN, "--redirect-uri URL", "the whole redirect: http, on 127.0.0.1 or localhost", _loopback_redirect
    )
    issuer: str | None = _option(SIGN_IN, "--issuer URL", "trust this issuer, and look for metadata there", _url_text)
    authorization_endpoint: str | None = _option(
        SIGN_IN, "--authorization-endpoint URL", "for a server with no metadata", _url_text
    )
    token_endpoint: str | None = _option(SIGN_IN, "--token-endpoint URL", "for a server with no metadata", _url_text)
    dpop: bool = _option(SIGN_IN, "--dpop", "bind tokens to a key, even if the gateway does not ask")
    assertion_file: Path | None = _option(
        SIGN_IN, "--assertion-file FILE", "a workload's JWT, or your ID token", absolute_path
    )
    idp_issuer: str | None = _option(
        SIGN_IN, "--idp-issuer URL", "your identity provider, for --grant enterprise", _url_text
    )
    idp_client_id: str | None = _option(SIGN_IN, "--idp-client-id ID", "the client that your ID token was issued to")
    scopes: tuple[str, ...] = _option(
        SIGN_IN, "--scope S...", "ask for these scopes and not the server's choice", converter=_split_scopes
    )
    resource: str | None = _option(SIGN_IN, "--resource URI", "send this resource indicator")
    no_resource: bool = _option(SIGN_IN, "--no-resource", "send no resource indicator")
    authorize_params: tuple[tuple[str, str], ...] = _option(
        SIGN_IN, "--authorize-param K=V...", "add to the authorization URL", _name_and_value
    )

    @property
    def filters_tools(self) -> bool:
        return bool(self.ignored_tools or self.only_tools or self.read_only)

    @property
    def is_terminal_call(self) -> bool:
        """Whether results are read in a terminal, and not by a model."""
        return self.terminal_folder is not None

    @property
    def credential_files(self) -> list[Path]:
        """The files named by options that hold credentials. The upload policy protects them."""
        files = (self.tls_key or self.tls_cert, self.header_file, self.client_key_file, self.assertion_file)
        return [file for file in files if file is not None]

    @property
    def certificate(self) -> ClientCertificate | None:
        return ClientCertificate(self.tls_cert, self.tls_key) if self.tls_cert else None


# By flag: the name of the field that holds its value, and its declaration.
OPTIONS: dict[str, tuple[str, Option]] = {
    option.flag: (field.name, option) for field in attrs.fields(Settings) if (option := field.metadata.get("option"))
}


def gateway_url(gateway: str, env: Environment, allow_http: bool = False) -> Url:
    """Return the URL for a GATEWAY argument, or raise ConfigError.

    The argument is a URL, or a slug: the name of an Arcade gateway. By default, "my-gateway" stands for
    `https://api.arcade.dev/mcp/my-gateway`. An unencrypted URL must be on this machine, unless `allow_http` is set.
    """
    gateway = gateway.strip()
    if _SLUG.fullmatch(gateway.partition("?")[0]):
        gateway = f"{env.engine_url.whole.rstrip('/')}/mcp/{gateway}"
    elif gateway.startswith("@"):
        raise ConfigError("@NAME works with call, tools, login, logout and doctor. Here, give a slug or a URL.")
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
