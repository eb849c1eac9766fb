"""Adopts and reaps child processes, as a container's first process must."""

import ctypes
import functools
import os
import signal
from collections.abc import Iterator
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Looked up now, since `die_with_parent` may run between a fork and an exec.
_libc_prctl = ctypes.CDLL(None).prctl


@functools.cache
def adopt_orphans() -> bool:
    """Inherit descendants whose parent has ended. False where that is refused, as on Lambda."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1) or os.getpid() == 1


def die_with_parent() -> None:
    """Ask to be killed when the parent ends. A sandbox may refuse, so do not rely on it alone."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def reap() -> Iterator[tuple[int, int]]:
    """The id and code of each child that has ended. Death by signal N is the code -N."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def signal_name(number: int) -> str | None:
    return next((member.name for member in signal.Signals if member == number), None)


def describe_exit(code: int) -> str:
    """How a process ended, in words. `code` is one that `reap` returned."""
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {signal_name(-code) or f'signal {-code}'}"


def _prctl(option: int, value: int) -> bool:
    return not _libc_prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
