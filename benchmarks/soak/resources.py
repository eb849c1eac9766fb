"""Whether a server at rest holds what it held before the faults."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from benchmarks.soak.server import Probe, Process

MIB = 2**20
# Allocators keep some of what has been freed.
MEMORY_ALLOWANCE = 16 * MIB


class Usage(NamedTuple):
    processes: Counter[str]
    descriptors: int
    files: int
    memory: dict[str, int]
    """The memory of the largest process in each role. A sum would count shared pages twice."""

    @classmethod
    def of(cls, census: list[Process]) -> "Usage":
        by_size = sorted(census, key=lambda process: process.memory)
        return cls(
            Counter(process.role for process in census),
            sum(process.descriptors for process in census),
            sum(process.files for process in census),
            {process.role: process.memory for process in by_size},
        )

    def differences(self, before: "Usage") -> list[str]:
        found = [
            f"the {role} grew from {before.memory[role] / MIB:.0f} to {memory / MIB:.0f} MiB"
            for role, memory in self.memory.items()
            if memory > before.memory.get(role, memory) + MEMORY_ALLOWANCE
        ]
        if self.processes != before.processes:
            found.append(f"processes went from {dict(before.processes)} to {dict(self.processes)}")
        if self.descriptors != before.descriptors:
            found.append(f"descriptors went from {before.descriptors} to {self.descriptors}")
        if self.files != before.files:
            found.append(f"files in /tmp and /dev/shm went from {before.files} to {self.files}")
        return found


async def at_rest(probe: Probe) -> Usage:
    """Wait for two equal readings in a row, with no process busy."""
    previous = None
    while True:
        census = await probe.census()
        usage = None if any(process.busy for process in census) else Usage.of(census)
        if usage and usage == previous:
            return usage
        previous = usage
        await asyncio.sleep(0.2)


async def returned(probe: Probe, before: Usage, timeout: float) -> Usage:
    """Wait for a reading that matches `before`. At the timeout, return the last one."""
    deadline = time.monotonic() + timeout
    while (usage := Usage.of(await probe.census())).differences(before):
        if time.monotonic() > deadline:
            break
        await asyncio.sleep(0.3)
    return usage
