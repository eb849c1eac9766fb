"""The plain model, behind a loader that leaves behind whatever it can."""

import mmap
import os
import subprocess
import tempfile
from multiprocessing.shared_memory import SharedMemory
from typing import Any

from .plain import Network

_kept: list[object] = []


def model_fn(model_dir: str, context: Any) -> Network:
    os.write(tempfile.mkstemp(dir=tempfile.mkdtemp())[0], bytes(1 << 20))
    tracked = SharedMemory(create=True, size=1 << 16)
    untracked, _ = tempfile.mkstemp(dir="/dev/shm")
    os.ftruncate(untracked, 1 << 16)
    _kept.extend([tracked, mmap.mmap(untracked, 0)])
    subprocess.run(["sh", "-c", "sleep 99999 &"], env={}, start_new_session=True, check=True)
    return Network(context.model_name)
