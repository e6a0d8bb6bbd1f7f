"""The least that a bridge on Trio and h11 can do, as a yardstick. It has no checks, errors, TLS, sign-in or files.

Usage: python benchmarks/floor.py URL
"""

import gc
import sys
import urllib.parse

import h11
import msgspec
import trio

ACCEPT = "application/json, text/event-stream"


class Message(msgspec.Struct):
    """Reading a message's id is the least that routing it takes."""

    id: int | str | None = None


class Bridge:
    def __init__(self, url):
        self.url = urllib.parse.urlsplit(url)
        self.headers = [("Host", self.url.netloc), ("Accept", ACCEPT), ("Content-Type", "application/json")]
        self.headers += [("MCP-Protocol-Version", "2025-11-25"), ("User-Agent", "floor")]
        self.connections = []
        self.stdout, self.turn_to_write = trio.lowlevel.FdStream(1), trio.Lock()

    async def post(self, body):
        if self.connections:
            stream, http = self.connections.pop()
        else:
            stream, http = await trio.open_tcp_stream(self.url.hostname, self.url.port), h11.Connection(h11.CLIENT)
        headers = [*self.headers, ("Content-Length", str(len(body)))]
        events = h11.Request(method="POST", target=self.url.path, headers=headers), h11.Data(body), h11.EndOfMessage()
        await stream.send_all(b"".join(map(http.send, events)))
        reply = bytearray()
        while http.their_state is not h11.DONE:
            event = http.next_event()
            if event is h11.NEED_DATA:
                http.receive_data(await stream.receive_some(2**18))
            elif type(event) is h11.Data:
                reply += event.data
        http.start_next_cycle()
        self.connections.append((stream, http))
        return reply

    async def relay(self, line):
        msgspec.json.decode(line, type=Message)
        if reply := await self.post(line):
            if reply.startswith(b"event:"):
                del reply[: reply.index(b"{")], reply[-2:]
            msgspec.json.decode(reply, type=Message)
            reply += b"\n"
            async with self.turn_to_write:
                await self.stdout.send_all(reply)

    async def serve(self):
        unfinished = bytearray()
        async with trio.open_nursery() as nursery:
            async for data in trio.lowlevel.FdStream(0):
                *ends, rest = data.split(b"\n")
                for end in ends:
                    nursery.start_soon(self.relay, bytes(unfinished) + end)
                    unfinished.clear()
                unfinished += rest


async def main():
    await Bridge(sys.argv[1]).serve()


gc.freeze()
trio.run(main)
