"""A module's call, answered by an engine only while everything that was proven still holds."""

import functools
import math
import operator
import os
import re
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sagedock_serving.errors import describe
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.logs import log
from sagedock_serving.optimization import calls, engines, modules, stored
from sagedock_serving.optimization.calls import Arrays, ForwardCall, Result
from sagedock_serving.optimization.modules import Forward, Interceptor
from sagedock_serving.optimization.state import Snapshot
from sagedock_serving.optimization.stored import CannotOptimize, Proof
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
    module: Any, weights: Weights, artifact: OpenedArtifact, proof: Proof
) -> "tuple[GuardedEngine, Interceptor]":
    graph = (artifact.folder / stored.FOLDER / proof.graph).read_bytes()
    if proof.trace is None:
        # Only here, since ONNX's own library would cost each worker memory.
        from sagedock_serving.optimization.exactness import require_exact

        require_exact(graph, proof.engine)
    engine = GuardedEngine(module, artifact.folder, proof, graph, weights)
    return engine, Interceptor(module, engine)


class GuardedEngine:
    def __init__(
        self, module: Any, folder: Path, proof: Proof, graph: bytes, weights: Weights
    ) -> None:
        self._module, self._folder, self._proof, self._weights = module, folder, proof, weights
        positions = set(re.findall(rb"%b(\d+)_" % engines.WEIGHT.encode(), graph))
        named = {
            f"{engines.WEIGHT}{int(each)}_": _as_array(weights.tensors[int(each)])
            for each in positions
        }
        self._open = functools.partial(engines.ENGINES[proof.engine], graph, named)
        self._engine: engines.Engine | None = None
        self.open()
        self._shapes = compile(proof.shapes, "<proven shapes>", "eval")
        self._snapshot: Snapshot | None = None
        self._is_as_proven = False
        self._checked: dict[tuple[int, ...], Result] = {}
        self._count = 0
        self._races: list[bool] = []
        """For each timed comparison with PyTorch, whether the engine was faster."""
        self._process = os.getpid()
        self._busy = threading.Lock()
        self._reasons: set[str] = set()

    def open(self) -> None:
        """Start the engine, with as many threads as PyTorch now has."""
        self._engine = None  # first, so that two are never in memory
        self._threads = torch.get_num_threads()
        self._engine = self._open(self._threads)

    def __call__(self, eager: Forward, arguments: Any, keywords: Any) -> Any:
        # An engine's threads are fixed, so PyTorch may overtake it with borrowed cores.
        is_racing = torch.get_num_threads() > self._threads
        started = time.perf_counter()
        try:
            if is_racing and self._races.count(False) >= _RACES:
                raise CannotOptimize("PyTorch is quicker while it has idle cores to use")
            call = ForwardCall(arguments, keywords)
            outputs = self.run(call)
        except Exception as error:
            self._log_once(str(error) if isinstance(error, CannotOptimize) else describe(error))
            stored.calls["eager"] += 1
            return eager(*arguments, **keywords)
        self._count += 1
        is_racing = is_racing and self._races.count(True) < _RACES
        is_due = is_racing or self._count <= FIRST_CHECKS or not self._count % _CHECK_EVERY
        if not is_due and (known := self._checked.get(call.sizes)):
            stored.calls[self._proof.engine] += 1
            return known.rebuild(outputs)
        stored.calls["eager"] += 1
        between = time.perf_counter()
        returned = eager(*arguments, **keywords)
        if is_racing:
            self._races.append(between - started < time.perf_counter() - between)
        self._check(call.sizes, returned, outputs)
        return returned

    def run(self, call: ForwardCall) -> Arrays:
        """The engine's outputs, which are not yet to be trusted for a new shape."""
        # A fork has none of the engine's threads.
        if os.getpid() != self._process or not self._busy.acquire(blocking=False):
            raise CannotOptimize(
                "it is called from a forked process, or from several threads at once"
            )
        try:
            if not (engine := self._engine):
                raise CannotOptimize(_TURNED_OFF)
            self._require_proven(call)
            inputs = list(map(_as_array, call.tensors))
            _require_ordinary(inputs, self._proof.engine)
            outputs = engine({engines.input_name(n): each for n, each in enumerate(inputs)})
        finally:
            self._busy.release()
        # Where PyTorch raises an error, an engine wraps around or reads zeros.
        for size in reversed(self._proof.table_sizes):
            indexes = outputs.pop()
            if indexes.size and not 0 <= indexes.min() <= indexes.max() < size:
                raise CannotOptimize("an index is outside its table")
        _require_ordinary(outputs, self._proof.engine)
        return outputs

    def _require_proven(self, call: ForwardCall) -> None:
        calls.require_inference(call, self._weights.tensors)
        if call.signature != self._proof.arguments:
            raise CannotOptimize("its arguments are not like those of the samples")
        if call.sizes not in self._checked and not self._admits(call.sizes):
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
            raise CannotOptimize("its attributes, mode, globals or libraries are not as they were")

    def _admits(self, sizes: tuple[int, ...]) -> bool:
        names = {"sizes": sizes, "math": math, "torch": torch}
        return len(self._checked) < _MAX_SHAPES and all(sizes) and bool(eval(self._shapes, names))

    def _check(self, sizes: tuple[int, ...], returned: Any, outputs: Arrays) -> None:
        try:
            result = Result(returned)
            error = calls.error_between(result.release(), outputs, self._proof.scales)
        except Exception:
            error = math.inf
        if error <= self._proof.tolerance:
            self._checked[sizes] = result
        else:
            self._turn_off(f"{self._proof.engine} differed from PyTorch by {error:.1e}")

    def _turn_off(self, cause: str) -> CannotOptimize:
        log.warning("%s runs eager from now on: %s", self._proof.path, cause)
        self._engine = None
        self._reasons |= {cause, _TURNED_OFF}
        return CannotOptimize(cause)

    def _log_once(self, reason: str) -> None:
        if reason not in self._reasons and len(self._reasons) < _MAX_REASONS:
            self._reasons.add(reason)
            log.info("A call of %s ran eager, as will others like it: %s", self._proof.path, reason)


def _as_array(tensor: Any) -> Any:
    return np.asarray(tensor.detach().numpy(), order="C")


def _require_ordinary(arrays: Arrays, engine: str) -> None:
    limit = engines.LARGEST_INTEGER[engine]
    for array in arrays:
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise CannotOptimize(
                "a value is infinite or not a number, which engines treat differently"
            )
        if array.dtype.kind == "i" and array.size and max(-int(array.min()), array.max()) > limit:
            raise CannotOptimize(f"an integer is beyond {limit:,}")
