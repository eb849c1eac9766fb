"""The calls of `horovod.tensorflow`, with callbacks for `fit`."""

from typing import Any

import tensorflow as tf

import horovod.tensorflow
from horovod.tensorflow import *  # noqa: F403
from horovod.tensorflow.keras import callbacks as callbacks
from sagedock_collectives.gradients import DistributedOptimizer
from sagedock_collectives.reduction import Compression


def allreduce(  # type: ignore[no-redef]
    value: Any, name: str | None = None, average: bool | None = None, **options: Any
) -> Any:
    """Unlike in `horovod.tensorflow`, the name comes second."""
    return horovod.tensorflow.allreduce(value, average, name=name, **options)


def load_model(
    filepath: Any,
    custom_optimizers: list[type] | None = None,
    custom_objects: dict[str, Any] | None = None,
    compression: Compression = Compression.none,
) -> Any:
    """Load a model, with its optimizer's state, and make that optimizer distributed."""
    known = {optimizer.__name__: optimizer for optimizer in custom_optimizers or []}
    model = tf.keras.models.load_model(filepath, custom_objects=known | (custom_objects or {}))
    if getattr(model, "optimizer", None) is not None:
        DistributedOptimizer(model.optimizer, compression=compression)
    return model
