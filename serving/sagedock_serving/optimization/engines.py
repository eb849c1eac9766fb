"""The inference runtimes. Each opens a graph, and takes its weights from the module."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]
Engine = Callable[[Tensors], list[NDArray[Any]]]
WEIGHT = "sagedock_weight_"
"""The start of a weight's name in a graph. Its position among the module's tensors follows."""
LARGEST_INTEGER = {"onnxruntime": 2**31 - 1, "openvino": 2**24 - 1}
"""In a call's inputs and outputs. OpenVINO compares integers as float32."""


def input_name(position: int) -> str:
    return f"sagedock_input_{position}"


def import_onnxruntime() -> Any:
    # It reports to Microsoft from the moment of its import, before its own switch can be used.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def _open_onnxruntime(graph: bytes, weights: Tensors, threads: int) -> Engine:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Other workers need the cores, and a failed call is run again by PyTorch, which says why.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
    if values:
        options.add_external_initializers(list(weights), values)
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    session.borrowed = weights, values  # keeps their memory alive
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: list(session.run(None, {name: inputs[name] for name in names}))


def _open_openvino(graph: bytes, weights: Tensors, threads: int) -> Engine:
    # The image lacks this, but a model's requirements may bring it.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    model = core.read_model(graph)
    for parameter in model.get_parameters():
        for name in parameter.output(0).get_names() & weights.keys():
            constant = openvino.op.Constant(weights[name], shared_memory=True)
            parameter.output(0).replace(constant.output(0))
            model.remove_parameter(parameter)
    model.validate_nodes_and_infer_types()
    settings = {
        # Otherwise it lowers the precision on processors that have bfloat16.
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        # It keeps kernels for each shape that it has seen, by default thousands.
        "CPU_RUNTIME_CACHE_CAPACITY": 500,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request, names = compiled.create_infer_request(), [port.get_names() for port in compiled.inputs]

    # `borrowed` keeps the weights' memory alive.
    def run(inputs: Tensors, borrowed: object = weights) -> list[NDArray[Any]]:
        ordered = [inputs[name] for known in names for name in known & inputs.keys()]
        request.infer(ordered, share_inputs=False, share_outputs=True)
        return [tensor.data.copy() for tensor in request.output_tensors]

    return run


ENGINES = {"onnxruntime": _open_onnxruntime, "openvino": _open_openvino}
