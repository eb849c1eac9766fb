"""TensorFlow's devices and threads, and its defaults for the model_fn family."""

import contextlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from sagedock_contract.errors import UserError
from sagedock_serving.adapters import Adapter
from sagedock_serving.adapters.tensorflow import handlers, layout, sessions
from sagedock_serving.adapters.tensorflow.signatures import DEFAULT_SIGNATURE
from sagedock_serving.handling.artifact import OpenedArtifact
from sagedock_serving.handling.context import Context
from sagedock_serving.handling.handler import Handler
from sagedock_serving.handling.hooks import hooks_of
from sagedock_serving.logs import log
from sagedock_serving.settings import Settings

_MISFIT = re.compile(
    r"incompatible with the layer|Invalid input shape|Could not find matching concrete function"
    r"|Binding inputs to tf.function|Can not cast TensorSpec"
)


class TensorFlow(Adapter):
    def gpu_count(self) -> int:
        return len(tf.config.list_physical_devices("GPU"))

    def start_worker(self, gpu: int | None) -> None:
        if gpu is not None:
            device = tf.config.list_physical_devices("GPU")[gpu]
            tf.config.set_visible_devices(device, "GPU")
            # The first model would otherwise take all of the device's memory.
            tf.config.experimental.set_memory_growth(device, True)

    def set_threads(self, threads: int) -> None:
        # The pools keep their size once an operation has run.
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)

    def native_handler(
        self,
        script: ModuleType | None,
        artifact: OpenedArtifact,
        context: Context,
        settings: Settings,
    ) -> Handler | None:
        hooks = handlers.hooks_of(script)
        # AWS calls only these hooks, so they take precedence over a model_fn.
        if not hooks and hooks_of(script):
            return None
        source = script.__file__ if script else f"no {settings.program}"
        summary = ", ".join(hooks) or "none"
        log.info("Model %r: %s; TensorFlow Serving hooks: %s", context.model_name, source, summary)
        api = sessions.load_model(artifact.folder, context.model_name)
        return handlers.build(hooks, api, settings)

    def load_model(self, folder: Path, named_file: str) -> Any:
        found = layout.find_models(folder, "model")
        name = layout.default_model(found)
        if name is None:
            raise UserError(f"{layout.no_default(found)}, or define model_fn.")
        return tf.saved_model.load(str(found[name][max(found[name])]), tags=["serve"])

    def prepare_model(self, model: Any) -> Any:
        if DEFAULT_SIGNATURE in getattr(model, "signatures", ()) and not hasattr(model, "predict"):
            return _DefaultSignature(model)
        return super().prepare_model(model)

    def predict(self, data: Any, model: Any) -> Any:
        return self.to_numpy(model(data))

    def tensor_to_numpy(self, value: Any) -> Any:
        if isinstance(value, tf.RaggedTensor):
            return value.to_list()
        if not isinstance(value, tf.Tensor | tf.Variable):
            return value
        array = np.asarray(tf.cast(value, tf.float32) if value.dtype == tf.bfloat16 else value)
        if value.dtype == tf.string:
            return np.char.decode(array.astype(bytes), "utf-8", "backslashreplace")
        return array

    def is_misfit(self, error: BaseException) -> bool:
        return isinstance(error, tf.errors.InvalidArgumentError) or bool(_MISFIT.search(str(error)))

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)


class _DefaultSignature:
    """Calls a loaded SavedModel as if it were a Keras model."""

    def __init__(self, model: Any) -> None:
        # A signature does not keep its model's variables alive.
        self._model = model
        self._inputs = model.signatures[DEFAULT_SIGNATURE].structured_input_signature[1]

    def __call__(self, data: Any) -> Any:
        if not isinstance(data, dict):
            if len(self._inputs) != 1:
                raise ValueError(
                    f"The model takes {', '.join(sorted(self._inputs))}. "
                    "Define an input_fn that returns a dict of them."
                )
            data = dict.fromkeys(self._inputs, data)
        feeds = {name: tf.cast(data[name], spec.dtype) for name, spec in self._inputs.items()}
        outputs = self._model.signatures[DEFAULT_SIGNATURE](**feeds)
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs
