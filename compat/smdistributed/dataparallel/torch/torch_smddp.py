"""Importing this makes `torch.distributed.init_process_group("smddp")` work."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist


def _create_backend(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    if not torch.cuda.is_available():
        return dist.ProcessGroupGloo(store, rank, size, timeout)
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = timeout
    return dist.ProcessGroupNCCL(store, rank, size, options)


dist.Backend.register_backend("smddp", _create_backend, devices=["cpu", "cuda"])
