"""Imports the framework once, then forks a worker for each socket that the front sends.

One of its forks may become a derived zygote, which does the same for further packages. Neither
may run a framework operation: a thread pool that starts here hangs every child.
"""

import contextlib
import gc
import itertools
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from sagedock_contract.errors import UserError
from sagedock_contract.runtime import requirements
from sagedock_contract.runtime.children import die_with_parent
from sagedock_serving import linux, protocol, threadpool
from sagedock_serving.protocol import Derive, Import, Load, LoadFailed, Ready, Started
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, own_interpreter, preload, process
from sagedock_serving.worker.front_socket import FrontSocket
from sagedock_serving.worker.process import WorkerProcess


def main() -> None:
    # Where the front cannot adopt them, workers stay our children, and the kernel reaps them.
    adopter = os.getppid() if int(sys.argv[2]) else None
    die_with_parent()
    control = socket.socket(fileno=int(sys.argv[1]))
    settings = Settings.from_environment()
    # Collecting during the import only costs time.
    gc.disable()
    worker = process.prepare(settings)
    try:
        with worker.preloaded.recording(worker.known):
            preload.import_at_start(worker.adapter, settings)
    except UserError as error:
        control.sendall(str(error).encode(errors="backslashreplace"))
        os._exit(1)
    _prepare_to_fork(adopter)
    with contextlib.suppress(ConnectionError):
        control.sendall(protocol.ZYGOTE_READY)
        while True:
            _fork_worker(worker, control, adopter)


def run_first_order(
    worker: WorkerProcess,
    front: FrontSocket,
    order: Load | Derive,
    oom_score: int,
    *,
    reexecuted: bool,
) -> None:
    """Become a worker or a derived zygote, as the order says."""
    if isinstance(order, Load):
        worker.run(front, order, oom_score, reexecuted=reexecuted)
        return
    with contextlib.suppress(ConnectionError):
        try:
            _derive(worker, front, order, oom_score, reexecuted)
        except UserError as error:
            front.send(LoadFailed(500, str(error)))


def _derive(
    worker: WorkerProcess, front: FrontSocket, order: Derive, oom_score: int, reexecuted: bool
) -> NoReturn:
    front.connection.set_inheritable(False)
    if order.requirements_folder:
        with environment.with_folders(Path(order.home), None):
            overlay = requirements.install(Path(order.requirements_folder))
        if overlay:
            environment.activate(overlay)
            if not reexecuted and overlay.replaced_modules & sys.modules.keys():
                own_interpreter.start(front, order, oom_score, dict(os.environ))
    scratch = Path(order.scratch) if worker.settings.multi_model else None
    worker.is_derived = True
    front.send(Ready())
    while True:
        wanted = front.receive()
        assert isinstance(wanted, Import)
        gc.disable()
        with (
            linux.first_to_be_killed(oom_score),
            environment.with_folders(Path(order.home), scratch),
            worker.preloaded.recording(worker.known),
        ):
            preload.import_for_models(worker.adapter, wanted.modules)
        threadpool.drop_registration()
        _prepare_to_fork(order.adopter)
        front.send(Ready())
        if wanted.then_fork:
            _fork_worker(worker, front.connection, order.adopter)


def _prepare_to_fork(adopter: int | None) -> None:
    # A type's first check against an ABC walks every subclass, which would copy 1 MB per worker.
    for sample, kind in itertools.product((0, (), b"", ""), (Iterable, Iterator)):
        isinstance(sample, kind)
    # A worker's collector would otherwise write to, and so copy, every page that holds an object.
    gc.freeze()
    gc.enable()
    if not adopter:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def _fork_worker(worker: WorkerProcess, control: socket.socket, adopter: int | None) -> None:
    if not (descriptors := socket.recv_fds(control, 1, 1)[1]):
        raise ConnectionError("The front closed the connection.")
    with socket.socket(fileno=descriptors[0]) as connection:
        if _fork(connection, twice=bool(adopter)):
            control.close()
            _become_worker(worker, connection, adopter)


def _fork(connection: socket.socket, twice: bool) -> bool:
    """Fork twice, so that the front adopts the worker and sees it end. True in the worker."""
    zygote = os.getpid()
    try:
        if child := os.fork():
            if twice:
                os.waitpid(child, 0)
            return False
        if not twice or os.fork() == 0:
            return True
    except OSError as error:
        with contextlib.suppress(OSError):
            connection.sendall(protocol.frame(LoadFailed(507, f"Cannot start a process: {error}.")))
        if os.getpid() == zygote:
            return False
    os._exit(0)


def _become_worker(
    worker: WorkerProcess, connection: socket.socket, adopter: int | None
) -> NoReturn:
    code = 0
    try:
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if adopter:
            while os.getppid() != adopter:
                os.kill(adopter, 0)
                time.sleep(0.0002)
            die_with_parent()
        front = FrontSocket(connection)
        front.send(Started(os.getpid()))
        if isinstance(order := front.receive(), Load | Derive):
            run_first_order(worker, front, order, linux.oom_score(), reexecuted=False)
    except (ConnectionError, ProcessLookupError):
        pass
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        os._exit(code)


if __name__ == "__main__":
    main()
