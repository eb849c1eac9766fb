"""The inference runtimes. Each opens a graph, and is given the weights that it names."""

import functools
import os
import queue
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]
WEIGHT = "sagedock_weight_"
"""The start of a weight's name in a graph. Its position among the module's tensors follows."""
PYTORCH = "pytorch"
LARGEST_INTEGER = {"onnxruntime": 2**31 - 1, "openvino": 2**24 - 1, PYTORCH: 2**63}
"""In a call's inputs and outputs. OpenVINO compares integers as float32."""
_CUDNN = ("aten.conv", "aten.lstm", "aten.gru", "aten.rnn")
_gpus: set[Any] = set()


@dataclass(frozen=True)
class Options:
    precision: str
    threads: int
    lanes: int = 1
    """How many calls may run at once, each with those threads."""
    gpu: int | None = None
    """The one to use, if the engine can and the machine has it."""
    tf32: bool = True
    note: Path = Path()
    """A file that exists once a capture of the graph has failed."""


class Engine(ABC):
    """It may be called from several threads at once."""

    is_on_gpu = False
    rounding = 0.0
    """How far its results may be from a CPU's, with nothing wrong."""
    replayed = False
    """Whether the last call came from a CUDA graph."""

    @abstractmethod
    def __call__(self, inputs: Tensors) -> list[NDArray[Any]]: ...


def weight_name(position: int) -> str:
    return f"{WEIGHT}{position}_"


def input_name(position: int) -> str:
    return f"sagedock_input_{position}"


def import_onnxruntime() -> Any:
    # It reports to Microsoft from the moment of its import, before its own switch can be used.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def return_free_memory() -> None:
    for gpu in list(_gpus):
        gpu.return_free_memory()


class _OnnxRuntime(Engine):
    def __init__(self, graph: bytes, weights: Tensors, options: Options) -> None:
        onnxruntime = import_onnxruntime()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.threads
        # Other workers need the cores, and a failed call is run again by PyTorch, which says why.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        settings.log_severity_level = 4
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        if values:
            settings.add_external_initializers(list(weights), values)
        self._session = onnxruntime.InferenceSession(graph, settings, ["CPUExecutionProvider"])
        self._session.borrowed = weights, values  # keeps their memory alive
        self._names = [each.name for each in self._session.get_inputs()]

    def __call__(self, inputs: Tensors) -> list[NDArray[Any]]:
        return list(self._session.run(None, {name: inputs[name] for name in self._names}))


class _OpenVino(Engine):
    def __init__(self, graph: bytes, weights: Tensors, options: Options) -> None:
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
            "INFERENCE_NUM_THREADS": options.threads * options.lanes,
            "NUM_STREAMS": options.lanes,
            # It keeps kernels for each shape that it has seen, by default thousands.
            "CPU_RUNTIME_CACHE_CAPACITY": 500,
        }
        compiled = core.compile_model(model, "CPU", settings)
        self._names = [port.get_names() for port in compiled.inputs]
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(options.lanes):
            self._requests.put(compiled.create_infer_request())
        self._borrowed = weights  # keeps their memory alive

    def __call__(self, inputs: Tensors) -> list[NDArray[Any]]:
        ordered = [inputs[name] for known in self._names for name in known & inputs.keys()]
        request = self._requests.get()
        try:
            request.infer(ordered, share_inputs=False, share_outputs=True)
            return [tensor.data.copy() for tensor in request.output_tensors]
        finally:
            self._requests.put(request)


class _PyTorch(Engine):
    """The only one for GPUs, and for 16-bit numbers."""

    def __init__(self, graph: bytes, weights: Tensors, options: Options) -> None:
        import torch

        from sagedock_serving.executor import cuda, programs

        self._torch, self._options = torch, options
        self._dtype = getattr(torch, options.precision)
        self._gpu = gpu = None if options.gpu is None else cuda.find(options.gpu)
        program = msgspec.msgpack.decode(graph, type=programs.Program)
        arrays = dict(weights)
        for name, (kind, shape, content) in program.constants.items():
            arrays[name] = np.frombuffer(bytearray(content), kind).reshape(shape)
        self._device = gpu.device if gpu else torch.device("cpu")
        place, factors, tensors = (
            gpu.place if gpu else torch.Tensor.to,
            programs.factors(program),
            [],
        )
        for number, name in enumerate(name for name in program.inputs if name in arrays):
            tensor = torch.from_numpy(arrays[name])
            # Rounded now, and not in every call.
            tensors.append(place(tensor, self._dtype if number in factors else tensor.dtype))
        self._function = functools.partial(programs.build(program, self._device), *tensors)
        self._names = program.inputs[len(tensors) :]
        if gpu:
            _gpus.add(gpu)
            self.is_on_gpu = True
            if options.tf32 and any(step[0].startswith(_CUDNN) for step in program.steps):
                self.rounding = cuda.TF32_ROUNDING

    def __call__(self, inputs: Tensors) -> list[NDArray[Any]]:
        torch, options = self._torch, self._options
        tensors = [torch.from_numpy(inputs[name]) for name in self._names]
        is_lower = self._dtype != torch.float32
        lower = self._dtype if is_lower else None
        precision = torch.autocast(self._device.type, lower, is_lower, cache_enabled=False)
        with torch.inference_mode(), precision:
            if self._gpu:
                outputs, self.replayed = self._gpu.run(
                    self._function, tensors, options.tf32, options.note
                )
            else:
                if torch.get_num_threads() < options.threads:
                    torch.set_num_threads(options.threads)
                outputs = self._function(*tensors)
        return [(each.float() if each.is_floating_point() else each).numpy() for each in outputs]


ENGINES: dict[str, Callable[[bytes, Tensors, Options], Engine]] = {
    "onnxruntime": _OnnxRuntime,
    "openvino": _OpenVino,
    PYTORCH: _PyTorch,
}
