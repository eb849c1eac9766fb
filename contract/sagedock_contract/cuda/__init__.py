"""What NVIDIA's driver offers on this machine.

A child process asks it, because a process that has started CUDA cannot fork workers.
"""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

_PROBE = os.path.join(os.path.dirname(__file__), "probe.py")
_PROBE_SECONDS = 60
VISIBLE, LIBRARY_PATH = "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH"


@dataclass(frozen=True)
class Driver:
    version: str = ""
    cuda: tuple[int, int] | None = None
    """The newest CUDA that it supports, or None where no driver loads."""
    gpus: int = 0
    capabilities: Sequence[float] = ()
    """Each GPU's compute capability."""
    error: str = ""
    uuids: Sequence[str] = ()


def driver() -> Driver:
    """The driver as seen with the current environment variables."""
    return ask(os.environ.get(VISIBLE), os.environ.get(LIBRARY_PATH))


@functools.cache
def ask(visible: str | None, library_path: str | None) -> Driver:
    """Run the probe. `visible` is only a cache key: the probe inherits the variable itself."""
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", _PROBE],
            env=os.environ | ({LIBRARY_PATH: library_path} if library_path else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Driver(error=f"the driver did not answer within {_PROBE_SECONDS} s")
    if done.returncode:
        return Driver(error=f"the driver probe exited with code {done.returncode}")
    # Some drivers and their wrappers print lines of their own.
    answer = next(line for line in done.stdout.splitlines() if line.startswith(b'{"'))
    return Driver(**json.loads(answer))
