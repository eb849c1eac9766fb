"""Horovod's interface for TensorFlow. Devices only place its transport, so they are unused."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from sagedock_collectives import operations
from sagedock_collectives.gradients import DistributedGradientTape, DistributedOptimizer
from sagedock_collectives.operations import (
    allgather,
    allgather_object,
    broadcast,
    broadcast_object,
    broadcast_variables,
)
from sagedock_collectives.reduction import Compression, ReduceOp, scaled
from sagedock_collectives.session import (
    cross_rank,
    cross_size,
    current,
    init,
    is_initialized,
    local_rank,
    local_size,
    rank,
    shutdown,
    size,
)
from sagedock_contract.errors import UserError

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
    "cross_rank",
    "cross_size",
    "cuda_built",
    "gloo_built",
    "gloo_enabled",
    "grouped_allreduce",
    "init",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "rocm_built",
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
    elif average is not None:
        raise UserError("allreduce was given both average and op. Give only op.")
    reduced = operations.allreduce(scaled(tensor, prescale_factor), op, compression, name)
    return scaled(reduced, postscale_factor)


def grouped_allreduce(tensors: Iterable[Any], *arguments: Any, **options: Any) -> list[Any]:
    return [allreduce(tensor, *arguments, **options) for tensor in tensors]


def cuda_built() -> bool:
    return bool(tf.test.is_built_with_cuda())


def nccl_built() -> bool:
    """TensorFlow's collectives use it on GPUs."""
    return cuda_built()


def mpi_built() -> bool:
    return True


def mpi_threads_supported() -> bool:
    """Whether a script may use mpi4py beside these calls."""
    return current().world.has_threads


def gloo_built() -> bool:
    return False


mpi_enabled, gloo_enabled, rocm_built = mpi_built, gloo_built, gloo_built
