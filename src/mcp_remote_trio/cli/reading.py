"""From parsed options and the environment to settings."""

import argparse
import logging
import os
from collections.abc import Mapping
from pathlib import Path

import attrs

from .. import NAME
from ..errors import ConfigError
from ..logs import start_logging
from ..net.tls import ClientCertificate
from ..net.urls import Url
from ..settings import Environment, Settings, gateway_url
from ..shell import command_line
from .options import SIGN_IN_OPTIONS, as_arguments

# What each grant cannot do without.
_NEEDS = {
    "client-credentials": ("--client-id",),
    "jwt-bearer": ("--assertion-file",),
    "enterprise": ("--client-id", "--assertion-file", "--idp-issuer"),
}


def read_environment(options: argparse.Namespace) -> Environment:
    """Also starts logging."""
    env = Environment.read(os.environ)
    log_level = env.log_level
    if options.command != "serve" and log_level == logging.INFO:
        log_level = logging.WARNING  # In a terminal, routine logs would only be noise.
    start_logging(log_level)
    # Not every command has these options.
    download_dir = getattr(options, "download_dir", None) or env.download_dir
    if options.command != "serve":
        download_dir = Path(os.path.abspath(download_dir))
    no_browser = getattr(options, "no_browser", False)
    return attrs.evolve(env, download_dir=download_dir, no_browser=no_browser or env.no_browser)


def read_settings(options: argparse.Namespace, env: Environment, environ: Mapping[str, str] = os.environ) -> Settings:
    """`environ` is what `env` was read from."""
    gateway = gateway_url(options.gateway, env, options.allow_http)
    _check_sign_in_options(options)
    authorize_params = tuple(_parse_authorize_param(text) for text in options.authorize_param or ())
    # --scope may be repeated, and each may hold several.
    scopes = " ".join(options.scope or ()).split()
    return Settings(
        gateway=gateway,
        env=env,
        transport=options.transport or "auto",
        ignored_tools=tuple(options.ignore_tool or ()),
        only_tools=tuple(options.only_tool or ()),
        read_only=options.read_only,
        rules_file=options.rules,
        allow_dirs=tuple(options.allow_dir or ()),
        terminal_folder=Path.cwd() if options.command == "call" else None,
        headers=tuple(options.header or ()),
        header_file=options.header_file,
        header_command=options.header_command,
        profile=options.profile,
        certificate=read_certificate(options),
        grant=options.grant or "code",
        redirect_uri=options.redirect_uri,
        issuer=options.issuer,
        authorization_endpoint=options.authorization_endpoint,
        token_endpoint=options.token_endpoint,
        client_key_file=options.client_key_file,
        client_key_id=options.client_key_id,
        dpop=options.dpop,
        assertion_file=options.assertion_file,
        idp_issuer=options.idp_issuer,
        idp_client_id=options.idp_client_id,
        client_id=options.client_id,
        client_metadata_url=options.client_metadata_url,
        scopes=tuple(scopes),
        resource=options.resource,
        no_resource=options.no_resource,
        authorize_params=authorize_params,
        login_command=_login_command(options, environ),
    )


def read_certificate(options: argparse.Namespace) -> ClientCertificate | None:
    if options.tls_key and not options.tls_cert:
        raise ConfigError("--tls-key needs --tls-cert.")
    return ClientCertificate(options.tls_cert, options.tls_key) if options.tls_cert else None


def _check_sign_in_options(options: argparse.Namespace) -> None:
    needed = _NEEDS.get(options.grant, ())
    missing = [flag for flag in needed if not getattr(options, flag.removeprefix("--").replace("-", "_"))]
    if missing:
        raise ConfigError(f"--grant {options.grant} needs {' and '.join(missing)}.")
    if options.assertion_file and "--assertion-file" not in needed:
        raise ConfigError("--assertion-file needs --grant jwt-bearer or --grant enterprise.")
    if options.resource and options.no_resource:
        raise ConfigError("Give either --resource or --no-resource.")
    if options.authorization_endpoint and not options.token_endpoint:
        raise ConfigError("--authorization-endpoint needs --token-endpoint.")
    if options.client_metadata_url and not options.client_metadata_url.startswith("https://"):
        raise ConfigError("--client-metadata-url must start with https://.")
    if options.redirect_uri and not _is_loopback_redirect(options.redirect_uri):
        raise ConfigError("--redirect-uri must be http on this machine, as in http://localhost:9908/callback.")
    for name in ("issuer", "idp_issuer", "token_endpoint", "authorization_endpoint"):
        if getattr(options, name):
            _check_url(f"--{name.replace('_', '-')}", getattr(options, name))


def _is_loopback_redirect(text: str) -> bool:
    try:
        url = Url.parse(text)
    except ValueError:
        return False
    return url.scheme == "http" and url.is_loopback and "#" not in text


def _check_url(flag: str, text: str) -> None:
    try:
        Url.parse(text)
    except ValueError as error:
        raise ConfigError(f"{flag} is not a URL: {error}.") from None


def _parse_authorize_param(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ConfigError("Write --authorize-param as NAME=VALUE.")
    return name, value


def _login_command(options: argparse.Namespace, environ: Mapping[str, str]) -> str:
    """A client's `env` block is not in the user's terminal, so what decides the sign-in is spelled out."""
    gateway, *sign_in_options = as_arguments(options, only=SIGN_IN_OPTIONS)
    variables = ["ARCADE_MCP_REMOTE_DIR"]
    is_slug = "://" not in gateway.partition("?")[0]
    if is_slug:
        variables.insert(0, "ARCADE_ENGINE_URL")
    in_force = {name: value for name in variables if (value := environ.get(name, "").strip())}

    address, has_query, _ = gateway.partition("?")
    if has_query:  # It may hold a key.
        gateway = f"{address}?..."
    return command_line([NAME, "login", gateway, *sign_in_options], in_force)
