"""The collectives that scripts call. Gradients flow through them as they do in Horovod.

Calls are matched by their order on each rank. Those that are matched must have the same name.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sagedock_collectives import session
from sagedock_collectives.reduction import (
    Compression,
    ReduceOp,
    concatenate,
    on_host,
    reduce_dense,
    reduce_sparse,
)

TensorFunction = Callable[[tf.Tensor], tf.Tensor]


def allreduce(
    tensor: Any,
    op: ReduceOp = ReduceOp.AVERAGE,
    compression: Compression = Compression.none,
    name: str | None = None,
) -> Any:
    if isinstance(tensor, tf.IndexedSlices):
        return reduce_sparse(tensor, op, name or "")

    def reduce(value: tf.Tensor) -> tf.Tensor:
        packed, context = compression.compress(tf.convert_to_tensor(value))
        return compression.decompress(reduce_dense([packed], op, name or "")[0], context)

    if op in (ReduceOp.MIN, ReduceOp.MAX):
        return tf.stop_gradient(reduce(tensor))
    return _differentiable(tensor, reduce, reduce)


def allgather(tensor: Any, name: str | None = None) -> tf.Tensor:
    tensor = tf.convert_to_tensor(tensor)
    if tensor.shape.rank == 0:
        tensor = tensor[None]

    def own_rows(upstream: tf.Tensor) -> tf.Tensor:
        counts = concatenate(tf.shape(tensor)[:1])
        start = tf.reduce_sum(counts[: session.rank()])
        return allreduce(tf.convert_to_tensor(upstream))[start : start + counts[session.rank()]]

    return _differentiable(tensor, lambda value: concatenate(value, name or ""), own_rows)


def broadcast(tensor: Any, root_rank: int, name: str | None = None) -> tf.Tensor:
    def to_root(upstream: tf.Tensor) -> tf.Tensor:
        average = allreduce(tf.convert_to_tensor(upstream))
        return average if session.rank() == root_rank else tf.zeros_like(average)

    return _differentiable(
        tensor, lambda value: _from_root([value], root_rank, name or "")[0], to_root
    )


def broadcast_variables(variables: Iterable[Any], root_rank: int = 0) -> None:
    variables = list(variables)
    values = _from_root([tf.convert_to_tensor(variable) for variable in variables], root_rank)
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    return session.current().world.broadcast(obj, root_rank, name=name or "")


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    return session.current().world.gather(obj, name or "")


def _from_root(tensors: Sequence[tf.Tensor], root: int, name: str = "") -> list[tf.Tensor]:
    world = session.current().world
    world.require_rank(root)
    if world.size == 1:
        return list(tensors)

    def exchange(*arrays: Any) -> Any:
        shapes = zlib.crc32(repr([np.shape(array) for array in arrays]).encode())
        return world.broadcast(arrays, root, f"{len(arrays)} tensors (shapes {shapes:08x})", name)

    results = on_host(exchange, tensors) if tensors else []
    for result, tensor in zip(results, tensors, strict=True):
        result.set_shape(tensor.shape)
    return results


def _differentiable(tensor: Any, forward: TensorFunction, backward: TensorFunction) -> tf.Tensor:
    return tf.custom_gradient(lambda value: (forward(value), backward))(
        tf.convert_to_tensor(tensor)
    )
