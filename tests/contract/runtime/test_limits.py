import os

import pytest

from sagedock_contract.runtime import limits
from support.files import write_tree

GIB = 2**30
MEMINFO = {"proc/meminfo": f"MemTotal: {64 * 2**20} kB\nMemAvailable: {32 * 2**20} kB\n"}

VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "350000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": str(4 * GIB),
    "sys/fs/cgroup/memory/memory.usage_in_bytes": str(3 * GIB),
    "sys/fs/cgroup/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}\n",
    "sys/fs/cgroup/memory/memory.oom_control": "oom_kill_disable 0\noom_kill 2\n",
}
VERSION_2_LIMITED_BY_A_PARENT = {
    "proc/self/cgroup": "0::/pod/container\n",
    "sys/fs/cgroup/pod/container/cpu.max": "max 100000",
    "sys/fs/cgroup/pod/container/memory.max": "max",
    "sys/fs/cgroup/pod/container/memory.events": "oom 5\noom_kill 2\n",
    "sys/fs/cgroup/pod/cpu.max": "350000 100000",
    "sys/fs/cgroup/pod/memory.max": str(4 * GIB),
    "sys/fs/cgroup/pod/memory.current": str(3 * GIB),
    "sys/fs/cgroup/pod/memory.stat": f"inactive_file {GIB}\n",
}


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2_LIMITED_BY_A_PARENT], ids=["v1", "v2"])
def test_the_control_group_limits_beat_the_hosts(tmp_path, files):
    root = write_tree(tmp_path, MEMINFO | files)
    assert limits.cpu_count(root) == 3
    assert limits.memory_limit(root) == 4 * GIB
    assert limits.memory_available(root) == 2 * GIB
    assert limits.oom_kill_count(root) == 2


def test_with_no_control_group_the_host_is_the_limit(tmp_path):
    root = write_tree(tmp_path, MEMINFO | {"proc/vmstat": "oom_kill 7\n"})
    assert limits.cpu_count(root) == 16
    assert limits.memory_limit(root) == 64 * GIB
    assert limits.memory_available(root) == 32 * GIB
    assert limits.oom_kill_count(root) == 7


def test_less_than_a_core_counts_as_one(tmp_path):
    root = write_tree(tmp_path, {"sys/fs/cgroup/cpu.max": "50000 100000"})
    assert limits.cpu_count(root) == 1
