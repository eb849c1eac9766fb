"""The HTTP layer on a real port, in this process, where its clock and its memory can be set."""

import asyncio
import http.client
import io
import json
import socket
import threading

import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from sagedock_contract.runtime import limits
from sagedock_serving.front.http.connection import IDLE_SECONDS
from sagedock_serving.front.http.server import HttpServer
from sagedock_serving.protocol import HttpResponse
from sagedock_serving.settings import SILENCE_SECONDS
from support.waiting import wait_until

MAX_BODY, ROOM = 100, 250


class Echo:
    """Answers with the body, later if the path is /hold, and in pieces if it is /stream."""

    def __init__(self):
        self.held, self.ended = [], []

    def handle(self, call):
        if call.refusal:
            call.fail(call.refusal.status, call.refusal.message)
        elif call.path == "/hold":
            self.held.append(call)
        elif call.path == "/stream":
            call.begin_stream(HttpResponse(200, [], call.body))
            call.send_chunk(call.body)
            call.end_stream(500 if call.query == b"fails" else None)
        elif call.path == "/empty":
            call.fail(204, "nothing to say")
        else:
            call.reply(HttpResponse(200, [], call.body))

    def record(self, call, status):
        self.ended.append(status)


class Running:
    def __init__(self):
        self.app = Echo()
        self.loop = uvloop.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = listener.getsockname()
        self.server = self.do(lambda: HttpServer(self.app, listener, MAX_BODY))
        self.wait(self.server.start())

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(120)

    def do(self, action):
        async def act():
            return action()

        return self.wait(act())

    def pass_seconds(self, count):
        def tick():
            for connection in list(self.server.connections) * count:
                connection.count_second()

        self.do(tick)

    def send(self, data):
        caller = socket.create_connection(self.address, timeout=120)
        caller.sendall(data)
        return caller


@pytest.fixture(scope="module")
def running():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "memory_limit", lambda: 8 * ROOM)
        running = Running()
    yield running
    running.wait(running.server.stop())
    running.loop.call_soon_threadsafe(running.loop.stop)
    running.thread.join()
    running.loop.close()


def post(body, path="/", *headers, version="1.1", length=None):
    lines = [f"POST {path} HTTP/{version}", f"Content-Length: {length or len(body)}", *headers]
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode() + body


def chunked(*pieces):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b""))
    return b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks


LAST = post(b"last", "/", "Connection: close")


class Received(io.BytesIO):
    def makefile(self, mode):
        return self

    def close(self):
        pass


def replies(caller):
    """All that comes until the server closes, as the standard library's client reads it."""
    with caller:
        data = caller.makefile("rb").read()
    stream, found = Received(data), []
    while stream.tell() < len(data):
        reply = http.client.HTTPResponse(stream)
        reply.begin()
        body = reply.read()
        found.append(body if reply.status == 200 else (reply.status, json.loads(body)["error"]))
    return found


def statuses(found):
    return [each[0] if isinstance(each, tuple) else each for each in found]


@given(
    st.lists(st.tuples(st.binary(max_size=20), st.integers(0, 3)), max_size=8), st.integers(1, 99)
)
def test_requests_in_a_row_are_answered_in_order_however_they_are_cut(running, requests, step):
    forms = [
        lambda body: (post(body), body),
        lambda body: (chunked(*(bytes([byte]) for byte in body)), body),
        lambda body: (post(body, "/stream"), body * 2),
        lambda body: (post(body, "/", "Connection: Upgrade", "Upgrade: h2c"), body),
    ]
    pairs = [*(forms[form](body) for body, form in requests), (LAST, b"last")]
    data, caller = b"".join(sent for sent, _ in pairs), running.send(b"")
    caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for start in range(0, len(data), step):
        caller.sendall(data[start : start + step])
    assert replies(caller) == [expected for _, expected in pairs]


