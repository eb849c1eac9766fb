"""Where executors listen: one socket for each GPU, or one for the CPU, in the server's scratch."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def path_of(scratch: Path, number: int) -> Path:
    return scratch / f"executor-{number}"


def pid_file(address: Path) -> Path:
    """Names the process that listens there, while there is one."""
    return address.with_name(f"pid-of-{address.name}")


def is_any_running(scratch: Path) -> bool:
    return any(scratch.glob("pid-of-executor-*"))


def choose(scratch: Path, gpu: int) -> Path:
    """The executor for a GPU's number, wrapped around those that there are."""
    return path_of(scratch, gpu % max(1, len(list(scratch.glob("executor-*")))))


@contextlib.contextmanager
def shortened(path: Path) -> Iterator[str]:
    """Another name for the path, since a socket's may have only 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
