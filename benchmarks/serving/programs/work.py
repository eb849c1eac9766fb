"""A handler's own work with no server around it, written the quickest plain way."""

import os
import runpy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import orjson
import torch

from benchmarks.serving.programs import MODEL


class Work:
    """With ENGINE set, a graph that was converted by hand takes the network's place."""

    def __init__(self, folder: str = MODEL) -> None:
        hooks = runpy.run_path(f"{folder}/code/inference.py")
        self._model = hooks["model_fn"](folder)
        self._input_fn = hooks.get("input_fn")
        self._predict_fn = hooks.get("predict_fn", lambda inputs, model: model(inputs))
        if engine := os.environ.get("ENGINE"):
            run = _open(engine, f"{folder}/by-hand.onnx")
            if isinstance(self._model, tuple):
                self._model = self._model[0], lambda **inputs: SimpleNamespace(logits=run(inputs))
            else:
                self._model = lambda pixels: run({"x": pixels})

    def decode(self, body: bytes) -> Any:
        if self._input_fn:
            return self._input_fn(body, "")
        return torch.from_numpy(np.array(orjson.loads(body), np.float32))

    def predict(self, inputs: Any) -> Any:
        with torch.inference_mode():
            return np.asarray(self._predict_fn(inputs, self._model))

    def encode(self, prediction: Any) -> bytes:
        return orjson.dumps(prediction, option=orjson.OPT_SERIALIZE_NUMPY)

    def answer(self, body: bytes) -> bytes:
        return self.encode(self.predict(self.decode(body)))


def _open(engine: str, graph: str) -> Callable[[dict[str, Any]], Any]:
    if engine == "openvino":
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        run = openvino.Core().compile_model(graph, "CPU", settings | {"INFERENCE_NUM_THREADS": 1})
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(graph, options)

        def run(inputs: dict[str, Any]) -> Any:
            return session.run(None, inputs)

    return lambda inputs: run({name: tensor.numpy() for name, tensor in inputs.items()})[0]
