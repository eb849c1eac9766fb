"""The process controls that Python's standard library does not wrap."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_OOM_SCORE = Path("/proc/self/oom_score_adj")


def adopt_orphans() -> None:
    """Inherit descendants whose parent has ended, as PID 1 does."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def oom_score() -> int:
    try:
        return int(_OOM_SCORE.read_text())
    except OSError:
        return 0


@contextlib.contextmanager
def first_to_be_killed(usual_score: int) -> Iterator[None]:
    """While this lasts, the kernel picks this process or its children when memory runs out."""
    _set_oom_score(1000)
    try:
        yield
    finally:
        _set_oom_score(usual_score)


def _set_oom_score(score: int) -> None:
    # Some sandboxes have no such file, and a model should load there too.
    with contextlib.suppress(OSError):
        _OOM_SCORE.write_text(str(score))


def _prctl(option: int, value: int) -> None:
    arguments = map(ctypes.c_ulong, (value, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
