"""The leader's decisions: when the job starts, when it has ended, and which failure came first."""

import math
import time
from dataclasses import asdict, replace
from typing import Any

from sagedock_training.cluster import network
from sagedock_training.cluster.rendezvous import Leader, lost
from sagedock_training.cluster.timeouts import Timeouts
from sagedock_training.failure import STOPPED_BEFORE_START, Failure
from sagedock_training.messages import Message, MessageKind

# A rank that lost its peer can end before the peer does, so we wait a little for the true cause.
_TRUE_CAUSE_SECONDS = 10


class Coordinator:
    """Keeps the hosts in step: none goes on until all have reported JOINED, READY or DONE."""

    def __init__(self, leader: Leader, timeouts: Timeouts) -> None:
        self._leader, self._timeouts = leader, timeouts
        self._awaited: MessageKind | None = MessageKind.JOINED
        self._missing = set(leader.hosts)
        self._deadline = time.monotonic() + timeouts.rendezvous
        self._failures: list[Failure] = []
        self._stopping = False
        self._has_model = False

    def handle(self, message: Message) -> None:
        body = message.body
        if self._awaited is None:
            return
        if message.kind == self._awaited:
            self._has_model |= body.get("has_model", False)
            self._arrive(message.sender)
        elif message.kind == MessageKind.FORWARD_DAEMON:
            self._leader.order(body["host"], MessageKind.START_DAEMON, arguments=body["arguments"])
        elif message.kind == MessageKind.STOPPING:
            self._stop()
        elif message.kind == MessageKind.FAILED:
            self._fail(replace(Failure(**body), host=message.sender))
        elif message.kind == MessageKind.HOST_LOST:
            self._fail(lost(message.sender, body["how"]))
            if self._awaited == MessageKind.DONE:
                self._arrive(message.sender)

    def check_deadline(self) -> None:
        if self._awaited is None or time.monotonic() < self._deadline:
            return
        missing = [host for host in self._leader.hosts if host in self._missing]
        who = f"The host{'s' * (len(missing) > 1)} {', '.join(missing)}"
        if self._awaited == MessageKind.JOINED:
            summary = self._timeouts.missed(who, "join the job", self._why_absent(missing[0]))
            self._failures.append(Failure(1, summary))
        elif self._awaited == MessageKind.READY:
            why = "fetching the code or installing its requirements had not finished"
            self._failures.append(Failure(1, self._timeouts.missed(who, "get ready", why)))
        self._end()

    def _arrive(self, host: str) -> None:
        self._missing.discard(host)
        if self._awaited == MessageKind.READY and host == self._leader.name:
            self._deadline = time.monotonic() + self._timeouts.rendezvous
        if self._missing:
            return
        self._missing, self._deadline = set(self._leader.hosts), math.inf
        if self._awaited == MessageKind.JOINED:
            self._awaited = MessageKind.READY
            self._tell_all(MessageKind.PREPARE)
        elif self._awaited == MessageKind.READY:
            self._awaited = MessageKind.DONE
            self._tell_all(MessageKind.START)
        else:
            self._end()

    def _stop(self) -> None:
        if self._awaited != MessageKind.DONE:
            self._fail(STOPPED_BEFORE_START)
        elif not self._stopping:
            self._stopping = True
            self._tell_all(MessageKind.STOP)

    def _fail(self, failure: Failure) -> None:
        self._failures.append(failure)
        if self._stopping:
            return  # The other ranks may still be saving their work.
        if failure.is_secondary:
            self._deadline = min(self._deadline, time.monotonic() + _TRUE_CAUSE_SECONDS)
        else:
            self._end()

    def _end(self) -> None:
        self._awaited = None
        first = min(self._failures, key=lambda failure: failure.is_secondary, default=None)
        self._tell_all(MessageKind.END, failure=first and asdict(first), has_model=self._has_model)

    def _tell_all(self, kind: MessageKind, **body: Any) -> None:
        for host in self._leader.hosts:
            self._leader.order(host, kind, **body)

    def _why_absent(self, host: str) -> str:
        if refusal := self._leader.refusals.get(host):
            return f"{host} was refused, because {refusal}"
        if not network.addresses_of(host):
            return f"the name {host} does not resolve"
        return f"{host} never connected"
