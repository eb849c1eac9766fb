"""The processes that train together. Started alone, a process is a cluster of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


@dataclass(frozen=True)
class Cluster:
    rank: int
    size: int
    device: torch.device

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def replicate(self, model: nn.Module) -> nn.Module:
        """Wrap a model so that each backward pass averages the gradients of all processes."""
        return DistributedDataParallel(model) if self.size > 1 else model

    def add_up(self, *values: float) -> list[float]:
        """Return the sum of each value over all processes."""
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.size > 1:
            distributed.all_reduce(totals)
        return list(totals.tolist())

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values


@contextmanager
def join() -> Iterator[Cluster]:
    """Meet the other processes that RANK, WORLD_SIZE and MASTER_ADDR describe."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    cluster = Cluster(
        int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1")), device
    )
    if cluster.size > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield cluster
    if cluster.size > 1:
        distributed.barrier()  # Nobody leaves while the leader is still saving.
        distributed.destroy_process_group()