@given(st.data())
def test_a_damaged_request_gets_a_reply_or_waits_and_leaks_nothing(running, data):
    request = bytearray(data.draw(st.sampled_from([post(b"abc"), chunked(b"ab", b"c")])))
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(request) - 1))
        request[place : place + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    caller = running.send(request)
    caller.shutdown(socket.SHUT_WR)
    found = statuses(replies(caller))
    assert all(isinstance(each, bytes) or each in (400, 405, 413) for each in found)
    assert running.do(lambda: running.server._state.body_limits._room) == ROOM


def test_a_later_request_waits_for_an_earlier_ones_reply(running):
    caller = running.send(post(b"", "/hold") + post(b"x") * 100 + LAST)
    call = wait_until(lambda: running.app.held and running.app.held.pop(), "the first request")
    running.do(lambda: call.reply(HttpResponse(200, [], b"first")))
    assert replies(caller) == [b"first", *[b"x"] * 100, b"last"]


@pytest.mark.parametrize("large", [post(b"x" * 101), chunked(b"x" * 60, b"x" * 41, b"x" * 9999)])
def test_a_large_body_is_refused_and_the_connection_goes_on(running, large):
    found = replies(running.send(post(b"x" * 100) + large + LAST))
    assert statuses(found) == [b"x" * 100, 413, b"last"]


def test_a_caller_who_sends_everything_before_reading_still_gets_the_refusal(running):
    assert statuses(replies(running.send(post(b"x" * 2**27, "/", "Connection: close")))) == [413]


def test_a_caller_who_asks_first_is_invited_or_refused(running):
    asks = "Expect: 100-continue"
    caller = running.send(post(b"", "/", asks, length=2))
    assert caller.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
    caller.sendall(b"hi" + post(b"", "/", asks, length=101))
    assert statuses(replies(caller)) == [b"hi", 413]


def test_a_caller_who_asks_behind_another_request_is_invited_in_turn(running):
    caller = running.send(post(b"a") + post(b"", "/", "Expect: 100-continue", length=1))
    wait_until(lambda: b"100 Continue" in caller.recv(999, socket.MSG_PEEK), "the invitation")
    caller.sendall(b"b" + LAST)
    assert replies(caller) == [b"a", b"b", b"last"]


@pytest.mark.parametrize("headers", [[], ["Connection: close"]])
def test_a_refused_request_that_then_stalls_gets_no_second_reply(running, headers):
    caller = running.send(post(b"x", "/", *headers, length=999))
    assert caller.recv(1, socket.MSG_PEEK)
    running.pass_seconds(SILENCE_SECONDS + 1)
    wait_until(lambda: not running.server.connections, "the server's end to close")
    assert statuses(replies(caller)) == [413]


def test_a_status_without_a_body_never_has_one(running):
    with running.send(post(b"", "/empty", "Connection: close")) as caller:
        assert caller.makefile("rb").read().endswith(b"connection: close\r\n\r\n")


def test_a_failed_stream_cannot_pass_for_a_whole_one_without_chunks(running):
    with pytest.raises(ConnectionResetError):
        replies(running.send(post(b"half", "/stream?fails", version="1.0")))


def test_bodies_in_hand_share_an_eighth_of_memory(running):
    holders = [running.send(post(b"x" * 100, "/hold")) for _ in range(2)]
    wait_until(lambda: len(running.app.held) == 2, "both bodies")
    assert statuses(replies(running.send(post(b"x" * 51) + LAST))) == [503, b"last"]
    for holder in holders:
        holder.close()
    wait_until(lambda: running.app.ended[-2:] == [499, 499], "their departure")
    running.app.held.clear()
    assert replies(running.send(post(b"x" * 100) + LAST)) == [b"x" * 100, b"last"]


@pytest.mark.parametrize("part", [b"POST / HTT", post(b"half", length=8)])
def test_a_pause_within_a_request_is_timed_out(running, part):
    caller = running.send(post(b"whole") + part)
    assert caller.recv(1, socket.MSG_PEEK)
    running.pass_seconds(SILENCE_SECONDS + 1)
    assert statuses(replies(caller)) == [b"whole", 408]


def test_only_an_idle_connection_is_closed_for_silence(running):
    idle, patient = running.send(b""), running.send(post(b"", "/hold", "Connection: close"))
    call = wait_until(lambda: running.app.held and running.app.held.pop(), "the request")
    running.pass_seconds(SILENCE_SECONDS + 1)
    assert running.do(lambda: len(running.server.connections)) == 2
    running.pass_seconds(IDLE_SECONDS)
    running.do(lambda: call.reply(HttpResponse(200, [], b"at last")))
    assert (replies(idle), replies(patient)) == ([], [b"at last"])


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_caller_who_has_closed_its_sending_side_gets_its_reply(running, version):
    caller = running.send(post(b"late", "/hold", version=version))
    caller.shutdown(socket.SHUT_WR)
    wait_until(lambda: running.app.held, "the request")
    assert caller.recv(1, socket.MSG_PEEK)
    running.pass_seconds(20)
    running.do(lambda: running.app.held.pop().reply(HttpResponse(200, [], b"late")))
    assert replies(caller) == [b"late"]


def test_http_1_0_is_sent_no_invitation(running):
    with running.send(post(b"", "/", "Expect: 100-continue", version="1.0", length=2)) as caller:
        wait_until(lambda: any(c._reader.within_request for c in running.server.connections), "it")
        caller.sendall(b"hi")
        assert caller.makefile("rb").read().startswith(b"HTTP/1.1 200 ")


def test_older_and_rarer_forms(running):
    assert replies(running.send(post(b"old", "/stream", version="1.0"))) == [b"oldold"]
    assert replies(running.send(post(b"a", "http://host/stream?q") + LAST)) == [b"aa", b"last"]
    assert statuses(replies(running.send(b"CONNECT host:1 HTTP/1.1\r\n\r\n"))) == [405]
    head = post(b"body", "/", "Connection: close").replace(b"POST", b"HEAD")
    with running.send(head) as caller:
        reply = caller.makefile("rb").read()
    assert b"content-length: 4\r\n" in reply
    assert reply.endswith(b"\r\n\r\n")
