"""Lends the container's idle cores to a worker while it is the only busy one."""

from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.protocol import LendCores

# Waking a thread would cost a quicker request more than it saves.
_SHORTEST_SECONDS = 0.005
_LONE_REQUESTS_BEFORE_LENDING = 2


class SpareCores:
    def __init__(self) -> None:
        self._working: list[WorkerHandle] = []
        self._lone_requests = 0

    def allot(self, worker: WorkerHandle, wanted: int, others_wait: bool) -> None:
        """Lend or take back the idle cores, each time before a worker is given requests."""
        is_alone = self._working == [worker] and not others_wait
        self._lone_requests = self._lone_requests + 1 if is_alone else 0
        self._working = [w for w in self._working if w.usable and w.assigned.invocations]
        self._working.append(worker)
        # With borrowed cores, a slow request may have been that many times as quick.
        is_slow = worker.assigned.seconds_each * (1 + worker.borrowed_cores) >= _SHORTEST_SECONDS
        count = wanted if is_slow and self._lone_requests >= _LONE_REQUESTS_BEFORE_LENDING else 0
        if count != worker.borrowed_cores:
            worker.borrowed_cores = count
            worker.send(LendCores(count))
