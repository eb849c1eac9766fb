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

from sagedock_contract.runtime import requirements
from sagedock_serving import adapters, linux, logs, threadpool
from sagedock_serving.adapters import Adapter
from sagedock_serving.protocol import Batch, Load, Loaded, Series, SetThreads
from sagedock_serving.settings import Settings
from sagedock_serving.worker import environment, failures, model_config, preload, resolution
from sagedock_serving.worker.artifact import Artifact, open_artifact
from sagedock_serving.worker.context import Context
from sagedock_serving.worker.link import Link
from sagedock_serving.worker.service import Service


def prepare(settings: Settings) -> "Process":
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
    return Process(settings, adapter)


@dataclass
class Process:
    settings: Settings
    adapter: Adapter
    preloaded: frozenset[str] = frozenset()

    def run(self, link: Link, order: Load, oom_score: int, *, fresh: bool) -> None:
        """Return when the model cannot load, or when the front has closed the link."""
        try:
            with contextlib.suppress(ConnectionError):
                self._serve(link, order, oom_score, fresh)
        finally:
            # As much of an interpreter's exit as handlers rely on. The rest takes torch a second.
            atexit._run_exitfuncs()
            gc.collect()
            sys.stdout.flush()

    def _serve(self, link: Link, order: Load, oom_score: int, fresh: bool) -> None:
        link.connection.set_inheritable(False)
        linux.tag_self(order.tag)
        logs.subject["model"] = order.name
        memory_before = _peak_memory()
        try:
            with linux.first_to_be_killed(oom_score):
                artifact = open_artifact(Path(order.path), Path(order.scratch), self.settings)
                environment.ensure_home(Path(order.scratch))
                if overlay := requirements.install(artifact.requirements_folder):
                    if not fresh and overlay.replaced_modules & sys.modules.keys():
                        self._start_over(overlay.python, link, order, oom_score)
                    environment.activate(overlay)
                if preload.hides_any(self.preloaded, artifact.import_path):
                    self._start_over(Path(sys.executable), link, order, oom_score)
                gpus = self.adapter.gpu_count()
                service = self._load(artifact, order, order.serial % gpus if gpus else None)
        except (Exception, SystemExit) as error:
            link.send(failures.of_load(error, order.name, self.adapter))
            return
        # OpenMP may have started only now.
        threadpool.drop_registration()
        memory = _peak_memory() - (0 if fresh else memory_before)
        settings = self.settings
        link.send(
            Loaded(memory, gpus, service.batch_size, settings.workers, settings.request_timeout)
        )
        while True:
            message = link.receive()
            if isinstance(message, Batch):
                service.answer(message.requests, link)
            elif isinstance(message, Series):
                service.answer_series(message, link)
            elif isinstance(message, SetThreads):
                self._use_threads(message.threads)

    def _load(self, artifact: Artifact, order: Load, gpu: int | None) -> Service:
        self.adapter.start_worker(gpu)
        self._use_threads(order.threads)
        # Forked workers would otherwise all draw the same numbers.
        numpy.random.seed()
        environment.enter(artifact)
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

    def _start_over(self, python: Path, link: Link, order: Load, oom_score: int) -> None:
        logs.log.info(
            "Model %r replaces a loaded module, so it gets a new interpreter",
            order.name,
        )
        connection = link.connection
        connection.set_inheritable(True)
        arguments = [str(connection.fileno()), str(oom_score), msgspec.json.encode(order).decode()]
        os.execv(python, [str(python), "-P", "-m", "sagedock_serving.worker.fresh", *arguments])


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
