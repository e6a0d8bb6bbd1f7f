"""Imports the bridge once, and forks a bridge for each request. Usage: fork_server.py SOCKET_DESCRIPTOR

A child runs the installed script's `main`. `forking.py` is the other side.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import socket
import sys
import tempfile

import mcp_remote_trio
from mcp_remote_trio.__main__ import main
from mcp_remote_trio.common.text import regex

# Only the reader's own process needs the first. The others need large libraries that few tests use.
LEFT_OUT = (".reader.formats", ".reader.child", ".jose")
LIBRARIES = (
    "filelock",
    "filetype",
    "keyring",
    "msgspec",
    "pathvalidate",
    "email.message",
    "encodings.idna",
    "resource",
)


def import_the_bridge():
    modules = pkgutil.walk_packages(mcp_remote_trio.__path__, "mcp_remote_trio.")
    for name in [*(module.name for module in modules), *LIBRARIES]:
        if not any(part in name for part in LEFT_OUT):
            importlib.import_module(name)
    lazy_pattern = type(regex(""))
    for pattern in [item for item in gc.get_objects() if type(item) is lazy_pattern]:
        pattern.match("" if isinstance(pattern.pattern, str) else b"")  # The first use compiles it.
    gc.freeze()  # A collection in a child would copy every page.


def serve(channel):
    """Return only in a child. A child is reaped only on request, so its id is safe to signal until then."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, 2**20, 4)
        if not message:
            sys.exit()
        request = json.loads(message)
        if "reap" in request:
            answer = os.waitstatus_to_exitcode(os.waitpid(request["reap"], 0)[1])
        elif (answer := os.fork()) == 0:
            return request, descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(str(answer).encode())


def become(request, descriptors):
    *standard, lifeline = descriptors
    os.set_inheritable(lifeline, False)
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["command"]
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    tempfile.tempdir = None
    sys.modules["trio._core._run"]._r.seed()  # Or every child would schedule its tasks in the same order.


def run_and_exit():
    """End as Python does, but leave the modules in place: taking them apart costs more than most commands."""
    try:
        main()
    except SystemExit as ending:
        if not isinstance(status := ending.code, int):
            raise
    gc.collect()  # A file that was left open warns here.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    import_the_bridge()
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        channel.send(b"0")
        child = serve(channel)
    become(*child)
    run_and_exit()
