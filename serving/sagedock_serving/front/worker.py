"""The front's handle on one worker process: connects to it, loads a model, and stops it."""

import asyncio
import contextlib
import fcntl
import socket
import termios
from typing import cast

import msgspec

from sagedock_serving import linux, protocol
from sagedock_serving.errors import HttpError
from sagedock_serving.front.assignment import AssignedCalls
from sagedock_serving.front.children import Children, Exit, kill_group
from sagedock_serving.front.exits import ProcessDied, ProcessExit
from sagedock_serving.front.metrics import ModuleMetrics
from sagedock_serving.protocol import (
    Load,
    Loaded,
    LoadFailed,
    Message,
    Order,
    Progress,
    Started,
    ZygoteWanted,
)

# For the handler's own clean-up, such as atexit functions.
_EXIT_SECONDS = 2


class WorkerHandle(asyncio.Protocol):
    pid: int
    _transport: asyncio.Transport
    _exit: Exit

    def __init__(self, connection: socket.socket, request_timeout: float) -> None:
        self.assigned = AssignedCalls(self, request_timeout)
        self.ended = asyncio.Event()
        """Set when the worker can serve no more. It must still be stopped."""
        self.timed_out = False
        self.is_dismissed = False
        self.left_order_unread = False
        self.borrowed_cores = 0
        self.module_calls = ModuleMetrics()
        self._loaded_memory = 0
        self._connection = connection
        self._disconnected = asyncio.Event()
        self._reader = protocol.FrameReader()
        self._reports: asyncio.Queue[Message | None] = asyncio.Queue()

    async def connect(self, children: Children) -> None:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_unix_connection(lambda: self, sock=self._connection)
        try:
            started = await self._next_report()
            if not isinstance(started, Started):
                raise ConnectionError("no worker was forked")
        except BaseException:
            transport.abort()
            raise
        self.pid = started.pid
        self._exit = children.watch(started.pid)
        # A child of the handler may hold the socket open after the worker has died.
        self._exit.add_done_callback(lambda _: self._end())

    async def load(self, order: Load) -> Loaded | ZygoteWanted:
        self.send(order)
        loaded = await self._next_report()
        if isinstance(loaded, ZygoteWanted):
            return loaded
        if not isinstance(loaded, Loaded):
            await self.stop()
            raise ProcessDied("Its worker", self.ending)
        self.assigned.timeout = loaded.request_timeout
        self._loaded_memory = self.growth()
        return loaded

    def growth(self) -> int:
        """The bytes that it holds beyond those that it had once loaded."""
        with contextlib.suppress(OSError):
            return max(0, linux.anonymous_memory(self.pid) - self._loaded_memory)
        return 0

    def send(self, order: Order) -> None:
        if not self._transport.is_closing():
            self._transport.write(protocol.frame(order))

    def has_unread(self) -> bool:
        # Not a peek, which would use up the error that tells how the socket closed.
        if self._transport.is_closing():
            return False
        return any(fcntl.ioctl(self._connection, termios.FIONREAD, bytes(4)))

    def set_reading(self, reading: bool) -> None:
        if not self._transport.is_closing():
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def time_out(self) -> None:
        self.timed_out = True
        self._end()

    @property
    def usable(self) -> bool:
        return not (self.ended.is_set() or self._transport.is_closing())

    @property
    def ending(self) -> ProcessExit:
        if self.timed_out:
            limit = self.assigned.timeout
            return ProcessExit(f"took more than {limit:g} s (SAGEMAKER_MODEL_SERVER_TIMEOUT)", 504)
        if not self._exit.done():
            return ProcessExit("stopped answering")
        return ProcessExit.of_exit(self._exit.result())

    def ask_to_exit(self) -> None:
        """Have the worker exit by itself, if it is idle."""
        if self.usable and not self.assigned.invocations:
            self.is_dismissed = True
            self._end()
            self._transport.write_eof()

    async def dismiss(self) -> None:
        """Stop the worker, but first give an idle one a moment to exit by itself."""
        self.ask_to_exit()
        if self.is_dismissed:
            await asyncio.wait([self._exit], timeout=_EXIT_SECONDS)
        await self.stop()

    async def stop(self) -> None:
        self._end()
        await kill_group(self.pid, alive=not self._exit.done())
        # Where the front is not its parent, its end is noticed a little later.
        await asyncio.wait([self._exit], timeout=1)
        self.set_reading(True)
        try:
            # How the socket closes tells whether the last order was read.
            await asyncio.wait_for(self._disconnected.wait(), 1)
        except asyncio.TimeoutError:
            self._transport.abort()
        self.assigned.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._reader.feed(data):
                if isinstance(message, Progress):
                    self.assigned.deliver(message)
                elif isinstance(message, protocol.ModuleCalls):
                    self.module_calls.add(message)
                else:
                    self._reports.put_nowait(message)
        except msgspec.DecodeError:
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        # Linux resets a socket that closes with data unread, and otherwise just ends it.
        self.left_order_unread = isinstance(exc, ConnectionError)
        self._disconnected.set()
        self._end()

    async def _next_report(self) -> Message | None:
        report = await self._reports.get()
        if isinstance(report, LoadFailed):
            raise HttpError(report.status, report.message)
        return report

    def _end(self) -> None:
        self.ended.set()
        self._reports.put_nowait(None)
