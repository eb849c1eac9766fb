"""Exports one module, and finds the fastest engine that agrees with it."""

import functools
import math
import pickle
import random
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from sagedock_serving.errors import describe
from sagedock_serving.optimization import calls, engines, graphs, purity, variants
from sagedock_serving.optimization.calls import Arrays, ForwardCall, Result
from sagedock_serving.optimization.exactness import require_exact
from sagedock_serving.optimization.graphs import Dimension
from sagedock_serving.optimization.guarded import FIRST_CHECKS, GuardedEngine
from sagedock_serving.optimization.modules import Forward
from sagedock_serving.optimization.state import Snapshot
from sagedock_serving.optimization.stored import CannotOptimize, Proof, Trace
from sagedock_serving.optimization.timing import race
from sagedock_serving.optimization.weights import Weights, digest_of

KEEPS_STATE = "it keeps state from one call to the next"
_TIMED_CALLS = 3
_REASON_CHARACTERS = 160


class Goal(msgspec.Struct, frozen=True):
    engine: str | None
    """An engine to use even if it is not faster."""
    precision: str
    tolerance: float


class EngineMeasurement(msgspec.Struct):
    engine: str
    precision: str
    seconds: float | None = None
    error: float | None = None
    fault: str = ""


@dataclass
class TrialResult:
    eager_seconds: float | None = None
    measurements: list[EngineMeasurement] = field(default_factory=list)
    proof: Proof | None = None
    graph: bytes = b""
    reason: str = ""
    """Why there is no proof."""


@dataclass(frozen=True)
class _Case:
    call: ForwardCall
    expected: Arrays | None
    """None where PyTorch raises an error."""


