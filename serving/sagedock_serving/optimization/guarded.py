"""A module's call, answered by an engine only while everything that was proven still holds."""

import math
import operator
import os
import threading
import time
from pathlib import Path
from typing import Any

import torch

from sagedock_serving.errors import describe
from sagedock_serving.executor.channel import Ran
from sagedock_serving.executor.engines import PYTORCH
from sagedock_serving.executor.graph import Sizes, admission, require_ordinary
from sagedock_serving.executor.plan import Arrays, Declined
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.logs import log
from sagedock_serving.optimization import calls, modules, runners, stored
from sagedock_serving.optimization.calls import ForwardCall, Result
from sagedock_serving.optimization.modules import Forward, Interceptor
from sagedock_serving.optimization.state import Snapshot
from sagedock_serving.optimization.stored import CannotOptimize, ExecutorAccess, Proof
from sagedock_serving.optimization.weights import Weights

FIRST_CHECKS = 3
_CHECK_EVERY = 1000
_RACES = 3
_MAX_SHAPES = 4096
_MAX_REASONS = 10
_TURNED_OFF = "its engine has been turned off"


def find(handler: object, artifact: OpenedArtifact, proof: Proof) -> tuple[Any, Weights]:
    """The module that a proof is about, and its weights, as they are just after a load."""
    module = modules.find_all(handler).get(proof.path)
    if module is None:
        raise CannotOptimize("the handler did not load it")
    weights = Weights(Snapshot(module, artifact.folder, proof.trace).tensors)
    if weights.digest != proof.weights:
        raise CannotOptimize("its weights are not those that were optimized")
    return module, weights


def install(
    module: Any,
    weights: Weights,
    artifact: OpenedArtifact,
    proof: Proof,
    executor: ExecutorAccess | None = None,
) -> "tuple[GuardedEngine, Interceptor]":
    graph = (artifact.folder / stored.FOLDER / proof.graph).read_bytes()
    if proof.trace is None and proof.engine != PYTORCH:
        # Only here, since ONNX's own library would cost each worker memory.
        from sagedock_serving.optimization.exactness import require_exact

        require_exact(graph, proof.engine)
    engine = GuardedEngine(module, artifact.folder, proof, graph, weights, executor)
    return engine, Interceptor(module, engine)


