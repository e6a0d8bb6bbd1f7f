"""An MCP client of either era, on the real pipes of a bridge process or the streams of an `EmbeddedBridge`."""

import contextlib
import itertools
import json
import os
from pathlib import Path

import trio

from .gateway import META, STATELESS

# Only a guard against a hung test. No assertion depends on it.
PATIENCE = int(os.environ.get("TEST_PATIENCE", 60))
CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
IDENTITY = {"name": "test-client", "version": "1"}


async def eventually(condition):
    with trio.fail_after(PATIENCE):
        while not (found := condition()):
            await trio.sleep(0.01)
    return found


def text_of(result):
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


class Client:
    def __init__(self, process, log, era):
        self.process, self.era, self._log = process, era, log
        self.lines, self.messages, self.questions = [], [], []
        self.reading = True
        self.capabilities, self.identity = CAPABILITIES, IDENTITY
        self.answer = lambda question: {"action": "accept", "content": {"colour": "green"}}
        self._ids = itertools.count(100)
        self._replies = {}
        self._writing = trio.Lock()

    @property
    def stderr(self):
        return self._log.read_text("utf-8")

    @property
    def most_replies_to_one_request(self):
        return max(len(replies) for _, replies in self._replies.values())

    def notes(self, method):
        return [m.get("params", {}) for m in self.messages if isinstance(m, dict) and m.get("method") == method]

    def proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}")

    def limit(self, resource_name, soft):
        """Linux only."""
        import resource

        kind = getattr(resource, resource_name)
        resource.prlimit(self.process.pid, kind, (soft, resource.getrlimit(kind)[1]))

    async def read_forever(self):
        pending = bytearray()
        with contextlib.suppress(trio.ClosedResourceError):
            async for data in self.process.stdout:
                pending += data
                *lines, pending = pending.split(b"\n") if b"\n" in data else [pending]
                for line in lines:
                    await self._take(bytes(line))
                await eventually(lambda: self.reading)

    async def _take(self, line):
        self.lines.append(line)
        self.messages.append(message := json.loads(line))
        if "method" in message and "id" in message:
            self.questions.append(message)
            if self.answer:
                await self.send(id=message["id"], result=self.answer(message))
        elif "id" in message:
            self._reply_slot(message["id"])[1].append(message)
            self._reply_slot(message["id"])[0].set()

    def _reply_slot(self, request_id):
        return self._replies.setdefault(request_id, (trio.Event(), []))

    async def write(self, data):
        async with self._writing:
            await self.process.stdin.send_all(data)

    async def send(self, **message):
        await self.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")

    async def begin(self, method, /, **params):
        if self.era == "stateless":
            meta = {"protocolVersion": STATELESS, "clientInfo": self.identity, "clientCapabilities": self.capabilities}
            params["_meta"] = {META + key: value for key, value in meta.items()} | params.get("_meta", {})
        await self.send(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    async def reply_to(self, request_id):
        arrived, replies = self._reply_slot(request_id)
        with trio.fail_after(PATIENCE):
            await arrived.wait()
        [reply] = replies
        return reply

    async def request(self, method, /, **params):
        reply = await self.reply_to(await self.begin(method, **params))
        assert "result" in reply, (reply, self.stderr)
        result = reply["result"]
        if self.era == "stateless":
            assert "resultType" in result
        if result.get("resultType") != "input_required":
            return result
        self.questions += result["inputRequests"].values()
        answers = {key: self.answer(question) for key, question in result["inputRequests"].items()}
        return await self.request(
            method, **params | {"inputResponses": answers, "requestState": result["requestState"]}
        )

    async def error(self, method, /, **params):
        reply = await self.reply_to(await self.begin(method, **params))
        assert "error" in reply, reply
        return reply["error"]

    async def call(self, tool, /, **arguments):
        return await self.request("tools/call", name=tool, arguments=arguments)

    async def call_error(self, tool, /, **arguments):
        return (await self.error("tools/call", name=tool, arguments=arguments))["message"]

    async def tools(self):
        return {tool["name"]: tool for tool in (await self.request("tools/list"))["tools"]}

    async def begin_opening(self, version="2025-11-25"):
        if self.era == "stateless":
            return await self.begin("server/discover")
        return await self.begin(
            "initialize", protocolVersion=version, capabilities=self.capabilities, clientInfo=self.identity
        )

    async def open(self, version="2025-11-25", opening=None):
        reply = await self.reply_to(opening or await self.begin_opening(version))
        assert "result" in reply, (reply, self.stderr)
        if self.era == "handshake":
            await self.send(method="notifications/initialized")
        self.server = reply["result"]
        return self

    async def opening_error(self):
        return (await self.reply_to(await self.begin_opening()))["error"]["message"]

    async def close(self):
        await self.process.stdin.aclose()
        return await self.exit_status()

    async def exit_status(self):
        with trio.fail_after(PATIENCE):
            return await self.process.wait()


def payload_of(result):
    """Its structured content, without the bridge's list of saved files."""
    return {key: value for key, value in result["structuredContent"].items() if key != "mcp_remote_saved_files"}
