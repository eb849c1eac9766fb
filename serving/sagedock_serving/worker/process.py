"""A worker's life: load one model, then answer what the front sends."""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import resource
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy.random

from sagedock_serving import adapters, linux, logs, threadpool
from sagedock_serving.adapters import Adapter
from sagedock_serving.handling.artifact import Artifact
from sagedock_serving.handling.context import Context
from sagedock_serving.protocol import Batch, Load, Loaded, SerialBatch, SetThreads
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, failures, model_config, preload, resolution
from sagedock_serving.worker.front_socket import FrontSocket
from sagedock_serving.worker.service import Service


def prepare(settings: Settings) -> "WorkerProcess":
    """Do what every model needs, and start no thread."""
    logs.configure(settings.log_level, settings.json_logs)
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # Model folders are read-only on SageMaker, and the user's own everywhere else.
    sys.dont_write_bytecode = True
    adapter = adapters.load(settings.framework)
    threadpool.drop_registration()
    os.register_at_fork(after_in_child=threadpool.drop_registration)
    return WorkerProcess(settings, adapter)


@dataclass
class WorkerProcess:
    settings: Settings
    adapter: Adapter
    preloaded: frozenset[str] = frozenset()
    gpus: int = 0

    def run(self, front: FrontSocket, order: Load, oom_score: int, *, reexecuted: bool) -> None:
        """Return when the model cannot load, or when the front has closed its socket."""
        try:
            with contextlib.suppress(ConnectionError):
                self._serve(front, order, oom_score, reexecuted)
        finally:
            # As much of an interpreter's exit as handlers rely on. The rest takes torch a second.
            atexit._run_exitfuncs()
            # With transformers imported, this would be most of what a reload adds to a load.
            if not self.settings.reload:
                gc.collect()
            sys.stdout.flush()

    def _serve(self, front: FrontSocket, order: Load, oom_score: int, reexecuted: bool) -> None:
        front.connection.set_inheritable(False)
        linux.tag_self(order.tag)
        logs.subject["model"] = order.name
        memory_before = _peak_memory()
        try:
            with linux.first_to_be_killed(oom_score):
                artifact, overlay = environment.provide(order, self.settings)
                if overlay:
                    if not reexecuted and overlay.replaced_modules & sys.modules.keys():
                        self._start_over(overlay.python, front, order, oom_score)
                    environment.activate(overlay)
                if preload.hides_any(self.preloaded, artifact.import_path):
                    self._start_over(Path(sys.executable), front, order, oom_score)
                service = self.load(artifact, order)
        except (Exception, SystemExit) as error:
            front.send(failures.of_load(error, order.name, self.adapter))
            return
        # OpenMP may have started only now.
        threadpool.drop_registration()
        memory = _peak_memory() - (0 if reexecuted else memory_before)
        workers, timeout = self.settings.workers, self.settings.request_timeout
        front.send(Loaded(memory, self.gpus, service.batch_size, workers, timeout))
        while True:
            message = front.receive()
            if isinstance(message, Batch):
                service.answer(message.requests, front)
            elif isinstance(message, SerialBatch):
                service.answer_serially(message, front)
            elif isinstance(message, SetThreads):
                self._use_threads(message.threads)

    def load(self, artifact: Artifact, order: Load) -> Service:
        """The second half of a load, after `environment.provide`: run the user's code."""
        self.gpus = self.adapter.gpu_count()
        gpu = order.serial % self.gpus if self.gpus else None
        self.adapter.start_worker(gpu)
        self._use_threads(order.threads)
        # Forked workers would otherwise all draw the same numbers.
        numpy.random.seed()
        environment.enter(artifact)
        if self.settings.reload:
            environment.ignore_bytecode(artifact)
        if self.settings.multi_model:
            environment.use_own_temporary_folder(Path(order.scratch))
        config = model_config.read(artifact)
        self.settings = model_config.apply(config, self.settings)
        if order.first:
            model_config.warn_of_ignored(config, order.name)
        context = Context(order.name, artifact, gpu, self.settings.batch_size, config)
        handler = resolution.load_handler(artifact, context, self.adapter, self.settings)
        if order.first and self.settings.batch_size > 1 and not handler.batches:
            logs.log.warning(
                "Model %r is not batched: its own hooks take one request at a time. "
                "To change that, see predict_fn.batched in the documentation.",
                order.name,
            )
        return Service(handler, context, self.adapter, self.settings)

    def _use_threads(self, threads: int) -> None:
        threadpool.allow(threads)
        self.adapter.set_threads(threads)

    def _start_over(self, python: Path, front: FrontSocket, order: Load, oom_score: int) -> None:
        logs.log.info(
            "Model %r replaces a loaded module, so it gets a new interpreter",
            order.name,
        )
        connection = front.connection
        connection.set_inheritable(True)
        arguments = [str(connection.fileno()), str(oom_score), msgspec.json.encode(order).decode()]
        os.execv(python, [str(python), "-P", "-m", "sagedock_serving.worker.reexec", *arguments])


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
