"""Racing checked addresses, on virtual time and with no real connection."""

import errno
import socket
import ssl
import threading
import types

import pytest
import trio
import trio.testing
import trustme

from mcp_remote_trio.errors import AddressRefused, NotDelivered
from mcp_remote_trio.net.dial import Dialer
from mcp_remote_trio.net.tls import open_tls_stream
from mcp_remote_trio.net.urls import Url

from ..support.client import eventually

URL = Url.parse("http://localhost")


@pytest.fixture
def network(monkeypatch):
    """Maps each address of the host to how long it takes to connect, or to None if it refuses."""
    network = types.SimpleNamespace(delays={}, open=[])

    async def look_up(host, port, **options):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port)) for address in network.delays]

    async def connect(address, port):
        if network.delays[address] is None:
            raise OSError(errno.ECONNREFUSED, "refused")
        await trio.sleep(network.delays[address])
        network.open.append(address)
        handle = types.SimpleNamespace(close=lambda: network.open.remove(address))
        return types.SimpleNamespace(socket=handle, setsockopt=lambda *option: None)

    monkeypatch.setattr(trio.socket, "getaddrinfo", look_up)
    monkeypatch.setattr(trio, "open_tcp_stream", connect)
    return network


def allow_all(url, address):
    return True


async def test_three_silent_addresses_cost_less_than_a_second(network, autojump_clock):
    network.delays = {"127.0.0.2": 99, "127.0.0.3": 99, "127.0.0.4": 99, "127.0.0.5": 0}
    await Dialer(allow_all).connect(URL)
    assert network.open == ["127.0.0.5"]
    assert trio.current_time() < 1


async def test_of_two_that_connect_at_once_one_is_kept(network, autojump_clock):
    network.delays = {"127.0.0.2": 0.5, "127.0.0.3": 0.25}
    await Dialer(allow_all).connect(URL)
    assert len(network.open) == 1


async def test_when_all_refuse_the_cause_is_named(network, autojump_clock):
    network.delays = {"127.0.0.2": None, "127.0.0.3": None}
    with pytest.raises(NotDelivered, match="refused"):
        await Dialer(allow_all).connect(URL)


async def test_when_all_are_silent_it_gives_up(network, autojump_clock):
    network.delays = {"127.0.0.2": 99}
    with pytest.raises(NotDelivered, match="no answer in 15 s"):
        await Dialer(allow_all).connect(URL)


async def test_one_forbidden_address_refuses_the_whole_host(network, autojump_clock):
    network.delays = {"127.0.0.2": 0, "127.0.0.3": 0}
    with pytest.raises(AddressRefused):
        await Dialer(lambda url, address: str(address) == "127.0.0.2").connect(URL)
    assert network.open == []


@pytest.mark.parametrize(("number", "said"), [(10061, "connection refused"), (10107, "Windows socket error 10107")])
async def test_a_windows_socket_error_is_put_in_words(network, monkeypatch, number, said):
    async def connect(address, port):
        raise OSError("all attempts failed") from OSError(number, "Error connecting: Unknown error")

    monkeypatch.setattr(trio, "open_tcp_stream", connect)
    with pytest.raises(NotDelivered, match=said):
        await Dialer().connect(URL)


@pytest.fixture
def contexts():
    authority = trustme.CA()
    contexts = types.SimpleNamespace(
        client=ssl.create_default_context(), server=ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    )
    authority.configure_trust(contexts.client)
    authority.issue_cert("a.test").configure_cert(contexts.server)
    return contexts


async def tls_pair(contexts):
    near, far = trio.testing.memory_stream_pair()
    server = trio.SSLStream(far, contexts.server, server_side=True, https_compatible=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(server.do_handshake)
        client = await open_tls_stream(near, contexts.client, "a.test")
    return client, server


async def test_the_tls_stream_passes_trios_checks(contexts):
    await trio.testing.check_two_way_stream(lambda: tls_pair(contexts), None)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=str)
async def test_the_system_is_asked_about_a_certificate_once_and_off_the_event_loop(contexts, version):
    askers = []

    class AsksTheSystem(ssl.SSLObject):
        """As truststore's does."""

        def do_handshake(self):
            super().do_handshake()
            askers.append(threading.current_thread())

    contexts.client.sslobject_class = AsksTheSystem
    contexts.client.maximum_version = version
    client, server = await tls_pair(contexts)
    await client.send_all(b"hello")
    assert await server.receive_some() == b"hello"
    [asker] = askers
    assert asker is not threading.current_thread()


async def test_a_check_that_hangs_does_not_hold_up_a_cancellation(contexts):
    is_asking, may_answer = threading.Event(), threading.Event()

    class Hangs(ssl.SSLObject):
        def do_handshake(self):
            super().do_handshake()
            is_asking.set()
            may_answer.wait()

    contexts.client.sslobject_class = Hangs
    async with trio.open_nursery() as nursery:
        nursery.start_soon(tls_pair, contexts)
        await eventually(is_asking.is_set)
        nursery.cancel_scope.cancel()
    may_answer.set()
    assert nursery.cancel_scope.cancelled_caught
