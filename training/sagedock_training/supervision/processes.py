"""The tree of processes below `train`. Nothing outside it is ever signalled."""

import os
import signal
from collections.abc import Collection
from contextlib import suppress

import psutil

# When one of these dies of a signal, torch raises an error in the parent, even in mid-checkpoint.
_TORCH_HELPERS = ("pt_data_worker", "torch_shm_manager")


def descendants(except_below: Collection[int] = ()) -> list[psutil.Process]:
    """The processes below us, parents first. `except_below` names the subtrees to leave out."""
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
