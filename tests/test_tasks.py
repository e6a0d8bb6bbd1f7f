"""Supervisors, shared work and the clock, on virtual time."""

import contextlib
import gc
import math
import weakref

import pytest
import trio
import trio.testing

from mcp_remote_trio.common import clock, memory
from mcp_remote_trio.common.shared_work import Promise, SharedWork
from mcp_remote_trio.common.tasks import open_nursery, open_supervisor, run_shielded
from mcp_remote_trio.errors import BridgeError, FileError, Outcome, Throttled


async def fail_when_cancelled(error):
    try:
        await trio.sleep_forever()
    finally:
        raise error


async def test_a_nursery_raises_a_lone_failure_as_itself():
    with pytest.raises(FileError):
        async with open_nursery():
            raise FileError("full")


async def test_a_cancellation_outranks_an_expected_failure(autojump_clock):
    with trio.move_on_after(1) as scope:
        async with open_nursery() as nursery:
            nursery.start_soon(fail_when_cancelled, FileError("full"))
            await trio.sleep_forever()
    assert scope.cancelled_caught


async def test_a_bug_outranks_a_cancellation(autojump_clock):
    with pytest.raises(KeyError), trio.move_on_after(1):
        async with open_nursery() as nursery:
            nursery.start_soon(fail_when_cancelled, KeyError())
            await trio.sleep_forever()


async def test_a_background_bug_is_logged_without_its_text_and_ends_nothing_else(caplog, autojump_clock):
    secret = "hu" + "sh"

    async def work():
        with trio.move_on_after(1):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(fail_when_cancelled, KeyError(secret))
                await trio.sleep_forever()

    async with open_supervisor() as supervisor:
        supervisor.start_soon(work)
        await trio.sleep(2)
    assert "Unexpected" in caplog.text
    assert secret not in caplog.text


@contextlib.asynccontextmanager
async def session(events, fails_to_open=False, fails_after=math.inf):
    async def read():
        await trio.sleep(fails_after)
        raise BridgeError("lost")

    await trio.sleep(1)
    if fails_to_open:
        raise BridgeError("refused")
    try:
        async with open_nursery(cancel_at_exit=True) as nursery:
            nursery.start_soon(read)
            yield "ready"
    finally:
        events.append("closed")


async def test_a_session_stays_open_until_it_is_stopped(autojump_clock):
    events = []
    async with open_supervisor() as supervisor:
        running = await supervisor.enter(session(events))
        await trio.sleep(100)
        assert events == []
        running.stop()
        await trio.sleep(1)
        assert events == ["closed"]


async def test_a_failure_to_open_a_session_is_the_callers(autojump_clock):
    async with open_supervisor() as supervisor:
        with pytest.raises(BridgeError, match="refused"):
            await supervisor.enter(session([], fails_to_open=True))


async def test_a_later_failure_ends_only_that_session(autojump_clock):
    events = []
    async with open_supervisor() as supervisor:
        await supervisor.enter(session(events, fails_after=5))
        await trio.sleep(10)
        assert events == ["closed"]


class Work:
    def __init__(self, seconds=10):
        self.seconds, self.started, self.finished = seconds, [], []

    async def __call__(self, name="x"):
        self.started.append(name)
        await trio.sleep(self.seconds)
        self.finished.append(name)
        return name


async def give_up_after(seconds, shared):
    with trio.move_on_after(seconds):
        await shared.run()


@pytest.mark.parametrize(
    ("patience", "outlives", "finished"),
    [([1, 2], False, []), ([1, 20], False, ["x"]), ([1, 2], True, ["x"])],
    ids=["ends with its last waiter", "survives its first", "outlives them if told to"],
)
async def test_how_long_shared_work_lives(patience, outlives, finished, autojump_clock):
    work = Work()
    async with open_supervisor() as supervisor, trio.open_nursery() as waiters:
        shared = SharedWork(supervisor, work, name="It", seconds=60, outlives_waiters=outlives)
        for seconds in patience:
            waiters.start_soon(give_up_after, seconds, shared)
        await trio.sleep(30)
    assert work.started == ["x"]
    assert work.finished == finished


