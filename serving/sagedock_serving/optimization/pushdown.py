"""Moves the choice of one position earlier in an ONNX graph, so that no other is computed.

A transformer that classifies reads only its first token. After the last attention each position
is computed alone, which is three quarters of a layer.
"""

from typing import Any

import onnx_ir as ir

_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Pow", "Erf", "Gelu", "Relu", "Sigmoid", "Tanh"}
_RANK, _POSITIONS = 3, 1  # rows, positions and features


def push_down_gathers(graph: Any) -> None:
    for gather in [node for node in graph if _takes_first_position(node)]:
        moved = {gather}
        # Backwards, so that each node comes after all that use it.
        for node in reversed(graph):
            users = {use.node for value in node.outputs for use in value.uses()}
            is_output = any(value.is_graph_output() for value in node.outputs)
            if users and users <= moved and not is_output and _keeps_positions_apart(node):
                moved.add(node)
        if moved != {gather}:
            _move_before(gather, [node for node in graph if node in moved])


def _takes_first_position(node: Any) -> bool:
    """The first is also there in an operand that is broadcast."""
    if node.op_type != "Gather" or node.attributes.get_int("axis", 0) != _POSITIONS:
        return False
    index = ir.convenience.get_const_tensor(node.inputs[1])
    return _rank(node.inputs[0]) == _RANK and index is not None and index.numpy().tolist() == 0


def _keeps_positions_apart(node: Any) -> bool:
    ranks = list(map(_rank, node.inputs))
    if node.op_type == "MatMul":
        return ranks == [_RANK, 2]
    if node.op_type == "LayerNormalization":
        is_plain = node.attributes.get_int("axis", -1) == -1 and len(node.outputs) == 1
        return is_plain and ranks[0] == _RANK and {*ranks[1:]} == {1}
    return node.op_type in _ELEMENTWISE and _RANK in ranks and {*ranks} <= {0, 1, _RANK}


def _move_before(gather: Any, nodes: list[Any]) -> None:
    """The nodes are in the graph's order, and end with the Gather."""
    graph, name = gather.graph, gather.outputs[0].name
    first = ir.node("Constant", [], {"value_int": 0})
    first.outputs[0].name = f"{name}_position"
    graph.insert_before(nodes[0], first)
    for number, node in enumerate(nodes[:-1]):
        for place, value in enumerate(node.inputs):
            if _rank(value) == _RANK and value.producer() not in nodes:
                early = ir.node("Gather", [value, first.outputs[0]], {"axis": _POSITIONS})
                early.outputs[0].name = f"{name}_early_{number}_{place}"
                graph.insert_before(node, early)
                node.replace_input_with(place, early.outputs[0])
        node.outputs[0].shape = None
    gather.op_type = "Identity"
    gather.attributes.clear()
    gather.resize_inputs(1)


def _rank(value: Any) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)
