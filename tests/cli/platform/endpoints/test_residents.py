"""The choice of which model to evict."""

import asyncio

from sagedock.platform.endpoints.residents import Model, Residents


def residents_of(*models):
    evicted = []

    async def leave(model):
        residents.remove(model)

    def evict(model, _):
        evicted.append(model.name)
        model.leaving = asyncio.create_task(leave(model))

    residents = Residents(evict)
    for model in models:
        residents.add(model)
    return residents, evicted


def test_the_least_recently_used_idle_models_go_and_no_more():
    async def scenario():
        models = [Model(name, loaded=True) for name in ("busy", "reused", "old", "older", "new")]
        models[0].callers = models[1].callers = 1
        residents, evicted = residents_of(*models)
        residents.release(models[1])
        await asyncio.gather(residents.shrink_to(3, ""), residents.shrink_to(3, ""))
        return evicted

    assert asyncio.run(scenario()) == ["old", "older"]


def test_busy_models_cannot_starve_a_load():
    async def scenario():
        first, second = (Model(name, loaded=True, callers=1) for name in ("first", "second"))
        residents, evicted = residents_of(first, second)
        room = asyncio.create_task(residents.shrink_to(1, ""))
        await asyncio.sleep(0)
        assert (evicted, residents.admits(first), residents.admits(second)) == ([], False, False)
        residents.release(second)
        await room
        assert (evicted, residents.admits(first)) == (["second"], True)

    asyncio.run(scenario())
