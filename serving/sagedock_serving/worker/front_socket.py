"""A worker's end of its socket to the front."""

import os
import select
import socket
from collections import deque

from sagedock_serving import protocol
from sagedock_serving.protocol import Message, Report

_READ_BYTES = 1 << 17


class FrontSocket:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._owner = os.getpid()
        self._reader = protocol.FrameReader()
        self._unread: deque[Message] = deque()

    def send(self, *reports: Report) -> None:
        # A handler that forks returns twice, and only the worker itself may reply.
        if os.getpid() != self._owner:
            os._exit(0)
        self.connection.sendall(b"".join(map(protocol.frame, reports)))

    def receive(self) -> Message:
        """The next order. Raises ConnectionError once the front has closed its end."""
        while not self._unread:
            self._read(0)
        return self._unread.popleft()

    def stays_silent(self, seconds: float) -> bool:
        if self._unread:
            return False
        waiting = select.poll()
        waiting.register(self.connection, select.POLLIN)
        return not waiting.poll(seconds * 1000)

    def poll(self) -> Message | None:
        try:
            if not self._unread:
                self._read(socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        return self._unread.popleft() if self._unread else None

    def _read(self, flags: int) -> None:
        if not (data := self.connection.recv(_READ_BYTES, flags)):
            raise ConnectionError("The front closed the connection.")
        self._unread.extend(self._reader.feed(data))
