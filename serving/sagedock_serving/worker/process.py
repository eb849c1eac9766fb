"""A worker's life: load one model, then answer what the front sends."""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import numpy.random

from sagedock_contract.runtime import sklearn_versions
from sagedock_serving import adapters, linux, logs, threadpool
from sagedock_serving.adapters import Adapter
from sagedock_serving.handling import stacking
from sagedock_serving.handling.artifact import OpenedArtifact, open_artifact
from sagedock_serving.handling.context import Context
from sagedock_serving.protocol import (
    STARTING_OVER,
    JointBatch,
    LendCores,
    Load,
    Loaded,
    SerialBatch,
    SetThreads,
    ZygoteWanted,
)
from sagedock_serving.settings import Settings
from sagedock_serving.worker import (
    environment,
    failures,
    model_config,
    own_interpreter,
    preload,
    resolution,
    vetted,
    weights,
)
from sagedock_serving.worker.environment import Variables
from sagedock_serving.worker.front_socket import FrontSocket
from sagedock_serving.worker.import_record import ImportRecord, file_of
from sagedock_serving.worker.import_watch import ImportWatch
from sagedock_serving.worker.optimized import Optimized
from sagedock_serving.worker.service import ModelService

_IDLE_SECONDS = 1


def prepare(settings: Settings) -> "WorkerProcess":
    """Do what every model needs, and start no thread."""
    logs.configure(settings.log_level, settings.json_logs)
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # Model folders are read-only on SageMaker, and the user's own everywhere else.
    sys.dont_write_bytecode = True
    framework = ImportRecord()
    with framework.recording(vetted.PREFIXES):
        adapter = adapters.load(settings.framework)
    threadpool.drop_registration()
    os.register_at_fork(after_in_child=threadpool.drop_registration)
    return WorkerProcess(
        settings, adapter, framework, {*vetted.PREFIXES, *vetted.shareable(settings)}
    )


