"""Importing this makes `torch.distributed.init_process_group("smddp")` work."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

_HAS_GPU = torch.cuda.is_available()


def _create_backend(store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    if not _HAS_GPU:
        return dist.ProcessGroupGloo(store, rank, size, timeout)
    options = dist.ProcessGroupNCCL.Options()
    # Private, as in torch's own init_process_group, until Options takes a timeout.
    options._timeout = timeout
    return dist.ProcessGroupNCCL(store, rank, size, options)


# One kind only: where a backend claims the CPU, torch sends objects and barriers through it.
_options = {"devices": ["cuda" if _HAS_GPU else "cpu"]} if torch.__version__ >= "2.1" else {}
dist.Backend.register_backend("smddp", _create_backend, **_options)
