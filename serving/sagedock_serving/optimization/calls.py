"""One call of a module: its arguments, the modes that it runs in, and its result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# torch.export flattens arguments with this. It can go once torch.utils.pytree is public.
from torch.utils import _pytree as pytree

from sagedock_serving.executor.plan import Arrays
from sagedock_serving.optimization.state import PLAIN
from sagedock_serving.optimization.stored import CannotOptimize

_DTYPES = (torch.float32, torch.int64, torch.int32, torch.uint8, torch.bool)


class ForwardCall:
    def __init__(self, arguments: Any, keywords: Any) -> None:
        self.arguments, self.keywords = arguments, keywords
        self.tensors: list[Any] = []
        self._positions: dict[int, int] = {}
        self.signature = self._describe((arguments, keywords))
        """All of the arguments but their tensors' sizes and values."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple([size for tensor in self.tensors for size in tensor.shape])

    def with_tensors(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        """The arguments and the keywords, with these in the place of its own."""

        def replaced(value: Any) -> Any:
            kind = type(value)
            if kind is torch.Tensor:
                return tensors[self._positions[id(value)]]
            if kind in (tuple, list):
                return kind(map(replaced, value))
            if _is_mapping(kind):
                return kind({key: replaced(member) for key, member in value.items()})
            return value

        return replaced(self.arguments), replaced(self.keywords)

    def _describe(self, value: Any) -> str:
        kind = type(value)
        if kind is torch.Tensor:
            # A module may ask whether two arguments are the same tensor, as attention does.
            position = self._positions.setdefault(id(value), len(self.tensors))
            if position == len(self.tensors):
                self.tensors.append(_require_supported(value))
            return f"<{position}: {value.dim()}-d {value.dtype}>"
        if kind in (tuple, list):
            return f"{kind.__name__}({', '.join(map(self._describe, value))})"
        if _is_mapping(kind):
            return f"{kind.__name__}({', '.join(map(self._describe, value.items()))})"
        if kind in PLAIN:
            return repr(value)
        raise CannotOptimize(f"its arguments are not all tensors and plain values: {kind.__name__}")


class Result:
    """What a module returned, as tensors and the containers around them."""

    def __init__(self, returned: Any) -> None:
        leaves, self._containers = pytree.tree_flatten(returned)
        self.tensors = [leaf for leaf in leaves if leaf is not None]
        self._absent = [leaf is None for leaf in leaves]
        for leaf in self.tensors:
            if not isinstance(leaf, torch.Tensor):
                raise CannotOptimize(f"its results are not all tensors: {type(leaf).__name__}")
            _require_supported(leaf)
        if not self.tensors:
            raise CannotOptimize("it returns no tensor")

    def release(self) -> Arrays:
        """Give up the tensors, and keep only the containers."""
        tensors, self.tensors = self.tensors, []
        return [tensor.numpy(force=True) for tensor in tensors]

    def is_like(self, other: "Result") -> bool:
        return bool((self._containers, self._absent) == (other._containers, other._absent))

    def rebuild(self, arrays: Arrays) -> Any:
        tensors = map(torch.from_numpy, arrays)
        leaves = [None if absent else next(tensors) for absent in self._absent]
        return pytree.tree_unflatten(leaves, self._containers)


def require_inference(call: ForwardCall, weights: Sequence[Any]) -> None:
    """Refuse a call under any mode of PyTorch's that an engine would not follow."""
    if torch.is_grad_enabled() and any(each.requires_grad for each in (*call.tensors, *weights)):
        raise CannotOptimize("it is called with gradients on, outside torch.no_grad()")
    if torch.is_autocast_enabled("cpu") or torch.get_default_dtype() != torch.float32:
        raise CannotOptimize("it is called under autocast, or with another default dtype")
    # The private names below stay until torch can say whether any hook or mode is in force.
    if torch.nn.modules.module._has_any_global_hook():
        raise CannotOptimize("there are hooks on all modules")
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        raise CannotOptimize("PyTorch's operations are being traced or redirected")


def as_array(tensor: Any) -> NDArray[Any]:
    return np.asarray(tensor.detach().numpy(), order="C")


def largest(array: NDArray[Any]) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0))


def error_between(expected: Arrays, actual: Arrays, scales: Sequence[float]) -> float:
    """The largest difference, as a share of its output's largest value. Integers must be equal."""
    if len(expected) != len(actual):
        return math.inf
    worst = 0.0
    for right, other, scale in zip(expected, actual, scales, strict=True):
        if (right.shape, right.dtype) != (other.shape, other.dtype):
            return math.inf
        if np.array_equal(right, other):
            continue
        scale = max(scale, largest(right))
        if right.dtype.kind != "f" or not scale or not np.isfinite([right, other]).all():
            return math.inf
        worst = max(worst, float(np.abs(right - other).max()) / scale)
    return worst


def _is_mapping(kind: type) -> bool:
    """Copies of transformers' classes hold only the items, so no graph relies on anything else."""
    is_batch = kind.__name__ in ("BatchEncoding", "BatchFeature")
    return kind is dict or (is_batch and kind.__module__.startswith("transformers."))


def _require_supported(tensor: Any) -> Any:
    if tensor.dtype not in _DTYPES:
        raise CannotOptimize(f"it takes or returns {tensor.dtype}, not float32 or a common integer")
    if not tensor.is_cpu:
        raise CannotOptimize("its tensors are not on the CPU")
    return tensor
