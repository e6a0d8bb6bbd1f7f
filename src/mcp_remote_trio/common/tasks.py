"""Starts tasks, and keeps their failures from spreading.

There are two kinds of child task:

- A task that is part of a request runs in that request's own `open_nursery`. Its failure fails the request.
- A task that outlives its cause is started by a `Supervisor`. Its failure is logged, and affects no other task.

`preload` imports a module in a thread, for imports that would slow down startup or stall the event loop.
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

log = logging.getLogger(__name__)

T = TypeVar("T")
Args = TypeVarTuple("Args")

_imported: set[str] = set()


async def preload(module: str) -> None:
    """Import a slow module off the event loop, ahead of the `import` statement that needs it."""
    if module not in _imported:
        await trio.to_thread.run_sync(importlib.import_module, module)
        _imported.add(module)


@contextlib.asynccontextmanager
async def open_nursery(*, cancel_at_exit: bool = False) -> AsyncIterator[trio.Nursery]:
    """Open a nursery that raises one exception and not a group, so that callers' `except` clauses work.

    With `cancel_at_exit`, the child tasks are cancelled when the block ends.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            if cancel_at_exit:
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        chosen = _most_important(group)
        raise chosen from chosen.__cause__


def _most_important(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """Choose the one exception to raise from a group: a bug, else a cancellation, else a `BridgeError`.

    A bug must be seen. A cancellation outranks an expected failure, because nobody is waiting for the result any more.
    """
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
    """Convert any exception to a `BridgeError` that can be shown to the user. Log it if it is a bug."""
    if isinstance(error, BridgeError):
        return error
    if is_out_of_descriptors(error):
        return BridgeError(OUT_OF_DESCRIPTORS)
    # Log only the frames: an exception's own text may quote a credential or a file.
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Unexpected %s at:\n%s", type(error).__name__, frames)
    return BridgeError(f"The bridge hit an unexpected {type(error).__name__}. Please report it with the log.")


@attrs.frozen
class Running(Generic[T]):
    """A context manager that a supervisor's task is holding open. Calling `stop` makes that task exit it."""

    value: T
    stop: Callable[[], None]


class Supervisor:
    """Starts background tasks, and logs their failures. Layers get a supervisor, never a bare nursery."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery

    def start_soon(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> bool:
        """Start `work` in the background, and return True.

        If the supervisor has closed, drop the work, which would have been cancelled anyway, and return False.
        """
        try:
            self._nursery.start_soon(self._guard, work, args, name=work)
        except RuntimeError:  # That is how Trio says that a nursery is closed.
            return False
        return True

    async def enter(self, context: AbstractAsyncContextManager[T]) -> Running[T]:
        """Enter a context manager, such as a session, in a task of its own, and keep it open until it is stopped.

        A failure to enter it is raised to the caller. A later failure is only logged.
        """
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
    """Open a `Supervisor`. When the block ends, cancel its tasks, or with `wait_at_exit` wait for them."""
    async with open_nursery(cancel_at_exit=not wait_at_exit) as nursery:
        yield Supervisor(nursery)


async def run_shielded(work: Callable[[], Awaitable[None]], grace: float) -> None:
    """Run `work`. If the caller is cancelled meanwhile, give the work `grace` more seconds before cancelling it too."""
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
