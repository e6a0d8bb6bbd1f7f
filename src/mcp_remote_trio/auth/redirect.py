"""Where the browser comes back to, and listening there."""

import attrs
import trio

from ..errors import AuthError
from ..net.server import LOOPBACK, listen, port_of
from ..net.urls import Url
from ..retries import retry
from ..settings import Settings

DEFAULT_PORT = 9908
# Another bridge's sign-in may have the port, and be about to end.
PORT_SECONDS = 5
_POLL_SECONDS = 0.25


@attrs.frozen
class Redirect:
    uri: str
    listener: trio.SocketListener

    @property
    def path(self) -> str:
        return Url.parse(self.uri).path


async def open_redirect(settings: Settings) -> Redirect:
    if settings.redirect_uri:
        return await open_redirect_at(settings.redirect_uri, "--redirect-uri names it")
    chosen_port = settings.env.callback_port
    uri = _default_uri(chosen_port or DEFAULT_PORT)
    if chosen_port:
        return await open_redirect_at(uri, "ARCADE_OAUTH_CALLBACK_PORT names it")
    if settings.client_id or settings.client_metadata_url:
        return await open_redirect_at(uri, "your client's registration has it, unless you pass --redirect-uri")
    # We register this one ourselves, so any port will do.
    try:
        listener = await listen(DEFAULT_PORT)
    except OSError:
        listener = await listen(0)
    return Redirect(_default_uri(port_of(listener)), listener)


async def open_redirect_at(uri: str, why_this_port: str) -> Redirect:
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
