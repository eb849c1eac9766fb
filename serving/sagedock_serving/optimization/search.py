"""Finds the modules that a handler calls, and tries each, or failing that its parts."""

import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from sagedock_serving.errors import describe
from sagedock_serving.optimization import calls, modules
from sagedock_serving.optimization.calls import ForwardCall
from sagedock_serving.optimization.modules import Forward, Interceptor
from sagedock_serving.optimization.state import Snapshot
from sagedock_serving.optimization.stored import CannotOptimize, Trace
from sagedock_serving.optimization.trial import KEEPS_STATE, Goal, Trial, TrialResult
from sagedock_serving.optimization.weights import Weights

# Of its outermost module's time. An export takes seconds, and each engine has its own overhead.
_SMALLEST_SHARE = 0.1
_MAX_CALLS = 16


class _CannotOptimizeParts(CannotOptimize):
    """A reason that applies to the module's parts too, so that they are not tried."""


class ModuleSearch:
    def __init__(
        self, handler: object, folder: Path, answer_samples: Callable[[], object], goal: Goal
    ) -> None:
        """Make it as soon as the model has loaded, which is when `serve` looks at it."""
        self._folder, self._answer_samples, self._goal = folder, answer_samples, goal
        self._modules = {
            path: module
            for path, module in modules.find_all(handler).items()
            # Transforms only prepare a request, and would be reported as being in training mode.
            if hasattr(module, "forward")
            and "torchvision.transforms" not in type(module).__module__
        }
        self.share_left = 1.0
        """Of the time in modules, the part that no graph has taken over."""
        self._loaded: dict[int, Any] = {}
        for module in self._modules.values():
            with contextlib.suppress(Exception):
                tensors = Snapshot(module, folder, Trace()).tensors
                self._loaded |= {id(each): each for each in tensors}

    def run(self) -> Iterator[tuple[str, Any, TrialResult]]:
        """Each module's path, the module, and what became of it."""
        seconds, tried = self._profile(), set()
        queue = [(path, spent) for path, spent in seconds[""].items()]
        left = total = sum(seconds[""].values())
        for path, outermost in queue:
            if path in tried:
                continue
            tried.add(path)
            try:
                outcome = self._try(path)
            except _CannotOptimizeParts as reason:
                yield path, self._modules[path], TrialResult(reason=str(reason))
                continue
            except CannotOptimize as reason:
                outcome = TrialResult(reason=str(reason))
            yield path, self._modules[path], outcome
            if outcome.proof:
                left -= sum(callees.get(path, 0) for callees in list(seconds.values()))
                self.share_left = left / total if total else 0
            if outcome.eager_seconds is None:
                parts = [
                    p for p, spent in seconds[path].items() if spent > outermost * _SMALLEST_SHARE
                ]
                queue += [(part, outermost) for part in parts]

    def _profile(self) -> dict[str, dict[str, float]]:
        """For each module, and "" for the handler, the time in those that it calls itself."""
        seconds: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        stack = [""]

        def timed(path: str, eager: Forward, arguments: Any, keywords: Any) -> Any:
            caller, start = stack[-1], time.process_time()
            stack.append(path)
            try:
                return eager(*arguments, **keywords)
            finally:
                stack.pop()
                seconds[caller][path] += time.process_time() - start

        compiled = [p for p, module in self._modules.items() if modules.has_foreign_forward(module)]
        with contextlib.ExitStack() as undo:
            for path, module in self._modules.items():
                if not any(f"{path}.".startswith(f"{outer}.") for outer in compiled):
                    undo.callback(Interceptor(module, functools.partial(timed, path)).remove)
            self._answer_samples()
        seconds[""].update(dict.fromkeys(compiled, 0))
        return seconds

    def _try(self, path: str) -> TrialResult:
        module = self._modules[path]
        if modules.has_foreign_forward(module):
            raise _CannotOptimizeParts(
                "its forward method has been replaced, as torch.compile does"
            )
        kinds: dict[tuple[str, str], list[ForwardCall]] = defaultdict(list)
        refusals: list[CannotOptimize] = []
        outcomes: list[TrialResult] = []

        def record(eager: Forward, arguments: Any, keywords: Any) -> Any:
            try:
                call, snapshot, weights = self._examine(module, arguments, keywords)
            except CannotOptimize as reason:
                refusals.append(reason)
                return eager(*arguments, **keywords)
            kinds[call.signature, snapshot.digest].append(_copy(call))
            returned = eager(*arguments, **keywords)
            if not (snapshot.is_current() and weights.is_current()):
                outcomes.append(TrialResult(reason=KEEPS_STATE))
            return returned

        def study(eager: Forward, arguments: Any, keywords: Any) -> Any:
            with contextlib.suppress(CannotOptimize):
                call, snapshot, _ = self._examine(module, arguments, keywords)
                if not outcomes and (call.signature, snapshot.digest) == commonest:
                    undo.close()
                    outcomes.append(self._run_trial(path, kinds[commonest][:_MAX_CALLS]))
            return eager(*arguments, **keywords)

        with contextlib.ExitStack() as undo:
            undo.callback(Interceptor(module, record).remove)
            self._answer_samples()
        if kinds and not outcomes:
            commonest = max(kinds, key=lambda kind: len(kinds[kind]))
            with contextlib.ExitStack() as undo:
                undo.callback(Interceptor(module, study).remove)
                self._answer_samples()
        if outcomes:
            return outcomes[0]
        raise refusals[0] if refusals else CannotOptimize("it is never called the same way twice")

    def _examine(
        self, module: Any, arguments: Any, keywords: Any
    ) -> tuple[ForwardCall, Snapshot, Weights]:
        if any(getattr(part, "training", False) for part in module.modules()):
            raise _CannotOptimizeParts("it is in training mode. Call eval() on it in model_fn")
        try:
            snapshot = Snapshot(module, self._folder, Trace())
            weights, call = Weights(snapshot.tensors), ForwardCall(arguments, keywords)
        except CannotOptimize:
            raise
        except Exception as error:
            raise CannotOptimize(f"its attributes cannot be read ({describe(error)})") from None
        try:
            calls.require_inference(call, weights.tensors)
        except CannotOptimize as reason:
            raise _CannotOptimizeParts(str(reason)) from None
        if not all(id(tensor) in self._loaded for tensor in snapshot.tensors):
            raise CannotOptimize(f"{KEEPS_STATE}, or is given tensors after it has loaded")
        return call, snapshot, weights

    def _run_trial(self, path: str, samples: list[ForwardCall]) -> TrialResult:
        try:
            with torch.inference_mode(False), torch.no_grad():
                return Trial(path, self._modules[path], self._folder, samples, self._goal).run()
        except CannotOptimize as reason:
            return TrialResult(reason=str(reason))
        except Exception as error:
            return TrialResult(reason=f"it cannot be tried ({describe(error)})")


def _copy(call: ForwardCall) -> ForwardCall:
    with torch.inference_mode(False):
        return ForwardCall(*call.with_tensors([tensor.detach().clone() for tensor in call.tensors]))
