"""`serve` as a task of the test's process, for the rows of a table. It reads real options, and real lines of JSON."""

import contextlib
import logging
import os
from unittest import mock

import trio
import trio.testing

from mcp_remote_trio import NAME, bridge
from mcp_remote_trio.cli.options import read_settings
from mcp_remote_trio.cli.parsing import parse_arguments
from mcp_remote_trio.common.text import printable
from mcp_remote_trio.net.tls import trust_context


class _Stdio(contextlib.AbstractContextManager):
    """Both of the bridge's `Descriptor`s, in memory."""

    def __init__(self, stdin, stdout):
        self._stdin, self.write = stdin, stdout.send_all
        self.wait_until_abandoned = lambda stdin: trio.sleep_forever()

    def __exit__(self, *_):
        pass

    async def read(self):
        return bytes(await self._stdin.receive_some(64 * 1024))

    def write_now(self, data):
        return 0


class _Log(logging.FileHandler):
    def format(self, record):
        return f"{NAME}: {record.levelname.lower()}: {printable(record.getMessage())}"


class EmbeddedBridge:
    """As much of `trio.Process` as a `Client` needs to talk.

    It takes over this process's environment and working folder, so only one can run at a time.
    """

    stderr = None

    def __init__(self):
        self.stdin, their_stdin = trio.testing.memory_stream_one_way_pair()
        self._their_stdout, self.stdout = trio.testing.memory_stream_one_way_pair()
        self._stdio = _Stdio(their_stdin, self._their_stdout)
        self._scope, self._ended = trio.CancelScope(), trio.Event()

    async def serve(self, arguments, env, cwd, log, task_status):
        logger = logging.getLogger("mcp_remote_trio")
        with contextlib.ExitStack() as stack:
            stack.callback(self._ended.set)
            stack.callback(self._their_stdout.close)
            stack.enter_context(mock.patch.dict(os.environ, env, clear=True))
            stack.enter_context(contextlib.chdir(cwd))
            stack.enter_context(mock.patch("tempfile.tempdir", None))
            stack.enter_context(mock.patch("mcp_remote_trio.transports.stdio.Descriptor", lambda number: self._stdio))
            stack.enter_context(mock.patch("mcp_remote_trio.cli.options.start_logging", logger.setLevel))
            stack.callback(logger.setLevel, logger.level)
            logger.addHandler(handler := stack.enter_context(contextlib.closing(_Log(log, encoding="utf-8"))))
            stack.callback(logger.removeHandler, handler)
            trust_context.cache_clear()  # It depends on the environment.
            stack.callback(trust_context.cache_clear)

            settings = read_settings(parse_arguments(arguments))
            task_status.started()
            with self._scope:
                await bridge.serve(settings)

    def kill(self):
        self._scope.cancel()

    async def wait(self):
        await self._ended.wait()
        return 0
