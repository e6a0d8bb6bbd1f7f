"""Who may be dialled, through what, and with which secrets: all as pure functions."""

import pytest

from mcp_remote_trio.auth.challenge import parse_challenge
from mcp_remote_trio.auth.credentials import may_receive_arcade_secrets
from mcp_remote_trio.auth.oauth.http import Endpoints
from mcp_remote_trio.bridge import may_sign_in_at
from mcp_remote_trio.errors import AuthError, ProxyError
from mcp_remote_trio.files.network import AllowedAddresses
from mcp_remote_trio.net.proxies import proxy_for
from mcp_remote_trio.net.urls import Url, is_loopback, is_public, parse_address
from mcp_remote_trio.settings import Environment, Settings

NOT_PUBLIC = """
127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.170 198.18.0.1
224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16 ::1 :: fe80::1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1
::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_addresses_that_are_not_public(address):
    assert not is_public(parse_address(address))


@pytest.mark.parametrize("address", ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_public_addresses(address):
    assert is_public(parse_address(address))


@pytest.mark.parametrize("host", ["localhost", "127.9.9.9", "::1", "::ffff:127.0.0.1"])
def test_loopback_hosts(host):
    assert is_loopback(host)


@pytest.mark.parametrize("host", ["localhost.example", "64:ff9b::7f00:1", "2002:7f00:1::"])
def test_what_leaves_this_machine_is_not_loopback(host):
    assert not is_loopback(host)


@pytest.mark.parametrize(
    ("gateway", "allowed"),
    {
        "https://engine.example/mcp/x": True,
        "https://engine.example:8443/mcp": False,
        "https://api.arcade.dev/mcp/x": True,
        "http://api.arcade.dev/mcp/x": False,
        "https://notarcade.dev/mcp": False,
        "https://arcade.dev.example/mcp": False,
        "http://[::1]:1/mcp": True,
    }.items(),
)
def test_where_arcade_credentials_go(gateway, allowed):
    assert may_receive_arcade_secrets(Url.parse(gateway), Url.parse("https://engine.example")) == allowed


PUBLIC_GATEWAY = Url.parse("https://gateway.example/mcp")
SIGN_IN_SERVER = Url.parse("https://rebound.example")


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1:1/", "https://localhost/", "https://[::ffff:127.0.0.1]/", "http://idp.example/"]
)
def test_a_public_gateway_cannot_steer_sign_in_to_this_machine_or_to_plain_http(url):
    with pytest.raises(AuthError):
        Endpoints(PUBLIC_GATEWAY, None, []).checked(url)


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "169.254.1.1"])
def test_a_sign_in_server_may_not_resolve_to_this_machine_or_its_link(address):
    assert may_sign_in_at(PUBLIC_GATEWAY, SIGN_IN_SERVER, parse_address(address)) is False


def test_a_sign_in_server_may_be_on_a_companys_own_network():
    assert may_sign_in_at(PUBLIC_GATEWAY, SIGN_IN_SERVER, parse_address("10.0.0.1"))


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        ("https://a.example", "", True),
        ("wss://a.example", "", True),
        ("https://localhost", "", False),
        ("https://a.example", "b.example, .EXAMPLE", False),
        ("https://nota.example", "a.example", True),
        ("https://a.example:8443", "a.example:8443", False),
        ("https://a.example", "a.example:8443", True),
        ("https://10.1.2.3", "[::1],fd00::/8,10.0.0.0/8", False),
        ("https://[fd00::1]", "fd00::/8", False),
        ("https://10.1.2.3", "*", False),
    ],
)
def test_no_proxy(url, no_proxy, proxied):
    proxy = proxy_for(Url.parse(url), {"https": "proxy.example:3128", "no": no_proxy})
    assert (proxy is not None) == proxied


def test_a_proxy_of_an_unknown_kind_is_named_without_its_password():
    with pytest.raises(ProxyError, match="ALL_PROXY") as raised:
        proxy_for(Url.parse("https://a.example"), {"all": "socks4://u:hush@proxy.example"})
    assert "hush" not in str(raised.value)


def test_only_the_bearer_challenge_is_read():
    header = 'Basic realm="a, b", Bearer error=insufficient_scope, Scope="x \\"y\\"", DPoP scope="z"'
    assert parse_challenge(header) == {"error": "insufficient_scope", "scope": 'x "y"'}


@pytest.mark.parametrize(("gateways_address", "is_allowed"), [("198.18.0.7", True), ("93.184.216.34", False)])
async def test_a_proxys_fake_addresses_count_only_if_the_gateway_has_one_too(monkeypatch, gateways_address, is_allowed):
    async def look_up(host, port, *_):
        return [(None, None, None, "", (gateways_address, port))]

    monkeypatch.setattr("trio.socket.getaddrinfo", look_up)
    addresses = AllowedAddresses(Settings(gateway=PUBLIC_GATEWAY, env=Environment()))
    await addresses.notice_fake_dns()
    link, fake = Url.parse("https://files.example/a"), parse_address("198.19.3.4")
    assert addresses.allows_download(link, fake) == is_allowed
    assert not addresses.allows_download(Url.parse("https://198.19.3.4/a"), fake)
    assert not addresses.allows_download(link, parse_address("10.0.0.1"))
