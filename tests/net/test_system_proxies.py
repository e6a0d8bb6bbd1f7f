"""The proxy settings of Windows and macOS. No name here is looked up."""

import pytest

from mcp_remote_trio.errors import ProxyError
from mcp_remote_trio.net.dial import describe_proxy_refusal
from mcp_remote_trio.net.proxies import SystemProxies, proxy_for, read_proxy_settings
from mcp_remote_trio.net.urls import Url

from ..support.http import Proxy
from ..support.platforms import WINDOWS, needs_disposable_windows

if WINDOWS:
    import winreg

BY_SCHEME = {"http": "http://proxy.example:3128", "https": "http://proxy.example:3128"}
URL = Url.parse("https://a.example")


@pytest.mark.parametrize(
    ("url", "proxy_override", "is_bypassed"),
    [
        ("https://a.example", "", False),
        ("https://a.example", "b.example; A.EXAMPLE;", True),
        ("wss://mcp.corp.example", "*.corp.example", True),
        ("https://mcp.corp.example", ".corp.example", True),
        ("https://mcp.corp.example", "corp.example", False),
        ("https://corp.example.net", "corp.example", False),
        ("https://mcp-7.example", "mcp-*", True),
        ("https://intranet", "<local>", True),
        ("https://a.example", "<local>;<-loopback>", False),
        ("https://[fd00::1]", "<local>", False),
        ("https://[fd00::1]", "[fd00::1]", True),
        ("https://10.1.2.3", "10.*", True),
        ("https://110.1.2.3", "10.*", False),
        ("https://a.example:8443", "a.example:8443", True),
        ("https://a.example", "a.example:8443", False),
        ("https://a.example", "https://a.example", True),
        ("https://a.example", "http://a.example", False),
        ("https://a.example", "*", True),
        ("https://a.example", "([;\\", False),
    ],
)
def test_the_bypass_list_of_windows(url, proxy_override, is_bypassed):
    system = SystemProxies.of_windows(BY_SCHEME, proxy_override)
    assert (proxy_for(Url.parse(url), {}, system) is None) == is_bypassed


@pytest.mark.parametrize(
    ("url", "settings", "is_bypassed"),
    [
        ("https://a.example", {}, False),
        ("https://printer.local", {"exceptions": ("*.local", None)}, True),
        ("https://172.20.2.3", {"exceptions": ("172.16/12",)}, True),
        ("https://172.32.2.3", {"exceptions": ("172.16/12",)}, False),
        ("https://10.1.2.3", {"exceptions": ("10.1",)}, True),
        ("https://10.2.2.3", {"exceptions": ("10.1", "10/99")}, False),
        ("https://intranet", {"exclude_simple": True}, True),
        ("https://intranet", {"exclude_simple": False}, False),
    ],
)
def test_the_bypass_list_of_macos(url, settings, is_bypassed):
    system = SystemProxies.of_macos(BY_SCHEME, settings)
    assert (proxy_for(Url.parse(url), {}, system) is None) == is_bypassed


def test_a_variable_takes_the_place_of_the_systems_proxy_and_its_list():
    system = SystemProxies.of_windows(BY_SCHEME, "a.example")
    assert proxy_for(URL, {"https": "mine.example:1"}, system).source == "HTTPS_PROXY"
    assert proxy_for(Url.parse("https://b.example"), {"http": "mine.example:1"}, system) is None


def test_no_proxy_adds_to_the_systems_list():
    system = SystemProxies.of_windows(BY_SCHEME, "")
    assert proxy_for(URL, {"no": "a.example"}, system) is None
    assert proxy_for(URL, {"no": "b.example"}, system) is not None


def test_errors_name_the_systems_settings():
    proxy = proxy_for(URL, {}, SystemProxies.of_macos(BY_SCHEME, {}))
    message = describe_proxy_refusal(proxy, URL, 407)
    assert "proxy.example:3128 (macOS proxy settings)" in message
    assert "Set HTTPS_PROXY" in message
    with pytest.raises(ProxyError, match="in Windows proxy settings is not"):
        proxy_for(URL, {}, SystemProxies.of_windows({"https": "socks4://proxy.example"}, ""))


@needs_disposable_windows
async def test_the_registry_is_read(world):
    """Other tests may run meanwhile. They stay on loopback or name their own proxy, so it does not touch them."""
    proxy = await Proxy({}).start(world.nursery)
    path = r"Software\Microsoft\Windows\CurrentVersion\Internet Settings"
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, path) as key:
        winreg.SetValueEx(key, "ProxyServer", 0, winreg.REG_SZ, f"127.0.0.1:{proxy.port}")
        winreg.SetValueEx(key, "ProxyOverride", 0, winreg.REG_SZ, "*.corp.test;<local>")
        winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 1)
        try:
            settings = read_proxy_settings()
            assert proxy_for(Url.parse("https://mcp.corp.test"), *settings) is None
            assert proxy_for(Url.parse("https://gateway.test"), *settings).url.port == proxy.port
            client = await world.start("https://gateway.test/mcp")
            assert "(Windows proxy settings) answered HTTP 403" in await client.opening_error()
        finally:
            winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 0)
