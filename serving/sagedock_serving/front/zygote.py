"""The front's hold on the zygote, which it starts again whenever it has died."""

import asyncio
import contextlib
import os
import socket
import sys

from sagedock_serving import threadpool
from sagedock_serving.errors import HttpError
from sagedock_serving.front.children import Children, describe_exit, kill_group
from sagedock_serving.front.worker import Worker
from sagedock_serving.logs import log


class Zygote:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._turn = asyncio.Lock()
        self._control: socket.socket | None = None
        self._pid = 0

    async def start(self) -> None:
        """Return once the framework is imported."""
        async with self._turn:
            await self._connection()

    async def fork(self) -> Worker:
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

    async def _fork(self) -> Worker:
        control = await self._connection()
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as undo:
            undo.enter_context(ours)
            socket.send_fds(control, [b"F"], [theirs.fileno()])
            undo.pop_all()
        return await Worker.connect(ours, self._children)

    async def _connection(self) -> socket.socket:
        if self._control is None:
            self._control, ending = self._spawn()
            try:
                ready = await asyncio.get_running_loop().sock_recv(self._control, 1)
            except BaseException:
                await self.stop()
                raise
            if not ready:
                cause = describe_exit(await ending)
                await self.stop()
                raise HttpError(
                    500,
                    f"The process that imports the framework {cause}. "
                    "See the log, and check the container's memory limit.",
                )
        return self._control

    def _spawn(self) -> tuple[socket.socket, asyncio.Future[int]]:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            theirs.set_inheritable(True)
            module = "sagedock_serving.worker.zygote"
            # A group of its own keeps a terminal's Ctrl-C away until the front has drained.
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                os.environ | threadpool.variables(1),
                file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
                setpgroup=0,
            )
        ending = self._children.watch(self._pid)
        ending.add_done_callback(self._forget_pid)
        return ours, ending

    def _forget_pid(self, _: object) -> None:
        """A dead zygote's number may pass to a stranger, who must never be signalled."""
        try:
            os.kill(self._pid, 0)
        except ProcessLookupError:
            self._pid = 0
