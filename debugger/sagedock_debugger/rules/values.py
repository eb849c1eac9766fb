"""Rules that judge each saved value by itself."""

import numpy as np

from sagedock_debugger.rules.base import Rule, is_weight_gradient
from sagedock_debugger.trial import Array, Tensor


class VanishingGradient(Rule):
    reductions = ("abs_mean",)

    def selects(self, tensor: Tensor) -> bool:
        return is_weight_gradient(tensor)

    def see(self, tensor: Tensor, value: Array) -> None:
        self.judged.add(tensor.name)
        size, threshold = float(np.abs(value).mean()), self.parameters["threshold"]
        if size < threshold:
            self.fire(tensor, "has a mean magnitude of {value}, below {threshold}", size, threshold)


class ExplodingTensor(Rule):
    training_only = False
    reductions = ("min", "max", "mean", "abs_max", "abs_mean", "l1", "l2")

    def see(self, tensor: Tensor, value: Array) -> None:
        self.judged.add(tensor.name)
        exploded = np.isnan(value) if self.parameters["only_nan"] else ~np.isfinite(value)
        if count := np.count_nonzero(exploded):
            what = f"holds {{value}} ({count} of {value.size} values), and none is allowed"
            self.fire(tensor, what, value.flat[exploded.argmax()], None)


class AllZero(Rule):
    def see(self, tensor: Tensor, value: Array) -> None:
        self.judged.add(tensor.name)
        percent = 100 * (value.size - int(np.count_nonzero(value))) / value.size
        threshold = self.parameters["threshold"]
        if percent >= threshold:
            self.fire(tensor, "is {value}% zeros, which reaches {threshold}%", percent, threshold)


class TensorVariance(Rule):
    needs = "a tensor of more than one value"
    reductions = ("variance",)

    def see(self, tensor: Tensor, value: Array) -> None:
        # A normalization layer's weights are a vector, which starts as all ones.
        chosen = self.patterns or self.parameters["collection_names"]
        if not tensor.reduction and (value.size == 1 or (value.ndim < 2 and not chosen)):
            return
        self.judged.add(tensor.name)
        variance = float(value.item() if tensor.reduction else value.var())
        low, high = self.parameters["min_threshold"], self.parameters["max_threshold"]
        if low is not None and variance < low:
            self.fire(tensor, "has a variance of {value}, below {threshold}", variance, low)
        if high is not None and not variance <= high:
            self.fire(tensor, "has a variance of {value}, above {threshold}", variance, high)
