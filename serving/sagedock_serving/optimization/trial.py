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
from sagedock_serving.executor.engines import PYTORCH
from sagedock_serving.executor.graph import Graph
from sagedock_serving.executor.joining import Part
from sagedock_serving.executor.plan import Arrays
from sagedock_serving.optimization import batches, calls, purity, runners, variants
from sagedock_serving.optimization.calls import ForwardCall, Result
from sagedock_serving.optimization.exports import Dimension, Export
from sagedock_serving.optimization.guarded import FIRST_CHECKS, GuardedEngine
from sagedock_serving.optimization.modules import Forward
from sagedock_serving.optimization.state import Snapshot
from sagedock_serving.optimization.stored import CannotOptimize, Proof, Trace
from sagedock_serving.optimization.timing import race, speedup
from sagedock_serving.optimization.weights import Weights, digest_of

KEEPS_STATE = "it keeps state from one call to the next"
_TIMED_CALLS = 3
_REASON_CHARACTERS = 160
_TIMED_BATCH, _JOINING_ROUNDS = 8, 5
# Below these, more workers or a message to the executor would cost more than they save.
_LEAST_GAIN_BY_JOINING, _SHORTEST_JOINED, _FEWEST_BYTES_IN_EXECUTOR = 1.1, 0.001, 32 * 2**20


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
    joined_seconds: float | None = None


@dataclass
class TrialResult:
    eager_seconds: float | None = None
    measurements: list[EngineMeasurement] = field(default_factory=list)
    proof: Proof | None = None
    graph: bytes = b""
    reason: str = ""
    """Why there is no proof."""
    joining_reason: str = ""


@dataclass
class _Contender:
    measurement: EngineMeasurement
    guarded: GuardedEngine
    proof: Proof
    graph: bytes
    joining_reason: str = ""

    @property
    def cost(self) -> float:
        """A lone caller and a busy endpoint count alike."""
        seconds = self.measurement.seconds or 0
        return seconds * (self.measurement.joined_seconds or seconds)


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
            export = Export(self._module, self._samples[0], free)
            candidates = list(self._candidates(export))
        except Exception as error:
            return TrialResult(reason=f"it cannot be exported ({_explain(error)})")
        finally:
            # An exporter puts stand-ins in the module, and then puts everything back.
            self._snapshot = Snapshot(self._module, self._folder, self._trace)
        outputs = zip(*(case.expected for case in cases if case.expected), strict=False)
        scales = [max(map(calls.largest, arrays)) for arrays in outputs]
        outcome, agreed = TrialResult(), []
        for engine, precision, graph, table_sizes in candidates:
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
                table_sizes=table_sizes,
                scales=scales,
                tolerance=self._goal.tolerance,
                trace=self._trace,
            )
            try:
                _require_exact(graph, engine)
                guarded = GuardedEngine(self._module, self._folder, proof, graph, self._weights)
                measurement.error = _largest_error(guarded, cases, scales)
            except Exception as error:
                measurement.fault = _explain(error)
                continue
            if measurement.error > proof.tolerance:
                measurement.fault = "its results differ"
            else:
                agreed.append(_Contender(measurement, guarded, proof, graph))
        if not agreed:
            outcome.reason = "no engine agrees with it"
            return outcome
        eager, *others = self._time([each.guarded for each in agreed])
        outcome.eager_seconds, verdict = eager, batches.prove(export)
        for contender, seconds in zip(agreed, others, strict=True):
            contender.measurement.seconds = seconds
            self._place(contender, verdict, cases)
        # Whether it is worth keeping shows only in the time of a whole request.
        best = min(agreed, key=lambda each: each.cost)
        outcome.proof, outcome.graph = best.proof, best.graph
        outcome.joining_reason = best.joining_reason
        return outcome

    def _place(
        self, contender: _Contender, verdict: batches.JoiningVerdict, cases: list[_Case]
    ) -> None:
        """Decide whether its calls go to the executor, and whether they are joined there."""
        runner, measurement = contender.guarded.runner, contender.measurement
        if not isinstance(runner, runners.InWorker):
            return
        known = [(_arrays(case.call), case.expected) for case in cases if case.expected]
        verdict = batches.confirm(verdict, runner.graph, contender.proof, known)
        seconds, is_chosen = measurement.seconds or 0, bool(self._goal.engine)
        if verdict.joining and not (is_chosen or seconds >= _SHORTEST_JOINED):
            verdict = batches.JoiningVerdict(None, "a call is too quick to gain from that")
        if verdict.joining:
            gain = self._gain_by_joining(batches.with_joining(runner.graph, verdict.joining))
            if is_chosen or gain >= _LEAST_GAIN_BY_JOINING:
                measurement.joined_seconds = seconds / gain
            else:
                verdict = batches.JoiningVerdict(None, "a batch is no quicker on this processor")
        contender.joining_reason = verdict.reason
        is_large = sum(each.nbytes for each in self._weights.tensors) >= _FEWEST_BYTES_IN_EXECUTOR
        contender.proof = msgspec.structs.replace(
            contender.proof,
            joining=verdict.joining,
            in_executor=is_chosen or is_large or bool(verdict.joining),
            for_gpu=self._goal.engine == PYTORCH,
        )

    def _gain_by_joining(self, graph: Graph) -> float:
        part = Part(_arrays(self._samples[0]), graph.plan.joining)
        count = max(2, _TIMED_BATCH // part.rows)
        if not (part.group and graph.fits(part, count * part.rows, part.length)):
            return 1
        runs = [functools.partial(graph.run, [part] * n) for n in (1, count)]
        for run in runs:
            run()
        return count * speedup(*race(runs, _JOINING_ROUNDS))

    def _candidates(self, export: Export) -> Iterator[tuple[str, str, bytes, list[int]]]:
        """Each engine and precision to try, with its graph and the sizes of its tables."""
        chosen, precision = self._goal.engine, self._goal.precision
        if chosen == PYTORCH or precision in ("bfloat16", "float16"):
            if chosen or export.program:
                yield PYTORCH, precision, *export.for_pytorch(self._weights)
            if chosen:
                return
        # Only now, since the GPU image has no ONNX.
        from sagedock_serving.optimization import graphs

        converted, sizes = graphs.convert(export)
        if not (chosen and precision == "int8"):
            model = graphs.without_weights(converted, self._weights)
            for engine in [chosen] if chosen else ("onnxruntime", "openvino"):
                yield engine, "float32", graphs.serialized(model, engine), sizes
        if precision == "int8":
            model = graphs.without_weights(graphs.quantized(converted), self._weights)
            yield "onnxruntime", "int8", graphs.serialized(model, "onnxruntime"), sizes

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
            _, outputs = guarded.run(case.call)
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


def _require_exact(graph: bytes, engine: str) -> None:
    if engine != PYTORCH:
        from sagedock_serving.optimization.exactness import require_exact

        require_exact(graph, engine)


def _arrays(call: ForwardCall) -> Arrays:
    return list(map(calls.as_array, call.tensors))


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
