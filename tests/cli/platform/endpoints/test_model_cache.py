"""The choice of which model to evict."""

import asyncio

from sagedock.platform.endpoints.model_cache import CachedModel, ModelCache


def cache_of(*models):
    evicted = []

    async def leave(model):
        cache.remove(model)

    def evict(model, _):
        evicted.append(model.name)
        model.leaving = asyncio.create_task(leave(model))

    cache = ModelCache(evict)
    for model in models:
        cache.add(model)
    return cache, evicted


def test_the_least_recently_used_idle_models_go_and_no_more():
    async def scenario():
        models = [
            CachedModel(name, loaded=True) for name in ("busy", "reused", "old", "older", "new")
        ]
        models[0].callers = models[1].callers = 1
        cache, evicted = cache_of(*models)
        cache.release(models[1])
        await asyncio.gather(cache.shrink_to(3, ""), cache.shrink_to(3, ""))
        return evicted

    assert asyncio.run(scenario()) == ["old", "older"]


def test_busy_models_cannot_starve_a_load():
    async def scenario():
        first, second = (CachedModel(name, loaded=True, callers=1) for name in ("first", "second"))
        cache, evicted = cache_of(first, second)
        room = asyncio.create_task(cache.shrink_to(1, ""))
        await asyncio.sleep(0)
        assert (evicted, cache.admits(first), cache.admits(second)) == ([], False, False)
        cache.release(second)
        await room
        assert (evicted, cache.admits(first)) == (["second"], True)

    asyncio.run(scenario())
