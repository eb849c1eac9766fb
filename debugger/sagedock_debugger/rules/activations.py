"""Rules that count the units of a layer that no longer respond."""

from typing import ClassVar

import numpy as np

from sagedock_contract.rules import RuleSpec
from sagedock_debugger.rules.base import Rule
from sagedock_debugger.trial import Array, Tensor

# In one small batch, many healthy units happen to be silent.
OBSERVATIONS = 100


class _IdleUnits(Rule):
    needs = f"{OBSERVATIONS} values of each unit, over one or more saved steps of training"
    hint = "In PyTorch, the activation must be a module such as nn.ReLU, not a function call."
    idle: ClassVar[str]

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._tallies: dict[str, tuple[Array, int]] = {}

    def responds(self, tensor: Tensor, value: Array) -> Array:
        raise NotImplementedError

    def see(self, tensor: Tensor, value: Array) -> None:
        active = self.responds(tensor, np.atleast_2d(value))
        # Keras's names hold a slash and its channels come last. PyTorch's follow the batch.
        unit_axis = 1 if active.ndim > 3 and "/" not in tensor.name else active.ndim - 1
        counts = active.sum(axis=tuple(axis for axis in range(active.ndim) if axis != unit_axis))
        seen = active.size // counts.size
        earlier, seen_earlier = self._tallies.pop(tensor.name, (np.zeros(0), 0))
        if earlier.shape == counts.shape:
            counts, seen = counts + earlier, seen + seen_earlier
        if seen < OBSERVATIONS:
            self._tallies[tensor.name] = counts, seen
            return
        self.judged.add(tensor.name)
        percent = 100 * float(
            np.mean(100 * counts / seen < self.parameters["threshold_inactivity"])
        )
        if percent > (limit := self.parameters["threshold_layer"]):
            what = f"has {{value}}% of its units {self.idle}, above {{threshold}}%"
            self.fire(tensor, what, percent, limit)


class DeadRelu(_IdleUnits):
    idle = "dead"

    def responds(self, tensor: Tensor, value: Array) -> Array:
        return np.asarray(value != 0)


class SaturatedActivation(_IdleUnits):
    idle = "saturated"

    def responds(self, tensor: Tensor, value: Array) -> Array:
        is_sigmoid = "sigmoid_input" in tensor.collections or "sigmoid" in tensor.name.lower()
        prefix = "threshold_sigmoid" if is_sigmoid else "threshold_tanh"
        low, high = self.parameters[f"{prefix}_min"], self.parameters[f"{prefix}_max"]
        return np.asarray((value > low) & (value < high))
