"""The TensorFlow interface."""

from typing import Any

from sagedock_collectives import operations
from sagedock_collectives.gradients import DistributedGradientTape, DistributedOptimizer
from sagedock_collectives.operations import broadcast, broadcast_variables
from sagedock_collectives.reduction import Compression, ReduceOp
from sagedock_collectives.session import init, local_rank, local_size, rank, shutdown, size

__all__ = [
    "Compression",
    "DistributedGradientTape",
    "DistributedOptimizer",
    "ReduceOp",
    "allreduce",
    "broadcast",
    "broadcast_variables",
    "init",
    "local_rank",
    "local_size",
    "oob_allreduce",
    "rank",
    "shutdown",
    "size",
]


def allreduce(
    tensor: Any,
    param_index: int = 0,
    num_params: int = 1,
    compression: Compression = Compression.none,
    op: ReduceOp = ReduceOp.AVERAGE,
) -> Any:
    """Calls are matched by their order, so the count is not needed."""
    return operations.allreduce(tensor, op, compression, f"parameter {param_index}")


def oob_allreduce(
    tensor: Any, compression: Compression = Compression.none, op: ReduceOp = ReduceOp.AVERAGE
) -> Any:
    return operations.allreduce(tensor, op, compression)
