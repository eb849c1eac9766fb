"""How many workers and threads the container's limits allow."""

import functools

from sagedock_contract.runtime import limits
from sagedock_serving.protocol import Loaded
from sagedock_serving.settings import MIB, Settings

# The rest of the free memory is left for what requests allocate.
_SHARE_FOR_COPIES = 0.75


def wanted_workers(settings: Settings, gpus: int = 0) -> int:
    return settings.workers or (1 if settings.multi_model else gpus or limits.cpu_count())


def affordable_workers(settings: Settings, first: Loaded) -> int:
    """The first copy of a model shows what each further one will cost."""
    wanted = wanted_workers(settings, first.gpus)
    if settings.workers or wanted == 1:
        return wanted
    room = limits.memory_available() * _SHARE_FOR_COPIES
    return min(wanted, 1 + int(room / max(first.peak_memory, MIB)))


def threads_per_worker(settings: Settings, workers: int) -> int:
    """Models on one endpoint run at once, and threads that outnumber cores spin in vain."""
    if settings.threads:
        return settings.threads
    return 1 if settings.multi_model else max(1, limits.cpu_count() // workers)


@functools.cache
def memory_reserve() -> int:
    """What a load must leave free, so that the models already loaded can go on answering."""
    return min(limits.memory_limit() // 10, 512 * MIB)
