"""The tree of processes below `train`. Nothing outside it is ever signalled."""

import ctypes
import os
import signal
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl

# When one of these dies of a signal, torch raises an error in the parent, even in mid-checkpoint.
_TORCH_HELPERS = ("pt_data_worker", "torch_shm_manager")


def adopt_orphans() -> None:
    """Be to our descendants what PID 1 is, even where we are not PID 1."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value, 0, 0, 0)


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


def descendants(except_below: Collection[int] = ()) -> list[psutil.Process]:
    """Parents come before their children. `except_below` names children to leave out whole."""
    found = psutil.Process().children(recursive=True)
    left_out = set(except_below)
    for process in found:
        with suppress(psutil.Error):
            if process.ppid() in left_out:
                left_out.add(process.pid)
    return [process for process in found if process.pid not in left_out]


def is_torch_helper(process: psutil.Process) -> bool:
    """Whether torch started the process, and its parent is still there to end it."""
    try:
        return process.name() in _TORCH_HELPERS and process.ppid() != os.getpid()
    except psutil.Error:
        return False


def send(number: signal.Signals, targets: Collection[psutil.Process]) -> None:
    for process in targets:
        with suppress(psutil.Error):
            process.send_signal(number)
