"""How tasks are started, and how their failures are kept in.

There are two kinds of child task:

- One that is part of a request runs in that request's own `open_nursery`, and fails the request.
- One that outlives its cause is started by a `Supervisor`, and can fail nothing but itself.

Imports that are too slow for the start, and for the event loop.
"""

import contextlib
import importlib
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar, TypeVarTuple

import attrs
import trio

from ..errors import BridgeError
from .system import OUT_OF_DESCRIPTORS, is_out_of_descriptors

_imported: set[str] = set()


async def preload(module: str) -> None:
    """Import a slow module off the event loop, ahead of the `import` statement that needs it."""
    if module not in _imported:
        await trio.to_thread.run_sync(importlib.import_module, module)
        _imported.add(module)


log = logging.getLogger(__name__)

T = TypeVar("T")
Args = TypeVarTuple("Args")


@contextlib.asynccontextmanager
async def open_nursery(*, cancel_at_exit: bool = False) -> AsyncIterator[trio.Nursery]:
    """A nursery that raises one exception, not a group, so that `except` clauses above it work."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            if cancel_at_exit:
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        chosen = _most_important(group)
        raise chosen from chosen.__cause__


def _most_important(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """A bug must be seen. A cancellation outranks an expected failure, which nobody waits for any more."""
    errors = list(_leaves(group))
    bugs = [error for error in errors if not isinstance(error, trio.Cancelled | BridgeError)]
    cancellations = [error for error in errors if isinstance(error, trio.Cancelled)]
    return (bugs or cancellations or errors)[0]


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def as_bridge_error(error: Exception) -> BridgeError:
    """Word any failure for the one request that met it. A bug is also logged."""
    if isinstance(error, BridgeError):
        return error
    if is_out_of_descriptors(error):
        return BridgeError(OUT_OF_DESCRIPTORS)
    # Only the frames: an exception's own text may quote a credential or a file.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s at:\n%s", type(error).__name__, frames)
    return BridgeError(f"The bridge hit an unexpected {type(error).__name__}. Please report it with the log.")


@attrs.frozen
class Running(Generic[T]):
    """A context manager that a supervisor's task is holding open."""

    value: T
    stop: Callable[[], None]


class Supervisor:
    """Starts background tasks. Layers get one of these, never a bare nursery."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_soon(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> bool:
        """False if the supervisor has closed. The work is then dropped, as it would have been cancelled."""
        try:
            self._nursery.start_soon(self._guard, work, args, name=work)
        except RuntimeError:  # That is how Trio says that a nursery is closed.
            return False
        return True

    async def enter(self, context: AbstractAsyncContextManager[T]) -> Running[T]:
        """Open a session or the like in a task of its own. A failure to open it is the caller's."""
        running: Running[T] = await self._nursery.start(self._hold_open, context)
        return running

    @staticmethod
    async def _guard(work: Callable[..., Awaitable[object]], args: tuple[Any, ...]) -> None:
        # This is outside every cancel scope of the work, so no cancellation can carry a failure past it.
        try:
            await work(*args)
        except Exception as error:
            _log_failure(error)

    @staticmethod
    async def _hold_open(context: AbstractAsyncContextManager[T], task_status: trio.TaskStatus[Running[T]]) -> None:
        has_opened = False
        try:
            with trio.CancelScope() as scope:
                async with context as value:
                    has_opened = True
                    task_status.started(Running(value, scope.cancel))
                    await trio.sleep_forever()
        except Exception as error:
            if not has_opened:
                raise
            _log_failure(error)


def _log_failure(error: Exception) -> None:
    log.debug("Background work failed: %s", as_bridge_error(error))


@contextlib.asynccontextmanager
async def open_supervisor(*, wait_at_exit: bool = False) -> AsyncIterator[Supervisor]:
    """Its tasks are cancelled when the block ends, unless it is to wait for them."""
    async with open_nursery(cancel_at_exit=not wait_at_exit) as nursery:
        yield Supervisor(nursery)


async def run_shielded(work: Callable[[], Awaitable[None]], grace: float) -> None:
    """Run `work`, giving it `grace` more seconds if we are cancelled meanwhile."""
    shield = trio.CancelScope(shield=True)

    async def start_the_clock_when_cancelled() -> None:
        try:
            await trio.sleep_forever()
        finally:
            shield.relative_deadline = grace

    async with open_nursery(cancel_at_exit=True) as nursery:
        with shield:
            nursery.start_soon(start_the_clock_when_cancelled)
            await work()
