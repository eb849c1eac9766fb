"""Programs that run on this machine, for the parts that must work where there is no Docker."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.serving.containers import NO_CLOUD, PACKAGE, Program, blamed
from sagedock.images.prefix import Prefix
from sagedock_contract.errors import UserError


@dataclass(frozen=True)
class Process(Program):
    child: subprocess.Popen[bytes]

    def running(self) -> bool:
        return self.child.poll() is None

    def family(self) -> list[psutil.Process]:
        if not self.running():
            return []
        first = psutil.Process(self.child.pid)
        return [first, *first.children(recursive=True)]

    def cpu_seconds(self) -> float:
        # Linux's clock for another process, as clock_getcpuclockid gives it. psutil's is coarse.
        return sum(time.clock_gettime(~each.pid << 3 | 2) for each in self.family())


@contextmanager
def started(
    prefix: Prefix,
    command: Sequence[str],
    variables: Mapping[str, str],
    cores: Collection[int] = (),
    mounts: Mapping[str, Path] = {},
) -> Iterator[Process]:
    """`mounts` are linked below what it takes for /opt/ml."""
    with tempfile.TemporaryDirectory(prefix="sagedock-bench-") as scratch:
        for name, source in mounts.items():
            Path(scratch, name).symlink_to(source)
        own = dict.fromkeys(("SAGEMAKER_BASE_DIR", "TMPDIR", "TEMP"), scratch)
        own |= {"PYTHONPATH": str(PACKAGE.parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
        output = Path(scratch, "output")
        output.write_text(f"{time.time()}\n")
        with output.open("ab") as log, pinned(cores):
            child = subprocess.Popen(
                command,
                cwd=scratch,
                env={**prefix.environment, **NO_CLOUD, **own, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        process = Process(output, child)
        try:
            yield process
        finally:
            for each in (family := process.family()):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            # TorchServe's launcher exits, which leaves its Java in the group but not the family.
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            # The next server needs their GPU memory.
            psutil.wait_procs(family[1:], timeout=5)


def run(prefix: Prefix, command: Sequence[str], variables: Mapping[str, str]) -> None:
    with started(prefix, command, variables) as process, blamed(" ".join(command), process):
        if code := process.child.wait():
            raise UserError(f"It exited with code {code}.")


@contextmanager
def pinned(cores: Collection[int]) -> Iterator[None]:
    """Confine this process, and so those that it starts, for the block."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
