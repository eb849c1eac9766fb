"""Tells a handler's connections to `rest_uri` from those of other programs on the machine.

Scripts take the address apart and rebuild it, so a key in it would be lost.
"""

import contextlib
import ctypes
import os
import socket
from collections.abc import Callable

import psutil

Address = tuple[str, int]

# Wrapping another's descriptor in a socket object could change its blocking mode.
_LIBC = ctypes.CDLL(None)
_SOCKADDR_IN_BYTES = 16


def is_own(client: Address, server: Address) -> bool:
    """Whether this process, or one that it started, holds the client's end of a connection."""
    # psutil reads the machine's whole table of connections, so the usual case is tried first.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if (
            _address(_LIBC.getsockname, descriptor) == client
            and _address(_LIBC.getpeername, descriptor) == server
        ):
            return True
    ours = psutil.Process()
    for process in (*ours.children(recursive=True), ours):
        with contextlib.suppress(psutil.Error):
            for each in process.net_connections("tcp"):
                # Java connects through IPv6 sockets.
                ends = [
                    (e.ip.removeprefix("::ffff:"), e.port) for e in (each.laddr, each.raddr) if e
                ]
                if ends == [client, server]:
                    return True
    return False


def _address(query: Callable[..., int], descriptor: int) -> Address | None:
    found, size = ctypes.create_string_buffer(_SOCKADDR_IN_BYTES), ctypes.c_uint(_SOCKADDR_IN_BYTES)
    if query(descriptor, found, ctypes.byref(size)):
        return None
    if ctypes.c_ushort.from_buffer(found).value != socket.AF_INET:
        return None
    return socket.inet_ntoa(found.raw[4:8]), int.from_bytes(found.raw[2:4], "big")
