"""Where `train` receives the requests of `shim`."""

import json
import os
import socket
import struct
import threading
from contextlib import suppress

from sagedock_training.messages import Message, MessageKind, MessageQueue

_CREDENTIALS = struct.Struct("iII")


def listen_for_shims(messages: MessageQueue) -> str:
    """Listen, and return the address. It is abstract, since a path may be too long."""
    address = f"sagedock-{os.urandom(16).hex()}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + address)
    listener.listen(socket.SOMAXCONN)
    threading.Thread(target=_serve, args=(listener, messages), daemon=True).start()
    return address


def _serve(listener: socket.socket, messages: MessageQueue) -> None:
    while True:
        connection, _ = listener.accept()
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        # An abstract socket has no permissions of its own.
        if _CREDENTIALS.unpack(peer)[1] != os.geteuid():
            connection.close()
            continue
        with suppress(OSError, ValueError), connection.makefile("rb") as stream:
            request = json.loads(stream.readline())
            kind = (
                MessageKind.DAEMON_REQUESTED if request["arguments"] else MessageKind.RANK_REQUESTED
            )
            messages.put(Message(kind, request | {"connection": connection}))
