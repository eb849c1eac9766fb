"""Judges the weights that training began with."""

import math
from itertools import pairwise

import numpy as np

from sagedock_contract.rules import RuleSpec
from sagedock_debugger.rules.base import Rule, is_weight_gradient, matches
from sagedock_debugger.trial import Array, SavedStep, Tensor


class PoorWeightInitialization(Rule):
    needs = "gradients, or the inputs of two activations, within the first `steps` of training"

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._variances: list[tuple[float, Tensor]] = []
        self._spreads: list[tuple[float, Tensor]] = []
        self._first_losses: dict[str, float] = {}
        self._high_losses: dict[str, int] = {}

    def selects(self, tensor: Tensor) -> bool:
        if tensor.step.mode_step >= self.parameters["steps"]:
            return False
        if "losses" in tensor.collections:
            return True
        # Later steps show what training did, not how it began.
        return not self.judged and (is_weight_gradient(tensor) or self._is_input(tensor))

    def _is_input(self, tensor: Tensor) -> bool:
        return (
            matches(tensor, self.patterns) if self.patterns else "relu_input" in tensor.collections
        )

    def see(self, tensor: Tensor, value: Array) -> None:
        if "losses" in tensor.collections:
            self._check_loss(tensor, float(value.mean()))
        elif is_weight_gradient(tensor):
            low, high = np.percentile(value, [5, 95])
            self._spreads.append((float(high - low), tensor))
        else:
            self._variances.append((float(value.var()), tensor))

    def end_step(self, step: SavedStep) -> None:
        variances, spreads, self._variances, self._spreads = self._variances, self._spreads, [], []
        for (before, _), (after, tensor) in pairwise(variances):
            self.judged.add(tensor.name)
            low, high = sorted((before, after))
            ratio = high / low if low else math.inf
            if not ratio <= (limit := self.parameters["threshold"]):
                what = "differs {value}-fold in variance from the layer before, above {threshold}"
                self.fire(tensor, what, ratio, limit)
        if spreads:
            self.judged.update(tensor.name for _, tensor in spreads)
            widest, tensor = max(spreads, key=lambda pair: pair[0])
            if not widest >= (limit := self.parameters["distribution_range"]):
                what = "is the widest gradient, yet 90% of it spans {value}, below {threshold}"
                self.fire(tensor, what, widest, limit)

    def _check_loss(self, tensor: Tensor, loss: float) -> None:
        first = self._first_losses.setdefault(tensor.name, loss)
        limit = first + abs(first)
        run = 0 if loss <= limit or not first else self._high_losses.get(tensor.name, 0) + 1
        self._high_losses[tensor.name] = run
        if run >= self.parameters["patience"]:
            what = (
                f"is {{value}}, and has been above twice its start, {{threshold}}, for {run} steps"
            )
            self.fire(tensor, what, loss, limit)
