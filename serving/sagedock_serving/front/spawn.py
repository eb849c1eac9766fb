"""Starts a zygote. This needs no event loop, so the first one can start before there is any."""

import os
import socket
import sys
from typing import NamedTuple

from sagedock_contract.programs import module_command
from sagedock_contract.runtime.children import adopt_orphans
from sagedock_serving import threadpool

_ZYGOTE = module_command("sagedock_serving.worker.zygote", sys.executable)


class SpawnedZygote(NamedTuple):
    pid: int
    control: socket.socket


def spawn_zygote(attach: bool) -> SpawnedZygote:
    """Start a zygote. With `attach`, it and its workers share our standard input."""
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    with theirs:
        theirs.set_inheritable(True)
        # A group of its own keeps a terminal's Ctrl-C away until the front has drained.
        pid = os.posix_spawn(
            sys.executable,
            [*_ZYGOTE, str(theirs.fileno()), str(int(adopt_orphans()))],
            threadpool.DEFAULTS | os.environ | threadpool.variables(1),
            file_actions=[] if attach else [no_input],
            setpgroup=0,
        )
    return SpawnedZygote(pid, ours)
