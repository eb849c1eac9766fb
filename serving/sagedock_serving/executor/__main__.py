"""The executor. The front starts it when a worker connects, and it ends after the last has left.

Its arguments are the server's scratch folder and its own number. It listens on its standard input.
"""

import contextlib
import faulthandler
import gc
import math
import os
import select
import socket
import sys
import threading
import weakref
from pathlib import Path

import numpy as np

from sagedock_contract.runtime import limits
from sagedock_contract.runtime.children import die_with_parent
from sagedock_serving import linux, logs, weight_files
from sagedock_serving.errors import describe
from sagedock_serving.executor import engines, lanes
from sagedock_serving.executor.channel import Channel, Failed, Message, Open, Opened, Ran, Run
from sagedock_serving.executor.graph import Graph
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import Arrays
from sagedock_serving.settings import Settings

_IDLE_SECONDS = 1
_MOST_CHECKED = 65536


class Executor:
    def __init__(self, scratch: Path, number: int) -> None:
        self._scratch, self._number = scratch, number
        self._cores = limits.cpu_count()
        self._gpu = lanes.Lanes(1, lanes.GPU)
        # On a CPU each graph has its own, so that a slow model holds up no other.
        self._lanes: weakref.WeakKeyDictionary[Graph, lanes.Lanes] = weakref.WeakKeyDictionary()
        self._graphs: weakref.WeakValueDictionary[str, Graph] = weakref.WeakValueDictionary()
        self._opening = threading.Lock()
        self._has_garbage = False

    def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        workers: list[threading.Thread] = []
        while True:
            if select.select([listener], [], [], _IDLE_SECONDS)[0]:
                connection = listener.accept()[0]
                workers.append(threading.Thread(target=self._attend, args=[connection]))
                workers[-1].start()
            elif not (workers := [each for each in workers if each.is_alive()]):
                return
            elif self._has_garbage:
                self._has_garbage = False
                gc.collect()
                engines.return_free_memory()
                linux.return_free_memory()

    def _attend(self, connection: socket.socket) -> None:
        """Read one worker's calls, for as long as it lives."""
        with (
            contextlib.suppress(OSError),
            connection,
            contextlib.closing(Channel.accept(connection)) as channel,
        ):
            try:
                graph = self._open(*channel.receive())
            except Exception as error:
                channel.send(Failed(describe(error)))
                return
            finally:
                self._has_garbage = True
            channel.send(Opened(graph.engine.is_on_gpu, graph.engine.rounding))
            self._relay(channel, graph)

    def _relay(self, channel: Channel, graph: Graph) -> None:
        answered = threading.Lock()

        def answer(message: Ran | Failed, outputs: Arrays) -> None:
            try:
                channel.send(message, outputs)
            except Exception:
                # A worker that is still there must not wait for it.
                with contextlib.suppress(OSError):
                    channel.connection.shutdown(socket.SHUT_RDWR)
            answered.release()

        try:
            while True:
                message, inputs = channel.receive()
                assert isinstance(message, Run)
                if len(graph.checked) > _MOST_CHECKED:
                    graph.checked.clear()
                graph.checked.update(message.checked)
                part = Part(inputs, graph.plan.joining)
                answered.acquire()
                self._lanes[graph].submit(lanes.Call(graph, part, answer, channel.keep_alive))
        finally:
            # Once closed, the channel's descriptors may become another worker's.
            answered.acquire()
            self._has_garbage = True

    def _open(self, order: Message, arrays: Arrays) -> Graph:
        assert isinstance(order, Open)
        with self._opening:
            if graph := self._graphs.get(order.key):
                return graph
            weights = {
                name: each.copy() for name, each in zip(order.small, arrays[1:], strict=True)
            }
            for name, (path, (kind, shape)) in order.large.items():
                size = math.prod(shape) * np.dtype(kind).itemsize
                weights[name] = np.ndarray(shape, kind, weight_files.mapped(Path(path), size))
            options = engines.Options(
                order.plan.precision,
                order.threads,
                lanes=max(1, self._cores // order.threads),
                gpu=self._number,
                tf32=order.tf32,
                note=self._scratch / f"uncapturable-{order.key}",
            )
            engine = engines.ENGINES[order.plan.engine](arrays[0].tobytes(), weights, options)
            graph = self._graphs[order.key] = Graph(order.plan, engine)
            on_cpu = lanes.Lanes(options.lanes, lanes.CPU)
            self._lanes[graph] = self._gpu if engine.is_on_gpu else on_cpu
            return graph


def main() -> None:
    die_with_parent()
    faulthandler.enable()
    settings = Settings.from_environment()
    logs.configure(settings.log_level, settings.json_logs)
    Executor(Path(sys.argv[1]), int(sys.argv[2])).serve(socket.socket(fileno=0))


if __name__ == "__main__":
    main()
    os._exit(0)
