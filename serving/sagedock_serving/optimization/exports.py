"""Exports a module with torch.export, which refuses to branch on values and records its shapes."""

import functools
import operator
import re
from collections.abc import Collection
from typing import Any

import msgspec
import torch

from sagedock_serving.executor import engines, programs
from sagedock_serving.optimization.calls import ForwardCall, Result
from sagedock_serving.optimization.extremes import name_of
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
    *("index_add", "index_copy", "index_fill"),  # their parts treat a negative index otherwise
}
# Each takes a table, an axis and indexes.
_ALONG_AN_AXIS = (
    *("gather", "index_select", "index_add", "index_copy", "index_fill", "index_reduce"),
    *("scatter", "scatter_add", "scatter_reduce"),
)
# A GPU asserts things about their arguments' values that no clamp ensures.
_UNGUARDED = ("take", "put", "masked_scatter", "repeat_interleave", "max_unpool2d", "max_unpool3d")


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
        for each in list(table):
            name = each.__name__.partition(".")[0]
            is_kernel = torch.Tag.pointwise in each.tags and not name.endswith("_")
            if name in _KEPT_WHOLE or (is_kernel and name not in ("where", "clone")):
                del table[each]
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
    """Keep each lookup in range, since on a GPU one that is not ends the process.

    A last output says whether any was not. It must be 0, like an index into a table of size 1,
    and so that size is returned.
    """
    aten, call, faults = torch.ops.aten, graph.call_function, []

    def clamped(table: Any, axis: int, indexes: Any, wraps: bool = False) -> Any:
        size = call(aten.sym_size.int, (table, axis)) if table.meta["val"].dim() else 1
        least = call(operator.neg, (size,)) if wraps else 0
        inside = call(aten.clamp.default, (indexes, least, call(operator.sub, (size, 1))))
        faults.append(call(aten.ne.Tensor, (indexes, inside)))
        return inside

    for node in list(graph.nodes):
        name, arguments = name_of(node), node.args
        is_bag = name.startswith("_embedding_bag")
        if name in _UNGUARDED or (is_bag and name_of(arguments[2]) != "arange"):
            raise CannotOptimize(f"a bad value in its {name} would end a GPU's process")
        with graph.inserting_before(node):
            if name == "embedding" or is_bag:
                node.update_arg(1, clamped(arguments[0], 0, arguments[1]))
            elif name in _ALONG_AN_AXIS:
                wraps = name == "index_fill"
                node.update_arg(2, clamped(arguments[0], arguments[1], arguments[2], wraps))
            elif name in ("index", "_unsafe_index", "index_put"):
                axis, inside = 0, []
                for each in arguments[1]:
                    is_mask = each and each.meta["val"].dtype in (torch.bool, torch.uint8)
                    is_kept = is_mask or each is None
                    inside.append(each if is_kept else clamped(arguments[0], axis, each, True))
                    axis += each.meta["val"].dim() if is_mask else 1
                node.update_arg(1, inside)
            elif name == "_assert_async":
                faults.append(call(aten.logical_not.default, arguments[:1]))
        # The second names the CPU, and float32.
        if name in ("_assert_async", "_assert_tensor_metadata"):
            graph.erase_node(node)
    if not faults:
        return []
    output = graph.output_node()
    with graph.inserting_before(output):
        # One output, since each costs a copy from the GPU.
        flat = [call(aten.reshape.default, (each, [-1])) for each in faults]
        is_outside = call(aten.any.default, (call(aten.cat.default, (flat,)),))
    output.update_arg(0, (*output.args[0], is_outside))
    return [1]
