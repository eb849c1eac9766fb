"""Judges every reply, and keeps the counts and the broken promises.

A request may fail only if it touches a fault, which means one of these:

- It is the fault, and gets exactly the status that the fault calls for.
- It was in flight on a model when one of that model's workers was killed, and its 500 says so. One
  request may fail for each killed worker. With batching, so may all the streams that the worker had
  begun. When a handler crashes or hangs, no other request may fail, even in the same batch.
- It is a load that got 507 while a fault was using up the container's memory.
"""

import contextlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from benchmarks.soak.client import Reply
from benchmarks.soak.questions import Question, worker_of

_KILLED = re.compile(rb"killed by SIGKILL|ran out of memory")


class Promise(StrEnum):
    RIGHT = "No answer is wrong or misdelivered"
    ANSWERED = "No request is left unanswered"
    ISOLATED = "Only requests that touch a fault fail"
    PING = "/ping always answers"
    RESOURCES = "Memory, descriptors and processes return"
    SHUTDOWN = "SIGTERM loses no accepted request"
    EXERCISED = "The faults and the batching took effect"


@dataclass
class Span:
    start: float = field(default_factory=time.monotonic)
    end: float = math.inf

    def overlaps(self, reply: Reply) -> bool:
        return reply.sent <= self.end and self.start <= reply.ended


@dataclass
class Death:
    fault: str
    model: str
    pid: int
    span: Span


@dataclass
class Tally:
    times: int = 0
    requests: int = 0
    refused: int = 0
    """The fault's own requests that failed as expected."""
    collateral: int = 0
    """Other requests that failed because of the fault."""


class Ledger:
    def __init__(self, *, batching: bool, ping_seconds: float) -> None:
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.broken: defaultdict[Promise, list[str]] = defaultdict(list)
        self.slowest_ping = 0.0
        self.deaths: list[Death] = []
        self.shortages: list[tuple[str, Span]] = []
        """When each fault was using up memory."""
        self.outages: list[Span] = []
        """When the single model may have had no worker, for which /ping answers 503."""
        self._batching = batching
        self._ping_seconds = ping_seconds
        self._failures: list[tuple[str, Question, Reply]] = []

    def breach(self, promise: Promise, evidence: str) -> None:
        self.broken[promise].append(evidence)

    def judge(self, kind: str, question: Question, reply: Reply) -> None:
        tally = self.tallies[kind]
        tally.requests += 1
        if not reply.status:
            self.breach(Promise.ANSWERED, describe(kind, question, reply))
        elif not _belongs_to(question, reply):
            self.breach(Promise.RIGHT, describe(kind, question, reply))
        elif reply.status not in question.statuses or reply.whole == question.breaks_off:
            self._failures.append((kind, question, reply))
        elif reply.status != 200 or question.breaks_off:
            tally.refused += 1

    def judge_ping(self, reply: Reply) -> None:
        seconds = reply.ended - reply.sent
        self.slowest_ping = max(self.slowest_ping, seconds)
        allowed = reply.status == 503 and any(span.overlaps(reply) for span in self.outages)
        if seconds > self._ping_seconds or not reply.whole or not (reply.status == 200 or allowed):
            during = [f", during {fault}" for fault, span in self.shortages if span.overlaps(reply)]
            evidence = f"{reply.status or 'nothing'} after {seconds:.2f} s at {time.strftime('%X')}"
            self.breach(Promise.PING, "".join([evidence, *during]))

    def settle(self) -> None:
        """Match the failures with their faults. A reply can come before its death is known."""
        # Earliest first on both sides, so that no failure takes a death that a later one needs.
        self.deaths.sort(key=lambda death: death.span.end)
        unmatched = list(self.deaths)
        self._failures.sort(key=lambda failure: (not worker_of(failure[2]), failure[2].ended))
        for kind, question, reply in self._failures:
            if fault := self._fault_behind(question, reply, unmatched):
                self.tallies[fault].collateral += 1
            else:
                self.breach(Promise.ISOLATED, describe(kind, question, reply))
        self._failures.clear()

    def _fault_behind(self, question: Question, reply: Reply, unmatched: list[Death]) -> str | None:
        if question.is_load and reply.status == 507:
            return next((fault for fault, span in self.shortages if span.overlaps(reply)), None)
        cut = reply.status == 200 and not reply.whole
        if not (cut or (reply.status == 500 and _KILLED.search(reply.body))):
            return None
        for death in self.deaths if cut and self._batching else unmatched:
            touched = death.model == question.model and death.span.overlaps(reply)
            if touched and (not cut or death.pid == worker_of(reply)):
                if death in unmatched:
                    unmatched.remove(death)
                return death.fault
        return None


@contextlib.contextmanager
def timed() -> Iterator[Span]:
    span = Span()
    try:
        yield span
    finally:
        span.end = time.monotonic()


def describe(kind: str, question: Question, reply: Reply) -> str:
    request_id = reply.headers.get(b"x-request-id", b"no id").decode()
    return (
        f"{kind}: {question.data[:250]!r} got {reply.status or 'nothing'} "
        f"{bytes(reply.body[:250])!r}{'' if reply.whole else ', unfinished'} "
        f"({request_id}, after {reply.ended - reply.sent:.2f} s)"
    )


def _belongs_to(question: Question, reply: Reply) -> bool:
    if reply.status != 200:
        # A worker writes an error's body, and the front its header.
        return b'"requestId":"%s"' % reply.headers.get(b"x-request-id", b"") in reply.body
    should_have_broken_off = question.breaks_off and reply.whole
    return 200 in question.statuses and not should_have_broken_off and question.is_right(reply)