async def test_abandoned_work_does_not_hold_up_the_next_waiter(autojump_clock):
    async with open_supervisor() as supervisor:
        shared = SharedWork(supervisor, Work(), name="It", seconds=60)
        await give_up_after(1, shared)
        assert await shared.run("second") == "second"


async def test_shared_work_has_a_deadline_and_its_failure_means_not_run(autojump_clock):
    async with open_supervisor() as supervisor:
        with pytest.raises(BridgeError, match="Listing did not finish in 5 s") as raised:
            await SharedWork(supervisor, Work(), name="Listing", seconds=5).run()
    assert raised.value.outcome is Outcome.NOT_RUN


async def test_work_under_another_key_is_not_shared(autojump_clock):
    async with open_supervisor() as supervisor, trio.open_nursery() as nursery:
        shared = SharedWork(supervisor, Work(), name="It", seconds=60)
        nursery.start_soon(shared.run, "first")
        await trio.sleep(1)
        assert await shared.run("second", key=2) == "second"


async def test_a_kept_failure_holds_no_frame_of_its_maker_or_its_waiter():
    class Buffer:
        pass

    promise, watched = Promise(), []

    async def holding_a_buffer(work):
        buffer = Buffer()
        watched.append(weakref.ref(buffer))
        await work()

    async def fail():
        raise Throttled("Slow down", 3)

    await promise.settle_with(holding_a_buffer, fail)
    with contextlib.suppress(Throttled):
        await holding_a_buffer(promise.get)
    gc.collect()
    assert [reference() for reference in watched] == [None, None]
    with pytest.raises(Throttled, match="Slow down") as raised:
        await promise.get()
    assert raised.value.retry_after == 3


async def test_a_closed_supervisor_refuses_shared_work(autojump_clock):
    async with open_supervisor() as supervisor:
        shared = SharedWork(supervisor, Work(), name="It", seconds=60)
    with pytest.raises(BridgeError, match="closed"):
        await shared.run()


async def test_a_closed_supervisor_drops_work_and_says_so(autojump_clock):
    async with open_supervisor() as supervisor:
        assert supervisor.start_soon(trio.sleep_forever)
    assert not supervisor.start_soon(trio.sleep_forever)


@pytest.mark.parametrize(("seconds", "finished"), [(2, ["x"]), (9, [])])
async def test_work_gets_its_grace_after_a_cancellation_and_no_more(seconds, finished, autojump_clock):
    work = Work(seconds)
    with trio.move_on_after(1):
        await run_shielded(work, grace=2)
    assert work.finished == finished


@pytest.mark.parametrize(
    ("deadline", "gap", "counted"),
    [(20, 1.5, 1.5), (20, 60, 2), (math.inf, 60, 60)],
    ids=["running", "stopped", "idle"],
)
async def test_the_clock_leaves_out_the_time_in_which_the_process_was_stopped(monkeypatch, deadline, gap, counted):
    now = 0
    with monkeypatch.context() as patch:
        patch.setattr(clock.time, "perf_counter", lambda: now)
        running = clock.RunningClock()
        running.deadline_to_sleep_time(deadline)
        now += gap
        assert running.current_time() == counted


async def test_cycles_are_collected_without_waiting_for_many_objects(autojump_clock, monkeypatch):
    class Cycle:
        def __init__(self):
            self.itself = self

    monkeypatch.setattr(gc, "freeze", lambda: None)
    gc.disable()
    try:
        watched = [weakref.ref(Cycle()) for _ in range(50)]
        with trio.move_on_after(memory.INTERVAL_SECONDS + 1):
            await memory.collect_forever()
        assert not any(reference() for reference in watched)
    finally:
        gc.enable()
