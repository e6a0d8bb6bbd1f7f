"""Decides whether the extension is in use for a request, and whether the bridge or the client speaks it.

The client speaks it if it is stateless and declares the extension itself. Otherwise the bridge does, if the gateway
advertises the extension in `server/discover` ("Capabilities").
"""

import attrs

from ...eras.router import EraRouter
from ...errors import MISSING_CAPABILITY, RpcError
from ...protocol.messages import LIST_TOOLS, Caller, Json, JsonObject, PeerProxy, Request, object_at
from ...protocol.versions import stateless_version
from ..uploads.schema_marks import ExtensionMode

EXTENSION = "io.modelcontextprotocol/files"


@attrs.frozen
class ExtensionTerms:
    """Who speaks the extension for a request, and, if the bridge does, what the gateway accepts."""

    mode: ExtensionMode
    # Whether the gateway takes files out of band.
    has_upload: bool = False
    max_inline_bytes: int = 0


UNUSED = ExtensionTerms(ExtensionMode.OFF)
# The gateway has not been asked yet. This equals `UNUSED`, so compare it with `is`.
UNDISCOVERED = ExtensionTerms(ExtensionMode.OFF)


class Negotiation(PeerProxy):
    """The layer that works out the `ExtensionTerms`, and declares the extension in `tools/list` requests.

    It lies beneath the catalog, so that the bridge's own listings show the same tools as the client's.
    """

    def __init__(self, gateway: EraRouter, takes_downloads: bool) -> None:
        super().__init__(gateway)
        self._gateway = gateway
        self._takes_downloads = takes_downloads

    async def call(self, request: Request, caller: Caller) -> Json:
        if request.method == LIST_TOOLS:
            request = self.declared(request, await self.terms_for(request, caller))
        return await self._inner.call(request, caller)

    async def terms_for(self, request: Request, caller: Caller, *, may_discover: bool = True) -> ExtensionTerms:
        """Return the terms for a request. Unless `may_discover`, return `UNDISCOVERED` to save a discovery request."""
        # A handshake client could not take an `upload_required` result, whatever it declares.
        if stateless_version(request) and EXTENSION in object_at(request.client_capabilities, "extensions"):
            return ExtensionTerms(ExtensionMode.CLIENT)
        if not may_discover and self._gateway.needs_discovery(request):
            return UNDISCOVERED
        capabilities = await self._gateway.stateless_capabilities(request, caller)
        return _terms_in(object_at(capabilities, "extensions").get(EXTENSION))

    def declared(self, request: Request, terms: ExtensionTerms, *, wants_downloads: bool = True) -> Request:
        """Return the request with the extension in its `bridge_capabilities`, if the bridge is the one to speak it."""
        if terms.mode is not ExtensionMode.BRIDGE:
            return request
        settings: JsonObject = {"upload": {}}
        if self._takes_downloads and wants_downloads:
            settings["download"] = {}
        return attrs.evolve(request, bridge_capabilities={"extensions": {EXTENSION: settings}})


def is_missing_extension_error(error: RpcError) -> bool:
    """Return True if the gateway refused a request because it did not declare the files extension."""
    needed = object_at(error.error, "data", "requiredCapabilities", "extensions")
    return error.code == MISSING_CAPABILITY and EXTENSION in needed


def _terms_in(advertised: Json) -> ExtensionTerms:
    """Return the terms for the settings that a gateway advertises, or `UNUSED` if they are absent or too new."""
    # We know only the draft's first revision, which is the only one with no `revision` member.
    if not isinstance(advertised, dict) or advertised.get("revision") is not None:
        return UNUSED
    inline: Json = advertised.get("maxInlineBytes")
    return ExtensionTerms(
        ExtensionMode.BRIDGE,
        has_upload=isinstance(advertised.get("upload"), dict),
        max_inline_bytes=int(inline) if type(inline) in (int, float) else 0,
    )
