"""Finds the operations in a graph that an engine computes otherwise than PyTorch for some values.

No trial can be relied on to hit those values, so such a graph is kept from that engine.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from sagedock_serving.executor.engines import LARGEST_INTEGER, WEIGHT
from sagedock_serving.optimization.stored import CannotOptimize

_RANDOM = ("Random", "Multinomial", "Bernoulli")
# The output of each that depends on which of several equal values is chosen.
_CHOICES = {"ArgMax": 0, "ArgMin": 0, "Hardmax": 0, "NonMaxSuppression": 0, "TopK": 1, "MaxPool": 1}
_SCATTERS = ("ScatterND", "ScatterElements")
_READ_SHAPES = ("Shape", "Size")
# The inputs whose values each one passes on as they are.
_MOVES = {
    "Where": slice(1, None),
    "Concat": slice(None),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "Slice", "Split"), slice(1)),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), slice(1)),
    **dict.fromkeys(("Identity", "Expand", "Tile"), slice(1)),
}
_CASTS = ("Cast", "CastLike")
_WIDE = (ir.DataType.INT32, ir.DataType.INT64)
# ONNX Runtime does these in integers. Div is left out, as exporters round it wrongly below zero.
_INTEGER_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Min", "Max", "Clip", "CumSum", "MatMul", "Mod"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift", "ReduceMax", "ReduceMin"),
    *("NonZero", "Pad", "Range", "If", "Loop", *_SCATTERS, *_MOVES),
    *("DynamicQuantizeLinear", "MatMulInteger"),  # the int8 that was asked for
}


def require_exact(graph: bytes, engine: str) -> None:
    model = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load_from_string(graph)))
    # What depends on the inputs' values, and the part of that which is still as it was given.
    varying = {value for value in model.graph.inputs if not str(value.name).startswith(WEIGHT)}
    given = set(varying)
    for node in _in_order(model.graph, varying):
        kind = node.op_type
        if kind.startswith(_RANDOM):
            raise CannotOptimize("it draws random numbers")
        if _breaks_ties(node, varying):
            raise CannotOptimize(f"an engine may break ties in its {kind} otherwise than PyTorch")
        if varying.isdisjoint(node.inputs) or kind in _READ_SHAPES:
            continue
        varying.update(node.outputs)
        if _only_passes_on(node, given):
            given.update(node.outputs)
        elif any(map(_is_integer, filter(_is_used, node.outputs))) and not (
            engine == "onnxruntime" and _is_exact_on_onnxruntime(node, given)
        ):
            raise CannotOptimize(f"{engine} is not exact for its {kind} of large integers")


def _in_order(graph: Any, varying: set[Any]) -> Iterator[Any]:
    """Each node, after those of its branches or body, which pass on to it what varies."""
    for node in graph:
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH:
                varying.update(attribute.value.inputs)
                yield from _in_order(attribute.value, varying)
                if not varying.isdisjoint(attribute.value.outputs):
                    varying.update(node.outputs)
        yield node


def _breaks_ties(node: Any, varying: set[Any]) -> bool:
    if node.op_type in _SCATTERS:
        # Which of the values for a repeated index stays.
        is_overwriting = node.attributes.get_string("reduction", "none") == "none"
        return is_overwriting and node.inputs[1] in varying
    first = _CHOICES.get(node.op_type)
    return first is not None and any(map(_is_used, node.outputs[first:]))


def _only_passes_on(node: Any, given: set[Any]) -> bool:
    """Whether it makes no new number, so that the guards' limit on a call's integers still holds.

    That is all that OpenVINO may do with integers, which it computes as floats or in 32 bits.
    """
    source, result = node.inputs[0], node.outputs[0]
    if result.dtype == ir.DataType.BOOL:
        return True
    if node.op_type in _CASTS:
        is_widened = _is_integer(source) and result.dtype in _WIDE
        is_kept = source.dtype in (result.dtype, ir.DataType.BOOL)
        return source in given and (is_widened or is_kept)
    moved = _MOVES.get(node.op_type)
    return bool(moved) and all(each in given or _is_small(each) for each in node.inputs[moved])


def _is_exact_on_onnxruntime(node: Any, given: set[Any]) -> bool:
    source = node.inputs[0]
    if node.op_type in _CASTS:
        # Exporters divide and clamp integers as floats.
        return _is_integer(source) or source in given
    # It sums integers as doubles.
    return node.op_type in _INTEGER_ARITHMETIC or (node.op_type == "ReduceSum" and source in given)


def _is_used(value: Any) -> bool:
    return bool(value.uses() or value.is_graph_output())


def _is_integer(value: Any) -> bool:
    """Whether it is an integer, or may be one."""
    return value.dtype is None or bool(value.dtype.is_integer())


def _is_small(value: Any) -> bool:
    constant = ir.convenience.get_const_tensor(value) if _is_integer(value) else None
    limit = LARGEST_INTEGER["openvino"]
    return constant is not None and bool((np.abs(constant.numpy().astype(float)) <= limit).all())
