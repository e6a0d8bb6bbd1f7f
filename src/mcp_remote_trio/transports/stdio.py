"""The client's edge: lines of JSON on stdin and stdout.

Reading never waits for stdout or the gateway, so a cancellation always gets through.
"""

from collections.abc import Awaitable, Callable

import trio

from ..blobs.message_buffer import MessageBuffer
from ..errors import BridgeError
from ..protocol.messages import Peer
from ..tasks import open_nursery, open_supervisor
from .descriptors import Descriptor
from .outbox import Outbox
from .stdio_client import StdioClient

# After the end of stdin: how long pending calls get, and then how long their answers get to leave.
GRACE_SECONDS = 4
_FLUSH_SECONDS = 0.5


async def serve_stdio(bridge: Peer, limit: int, max_line_bytes: Callable[[], int | None]) -> None:
    """Serve until stdin ends or stdout closes. `limit` is the longest line that we read, and the other the client."""
    with Descriptor(0) as stdin, Descriptor(1) as stdout:
        outbox = Outbox(stdout, max_line_bytes)
        async with open_nursery() as nursery:

            async def then_stop(work: Callable[..., Awaitable[None]], *args: object) -> None:
                await work(*args)
                nursery.cancel_scope.cancel()

            nursery.start_soon(then_stop, outbox.write_queued)
            nursery.start_soon(then_stop, stdout.wait_until_abandoned, stdin)
            async with open_supervisor(wait_at_exit=True) as requests:
                client = StdioClient(bridge, outbox.send, requests)
                try:
                    await _read_lines(stdin, client, limit)
                finally:
                    client.hang_up()
                nursery.cancel_scope.relative_deadline = GRACE_SECONDS + _FLUSH_SECONDS
                nursery.start_soon(_give_up_after_grace, client)
            outbox.close()


async def _read_lines(stdin: Descriptor, client: StdioClient, limit: int) -> None:
    with MessageBuffer(limit) as line:
        while data := await stdin.read():
            *line_ends, rest = data.split(b"\n")
            for end in line_ends:
                await line.add(end)
                await client.take_line(line)
                line.clear()
            if rest:
                await line.add(rest)
        await client.take_line(line)


async def _give_up_after_grace(client: StdioClient) -> None:
    await trio.sleep(GRACE_SECONDS)
    reason = f"Stdin was closed, and no reply came in the {GRACE_SECONDS} s after. The call may have run."
    client.give_up(BridgeError(reason))
