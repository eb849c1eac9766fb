"""Rules that compare a tensor with an earlier value, which they read again to save memory."""

import numpy as np

from sagedock_contract.rules import RuleSpec
from sagedock_debugger.rules.base import Rule
from sagedock_debugger.trial import Array, Tensor


class UnchangedTensor(Rule):
    needs = "`num_steps` saved steps of training"

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._runs: dict[str, tuple[Tensor, int]] = {}
        """The first of the latest run of equal values, and the run's length."""

    def see(self, tensor: Tensor, value: Array) -> None:
        first, length = self._runs.get(tensor.name, (tensor, 0))
        if length and not self._equal(first.read(), value):
            self.judged.add(tensor.name)
            first, length = tensor, 0
        self._runs[tensor.name] = first, length + 1
        if length + 1 >= (limit := self.parameters["num_steps"]):
            what = "has been the same at {value} saved steps in a row, which reaches {threshold}"
            self.fire(tensor, what, length + 1, limit)

    def _equal(self, earlier: Array, value: Array) -> bool:
        tolerances = {key: self.parameters[key] for key in ("rtol", "atol", "equal_nan")}
        return earlier.shape == value.shape and np.allclose(value, earlier, **tolerances)


class WeightUpdateRatio(Rule):
    needs = "a matrix of weights at two steps of training, `num_steps` or more apart"

    def __init__(self, spec: RuleSpec) -> None:
        super().__init__(spec)
        self._earlier: dict[str, Tensor] = {}

    def see(self, tensor: Tensor, value: Array) -> None:
        # Vectors are the offsets and statistics of normalization, which start at zero.
        if value.ndim < 2:
            return
        earlier = self._earlier.setdefault(tensor.name, tensor)
        if tensor.step.mode_step - earlier.step.mode_step < self.parameters["num_steps"]:
            return
        self._earlier[tensor.name] = tensor
        before = earlier.read().astype(value.dtype, copy=False)
        if before.shape != value.shape or not before.any():
            return
        self.judged.add(tensor.name)
        size = np.abs(before).mean() + self.parameters["epsilon"]
        ratio = float(np.abs(value - before).mean() / size)
        what = f"has moved by {{value}} times its size since step {earlier.step.number}"
        if not ratio <= (large := self.parameters["large_threshold"]):
            self.fire(tensor, what + ", above {threshold}", ratio, large)
        if ratio < (small := self.parameters["small_threshold"]):
            self.fire(tensor, what + ", below {threshold}", ratio, small)
