"""Results that one task makes and others wait for."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar, TypeVarTuple

import attrs
import trio

from ..errors import BridgeError, NotDelivered, Outcome
from .tasks import Supervisor, as_bridge_error

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Promise(Generic[T]):
    """An answer that one task supplies and others wait for. The first one stands."""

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
        """However the work ends, nobody is left waiting."""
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
    result: Promise[T] = attrs.field(factory=Promise)
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    waiters: int = 0


class SharedWork(Generic[T]):
    """One function that runs once for all who need it meanwhile, such as a handshake or a listing.

    It prepares the way for requests, so its failure means that they did not run.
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
        """`name` begins the sentence "... did not finish in 60 s"."""
        self._supervisor = supervisor
        self._work = work
        self._name = name
        self._seconds = seconds
        self._outlives_waiters = outlives_waiters
        self._runs: dict[Hashable, _SharedRun[T]] = {}

    async def run(self, *args: object, key: Hashable = None) -> T:
        """Join the run with this key, or start one with these arguments."""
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
        for run in list(self._runs.values()):
            await run.result.settled.wait()

    def _start(self, key: Hashable, args: tuple[object, ...]) -> _SharedRun[T]:
        run = _SharedRun[T]()
        if not self._supervisor.start_soon(self._carry_out, key, run, args):
            raise NotDelivered("The connection to the gateway was closed meanwhile. Try again.")
        self._runs[key] = run
        return run

    async def _carry_out(self, key: Hashable, run: _SharedRun[T], args: tuple[object, ...]) -> None:
        try:
            with run.scope:
                await run.result.settle_with(self._work_in_time, args)
        finally:
            self._forget(key, run)

    async def _work_in_time(self, args: tuple[object, ...]) -> T:
        with trio.move_on_after(self._seconds):
            return await self._work(*args)
        raise NotDelivered(f"{self._name} did not finish in {self._seconds:.0f} s. Try again later.")

    def _forget(self, key: Hashable, run: _SharedRun[T]) -> None:
        if self._runs.get(key) is run:
            del self._runs[key]
