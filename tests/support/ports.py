"""Ports that stay free until a test's program listens on them."""

import contextlib
import itertools
import os
import socket

# Below the range from which the kernel gives out ports, and apart for each of pytest's workers.
_FIRST = 22_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_PORTS = itertools.cycle(range(_FIRST, _FIRST + 1000))


def free_port():
    for port in itertools.islice(_PORTS, 1000):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError(f"no port is free from {_FIRST} on")
