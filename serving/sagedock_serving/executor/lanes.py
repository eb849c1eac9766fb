"""The calls that wait for a graph or a GPU, and the threads that run them in batches."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from sagedock_serving.errors import describe
from sagedock_serving.executor.channel import Failed, Ran
from sagedock_serving.executor.graph import Graph, sizes_of
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import Arrays, Declined


@dataclass(frozen=True)
class Limits:
    """A batch's. A larger call runs alone."""

    rows: int
    positions: int
    """Its rows times their length."""
    padding: int
    """The positions that a call may waste by joining. More would cost more than a run saves."""


CPU, GPU = Limits(16, 1024, 8), Limits(64, 16384, 512)
_KEEPALIVE_SECONDS = 0.1


@dataclass(eq=False)
class Call:
    graph: Graph
    part: Part
    answer: Callable[[Ran | Failed, Arrays], None]
    keep_alive: Callable[[], bool] = lambda: True
    """Tells its worker that the queue moves, and returns whether that still waits."""
    told_at: float = field(default_factory=time.monotonic)

    def is_awaited(self) -> bool:
        if (now := time.monotonic()) - self.told_at < _KEEPALIVE_SECONDS:
            return True
        self.told_at = now
        return self.keep_alive()


class Lanes:
    """Calls wait only while every lane is busy, so no lane ever waits for a batch to fill."""

    def __init__(self, count: int, limits: Limits) -> None:
        self._limits = limits
        self._waiting: list[Call] = []
        self._turn = threading.Lock()
        self._threads = ThreadPoolExecutor(count)

    def submit(self, call: Call) -> None:
        with self._turn:
            self._waiting.append(call)
        self._threads.submit(self._run_next)

    def _run_next(self) -> None:
        with self._turn:
            for call in [call for call in self._waiting if not call.is_awaited()]:
                self._waiting.remove(call)
                call.answer(Failed("its worker has left"), ())
            # An earlier batch may have taken them all.
            if not self._waiting:
                return
            batch = choose(self._waiting, self._limits)
            self._waiting = [call for call in self._waiting if call not in batch]
        _run(batch)


def choose(waiting: list[Call], limits: Limits) -> list[Call]:
    """The oldest call, and those that are worth joining with it, the nearest in length first."""
    batch, graph, first = waiting[:1], waiting[0].graph, waiting[0].part
    if first.group is None:
        return batch
    rows, length = first.rows, first.length
    others = [
        call for call in waiting[1:] if call.graph is graph and call.part.group == first.group
    ]
    for call in sorted(others, key=lambda call: abs(call.part.length - first.length)):
        more, longer = rows + call.part.rows, max(length, call.part.length)
        wasted = more * longer - rows * length - call.part.rows * call.part.length
        is_small = more <= limits.rows and more * longer <= limits.positions
        if is_small and wasted <= limits.padding and graph.fits(first, more, longer):
            batch.append(call)
            rows, length = more, longer
    return batch


def _run(batch: list[Call]) -> None:
    graph = batch[0].graph
    try:
        results = graph.run([call.part for call in batch])
    except Exception as error:
        reason = str(error) if isinstance(error, Declined) else describe(error)
    else:
        for call, outputs in zip(batch, results, strict=True):
            sizes = sizes_of([each.shape for each in call.part.inputs])
            call.answer(Ran(sizes in graph.checked, len(batch), graph.engine.replayed), outputs)
        return
    if len(batch) == 1:
        batch[0].answer(Failed(reason), ())
        return
    # Only the call that is at fault may fail.
    for call in batch:
        _run([call])
