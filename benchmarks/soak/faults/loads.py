"""Loads and unloads that race each other, leave things behind or never have enough memory."""

import asyncio
import dataclasses

from benchmarks.soak.ledger import Promise, timed
from benchmarks.soak.session import Caller, one_of_many


async def load_races_unload(caller: Caller) -> None:
    """Any order is allowed, but each load that succeeds must be undone by exactly one unload."""
    scripts = sorted({model.script for model in caller.session.models})
    caller = _for_a_new_model(caller, caller.random.choice(scripts))

    random = caller.random
    loaded = 0

    async def load_and_unload() -> None:
        nonlocal loaded
        for _ in range(2):
            await asyncio.sleep(random.random() / 50)
            load = await caller.load(200, 409)
            await asyncio.sleep(random.random() / 50)
            unload = await caller.manage("DELETE", 200, 404)
            loaded += (load.status == 200) - (unload.status == 200)

    async def invoke() -> None:
        async with caller.session.connected() as connection:
            while not all(manager.done() for manager in managers):
                question = caller.good_invocation()
                question.statuses = (200, 404)
                if (await caller.ask(question, connection)).status != 200:
                    await asyncio.sleep(0.02)

    async with asyncio.TaskGroup() as tasks:
        managers = [tasks.create_task(load_and_unload()) for _ in range(2)]
        for _ in range(3):
            tasks.create_task(invoke())
    if loaded:
        surplus = f"{caller.model.name} had {loaded} more loads than unloads succeed"
        caller.session.ledger.breach(Promise.RIGHT, surplus)
    await caller.manage("GET", 404)


async def load_leaves_files(caller: Caller) -> None:
    """The final resource check shows whether the unload cleaned up."""
    caller = _for_a_new_model(caller, "messy")
    if (await caller.load(200)).status == 200:
        await caller.ask(caller.good_invocation())
        await caller.manage("DELETE", 200)


async def load_exhausts_memory(caller: Caller) -> None:
    caller = _for_a_new_model(caller, "greedy")
    async with caller.session.lock("memory"):
        with timed() as span:
            caller.session.ledger.shortages.append((caller.kind, span))
            await caller.load(507)
    await caller.manage("GET", 404)


def _for_a_new_model(caller: Caller, script: str) -> Caller:
    name = f"{script}-{caller.random.getrandbits(48):012x}"
    return dataclasses.replace(caller, model=one_of_many(name, script))
