"""The soak of one endpoint: start, warm up, faults under load, rest, and SIGTERM."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from benchmarks.soak import faults, resources, shutdown
from benchmarks.soak.inside.terms import PAYLOAD_LIMIT
from benchmarks.soak.ledger import Ledger, Promise
from benchmarks.soak.questions import Model
from benchmarks.soak.resources import Usage
from benchmarks.soak.server import serving
from benchmarks.soak.session import GOOD, PADDINGS, Caller, Session, one_of_many
from sagedock.containers.quotas import INVOCATION_SECONDS, PING_SECONDS, STARTUP_SECONDS
from sagedock_contract.runtime import limits

ENDPOINTS = ("multi", "multi-batched", "multi-optimized", "single", "single-batched")
_CALLERS = 30
_SINGLE_WORKERS = 2
_WARM_UP_REQUESTS = 2_000
_LARGE_WARM_UPS = 8
_HANDLER_SECONDS = 5
_PAUSE_SECONDS = 0.05
# These and the callers together cannot fill a model's queue, so any 503 is a real failure.
_FAULTS_AT_ONCE = 8
_SINGLE = [Model("model", "puppet", "/invocations", killable=True)]
_MANY = [
    one_of_many("plain-a", "plain"),
    one_of_many("plain-b", "plain"),
    one_of_many("calm", "puppet"),
    one_of_many("killable-a", "puppet", killable=True),
    one_of_many("killable-b", "puppet", killable=True),
]
_OPTIMIZED = [*(one_of_many(f"joined-{name}", "joined") for name in "abcdef"), _MANY[-1]]


@dataclass(frozen=True)
class Options:
    seed: int
    requests: int
    """For each endpoint."""
    runner: str
    source: Path | None
    timed: bool


@dataclass
class Outcome:
    endpoint: str
    ledger: Ledger
    seconds: float = 0
    before: Usage | None = None
    after: Usage | None = None
    mean_batch: float = 0
    in_flight_at_sigterm: int = 0
    finished: bool = False


async def soak(endpoint: str, options: Options, folder: Path) -> Outcome:
    multi_model, batching = endpoint.startswith("multi"), endpoint.endswith("batched")
    optimized = endpoint.endswith("optimized")
    models = _OPTIMIZED if optimized else _MANY if multi_model else _SINGLE
    settings = {
        "SAGEMAKER_MULTI_MODEL": str(multi_model).lower(),
        "SAGEMAKER_MODEL_SERVER_WORKERS": str(1 if multi_model else _SINGLE_WORKERS),
        "SAGEMAKER_MODEL_SERVER_TIMEOUT": str(_HANDLER_SECONDS * (1 if options.timed else 2)),
        **dict.fromkeys(("TS_MAX_REQUEST_SIZE", "TS_MAX_RESPONSE_SIZE"), str(PAYLOAD_LIMIT)),
        "SAGEMAKER_TS_BATCH_SIZE": str(8 if batching else 1),
    }
    if optimized:
        # Each call takes every core, so that calls must wait however many cores there are.
        settings["OMP_NUM_THREADS"] = str(limits.cpu_count())
    ledger = Ledger(batching=batching, ping_seconds=PING_SECONDS if options.timed else math.inf)
    outcome, started = Outcome(endpoint, ledger), time.monotonic()
    timeout = INVOCATION_SECONDS if options.timed else STARTUP_SECONDS
    try:
        async with serving(options.runner, options.source, settings, folder, optimized) as server:
            session = Session(server, ledger, models, multi_model, timeout)
            await _run(session, options, outcome)
            if batching != (outcome.mean_batch > 1):
                ledger.breach(Promise.EXERCISED, f"the mean batch held {outcome.mean_batch:.2f}")
            outcome.finished = True
    except* OSError as errors:
        ledger.breach(Promise.ANSWERED, f"the soak could not go on: {errors.exceptions[0]!r}")
    ledger.settle()
    outcome.seconds = time.monotonic() - started
    return outcome


async def _run(session: Session, options: Options, outcome: Outcome) -> None:
    random, probe = Random(f"{options.seed} {outcome.endpoint}"), session.server.probe
    plan = faults.schedule(session, options.requests, random)
    await _start(session)
    await _under_load(session, random, _warm_up(session, random))
    await _mean_batch(session)
    async with asyncio.timeout(session.timeout):
        outcome.before = await resources.at_rest(probe)
    await _under_load(session, random, _inject(session, plan, options.requests))
    outcome.mean_batch = await _mean_batch(session)
    if session.optimized and not await session.metric(r'executor_calls_total\S*joined="true"'):
        session.ledger.breach(Promise.EXERCISED, "the executor joined no calls")
    outcome.after = await resources.returned(probe, outcome.before, session.timeout / 4)
    for difference in outcome.after.differences(outcome.before):
        session.ledger.breach(Promise.RESOURCES, difference)
    outcome.in_flight_at_sigterm = await shutdown.stop_under_load(
        session, random, timed=options.timed
    )
    if not outcome.in_flight_at_sigterm:
        session.ledger.breach(Promise.EXERCISED, "SIGTERM found no request in flight")


async def _start(session: Session) -> None:
    async with asyncio.timeout(STARTUP_SECONDS):
        while (await session.get("/ping")).status != 200:
            await asyncio.sleep(0.1)
    for model in session.models if session.multi_model else ():
        await Caller(session, GOOD, model, Random()).load(200)


async def _warm_up(session: Session, random: Random) -> None:
    """An allocator keeps room for the largest request that it has seen, which is no leak."""
    for model in session.models:
        caller = Caller(session, GOOD, model, Random(random.random()))
        for _ in range(_LARGE_WARM_UPS):
            await caller.ask(caller.invocation(padding=max(PADDINGS)))
    await _reach(session, _WARM_UP_REQUESTS)


async def _under_load(session: Session, random: Random, work: Awaitable[None]) -> None:
    """Good requests and pings go on for as long as the work does."""
    over = asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_keep_pinging(session, over))
        for index in range(_CALLERS):
            model = session.models[index % len(session.models)]
            tasks.create_task(_call(Caller(session, GOOD, model, Random(random.random())), over))
        await work
        over.set()


async def _call(caller: Caller, over: asyncio.Event) -> None:
    while not over.is_set():
        async with caller.session.connected() as connection:
            while connection.open and not over.is_set():
                if not (await caller.ask(caller.good_invocation(), connection)).status:
                    raise ConnectionError(f"{caller.model.name} has stopped answering")
                if caller.session.pause:
                    await asyncio.sleep(caller.session.pause)


async def _keep_pinging(session: Session, over: asyncio.Event) -> None:
    while not over.is_set():
        session.ledger.judge_ping(await session.get("/ping"))
        await asyncio.sleep(0.1)


async def _inject(
    session: Session, plan: list[tuple[int, faults.Fault, Caller]], requests: int
) -> None:
    # Faults that wait for a hung model must not all hit it at once when it recovers.
    turns = defaultdict[tuple[str, bool], asyncio.Semaphore](
        lambda: asyncio.Semaphore(_FAULTS_AT_ONCE)
    )

    async def inject(fault: faults.Fault, caller: Caller) -> None:
        async with turns[caller.model.name, fault.target == "killable"]:
            await fault.inject(caller)
        session.ledger.tallies[fault.name].times += 1

    start = session.number
    async with asyncio.TaskGroup() as tasks:
        for position, fault, caller in plan:
            await _reach(session, start + position)
            tasks.create_task(inject(fault, caller))
        await _reach(session, start + requests)
        # Slow faults may still be running, and a lighter load is enough for them.
        session.pause = _PAUSE_SECONDS


async def _reach(session: Session, number: int) -> None:
    while session.number < number:
        await asyncio.sleep(0.005)


async def _mean_batch(session: Session) -> float:
    return await session.metric("batch_size_sum") / max(await session.metric("batch_size_count"), 1)
