"""Counts and signals one server's processes, and no others.

It runs inside the container, where that needs no privilege. Its argument is the front's pid. Each
line of input is a JSON list, empty or [pid, signal], and is answered with the processes as they
were just before the signal.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

_PARENT, _GROUP, _SESSION, _STARTED = 1, 2, 3, 19


def census(front: int) -> list[dict[str, int | str]]:
    stats = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            stats[int(name)] = Path("/proc", name, "stat").read_text().rpartition(")")[2].split()
    family = [front] if front in stats else []
    for parent in family:
        family += [pid for pid, stat in stats.items() if int(stat[_PARENT]) == parent]
    found = []
    for pid in family:
        with contextlib.suppress(OSError):
            found.append(_describe(pid, stats[pid], front))
    return found


def _describe(pid: int, stat: list[str], front: int) -> dict[str, int | str]:
    role = "other"
    if pid == front:
        role = "front"
    elif int(stat[_PARENT]) == front and stat[0] != "Z":
        if int(stat[_SESSION]) == pid:
            role = "worker"
        elif int(stat[_GROUP]) == pid:
            is_executor = b"serving.executor" in Path(f"/proc/{pid}/cmdline").read_bytes()
            role = "executor" if is_executor else "zygote"
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {
        "pid": pid,
        "role": role,
        "busy": stat[0] in "RD",
        "started": int(stat[_STARTED]),
        # Anonymous memory only, since file pages vary with the kernel's cache.
        "memory": sum(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon")),
        "descriptors": 0 if stat[0] == "Z" else len(os.listdir(f"/proc/{pid}/fd")),
        "files": _files(pid) if role == "front" else 0,
    }


def _files(front: int) -> int:
    variables = Path(f"/proc/{front}/environ").read_text().split("\0")
    folders = [each.removeprefix("TMPDIR=") for each in variables if each.startswith("TMPDIR=")]
    # Only a container has these two to itself.
    folders += ["/tmp", "/dev/shm"] if front == 1 else []
    return sum(len(inner + files) for top in folders for _, inner, files in os.walk(top))


def main() -> None:
    for line in sys.stdin:
        processes = census(int(sys.argv[1]))
        order = json.loads(line)
        if order and any(process["pid"] == order[0] for process in processes):
            with contextlib.suppress(ProcessLookupError):
                os.kill(*order)
        print(json.dumps(processes), flush=True)


if __name__ == "__main__":
    main()
