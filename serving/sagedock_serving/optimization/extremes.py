"""Where an exported graph may hold values that defeat a mask, and whether they would be seen."""

import math
from typing import Any

import torch

HUGE = 1e30
_UNBOUNDED = (
    *("log", "log2", "log10", "log1p", "logit", "xlogy", "_log_softmax", "lgamma", "digamma"),
    *("exp", "exp2", "expm1", "reciprocal", "tan", "sinh", "cosh", "atanh", "erfinv"),
)
_PARTIAL = ("sqrt", "rsqrt", "acos", "asin", "acosh", "remainder", "fmod")
# In every engine. Some turn NaN into a number in a maximum, and so in a ReLU.
_KEEP_NAN = (
    *("add", "sub", "rsub", "mul", "div", "neg", "sum", "mean", "cumsum", "native_layer_norm"),
    *("linear", "matmul", "mm", "bmm", "addmm", "getitem", "cat", "slice", "select", "expand"),
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "permute"),
    *("clone", "alias", "_to_copy", "detach"),
)


class Extremes:
    def __init__(self, program: Any) -> None:
        self.huge: set[Any] = set()
        """The nodes that may be as low as a masked score, or infinite."""
        self.undefined: set[Any] = set()
        """Those that may be NaN, which no product with 0 removes."""
        held = program.state_dict | program.constants
        specs = program.graph_signature.input_specs
        self._stored = {spec.arg.name: held[spec.target] for spec in specs if spec.target in held}

    def follow(self, node: Any) -> None:
        """Call this for each node in turn."""
        name, sources = name_of(node), node.all_input_nodes
        if name.startswith("sym_") or name == "full_like":
            sources = []
        elif name == "_softmax":
            sources = []  # its result lies between 0 and 1
        elif name == "scaled_dot_product_attention":
            sources = node.args[2:3]
        is_unbounded = name in _UNBOUNDED or (name == "div" and self._varies(node.args[1]))
        is_partial = name in _PARTIAL
        if name == "pow":
            power = node.args[1]
            is_unbounded = isinstance(power, torch.fx.Node) or power < 0
            is_partial = is_unbounded or power % 1 != 0
        if is_unbounded or is_partial or not self.undefined.isdisjoint(node.all_input_nodes):
            self.undefined.add(node)
        if _is_float(node) and (is_unbounded or self._names_huge(node) or self.huge & {*sources}):
            self.huge.add(node)

    def _varies(self, divisor: Any) -> bool:
        return isinstance(divisor, torch.fx.Node) and (
            bool(divisor.all_input_nodes) or divisor.name not in self._stored
        )

    def _names_huge(self, node: Any) -> bool:
        numbers = [*node.args, *node.kwargs.values()]
        if (stored := self._stored.get(node.name)) is not None and stored.numel():
            numbers = [stored.min().item(), stored.max().item()]
        return any(isinstance(n, float) and (abs(n) >= HUGE or math.isnan(n)) for n in numbers)


def keeps_nan(node: Any) -> bool:
    return name_of(node) in _KEEP_NAN and _is_float(node)


def shows_nan(node: Any) -> bool:
    """Whether a NaN here would reach a result, for which the executor runs each call alone."""
    reached = [node] if _is_float(node) else []
    for each in reached:
        if any(user.op == "output" for user in each.users):
            return True
        reached += [user for user in each.users if keeps_nan(user) and user not in reached]
    return False


def name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", "input")).partition(".")[0]


def _is_float(node: Any) -> bool:
    result = node.meta.get("val")
    first = result[0] if isinstance(result, list | tuple) and result else result
    return isinstance(first, torch.Tensor) and bool(first.is_floating_point())
