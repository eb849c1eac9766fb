"""The CPU and memory that this process may use: its container's, not the host's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")


def cpu_count(root: Path = ROOT) -> int:
    """Whole cores. A fractional quota rounds down, since a throttled thread stalls its peers."""
    cores = [float(len(os.sched_getaffinity(0)))]
    for group in _groups(root, "cpu"):
        quota_and_period = _read(group / "cpu.max").split() or [
            _read(group / "cpu.cfs_quota_us"),
            _read(group / "cpu.cfs_period_us"),
        ]
        quota, period = quota_and_period
        if quota.isdigit() and period.isdigit():
            cores.append(int(quota) / int(period))
    return max(1, math.floor(min(cores)))


def memory_limit(root: Path = ROOT) -> int:
    """Bytes that we may use in all."""
    return min([_meminfo(root, "MemTotal"), *(limit for _, limit in _memory_limits(root))])


def memory_available(root: Path = ROOT) -> int:
    """Bytes that we may still take, counting the file cache that the kernel would give up."""
    free = [_meminfo(root, "MemAvailable")]
    for group, limit in _memory_limits(root):
        used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")
        counters = _counters(group / "memory.stat")
        cache = sum(
            counters.get(f"total_{name}", counters.get(name, 0))
            for name in ("inactive_file", "active_file")
        )
        free.append(limit - int(used or 0) + cache)
    return max(0, min(free))


def oom_kill_count(root: Path = ROOT) -> int:
    """Processes of our group that the kernel has killed for memory. Compare two readings."""
    for group in _groups(root, "memory"):
        counters = _counters(group / "memory.events") or _counters(group / "memory.oom_control")
        if "oom_kill" in counters:
            return counters["oom_kill"]
    return _counters(root / "proc/vmstat").get("oom_kill", 0)


def _memory_limits(root: Path) -> Iterator[tuple[Path, int]]:
    for group in _groups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            yield group, int(limit)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Our control group and its ancestors, innermost first: any of them may set a limit.

    A container often sees its own group at the mount point while /proc names the host's path
    to it, so some of these may not exist.
    """
    paths = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    version_1_folder = controller if controller in paths else ""
    own = PurePosixPath(paths.get(version_1_folder, "/").lstrip("/"))
    for group in (own, *own.parents):
        yield root / "sys/fs/cgroup" / version_1_folder / group


def _meminfo(root: Path, name: str) -> int:
    return _counters(root / "proc/meminfo")[f"{name}:"] * 1024


def _counters(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _read(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
