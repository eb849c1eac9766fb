"""A connection between the leader and one worker: lines of JSON, with a heartbeat."""

import json
import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from sagedock_training.messages import Message, MessageKind

PROTOCOL = 1
_MAX_LINE_BYTES = 1 << 20
_HEARTBEAT_SECONDS = 0.5


class ConnectionLostError(Exception):
    """A lost connection to another host. The message says how it was lost."""


class HostConnection:
    def __init__(self, stream: socket.socket, silence_seconds: float) -> None:
        stream.settimeout(silence_seconds)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.local_address: str = stream.getsockname()[0]
        self._stream, self._silence_seconds = stream, silence_seconds
        self._reader = stream.makefile("rb")
        self._sending = threading.Lock()
        self.peer_is_leaving = threading.Event()
        self.ended = threading.Event()

    def send(self, **content: Any) -> None:
        # The reading side notices a broken connection, and reports it once.
        with self._sending, suppress(OSError):
            self._stream.sendall(json.dumps(content).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        try:
            line = self._reader.readline(_MAX_LINE_BYTES)
        except TimeoutError:
            raise ConnectionLostError(f"it was silent for {self._silence_seconds:g} s") from None
        except OSError:
            line = b""
        if not line:
            raise ConnectionLostError("its connection closed")
        with suppress(ValueError, RecursionError):
            if isinstance(content := json.loads(line), dict):
                return content
        raise ConnectionLostError("it does not speak this protocol")

    def deliver(
        self, sender: str, kinds: Collection[MessageKind], put: Callable[[Message], None]
    ) -> str:
        """Pass messages on until the connection is lost, and return how it was lost."""
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            while True:
                content = self.receive()
                if content.get("leaving"):
                    self.peer_is_leaving.set()
                elif (kind := str(content.get("kind"))) in kinds:
                    put(Message(MessageKind(kind), content["body"], sender))
        except ConnectionLostError as error:
            return str(error)
        finally:
            self.peer_is_leaving.set()
            self.close()

    def close(self) -> None:
        self.ended.set()
        self._reader.close()
        with self._sending:
            self._stream.close()

    def _beat(self) -> None:
        while not self.ended.wait(_HEARTBEAT_SECONDS):
            self.send()
