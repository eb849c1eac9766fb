"""One queue for all that can happen to a job, so that one thread makes every decision."""

import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class MessageKind(str, Enum):
    # From this host's own signals and processes.
    SIGNAL = "signal"
    CHILD_ENDED = "child_ended"
    RANK_REQUESTED = "rank_requested"
    DAEMON_REQUESTED = "daemon_requested"
    LEADER_LOST = "leader_lost"
    # Reports to the leader.
    JOINED = "joined"
    READY = "ready"
    FORWARD_DAEMON = "forward_daemon"
    STOPPING = "stopping"
    FAILED = "failed"
    DONE = "done"
    HOST_LOST = "host_lost"
    # Orders from the leader.
    PREPARE = "prepare"
    START = "start"
    START_DAEMON = "start_daemon"
    STOP = "stop"
    END = "end"


ORDERS = frozenset(
    {
        MessageKind.PREPARE,
        MessageKind.START,
        MessageKind.START_DAEMON,
        MessageKind.STOP,
        MessageKind.END,
    }
)
REPORTS = frozenset(
    {
        MessageKind.JOINED,
        MessageKind.READY,
        MessageKind.FORWARD_DAEMON,
        MessageKind.STOPPING,
        MessageKind.FAILED,
        MessageKind.DONE,
        MessageKind.HOST_LOST,
    }
)
_INTERRUPTS_PREPARATION = frozenset(
    {
        MessageKind.SIGNAL,
        MessageKind.LEADER_LOST,
        MessageKind.STOPPING,
        MessageKind.FAILED,
        MessageKind.HOST_LOST,
        MessageKind.END,
    }
)


class Message(NamedTuple):
    kind: MessageKind
    body: dict[str, Any]
    sender: str = ""


class Interrupted(BaseException):
    """Slow work was abandoned, and the queue holds the message that says why."""


class MessageQueue:
    def __init__(self) -> None:
        # Unlike Queue, SimpleQueue may be written from a signal handler.
        self._queue: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._main_thread = threading.get_ident()
        self._interruptible = False
        self._is_ending = False

    def receive_signals(self) -> None:
        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or not under_nohup:
                signal.signal(number, lambda *_: self.put(Message(MessageKind.SIGNAL, {})))
        signal.signal(signal.SIGCHLD, lambda *_: self.put(Message(MessageKind.CHILD_ENDED, {})))
        signal.signal(signal.SIGUSR1, lambda *_: self._interrupt_if_ending())

    def put(self, message: Message) -> None:
        self._queue.put(message)
        if message.kind in _INTERRUPTS_PREPARATION:
            self._is_ending = True
            if self._interruptible:
                signal.pthread_kill(self._main_thread, signal.SIGUSR1)

    def get(self, seconds: float) -> Message | None:
        try:
            return self._queue.get(timeout=seconds)
        except queue.Empty:
            return None

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Raise Interrupted inside the block as soon as there is no point in finishing it."""
        self._interruptible = True
        try:
            self._interrupt_if_ending()
            yield
        finally:
            self._interruptible = False

    def _interrupt_if_ending(self) -> None:
        if self._interruptible and self._is_ending:
            self._interruptible = False
            raise Interrupted
