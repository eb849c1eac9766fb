"""How many workers and threads the container's limits allow."""

import sys
from typing import NamedTuple

from sagedock_contract.runtime import limits
from sagedock_serving.front.cards import Card
from sagedock_serving.protocol import Loaded
from sagedock_serving.settings import MIB, Settings

# The rest of the free memory is left for what requests allocate.
_SHARE_FOR_COPIES = 0.75
_SHARE_OF_A_CARD = 0.5
_CALLS_IN_A_BATCH, _ENOUGH_FOR_A_GPU = 8, 32
# A CUDA context alone takes about this, and a handler may first touch the GPU in a request.
_SMALLEST_ON_A_CARD = 256 * MIB
# Each worker keeps the threads that it has once started, and there may be hundreds of workers.
_MOST_THREADS_WITH_BORROWED_CORES = 8


class Footprint(NamedTuple):
    """The bytes that a model's first worker took, which show what each will cost."""

    peak: int
    lasting: int
    gpu: int
    """0 if the model is on no GPU, or on one that cannot be read."""
    joins: bool = False
    """Whether its workers wait for an executor that joins their calls, and so need no core each."""

    @classmethod
    def of(cls, first: Loaded, taken_on_cards: int | None) -> "Footprint":
        lasting = max(first.lasting_memory, MIB)
        gpu = 0 if taken_on_cards is None else max(taken_on_cards, _SMALLEST_ON_A_CARD)
        return cls(max(first.peak_memory, lasting), lasting, gpu, first.joins)


class WorkerCounts(NamedTuple):
    needed: int
    extra: int
    """More, to keep a GPU busy while others decode and encode, or to fill batches."""
    at_once: int
    """How many may load at once."""


def affordable_workers(
    settings: Settings, gpus: int, footprint: Footprint, available: int, cards: list[Card]
) -> WorkerCounts:
    needed = wanted = settings.wanted_workers(gpus)
    cores, is_ours_to_choose = limits.cpu_count(), not (settings.workers or settings.multi_model)
    if is_ours_to_choose and footprint.gpu:
        wanted = max(needed, min(cores, needed + room_on_cards(footprint, cards)))
    elif is_ours_to_choose and footprint.joins:
        wanted = min(_CALLS_IN_A_BATCH * cores, max(_ENOUGH_FOR_A_GPU, 2 * cores))
    room = int(available * _SHARE_FOR_COPIES)
    lasting, transient = footprint.lasting, footprint.peak - footprint.lasting
    count = wanted if settings.workers else min(wanted, 1 + max(room - transient, 0) // lasting)
    at_once = max(1, (room - (count - 1) * lasting) // transient) if transient else sys.maxsize
    return WorkerCounts(min(needed, count), max(0, count - needed), at_once)


def room_on_cards(footprint: Footprint, cards: list[Card]) -> int:
    """How many more workers fit. The fullest card decides, as a handler may put all on one."""
    spare = min(card.free - card.total * (1 - _SHARE_OF_A_CARD) for card in cards)
    return max(0, int(spare // footprint.gpu)) * len(cards)


def room_for_extras(footprint: Footprint, available: int) -> int:
    """How many more workers may load now, in the container's own memory."""
    spare = available - limits.memory_limit() * (1 - _SHARE_FOR_COPIES)
    return max(0, int(spare // footprint.peak))


def threads_per_worker(settings: Settings, workers: int) -> int:
    """A worker's share of the cores. Models run at once, and more threads would only waste CPU."""
    if settings.threads:
        return settings.threads
    return 1 if settings.multi_model else max(1, limits.cpu_count() // workers)


def cores_to_borrow(threads: int) -> int:
    return max(0, min(limits.cpu_count(), _MOST_THREADS_WITH_BORROWED_CORES) - threads)


def memory_reserve(total: int) -> int:
    """What a load must leave free, so that the models already loaded can go on answering."""
    return min(total // 10, 512 * MIB)
