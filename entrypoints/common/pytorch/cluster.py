"""Finds this process's device and its peers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# Imported any later, its default arguments would keep the process group alive. The group's threads
# then run on as Python ends, and now and then abort a job that had succeeded.
import torch.distributed.nn
from torch import distributed

from .. import job
from ..loop import Cluster


def choose_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    device = torch.device("cuda", job.own_gpu(local_rank, torch.cuda.device_count()))
    torch.cuda.set_device(device)
    return device


@contextmanager
def join_cluster(device: torch.device) -> Iterator[Cluster]:
    """Meet the other processes at MASTER_ADDR. With no launcher, each host runs one."""
    hosts = job.hosts()
    size = int(os.environ.get("WORLD_SIZE", len(hosts)))
    if size == 1:
        yield Cluster(rank=0, size=1, gather=lambda value: [value])
        return
    rank = int(os.environ.get("RANK") or hosts.index(os.environ["SM_CURRENT_HOST"]))
    if device.type == "cuda":
        # Told no device, NCCL guesses one from the rank, and a barrier can hang.
        distributed.init_process_group("nccl", rank=rank, world_size=size, device_id=device)
    else:
        distributed.init_process_group("gloo", rank=rank, world_size=size)
    yield Cluster(rank, size, _gather)
    distributed.barrier()  # Nobody leaves while the leader is still saving.
    distributed.destroy_process_group()


def _gather(value: Any) -> list[Any]:
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
