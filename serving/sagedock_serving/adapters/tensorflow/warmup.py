"""Replays the requests that a SavedModel carries for TensorFlow Serving to warm it up with.

Their messages are defined in a package that the image lacks, so fields go by number.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import empty_pb2  # type: ignore[import-untyped]
from tensorflow.core.framework.tensor_pb2 import TensorProto

from sagedock_serving.adapters.tensorflow.signatures import DEFAULT_SIGNATURE, ModelSignature
from sagedock_serving.logs import log

_FILE = "assets.extra/tf_serving_warmup_requests"
# TensorFlow Serving's own limit.
_MAX_RECORDS = 1000
# In a PredictionLog.
_CLASSIFY, _REGRESS, _PREDICT = 2, 3, 6


def replay(model: Path, signatures: dict[str, ModelSignature]) -> None:
    """Run the warm-up requests. A failure is only a warning, since the model can still answer."""
    if not (path := model / _FILE).is_file():
        return
    count = 0
    try:
        for record in itertools.islice(tf.data.TFRecordDataset(str(path)), _MAX_RECORDS):
            for kind in (_PREDICT, _CLASSIFY, _REGRESS):
                for request in _fields(record.numpy(), kind, 1):
                    _run(request, kind, signatures)
                    count += 1
    except Exception as error:
        log.warning("Warming up with %s stopped after %d requests: %r", path, count, error)
    else:
        log.info("Warmed up with %d requests from %s", count, path)


def _run(request: bytes, kind: int, signatures: dict[str, ModelSignature]) -> None:
    signature = signatures[b"".join(_fields(request, 1, 3)).decode() or DEFAULT_SIGNATURE]
    feeds: dict[str, Any] = {}
    if kind == _PREDICT:
        for entry in _fields(request, 2):
            name, tensor = (b"".join(_fields(entry, number)) for number in (1, 2))
            feeds[name.decode()] = tf.make_ndarray(TensorProto.FromString(tensor))
    else:
        context = b"".join(_fields(request, 2, 2, 2))
        examples = [*_fields(request, 2, 1, 1), *_fields(request, 2, 2, 1)]
        feeds = dict.fromkeys(signature.inputs, np.array([context + e for e in examples], object))
    signature.run(feeds)


def _fields(message: bytes, number: int, *within: int) -> Iterator[bytes]:
    """Each value at this path of field numbers."""
    # Not at the top, since old requirements often pin a protobuf that lacks it.
    from google.protobuf import unknown_fields

    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        if field.field_number == number:
            yield from _fields(field.data, *within) if within else [field.data]
