"""Collects reference cycles on a timer, and returns free memory to the system.

Python triggers a collection by the number of new objects, and ours are few and large: each of Trio's TLS streams is a
cycle that holds OpenSSL's buffers, and a cancellation's traceback holds a transfer's blocks. Left alone, a busy bridge
grows by hundreds of MiB.
"""

import ctypes
import gc
import sys
import time
from typing import NoReturn

import trio

# The shortest time between two collections.
INTERVAL_SECONDS = 2
# How often the heap is trimmed. Trimming takes a millisecond, so it can run more often than a collection.
TRIM_SECONDS = 0.5
# The largest share of time to spend on collections. One takes about 10 ms, but a large tool catalog makes it slower,
# and collections are then spaced further apart.
_MAX_SHARE_OF_TIME = 0.01
# Fewer new objects than this mean that the bridge has been idle.
_MIN_NEW_OBJECTS = 20
# From glibc's malloc.h.
_M_ARENA_MAX = -8


async def collect_forever() -> NoReturn:
    """Collect garbage and trim the heap at intervals, except while the bridge is idle."""
    gc.freeze()  # What was imported is never garbage, and need not be searched.
    next_collection = trio.current_time() + INTERVAL_SECONDS
    while True:
        await trio.sleep(TRIM_SECONDS)
        if gc.get_count()[0] < _MIN_NEW_OBJECTS:
            continue
        if trio.current_time() >= next_collection:
            started = time.thread_time()
            gc.collect()
            pause = time.thread_time() - started
            next_collection = trio.current_time() + max(INTERVAL_SECONDS, pause / _MAX_SHARE_OF_TIME)
        _return_free_memory()


def use_one_heap() -> None:
    """Make glibc's malloc use one heap (arena) for all threads.

    By default each thread gets a heap, which keeps its peak size. Under the GIL, more than one gains nothing. Call this
    before any thread starts: a heap that exists by then is handed on to later threads.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 1)


def _return_free_memory() -> None:
    """Make glibc release the holes that transfers leave in its heap. In two busy seconds they add up to 5 MiB."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Call a function of glibc. Do nothing on a system that lacks the function."""
    if sys.platform == "linux":
        function = getattr(ctypes.CDLL(None), name, None)  # musl has neither `mallopt` nor `malloc_trim`.
        if function is not None:
            function(*arguments)
