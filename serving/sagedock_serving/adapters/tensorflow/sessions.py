"""Runs a SavedModel as TensorFlow Serving does: as a graph in a session.

That treats TensorFlow 1's and 2's alike, and rebuilds none of a model's Python objects.
"""

import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import json_format  # type: ignore[import-untyped]
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from sagedock_contract.errors import UserError
from sagedock_serving.adapters.tensorflow import layout, warmup
from sagedock_serving.adapters.tensorflow.api import Api
from sagedock_serving.adapters.tensorflow.signatures import (
    DEFAULT_SIGNATURE,
    Features,
    InputSpec,
    ModelSignature,
    SavedModel,
    SignatureMismatch,
    Tensors,
)
from sagedock_serving.logs import log

_REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError)


def load_model(folder: Path, root_name: str) -> Api:
    """Every version of every SavedModel in the folder."""
    found = layout.find_models(folder, root_name)
    default = layout.default_model(found)
    models = {
        name: {number: _load_version(path) for number, path in versions.items()}
        for name, versions in found.items()
    }
    return Api(models, default)


def _load_version(path: Path) -> SavedModel:
    session = tf.compat.v1.Session(graph=tf.Graph())
    definitions = _restore(session, path).signature_def
    signatures = {
        name: _signature(session, definition, eagerly=name == DEFAULT_SIGNATURE)
        for name, definition in sorted(definitions.items())
        if not name.startswith("__") and _is_dense(definition)
    }
    if not signatures:
        raise UserError(
            f"The SavedModel in {path} has no signature of dense tensors. "
            "Save it with tf.saved_model.save(model, path, signatures=...), or define model_fn."
        )
    for name, signature in signatures.items():
        log.info("Loaded %s: %s takes %s", path, name, signature)
    warmup.replay(path, signatures)
    metadata = {
        name: json_format.MessageToDict(definitions[name], preserving_proto_field_name=True)
        for name in signatures
    }
    return SavedModel(signatures, metadata, _serialize_example)


def _restore(session: Any, path: Path) -> Any:
    logger = tf.get_logger()
    level = logger.level
    # The loader would tell users to stop calling it.
    logger.setLevel(logging.ERROR)
    try:
        return tf.compat.v1.saved_model.load(session, ["serve"], str(path), clear_devices=True)
    finally:
        logger.setLevel(level)


def _is_dense(definition: Any) -> bool:
    """Whether it has no sparse or ragged tensor. Those have no form in the REST API."""
    return all(info.name for info in (*definition.inputs.values(), *definition.outputs.values()))


def _signature(session: Any, definition: Any, eagerly: bool) -> ModelSignature:
    feeds = {key: info.name for key, info in sorted(definition.inputs.items())}
    outputs = {key: info.name for key, info in sorted(definition.outputs.items())}
    fetches = sorted(set(outputs.values()) - set(feeds.values()))

    @functools.cache
    def optimized() -> Any:
        # Session.run would refuse inputs of another rank, which TensorFlow Serving lets through.
        # This call is private, and can go once the public make_callable skips that check too.
        options = CallableOptions(feed=feeds.values(), fetch=fetches)
        return session._make_callable_from_options(options) if fetches else lambda *_: ()

    def run(tensors: Tensors) -> Tensors:
        values = {name: tensors[key] for key, name in feeds.items()}
        try:
            values |= zip(fetches, optimized()(*values.values()), strict=True)
        except _REFUSALS as error:
            raise SignatureMismatch(error.message) from None
        return {key: np.asarray(values[name]) for key, name in outputs.items()}

    if eagerly:
        optimized()
    return ModelSignature({key: _input(key, definition.inputs[key], session) for key in feeds}, run)


def _input(name: str, info: Any, session: Any) -> InputSpec:
    """Describe an input, with the graph's dtype, since a signature may declare a wrong one."""
    dtype = session.graph.get_tensor_by_name(
        info.name if ":" in info.name else f"{info.name}:0"
    ).dtype
    shape = info.tensor_shape
    sizes = None if shape.unknown_rank else tuple(dimension.size for dimension in shape.dim)
    return InputSpec(name, np.dtype(dtype.as_numpy_dtype), sizes)


def _serialize_example(features: Features) -> bytes:
    example = tf.train.Example()
    for name, values in features.items():
        feature = example.features.feature[name]
        lists = {"O": feature.bytes_list, "f": feature.float_list, "i": feature.int64_list}
        lists[values.dtype.kind].value.extend(values.tolist())
    return bytes(example.SerializeToString())
