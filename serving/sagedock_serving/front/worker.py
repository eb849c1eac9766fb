"""The front's hold on one worker process, which has at most one request at a time."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import msgspec

from sagedock_serving import protocol
from sagedock_serving.errors import HttpError
from sagedock_serving.front.children import Children, describe_exit, kill_group
from sagedock_serving.protocol import Load, Loaded, LoadFailed, Message, Request, Response, Started


@dataclass(slots=True, eq=False)
class Job:
    request: Request
    answer: asyncio.Future[Response]
    requeued: bool = False

    def fail(self, status: int, message: str) -> None:
        if not self.answer.done():
            self.answer.set_exception(HttpError(status, message))


class Worker(asyncio.Protocol):
    pid: int
    on_idle: Callable[["Worker"], None]
    _transport: asyncio.Transport
    _exit: asyncio.Future[int]

    def __init__(self) -> None:
        self.job: Job | None = None
        self.ended = asyncio.Event()
        """Set when the worker can serve no more. It must still be stopped."""
        self.timed_out = False
        self.left_request_unread = False
        self._disconnected = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._reader = protocol.FrameReader()
        self._reports: asyncio.Queue[Message | None] = asyncio.Queue()
        self._deadline: asyncio.TimerHandle | None = None

    @classmethod
    async def connect(cls, connection: socket.socket, children: Children) -> "Worker":
        loop = asyncio.get_running_loop()
        transport, worker = await loop.create_unix_connection(cls, sock=connection)
        try:
            started = await worker._next_report()
            if not isinstance(started, Started):
                raise ConnectionError("no worker was forked")
        except BaseException:
            transport.abort()
            raise
        worker.pid = started.pid
        worker._exit = children.watch(started.pid)
        # A child of the handler may hold the socket open after the worker has died.
        worker._exit.add_done_callback(lambda _: worker._end())
        return worker

    async def load(self, order: Load) -> Loaded:
        self.send(order)
        loaded = await self._next_report()
        if not isinstance(loaded, Loaded):
            await self.stop()
            raise HttpError(500, f"Its worker {self.cause_of_death}.")
        return loaded

    def send(self, message: Message) -> None:
        if not self._transport.is_closing():
            self._transport.write(protocol.frame(message))

    def run(self, job: Job, timeout: float) -> None:
        self.job = job
        self._deadline = self._loop.call_later(timeout, self._overrun)
        self.send(job.request)

    @property
    def usable(self) -> bool:
        return not (self.ended.is_set() or self._transport.is_closing())

    @property
    def cause_of_death(self) -> str:
        return describe_exit(self._exit.result()) if self._exit.done() else "stopped answering"

    async def stop(self) -> None:
        self._end()
        await kill_group(self.pid)
        try:
            # How the socket closes tells whether the request was read.
            await asyncio.wait_for(self._disconnected.wait(), 1)
        except TimeoutError:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._reader.feed(data):
                if isinstance(message, Response):
                    self._finish(message)
                else:
                    self._reports.put_nowait(message)
        except msgspec.DecodeError:
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        # Linux resets a socket that closes with data unread, and otherwise just ends it.
        self.left_request_unread = isinstance(exc, ConnectionError)
        self._disconnected.set()
        self._end()

    async def _next_report(self) -> Message | None:
        report = await self._reports.get()
        if isinstance(report, LoadFailed):
            raise HttpError(report.status, report.message)
        return report

    def _finish(self, response: Response) -> None:
        job, self.job = self.job, None
        if job is None or self._deadline is None:
            return
        self._deadline.cancel()
        self.on_idle(self)
        if not job.answer.done():
            job.answer.set_result(response)

    def _overrun(self) -> None:
        self.timed_out = True
        self._end()

    def _end(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self.ended.set()
        self._reports.put_nowait(None)
