"""A bridge as a stdio child. Replies are timed when their last byte arrives, and parsed afterwards."""

import contextlib
import itertools
import json
import os
import re
import select
import subprocess
import time
from pathlib import Path

PATIENCE_SECONDS = 90


class Failed(Exception):
    """An entrant did not do the work."""


class Child:
    def __init__(self, command, env, dispatcher=None):
        self.dispatcher = dispatcher
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, env=env, **pipes)
        self._ids = itertools.count(1)
        self._unread = b""
        self.last_reply_bytes = 0

    def open(self):
        identity = {"name": "benchmark", "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=identity)
        self.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        return self

    def line(self, method, **params):
        return (
            json.dumps({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}).encode() + b"\n"
        )

    def call_line(self, tool, **arguments):
        if self.dispatcher:
            key = "inputs" if self.dispatcher == "Arcade_UseTool" else "tool_input"
            tool, arguments = self.dispatcher, {"tool_name": tool, key: arguments}
        return self.line("tools/call", name=tool, arguments=arguments)

    def write(self, data):
        try:
            self._process.stdin.write(data)
            self._process.stdin.flush()
        except BrokenPipeError:
            raise Failed("exited") from None

    def read(self, pause=0):
        """One line, in the pieces it came in."""
        pieces, data, descriptor = [], self._unread, self._process.stdout.fileno()
        give_up = time.monotonic() + PATIENCE_SECONDS
        while b"\n" not in data:
            pieces.append(data)
            if not select.select([descriptor], [], [], max(0, give_up - time.monotonic()))[0]:
                raise Failed(f"no reply in {PATIENCE_SECONDS} s")
            if not (data := os.read(descriptor, 65536)):
                raise Failed("exited")
            if pause:
                time.sleep(pause)
        last, _, self._unread = data.partition(b"\n")
        return [*pieces, last]

    def result(self, pieces):
        self.last_reply_bytes = sum(map(len, pieces))
        reply = json.loads(b"".join(pieces))
        if "result" not in reply or reply["result"].get("isError"):
            raise Failed(json.dumps(reply.get("error") or reply.get("result"))[:120])
        result = reply["result"]
        if self.dispatcher and "content" in result and "structuredContent" not in result:
            result["structuredContent"] = json.loads(result["content"][0]["text"])
        return result

    def timed(self, line, pause=0):
        started = time.perf_counter()
        self.write(line)
        pieces = self.read(pause)
        return time.perf_counter() - started, self.result(pieces)

    def ask(self, method, **params):
        return self.timed(self.line(method, **params))[1]

    def memory(self, field):
        """In MiB, on Linux: `VmRSS` now, or `VmHWM` at its peak."""
        with contextlib.suppress(OSError, TypeError):
            return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[1]) / 1024
        return None

    def close(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()
        with contextlib.suppress(OSError):
            self._process.stdin.close()
