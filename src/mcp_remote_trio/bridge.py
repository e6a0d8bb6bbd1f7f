"""Builds the bridge. This is the one place that stacks the layers.

    client ⇄ stdio → client era → client limits → tool filter → files → catalog → negotiation → gateway era
        → transport ⇄ gateway

Each layer is a `Peer` that forwards what it has no reason to change. An era is a family of MCP revisions: those that
open with an `initialize` handshake, or the stateless ones. The client and the gateway need not be of the same era.
"""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import attrs

from .auth.credentials import Credentials
from .auth.sign_in.person import Person, PersonBehindClient
from .auth.sign_in.shared import SharedSignIn
from .client_limits.holding import FollowUpGate, Holding
from .client_limits.slow_calls import Heartbeats, KeptCalls
from .client_limits.tool_lists import ToolLists
from .common.tasks import open_supervisor
from .eras.client_era import ClientEra
from .eras.input_rounds import InputRounds
from .eras.router import EraRouter
from .files.extension.negotiation import Negotiation
from .files.layer import Files
from .files.network import AllowedAddresses, Network
from .files.reader.tool import READ_FILE_TOOL
from .gateway.client import GatewayClient
from .net.pool import GATEWAY_IDLE_SECONDS, open_pool
from .net.urls import Address, Url, is_on_another_machine
from .protocol.messages import Peer
from .settings import Settings
from .tools.catalog import Catalog
from .tools.dispatchers import Dispatchers
from .tools.filter import ToolFilter
from .tools.rules import Registry
from .transports.choice import ChosenTransport, open_transport
from .transports.stdio import serve_stdio

if TYPE_CHECKING:
    from .files.downloads.folder import DownloadFolder


@attrs.frozen
class Bridge:
    """The top of the stack, and the parts of it that the terminal commands report on."""

    peer: ClientEra
    gateway: GatewayClient
    transport: ChosenTransport
    router: EraRouter
    files: Files
    dispatchers: Dispatchers


def may_sign_in_at(gateway: Url, url: Url, address: Address) -> bool:
    """Return True if an OAuth request for this gateway may connect to `url`, which has resolved to `address`.

    The gateway chooses the OAuth URLs. A remote gateway must not be able to point them at this machine, or at a
    link-local address such as a cloud metadata service.
    """
    return gateway.is_loopback or url.host == gateway.host or is_on_another_machine(address)


@contextlib.asynccontextmanager
async def open_bridge(
    settings: Settings, person: Person | None = None, folder: "DownloadFolder | None" = None
) -> AsyncIterator[Bridge]:
    """Build the stack of layers, and close its tasks and connections on exit.

    With no `person`, a request that needs a sign-in fails. `folder` overrides the download folder.
    """
    env = settings.env
    # Each part is closed before the parts that it uses, which were entered earlier.
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        gateway_pool = await enter(open_pool(certificate=settings.certificate, idle_seconds=GATEWAY_IDLE_SECONDS))
        oauth_pool = await enter(open_pool(functools.partial(may_sign_in_at, settings.gateway), settings.certificate))
        addresses = AllowedAddresses(settings)
        download_pool = await enter(open_pool(addresses.allows_download))
        target_pool = await enter(open_pool(addresses.allows_target))

        auth_tasks = await enter(open_supervisor())
        credentials = Credentials(settings, auth_tasks, oauth_pool)
        sign_in = None
        if person is not None and env.auto_login:
            sign_in = SharedSignIn(credentials.authorizer, settings, auth_tasks, person)
            if not person.is_at_terminal and not credentials.static_source:
                auth_tasks.start_soon(sign_in.take_over_if_left_open)

        gateway = GatewayClient(settings.gateway, gateway_pool, credentials)
        transport = await enter(open_transport(gateway, settings))
        router = EraRouter(transport, await enter(open_supervisor()))
        negotiation = Negotiation(router, takes_downloads=env.materialize and env.download_links)
        catalog = Catalog(negotiation, await enter(open_supervisor()))

        follow_ups = InputRounds(catalog if sign_in is None else FollowUpGate(catalog, sign_in))
        network = Network(gateway, addresses, download_pool, target_pool)
        # Reading the rules blocks the event loop, which is harmless while nothing is being served.
        dispatchers = Dispatchers(catalog, Registry(settings.rules_file))
        files = Files(settings, dispatchers, follow_ups, negotiation, network, await enter(open_supervisor()), folder)
        peer: Peer = files
        if settings.filters_tools:
            peer = ToolFilter(peer, settings, dispatchers, READ_FILE_TOOL)
        peer = Holding(peer, credentials, sign_in, await enter(open_supervisor()))
        slow_calls = await enter(open_supervisor())
        peer = Heartbeats(KeptCalls(ToolLists(peer), catalog.remembered, slow_calls), slow_calls)
        peer = ClientEra(peer, router, env, await enter(open_supervisor()))
        yield Bridge(peer, gateway, transport, router, files, dispatchers)


async def serve(settings: Settings) -> None:
    """Serve one MCP client on stdin and stdout, until the client disconnects."""
    async with open_bridge(settings, PersonBehindClient(settings)) as bridge:
        await serve_stdio(bridge.peer, settings.env.max_message_bytes, lambda: bridge.peer.limits.max_line_bytes)
