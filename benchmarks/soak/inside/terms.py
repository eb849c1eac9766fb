"""What the soak and its models agree on.

A request is rows of numbers. Each row starts with an action, its argument and the request's number.
"""

import zlib
from enum import IntEnum

WIDTH = 5
WORKER_HEADER = "x-worker"
TAG_HEADER = "x-tag"
PIECE_BYTES = 1 << 16
PAYLOAD_LIMIT = 6 << 20


class Action(IntEnum):
    ANSWER = 0
    RAISE = 1
    # A model with the default hooks supports only the two actions above.
    NAP = 2
    STREAM = 3
    STREAM_MUCH = 4
    STREAM_FOR_EVER = 5
    STREAM_AND_RAISE = 6
    ANSWER_TOO_MUCH = 7
    ALLOCATE_TOO_MUCH = 8
    EXIT = 9
    SEGFAULT = 10
    HANG = 11
    FREEZE = 12
    LEAK = 13
    FORK_AND_RETURN = 14
    FORK_AND_LINGER = 15
    FORK_A_DAEMON = 16


def key_of(model: str) -> int:
    """What a model adds to its answers, so that no other model could have given them."""
    return zlib.crc32(model.encode()) % 2**20


def piece(answer: bytes, index: int, action: int) -> bytes:
    """One chunk of a stream."""
    line = b"%d %s\n" % (index, answer)
    return line.ljust(PIECE_BYTES) if action == Action.STREAM_MUCH else line
