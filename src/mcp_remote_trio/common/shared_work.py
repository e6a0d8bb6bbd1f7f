"""Results that one task produces and other tasks wait for. However the work ends, no waiter is left hanging."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar, TypeVarTuple

import attrs
import trio

from ..errors import BridgeError, NotDelivered, Outcome
from .tasks import Supervisor, as_bridge_error

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Promise(Generic[T]):
    """A value or an error that one task supplies and others wait for. Only the first `resolve` or `reject` counts."""

    _value: T

    def __init__(self) -> None:
        self.settled = trio.Event()
        self._error: BridgeError | None = None

    def resolve(self, value: T) -> None:
        if not self.settled.is_set():
            self._value = value
            self.settled.set()

    def reject(self, error: BridgeError) -> None:
        if not self.settled.is_set():
            self._error = error.without_traceback()
            self.settled.set()

    async def settle_with(self, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> None:
        """Run `work`, and settle the promise with its result or error. If the work is cancelled, reject the promise."""
        try:
            self.resolve(await work(*args))
        except Exception as error:
            self.reject(as_bridge_error(error))
        finally:
            self.reject(BridgeError("The bridge stopped waiting for this."))

    async def get(self) -> T:
        if not self.settled.is_set():
            await self.settled.wait()
        if self._error is not None:
            raise self._error.without_traceback()
        return self._value


@attrs.define
class _SharedRun(Generic[T]):
    """One run of a `SharedWork` that is in progress."""

    result: Promise[T] = attrs.field(factory=Promise)
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    waiters: int = 0


class SharedWork(Generic[T]):
    """Runs a function once for all callers that need it at the same time, as for a handshake or a tool listing.

    The result is not cached: a caller that comes after a run has ended starts a new run. The work prepares the way for
    the callers' own requests, so its failure reaches them with the outcome NOT_RUN.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        work: Callable[..., Awaitable[T]],
        *,
        name: str,
        seconds: float,
        outlives_waiters: bool = False,
    ) -> None:
        """Set up the work, with a timeout of `seconds` for each run.

        `name` is the subject of the timeout's message, "... did not finish in 60 s". A run is cancelled when its last
        waiter leaves, unless `outlives_waiters` is set.
        """
        self._supervisor = supervisor
        self._work = work
        self._name = name
        self._seconds = seconds
        self._outlives_waiters = outlives_waiters
        self._runs: dict[Hashable, _SharedRun[T]] = {}

    async def run(self, *args: object, key: Hashable = None) -> T:
        """Return the result of the run in progress for `key`. If there is none, start one with `args`."""
        run = self._runs.get(key) or self._start(key, args)
        run.waiters += 1
        try:
            return await run.result.get()
        except BridgeError as error:
            raise error.with_outcome(Outcome.NOT_RUN) from error
        finally:
            run.waiters -= 1
            if not run.waiters and not self._outlives_waiters:
                run.scope.cancel()
                self._forget(key, run)

    async def wait_until_idle(self) -> None:
        """Wait for the runs that are in progress to end, whether they succeed or fail."""
        for run in list(self._runs.values()):
            await run.result.settled.wait()

    def _start(self, key: Hashable, args: tuple[object, ...]) -> _SharedRun[T]:
        run = _SharedRun[T]()
        if not self._supervisor.start_soon(self._run_and_settle, key, run, args):
            raise NotDelivered("The connection to the gateway was closed meanwhile. Try again.")
        self._runs[key] = run
        return run

    async def _run_and_settle(self, key: Hashable, run: _SharedRun[T], args: tuple[object, ...]) -> None:
        try:
            with run.scope:
                await run.result.settle_with(self._work_with_timeout, args)
        finally:
            self._forget(key, run)

    async def _work_with_timeout(self, args: tuple[object, ...]) -> T:
        with trio.move_on_after(self._seconds):
            return await self._work(*args)
        raise NotDelivered(f"{self._name} did not finish in {self._seconds:.0f} s. Try again later.")

    def _forget(self, key: Hashable, run: _SharedRun[T]) -> None:
        if self._runs.get(key) is run:
            del self._runs[key]
