"""Linux process helpers: tags, memory use, and the out-of-memory killer's score."""

import contextlib
import ctypes
import os
import resource
from collections.abc import Iterator
from pathlib import Path

# Linux has not enforced this limit since version 2.4, so it is free to hold a tag.
_RLIMIT_LOCKS = 10
_OOM_SCORE = Path("/proc/self/oom_score_adj")


def tag_self(tag: int) -> None:
    """Mark this process and all that it will start.

    Unlike a process group or a variable, a limit survives setsid and a cleared environment.
    """
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def tagged(tag: int) -> list[int]:
    found = []
    for pid in all_processes():
        with contextlib.suppress(OSError):
            if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == tag:
                found.append(pid)
    return found


def all_processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def anonymous_memory(pid: int | str = "self") -> int:
    """The bytes in a process that no file backs."""
    _, resident, of_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    return (resident - of_files) * resource.getpagesize()


def private_mappings(suffix: str) -> list[range]:
    """The addresses at which files with this ending are mapped copy-on-write."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    rows = (line.split() for line in lines if line.endswith(suffix))
    spans = (span.split("-") for span, access, *_ in rows if access.endswith("p"))
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def return_free_memory() -> None:
    """Give freed memory back to the kernel. The allocator would otherwise keep it."""
    ctypes.CDLL(None).malloc_trim(0)


def keep_free_memory() -> None:
    """Have the allocator keep up to 8 MiB, or each large body would fault its pages in afresh."""
    # glibc keeps twice the largest block that it has unmapped. mallopt would end that adapting.
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(4 << 20))))


def oom_score() -> int:
    try:
        return int(_OOM_SCORE.read_text())
    except OSError:
        return 0


@contextlib.contextmanager
def first_to_be_killed(usual_score: int) -> Iterator[None]:
    """For the block, have the kernel pick this process or its children when memory runs out."""
    _set_oom_score(1000)
    try:
        yield
    finally:
        _set_oom_score(usual_score)


def _set_oom_score(score: int) -> None:
    # Some sandboxes have no such file, and a model should load there too.
    with contextlib.suppress(OSError):
        _OOM_SCORE.write_text(str(score))
