"""Calls are matched by their order on each rank, so names are accepted and not needed."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from sagedock_collectives import operations
from sagedock_collectives.gradients import DistributedGradientTape, DistributedOptimizer
from sagedock_collectives.operations import allgather_object, broadcast_object, broadcast_variables
from sagedock_collectives.reduction import Compression, ReduceOp
from sagedock_collectives.session import (
    init,
    is_initialized,
    local_rank,
    local_size,
    rank,
    shutdown,
    size,
)

__all__ = [
    "Average",
    "Compression",
    "DistributedGradientTape",
    "DistributedOptimizer",
    "Max",
    "Min",
    "Sum",
    "allgather",
    "allgather_object",
    "allreduce",
    "broadcast",
    "broadcast_object",
    "broadcast_variables",
    "grouped_allreduce",
    "init",
    "is_initialized",
    "local_rank",
    "local_size",
    "rank",
    "shutdown",
    "size",
]

Average, Sum, Min, Max = ReduceOp.AVERAGE, ReduceOp.SUM, ReduceOp.MIN, ReduceOp.MAX


def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Compression = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
) -> Any:
    if op is None:
        op = Average if average is None or average else Sum
    return _scaled(operations.allreduce(_scaled(tensor, prescale_factor), op), postscale_factor)


def grouped_allreduce(tensors: Iterable[Any], *arguments: Any, **options: Any) -> list[Any]:
    return [allreduce(tensor, *arguments, **options) for tensor in tensors]


def allgather(tensor: Any, name: str | None = None) -> tf.Tensor:
    return operations.allgather(tensor)


def broadcast(tensor: Any, root_rank: int, name: str | None = None) -> tf.Tensor:
    return operations.broadcast(tensor, root_rank)


def _scaled(tensor: Any, factor: float) -> Any:
    return tensor if factor == 1 else tf.math.scalar_mul(factor, tensor)
