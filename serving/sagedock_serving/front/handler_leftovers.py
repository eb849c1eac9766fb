"""What a model's handler leaves behind: detached processes, shared memory and temporary files."""

import asyncio
import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path

from sagedock_serving import linux
from sagedock_serving.front.children import end_processes

_SHARED_MEMORY = "/dev/shm"


class Leftovers:
    def __init__(self, scratch: Path) -> None:
        self.tag = 1 << 61 | secrets.randbits(61)
        self._scratch = scratch
        self._earlier_segments = _segments()
        self._own_segments: set[str] = set()

    async def survey(self) -> None:
        """Note the workers' shared memory while they run, since only their open files show it."""
        if new := _segments() - self._earlier_segments:
            self._own_segments |= new & await asyncio.to_thread(_held_by, linux.tagged(self.tag))

    async def remove(self) -> None:
        await end_processes(lambda: linux.tagged(self.tag))
        await asyncio.to_thread(self._remove_files)

    def _remove_files(self) -> None:
        if segments := self._own_segments & _segments():
            for path in segments - _held_by(linux.all_processes()):
                with contextlib.suppress(OSError):
                    os.unlink(path)
        shutil.rmtree(self._scratch, ignore_errors=True)


def _segments() -> set[str]:
    try:
        return {f"{_SHARED_MEMORY}/{name}" for name in os.listdir(_SHARED_MEMORY)}
    except OSError:
        return set()


def _held_by(pids: Iterable[int]) -> set[str]:
    """The files of shared memory that these processes have open or mapped."""
    paths = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
            paths |= {line.split(maxsplit=5)[-1] for line in maps if _SHARED_MEMORY in line}
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    paths.add(os.readlink(descriptor))
    return paths
