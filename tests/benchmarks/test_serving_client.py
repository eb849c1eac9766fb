"""The benchmark's client gives figures only for a server whose every answer is right."""

import itertools
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.serving import client
from benchmarks.serving.answers import BadAnswer, Case, read_cases
from benchmarks.serving.client import ask, drive
from sagedock_contract.errors import UserError
from support.endpoints import JSON, LocalEndpoint

pytestmark = pytest.mark.rarely_changed

DOUBLES = [Case("/invocations", JSON, b"[%d]" % number, [2 * number]) for number in range(1, 8)]


def aimed_at(path):
    return [replace(case, path=path) for case in DOUBLES]


def test_a_real_server_passes_with_the_right_model_alone(runtime, tmp_path):
    with LocalEndpoint(runtime, tmp_path, {"SAGEMAKER_MULTI_MODEL": "true"}) as endpoint:
        endpoint.ready()
        for name, factor in (("right", 2), ("wrong", 2.001)):
            code = endpoint.store / name / "model/code"
            code.mkdir(parents=True)
            (code / "inference.py").write_text(f"def model_fn(_): return lambda x: x * {factor}")
            assert endpoint.load(name).status == 200

        assert drive(endpoint.http_port, aimed_at("/models/right/invoke"), 4, 0.05).per_second > 0
        with pytest.raises(BadAnswer, match="wrong answer"):
            drive(endpoint.http_port, aimed_at("/models/wrong/invoke"), 4, 0.05)
        with pytest.raises(BadAnswer, match="status 404"):
            drive(endpoint.http_port, aimed_at("/models/absent/invoke"), 4, 0.05)
        with pytest.raises(BadAnswer, match="wrong answer"):
            ask(endpoint.http_port, aimed_at("/models/wrong/invoke")[0])


@contextmanager
def doubler(alter):
    """A server whose nth reply is `alter(n, right answer)`: a status and a value, or a hang-up."""
    numbers = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            [number] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if not (reply := alter(next(numbers), [2 * number])):
                self.close_connection = True
                return
            self.send_response(reply[0])
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for character in json.dumps(reply[1]):
                self.wfile.write(b"1\r\n%s\r\n" % character.encode())
            self.wfile.write(b"0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (lambda right: (200, [right[0] % 14 + 2]), BadAnswer, "wrong answer"),
        (lambda right: (503, right), BadAnswer, "status 503"),
        (lambda right: None, ConnectionError, "hung up"),
    ],
    ids=["another caller's answer", "the right body with a bad status", "a hang-up"],
)
def test_one_bad_reply_among_good_ones_is_caught_even_before_timing_starts(reply, error, message):
    with (
        doubler(lambda number, right: reply(right) if number == 2 else (200, right)) as port,
        pytest.raises(error, match=message),
    ):
        drive(port, DOUBLES, 4, 0.02, lead=0.05)


def test_a_request_left_unanswered_is_caught(monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 1)
    over = threading.Event()
    with doubler(lambda *_: over.wait() and None) as port:
        with pytest.raises(BadAnswer, match="2 requests had no answer"):
            drive(port, DOUBLES, 2, 0.01)
        over.set()


def test_the_figures_are_never_better_than_the_server():
    """Each caller is timed at least once, though the time is up before the first answer."""

    def slowly(_, right):
        time.sleep(0.05)
        return 200, right

    with doubler(slowly) as port:
        load = drive(port, DOUBLES, 3, 0.001)
    assert 0 < load.per_second <= 3 / 0.05
    assert load.p99_seconds >= load.median_seconds >= 0.05


@pytest.mark.parametrize(
    "reply",
    [
        b'{"y": [[1, 2.001]]}',
        b'{"y": [[1, NaN]]}',
        b'{"y": [[true, 2]]}',
        b'{"y": [[1, "2"]]}',
        b'{"y": [[1]]}',
        b'{"y": [[1, 2, 3]]}',
        b'{"y": [1, 2]}',
        b'{"y": []}',
        b'{"z": [[1, 2]]}',
        b"[[1, 2]]",
        b"\xff",
        b"",
    ],
)
def test_an_answer_must_have_the_right_shape_and_numbers(reply):
    case = Case("/invocations", JSON, b"", {"y": [[1.0, 2.0]]})
    case.check(200, b'{"y": [[1, 2.00001]]}')
    with pytest.raises(BadAnswer):
        case.check(200, reply)


def test_requests_whose_answers_cannot_be_told_apart_are_refused(tmp_path):
    cases = {"content_type": JSON, "answers": [[1.0], [5.0], [1.00001]]}
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    with pytest.raises(UserError, match="same answer"):
        read_cases(tmp_path)


def test_a_label_must_be_the_right_one():
    case = Case("/invocations", JSON, b"{}", [{"label": "good", "score": 0.9}])
    case.check(200, b'[{"label": "good", "score": 0.90001}]')
    with pytest.raises(BadAnswer, match="wrong answer"):
        case.check(200, b'[{"label": "bad", "score": 0.9}]')
