"""The one client of every server: callers on kept-alive connections, each waiting for its answer.

It shares the server's cores, so requests are encoded before the clock starts, and replies are
checked after it stops.
"""

import itertools
import select
import socket
import statistics
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import httptools

from benchmarks.serving.answers import BadAnswer, Case

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Load:
    per_second: float
    median_seconds: float
    p99_seconds: float
    client_seconds: float  # of CPU, for each request
    requests: int  # timed or not


class _Caller:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Python's own timeouts would cost a further system call for each operation.
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self.socket.setsockopt(
                socket.SOL_SOCKET, option, struct.pack("ll", PATIENCE_SECONDS, 0)
            )
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._complete = False
        self.case = 0
        self.sent_at = 0.0
        self.timed = 0
        self.timed_from = self.timed_until = 0.0

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._complete = True

    def receive(self) -> tuple[int, bytes] | None:
        """The status and body, once all of the reply is in."""
        if not (data := self.socket.recv(65536)):
            raise ConnectionError("the server hung up")
        self._parser.feed_data(data)
        if not self._complete:
            return None
        body, self._chunks, self._complete = b"".join(self._chunks), [], False
        return self._parser.get_status_code(), body

    def close(self) -> None:
        self.socket.close()


def _encode(method: str, path: str, body: bytes, content_type: str) -> bytes:
    return (
        f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nAccept: application/json\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


def request(
    port: int, method: str, path: str, body: bytes = b"", content_type: str = "application/json"
) -> tuple[int, bytes]:
    """The status and body of one reply, on a connection of its own."""
    with closing(_Caller(port)) as caller:
        caller.socket.sendall(_encode(method, path, body, content_type))
        while not (reply := caller.receive()):
            pass
        return reply


def demand(port: int, method: str, path: str, body: bytes = b"") -> bytes:
    """The body of a reply that must have status 200."""
    status, reply = request(port, method, path, body)
    if status != 200:
        raise BadAnswer(f"{method} {path} gave status {status}: {reply[:300]!r}")
    return reply


def ask(port: int, case: Case) -> None:
    case.check(*request(port, "POST", case.path, case.body, case.content_type))


def drive(port: int, cases: Sequence[Case], callers: int, seconds: float, lead: float = 0) -> Load:
    """Time the requests that are sent in `seconds`, which begin after `lead` seconds of load.

    The load stays whole until the last of those is answered, and each caller's rate is taken
    over its own whole requests. So a server loses nothing for work in hand when the time is up,
    which would count against those that batch.
    """
    turns = itertools.cycle(
        enumerate([_encode("POST", case.path, case.body, case.content_type) for case in cases])
    )
    replies: set[tuple[int, tuple[int, bytes]]] = set()
    times: list[float] = []
    clock, sent = time.perf_counter, 0

    def send(caller: _Caller) -> None:
        nonlocal sent
        sent += 1
        caller.case, message = next(turns)
        caller.sent_at = clock()
        caller.socket.sendall(message)

    with ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        everyone = [stack.enter_context(closing(_Caller(port))) for _ in range(callers)]
        waiting = {caller.socket.fileno(): caller for caller in everyone}
        unfinished = set(everyone)
        cpu_at_start = time.thread_time()
        start = clock() + lead
        end = start + seconds
        for descriptor, caller in waiting.items():
            poller.register(descriptor, select.EPOLLIN)
            send(caller)
        while waiting:
            if not (ready := poller.poll(PATIENCE_SECONDS)):
                raise BadAnswer(f"{len(waiting)} requests had no answer in {PATIENCE_SECONDS} s.")
            for descriptor, _ in ready:
                caller = waiting[descriptor]
                if not (reply := caller.receive()):
                    continue
                now = clock()
                replies.add((caller.case, reply))
                if caller.sent_at >= start and caller in unfinished:
                    times.append(now - caller.sent_at)
                    caller.timed += 1
                    caller.timed_from = caller.timed_from or caller.sent_at
                    caller.timed_until = now
                    if now >= end:
                        unfinished.remove(caller)
                if unfinished:
                    send(caller)
                else:
                    poller.unregister(descriptor)
                    del waiting[descriptor]
        cpu = time.thread_time() - cpu_at_start

    for index, reply in replies:
        cases[index].check(*reply)
    return Load(
        per_second=sum(each.timed / (each.timed_until - each.timed_from) for each in everyone),
        median_seconds=statistics.median(times),
        p99_seconds=sorted(times)[int(len(times) * 0.99)],
        client_seconds=cpu / sent,
        requests=sent,
    )
