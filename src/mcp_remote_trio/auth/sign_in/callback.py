"""Opens the loopback listener for the OAuth redirect, and renders the page that the browser shows at the end.

The redirect URI has to match the client's registration. So another port may replace a busy one only if the user has
chosen neither the port nor the client.
"""

import html
from collections.abc import Callable

import attrs
import trio

from ... import NAME
from ...common.retries import retry
from ...errors import AuthError
from ...net.server import LOOPBACK, Reply, listen, port_of
from ...net.urls import Url
from ...settings import Settings

DEFAULT_PORT = 9908
# How long to wait for a busy port. Another bridge's sign-in may have it, and be about to end.
PORT_SECONDS = 5
_POLL_SECONDS = 0.25

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
  :root {{ color-scheme: light dark; font: 17px/1.5 system-ui, sans-serif; }}
  body {{ display: grid; place-items: center; min-height: 90vh; margin: 0; }}
  main {{ max-width: 30rem; margin: 1rem; padding: .5rem 1.5rem; border-left: 4px solid {colour}; }}
  h1 {{ margin: 0; font-size: 1.6rem; }}
  p {{ margin: .6rem 0; overflow-wrap: anywhere; }}
  small {{ opacity: .6; }}
</style>
<main><h1>{title}</h1><p>{detail}</p><small>{name}</small></main>
</html>
"""
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    # The page's own address holds the authorization code.
    "Referrer-Policy": "no-referrer",
}
_GREEN = "#1a9850"
_RED = "#d73027"


@attrs.frozen
class Redirect:
    """A redirect URI, and the open listener that receives the browser's request for it."""

    uri: str
    listener: trio.SocketListener

    @property
    def path(self) -> str:
        return Url.parse(self.uri).path


async def open_redirect(settings: Settings) -> Redirect:
    """Choose the redirect URI from the settings, and start listening on its port."""
    if settings.redirect_uri:
        return await open_redirect_at(settings.redirect_uri, "--redirect-uri names it")
    chosen_port = settings.env.callback_port
    uri = _default_uri(chosen_port or DEFAULT_PORT)
    if chosen_port:
        return await open_redirect_at(uri, "ARCADE_OAUTH_CALLBACK_PORT names it")
    if settings.client_id or settings.client_metadata_url:
        return await open_redirect_at(uri, "your client's registration has it, unless you pass --redirect-uri")
    # We register this client ourselves, so any port will do.
    try:
        listener = await listen(DEFAULT_PORT)
    except OSError:
        listener = await listen(0)
    return Redirect(_default_uri(port_of(listener)), listener)


async def open_redirect_at(uri: str, why_this_port: str) -> Redirect:
    """Listen at exactly this URI, retrying for a few seconds if that fails.

    `why_this_port` is a clause for the error message, such as "--redirect-uri names it".
    """
    url = Url.parse(uri)

    async def try_to_listen() -> Redirect:
        try:
            return Redirect(uri, await listen(url.port, LOOPBACK if url.host == "localhost" else url.host))
        except OSError as error:
            raise AuthError(
                f"Cannot listen on port {url.port}: {error.strerror}. No other will do, as {why_this_port}. "
                "Free it, or finish the sign-in that has it."
            ) from error

    return await retry(try_to_listen, [_POLL_SECONDS] * round(PORT_SECONDS / _POLL_SECONDS), lambda _: True)


def _default_uri(port: int) -> str:
    return f"http://{LOOPBACK}:{port}/callback"


def page(status: int, title: str, detail: str, afterwards: Callable[[], None] = lambda: None) -> Reply:
    """Return an HTML reply for the browser. `afterwards` is called once the reply has been sent."""
    colour = _GREEN if status == 200 else _RED
    text = _PAGE.format(title=html.escape(title), detail=html.escape(detail), colour=colour, name=NAME)
    return Reply(status, _HEADERS, text.encode(errors="replace"), afterwards)
