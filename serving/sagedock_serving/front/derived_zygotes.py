"""Zygotes that also hold one set of requirements, and the vetted packages that its models import.

Nothing is imported ahead of the first worker. It reports what it imported, and the zygote follows.
"""

import asyncio
import itertools
import os
import shutil
import socket
from pathlib import Path

from sagedock_contract.runtime.children import adopt_orphans
from sagedock_serving import protocol
from sagedock_serving.errors import HttpError
from sagedock_serving.front.children import Children, Exit, kill_group
from sagedock_serving.front.timeouts import timeout
from sagedock_serving.front.worker import WorkerHandle
from sagedock_serving.front.zygote import Zygote, request_fork
from sagedock_serving.logs import log
from sagedock_serving.protocol import Derive, Import, Load, LoadFailed, Order, Started, ZygoteWanted
from sagedock_serving.settings import Settings

_numbers = itertools.count()


class DerivedZygotes:
    def __init__(self, root: Zygote, children: Children, scratch: Path, settings: Settings) -> None:
        self._root, self._children, self._scratch = root, children, scratch
        self._settings = settings
        self._by_key: dict[str, _Derived] = {}
        self._latest = ""

    async def fork(
        self, needs: ZygoteWanted, order: Load, original: WorkerHandle
    ) -> WorkerHandle | None:
        """A worker to replace `original`, or None if that one should load the model itself."""
        if not (needs.key or needs.key in self._by_key):
            return None
        derived = self._join(needs, order, original)
        if worker := await derived.fork(needs, order.name):
            derived.users.add(worker)
        return worker

    def import_in_background(
        self, needs: ZygoteWanted, order: Load, worker: WorkerHandle, modules: list[str]
    ) -> None:
        """Import the modules that a worker turned out to need, for the workers that follow."""
        self._join(needs, order, worker).import_in_background(needs, modules, order.name)

    async def release(self, worker: WorkerHandle) -> None:
        """Stop each zygote that has no worker left. A single-model endpoint keeps its latest."""
        kept = None if self._settings.multi_model else self._latest
        for derived in self._by_key.values():
            derived.users.discard(worker)
        idle = [key for key, each in self._by_key.items() if not each.users and key != kept]
        await self._close(idle)

    async def stop(self) -> None:
        await self._close(list(self._by_key))

    def _join(self, needs: ZygoteWanted, order: Load, worker: WorkerHandle) -> "_Derived":
        if needs.key not in self._by_key:
            scratch = self._scratch / f"zygote-{next(_numbers)}"
            home = str(scratch / "home") if self._settings.multi_model else order.home
            self._by_key[needs.key] = _Derived(
                self._root, self._children, scratch, home, self._settings
            )
        self._latest, derived = needs.key, self._by_key[needs.key]
        derived.users.add(worker)
        return derived

    async def _close(self, keys: list[str]) -> None:
        if keys:
            await asyncio.shield(asyncio.gather(*(self._by_key.pop(key).close() for key in keys)))


class _Derived:
    """One derived zygote. Its process starts when it is first needed, and again if it has died."""

    def __init__(
        self, root: Zygote, children: Children, scratch: Path, home: str, settings: Settings
    ) -> None:
        self.users: set[WorkerHandle] = set()
        self._root, self._children, self._scratch, self._home = root, children, scratch, home
        self._settings = settings
        self._control: socket.socket | None = None
        self._process: tuple[int, Exit] | None = None
        self._has_refused = False
        self._turn = asyncio.Lock()
        self._background_imports: set[asyncio.Task[None]] = set()

    async def fork(self, needs: ZygoteWanted, model: str) -> WorkerHandle | None:
        async with self._turn:
            if self._has_refused:
                return None
            try:
                await self._ensure_started(needs)
                await self._ask(Import([], then_fork=True))
                assert self._control
                worker = WorkerHandle(request_fork(self._control), self._settings.request_timeout)
                await worker.connect(self._children)
                return worker
            except (HttpError, OSError) as error:
                await self._give_up(error, model)
                return None
            except BaseException:
                # It may be stuck in an import.
                await self._stop()
                raise

    def import_in_background(self, needs: ZygoteWanted, modules: list[str], model: str) -> None:
        async def run_import() -> None:
            async with self._turn:
                if self._has_refused:
                    return
                try:
                    async with timeout(self._settings.load_timeout):
                        await self._ensure_started(needs)
                        await self._ask(Import(modules, then_fork=False))
                except (HttpError, OSError) as error:
                    await self._give_up(error, model)

        task = asyncio.create_task(run_import())
        self._background_imports.add(task)
        task.add_done_callback(self._background_imports.discard)

    async def close(self) -> None:
        for task in self._background_imports:
            task.cancel()
        await asyncio.gather(*self._background_imports, return_exceptions=True)
        await self._stop()
        await asyncio.to_thread(shutil.rmtree, self._scratch, ignore_errors=True)

    async def _ensure_started(self, needs: ZygoteWanted) -> None:
        if self._control and self._process and not self._process[1].done():
            return
        await self._stop()
        self._control = await self._root.fork_socket()
        self._control.setblocking(False)
        started = await self._receive()
        assert isinstance(started, Started)
        self._process = started.pid, self._children.watch(started.pid)
        adopter = os.getpid() if adopt_orphans() else None
        await self._ask(Derive(needs.requirements_folder, str(self._scratch), self._home, adopter))

    async def _ask(self, order: Order) -> None:
        if not self._control:
            raise ConnectionError("it has ended")
        await asyncio.get_running_loop().sock_sendall(self._control, protocol.frame(order))
        await self._receive()

    async def _receive(self) -> protocol.Message:
        assert self._control
        reader = protocol.FrameReader()
        while data := await asyncio.get_running_loop().sock_recv(self._control, 4096):
            for message in reader.feed(data):
                if isinstance(message, LoadFailed):
                    raise HttpError(message.status, message.message)
                return message
        raise ConnectionError("it has ended")

    async def _give_up(self, error: HttpError | OSError, model: str) -> None:
        """Stop using a zygote: for good if it refused, and until the next load if it died."""
        if isinstance(error, HttpError):
            self._has_refused = True
            log.info("Model %r: each worker makes its own imports. %s", model, error.message)
        await self._stop()

    async def _stop(self) -> None:
        control, process, self._control, self._process = self._control, self._process, None, None
        if control:
            control.close()
        if process:
            await kill_group(process[0], alive=not process[1].done())
