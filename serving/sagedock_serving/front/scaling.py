"""Gives a model extra workers, to keep a GPU busy and so that streams need not wait."""

import asyncio
import time

from sagedock_serving.front import sizing
from sagedock_serving.front.dispatch import Dispatcher
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.front.pool import WorkerPool
from sagedock_serving.front.sizing import Footprint

_REVIEW_SECONDS = 0.1
# A shorter stream would end before another worker had loaded.
_LONG_STREAM_SECONDS = 0.25
_IDLE_SECONDS = 60
_MOST_FOR_STREAMS = 64


class Scaler:
    def __init__(
        self,
        pool: WorkerPool,
        dispatcher: Dispatcher,
        factory: WorkerFactory,
        footprint: Footprint,
        usual_extras: int,
    ) -> None:
        """`usual_extras` stay even when idle, and come back some time after a shortage."""
        self._pool = pool
        self._dispatcher = dispatcher
        self._factory = factory
        self._footprint = footprint
        self._usual_extras = usual_extras
        self._growth = self._gpu_growth = 0
        """The most that a stream has been seen to add to its worker."""
        self._timer: asyncio.TimerHandle | None = None
        dispatcher.on_wait = self._review_soon
        pool.on_gain = self._review
        self._review()

    def stop(self) -> None:
        self._dispatcher.on_wait = self._pool.on_gain = lambda: None
        if self._timer:
            self._timer.cancel()

    def _review_soon(self) -> None:
        def review() -> None:
            self._timer = None
            self._review()

        self._timer = self._timer or asyncio.get_running_loop().call_later(_REVIEW_SECONDS, review)

    def _review(self) -> None:
        pool = self._pool
        if not pool.slots:
            return
        self._watch_streams()
        idle = [s for s in pool.extras if s.worker and s.worker.assigned.idle_for > _IDLE_SECONDS]
        pool.remove(idle[: max(0, len(pool.extras) - self._usual_extras)], "as they were idle")
        if (wanted := self._wanted()) > 0:
            for _ in range(min(wanted, self._room())):
                taken = [slot.gpu for slot in pool.slots]
                gpu = self._factory.cards.choose(taken, only_those=bool(self._footprint.gpu))
                pool.add(gpu, is_extra=True)
        if self._dispatcher.waiting or len(pool.extras) > self._usual_extras:
            self._review_soon()

    def _watch_streams(self) -> None:
        workers = self._dispatcher.workers
        if streaming := [worker for worker in workers if worker.assigned.streaming]:
            self._growth = max(self._growth, *(worker.growth() for worker in streaming))
            if self._footprint.gpu:
                # Only whole cards can be read, and a worker keeps what earlier streams took.
                each = self._factory.cards.taken_by_requests() // len(workers)
                self._gpu_growth = max(self._gpu_growth, each)

    def _wanted(self) -> int:
        """How many more workers would be of use."""
        pool, dispatcher = self._pool, self._dispatcher
        if self._factory.shortages.is_recent:
            return 0
        wanted = self._usual_extras - len(pool.extras)
        long_ago = time.monotonic() - _LONG_STREAM_SECONDS
        streams = [w.assigned.started for w in dispatcher.workers if w.assigned.streaming]
        # One at a time, so that each stream shows what it takes before the next begins.
        is_settled = streams and min(streams) < long_ago and not self._loading()
        if is_settled and dispatcher.lacks_workers:
            wanted = max(wanted, min(1, _MOST_FOR_STREAMS - len(pool.extras)))
        return int(min(wanted, pool.most_extras - len(pool.extras)))

    def _room(self) -> int:
        """How many more may begin to load."""
        slots, loading = self._pool.slots, self._loading()
        footprint = self._footprint._replace(
            peak=self._footprint.peak + self._growth, gpu=self._footprint.gpu + self._gpu_growth
        )
        # The workers that there are may yet grow as far.
        workers = self._dispatcher.workers
        to_come = self._growth and sum(max(0, self._growth - each.growth()) for each in workers)
        room = sizing.room_for_extras(footprint, self._factory.memory.available - to_come)
        if footprint.gpu:
            cards, gpus = self._factory.cards.read(), {slot.gpu for slot in slots}
            taken = self._factory.cards.taken_by_requests()
            to_come = max(0, self._gpu_growth * len(workers) - taken) // len(gpus)
            own = [cards[gpu]._replace(free=cards[gpu].free - to_come) for gpu in gpus]
            # At most double them, and then measure again, since the footprint may be too low.
            room = min(room, sizing.room_on_cards(footprint, own), len(slots) - loading)
        return room - loading

    def _loading(self) -> int:
        return sum(slot.worker is None for slot in self._pool.slots)
