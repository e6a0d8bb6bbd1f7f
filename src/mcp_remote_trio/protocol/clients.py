"""The limits of the MCP clients that we know, in one table. No I/O."""

import attrs

from .. import NAME

_MIB = 2**20
# The JSON-RPC message around a result takes less than this.
_ENVELOPE_BYTES = 4096


@attrs.frozen(kw_only=True)
class ClientLimits:
    """Time-outs are in seconds, as the client counts them. The defaults are the shortest that a known client has."""

    discovery_seconds: float = 11
    handshake_seconds: float = 11
    first_lists_seconds: float = 23
    call_seconds: float = 48
    # Whether its opening and its first lists share one time-out.
    has_one_start: bool = False
    # It is known to end the connection at a longer line on stdout.
    max_line_bytes: int | None = None
    # False if a person reads its results.
    has_model: bool = True

    @property
    def max_result_bytes(self) -> int:
        """An unknown client gets the 10 MiB at which the TypeScript SDK disconnects."""
        return (self.max_line_bytes or 10 * _MIB) - _ENVELOPE_BYTES


UNKNOWN_CLIENT = ClientLimits()

# By `clientInfo.name`. docs/signing-in.md says how the time-outs were measured.
_KNOWN = {
    # The bridge's own terminal commands.
    NAME: ClientLimits(has_model=False),
    # It never lists its tools again, so only a sign-in within the first listing gives it any.
    # Older versions allow the handshake only 10 s. The line limit was measured on 0.177.4.
    "codex-mcp-client": ClientLimits(first_lists_seconds=30, call_seconds=300, max_line_bytes=8 * _MIB),
    "claude-code": ClientLimits(
        discovery_seconds=30, handshake_seconds=30, first_lists_seconds=30, call_seconds=600, has_one_start=True
    ),
    # It would wait 600 s to start, but takes no prompt meanwhile, and picks up tools that come later.
    "gemini-cli-mcp-client": ClientLimits(
        handshake_seconds=120, first_lists_seconds=120, call_seconds=600, has_one_start=True
    ),
    "opencode": ClientLimits(handshake_seconds=30, first_lists_seconds=30, call_seconds=60),
}


def limits_of(client_info: object) -> ClientLimits:
    name = client_info.get("name") if isinstance(client_info, dict) else None
    return _KNOWN.get(name, UNKNOWN_CLIENT) if isinstance(name, str) else UNKNOWN_CLIENT
