"""Collects reference cycles by the clock, and returns free memory to the system.

Python collects by the number of objects, and ours are few and large: each of Trio's TLS streams is
a cycle that holds OpenSSL's buffers, and a cancellation's traceback holds a transfer's blocks. Left
alone, a busy bridge grows by hundreds of MiB.
"""

import ctypes
import gc
import sys
import time
from typing import NoReturn

import trio

INTERVAL_SECONDS = 2
# Trimming takes a millisecond, so it does not wait for a collection.
TRIM_SECONDS = 0.5
# A large catalog makes a collection slow, so it is then made less often. Without one it takes about 10 ms.
_SHARE_OF_TIME = 0.01
# Fewer new objects than this mean that the bridge has been idle.
_SIGN_OF_WORK = 20
# From glibc's malloc.h.
_M_ARENA_MAX = -8


async def collect_forever() -> NoReturn:
    gc.freeze()  # What was imported is never garbage, and need not be searched.
    next_collection = trio.current_time() + INTERVAL_SECONDS
    while True:
        await trio.sleep(TRIM_SECONDS)
        if gc.get_count()[0] < _SIGN_OF_WORK:
            continue
        if trio.current_time() >= next_collection:
            started = time.thread_time()
            gc.collect()
            pause = time.thread_time() - started
            next_collection = trio.current_time() + max(INTERVAL_SECONDS, pause / _SHARE_OF_TIME)
        _return_free_memory()


def use_one_heap() -> None:
    """glibc gives each thread a heap, which keeps its peak size. Under the GIL, more than one gains nothing.

    Call it before any thread starts: a heap that exists by then is handed on to later threads.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _return_free_memory() -> None:
    """glibc keeps the holes that transfers leave in its heap. In two busy seconds they come to 5 MiB."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        function = getattr(ctypes.CDLL(None), name, None)  # musl has neither.
        if function is not None:
            function(*arguments)
