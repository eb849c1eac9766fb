"""The front is the parent of the zygote, of every worker, and of whatever those orphan."""

import asyncio
import os
import signal
import time
from collections.abc import Callable

from sagedock_contract.runtime.children import adopt_orphans, reap
from sagedock_serving import threadpool

_CLEAN_UP_SECONDS = 1
_KILL_SECONDS = 5
_WATCH_SECONDS = 0.05

Exit = asyncio.Future[int | None]


class Children:
    """Reaps every child. The front must not use `subprocess`, whose exit codes this would take."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._exits: dict[int, Exit] = {}
        # uvloop's add_signal_handler refuses SIGCHLD.
        signal.signal(signal.SIGCHLD, lambda *_: self._loop.call_soon_threadsafe(self._reap))
        # The first zygote may have exited before that handler was set.
        self._loop.call_soon(self._reap)

    def watch(self, pid: int) -> Exit:
        """The process's exit code, or minus its signal, or None if it was not our child."""
        ending: Exit = self._loop.create_future()
        if not adopt_orphans():
            self._loop.call_later(_WATCH_SECONDS, self._poll, pid, ending)
        try:
            os.kill(pid, 0)
            self._exits[pid] = ending
        except ProcessLookupError:
            ending.set_result(-signal.SIGKILL)
        return ending

    def close(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def _poll(self, pid: int, ending: Exit) -> None:
        if ending.done():
            return
        if _signal(pid, 0):
            self._loop.call_later(_WATCH_SECONDS, self._poll, pid, ending)
        else:
            threadpool.drop_registration(pid)
            self._exits.pop(pid, None)
            ending.set_result(None)

    def _reap(self) -> None:
        for pid, code in reap():
            threadpool.drop_registration(pid)  # it may have died before it could
            ending = self._exits.pop(pid, None)
            if ending and not ending.done():
                ending.set_result(code)


async def end_processes(find: Callable[[], list[int]]) -> None:
    """End the processes, or with negative numbers the groups, and wait until their memory is free.

    SIGTERM comes first, since Python's resource tracker needs a moment to free shared memory.
    """
    for number, seconds in ((signal.SIGTERM, _CLEAN_UP_SECONDS), (signal.SIGKILL, _KILL_SECONDS)):
        deadline, pause = time.monotonic() + seconds, 0.002
        if not (targets := [target for target in find() if _signal(target, number)]):
            return
        while targets and time.monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _WATCH_SECONDS)
            targets = [target for target in targets if _signal(target, 0)]


async def kill_group(leader: int, *, alive: bool = True) -> None:
    """Kill a process, and end what it started."""
    if alive:
        _signal(leader, signal.SIGKILL)
    await end_processes(lambda: [-leader])


def _signal(target: int, number: int) -> bool:
    """Whether there is such a process or group."""
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
