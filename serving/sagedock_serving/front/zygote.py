"""The front's handle on the zygote, which it restarts if it dies."""

import asyncio
import contextlib
import os
import socket

from sagedock_serving.errors import HttpError
from sagedock_serving.front.children import Children, kill_group
from sagedock_serving.front.exits import ProcessDied, ProcessExit
from sagedock_serving.front.spawn import SpawnedZygote, spawn_zygote
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.logs import log
from sagedock_serving.protocol import ZYGOTE_READY
from sagedock_serving.settings import Settings


def request_fork(control: socket.socket) -> socket.socket:
    """Ask a zygote to fork, and return our end of the new process's socket."""
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as undo:
        undo.enter_context(ours)
        socket.send_fds(control, [b"F"], [theirs.fileno()])
        undo.pop_all()
    return ours


class Zygote:
    _pid: int
    _control: socket.socket | None
    _ready: bool

    def __init__(self, children: Children, first: SpawnedZygote, settings: Settings) -> None:
        self._settings = settings
        self._children = children
        self._turn = asyncio.Lock()
        self._adopt(first)

    async def start(self) -> None:
        """Start the zygote, and return once it has imported the framework."""
        async with self._turn:
            await self._connection()

    async def fork(self) -> WorkerHandle:
        async with self._turn:
            try:
                return await self._fork()
            except ConnectionError:
                log.warning("The zygote has died. Starting another.")
                await self.stop()
                return await self._fork()

    async def stop(self) -> None:
        if self._control:
            self._control.close()
            self._control = None
        pid, self._pid = self._pid, 0
        if pid:
            await kill_group(pid)

    async def fork_socket(self) -> socket.socket:
        """The socket of a new fork that is not to be a worker."""
        async with self._turn:
            return request_fork(await self._connection())

    async def _fork(self) -> WorkerHandle:
        worker = WorkerHandle(
            request_fork(await self._connection()), self._settings.request_timeout
        )
        await worker.connect(self._children)
        return worker

    async def _connection(self) -> socket.socket:
        control = self._control or self._adopt(spawn_zygote(self._settings.attach))
        if not self._ready:
            try:
                await self._await_imports(control)
            except BaseException:
                await self.stop()
                raise
            self._ready = True
        return control

    async def _await_imports(self, control: socket.socket) -> None:
        message = await asyncio.get_running_loop().sock_recv(control, 4096)
        if not message:
            raise ProcessDied(
                "The process that imports the framework",
                ProcessExit.of_exit(await self._ending),
                "See the log, and check the container's memory limit.",
            )
        if message != ZYGOTE_READY:
            raise HttpError(500, message.decode(errors="replace"))

    def _adopt(self, spawned: SpawnedZygote) -> socket.socket:
        self._pid, self._control, self._ready = spawned.pid, spawned.control, False
        self._ending = self._children.watch(spawned.pid)
        self._ending.add_done_callback(self._forget_pid)
        return spawned.control

    def _forget_pid(self, _: object) -> None:
        """Drop a dead zygote's PID, which another process may get and must not be signalled."""
        try:
            os.kill(self._pid, 0)
        except ProcessLookupError:
            self._pid = 0
