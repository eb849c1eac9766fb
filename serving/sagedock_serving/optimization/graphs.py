"""Converts an export to an ONNX graph that refers to its weights and does not hold them."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from sagedock_serving.executor import engines
from sagedock_serving.optimization.exports import Export
from sagedock_serving.optimization.pushdown import push_down_gathers
from sagedock_serving.optimization.stored import CannotOptimize
from sagedock_serving.optimization.weights import Weights, digest_of

_SMALLEST_NAMED_BYTES = 1024
_READ_SHAPES = {"aten::size", "aten::dim", "aten::len", "aten::numel"}
_READ_VALUES = {
    *("aten::Bool", "aten::Int", "aten::Float", "aten::item", "aten::equal", "aten::allclose"),
    *("aten::IntImplicit", "aten::FloatImplicit", "aten::ScalarImplicit", "prim::tolist"),
}


def convert(export: Export) -> tuple[Any, list[int]]:
    """The ONNX model, and the sizes of the tables that it looks up."""
    names = list(map(engines.input_name, range(len(export.axes))))
    if export.program is None:
        model = _convert_script(export, names)
    else:
        options = {"input_names": names, "optimize": False, "verbose": False}
        model = torch.onnx.export(export.program, **options).model
    LiftConstantsToInitializersPass()(model)
    return model, _expose_indexes(model.graph)


def _convert_script(export: Export, names: list[str]) -> Any:
    """Export TorchScript, whose branches and loops become the graph's own."""
    module, call, axes = export.module, export.call, export.axes
    code = module.inlined_graph  # its nodes live only as long as it does
    if any(map(_depends_on_values, code.findAllNodes("prim::RaiseException"))):
        raise CannotOptimize("it raises an error for some values, which a graph cannot")
    saved = io.BytesIO()
    torch.onnx.export(
        # The exporter rewrites the code of the module that it is given.
        torch.jit.load(io.BytesIO(module.save_to_buffer())),
        (*call.arguments, call.keywords),
        saved,
        dynamo=False,
        input_names=names,
        dynamic_axes={
            name: {axis: f"{name}_{axis}" for axis in own}
            for name, own in zip(names, axes, strict=True)
        },
        do_constant_folding=False,
    )
    return ir.from_proto(onnx.load_from_string(saved.getvalue()))


def _depends_on_values(node: Any) -> bool:
    """Whether reaching this TorchScript node is decided by more than shapes and attributes."""
    sources = []
    while node := node.owningBlock().owningNode():
        sources += [value.node() for value in node.inputs()]
    seen = set()
    for source in sources:
        if source.kind() in _READ_VALUES and any(
            v.type().str() == "Tensor" for v in source.inputs()
        ):
            return True
        if source.kind() not in _READ_SHAPES and source not in seen:
            seen.add(source)
            results = (value for block in source.blocks() for value in block.outputs())
            sources += [value.node() for value in (*source.inputs(), *results)]
    return False


def _expose_indexes(graph: Any) -> list[int]:
    """Make an output of each lookup's indexes, and return the sizes of their tables."""
    sizes: list[int] = []
    for node in list(graph):
        is_table = node.op_type == "Gather" and node.inputs[0].is_initializer()
        if is_table or node.op_type in ("GatherElements", "ScatterElements"):
            table, indexes = node.inputs[:2]
            copy = ir.node("Cast", [indexes], {"to": int(ir.DataType.INT64)})
            graph.append(copy)
            copy.outputs[0].name = f"sagedock_indexes_{len(sizes)}"
            copy.outputs[0].dtype = ir.DataType.INT64
            graph.outputs.append(copy.outputs[0])
            shape = table.const_value.shape if is_table else table.shape
            size = shape and shape[node.attributes.get_int("axis", 0)]
            sizes.append(size if isinstance(size, int) else 2**31)
    return sizes


def quantized(model: Any) -> Any:
    """A copy with the weights of its matrix products in int8. Convolutions would get slower."""
    onnxruntime = engines.import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        whole, folded, result = (Path(folder, f"{name}.onnx") for name in "abc")
        ir.save(model, whole)
        # A transposed weight must first become a constant.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)
        onnxruntime.InferenceSession(whole, options, ["CPUExecutionProvider"])
        stripped = onnx.load(folded)
        # The quantizer transposes some weights, and would then trip over their recorded shapes.
        del stripped.graph.value_info[:]
        # Seven bits, since processors without VNNI overflow on eight.
        quantize_dynamic(stripped, result, ["MatMul"], per_channel=True, reduce_range=True)
        return ir.from_proto(onnx.load(result))


def without_weights(model: Any, weights: Weights) -> Any:
    """A copy in which each large weight is an input. Weights are recognized by their values."""
    model = model.clone()
    positions = {digest: position for position, digest in enumerate(weights.digests)}
    inputs: dict[int, Any] = {}
    for value in list(model.graph.initializers.values()):
        if value.const_value.nbytes < _SMALLEST_NAMED_BYTES:
            continue
        position = positions.get(digest_of(torch.from_numpy(value.const_value.numpy())))
        if position is not None and not value.is_graph_output():
            tensor = value.const_value
            named = ir.val(engines.weight_name(position), tensor.dtype, tensor.shape)
            value.replace_all_uses_with(inputs.setdefault(position, named))
            del model.graph.initializers[value.name]
    model.graph.inputs.extend(inputs.values())
    # Only now, or it would fold the weights into new ones, which would have to be stored.
    onnxscript.optimizer.optimize(model)
    push_down_gathers(model.graph)
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return model


def serialized(model: Any, engine: str) -> bytes:
    """The graph's bytes, in the form that the engine needs.

    OpenVINO can turn an input into a constant. ONNX Runtime can fill in only external data.
    """
    proto = ir.to_proto(model)
    named: Sequence[Any] = [e for e in proto.graph.input if e.name.startswith(engines.WEIGHT)]
    for each in named if engine == "onnxruntime" else ():
        kind = each.type.tensor_type
        tensor = proto.graph.initializer.add(name=each.name, data_type=kind.elem_type)
        tensor.dims.extend(axis.dim_value for axis in kind.shape.dim)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="module")
        proto.graph.input.remove(each)
    return bytes(proto.SerializeToString())
