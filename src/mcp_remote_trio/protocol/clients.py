"""The timeouts, size limits and quirks of the MCP clients that we know, in one table. No I/O."""

import math

import attrs

from .. import NAME
from ..common.text import MIB

# The JSON-RPC message around a result takes less than this.
_ENVELOPE_BYTES = 4096
# We answer this long before a client's timeout: its clock starts before ours, and the answer has to travel.
_MARGIN_SECONDS = 3


@attrs.frozen(kw_only=True)
class ClientLimits:
    """What one MCP client tolerates. The defaults are for an unknown client.

    Timeouts are in seconds, as the client counts them. `seconds_to_answer` gives our own deadline.
    """

    # The timeouts for `server/discover`, for `initialize`, and for the first list requests.
    discovery_seconds: float = 11
    handshake_seconds: float = 11
    first_lists_seconds: float = 23
    # Whether discovery, the handshake and the first lists share one timeout.
    shares_startup_timeout: bool = False
    call_seconds: float = 53
    # Whether each progress notification restarts a call's timeout.
    progress_extends_calls: bool = True
    # Whether a call that outlasts the timeout is answered in time, and collected later with `mcp_remote_wait`.
    # Set it if progress does not extend calls and `call_seconds` is within what real tools take, such as a minute.
    # It adds a tool to every request, so clients that wait for five minutes do without.
    needs_wait_tool: bool = False

    # The client is known to disconnect at a longer line on stdout.
    max_line_bytes: int | None = None
    # A larger result is saved to a file. The default is the size at which the TypeScript SDK disconnects.
    max_result_bytes: int = 10 * MIB - _ENVELOPE_BYTES
    # The client truncates a result's text to this size for the model, and keeps no copy of the rest.
    shown_text_bytes: float = math.inf
    # Whether the client repairs or drops a picture that a model's API would reject.
    repairs_pictures: bool = False
    max_tools: int | None = None
    # False if a person reads the results, and not a model.
    has_model: bool = True


UNKNOWN_CLIENT = ClientLimits()

# By `clientInfo.name`. docs/limits.md and docs/signing-in.md show this table to users.
KNOWN_CLIENTS = {
    # The bridge's own terminal commands.
    NAME: ClientLimits(call_seconds=math.inf, max_result_bytes=2**62, has_model=False),
    # Measured on Codex 0.177.4. Older versions allow the handshake only 10 s.
    "codex-mcp-client": ClientLimits(
        first_lists_seconds=30,
        call_seconds=300,
        progress_extends_calls=False,
        max_line_bytes=8 * MIB,
        max_result_bytes=8 * MIB - _ENVELOPE_BYTES,
        shown_text_bytes=10_000,
        repairs_pictures=True,
        max_tools=2048,
    ),
    # Measured on Claude Code 2.1.358.
    "claude-code": ClientLimits(
        discovery_seconds=30,
        handshake_seconds=30,
        first_lists_seconds=30,
        shares_startup_timeout=True,
        call_seconds=600,
        progress_extends_calls=False,
        repairs_pictures=True,
    ),
    # Measured on Gemini CLI 0.72.0. It would wait 600 s to start, but takes no prompt meanwhile, and picks up tools
    # that come later. `max_tools` is what Gemini's API is reported to accept.
    "gemini-cli-mcp-client": ClientLimits(
        handshake_seconds=120,
        first_lists_seconds=120,
        shares_startup_timeout=True,
        call_seconds=600,
        progress_extends_calls=False,
        max_line_bytes=10 * MIB,
        max_tools=512,
    ),
    # Measured on opencode 1.19.5.
    "opencode": ClientLimits(handshake_seconds=30, first_lists_seconds=30, call_seconds=60),
    # Claude Desktop, as its users report on Anthropic's tracker. It has not been run.
    "claude-ai": ClientLimits(
        call_seconds=60,
        progress_extends_calls=False,
        needs_wait_tool=True,
        max_result_bytes=1_000_000,
        shown_text_bytes=140_000,
    ),
    # Windsurf, from its maker's docs. It has not been run.
    "Windsurf": ClientLimits(max_tools=100),
}


def limits_of(
    client_info: object, start_seconds: int | None, call_seconds: int | None, max_result_bytes: int | None
) -> ClientLimits:
    """Return the limits of the client that `client_info` names, overridden by the user's settings.

    None leaves a limit as it is, and a `call_seconds` of 0 means no timeout. The bridge's own terminal commands
    ignore the settings.
    """
    name = client_info.get("name") if isinstance(client_info, dict) else None
    limits = KNOWN_CLIENTS.get(name, UNKNOWN_CLIENT) if isinstance(name, str) else UNKNOWN_CLIENT
    if not limits.has_model:
        return limits
    if start_seconds is not None:
        limits = attrs.evolve(limits, first_lists_seconds=start_seconds)
    if call_seconds is not None:
        has_timeout = call_seconds > 0
        seconds = call_seconds if has_timeout else math.inf
        limits = attrs.evolve(limits, call_seconds=seconds, progress_extends_calls=False, needs_wait_tool=has_timeout)
    if max_result_bytes is not None:
        longest_line = limits.max_line_bytes and max(limits.max_line_bytes, max_result_bytes + _ENVELOPE_BYTES)
        limits = attrs.evolve(limits, max_result_bytes=max_result_bytes, max_line_bytes=longest_line)
    return limits


def seconds_to_answer(limit_seconds: float) -> float:
    """Return how long we may take to answer a client whose timeout is `limit_seconds`: 60 gives 57."""
    return limit_seconds - min(_MARGIN_SECONDS, limit_seconds / 3)
