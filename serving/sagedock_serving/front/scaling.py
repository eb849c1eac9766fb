"""Gives a model extra workers, to keep a GPU busy and so that streams need not wait."""

import asyncio
import math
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
        idle = [s for s in pool.extras if s.worker and s.worker.assigned.idle_for > _IDLE_SECONDS]
        pool.remove(idle[: max(0, len(pool.extras) - self._usual_extras)], "as they were idle")
        if (wanted := self._wanted()) > 0:
            for _ in range(min(wanted, self._room())):
                taken = [slot.gpu for slot in pool.slots]
                gpu = self._factory.cards.choose(taken, only_those=bool(self._footprint.gpu))
                pool.add(gpu, is_extra=True)
        if self._dispatcher.waiting or len(pool.extras) > self._usual_extras:
            self._review_soon()

    def _wanted(self) -> int:
        """How many more workers would be of use."""
        pool, dispatcher = self._pool, self._dispatcher
        if self._factory.shortages.is_recent:
            return 0
        wanted = self._usual_extras - len(pool.extras)
        long_ago = time.monotonic() - _LONG_STREAM_SECONDS
        if any(w.assigned.streaming and w.assigned.started < long_ago for w in dispatcher.workers):
            unserved = math.ceil(dispatcher.waiting / dispatcher.batch_size) - self._loading()
            wanted = max(wanted, min(unserved, _MOST_FOR_STREAMS - len(pool.extras)))
        return int(min(wanted, pool.most_extras - len(pool.extras)))

    def _room(self) -> int:
        """How many more may begin to load."""
        slots, loading = self._pool.slots, self._loading()
        room = sizing.room_for_extras(self._footprint, self._factory.memory.available)
        if self._footprint.gpu:
            cards = self._factory.cards.read()
            own = [cards[gpu] for gpu in {slot.gpu for slot in slots}]
            # At most double them, and then measure again, since the footprint may be too low.
            room = min(room, sizing.room_on_cards(self._footprint, own), len(slots) - loading)
        return room - loading

    def _loading(self) -> int:
        return sum(slot.worker is None for slot in self._pool.slots)
