"""One model's bounded queue, and the handing of its requests to idle workers."""

import asyncio
from collections import deque

from sagedock_serving.errors import HttpError
from sagedock_serving.front.worker import Job, Worker
from sagedock_serving.protocol import Request
from sagedock_serving.settings import Settings


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self.workers: set[Worker] = set()
        self._settings = settings
        self._idle: list[Worker] = []
        self._queue: deque[Job] = deque()

    def submit(self, request: Request) -> Job:
        if len(self._queue) >= self._settings.max_queued:
            raise HttpError(
                503,
                f"{len(self._queue)} requests are already waiting for this model. "
                "Retry later, or raise SAGEDOCK_MAX_QUEUED_REQUESTS.",
            )
        job = Job(request, asyncio.get_running_loop().create_future())
        self._queue.append(job)
        self._dispatch()
        return job

    def withdraw(self, job: Job, status: int, message: str) -> None:
        """Fail a job that is still waiting. One that is running is left to finish."""
        if job in self._queue:
            self._queue.remove(job)
            job.fail(status, message)

    def requeue(self, job: Job) -> None:
        job.requeued = True
        self._queue.appendleft(job)
        self._dispatch()

    def add(self, worker: Worker) -> None:
        self.workers.add(worker)
        worker.on_idle = self._offer
        self._offer(worker)

    def remove(self, worker: Worker) -> None:
        self.workers.discard(worker)
        self._idle = [other for other in self._idle if other is not worker]

    def jobs(self) -> list[Job]:
        return [*self._queue, *(worker.job for worker in self.workers if worker.job)]

    def fail_all(self, status: int, message: str) -> None:
        for job in self.jobs():
            job.fail(status, message)
        self._queue.clear()

    def _offer(self, worker: Worker) -> None:
        self._idle.append(worker)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._queue and self._idle:
            # The worker that ran last has the warmest caches.
            worker = self._idle.pop()
            if worker.usable:
                worker.run(self._queue.popleft(), self._settings.request_timeout)
