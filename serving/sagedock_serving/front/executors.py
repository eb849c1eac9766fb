"""Starts an executor when a worker connects to its socket, and so again whenever it has ended."""

import asyncio
import contextlib
import os
import socket
import sys
import time
from pathlib import Path

from sagedock_contract.programs import module_command
from sagedock_serving import threadpool
from sagedock_serving.executor import addresses
from sagedock_serving.front.children import Children, Exit, kill_group
from sagedock_serving.front.exits import ProcessExit
from sagedock_serving.front.factory import WorkerFactory
from sagedock_serving.logs import log

_PROGRAM = module_command("sagedock_serving.executor", sys.executable)


class ExecutorHandle:
    def __init__(
        self, children: Children, factory: WorkerFactory, scratch: Path, number: int
    ) -> None:
        self._factory = factory
        self._children, self._arguments = children, [str(scratch), str(number)]
        self._loop = asyncio.get_running_loop()
        self._pid = 0
        self._pid_file = addresses.pid_file(addresses.path_of(scratch, number))
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.setblocking(False)
        try:
            with addresses.shortened(addresses.path_of(scratch, number)) as address:
                self._listener.bind(address)
            self._listener.listen(socket.SOMAXCONN)
        except OSError as error:
            log.debug("There can be no executor: %s", error)
        else:
            self._loop.add_reader(self._listener.fileno(), self._start)

    async def stop(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        if self._pid:
            await kill_group(self._pid)

    def _start(self) -> None:
        try:
            # The listener becomes its standard input, as under inetd.
            self._pid = os.posix_spawn(
                sys.executable,
                [*_PROGRAM, *self._arguments],
                threadpool.DEFAULTS | os.environ | threadpool.variables(1),
                file_actions=[(os.POSIX_SPAWN_DUP2, self._listener.fileno(), 0)],
                setpgroup=0,
            )
        except OSError as error:
            log.error("The executor cannot start: %s", error)
            self._refuse_waiting()
            return
        with contextlib.suppress(OSError):
            self._pid_file.write_text(str(self._pid))
        log.info("Started the executor (process %d)", self._pid)
        self._loop.remove_reader(self._listener.fileno())
        self._children.watch(self._pid).add_done_callback(self._ended)

    def _ended(self, ending: Exit) -> None:
        self._pid = 0
        self._pid_file.unlink(missing_ok=True)
        if self._listener.fileno() < 0:
            return
        if ending.result():
            outcome = ProcessExit.of_exit(ending.result())
            if ran_out := self._factory.oom_kills.explain(outcome):
                self._factory.shortages.relieve(time.monotonic())
            cause = "ran out of memory" if ran_out else outcome.description
            log.error("The executor %s. Workers answer until it is back.", cause)
            self._refuse_waiting()
        self._loop.add_reader(self._listener.fileno(), self._start)

    def _refuse_waiting(self) -> None:
        """Otherwise they would wait for ever on an executor that cannot start."""
        with contextlib.suppress(OSError):
            while True:
                self._listener.accept()[0].close()
