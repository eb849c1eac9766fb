"""How many workers and threads the container's limits allow."""

import functools

from sagedock_contract.runtime import limits
from sagedock_serving.protocol import Loaded
from sagedock_serving.settings import MIB, Settings

# The rest of the free memory is left for what requests allocate.
_SHARE_FOR_COPIES = 0.75
# Each worker keeps the threads that it has once started, and there may be hundreds of workers.
_MOST_THREADS_WITH_BORROWED_CORES = 8


def affordable_workers(settings: Settings, first: Loaded, available: int) -> tuple[int, int]:
    """How many in all, and how many may load at once. The first shows what each will cost."""
    wanted = settings.wanted_workers(first.gpus)
    room = int(available * _SHARE_FOR_COPIES)
    lasting = max(first.lasting_memory, MIB)
    transient = max(first.peak_memory - lasting, 0)
    count = wanted if settings.workers else min(wanted, 1 + max(room - transient, 0) // lasting)
    return count, max(1, (room - (count - 1) * lasting) // transient) if transient else count


def threads_per_worker(settings: Settings, workers: int) -> int:
    """A worker's share of the cores. Models run at once, and more threads would only waste CPU."""
    if settings.threads:
        return settings.threads
    return 1 if settings.multi_model else max(1, limits.cpu_count() // workers)


def cores_to_borrow(threads: int) -> int:
    return max(0, min(limits.cpu_count(), _MOST_THREADS_WITH_BORROWED_CORES) - threads)


@functools.cache
def memory_reserve() -> int:
    """What a load must leave free, so that the models already loaded can go on answering."""
    return min(limits.memory_limit() // 10, 512 * MIB)
