"""Exports a module with torch.export, which refuses to branch on values and records its shapes."""

import functools
import re
from collections.abc import Collection
from typing import Any

import msgspec
import torch

from sagedock_serving.executor import engines, programs
from sagedock_serving.optimization.calls import ForwardCall, Result
from sagedock_serving.optimization.stored import CannotOptimize
from sagedock_serving.optimization.weights import Weights, digest_of

Dimension = tuple[int, int]
"""A tensor's position in a call, and one of its axes."""
# These have quicker kernels than their parts, and say more about which axis is which.
_KEPT_WHOLE = {
    *("linear", "matmul", "scaled_dot_product_attention", "conv1d", "conv2d", "conv3d"),
    *("group_norm", "glu", "hardswish", "hardsigmoid", "masked_fill", "lstm", "gru"),
    *("max_pool2d", "adaptive_avg_pool2d", "reflection_pad2d"),
    *("upsample_bilinear2d", "upsample_nearest2d", "upsample_bicubic2d"),
}


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """A wrapper that takes and returns bare tensors, as exporters want."""

    def __init__(self, module: Any, call: ForwardCall) -> None:
        super().__init__()
        self.training = False
        self.module, self._with_tensors = module, call.with_tensors

    def forward(self, *tensors: Any) -> Any:
        arguments, keywords = self._with_tensors(tensors)
        return tuple(Result(self.module(*arguments, **keywords)).tensors)


class Export:
    def __init__(self, module: Any, call: ForwardCall, free: Collection[Dimension]) -> None:
        """The `free` dimensions may vary, as far as the module's code allows."""
        self.module, self.call = module, call
        self.axes = [
            [axis for axis in range(tensor.dim()) if (position, axis) in free]
            for position, tensor in enumerate(call.tensors)
        ]
        self.program: Any = None
        """None for TorchScript, which only ONNX's older exporter reads."""
        if isinstance(module, torch.jit.ScriptModule):
            pairs = zip(call.tensors, self.axes, strict=True)
            is_free = [n in own for tensor, own in pairs for n in range(tensor.dim())]
            terms = [f"sizes[{n}] == {size}" for n, size in enumerate(call.sizes) if not is_free[n]]
        else:
            self.program = self._trace()
            terms = self._conditions()
        self.shapes = " and ".join(terms) or "True"

    @functools.cached_property
    def simplified(self) -> Any:
        """The program in a small set of operators, none of which writes to its arguments."""
        if self.program is None:
            raise CannotOptimize("it is TorchScript, which torch.export does not read")
        table = torch.export.default_decompositions().materialize()
        for operator in list(table):
            name = operator.__name__.partition(".")[0]
            is_kernel = torch.Tag.pointwise in operator.tags and not name.endswith("_")
            if name in _KEPT_WHOLE or (is_kernel and name not in ("where", "clone")):
                del table[operator]
        return self.program.run_decompositions(table)

    def for_pytorch(self, weights: Weights) -> tuple[bytes, list[int]]:
        """The graph for the engine of that name, and the sizes of the tables that it looks up."""
        program, held = self.simplified, self.simplified.state_dict | self.simplified.constants
        positions = {digest: position for position, digest in enumerate(weights.digests)}
        names: list[str] = []
        constants: dict[str, Any] = {}
        for spec in program.graph_signature.input_specs[: -len(self.axes)]:
            if (position := positions.get(digest_of(held[spec.target]))) is None:
                names.append(f"constant_{len(constants)}")
                constants[names[-1]] = held[spec.target].numpy(force=True)
            else:
                names.append(engines.weight_name(position))
        graph = torch.fx.Graph()
        graph.output(graph.graph_copy(program.graph, {}))
        sizes = _expose_indexes(graph)
        names += map(engines.input_name, range(len(self.axes)))
        return msgspec.msgpack.encode(programs.describe(graph, names, constants)), sizes

    def _trace(self) -> Any:
        # torch.export treats a size of 1 as a constant.
        example = tuple(
            each.repeat([2 if n in own and size == 1 else 1 for n, size in enumerate(each.shape)])
            for each, own in zip(self.call.tensors, self.axes, strict=True)
        )
        dynamic = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in self.axes)
        flat = _Flat(self.module, self.call)
        return torch.export.export(flat, example, dynamic_shapes=(dynamic,))

    def _conditions(self) -> list[str]:
        inputs = self.program.graph.find_nodes(op="placeholder")[-len(self.axes) :]
        sizes = [size for node in inputs for size in node.meta["val"].shape]
        terms = [f"sizes[{n}] == {size}" for n, size in enumerate(sizes) if isinstance(size, int)]
        if symbolic := [n for n, size in enumerate(sizes) if not isinstance(size, int)]:
            known, free = sizes[symbolic[0]].node.shape_env, [sizes[n] for n in symbolic]
            guards = known.produce_guards_expression(free, ignore_static=False) or "True"
            # Its conditions start at 2. What a size of 1 gives is compared, here and when served.
            size_of = [f"max(sizes[{n}], 2)" for n in symbolic]
            terms.append(re.sub(r"L\['t(\d+)'\]", lambda name: size_of[int(name[1])], guards))
        return terms


def _expose_indexes(graph: Any) -> list[int]:
    """Make an output of each lookup's indexes, and return the sizes of their tables.

    The lookups are kept in range, since on a GPU one that is not ends the process.
    """
    aten, output, sizes = torch.ops.aten, graph.output_node(), []
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)  # it names the CPU, and float32
        elif node.target in (
            aten.embedding.default,
            aten.gather.default,
            aten.index_select.default,
        ):
            axis, place = (0, 1) if node.target is aten.embedding.default else (node.args[1], 2)
            if isinstance(size := node.args[0].meta["val"].shape[axis], int):
                indexes = node.args[place]
                with graph.inserting_before(node):
                    inside = graph.call_function(aten.clamp.default, (indexes, 0, size - 1))
                node.update_arg(place, inside)
                output.update_arg(0, (*output.args[0], indexes))
                sizes.append(size)
    return sizes
