"""A graph of PyTorch's own operators, stored without its weights, for any device and precision.

`torch.export.save` would store the weights, and reading its files runs pickles.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import torch

_MODULES = {"_operator": operator, "math": math, "torch": torch}
_PRODUCTS = tuple(f"aten.{n}." for n in ("linear", "addmm", "conv1d", "conv2d", "conv3d"))
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Program(msgspec.Struct):
    inputs: list[str]
    """The names of its arguments: weights, constants and a call's tensors."""
    constants: dict[str, tuple[str, list[int], bytes]]
    steps: list[tuple[str, list[Any], dict[str, Any]]]
    """Each operator with its arguments. Values are numbered: the inputs, and then the steps."""
    outputs: list[Any]


def describe(graph: Any, inputs: list[str], constants: Mapping[str, Any]) -> Program:
    """The FX graph as data. `inputs` names its placeholders, and `constants` holds arrays."""
    calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    numbers = {node: n for n, node in enumerate([*graph.find_nodes(op="placeholder"), *calls])}

    def encode(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return {"#": numbers[value]}
        if isinstance(value, list | tuple):
            return list(map(encode, value))
        if isinstance(value, torch.device):
            return {"device": None}
        if isinstance(value, _CONSTANTS):
            return {"constant": str(value).removeprefix("torch.")}
        return value

    steps = [
        (_name_of(node.target), encode(node.args), {k: encode(v) for k, v in node.kwargs.items()})
        for node in calls
    ]
    stored = {name: (a.dtype.str, list(a.shape), a.tobytes()) for name, a in constants.items()}
    return Program(inputs, stored, steps, encode(graph.output_node().args[0]))


def factors(program: Program) -> set[int]:
    """The inputs that only matrix products and convolutions use, which autocast would round."""
    uses: dict[bool, set[int]] = {True: set(), False: set()}
    for name, arguments, keywords in program.steps:
        uses[name.startswith(_PRODUCTS)].update(_values_in([arguments, keywords]))
    return uses[True] - uses[False]


def _values_in(encoded: Any) -> Iterator[int]:
    if isinstance(encoded, dict) and isinstance(encoded.get("#"), int):
        yield encoded["#"]
    elif isinstance(encoded, list | dict):
        for member in encoded.values() if isinstance(encoded, dict) else encoded:
            yield from _values_in(member)


def build(program: Program, device: Any) -> Any:
    """A function of the program's inputs."""
    graph = torch.fx.Graph()
    values = [graph.placeholder(f"input_{n}") for n in range(len(program.inputs))]

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decode, value))
        if not isinstance(value, dict):
            return value
        if "#" in value:
            return values[value["#"]]
        if "device" in value:
            return device
        return getattr(torch, value["constant"])

    for name, arguments, keywords in program.steps:
        named = {key: decode(value) for key, value in keywords.items()}
        target = _operator(name)
        # Private, until an operator can list its arguments otherwise.
        if name.startswith("aten.") and any(
            each.name == "device" and each.kwarg_only for each in target._schema.arguments
        ):
            named["device"] = device
        values.append(graph.call_function(target, tuple(decode(arguments)), named))
    graph.output(decode(program.outputs))
    return torch.fx.GraphModule(torch.nn.Module(), graph).forward


def _name_of(target: Any) -> str:
    if str(target).startswith(("aten.as_strided", "aten.sym_stride")):
        raise ValueError("it relies on a layout in memory, which differs between devices")
    if str(target).startswith("aten."):
        # Another device's kernels may lay out their results so that no view is possible.
        return "aten.reshape.default" if target is torch.ops.aten.view.default else str(target)
    if getattr(target, "__module__", None) not in _MODULES:
        raise ValueError(f"{target} is not one of PyTorch's own operators")
    return f"{target.__module__}.{target.__name__}"


def _operator(name: str) -> Any:
    first, *rest = name.split(".")
    return functools.reduce(getattr, rest, torch.ops.aten if first == "aten" else _MODULES[first])
