"""The plan for a result, made with no process or network."""

from mcp_remote_trio.files.downloads.download import Embedded, Linked
from mcp_remote_trio.files.downloads.plan import Audience, plan_downloads
from mcp_remote_trio.net.urls import Url
from mcp_remote_trio.settings import Environment
from mcp_remote_trio.tools.dispatchers import ToolCall
from mcp_remote_trio.tools.rules import Registry

REGISTRY = Registry()


def call_of(tool, **arguments):
    return ToolCall(name=tool, arguments=arguments, parts={(): arguments}, tool={}, rules=REGISTRY.rules_for(tool))


def downloads_in(result, tool="tool", **arguments):
    gateway, audience = Url.parse("https://gateway.example/mcp"), Audience(max_result_bytes=10**7)
    return plan_downloads([call_of(tool, **arguments)], result, Environment(), gateway, audience).downloads


def links_in(tool, result):
    return {download.address for download in downloads_in(result, tool) if isinstance(download, Linked)}


def files_in(result, tool="tool", **arguments):
    """The bytes of each file that is inside the result."""
    embedded = [download for download in downloads_in(result, tool, **arguments) if isinstance(download, Embedded)]
    return [b"".join(download.decoded.blocks()) for download in embedded]
