"""Rules on the course of the loss. One batch's loss is noise, so all of them compare means."""

import math
from collections import defaultdict
from dataclasses import dataclass

from sagedock_contract.rules import RuleSpec
from sagedock_debugger.rules.base import REGISTER_LOSS_HINT, Rule
from sagedock_debugger.trial import Array, Tensor

# Keras saves the whole validation set's loss under this name, after a running mean named `loss`.
_KERAS_VALIDATION = "val_loss"
_MIN_STALE_WINDOWS = 3


@dataclass
class _Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: Array) -> None:
        self.total += float(value.mean())
        self.count += 1

    @property
    def value(self) -> float:
        return self.total / self.count


@dataclass
class _Lowest:
    """The lowest value of a series. `stale` counts the values since then."""

    lowest: float = math.inf
    count: int = 0
    stale: int = 0

    def add(self, value: float, margin: float) -> None:
        self.count += 1
        if value < self.lowest - margin:
            self.lowest, self.stale = value, 0
        else:
            self.stale += 1


class LossNotDecreasing(Rule):
    needs = f"the loss at {_MIN_STALE_WINDOWS + 1} times `num_steps` saved steps"
    hint = REGISTER_LOSS_HINT
    training_only = False

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._windows: defaultdict[str, _Mean] = defaultdict(_Mean)
        self._records: defaultdict[str, _Lowest] = defaultdict(_Lowest)

    def selects(self, tensor: Tensor) -> bool:
        mode = self.parameters["mode"]
        in_mode = mode in (tensor.step.mode, "GLOBAL") if mode else tensor.step.trains
        return in_mode and super().selects(tensor)

    def see(self, tensor: Tensor, value: Array) -> None:
        self._windows[tensor.name].add(value)
        if self._windows[tensor.name].count < self.parameters["num_steps"]:
            return
        mean, record = self._windows.pop(tensor.name).value, self._records[tensor.name]
        started = math.isfinite(record.lowest)
        margin = abs(record.lowest) * self.parameters["diff_percent"] / 100 if started else 0
        rise = self.parameters["increase_threshold_percent"]
        if started and rise is not None:
            ceiling = record.lowest + abs(record.lowest) * rise / 100
            if mean > ceiling:
                self.fire(
                    tensor, "has risen to an average of {value}, above {threshold}", mean, ceiling
                )
        record.add(mean, margin)
        if started and not record.stale:
            self.judged.add(tensor.name)
        # Progress slows as training goes on, so the wait grows with the time that it has taken.
        if record.stale >= max(_MIN_STALE_WINDOWS, record.count - record.stale):
            steps = record.stale * self.parameters["num_steps"]
            what = (
                f"averages {{value}}, and has not fallen below {{threshold}} in {steps} saved steps"
            )
            self.fire(tensor, what, mean, record.lowest - margin)


class _AfterEachEvaluation(Rule):
    """Compares each run of EVAL steps with the training since the one before."""

    needs = "losses in both TRAIN and EVAL mode, which the script sets with hook.set_mode()"
    hint = REGISTER_LOSS_HINT
    training_only = False

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._training: defaultdict[str, _Mean] = defaultdict(_Mean)
        self._validation: dict[str, tuple[_Mean, Tensor]] = {}

    def compare(self, name: str, tensor: Tensor, training: float, validation: float) -> None:
        raise NotImplementedError

    def see(self, tensor: Tensor, value: Array) -> None:
        if tensor.name == _KERAS_VALIDATION:
            self._validation["loss"] = _Mean(float(value.mean()), 1), tensor
            self.finish()
        elif tensor.step.trains:
            if self._validation:
                self.finish()
            self._training[tensor.name].add(value)
        elif tensor.step.mode == "EVAL":
            mean, _ = self._validation.get(tensor.name, (_Mean(), None))
            mean.add(value)
            self._validation[tensor.name] = mean, tensor

    def finish(self) -> None:
        evaluated, self._validation = self._validation, {}
        for name, (mean, tensor) in evaluated.items():
            if training := self._training.pop(name, None):
                self.compare(name, tensor, training.value, mean.value)


class Overfit(_AfterEachEvaluation):
    needs = f"more than `patience` evaluations, and {_AfterEachEvaluation.needs}"

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._runs: defaultdict[str, int] = defaultdict(int)

    def compare(self, name: str, tensor: Tensor, training: float, validation: float) -> None:
        if tensor.step.number < self.parameters["start_step"]:
            return
        excess = (validation - training) / max(abs(training), 1e-12)
        if excess <= (limit := self.parameters["ratio_threshold"]):
            self.judged.add(name)
            self._runs[name] = 0
        elif excess > limit:  # and not NaN, which says nothing about fit
            self._runs[name] += 1
        if self._runs[name] > self.parameters["patience"]:
            what = (
                f"is {validation:.4g} in validation and {training:.4g} in training: "
                "a relative gap of {value}, above {threshold}"
            )
            self.fire(tensor, what, excess, limit)


class Overtraining(_AfterEachEvaluation):
    needs = f"several evaluations, and {_AfterEachEvaluation.needs}"

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._records: defaultdict[str, tuple[_Lowest, _Lowest]] = defaultdict(
            lambda: (_Lowest(), _Lowest())
        )

    def compare(self, name: str, tensor: Tensor, training: float, validation: float) -> None:
        trained, validated = self._records[name]
        delta = self.parameters["delta"]
        trained.add(training, delta)
        validated.add(validation, delta)
        if validated.count > 1:
            self.judged.add(name)
        if (
            validated.stale >= self.parameters["patience_validation"]
            or min(trained.stale, validated.stale) >= self.parameters["patience_train"]
        ):
            what = (
                "is {value} in validation, "
                f"and has not fallen below {{threshold}} in {validated.stale} evaluations"
            )
            self.fire(tensor, what, validation, validated.lowest - delta)
