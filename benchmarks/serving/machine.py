"""What the figures were measured on, and whether it was quiet."""

import os
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from sagedock.images.engine import docker
from sagedock_contract.errors import UserError

# Beyond this share of the cores, other work is in the figures.
BUSY = 0.15


def take_cores(count: int) -> list[int]:
    """Confine this process, which is the client, to the cores that the servers will get."""
    allowed = sorted(os.sched_getaffinity(0))
    if count > len(allowed):
        raise UserError(f"Only {len(allowed)} cores are available. Lower --cores.")
    os.sched_setaffinity(0, allowed[:count])
    return allowed[:count]


def describe(cores: Sequence[int], in_docker: bool = True, on_gpus: bool = False) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = [f"{len(cores)} cores of {processor[1] if processor else 'an unnamed CPU'}"]
    if on_gpus:
        names = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        facts += subprocess.check_output(names, text=True).splitlines()
    engine = "--format=Docker {{.ServerVersion}} on {{.Driver}}"
    return ", ".join([*facts, docker("info", engine) if in_docker else "as local processes"])


def busy_share(cores: Sequence[int]) -> float:
    percentages = psutil.cpu_percent(interval=0.5, percpu=True)
    return statistics.mean(percentages[core] for core in cores) / 100


def await_quiet(cores: Sequence[int]) -> None:
    """An endpoint's other workers load after its first, and would slow what is timed next."""
    if all(busy_share(cores) > BUSY for _ in range(100)):
        print("The machine is busy, so other work is in the figures.", file=sys.stderr)
