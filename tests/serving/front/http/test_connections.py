"""What is sent over a socket before, between and after well-formed requests."""

import http.client
import json
import socket

import pytest

from sagedock_serving.front.http.reader import MAX_HEAD_BYTES
from support.endpoints import PUPPET
from support.waiting import wait_until


def open_socket(endpoint):
    return socket.create_connection(("127.0.0.1", endpoint.http_port), timeout=300)


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, json.loads(reply.read()), reply.headers


def head_of(size):
    start, end = b"GET /ping HTTP/1.1\r\nX-Long: ", b"\r\n\r\n"
    return start + b"x" * (size - len(start) - len(end)) + end


def test_a_head_has_a_limit_for_each_request(endpoint):
    with open_socket(endpoint) as connection:
        for _ in range(3):
            connection.sendall(head_of(MAX_HEAD_BYTES))
            assert reply_on(connection)[0] == 200
        connection.sendall(head_of(MAX_HEAD_BYTES + 1))
        status, content, _ = reply_on(connection)
    assert status == 431
    assert str(MAX_HEAD_BYTES) in content["error"]


def test_trailers_cannot_go_on_for_ever(endpoint):
    start = b"POST /models HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nX-Long: "
    with open_socket(endpoint) as connection:
        connection.sendall(start + b"x" * 2**22)
        assert reply_on(connection)[0] == 431
        assert connection.recv(1) == b""


def test_what_is_not_http_gets_an_error_like_any_other(endpoint):
    with open_socket(endpoint) as connection:
        connection.sendall(b"hello there\r\n\r\n")
        status, content, _ = reply_on(connection)
    assert (status, "not valid HTTP" in content["error"]) == (400, True)


@pytest.mark.slow
def test_a_stop_answers_callers_who_had_only_begun(single):
    request = b'POST /invocations HTTP/1.1\r\nContent-Length: 3\r\n\r\n"7"'
    with single(PUPPET) as endpoint:
        endpoint.ready().signal("SIGSTOP")
        # These wait in the kernel's backlog, as callers do when the front is busy.
        callers = [open_socket(endpoint) for _ in range(100)]
        for number, caller in enumerate(callers):
            caller.sendall(request if number < 50 else request[:1])
        endpoint.signal("SIGTERM")
        endpoint.signal("SIGCONT")
        wait_until(lambda: endpoint.ping() is None, "the port to close")
        for caller in callers[50:]:
            caller.sendall(request[1:])
        replies = [reply_on(caller) for caller in callers]
        assert [reply[:2] for reply in replies] == [(200, 7)] * 100
        assert replies[-1][2]["Connection"] == "close"
        assert endpoint.wait() == 0
