"""Weights that workers share, as files that each maps copy-on-write.

The pool's files are named by their content. A worker also hard-links those that it uses into its
own folder, so a file's link count shows whether it is still needed, even after a crash.
"""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

_IN_MEMORY = ("tmpfs", "ramfs")


@dataclass(frozen=True)
class WeightFiles:
    root: Path

    @property
    def pool(self) -> Path:
        return self.root / "pool"

    def links_of(self, worker: int) -> Path:
        return self.root / f"worker-{worker}"

    def size(self) -> int:
        return sum(status.st_size for _, status in self._pooled())

    def release(self, worker: int) -> None:
        """Clean up after a worker. Removing a file too early is safe: it only stops the sharing."""
        shutil.rmtree(self.links_of(worker), ignore_errors=True)
        for path, status in self._pooled():
            if status.st_nlink == 1:
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def are_on_disk(self) -> bool:
        device = self.root.stat().st_dev
        number = f"{os.major(device)}:{os.minor(device)}"
        mounts = map(str.split, os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines())
        return not any(row[2] == number and row[row.index("-") + 1] in _IN_MEMORY for row in mounts)

    def _pooled(self) -> list[tuple[str, os.stat_result]]:
        found = []
        with contextlib.suppress(OSError), os.scandir(self.pool) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found.append((entry.path, entry.stat()))
        return found
