"""A worker's side of the executor. While that is away, calls are declined and never wait."""

import contextlib
import os
import signal
import socket
import time
from collections import Counter
from pathlib import Path

from sagedock_serving.executor import addresses
from sagedock_serving.executor.channel import Channel, Failed, Open, Opened, Ran, Run
from sagedock_serving.executor.graph import Sizes
from sagedock_serving.executor.plan import Arrays, Declined
from sagedock_serving.logs import log

_OPENING_SECONDS = 120
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0
_AWAY = "the executor is being replaced"

_hangs: Counter[Path] = Counter()
"""For all of a worker's modules, so that only one of them waits for an executor that hangs."""


class InExecutor:
    def __init__(self, address: Path, order: Open, arrays: Arrays, patience: float) -> None:
        """Open a graph in the executor. It is killed if its queue stalls for `patience` seconds."""
        self._address, self._order, self._arrays, self._patience = address, order, arrays, patience
        self._channel: Channel | None = None
        self._is_open = False
        self._checked: list[Sizes] = []
        self._pause, self._retry_at = _FIRST_PAUSE, 0.0
        self._hangs_seen, self._open_by = _hangs[address], 0.0
        # It may have been ending just then, or have hung.
        with contextlib.suppress(ConnectionError):
            self.opened = self._open_now()
            return
        self.opened = self._open_now()

    def run(self, inputs: Arrays) -> tuple[Ran, Arrays]:
        if self._hangs_seen != _hangs[self._address]:
            self._retreat()
        channel = self._channel if self._is_open and self._channel else self._reopen()
        try:
            checked, self._checked = self._checked, []
            channel.send(Run(checked), inputs)
            reply, outputs = channel.receive()
        except BaseException as error:
            if isinstance(error, TimeoutError):
                self._kill_executor()
            # Whatever interrupted it, a late reply must not be taken for the next call's.
            self._retreat()
            if isinstance(error, OSError):
                raise Declined(_AWAY) from None
            raise
        self._pause = _FIRST_PAUSE
        if isinstance(reply, Failed):
            raise Declined(reply.reason)
        assert isinstance(reply, Ran)
        return reply, outputs

    def vouch(self, sizes: Sizes) -> None:
        """Spare the other workers a check of these sizes."""
        self._checked.append(sizes)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel, self._is_open = None, False

    def _open_now(self) -> Opened:
        try:
            channel = self._connect()
            try:
                return self._await_opening(channel, _OPENING_SECONDS)
            except TimeoutError:
                self._kill_executor()
                # Its end closes the channel. Until then, another would reach it and not the next.
                return self._await_opening(channel, self._patience)
        except BaseException:
            self.close()
            raise

    def _reopen(self) -> Channel:
        """Take the next step towards a new executor, if that needs no waiting."""
        if time.monotonic() >= self._retry_at:
            try:
                channel = self._channel or self._connect()
                with contextlib.suppress(BlockingIOError):
                    self._await_opening(channel, 0)
                    return channel
                if time.monotonic() > self._open_by:
                    self._kill_executor()
                    self._retreat()
            except (OSError, Declined):
                self._retreat()
        raise Declined(_AWAY)

    def _connect(self) -> Channel:
        with contextlib.ExitStack() as undo, addresses.shortened(self._address) as address:
            connection = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            connection.setblocking(False)
            connection.connect(address)
            self._channel = Channel.offer(connection)
            undo.pop_all()
        self._hangs_seen = _hangs[self._address]
        self._open_by = time.monotonic() + _OPENING_SECONDS
        self._channel.send(self._order, self._arrays)
        return self._channel

    def _await_opening(self, channel: Channel, seconds: float) -> Opened:
        channel.connection.settimeout(seconds)
        reply, _ = channel.receive()
        if isinstance(reply, Failed):
            raise Declined(reply.reason)
        assert isinstance(reply, Opened)
        channel.connection.settimeout(self._patience)
        self._is_open = True
        return reply

    def _kill_executor(self) -> None:
        """The front starts another when a worker next connects."""
        _hangs[self._address] += 1
        with contextlib.suppress(OSError, ValueError):
            os.kill(int(addresses.pid_file(self._address).read_text()), signal.SIGKILL)
            log.error("The executor made no progress, so it is being replaced")

    def _retreat(self) -> None:
        self.close()
        self._hangs_seen = _hangs[self._address]
        self._retry_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
