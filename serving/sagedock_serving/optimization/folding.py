"""Constant folding: the numbers in an exported graph that are known before any call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from sagedock_serving.optimization.extremes import HUGE, name_of

# The condition, and what is chosen where it is true and where it is false.
CHOICES = {"where": ("condition", "self", "other"), "masked_fill": ("mask", "value", "self")}


@dataclass(frozen=True)
class Known:
    """A number that is known before any call, and the inputs that must begin with 1 for that."""

    number: Any
    sources: frozenset[int] = frozenset()


def scalar_constants(program: Any) -> dict[str, Known]:
    named = program.graph_signature.inputs_to_lifted_tensor_constants
    tensors = {name: program.constants[target] for name, target in named.items()}
    return {name: Known(each.item()) for name, each in tensors.items() if each.numel() == 1}


def evaluate(
    node: Any, given: Mapping[str, Any], known: Mapping[Any, Known | None]
) -> Known | None:
    """An elementwise operator's result, where these of its arguments are known."""

    def operand(key: str) -> Known | None:
        value = given[key]
        return known.get(value) if isinstance(value, torch.fx.Node) else Known(value)

    def tensor(each: Any) -> Any:
        like, value = each.meta["val"], known[each]
        assert value
        return torch.full([1] * like.dim(), value.number, dtype=like.dtype)

    name, dtype = name_of(node), node.meta["val"].dtype
    if name in CHOICES:
        condition, if_true, if_false = map(operand, CHOICES[name])
        if condition and (chosen := if_true if condition.number else if_false):
            number = torch.tensor(chosen.number, dtype=torch.float64).to(dtype).item()
            return Known(number, condition.sources | chosen.sources)
    if all(known.get(each) for each in node.all_input_nodes):
        arguments, keywords = torch.fx.node.map_arg((node.args, node.kwargs), tensor)
        sources = frozenset(n for each in known.values() if each for n in each.sources)
        try:
            return Known(node.target(*arguments, **keywords).item(), sources)
        except RuntimeError:  # such as an integer's division by zero
            return None
    # One operand may decide alone.
    for each in filter(None, (operand(key) for key in ("self", "other") if key in given)):
        if name in ("mul", "logical_and", "bitwise_and", "__and__") and each.number == 0:
            return each
        if name == "add" and given["alpha"] == 1 and each.number <= -HUGE:
            return each
    return None