@dataclass
class WorkerProcess:
    settings: Settings
    adapter: Adapter
    framework: ImportRecord
    known: set[str]
    """The packages that are vetted, or that the user has named."""
    preloaded: ImportRecord = field(default_factory=ImportRecord)
    """What its zygotes imported besides the framework."""
    framework_variables: Variables = field(default_factory=dict)
    """The handler's variables, if the framework was imported under them."""
    is_derived: bool = False
    """Whether its zygote has the model's requirements."""
    gpus: int = 0

    def run(self, front: FrontSocket, order: Load, oom_score: int, *, reexecuted: bool) -> None:
        """Load the model and serve it, until the load fails or the front closes its socket."""
        try:
            with contextlib.suppress(ConnectionError):
                self._serve(front, order, oom_score, reexecuted)
        finally:
            # As much of an interpreter's exit as handlers rely on. The rest takes torch a second.
            # The call is private, and stays until atexit has a public one.
            atexit._run_exitfuncs()
            # With transformers imported, a collection would take most of a reload's extra time.
            if not self.settings.reload:
                gc.collect()
            sys.stdout.flush()

    def _serve(self, front: FrontSocket, order: Load, oom_score: int, reexecuted: bool) -> None:
        front.connection.set_inheritable(False)
        linux.tag_self(order.tag)
        logs.subject["model"] = order.name
        peak_before, own_before = (
            (0, 0) if reexecuted else (_peak_memory(), linux.anonymous_memory())
        )
        try:
            with linux.first_to_be_killed(oom_score):
                artifact = self._provide(front, order, oom_score, reexecuted)
                load_again = _second_load(front, order, oom_score)
                optimized = Optimized(artifact, order, self.settings, load_again)
                with optimized.hiding_gpus():
                    watch = self._watch(order, reexecuted, load_again)
                    service, modules = self._load_and_record(artifact, order, watch)
                # Its other workers will not come from a derived zygote either.
                modules = [] if reexecuted else modules
                has_many = self.settings.has_many_workers or optimized.uses_executor
                shares = self.settings.share_weights and has_many
                shared = shares and weights.share(self.adapter, order, self.settings.multi_model)
                # Only now, since an engine holds the weights' addresses.
                store = weights.store_for(order)
                optimized.attach(service.handler, store, self.settings.request_timeout)
                peak = _peak_memory() - peak_before
                lasting = linux.anonymous_memory() - own_before if shared else peak
        except (Exception, SystemExit) as error:
            front.send(failures.of_load(error, order.name, self.adapter))
            return
        # OpenMP may have started only now.
        threadpool.drop_registration()
        workers, timeout = self.settings.workers, self.settings.request_timeout
        front.send(
            Loaded(
                peak,
                lasting,
                self.gpus,
                service.batch_size,
                workers,
                timeout,
                modules,
                optimized.joins,
                optimized.uses_executor,
                optimized.hides_gpus,
            )
        )
        linux.keep_free_memory()
        while True:
            # Otherwise each idle model would keep the memory that its largest request needed.
            if self.settings.multi_model and front.stays_silent(_IDLE_SECONDS):
                linux.return_free_memory()
            message = front.receive()
            if isinstance(message, JointBatch):
                service.answer(message.requests, front)
            elif isinstance(message, SerialBatch):
                service.answer_serially(message, front)
            elif isinstance(message, SetThreads):
                self._use_threads(message.threads)
                for engine in optimized.engines:
                    engine.open()
            elif isinstance(message, LendCores):
                self.adapter.borrow_cores(message.count)

    def _provide(
        self, front: FrontSocket, order: Load, oom_score: int, reexecuted: bool
    ) -> OpenedArtifact:
        """The first half of a load, which may pass the second to another process."""
        is_replaced = False
        has_own = not reexecuted and own_interpreter.required(order) is not None
        if self.is_derived:
            artifact = open_artifact(Path(order.path), Path(order.scratch), self.settings)
            environment.ensure_home(Path(order.home))
        else:
            artifact, overlay = environment.provide(order, self.settings)
            if overlay:
                is_replaced = not reexecuted and bool(overlay.replaced_modules & sys.modules.keys())
                environment.activate(overlay)
            if self._shares_imports and not (reexecuted or has_own):
                own = (overlay.site_packages, artifact.requirements_folder) if overlay else ()
                front.send(ZygoteWanted(*map(str, own)))
                front.receive()
        if is_replaced or preload.hides_any(self.preloaded.changed_at, artifact.import_path):
            _log_own_interpreter(order, "replaces a loaded module")
            has_own = True
        if has_own:
            own_interpreter.start(front, order, oom_score, dict(os.environ))
        return artifact

    @property
    def _shares_imports(self) -> bool:
        forks_again = self.settings.has_many_workers or self.settings.reload
        return forks_again and bool(vetted.shareable(self.settings))

    def _watch(
        self, order: Load, reexecuted: bool, load_again: Callable[[], NoReturn]
    ) -> ImportWatch:
        def start_over(reason: str, variables: Variables) -> NoReturn:
            _log_own_interpreter(order, reason)
            own_interpreter.require(order, variables)
            if not watch.is_loading:
                os._exit(STARTING_OVER)
            load_again()

        applied = self.framework_variables if reexecuted else None
        watch = ImportWatch(self.framework, self.preloaded, self.known, applied, start_over)
        return watch

    def _load_and_record(
        self, artifact: OpenedArtifact, order: Load, watch: ImportWatch
    ) -> tuple[ModelService, list[str]]:
        """Load the model, and list the modules that a zygote could import for the next worker."""
        installed, record = tuple(f"{folder}/" for folder in sys.path), ImportRecord()
        with record.recording(vetted.shareable(self.settings)):
            service = self.load(artifact, order, watch.loading())
        # More parts of the framework are not worth a zygote, whose forks take longer to get.
        is_worthwhile = self.is_derived or not record.changed_at.keys().isdisjoint(record.modules)
        if not is_worthwhile or any(map(record.readers, watch.changed)):
            return service, []
        return service, [name for name in record.modules if file_of(name).startswith(installed)]

    def load(
        self,
        artifact: OpenedArtifact,
        order: Load,
        around_handler: contextlib.AbstractContextManager[None] | None = None,
    ) -> ModelService:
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
        stacking.note_trials_in(Path(order.scratch, "trials"))
        try:
            with around_handler or contextlib.nullcontext():
                handler = resolution.load_handler(artifact, context, self.adapter, self.settings)
        except Exception:
            # An old pickle may fail on a changed class, with an error that names no version.
            sklearn_versions.require_loadable(artifact.folder)
            raise
        if order.first and self.settings.batch_size > 1 and not handler.batches:
            logs.log.warning(
                "Model %r is not batched: its own hooks take one request at a time. "
                "To change that, see predict_fn.batched in the documentation.",
                order.name,
            )
        return ModelService(handler, context, self.adapter, self.settings)

    def _use_threads(self, threads: int) -> None:
        threadpool.allow(threads)
        self.adapter.set_threads(threads)


def _second_load(front: FrontSocket, order: Load, oom_score: int) -> Callable[[], NoReturn]:
    """A way to load the model again, in a new interpreter with the surroundings of this moment."""
    pristine, folder = dict(os.environ), os.getcwd()

    def start() -> NoReturn:
        os.chdir(folder)
        own_interpreter.start(front, order, oom_score, pristine)

    return start


def _log_own_interpreter(order: Load, reason: str) -> None:
    logs.log.info("Model %r %s, so it gets a new interpreter", order.name, reason)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
