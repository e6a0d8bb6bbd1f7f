"""The parts of the bridge that the files layer works through, and the addresses that it may reach."""

import attrs

from ..gateway.client import GatewayClient
from ..net.addresses import Address, is_public
from ..net.pool import ConnectionPool
from ..net.urls import Url
from ..protocol.messages import Peer
from ..settings import Environment, Settings
from ..tools.catalog import Catalog
from .extension.negotiation import Negotiation


@attrs.frozen
class Beneath:
    catalog: Catalog
    # Takes the calls that we make ourselves, after the client's has reached the gateway.
    follow_ups: Peer
    negotiation: Negotiation
    gateway: GatewayClient
    # For a link in a result. Its addresses are checked by `may_download_from`.
    download_pool: ConnectionPool
    # For a target of the files extension. Its addresses are checked by `may_transfer_with`.
    target_pool: ConnectionPool


def may_download_from(settings: Settings, url: Url, address: Address) -> bool:
    return settings.env.trusts_host(url) or url.origin == settings.gateway.origin or is_public(address)


def may_transfer_with(env: Environment, url: Url, address: Address) -> bool:
    """Unlike a link in a result, a target's `url` gets no exception for the gateway's own origin."""
    return env.trusts_host(url) or is_public(address)
