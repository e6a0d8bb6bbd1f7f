"""Starts bridge processes by forking one that has done its imports, which are nearly all of a start's cost."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import trio

# macOS's system libraries do not survive a fork. TEST_FORK=0 starts every bridge from its script.
CAN_FORK = sys.platform == "linux" and os.environ.get("TEST_FORK") != "0"
_ENV = {"PYTHONWARNINGS": "error"}


def suits_a_fork(env):
    """The interpreter and the C library read some variables only at their start."""
    early = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
    late = ("PYTHON_KEYRING_BACKEND", "PYTHONPATH")  # A `sitecustomize` module needs `cold_start`.
    return {name: env[name] for name in env if name.startswith(early) and name not in late} == _ENV


@contextlib.contextmanager
def open_fork_server(home):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(theirs.fileno())]
    # The children inherit `sys.stdout` and the like, which remember whether they were made for a file that can seek.
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = _ENV | {"HOME": str(home)}
    with subprocess.Popen(command, env=env, cwd=home, pass_fds=[theirs.fileno()], **pipes) as server, ours:
        theirs.close()
        assert ours.recv(32), server.stderr.read().decode()
        yield ours


class ForkedProcess:
    """As much of `trio.Process` as tests use. Stdin and stdout are pipes, and so is stderr unless it is a file."""

    def __init__(self, server, command, env, cwd, stderr):
        self._server, self.returncode = server, None
        # The lifeline is a pipe that closes when the process ends.
        stdin, stdout, errors, lifeline = (os.pipe() for _ in range(4))
        theirs = [stdin[0], stdout[1], errors[1], lifeline[1]]
        if stderr != subprocess.PIPE:
            os.dup2(stderr.fileno(), errors[1], inheritable=False)
        self.pid = self._ask({"command": command, "env": env, "cwd": str(cwd)}, theirs)
        for descriptor in theirs:
            os.close(descriptor)
        ours = [stdin[1], stdout[0], errors[0], lifeline[0]]
        self.stdin, self.stdout, self.stderr, self._lifeline = map(trio.lowlevel.FdStream, ours)
        self._waiting = trio.Lock()

    def _ask(self, request, descriptors=()):
        socket.send_fds(self._server, [json.dumps(request, default=os.fspath).encode()], descriptors)
        return int(self._server.recv(32))

    async def wait(self):
        async with self._waiting:
            if self.returncode is None:
                await self._lifeline.receive_some()
                self.returncode = self._ask({"reap": self.pid})
                self._lifeline.close()
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