class GuardedEngine:
    def __init__(
        self,
        module: Any,
        folder: Path,
        proof: Proof,
        graph: bytes,
        weights: Weights,
        executor: ExecutorAccess | None = None,
    ) -> None:
        self._module, self._folder, self._proof, self._weights = module, folder, proof, weights
        self._graph, self._executor = graph, executor
        self.runner: runners.Runner | None = None
        self.open()
        self._admits = admission(proof)
        self._snapshot: Snapshot | None = None
        self._is_as_proven = False
        self._checked: set[Sizes] = set()
        self._result: Result | None = None
        self._count = 0
        self._races: list[bool] = []
        """For each timed comparison with PyTorch, whether the engine was faster."""
        self._process = os.getpid()
        self._busy = threading.Lock()
        self._reasons: set[str] = set()

    def open(self) -> None:
        """Start the engine, with as many threads as PyTorch now has."""
        self._close()  # first, so that two are never in memory
        self._threads = torch.get_num_threads()
        self.runner = runners.start(self._proof, self._graph, self._weights, self._executor)
        self._is_on_gpu = self.runner.opened.is_on_gpu
        self._tolerance = self._proof.tolerance + self.runner.opened.rounding
        self.description = f"{self._proof.engine}, {self._proof.precision}"
        self.gains_from_callers = False
        if not isinstance(self.runner, runners.InWorker):
            self.description += f", in the executor{' on a GPU' * self._is_on_gpu}"
            self.gains_from_callers = bool(self._proof.joining) or self._is_on_gpu

    def __call__(self, eager: Forward, arguments: Any, keywords: Any) -> Any:
        # An engine's threads are fixed, so PyTorch may overtake it with borrowed cores.
        is_racing = torch.get_num_threads() > self._threads and not self._is_on_gpu
        started = time.perf_counter()
        try:
            if is_racing and self._races.count(False) >= _RACES:
                raise CannotOptimize("PyTorch is quicker while it has idle cores to use")
            call = ForwardCall(arguments, keywords)
            ran, outputs = self.run(call)
        except Exception as error:
            is_plain = isinstance(error, CannotOptimize | Declined)
            self._log_once(str(error) if is_plain else describe(error))
            stored.calls["eager"] += 1
            return eager(*arguments, **keywords)
        self._count += 1
        is_racing = is_racing and self._races.count(True) < _RACES
        is_due = is_racing or self._count <= FIRST_CHECKS or not self._count % _CHECK_EVERY
        if not is_due and self._result and (ran.is_checked or call.sizes in self._checked):
            stored.calls[self._proof.engine] += 1
            if ran.calls:
                stored.batches.append((ran.calls, ran.was_captured))
            return self._result.rebuild(outputs)
        stored.calls["eager"] += 1
        between = time.perf_counter()
        returned = eager(*arguments, **keywords)
        if is_racing:
            self._races.append(between - started < time.perf_counter() - between)
        self._check(call.sizes, returned, outputs)
        return returned

    def run(self, call: ForwardCall) -> tuple[Ran, Arrays]:
        """The engine's outputs, which are not yet to be trusted for a new shape."""
        # A fork has none of the engine's threads, and would take its parent's answers.
        if os.getpid() != self._process or not self._busy.acquire(blocking=False):
            raise CannotOptimize(
                "it is called from a forked process, or from several threads at once"
            )
        try:
            if not (runner := self.runner):
                raise CannotOptimize(_TURNED_OFF)
            self._require_proven(call)
            inputs = list(map(calls.as_array, call.tensors))
            require_ordinary(inputs, self._proof.engine)
            return runner.run(inputs)
        finally:
            self._busy.release()

    def _require_proven(self, call: ForwardCall) -> None:
        calls.require_inference(call, self._weights.tensors)
        if call.signature != self._proof.arguments:
            raise CannotOptimize("its arguments are not like those of the samples")
        sizes = call.sizes
        if sizes not in self._checked and not (
            len(self._checked) < _MAX_SHAPES and self._admits(sizes)
        ):
            raise CannotOptimize("its inputs' shapes are outside what was proven")
        if not self._weights.is_current():
            raise self._turn_off("its weights have changed")
        if not (self._snapshot and self._snapshot.is_current()):
            self._snapshot = None
            self._snapshot = now = Snapshot(self._module, self._folder, self._proof.trace)
            self._is_as_proven = (
                now.digest == self._proof.attributes
                and len(now.tensors) == len(self._weights.sources)
                and all(map(operator.is_, now.tensors, self._weights.sources))
            )
        if not self._is_as_proven:
            cause = "its attributes, mode, globals or libraries are not as they were"
            # They are proven as they are in a call, so a load cannot yet tell.
            if not self._count:
                self._report(cause)
            raise CannotOptimize(cause)

    def _check(self, sizes: Sizes, returned: Any, outputs: Arrays) -> None:
        try:
            result = Result(returned)
            error = calls.error_between(result.release(), outputs, self._proof.scales)
            self._result = self._result or result
            error = error if result.is_like(self._result) else math.inf
        except Exception:
            error = math.inf
        with self._busy:
            if error > self._tolerance:
                cause = f"{self._proof.engine} differed from PyTorch by {error:.1e}"
                self._report(cause)
                self._turn_off(cause)
            elif self.runner:
                self._checked.add(sizes)
                self.runner.vouch(sizes)

    def _report(self, cause: str) -> None:
        if self._executor:
            self._executor.on_failure(f"in {self._proof.path}, {cause}")

    def _turn_off(self, cause: str) -> CannotOptimize:
        log.warning("%s runs eager from now on: %s", self._proof.path, cause)
        self._close()
        self._reasons |= {cause, _TURNED_OFF}
        return CannotOptimize(cause)

    def _close(self) -> None:
        if self.runner:
            self.runner.close()
        self.runner = None

    def _log_once(self, reason: str) -> None:
        if reason not in self._reasons and len(self._reasons) < _MAX_REASONS:
            self._reasons.add(reason)
            log.info("A call of %s ran eager, as will others like it: %s", self._proof.path, reason)
