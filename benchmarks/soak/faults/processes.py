"""Workers that crash, hang, leak, fork or are killed, and a killed zygote or executor."""

import asyncio
import contextlib
import dataclasses
import signal
from collections.abc import AsyncIterator

from benchmarks.soak.inside.terms import Action
from benchmarks.soak.ledger import Death, Promise, timed
from benchmarks.soak.questions import worker_of
from benchmarks.soak.server import Process
from benchmarks.soak.session import Caller

_LEAKS_WITHOUT_A_LIMIT = 3


async def worker_crashes(caller: Caller) -> None:
    async with _losing_a_worker(caller):
        await caller.ask(
            caller.failing_invocation(500, caller.random.choice((Action.EXIT, Action.SEGFAULT)))
        )


async def handler_hangs(caller: Caller) -> None:
    async with _losing_a_worker(caller):
        await caller.ask(
            caller.failing_invocation(504, caller.random.choice((Action.HANG, Action.FREEZE)))
        )


async def worker_killed(caller: Caller) -> None:
    """Kill a worker while up to two slow requests are in flight."""
    async with _losing_a_worker(caller), asyncio.TaskGroup() as tasks:
        pid = await _a_worker(caller)
        for _ in range(caller.random.randint(0, 2)):
            tasks.create_task(caller.ask(caller.invocation(Action.NAP, 40)))
        await asyncio.sleep(0.02)
        await _kill(caller, pid)


async def handler_forks(caller: Caller) -> None:
    action = caller.random.choice((Action.FORK_AND_RETURN, Action.FORK_A_DAEMON))
    await caller.ask(caller.invocation(action))


async def child_lingers(caller: Caller) -> None:
    """The child holds the worker's socket, so the socket stays open when the worker dies."""
    async with _losing_a_worker(caller):
        pid = await _a_worker(caller)
        await _act_on_worker(caller, pid, Action.FORK_AND_LINGER)
        await _kill(caller, pid)


async def handler_leaks(caller: Caller) -> None:
    """Leak until the kernel kills the worker. With no memory limit, we kill it ourselves."""
    session = caller.session
    async with _losing_a_worker(caller), session.lock("memory"):
        pid = await _a_worker(caller)
        if not session.server.limited:
            for _ in range(_LEAKS_WITHOUT_A_LIMIT):
                await _act_on_worker(caller, pid, Action.LEAK)
            await _kill(caller, pid)
            return
        with timed() as span:
            session.ledger.shortages.append((caller.kind, span))
            session.ledger.deaths.append(Death(caller.kind, caller.model.name, pid, span))
            while await _act_on_worker(caller, pid, Action.LEAK):
                pass


async def zygote_killed(caller: Caller) -> None:
    """Only the next fork shows the loss, so this also crashes a worker to force one."""
    session, probe = caller.session, caller.session.server.probe
    # If memory ran out, the kernel would kill the new zygote while it is still importing.
    async with _losing_a_worker(caller), session.lock("memory"):
        zygotes = [each for each in await probe.census() if each.role == "zygote"]
        if len(zygotes) != 1 or not await probe.signal(zygotes[0].pid, signal.SIGKILL):
            session.ledger.breach(Promise.EXERCISED, f"found {len(zygotes)} zygotes to kill")
            return
        await caller.ask(caller.failing_invocation(500, Action.EXIT))
        async with asyncio.timeout(session.timeout):
            while not _has_forked_again(await probe.census(), zygotes[0]):
                await asyncio.sleep(0.2)


async def executor_killed(caller: Caller) -> None:
    """No request may fail. It is over when the next executor answers for every model."""
    session, probe = caller.session, caller.session.server.probe
    async with session.lock("memory"), asyncio.timeout(session.timeout):
        await _await_executor(caller)
        executors = [each for each in await probe.census() if each.role == "executor"]
        if len(executors) != 1 or not await probe.signal(executors[0].pid, signal.SIGKILL):
            session.ledger.breach(Promise.EXERCISED, f"found {len(executors)} executors to kill")
        # Calls that it had answered may not have been counted yet.
        for model in session.optimized:
            own = dataclasses.replace(caller, model=model)
            await own.ask(own.invocation())
        await _await_executor(caller)


async def _await_executor(caller: Caller) -> None:
    for model in caller.session.optimized:
        own = dataclasses.replace(caller, model=model)
        series = rf'executor_calls_total\S*model="{model.name}"'
        before = await caller.session.metric(series)
        while await caller.session.metric(series) == before:
            await own.ask(own.invocation())
            await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def _losing_a_worker(caller: Caller) -> AsyncIterator[None]:
    """One such fault at a time for each model. It is over when the model answers again."""
    async with caller.session.lock(caller.model.name):
        with timed() as span:
            if not caller.session.multi_model:
                caller.session.ledger.outages.append(span)
            yield
            await caller.ask(caller.invocation())


async def _a_worker(caller: Caller) -> int:
    return worker_of(await caller.ask(caller.invocation()))


async def _act_on_worker(caller: Caller, pid: int, action: Action) -> bool:
    """Send the action until the worker with this pid takes it. False if that worker has ended."""
    async with asyncio.timeout(caller.session.timeout):
        while True:
            # Two at once, since an idle model would give each to the same worker.
            replies = await asyncio.gather(
                *(caller.ask(caller.invocation(action, pid)) for _ in range(2))
            )
            if pid and pid in map(worker_of, replies):
                return True
            if all(each.pid != pid for each in await caller.session.server.probe.census()):
                return False


async def _kill(caller: Caller, pid: int) -> None:
    ledger = caller.session.ledger
    with timed() as span:
        killed = await caller.session.server.probe.signal(pid, signal.SIGKILL)
    if killed:
        ledger.deaths.append(Death(caller.kind, caller.model.name, pid, span))
    else:
        ledger.breach(Promise.EXERCISED, f"{caller.kind}: worker {pid} had gone by itself")


def _has_forked_again(census: list[Process], old: Process) -> bool:
    newer = [each.started for each in census if each.role == "zygote" and each.pid != old.pid]
    return bool(newer) and any(each.role == "worker" and each.started > newer[0] for each in census)
