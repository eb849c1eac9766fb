"""Messages between a worker and the executor, which take turns.

A message and its arrays lie in memory that the two share. Their socket carries only its size.
"""

import math
import os
import socket
import struct
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sagedock_serving import weight_files
from sagedock_serving.executor.plan import Arrays, GraphPlan

_SIZES = struct.Struct("QQ")
_KEEPALIVE = _SIZES.pack(0, 0)
_ALIGNMENT = 64
# More than this is given back once it has been read.
_KEPT_BYTES = 4 << 20

Layout = tuple[str, tuple[int, ...]]
"""An array's type and shape."""


class _Tagged(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Open(_Tagged):
    """A worker's first message. Its arrays are the graph's bytes, and then the small weights."""

    key: str
    """The same for workers, of any model, whose graphs can stand in for one another."""
    plan: GraphPlan
    small: list[str]
    large: dict[str, tuple[str, Layout]]
    """Each weight's file."""
    threads: int
    tf32: bool


class Opened(_Tagged):
    is_on_gpu: bool
    rounding: float
    """How far this device's results may be from a CPU's, with nothing wrong."""


class Run(_Tagged):
    checked: list[tuple[int, ...]]
    """The sizes at which the worker has seen the graph agree with PyTorch since its last call."""


class Ran(_Tagged):
    is_checked: bool = False
    """Whether any worker has checked a call of these sizes."""
    calls: int = 0
    """How many were run together, or 0 outside the executor."""
    was_captured: bool = False


class Failed(_Tagged):
    reason: str


Message = Open | Opened | Run | Ran | Failed
_decoder = msgspec.msgpack.Decoder(tuple[Message, list[Layout]])


def bytes_of(array: NDArray[Any]) -> memoryview:
    return array.ravel().view(np.uint8).data


class Channel:
    def __init__(self, connection: socket.socket, memory: int) -> None:
        self.connection, self._memory = connection, memory

    @classmethod
    def offer(cls, connection: socket.socket) -> "Channel":
        channel = cls(connection, weight_files.memory_file("sagedock-calls"))
        try:
            socket.send_fds(connection, [b"M"], [channel._memory])
        except OSError:
            channel.close()
            raise
        return channel

    @classmethod
    def accept(cls, connection: socket.socket) -> "Channel":
        if not (descriptors := socket.recv_fds(connection, 1, 1)[1]):
            raise ConnectionError("the worker has left")
        return cls(connection, descriptors[0])

    def send(self, message: Message, arrays: Arrays = ()) -> None:
        head = msgspec.msgpack.encode((message, [(each.dtype.str, each.shape) for each in arrays]))
        end = 0
        for piece in (memoryview(head), *map(bytes_of, arrays)):
            start = end + -end % _ALIGNMENT
            if os.pwrite(self._memory, piece, start) != len(piece):
                raise OSError("the tensors do not fit in shared memory")
            end = start + len(piece) if len(piece) else end
        self.connection.send(_SIZES.pack(len(head), end), socket.MSG_NOSIGNAL)

    def keep_alive(self) -> bool:
        """Start the other side's timeout again, and return whether that is still there."""
        try:
            self.connection.send(_KEEPALIVE, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True

    def receive(self) -> tuple[Message, Arrays]:
        while (sizes := self.connection.recv(_SIZES.size)) == _KEEPALIVE:
            pass
        if not sizes:
            raise ConnectionError("it has ended")
        end, total = _SIZES.unpack(sizes)
        content = np.empty(total + _ALIGNMENT, np.uint8)
        if os.preadv(self._memory, [content[:total].data], 0) != total:
            raise OSError("the tensors do not fit in shared memory")
        if total > _KEPT_BYTES:
            os.ftruncate(self._memory, 0)
        message, layouts = _decoder.decode(content[:end].data)
        arrays = []
        for kind, shape in layouts:
            start = end + -end % _ALIGNMENT
            size = math.prod(shape) * np.dtype(kind).itemsize
            arrays.append(content[start : start + size].view(kind).reshape(shape))
            end = start + size if size else end
        return message, arrays

    def close(self) -> None:
        self.connection.close()
        os.close(self._memory)
