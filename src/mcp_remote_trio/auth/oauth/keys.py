"""Async wrappers for `jose`, which keep its slow import and its reading of key files off the event loop."""

from pathlib import Path
from typing import TYPE_CHECKING

import trio

from ...common.tasks import preload
from ...net.urls import Url

if TYPE_CHECKING:
    from .jose import ClientKey

_JOSE = f"{__package__}.jose"


async def load_client_key(path: Path) -> "ClientKey":
    await preload(_JOSE)
    from .jose import ClientKey

    return await trio.to_thread.run_sync(ClientKey, path)


async def new_dpop_key() -> str:
    await preload(_JOSE)
    from . import jose

    return jose.new_dpop_key()


async def dpop_proof(key: str, method: str, url: Url, nonce: str | None, access_token: str | None = None) -> str:
    await preload(_JOSE)
    from . import jose

    return jose.dpop_proof(key, method, url, nonce, access_token)