class Trial:
    """The trial of one module. Run it within a call, when the module is as the handler has it."""

    def __init__(
        self, path: str, module: Any, folder: Path, samples: Sequence[ForwardCall], goal: Goal
    ) -> None:
        self._path, self._module, self._folder = path, module, folder
        self._samples, self._goal = samples, goal
        self._eager: Forward = module.forward
        self._follow(Trace())

    def _follow(self, trace: Trace) -> None:
        self._trace, self._snapshot = trace, Snapshot(self._module, self._folder, trace)
        self._weights = Weights(self._snapshot.tensors)

    def run(self) -> TrialResult:
        samples = [self._case(call) for call in self._samples]
        if not (samples[0].expected and samples[0].call.tensors):
            raise CannotOptimize("its call cannot be repeated, or takes no tensor")
        invalid = map(self._case, variants.out_of_range(self._samples[0]))
        refused = [case for case in invalid if case.expected is None]
        for free in variants.free_dimensions(self._samples):
            others = map(self._case, variants.of(self._samples[0], free))
            # `serve` compares each new shape, and so sees for itself when PyTorch refuses one.
            kept = [c for c in others if c.expected or c.call.sizes == samples[0].call.sizes]
            outcome = self._attempt(free, [*samples, *kept, *refused])
            if any(not measurement.fault for measurement in outcome.measurements):
                break
        return outcome

    def _case(self, call: ForwardCall) -> _Case:
        """Run one input, and refuse a module that does anything besides computing its result."""
        inputs = [tensor.clone() for tensor in call.tensors]
        arguments, keywords = call.with_tensors(inputs)
        random_state = _random_state()
        try:
            returned, trace = purity.observe(functools.partial(self._eager, *arguments, **keywords))
        except CannotOptimize:
            raise
        except Exception:
            return _Case(call, None)
        if not (self._snapshot.is_current() and self._weights.is_current()):
            raise CannotOptimize(KEEPS_STATE)
        if _random_state() != random_state:
            raise CannotOptimize("it draws random numbers")
        if self._trace | trace != self._trace:
            # Again, now that what this code can reach is watched too.
            self._follow(self._trace | trace)
            return self._case(call)
        after = ForwardCall(arguments, keywords)
        before, now = (list(map(digest_of, each.tensors)) for each in (call, after))
        if (after.signature, now) != (call.signature, before):
            raise CannotOptimize("it changes its arguments")
        result = Result(returned)
        lent = {t.untyped_storage().data_ptr() for t in (*inputs, *self._weights.tensors)}
        if any(t.numel() and t.untyped_storage().data_ptr() in lent for t in result.tensors):
            raise CannotOptimize("it returns a view of an argument or a weight")
        return _Case(call, [array.copy() for array in result.release()])

    def _attempt(self, free: Collection[Dimension], cases: list[_Case]) -> TrialResult:
        try:
            export = graphs.export(self._module, self._samples[0], free)
            candidates = list(self._candidates(export))
        except Exception as error:
            return TrialResult(reason=f"it cannot be exported ({_explain(error)})")
        finally:
            # An exporter puts stand-ins in the module, and then puts everything back.
            self._snapshot = Snapshot(self._module, self._folder, self._trace)
        outputs = zip(*(case.expected for case in cases if case.expected), strict=False)
        scales = [max(map(calls.largest, arrays)) for arrays in outputs]
        outcome, agreed = TrialResult(), []
        for engine, precision, graph in candidates:
            measurement = EngineMeasurement(engine, precision)
            outcome.measurements.append(measurement)
            proof = Proof(
                path=self._path,
                engine=engine,
                precision=precision,
                graph="",
                weights=self._weights.digest,
                attributes=self._snapshot.digest,
                arguments=self._samples[0].signature,
                shapes=export.shapes,
                table_sizes=export.table_sizes,
                scales=scales,
                tolerance=self._goal.tolerance,
                trace=self._trace,
            )
            try:
                require_exact(graph, engine)
                guarded = GuardedEngine(self._module, self._folder, proof, graph, self._weights)
                measurement.error = _largest_error(guarded, cases, scales)
            except Exception as error:
                measurement.fault = _explain(error)
                continue
            if measurement.error > proof.tolerance:
                measurement.fault = "its results differ"
            else:
                agreed.append((measurement, guarded, proof, graph))
        if not agreed:
            outcome.reason = "no engine agrees with it"
            return outcome
        eager, *others = self._time([guarded for _, guarded, _, _ in agreed])
        outcome.eager_seconds = eager
        for (measurement, *_), seconds in zip(agreed, others, strict=True):
            measurement.seconds = seconds
        # Whether it is worth keeping shows only in the time of a whole request.
        *_, outcome.proof, outcome.graph = agreed[others.index(min(others))]
        return outcome

    def _candidates(self, export: graphs.Export) -> Iterator[tuple[str, str, bytes]]:
        chosen, is_lower = self._goal.engine, self._goal.precision == "int8"
        if not (chosen and is_lower):
            model = graphs.without_weights(export.model, self._weights)
            for engine in [chosen] if chosen else engines.ENGINES:
                yield engine, "float32", graphs.serialized(model, engine)
        if is_lower:
            model = graphs.without_weights(graphs.quantized(export.model), self._weights)
            yield "onnxruntime", "int8", graphs.serialized(model, "onnxruntime")

    def _time(self, contenders: list[GuardedEngine]) -> list[float]:
        """CPU seconds for a call: PyTorch's, and then each engine's with its guards."""
        timed = self._samples[:_TIMED_CALLS]

        def runner(guarded: GuardedEngine | None) -> Callable[[], None]:
            def run() -> None:
                for call in timed:
                    if guarded:
                        guarded(self._eager, call.arguments, call.keywords)
                    else:
                        self._eager(*call.arguments, **call.keywords)

            return run

        runners = [runner(each) for each in (None, *contenders)]
        for run in runners * (FIRST_CHECKS + 1):
            run()
        return [statistics.median(times) / len(timed) for times in race(runners)]


def _largest_error(guarded: GuardedEngine, cases: list[_Case], scales: list[float]) -> float:
    worst = 0.0
    for case in cases:
        try:
            outputs = guarded.run(case.call)
        except Exception:
            # PyTorch would answer this one, as it will when served.
            if case is cases[0]:
                raise
            continue
        if case.expected is None:
            raise CannotOptimize("it answers where PyTorch raises an error")
        worst = max(worst, calls.error_between(case.expected, outputs, scales))
        if worst == math.inf:
            raise CannotOptimize("its results differ")
    return worst


def _random_state() -> tuple[object, ...]:
    return digest_of(torch.get_rng_state()), random.getstate(), pickle.dumps(np.random.get_state())


def _explain(error: BaseException) -> str:
    if isinstance(error, CannotOptimize):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    if "DataDependent" in type(error).__name__ or "data-dependent" in str(error):
        return "what it does depends on a tensor's values"
    text = describe(error)
    return text if len(text) <= _REASON_CHARACTERS else f"{text[:_REASON_CHARACTERS]}..."
