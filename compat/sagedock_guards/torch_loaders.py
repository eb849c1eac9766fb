"""Names a DataLoader's workers as newer versions of torch do, so that a stop can spare them."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import torch.multiprocessing


def guard(worker: Any) -> None:
    # Both names are private. This can go with the last row whose torch lacks the first.
    if hasattr(torch.multiprocessing, "_set_thread_name"):
        return
    loop = worker._worker_loop

    @functools.wraps(loop)
    def named(*arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(OSError):
            Path("/proc/self/comm").write_text("pt_data_worker")
        return loop(*arguments, **options)

    worker._worker_loop = named
