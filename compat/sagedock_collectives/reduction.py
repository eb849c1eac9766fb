"""Reduces tensors across the ranks, eagerly or inside `tf.function`."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sagedock_collectives import session
from sagedock_contract.errors import UserError

# Small tensors travel together, in copies of about this size at most.
_BUCKET_BYTES = 64 * 2**20


class ReduceOp(enum.Enum):
    AVERAGE = enum.auto()
    SUM = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()


class Compression(enum.Enum):
    """How floats are rounded before they are reduced."""

    none = enum.auto()
    fp16 = enum.auto()

    def compress(self, tensor: tf.Tensor) -> tuple[tf.Tensor, Any]:
        is_rounded = self is Compression.fp16 and tensor.dtype.is_floating
        return tf.cast(tensor, tf.float16) if is_rounded else tensor, tensor.dtype

    def decompress(self, tensor: tf.Tensor, context: Any) -> tf.Tensor:
        return tf.cast(tensor, context)


def on_host(function: Callable[..., Any], tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Call a function of arrays that returns as many, of the same types.

    The op is stateful, so `tf.function` runs such calls in program order on every rank.
    """
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise UserError(
            "Collectives cannot run in TensorFlow 1's graph mode, whose order of operations "
            "differs between ranks. Keep eager execution on, and use tf.function."
        )
    results = tf.numpy_function(function, tensors, [tensor.dtype for tensor in tensors])
    return list(tf.nest.flatten(results))


def scaled(tensor: Any, factor: float) -> Any:
    return tensor if factor == 1 else tf.math.scalar_mul(factor, tensor)


def reduce_dense(tensors: Sequence[tf.Tensor], op: ReduceOp, name: str = "") -> list[tf.Tensor]:
    if not isinstance(op, ReduceOp):
        raise UserError(f"op is {op!r}. Use Average, Sum, Min or Max.")
    results = list(tensors)
    if session.size() == 1:
        return results
    for bucket in _buckets(tensors):
        flat = [tf.reshape(tensors[index], [-1]) for index in bucket]
        reduced = _reduce_vector(tf.concat(flat, 0), op, name)
        parts = tf.split(
            reduced, tf.stack([tf.size(part, tf.int64) for part in flat]), num=len(flat)
        )
        for index, part in zip(bucket, parts, strict=True):
            results[index] = tf.reshape(part, tf.shape(tensors[index]))
    return results


def concatenate(tensor: tf.Tensor, name: str = "") -> tf.Tensor:
    """Every rank's rows, in the order of the ranks."""
    world, tensor = session.current().world, tf.convert_to_tensor(tensor)
    if world.size == 1:
        return tensor
    [rows] = on_host(lambda array: np.concatenate(world.gather(array, name)), [tensor])
    rows.set_shape(tf.TensorShape([None]).concatenate(tensor.shape[1:]))
    return rows


def reduce_sparse(slices: tf.IndexedSlices, op: ReduceOp, name: str = "") -> tf.IndexedSlices:
    if op not in (ReduceOp.AVERAGE, ReduceOp.SUM):
        raise UserError(f"Sparse tensors can be summed or averaged, but op is {op!r}.")
    values = concatenate(slices.values, name)
    if op is ReduceOp.AVERAGE:
        values /= session.size()
    return tf.IndexedSlices(values, concatenate(slices.indices), slices.dense_shape)


def _buckets(tensors: Sequence[tf.Tensor]) -> Iterator[list[int]]:
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        bucket: list[int] = []
        filled = 0
        for index, tensor in enumerate(tensors):
            if tensor.dtype != dtype:
                continue
            size = (tensor.shape.num_elements() or 0) * dtype.size
            if bucket and filled + size > _BUCKET_BYTES:
                yield bucket
                bucket, filled = [], 0
            bucket.append(index)
            filled += size
        yield bucket


def _reduce_vector(vector: tf.Tensor, op: ReduceOp, name: str) -> tf.Tensor:
    world, native_sum = session.current().world, session.current().native_sum
    # MPI has no half precision, and a sum would soon overflow it.
    wide = tf.cast(vector, tf.float32) if vector.dtype in (tf.float16, tf.bfloat16) else vector
    operation = "SUM" if op is ReduceOp.AVERAGE else op.name
    if native_sum and operation == "SUM" and wide.dtype.is_floating and wide.shape.num_elements():
        total = native_sum(wide, name)
    else:
        [total] = on_host(lambda array: world.reduce(array, operation, name), [wide])
    total.set_shape(vector.shape)
    if op is ReduceOp.AVERAGE:
        total = total // world.size if total.dtype.is_integer else total / world.size
    return tf.cast(total, vector.dtype)
