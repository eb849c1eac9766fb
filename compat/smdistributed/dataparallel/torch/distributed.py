"""The interface before `torch_smddp`: `torch.distributed`, with these two differences."""

import os
from typing import Any

import torch
import torch.distributed as dist


def init_process_group(backend: str | None = None, *arguments: Any, **options: Any) -> None:
    """Needs no arguments, and picks the backend itself."""
    if "RANK" not in os.environ and not arguments and not options:
        options = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    if torch.cuda.is_available():
        # Scripts that use this interface wrap their model before they choose a GPU.
        torch.cuda.set_device(get_local_rank())
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", *arguments, **options)


def get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(dist, name)
